"""`check_model`: false alarms, planted bugs, memory, and time beside simuk."""

import logging
import time
import tracemalloc
import warnings

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from models import eight_schools

from pymc_cvt import check_model

RIGHT_SEEDS, BUG_SEEDS, REFITS = 100, 20, 5
Y = np.linspace(0.1, 1.9, 12)


def normal_logp(value, mu, sigma):
    return pm.logp(pm.Normal.dist(mu, sigma), value)


def custom(logp=normal_logp, random=lambda m, s, rng, size: rng.normal(m, s, size), observed=Y):
    with pm.Model() as model:
        parents = pm.Normal("mu"), pm.LogNormal("sigma", 0, 0.4)
        pm.CustomDist("y", *parents, logp=logp, random=random, observed=observed)
    return model


def counts():
    with pm.Model() as model:
        level = pm.Normal("level", pm.Normal("mu", 0, 3), pm.HalfCauchy("tau", 1), shape=4)
        pm.Poisson("y", pt.exp(level)[np.arange(12) % 4], observed=np.arange(12))
    return model


def awkward():
    with pm.Model() as model:
        cap = pm.Gamma("cap", 6, 2)
        pm.Uniform("y", 0, cap, observed=Y)
        pm.Censored("capped", pm.Normal.dist(1), lower=0, upper=cap, observed=Y)
        pm.Multinomial("n", 10, pm.Dirichlet("p", np.full(3, 0.5)), observed=[2, 3, 5])
    return model


RIGHT = {
    "custom normal": custom,
    "hierarchical counts": counts,
    "walls, censoring, simplex": awkward,
}
BUGS = {
    "normalising constant left out": lambda: custom(lambda y, m, s: -0.5 * ((y - m) / s) ** 2),
    "normalising constant 5% off": lambda: custom(
        lambda y, m, s: normal_logp(y, m, s) - 0.05 * pt.log(s)
    ),
    "generator 5% too wide": lambda: custom(
        random=lambda m, s, rng, size: rng.normal(m, 1.05 * s, size)
    ),
    "10% too wide, one observation": lambda: custom(
        random=lambda m, s, rng, size: rng.normal(m, 1.1 * s, size), observed=0.3
    ),
    "variance taken for sd": lambda: custom(
        random=lambda m, s, rng, size: rng.normal(m, s**2, size)
    ),
    "Student(15) generator": lambda: custom(
        random=lambda m, s, rng, size: m + s * rng.standard_t(15, size)
    ),
    "one draw shared": lambda: custom(
        random=lambda m, s, rng, size: np.full(size, rng.normal(m, s))
    ),
    "Jacobian left out": lambda: custom(
        lambda y, m, s: normal_logp(pt.log(y), m, s),
        lambda m, s, rng, size: rng.lognormal(m, s, size),
    ),
}


def failures(build, seeds):
    model = build()
    return np.mean(
        [check_model(model, random_seed=seed).verdict == "fail" for seed in range(seeds)]
    )


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def beside_simuk():
    import simuk

    model, quiet = eight_schools(), {"progressbar": False}
    ours = seconds(lambda: check_model(model))
    pm.sample(model=model, **quiet)  # Fills the compilation cache, in favour of the others.
    sampling = seconds(lambda: pm.sample(model=model, chains=4, **quiet))
    calibration = simuk.SBC(model, num_simulations=REFITS, sample_kwargs=quiet, progress_bar=False)
    theirs = seconds(calibration.run_simulations) / REFITS * 1000
    print(
        f"eight schools: check_model {ours:.2f} s, one pm.sample with a warm cache {sampling:.2f} s"
    )
    print(
        f"simuk's 1,000 refits, extrapolated from {REFITS}: "
        f"{theirs:.0f} s, {theirs / ours:.0f} times longer"
    )


def memory():
    model = custom(observed=np.zeros(1_000_000))
    tracemalloc.start()
    took = seconds(lambda: print("a million observations:", check_model(model).verdict, end=", "))
    print(f"{took:.0f} s, peak {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB", flush=True)
    tracemalloc.stop()


def main() -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    beside_simuk()
    memory()
    for cases, seeds, what in ((RIGHT, RIGHT_SEEDS, "false alarms"), (BUGS, BUG_SEEDS, "found")):
        for name, build in cases.items():
            print(f"{name:34} {failures(build, seeds):5.0%} {what} in {seeds} seeds", flush=True)


if __name__ == "__main__":
    main()
