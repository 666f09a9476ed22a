"""Outcomes are drawn from the events of a random run, unless a likelihood or a pathwise gradient holds their noise.

Arrivals at a steady rate are a Poisson process. Thinned and delayed they are one still, and those in a stay are a
Poisson number, so each mean and variance is known.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

import starsim_jax as ss

RATE, STOP, RUNS = 20.0, 14, 4000
(A,) = ss.states("A")
DELAY = stats.gamma(3, scale=1.5)
WEEKDAYS = np.array([1, 1, 1, 1, 0.8, 0.5, 0.2])


def arrivals(**outcomes):
    arrival = ss.outside >> A @ ss.par(RATE, name="rate")
    return ss.Disease(arrival=arrival, name="x", **{name: make(arrival) for name, make in outcomes.items()})


@functools.cache
def reporting(solver, dt=1):
    disease = arrivals(
        some=lambda x: ss.outcome(ss.par(0.3, name="share") * x),
        many=lambda x: ss.outcome(2.25 * x),
        twice=lambda x: ss.outcome(0.5 * x + 0.5 * x),
        early=lambda x: ss.outcome(ss.timeseries([0, 3.5], [0.9, 0], step=True) * x),
        late=lambda x: ss.outcome(0.5 * x, delay=ss.gamma(shape=3, scale=1.5), scale=ss.periodic(WEEKDAYS)),
        fixed=lambda x: ss.outcome(x, delay=ss.par(3.0, name="lag")),
        beds=lambda x: ss.outcome(0.5 * x, delay=2, dur=ss.par(4.0, name="stay")),
    )
    return ss.Sim(disease, stop=STOP, dt=dt, solver=solver)


@functools.cache
def runs(solver):
    results = ss.parallel(reporting(solver), n_runs=RUNS).results
    return lambda name: np.asarray(results[name].values)


def assert_poisson(counts, means):
    assert (counts % 1 == 0).all()
    assert (abs(counts.mean(0) - means) <= 4 * np.sqrt(means / RUNS) + 1e-6).all()
    assert (abs(counts.var(0) - means) <= 4 * np.sqrt((means + 2 * means**2) / RUNS) + 1e-6).all()


def assert_binomial(counts, events, chance):
    """In the law of the residuals, given each run's events."""
    residuals, variance = counts - chance * events, chance * (1 - chance) * events.mean()
    assert ((counts >= 0) & (counts <= events) & (counts % 1 == 0)).all()
    assert abs(residuals.mean()) < 4 * np.sqrt(variance / residuals.size)
    assert residuals.var() == pytest.approx(variance, rel=4 * np.sqrt(2.5 / residuals.size))


SOLVERS = pytest.mark.parametrize("solver", ["binomial", "tau", "gillespie"])


@SOLVERS
def test_each_event_is_kept_by_its_weight(solver):
    series = runs(solver)
    events = series("arrival")[:, 1:]
    assert_binomial(series("some")[:, 1:], events, 0.3)
    assert_binomial(series("many")[:, 1:] - 2 * events, events, 0.25)
    np.testing.assert_array_equal(series("twice"), series("arrival"))
    assert_poisson(series("early")[:, 1:6], 0.9 * RATE * np.array([1, 1, 1, 0.5, 0]))


@SOLVERS
def test_each_event_has_a_delay_and_a_stay_of_its_own(solver):
    series, days = runs(solver), np.arange(1, STOP + 1)
    reported = np.array([integrate.quad(DELAY.cdf, day - 1, day)[0] for day in days])
    means = 0.5 * RATE * reported * np.tile(WEEKDAYS, 2)
    assert_poisson(series("late")[:, 1:], means)
    assert_poisson(series("late").sum(1), means.sum())
    np.testing.assert_array_equal(series("fixed")[:, 3:], series("arrival")[:, :-3])
    assert_poisson(series("beds")[:, 1:], 0.5 * RATE * 4 * -np.expm1(-np.maximum(days - 2, 0) / 4))
    kept = np.cov(series("beds")[:, 10], series("beds")[:, 12])[0, 1] / series("beds")[:, 10].var()
    assert kept == pytest.approx(np.exp(-2 / 4), abs=4 / np.sqrt(RUNS))


def test_weekly_steps_add_up_the_same_reports():
    results, days = ss.parallel(reporting("binomial", dt=7), n_runs=RUNS).results, np.arange(1, STOP + 1)
    daily = 0.5 * RATE * np.array([integrate.quad(DELAY.cdf, day - 1, day)[0] for day in days]) * np.tile(WEEKDAYS, 2)
    assert_poisson(np.asarray(results["late"].values)[:, 1:], daily.reshape(2, 7).sum(1))
    assert_poisson(np.asarray(results["fixed"].values)[:, 1:], RATE * np.array([4, 7]))
    assert_poisson(np.asarray(results["beds"].values)[:, 1:], 0.5 * RATE * 4 * -np.expm1(-np.array([5, 12]) / 4))


