"""The ODE's contract: every series within 1e-4 of its own peak, against SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import assert_within_contract, per_step, sir, solve
from scipy import stats

import starsim_jax as ss

S, E, I, R = ss.states("S E I R")
BETAS = [0.05, 0.12, 0.3, 0.7, 2.0, 6.0, 20.0]


def sir_with(beta, **options):
    return ss.Sim(ss.Disease(infection=S >> I @ beta * I, recovery=I >> R @ 0.1, init_n=100), **options)


@pytest.mark.parametrize("dt", [1, 7])
@pytest.mark.parametrize("total, seeds", [(1e4, 100), (1e8, 1)])
def test_sir_swept_far_from_its_declared_beta(dt, total, seeds):
    model = ss.Sim(ss.SIR(init_n=seeds), total_pop=total, stop=364, dt=dt).model
    results = jax.vmap(lambda beta: model({"beta": beta}))(jnp.array(BETAS))
    assert results.ok.all()
    for run, beta in enumerate(BETAS):
        s, i, r = sir(beta, 0.1, results.t[0], total, seeds)
        for name, expected in {"S": s, "I": i, "R": r, "recovery": per_step(r), "infection": per_step(i + r)}.items():
            assert_within_contract(results[name].values[run], expected)


@pytest.mark.parametrize("dt", [1, 7])
def test_seir_with_erlang_stages_that_start_empty(dt):
    seir = ss.SEIR(dur_exp=ss.erlang(8, 4), dur_inf=ss.gamma(shape=3, scale=2), init_n=10)
    model = ss.Sim(seir, total_pop=1e6, stop=210, dt=dt).model
    for beta in BETAS:

        def slope(t, y, beta=beta):
            flows = np.concatenate([[beta * y[0] * y[9:12].sum() / 1e6], 2 * y[1:9], 0.5 * y[9:12]])
            return np.append(0, flows) - np.append(flows, 0)

        results = model({"beta": beta})
        y = solve(slope, (1e6 - 10) * np.eye(13)[0] + 10 * np.eye(13)[9], results.t)
        assert_within_contract(results.seir.E, y[:, 1:9].sum(1))
        assert_within_contract(results.seir.I, y[:, 9:12].sum(1))
        assert_within_contract(results.seir.onset, per_step(y[:, 9:].sum(1)))


@pytest.mark.parametrize("dt", [1, 7])
def test_flows_inside_long_steps_over_many_random_epidemics(dt):
    """Slow epidemics take the longest steps, so their flows lean hardest on the interpolant."""
    rng, count = np.random.default_rng(0), 400
    beta, dur, seeded = np.exp(rng.uniform(np.log([0.05, 3, 1e-7]), np.log([1, 30, 0.1]), (count, 3))).T
    results = jax.vmap(ss.Sim(ss.SIR(), stop=364, dt=dt).model)({"beta": beta, "dur_inf": dur, "init_prev": seeded})

    def slope(t, y):
        infected, recovered = y.reshape(2, count)
        return beta * (1 - seeded - infected) * (seeded + infected - recovered), (seeded + infected - recovered) / dur

    totals = 1e4 * solve(slope, np.zeros(2 * count), results.t[0], atol=1e-19)
    assert_within_contract(results.sir.infection.values.T, per_step(totals[:, :count]))
    assert_within_contract(results.sir.recovery.values.T, per_step(totals[:, count:]))


@pytest.mark.parametrize("beta", [0.05, 0.3, 20.0])
def test_sis_is_the_logistic_curve(beta):
    results = ss.Sim(ss.SIS(), stop=365).model({"beta": beta})
    growth, t = beta - 0.1, np.asarray(results.t)
    level = 1e4 * growth / beta
    assert_within_contract(results.sis.I, level / (1 + (level / 100 - 1) * np.exp(-growth * t)))


@pytest.mark.parametrize("days", [1, 7])
@pytest.mark.parametrize("amplitude", [0.2, 0.3])
def test_seasonal_measles_through_its_troughs(days, amplitude):
    beta, mu, sigma, gamma = 1240.0, 0.02, 365 / 8, 73.0
    measles = ss.Disease(
        infection=S >> E @ ss.seasonal(beta, amplitude) * I,
        onset=E >> I @ sigma,
        recovery=I >> R @ gamma,
        init=dict(E=1e-3, I=1e-3, R=0.938),
    )
    sim = ss.Sim([measles, ss.birth(rate=mu), ss.death(rate=mu)], total_pop=1e6, unit="year", stop=15, dt=ss.days(days))
    results = sim.run().results

    def slope(t, logs):
        s, e, i = np.exp(logs)
        force = beta * (1 + amplitude * np.cos(2 * np.pi * t)) * i
        return mu / s - force - mu, force * s / e - sigma - mu, sigma * e / i - gamma - mu

    expected = 1e6 * np.exp(solve(slope, np.log([0.06, 1e-3, 1e-3]), results.t))
    assert expected[:, 2].min() < 1e-4 * expected[:, 2].max()
    for name, column in zip("SEI", expected.T, strict=True):
        assert_within_contract(results[name], column)


@pytest.mark.parametrize("dt", [1, 7])
def test_a_rare_and_brief_state_is_right_for_its_own_size(dt):
    (H,) = ss.states("H")
    disease = ss.Disease(S >> I @ 0.4 * I, I >> R @ 0.1, I >> H @ 1e-6, H >> R @ 4, init_n=100)
    results = ss.Sim(disease, stop=140, dt=dt).run().results

    def slope(t, y):
        return -0.4e-4 * y[0] * y[1], 0.4e-4 * y[0] * y[1] - 0.100001 * y[1], 1e-6 * y[1] - 4 * y[2]

    assert_within_contract(results["H"], solve(slope, [9900, 100, 0], results.t, atol=1e-16)[:, 2])


@pytest.mark.parametrize("dt", [1, 7])
@pytest.mark.parametrize("change", [14.0, 10.37])
@pytest.mark.parametrize("form", ["series", "date parameter", "function", "closed function"])
def test_a_step_change_is_not_smeared(form, change, dt):
    beta = {
        "series": ss.timeseries([0, change], [0.6, 0.05], step=True),
        "date parameter": ss.timeseries([0, ss.par(change, name="when")], [0.6, 0.05], step=True),
        "function": lambda t: jnp.where(t > change, 0.05, 0.6),
        "closed function": lambda t: jnp.where(t >= change, 0.05, 0.6),
    }[form]
    results = sir_with(beta, stop=70, dt=dt).run().results
    s, i, _ = sir(lambda t: 0.6 if t < change else 0.05, 0.1, results.t, breaks=[change])
    assert_within_contract(results["I"], i)
    assert_within_contract(results["infection"], -per_step(s))


def test_a_short_pulse_in_a_quiet_run_is_not_stepped_over():
    pulse = ss.timeseries([0, 200.2, 200.3], [0, 5, 0], step=True)
    results = ss.Sim(ss.Disease(move=S >> R @ pulse), stop=365).run().results
    assert results["R"].values[-1] == pytest.approx(1e4 * -np.expm1(-0.5), rel=1e-5)


@pytest.mark.parametrize("dt", [1, 7])
def test_linear_series_and_school_terms(dt):
    times, values = [-3, 12.5, 30, 44.2], [0.2, 0.6, 0.1, 0.4]
    terms = ss.periodic([1.5, 0.5], period=10, at=[2, 8.5])
    results = sir_with(ss.timeseries(times, values) * terms, stop=70, dt=dt).run().results
    breaks = [*times, *np.arange(2, 70, 10), *np.arange(8.5, 70, 10)]
    expected = sir(
        lambda t: np.interp(t, times, values) * (1.5 if 2 <= t % 10 < 8.5 else 0.5), 0.1, results.t, breaks=breaks
    )
    assert_within_contract(results["I"], expected[1])


@pytest.mark.parametrize(
    "options",
    [dict(integrator=name) for name in ("rk4", "dopri5", "tsit5", "stiff")] + [dict(integrator="rk4", substeps=3)],
    ids=str,
)
def test_other_integrators(options):
    beta = ss.timeseries([0, 20.5], [0.3, 0.15], step=True)
    results = sir_with(beta, stop=100, solver=ss.solvers.ode(**options)).run().results
    s, i, _ = sir(lambda t: 0.3 if t < 20.5 else 0.15, 0.1, results.t, breaks=[20.5])
    assert_within_contract(results["I"], i)
    assert_within_contract(results["infection"], -per_step(s))


def test_a_diffrax_solver_object():
    import diffrax

    results = sir_with(0.3, stop=50, solver=ss.solvers.ode(diffrax.Dopri8(), rtol=1e-11)).run().results
    assert_within_contract(results["I"], sir(0.3, 0.1, results.t)[1], share=1e-9)


def test_euler_takes_exactly_eulers_steps():
    results = sir_with(0.3, stop=20, solver=ss.solvers.ode("euler", substeps=4)).run().results
    s, i = 9900.0, 100.0
    for _ in range(80):
        s, i = s - 0.25 * 0.3 * s * i / 1e4, i + 0.25 * (0.3 * s / 1e4 - 0.1) * i
    assert results["I"].values[-1] == pytest.approx(i, rel=1e-12)


def test_past_the_cap_values_are_nan_and_the_stiff_integrator_is_named():
    sim = ss.Sim(ss.SEIR(dur_exp=1e-7), stop=30)
    results = sim.model()
    assert not results.ok and np.isnan(results.seir.I.values).all()
    assert np.isnan(jax.grad(lambda beta: sim.model({"beta": beta}).seir.I.values[-1])(0.3))
    with pytest.raises(ss.SolverError, match="integrator='stiff'"):
        sim.run()
    stiff = sim.new(solver=ss.solvers.ode(integrator="stiff")).run().results
    assert_within_contract(stiff.seir.I, sir(0.3, 0.1, stiff.t)[1])


def test_a_failed_run_leaves_its_neighbours_alone():
    model = ss.Sim(ss.SIR(), stop=30).model
    results = jax.vmap(lambda beta: model({"beta": beta}))(jnp.array([0.3, 1e9, -0.1, jnp.nan, 0.5]))
    assert results.ok.tolist() == [True, False, False, False, True]
    assert np.isnan(results.sir.I.values[1:4]).all()
    np.testing.assert_allclose(results.sir.I.values[4], model({"beta": 0.5}).sir.I.values, rtol=1e-12)


def test_unstable_fixed_steps_are_not_ok():
    sim = ss.Sim(ss.SIR(), stop=30, solver=ss.solvers.ode("euler"))
    assert not sim.model({"beta": 20.0}).ok
    with pytest.raises(ss.SolverError, match="more substeps"):
        sim.new(pars={"beta": 20}).run()


def test_a_rate_that_turns_negative_during_the_run_is_not_ok():
    sim = ss.Sim(ss.Disease(S >> I @ 0.5 * I, recovery=I >> R @ (0.1 - 0.3 * I.frac), init_n=10), stop=60)
    with pytest.raises(ss.SolverError, match=r"rate of sir\.recovery"):
        sim.run()


def reported_sir(dt, onset=None, **delays):
    E, I = ss.states("E I")
    infection = S >> I @ ss.par(0.3, name="beta") * I
    others = {} if onset is None else dict(onset=E >> R @ onset)
    cases = ss.outcome(infection, **delays)
    disease = ss.Disease(infection=infection, recovery=I >> R @ 0.1, cases=cases, init_n=10, **others)
    return ss.Sim(disease, stop=42, dt=dt, stratify=dict(age={0: 0.5, 20: 0.5}))


def infected_by(beta, times):
    distinct, positions = np.unique(np.maximum([0, *times], 0), return_inverse=True)
    return 9990 - sir(beta, 0.1, distinct, seeds=10)[0][positions[1:]]


@pytest.mark.parametrize(
    ("dt", "delay", "lengths", "conveyor"),
    [
        (7, ss.by(age=[3.3, 7]), [3.3, 7], None),
        (1, ss.choice([0, 2.6, 4.9], [0.5, 0.25, 0.25]), [0, 0, 2.6, 4.9], ss.constant(2)),
    ],
)
def test_a_fixed_delay_is_exact_however_fast_the_epidemic_is_against_the_step(dt, delay, lengths, conveyor):
    model = reported_sir(dt, conveyor, delay=delay).model
    for beta in (0.3, 2.0, 20.0):
        results = model({"beta": beta})
        expected = np.mean([infected_by(beta, results.t - length) for length in lengths], 0)
        assert_within_contract(results["cases"], per_step(expected))


def test_a_fixed_delay_has_its_derivative_between_whole_steps_and_on_them():
    model = reported_sir(7, delay=3.0).model
    slopes = jax.jit(jax.jacfwd(lambda delay: model({"beta": 1.0, "delay": delay})["cases"].cum().values))
    for delay in (3.3, 7.0):
        s, i, _ = sir(1.0, 0.1, [0, 14 - delay, 21 - delay], seeds=10)
        np.testing.assert_allclose(slopes(delay)[2:4], -(s * i / 1e4)[1:], rtol=1e-3)


def test_a_spread_of_delays_is_right_at_a_long_step_or_is_not_ok():
    sim = reported_sir(7, delay=ss.gamma(mean=3.3, shape=20))
    middles = stats.gamma(20, scale=3.3 / 20).ppf((np.arange(400) + 0.5) / 400)
    for beta in (0.7, 2.0):
        results = sim.model({"beta": beta})
        expected = infected_by(beta, np.subtract.outer(np.asarray(results.t), middles).ravel()).reshape(7, -1).mean(1)
        assert_within_contract(results["cases"], per_step(expected))
    assert np.isnan(sim.model({"beta": 50.0})["cases"].values).all()
    with pytest.raises(ss.SolverError, match="too fast within one step for its delay"):
        sim.new(pars=dict(beta=50.0)).run()
