"""Bambi and pymc-extras, which need an environment of their own."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from helpers import prior_draws, trace_of

from pymc_cvt import cvt_check

bambi = pytest.importorskip("bambi")
extras = pytest.importorskip("pymc_extras")
pytestmark = pytest.mark.filterwarnings("ignore")
ALPHA = 0.001


def test_bambi_with_group_effects(rng):
    group, x = np.arange(240) % 12, rng.normal(5, 1, 240)
    y = 0.5 * x + rng.normal(size=12)[group] + 3 * rng.normal(size=240)
    data = pd.DataFrame({"y": y, "x": x, "g": [f"g{k}" for k in group], "kind": list("abcab") * 48})
    model = bambi.Model("y ~ x + kind + (1|g)", data)
    trace = model.fit(chains=4, cores=1, random_seed=0, progressbar=False, target_accept=0.9)
    before = trace["posterior"].to_dataset().copy(deep=True)
    result = cvt_check(trace, model, alpha=ALPHA)
    assert result.verdict == "pass", result
    assert "1|g[g3]" in result.table.index
    assert trace["posterior"].to_dataset().identical(before)
    with pytest.raises(ValueError, match="Pass the Bambi model"):
        cvt_check(trace, model.backend.model)

    wrong = before.assign(sigma=before["sigma"] + 0.05)
    assert cvt_check(wrong, model, alpha=ALPHA).findings[0].variable == "sigma"


def test_marginalised_model():
    with pm.Model() as model:
        pm.Normal("x", 2 * pm.Bernoulli("z", pm.Beta("p", 3, 3), shape=3))
    draws = prior_draws(model)
    marginal = extras.marginalize(model, ["z"])
    assert cvt_check(trace_of(**draws), marginal, alpha=ALPHA).verdict == "pass"
    draws["x"] += 0.3
    assert cvt_check(trace_of(**draws), marginal, alpha=ALPHA).findings[0].variable == "x"


def gaussian():
    with pm.Model() as model:
        pm.MvNormal("x", [1.0, -1.0], np.array([[1.0, 0.8], [0.8, 2.0]]))
        pm.LogNormal("s", 0, 0.5)
    return model


@pytest.mark.parametrize(
    "fit",
    [
        lambda **quiet: extras.fit_laplace(draws=4000, **quiet),
        lambda **quiet: extras.fit_laplace("trust-ncg", use_hess=True, draws=4000, **quiet),
        lambda **quiet: extras.fit_pathfinder(num_draws=2000, **quiet),
    ],
    ids=["laplace", "laplace with the Hessian", "pathfinder"],
)
def test_approximations_are_judged_by_their_real_errors(fit):
    with gaussian():
        trace = fit(random_seed=0, progressbar=False)
        table = cvt_check(trace, alpha=ALPHA).table.loc[["x[0]", "x[1]"]]
    x, sd = trace["posterior"]["x"].values.reshape(-1, 2), np.sqrt([1, 2])
    np.testing.assert_allclose(table["mean_shift"], (x.mean(0) - [1, -1]) / sd, atol=0.05)
    np.testing.assert_allclose(table["sd_ratio"], x.std(0) / sd, rtol=0.08)
