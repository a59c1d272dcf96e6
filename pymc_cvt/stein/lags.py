"""The autocorrelation time of each of many series that are held in memory."""

import numpy as np

from pymc_cvt.stein.blocks import Array
from pymc_cvt.stein.inference import autocorrelation_time, batch_counts


def batch_sums(series: Array, counts: Array) -> Array:
    """Sum ``series``, shaped (draw, k), over consecutive batches of the given sizes."""
    sums = np.add.reduceat(series, np.cumsum(counts) - counts.ravel())
    return sums.reshape(*counts.shape, -1)


def times_of(series: Array, chains: int) -> Array:
    """Draws per effective draw, and at least 1, for each column of chains laid end to end."""
    counts = batch_counts(chains, len(series) // chains)
    return np.fmax(autocorrelation_time(batch_sums(series, counts), counts, series.var(0)), 1)
