"""Scores a trace under a model, by the form of the identity that holds for each variable."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pymc_cvt.model import differences
from pymc_cvt.model.density import Free
from pymc_cvt.model.graphs import graphs_of
from pymc_cvt.model.inputs import resolve
from pymc_cvt.model.points import EDGE, MISSING, NUDGES, OUTSIDE, Points
from pymc_cvt.model.probes import GRADIENT_ERROR, Probes, culprits
from pymc_cvt.model.trace import Trace
from pymc_cvt.model.transforms import transform_fault
from pymc_cvt.report.result import Finding
from pymc_cvt.report.text import counted, listed
from pymc_cvt.stein.blocks import Array
from pymc_cvt.stein.scored import Scored, spread_out
from pymc_cvt.stein.tally import Progress, silently

# Every field is flat beyond the outer 1% of the draws, so fewer than this may be rounded.
FEW_ROUNDED = 0.005
# A value that this share of the draws have in common is a point mass.
TIED = 0.02
# Scores up to this size stay in memory for the estimators.
REMEMBERED_ELEMENTS = 5_000_000


class Posterior:
    """The scores of a trace's points, and what stands in the way of the plain identity.

    Attributes
    ----------
    faults : list of Finding
        What is wrong whatever the identities say.
    untested : dict
        For each reason, a mask of the coordinates that it keeps from being tested.
    stepped : list of Free
        The variables that need the difference form.
    walled : list of Free
        Those whose density ends near the draws. The plain identity holds if it fades out there.
    """

    @np.errstate(all="ignore")
    def __init__(
        self,
        points: Points,
        rng: np.random.Generator,
        progress: Progress = silently,
        *,
        reuse: bool = False,
    ) -> None:
        self.points, self.density, self.rng, self.progress = points, points.density, rng, progress
        self.faults: list[Finding] = []
        self.untested: dict[str, Array] = {}
        self.notes: list[str] = []
        self.stepped = [v for v in self.density.free if v not in self.density.differentiable]
        self.walled: list[Free] = []

        self.logp, self._scores = np.zeros(points.trace.size), None
        if points.kept is not None:
            self.logp, self._scores = self._score_all(points.kept, reuse)
        self.pilot_score = self.read(points.pilot_rows)[1]
        self._judge_flaws()
        sound = np.isfinite(self.logp[points.pilot_rows])
        self.probes = Probes(self.density, points.pilot[sound | ~sound.any()], points.spread, rng)
        self._audit_transforms()
        self._survey()

    @classmethod
    def of(cls, trace: Any, model: Any, random_seed: Any = None) -> "Posterior":
        """Score a trace as users pass it, reusing the scores of the last check if they still hold."""
        rng = np.random.default_rng(0 if random_seed is None else random_seed)
        tree, model = resolve(trace, model, rng)
        return cls(Points(Trace(tree), graphs_of(model), None), rng, reuse=True)

    def _score_all(self, x: Array, reuse: bool) -> tuple[Array, Array]:
        density, blocks = self.density, self.points.blocks
        if reuse and density.graphs.last_scored:
            points, logp, scores = density.graphs.last_scored
            rows = spread_out(len(x), 16)
            if np.array_equal(points, x) and np.allclose(
                density.logp(x[rows]), logp[rows], 1e-13, 0
            ):
                return logp, scores
        logp, scores = np.empty(len(x)), np.empty_like(x)
        for rows in self.progress(blocks, len(blocks)):
            block = slice(rows[0], rows[-1] + 1)
            logp[block], scores[block] = density.scored(x[block])
        density.graphs.last_scored = (x, logp, scores) if x.size <= REMEMBERED_ELEMENTS else None
        return logp, scores

    def read(self, rows: Array) -> tuple[Array, Array]:
        """New arrays of points and scores."""
        x = self.points.read(rows)
        if self._scores is not None:
            return x, self._scores[rows]
        self.logp[rows], score = self.density.scored(x)
        return x, score

    def _fault(self, name: str, cause: str, message: str) -> None:
        self.faults.append(Finding(name, cause, f"{name}: {message}"))

    def _skip(self, mask: Array, reason: str) -> None:
        if mask.any():
            self.untested[reason] = self.untested.get(reason, False) | mask

    @property
    def usable(self) -> Array:
        """The coordinates that no reason keeps from being tested."""
        return ~np.any([np.zeros(self.density.dim, bool), *self.untested.values()], axis=0)

    def _judge_flaws(self) -> None:
        """Draws that needed a stand-in spoil their own coordinates, and the scores they affect."""
        points, total = self.points, self.points.trace.size
        for v in self.density.free:
            if count := points.flaws[OUTSIDE, v.part].max(initial=0):
                self._fault(
                    v.name, "draws", f"{count:,} of {total:,} draws lie outside its support"
                )
        self._skip(points.flaws[OUTSIDE] > 0, "draws lie outside its support")
        self._skip(points.flaws[MISSING] > 0, "some draws are NaN or infinite. Find out why")
        self._skip(
            points.flaws[EDGE] > FEW_ROUNDED * total,
            "draws were rounded onto the edge of its support. Keep the unconstrained draws, with "
            "idata_kwargs={'include_transformed': True}, and store them in double precision",
        )
        if (rows := np.flatnonzero(points.flawed)[:64]).size:
            near, far = (
                self.density.scored(x)[1]
                for x in (points.read(rows), points.convert(rows, crude=True)[0])
            )
            bias = np.abs(near - far).mean(0) * points.flawed.mean()
            noise = np.nanstd(self.pilot_score, axis=0) / np.sqrt(total)
            spoiled = ~(bias <= noise / 2) & self.usable & (points.flaws.sum(0) == 0)
            self._skip(spoiled, "its score depends on draws of another variable that are unusable")

    def _audit_transforms(self) -> None:
        points = self.points
        rows = np.concatenate(
            [points.pilot_rows[~points.flawed[points.pilot_rows]], points.pilot_rows]
        )
        rows = self.rng.permutation(rows[:64])
        x, naturals = points.read(rows), points.naturals(rows)
        for v in self.density.free:
            if fault := transform_fault(self.density, v, x, naturals):
                self._fault(v.name, "transform", f"{fault}, so samplers target the wrong density")
            elif v.backward and not v.circular and not points.flaws[:, v.part].any():
                # A transform that drops an element never sees whether it obeys its constraint.
                y, back = (
                    naturals[v.index],
                    v.backward(x[:, v.part].reshape(len(x), *v.shape), *naturals)[0],
                )
                if (np.abs(back - y) > 0.05 * y.std(0).max(initial=0) + 1e-5 * np.abs(y)).any():
                    self._fault(
                        v.name, "draws", "the draws break its constraint, such as a fixed sum"
                    )

    def _smooth(self) -> list[Free]:
        return [v for v in self.density.free if v not in self.stepped and self.usable[v.part].any()]

    def _survey(self) -> None:
        """Find the variables along which the gradient does not tell the whole story."""
        probes = self.probes
        self._judge_gradients(
            ~np.isfinite(self.pilot_score[np.isfinite(self.logp[self.points.pilot_rows])]).all(0)
        )
        for v in culprits(
            self._smooth(), lambda some: probes.gradient_error(some) > GRADIENT_ERROR
        ):
            size = f"by {probes.gradient_error([v]):.0%} of its usual size"
            advice = "Check any custom Op that it passes through. The draws may still be right"
            self._fault(
                v.name,
                "gradient",
                f"the gradient differs from finite differences of the log density {size}. {advice}",
            )
            self.stepped.append(v)
        self.stepped += culprits(self._smooth(), probes.jump)
        self.walled = culprits(self._smooth(), probes.wall)
        most = differences.affordable(
            self.points, self.walled + self.stepped, differences.CONTINUOUS_BUDGET / 10
        )
        self.stepped += [v for v in self.walled if len(v.columns) <= most]

    def _judge_gradients(self, broken: Array) -> None:
        for v in self._smooth():
            if (broken & self.usable)[v.part].any():
                self.stepped.append(v)
                if np.isfinite(self.logp).all() and not self.points.flaws.any():
                    advice = "Look for a switch whose unused branch is not finite. The draws may still be right"
                    self._fault(
                        v.name, "gradient", f"the gradient is not finite at some draws. {advice}"
                    )

    def _judge_density(self) -> None:
        """A draw of zero density is wrong, unless rounding put it there."""
        rows = np.flatnonzero(~np.isfinite(self.logp) & ~self.points.flawed)
        if rows.size == 0:
            return
        x, density = self.points.read(rows[:64]), self.density
        inward = x + NUDGES[1] * (self.probes.x.mean(0) - x)
        after = density.terms(inward)
        for name, term in density.terms(x).items():
            if np.isfinite(term).all():
                continue
            parents = [
                density.free[k] for k in density.graphs.parents(density.graphs.factors[name])
            ]
            if np.isfinite(after[name]).all():
                self._skip(density.mask(parents), "draws were rounded onto the edge of its support")
            else:
                blamed = (
                    name if name in [v.name for v in parents] or not parents else parents[0].name
                )
                draws = f"{rows.size:,} of {self.logp.size:,} draws of {listed([v.name for v in parents] or [name])}"
                self._fault(
                    blamed, "draws", f"{draws} are impossible: {name} gives them no finite density"
                )

    def _has_point_mass(self, v: Free) -> bool:
        ordered = np.sort(self.points.pilot[:, v.part], axis=0)
        lag = max(10, int(TIED * len(ordered)))
        return self.density.graphs.has_point_mass(v.index) or (
            v in self.stepped and bool((ordered[lag:] == ordered[:-lag]).any())
        )

    def scored(self, needed: Array, first: Sequence[int] = ()) -> Scored:
        """The scored draws. Only ``needed`` coordinates are stepped, beginning with ``first``."""
        density, self.notes = self.density, []
        massive = [v for v in density.free if not v.discrete and self._has_point_mass(v)]
        self._skip(
            density.mask(massive), "its density has a point mass, which no identity here can weigh"
        )
        index: list[int] = []
        for discrete, budget in (
            (True, differences.DISCRETE_BUDGET),
            (False, differences.CONTINUOUS_BUDGET),
        ):
            variables = [v for v in self.stepped if v.discrete == discrete]
            most = differences.affordable(self.points, variables, budget) if variables else 0
            for v in variables:
                columns = self.rng.permutation(v.columns[(needed & self.usable)[v.part]])
                columns = columns[np.argsort(~np.isin(columns, first), kind="stable")]
                index.extend(columns[:most])
                if len(columns) > most and discrete:
                    self.notes.append(
                        f"{v.name}: a random {most:,} of its {counted(len(columns), 'element')} were tested. Choose others with coords or random_seed."
                    )
                elif len(columns) > most:
                    reason = "its density is not smooth, and it has too many elements to test by differences. Choose fewer with coords"
                    self._skip(np.isin(np.arange(density.dim), columns[most:]), reason)
        steps, isolated = differences.take_steps(
            self.points, np.sort(np.array(index, int)), self.progress
        )
        self._skip(
            np.isin(np.arange(density.dim), isolated),
            "no value next to the draws is possible, so there is nothing to compare them with",
        )
        usable = self.usable & (
            ~density.mask(self.stepped) | np.isin(np.arange(density.dim), index)
        )
        return Scored(self.read, self.points.order, usable, steps, self.points.copied)

    def reconsider(self, broken: Array, suspects: Sequence[int]) -> bool:
        """Learn from a pass over all draws, and say whether to test again.

        ``broken`` marks the scores that were not finite. ``suspects`` are the coordinates that
        fail worst: before the draws are blamed, the density along them gets a closer look.
        """
        before = len(self.stepped), int(self.usable.sum())
        self._judge_density()
        self._judge_gradients(broken)
        for column in suspects:
            v = self.density.owner(column)
            if v in self._smooth() and (v in self.walled or self.probes.cliff(column)):
                self.stepped.append(v)
        return before != (len(self.stepped), self.usable.sum())
