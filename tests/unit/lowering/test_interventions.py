"""Modifiers and deliveries, against equations written out by hand and closed forms."""

import exact
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.integrate import solve_ivp

import starsim_jax as ss

AGES = dict(age={0: 3000, 15: 5000, 65: 2000})
S, I, R = ss.states("S I R")


def solved(slopes, start, stop):
    return solve_ivp(slopes, (0, stop), start, t_eval=range(stop + 1), rtol=1e-10, atol=1e-10, max_step=0.25).y


def test_modifiers_by_time_group_state_and_network():
    home, school, sizes = (
        np.full((3, 3), 1.0),
        np.array([[6, 1, 0], [0.6, 1, 0], [0, 0, 0.0]]),
        np.array([3e3, 5e3, 2e3]),
    )
    disease = ss.SIR(beta=0.05, dur_inf=ss.weeks(1))
    interventions = [
        ss.modify(disease.pars.beta, multiply=0.5, when=ss.schedule(start="2020-01-21")),
        ss.modify(disease.pars.beta, set=0.08, when=ss.schedule(start=15.5, stop=30)),
        ss.modify(disease.infection, multiply=0.2, who=ss.person.age < 15, network="school", when=ss.schedule(stop=10)),
        ss.modify(disease.pars.dur_inf, add=1, who=dict(age=65)),
        ss.modify(disease.recovery, add=ss.perweek(0.7), when=lambda t: t > 40),
        ss.modify("rel_trans", multiply=0.6, who=disease.I & (ss.person.age >= 15)),
    ]
    networks = [ss.contacts(age=home, name="home"), ss.contacts(age=school, name="school")]
    sim = ss.Sim(disease, networks, stratify=AGES, interventions=interventions, start="2020-01-01", stop=60).run()

    def slopes(t, y):
        s, i = y.reshape(2, 3)
        closed, beta = (
            np.array([0.2 if t < 10 else 1, 1, 1]),
            (0.08 if 15.5 <= t < 30 else 0.05) * (0.5 if t >= 20 else 1),
        )
        new = beta * s * ((home + school * np.outer(closed, closed)) @ (i * [1, 0.6, 0.6] / sizes))
        return np.concatenate([-new, new - i / [7, 7, 14] - 0.1 * (t > 40) * i])

    wanted = solved(slopes, np.concatenate([0.99 * sizes, 0.01 * sizes]), 60)[3:].T
    assert sim.results.I.by("age").values == pytest.approx(wanted, rel=1e-4)
    assert sim.model.R0() == pytest.approx(sim.new(interventions=None).model.R0())


def test_a_declared_R0_holds_before_any_modifier_and_Rt_includes_them():
    disease = ss.Disease(S >> I @ I, I >> R @ 0.2, R0=3, init_n=10)
    lockdown = ss.modify(disease.S_to_I, multiply=0.1, when=ss.trigger(I, on=500, off=100), name="lockdown")
    vaccine = ss.vaccinate(ss.Vaccine(0.5), when=0, coverage=0.4)
    results = ss.Sim(disease, interventions=[lockdown, vaccine], stop=80).run().results
    infectious, is_on = np.asarray(results.I), [False]
    for count in infectious:
        is_on.append(count >= 100 if is_on[-1] else count > 500)
    assert (np.asarray(results.lockdown.active) == is_on[1:]).all() and np.abs(np.diff(is_on)).sum() >= 3
    exposed = results.S.by("vaccine").values @ np.array([1, 0.5]) / 1e4
    assert np.asarray(results.Rt) == pytest.approx(3 * exposed * np.where(is_on[1:], 0.1, 1))
    assert np.diff(np.log(infectious))[1:] == pytest.approx(0.2 * (np.asarray(results.Rt)[1:-1] - 1), abs=0.015)


