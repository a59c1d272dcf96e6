"""The total mass of a scalar density about which nothing is known."""

from collections.abc import Callable

import numpy as np
from scipy import special

from pymc_cvt.stein.blocks import Array

ROUNDS, SPLITS = 30, 100
MOST_COUNTS = 20_000


def log_mass(logp: Callable[[Array], Array], near: float, whole: bool) -> tuple[float, float]:
    """The log of the integral, or of the sum over ``whole`` numbers, and a bound on its error.

    The first grid spans every scale around 0 and ``near``, a point of positive density. Then the
    intervals where Simpson's rule and the trapezoid disagree most are halved, so that the grid
    closes in on peaks, walls and integrable poles.
    """

    def density(x: Array) -> Array:
        return np.nan_to_num(logp(x), nan=-np.inf, posinf=-np.inf, neginf=-np.inf)

    if whole:
        terms = density(np.round(near) + np.arange(-MOST_COUNTS // 2, MOST_COUNTS // 2))
        total = special.logsumexp(terms)
        return total, MOST_COUNTS * np.exp(max(terms[0], terms[-1]) - total)

    offsets = np.geomspace(1e-14, 1e14, 250)
    x = np.unique([centre + way * offsets for centre in (0, near) for way in (1, -1)])
    low, high = x[:-1], x[1:]
    values = density(np.concatenate([low, (low + high) / 2, high])).reshape(3, -1)
    for _ in range(ROUNDS + 1):
        top = values.max()
        left, middle, right = np.exp(values - top) * (high - low)
        mass, error = (left + 4 * middle + right) / 6, np.abs(left - 2 * middle + right) / 3
        if error.sum() < 1e-4 * mass.sum():
            break
        worst = np.argsort(-error)[:SPLITS]
        a, b = low[worst], high[worst]
        quarters = density(np.concatenate([0.75 * a + 0.25 * b, 0.25 * a + 0.75 * b])).reshape(
            2, -1
        )
        low, high = np.append(low, (a + b) / 2), np.append(high, b)
        values = np.hstack([values, [values[1, worst], quarters[1], values[2, worst]]])
        high[worst], values[2, worst], values[1, worst] = (a + b) / 2, values[1, worst], quarters[0]
    beyond = np.exp(density(x[[0, -1]]) - top).sum() * offsets[-1] * 10
    return top + np.log(mass.sum()), (error.sum() + beyond) / mass.sum()
