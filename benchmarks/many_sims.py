"""A loop that declares and runs sims of one structure, with new values. Usage: many_sims.py SOLVER [SIMS]"""

import sys
import time

import jax
import numpy as np
from common import peak_megabytes, report

import starsim_jax as ss

solver, count, compiled = sys.argv[1], int("".join(sys.argv[2:]) or 1000), []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: compiled.append(event))


def run(seed: int) -> None:
    rng = np.random.default_rng(seed)
    S, E, I, R = ss.states("S E I R")
    beta, cut = rng.uniform(0.1, 0.2), rng.uniform(0.5, 0.9)
    disease = ss.Disease(
        infection=S >> E @ beta * I,
        onset=E >> I @ ss.erlang(2, rng.uniform(2, 4)),
        recovery=I >> R @ ss.days(5),
        init_n=rng.integers(10, 20),
    )
    ss.Sim(
        disease,
        ss.contacts(age=np.diag(rng.uniform(1, 2, 2)) + 0.5),
        stratify=dict(age={0: 500, 15: 500}),
        interventions=ss.modify(disease.pars.beta, multiply=cut, when=ss.schedule(start=30)),
        solver=solver,
        rand_seed=seed,
        verbose=0,
    ).run()


def compilations() -> int:
    return compiled.count("/jax/core/compile/backend_compile_duration")


run(0)
first, began = compilations(), time.perf_counter()
for seed in range(1, count):
    run(seed)
    if seed == count // 10:
        settled = peak_megabytes()
milliseconds = 1e3 * (time.perf_counter() - began) / (count - 1)
report(first=first, later=compilations() - first, grown=peak_megabytes() - settled, ms=milliseconds)
