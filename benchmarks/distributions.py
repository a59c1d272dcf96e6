"""Runs `check_model` on every PyMC distribution that has a generator and a density."""

import sys
import time
import warnings

import numpy as np
import pymc as pm

from pymc_cvt import check_model

ALPHA = 0.001
COV = np.array([[2.0, 0.6, 0.2], [0.6, 1.0, 0.3], [0.2, 0.3, 0.5]])
SMALL = np.array([[1.0, -0.4], [-0.4, 0.7]])
RING = np.roll(np.eye(6), 1, 0) + np.roll(np.eye(6), -1, 0)
MU, ZERO = np.array([1.0, -2.0, 0.5]), np.zeros(3)
N, G = pm.Normal.dist, pm.Gamma.dist

# Keyword arguments for each distribution: ordinary values, then other forms and awkward corners.
SETTINGS = {
    "AR": [
        dict(rho=[0.5], init_dist=N(), steps=8),
        dict(rho=[0.3, 0.6, -0.2], sigma=2.0, constant=True, init_dist=N(1, 2), steps=20),
    ],
    "AsymmetricLaplace": [dict(kappa=1.5, mu=0.0, b=1.0), dict(q=0.9, mu=-3.0, b=0.2)],
    "Bernoulli": [dict(p=0.3), dict(logit_p=2.5), dict(p=1e-4)],
    "Beta": [dict(alpha=2.0, beta=3.0), dict(mu=0.2, sigma=0.1), dict(alpha=0.1, beta=0.3)],
    "BetaBinomial": [dict(n=10, alpha=2.0, beta=3.0), dict(n=500, alpha=0.4, beta=0.6)],
    "Binomial": [dict(n=10, p=0.3), dict(n=10_000, logit_p=-2.0)],
    "CAR": [
        dict(mu=np.zeros(6), W=RING, alpha=0.5, tau=1.0),
        dict(mu=np.ones(6), W=RING, alpha=-0.8, tau=3.0),
    ],
    "Categorical": [dict(p=[0.2, 0.3, 0.5]), dict(logit_p=np.sin(np.arange(30.0)))],
    "Cauchy": [dict(alpha=0.0, beta=1.0), dict(alpha=50.0, beta=0.01)],
    "Censored": [
        dict(dist=N(), lower=-0.5, upper=1.0),
        dict(dist=G(2, 1), lower=None, upper=3.0),
        dict(dist=pm.Poisson.dist(4.0), lower=2, upper=6),
    ],
    "ChiSquared": [dict(nu=3.0), dict(nu=0.5)],
    "DiracDelta": [dict(c=2), dict(c=1.5)],
    "Dirichlet": [dict(a=[2.0, 1.0, 5.0]), dict(a=np.full((2, 5), 0.2))],
    "DirichletMultinomial": [dict(n=10, a=[2.0, 1.0, 5.0]), dict(n=300, a=[0.5, 0.7])],
    "DiscreteUniform": [dict(lower=0, upper=5), dict(lower=-1000, upper=20_000)],
    "DiscreteWeibull": [dict(q=0.7, beta=1.5), dict(q=0.95, beta=0.6)],
    "EulerMaruyama": [
        dict(
            dt=dt, sde_fn=lambda x, a, b: (-a * x, b), sde_pars=(0.8, 0.5), init_dist=N(), steps=10
        )
        for dt in (0.1, 1.0)
    ],
    "ExGaussian": [dict(mu=0.0, sigma=1.0, nu=2.0), dict(mu=5.0, sigma=3.0, nu=0.1, size=10)],
    "Exponential": [dict(lam=2.0), dict(scale=300.0)],
    "GARCH11": [
        dict(omega=0.5, alpha_1=0.2, beta_1=0.3, initial_vol=1.0, steps=8),
        dict(omega=2.0, alpha_1=0.6, beta_1=0.1, initial_vol=0.3, steps=3),
    ],
    "Gamma": [dict(alpha=3.0, beta=2.0), dict(mu=10.0, sigma=1.0), dict(alpha=0.05, beta=1.0)],
    "GaussianRandomWalk": [
        dict(init_dist=N(), steps=8),
        dict(mu=0.5, sigma=0.1, init_dist=G(2, 1), steps=50),
    ],
    "Geometric": [dict(p=0.3), dict(p=0.001)],
    "Gumbel": [dict(mu=0.0, beta=1.0), dict(mu=-4.0, beta=7.0)],
    "HalfCauchy": [dict(beta=1.0), dict(beta=25.0)],
    "HalfNormal": [dict(sigma=1.0), dict(tau=40.0)],
    "HalfStudentT": [dict(nu=3.0, sigma=1.0), dict(nu=0.7, lam=4.0)],
    "HurdleGamma": [dict(psi=0.7, alpha=3.0, beta=2.0), dict(psi=0.1, mu=5.0, sigma=8.0)],
    "HurdleLogNormal": [dict(psi=0.7, mu=0.0, sigma=1.0), dict(psi=0.95, mu=3.0, tau=9.0)],
    "HurdleNegativeBinomial": [dict(psi=0.7, mu=3.0, alpha=2.0), dict(psi=0.3, p=0.2, n=4.0)],
    "HurdlePoisson": [dict(psi=0.7, mu=3.0), dict(psi=0.2, mu=0.6)],
    "HyperGeometric": [dict(N=30, k=10, n=8), dict(N=2000, k=1900, n=500)],
    "InverseGamma": [dict(alpha=3.0, beta=2.0), dict(mu=2.0, sigma=0.3), dict(alpha=0.5, beta=5.0)],
    "KroneckerNormal": [
        dict(mu=np.zeros(6), covs=[SMALL, COV]),
        dict(mu=np.ones(6), covs=[COV, SMALL], sigma=0.7),
    ],
    "Kumaraswamy": [dict(a=2.0, b=3.0), dict(a=0.4, b=0.6)],
    "LKJCorr": [dict(n=3, eta=2.0), dict(n=5, eta=0.7), dict(n=2, eta=1.0)],
    "LKJCholeskyCov": [
        dict(n=3, eta=2.0, sd_dist=G(4, 2), compute_corr=False),
        dict(n=4, eta=0.8, sd_dist=pm.Exponential.dist(0.3), compute_corr=False),
    ],
    "Laplace": [dict(mu=0.0, b=1.0), dict(mu=7.0, b=0.05)],
    "LogNormal": [dict(mu=0.0, sigma=1.0), dict(mu=-3.0, tau=0.2)],
    "Logistic": [dict(mu=0.0, s=1.0), dict(mu=3.0, s=12.0)],
    "LogitNormal": [dict(mu=0.0, sigma=1.0), dict(mu=2.0, tau=0.1)],
    "MatrixNormal": [
        dict(mu=np.zeros((2, 3)), rowcov=SMALL, colcov=COV),
        dict(
            mu=np.ones((3, 2)), rowchol=np.linalg.cholesky(COV), colchol=np.linalg.cholesky(SMALL)
        ),
    ],
    "Mixture": [
        dict(w=[0.3, 0.7], comp_dists=[N(), G(3, 1)]),
        dict(w=[0.5, 0.2, 0.3], comp_dists=pm.Poisson.dist([0.5, 4.0, 20.0])),
    ],
    "Moyal": [dict(mu=0.0, sigma=1.0), dict(mu=-2.0, sigma=4.0)],
    "Multinomial": [dict(n=10, p=[0.2, 0.3, 0.5]), dict(n=1000, p=[0.01, 0.09, 0.4, 0.5])],
    "MvGaussianRandomWalk": [
        dict(mu=MU, cov=COV, init_dist=pm.MvNormal.dist(ZERO, COV), steps=4),
        dict(mu=ZERO, tau=COV, init_dist=pm.MvNormal.dist(MU, np.eye(3)), steps=9),
    ],
    "MvNormal": [
        dict(mu=MU, cov=COV),
        dict(mu=MU, tau=COV),
        dict(mu=ZERO, chol=np.linalg.cholesky(COV).T, lower=False),
    ],
    "MvStudentT": [dict(nu=4.0, mu=MU, scale=COV), dict(nu=1.5, mu=ZERO, tau=COV, size=2)],
    "MvStudentTRandomWalk": [
        dict(nu=nu, mu=MU, scale=COV, init_dist=pm.MvNormal.dist(ZERO, COV), steps=4)
        for nu in (3.0, 20.0)
    ],
    "NegativeBinomial": [dict(mu=4.0, alpha=2.0), dict(p=0.02, n=0.7)],
    "Normal": [dict(mu=0.0, sigma=1.0), dict(mu=1e4, tau=100.0, size=(3, 4))],
    "NormalMixture": [
        dict(w=[0.3, 0.7], mu=[-1.0, 2.0], sigma=[1.0, 0.5]),
        dict(w=[0.95, 0.05], mu=[0.0, 30.0], tau=[4.0, 0.1]),
    ],
    "OrderedLogistic": [
        dict(eta=0.5, cutpoints=[-1.0, 0.0, 2.0]),
        dict(eta=[-3.0, 4.0], cutpoints=[0.0, 1.0]),
    ],
    "OrderedMultinomial": [
        dict(eta=0.5, cutpoints=[-1.0, 0.0, 2.0], n=12),
        dict(eta=-2.0, cutpoints=[0.0, 1.0], n=200),
    ],
    "OrderedProbit": [
        dict(eta=0.5, cutpoints=[-1.0, 0.0, 2.0]),
        dict(eta=-1.0, cutpoints=[0.0, 1.0], sigma=2.5),
    ],
    "Pareto": [dict(alpha=3.0, m=1.0), dict(alpha=0.6, m=20.0)],
    "Poisson": [dict(mu=3.0), dict(mu=0.01), dict(mu=1e5)],
    "PolyaGamma": [dict(h=1.0, z=0.0), dict(h=4.5, z=3.0)],
    "RandomWalk": [
        dict(init_dist=N(), innovation_dist=pm.Laplace.dist(0, 1), steps=6),
        dict(init_dist=G(2, 1), innovation_dist=G(3, 2), steps=4),
    ],
    "Rice": [dict(nu=1.0, sigma=1.0), dict(b=4.0, sigma=2.5)],
    "SkewNormal": [dict(mu=0.0, sigma=1.0, alpha=2.0), dict(mu=3.0, tau=9.0, alpha=-8.0)],
    "SkewStudentT": [dict(a=2.0, b=3.0, mu=0.0, sigma=1.0), dict(a=6.0, b=0.8, mu=2.0, lam=4.0)],
    "StickBreakingWeights": [dict(alpha=2.0, K=3), dict(alpha=0.7, K=6)],
    "StudentT": [dict(nu=4.0, mu=0.0, sigma=1.0), dict(nu=0.6, mu=2.0, lam=9.0)],
    "Triangular": [dict(lower=0.0, c=0.5, upper=1.0), dict(lower=-3.0, c=4.0, upper=4.5)],
    "Truncated": [
        dict(dist=pm.Exponential.dist(1.0), lower=0.5, upper=3.0),
        dict(dist=G(3, 1), lower=1.0),
        dict(dist=pm.Geometric.dist(0.3), lower=2, upper=9),
    ],
    "TruncatedNormal": [
        dict(mu=0.0, sigma=1.0, lower=-1.0, upper=2.0),
        dict(mu=-5.0, sigma=0.7, lower=0.0),
    ],
    "Uniform": [dict(lower=0.0, upper=1.0), dict(lower=-70.0, upper=-69.0)],
    "VonMises": [dict(mu=0.0, kappa=1.0), dict(mu=3.0, kappa=20.0)],
    "Wald": [dict(mu=1.0, lam=2.0), dict(mu=3.0, phi=0.3, alpha=2.0)],
    "Weibull": [dict(alpha=2.0, beta=1.0), dict(alpha=0.4, beta=30.0, size=3)],
    "Wishart": [dict(nu=5.0, V=COV), dict(nu=2.5, V=SMALL)],
    "ZeroInflatedBinomial": [dict(psi=0.7, n=10, p=0.3), dict(psi=0.05, n=200, p=0.9)],
    "ZeroInflatedNegativeBinomial": [dict(psi=0.7, mu=4.0, alpha=2.0), dict(psi=0.4, p=0.1, n=3.0)],
    "ZeroInflatedPoisson": [dict(psi=0.7, mu=3.0), dict(psi=0.99, mu=40.0)],
    "ZeroSumNormal": [dict(sigma=1.0, shape=4), dict(sigma=3.0, shape=(2, 3, 4), n_zerosum_axes=2)],
    "Interpolated": [
        dict(x_points=np.linspace(0, 3, 20), pdf_points=np.exp(-k * np.linspace(0, 3, 20)))
        for k in (0.2, 2.0)
    ],
}
# These lack a generator or a density, or wrap the user's own, or are aliases.
EXEMPT = {
    "Continuous",
    "CustomDist",
    "DensityDist",
    "Discrete",
    "Distribution",
    "Flat",
    "HalfFlat",
    "ICAR",
    "Lognormal",
    "Simulator",
}


def main() -> None:
    warnings.simplefilter("ignore")
    exported = {name for name in pm.distributions.__all__ if hasattr(getattr(pm, name), "dist")}
    print("Not covered:", sorted(exported - set(SETTINGS) - EXEMPT) or "none")
    verdicts, start = [], time.perf_counter()
    for name in sys.argv[1:] or SETTINGS:
        for number, setting in enumerate(SETTINGS[name]):
            result = check_model(getattr(pm, name).dist(**setting), alpha=ALPHA)
            verdicts.append(result.verdict)
            if not result.passed:
                print(f"{name} #{number}: {result.verdict}: {result.findings[0].message}")
    counts = {verdict: verdicts.count(verdict) for verdict in sorted(set(verdicts))}
    print(f"{len(SETTINGS)} distributions: {counts} in {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    main()
