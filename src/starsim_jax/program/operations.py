"""The table of operations: what each kind of node computes, its opcode in native code, and its properties.

Arithmetic is that of NumPy and JAX, as it must be in users' own functions: `0 * inf` is NaN, and a comparison with NaN
is false. An agent's own values need other rules, since the time since an event that never happened is infinite. So in
their formulas, an operation gives way to the one that its `for_agents` names. Each means the same in every evaluator.
"""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..backend.arrays import Value, namespace, not_negative, share_of, without_gradient
from ..backend.native import opcodes
from ..errors import CapabilityError
from . import sparse_matrices, trend_paths
from .dwell_times import generation_times, masses, phase_types
from .dwell_times.race_stage_rates import at_speeds, race_stage_rates

CERTAIN = 1e30


@dataclass(frozen=True)
class Operation:
    """What a kind of node does. A property is set only where something relies on it, and false is the safe answer.

    Attributes:
        evaluate: `function(data, *arguments)`, on NumPy or JAX arrays.
        opcode: Its number in the register machine, if it has one of its own.
        for_agents: The operation that takes its place where it reads an agent's own values.
        is_elementwise: Each element depends only on the same element of the arguments.
        is_linear: It is linear in all its arguments together, as a sum is.
        is_product: It is linear in each argument, with the others held.
        is_comparison: It is 1 where something holds, and 0 where it does not.
        is_marker: It is its first argument, and native code may drop it.
        keeps_whole: Whole numbers give a whole number.
        keeps_positive: Positive numbers give a positive number.
        keeps_sign: It has the sign of its factors or terms, so that they can be checked in its place.
        reads_table: It finds its first argument in the second, which is the same for everyone.
        is_column: Each agent keeps its value. The arguments only say how that starts.
        is_of_one_agent: It has no value for a whole group.
        adds_counts: Given counts of people, it is their plain sum, with no weights.
        mixes_groups: It multiplies its second argument by a matrix over groups, which is its first.
        is_users_code: It is the result of a user's function, so nothing is known of how it is worked out.
        is_set_in_run: It may change during a run, whatever its node's `varies` says.
        is_known_ahead: It is a leaf that has a value at any time, without running the model.
        is_causal: More rows at the end of its arguments only add rows at the end of its value.
    """

    evaluate: Callable[..., Value]
    opcode: int | None = None
    for_agents: str | None = None
    is_elementwise: bool = False
    is_linear: bool = False
    is_product: bool = False
    is_comparison: bool = False
    is_marker: bool = False
    keeps_whole: bool = False
    keeps_positive: bool = False
    keeps_sign: bool = False
    reads_table: bool = False
    is_column: bool = False
    is_of_one_agent: bool = False
    adds_counts: bool = False
    mixes_groups: bool = False
    is_users_code: bool = False
    is_set_in_run: bool = False
    is_known_ahead: bool = False
    is_causal: bool = False

    def __call__(self, data: Any, *arguments: Value) -> Value:
        return self.evaluate(data, *arguments)

    @property
    def is_native_arithmetic(self) -> bool:
        return self.is_elementwise and self.opcode is not None


def _static(data: tuple[bytes, str, tuple[int, ...]]) -> Value:
    return np.frombuffer(data[0], data[1]).reshape(data[2])


def _divide(_: None, a: Value, b: Value) -> Value:
    with np.errstate(divide="ignore"):
        return a / b


def _power_of_count(_: None, base: Value, exponent: Value) -> Value:
    """A power whose gradient stays finite where the compartment is empty."""
    xp = namespace(base, exponent)
    is_empty = (base == 0) | ((base < 0) & (exponent % 1 != 0))
    at_most_zero = xp.where(exponent == 0, 1.0, xp.where(exponent < 0, math.inf, math.nan))
    limit = xp.where(exponent == 1, base, xp.where(exponent > 0, 0.0, at_most_zero))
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


def _hazard_of_chance(_: None, chance: Value) -> Value:
    """The cumulative hazard, -log(1 - chance).

    A certainty is a hazard too large to escape, but finite, so that a factor of 0 still beats it.
    """
    xp = namespace(chance)
    return xp.where(chance < 1, -xp.log1p(-xp.where(chance < 1, chance, 0.0)), CERTAIN)


def _allowance(a: Value) -> Value:
    """How far a value may be from another, through rounding, and still compare as equal to it."""
    xp = namespace(a)
    return opcodes.SAME_WITHIN * xp.where(xp.isfinite(a), abs(a), 0.0)


def _at_least(_: None, a: Value, b: Value) -> Value:
    return 1.0 * (a >= b - _allowance(b))


def _where(_: None, is_so: Value, a: Value, b: Value) -> Value:
    return namespace(is_so, a, b).where(is_so != 0, a, b)


