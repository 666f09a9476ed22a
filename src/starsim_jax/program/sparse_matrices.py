"""Products with matrices between places: large ones, and sparse ones whose layout is fixed."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Float

from ..backend.arrays import Value, namespace
from ..backend.stored import stored

_LARGE = 100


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
        output_tangents.append(stored(of_matrix @ stored(jnp.asarray(vector))))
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
        # Otherwise the gather's operand is worked out again for each entry, which makes a gradient twice as slow.
        picked = stored(xp.asarray(moved)).at[columns].get(mode="promise_in_bounds", wrap_negative_indices=False)
        sums = stored(jax.ops.segment_sum(weights * picked, rows, len(moved), mode="promise_in_bounds"))
    return xp.moveaxis(sums, 0, axis)
