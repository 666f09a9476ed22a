"""What each kind of node computes, as `function(data, *arguments)`, on NumPy or JAX arrays."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..backend.arrays import Value, namespace, not_negative, share_of, without_gradient
from ..errors import CapabilityError
from . import sparse_matrices
from .dwell_times import masses, phase_types
from .dwell_times.race_stage_rates import race_stage_rates

CERTAIN = 1e30
OF_ONE_AGENT = ("own", "now", "in_state", "mother", "passed_in_group", "born_to")
# Values this close, as a share of their size, compare as equal, so that rounding cannot move a clock's limit by a step.
SAME_WITHIN = 1e-9


def _static(data: tuple[bytes, str, tuple[int, ...]]) -> Value:
    return np.frombuffer(data[0], data[1]).reshape(data[2])


def _divide(_: None, a: Value, b: Value) -> Value:
    with np.errstate(divide="ignore"):
        return a / b


def _power_of_count(_: None, base: Value, exponent: Value) -> Value:
    """A power whose gradient stays finite where the compartment is empty."""
    xp = namespace(base, exponent)
    is_empty = (base == 0) | ((base < 0) & (exponent % 1 != 0))
    limit = xp.where(exponent == 1, base, xp.where(exponent > 0, 0.0, xp.where(exponent == 0, 1.0, math.inf)))
    return xp.where(is_empty, limit, xp.where(is_empty, 1.0, base) ** exponent)


def _stack(_: None, *items: Value) -> Value:
    xp = namespace(*items)
    return xp.stack(xp.broadcast_arrays(*items))


def _take(offset: int, values: Value, index: Value) -> Value:
    xp = namespace(values, index)
    return xp.take(values, xp.clip(xp.asarray(index + offset).astype(int), 0, len(values) - 1), axis=0)


def _along(data: tuple[int, int], values: Value) -> Value:
    """A list of values, laid along one axis of the groups."""
    axis, rank = data
    values = values.reshape(values.shape + (1,) * (rank + 1 - values.ndim))
    return namespace(values).swapaxes(values, 0, axis + 1)[0]


def _contract(axes: tuple[int, ...], matrix: Value, shares: Value) -> Value:
    """A contact matrix times the shares, over the groups along `axes`."""
    xp = namespace(matrix, shares)
    if shares.size == len(matrix) and list(axes) == sorted(axes):
        return sparse_matrices.dense_product(matrix, shares.reshape(-1)).reshape(shares.shape)
    moved = xp.moveaxis(shares, axes, range(len(axes)))
    return xp.moveaxis((matrix @ moved.reshape(len(matrix), -1)).reshape(moved.shape), range(len(axes)), axes)


def _moment(data: tuple[Any, tuple[str, ...], str], *args: Value) -> Value:
    family, names, moment = data
    return operator.attrgetter(moment)(family.of(names, args))


def _beyond(data: tuple[Any, tuple[str, ...]], limit: Value, *args: Value) -> Value:
    return 1 - data[0].of(data[1], args).cdf(limit)


def _walk(_: None, steps: Value) -> Value:
    xp = namespace(steps)
    return xp.concatenate([xp.zeros((1, *steps.shape[1:])), xp.cumsum(steps, 0)])


def _hazard_of_chance(_: None, chance: Value) -> Value:
    """A certainty is a hazard too large to escape, but finite, so that a factor of 0 still beats it."""
    xp = namespace(chance)
    return xp.where(chance < 1, -xp.log1p(-xp.where(chance < 1, chance, 0.0)), CERTAIN)


def _at_least(_: None, a: Value, b: Value) -> Value:
    xp = namespace(a, b)
    return 1.0 * (a >= b - SAME_WITHIN * xp.where(xp.isfinite(b), abs(b), 0.0))


def _bin(_: None, x: Value, edges: Value) -> Value:
    xp = namespace(x, edges)
    return 1.0 * xp.searchsorted(edges, x + SAME_WITHIN * xp.where(xp.isfinite(x), abs(x), 0.0), "right")


def _look_up(_: None, index: Value, values: Value) -> Value:
    xp = namespace(index, values)
    is_inside = (index >= 0) & (index < len(values))
    return xp.where(is_inside, xp.take(values, xp.where(is_inside, index, 0).astype(int)), xp.nan)


def _has_no_mean(*_: Any) -> Value:
    raise CapabilityError(
        "A value that differs from one agent to the next, such as a clock, an attribute, an exact age or a function of "
        "uids, has no value for a whole group. R0, Rt, when=, a capacity, an inflow and a state that is not people "
        "need one. Stratify by what it reads, or leave those out."
    )


def _elementwise(name: str) -> Callable[..., Value]:
    return lambda _, *args: getattr(namespace(*args), name)(*args)


OPERATIONS: dict[str, Callable[..., Value]] = {
    "static": _static,
    "add": lambda _, a, b: a + b,
    "subtract": lambda _, a, b: a - b,
    "multiply": lambda _, a, b: a * b,
    "divide": _divide,
    "power": lambda _, a, b: a**b,
    "power_of_count": _power_of_count,
    "inverse": lambda _, a: share_of(1.0, a),
    **{name: _elementwise(name) for name in ("cos", "exp", "log1p", "round", "maximum", "transpose")},
    **{name: _elementwise(name) for name in ("minimum", "log", "floor", "tanh")},
    "where": lambda _, is_so, a, b: namespace(is_so, a, b).where(is_so != 0, a, b),
    "at_least": _at_least,
    "bin": _bin,
    "largest": lambda _, a: abs(a).max(),
    "look_up": _look_up,
    **dict.fromkeys(OF_ONE_AGENT, _has_no_mean),
    "escape": masses.escape,
    "not_negative": lambda _, a: not_negative(a),
    "matmul": lambda _, a, b: a @ b,
    "sum": lambda axes, a: a.sum(axes, keepdims=True),
    "reshape": lambda shape, a: namespace(a).reshape(a, shape),
    "select": lambda indices, a: a[np.array(indices)],
    "gather": lambda _, a, indices: a[indices.astype(int)],
    "at_levels": lambda data, a: namespace(a).take(a, np.array(data[1]), data[0]),
    "couple": sparse_matrices.product,
    "fixed_leaving": masses.fixed_leaving,
    "exact_leaving": masses.exact_leaving,
    "hazard_within_step": masses.hazard_within_step,
    "mean_stay": masses.mean_stay,
    "matched_weights": masses.matched_weights,
    "bins": masses.bins,
    "components": phase_types.components,
    "race_stage_rates": race_stage_rates,
    "passed": lambda _, knots, time: (knots <= time).sum(),
    "stack": _stack,
    "take": _take,
    "along": _along,
    "contract": _contract,
    "moment": _moment,
    "beyond": _beyond,
    "walk": _walk,
    "index_below": lambda size, a: namespace(a).clip(namespace(a).nan_to_num(a), 0, size - 1),
    "hazard_of_chance": _hazard_of_chance,
    # Agents each draw their own. Elsewhere, a trait is at its mean.
    "trait": lambda _, mean, *args: mean,
    "refuse_gradient": lambda reason, a: without_gradient(reason)(a),
    # A value in pieces. Its data is what a delivery at a time point reads in its place.
    "between_points": lambda _, value: value,
    "beside": lambda _, value, guard: value,
    # A stochastic solver supplies the draws. Elsewhere, noise is at its mean.
    "noise": lambda _, std, step: 1 + 0 * std,
    # The dates at which a series jumps, marked for solvers that cannot differentiate in them.
    "jumps": lambda _, times: times,
    # A count that JAX advances, so that native code takes it as a coefficient.
    "amount": lambda _, count: count,
    # 1 where and while the named modifier acts. R0 is worked out with it at 0.
    "intervention": lambda _, weight: weight,
    # A user's function, traced or not, and one of its outputs.
    "call": lambda function, *args: function(*args),
    "python": lambda _, output: output,
    # The times at which a traced function jumps, where parameters move them.
    "crossings": lambda search, *args: search(*args),
    "output": lambda index, outputs: outputs[index],
    # Markers that the next-generation matrix reads: a count that transmits, and a cycle beside its average.
    "carrier": lambda _, count: count,
    "cycle": lambda _, value, average: value,
}