def test_diseases_that_modify_each_other_are_the_product_of_their_states():
    first, second = (
        ss.SIS(0.3, ss.erlang(2, 8), name="first"),
        ss.SIS(0.1, ss.erlang(2, 20), name="second", p_death=0.2),
    )
    interventions = [
        ss.modify(first.rel_sus, multiply=2, who=second.I),
        ss.modify(second.rel_trans, multiply=3, who=first.I),
    ]
    results = ss.Sim([first, second], interventions=interventions, total_pop=1, stop=60).run().results

    def slopes(_, y):
        """By each disease's susceptible and two stages."""
        y, change = y.reshape(3, 3), np.zeros((3, 3))
        caught = 0.3 * y[1:].sum() / y.sum() * y[0] * [1, 2, 2]
        change += [y[2] / 4 - caught, caught - y[1] / 4, (y[1] - y[2]) / 4]
        caught = 0.1 * (y[:, 1:].sum(1) @ [1, 3, 3]) / y.sum() * y[:, 0]
        change += np.transpose([0.08 * y[:, 2] - caught, caught - y[:, 1] / 10, (y[:, 1] - y[:, 2]) / 10])
        return change.ravel()

    wanted = solved(slopes, np.outer([0.99, 0.01, 0], [0.99, 0.01, 0]).ravel(), 60).reshape(3, 3, -1)
    assert np.asarray(results.first.I.select(second="I")) == pytest.approx(wanted[1:, 1:].sum((0, 1)), rel=2e-4)
    assert np.asarray(results.second.S) == pytest.approx(wanted[:, 0].sum(0), rel=2e-4)


def test_an_all_or_nothing_vaccine_stops_spread_at_the_critical_coverage():
    vaccine = ss.vaccinate(ss.Vaccine(efficacy=0.8, leaky=False), when=0, coverage=0.5)
    model = ss.Sim(ss.SIR(beta=0.25, dur_inf=10, init_prev=1e-9), interventions=vaccine, stop=50).model

    def growth(coverage):
        return jnp.log(model({"coverage": coverage}).I.values[-1] / 1e-5) / 50

    critical = (1 - 1 / 2.5) / 0.8
    assert growth(critical) == pytest.approx(0, abs=1e-8)
    assert growth(critical - 0.01) > 0 > growth(critical + 0.01)
    assert [jax.grad(growth)(x) for x in (0.0, critical, 1.0)] == pytest.approx([-0.25 * 0.8] * 3, rel=1e-3)


def test_a_leaky_vaccine_wanes_and_is_given_only_to_those_without_it():
    rounds = ss.vaccinate(ss.Vaccine(0.75, waning=ss.weeks(2)), when=ss.schedule(every=10, stop=20), coverage=0.5)
    results = ss.Sim(ss.Disease(S >> I @ 0.02), interventions=rounds, total_pop=1, stop=20).run().results
    holding = 0.5 * np.exp(-10 / 14)
    assert np.asarray(results.vaccinate.reached)[[1, 11]] == pytest.approx([0.5, 0.5 * (1 - holding)], rel=1e-5)
    assert np.count_nonzero(results.vaccinate.reached.values) == 2


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["ode", "binomial", "tau", "gillespie", "abm"])
def test_doses_never_pass_capacity_and_go_by_priority(solver):
    limit = ss.capacity(ss.timeseries([0, 5], [333.4, 700], step=True), priority=[dict(age=65), ss.person.age < 15])
    rollout = ss.vaccinate(ss.Vaccine(0.9), coverage=0.8, capacity=limit, when=ss.schedule(start=1))
    doses = ss.Sim(ss.SIR(), stratify=AGES, interventions=rollout, stop=20, solver=solver).run().results.reached
    allowed, by_age = np.cumsum([0, 0, *[333.4] * 4, *[700] * 15]), np.asarray(doses.by("age").cum())
    assert (by_age.sum(1) <= allowed + 1e-9).all() and (by_age.sum(1)[:14] > allowed[:14] - 1).all()
    assert by_age[-1] == pytest.approx([2400, 4000, 1600], abs=1e-6 if solver == "ode" else 4 * np.sqrt(800))
    assert by_age[by_age[:, 0] > 0, 2].min() == by_age[-1, 2] and by_age[by_age[:, 1] > 0, 0].min() == by_age[-1, 0]


def test_routine_delivery_asks_each_person_once_as_they_become_eligible():
    disease = ss.Disease(onset=S >> I @ 0.05, recovery=I >> R @ 1e-9)
    treatment = ss.treat(ss.Treatment(cure=I >> R, efficacy=0.5), coverage=0.6)
    results = ss.Sim(disease, interventions=treatment, total_pop=1, stop=400).run().results
    assert [results[name].values.sum() for name in ("reached", "cured")] == pytest.approx([0.6, 0.3], rel=1e-5)


