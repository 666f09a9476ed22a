"""The samplers against SciPy, in Numba and in the JAX version that accelerators run."""

import jax
import jax.numpy as jnp
import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import starsim_jax as ss
from starsim_jax.backend.native import call, draws, generator, portable, samplers

STREAM, ROW = draws.Stream(np.array([0, 1], np.uint32)), draws.addresses(["test"])
COUNTS = [1, 2, 7, 48, 100, 1e3, 1e5, 1e7, 1e10]
CHANCES = [0, 1e-12, 2e-9, 1e-6, 1e-3, 0.03, 0.3, 0.5, 0.51, 0.9, 1 - 1e-6, 1 - 1e-12, 1]
SIZE = 40_000


@pytest.fixture(scope="module")
def quantiles():
    ss.compile()

    @numba.njit
    def each(n, p, u):
        return np.array([samplers.binomial_quantile(n[i], p[i], u[i]) for i in range(len(u))])

    def native(*args):
        return each(*(np.array(x, float) for x in np.broadcast_arrays(*args)))

    return native, lambda *args: np.asarray(
        jax.jit(jnp.vectorize(portable.binomial_quantile))(*np.broadcast_arrays(*args))
    )


@jax.jit
def binomials(n, p):
    return draws.binomial(STREAM, ROW, jnp.full((1, SIZE), n, float), jnp.full((1, SIZE), p, float))[0]


def fit_chance(values, law):
    """The p-value of a chi-squared test, in bins that each expect some of the values."""
    edges = np.unique(law.ppf(np.linspace(0, 1, 41)[1:-1]))
    edges = edges[law.sf(edges) * len(values) > 5]
    expected = np.diff([0, *law.cdf(edges), 1]) * len(values)
    observed = np.bincount(np.searchsorted(edges, values), minlength=len(expected))
    if len(expected) == 1:
        usual = law.median()
        return stats.binomtest(int((values != usual).sum()), len(values), 1 - law.pmf(usual)).pvalue
    return stats.chisquare(observed, expected).pvalue


@pytest.mark.parametrize("n", COUNTS)
def test_binomial_draws_fit(n):
    for p in CHANCES:
        values = np.asarray(binomials(float(n), float(p)))
        assert values.min() >= 0 and values.max() <= n and (values % 1 == 0).all()
        assert (values == n * p).all() if p in (0, 1) else fit_chance(values, stats.binom(int(n), p)) > 1e-4, p


@pytest.mark.parametrize("mean", [1e-12, 1e-3, 0.7, 11.9, 12.1, 300, 1e6, 1e10])
def test_poisson_draws_fit(mean):
    split = draws.poisson_split(jnp.full((1, SIZE), mean), "arrivals")
    ((values,),) = draws.multinomials(lambda *args: draws.binomial(STREAM, *args), [split])
    assert fit_chance(np.asarray(values[0]), stats.poisson(mean)) > 1e-4


@pytest.mark.parametrize("n", [3, 1e10])
def test_multinomial_draws_fit(n):
    chances = np.array([0.2, 0.0, 0.45, 0.35])
    split = draws.Multinomial(jnp.full((1, SIZE), float(n)), "abcd", list(chances), 0.0)
    values = np.concatenate(draws.multinomials(lambda *args: draws.binomial(STREAM, *args), [split])[0])
    assert (values.sum(0) == n).all() and not values[1].any()
    assert all(fit_chance(values[i], stats.binom(int(n), chances[i])) > 1e-4 for i in (0, 2, 3))
    expected = np.diag(chances) - np.outer(chances, chances)
    np.testing.assert_allclose(np.cov(values) / n, expected, atol=5 * 0.25 * np.sqrt(2 / SIZE))


@pytest.mark.parametrize("shape", [0.02, 0.36, 1, 2.5, 1e4, 1e10])
def test_gamma_draws_fit_and_match_the_portable_ones(shape):
    shapes = jnp.full((1, SIZE), float(shape))
    values = np.asarray(draws.gamma(STREAM, ROW, shapes))
    assert stats.kstest(values[0], stats.gamma(shape).cdf).pvalue > 1e-4
    seeds = portable.seeds(STREAM.key, np.zeros(3, np.uint32), ROW, shapes.shape[1])
    others = jax.jit(jnp.vectorize(portable.gamma))(seeds, shapes)
    assert np.isclose(values, others, rtol=1e-9, atol=1e-300).mean() > 0.999


