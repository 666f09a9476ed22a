"""`dt` says only how often results are recorded: each feature at a day, at a week and in years, against a fine step.

Every model is written with units, and has dates and delays that fall between the time points of all those axes.
"""

import functools
from typing import NamedTuple

import jax
import numpy as np
import pytest
from scipy import integrate, special, stats

import starsim_jax as ss
from starsim_jax import days, perday

S, E, I, H, R = ss.states("S E I H R")
AGES = dict(age={0: 0.3, 15: 0.5, 65: 0.2})
PLACES = dict(place=dict(a=0.5, b=0.3, c=0.2))
LENGTH, EVERY, RUNS = 56, 14, 8
# Each axis, and its step in days.
AXES = {
    "fine": (dict(dt=1 / 16), 1 / 16),
    "day": (dict(dt=1), 1),
    "week": (dict(dt=7), 7),
    "years": (dict(unit="year", dt=days(EVERY)), EVERY),
}


class Case(NamedTuple):
    """A sim's arguments, the results to compare, and the largest error allowed, over each one's peak."""

    sim: dict
    compared: str
    tolerance: float = 2e-4


def sir(beta=0.3, **options):
    return ss.SIR(**dict(beta=perday(beta), dur_inf=days(8), init_prev=0.01) | options)


def groups_places_and_strains():
    strains = ss.Strains("a b", immunity=ss.immunity(due_to=R, protection=0.6))
    disease = ss.Disease(
        infection=S >> I @ perday(0.2) * ss.by(strain=[1.2, 1.6]) * ss.seasonal(1, 0.3) * I,
        recovery=ss.Transition(I, R, dur=ss.erlang(3, days(6))),
        strains=strains,
        init_prev=0.01,
    )
    closure = ss.modify(disease.rel_trans, multiply=0.5, when=ss.schedule(start=days(9.3), stop=days(23.9)))
    modules = [disease, ss.birth(rate=perday(0.002)), ss.death(rate=perday(0.002))]
    return Case(dict(modules=modules, stratify=AGES, aging=True, interventions=closure), "I infection R")


def fixed_delays_and_minimum_stays():
    disease = ss.Disease(
        infection=S >> E @ perday(0.8) * I,
        onset=E >> I @ ss.constant(days(2.3)),
        abortive=E >> S @ perday(0.03),
        exit=ss.Transition(I, {H: 0.3, R: None}, dur=ss.constant(days(3.1))),
        discharge=ss.Transition(H, R, rate=perday(0.3), min_stay=days(4.5)),
        init_prev=dict(E=0.002, I=0.001),
    )
    return Case(dict(modules=disease), "E I H onset abortive discharge", 1e-3)


def a_delay_shorter_than_a_day_and_one_longer_than_a_wave():
    disease = ss.Disease(
        infection=S >> E @ perday(1.5) * I,
        onset=E >> I @ ss.constant(days(0.75)),
        recovery=I >> R @ days(2),
        waning=R >> S @ ss.constant(days(20.4)),
        init_prev=0.001,
    )
    return Case(dict(modules=disease), "I R waning", 1e-3)


def exact_dwells():
    dwells = dict(dur_exp=ss.lognormal(mean=days(3), std=days(2)), dur_inf=ss.weibull(shape=1.5, scale=days(5)))
    disease = ss.SEIR(beta=perday(0.7), init_prev=0.001, **dwells)
    seeding = ss.seed(500, when=days(3.5))
    return Case(dict(modules=disease, interventions=seeding, solver=ss.solvers.ode(dwells="exact")), "E I", 1e-3)


def dated_rounds():
    interventions = [
        ss.vaccinate(ss.Vaccine(0.7), when=[days(10.25), days(12)], coverage=0.3, name="campaign"),
        ss.seed(2000, when=days(4.5)),
        ss.treat(ss.Treatment(0.5), when=ss.schedule(every=days(3), start=days(17)), coverage=0.4),
    ]
    births = ss.birth(n=5000, when=[days(3.3), days(19)])
    return Case(
        dict(modules=[sir(0.4, init_prev=0), births], interventions=interventions), "I S campaign.reached births"
    )


