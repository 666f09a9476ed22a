"""A large model's first run, or its set-up. Usage: growth.py states|deliveries|modifiers|places SIZE [SOLVER]"""

import itertools
import sys
import time

import jax
import numpy as np
from common import peak_megabytes, report

import starsim_jax as ss


def states(size: int, solver: str) -> ss.Sim:
    """A chain of infectious states, each left at a rate of its own."""
    S, *chain, R = ss.states(" ".join(["S", *map("I{}".format, range(size)), "R"]))
    onward = {f"t{i}": a >> b @ ((size + i) / 15) for i, (a, b) in enumerate(itertools.pairwise([*chain, R]))}
    disease = ss.Disease(infection=S >> chain[0] @ 0.3 * sum(chain), **onward, init=dict(I0=1e-3), name="chain")
    return ss.Sim(disease, total_pop=1e5, stop=100, solver=solver, verbose=0)


def deliveries(size: int, solver: str) -> ss.Sim:
    """Campaigns, each with its own date, coverage and group."""
    vaccine, sizes = ss.Vaccine(efficacy=0.8), dict(low=5e4, middle=3e4, high=2e4)
    campaigns = [
        ss.vaccinate(vaccine, coverage=0.01 + i / 1e4, when=[1 + i], who=dict(risk=risk))
        for i, risk in zip(range(size), itertools.cycle(sizes))
    ]
    return ss.Sim(ss.SIR(), interventions=campaigns, stratify=dict(risk=sizes), stop=365, solver=solver, verbose=0)


def modifiers(size: int, solver: str) -> ss.Sim:
    """Changes to beta, each with its own dates and size."""
    changes = [
        ss.modify("beta", multiply=0.9 + i / 1e4, when=ss.schedule(start=i + 1, stop=i + 3)) for i in range(size)
    ]
    return ss.Sim(ss.SIR(), interventions=changes, stop=365, solver=solver, verbose=0)


def places(size: int, solver: str) -> ss.Sim:
    """Places on the globe, each coupled to its 10 nearest."""
    north, east = np.random.default_rng(0).uniform(-50, 50, (2, size))
    gravity = ss.geo.gravity(dict(latitude=north, longitude=east), nearest=10)
    return ss.Sim(ss.SIR(), gravity, stratify=dict(place=dict.fromkeys(range(size), 1e4)), solver=solver, verbose=0)


def work(what: str, size: int, solver: str = "ode") -> None:
    model = globals()[what](size, solver).model
    if what != "places":
        assert jax.block_until_ready(model()).ok


what, size, *solver = sys.argv[1:]
# A small one first, so that imports and loading the kernels are not counted.
work(what, 20 if what == "places" else 2, *solver)
before, began = peak_megabytes(), time.process_time()
work(what, int(size), *solver)
report(seconds=time.process_time() - began, megabytes=peak_megabytes() - before)
