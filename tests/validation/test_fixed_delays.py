"""Fixed delays against delay differential equations, in sweeps and in long runs; and dates that no grid fits."""

import jax
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import starsim_jax as ss
from starsim_jax.program import held_steps

S, E, I, R = ss.states("S E I R")
N = 1e6


def by_steps(slopes, start, delay, stop, jump=0.0):
    """A delay differential equation on each day, by the method of steps. `jump` is added as the first delay ends."""
    pieces, y = [], np.array(start, float)
    for k in range(int(stop / delay) + 1):
        earlier = pieces[-1] if pieces else lambda t, y=y: 0 * y
        solution = solve_ivp(
            lambda t, y, earlier=earlier: slopes(y, earlier(t - delay)),
            (k * delay, (k + 1) * delay),
            y + np.multiply(jump, k == 1),
            "DOP853",
            dense_output=True,
            rtol=1e-10,
            atol=1e-10,
        )
        pieces.append(solution.sol)
        y = solution.y[:, -1]
    return np.array([pieces[int(t / delay + 1e-9)](t) for t in range(stop + 1)]).T


def sir(beta, delay, stop=70):
    def slopes(y, then):
        new = beta * y[0] * y[1] / N
        return [-new, new - beta * then[0] * then[1] / N]

    return by_steps(slopes, [N - 10, 10], delay, stop, jump=[0, -10])


@pytest.fixture(scope="module")
def fixed_sir():
    return ss.Sim(ss.Disease(S >> I @ 0.5 * I, I >> R @ ss.constant(3), init_n=10), total_pop=N, stop=70)


@pytest.mark.parametrize(("beta", "delay"), [(0.5, 3), (0.5, 3.33), (1, 2.37), (5, 3.33), (1.5, 1.21)])
def test_a_fixed_infectious_period_meets_the_tolerance_of_the_ode(fixed_sir, beta, delay):
    results, (susceptible, infectious) = fixed_sir.model(dict(beta=beta, dur=delay)), sir(beta, delay)
    assert np.asarray(results.I) == pytest.approx(infectious, abs=1e-4 * infectious.max())
    assert np.asarray(results.S) == pytest.approx(susceptible, abs=1e-4 * N)
    assert np.cumsum(results.I_to_R.values) == pytest.approx(np.asarray(results.R), abs=1e-9 * N)


def test_so_does_a_fixed_latent_period_that_another_exit_races():
    disease = ss.Disease(S >> E @ 1.0 * I, E >> I @ ss.constant(5), I >> R @ 0.25, E >> R @ 0.05, init_n=dict(I=10))
    model = ss.Sim(disease, total_pop=N, stop=100).model
    for beta, delay in [(3, 5), (1, 1.3)]:

        def slopes(y, then, beta=beta, delay=delay):
            new, onset = beta * y[0] * y[2] / N, beta * then[0] * then[2] / N * np.exp(-0.05 * delay)
            return [-new, new - onset - 0.05 * y[1], onset - 0.25 * y[2]]

        results, wanted = model(dict(beta=beta, dur=delay)), by_steps(slopes, [N - 10, 0, 10], delay, 100)
        for values, right in zip((results.S, results.E, results.I), wanted, strict=True):
            assert np.asarray(values) == pytest.approx(right, abs=1e-4 * right.max())


def test_the_gradient_in_a_fixed_delay_is_right_on_whole_steps_and_between_them(fixed_sir):
    slope = jax.jit(jax.grad(lambda delay: fixed_sir.model(dict(dur=delay)).I.values[20]))
    for delay in (3.0, 3.33):
        wanted = (sir(0.5, delay + 1e-4, 20) - sir(0.5, delay - 1e-4, 20))[1, -1] / 2e-4
        assert slope(delay) == pytest.approx(wanted, rel=5e-3)


def test_a_sweep_gets_a_conveyor_for_all_its_delays(fixed_sir):
    sweep = ss.parallel(fixed_sir, pars=dict(dur=[0.43, 3, 9.1], beta=[3.5, 0.5, 0.3]))
    for values, beta, delay in zip(sweep.results.I.values, sweep.pars["beta"], sweep.pars["dur"], strict=True):
        wanted = sir(beta, delay)[1]
        assert values == pytest.approx(wanted, abs=1e-3 * wanted.max())
    assert not fixed_sir.model(dict(dur=9.1)).ok, "the sim that was given is as it was"


def test_every_value_within_the_bounds_of_a_delay_runs():
    disease = ss.Disease(S >> I @ 0.1, I >> R @ ss.constant(ss.par(14, bounds=[1, 30], name="delay")))
    results = ss.Sim(disease, stop=5).model(dict(delay=1))
    assert results.I[-1] == pytest.approx(1e4 * (np.exp(-0.4) - np.exp(-0.5)), rel=1e-6)


