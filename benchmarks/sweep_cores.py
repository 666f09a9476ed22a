"""A sweep of O-1's peak through ss.parallel, on so many cores. Usage: sweep_cores.py SOLVER CORES (Linux only)"""

import os
import sys

import numpy as np
from common import DAYS, INFECTIOUS, LATENT, measure, report

import starsim_jax as ss

# Before XLA starts, and counts the cores.
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[2])])
ss.options.verbose = 0
solver = sys.argv[1]
runs, people = {"ode": (40_000, 1e6), "binomial": (3000, 1e6), "gillespie": (1000, 1e4)}[solver]
sim = ss.Sim(ss.SEIR(dur_exp=LATENT, dur_inf=INFECTIOUS, init_prev=1e-3), total_pop=people, stop=DAYS, solver=solver)
report(**measure(lambda: ss.parallel(sim, pars=dict(beta=np.linspace(0.3, 0.8, runs)), keep="I").results["I"].parts))
