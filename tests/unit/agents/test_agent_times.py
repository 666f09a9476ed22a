"""Agents' events have their own times: closed forms and SciPy, at steps far longer than anything in the model."""

import jax.numpy as jnp
import numpy as np
import pytest
from exact import is_binomial
from scipy.integrate import solve_ivp

import starsim_jax as ss

S, I, R, A, B = ss.states("S I R A B")
WHOLE = ss.solvers.abm(step="wholestep")


def test_rates_that_follow_a_clock():
    """One is infinite as its clock starts, one is a narrow hump, and one is certain from a moment on."""
    agents, modules = 20_000, []
    rates = dict(
        weibull=lambda t: 0.1 * t**-0.5,
        hump=lambda t: ss.apply(lambda x: 0.4 * jnp.exp(-((x - 2.5) ** 2)), t),
        leap=lambda t: ss.probperday(1) * (t >= 6.9),
    )
    for name, rate in rates.items():
        A, B, C = ss.states("A B C")
        modules.append(ss.Disease(A >> B @ rate(A.time_in), B >> C @ 1.0, name=name))
    results = ss.Sim(modules, n_agents=agents, dt=7, stop=7).run().results
    assert is_binomial(results.weibull.A[-1], agents, np.exp(-0.2 * 7**0.5))
    assert is_binomial(results.hump.A[-1], agents, np.exp(-0.4 * np.pi**0.5))
    assert results.leap.A[-1] == 0 and is_binomial(results.leap.B[-1], agents, np.exp(-0.1))


def test_values_that_jump_or_vary_inside_a_step():
    jumping = ss.timeseries([0, ss.par(1.0, name="day")], [0.01, 0.3], step=True)
    rate = jumping + ss.timeseries([0, 2.3, 4.1], [0, 0.2, 0], step=True) + ss.timeseries([0, 14], [0, 0.14])
    model = ss.Sim(ss.Disease(A >> B @ rate), n_agents=50_000, dt=7, stop=14).model
    for day in (5.6, 12.2):
        t = np.array([7, 14])
        hazard = 0.01 * t + 0.29 * np.maximum(t - day, 0) + 0.2 * 1.8 + 0.005 * t**2
        assert is_binomial(model({"day": day})["A"].values[1:], 50_000, np.exp(-hazard))


@pytest.mark.parametrize("share", [I.frac, ss.apply(jnp.abs, I.frac)], ids=["arithmetic", "function"])
def test_a_rate_that_reads_the_counts_follows_them(share):
    """An SI is logistic. The variance of its logit is that of a pure birth process, and of a pure death one."""
    disease = ss.Disease(S >> I @ 0.5 * share, I >> R @ 0.0, R >> A @ 0.2, init=dict(I=0.05, R=0))
    found = ss.Sim(disease, n_agents=200_000, dt=7, stop=7).run().results["I"].values[-1]
    assert abs(np.log(found / (200_000 - found)) - np.log(0.05 / 0.95) - 3.5) < 4 * np.sqrt(1 / 10_000 + 1 / 70_000)


def test_those_who_move_into_a_small_place_are_met_there_at_once():
    sir = ss.Disease(S >> I @ 1.0 * I, I >> R @ 0.3, init_n=ss.by(place=[0, 1500]))
    moving = ss.transfer(dict(place=("city", "camp")), rate=0.002)
    sim = ss.Sim([sir, moving], stratify=dict(place=dict(city=297_000, camp=3000)), dt=7, stop=7, solver="abm")

    def slope(t, y):
        arriving, infections = 0.002 * 297_000 * np.exp(-0.002 * t), y[0] * y[1] / y.sum()
        return [arriving - infections, infections - 0.3 * y[1], 0.3 * y[1]]

    expected = solve_ivp(slope, (0, 7), [1500.0, 1500, 0], rtol=1e-8).y[:, -1]
    results = ss.parallel(sim, 8).results
    found = np.array([results[x].by("place").values[:, -1, 1] for x in "SIR"])
    assert (abs(found.mean(1) - expected) < 4 * np.sqrt(2 * expected / 8)).all()


def test_births_deaths_and_birthdays_within_one_step():
    """Those born at a steady rate, who die at one rate under 1 and at another after it."""
    modules = [ss.Disease(A >> B @ 0.0), ss.birth(n=20_000), ss.death(rate=ss.by(age=[0.5, 0.2]))]
    ages = dict(age={0: 0, 1: 100})
    sim = ss.Sim(modules, stratify=ages, total_pop=100, aging=True, unit="year", dt=4, stop=4, solver="abm")
    expected = 20_000 * np.array([(1 - np.exp(-0.5)) / 0.5, np.exp(-0.5) * (1 - np.exp(-0.6)) / 0.2])
    expected[1] += 100 * np.exp(-0.8)
    assert (abs(sim.run().results["A"].by("age").values[-1] - expected) < 4 * np.sqrt(expected)).all()


def test_a_susceptibility_that_grows_within_a_step():
    steady = ss.Disease(S >> R @ 0.04 * S.time_in * I, I, init=dict(I=0.5))
    found = ss.Sim(steady, n_agents=40_000, dt=10, stop=10).run().results["S"].values[-1]
    assert is_binomial(found, 20_000, np.exp(-1))


def test_in_a_whole_step_deaths_and_transfers_read_its_start():
    disease = ss.Disease(
        onset=A >> B @ 1.0, die=ss.death(0.5, who=B), rise=ss.transfer(dict(risk=("low", "high")), 2.0)
    )
    risky = ss.death(ss.by(risk=[0, 0.3]), name="risky")
    sim = ss.Sim([disease, risky], stratify=dict(risk=dict(low=20_000, high=0)), stop=2, solver=WHOLE)
    results = sim.run().results
    assert results["die"].values[1] == results["risky"].values[1] == 0
    assert is_binomial(results["rise"].values[1], 20_000, 1 - np.exp(-2))
    assert is_binomial(results["A"].values[1], 20_000, np.exp(-1)) and results["die"].values[2] > 0
