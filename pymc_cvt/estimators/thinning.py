"""Stein thinning: a few draws that stand for the whole posterior."""

from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr

from pymc_cvt.estimators.sample import STANDARDIZE, sample_of, standardises
from pymc_cvt.report.storage import GROUP
from pymc_cvt.stein.blocks import Array
from pymc_cvt.stein.kernel import SteinKernel
from pymc_cvt.stein.thinning import choose_anchored, choose_greedily

# Groups whose draws are not the posterior's.
PRIOR_GROUPS = ("prior", "prior_predictive", "sample_stats_prior", "unconstrained_prior")


def _one_chain(draws: xr.Dataset, rows: Array) -> xr.Dataset:
    """The draws numbered ``rows`` through the chains, as the only chain."""
    chain, draw = (xr.Variable("draw", at) for at in np.divmod(rows, draws.sizes["draw"]))
    picked = draws.drop_vars(["chain", "draw"], errors="ignore").isel(chain=chain, draw=draw)
    picked = picked.transpose("draw", ...).expand_dims(chain=[0])
    return picked.assign_coords(draw=np.arange(len(rows))).drop_encoding()


def _sources(posterior: xr.Dataset) -> dict[str, xr.DataArray]:
    chain, draw = xr.broadcast(posterior["chain"], posterior["draw"])
    return {"source_chain": chain, "source_draw": draw}


def _groups(tree: xr.DataTree) -> tuple[dict[str, xr.Dataset], dict[str, xr.Dataset]]:
    """The groups that go draw by draw with the posterior, and those that are independent of it."""
    from pymc_cvt.model.trace import Trace  # Here, so that the array form runs without PyMC.

    trace = Trace(tree)
    along, apart = {"posterior": trace.posterior}, {}
    for group, node in tree.children.items():
        if group in ("posterior", GROUP) or group.startswith("warmup"):
            continue
        if group in PRIOR_GROUPS or not {"chain", "draw"} & {*node.coords, *node.dims}:
            apart[group] = node.to_dataset().copy(deep=True)
            continue
        found = {name: trace.beside(group, str(name)) for name in node.data_vars}
        if found := {name: stored for name, stored in found.items() if stored is not None}:
            along[group] = xr.Dataset(found, attrs=node.attrs)
    return along, apart


def stein_thin(
    trace: Any, model: Any = None, m: int = 100, *, preconditioner: str | None = STANDARDIZE
) -> xr.DataTree:
    """Choose the ``m`` draws that represent the posterior best.

    Draws are added one by one, each to lower the kernel Stein discrepancy most, so any leading
    part of the result is itself a thinned set. A draw can be chosen more than once.

    Parameters
    ----------
    trace : DataTree, Dataset or Approximation, or array_like of shape (chain, draw, dim)
        The draws.
    model : pymc.Model or bambi.Model, or array_like of shape (chain, draw, dim)
        The model, by default that of the context. For an array of draws, their scores.
    m : int
        How many draws to choose.
    preconditioner : {"standardize", None}
        By default the coordinates are standardised, and the set is held to the right means and
        sds. None gives classical Stein thinning with the plain kernel.

    Returns
    -------
    DataTree
        One chain of ``m`` draws, with the matching draws of the other groups. ``source_chain``
        and ``source_draw`` in ``sample_stats`` say where each came from. An array of draws
        becomes the variable ``x``.

    Examples
    --------
    >>> import numpy as np
    >>> from pymc_cvt import stein_thin
    >>> x = np.random.default_rng(0).normal(size=(4, 500, 2))
    >>> x[:, :50] += 10  # warm-up that was left in
    >>> few = stein_thin(x, -x, m=40)
    >>> few.posterior["x"].shape, bool(few.sample_stats["source_draw"].min() >= 50)
    ((1, 40, 2), True)
    """
    scaled = standardises(preconditioner)
    if isinstance(m, bool) or not isinstance(m, Integral):
        raise TypeError(f"m must be a whole number of draws, not {m!r}.")

    def vet(size: int, dim: int) -> None:
        if not 1 <= m <= size:
            raise ValueError(f"m must lie between 1 and the number of draws, {size:,}, not {m}.")

    sample = sample_of(trace, model, vet)
    sample.require_smooth("stein_thin")
    x, score = sample.x, sample.score
    chosen = choose_anchored(x, score, m) if scaled else choose_greedily(SteinKernel(x, score), m)

    if sample.points is None:
        draws = xr.DataArray(np.asarray(trace), dims=("chain", "draw", "x_dim_0"))
        along = {"posterior": xr.Dataset({"x": draws}, {"x_dim_0": np.arange(x.shape[1])})}
        apart: dict[str, xr.Dataset] = {}
    else:
        # The user's own tree, since Bambi's draws were converted in order to be scored.
        own = isinstance(trace, xr.DataTree) and "posterior" in trace.children
        along, apart = _groups(trace if own else sample.points.trace.tree)
    stats = along.get("sample_stats", xr.Dataset())
    along["sample_stats"] = stats.assign(_sources(along["posterior"]))
    thinned = {group: _one_chain(draws, sample.rows[chosen]) for group, draws in along.items()}
    return xr.DataTree.from_dict(thinned | apart)
