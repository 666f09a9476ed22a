"""The inner step: how it is chosen, and that a run which takes one is recorded and advanced as any other."""

import math

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import starsim_jax as ss
from starsim_jax.lowering.inner_steps import InnerSteps, nearest_points
from starsim_jax.model.timeline import Timeline

S, E, I, R = ss.states("S E I R")


def infectious(t, beta, delay):
    """From one seed, who is infectious for a fixed time, with no limit to the susceptible: by the method of steps."""

    def renewal(t):
        times = [t - k * delay for k in range(int(t / delay) + 1) if t >= 0]
        return sum((-beta * x) ** k / math.factorial(k) * math.exp(beta * x) for k, x in enumerate(times))

    return renewal(t) - renewal(t - delay)


def test_seeds_serve_a_fixed_delay_shorter_than_a_step_at_any_swept_value():
    delay = ss.constant(ss.par(3, bounds=[2, 4], name="delay"))
    disease = ss.Disease(S >> I @ 0.5 * I, I >> R @ delay, init_n=1)
    model = ss.Sim(disease, total_pop=1e14, stop=10, dt=5).model
    last = jax.jit(jax.value_and_grad(lambda pars: model(pars).I.values[-1]))
    for beta, days in [(0.5, 3.0), (0.5, 2.37), (1.5, 3.9)]:
        value, slopes = last(dict(beta=beta, delay=days))
        by_delay = (infectious(10, beta, days + 1e-5) - infectious(10, beta, days - 1e-5)) / 2e-5
        assert value == pytest.approx(infectious(10, beta, days), rel=1e-3)
        assert slopes["delay"] == pytest.approx(by_delay, rel=0.1)
    assert np.isnan(last(dict(beta=0.5, delay=0.2))[0]), "too few inner steps fit in this delay"


@pytest.fixture(scope="module")
def watched():
    """A week's step in which a round is dated, after a burn-in that is not whole steps."""
    arrival = S >> E @ 0.02
    disease = ss.Disease(arrival=arrival, onset=E >> I @ ss.constant(2), recovery=I >> R @ 0.0)
    interventions = [
        ss.Delivery(I >> R, when=[10], name="round"),
        ss.modify(arrival, multiply=0, when=ss.trigger(I.n, on=1500), name="stop"),
    ]
    return ss.Sim(disease, interventions=interventions, dt=7, stop=28, burn_in=3).run()


def test_dates_keep_their_time_and_triggers_keep_the_declared_step(watched):
    results, arrived = watched.results, lambda t: -1e4 * np.expm1(-0.02 * (t + 3))
    assert np.asarray(results.t).tolist() == [0, 7, 14, 21, 28]
    assert results.I[1] == pytest.approx(arrived(5), rel=1e-6) and results.I[1] < 1500 < arrived(8)
    assert np.asarray(results.round.reached) == pytest.approx([0, 0, arrived(8), 0, 0], rel=1e-6)
    # The count passes the trigger before the round and between two time points, where it is not seen.
    assert np.asarray(results.stop.active).tolist() == [0, 0, 0, 1, 1]
    assert results.S[-1] == pytest.approx(1e4 - arrived(21), rel=1e-6)


def test_a_run_with_inner_steps_advances_by_declared_ones(watched):
    state, rows = watched.model.init(), []
    for _ in range(4):
        state, results = watched.model.advance(state)
        rows.append([results.t[0], results.I[0], results.onset[0]])
    whole = watched.results
    assert np.array(rows) == pytest.approx(np.array([whole.t, whole.I, whole.onset]).T[1:], rel=1e-6)


@pytest.mark.parametrize(
    "solver", [ss.solvers.binomial(substeps=1), ss.solvers.ode("euler"), ss.solvers.abm(step="wholestep")], ids=str
)
def test_steps_that_are_asked_for_by_name_stay_as_written(solver):
    sim = ss.Sim(ss.SIR(), interventions=ss.seed(5, when=2.5), solver=solver, stop=5)
    assert sim.lowered.program.stepped.timeline.inner == 1
    assert any("takes place at the next one" in note.text for note in sim.lowered.remarks.notes)


def test_a_model_that_needs_no_inner_step_has_none():
    lockdown = ss.modify("beta", multiply=0.5, when=ss.schedule(start=10.3))
    assert ss.Sim(ss.SEIR(), interventions=lockdown, dt=7).lowered.program.inner is None


@pytest.mark.parametrize("when", [[2024], 2024, np.array([2024]), ss.schedule(every=30, start=2024)], ids=str)
def test_a_number_that_could_be_a_year_is_refused_on_a_dated_sim(when):
    with pytest.raises(ValueError, match="could be a year"):
        ss.Sim(ss.SIR(), start="2020-01-01", stop="2027-01-01", interventions=ss.seed(5, when=when)).init()


@given(
    dt=st.sampled_from([0.25, 1, 7, 30]),
    shares=st.lists(st.floats(0, 0.999), max_size=5),
    longest=st.floats(0.1, 100),
    stay=st.floats(1, 100),
    burn_in=st.floats(0, 20),
)
def test_the_inner_step_meets_every_request_and_keeps_each_date_in_its_step(dt, shares, longest, stay, burn_in):
    timeline, dates = Timeline(0, dt, 10, "day").with_burn_in(burn_in), 10 * dt * np.array(shares)
    inner = InnerSteps(timeline, "tolerance")
    inner.at_most(longest)
    inner.lands_on(dates)
    fine = timeline.refined(inner.count(lambda: stay))
    points = nearest_points(fine, dates).astype(int)
    assert fine.dt <= longest * (1 + 1e-5) and fine.points[-1] == pytest.approx(10 * dt)
    assert fine.points[fine.unrecorded] == pytest.approx(0, abs=1e-9)
    assert abs(fine.start + burn_in) <= max(stay / 50, (burn_in + dt) / 2000) + 1e-5 * dt
    assert (abs(fine.points[points] - dates) <= stay / 50 + 1e-5 * dt).all()
    assert (fine.declared_step(points) - timeline.unrecorded == np.floor(dates / dt + 1e-6)).all()


def seeded_off_the_grid(beta):
    """So many are seeded that chance does not matter."""
    disease = ss.SIR(beta=beta, dur_inf=20, init_n=0)
    return ss.Sim(disease, interventions=ss.seed(1e7, when=0.46), total_pop=1e15, stop=2, solver="binomial")


def grown(beta):
    return 1e7 * np.exp((beta - 0.05) * (2 - 0.46))


def test_a_value_too_fast_for_how_far_a_date_was_moved_fails():
    model = seeded_off_the_grid(0.1).model
    assert model({"beta": 0.15}).I.values[-1] == pytest.approx(grown(0.15), rel=0.01)
    assert "come to its dates" in model.problem(model({"beta": 2.0}).status)


@pytest.mark.slow
def test_dates_are_met_closely_enough_for_swept_and_bounded_values():
    swept = ss.parallel(seeded_off_the_grid(0.1), 1, pars=dict(beta=[0.1, 2.0])).results.I.values[..., -1]
    np.testing.assert_allclose(swept.ravel(), grown(np.array([0.1, 2.0])), rtol=0.01)
    bounded = seeded_off_the_grid(ss.par(0.1, bounds=[0.05, 2.0])).model
    assert bounded({"beta": 2.0}).I.values[-1] == pytest.approx(grown(2.0), rel=0.01)