def a_register():
    moves = {"day": [2, 2, 10.5], "from": ["a", "b", "c"], "to": ["b", "c", "a"], "n": [20_000, 30_000, 10_000]}
    disease = sir(init_prev=ss.by(place=[0.04, 0, 0]))
    return Case(dict(modules=disease, networks=ss.geo.register(moves), stratify=PLACES), "I infection")


def vectors():
    Sm, Em, Im = ss.states("Sm Em Im", people=False)
    disease = ss.Disease(
        infection=S >> I @ perday(0.1) * Im.n / (S | I).n,
        recovery=I >> S @ perday(0.05),
        emergence=ss.outside >> Sm @ perday(4e4),
        bite=Sm >> Em @ perday(0.2) * I,
        incubation=Em >> Im @ ss.constant(days(5)),
        **{f"death_{each.name}": each >> ss.dead @ perday(0.1) for each in (Sm, Em, Im)},
        init_prev=0.05,
        init_n=dict(Sm=4e5, Em=1e4),
    )
    return Case(dict(modules=disease), "I Em Im bite")


def a_burn_in():
    return Case(dict(modules=sir(), burn_in=days(9.5)), "I infection")


def outcomes():
    beta = perday(2.0) * ss.timeseries([days(0), days(3.4)], [1, 0.3], step=True)
    infection = S >> I @ beta * I
    weekly = ss.timeseries([days(x) for x in range(LENGTH)], [1, 1, 1, 1, 1, 0.6, 0.4] * 8, step=True)
    disease = ss.Disease(
        infection=infection,
        recovery=I >> R @ days(5),
        cases=ss.outcome(infection, delay=ss.lognormal(mean=days(9), std=days(0.5)), scale=weekly),
        late=ss.outcome(infection, delay=days(8.3)),
        beds=ss.outcome(0.1 * infection, delay=days(3), dur=ss.gamma(shape=0.8, scale=days(9))),
        weighted=weekly * infection,
        init_n=100,
    )
    return Case(dict(modules=disease), "cases late beds weighted")


def births_after_an_event():
    calving = S >> R @ perday(0.02)
    disease = ss.Disease(calving=calving, births=ss.birth(when=calving, n=2))
    return Case(dict(modules=disease), "S births", 2e-3)


def routine_deliveries_and_capacities():
    disease = sir(0.4)
    rollout = ss.schedule(start=days(2.5), stop=days(30))
    interventions = [
        ss.vaccinate(ss.Vaccine(0.8), when=rollout, coverage=0.6, capacity=ss.freqperday(3000), name="rollout"),
        ss.treat(ss.Treatment(0.9), when=ss.on(disease.infection), coverage=0.2, name="treatment"),
    ]
    return Case(dict(modules=disease, interventions=interventions), "I rollout.reached treatment.reached", 5e-3)


def joint_diseases_and_migration():
    flu, cold = sir(name="flu", init_prev=ss.by(place=[0.02, 0, 0])), ss.SIS(perday(0.25), days(10), name="cold")
    matrix = np.array([[0, 0.02, 0.01], [0.01, 0, 0], [0.03, 0.01, 0]])
    mobility = ss.geo.Mobility(perday(matrix), kind="migrate")
    interventions = [
        ss.modify(flu.rel_sus, multiply=3, who=cold.I),
        ss.treat(ss.Treatment(0.5), when=days(10), disease=cold),
    ]
    return Case(
        dict(modules=[flu, cold], networks=mobility, stratify=PLACES, interventions=interventions), "flu.I cold.I"
    )


CASES = [
    groups_places_and_strains,
    fixed_delays_and_minimum_stays,
    a_delay_shorter_than_a_day_and_one_longer_than_a_wave,
    exact_dwells,
    dated_rounds,
    a_register,
    vectors,
    a_burn_in,
    outcomes,
    births_after_an_event,
    routine_deliveries_and_capacities,
    joint_diseases_and_migration,
]


