"""`ss.SEIR()` in daily steps under a default solver, beside the same in first-order steps.

Usage: defaults_ours.py binomial|abm PEOPLE
"""

import sys

import jax
from common import measure, report

import starsim_jax as ss

name, people = sys.argv[1], int(sys.argv[2])
plain, runs = (ss.solvers.binomial(substeps=2), 200) if name == "binomial" else (ss.solvers.abm(step="wholestep"), 1)
keys, figures = jax.random.split(jax.random.key(0), runs), {}
for label, solver in dict(default=name, plain=plain).items():
    model = ss.Sim(ss.SEIR(), total_pop=people, solver=solver, **dict(n_agents=people) if name == "abm" else {}).model
    figures[label] = measure(jax.jit(jax.vmap(lambda key, model=model: model(key=key).seir.I.values)), keys)
report(**figures)
