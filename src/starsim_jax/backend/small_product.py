"""A product with a small constant matrix, written out, so that it is one loop and can be part of a CPU kernel.

It is a primitive so that its transpose is one loop too. The one that JAX would derive has a sum for each row.
"""

import functools
import operator

import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Float

from .arrays import Value
from .stored import stored

Rows = tuple[tuple[float, ...], ...]

_product = Primitive("small_product")


def small_product(values: Float[Array, "lead rows *rest"], matrix: np.ndarray) -> Float[Array, "lead columns *rest"]:
    """The values times a matrix, along their second axis."""
    return _product.bind(values, rows=tuple(map(tuple, matrix.tolist())))


def _written_out(values: Value, *, rows: Rows) -> Value:
    matrix = np.array(rows, values.dtype).reshape((len(rows), -1) + (1,) * (values.ndim - 2))
    values = stored(values)
    return functools.reduce(operator.add, (values[:, index, None] * row for index, row in enumerate(matrix)))


def _batched(args: list[Value], axes: list[int], *, rows: Rows) -> tuple[Value, int]:
    return _product.bind(jnp.moveaxis(args[0], axes[0], -1), rows=rows), args[0].ndim - 1


_product.def_impl(_written_out)
_product.def_abstract_eval(lambda x, rows: x.update(shape=(x.shape[0], len(rows[0]), *x.shape[2:]), weak_type=False))
ad.deflinear2(_product, lambda cotangent, _, rows: [small_product(cotangent, np.transpose(rows))])
batching.primitive_batchers[_product] = _batched
mlir.register_lowering(_product, mlir.lower_fun(_written_out, multiple_results=False))
