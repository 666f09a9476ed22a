"""Delays' kernels against SciPy, convolutions against NumPy, and a fit's shortened run against the whole one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.polynomial import legendre
from scipy import stats

import starsim_jax as ss
from starsim_jax.backend.short_convolution import short_convolution
from starsim_jax.backend.small_product import small_product
from starsim_jax.model import families
from starsim_jax.program.nodes import ONE, leaf
from starsim_jax.program.program import Delay
from starsim_jax.results.convolution import convolved, convolved_by_period
from starsim_jax.results.delay_kernels import kernels
from starsim_jax.results.interpolation import over_periods

LAGS = 24
MEANS, SPREADS = (
    each.ravel() for each in np.meshgrid([0.3, 1.0, 2.45, 3.5, 9.0, 14.6], [0.004, 0.03, 0.08, 0.2, 0.5, 1])
)
SIGMAS = np.sqrt(np.log1p(SPREADS**2))
DELAYS = {
    families.LogNormal: (
        dict(mean=MEANS, std=MEANS * SPREADS),
        stats.lognorm(SIGMAS, 0, MEANS / np.exp(SIGMAS**2 / 2)),
    ),
    families.Gamma: (dict(mean=MEANS, std=MEANS * SPREADS), stats.gamma(SPREADS**-2, 0, MEANS * SPREADS**2)),
    families.Weibull: (dict(shape=0.2 / SPREADS + 1, scale=MEANS), stats.weibull_min(0.2 / SPREADS + 1, 0, MEANS)),
    families.Uniform: (
        dict(low=MEANS * (1 - SPREADS), high=MEANS),
        stats.uniform(MEANS * (1 - SPREADS), MEANS * SPREADS),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("family", DELAYS, ids=lambda family: family.name)
def test_a_kernel_is_right_for_delays_of_any_width(family):
    arguments, exact = DELAYS[family]
    nodes = tuple(leaf("par", name, MEANS.shape) for name in arguments)
    delay = Delay(family, tuple(arguments), nodes, ONE, LAGS)
    kernel, left_out = jax.jit(lambda *values: kernels(delay, dict(zip(nodes, values, strict=True)), 1.0, 1, 4, 1))(
        *arguments.values()
    )
    # An event at the phase `x` of its step lands `lag` steps later if its delay is from `lag - x` to `lag + 1 - x`.
    x = (np.arange(2000) + 0.5) / 2000
    chances = np.diff(exact.cdf(np.arange(LAGS + 1)[:, None, None] - x[:, None]), axis=0)
    expected = np.einsum("jxg,xk->jkg", chances, legendre.legvander(2 * x - 1, 5) * (2 * np.arange(6) + 1)) / len(x)
    # The midpoint rule is the less exact of the two, for a delay that is only a few of its cells wide.
    tolerance = np.where(exact.std() < 0.01, 2e-4, 2e-5)
    error = abs(np.concatenate([kernel[:, :, 0], left_out], 1) - expected) / (2 * np.arange(6) + 1)[:, None]
    assert (error < tolerance).all()


@pytest.mark.parametrize(
    ("steps", "lags", "groups", "own"),
    [
        (1, 9, (), ()),
        (40, 41, (), ()),
        (23, 4, (3, 2), (1, 2)),
        (9, 30, (3, 2), (3, 1)),
        (170, 60, (3, 2), (1, 2)),
        (300, 301, (2, 2), (1, 1)),
    ],
)
def test_convolutions_are_numpys(steps, lags, groups, own):
    rng = np.random.default_rng(0)
    flow, kernel = rng.random((steps, 2, *groups)), rng.random((lags, 2, 1, *own))
    expected, every = np.zeros((steps + lags - 1, 1, *groups)), np.broadcast_to(kernel, (lags, 2, 1, *groups))
    for moment, *group in np.ndindex(2, *groups):
        expected[:, 0, *group] += np.convolve(flow[:, moment, *group], every[:, moment, 0, *group])
    periods = [(7, 0), (7, 3), (2, 1)] * (steps > 1)

    def each_way(flow, kernel):
        by_period = [convolved_by_period(flow, kernel, *each) for each in periods]
        return convolved(flow, kernel, len(expected)), convolved(flow, kernel, steps), by_period

    whole, cut, by_period = jax.jit(each_way)(flow, kernel)
    np.testing.assert_allclose(whole, expected, rtol=1e-12)
    np.testing.assert_allclose(cut, expected[:steps], rtol=1e-12)
    for (period, first), found in zip(periods, by_period, strict=True):
        totals = np.zeros_like(expected[:steps])
        for end in range(first or period, steps + 1, period):
            totals[end - 1] = expected[max(end - period, 0) : end].sum(0)
        np.testing.assert_allclose(found, totals, rtol=1e-12)


def test_the_edges_of_periods():
    points = np.arange(31.0)
    assert over_periods(points, np.array([2.0, 9, 27]), np.array([9.0, 16, 30])).edges().tolist() == [2, 9, 16, 27, 30]
    assert over_periods(points, np.array([2.0]), np.array([9.5])).edges().tolist() == [2, 8, 9, 10, 11]


def reported(days, scale=None, **options):
    S, I, R = ss.states("S I R")
    infection = S >> I @ ss.par(0.4, bounds=[0, 2], name="beta") * I
    delay = ss.lognormal(mean=ss.par(6, bounds=[2, 12], name="delay"), std=3)
    cases = ss.outcome(ss.par(0.3, bounds=[0, 1], name="share") * infection, delay, scale, likelihood=ss.poisson())
    sir = ss.Disease(infection=infection, recovery=I >> R @ 0.1, cases=cases, init_n=10)
    return ss.Sim(sir, data=dict(day=days, cases=[40, 200, 500, 400]), stop=42, **options).log_density()


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        dict(days=[10, 17, 24, 38], burn_in=5),
        dict(days=[14, 21, 28, 42], dt=7, burn_in=10),
        dict(days=[10.5, 17.5, 24.5, 31.5]),
        dict(days=[10, 17, 24, 31], scale=ss.periodic([1.5, 1, 0.2])),
    ],
    ids=["weeks", "inner steps", "between points", "weekdays"],
)
def test_a_fit_reads_the_same_totals_as_a_whole_run(options):
    density = reported(**options)

    def by_whole_run(values):
        return density.expected_in(density.run(values))

    values = density.space.transform(density.initial)[0]
    found, whole = (jax.jit(lambda x, f=f: (f(x), jax.jacfwd(f)(x)))(values) for f in (density.expected, by_whole_run))
    np.testing.assert_allclose(jax.tree.leaves(found), jax.tree.leaves(whole), rtol=1e-9)


@pytest.mark.slow
def test_a_share_that_changes_between_pieces_is_that_at_the_time_of_the_event():
    model = reported([7, 14, 21, 28]).model
    state, first = model.advance(model.init(), 21)
    later = model.with_pars({"share": 0.0}).advance(state, 21)[1]
    reports = first["cases"].values.sum() + later["cases"].values.sum()
    np.testing.assert_allclose(reports, 0.3 * first["infection"].values.sum(), rtol=1e-3)


def test_a_short_convolution_has_the_derivatives_of_jaxs_own():
    def by_jax(first, second):
        return jnp.stack([jnp.convolve(a, b)[:11] for a, b in zip(first, second, strict=True)])

    def derivatives(convolve):
        def total(both):
            return jnp.sin(convolve(*both)).sum()

        return jax.jit(lambda both: (jax.grad(total)(both), jax.hessian(total)(both)))

    both = np.random.default_rng(1).random((2, 2, 11))
    for found, expected in zip(derivatives(short_convolution)(both), derivatives(by_jax)(both), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-12)


def test_a_small_product_has_the_derivatives_of_jaxs_own():
    values, matrix = np.random.default_rng(0).normal(size=(2, 5, 3, 2)), np.arange(12.0).reshape(3, 4) / 20

    def derivatives(product):
        return jax.jit(jax.vmap(jax.hessian(lambda each: jnp.sin(product(each)).sum())))(values)

    expected = derivatives(lambda each: jnp.einsum("jrg,rc->jcg", each, matrix))
    np.testing.assert_allclose(derivatives(lambda each: small_product(each, matrix)), expected, atol=1e-13)