def test_a_run_in_pieces_draws_what_the_whole_does():
    model = reporting("binomial").model
    state, pieces = model.init(key=0), []
    for _ in range(2):
        state, results = model.advance(state, STOP // 2)
        pieces.append(results)
    whole = model(key=0)
    for name in ("some", "early", "late", "fixed", "beds"):
        np.testing.assert_array_equal(np.concatenate([x[name].values for x in pieces]), whole[name].values[1:])


@functools.cache
def simple(solver="binomial", data=None):
    disease = arrivals(
        cases=lambda x: ss.outcome(ss.par(0.3, name="share") * x, delay=ss.expon(ss.par(2.0, name="wait"))),
        deaths=lambda x: ss.outcome(ss.par(0.1, name="fatal") * x),
    )
    return ss.Sim(disease, stop=4, solver=solver, data=data and dict(day=[1, 2, 3, 4], **dict(data)))


def expected_cases(share, wait, day=4.0):
    return RATE * share * (day + wait * jnp.expm1(-day / wait))


def test_under_a_pathwise_gradient_outcomes_are_expected_values():
    model = simple().model
    events = model()["arrival"].values.sum()
    value, slope = jax.value_and_grad(lambda x: model(dict(fatal=x))["deaths"].values.sum())(0.1)
    np.testing.assert_allclose([value, slope], [0.1 * events, events])


def test_an_expectation_has_the_gradient_of_a_function_of_the_draws():
    def second_moment(pars):
        mean = expected_cases(**pars)
        return mean + mean**2

    def estimate(pars, key):
        return ss.expectation(simple().model, lambda x: x["cases"].values.sum() ** 2, pars, key, n_runs=2000)

    pars, slopes = dict(share=0.3, wait=2.0), jax.jit(jax.grad(estimate))
    found = [slopes(pars, jax.random.key(seed)) for seed in range(12)]
    for name, right in jax.grad(second_moment)(pars).items():
        own = np.array([each[name] for each in found])
        assert abs(own.mean() - right) < 4 * stats.sem(own) < 0.1 * abs(right)


def test_an_expectation_refuses_the_gradient_at_a_certain_weight():
    def estimate(fatal):
        return ss.expectation(simple().model, lambda x: x["deaths"].values.sum() ** 2, dict(fatal=fatal), n_runs=2)

    with pytest.raises(ss.CapabilityError, match="outcome's whole weight"):
        jax.grad(estimate)(1.0)


def test_the_filter_draws_an_exact_outcome_and_leaves_the_noise_of_another_to_its_likelihood():
    cases, deaths, particles = np.array([1, 3, 4, 6]), np.array([2, 1, 4, 2]), 20_000
    sim = simple(data=(("cases", tuple(cases)),))
    means = np.diff([expected_cases(0.3, 2.0, day) for day in np.arange(5.0)])
    exact = ss.fit.ParticleFilter(sim, ss.exact, particles)()
    chances = stats.poisson.pmf(cases, means)
    assert exact == pytest.approx(np.log(chances).sum(), abs=4 * np.sqrt(2 * (1 / chances).sum() / particles))
    events = np.arange(100)[:, None]
    right = np.log((stats.poisson.pmf(events, RATE) * stats.poisson.pmf(deaths, 0.1 * events)).sum(0)).sum()
    sim = simple(data=(("deaths", tuple(deaths)),))
    filtered = ss.fit.ParticleFilter(sim, ss.poisson(), particles).run(paths=20, model=sim.model)
    # The weights vary by under a third. Drawn as well, the deaths would give about 1 less.
    assert filtered.log_likelihood == pytest.approx(right, abs=4 * np.sqrt(4 / 9 / particles))
    np.testing.assert_allclose(filtered.paths["deaths"].values, 0.1 * filtered.paths["arrival"].values)
    assert (np.asarray(filtered.paths["cases"].values) % 1 == 0).all()


def test_synthetic_data_have_the_noise_of_reporting_once():
    sim = ss.Sim(arrivals(cases=lambda x: ss.outcome(0.5 * x)), stop=3000, solver="binomial")
    for likelihood, variance in ((ss.exact, 10), (ss.poisson(), 10 + 0.25 * RATE)):
        found = sim.to_synthetic_data(likelihood, results="cases")["cases"].var()
        assert found == pytest.approx(variance, rel=4 * np.sqrt(2.2 / 3000))