def sim_of(make, axis, **changes):
    return ss.Sim(**make().sim | AXES[axis][0] | dict(total_pop=200_000, stop=days(LENGTH)) | changes)


def read(results, name, axis):
    """A state, or a flow's running total, every fortnight."""
    series = jax.device_get(results)[name]
    values = np.cumsum(series.values, -1) if series.kind == "flow" else np.asarray(series.values)
    return values[..., :: round(EVERY / AXES[axis][1])]


@functools.cache
def at_a_fine_step(make):
    return jax.device_get(sim_of(make, "fine").run().results)


def peak(results, name):
    series = results[name]
    return np.sum(series.values) if series.kind == "flow" else np.max(series.values)


@pytest.mark.parametrize("axis", ["day", "week", "years"])
@pytest.mark.parametrize("make", CASES, ids=lambda make: make.__name__)
def test_the_ode_gives_the_same_at_any_step(make, axis):
    case, fine, results = make(), at_a_fine_step(make), sim_of(make, axis).run().results
    errors = {
        name: float(abs(read(results, name, axis) - read(fine, name, "fine")).max() / peak(fine, name))
        for name in case.compared.split()
    }
    assert max(errors.values()) < case.tolerance, errors


@pytest.mark.parametrize("solver", ["binomial", "tau", "gillespie", "abm"])
@pytest.mark.parametrize(
    "make", [fixed_delays_and_minimum_stays, dated_rounds, a_register, vectors, a_burn_in], ids=lambda x: x.__name__
)
def test_random_solvers_at_a_week_agree_with_the_ode_at_a_fine_step(make, solver):
    """The mean is within four of its standard errors, and 1% of the peak."""
    model, fine = sim_of(make, "week", solver=solver).model, at_a_fine_step(make)
    runs = [jax.device_get(model(key=key)) for key in range(RUNS)]
    for name in make().compared.split():
        values = np.array([read(results, name, "week") for results in runs])
        allowed = 4 * values.std(0, ddof=1) / np.sqrt(RUNS) + 0.01 * peak(fine, name)
        error = abs(values.mean(0) - read(fine, name, "fine"))
        assert (error <= allowed).all(), name


@pytest.mark.parametrize("dt", [1, 7, 28])
def test_until_stops_a_run_on_the_same_day_at_any_step(dt):
    """Cases in a branching SIR are 10 + 15 * (exp(0.2 t) - 1), which passes 1,000 on day 21.02."""
    sim = ss.Sim(ss.SIR(beta=0.3, init_n=10), branching=True, until=1000, dt=dt, stop=56).run()
    assert sim.branching.stopped_at == pytest.approx(22)
    assert sim.branching.size == pytest.approx(10 + 15 * np.expm1(0.2 * 22), rel=1e-4)


def test_a_step_of_a_year_with_an_epidemic_of_weeks():
    disease = ss.SEIR(beta=perday(0.5), dur_exp=ss.constant(days(4)), dur_inf=days(5), init_n=0)
    campaign = ss.vaccinate(ss.Vaccine(0.9), when="2021-03-27", coverage=0.4)
    sim = ss.Sim(disease, interventions=[ss.seed(20, when="2021-02-03"), campaign], start=2020, stop=2022)
    daily = sim.new(start="2020-01-01", stop="2022-01-01").run().results
    assert np.asarray(sim.run().results.infection) == pytest.approx(
        [0, 0, float(daily.infection.values.sum())], rel=2e-3
    )


def test_noise_is_drawn_once_in_a_declared_step():
    """The events in a week are the draw times their mean, so their variance is that of the draw, std^2 / 7."""
    disease = ss.Disease(arrival=ss.outside >> S @ 1e6 * ss.noise(0.5), onset=S >> R @ ss.constant(2))
    results = ss.Sim(disease, dt=7, stop=7 * 800, solver="binomial").run().results
    assert results.program.stepped.timeline.inner > 1
    assert np.var(results.arrival.values[1:] / 7e6) == pytest.approx(0.25 / 7, rel=4 * np.sqrt(2.2 / 800))