@pytest.mark.slow
def test_a_draw_is_the_exact_quantile_far_into_both_tails(quantiles):
    rng = np.random.default_rng(0)
    p = np.where(rng.random(60_000) < 0.5, rng.random(60_000), 10 ** rng.uniform(-9, 0, 60_000))
    n = np.ceil(np.minimum(10 ** rng.uniform(-1, 4, 60_000) / (p * (1 - p)), 1e10))
    u = special.ndtr(rng.uniform(-7, 7, 60_000))
    u = 1 - (1 - u)
    native, in_jax = (each(n, p, u) for each in quantiles)
    law, slack = stats.binom(n, p), 1e-6 * np.minimum(u, 1 - u) + 1e-14 * (n * p * (1 - p) < 12)
    # The definition of a quantile, tested in the tail where SciPy keeps its digits.
    in_lower = (law.cdf(native) >= u - slack) & (law.cdf(native - 1) < u + slack)
    in_upper = (law.sf(native) <= 1 - u + slack) & (law.sf(native - 1) > 1 - u - slack)
    assert np.where(u < 0.5, in_lower, in_upper).all()
    assert (native != in_jax).mean() < 1e-3 and abs(native - in_jax).max() <= 1


@given(st.sampled_from([*COUNTS, 30, 51]), st.floats(0, 1), st.floats(0, 1), st.integers(0, 1000))
def test_draws_rise_with_the_uniform_the_count_and_the_chance(quantiles, n, p, other, more):
    u = np.linspace(1e-9, 1 - 1e-9, 2001)
    low, high = sorted((p, other))
    values = quantiles[0](n, low, u)
    assert (np.diff(values) >= 0).all()
    assert (quantiles[0](n, high, u) >= values).all() and (quantiles[0](n + more, low, u) >= values).all()


def test_bad_values_give_nan_unless_nobody_is_drawn(quantiles):
    n = np.array([5, 5, 5, 5, -1, np.nan, np.inf, 0.0])
    p = np.array([np.nan, -0.1, 1.1, np.inf, 0.5, 0.5, 0.5, np.nan])
    for each in quantiles:
        np.testing.assert_array_equal(each(n, p, 0.3), [np.nan] * 7 + [0])
    assert np.isnan(draws.gamma(STREAM, ROW, jnp.array([[0, -1, np.nan, np.inf]]))).all()


def test_counts_too_large_to_hold_do_not_hang(quantiles):
    for each in quantiles:
        np.testing.assert_allclose(each(n := np.array([1e15, 1e17, 1e300]), 0.5, 0.3), n / 2, rtol=1e-6)


def test_accelerators_make_the_same_draws():
    n, p = (jnp.asarray(each.reshape(1, 1, -1), float) for each in np.meshgrid(COUNTS * 20, CHANCES))
    kernel = call.Kernel("binomial", (jax.ShapeDtypeStruct(n.shape[1:], n.dtype),), portable=portable.binomial)
    args = (STREAM.key[None], np.array([[3, 1, 2]], np.uint32), ROW[None], n, p)
    on_cpu, elsewhere = (
        jax.jit(x, static_argnames="kernel")(*args, kernel=kernel) for x in (call.on_cpu, call.on_accelerator)
    )
    np.testing.assert_array_equal(on_cpu, elsewhere)


def test_the_generator_is_splitmix64():
    # The first outputs from the seed 0, as in the reference implementation.
    outputs = generator.child(np.zeros(1, np.uint64), np.arange(3, dtype=np.uint64))
    assert outputs.tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]


def test_neighbouring_addresses_are_independent():
    def uniforms(stream, name):
        trials = jnp.full((1, SIZE), 1e10)
        return np.asarray(draws.binomial(stream, draws.addresses([name]), trials, 0.5 + 0 * trials))[0]

    streams = [STREAM, *(STREAM._replace(**{field: 1}) for field in ("step", "part", "turn"))]
    streams += [draws.Stream(np.array(key, np.uint32)) for key in ([1, 1], [0, 2], [0, 0])]
    rows = [uniforms(each, "a") for each in streams] + [uniforms(STREAM, "b"), np.roll(uniforms(STREAM, "a"), 1)]
    assert abs(np.corrcoef(rows) - np.eye(len(rows))).max() < 4.5 / np.sqrt(SIZE)
