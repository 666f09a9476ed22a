"""Plain Python that compares counts: sliding along its threshold, and its pulses in time."""

import datetime
import math

import jax
import numpy as np
import pytest
from reference import assert_within_contract
from scipy.integrate import solve_ivp
from scipy.interpolate import interp1d
from test_functions_of_time import hazards, integral

import starsim_jax as ss


def capped_sir(times, excess, sliding):
    """Beta is 0.5 until `excess` is 0, then what `sliding` gives until that is 0.5 again, and 0.5 from there."""
    stages = [(lambda y: 0.5, excess), (sliding, lambda y: sliding(y) - 0.5), (lambda y: 0.5, lambda y: 1)]
    start, y, rows = 0.0, [9900.0, 100.0], []
    for beta, end in stages:

        def slope(t, y, beta=beta):
            return -beta(y) * y[0] * y[1] / 1e4, beta(y) * y[0] * y[1] / 1e4 - 0.1 * y[1]

        def event(t, y, end=end):
            return end(y)

        event.terminal = True
        run = solve_ivp(slope, (start, times[-1]), y, "DOP853", events=event, dense_output=True, rtol=1e-11, atol=1e-9)
        rows += [run.sol(time) for time in times[len(rows) :] if time <= run.t[-1]]
        start, y = run.t[-1], run.y[:, -1]
    return np.array(rows).T


@pytest.mark.parametrize(
    "beta, excess, sliding",
    [
        (lambda self: 0.5 if self.I.n < 4000 else 0.05, lambda y: y[1] - 4000, lambda y: 1e3 / y[0]),
        (
            lambda self: 0.5 if self.I.n * self.S.n < 1.7e7 else 0.05,
            lambda y: y[0] * y[1] - 1.7e7,
            lambda y: 1e3 / (y[0] - y[1]),
        ),
    ],
    ids=["flat", "curved"],
)
def test_counts_slide_along_a_threshold_that_takes_them_back(beta, excess, sliding):
    results = ss.Sim(ss.SIR(beta=beta), stop=21, dt=7).run().results
    susceptible, infected = capped_sir(np.asarray(results.t), excess, sliding)
    assert_within_contract(results["I"], infected)
    assert_within_contract(results["infection"], -np.diff(susceptible, prepend=9900))


def test_a_function_is_not_failed_by_counts_that_a_rejected_step_tried():
    results = hazards(dict(a=lambda self: 0.1 * math.sqrt(self.a.n)), stop=7).run().results
    assert results.d.a.values[-1] == pytest.approx((0.01 + 0.05 * 7) ** -2, rel=1e-4)


def test_a_table_with_one_value_for_each_day_is_enough():
    table, flat = np.linspace(0, 0.2, 7), np.full(7, 0.1)
    rates = {
        "a": lambda t: table[int(t)],
        "b": lambda self, t: table[int(t)] if self.b.n > 0 else 0.0,
        "c": lambda self, t: flat[math.floor(float(t))] if self.c.n > 0 else 0.0,
    }
    results = hazards(rates, stop=7).run().results
    np.testing.assert_allclose([integral(results, name) for name in rates], 0.7, rtol=1e-4)


def test_pulses_are_found_at_any_parameters_and_in_states_that_start_empty():
    rates = {
        "moved": lambda self, t: 50.0 if self.pars.day < t < self.pars.day + 0.01 and self.moved.n > 0 else 0.0,
        "later": lambda self, t: 50.0 if self.gone.n > 100 and 25.3 < t < 25.31 else 0.0,
    }
    results = jax.vmap(hazards(rates, dict(day=ss.par(10.0)), stop=28).model)({"day": np.array([3.3, 22.2])})
    np.testing.assert_allclose([integral(results, name) for name in rates], 0.5, rtol=1e-4)


def test_pulses_of_an_hour_are_found_within_other_packages():
    spline, opening = interp1d([0, 66.3, 66.33, 66.36, 98], [0, 0, 20, 0, 0]), datetime.datetime(2021, 1, 1)
    cases = {
        "hours": (lambda t: 0.1 * ((opening + datetime.timedelta(t)).hour == 12), 9.8 / 24),
        "scipy": (lambda t: spline(t), 0.6),
        "crest": (lambda t: 10.0 if math.cos((t - 72.3) / 30) > math.cos(1e-3) else 0.0, 0.6),
        "float": (lambda t: 10.0 if 40.2 < float(t) < 40.25 else 0.0, 0.5),
    }
    results = hazards({name: rate for name, (rate, _) in cases.items()}).run().results
    found = {name: integral(results, name) for name in cases}
    assert found == pytest.approx({name: expected for name, (_, expected) in cases.items()}, rel=1e-4)
