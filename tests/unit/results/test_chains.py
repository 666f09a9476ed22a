"""Sums of delays and chains of outcomes: against SciPy's convolution, and as draws of the same people."""

import jax
import numpy as np
import pytest
from scipy import signal, stats

import starsim_jax as ss
from starsim_jax.model import families
from starsim_jax.model.renewal import RenewalSteps
from starsim_jax.model.summed_family import SumOfDelays

A, B = ss.states("A B")
RATE, DAYS, FINE = 0.2, 42, 400
TIMES = np.arange(DAYS * FINE + 1) / FINE
GAMMA, LOGNORMAL, SHORT = ss.gamma(shape=3, scale=1.5), ss.lognormal(mean=5, std=2), ss.expon(0.7)
EXACT = {
    GAMMA: stats.gamma(3, 0, 1.5),
    LOGNORMAL: stats.lognorm(np.sqrt(np.log(1.16)), 0, 5 / np.sqrt(1.16)),
    SHORT: stats.expon(0, 0.7),
}
# The share of people who have left A by each time. Their flow starts at its peak, which is the hardest case.
LEFT = -np.expm1(-RATE * TIMES)


def after(total, *delays):
    """A running total, after each of some distributions and fixed times."""
    for delay in delays:
        if isinstance(delay, float):
            total = np.interp(TIMES - delay, TIMES, total, left=0)
        else:
            masses = np.diff(EXACT.get(delay, delay).cdf(TIMES + 0.5 / FINE), prepend=0)
            total = signal.fftconvolve(total, masses)[: len(TIMES)]
    return total


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-4 * np.max(expected))


def by_step(total, dt=1):
    return 1000 * np.diff(total[:: FINE * dt], prepend=0)


def sim_of(members, **options):
    return ss.Sim(ss.Disease(**members), **dict(total_pop=1000, stop=DAYS, verbose=False) | options)


@pytest.mark.slow
def test_a_sum_of_delays_is_their_convolution():
    leaving, dt = A >> B @ RATE, 7
    members = dict(
        leaving=leaving,
        two=ss.outcome(leaving, delay=GAMMA + LOGNORMAL),
        four=ss.outcome(leaving, delay=1.3 + SHORT + ss.weeks(ss.constant(0.2)) + GAMMA),
        doubled=ss.outcome(leaving, delay=2 * (SHORT + 1)),
        listed=ss.outcome(leaving, delay=ss.choice([1, 2.5], [0.3, 0.7]) + 0.25),
        staying=ss.outcome(leaving, delay=LOGNORMAL, dur=GAMMA + 2),
    )
    results = sim_of(members, dt=dt).run().results
    expected = dict(
        two=after(LEFT, GAMMA, LOGNORMAL),
        four=after(LEFT, SHORT, GAMMA, 2.7),
        doubled=after(LEFT, stats.expon(0, 1.4), 2.0),
        listed=0.3 * after(LEFT, 1.25) + 0.7 * after(LEFT, 2.75),
    )
    for name, total in expected.items():
        assert_close(results[name].values, by_step(total, dt))
    present = after(LEFT, LOGNORMAL) - after(LEFT, LOGNORMAL, GAMMA, 2.0)
    assert_close(results["staying"].values, 1000 * present[:: FINE * dt])


@pytest.mark.slow
def test_a_sum_has_a_gradient_in_each_part():
    leaving = A >> B @ RATE
    model = sim_of(dict(leaving=leaving, seen=ss.outcome(leaving, delay=ss.expon(3) + 2.5))).model
    slopes = jax.jit(jax.grad(lambda pars: model(pars)["seen"].values[8]))(dict(delay_1=3.0, delay_2=2.5))

    def exact(mean, fixed):
        return by_step(after(LEFT, stats.expon(0, mean), fixed))[8]

    assert slopes["delay_1"] == pytest.approx((exact(3.01, 2.5) - exact(2.99, 2.5)) / 0.02, rel=1e-3)
    assert slopes["delay_2"] == pytest.approx((exact(3, 2.51) - exact(3, 2.49)) / 0.02, rel=1e-3)


