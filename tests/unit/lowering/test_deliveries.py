"""Deliveries act at the event, whatever the step: the ODE against equations written out by hand."""

import jax
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import starsim_jax as ss

S, E, I, R = ss.states("S E I R")


def solved(slopes, start, times):
    return solve_ivp(slopes, (0, times[-1]), start, t_eval=times, rtol=1e-10, atol=1e-9, max_step=0.5).y


def close(wanted, share=2e-4):
    return pytest.approx(wanted, abs=share * np.max(wanted))


@pytest.mark.slow
def test_a_treatment_on_infection_is_part_of_the_flows_and_of_Rt():
    disease = ss.Disease(infection=S >> I @ I, recovery=I >> R @ (1 / 3), R0=1.8, init_n=20)
    cure = ss.treat(ss.Treatment(cure=0.5), when=ss.on(disease.infection), coverage=0.6)
    sim = ss.Sim(disease, interventions=cure, stop=140, dt=7).run()

    def by_hand(coverage):
        def slopes(_, y):
            new = 0.6 * y[0] * y[1] / 1e4
            return [-new, (1 - coverage / 2) * new - y[1] / 3]

        return solved(slopes, [9980, 20], np.arange(0, 141, 7))

    results, (susceptible, infectious) = sim.results, by_hand(0.6)
    assert results.I.values == close(infectious) and "inner" not in sim.describe()
    for name, share in dict(infection=1, reached=0.6, cured=0.3).items():
        assert results[name].cum().values == close(share * (9980 - susceptible))
    assert sim.model.R0() == pytest.approx(1.8) and results.Rt.values == close(0.7 * 1.8 * susceptible / 1e4)
    slope = jax.jit(jax.grad(lambda x: sim.model(dict(coverage=x)).S.values[-1]))(0.6)
    assert slope == pytest.approx((by_hand(0.601)[0, -1] - by_hand(0.599)[0, -1]) / 0.002, rel=1e-3)


@pytest.mark.slow
def test_a_chain_of_deliveries_shares_a_capacity_by_priority():
    """Onset, from the last of two stages, sets off a test, and its result a treatment with room for the old first."""
    disease = ss.Disease(S >> E @ 0.02, onset=ss.Transition(E, I, dur=ss.erlang(2, 4)), recovery=I >> R @ 0.1)
    test = ss.screen(
        ss.Diagnostic(0.8, detects=I), when=ss.on(disease.onset), coverage=ss.timeseries([0, 70], [1, 0.3])
    )
    room = ss.capacity(40, priority=ss.person.age)
    cure = ss.treat(ss.Treatment(I >> R), when=ss.on(test.positive), capacity=room)
    ages = dict(age={0: 7000, 65: 3000})
    results = ss.Sim(disease, stratify=ages, interventions=[cure, test], stop=70, dt=7).run().results

    def slopes(t, y):
        s, first, second, i, _ = y.reshape(5, 2)
        young, old = 0.8 * (1 - t / 100) * second / 2
        cured = np.array([min(young, 40 - min(old, 40)), min(old, 40)])
        return np.ravel([-0.02 * s, 0.02 * s - first / 2, (first - second) / 2, second / 2 - cured - 0.1 * i, cured])

    wanted = solved(slopes, [7000, 3000] + [0] * 8, np.arange(0, 71, 7)).T
    assert results.I.by("age").values == close(wanted[:, 6:8])
    assert results.cured.by("age").cum().values == close(wanted[:, 8:])


@pytest.mark.slow
@pytest.mark.parametrize("aging", [True, "cohorts"])
def test_a_routine_reaches_all_who_pass_through_an_age_within_a_step(aging):
    is_due = (ss.person.age >= 0.75) & (ss.person.age < 1)
    routine = ss.vaccinate(ss.Vaccine(0.9), who=is_due, coverage=0.95, when=ss.schedule(start=2021.5, stop=2024.5))
    people = dict(stratify=dict(age={0: 750, 0.75: 250, 1: 19_000}), aging=aging, demographics=ss.birth(n=1000))
    doses = ss.Sim(ss.SIR(beta=0), interventions=routine, start=2020, stop=2026, **people).run().results.reached
    assert doses.by("age").values == close(np.outer([0, 0, 750, 1000, 1000, 500, 0], [0, 0.95, 0]))


