"""Simulation-based calibration of NUTS on a random walk whose spread is fitted."""

import numpy as np
import pytest
from scipy import stats

import starsim_jax as ss

REPLICATES, RANKS = 120, 6


@pytest.mark.parametrize("error", [0.01, 1.0], ids=["strong data", "weak data"])
def test_ranks_are_uniform(error):
    """The steps are about 0.2, so one error pins each of them and the other hides it."""
    (S,) = ss.states("S")
    start = ss.par(1, prior=ss.lognormal(mean=1, std=0.2), name="start")
    rate = ss.random_walk(start, std=ss.par(0.2, prior=ss.gamma(mean=0.2, std=0.1), name="spread"))
    sim = ss.Sim(ss.Disease(arrive=ss.outside >> S @ rate), data=dict(t=range(1, 8), arrive=[1.0] * 7))
    ranks = ss.fit.calibration_ranks(sim, ss.normal(std=error), replicates=REPLICATES, ranks=RANKS, chains=1, draws=100)
    chances = [stats.chisquare(np.bincount(ranks[name], minlength=RANKS)).pvalue for name in ranks]
    assert len(chances) == 8 and min(chances) > 0.01 / len(chances)