@pytest.mark.slow
def test_a_chain_is_by_group_and_takes_each_share_at_its_own_time(tmp_path):
    leaving = A >> B @ RATE
    admitted = ss.outcome(ss.by(age=[0.1, 0.5]) * leaving, delay=GAMMA)
    deaths = ss.outcome(ss.by(age=[0.2, 0.4]) * admitted + 0.01 * leaving, delay=LOGNORMAL)
    fixed = ss.outcome(leaving, delay=2.5)
    members = dict(
        leaving=leaving,
        # Before the outcomes that it follows.
        buried=ss.outcome(deaths, delay=2, scale=0.5),
        admitted=admitted,
        deaths=deaths,
        beds=ss.outcome(admitted, dur=GAMMA),
        fading=ss.outcome(ss.timeseries([0, 10, DAYS], [1, 0.2, 0.6]) * admitted, delay=SHORT),
        fixed=fixed,
        later=ss.outcome(fixed, delay=1.25),
    )
    sim = sim_of(members, stratify=dict(age={0: 0.5, 65: 0.5}))
    ss.save(tmp_path / "sim.zip", sim)
    results, total = ss.load(tmp_path / "sim.zip").run().results, after(LEFT, GAMMA)
    dead = [after(share * total + 0.01 * LEFT, LOGNORMAL) / 2 for share in (0.02, 0.2)]
    assert_close(results["deaths"].by("age").values, np.transpose([by_step(each) for each in dead]))
    assert_close(results["buried"].values, by_step(after(sum(dead), 2.0)) / 2)
    assert_close(results["beds"].values, 300 * (total - after(total, GAMMA))[::FINE])
    shares = np.interp(TIMES - 0.5 / FINE, [0, 10, DAYS], [1, 0.2, 0.6])
    assert_close(results["fading"].values, by_step(after(0.3 * np.cumsum(shares * np.diff(total, prepend=0)), SHORT)))
    assert_close(results["later"].values, by_step(after(LEFT, 3.75)))


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["binomial", "abm"])
def test_a_drawn_chain_is_of_the_same_people(solver):
    leaving = A >> B @ RATE
    admitted = ss.outcome(0.3 * leaving, delay=GAMMA + SHORT)
    members = dict(
        leaving=leaving,
        deaths=ss.outcome(0.5 * admitted, delay=LOGNORMAL),
        admitted=admitted,
        beds=ss.outcome(admitted, dur=SHORT + 3),
    )
    model, runs = sim_of(members, solver=solver, total_pop=40).model, 1500
    results = jax.vmap(lambda key: model(key=key))(jax.random.split(jax.random.key(1), runs))
    first, second, beds = (np.asarray(results[name].values) for name in ("admitted", "deaths", "beds"))
    first, second = first.cumsum(1), second.cumsum(1)
    assert (np.maximum(second, beds) <= first).all()
    assert (second % 1 == 0).all()
    total = 0.3 * after(LEFT, GAMMA, SHORT)
    for found, chance in (
        (first, total),
        (second, after(total, LOGNORMAL) / 2),
        (beds, total - after(total, SHORT, 3.0)),
    ):
        exact = stats.binom(40, chance[::FINE][[8, 14, 25]])
        assert (abs(found[:, [8, 14, 25]].mean(0) - exact.mean()) < 4 * exact.std() / np.sqrt(runs)).all()
    # Each person is admitted with the chance p, and both admitted and dead with the chance q.
    p, q = total[-1], after(total, LOGNORMAL)[-1] / 2
    correlation = np.sqrt(q * (1 - p) / (p * (1 - q)))
    assert np.corrcoef(first[:, -1], second[:, -1])[0, 1] == pytest.approx(correlation, abs=4 * 0.6 / np.sqrt(runs))


