"""A user's function of time gives the same run at any `dt`. Each is a hazard, whose integral is known."""

import datetime
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import assert_within_contract, sir, solve
from scipy.interpolate import interp1d

import starsim_jax as ss

STOP = 98
DAYS = np.where(np.arange(STOP) == 59, 0.8, 0.0)


def looped(t):
    return jax.lax.fori_loop(0, 3, lambda i, total: total + 30.0 * ((t > 88 + i) & (t < 88.01 + i)), 0.0)


# Each is 0 but for short pulses, at times of its own, so that no other's cuts can help it.
TRACED = {
    "where": (lambda t: jnp.where((t > 3.2) & (t < 3.201), 700.0, 0.0), 0.7),
    "product": (lambda t: 50.0 * (t >= 9.3) * (t <= 9.31), 0.5),
    "select": (lambda t: jnp.select([t < 12.4, t < 12.42, t < 12.44], [0.0, 10.0, 20.0], 0.0), 0.6),
    "distance": (lambda t: 40.0 * (abs(t - 17.7) < 0.01), 0.8),
    "parabola": (lambda t: 40.0 * ((t - 22.3) * (t - 22.31) < 0), 0.4),
    "remainder": (lambda t: 10.0 * ((t - 1.9) % 25 < 0.02), 0.8),
    "floor": (lambda t: 90.0 * (jnp.floor(jnp.clip(100 * t, 3332.5, 3334.5)) == 3333), 0.9),
    "search": (lambda t: jnp.array([0, 30.0, 0])[jnp.searchsorted(jnp.array([38.2, 38.21]), t)], 0.3),
    "interp": (lambda t: jnp.interp(t, jnp.array([44.2, 44.21, 44.23]), jnp.array([0, 40.0, 0])), 0.6),
    "tent": (lambda t: jnp.maximum(0, 50 - 5000 * abs(t - 47.6)), 0.5),
    "index": (lambda t: jnp.asarray(DAYS)[t.astype(int)], 0.8),
    "year": (lambda sim: 20.0 * ((sim.year > 2021.18) & (sim.year < 2021.1801)), 20 * 365.25e-4),
    "crest": (lambda t: 10.0 * (jnp.sin((t - 72.3) / 30 + np.pi / 2) > np.cos(1e-3)), 0.6),
    "bell": (lambda t: 20 * jnp.exp(-(((t - 79.4) / 0.02) ** 2)), 0.4 * np.sqrt(np.pi)),
    "edges": (lambda t: 3 * (jnp.tanh((t - 82.3) / 0.003) - jnp.tanh((t - 82.4) / 0.003)) + 1e-12, 0.6),
    "cond": (lambda t: jax.lax.cond(t > 85, lambda: 60.0 * (t > 86.1) * (t < 86.11), lambda: 0.0), 0.6),
    "loop": (looped, 0.9),
    "applied": (ss.apply(lambda x: 50.0 * (abs(x - 0.95) < 1e-4), ss.timeseries([0, 100], [0, 1])), 1.0),
}
SPLINE = interp1d([0, 66, 67, 68, STOP], [0, 0, 0.5, 0, 0])
PLAIN = {
    "branch": (lambda t: 700.0 if 3.2 < t < 3.201 else 0.0, 0.7),
    "distance": (lambda t: 40.0 if abs(t - 17.7) < 0.01 else 0.0, 0.8),
    "remainder": (lambda t: 10.0 if (t - 1.9) % 25 < 0.02 else 0.0, 0.8),
    "floor": (lambda t: 90.0 * (math.floor(min(max(100 * t, 3332.5), 3334.5)) == 3333), 0.9),
    "search": (lambda t: [0, 30.0, 0][np.searchsorted([38.2, 38.21], t)], 0.3),
    "interp": (lambda t: np.interp(t, [44.2, 44.21, 44.23], [0, 40.0, 0]), 0.6),
    "tent": (lambda t: max(0, 50 - 5000 * abs(t - 47.6)), 0.5),
    "index": (lambda t: DAYS[int(t)], 0.8),
    "date": (lambda t: 0.7 * ((datetime.date(2021, 1, 1) + datetime.timedelta(t)).isoformat() == "2021-03-04"), 0.7),
    "scipy": (lambda t: float(SPLINE(t)), 0.5),
    "bell": (lambda t: 20 * math.exp(-(((t - 79.4) / 0.02) ** 2)), 0.4 * np.sqrt(np.pi)),
    "unseen": (lambda t: 0.3 * (math.sin(t / 40) < 0.65) * (t > 90), 0.3 * (STOP - 40 * (np.pi - np.arcsin(0.65)))),
    "smooth": (lambda t: 0.01 * (1 + math.sin(t)), 0.01 * (STOP + 1 - np.cos(STOP))),
}


def hazards(rates, values=(), **options):
    """A sim in which an equal share of the people leaves at each rate."""
    (gone,), waiting = ss.states("gone"), dict(zip(rates, ss.states(list(rates)), strict=True))
    moves = {f"{name}_out": ss.Transition(waiting[name], gone, rate=rate) for name, rate in rates.items()}
    disease = ss.Disease(**moves, **dict(values), init=ss.shares(**dict.fromkeys(rates, 1.0)), name="d")
    return ss.Sim(disease, **dict(stop=STOP, dt=7) | options)


