"""A sim's code reads what it read when the sim was made, whatever happens to those variables afterwards."""

import argparse
import collections
import dataclasses
import functools
import pickle
import types

import jax
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.interpolate import CubicSpline

import starsim_jax as ss
from starsim_jax.ensembles.digests import digest
from starsim_jax.ensembles.remote import pickled_with_sims

S, R = ss.states("S R")
LEVEL, CALLS = 0.25, 0


def leaving(rate, **options):
    return ss.Sim(ss.Disease(leave=S >> R @ rate, name="d"), stop=2, **options)


def rate_of(sim, flow=0):
    return float(np.squeeze(sim.lowered.number(sim.lowered.program.flows[flow].rate)))


def ways_to_read():
    """Functions that each give 0.25, and a function that makes them all give 0.75."""

    @dataclasses.dataclass
    class Settings:
        beta: float
        shared = 0.25

        def __call__(self, t):
            return self.beta

        def method(self, t):
            return self.beta

        def set(self, beta):
            self.beta = beta

    @dataclasses.dataclass(slots=True)
    class Slotted:
        beta: float

    def noting(t):
        notes.value = notes.beta = 1
        return value * pars["beta"] / pars["other"]

    def helper(depth):
        return helper(depth - 1) if depth else value

    def logged(t):
        log.append("called")
        return value

    value, log, settings, nested, array = 0.25, [], Settings(0.25), {"a": [0.25]}, np.full(3, 0.25)
    frame, ordered = pd.DataFrame(dict(beta=[0.25])), collections.OrderedDict(beta=0.25)
    module = types.ModuleType("my_settings")
    module.BETA, module.inner = 0.25, types.ModuleType("my_settings.inner")
    module.inner.BETA = 0.25
    options, slotted, spline = argparse.Namespace(beta=0.25), Slotted(0.25), CubicSpline([0, 9], [0.25, 0.25])
    notes, pars, queue = types.SimpleNamespace(value=1, beta=1), dict(beta=1, other=1), collections.deque([0.25])
    graph, line, law = nx.Graph([(0, 1, dict(beta=0.25))]), np.polynomial.Polynomial([0.25]), stats.norm(loc=0.25)
    mean = law.mean

    def change():
        nonlocal value
        graph.edges[0, 1]["beta"] = line.coef[0] = law.kwds["loc"] = 0.75
        value = nested["a"][0] = array[1] = frame.loc[0, "beta"] = ordered["beta"] = 0.75
        module.BETA = module.inner.BETA = Settings.shared = 0.75
        settings.set(0.75)
        options.beta = slotted.beta = spline.c[-1] = queue[0] = 0.75
        pars.update(beta=2, other=2)

    return change, {
        "closure": lambda t: value,
        "helper": lambda t: helper(2),
        "container": lambda t: nested["a"][0],
        "dict subclass": lambda t: ordered["beta"],
        "array": lambda t: array[1],
        "frame": lambda t: frame.beta[0],
        "attribute": lambda t: settings.beta,
        "class attribute": lambda t: Settings.shared,
        "module": lambda t: module.BETA,
        "inner module": lambda t: module.inner.BETA,
        "callable": settings,
        "method": settings.method,
        "partial": functools.partial(lambda scale, t: scale * value, 1),
        "jit": jax.jit(lambda t: value),
        "applied": ss.apply(lambda x: x * value, 1.0),
        "writing": logged,
        "namesake": noting,
        "arguments": lambda t: options.beta,
        "slots": lambda t: slotted.beta,
        "spline": lambda t: spline(1.0),
        "graph": lambda t: graph.edges[0, 1]["beta"],
        "polynomial": lambda t: line(1.0),
        "method of another package": lambda t: mean(),
        "deque": lambda t: queue[0],
        "plain": lambda t: value if t < 1 else 0.0,
    }


@pytest.mark.parametrize("way", ways_to_read()[1])
def test_a_function_keeps_its_values_wherever_it_reads_them(way):
    change, ways = ways_to_read()
    sim = leaving(ways[way])
    assert rate_of(sim.new()) == 0.25
    change()
    sent = pickle.loads(pickled_with_sims(sim, ss.Sim)) if "module" not in way else sim
    for each in (sim, sim.new(stop=3).new(), sent, sent.new(), sim.new().stratify(risk=["only"])):
        assert rate_of(each) == 0.25
    assert rate_of(leaving(ways[way])) == 0.75


