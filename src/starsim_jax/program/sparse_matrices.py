"""Products with matrices between places: large ones, and sparse ones whose layout is fixed."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Float

from ..backend.arrays import Value, namespace, xla_metadata_call

_LARGE = 100
# An identity that XLA's CPU compiler cannot fuse through. Without it, the operand of a gather is worked out again for
# each entry, which makes a gradient twice as slow. An optimisation barrier is removed too early to serve.
_stored = Primitive("stored")
_stored.def_impl(lambda value: value)
_stored.def_abstract_eval(lambda value: value)
ad.deflinear2(_stored, lambda cotangent, _: [_stored.bind(cotangent)])
batching.defvectorized(_stored)
mlir.register_lowering(_stored, lambda _, value: [value])
mlir.register_lowering(
    _stored, mlir.lower_fun(xla_metadata_call(lambda value: value, inlineable="false"), False), "cpu"
)


class Links(NamedTuple):
    """Where the entries of a sparse matrix lie, as the bytes of 32-bit integers."""

    rows: bytes
    columns: bytes

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        return np.frombuffer(self.rows, np.int32), np.frombuffer(self.columns, np.int32)

    @property
    def transposed(self) -> "Links":
        return Links(self.columns, self.rows)


def dense_product(matrix: Float[Value, "rows columns"], vector: Float[Value, " columns"]) -> Float[Value, " rows"]:
    is_plain = len(vector) < _LARGE or namespace(matrix, vector) is np
    return matrix @ vector if is_plain else _large_product(matrix, vector)


@jax.custom_jvp
def _large_product(matrix: Float[Value, "rows columns"], vector: Float[Value, " columns"]) -> Float[Value, " rows"]:
    return matrix @ vector


@functools.partial(_large_product.defjvp, symbolic_zeros=True)
def _large_jvp(values: tuple[Value, Value], tangents: tuple[Value, Value]) -> tuple[Value, Value]:
    """The derivative of a large product, with its vectors stored.

    The gradient in the matrix is an outer product, in which XLA would work out each vector again for each entry.
    """
    (matrix, vector), (of_matrix, of_vector) = values, tangents
    output_tangents = [] if isinstance(of_vector, SymbolicZero) else [matrix @ of_vector]
    if not isinstance(of_matrix, SymbolicZero):
        output_tangents.append(_stored.bind(of_matrix @ _stored.bind(jnp.asarray(vector))))
    return matrix @ vector, sum(output_tangents[1:], output_tangents[0])


def product(
    data: tuple[int, Links], weights: Float[Value, " entries"], values: Float[Value, "*groups"]
) -> Float[Value, "*groups"]:
    """The matrix with these entries times the values, along one axis."""
    xp, axis, (rows, columns) = namespace(weights, values), data[0], data[1].arrays
    moved = xp.moveaxis(values, axis, 0)
    weights = weights.reshape((-1,) + (1,) * (moved.ndim - 1))
    if xp is np:
        sums = np.zeros(moved.shape)
        np.add.at(sums, rows, weights * moved[columns])
    else:
        picked = _stored.bind(xp.asarray(moved)).at[columns].get(mode="promise_in_bounds", wrap_negative_indices=False)
        sums = _stored.bind(jax.ops.segment_sum(weights * picked, rows, len(moved), mode="promise_in_bounds"))
    return xp.moveaxis(sums, 0, axis)
