"""The Stein kernel of the inverse multiquadric ``(1 + |x - y|²)^(-1/2)``, as matrix products.

With ``u`` for that base kernel, ``d`` dimensions and scores ``s`` at ``x`` and ``t`` at ``y``:

    k(x, y) = u s·t + u³ (d - 3 + (s - t)·(x - y)) + 3 u⁵
"""

import numpy as np

from pymc_cvt.stein.blocks import Array, in_parallel

# Square tiles of this side stay in a core's cache, and still make efficient matrix products.
TILE = 320
# A squared distance below this share of a squared norm has lost half its digits in a product.
CANCELLED = 1e-7


def standardise(x: Array, score: Array) -> None:
    """Centre the draws and measure them in mean absolute deviations, in place."""
    moves = x.max(0) > x.min(0)
    x -= x.mean(0)
    scale = np.where(moves, np.abs(x).mean(0), 1)
    x /= scale
    score *= scale


def _combine(base: Array, cross: Array, product: Array) -> Array:
    """The kernel from ``1 + |x - y|²``, ``d - 3 + (s - t)·(x - y)`` and ``s·t``, in place."""
    np.reciprocal(base, out=base)
    cross *= base
    product += cross
    np.square(base, out=cross)
    cross *= 3
    product += cross
    product *= np.sqrt(base, out=base)
    return product


class SteinKernel:
    """The kernel between the rows of ``x``. It takes over ``x``, and centres it.

    Attributes
    ----------
    diagonal : ndarray, shape (draw,)
        The kernel between each draw and itself.
    """

    def __init__(self, x: Array, score: Array) -> None:
        x -= x.mean(0)
        self.x, self.score = x, score
        self.size, self.dim = x.shape
        self._norm, self._inner = np.vecdot(x, x), np.vecdot(x, score)
        self.diagonal = np.vecdot(score, score) + self.dim

    def _finish(self, rows: slice, columns: slice, base: Array, cross: Array) -> Array:
        """The kernel on a tile. Close pairs far from the centre are redone by differences."""
        x, s = self.x, self.score
        if CANCELLED * self._norm[rows].max() > 1:
            close = base < CANCELLED * self._norm[rows, None]
            for i in np.flatnonzero(close.any(1)):
                j = np.flatnonzero(close[i])
                gap = x[columns][j] - x[rows][i]
                base[i, j] = 1 + np.vecdot(gap, gap)
                cross[i, j] = self.dim - 3 + np.vecdot(gap, s[columns][j] - s[rows][i])
        return _combine(base, cross, s[rows] @ s[columns].T)

    def tile(self, rows: slice, columns: slice) -> Array:
        """The kernel between two runs of draws."""
        x, s = self.x[rows], self.score[rows]
        y, t = self.x[columns], self.score[columns]
        base = (-2 * x) @ y.T
        base += self._norm[rows, None] + 1
        base += self._norm[columns]
        cross = -s @ y.T
        cross -= x @ t.T
        cross += self._inner[rows, None] + (self.dim - 3)
        cross += self._inner[columns]
        return self._finish(rows, columns, base, cross)

    def block_sums(self, block: Array) -> Array:
        """The sum of the kernel over each pair of blocks. ``block`` numbers the draws, rising."""
        runs = [slice(start, start + TILE) for start in range(0, self.size, TILE)]
        spans = [slice(block[run][0], block[run][-1] + 1) for run in runs]
        members = [np.equal.outer(np.unique(block[run]), block[run]).astype(float) for run in runs]

        def strip(i: int) -> Array:
            sums = np.zeros((len(members[i]), block[-1] + 1))
            for j in range(i, len(runs)):
                part = members[i] @ self.tile(runs[i], runs[j]) @ members[j].T
                sums[:, spans[j]] += part / 2 if i == j else part
            return sums

        upper = np.zeros((block[-1] + 1,) * 2)
        for span, sums in zip(spans, in_parallel(strip, range(len(runs))), strict=True):
            upper[span] += sums
        return upper + upper.T
