"""The convolution of short series by a loop, which unlike a product of matrices can be part of one CPU kernel.

It is a primitive so that its transposes are the same loop. Those that JAX would derive are sums that XLA does not
vectorise.
"""

import functools
import operator
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Float

from .arrays import Value, varying_like
from .stored import stored

Series = Float[Array, "*batch time"]

# Terms added in each pass over the sums.
_UNROLLED = 8

_convolve = Primitive("short_convolution")


def short_convolution(first: Series, second: Series) -> Series:
    """The start of each pair's convolution along the last axis, as long as they are. The two have one shape."""
    return _convolve.bind(*varying_like((first, second), (first, second)))


def _by_loop(first: Series, second: Series) -> Series:
    length, others = first.shape[-1], [(0, 0)] * (first.ndim - 1)
    spare = -length % _UNROLLED
    first, second = jnp.pad(first, [*others, (0, spare)]), jnp.pad(second, [*others, (length + spare, 0)])

    def add(index: Value, sums: Series) -> Series:
        start = index * _UNROLLED
        weights = lax.dynamic_slice_in_dim(first, start, _UNROLLED, -1, allow_negative_indices=False)
        begin = length + spare - start - _UNROLLED
        window = stored(lax.dynamic_slice_in_dim(second, begin, length + _UNROLLED, -1, allow_negative_indices=False))
        terms = (weights[..., lag, None] * window[..., _UNROLLED - lag :][..., :length] for lag in range(_UNROLLED))
        return functools.reduce(operator.add, terms, sums)

    return lax.fori_loop(0, (length + spare) // _UNROLLED, add, jnp.zeros_like(first[..., :length]))


def _transposed(cotangent: Series, other: Series) -> Series:
    return short_convolution(cotangent[..., ::-1], other)[..., ::-1]


def _batched(args: Sequence[Value], axes: Sequence[int | None]) -> tuple[Series, int]:
    leading = (x[None] if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in zip(args, axes, strict=True))
    return short_convolution(*jnp.broadcast_arrays(*leading)), 0


_convolve.def_impl(jax.jit(_by_loop))
_convolve.def_abstract_eval(lambda first, _: first.update(weak_type=False))
ad.defbilinear(
    _convolve, lambda each, _, second: _transposed(each, second), lambda each, first, _: _transposed(each, first)
)
batching.primitive_batchers[_convolve] = _batched
mlir.register_lowering(_convolve, mlir.lower_fun(_by_loop, multiple_results=False))