def integral(results, name):
    values = np.asarray(results["d"][name].values)
    return np.log(values[..., 0] / values[..., -1])


@pytest.mark.parametrize("cases", [TRACED, PLAIN], ids=["traced", "plain"])
def test_no_pulse_is_stepped_over(cases):
    rates = {name: rate for name, (rate, _) in cases.items()}
    sim = hazards(rates, start="2021-01-01", stop="2021-04-09", approximations="error").run()
    found = {name: integral(sim.results, name) for name in cases}
    assert found == pytest.approx({name: expected for name, (_, expected) in cases.items()}, rel=1e-4)


@pytest.mark.parametrize("dt", [1, 14])
def test_an_epidemic_under_a_smooth_function_in_plain_python(dt):
    def beta(t):
        return 0.3 * (1 + 0.8 * math.cos(t / 2)) * np.exp(-t / 60)

    results = ss.Sim(ss.SIR(beta=beta), stop=STOP, dt=dt).run().results
    assert_within_contract(results["I"], sir(beta, 0.1, results.t)[1])


def test_plain_python_that_reads_the_counts_and_the_time():
    def beta(self, t):
        return (8.0 if 30 < t < 30.1 else 0.3) * math.exp(-self.I.n / 500)

    def slope(t, y):
        infection = (8.0 if 30 < t < 30.1 else 0.3) * math.exp(-y[1] / 500) * y[0] * y[1] / 1e4
        return -infection, infection - 0.1 * y[1]

    results = ss.Sim(ss.SIR(beta=beta), stop=STOP, dt=7).run().results
    assert_within_contract(results["I"], solve(slope, [9900, 100], results.t, [30, 30.1])[:, 1])


@pytest.mark.parametrize("solver", ["binomial", "tau", "gillespie", "abm"])
def test_random_runs_land_on_the_pulses_too(solver):
    rates = {name: cases[key][0] for name, cases, key in [("a", TRACED, "where"), ("b", PLAIN, "tent")]}
    rates["c"] = lambda self, t: 50.0 * ((t > self.pars.day) & (t < self.pars.day + 0.01))
    rates["e"] = lambda self, t: 30.0 if 60.5 < t < 60.51 and self.e.n > 0 else 0.0
    results = hazards(rates, dict(day=ss.par(10.0)), solver=solver, total_pop=40_000).model({"day": 22.2})
    left = np.exp(-np.array([0.7, 0.5, 0.5, 0.3]))
    found = np.exp([-integral(results, name) for name in rates])
    assert (abs(found - left) < 4 * np.sqrt(left * (1 - left) / 10_000)).all(), found


@pytest.mark.parametrize("coverage", [lambda t: 0.1 + 0.4 * (t > 7), lambda t: 0.5 if t > 7 else 0.1])
def test_a_round_reads_its_own_instant(coverage):
    doses = ss.screen(ss.Diagnostic(), when=[7, 14], coverage=coverage)
    results = ss.Sim(ss.SIR(), interventions=doses, stop=21, dt=7).run().results
    np.testing.assert_allclose(results.screen.reached.values, [0, 0, 1000, 5000])


def test_a_result_in_plain_python_is_that_of_each_time_point():
    results = ss.Sim(ss.SIR(level=lambda t: math.sqrt(t) if t > 7 else 0.0), stop=21, dt=7).run().results
    np.testing.assert_allclose(results["level"].values, np.sqrt([0, 0, 14, 21]))


def test_parameters_move_the_pulses():
    rates = {
        "traced": lambda self, t: 50.0 * ((t > self.pars.day) & (t < self.pars.day + 0.01)),
        "repeated": lambda self, t: 2.0 * ((t + self.pars.day) % self.pars.period < 0.01),
        "plain": lambda self, t: 50.0 if 2 * self.pars.day < t < 2 * self.pars.day + 0.01 else 0.0,
        "smooth": lambda self, t: 0.1 * math.exp(-t / self.pars.period),
    }
    model = hazards(rates, dict(day=ss.par(10.0), period=ss.par(30.0, bounds=[2, 50]))).model
    days, periods = np.array([10.0, 3.3, 21.0, 60.123, 5.0]), np.array([30.0, 2.5, 11.1, 47.0, 0.1])
    results = jax.vmap(model)({"day": days, "period": periods})
    count = np.ceil((STOP + days) / periods) - np.ceil(days / periods)
    expected = dict(traced=0.5 + 0 * days, repeated=0.02 * count, plain=0.5 * (2 * days < STOP))
    for name, values in (expected | dict(smooth=-0.1 * periods * np.expm1(-STOP / periods))).items():
        np.testing.assert_allclose(integral(results, name)[:4], values[:4], rtol=1e-4, atol=1e-9)
    assert results.ok.tolist() == [True] * 4 + [False]
    assert "jumps more often than" in model.problem(int(results.status[4]))


def test_a_sim_made_under_jit_finds_its_traced_date_and_keeps_other_gradients():
    def total(height, day):
        def ramp(t):
            return height * jnp.clip((t - day) / 0.01, 0, 1) * (t < 50)

        return jnp.log(1e4 / hazards(dict(ramp=ramp)).model().d.ramp.values[-1])

    value, slopes = jax.jit(jax.value_and_grad(total, (0, 1)))(4.0, 49.8)
    np.testing.assert_allclose([value, *slopes], [4 * 0.195, 0.195, -4], rtol=1e-4)
