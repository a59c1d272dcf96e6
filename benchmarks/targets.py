"""Draws with closed-form scores, shaped (chain, draw, dim): right ones, and faulty ones."""

import numpy as np
from scipy import signal, special, stats


def noise(rng, dim, rho=0.0, chains=4, draws=1000):
    """Stationary standard normal chains with lag-one autocorrelation rho."""
    steps = rng.normal(size=(chains, draws, dim))
    steps[:, 1:] *= np.sqrt(1 - rho**2)
    return signal.lfilter([1], [1, -rho], steps, axis=1)


def standard(x):
    return x, -x


def moved(x, where=..., shift=0.0, scale=1.0):
    x[where] = x[where] * scale + shift
    return standard(x)


def banded(dim, rho):
    return rho ** np.abs(np.subtract.outer(np.arange(dim), np.arange(dim)))


def correlated(rng, cov, shift=0.0):
    x = noise(rng, len(cov)) @ np.linalg.cholesky(cov).T + shift
    return x, -x @ np.linalg.inv(cov)


def mean_field(rng, cov):
    precision = np.linalg.inv(cov)
    x = noise(rng, len(cov)) / np.sqrt(np.diag(precision))
    return x, -x @ precision


def student(rng, df, rho=0.0):
    x = stats.t.ppf(special.ndtr(noise(rng, 3, rho)), df)
    return x, -(df + 1) * x / (df + x**2)


def log_gamma(rng, shape, rho=0.0, drawn=None):
    x = np.log(special.gammaincinv(drawn or shape, special.ndtr(noise(rng, 3, rho))))
    return x, shape - np.exp(x)


def funnel(rng, floor=-np.inf):
    v = 3 * stats.truncnorm.rvs(floor / 3, np.inf, size=(4, 1000, 1), random_state=rng)
    x = noise(rng, 9) * np.exp(v / 2)
    dv = -v / 9 + (x**2 * np.exp(-v) - 1).sum(-1, keepdims=True) / 2
    return np.concatenate([v, x], -1), np.concatenate([dv, -x * np.exp(-v)], -1)


def two_modes(rng, weight, apart):
    """An equal mixture of N(±apart, 1), with the upper mode drawn at the given weight."""
    x = noise(rng, 1) + np.where(rng.random((4, 1000, 1)) < weight, apart, -apart)
    return x, -x + apart * np.tanh(apart * x)


def lost_correlation(rng, rho):
    cov = np.eye(20)
    cov[3, 11] = cov[11, 3] = rho
    return (x := noise(rng, 20)), -x @ np.linalg.inv(cov)


FIRST = np.s_[..., 0]
SOUND = {
    "Gaussian, 1 dimension": lambda rng: standard(noise(rng, 1)),
    "Gaussian, 100 dimensions": lambda rng: standard(noise(rng, 100)),
    "Gaussian, 600 dimensions, 4 × 100 draws": lambda rng: standard(noise(rng, 600, draws=100)),
    "Gaussian, one chain": lambda rng: standard(noise(rng, 10, chains=1)),
    "autocorrelation 0.8": lambda rng: standard(noise(rng, 50, 0.8)),
    "autocorrelation 0.99": lambda rng: standard(noise(rng, 10, 0.99)),
    "correlations of 0.99": lambda rng: correlated(rng, banded(30, 0.99)),
    "Cauchy": lambda rng: student(rng, 1),
    "log Gamma(0.1)": lambda rng: log_gamma(rng, 0.1),
    "log Gamma(0.1), autocorrelation 0.8": lambda rng: log_gamma(rng, 0.1, 0.8),
    "funnel": funnel,
    "resampled draws": lambda rng: standard(rng.choice(rng.normal(size=(1500, 5)), (1, 4000))),
}
FAULTY = {
    "one mean of 10 off by 0.1 sd": lambda rng: moved(noise(rng, 10), FIRST, shift=0.1),
    "one mean of 300 off by 0.12 sd": lambda rng: moved(noise(rng, 300), FIRST, shift=0.12),
    "one sd of 10 off by 8%": lambda rng: moved(noise(rng, 10), FIRST, scale=0.92),
    "all 100 sds off by 1%": lambda rng: moved(noise(rng, 100), scale=1.01),
    "one chain off by 0.2 sd": lambda rng: moved(noise(rng, 10), np.s_[2, :, 0], shift=0.2),
    "0.1 sd along a ridge": lambda rng: correlated(rng, banded(30, 0.99), 0.1),
    "missing Jacobian, Gamma(100)": lambda rng: log_gamma(rng, 100, drawn=99),
    "mean-field fit, correlation 0.3": lambda rng: mean_field(rng, banded(10, 0.3)),
    "one lost correlation of 0.15": lambda rng: lost_correlation(rng, 0.15),
    "Student(8) tails": lambda rng: standard(rng.standard_t(8, (4, 1000, 5)) * np.sqrt(0.75)),
    "funnel cut at the neck": lambda rng: funnel(rng, -3),
    "modes 4 sd apart, weights 70:30": lambda rng: two_modes(rng, 0.7, 2),
    "modes 12 sd apart, weights 70:30": lambda rng: two_modes(rng, 0.7, 6),
    "one mean of 10 off by 0.04 sd": lambda rng: moved(noise(rng, 10), FIRST, shift=0.04),
}
