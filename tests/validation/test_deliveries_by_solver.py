"""Deliveries act at the event under every solver, in steps far longer than the stays that they must not miss."""

import exact
import numpy as np
import pytest
from scipy import stats

import starsim_jax as ss

S, E, I, R = ss.states("S E I R")
RANDOM = ["binomial", "tau", "gillespie", "abm"]


def totals(sim, n_runs, *names):
    results = ss.parallel(sim, n_runs=n_runs).results
    return [np.asarray(results[name].values).sum(1) for name in names]


@pytest.mark.parametrize("solver", ["gillespie", "abm"])
def test_an_outbreak_whose_cases_are_treated_at_once_has_the_final_sizes_of_the_master_equation(solver):
    people, seeds, coverage = 12, 2, 0.4
    disease = ss.SIR(beta=1.2, dur_inf=2, init_n=seeds)
    cure = ss.treat(ss.Treatment(), when=ss.on(disease.infection), coverage=coverage)
    sim = ss.Sim(disease, interventions=cure, total_pop=people, stop=70, dt=7, solver=solver)
    chances = np.zeros((people - seeds + 1, people + 2))
    chances[-1, seeds] = 1
    for s in range(people - seeds, -1, -1):
        caught = 1.2 * s / people / (1.2 * s / people + 0.5)
        for i in range(people, 0, -1):
            chances[s, i - 1] += chances[s, i] * (1 - caught)
            chances[max(s - 1, 0), i : i + 2] += chances[s, i] * caught * np.array([coverage, 1 - coverage])
    assert exact.fits(totals(sim, 4000, "infection")[0], chances[::-1, 0])


@pytest.mark.parametrize("solver", RANDOM)
def test_a_routine_test_and_its_treatment_reach_those_who_come_and_go_within_a_step(solver):
    """Each stay in E lasts a few hours, and those who are not cured in it go on to I."""
    disease = ss.Disease(start=S >> E @ 0.1, onset=E >> I @ 5.0, recovery=I >> R @ 1.0)
    test = ss.screen(ss.Diagnostic(0.8, detects=E), who=E, coverage=0.5, when=ss.schedule(start=3.5))
    cure = ss.treat(ss.Treatment(E >> R, efficacy=0.75), when=ss.on(test.positive))
    sim = ss.Sim(disease, interventions=[cure, test], total_pop=2000, stop=140, dt=7, solver=solver)
    tested, onsets = totals(sim, 50, "screen.reached", "onset")
    left = np.exp(-0.35) + 0.1 / 4.9 * (np.exp(-0.35) - np.exp(-17.5))
    assert exact.is_within(tested, 2000 * 0.5 * left) and exact.is_within(onsets, 2000 * (1 - 0.3 * left))


@pytest.mark.parametrize("solver", RANDOM)
def test_infants_are_vaccinated_in_steps_of_a_year(solver):
    routine = ss.vaccinate(ss.Vaccine(0.9), who=(ss.person.age >= 0.75) & (ss.person.age < 1), coverage=0.95)
    people = dict(stratify=dict(age={0: 750, 0.75: 250, 1: 1000}), aging=True, demographics=ss.birth(n=1000))
    sim = ss.Sim(ss.SIR(beta=0), interventions=routine, start=2020, stop=2025, solver=solver, **people)
    assert exact.is_within(totals(sim, 30, "reached")[0], 0.95 * 5250)


def test_agents_are_reached_as_their_own_age_or_a_clock_passes_through_a_window():
    disease = ss.Disease(onset=S >> I @ 1.0, recovery=I >> R @ 4.0)
    age, time_in = ss.person.age, I.time_in
    interventions = [
        ss.vaccinate(ss.Vaccine(0.0), who=(age >= 0.5) & (age < 0.51), coverage=0.5),
        ss.screen(ss.Diagnostic(detects=I), who=(time_in > 0.1) & (time_in < 0.11)),
    ]
    people = dict(stratify=dict(age={0: 1000, 1: 0}), aging=True)
    sim = ss.Sim(disease, interventions=interventions, start=2020, stop=2040, **people)
    doses, tests = totals(sim, 30, "vaccinate.reached", "screen.reached")
    assert exact.is_within(doses, 0.5 * 510) and exact.is_within(tests, 1000 * np.exp(-0.4))


