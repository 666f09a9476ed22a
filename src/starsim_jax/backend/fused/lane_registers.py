"""The values of a kernel: one number for each lane, and the arithmetic that Pallas's Triton backend has for it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from ..arrays import Value
from .memory import read

# One warp, whose threads agree on whether to go round a loop again without any shared memory.
WIDTH = 32
# A NumPy scalar, a `Load`, or an array of WIDTH values.
Register = Any


class UnfusableError(Exception):
    """The loop is too large for one kernel, or holds an operation that a lane cannot do."""


@dataclass(frozen=True, eq=False)
class KernelInput:
    """An input of the kernel, laid flat: a row of `stride` numbers for each element, of which a lane reads `lane`."""

    ref: Any
    dtype: Any
    stride: int
    lane: Value

    def read(self, rows: Value) -> Value:
        values = read(self.ref, rows * np.int32(self.stride) + self.lane)
        return values != 0 if self.dtype == np.bool_ else values


@dataclass(frozen=True, eq=False)
class Load:
    """An element of an input. It is read where it is used, so that a table takes no registers."""

    source: KernelInput
    row: int


def spread(value: Value) -> Value:
    return lax.broadcast(value, (WIDTH,))


def realised(register: Register) -> Value:
    if isinstance(register, Load):
        return register.source.read(spread(np.int32(register.row)))
    if not isinstance(register, np.generic):
        return register
    if register.dtype == np.uint64:
        # Triton's constants are signed.
        return lax.bitcast_convert_type(spread(register.view(np.int64)), np.uint64)
    return spread(register)


def is_any(mask: Value) -> Value:
    return lax.reduce_max(mask.astype(np.int32), (0,)) > 0


def _differs(a: Value, b: Value) -> Value:
    return lax.bitwise_not(lax.eq(a, b))


def _extreme(is_better: Callable[[Value, Value], Value], a: Value, b: Value) -> Value:
    """The maximum or minimum of two values, which keeps a NaN.

    Triton's own passes over a NaN, by which a solver learns that a step has failed.
    """
    takes_b = is_better(b, a)
    return lax.select(
        lax.bitwise_or(takes_b, _differs(b, b)) if jnp.issubdtype(a.dtype, np.floating) else takes_b, b, a
    )


def _chosen(which: Value, *cases: Value) -> Value:
    if which.dtype == np.bool_:
        return lax.select(which, cases[1], cases[0])
    numbered = enumerate(cases[1:], 1)
    return functools.reduce(lambda rest, case: lax.select(which == case[0], case[1], rest), numbered, cases[0])


def rounded(x: Value, is_to_even: bool) -> Value:
    below = lax.floor(x)
    is_up = below - 2 * lax.floor(below / 2) == 1 if is_to_even else x > 0
    return lax.select((x - below > 0.5) | ((x - below == 0.5) & is_up), below + 1, below)


def _converted(value: Value, dtype: Any) -> Value:
    return _differs(value, jnp.zeros_like(value)) if dtype == np.bool_ else lax.convert_element_type(value, dtype)


_maximum, _minimum = functools.partial(_extreme, lax.gt), functools.partial(_extreme, lax.lt)
_AS_THEY_ARE = "abs ceil cos exp exp2 expm1 floor log log1p rsqrt sign sin sqrt tanh div rem shift_left"
# For each primitive: how a lane does it, and how NumPy does it to constants, where that gives the same.
OPERATIONS: dict[str, tuple[Callable[..., Value], Callable[..., Any] | None]] = {
    **{name: (getattr(lax, name), None) for name in _AS_THEY_ARE.split()},
    "add": (lax.add, np.add),
    "add_any": (lax.add, np.add),
    "sub": (lax.sub, np.subtract),
    "mul": (lax.mul, np.multiply),
    "neg": (lax.neg, np.negative),
    "square": (lambda x: lax.mul(x, x), np.square),
    "pow": (lambda x, y: lax.pow(x, y.astype(x.dtype)), None),
    "logistic": (lambda x: 1 / (1 + lax.exp(-x)), None),
    "max": (_maximum, np.maximum),
    "min": (_minimum, np.minimum),
    "clamp": (lambda low, x, high: _minimum(_maximum(x, low), high), None),
    "and": (lax.bitwise_and, np.bitwise_and),
    "or": (lax.bitwise_or, np.bitwise_or),
    "xor": (lax.bitwise_xor, np.bitwise_xor),
    "not": (lax.bitwise_not, np.invert),
    "shift_right_logical": (lax.shift_right_logical, None),
    "eq": (lax.eq, np.equal),
    "ne": (_differs, np.not_equal),
    "lt": (lax.lt, np.less),
    "le": (lax.le, np.less_equal),
    "gt": (lax.gt, np.greater),
    "ge": (lax.ge, np.greater_equal),
    # The comparisons of searchsorted, whose times are never NaN.
    "lt_to": (lax.lt, np.less),
    "le_to": (lax.le, np.less_equal),
    "is_finite": (lambda x: lax.abs(x) < np.inf, np.isfinite),
    "select_n": (_chosen, None),
}
_NEUTRAL = {"add": 0, "add_any": 0, "mul": 1, "or": 0}


class Emitter:
    """Writes a kernel's operations, up to a `budget`. What is known beforehand is worked out here instead."""

    def __init__(self, budget: int) -> None:
        self.budget = budget

    def spend(self, operations: int) -> None:
        self.budget -= operations
        if self.budget < 0:
            raise UnfusableError("it is too large for one kernel")

    def emitted(self, function: Callable[..., Value], *registers: Register) -> Value:
        self.spend(1)
        return function(*map(realised, registers))

    def __call__(self, name: str, *registers: Register) -> Register:
        function, folded = OPERATIONS[name]
        is_known = [isinstance(each, np.generic) for each in registers]
        if folded and all(is_known):
            with np.errstate(all="ignore"):
                return folded(*registers)
        if name == "select_n" and is_known[0]:
            return registers[1 + int(registers[0])]
        if name == "select_n" and all(each is registers[1] for each in registers[2:]):
            return registers[1]
        for index in (0, 1) if name in _NEUTRAL else ():
            if is_known[index] and registers[index] == _NEUTRAL[name]:
                return registers[1 - index]
        return self.emitted(function, *registers)

    def converted(self, register: Register, dtype: Any) -> Register:
        if isinstance(register, np.generic):
            with np.errstate(all="ignore"):
                return register.astype(dtype)
        own = register.source.dtype if isinstance(register, Load) else register.dtype
        return register if own == dtype else self.emitted(lambda x: _converted(x, dtype), register)

    def picked(self, table: list[Register], index: Register) -> Register:
        """`table[index]`, for an index within it."""
        if isinstance(index, np.generic):
            return table[int(index)]
        index, first = self.converted(index, np.dtype(np.int32)), table[0]
        if len(table) > 1 and all(isinstance(x, Load) and x.source is first.source for x in table):
            stride = table[1].row - first.row
            if all(each.row == first.row + stride * place for place, each in enumerate(table)):
                return self.emitted(lambda x: first.source.read(x * np.int32(stride) + np.int32(first.row)), index)
        for place, each in enumerate(table[1:], 1):
            first = self("select_n", self("eq", index, np.int32(place)), first, each)
        return first
