"""Models to sample and to time."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt


def eight_schools():
    """Rubin (1981), Estimation in parallel randomized experiments."""
    effects, errors = [28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]
    with pm.Model() as model:
        theta = pm.Normal("mu", 0, 5) + pm.HalfNormal("tau", 5) * pm.Normal("z", shape=8)
        pm.Normal("y", theta, errors, observed=effects)
    return model


def robust_line():
    rng = np.random.default_rng(0)
    x = rng.normal(2, 1, 100)
    with pm.Model() as model:
        mean = pm.Normal("a", 0, 5) + pm.Normal("b", 0, 5) * x
        pm.StudentT(
            "y",
            pm.Gamma("nu", 2, 0.1),
            mu=mean,
            sigma=pm.HalfNormal("s"),
            observed=1 + x + rng.standard_t(4, 100),
        )
    return model


def shares():
    with pm.Model() as model:
        pm.Multinomial("y", 40, pm.Dirichlet("p", np.ones(5)), observed=[1, 4, 5, 10, 20])
    return model


def multilevel(groups, rows):
    rng = np.random.default_rng(0)
    group, x = rng.integers(groups, size=rows), rng.normal(size=rows)
    y = rng.poisson(np.exp(rng.normal(0.5, 0.4, groups)[group] + 0.3 * x))
    with pm.Model() as model:
        level = pm.Normal("mu") + pm.HalfNormal("tau") * pm.Normal("z", shape=groups)
        pm.Poisson("y", pt.exp(level[group] + pm.Normal("b") * x), observed=y)
    return model


def overdispersed(rows):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 4))
    y = rng.negative_binomial(3, 3 / (3 + np.exp(1 + 0.2 * x.sum(1))))
    with pm.Model() as model:
        mean = pt.exp(pm.Normal("a") + x @ pm.Normal("b", shape=4))
        pm.NegativeBinomial("y", mean, pm.Gamma("alpha", 3, 1), observed=y)
    return model


def logistic(rows, columns):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, columns))
    y = rng.logistic(size=rows) < x @ rng.normal(0, 0.2, columns)
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=x @ pm.Normal("b", shape=columns), observed=y)
    return model


def gaussian_process(points):
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 10, points))[:, None]
    with pm.Model() as model:
        kernel = pm.HalfNormal("eta") ** 2 * pm.gp.cov.Matern52(1, pm.Gamma("ell", 4, 2))
        y = np.sin(x[:, 0]) + rng.normal(0, 0.3, points)
        pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", x, y, pm.HalfNormal("noise"))
    return model


def varying_slopes():
    rng = np.random.default_rng(0)
    group, x = rng.integers(30, size=600), rng.normal(size=600)
    truth = rng.normal(size=(30, 2))[group]
    with pm.Model() as model:
        chol, _, _ = pm.LKJCholeskyCov("cov", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
        effects = pm.MvNormal("effects", pm.Normal("mean", shape=2), chol=chol, shape=(30, 2))
        mean = effects[group, 0] + effects[group, 1] * x
        pm.Normal("y", mean, pm.HalfNormal("s"), observed=rng.normal(truth[:, 0] + truth[:, 1] * x))
    return model


def smoothing(steps):
    y = np.random.default_rng(0).normal(size=(2, steps))
    y = y[0].cumsum() / 2 + y[1]
    with pm.Model() as model:
        level = pytensor.scan(
            lambda seen, last, rate: last + rate * (seen - last),
            sequences=pt.constant(y[:-1]),
            outputs_info=pt.zeros((), "float64"),
            non_sequences=pm.Beta("rate", 2, 2),
            return_updates=False,
        )
        pm.Normal("y", level, pm.HalfNormal("s", 2), observed=y[1:])
    return model


WORKLOADS = {
    "eight schools": eight_schools,
    "correlated slopes, 66 parameters": varying_slopes,
    "scan, 1,000 steps": lambda: smoothing(1000),
    "Gaussian process, 100 points": lambda: gaussian_process(100),
    "negative binomial, 5,000 rows": lambda: overdispersed(5000),
    "multilevel Poisson, 2,003 parameters": lambda: multilevel(2000, 12_000),
    "logistic, 30,000 × 30": lambda: logistic(30_000, 30),
}
