"""A gradient that is compiled as one kernel is the one that JAX gives, under every transformation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from starsim_jax.backend.loops import with_gradient_kernel
from starsim_jax.model.families import NegativeBinomial, log_gamma

X, DATA = np.array([0.3, 1.2, -0.7, 2.0, 0.5, 1.0]), np.arange(5.0)


def picking(x, data):
    return (jnp.sin(jnp.take(x.reshape(3, 2), np.array([2, 0, 0, 1, 2]), axis=0)).prod(1) * data).sum() ** 2


def with_a_large_product(x, data):
    matrix = jnp.outer(jnp.tile(x, 3), jnp.tile(x, 3))
    return jnp.cos(matrix @ matrix).sum() * data.sum()


@pytest.mark.parametrize(("function", "kernels"), [(picking, 1), (with_a_large_product, 0)])
def test_every_derivative_is_that_of_the_function(function, kernels):
    def derivatives(f):
        def each_way(x, data):
            batch = jax.vmap(jax.grad(f), (0, None))(jnp.stack([x, 2 * x]), data)
            seconds = jax.hessian(f)(x, data), jax.jacrev(jax.grad(f))(x, data)
            return f(x, data), batch, jax.jacfwd(f)(x, data), jax.grad(f, (0, 1))(x, data), seconds

        return jax.tree.leaves(jax.jit(each_way)(X, DATA))

    whole = with_gradient_kernel(function)
    for found, expected in zip(derivatives(whole), derivatives(function), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)
    assert jax.jit(jax.grad(whole)).lower(X, DATA).as_text().count("xla_cpu_small_call") >= kernels


def test_log_gamma_and_its_derivatives_are_scipys():
    z = np.concatenate([np.geomspace(1e-8, 1e15, 200), np.arange(0.5, 12, 0.5)])
    found = jax.jit(jax.vmap(lambda x: (log_gamma(x), jax.grad(log_gamma)(x), jax.grad(jax.grad(log_gamma))(x))))(z)
    expected = special.gammaln(z), special.digamma(z), special.polygamma(1, z)
    np.testing.assert_allclose(found, expected, rtol=1e-12, atol=2e-14)
    assert np.isposinf(jax.jit(log_gamma)(np.array([0.0, -1.0, -20.0]))).all()


@pytest.mark.parametrize("size", [0.2, 7.5, 3e4])
def test_a_negative_binomial_and_its_gradient(size):
    counts, means = np.array([0.0, 0, 3, 40, 9000]), np.array([0.0, 2.5, 0.1, 44, 8000])
    found, (by_mean, by_size) = jax.jit(
        jax.value_and_grad(lambda mean, n: NegativeBinomial(mean, n).logpdf(counts).sum(), (0, 1))
    )(means, size)
    np.testing.assert_allclose(found, stats.nbinom.logpmf(counts, size, size / (size + means)).sum(), rtol=1e-10)
    np.testing.assert_allclose(by_mean, counts / np.maximum(means, 1e-9) - (size + counts) / (size + means))
    rising = special.digamma(size + counts) - special.digamma(size)
    np.testing.assert_allclose(by_size, (rising - np.log1p(means / size) + (means - counts) / (size + means)).sum())
