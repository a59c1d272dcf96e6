"""Tries one variable's generator against its density, at draws of its parents."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from pymc_cvt.model.conditional import Conditional
from pymc_cvt.model.probes import GRADIENT_ERROR, NEARBY, slope_error
from pymc_cvt.stein import exchange
from pymc_cvt.stein.blocks import Array
from pymc_cvt.stein.exchange import PAIRS, PILOTS, REPEATS, Flow, Frame

# Beyond this magnitude, or this ratio of size to spread, rounding rules the density.
TAME = 1e9
# A move this small, in units of the spread, tells rounding and point masses from the density.
HAIR = 1e-7
GRADIENT_DRAWS = 32


@dataclass(frozen=True)
class Move:
    """Parameters that vary together: because ``parents`` do, or a constant by itself."""

    parameters: tuple[int, ...]
    parents: tuple[str, ...]


def moves_of(family: Conditional) -> list[Move]:
    """One move for each set of parameters that some parents drive, and one for each constant."""
    driven = defaultdict(list)
    for parent in family.parents:
        driven[tuple(k for k, p in enumerate(family.parameters) if parent in p.parents)].append(parent)
    moves = [Move(parameters, tuple(parents)) for parameters, parents in driven.items() if parameters]
    return moves + [Move((k,), ()) for k, p in enumerate(family.parameters) if not p.parents]


@dataclass
class Outcome:
    """What the trials of one variable show. Flows are keyed by move (None: the value) and name."""

    flows: dict[tuple[Move | None, str], list[Flow]] = field(default_factory=lambda: defaultdict(list))
    gradients: dict[Move | None, float] = field(default_factory=dict)
    usable: float = 0
    values: int = 0
    impossible: int = 0
    point_masses: bool = False
    units: int = 1


def _rows(factor: Array, like: Array) -> Array:
    return factor.reshape(-1, *[1] * (like.ndim - 1))


class Trial:
    """The trial at one block of ``rows`` draws of the parents, which adds to ``outcome``."""

    def __init__(
        self, family: Conditional, parents: Sequence[Array], rows: int, rng: np.random.Generator, outcome: Outcome
    ) -> None:
        self.family, self.parents, self.rows, self.rng, self.outcome = family, parents, rows, rng, outcome
        self.theta = family.parameters_at(parents)
        pilots = np.array([family.draws(self.theta, rows) for _ in range(PILOTS)])
        self.shape = pilots.shape[2:]
        # Counts are often given a float dtype, and only their draws give them away.
        self.discrete = family.discrete or not (pilots % 1 > 0).any()
        self.units = outcome.units = self._count_units(pilots[0], pilots[1])
        self.pilots = pilots.reshape(PILOTS, rows, self.units, -1)
        self.frame = Frame.of(self.pilots, self.discrete)
        self.pilot_logp = self.logp(self.pilots[0])

        # Whether a unit is used depends on the pilots alone, so it biases nothing.
        centre, scale = np.abs(self.frame.centre), self.frame.scale
        self.valid = ((centre + scale < TAME) & ((scale > centre / TAME + 1e-30) | (scale == 0))).all(2, keepdims=True)
        self.valid &= np.any([np.isfinite(self.logp(pilot)) for pilot in self.pilots[:2]], axis=0)
        for value in self.theta:
            wild = np.isnan(value) | (np.isfinite(value) & (np.abs(value) > TAME))
            self.valid &= ~_rows(wild.reshape(len(value), -1).any(1), self.valid)
        outcome.usable += self.valid.sum()

    def _count_units(self, first: Array, second: Array) -> int:
        """How many terms the density has, if each depends on its own part of the value only."""
        terms = self.family.logp(first, self.theta)
        units = terms[0].size
        if terms.shape != first.shape[: terms.ndim] or units < 2:
            return 1
        swap = np.arange(units).reshape(*terms.shape[1:], *[1] * (first.ndim - terms.ndim))
        for swapped in (swap % 2 == 0, swap < units / 2, swap >= units / 2):
            after = self.family.logp(np.where(swapped, second, first), self.theta)
            if not np.allclose(after, terms, equal_nan=True, rtol=1e-9) and not np.isclose(after, terms, 1e-9, equal_nan=True)[:, ~swapped.reshape(terms.shape[1:])].all():
                return 1
        return units

    def draw(self, theta: Sequence[Array]) -> Array:
        """A fresh value at every draw."""
        return self.family.draws(theta, self.rows).reshape(self.pilots.shape[1:])

    def logp(self, values: Array, theta: Sequence[Array] | None = None) -> Array:
        """The log density of each unit, shaped (draw, unit, 1)."""
        terms = self.family.logp(values.reshape(self.rows, *self.shape), theta or self.theta)
        terms = terms.reshape(self.rows, self.units, -1).sum(2, keepdims=True)
        return np.where(np.isfinite(values).all(2, keepdims=True), terms, np.nan)

    def _hair(self) -> Array:
        return HAIR * (self.frame.scale + (self.frame.scale == 0) * (1 + np.abs(self.frame.centre)))

    def _on_a_point(self, values: Array, logp: Array, theta: Sequence[Array] | None = None) -> Array:
        """Where ``logp`` is the log of a point mass: unlike its neighbours on either side."""
        if self.discrete or values.shape[2] > 1:
            return np.zeros(logp.shape, bool)
        beside = [self.logp(values + way * self._hair(), theta) for way in (1, -1)]
        return np.isfinite(logp) & ~(np.abs(np.array(beside) - logp) < 1e-4).any(0)

    def _keep(self, move: Move | None, flows: dict[str, Flow], valid: Array) -> None:
        for name, flow in flows.items():
            self.outcome.flows[move, name].append(flow.times(valid).grouped())

    def _step(self, repeat: int) -> Array:
        """A step that does not depend on the value it moves, and keeps its linear constraints."""
        first, second = self.rng.choice(PILOTS, 2, replace=False)
        size = self.pilots.shape[3]
        if size > 1:
            step = np.nan_to_num(self.pilots[first] - self.pilots[second]) / np.sqrt(size)
            return self._whole_step(step) if self.discrete else step
        step = np.nan_to_num(self.frame.scale) * (1, 0.5)[repeat % 2]
        return np.maximum(np.floor(step), 1) if self.discrete else step

    def _whole_step(self, step: Array) -> Array:
        """Move one count up, and in half of the draws another down, which keeps their total."""
        order = self.rng.random(step.shape).argsort(2)
        size = np.maximum(np.floor(np.nan_to_num(self.frame.scale).min(2, keepdims=True)), 1)
        return size * ((order == 0) * 1.0 - (order == 1) * (self.rng.random(size.shape) < 0.75))

    def values(self) -> None:
        """Test the density in its value."""
        totals: dict[str, Flow] = {}
        smooth = self._is_smooth()
        for repeat in range(REPEATS):
            y, step = self.draw(self.theta), self._step(repeat)
            here, z = self.logp(y), self.frame(y)
            self._count_impossible(y, here)
            point = self._on_a_point(y, here)
            self.outcome.point_masses |= bool((point & self.valid).mean() > 0.01)
            ratios = [self.logp(y + way * step) - np.where(np.isfinite(here) & ~point, here, np.nan) for way in (1, -1)]
            up, down = map(exchange.weight, ratios)
            flows = dict(exchange.value_flows(z, self.frame(self.frame.centre + step), up, down, self.shape))
            flows["balance"] = exchange.balance(ratios[0], up) + exchange.balance(ratios[1], down)
            if smooth:
                flows |= self._gradient_flows(y, z)
            totals = {name: totals[name] + flow if totals else flow for name, flow in flows.items()}
        self._keep(None, totals, self.valid)

    def _score(self, values: Array) -> Array | None:
        score = self.family.scores(values.reshape(self.rows, *self.shape), self.theta)[0]
        return None if score is None else score.reshape(values.shape)

    def _is_smooth(self) -> bool:
        """Whether a multivariate density follows its gradient in every direction near the pilots."""
        if self.pilots.shape[3] == 1 or self.discrete or self._score(self.pilots[0]) is None:
            return False
        for y in self.pilots:
            move = 0.02 * self.frame.scale * self.rng.choice([-1, 1], y.shape)
            slope = ((self._score(y) + self._score(y + move)) * move).sum(2, keepdims=True) / 2  # type: ignore[operator]
            miss = np.abs(self.logp(y + move) - self.logp(y) - slope)
            if not (miss < 0.02 * (1 + np.abs(slope)))[self.valid].all():
                return False
        return True

    def _gradient_flows(self, y: Array, z: Array) -> dict[str, Flow]:
        """The limit of short steps, in which one gradient moves every element by itself."""
        step = 0.01
        lean = np.nan_to_num(self._score(y) * self.frame.scale) * step
        flows = exchange.value_flows(z, np.full(z.shape, step), exchange.weight(lean), exchange.weight(-lean), self.shape)
        return {f"{name} by element": flow.times(np.array(1 / step)) for name, flow in flows}

    def _count_impossible(self, y: Array, logp: Array) -> None:
        """Count draws of no density, other than those that rounding put on an edge."""
        lost = self.valid & ~(logp > -np.inf) & np.isfinite(y).all(2, keepdims=True)
        if lost.any() and not self.discrete:
            lost &= ~(self.logp(y + HAIR * (self.frame.centre - y)) > -np.inf)
        self.outcome.impossible += int(lost.sum())
        self.outcome.values += int(self.valid.sum())

    def _moved(self, move: Move, others: Sequence[Array], reach: Array, ways: Array) -> list[Array]:
        """The parameters after going ``reach`` of the way to another setting."""
        if move.parents:
            parents = list(self.parents)
            for k in map(self.family.parents.index, move.parents):
                there = parents[k] + _rows(reach, parents[k]) * (others[k] - parents[k])
                parents[k] = there if parents[k].dtype.kind == "f" else others[k]
            return self.family.parameters_at(parents)
        theta, (k,) = list(self.theta), move.parameters
        value, change = theta[k], _rows(reach * ways / 2, theta[k])
        if self.family.parameters[k].whole or (self.discrete and (value % 1 == 0).all()):
            theta[k] = value + np.sign(change) * (value + np.sign(change) != 0)
        elif value.ndim > 1 and value.shape[-1] > 1 and np.allclose(value.sum(-1), 1):
            tilted = value * np.exp(change * np.linspace(-1, 1, value.shape[-1]))
            theta[k] = tilted / tilted.sum(-1, keepdims=True)
        else:
            # Scaling keeps signs, order and definiteness. A matrix keeps a unit diagonal too.
            unit = value.ndim > 2 and value.shape[-1] == value.shape[-2] > 1 and (value.diagonal(0, -1, -2) == 1).all()
            base = value - np.eye(value.shape[-1]) if unit else value
            theta[k] = value + (-np.abs(change) if unit else change) * (base if base.any() or unit else 1)
        return theta

    def parameter(self, move: Move, others: Sequence[Array]) -> None:
        """Test the density between the parameters and a nearby setting, and test its gradient."""
        reach, ways = np.ones(self.rows), self.rng.choice([-1, 1], self.rows)
        for attempt in range(5):
            theta = self._moved(move, others, reach, ways)
            change = np.abs(self.logp(self.pilots[0], theta) - self.pilot_logp)
            far = np.minimum(np.nan_to_num(change, nan=0, posinf=2), 20).mean((1, 2))
            if attempt == 4 or (far < 1.5).all():
                break
            reach = np.where(far < 1.5, reach, reach / np.maximum(far, 2))
        valid = self.valid & np.any([np.isfinite(self.logp(pilot, theta)) for pilot in self.pilots[:2]], axis=0)
        fit = np.any(valid, axis=(1, 2))
        theta = [a if a is b else np.where(_rows(fit, a), a, b) for a, b in zip(theta, self.theta, strict=True)]

        repeats = []
        for _ in range(PAIRS):
            sides = [dict(self._flows(*pair, way)) for way, pair in ((1, (self.theta, theta)), (-1, (theta, self.theta)))]
            repeats.append({name: sides[0][name] + sides[1][name] for name in sides[0]})
        totals = {name: sum((r[name] for r in repeats[1:]), repeats[0][name]) for name in repeats[0]}
        flows = {f"{name} {k}": flow.times(self._rise(theta[k] - self.theta[k])) for k in move.parameters for name, flow in totals.items()}
        # An error whose sign changes across the prior shows in the product of independent halves.
        halves = [(repeats[i]["mass"] + repeats[i + 1]["mass"]) for i in (0, 2)]
        flows["mass, either way"] = halves[0].times(halves[1].term)
        self._keep(move, flows, valid)
        self.gradient(move, [np.zeros(1), *(a - b if a is not b else np.zeros(1) for a, b in zip(theta, self.theta, strict=True))])

    def _rise(self, change: Array) -> Array:
        """For each unit, whether the parameter rose or fell."""
        change = np.nan_to_num(change, posinf=0, neginf=0)
        try:
            return np.sign(np.broadcast_to(change, (self.rows, *self.shape)).reshape(self.rows, self.units, -1)[..., :1])
        except ValueError:  # It is not laid out like the value, so its first element speaks for it.
            flat = change.reshape(len(change), -1)
            return np.sign(flat[:, np.argmax((flat != 0).any(0))])[:, None, None]

    def _flows(self, source: Sequence[Array], target: Sequence[Array], way: int) -> Iterator[tuple[str, Flow]]:
        y = self.draw(source)
        here, there = self.logp(y, source), self.logp(y, target)
        comparable = np.isfinite(here)
        if self.outcome.point_masses or not self.discrete and (y == self.pilots).any():
            comparable &= self._on_a_point(y, here, source) == self._on_a_point(y, there, target)
        return exchange.parameter_flows(self.frame(y), exchange.weight(np.where(comparable, there - here, np.nan)), way)

    def gradient(self, move: Move | None, direction: Sequence[Array]) -> None:
        """Compare the gradient along a direction in (value, parameters) with finite differences."""
        rows = np.flatnonzero(self.valid.all((1, 2)))[:GRADIENT_DRAWS]
        if move in self.outcome.gradients or len(rows) < 3:
            return
        point = [a[rows % len(a)] if len(a) > 1 else a for a in (self.pilots[0].reshape(self.rows, *self.shape), *self.theta)]
        direction = [np.nan_to_num(a[rows % len(a)], posinf=0, neginf=0) for a in direction]
        scores = self.family.scores(point[0], point[1:])
        if any(score is None and d.any() for score, d in zip(scores, direction, strict=True)):
            return
        claimed = sum((np.where(d == 0, 0, s * d).reshape(len(rows), -1).sum(1) for s, d in zip(scores, direction, strict=True) if d.any()), np.zeros(len(rows)))
        moved = [[a + offset * d if d.any() else a for a, d in zip(point, direction, strict=True)] for offset in NEARBY]
        nearby = np.array([self.family.logp(at[0], at[1:]).reshape(len(rows), -1).sum(1) for at in moved])
        steady = np.abs(nearby[0] - nearby[1]) < 1
        broken = (~np.isfinite(claimed) & steady).mean() > 0.1
        error = np.inf if broken else slope_error(claimed, nearby)
        self.outcome.gradients[move] = error * (error > GRADIENT_ERROR)

    def run(self, others: Sequence[Array]) -> None:
        """All tests. ``others`` are further draws of the parents, toward which they move."""
        if not self.valid.any():
            return
        self.values()
        if not self.discrete:
            ahead = (self.pilots[1] - self.pilots[2]) * ~self._on_a_point(self.pilots[0], self.pilot_logp)
            self.gradient(None, [ahead.reshape(self.rows, *self.shape), *[np.zeros(1)] * len(self.theta)])
        for move in moves_of(self.family):
            try:
                self.parameter(move, others)
            except (ValueError, IndexError):
                # A constant that cannot change by itself, such as a number of steps, is structure.
                if move.parents:
                    raise
