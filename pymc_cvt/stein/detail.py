"""A closer look at a few columns: the numbers behind the plots."""

import numpy as np
from scipy import integrate, ndimage, special

from pymc_cvt.stein import marginals
from pymc_cvt.stein.blocks import Array
from pymc_cvt.stein.evidence import ROUNDING, Evidence
from pymc_cvt.stein.inference import BATCHES, assess, batch_counts, degrees_of_freedom
from pymc_cvt.stein.scored import spread_out

SAMPLE_ELEMENTS, GRID = 1_000_000, 100
# Standardised draws are followed this far out, and a target up to this many times as wide.
REACH, WIDEST = 6, 100
# The share of right runs in which any running estimate, or any entry of the matrix, stands out.
LEVEL = 0.01
# Running estimates are recorded this many times along a chain.
LOOKS = 16


def densities(z: Array, score: Array) -> Array:
    """A grid, the density of the standardised draws ``z``, and the one that their scores imply.

    The mean score at each value is the slope of the log marginal density. It is fitted by a line,
    which is exact for a Gaussian target, plus smoothed residuals where there are draws.
    """
    total, near = len(z), np.abs(z) < REACH
    z, score = z[near].astype(float), score[near].astype(float)
    if len(z) < 2 or z.var() == 0:
        return np.full((3, 2 * GRID), np.nan)
    slope = min(np.mean((z - z.mean()) * score) / z.var(), -(WIDEST**-2))
    peak, sd = z.mean() - score.mean() / slope, (-slope) ** -0.5

    width = 0.9 * total**-0.2
    own, step = np.linspace(z.min() - 4 * width, z.max() + 4 * width, GRID, retstep=True)
    cell = np.rint((z - own[0]) / step).astype(int)
    count, residual = (
        ndimage.gaussian_filter1d(np.bincount(cell, weights, GRID), width / step, mode="constant")
        for weights in (np.ones_like(z), score - slope * (z - peak))
    )
    # A tenth of a draw per unit length with no residual makes the fit fade into the line.
    bend = integrate.cumulative_trapezoid(residual / (count + step / 10), own, initial=0)

    grid = np.sort(np.append(own, peak + sd * np.linspace(-4, 4, GRID)))
    implied = special.softmax(slope * (grid - peak) ** 2 / 2 + np.interp(grid, own, bend))
    drawn = np.interp(grid, own, count / total / step, left=0, right=0)
    return np.array([grid, drawn, implied / integrate.trapezoid(implied, grid)])


def _running(evidence: Evidence, columns: Array, sign: Array) -> dict[str, tuple]:
    """Each chain's estimate of the broad identities so far, and how far right draws may stray."""
    tally, fields = evidence.tally, len(marginals.BROAD)
    chains, batches = tally.counts.shape
    sums = tally.sums[:fields][..., columns].astype(float)
    sums = sums.reshape(fields, chains, batches, len(columns))
    sums[::2] *= sign
    looks = batches - 1 - spread_out(batches, LOOKS)[::-1]
    draws = np.cumsum(tally.counts[0])

    # The variance is taken within chains, so that a chain that is off does not widen the band.
    time = evidence.mixing.time_without.min()
    dof = degrees_of_freedom(tally.counts[:1], time)
    cosines = np.cos(np.pi * np.c_[1 : dof + 1] * (draws - tally.counts[0] / 2) / draws[-1])
    slow = cosines @ (sums - tally.counts[..., None] * sums.sum(2, keepdims=True) / draws[-1])
    variance = 2 * (slow**2).mean((1, 2)) / draws[-1]
    stepped = tally.standard.scored.steps.index[:, None] == columns
    unseen = np.maximum(tally.unseen[:fields].sum(1), 0) @ stepped / tally.counts.sum()
    variance += unseen * time + ROUNDING
    chances = fields * chains * len(looks) * evidence.tested.sum()
    reach = -special.stdtrit(chains * dof, LEVEL / chances / 2)
    return {
        "identity": ("identity", list(marginals.BROAD)),
        "draws": ("look", draws[looks]),
        "running": (
            ("identity", "chain", "look", "label"),
            (sums.cumsum(2) / draws[:, None])[:, :, looks],
        ),
        "band": (
            ("identity", "look", "label"),
            reach * np.sqrt(variance[:, None] / draws[looks, None]),
        ),
    }


def _equipartition(z: Array, s: Array, dim: int, time: float) -> dict[str, tuple]:
    """−⟨δz_j s_i⟩ (Eq. 19) with far draws drawn in, and the margin that chance could explain."""
    deviations = np.clip(z, -REACH, REACH)
    deviations -= deviations.mean(0)
    counts = batch_counts(1, len(z), BATCHES // 2)
    batches = np.split(np.arange(len(z)), np.cumsum(counts)[:-1])
    # Drawing in the far draws takes their share off the diagonal, so it is put back.
    far = np.abs(z) >= REACH
    sums = np.array([np.diag(far[at].sum(0)) - s[at].T @ deviations[at] for at in batches])
    dof = degrees_of_freedom(counts, time)
    mean = assess(sums.reshape(len(sums), -1), counts[0], dof)
    reach = -special.stdtrit(dof, LEVEL / dim**2 / 2)
    return {
        "equipartition": (("label", "other"), mean.estimate.reshape(sums.shape[1:])),
        "margin": (("label", "other"), reach * mean.mcse.reshape(sums.shape[1:])),
    }


@np.errstate(all="ignore")
def close_up(evidence: Evidence, columns: Array, sign: Array) -> dict[str, tuple]:
    """Variables for a Dataset whose ``label`` dimension runs over ``columns``.

    What a column does not have is NaN: a density if it is tested by steps, and a row and column
    of the equipartition matrix if it is a combination.
    """
    if len(columns) == 0:
        return {}
    tally, scored = evidence.tally, evidence.tally.standard.scored
    dim = scored.usable.size
    count = int(np.clip(SAMPLE_ELEMENTS // dim, 200, 4000))
    rows = scored.order.ravel()[spread_out(scored.order.size, count)]
    z, s, _ = tally.standard(*scored.read(rows), rows)
    halves = zip(tally.fields, np.array_split(s, 2), strict=True)
    marginal = np.vstack([f.ridges.marginal_scores(half)[:, columns] for f, half in halves]) * sign
    z = tally.standard.columns(z)[:, columns] * sign

    curves = np.array([densities(*one) for one in zip(z.T, marginal.T, strict=True)])
    curves[np.isin(columns, scored.steps.index)] = np.nan
    coordinate = np.where(columns < dim, 1, np.nan)
    own = s.take(columns, 1, mode="clip") * sign / evidence.gain[columns]
    time = evidence.mixing.time * len(rows) / scored.order.size
    return {
        **_running(evidence, columns, sign),
        **_equipartition(z * coordinate, own * coordinate, dim, time),
        "grid": (("label", "point"), curves[:, 0]),
        "drawn": (("label", "point"), curves[:, 1]),
        "implied": (("label", "point"), curves[:, 2]),
    }