def test_a_test_sets_off_a_treatment_and_is_remembered():
    class Screening(ss.screen):
        product = ss.Diagnostic(sensitivity=0.8, specificity=0.9)
        when = ss.schedule(at=[0, 1])

        def coverage(self, sim):
            return 0.5 * (sim.people.age > 15)

    disease, screening = ss.SIS(beta=0, dur_inf=1e9, init_prev=0.2), Screening()
    treatment = ss.treat(ss.Treatment(cure=0.75), when=ss.on(screening.positive), who=~screening.negative.ever)
    results = ss.Sim(disease, stratify=AGES, interventions=[treatment, screening], stop=3).run().results
    found, mistaken = 1400 * 0.5 * 0.8, 5600 * 0.5 * 0.1
    assert results.screening.positive.values[1] == results.treat.reached.values[1] == pytest.approx(found + mistaken)
    still_trusted = 1400 - 0.75 * found - 1400 * 0.5 * 0.2
    assert np.asarray(results.cured) == pytest.approx([0, 0.75 * found, 0.75 * 0.4 * still_trusted, 0])
    assert results.I.values[-1] == pytest.approx(2000 - np.sum(np.asarray(results.cured)))


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["gillespie", "abm"])
def test_seeds_are_whole_people_and_scenarios_share_their_luck_until_they_differ(solver):
    base = ss.Sim(ss.SIR(), stratify=AGES, stop=30, solver=solver)
    later = [ss.seed(5, when=20, who=dict(age=65)), ss.vaccinate(ss.Vaccine(0.9), when=20, coverage=0.9)]
    runs = ss.parallel(dict(base=base, later=base.new(interventions=later)), n_runs=4)
    difference = runs.diff().results.I.by("age").values
    assert not difference[:, :21].any() and (difference[:, -1] < 0).all()
    assert (runs["later"].results.seed.reached.by("age").cum().values[:, -1] == np.array([0, 0, 5])).all()


@pytest.mark.slow
def test_gradients_in_coverage_efficacy_capacity_and_a_modifiers_size_and_dates():
    disease = ss.SEIR(beta=0.4, dur_exp=ss.constant(3))
    window = ss.schedule(start=ss.par(10.3, name="start"), stop=ss.par(ss.weeks(4.1), name="stop"))
    interventions = [
        ss.modify(disease.pars.beta, multiply=0.5, when=window),
        ss.vaccinate(ss.Vaccine(0.7, waning=50), coverage=0.45, capacity=130),
    ]
    model = ss.Sim(disease, interventions=interventions, stop=60).model
    names = ("coverage", "efficacy", "capacity", "waning", "multiply", "start", "stop")
    start = {name: value for full, value in model.pars.items() if (name := full.partition(".")[2]) in names}
    cases = jax.jit(lambda pars: model(pars).infection.values.sum())
    for name, slope in jax.jit(jax.grad(cases))(start).items():
        step = 1e-5 * start[name]
        ends = [cases(start | {name: start[name] + side * step}) for side in (1, -1)]
        assert slope != 0 and slope == pytest.approx(float((ends[0] - ends[1]) / (2 * step)), rel=1e-4), name


def test_optax_finds_the_best_date_for_a_lockdown():
    disease, date = ss.SIR(beta=0.3, init_prev=0.001), ss.par(20.0, name="date")
    lockdown = ss.modify(disease.pars.beta, multiply=0.3, when=ss.schedule(start=date, stop=date + 20))
    model = ss.Sim(disease, interventions=lockdown, stop=400, dt=5).model
    loss, optimiser = jax.jit(jax.value_and_grad(lambda date: model({"date": date}).R.values[-1])), optax.adam(0.5)
    best, state = 20.0, optimiser.init(20.0)
    for _ in range(150):
        update, state = optimiser.update(loss(jnp.asarray(best))[1], state)
        best += update
    grid = np.arange(20, 60, 0.25)
    assert best == pytest.approx(grid[np.argmin([loss(jnp.asarray(x))[0] for x in grid])], abs=0.3)


