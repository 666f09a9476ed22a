"""E-sirs in starsim-jax: an SIRS by events on 250,000 ties. Usage: sirs_ours.py RUNS"""

import sys

from common import time_runs
from scenarios import SIRS, sirs_ties

import starsim_jax as ss

S, I, R = ss.states("S I R")
sirs = ss.Disease(S >> I @ SIRS["beta"] * I, I >> R @ SIRS["recovery"], R >> S @ SIRS["waning"], init_n=SIRS["seeds"])
network, solver = ss.StaticNet(edges=sirs_ties()), ss.solvers.abm(step="events")
model = ss.Sim(sirs, networks=network, n_agents=SIRS["agents"], stop=SIRS["days"], solver=solver, verbose=0).model
time_runs(
    lambda seed: model(key=seed), lambda results: float(results["I"].values.mean()) / SIRS["agents"], int(sys.argv[1])
)
