"""The manual's table of features by solver says what the code does.

That a feature which runs also gives the right answer is for test_features.py, and the tests of agents.
"""

import numpy as np
import pytest
from manual import table_under

import starsim_jax as ss

SOLVERS = {name: name for name in ("ode", "binomial", "tau", "gillespie", "abm")}
SOLVERS["events"] = ss.solvers.abm(step="events")
S, I, R = ss.states("S I R")
AGES, PLACES = dict(age={0: 40, 15: 60}), dict(place=dict(a=40, b=60))


def sir(beta=0.3, recovery=None, **members):
    recovery = I >> R @ 0.1 if recovery is None else recovery
    return ss.Disease(infection=S >> I @ beta * I, recovery=recovery, init_prev=0.1, **members)


def reservoir():
    W = ss.State("W", people=False)
    return dict(modules=sir(shedding=ss.outside >> W @ 2 * I.n, decay=W >> ss.outside @ 0.5, drink=S >> I @ 1e-4 * W.n))


def coupled_strains():
    return dict(modules=sir(strains=ss.Strains("a b", shared=[], immunity=ss.immunity(due_to=R, protection=0.5))))


def coinfection():
    flu, cold = sir(name="flu"), ss.SIS(name="cold")
    return dict(modules=[flu, cold], interventions=ss.modify(flu.rel_sus, multiply=2, who=cold.I))


def modified(**options):
    disease = sir()
    return dict(modules=disease, interventions=ss.modify(disease.rel_trans, multiply=0.5, **options))


def after_infection(**options):
    disease = sir()
    return dict(modules=disease, interventions=ss.Delivery(I >> R, when=ss.on(disease.infection, delay=1), **options))


class Counter(ss.Module):
    def step(self):
        pass


class Marker(Counter):
    def __init__(self):
        super().__init__()
        self.define_states(marked=False)


EXAMPLES = {
    "Age groups and contact matrices": lambda: dict(stratify=AGES, networks=ss.contacts(age=np.eye(2))),
    "Births and deaths at a rate": lambda: dict(demographics=[ss.birth(rate=0.01), ss.death(rate=0.01)]),
    "Erlang dwell times": lambda: dict(modules=sir(recovery=I >> R @ ss.erlang(2, 8))),
    "Other dwell times": lambda: dict(modules=sir(recovery=I >> R @ ss.lognormal(8, 5))),
    "Fixed delays": lambda: dict(modules=sir(recovery=I >> R @ ss.constant(3))),
    "Fixed delays that race": lambda: dict(modules=sir(recovery=I >> R @ ss.constant(3), loss=I >> S @ ss.constant(4))),
    "Minimum stays": lambda: dict(modules=sir(recovery=ss.Transition(I, R, rate=0.1, min_stay=2))),
    "Smooth changes in time": lambda: dict(modules=sir(ss.seasonal(0.3, 0.1))),
    "Noise on a rate": lambda: dict(modules=sir(0.3 * ss.noise(0.1))),
    "Reservoirs and vectors": reservoir,
    "Strains": lambda: dict(modules=sir(strains=ss.Strains("a b"))),
    "Interacting strains with separate states": coupled_strains,
    "Diseases that affect each other": coinfection,
    "Branching processes": lambda: dict(branching=True),
    "Commuting and migration": lambda: dict(stratify=PLACES, networks=ss.geo.Mobility([[0, 0.1], [0.1, 0]])),
    "Dimensions that only some have": lambda: dict(modules=sir().stratify(ill=dict(a=0.5, b=0.5), states=I)),
    "Modifiers and triggers": lambda: modified(when=ss.trigger(I.n, on=20)),
    "Vaccines, tests and treatments": lambda: dict(interventions=ss.vaccinate(ss.Vaccine(0.5), capacity=5)),
    "Delays and queues in deliveries": after_infection,
    "Contact tracing": lambda: after_infection(trace=True) | dict(networks=ss.StaticNet(n_contacts=4)),
    "Static and random networks": lambda: dict(networks=ss.StaticNet(n_contacts=4)),
    "Partnerships": lambda: dict(networks=ss.DegreeNet(dur=10)),
    "A trait drawn for each person": lambda: dict(modules=sir(rel_sus=ss.gamma(mean=1, shape=2))),
    "Clocks and changing attributes": lambda: dict(modules=sir(0.3 * np.exp(-I.time_in))),
    "The infection log": lambda: dict(analyzers="infection_log"),
    "Births and deaths of agents": lambda: dict(demographics=[ss.Births(30), ss.Deaths(10)]),
    "Pregnancy": lambda: dict(modules=[sir(), ss.Pregnancy(150)], stratify=dict(age={0: 30, 15: 50, 50: 20})),
    "Code that reads counts": lambda: dict(modules=[sir(), Counter()]),
    "Code that keeps values for each agent": lambda: dict(modules=[sir(), Marker()]),
}


def outcome(arguments, solver):
    try:
        sim = ss.Sim(**arguments, solver=solver).init()
    except ss.CapabilityError:
        return "refused"
    return "approximate" if any(note.is_approximation for note in sim._remarks.notes) else "yes"


def test_each_row_has_an_example():
    assert list(table_under("solvers.md", "Features by solver")) == list(EXAMPLES)


@pytest.mark.slow
@pytest.mark.parametrize("feature", EXAMPLES)
def test_the_row_says_what_each_solver_does(feature):
    arguments = dict(modules=sir(), total_pop=100, stop=10) | EXAMPLES[feature]()
    found = {name: outcome(arguments, solver) for name, solver in SOLVERS.items()}
    assert found.pop("events") == found["abm"]
    assert table_under("solvers.md", "Features by solver")[feature] == found
