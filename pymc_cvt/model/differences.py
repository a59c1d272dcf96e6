"""The difference form of the identity, from the density at neighbouring values."""

import numpy as np
from scipy import special

from pymc_cvt.model.density import Free
from pymc_cvt.model.points import BLOCK_ELEMENTS, Points
from pymc_cvt.stein.blocks import Array, split
from pymc_cvt.stein.scored import Steps, spread_out
from pymc_cvt.stein.tally import Progress

# Every coordinate costs two passes over the draws. All together may evaluate this many numbers,
# which takes seconds, but each variable gets a few coordinates in any case.
BUDGET, FEWEST = 2e10, 4
# A step is shortened until moves are this likely to be taken, as a sampler's would be.
LIKELY = 0.15


def affordable(points: Points, variables: list[Free], budget: float) -> int:
    """How many coordinates of each of the variables can be stepped."""
    points.density.logp(points.pilot[:1])
    left = budget / (2 * points.trace.size * points.density.work)
    sizes = sorted(len(v.columns) for v in variables)
    for done, size in enumerate(sizes):
        if size > (share := left / (len(sizes) - done)):
            return max(int(share), FEWEST)
        left -= size
    return max(sizes, default=0)


def _log_ratios(points: Points, x: Array, index: Array, size: Array, partner: Array) -> Array:
    """log P(x ± step) − log P(x), shaped (2, row, coordinate)."""
    density, ratios = points.density, np.empty((2, len(x), len(index)))
    here = density.logp(x)
    for some in split(np.arange(len(index)), BLOCK_ELEMENTS // (2 * x.size)):
        moves = np.zeros((len(some), density.dim))
        moves[np.arange(len(some)), partner[some]] = -size[some]
        moves[np.arange(len(some)), index[some]] = size[some]
        there = density.logp(
            (x[:, None] + np.array([moves, -moves])[:, None]).reshape(-1, density.dim)
        )
        ratios[..., some] = there.reshape(2, len(x), -1) - here[:, None]
    return np.nan_to_num(ratios, nan=-np.inf, neginf=-np.inf)


def take_steps(points: Points, index: Array, progress: Progress) -> tuple[Steps, Array]:
    """Steps along the coordinates ``index``, and those of them that have no possible neighbour."""
    if index.size == 0:
        return Steps(), index
    density, pilot = points.density, points.pilot[spread_out(len(points.pilot), 32)]
    whole = density.mask([v for v in density.free if v.discrete])[index]
    size, partner = points.spread[index] * np.where(whole, 0.25, 0.75), index.copy()

    def trial(which: Array) -> Array:
        size[whole] = np.maximum(np.floor(size[whole]), 1)
        return _log_ratios(points, pilot, index[which], size[which], partner[which])

    ratios = trial(np.ones(len(index), bool))
    # Counts with a fixed total can only move against each other.
    for k in np.flatnonzero(whole & np.isneginf(ratios).all((0, 1))):
        variable = density.owner(index[k])
        length = variable.shape[-1] if variable.shape else 1
        partner[k] += 1 - length * ((index[k] - variable.part.start + 1) % length == 0)
    retry = partner != index
    for _ in range(6):
        if retry.any():
            ratios[..., retry] = trial(retry)
        retry = (special.expit(ratios).mean((0, 1)) < LIKELY) & ~(whole & (size == 1))
        size[retry] /= 3
    size[whole] = np.maximum(np.floor(size[whole]), 1)

    blocks = split(
        np.arange(points.trace.size), BLOCK_ELEMENTS // (2 * density.dim * min(len(index), 16))
    )
    parts = [
        _log_ratios(points, points.read(rows), index, size, partner)
        for rows in progress(blocks, len(blocks))
    ]
    ratios = np.concatenate(parts, axis=1)
    up, down = special.expit(ratios)
    return Steps(index, size, partner, whole, up, down), index[np.isneginf(ratios).all((0, 1))]
