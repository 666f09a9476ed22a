"""The boarding-school posterior in starsim-jax: 4 chains of 1,000 warm-up steps and 1,000 draws.

The time includes building the sim and importing BlackJAX, SciPy and pandas, which happens on first use.
"""

from common import time_fit

from starsim_jax.demo import boarding_school


def fit() -> object:
    sim, likelihood = boarding_school(verbose=0)
    return sim.fit(likelihood=likelihood, method="nuts", chains=4, warmup=1000, draws=1000).samples


time_fit(fit)
