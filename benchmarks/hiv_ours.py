"""The library's HIV model, by the month for 30 years. Usage: hiv_ours.py AGENTS RUNS"""

import sys

from common import time_runs

import starsim_jax as ss

agents, runs = map(int, sys.argv[1:])
model = ss.library.hiv_sim(agents, verbose=0).model
time_runs(lambda seed: model(key=seed), lambda results: float(results.hiv.infection.values.sum()) / agents, runs)
