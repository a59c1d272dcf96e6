"""A trace's draws as points in the model's unconstrained space."""

from typing import Any

import numpy as np

from pymc_cvt.model.density import Density, Free
from pymc_cvt.model.graphs import Graphs
from pymc_cvt.model.trace import Trace, aligned, read_rows
from pymc_cvt.stein.blocks import Array, in_parallel, split
from pymc_cvt.stein.scored import gather_repeats, spread_out

# Points and scores are kept in memory up to this many numbers each, and streamed beyond.
KEPT_ELEMENTS, BLOCK_ELEMENTS, PILOT_ELEMENTS = 25_000_000, 2_000_000, 1_000_000
# A draw that becomes valid within these fractions of the way to a typical draw was rounded.
NUDGES = (1e-12, 1e-6, 1e-3)
EDGE, OUTSIDE, MISSING = range(3)


class Points:
    """Reads and unconstrains draws. Those that have no unconstrained value get a stand-in.

    Attributes
    ----------
    flaws : ndarray, shape (3, dim)
        For each coordinate, how many draws were rounded onto the ``EDGE`` of its support, lie
        ``OUTSIDE`` it, or are ``MISSING``.
    flawed : ndarray of bool, shape (draw,)
        The draws that have any flaw.
    pilot_rows, pilot, spread
        A sample of the draws, their points, and a robust sd of each coordinate.
    """

    @np.errstate(all="ignore")
    def __init__(self, trace: Trace, graphs: Graphs, compile_kwargs: dict[str, Any] | None) -> None:
        model, self.trace = graphs.model, trace
        trace.require([rv.name for rv in graphs.rvs])
        self.stored = [
            trace.variable(model, rv.name, s)
            for rv, s in zip(graphs.rvs, graphs.shapes(), strict=True)
        ]
        self._exact = [self._stored_unconstrained(graphs, k) for k in range(len(graphs.rvs))]
        size = sum(stored[0, 0].size for stored in self.stored)
        self.pilot_rows = spread_out(
            trace.size, int(np.clip(PILOT_ELEMENTS // max(size, 1), 64, 1000))
        )
        naturals = self.naturals(self.pilot_rows)
        self.single = any(
            y.size and np.array_equal(y, y.astype("f4")) and (y % 1).any() for y in naturals
        )
        self.density = density = Density(graphs, [y[:1] for y in naturals], compile_kwargs)

        x = density.unconstrain(naturals)
        angles = density.mask([v for v in density.free if v.circular])
        density.bearing[angles] = np.angle(np.nansum(np.exp(1j * x[:, angles]), 0))
        # Single elements may be valid in no draw together, and averages stay in convex supports.
        valid = np.isfinite(x)
        self._typical = [
            y[valid[:, v.part].sum(1).argmax()]
            if v.discrete
            else np.nan_to_num(
                y[valid[:, v.part].mean(1) >= valid[:, v.part].mean()], posinf=0, neginf=0
            ).mean(0)
            for v, y in zip(density.free, naturals, strict=True)
        ]
        self._fallback = np.nan_to_num(
            density.unconstrain([y[None] for y in self._typical])[0], posinf=0, neginf=0
        )

        self.blocks = split(np.arange(trace.size), BLOCK_ELEMENTS // density.dim)
        self.kept = (
            np.empty((trace.size, density.dim))
            if trace.size * density.dim <= KEPT_ELEMENTS
            else None
        )
        self.flaws, self.flawed = np.zeros((3, density.dim), int), np.zeros(trace.size, bool)
        continuous = np.flatnonzero(density.mask([v for v in density.free if not v.discrete]))
        key = continuous if continuous.size else np.arange(density.dim)
        key, keys = key[spread_out(key.size, 16)], []
        self.pilot = np.empty((len(self.pilot_rows), density.dim))
        for rows, (x, flaws, flawed) in zip(
            self.blocks, in_parallel(self.convert, self.blocks), strict=True
        ):
            self.flaws += flaws
            self.flawed[rows] = flawed
            keys.append(x[:, key])
            here = (self.pilot_rows >= rows[0]) & (self.pilot_rows <= rows[-1])
            self.pilot[here] = x[self.pilot_rows[here] - rows[0]]
            if self.kept is not None:
                self.kept[rows[0] : rows[-1] + 1] = x
        keyed = np.concatenate(keys).reshape(*trace.shape, -1)
        self.order, self.copied = gather_repeats(keyed, discrete=continuous.size == 0)
        ordered = np.sort(self.pilot, axis=0)
        self.centre, spread = (
            ordered[len(ordered) // 2],
            (ordered[-1 - len(ordered) // 12] - ordered[len(ordered) // 12]) / 2.8,
        )
        self.spread = np.where(spread > 0, spread, 1e-3 * (1 + np.abs(self.centre)))

    def _stored_unconstrained(self, graphs: Graphs, k: int) -> Any:
        name = graphs.values[k].name
        if graphs.transforms[k] is None:
            return None
        found = [
            self.trace.beside(group, name) for group in ("posterior", "unconstrained_posterior")
        ]
        stored = next((one for one in found if one is not None), None)
        return stored if stored is None else aligned(stored, graphs.model, name, None)

    def naturals(self, rows: Array) -> list[Array]:
        """The value of each free variable at some draws."""
        values = [np.asarray(read_rows(stored.variable, rows)) for stored in self.stored]
        return [y if y.dtype.kind in "iu" else y.astype(float, copy=False) for y in values]

    def read(self, rows: Array) -> Array:
        """A new array of points."""
        return self.convert(rows)[0] if self.kept is None else self.kept[rows]

    def _prefer_exact(self, v: Free, x: Array, naturals: list[Array], rows: Array) -> None:
        """Take the sampler's own unconstrained values, where they give the stored draws."""
        stored = self._exact[v.index]
        if stored is None or v.backward is None or v.circular or stored.shape[2:] != v.shape:
            return
        exact = np.asarray(read_rows(stored.variable, rows), float)
        close = np.isclose(
            v.backward(exact, *naturals)[0],
            naturals[v.index],
            1e-6 if self.single else 1e-12,
            1e-37,
        )
        same = close.reshape(len(rows), -1).all(1)
        x[same, v.part] = exact.reshape(len(rows), -1)[same]

    def convert(self, rows: Array, *, crude: bool = False) -> tuple[Array, Array, Array]:
        """Points for some draws, with their share of `flaws` and `flawed`.

        ``crude`` takes worse stand-ins, which shows what depends on them.
        """
        density, naturals = self.density, self.naturals(rows)
        x, flaws = density.unconstrain(naturals), np.zeros((3, density.dim), int)
        for v in density.free:
            if not crude:
                self._prefer_exact(v, x, naturals, rows)
            if v.discrete:
                fractional = x[:, v.part] % 1 > 0
                flaws[OUTSIDE, v.part] = fractional.sum(0)
        flawed = ~np.isfinite(x.sum(1))
        if not flawed.any():
            return x, flaws, flawed

        # Variables go in the model's order, so that bounds are mended before what they bound.
        naturals = [y[flawed] for y in naturals]
        for v, typical in zip(density.free, self._typical, strict=True):
            part, y = x[flawed, v.part], naturals[v.index]
            bad, absent = ~np.isfinite(part), ~np.isfinite(y)
            if not bad.any():
                continue
            naturals[v.index] = y = np.where(absent, typical, y)
            missing = bad & (
                absent.reshape(len(y), -1)
                if y.shape[1:] == v.shape
                else absent.reshape(len(y), -1).any(1)[:, None]
            )
            for nudge in (0, *NUDGES[2 * crude :]) if v.forward else ():
                retry = v.forward(y + nudge * (typical - y), *naturals)[0].reshape(len(y), -1)
                flaws[EDGE, v.part] += (nudge > 0) * (
                    ~np.isfinite(part) & np.isfinite(retry) & ~missing
                ).sum(0)
                part = np.where(np.isfinite(part), part, retry)
            flaws[MISSING, v.part] += missing.sum(0)
            flaws[OUTSIDE, v.part] += (~np.isfinite(part) & ~missing).sum(0)
            x[flawed, v.part] = np.where(np.isfinite(part), part, self._fallback[v.part])
            if crude and not v.discrete:
                x[flawed, v.part] += missing * self.spread[v.part]
        return x, flaws, flawed