@pytest.mark.parametrize("capacity", [None, 1e4])
def test_a_routine_treatment_meets_each_case_as_it_begins(capacity):
    """Those who refuse are asked again when they are next infected. Ample capacity changes nothing."""
    cure = ss.treat(ss.Treatment(), coverage=0.4, capacity=capacity)
    results = ss.Sim(ss.SIS(beta=1, dur_inf=2, init_n=100), interventions=cure, stop=28, dt=7).run().results
    wanted = solved(lambda _, y: 0.6 * y * (1 - y / 1e4) - y / 2, [60], np.arange(0, 29, 7))[0]
    assert results.I.values[1:] == close(wanted[1:])


@pytest.mark.parametrize("when", [7, ss.schedule(start=7)])
def test_one_delivery_makes_people_eligible_for_a_routine_listed_before_it(when):
    routine = ss.vaccinate(ss.Vaccine(), who=E, coverage=0.5)
    disease, moved = ss.Disease(S, E >> R @ 5.0), ss.Delivery(S >> E, when=when, coverage=0.3)
    results = ss.Sim(disease, interventions=[routine, moved], stop=14, dt=7).run().results
    assert results.vaccinate.reached.values == close([0, 0, 1500])


@pytest.mark.parametrize("dt", [7, 0.5])
def test_a_capacity_after_a_round_is_that_of_one_day(dt):
    test = ss.screen(ss.Diagnostic(), when=ss.schedule(every=7))
    cure = ss.treat(ss.Treatment(), when=ss.on(test.positive), capacity=30)
    sim = ss.Sim(ss.SIS(beta=0, dur_inf=1e9), interventions=[test, cure], stop=14, dt=dt)
    assert sim.run().results.cured.values.sum() == pytest.approx(60)


def test_seeds_without_rounds_arrive_steadily():
    seeds = ss.seed(3, when=ss.schedule(start=7))
    results = ss.Sim(ss.SIR(beta=0, dur_inf=2, init_n=0), interventions=seeds, stop=21, dt=7).run().results
    assert results.I.values == close(6 * -np.expm1([0, 0, -3.5, -7]))


def test_outcomes_that_end_alike_share_a_flow_and_keep_their_counts():
    disease = ss.SIR(beta=0.6, dur_inf=3, init_n=20)
    tests = [ss.screen(ss.Diagnostic(x), when=ss.on(disease.infection), coverage=0.5) for x in (0.8, 0.6)]
    sim = ss.Sim(disease, interventions=tests, stop=70, dt=7).run()
    cases = np.asarray(sim.results.infection)
    assert sum(flow.timing == "hazard" for flow in sim.model.program.stepped.flows) == 2
    assert sim.results.screen.positive.values == close(0.4 * cases)
    assert sim.results.screen_2.negative.values == close(0.2 * cases)


def test_one_substep_by_name_delivers_at_the_next_time_point():
    disease = ss.Disease(onset=S >> I @ 50.0, recovery=I >> R @ 1e-12)
    cure = ss.Delivery(I >> R, when=ss.on(disease.onset))
    results = ss.Sim(disease, interventions=cure, stop=2, solver=ss.solvers.binomial(substeps=1)).run().results
    assert results.I.values.tolist() == [0, 1e4, 0]


def test_what_a_delivery_could_not_use_is_refused():
    death = I >> ss.dead @ 0.1
    with pytest.raises(ValueError, match="would reach nobody"):
        ss.Sim(ss.Disease(S >> I @ 0.1, death=death), interventions=ss.Delivery(when=ss.on(death))).init()
    with pytest.raises(ValueError, match="delivery and delivery_2 would set each other off without end"):
        ss.Sim(ss.Disease(S, R, S >> I @ 0.1), interventions=[ss.Delivery(S >> R), ss.Delivery(R >> S)]).init()
    with pytest.raises(ValueError, match="Give a share as coverage="):
        ss.Sim(ss.SIR(), interventions=ss.vaccinate(ss.Vaccine(), who=lambda sim: 0.3)).init()
    with pytest.raises(ValueError, match="has no infected states, so say what is cured"):
        ss.Sim(ss.Disease(onset := S >> I @ 0.1), interventions=ss.treat(ss.Treatment(), when=ss.on(onset))).init()
    with pytest.raises(ValueError, match="trace= of delivery is empty"):
        ss.Delivery(when=ss.on(death), trace=[])
    with pytest.raises(TypeError, match=r"leaky= of ss\.Vaccine is True or False, not 0\.3"):
        ss.Vaccine(0.9, leaky=0.3)
    with pytest.raises(TypeError, match=r"queue= of ss\.capacity is True or False, not 20"):
        ss.capacity(5, queue=20)