def _strong_multiply(_: None, a: Value, b: Value) -> Value:
    """A product in which zero times anything is zero.

    A condition that fails must beat the infinite time since an event that never happened.
    """
    return namespace(a, b).where((a == 0) | (b == 0), 0.0, a * b)


def _strictly(value: Value, *read: Value) -> Value:
    """The value, or NaN if any that decided it is, so that the run fails and does not take one side silently."""
    xp = namespace(value, *read)
    return xp.where(functools.reduce(operator.or_, map(xp.isnan, read)), math.nan, value)


def _bin(_: None, x: Value, edges: Value) -> Value:
    return _strictly(1.0 * namespace(x, edges).searchsorted(edges, x + _allowance(x), "right"), x)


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


def _numpy(name: str) -> Callable[..., Value]:
    return lambda _, *args: getattr(namespace(*args), name)(*args)


def _first(_: Any, value: Value, *others: Value) -> Value:
    return value


def _supplied(*_: Any) -> Value:
    raise KeyError("A leaf has no operation. Its value comes from the environment.")


LEAF = Operation(_supplied)
_KNOWN_LEAF = Operation(_supplied, is_known_ahead=True)

_elementwise = functools.partial(Operation, is_elementwise=True)
_comparison = functools.partial(_elementwise, is_comparison=True)
_scaling = functools.partial(_elementwise, keeps_positive=True, keeps_sign=True)
_linear = functools.partial(Operation, is_linear=True)
_summing = functools.partial(_linear, keeps_whole=True, keeps_positive=True, keeps_sign=True)
_marker = functools.partial(Operation, is_marker=True, keeps_positive=True)
_of_one_agent = functools.partial(Operation, _has_no_mean, is_of_one_agent=True)