def test_the_filter_gives_the_exact_likelihood_of_a_run_with_inner_steps():
    """Half of 12 people are moved on day 3, after a burn-in of 2 days, and each then leaves at a rate of 0.1."""
    disease = ss.Disease(S >> I @ 0.0, leaving=I >> R @ ss.par(0.1, name="rate"), onset=S >> E @ 0.05)
    interventions = ss.Delivery(S >> I, when=3, coverage=0.5)
    data = dict(day=[7, 14], leaving=[2, 2])
    sim = ss.Sim(disease, interventions=interventions, total_pop=12, dt=7, burn_in=2, data=data, solver="gillespie")

    def exact(rate):
        first, second = np.exp(-0.25) / 2 * -np.diff(np.exp(-rate * np.array([0, 4, 11])))
        return stats.multinomial.logpmf([2, 2, 8], 12, [first, second, 1 - first - second])

    particle_filter = ss.fit.ParticleFilter(sim, likelihood=ss.exact, particles=4000)
    value, slopes = jax.value_and_grad(particle_filter)({"rate": 0.05}, key=0)
    assert value == pytest.approx(exact(0.05), abs=0.25)
    assert slopes["rate"] == pytest.approx((exact(0.0501) - exact(0.0499)) / 2e-4, rel=0.2)


class Counter(ss.Intervention):
    def __init__(self):
        super().__init__()
        self.times = []

    def step(self):
        self.times.append(self.t)


@pytest.mark.parametrize("solver", ["ode", "abm"])
def test_code_is_called_at_declared_time_points(solver):
    interventions = [ss.seed(50, when=10), Counter()]
    sim = ss.Sim(ss.SIR(init_n=0), interventions=interventions, dt=7, stop=21, burn_in=3, solver=solver)
    paused = sim.new().run(until=8).run()
    assert paused.counter.times == [-3, 0, 7, 14] and paused.results.I[1] == 0 < paused.results.I[2]
    whole = sim.new(interventions=interventions[0]).run().results
    assert np.asarray(paused.results.I) == pytest.approx(np.asarray(whole.I), rel=1e-4)


def test_agents_log_modes_and_updates_go_by_the_declared_step():
    W = ss.State("W", people=False)
    disease = ss.Disease(S >> I @ 0.2 * I, I >> R @ 0.1, W, doubling=ss.update(W, 2 * W.n), init_n=dict(I=20, W=1))
    sim = ss.Sim(disease, interventions=ss.seed(5, when=10), dt=7, stop=28, analyzers="infection_log").run()
    log = sim.infection_log.to_df()
    assert np.asarray(sim.results.W).tolist() == [1, 2, 4, 8, 16] and len(sim.results.modes()) == 4
    by_week = log[log.source.notna()].groupby("t").size().to_dict()
    assert by_week == dict(zip([7, 14, 21, 28], np.asarray(sim.results.S_to_I)[1:], strict=True))


@pytest.mark.parametrize("dt", [1, 7])
def test_a_delayed_outcome_follows_a_rate_that_jumps_within_a_step(dt):
    arrival, jump = ss.outside >> S @ ss.timeseries([0, 3.37], [0, 100], step=True), 3.37
    laws = dict(narrow=(50, 0.1), steep=(0.5, 6))
    delays = {name: ss.outcome(arrival, delay=ss.gamma(shape=a, scale=b)) for name, (a, b) in laws.items()}
    results = ss.Sim(ss.Disease(arrival=arrival, **delays), dt=dt, stop=21).run().results
    since = np.maximum(np.asarray(results.t) - jump, 0)
    for name, (shape, scale) in laws.items():
        so_far = since * stats.gamma.cdf(since, shape, scale=scale)
        so_far -= shape * scale * stats.gamma.cdf(since, shape + 1, scale=scale)
        assert np.asarray(results[name])[1:] == pytest.approx(100 * np.diff(so_far), abs=1e-4 * 100 * dt)


