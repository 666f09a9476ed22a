"""Whole people at the start: each number that was given is kept, and groups are drawn in proportion."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

import starsim_jax as ss

RUNS = 2000
S, I, R = ss.states("S I R")
SIZES = np.array([100.0, 300, 600])
AGES = dict(age=dict(zip([0, 15, 65], SIZES, strict=True)))


def starts(sim, runs=RUNS):
    results = ss.parallel(sim.new(stop=1), n_runs=runs).results
    return lambda name, *by: np.asarray((results[name].by(*by) if by else results[name]).values)[:, 0]


def assert_in_proportion(counts, means):
    """Each count is its mean, rounded up or down."""
    assert (abs(counts - means) < 1).all()
    assert (abs(counts.mean(0) - means) <= 4 * np.sqrt(means % 1 * (1 - means % 1) / len(counts)) + 1e-9).all()


@pytest.mark.parametrize("solver", ["binomial", "abm"])
def test_numbers_by_place_are_kept_and_their_ages_drawn(solver):
    disease = ss.SIR(init_n=dict(I=ss.by(place=[1, 3]), R=1))
    start = starts(ss.Sim(disease, stratify=AGES | dict(place=dict(a=0.5, b=0.5)), solver=solver))
    assert (start("I", "place") == [1, 3]).all()
    assert (start("R") == 1).all()
    assert_in_proportion(start("I", "age", "place"), np.outer(SIZES / 1000, [1, 3]))
    assert (sum(start(state, "age") for state in "SIR") == SIZES).all()


@pytest.mark.parametrize("solver", ["gillespie", "abm"])
def test_a_seed_takes_one_strain_by_the_fractions(solver):
    strains = ss.Strains(["a", "b", "c"], fractions=[0.2, 0.3, 0.5])
    flu = ss.Disease(infection=S >> I @ 0.3 * I, recovery=I >> R @ 0.1, strains=strains, init_n=1)
    start = starts(ss.Sim(flu, stratify=AGES, solver=solver))
    assert (start("I") == 1).all()
    assert_in_proportion(start("I", "strain"), np.array([0.2, 0.3, 0.5]))
    assert_in_proportion(start("I", "age"), SIZES / 1000)


def test_a_disease_tracked_jointly_keeps_its_seed_among_the_states_of_the_other():
    first, second = ss.SIR(name="a", init=dict(R=0.4), init_n=dict(I=1)), ss.SIS(name="b", init_n=1)
    link = ss.modify("a.rel_sus", multiply=2, who=lambda sim: sim.b.I)
    start = starts(ss.Sim([first, second], interventions=link, stratify=AGES, solver="binomial"))
    assert (start("a.I") == 1).all()
    assert (start("b.I") == 1).all()
    assert (start("a.R") == 400).all()
    assert_in_proportion(start("b.I", "age"), SIZES / 1000)
    assert_in_proportion(start("a.R", "b")[:, 1], np.array(0.4))


def test_seeds_smaller_than_an_agent_are_one_each():
    strains = ss.Strains(["old", "new"])
    flu = ss.Disease(infection=S >> I @ 0.3 * I, strains=strains, init_n=ss.by(strain=[300, 1]), name="flu")
    cold = ss.SIS(name="cold", init_n=ss.by(age=[0, 1, 500]))
    sim = ss.Sim([cold, flu, ss.SIR(init_prev=1e-7)], stratify=AGES, total_pop=1e5, n_agents=1000, solver="abm")
    start = starts(sim, 50)
    assert (start("flu.I", "strain") == [300, 100]).all()
    assert (start("cold.I", "age") == [0, 100, 500]).all()
    assert (start("sir.I") == 100).all()
    assert "cold starts with 5.01 infected agents, who are rounded to 6" in sim.init().notes


def test_one_importation_is_at_least_an_agent_and_several_keep_their_mean():
    seeds = [ss.seed(1, when=1, name="once"), ss.seed(1, when=[1, 2], name="twice")]
    sim = ss.Sim(ss.SIR(beta=0, init_n=0), interventions=seeds, total_pop=1000, n_agents=100, stop=3, solver="abm")
    results = ss.parallel(sim, n_runs=RUNS).results
    once, twice = (np.asarray(results[f"{name}.reached"].values).sum(1) for name in ("once", "twice"))
    assert (once == 10).all()
    assert twice.mean() == pytest.approx(2, abs=4 * 10 * np.sqrt(0.18 / RUNS))


def test_a_seed_in_a_place_with_no_agent_is_refused():
    places = dict(place=dict(city=1e5, village=10))
    with pytest.raises(ValueError, match="too small to have any agents"):
        ss.Sim(ss.SIR(init_n=ss.by(place=[0, 1])), stratify=places, n_agents=100, solver="abm").init()


@pytest.fixture(scope="module")
def whole_counts():
    disease = ss.SIR(init=dict(I=ss.by(risk=ss.par([0.1] * 4, name="i")), R=ss.by(risk=ss.par([0.1] * 4, name="r"))))
    model = ss.Sim(disease, stratify=dict(risk=dict(a=1, b=2, c=7, d=40)), solver="binomial").model
    return jax.jit(lambda pars, key: model.init(pars, key).counts[0])


@given(arrays(float, (2, 4), elements=st.floats(0, 1, width=16)), st.integers(0, 2**31))
def test_any_shares_give_whole_people_who_fill_their_groups(whole_counts, shares, seed):
    sizes, infected, immune = np.array([1, 2, 7, 40]), shares[0], shares[1] * (1 - shares[0])
    counts = np.asarray(whole_counts(dict(i=infected, r=immune), jax.random.key(seed)))
    assert (counts >= 0).all()
    assert (counts % 1 == 0).all()
    assert (counts.sum(0) == sizes).all()
    assert (counts[1][infected == 0] == 0).all()
    assert counts[1].sum() >= infected.any()
    assert abs(counts[1].sum() - infected @ sizes) <= 1


def test_each_particle_of_a_filter_places_its_own_seed():
    """Only a seed among the old explains the data, and three in ten are there."""
    data = dict(day=[1], age=["65+"], I=[1])
    sim = ss.Sim(
        ss.SIR(beta=0, dur_inf=1e9, init_n=1), stratify=dict(age={0: 70, 65: 30}), solver="binomial", data=data
    )
    found = np.exp(ss.fit.ParticleFilter(sim, ss.exact, particles=RUNS)())
    assert found == pytest.approx(0.3, abs=4 * np.sqrt(0.21 / RUNS))


def test_agents_have_the_ages_of_their_own_place_and_sex():
    cells = np.array([[[900, 100], [500, 500]], [[0, 1000], [200, 800]]])
    index = pd.MultiIndex.from_product(
        [["a", "b"], ["female", "male"], ["0-19", "20-59"]], names=["place", "sex", "age"]
    )
    table = pd.Series(cells.ravel(), index, name="population").reset_index()
    members = dict(under_10=ss.person.age < 10, under_40=ss.person.age < 40, under_60=ss.person.age < 60)
    disease = ss.Disease(infection=S >> I @ 0.1 * I, init_n=1, **members)
    sim = ss.Sim(disease, people=ss.People(ages=table), stratify=dict(place=["a", "b"]), total_pop=4000, solver="abm")
    start = starts(sim, 40)
    for name, weights in dict(under_10=[0.5, 0], under_40=[1, 0.5], under_60=[1, 1]).items():
        right = cells @ weights
        error = np.sqrt(right * (1 - right / 1000) / 40)
        assert (abs(start(name, "place", "sex").mean(0) - right) <= 4 * error).all()


def test_strains_are_not_seeded_in_those_whom_another_protects():
    immunity = ss.immunity(I | R, ss.par(1.0, name="protection"))
    disease = ss.Disease(
        S >> I @ 0.1 * I, I >> R @ 0.1, strains=ss.Strains("a b", shared=[], immunity=immunity), init_n=60
    )
    sim = ss.Sim(disease, total_pop=100)
    start = starts(sim, 200)
    assert (np.array([start("sir_a.I"), start("sir_b.I"), start("sir.I")]).T == [30, 30, 60]).all()
    both = 60 - starts(sim.new(pars=dict(protection=0)), 200)("sir.I")
    law = stats.hypergeom(100, 30, 30)
    assert both.mean() == pytest.approx(law.mean(), abs=4 * law.std() / np.sqrt(200))


def test_strains_that_share_a_later_state_keep_their_seeds():
    disease = ss.Disease(S >> I @ 0.1 * I, I >> R @ 0.1, strains=ss.Strains("a b", shared=[R]), init_n=2)
    start = starts(ss.Sim(disease, total_pop=100), 50)
    assert (start("sir_a.I") == 1).all()
    assert (start("sir_b.I") == 1).all()


@pytest.mark.parametrize(("infected", "shared"), [(2, 2), (40, 60)])
def test_strains_keep_their_seeds_in_a_state_that_they_share(infected, shared):
    strains, seeds = ss.Strains("a b", shared=[R]), dict(I=infected, R=shared)
    disease = ss.Disease(S >> I @ 0.1 * I, I >> R @ 0.1, strains=strains, init_n=seeds)
    start = starts(ss.Sim(disease, total_pop=100), 50)
    for state, count in seeds.items():
        np.testing.assert_array_equal(start(f"sir.{state}"), count)
        for strain in "ab":
            np.testing.assert_array_equal(start(f"sir_{strain}.{state}"), count / 2)
