"""What changes for an agent between time points is followed: a spike in a hazard, the mean of a stay, a count."""

import jax.numpy as jnp
import numpy as np
import pytest
from exact import is_binomial
from scipy import integrate, stats

import starsim_jax as ss

A, B, S, I, R = ss.states("A B S I R")
AGENTS = 10_000


SPIKES = dict(
    hump=lambda t: 0.01 + 4 * jnp.exp(-(((t - 2.2) / 0.1) ** 2)),
    window=lambda t: 0.01 + jnp.where((t > 1.2) & (t < 1.22), 40 * t, 0.0),
    crest=lambda t: 0.01 + 50 * jnp.maximum(jnp.cos(t - 2.2) - 0.97, 0.0) / (1 + t),
    trough=lambda t: 0.01 + 2 / (1 + jnp.abs(10 * (t - 4.8)) ** 4),
    hill=lambda t: 0.2 * t**8 / (1 + t**8),
    slow_start=lambda t: 0.1 * jnp.log1p(t),
)


def escaping(rate):
    t = np.linspace(0, 7, 70_001)
    return np.exp(-integrate.trapezoid(np.asarray(rate(t)), t))


def test_a_spike_in_a_rate_that_follows_a_clock_is_not_missed():
    modules = []
    for name, rate in SPIKES.items():
        A, B = ss.states("A B")
        modules.append(ss.Disease(A >> B @ ss.apply(rate, A.time_in), name=name))
    results = ss.Sim(modules, n_agents=AGENTS, dt=7, stop=7, solver="abm").run().results
    for name, rate in SPIKES.items():
        assert is_binomial(results[name].A[-1], AGENTS, escaping(rate)), name


@pytest.mark.parametrize("name", ["window", "hill"])
def test_nor_is_one_in_a_susceptibility(name):
    def rate(t):
        return SPIKES[name](t) - 0.01 * (name == "window")

    steady = ss.Disease(S >> R @ 2 * ss.apply(rate, S.time_in) * I, I, init=dict(I=0.5))
    found = ss.Sim(steady, n_agents=4000, dt=7, stop=7, solver="abm").run().results["S"].values[-1]
    assert is_binomial(found, 2000, escaping(rate))


def test_a_stay_is_served_at_the_pace_of_its_present_mean():
    """It runs at twice the pace from day 3 to day 5, so days 7 and 14 are days 9 and 16 of it. Deaths race it."""
    stay = ss.par(ss.gamma(mean=10, shape=3), name="stay")
    disease = ss.Disease(ss.Transition(A, B, dur=stay), ss.Transition(A, R, dur=50.0))
    faster = ss.modify(stay, 0.5, when=ss.schedule(start=3, stop=5))
    found = ss.Sim(disease, interventions=faster, n_agents=AGENTS, dt=7, stop=14, solver="abm").run().results["A"]
    assert is_binomial(found.values[1:], AGENTS, stats.gamma(3, scale=10 / 3).sf([9, 16]) * np.exp([-0.14, -0.28]))


def still_ill():
    """After a week, if care starts at the rate 0.3 and takes the mean stay from 20 to 4."""
    left = stats.gamma(3, scale=1 / 3).sf
    treated = integrate.quad(lambda t: 0.3 * np.exp(-0.3 * t) * left(t / 20 + (7 - t) / 4), 0, 7)[0]
    return treated + np.exp(-2.1) * left(7 / 20)


def test_and_at_that_of_the_agents_present_group():
    stay = ss.Disease(ss.Transition(A, B, dur=ss.gamma(mean=ss.by(care=[20, 4]), shape=3)))
    treat = ss.transfer(dict(care=("none", "some")), rate=0.3)
    sim = ss.Sim([stay, treat], stratify=dict(care=dict(none=AGENTS, some=0)), dt=7, stop=7, solver="abm")
    assert is_binomial(sim.run().results["A"].values[-1], AGENTS, still_ill())


def test_and_from_the_moment_that_a_modifier_applies_to_an_agent():
    stay, start = ss.par(ss.gamma(mean=20, shape=3), name="stay"), ss.Transition(S, I, rate=0.3)
    modules = [ss.Disease(ss.Transition(A, B, dur=stay), name="ill"), ss.Disease(start, name="care")]
    sim = ss.Sim(
        modules, interventions=ss.modify(stay, 0.2, who=start.ever), n_agents=AGENTS, dt=7, stop=7, solver="abm"
    )
    assert is_binomial(sim.run().results.ill.A[-1], AGENTS, still_ill())


def test_a_changing_stay_cannot_race_another_that_is_drawn():
    changing = ss.gamma(mean=ss.timeseries([0, 9], [10, 5]), shape=3)
    disease = ss.Disease(ss.Transition(A, B, dur=changing), ss.Transition(A, R, dur=ss.gamma(mean=9, shape=2)))
    with pytest.raises(ss.CapabilityError, match="changes while it runs"):
        ss.Sim(disease, n_agents=10, solver="abm").init()