@pytest.mark.parametrize("dt", [1, 7])
def test_delays_run_from_each_event_and_contacts_are_traced_at_it(dt):
    """In each pair, one falls ill for an exponential time. The test is taken 0.3 days in, and known 0.4 later."""
    onset, count = E >> I @ 0.5, 4000
    disease = ss.Disease(S, onset, recovery=I >> R @ 1.0, init_n=dict(E=ss.uids(np.arange(0, 2 * count, 2))))
    test = ss.screen(ss.Diagnostic(detects=I, result_delay=0.4), when=ss.on(onset, delay=0.3))
    cure = ss.Delivery(I >> R, when=ss.on(test.positive), name="cure")
    traced = ss.Delivery(S >> R, when=ss.on(cure, delay=ss.expon(0.2)), trace=True, name="traced")
    network = ss.StaticNet(edges=np.arange(2 * count).reshape(-1, 2))
    results = ss.Sim(disease, network, interventions=[test, cure, traced], stop=7, dt=dt).run().results
    # The last is a sum of two exponential times, within the 6.3 days that the delays leave.
    chances = [
        np.exp(-0.3) * -np.expm1(-3.15),
        np.exp(-0.7) * -np.expm1(-3.15),
        np.exp(-0.7) * (1 - np.exp(-3.15) / 0.9),
    ]
    for name, chance in zip(("screen.positive", "cure.reached", "traced.reached"), chances, strict=True):
        assert stats.binomtest(int(results[name].values.sum()), count, chance).pvalue > 1e-3, name


@pytest.mark.parametrize(("solver", "dt"), [("abm", 7), ("abm", 0.25), ("gillespie", 7), ("gillespie", 0.25)])
def test_people_share_each_days_room_as_they_come(solver, dt):
    """Cases come at 3 a day and are soon over. There is room for 2 a day."""
    onset = ss.outside >> I @ 3.0
    cure = ss.Delivery(I >> R, when=ss.on(onset), capacity=2)
    disease = ss.Disease(S, onset, recovery=I >> R @ 50.0)
    sim = ss.Sim(disease, interventions=cure, total_pop=10, stop=70, dt=dt, solver=solver)
    assert exact.is_within(totals(sim, 200, "reached")[0], 70 * stats.poisson.sf([0, 1], 3).sum())


@pytest.mark.parametrize("solver", [*RANDOM, ss.solvers.binomial(substeps=1), ss.solvers.binomial(substeps=14)])
def test_a_capacity_on_an_event_is_filled_at_its_own_pace(solver):
    """Onsets, from the end of a staged dwell time, are more than 200 a day from the first hours to the last."""
    disease = ss.Disease(S >> E @ 0.02, onset=ss.Transition(E, I, dur=ss.erlang(2, 0.5)), recovery=I >> R @ 5.0)
    cure = ss.Delivery(I >> R, when=ss.on(disease.onset), capacity=200)
    dt = 0.25 if solver == ss.solvers.binomial(substeps=1) else 7
    sim = ss.Sim(disease, interventions=cure, total_pop=20_000, stop=14, dt=dt, solver=solver)
    reached = np.asarray(ss.parallel(sim, n_runs=30).results.reached.values)
    assert (reached[:, np.asarray(sim.model.program.timeline.points) > 7].sum(1) == 1400).all()


def test_a_queue_of_agents_with_room_to_spare_serves_each_at_once():
    disease = ss.Disease(onset=S >> I @ 0.1, recovery=I >> R @ 1000.0)
    cure = ss.Delivery(I >> R, when=ss.on(disease.onset), capacity=ss.capacity(1e5, queue=True))
    results = ss.Sim(disease, interventions=cure, total_pop=500, stop=7, dt=7).run().results
    assert results.reached.values[-1] == results.onset.values[-1] > 200


@pytest.mark.parametrize("solver", ["ode", "gillespie"])
def test_an_event_may_set_off_more_deliveries_than_it_can_be_split_for(solver):
    """Each of four tests finds 0.4 of the cases, and a treatment that is listed last cures half."""
    disease = ss.SIS(beta=1, dur_inf=1, init_n=2000)
    tests = [ss.screen(ss.Diagnostic(0.8), when=ss.on(disease.infection), coverage=0.5) for _ in range(4)]
    cure = ss.treat(ss.Treatment(), when=ss.on(disease.infection), coverage=0.5)
    results = ss.Sim(disease, interventions=[*tests, cure], stop=2, solver=solver).run().results
    cases = float(results.infection.values.sum())
    for name, chance in {"screen.positive": 0.4, "screen_4.positive": 0.4, "cured": 0.5}.items():
        error = 4 * np.sqrt(cases * chance * (1 - chance)) if solver == "gillespie" else 1e-6
        assert float(results[name].values.sum()) == pytest.approx(chance * cases, abs=error)
