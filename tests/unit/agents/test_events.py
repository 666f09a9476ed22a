"""Agents in continuous time, against master equations, exact compartments and fine steps."""

import itertools

import exact
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg

import starsim_jax as ss

EVENTS = ss.solvers.abm(step="events")
WHOLE = ss.solvers.abm(step="wholestep")
S, E, I, R = ss.states("S E I R")


def peaks_and_sizes(sim, runs, every=1):
    results = ss.parallel(sim, n_runs=runs, keep=["I", "R"]).results
    return np.stack([np.asarray(results["I"].values)[:, ::every].max(1), results["R"].values[:, -1]], 1)


def agree(a, b):
    return (abs(a.mean(0) - b.mean(0)) < 4 * np.sqrt(a.var(0) / len(a) + b.var(0) / len(b))).all()


@pytest.mark.slow
def test_in_a_pool_the_peak_and_the_size_are_gillespies_at_any_step():
    sir = ss.Disease(S >> I @ 0.3 * I, I >> R @ 0.1, init_n=20)
    sim = ss.Sim(sir, networks=ss.MixingPool(), total_pop=1000, stop=140, dt=7, solver=EVENTS)
    exactly = peaks_and_sizes(sim.new(solver="gillespie"), 1500)
    assert agree(peaks_and_sizes(sim, 1500), exactly)
    assert agree(peaks_and_sizes(sim.new(dt=0.5), 1500, every=14), exactly)


@pytest.mark.parametrize("network", [ss.MixingPool(), None])
def test_the_final_size_of_a_small_pool_has_its_exact_law_in_one_step(network):
    sir = ss.Disease(S >> I @ 0.2 * I, I >> R @ 0.1, init_n=1)
    sim = ss.Sim(sir, networks=network, total_pop=12, stop=2000, dt=2000, solver=EVENTS)
    assert exact.fits(peaks_and_sizes(sim, 20_000)[:, 1] - 1, exact.final_sizes(12, 1, 0.2, 0.1))


@pytest.mark.parametrize("directed", [False, True])
def test_a_small_weighted_graph_follows_its_master_equation(directed):
    edges, weights = np.array([[0, 1], [1, 2], [2, 0], [3, 2], [1, 3]]), np.array([1, 0.3, 2, 1, 0.5])
    can_infect = np.zeros((4, 4))
    can_infect[tuple(edges.T)] = weights
    can_infect += 0 if directed else can_infect.T
    states = list(itertools.product(range(3), repeat=4))
    generator = np.zeros((81, 81))
    for (row, state), agent in itertools.product(enumerate(states), range(4)):
        rate = (0.6 * can_infect[agent] @ np.equal(state, 1), 0.4, 0.3)[state[agent]]
        generator[row, states.index((*state[:agent], (state[agent] + 1) % 3, *state[agent + 1 :]))] = rate
    chances = linalg.expm(4 * (generator - np.diag(generator.sum(1))))[states.index((1, 0, 0, 0))]
    law = np.bincount([5 * state.count(1) + state.count(2) for state in states], chances)
    sirs = ss.Disease(S >> I @ 0.6 * I, I >> R @ 0.4, ss.Transition(R, S, dur=1 / 0.3), init_n=ss.uids([0]))
    network = ss.StaticNet(edges=edges, weights=weights, direction="reverse" if directed else None)
    results = ss.parallel(ss.Sim(sirs, networks=network, stop=4, dt=2, solver=EVENTS), n_runs=30_000).results
    assert exact.fits(5 * results["I"].values[:, -1] + results["R"].values[:, -1], law)


def test_a_lognormal_seir_matches_fine_steps_and_logs_true_ties():
    seir = ss.SEIR(beta=0.05, dur_exp=ss.lognormal(3, 1.5), dur_inf=5, init_n=20)
    network = ss.StaticNet(n_contacts=10)
    sim = ss.Sim(seir, networks=network, n_agents=1000, stop=100, solver=EVENTS, analyzers="infection_log")
    stepped = peaks_and_sizes(sim.new(solver=WHOLE, dt=0.05, analyzers=None), 400, every=20)
    assert agree(peaks_and_sizes(sim, 400), stepped)
    log, (starts, neighbours, _) = sim.new(dt=100).run().infection_log.to_df(), network.ties(1000, None)
    cases = log[log.route == "staticnet"]
    assert all(x.source in neighbours[starts[x.target] : starts[x.target + 1]] for x in cases.itertuples())
    assert log.generation.max() > 5 and log.offspring.sum() == len(cases) > 500


def test_a_contact_matrix_in_places_with_susceptibility_by_group_matches_gillespie():
    sir = ss.Disease(S >> I @ 0.05 * I, I >> R @ 0.2, rel_sus=ss.by(age=[0.5, 1.5]), init_n=30)
    groups = dict(age={0: 0.3, 20: 0.7}, place=dict(a=0.25, b=0.75))
    matrix = ss.contacts(age=[[8, 1], [3, 5]])
    sim = ss.Sim(sir, networks=matrix, stratify=groups, total_pop=1200, stop=80, dt=5, solver=EVENTS)
    found, expected = (
        np.asarray(ss.parallel(x, n_runs=600, keep="R").results["R"].by("age", "place").values)[:, [4, -1]]
        for x in (sim, sim.new(solver="gillespie"))
    )
    assert agree(found, expected)


