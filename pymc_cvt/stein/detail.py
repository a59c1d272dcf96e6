"""A closer look at a few columns: the numbers behind the plots."""

import numpy as np
from scipy import ndimage, special

from pymc_cvt.stein import marginals
from pymc_cvt.stein.blocks import Array
from pymc_cvt.stein.evidence import Evidence
from pymc_cvt.stein.joint import append_combinations
from pymc_cvt.stein.scored import spread_out

SAMPLE_ELEMENTS, GRID = 1_000_000, 120


def implied_density(z: Array, score: Array, grid: Array) -> tuple[Array, Array]:
    """The density of the draws ``z`` on an even grid, and the one that their scores imply.

    The mean score at each value is the slope of the log marginal density. It is fitted by local
    lines, which are exact for a Gaussian target, and integrated.
    """
    step = grid[1] - grid[0]
    cell = np.clip(np.rint((z - grid[0]) / step), -1, len(grid)).astype(int) + 1

    def smoothed(weights: Array, width: float) -> Array:
        sums = np.bincount(cell, weights, len(grid) + 2)[1:-1]
        return ndimage.gaussian_filter1d(sums, width / step, mode="constant", truncate=40)

    width = 0.9 * len(z) ** -0.2
    count, *sums = (smoothed(w, 1.5 * width) + 1e-300 for w in (z**0, z, z * z, score, z * score))
    mean, square, level, product = np.array(sums) / count
    slope = (product - mean * level - 1e-4) / (square - mean**2 + 1e-4)
    fitted = level + slope * (grid - mean)
    log_density = np.cumsum(np.append(0, fitted[1:] + fitted[:-1])) * step / 2
    return smoothed(z**0, width) / len(z) / step, special.softmax(log_density) / step


@np.errstate(all="ignore")
def close_up(evidence: Evidence, columns: Array, sign: Array) -> dict[str, tuple]:
    """Variables for a Dataset whose ``label`` dimension runs over ``columns``."""
    tally, scored = evidence.tally, evidence.tally.standard.scored
    count = int(np.clip(SAMPLE_ELEMENTS // scored.usable.size, 100, 4000))
    rows = scored.order.ravel()[spread_out(scored.order.size, count)]
    z, s, _ = tally.standard(*scored.read(rows), rows)
    halves = zip(tally.fields, np.array_split(s, 2), strict=True)
    marginal = np.vstack([fields.ridges.marginal_scores(half) for fields, half in halves])
    z = append_combinations(z, tally.fields[0].combinations)[:, columns] * sign
    gain = evidence.gain[columns]
    marginal = marginal[:, columns] * sign / gain

    # Combinations have no score of their own, so they have no row in the equipartition matrix.
    own = np.where(columns < s.shape[1], s.take(columns, 1, mode="clip") * sign / gain, np.nan)
    deviations = np.clip(z - np.median(z, 0), -6, 6)
    equipartition = -own.T @ (deviations - deviations.mean(0)) / len(z)

    sizes = evidence.sizes.iloc[columns].fillna(0)
    target_sd = np.clip(1 / sizes["sd_ratio"].to_numpy(), 1, 10)
    centre = np.clip(-sizes["mean_shift"].to_numpy() * sign * target_sd, -10, 10)
    grid = np.linspace(
        np.minimum(-4, centre - 3.5 * target_sd), np.maximum(4, centre + 3.5 * target_sd), GRID
    ).T
    densities = [implied_density(*one) for one in zip(z.T, marginal.T, grid, strict=True)]
    drawn, implied = np.reshape(densities, (-1, 2, GRID)).swapaxes(0, 1)

    sums = tally.sums[: len(marginals.BROAD)][..., columns].astype(float)
    sums[::2] *= sign
    return {
        "sums": (
            ("identity", "chain", "batch", "label"),
            sums.reshape(len(sums), *tally.counts.shape, -1),
        ),
        "counts": (("chain", "batch"), tally.counts),
        "identity": ("identity", list(marginals.BROAD)),
        "equipartition": (("label", "other"), equipartition),
        "grid": (("label", "point"), grid),
        "drawn": (("label", "point"), drawn),
        "implied": (("label", "point"), implied),
    }
