"""How likely was an O-ring to fail on the day of the Challenger launch? NUTS and ADVI disagree.

The data are the 23 earlier shuttle flights for which damage is known: the temperature at launch,
and how many of the six O-rings failed. They are from Dalal, Fowlkes and Hoadley (1989), "Risk
analysis of the space shuttle: pre-Challenger prediction of failure", Journal of the American
Statistical Association 84, 945-957, as given in `SpaceShuttle` of the R package vcd.
"""

import numpy as np
import pymc as pm
from scipy.special import expit

from pymc_cvt import cvt_check

FAHRENHEIT = np.array(
    [66, 70, 69, 68, 67, 72, 73, 70, 57, 63, 70, 78, 67, 53, 67, 75, 70, 81, 76, 79, 75, 58, 76]
)
FAILED = np.array([0, 1, 0, 0, 0, 0, 0, 0, 1, 1, 1, 0, 0, 2, 0, 0, 0, 0, 0, 0, 2, 1, 0])
LAUNCH_DAY = 31

with pm.Model() as model:
    log_odds = pm.Normal("log_odds", 0, 3)  # of an O-ring failing on the launch day
    slope = pm.Normal("slope", 0, 2)  # per ten degrees
    warmer = (FAHRENHEIT - LAUNCH_DAY) / 10
    pm.Binomial("failed", n=6, logit_p=log_odds + slope * warmer, observed=FAILED)

if __name__ == "__main__":
    with model:
        nuts = pm.sample(2000, chains=4, cores=1, target_accept=0.9, random_seed=0, quiet=True)
        advi = pm.fit(100_000, random_seed=0, progressbar=False).sample(4000, random_seed=0)

    for name, trace in {"NUTS": nuts, "ADVI": advi}.items():
        low, high = expit(np.quantile(trace.posterior["log_odds"], [0.05, 0.95]))
        print(f"\n{name}: an O-ring fails with probability {low:.0%} to {high:.0%} (90% interval)")
        print(cvt_check(trace, model))