def test_one_module_by_events_beside_one_by_steps_with_a_trigger():
    Q = ss.State("Q")
    onset = ss.Transition(E, I, dur=ss.constant(2.5))
    exactly = ss.Disease(onset, Q, S, init_n=dict(E=100), name="exactly", solver=EVENTS)
    isolation = ss.Delivery(I >> Q, when=ss.on(onset, delay=2))
    sim = ss.Sim(
        [exactly, ss.SIS(dur_inf=ss.constant(2.5), beta=0, init_prev=1.0, solver=WHOLE)],
        interventions=isolation,
        total_pop=100,
        stop=7,
    )
    results = sim.run().results
    np.testing.assert_array_equal(results.exactly.I.values, [0, 0, 0, 100, 100, 100, 0, 0])
    assert 30 < results.sis.I.values[2] < 70 and "exactly by events" in sim.describe()
    with pytest.raises(ss.CapabilityError, match="solver= of its own"):
        sim.new(solver="ode", interventions=None).run()


@pytest.fixture(scope="module")
def everything():
    seirs = ss.Disease(
        S >> E @ 0.3 * I,
        E >> I @ ss.gamma(2, 1),
        ss.Transition(I, {R: 0.9, ss.dead: None}, rate=0.3),
        R >> S @ 0.2,
        init_n=9,
    )
    networks = [ss.RandomNet(2), ss.DegreeNet(dur=3, acts=0.5), ss.MixingPool(0.5)]
    return ss.Sim(seirs, networks=networks, demographics=ss.birth(n=1), n_agents=200, stop=30, solver=EVENTS).model


@given(st.integers(0, 2**31), st.floats(0, 3))
def test_people_are_conserved(everything, key, beta):
    results = everything({"beta": beta}, key)
    counts = np.array([results[state].values for state in "SEIR"])
    left = np.cumsum(results["I_to_R_dead"].values) - counts[3] - np.cumsum(results["R_to_S"].values)
    assert counts.min() >= 0
    np.testing.assert_array_equal(counts.sum(0), 200 + np.cumsum(results["births"].values) - left)


def test_events_take_whatever_the_default_does_by_the_same_plan():
    infection, recovery, W = S >> I @ 0.3 * I, ss.Transition(I, R, dur=5), ss.State("W", people=False)
    pool, places = ss.MixingPool(), dict(place=["a", "b"], risk=["low", "high"])
    for members, options in [
        (dict(infection=S >> I @ 0.3 * I.frac), dict(networks=None)),
        (dict(strains="a b"), {}),
        (
            {},
            dict(networks=[pool, ss.geo.Mobility(0.1 - 0.1 * np.eye(2), kind="migrate")], stratify=places),
        ),
        ({}, dict(stratify=dict(kind=["x", "y"], states=I))),
        (dict(move=ss.transfer(dict(risk=("low", "high")), 0.1)), dict(stratify=places)),
        (dict(waning=R >> S @ 0.01 * R.time_in), {}),
        (dict(waning=ss.Transition(R, S, 0.1, min_stay=3)), {}),
        (dict(waning=ss.Transition(R, {S: 0.5, ss.stay: None}, 0.1)), {}),
        (dict(leaving=R >> ss.outside @ 0.1), {}),
        (dict(births=ss.unborn >> S @ 1), {}),
        (dict(shedding=ss.outside >> W @ I.n), {}),
        (dict(infection=S >> I @ ss.lognormal(0.3, 0.1) * I), {}),
        (dict(waning=ss.Transition(R, {S: ss.uniform(), I: None}, 0.1)), {}),
        ({}, dict(networks=ss.MixingPools([[1]], [ss.person.risk == "low"]), stratify=places)),
        ({}, dict(interventions=ss.modify(pool, multiply=0.5))),
        ({}, dict(interventions=ss.modify(recovery, multiply=2))),
        ({}, dict(branching=True)),
        ({}, dict(networks=[pool, ss.geo.Mobility(0.1 - 0.1 * np.eye(2))], stratify=places)),
        ({}, dict(people=ss.People(), stratify=dict(kind=["x", "y"], who=ss.person.female))),
        (dict(waning=ss.Transition(R, S, 0.1, increment="risk")), dict(stratify=places)),
        (dict(deaths=ss.Deaths(dict(age=[0, 5], mx=[0.1, 0.2]))), dict(people=ss.People())),
    ]:
        disease = ss.Disease(**dict(infection=infection, recovery=recovery, init_n=1) | members)
        sims = [ss.Sim(disease, **dict(networks=pool, solver=x) | options).init() for x in (EVENTS, "abm")]
        by_events, by_default = (sim.model.program.stepped.agents for sim in sims)
        assert set(by_events.steps) == {"events"} and by_events.exits == by_default.exits


