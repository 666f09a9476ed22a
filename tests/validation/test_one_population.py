"""Several diseases are in the same people, as those are born, move and die."""

import itertools

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import starsim_jax as ss

BIRTHS = 0.02
# For each disease: transmission, recovery, the rate of dying of it, and the share infected at the start.
RATES = dict(a=(0.5, 0.1, 0.1, 0.05), b=(0.3, 0.05, 0.02, 0.1))


def fatal(name):
    (S, I, R), (beta, recovery, dying, start) = ss.states("S I R"), RATES[name]
    flows = dict(infection=S >> I @ beta * I, recovery=I >> R @ recovery, death=I >> ss.dead @ dying)
    return ss.Disease(**flows, init_prev=start, name=name)


def by_hand(times, people, births=BIRTHS):
    """The people in each pair of states."""

    def slope(_, flat):
        counts, change = flat.reshape(3, 3), np.zeros((3, 3))
        for own, into, (beta, recovery, dying, _) in zip((counts, counts.T), (change, change.T), RATES.values()):  # noqa: B905
            infection = beta * own[1].sum() / own.sum() * own[0]
            into += [-infection, infection - (recovery + dying) * own[1], recovery * own[1]]
        change[0, 0] += births * counts.sum()
        return change.ravel()

    start = people * np.outer(*([1 - x[3], x[3], 0] for x in RATES.values()))
    counts = solve_ivp(slope, times[[0, -1]], start.ravel(), t_eval=times, rtol=1e-10, atol=1e-8).y.T.reshape(-1, 3, 3)
    return {f"{x}.{state}": counts.sum(2 - i)[:, j] for i, x in enumerate(RATES) for j, state in enumerate("SIR")}


def two_fatal(**options):
    return ss.Sim([fatal("a"), fatal("b"), ss.birth(rate=BIRTHS)], stop=100, **options)


def test_under_the_ode_those_who_die_of_one_disease_leave_their_own_state_of_the_other():
    sim = two_fatal(total_pop=1e4).run()
    assert not sim.notes
    for name, right in by_hand(np.arange(101.0), 1e4).items():
        np.testing.assert_allclose(sim.results[name].values, right, atol=1e-4 * right.max())
    assert not sim.results["a.I"].dimensions


def test_without_newcomers_the_ode_is_exact_with_the_diseases_apart():
    sim = ss.Sim([fatal("a"), fatal("b")], stop=100, total_pop=1e4, approximations="error").run()
    assert not sim.notes and not sim.lowered.joint
    for name, right in by_hand(np.arange(101.0), 1e4, births=0).items():
        np.testing.assert_allclose(sim.results[name].values, right, atol=1e-4 * right.max())


@pytest.mark.parametrize("solver", ["binomial", "gillespie"])
def test_whole_people_are_born_and_die_once(solver):
    results = ss.parallel(two_fatal(total_pop=2e4, solver=solver), n_runs=20).results
    series = {name: np.asarray(results[name].values) for name in results}
    people = 2e4 + np.cumsum(series["births"] - series["a.death"] - series["b.death"], 1)
    for disease in RATES:
        np.testing.assert_array_equal(sum(series[f"{disease}.{state}"] for state in "SIR"), people)
    for name, right in by_hand(np.arange(101.0), 2e4).items():
        error = series[name].std(0) / np.sqrt(20)
        assert (abs(series[name].mean(0) - right) <= 4 * error + 0.01 * right.max()).all(), name


@pytest.mark.optimised
def test_each_disease_dies_out_as_often_as_it_would_alone():
    diseases = [ss.SIR(name=name, beta=0.5, dur_inf=4, init_n=1) for name in "ab"]
    sim = ss.Sim([*diseases, ss.birth(rate=1e-5)], total_pop=1e4, stop=4, dt=4, solver="binomial")
    results = ss.parallel(sim, n_runs=2500).results
    growth = np.exp(0.25 * 4)
    right = (growth - 1) / (2 * growth - 1)
    for name in "ab":
        assert (results[f"{name}.I"].values[:, -1] == 0).mean() == pytest.approx(right, abs=4 * 0.01)


def test_people_move_between_groups_once():
    moving = [ss.transfer(dict(risk=("low", "high")), rate=0.05), ss.death(rate=0.01)]
    diseases = [ss.SIS(name="a"), ss.SIS(name="b"), ss.SEIR(name="c")]
    sim = ss.Sim([*diseases, *moving], stratify=dict(risk=dict(low=400, high=100)), stop=30, solver="gillespie")
    results = sim.run().results
    sizes = [sum(results[f"{x.name}.{state.name}"].by("risk").values for state in x.states) for x in diseases]
    assert sizes[0][-1, 0] < 200
    for first, second in itertools.pairwise(sizes):
        np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("name", ["a", "z"])
def test_children_born_after_an_event_enter_both_diseases(name):
    """The name decides which disease holds the counts."""
    NP, P = ss.states("NP P")
    delivery = P >> NP @ 0.1
    mothers = ss.Disease(NP >> P @ 0.05, delivery=delivery, births=ss.birth(when=delivery, n=1.5), name=name)
    sim = ss.Sim([mothers, ss.SEIR(name="m"), ss.death(rate=0.03)], total_pop=1000, stop=30, solver="binomial")
    results = sim.run().results
    series = {key: np.asarray(results[key].values) for key in results}
    people = 1000 + np.cumsum(series[f"{name}.births"] - series["deaths"])
    np.testing.assert_array_equal(series[f"{name}.NP"] + series[f"{name}.P"], people)
    np.testing.assert_array_equal(sum(series[f"m.{state}"] for state in "SEIR"), people)
    deliveries = series[f"{name}.delivery"].sum()
    assert series[f"{name}.births"].sum() == pytest.approx(1.5 * deliveries, abs=4 * np.sqrt(deliveries / 4))


def test_diseases_that_cannot_be_tracked_jointly_are_refused_unless_that_is_allowed():
    diseases = [ss.SIR(name=name, dur_inf=ss.constant(5)) for name in "ab"]
    sim = ss.Sim([*diseases, ss.death(rate=0.01)], stop=10, solver="binomial")
    with pytest.raises(ss.CapabilityError, match="cannot keep one population for a and b"):
        sim.init()
    assert any("agree on average" in note for note in sim.new(approximations="allow").init().notes)


@pytest.mark.parametrize("solver", ["auto", "ode"])
def test_an_ode_removes_people_in_proportion_only_if_that_is_allowed(solver):
    def delayed(name):
        S, I = ss.states("S I")
        return ss.Disease(S >> I @ 0.3 * I, I >> ss.dead @ ss.constant(5), name=name)

    sim = ss.Sim([delayed("a"), delayed("b"), ss.birth(rate=0.01)], stop=10, solver=solver)
    with pytest.raises(ss.CapabilityError, match="cannot keep one population for a and b"):
        sim.init()
    assert any("in proportion" in note for note in sim.new(approximations="allow").init().notes)


def test_a_death_at_the_end_of_a_fixed_delay_leaves_both_diseases():
    """Each person is infected at the rate 0.1 by each disease, and dies of it 5 days later."""

    def delayed(name):
        S, I = ss.states("S I")
        return ss.Disease(S >> I @ 0.1, I >> ss.dead @ ss.constant(5), name=name)

    results = ss.Sim([delayed("a"), delayed("b")], stop=20, total_pop=1e4).run().results
    days = np.arange(21.0)
    right = 1e4 * np.exp(-0.1 * days) * np.exp(-0.1 * np.maximum(days - 5, 0))
    np.testing.assert_allclose(results["a.S"].values, right, atol=1e-4 * right.max())
