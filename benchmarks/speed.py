"""The check beside sampling and a hand-written check, each just after sampling with no cache."""

import multiprocessing
import os
import sys
import tempfile
import time
import warnings

import numpy as np
import pymc as pm
from arviz_stats.base import array_stats
from models import WORKLOADS
from pymc.pytensorf import replace_vars_in_graphs
from scipy import stats

import pymc_cvt


def by_hand(trace, model):
    """z-scores of the two simplest identities, from a compiled gradient called at each draw."""
    values = {rv: rv.type() for rv in model.free_RVs}
    forward = [
        t.forward(value, *rv.owner.inputs) if (t := model.rvs_to_transforms[rv]) else value
        for rv, value in values.items()
    ]
    unconstrain = pm.compile(list(values.values()), replace_vars_in_graphs(forward, values))
    gradient = pm.compile(model.value_vars, model.dlogp())
    stored = [trace["posterior"][rv.name].values for rv in values]
    shape = stored[0].shape[:2]
    points = [unconstrain(*(draws[at] for draws in stored)) for at in np.ndindex(shape)]
    x = np.array([np.concatenate([np.ravel(part) for part in point]) for point in points])
    s = np.array([gradient(*point) for point in points])
    terms = np.hstack([s, 1 + (x - x.mean(0)) * s]).reshape(*shape, -1)
    return terms.mean((0, 1)) / array_stats.mcse(terms, chain_axis=0, draw_axis=1)


def timed(function, *arguments, **options):
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def measure(name):
    """The check compiles nothing, so it leaves the cache empty for the hand-written one."""
    warnings.simplefilter("ignore")
    model = WORKLOADS[name]()
    quiet = {"progressbar": False, "compute_convergence_checks": False, "quiet": True}
    trace, sampling = timed(pm.sample, model=model, chains=4, cores=2, random_seed=1, **quiet)
    check, again = (timed(lambda: pymc_cvt.cvt_check(trace, model))[1] for _ in range(2))
    generative = timed(lambda: pymc_cvt.check_model(model))[1]
    return sampling, check, again, timed(by_hand, trace, model)[1], generative


def main() -> None:
    print(f"{'':38} sampling    check    again  by hand  faster  of sampling  check_model")
    gains, shares = [], []
    for name in [name for name in WORKLOADS if all(word in name for word in sys.argv[1:])]:
        with tempfile.TemporaryDirectory() as cache:
            os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={cache}"
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                sampling, check, again, hand, generative = pool.apply(measure, [name])
        gains.append(hand / check)
        shares.append(check / sampling)
        seconds = " ".join(f"{t:6.2f} s" for t in (sampling, check, again, hand))
        print(
            f"{name:38} {seconds} {gains[-1]:6.1f}x {shares[-1]:12.1%} {generative:10.2f} s",
            flush=True,
        )
    print(f"{'geometric mean':74} {stats.gmean(gains):6.1f}x {stats.gmean(shares):12.1%}")


if __name__ == "__main__":
    main()