def test_a_delayed_outcome_of_a_fast_epidemic_at_a_coarse_step():
    infection = S >> I @ 5 * I
    cases = ss.outcome(infection, delay=ss.lognormal(mean=6, std=3))
    disease = ss.Disease(infection=infection, recovery=I >> R @ 0.1, cases=cases, init_n=10)
    results = ss.Sim(disease, dt=7, stop=28).run().results
    law = stats.lognorm(np.sqrt(np.log(1.25)), scale=6 / np.sqrt(1.25))

    def slopes(t, y):
        new = 5 * y[0] * y[1] / 1e4
        return [-new, new - 0.1 * y[1], *(new * law.cdf(np.asarray(results.t) - t))]

    wanted = np.diff(integrate.solve_ivp(slopes, (0, 28), [9990, 10, *[0] * 5], rtol=1e-8, atol=1e-8).y[2:, -1])
    assert np.asarray(results.cases)[1:] == pytest.approx(wanted, abs=1e-4 * wanted.max())


def test_a_fixed_delay_that_is_traced_as_the_sim_is_built_gets_inner_steps_too():
    def infected(delay):
        disease = ss.Disease(S >> I @ 0.5 * I, I >> R @ ss.constant(delay), init_n=1)
        return ss.Sim(disease, total_pop=1e14, stop=7, dt=7).model().I.values[-1]

    assert jax.jit(infected)(3.0) == pytest.approx(float(infected(3.0)), rel=2e-3)


@pytest.mark.parametrize("dt", [1, 7])
def test_the_clocks_of_agents_do_not_depend_on_the_step(dt):
    """Arrivals at a rate of 0.2 leave at 0.1 times the time since: a Rayleigh stay."""
    arrival = S >> I @ 0.2
    disease = ss.Disease(arrival=arrival, leaving=I >> R @ 0.1 * I.time_in, recent=arrival.since < 3)
    results = ss.Sim(disease, n_agents=100_000, dt=dt, stop=7).run().results
    staying = integrate.quad(lambda t: 0.2 * np.exp(-0.2 * t - 0.05 * (7 - t) ** 2), 0, 7)[0]
    shares = np.array([results.I[-1], results.recent[-1]]) / 1e5
    assert shares == pytest.approx([staying, np.exp(-0.8) - np.exp(-1.4)], abs=4 * np.sqrt(0.25 / 1e5))


def test_the_binomial_grows_as_a_fixed_infectious_period_does_when_that_is_swept():
    """The growth rate r solves 1 = beta * (1 - exp(-r * delay)) / r. A million seeds leave little to chance."""
    disease = ss.Disease(S >> I @ 0.5 * I, I >> R @ ss.constant(3), init_n=1e6)
    model = ss.Sim(disease, total_pop=1e15, stop=21, dt=7, solver="binomial").model
    for beta, delay in [(0.4, 3.0), (0.8, 1.5), (0.6, 2.1)]:
        infectious = model(dict(beta=beta, dur=delay)).I.values
        wanted = beta + special.lambertw(-beta * delay * np.exp(-beta * delay)).real / delay
        assert np.log(infectious[3] / infectious[2]) / 7 == pytest.approx(wanted, rel=0.01)


@pytest.mark.parametrize("dt", [7, 1, 0.25])
def test_until_stops_at_the_first_check_after_its_count_is_passed(dt):
    """The count passes 1,000 on day 9.21, and nobody recovers. The run up to the stop is the same at any `dt`."""
    S, I = ss.states("S I")
    disease = ss.Disease(S >> I @ 0.5 * I, init_n=10)
    sim = ss.Sim(disease, total_pop=1e12, until=I.n > 1000, stop=14, dt=dt, branching=True, solver="ode").run()
    gap = min(dt, 1)
    assert sim.branching.stopped_at == pytest.approx(gap * np.ceil(np.log(100) / 0.5 / gap))
    right = 10 * np.exp(0.5 * np.minimum(np.arange(0, 14 + dt / 2, dt), sim.branching.stopped_at))
    np.testing.assert_allclose(sim.results.I.values, right, rtol=1e-4)
