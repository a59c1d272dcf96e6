"""Level and power of the kernel test, gain and coverage of control variates, error of thinning.

Every target has closed-form scores and moments. Chains are autoregressions, mapped through the
target's quantile function.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import signal, special, stats

from pymc_cvt import control_variates, ksd, stein_thin

TEST_RUNS, CONTROL_RUNS, THINNING_RUNS, CHOSEN = 400, 150, 10, 100


@dataclass(frozen=True)
class Target:
    """Independent coordinates: a map from normal variates, the score, the mean and the sd."""

    place: Callable[[np.ndarray], np.ndarray]
    score: Callable[[np.ndarray], np.ndarray]
    mean: float = 0.0
    sd: float = 1.0


def log_gamma(shape: float) -> Target:
    return Target(
        lambda z: np.log(special.gammaincinv(shape, special.ndtr(z))),
        lambda x: shape - np.exp(x),
        special.digamma(shape),
        special.polygamma(1, shape) ** 0.5,
    )


def student(df: float) -> Target:
    return Target(
        lambda z: stats.t.ppf(special.ndtr(z), df),
        lambda x: -(df + 1) * x / (df + x**2),
        sd=stats.t.std(df),
    )


NORMAL = Target(np.positive, np.negative)


@dataclass(frozen=True)
class Case:
    """Chains with lag-one autocorrelation ``rho``, which ``spoil`` may then make wrong."""

    target: Target
    dim: int
    rho: float = 0.0
    shape: tuple[int, int] = (4, 250)
    spoil: Callable[[np.ndarray], np.ndarray] = np.positive

    def draw(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        steps = np.random.default_rng(seed).normal(size=(*self.shape, self.dim))
        steps[:, 1:] *= np.sqrt(1 - self.rho**2)
        x = self.spoil(self.target.place(signal.lfilter([1], [1, -self.rho], steps, axis=1)))
        return x, self.target.score(x)


LONG = (4, 1000)
TESTED = {
    "normal d=1": Case(NORMAL, 1),
    "normal d=10, rho -0.5": Case(NORMAL, 10, -0.5),
    "normal d=10, rho 0.5": Case(NORMAL, 10, 0.5),
    "normal d=3, rho 0.9": Case(NORMAL, 3, 0.9),
    "normal d=5, rho 0.99": Case(NORMAL, 5, 0.99),
    "normal d=100, rho 0.8": Case(NORMAL, 100, 0.8),
    "normal d=3, rho 0.9, one chain": Case(NORMAL, 3, 0.9, (1, 1000)),
    "normal d=5, rho 0.5, 4 x 25": Case(NORMAL, 5, 0.5, (4, 25)),
    "normal d=5, rho 0.5, 1 x 100": Case(NORMAL, 5, 0.5, (1, 100)),
    "log gamma(0.1) d=1": Case(log_gamma(0.1), 1),
    "log gamma(0.1) d=1, rho 0.7, 4 x 100": Case(log_gamma(0.1), 1, 0.7, (4, 100)),
    "log gamma(1) d=2, rho 0.7": Case(log_gamma(1), 2, 0.7),
    "Cauchy d=3, rho 0.5": Case(student(1), 3, 0.5),
    "wrong: d=10, rho 0.5, means off by 0.1": Case(NORMAL, 10, 0.5, spoil=lambda x: x + 0.1),
    "wrong: d=10, rho 0.5, sds 15% small": Case(NORMAL, 10, 0.5, spoil=lambda x: x * 0.85),
    "wrong: d=3, rho 0.9, means off by 0.5": Case(NORMAL, 3, 0.9, spoil=lambda x: x + 0.5),
}
CONTROLLED = {
    "log gamma(3) d=5": Case(log_gamma(3), 5, 0, LONG),
    "log gamma(3) d=5, rho -0.5": Case(log_gamma(3), 5, -0.5),
    "log gamma(3) d=5, rho 0.95": Case(log_gamma(3), 5, 0.95, LONG),
    "log gamma(3) d=5, rho 0.5, 1 x 200": Case(log_gamma(3), 5, 0.5, (1, 200)),
    "log gamma(3) d=300, 4 x 50": Case(log_gamma(3), 300, 0, (4, 50)),
    "log gamma(0.1) d=5": Case(log_gamma(0.1), 5),
    "Student(6) d=5, rho 0.5": Case(student(6), 5, 0.5),
}
THINNED = {
    "normal d=10": Case(NORMAL, 10, 0.5, LONG),
    "normal d=100": Case(NORMAL, 100, 0.5, LONG),
    "log gamma(1) d=5": Case(log_gamma(1), 5, 0.5, LONG),
    "normal d=10, means off by 0.5": Case(NORMAL, 10, 0.5, LONG, lambda x: x + 0.5),
    "normal d=10, warm-up left in": Case(
        NORMAL, 10, 0.5, LONG, lambda x: x + 20 * 0.97 ** np.c_[: x.shape[1]]
    ),
}


def rejections(case: Case) -> dict[str, float]:
    with warnings.catch_warnings(action="ignore"):
        p = np.array([ksd(*case.draw(seed)).pvalue for seed in range(TEST_RUNS)])
    return {f"p < {alpha}": np.mean(p < alpha) for alpha in (0.05, 0.01)}


def gains(case: Case) -> dict[str, float]:
    runs = []
    for x, score in map(case.draw, range(CONTROL_RUNS)):
        plain = {"plain_mean": x.mean((0, 1)), "plain_sd": x.std((0, 1))}
        runs.append(control_variates(x, score).assign(**plain))
    table, found = pd.concat(runs), {}
    for moment, gain in (("mean", "gain"), ("sd", "gain_sd")):
        truth = getattr(case.target, moment)
        error, plain_error = table[moment] - truth, table[f"plain_{moment}"] - truth
        found[f"{moment}: true gain"] = (plain_error**2).mean() / (error**2).mean()
        found[f"{moment}: stated"] = table[gain].median()
        found[f"{moment}: in 2 MCSE"] = (error.abs() < 2 * table[f"mcse_{moment}"]).mean()
    return found


def thinning_errors(case: Case) -> dict[str, float]:
    runs = []
    for x, score in map(case.draw, range(THINNING_RUNS)):
        sets = {
            "evenly": x.reshape(CHOSEN, -1, case.dim)[:, -1],
            "plain": stein_thin(x, score, CHOSEN, preconditioner=None).posterior["x"].values[0],
            "default": stein_thin(x, score, CHOSEN).posterior["x"].values[0],
        }
        z = {name: (few - case.target.mean) / case.target.sd for name, few in sets.items()}
        runs.append({f"mean error: {name}": np.abs(z[name].mean(0)).mean() for name in z})
        runs[-1] |= {f"sd ratio: {name}": z[name].std(0).mean() for name in z}
    return dict(pd.DataFrame(runs).mean())


def main() -> None:
    for title, measure, cases in (
        (f"ksd: share of {TEST_RUNS} runs rejected; 4 x 250 draws", rejections, TESTED),
        (f"control_variates: {CONTROL_RUNS} runs", gains, CONTROLLED),
        (f"stein_thin: {CHOSEN} of 4000 draws; errors in sd", thinning_errors, THINNED),
    ):
        table = pd.DataFrame({name: measure(case) for name, case in cases.items()}).T
        print(title, table.to_string(float_format="{:.3g}".format), "", sep="\n", flush=True)


if __name__ == "__main__":
    main()