def chain(share=0.5, **first):
    leaving = A >> B @ RATE
    admitted = ss.outcome(leaving, **first)
    return dict(leaving=leaving, admitted=admitted, deaths=ss.outcome(share * admitted))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sim_of(chain(dur=3)), "dur=.*not of events"),
        (lambda: sim_of(chain(scale=0.5)), "scale=.*only for those reported"),
        (lambda: sim_of(chain(A.frac)), "cannot read the run"),
        (lambda: sim_of(chain(ss.periodic([0.2, 0.4])), solver="abm"), "changes in time"),
        (lambda: sim_of(chain() | dict(admitted=ss.outcome(A >> B @ 0.1))), "not in the sim"),
        (lambda: sim_of(chain(delay=GAMMA - 1)), "one distribution"),
        (lambda: sim_of(chain(delay=GAMMA + -1)), "zero or more"),
        (lambda: sim_of(chain(delay=ss.par(GAMMA + 1, bounds=[1, 9]))), "no number of its own"),
        (lambda: sim_of(dict(leaving=A >> B @ (GAMMA + SHORT))), "a state for each"),
        (lambda: sim_of(dict(leaving=A >> B @ GAMMA + 2), solver="abm"), "a state for each"),
        (lambda: sim_of(chain(reported_after=GAMMA + ss.choice([1, 2]))), "continuous distributions"),
        (lambda: A >> B @ 2 * GAMMA, "dwell time or each person's own rate"),
        (lambda: A >> B @ GAMMA / 7, "dwell time or each person's own rate"),
        (lambda: A >> B @ GAMMA - 1, "dwell time or each person's own rate"),
        (lambda: A >> B @ ss.by(age=[GAMMA, SHORT]), "dwell time or each person's own rate"),
        (lambda: ss.Sim(ss.SIR(dur_inf=GAMMA + SHORT)), "a state for each"),
    ],
)
def test_what_has_no_one_meaning_is_refused(make, message):
    with pytest.raises((ValueError, ss.CapabilityError), match=message):
        make().model.program  # noqa: B018


def test_a_unit_a_state_or_a_division_says_what_a_distribution_after_the_arrow_is():
    assert (A >> B @ 2 * ss.gamma(mean=ss.days(3), shape=2)).rate is None
    assert (A >> B @ ss.days(2) * GAMMA).rate is None
    for transition in (A >> B @ ss.perday(0.5) * GAMMA, A >> B @ GAMMA * B, A >> B @ 1 / GAMMA):
        assert transition.dur is None
    assert (A >> B @ 2 * ss.par(ss.by(age=[0.1, 0.2]), prior=GAMMA)).dur is None


@pytest.mark.slow
def test_the_distribution_function_of_a_sum_is_the_convolution():
    parts = [(1.0, families.LogNormal(5.0, 2.0)), (7.0, families.Exponential(0.1)), (1.0, families.Constant(1.5))]
    found = jax.jit(SumOfDelays([*parts, (1.0, families.Gamma(shape=3.0, scale=1.5))]).cdf)(TIMES)
    expected = after(EXACT[GAMMA].cdf(TIMES), LOGNORMAL, SHORT, 1.5)
    np.testing.assert_allclose(found, expected, atol=1e-4)


# Two gammas of one scale add up to a gamma.
def in_two(scale):
    return ss.gamma(shape=2, scale=scale) + ss.gamma(shape=3, scale=scale)


@pytest.mark.slow
def test_a_generation_time_may_be_a_sum():
    scale, places = ss.by(place=[1.0, 1.5]), dict(place=dict(north=1e6, south=1e6))
    found, expected = (
        ss.Sim(ss.library.Renewal(1.5, each), stratify=places, stop=30).model()["infection"].by("place").values
        for each in (in_two(scale), ss.gamma(shape=5, scale=scale))
    )
    np.testing.assert_allclose(found, expected, rtol=2e-4)


@pytest.mark.slow
def test_a_delay_in_reporting_may_be_a_fitted_sum():
    scale, leaving = ss.par(0.6, bounds=[0.1, 2], name="scale"), A >> B @ RATE
    table = dict(date=np.datetime64("2024-01-02") + np.arange(6), seen=[170, 130, 90, 50, 9, 1])

    def value_and_grad(delay):
        members = dict(leaving=leaving, seen=ss.outcome(leaving, reported_after=delay))
        sim = sim_of(members, start="2024-01-01", stop="2024-01-07", data=ss.SimData(table, as_of="2024-01-07"))
        density = sim.log_density(ss.poisson())
        return np.hstack(density.value_and_grad(density.initial))

    np.testing.assert_allclose(value_and_grad(in_two(scale)), value_and_grad(ss.gamma(shape=5, scale=scale)), rtol=1e-3)


def test_a_generation_time_with_a_prior_is_still_fixed():
    given = ss.par(ss.by(place=[4, 5]), prior=LOGNORMAL)
    assert RenewalSteps(1, True).dwell(given).family is families.Constant
