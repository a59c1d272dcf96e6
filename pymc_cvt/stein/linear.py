"""Solves Eq. 8 for the multipliers. An inverse temperature and an action scale are cases of it."""

import numpy as np

from pymc_cvt.stein.blocks import Array


def solve(left: Array, fields: Array, gradients: Array) -> tuple[Array, Array]:
    """The λ with ``⟨left_j⟩ = Σ_k ⟨field_j · gradient_k⟩ λ_k``, and each draw's influence on it.

    Parameters
    ----------
    left : ndarray, shape (draw, m)
        Each field's divergence, plus its product with the score of the prior.
    fields, gradients : ndarray, shape (draw, dim, m)

    Returns
    -------
    ndarray, shape (m,)
    ndarray, shape (draw, m)
        A series whose mean has the same error as λ.
    """
    flat, slopes = (a.reshape(-1, a.shape[-1]) for a in (fields, gradients))
    # An orthonormal basis of the fields keeps the system as well conditioned as the gradients.
    basis, scale = np.linalg.qr(flat)
    matrix = basis.T @ slopes / len(left)
    estimate = np.linalg.solve(matrix, np.linalg.solve(scale.T, left.mean(0)))
    residual = left - np.einsum("ndm,nd->nm", fields, gradients @ estimate)
    return estimate, np.linalg.solve(matrix, np.linalg.solve(scale.T, residual.T)).T


def dependent(gradients: Array) -> Array:
    """The functions that take part in a constant combination, from gradients (draw, dim, m)."""
    flat = gradients.reshape(-1, gradients.shape[-1])
    lengths = np.linalg.norm(flat, axis=0)
    _, singular, vectors = np.linalg.svd(np.linalg.qr(flat / (lengths + (lengths == 0)), "r"))
    null = vectors[np.count_nonzero(singular > 1e-10) :]
    return np.flatnonzero((np.abs(null) > 1e-6).any(0))
