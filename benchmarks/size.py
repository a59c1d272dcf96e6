"""Time and peak memory of `cvt_check` on large traces, each in a process of its own."""

import multiprocessing
import sys
import tempfile
import time
import tracemalloc
import warnings
from pathlib import Path

import arviz_base as azb
import numpy as np
import pymc as pm
import xarray as xr

from pymc_cvt import cvt_check

# Draws per chain, parameters, observations, and the file format to stream from.
CASES = [
    (1000, 5_000, 0, None),
    (1000, 50_000, 0, None),
    (10_000, 100, 0, None),
    (100_000, 100, 0, None),
    (1000, 1, 100_000, None),
    (1000, 1, 1_000_000, None),
    (1000, 50_000, 0, "h5netcdf"),
    (1000, 50_000, 0, "zarr"),
]


def exact_fit(draws, parameters, observations):
    """A Gaussian model with exact posterior draws."""
    rng = np.random.default_rng(0)
    y = rng.normal(size=max(observations, parameters))
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", shape=parameters), 1, observed=y)
    precision = 1 + max(observations, 1)
    x = rng.normal(size=(4, draws, parameters))
    x /= np.sqrt(precision)
    x += (y.sum() if observations else y) / precision
    return azb.from_dict({"posterior": {"x": x}}), model


def measure(draws, parameters, observations, engine):
    warnings.simplefilter("ignore")
    trace, model = exact_fit(draws, parameters, observations)
    megabytes = trace["posterior"]["x"].nbytes / 1e6
    with tempfile.TemporaryDirectory() as folder:
        if engine:
            path = Path(folder) / "trace"
            trace.to_zarr(path) if engine == "zarr" else trace.to_netcdf(path, engine=engine)
            trace = xr.open_datatree(path, engine=engine)
        start = time.perf_counter()
        verdict = cvt_check(trace, model, progressbar=False).verdict
        seconds = time.perf_counter() - start
        tracemalloc.start()
        cvt_check(trace, model, progressbar=False)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
    what = f"4 x {draws:,} draws, {parameters:,} parameters, {observations:,} observations"
    memory = f"trace {megabytes:5.0f} MB  peak {peak:4.0f} MB"
    return f"{what:62} {engine or '':9} {verdict} {seconds:6.1f} s  {memory}"


def main() -> None:
    chosen = [CASES[int(number)] for number in sys.argv[1:]] or CASES
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for case in chosen:
            print(pool.apply(measure, case), flush=True)


if __name__ == "__main__":
    main()
