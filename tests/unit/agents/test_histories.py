"""What each agent carries: clocks, attributes, histories, tables by bins, and deliveries that follow them."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

import starsim_jax as ss

S, E, I, R = ss.states("S E I R")
N = 40_000


def near(count, chance, people=N):
    """Within four standard errors."""
    chance = np.asarray(chance)
    return (abs(np.asarray(count) - people * chance) <= 4 * np.sqrt(people * chance * (1 - chance)) + 1e-6).all()


def run(disease, **options):
    return ss.Sim(disease, **dict(total_pop=N, stop=20) | options).run().results


def test_a_hazard_of_the_time_in_a_state_gives_its_survival():
    disease = ss.Disease(
        weibull=E >> I @ 0.02 * E.time_in,
        logistic=S >> R @ 0.3 * ss.apply(jax.nn.sigmoid, S.time_in - 10),
        init=dict(E=0.5),
    )
    results, t = run(disease), np.arange(21)
    assert near(results.E.values, np.exp(-0.01 * t**2), N // 2)
    assert near(results.S.values, np.exp(-0.3 * (np.logaddexp(0, t - 10) - np.logaddexp(0, -10))), N // 2)


def test_infectiousness_that_follows_a_clock_is_the_infectors():
    curve = 0.5 * np.exp(-I.time_in / ss.days(4)) * (I.progress < 0.5)
    disease = ss.Disease(S >> E @ curve * I, I >> R @ ss.constant(12), ss.Transition(E, I, rate=0), init=dict(I=0.5))
    hazard = 0.5 * integrate.quad(lambda t: 0.5 * np.exp(-t / 4), 0, 6)[0]
    assert near(run(disease, dt=0.5).S.values[-1], np.exp(-hazard), N // 2)


def test_the_time_in_a_set_and_a_split_by_the_time_spent():
    disease = ss.Disease(
        S,
        E >> I @ ss.choice([2, 4]),
        ss.Transition(I, {R: 1.0 * ((E | I).time >= 7), S: None}, dur=ss.constant(3)),
        ill_for=(E | I).time,
        lately=I & (I.time_in < 2),
        init=dict(E=1.0),
    )
    results = run(disease, stop=8)
    assert near(results.R.values[-1], 0.5) and results.R.values[-1] + results.S.values[-1] == N
    np.testing.assert_allclose(results.ill_for.values[:5], np.arange(5))
    assert near(results.lately.values[:7], [0, 0, 0.5, 0.5, 0.5, 0.5, 0])


def test_attributes_start_from_anything_and_updates_change_them():
    level, visits = ss.attr(ss.normal(-1, 2)), ss.attr()
    infection = ss.Transition(S, I, rate=0.1, who=level > 0)
    disease = ss.Disease(
        infection=infection,
        level=level,
        visits=visits,
        far=visits > 12,
        falling=ss.update(level, level - 1, who=I),
        visiting=ss.update(visits, visits + ss.poisson(2), when=ss.schedule(every=4)),
    )
    results, above = run(disease), stats.norm.sf(0, -1, 2)
    assert near(results.I.values[-1], above * -np.expm1(-2))
    assert results.level.values[0] == pytest.approx(-1, abs=0.04)
    assert results.level.values[0] - results.level.values[-1] == pytest.approx(float(results.I.values[:-1].sum()) / N)
    assert near(results.far.values[-1], stats.poisson.sf(12, 10))


def test_a_trait_is_taken_at_its_mean_and_the_rest_need_agents():
    frailty, recovery = ss.attr(ss.gamma(2, 1)), I >> R @ 0.1
    sim = ss.Sim(ss.Disease(S >> I @ 0.05 * frailty, frailty=frailty), stop=10, solver="ode").run()
    assert sim.results.S.values[-1] == pytest.approx(1e4 * math.exp(-1), rel=1e-4) and "its mean" in sim.notes[0]
    assert near(sim.new(solver="auto").run().results.S.values[-1], (1 + 0.5 * 0.5) ** -4, 10_000)
    for members, options, text in [
        (dict(waning=R >> S @ 0.1 * R.time_in), {}, "time in a state"),
        (dict(waning=R >> S @ 0.1 * recovery.n_times), {}, "how often"),
        (dict(level=frailty, rise=ss.update(frailty, frailty + 1)), {}, "each person"),
        (
            dict(rel_sus=ss.by(dict(age=[0, 5], value=[1, 2]))),
            dict(stratify=dict(age=[0, 10])),
            "by the model's groups",
        ),
        (dict(rel_sus=1.0 * (ss.person.age > 5)), dict(stratify=dict(age=[0, 10])), "splits an age group"),
        (dict(rel_sus=lambda uids: 1.0), {}, "takes uids"),
        ({}, dict(interventions=ss.treat(ss.Treatment(), when=ss.on(recovery, delay=2))), "waits after each event"),
        ({}, dict(interventions=ss.treat(ss.Treatment(), capacity=ss.capacity(1, queue=True))), "queue"),
        ({}, dict(interventions=ss.screen(ss.Diagnostic(result_delay=2))), "waits for each result"),
        ({}, dict(interventions=ss.vaccinate(ss.Vaccine(waning=lambda t: 1.0))), "fades with the time"),
    ]:
        sim = ss.Sim(ss.Disease(infection=S >> I @ 0.3 * I, recovery=recovery, **members), **options)
        assert sim.lowered.program.agents is not None
        with pytest.raises(ss.CapabilityError, match=text):
            sim.new(solver="ode").init()


def test_counts_of_events_and_the_time_since_them():
    infection = S >> I @ 5.0
    twice = ss.modify(infection, multiply=0, who=(infection.n_times >= 2) | (infection.since < 6))
    results = run(ss.Disease(infection=infection, recovery=I >> S @ ss.constant(1)), interventions=twice, total_pop=500)
    assert results.infection.values.sum() == 1000 and results.infection.values[:7].sum() == 500
    assert near(results.infection.values[7], stats.gamma.cdf(1, 2, scale=0.2), 500)


def test_tables_by_bins_for_agents_and_for_groups_that_they_fit(tmp_path):
    (tmp_path / "risk.csv").write_text("Risk by age\n\nAge;Sex;Value\n0-14;F;0\n15+;f;0,2\n0-14;M;0,1\n15+;Male;0,4\n")
    disease = ss.Disease(S, I, init_prev=dict(I=ss.by(tmp_path / "risk.csv")))
    people = ss.People(ages={0: 30, 10: 20, 20: 50}, female=0.4)
    expected = [[0.3 * 0.0, 0.3 * 0.1], [0.1 * 0.0 + 0.6 * 0.2, 0.1 * 0.1 + 0.6 * 0.4]] * np.array([0.4, 0.6])
    sim = ss.Sim(disease, people=people, stratify=dict(age=[0, 10]), total_pop=N, stop=1).run()
    assert str(sim.solver) == "abm" and near(sim.results.I.by("age", "sex").values[0], expected)
    fitting = sim.new(stratify=dict(age=[0, 10, 15])).run()
    assert str(fitting.solver) == "ode" and fitting.results.I.values[0] == pytest.approx(N * expected.sum())
    for table, text in [
        (dict(age=[0, 5], risk=[1, 2]), "one column of values"),
        (dict(age=[0, 5, 5], value=[1, 2, 3]), "repeats the age"),
        (dict(age=[0, 5, 0], sex=["f", "f", "m"], value=[1, 2, 3]), "no row for age 5.0, sex male"),
        (dict(age=["0-14", "50-64"], value=[1, 2]), "is 0-14, but the next band starts at 50"),
        (dict(age=["0-4", "old"], value=[1, 2]), "'old' is not a number"),
    ]:
        with pytest.raises(ValueError, match=text):
            ss.by(table)
    with pytest.raises(ValueError, match="no row for ages from 10"):
        sim.new(modules=ss.SIR(init_prev=ss.by(dict(age=["0-4", "5-9"], value=[0, 1])))).init()


def test_a_vaccine_that_fades_can_be_boosted():
    doses = ss.vaccinate(ss.Vaccine(1.0, waning=lambda t: 1.0 * (t < 2)), when=[0, 5])
    results = run(ss.Disease(infection=S >> I @ 0.05 + 0 * I), interventions=doses, stop=10)
    assert near(results.S.values[-1], np.exp(-0.05 * 6))


def test_delays_late_results_and_combined_events():
    onset = E >> I @ ss.constant(2)
    slow = ss.screen(ss.Diagnostic(0.5, detects=I, result_delay=4), when=ss.schedule(at=[2, 3, 4]), name="slow")
    quick = ss.screen(ss.Diagnostic(0.2, detects=I), when=ss.on(onset, delay=ss.choice([0, 1])), name="quick")
    cure = ss.Delivery(I >> R, when=ss.on(slow.positive | quick.positive, delay=5))
    results = run(ss.Disease(S, onset, R, init=dict(E=1.0)), interventions=[cure, slow, quick], stop=15)
    assert near(results.slow.positive.values, np.isin(np.arange(16), [7, 8, 9]) * 0.5)
    np.testing.assert_array_equal(results.slow.negative.values[7:10] + results.slow.positive.values[7:10], N)
    assert near(results.quick.reached.values[2:6], [0, 0.5, 0.5, 0])
    assert near(results.R.values[7:], [0, 0.1, 0.2, 0.2, 0.2, 0.6, 0.8, 0.9, 0.9])


def test_a_queue_serves_in_order_of_priority_then_of_arrival():
    onset = E >> I @ ss.choice([1, 2, 3])
    urgency = ss.attr(ss.bernoulli(0.1))
    care = ss.Delivery(I >> R, when=ss.on(onset), capacity=ss.capacity(50, priority=urgency, queue=True))
    members = dict(waiting_urgent=I & (urgency > 0))
    disease = ss.Disease(S, onset, R, init=dict(E=1.0), longest=I & (onset.since > 8.5), **members)
    results = run(disease, interventions=care, total_pop=900, stop=22)
    np.testing.assert_array_equal(results.R.values, np.clip(50 * (np.arange(23) - 1), 0, 900))
    assert results.waiting_urgent.values[5] == 0 < results.waiting_urgent.values[1]
    assert results.longest.values[10] == 0 < results.longest.values[12]


@pytest.mark.parametrize("waning", [lambda t: np.exp(-t / 10), lambda t: math.exp(-t / 10), ss.uniform(0, 10)])
def test_waning_follows_the_time_since_the_dose(waning):
    dose = ss.vaccinate(ss.Vaccine(1.0, waning=waning), when=2)
    importing = ss.Disease(infection=S >> I @ 0.05 + 0 * I)
    results = run(importing, interventions=dose, stop=12, dt=0.5)
    gradual, sudden = np.exp(-0.05 * (12 - 10 * -np.expm1(-1))), np.exp(-0.1) * -np.expm1(-0.5) / 0.5
    assert near(results.S.values[-1], gradual if callable(waning) else sudden)


def test_one_delivery_for_several_diseases():
    diseases = [ss.SIS(beta=0, dur_inf=1e9, init_prev=0.5, name=name) for name in ("one", "two")]
    test = ss.screen(ss.Diagnostic(), when=0, disease=diseases)
    cure = ss.treat(ss.Treatment(0.5), when=ss.on(test.positive), disease=["one", "two"])
    results = run(diseases, interventions=[test, cure], stop=1)
    assert (
        near(results.screen.positive.values[1], 0.75)
        and results.treat.reached.values[1] == results.screen.positive.values[1]
    )
    assert near([results.one.I.values[1], results.two.I.values[1]], 0.25)


def test_a_count_that_is_set_each_step():
    W = ss.State("W", people=False)
    disease = ss.Disease(W, S >> I @ 1e-6 * W.n, level=ss.update(W, 3 * I.n), init_n=100)
    results = run(disease, stop=5)
    np.testing.assert_allclose(results.W.values[1:], 3 * results.I.values[:-1])
    assert results.I.values[-1] > 100


def test_a_declared_history_stays_a_pure_function_and_names_a_bad_value():
    recovery = I >> R @ ss.par(0.02, name="slope") * I.time_in
    model = ss.Sim(ss.Disease(S, recovery=recovery, init=dict(I=1.0)), total_pop=N, stop=10).model
    left = jax.jit(jax.vmap(lambda slope: model({"slope": slope}).I.values[-1]))(jnp.array([0.01, 0.03]))
    assert near(left, np.exp([-0.5, -1.5]))
    with pytest.raises(ss.SolverError, match=r"rate of ir\.recovery was out of range for an agent"):
        run(ss.Disease(recovery=I >> R @ 0.1 - 0.05 * I.time_in))
    with pytest.raises(ss.CapabilityError, match="has no value for a whole group"):
        ss.Sim(ss.Disease(S >> I @ 0.3 * I, recovery), n_agents=10).model.R0()
    with pytest.raises(ss.CapabilityError, match="native code lacks"):
        run(ss.Disease(I >> R @ ss.apply(jax.scipy.special.erf, I.time_in)))
