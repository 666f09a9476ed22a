"""The values that JAX works out for a kernel, packed into one buffer."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...backend.native import tape
from ...program.circuit import Coefficient
from ...program.nodes import Environment, evaluate, tabulate


def by_unit(values: Float[Array, "rows *groups"], place: int | None) -> Float[Array, "rows #units size"]:
    """Values by group, reshaped by unit: a place that the kernel can run by itself, or else the whole population."""
    values = values[:, None] if place is None else jnp.moveaxis(values, place + 1, 1)
    return values.reshape((*values.shape[:2], -1))


def tables_of(
    coefficients: Sequence[Coefficient], place: int | None, env: Environment, columns: Environment
) -> list[Float[Array, "#slots #units size"]]:
    """Each coefficient at the rows of `columns`, or once, shaped (slots or 1, units or 1, size)."""
    tables = []
    for node, shape, _, _ in coefficients:
        values = tabulate(node, env, columns) if node.varies and columns else jnp.asarray(evaluate(node, env))[None]
        if shape is None:
            tables.append(jnp.swapaxes(values, 1, 2).reshape(len(values), 1, -1).astype(float))
            continue
        values = values.reshape((len(values),) + (1,) * (len(shape) + 1 - values.ndim) + values.shape[1:])
        tables.append(by_unit(jnp.broadcast_to(values, np.broadcast_shapes(values.shape, shape)), place).astype(float))
    return tables


def packed(
    coefficients: Sequence[Coefficient], tables: Sequence[Float[Array, "#slots #units size"]]
) -> tuple[Float[Array, " numbers"], np.ndarray]:
    """The tables end to end, and the copies that load them into their registers."""
    starts = np.cumsum([0, *(table.size for table in tables)])
    if starts[-1] >= 2**31:
        raise MemoryError(
            "This run has more than 2^31 values that vary in time. Take it in pieces, with model.advance."
        )
    rows = [
        (each.register, each.size, start, each.size * (x.shape[1] > 1), x.size // len(x) * (len(x) > 1))
        for each, x, start in zip(coefficients, tables, starts, strict=False)
    ]
    return jnp.concatenate([jnp.zeros(0), *map(jnp.ravel, tables)]), np.array(rows, np.int32).reshape(-1, tape.COPY)
