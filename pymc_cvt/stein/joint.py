"""Fields that involve several coordinates, learned from pilot draws.

Matrices couple coordinates only within consecutive groups of bounded size, which keeps time and
memory linear in the dimension.
"""

import numpy as np
from scipy import sparse

from pymc_cvt.stein.blocks import Array
from pymc_cvt.stein.scored import Steps

LARGEST_GROUP, USUAL_GROUP = 512, 64
PAIRS, HUBS = 12, 8


def group_size(dim: int, pilot: int) -> int:
    """One group if the dimension allows, and never more than the pilot can fit a regression to."""
    limit = max(1, min(LARGEST_GROUP if dim <= LARGEST_GROUP else USUAL_GROUP, pilot // 3))
    return -(-dim // -(-dim // limit))


def _grouped(a: Array, size: int) -> Array:
    """Reshape (row, dim) to (group, row, size), padding with zeros."""
    if missing := -a.shape[1] % size:
        a = np.concatenate([a, np.zeros((len(a), missing), a.dtype)], axis=1)
    return a.reshape(len(a), -1, size).swapaxes(0, 1)


def _flat(a: Array, dim: int) -> Array:
    return a.swapaxes(0, 1).reshape(a.shape[1], -1)[:, :dim]


def _standardised(a: Array) -> tuple[Array, Array]:
    """Columns with mean 0 and variance 1, or all 0, and the factor that scaled each."""
    a = a - a.mean(0)
    sd = np.sqrt(np.einsum("ri,ri->i", a, a) / len(a))
    factor = np.divide(1, sd, out=np.zeros_like(sd), where=sd > 1e-6)
    a *= factor
    return a, factor


class Ridges:
    """Turns scores into marginal scores, by moving each coordinate along its ridge.

    Regressing ``z_i`` on the scores gives a direction ``v_i``. Then ``v_i·s / v_ii`` obeys the
    same identities in ``z_i`` as ``s_i`` does, and for a Gaussian target it is the score of the
    marginal of ``z_i``, whatever the draws are.

    Parameters
    ----------
    z, s : ndarray, shape (row, dim)
    smooth : ndarray of bool
        The coordinates that may move.
    combinations : sparse array, shape (extra, dim)
        Linear combinations of the coordinates that get a marginal score too.
    """

    def __init__(self, z: Array, s: Array, smooth: Array, combinations: sparse.csr_array) -> None:
        (rows, dim), size = z.shape, group_size(z.shape[1], len(z))
        unit, factor = _standardised(np.multiply(s, smooth, dtype=float))
        target = np.clip(z, -6, 6, dtype=float)
        target -= target.mean(0)
        unit, target, factor = (_grouped(a, size) for a in (unit, target, factor[None]))
        cross = unit.mT @ target / rows
        fit = np.linalg.solve(unit.mT @ unit / rows + 1e-12 * np.eye(size), cross)
        covariance = -fit * factor.mT

        total = np.einsum("gri,gri->gi", target, target) / rows
        own, variance = np.einsum("gii->gi", cross), np.einsum("gii->gi", covariance)
        left = np.abs(total - (fit * cross).sum(1)) * (rows + size) / max(rows - size, 1)
        better = (left < 0.9 * (total - own**2) - 1e-6) & (variance > 0)
        directions = np.where(better[:, None], covariance / variance[:, None], np.eye(size))
        self.directions = directions.astype(s.dtype)
        self.moved = better.ravel()[:dim]

        variance = np.where(better, variance, np.where(own < 0, -own * factor[:, 0], 1))
        self.variance = variance.ravel()[:dim] * smooth
        self.mix = combinations
        if combinations.shape[0]:
            weights = combinations * self.variance
            blocks = sparse.block_diag(list(map(sparse.coo_array, directions)), "csr")[:dim, :dim]
            speed = (weights * (combinations @ blocks)).sum(1)
            self.mix = (
                (weights / np.where(speed == 0, np.inf, speed)[:, None]).tocsr().astype(s.dtype)
            )

    def marginal_scores(self, s: Array) -> Array:
        """Marginal scores of the coordinates, followed by those of the combinations."""
        if self.moved.any():
            s = _flat(_grouped(s, self.directions.shape[1]) @ self.directions, s.shape[1])
        return append_combinations(s, self.mix)


def append_combinations(a: Array, combinations: sparse.csr_array) -> Array:
    """Extend the columns of ``a`` by linear combinations of them."""
    return np.hstack([a, (combinations @ a.T).T]) if combinations.shape[0] else a


class Dependence:
    """The terms ``s_i f(z_j)``, i ≠ j (Eq. 19), that the pilot draws violate most.

    They are, in order: single pairs, with ``f`` odd or even; hubs, which set one score against
    all other coordinates; and the sum of all odd pairs within groups, each weighted by its
    violation.

    Parameters
    ----------
    w, s : ndarray, shape (row, dim)
        Bounded standardised draws, and scores.
    movers, others : ndarray of bool
        The coordinates allowed as ``i`` and as ``j``.
    """

    def __init__(self, w: Array, s: Array, movers: Array, others: Array, steps: Steps) -> None:
        (rows, dim), size = w.shape, group_size(w.shape[1], 3 * LARGEST_GROUP)
        self.centre = np.array([w.mean(0), (w * w).mean(0)])
        unit, self.factor = _standardised(s * movers)
        odd, odd_factor = _standardised(w * others)
        even, even_factor = _standardised(w * w * others)
        itself = np.arange(dim)
        partner = itself.copy()
        partner[steps.index] = steps.partner

        scores = _grouped(unit, size).mT / rows
        violation = np.array([scores @ _grouped(odd, size), scores @ _grouped(even, size)])
        for j in (itself, partner):
            i = itself[itself // size == j // size]
            violation[:, i // size, i % size, j[i] % size] = 0
        strength = np.abs(violation).ravel()
        worst = np.argpartition(-strength, min(PAIRS, strength.size) - 1)[:PAIRS]
        worst = np.sort(worst[strength[worst] > 0])
        self.even, group, i, j = np.unravel_index(worst, violation.shape)
        self.i, self.j = group * size + i, group * size + j
        self.pair_factor = np.where(self.even, even_factor[self.j], odd_factor[self.j])

        # The share of draws that carry each pair's term; 1/9 for two Gaussian factors.
        features = np.where(self.even, even[:, self.j], odd[:, self.j])
        self.carriers = 1 / ((unit[:, self.i] ** 4).mean(0) * (features**4).mean(0))

        steepness = np.divide(1, self.factor, out=np.zeros(dim), where=self.factor > 0)
        self.hubs = np.argsort(-steepness, kind="stable")[: min(HUBS, np.count_nonzero(steepness))]
        self.spokes = odd.T @ unit[:, self.hubs] / rows * odd_factor[:, None]
        for j in (self.hubs, partner[self.hubs]):
            self.spokes[j, np.arange(len(j))] = 0
        self.dense = violation[0] * _grouped(self.factor[None], size).mT
        self.dense *= _grouped(odd_factor[None], size)

    def terms(self, w: Array, s: Array) -> Array:
        """The terms, shaped (row, pairs + hubs + 1)."""
        odd, size = w - self.centre[0], self.dense.shape[1]
        features = np.where(self.even, w[:, self.j] ** 2 - self.centre[1, self.j], odd[:, self.j])
        dense = np.einsum("gri,gri->r", _grouped(s, size) @ self.dense, _grouped(odd, size))
        pairs = s[:, self.i] * features * self.pair_factor
        return np.column_stack([pairs, s[:, self.hubs] * (odd @ self.spokes), dense])