def test_a_function_of_the_counts_is_followed_at_any_swept_rate():
    """An SI is logistic. Here its odds grow by a factor of 30 in one step."""
    disease = ss.Disease(S >> I @ ss.par(0.1, name="rate") * ss.apply(jnp.abs, I.frac), init=dict(I=0.05))
    model = ss.Sim(disease, n_agents=100_000, dt=0.07, stop=0.07, solver="abm").model
    found = model({"rate": 50.0})["I"].values[-1]
    assert abs(np.log(found / (100_000 - found)) - np.log(0.05 / 0.95) - 3.5) < 4 * np.sqrt(1 / 5000 + 1 / 35_000)


def test_a_chance_of_one_along_a_tie_needs_whole_steps():
    with pytest.raises(ss.SolverError, match=r"chance of 1.*wholestep"):
        ss.Sim(ss.SIR(beta=ss.probperday(1)), networks=ss.StaticNet(), n_agents=100).run()


def test_a_child_follows_its_mother_from_the_moment_that_she_changes():
    """Each mother in I has one child, who follows her within about a twentieth of a day."""
    bearing = ss.Transition(S, R, rate=0.5)
    mothers = ss.Disease(bearing, R >> I @ 0.3, ss.birth(when=bearing), name="mothers")
    children = ss.Disease(A >> B @ 20 * ss.mother(I), name="children")
    results = ss.Sim([mothers, children], n_agents=2000, dt=2, stop=2, solver="abm").run().results
    assert 0.85 * results.mothers.I[-1] < results.children.B[-1] <= results.mothers.I[-1] > 200


def test_those_who_enter_an_empty_place_transmit_there_at_once():
    """Too few move to set off a recount. Half of them are infectious, and only those in the camp can be infected."""
    disease = ss.Disease(S >> R @ 1.0 * I, R >> I @ 0.0, init=dict(I=0.5), rel_sus=ss.by(place=[0, 1]))
    moving = ss.transfer(dict(place=("city", "camp")), rate=0.002 / 7)
    sim = ss.Sim([disease, moving], stratify=dict(place=dict(city=200_000, camp=0)), dt=7, stop=7, solver="abm")
    expected = 200 * (1 + np.expm1(-3.5) / 3.5)
    assert abs(sim.run().results["R"].values[-1] - expected) < 4 * np.sqrt(expected)


@pytest.mark.parametrize("shape", [None, 3])
def test_progress_cannot_be_read_of_a_stay_that_changes(shape):
    mean = ss.timeseries([0, 9], [10, 5])
    stay = ss.Transition(I, R, dur=ss.gamma(mean=mean, shape=shape) if shape else mean)
    with pytest.raises(ss.CapabilityError, match=r"Read I\.time_in instead"):
        ss.Sim(ss.Disease(S >> I @ 0.3 * I.progress * I, stay), n_agents=10).init()
    ss.Sim(ss.Disease(S >> I @ 0.3 * I.time_in * I, stay), n_agents=10).init()


@pytest.mark.parametrize("is_dwell", [False, True])
def test_a_held_function_of_the_counts_fails_a_run_that_is_too_fast_for_it(is_dwell):
    speed = ss.par(1.0, name="speed")
    share = ss.apply(lambda x: jnp.interp(x, np.array([0.0, 1.0]), np.array([0.0, 1.0])), I.frac)
    ending = dict(dur=ss.gamma(mean=32 / speed, shape=2)) if is_dwell else dict(rate=speed / 32)
    disease = ss.Disease(S >> I @ speed / 16 * share, ss.Transition(I, R, **ending), init=dict(I=0.05))
    sim = ss.Sim(disease, n_agents=40_000, stop=4, solver="abm")
    assert sim.model({"speed": 3.0}).ok and not sim.model({"speed": 30.0}).ok
    if not is_dwell:
        # A sweep is known beforehand, so it gets finer steps. Runs differ by about 1.5%.
        found = ss.parallel(sim, pars={"speed": np.array([1.0, 30.0])}).results["R"].values[-1, ..., -1]
        expected = sim.new(pars={"speed": 30.0}, solver="ode").run().results["R"].values[-1]
        np.testing.assert_allclose(found, expected, rtol=0.06)


@pytest.mark.slow
def test_a_held_function_of_the_counts_follows_fast_infection_with_no_recovery():
    caution = ss.apply(lambda x: jnp.interp(x, np.array([0.0, 0.5]), np.array([1.0, 0.2])), I.frac)
    disease = ss.Disease(S >> I @ ss.par(0.02, name="beta") * caution * I, init=dict(I=0.02))
    sim = ss.Sim(disease, n_agents=200_000, stop=7, dt=7, solver="abm")
    assert sim.model({"beta": 0.1}).ok and "can grow" in sim.model.problem(int(sim.model({"beta": 1.0}).status))
    wanted = float(sim.new(pars={"beta": 1.0}, solver="ode").run().results.I[-1])
    # Runs differ by about 0.4%.
    for results in (sim.new(pars={"beta": 1.0}).run().results, ss.parallel(sim, pars={"beta": [1.0]}).results):
        np.testing.assert_allclose(results.I.values[..., -1], wanted, rtol=0.02)