# A graph's hash includes the views that it has cached, which its copy lacks.
@pytest.mark.parametrize("way", [x for x in ways_to_read()[1] if x not in ("applied", "writing", "namesake", "graph")])
def test_code_hashes_as_it_was_when_the_sim_was_made(way):
    change, ways = ways_to_read()
    snapshot, before = leaving(ways[way]).scenario.snapshot, digest(ways[way])
    change()
    assert digest(ways[way], snapshot.restored()) == before != digest(ways[way])


def test_a_part_that_is_added_reads_the_values_of_its_own_day(monkeypatch):
    def level(t):
        return LEVEL

    base = leaving(lambda t: level(t))
    monkeypatch.setitem(globals(), "LEVEL", 0.5)
    sim = base.new(demographics=ss.death(lambda t: level(t)))
    replaced = leaving(level)
    monkeypatch.setitem(globals(), "LEVEL", 0.75)
    replaced = replaced.new(diseases=ss.Disease(S >> R @ level))
    monkeypatch.setitem(globals(), "LEVEL", 9)
    assert (rate_of(sim.new()), rate_of(sim.new(), 1), rate_of(replaced)) == (0.25, 0.5, 0.75)


def test_a_disease_has_the_R0_of_the_sim_that_it_is_in():
    beta = 0.3
    sim = ss.Sim(ss.SIR(beta=lambda t: beta))
    beta = 0.9
    assert sim.new().sir.R0() == pytest.approx(3)


def test_python_that_a_run_calls_back_keeps_each_sims_values():
    def rate(self):
        return level if self.S.n > 0 else 0.0

    sims = []
    for level in (0.25, 0.5):  # noqa: B007
        sims.append(leaving(rate).init())
    level = 9
    found = [sim.run().results["S"].values[-1] for sim in sims]
    np.testing.assert_allclose(found, 1e4 * np.exp([-0.5, -1]), rtol=1e-5)


def test_a_module_still_writes_to_another_packages_object_and_may_hold_one_that_caches():
    class Recording(ss.Analyzer):
        def step(self):
            visits.add_node(len(visits))

    visits, module = nx.Graph(), Recording()
    module.town = nx.path_graph(3)
    sim = leaving(0.1, analyzers=module)
    assert len(module.town.edges) == 2
    sim.run().new().run()
    assert len(visits) == 6


def test_a_module_keeps_its_values_and_still_writes_to_the_users_own():
    class Parent(ss.Analyzer):
        def step(self):
            seen.append(level)
            draws[self.ti] = generator.random()

    class Child(Parent):
        def step(self):
            nonlocal steps
            super().step()
            steps += level

    seen, draws, generator, level, steps = [], np.zeros(3), np.random.default_rng(0), 1, 0
    sim = leaving(0.1, analyzers=Child())
    level = 100
    sim.run().new().run()
    assert (seen, steps) == ([1] * 6, 6)
    np.testing.assert_array_equal(draws, np.random.default_rng(0).random(6)[3:])


@pytest.mark.parametrize("name", ["level", "shared", "pars.share"])
def test_a_module_that_was_changed_after_its_sim_was_made_is_refused(name):
    class Watch(ss.Analyzer):
        shared = 1

        def __init__(self):
            self.level = 1
            self.define_pars(share=1)

        def step(self):
            self.level += self.shared + self.pars.share

    sim = leaving(0.1, analyzers=(watch := Watch()))
    assert sim.new().run().watch.level == 7
    setattr(watch.pars if "." in name else watch, name.rpartition(".")[2], 2)
    for each in (sim, sim.new(), pickle.loads(pickled_with_sims(sim.new(), ss.Sim))):
        with pytest.raises(ss.CapabilityError, match=f"watch.{name} was changed after the sim was made"):
            each.run()
    assert leaving(0.1, analyzers=watch).run().watch.level == (8 if name == "level" else 10)


def test_what_cannot_be_kept_is_refused_once_it_changes():
    def counting(t):
        global CALLS
        CALLS += 1
        return level

    large, level = np.full(200_000, 0.25), 0.25
    cached = functools.cache(lambda: level)
    sims = {
        "too large to copy": leaving(lambda t: large[0]),
        "within a decorator": leaving(lambda t: cached()),
        "sets the global CALLS": leaving(counting),
    }
    assert [rate_of(sim.new()) for sim in sims.values()] == [0.25] * 3
    large[0] = level = 0.75
    for message, sim in sims.items():
        with pytest.raises(ss.CapabilityError, match=message):
            sim.init()