def test_a_chance_of_one_is_refused_by_events():
    with pytest.raises(ss.SolverError, match="chance of 1"):
        ss.Sim(ss.SIR(beta=ss.probperday(1)), networks=ss.StaticNet(), n_agents=100, solver=EVENTS).run()


def test_a_stay_that_ends_on_a_time_point_and_pregnancy_beside_events():
    modules = [ss.SIR(beta=0, dur_inf=ss.constant(7), init_n=100), ss.Pregnancy(500)]
    results = ss.Sim(modules, networks=ss.MixingPool(), dt=7, stop=21, solver=EVENTS).run().results
    np.testing.assert_array_equal(results.sir.I.values, [100, 0, 0, 0])
    assert results.births.values.sum() == results.delivery.values.sum() > 0


def test_acts_are_spread_evenly_through_a_step():
    sti = ss.Disease(S >> R @ ss.peract(m2f=0.02, f2m=0.005) * I, I, init=dict(I=0.3))
    network = ss.SexualNet(dur=ss.constant(1e6), acts=50, n_contacts=1)
    results = ss.Sim(sti, networks=network, n_agents=60_000, stop=1, unit="year", solver=EVENTS).run().results
    infected = np.asarray(results.R.by("sex").values[-1]) / (30_000 * 0.7 * 0.3)
    np.testing.assert_allclose(infected, 1 - np.array([0.98, 0.995]) ** 50, atol=0.025)


def test_dwell_times_and_rates_that_differ_between_agents_and_splits_on_entry():
    A, B = ss.states("A B")
    disease = ss.Disease(
        ss.Transition(S, [A, B], dur=ss.constant(0.25), p=[ss.par(0.3, name="share"), None]),
        A >> R @ ss.uniform(0, ss.choice([2, 8])),
        ss.Transition(B, R, rate=0.5 * ss.gamma(mean=1, shape=2)),
    )
    results = ss.Sim(disease, n_agents=100_000, stop=3.25, dt=3.25, solver=EVENTS).run().results
    np.testing.assert_allclose([results[x][-1] / 1e5 for x in "AB"], [0.3 * 5 / 16, 0.7 / 1.75**2], atol=0.005)


def test_a_contact_matrix_by_age_bands_logs_its_infectors_as_agents_grow_older():
    sir = ss.Disease(S >> I @ 2.0 * I, init_n=ss.by(age=[0, 200]))
    only_the_old = ss.contacts(np.array([[0, 0], [0, 1.0]]), ages=[0, 1])
    options = dict(stratify=dict(age={0: 1000, 1: 1000}), aging=True, unit="year", stop=12, analyzers="infection_log")
    sim = ss.Sim(sir, networks=only_the_old, solver=EVENTS, **options).run()
    new, cases = sim.results.S_to_I.by("age").values, sim.infection_log.to_df().query("t > 0")
    assert not new[:, 0].any() and new[1, 1] < 800 and new.sum() == len(cases) == 1800
    assert cases.source.notna().all() and set(cases.route) == {"contacts"}


def test_close_scenarios_are_paired_and_the_run_says_events(capsys):
    base = ss.Sim(ss.SIR(beta=0.03), networks=ss.StaticNet(n_contacts=10), n_agents=2000, stop=25, solver=EVENTS)
    shielded = ss.vaccinate(ss.Vaccine(0.02), when=15)
    both = ss.parallel([base, base.new(interventions=shielded)], 40, keep="R", verbose=1)
    difference = both.diff().results["R"].values
    assert not difference[:, :16].any() and 0 < difference[:, -1].std() < 0.5 * both[0].results["R"].values[:, -1].std()
    assert "solver: abm (requested, by events)" in capsys.readouterr().out


def test_code_cannot_raise_a_weight_past_the_bound_that_contacts_are_drawn_at():
    class Heavier(ss.Module):
        def step(self):
            self.sim.networks["staticnet"].edges.weight[0] = 5

    network = ss.StaticNet(edges=[[0, 1], [1, 2]], weights=[1, 2])
    with pytest.raises(ValueError, match="read-only"):
        ss.Sim([ss.SIR(), Heavier()], networks=network, solver=EVENTS).run()


def test_a_second_transmission_and_another_diseases_states_match_the_compartments():
    sirs, other = ss.Disease(S >> I @ 0.2 * I, I >> R @ 0.1, R >> I @ 0.05 * I, init_prev=0.05), ss.SIS(init_prev=0.2)
    weakened = ss.modify(sirs.rel_sus, multiply=2, who=other.I)
    sim = ss.Sim([sirs, other], ss.MixingPool(), interventions=weakened, total_pop=50_000, stop=20, dt=0.25)
    found, expected = (each.run().results.sir for each in (sim.new(solver=EVENTS), sim))
    for name in ("S_to_I", "R_to_I"):
        assert found[name].values.sum() == pytest.approx(float(expected[name].values.sum()), rel=0.07)
