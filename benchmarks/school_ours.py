"""The boarding-school posterior in starsim-jax. Usage: school_ours.py [CHAINS WARMUP DRAWS METHOD]

The time includes building the sim and importing BlackJAX, SciPy and pandas, which happens on first use.
"""

import sys

from common import chain_lengths, time_fit

import starsim_jax as ss
from starsim_jax.demo import boarding_school

ss.options.fused = True


def fit() -> object:
    sim, likelihood = boarding_school(verbose=0)
    (chains, warmup, draws), method = chain_lengths(), sys.argv[4] if sys.argv[4:] else "nuts"
    return sim.fit(likelihood=likelihood, method=method, chains=chains, warmup=warmup, draws=draws).samples


time_fit(fit)
