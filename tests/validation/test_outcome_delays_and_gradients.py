"""Drawn outcomes at awkward values: delays within a step, and gradients at whole weights. Arrivals are Poisson."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import starsim_jax as ss
from starsim_jax.ensembles.linearity import linear_outcomes

RATE, STOP = 20.0, 6
(A,) = ss.states("A")


@pytest.mark.parametrize(
    ("solver", "delay", "excess"),
    [("gillespie", 1.5, 0), ("binomial", 1.3, 0), ("gillespie", ss.gamma(mean=1.5, std=0.05), 0.05)],
)
def test_a_delay_of_part_of_a_step_leaves_a_poisson_process_one(solver, delay, excess):
    arrival = ss.outside >> A @ RATE
    disease = ss.Disease(arrival=arrival, late=ss.outcome(arrival, delay=delay))
    counts = np.asarray(ss.parallel(ss.Sim(disease, stop=STOP, solver=solver), n_runs=2000).results["late"].values)
    counts = counts[:, 3:]
    assert abs(counts.mean() - RATE) < 4 * np.sqrt(RATE / counts.size)
    assert abs(counts.var() / RATE - 1) < excess + 4 * np.sqrt(2.05 / counts.size)


@functools.cache
def model():
    arrival = ss.outside >> A @ ss.par(RATE, name="rate")
    cases = ss.outcome(ss.par(1.0, name="share") * arrival, delay=ss.par(2.0, name="lag"))
    cost = ss.outcome(ss.par(120.0, name="price") * arrival)
    return ss.Sim(ss.Disease(arrival=arrival, cases=cases, cost=cost), stop=STOP, solver="binomial").model


def test_the_mean_of_an_outcome_has_a_gradient_at_a_whole_weight_and_delay():
    def estimate(pars, key):
        return ss.expectation(model(), lambda x: x["cases"].values.sum() + x["cost"].values[-1] / 10, pars, key, 2000)

    pars, slopes = dict(rate=RATE, share=1.0, lag=2.0, price=120.0), jax.jit(jax.grad(estimate))
    found = [slopes(pars, jax.random.key(seed)) for seed in range(12)]
    for name, right in dict(rate=STOP - 2 + 12, share=RATE * (STOP - 2), lag=-RATE, price=RATE / 10).items():
        own = np.array([each[name] for each in found])
        assert abs(own.mean() - right) < 4 * stats.sem(own) < 0.1 * abs(right)


@pytest.mark.parametrize(
    ("function", "linear"),
    [
        (lambda cases, cost: 1.0, {0, 1}),
        (lambda cases, cost: jnp.cumsum(cases)[2:].mean() * cost[1] / 3, {0, 1}),
        (lambda cases, cost: cases @ cases + cost[0], {1}),
        (lambda cases, cost: cases.sum() / cost.sum(), {0}),
        (lambda cases, cost: jnp.where(cases > 3, cost, 0).sum(), {1}),
        (lambda cases, cost: cases.max() + cost.astype(int)[1], set()),
        (lambda cases, cost: jax.lax.scan(lambda x, y: (x * y, x), 1.0, cases)[0], {1}),
    ],
)
def test_only_linear_functions_are_taken_for_such(function, linear):
    example = jax.eval_shape(lambda: model()())
    assert linear_outcomes(lambda x: function(x["cases"].values, x["cost"].values), example) == linear
