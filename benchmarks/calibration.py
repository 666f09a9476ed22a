"""Simulation-based calibration of NUTS and PMCMC on an SIR, with a chi-squared test of each parameter's ranks.

Usage: calibration.py [replicates]
Exits with 1 if any ranks are far from uniform.
"""

import sys

import numpy as np
from scipy import stats

import starsim_jax as ss

ss.options.verbose = 0
replicates, least = int(sys.argv[1]) if sys.argv[1:] else 300, 1.0
beta, dur_inf = ss.par(0.5, prior=ss.lognormal(mean=0.5, std=0.15)), ss.par(4, prior=ss.gamma(mean=4, std=1))
flu, blank = ss.SIR(beta=beta, dur_inf=dur_inf, init_n=3), dict(t=range(3, 25, 3), I=[1] * 8)
sim = ss.Sim(flu, total_pop=60, stop=24, dt=3, data=blank)
for method, solver, settings in [
    ("nuts", "ode", dict(warmup=300, draws=200)),
    ("pmcmc", "gillespie", dict(warmup=150, draws=400, particles=100)),
]:
    ranks = ss.fit.calibration_ranks(sim.new(solver=solver), ss.poisson(), method, replicates, 10, chains=1, **settings)
    for name, column in ranks.items():
        counts = np.bincount(column, minlength=10)
        least = min(least, chance := stats.chisquare(counts).pvalue)
        print(f"{method}, {name}: {counts.tolist()}, p = {chance:.2f}")
sys.exit(bool(least < 0.0025))
