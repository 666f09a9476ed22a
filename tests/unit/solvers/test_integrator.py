"""The default integrator's steps over several days, from which a delayed outcome's moments are interpolated."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial import Legendre, Polynomial
from scipy import integrate, stats

import starsim_jax as ss
from starsim_jax.solvers.integrators import tsit5

S, E, I, R = ss.states("S E I R")
SIZES, STARTS, DAYS = np.array([2e5, 5e4, 1e6]), np.array([0.3, 0.45, 0.2]), 70
STEPS = np.random.default_rng(1).standard_normal((9, 3))


@given(st.integers(2, 30), st.integers(0, 29), st.integers(1, 3))
def test_the_moments_of_an_interpolant(span, later, degree):
    coefficients, back = np.array([0.7, -1.3, 2.1, 0.4]), -(later % span) / span
    flow = Polynomial([0, *coefficients]).deriv()(Polynomial([back - 1 / span, 1 / span]))
    expected = (flow * Legendre.basis(degree, [0, 1]).convert(kind=Polynomial)).integ()(1)
    record = tsit5.Record((), None, None, span, back)
    assert tsit5._moment(list(coefficients), degree, record) == pytest.approx(expected, rel=1e-6, abs=1e-13)


@pytest.mark.parametrize("size", [1, 33, 257, 9001])
def test_the_largest_error_is_found_wherever_it_is(size):
    places = np.unique([0, size // 2, max(size - 9, 0), size - 1])
    spikes = 1.0 * (np.arange(size) == places[:, None])
    found = jax.jit(jax.vmap(tsit5._largest))(np.concatenate([spikes, np.where(spikes, np.nan, 0)]))
    np.testing.assert_array_equal(found, [1] * len(places) + [np.nan] * len(places))


@pytest.fixture(scope="module")
def model():
    beta = ss.random_walk(ss.by(place=STARTS), 0.1, every=7, by="place")
    onset = E >> I @ 0.25
    cases = ss.outcome(onset, delay=ss.gamma(mean=2.4, std=0.3))
    flu = ss.Disease(infection=S >> E @ beta * I, onset=onset, recovery=I >> R @ 0.15, cases=cases, init_prev=1e-3)
    return ss.Sim(flu, stratify=dict(place=dict(zip("abc", SIZES, strict=True))), stop=DAYS).model


def reported(steps):
    """The cases on each day, by SciPy."""

    def slope(_, y, beta):
        s, e, i, _ = y.reshape(4, 3)
        return np.ravel([-beta * s * i, beta * s * i - 0.25 * e, 0.25 * e - 0.15 * i, 0.25 * e])

    y, onsets, fine = np.repeat([1 - 1e-3, 0, 1e-3, 0], 3), [np.zeros((1, 3))], np.arange(1, 701) / 100
    for beta in STARTS * np.exp(0.1 * np.cumsum([np.zeros(3), *steps], 0)):
        week = integrate.solve_ivp(slope, (0, 7), y, "DOP853", fine, args=(beta,), rtol=1e-11, atol=1e-14).y.T
        y = week[-1]
        onsets.append(week[:, 9:])
    waited = np.arange(DAYS + 1)[:, None] - (np.arange(100 * DAYS) + 0.5) / 100
    return SIZES * np.diff(
        stats.gamma(64, scale=2.4 / 64).cdf(waited) @ np.diff(np.concatenate(onsets), axis=0), axis=0
    )


@pytest.mark.slow
@pytest.mark.parametrize("scale", [0, 1, 4])
def test_a_sharp_delay_after_a_walk_keeps_the_contract(model, scale):
    expected = reported(scale * STEPS)
    cases = model({"beta_steps": scale * STEPS})["cases"].by("place").values[1:]
    assert (abs(cases - expected).max(0) < 1e-4 * expected.max(0)).all()


@pytest.mark.slow
def test_its_adjoint_is_the_derivative_of_the_run_and_of_the_true_solution(model):
    weights, direction = np.random.default_rng(2).random((DAYS, 3)), STEPS[::-1]

    def total(steps):
        return jnp.sum(weights * model({"beta_steps": steps})["cases"].by("place").values[1:])

    gradient = jax.jit(jax.grad(total))
    for steps in (0 * STEPS, 4 * STEPS):
        slope, ahead, behind = np.vdot(gradient(steps), direction), steps + 1e-5 * direction, steps - 1e-5 * direction
        assert slope == pytest.approx(float(total(ahead) - total(behind)) / 2e-5, rel=1e-7)
        assert slope == pytest.approx(np.sum(weights * (reported(ahead) - reported(behind))) / 2e-5, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("change", [12, 12.3])
def test_a_sharp_delay_keeps_the_contract_in_steps_of_one_day(change):
    """The first days' steps are that short, and so are all of them if a change falls between time points."""
    infection, onset = S >> E @ ss.timeseries([0, change], [0.15, 0.05], step=True) * I, E >> I @ (1 / 3)
    cases = ss.outcome(onset, delay=ss.uniform(2.3, 2.5))
    flu = ss.Disease(infection=infection, onset=onset, recovery=I >> R @ 0.2, cases=cases, init_prev=1e-3)

    def slope(t, y):
        infections = (0.15 if t < change else 0.05) * y[0] * y[2]
        return [-infections, infections - y[1] / 3, y[1] / 3 - 0.2 * y[2], y[1] / 3]

    run = integrate.solve_ivp(slope, (0, 25), [1 - 1e-3, 0, 1e-3, 0], dense_output=True, rtol=1e-11, atol=1e-15)
    times = np.maximum(np.arange(26)[:, None] - np.linspace(2.301, 2.499, 100), 0)
    expected = 1e6 * np.diff(run.sol(times.ravel())[3].reshape(times.shape).mean(1))
    found = ss.Sim(flu, total_pop=1e6, stop=25).model()["cases"].values[1:]
    assert abs(found - expected).max() < 1e-4 * expected.max()