def test_the_expectation_of_a_random_run_has_a_gradient_in_coverage_and_efficacy():
    """Each of 20 people is infected in one step with the chance 1 - exp(-hazard), or less if vaccinated."""
    vaccine = ss.vaccinate(ss.Vaccine(0.6, leaky=False), when=0, coverage=0.5)
    disease = ss.Disease(S >> I @ 0.7 * I, init_n=20)
    model = ss.Sim(disease, interventions=vaccine, total_pop=40, stop=1, solver=ss.solvers.binomial(substeps=1)).model

    def mean(pars, key):
        return ss.expectation(model, lambda results: results.I.values[-1], pars, key=key, n_runs=2000)

    keys = jax.random.split(jax.random.key(0), 12)
    slopes = jax.jit(lambda keys: jax.lax.map(lambda x: jax.grad(mean)(dict(coverage=0.5, efficacy=0.6), x), keys))(
        keys
    )
    assert exact.is_within(slopes["coverage"], 20 * np.expm1(-0.35) * 0.6)
    assert exact.is_within(slopes["efficacy"], 20 * np.expm1(-0.35) * 0.5)


def test_a_trigger_has_no_silent_gradient():
    disease = ss.SIR()
    sim = ss.Sim(disease, interventions=ss.modify("beta", multiply=0.5, when=ss.trigger(disease.infection, on=100)))
    with pytest.raises(ss.CapabilityError, match=r"Give dates in place of ss\.trigger"):
        sim.gradient("I", pars="beta")
    results = sim.run().results
    assert (np.asarray(results.active) == np.maximum.accumulate(results.infection.values > 100)).all()


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["ode", "abm"])
def test_a_delivery_reads_its_values_at_its_own_time_and_its_span_pro_rata(solver):
    rising = ss.timeseries([0, 7, 14], [0, 0, 1])
    interventions = [
        ss.screen(ss.Diagnostic(), when=[7, 14], coverage=rising),
        ss.screen(ss.Diagnostic(), when=lambda t: t == 21, name="once"),
        ss.vaccinate(ss.Vaccine(), when=ss.schedule(start=10, stop=20), capacity=100),
        ss.vaccinate(ss.Vaccine(), when=ss.schedule(every=7), capacity=15, name="rounds"),
    ]
    sim = ss.Sim(ss.SIR(), interventions=interventions, stop=28, dt=7, solver=solver, n_agents=1000, total_pop=1e4)
    results = sim.run().results
    assert np.asarray(results.screen.reached) == pytest.approx([0, 0, 0, 1e4, 0])
    assert np.asarray(results.once.reached) == pytest.approx([0, 0, 0, 0, 1e4])
    assert np.asarray(results.vaccinate.reached) == pytest.approx([0, 0, 400, 600, 0])
    assert results.rounds.reached.values.sum() == pytest.approx(60)


@pytest.mark.slow
def test_diseases_that_share_their_states_are_told_apart_by_name():
    class Flu(ss.Disease):
        infection, recovery = S >> I @ 0.3 * I, I >> R @ 0.1

    def final_sizes(a, b, *interventions):
        results = ss.Sim([a, b], interventions=list(interventions), stop=60).run().results
        return [float(results[name].R.values[-1]) for name in "ab"]

    shared = [Flu(name=name, init_n=seeds) for name, seeds in (("a", 10), ("b", 100))]
    a, b = (ss.SIR(name=name, init_n=seeds) for name, seeds in (("a", 10), ("b", 100)))
    wanted = final_sizes(a, b, ss.modify(b.recovery, multiply=2, who=a.R, when=a.I.n > 50))
    named = ss.modify("b.recovery", multiply=2, who=lambda sim: sim.a.R, when=lambda sim: sim.a.I.n > 50)
    assert final_sizes(*shared, named) == pytest.approx(wanted)
    with pytest.raises(ValueError, match="reads the state R, which a and b share"):
        final_sizes(*shared, ss.modify("b.recovery", multiply=2, who=shared[0].R))
    with pytest.raises(ValueError, match="is in several diseases"):
        final_sizes(*shared, ss.modify(shared[1].recovery, multiply=2))