OPERATIONS: dict[str, Operation] = {
    "static": Operation(_static, is_known_ahead=True),
    # Leaves, whose values the caller supplies. `leaves.py` makes most of them, and says what they are.
    **dict.fromkeys(("par", "constant", "time"), _KNOWN_LEAF),
    **dict.fromkeys(("count", "flow", "counter", "outcome", "drawn", "census", "cases"), LEAF),
    **dict.fromkeys(("scale", "slot", "ties", "stop flag", "capacity_left", "has_capacity", "muted"), LEAF),
    "last step": LEAF,
    # Whether a trigger is on; and how many of the times in its argument have passed.
    "switch": Operation(_supplied, is_set_in_run=True),
    "piece": LEAF,
    # Placeholders that lowering replaces or refuses, so that no program has them.
    **dict.fromkeys(("happened", "served", "no strain"), LEAF),
    # Arithmetic.
    "add": _elementwise(
        lambda _, a, b: a + b, opcodes.ADD, adds_counts=True, is_linear=True, keeps_whole=True, keeps_positive=True
    ),
    "subtract": _elementwise(lambda _, a, b: a - b, opcodes.SUBTRACT, is_linear=True, keeps_whole=True),
    "multiply": _scaling(lambda _, a, b: a * b, opcodes.MULTIPLY, "strong_multiply", is_product=True, keeps_whole=True),
    "divide": _scaling(_divide, opcodes.DIVIDE),
    "inverse": _scaling(lambda _, a: share_of(1.0, a), opcodes.INVERSE),
    "power": _elementwise(lambda _, a, b: a**b, opcodes.POWER, keeps_positive=True),
    "power_of_count": _scaling(_power_of_count, opcodes.POWER_OF_COUNT, "power"),
    "maximum": _elementwise(_numpy("maximum"), opcodes.MAXIMUM),
    "minimum": _elementwise(_numpy("minimum"), opcodes.MINIMUM),
    "exp": _elementwise(_numpy("exp"), opcodes.EXP, keeps_positive=True),
    "log": _elementwise(_numpy("log"), opcodes.LOG),
    "cos": _elementwise(_numpy("cos"), opcodes.COS),
    "tanh": _elementwise(_numpy("tanh"), opcodes.TANH),
    "floor": _elementwise(_numpy("floor"), opcodes.FLOOR),
    "at_least": _comparison(_at_least, opcodes.AT_LEAST, "strict_at_least"),
    "less": _comparison(lambda _, a, b: 1.0 * (a < b - _allowance(b)), opcodes.LESS),
    "where": _elementwise(_where, opcodes.WHERE, "strict_where"),
    # With no opcode, these are traced and translated where an agent's formula needs them.
    "log1p": _elementwise(_numpy("log1p")),
    "not_negative": _elementwise(lambda _, a: not_negative(a)),
    "hazard_of_chance": _elementwise(_hazard_of_chance),
    "moment": _elementwise(_moment),
    # Agents' formulas.
    "strong_multiply": _elementwise(_strong_multiply, opcodes.STRONG_MULTIPLY, is_product=True),
    "strict_at_least": _comparison(lambda _, a, b: _strictly(_at_least(_, a, b), a, b), opcodes.STRICT_AT_LEAST),
    "strict_where": _elementwise(lambda _, x, a, b: _strictly(_where(_, x, a, b), x), opcodes.STRICT_WHERE),
    "bin": Operation(_bin, opcodes.BIN, reads_table=True),
    "look_up": Operation(_look_up, opcodes.LOOK_UP, reads_table=True),
    "own": _of_one_agent(opcodes.COLUMN, is_column=True),
    "now": _of_one_agent(opcodes.NOW),
    "in_state": _of_one_agent(opcodes.IN_STATE, is_comparison=True),
    "passed_in_group": _of_one_agent(opcodes.PASSED),
    "born_to": _of_one_agent(opcodes.BORN_TO),
    "has_mother": _of_one_agent(opcodes.HAS_MOTHER),
    "mother": _of_one_agent(),
    # Agents each draw their own. Elsewhere, a trait is at its mean.
    "trait": Operation(_first, opcodes.COLUMN, is_column=True),
    # Arrays.
    "sum": _summing(lambda axes, a: a.sum(axes, keepdims=True)),
    "reshape": _summing(lambda shape, a: namespace(a).reshape(a, shape)),
    "transpose": _linear(_numpy("transpose")),
    "select": _linear(lambda indices, a: a[np.array(indices)]),
    "stack": _linear(_stack),
    "along": _linear(_along),
    "matmul": Operation(lambda _, a, b: a @ b, is_product=True),
    "contract": Operation(_contract, mixes_groups=True, is_product=True, keeps_positive=True),
    "couple": Operation(sparse_matrices.product, mixes_groups=True, is_product=True, keeps_positive=True),
    "at_levels": Operation(lambda data, a: namespace(a).take(a, np.array(data[1]), data[0]), keeps_positive=True),
    "gather": Operation(lambda _, a, indices: a[indices.astype(int)]),
    "take": Operation(_take),
    "largest": Operation(lambda _, a: abs(a).max()),
    "round": Operation(_numpy("round")),
    "passed": Operation(lambda _, knots, time: (knots <= time).sum()),
    "index_below": Operation(lambda size, a: namespace(a).clip(namespace(a).nan_to_num(a), 0, size - 1)),
    # The paths of trends.
    "in_groups": Operation(trend_paths.in_groups, is_causal=True),
    "walk": Operation(trend_paths.walk, is_causal=True),
    "autoregression": Operation(trend_paths.autoregression, is_causal=True),
    "matern": Operation(trend_paths.matern, is_causal=True),
    "window_sum": Operation(trend_paths.window_sum, is_causal=True),
    # Dwell times and delays.
    "beyond": Operation(_beyond),
    "escape": Operation(masses.escape),
    "fixed_leaving": Operation(masses.fixed_leaving),
    "exact_leaving": Operation(masses.exact_leaving),
    "chances_by_period": Operation(generation_times.chances_by_period),
    "leaving_by_period": Operation(generation_times.leaving_by_period),
    "hazard_within_step": Operation(masses.hazard_within_step),
    "mean_stay": Operation(masses.mean_stay),
    "matched_weights": Operation(masses.matched_weights),
    "bins": Operation(masses.bins),
    "components": Operation(phase_types.components),
    "at_speeds": Operation(at_speeds),
    "race_stage_rates": Operation(race_stage_rates),
    # Markers that the next-generation matrix reads: a count that transmits, and a cycle beside its average.
    "carrier": _marker(_first, adds_counts=True, keeps_sign=True),
    "cycle": _marker(_first),
    # A value beside a guard on its gradient.
    "beside": _marker(_first),
    "refuse_gradient": _marker(lambda reason, a: without_gradient(reason)(a)),
    # A value in pieces. Its data is what a delivery at a time point reads in its place.
    "between_points": Operation(_first),
    # A stochastic solver supplies the draws. Elsewhere, noise is at its mean.
    "noise": Operation(lambda _, std, step: 1 + 0 * std),
    # The dates at which a series jumps, marked for solvers that cannot differentiate in them.
    "jumps": Operation(_first),
    # A count that JAX advances, so that native code takes it as a coefficient.
    "amount": Operation(_first, adds_counts=True, keeps_positive=True, keeps_sign=True),
    # 1 where and while the named modifier acts. R0 is worked out with it at 0.
    "intervention": Operation(_first),
    # A user's function, traced or not, and one of its outputs.
    "call": Operation(lambda function, *args: function(*args), is_users_code=True),
    "python": Operation(_first, is_users_code=True, is_set_in_run=True),
    "output": Operation(lambda index, outputs: outputs[index]),
    # The times at which a traced function jumps, where parameters move them.
    "crossings": Operation(lambda search, *args: search(*args)),
}