@pytest.mark.parametrize("solver", ["ode", "binomial"])
def test_a_run_recorded_in_parts_is_the_same(solver, monkeypatch):
    def run(stop):
        infection = S >> I @ 0.5 * I
        cases = ss.outcome(0.5 * infection, delay=ss.gamma(shape=3, scale=2))
        disease = ss.Disease(infection=infection, recovery=I >> R @ ss.constant(3), cases=cases, init_n=50)
        model = ss.Sim(disease, dt=7, stop=stop, burn_in=3, solver=solver).model
        results = model()
        held = held_steps.steps_held(model.program.stepped, 6)
        return held, np.array([results.I.values, results.infection.values, results.cases.values])[:, :6]

    # Another stop makes another program, which is traced afresh.
    held, whole = run(35)
    monkeypatch.setattr(held_steps, "MOST_HELD", 1)
    assert held == 6 and (parts := run(42))[0] == 1
    assert parts[1] == pytest.approx(whole, rel=1e-8)


def test_fifty_years_of_a_short_delay_in_many_places_fit_in_memory():
    disease = ss.SEIR(beta=ss.perday(0.5), dur_exp=ss.constant(ss.days(3)), dur_inf=ss.days(5))
    places = dict(place={f"p{i}": 0.01 for i in range(100)})
    model = ss.Sim(disease, start=2000, stop=2050, stratify=places).model
    compiled = jax.jit(lambda model: model().I.values).lower(model).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 1e8


def test_a_delivery_and_a_power_of_the_count_beside_a_fixed_delay():
    """Nobody is in I as the first leave the conveyor. All who arrive by day 8 have an onset, and 50 a day a dose."""
    onset = E >> I @ ss.constant(2)
    disease = ss.Disease(arrival=S >> E @ 0.05, onset=onset, leaving=I >> R @ 1e-3 * I.n**0.5)
    dose = ss.Delivery(I >> R, when=ss.on(onset), capacity=50, name="dose")
    results = ss.Sim(disease, interventions=dose, stop=10).run().results
    assert np.sum(results.onset.values) == pytest.approx(-1e4 * np.expm1(-0.4), rel=1e-6)
    assert np.asarray(results.dose.reached)[4:] == pytest.approx(50, rel=1e-6)


def test_dates_that_no_grid_fits_keep_their_time_or_have_a_note():
    dates = np.arange(8) + np.sqrt([2, 3, 5, 6, 7, 10, 11, 13]) % 1
    seeds = ss.seed(1, when=dates)
    sim = ss.Sim(ss.SIR(beta=1.0, dur_inf=2, init_n=0), total_pop=1e12, interventions=seeds, stop=10).run()
    assert sim.results.I[-1] == pytest.approx(np.exp(0.5 * (10 - dates)).sum(), rel=5e-4)
    assert not any("moved by" in note for note in sim.notes)
    delayed = ss.SEIR(dur_exp=ss.constant(2), dur_inf=2)
    assert any("moved by up to" in note for note in ss.Sim(delayed, interventions=seeds, stop=10).init().notes)


def test_fetuses_are_born_within_a_week_of_the_delivery_at_a_step_of_a_year():
    pregnancy = ss.Pregnancy(300, fetal_agents=True)
    results = ss.Sim(pregnancy, n_agents=5000, start=2000, stop=2003, dt=1).run().results
    deliveries = np.asarray(results.delivery)
    waiting, weekly = np.cumsum(deliveries - results.births.values)[1:], deliveries[1:] / 52
    assert deliveries[1:].min() > 100 and (waiting >= 0).all() and (waiting <= weekly + 4 * np.sqrt(weekly)).all()


def test_code_reads_the_agents_clocks_in_a_run_with_inner_steps():
    class Clocks(ss.Intervention):
        def __init__(self):
            super().__init__()
            self.seen = []

        def step(self):
            self.seen.append((self.t, self.dt, float(np.max(self.sim.si.ill_for))))

    disease = ss.Disease(S >> I @ 0.0 * I, ill_for=I.time_in, init_prev=1.0, name="si")
    sim = ss.Sim(disease, interventions=Clocks(), n_agents=20, dt=7, stop=14, burn_in=3).run()
    assert np.array(sim.clocks.seen) == pytest.approx(np.array([(-3, 3, 0), (0, 7, 3), (7, 7, 10)]))


@pytest.mark.parametrize("date", [3, 3.1234])
def test_a_date_keeps_its_time_where_nobody_recovers(date):
    disease = ss.Disease(S >> I @ 0.5 * I, init_n=0)
    results = ss.Sim(disease, interventions=ss.seed(1, when=date), total_pop=1e12, dt=7, stop=14).run().results
    assert results.I[-1] == pytest.approx(np.exp(0.5 * (14 - date)), rel=0.5 * 7 / 2000)


def test_a_rate_never_reads_a_negative_count_after_a_fixed_delay():
    """Fewer than 500 are ever in C, so the limit on beds never binds."""
    S, I, H, C, R = ss.states("S I H C R")

    def in_care(discharge):
        disease = ss.Disease(S >> I @ 0.5 * I, I >> H @ 0.2, H >> C @ ss.constant(2), discharge, init_n=dict(I=100))
        return ss.Sim(disease, stop=8).run().results.C.values

    limited = in_care(C >> R @ 0.1 * ss.apply(lambda n: jax.numpy.minimum(1, 500 / n), C.n))
    np.testing.assert_allclose(limited, in_care(C >> R @ 0.1), rtol=1e-4)
    assert 200 < limited[-1] < 500
