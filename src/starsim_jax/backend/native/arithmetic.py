"""The register machine's elementwise operations: their values, their derivatives, and their bounds over intervals.

Every kernel does its arithmetic here. `program/operations.py` has the same operations on arrays.
"""

import math
from typing import Any

import numpy as np

from . import opcodes
from .intrinsics import compiled, inlined


@inlined
def _strong_product(a: float, b: float) -> float:
    return 0.0 if (a == 0) | (b == 0) else a * b


@inlined
def _is_at_least(a: float, b: float) -> bool:
    return (a >= b) | (a >= b - opcodes.SAME_WITHIN * abs(b))


@inlined
def _function(op: int, a: float) -> float:
    """The functions of one operand."""
    if op == opcodes.EXP or op == opcodes.LOG:
        return math.exp(a) if op == opcodes.EXP else math.log(a)
    return math.cos(a) if op == opcodes.COS else math.tanh(a) if op == opcodes.TANH else np.floor(a)


@inlined
def _other_operation(op: int, a: float, b: float, c: float) -> float:
    """Those that are not vectorised."""
    if op >= opcodes.EXP:
        return _function(op, a)
    if op == opcodes.MULTIPLY:
        return a * b
    if op == opcodes.INVERSE:
        return 1 / a if a != 0 else 0.0
    if op == opcodes.POWER or op == opcodes.POWER_OF_COUNT:
        is_empty = op == opcodes.POWER_OF_COUNT and (a == 0 or (a < 0 and b % 1 != 0))
        return (0.0 if is_empty else a) ** b
    if op == opcodes.AT_LEAST or op == opcodes.LESS:
        return 1.0 * (_is_at_least(a, b) if op == opcodes.AT_LEAST else a < b and not _is_at_least(a, b))
    return b if a != 0 else c


@inlined
def operate(op: int, a: float, b: float, c: float) -> float:
    """The value of an operation, which ignores the operands that it does not take."""
    if op == opcodes.ADD:
        return a + b
    if op == opcodes.SUBTRACT:
        return a - b
    if op == opcodes.DIVIDE:
        return a / b
    if op == opcodes.MAXIMUM:
        return np.maximum(a, b)
    if op == opcodes.MINIMUM:
        return np.minimum(a, b)
    if op == opcodes.STRONG_MULTIPLY:
        return _strong_product(a, b)
    if op == opcodes.STRICT_AT_LEAST:
        return 1.0 if _is_at_least(a, b) else 0.0 if a < b else math.nan
    if op == opcodes.STRICT_WHERE:
        return math.nan if math.isnan(a) else b if a != 0 else c
    return _other_operation(op, a, b, c)


@inlined
def _loop(op: int, out: Any, a: Any, b: Any, c: Any, count: int) -> None:
    for k in range(count):
        out[k] = operate(op, a[k], b[k], c[k])


@inlined
def operate_on_all(op: int, out: Any, a: Any, b: Any, c: Any, count: int) -> None:
    """An operation on `count` elements. A constant opcode leaves a loop with no branch in it, which is vectorised."""
    if op == opcodes.STRONG_MULTIPLY:
        _loop(opcodes.STRONG_MULTIPLY, out, a, b, c, count)
    elif op == opcodes.ADD:
        _loop(opcodes.ADD, out, a, b, c, count)
    elif op == opcodes.SUBTRACT:
        _loop(opcodes.SUBTRACT, out, a, b, c, count)
    elif op == opcodes.STRICT_AT_LEAST:
        _loop(opcodes.STRICT_AT_LEAST, out, a, b, c, count)
    elif op == opcodes.STRICT_WHERE:
        _loop(opcodes.STRICT_WHERE, out, a, b, c, count)
    elif op == opcodes.DIVIDE:
        _loop(opcodes.DIVIDE, out, a, b, c, count)
    elif op == opcodes.MAXIMUM:
        _loop(opcodes.MAXIMUM, out, a, b, c, count)
    elif op == opcodes.MINIMUM:
        _loop(opcodes.MINIMUM, out, a, b, c, count)
    else:
        for k in range(count):
            out[k] = _other_operation(op, a[k], b[k], c[k])


@compiled
def partial_derivatives(op: int, a: float, b: float, out: float) -> tuple[float, float, float]:
    """The derivatives of an operation by each operand, given its value `out`."""
    if op == opcodes.MULTIPLY or op == opcodes.STRONG_MULTIPLY:
        return b, a, 0.0
    if op == opcodes.ADD or op == opcodes.SUBTRACT:
        return 1.0, 1.0 if op == opcodes.ADD else -1.0, 0.0
    if op == opcodes.INVERSE:
        return -out * out, 0.0, 0.0
    if op == opcodes.DIVIDE:
        return 1 / b, -out / b, 0.0
    if op == opcodes.POWER or op == opcodes.POWER_OF_COUNT:
        return b * out / a if a != 0 else 1.0 * (b == 1), out * math.log(a) if a > 0 else 0.0, 0.0
    if op == opcodes.MAXIMUM or op == opcodes.MINIMUM:
        return 1.0 * (out == a), 1.0 * (out != a), 0.0
    if op == opcodes.WHERE or op == opcodes.STRICT_WHERE:
        return 0.0, 1.0 * (a != 0), 1.0 * (a == 0)
    if op == opcodes.EXP or op == opcodes.LOG:
        return out if op == opcodes.EXP else 1 / a, 0.0, 0.0
    return -math.sin(a) if op == opcodes.COS else 1 - out * out if op == opcodes.TANH else 0.0, 0.0, 0.0


@inlined
def _hull(a: float, b: float, c: float, d: float) -> tuple[float, float]:
    """The least and the greatest; or NaN, if any is."""
    return np.minimum(np.minimum(a, b), np.minimum(c, d)), np.maximum(np.maximum(a, b), np.maximum(c, d))


@compiled
def _power_bounds(a0: float, a1: float, b0: float, b1: float) -> tuple[float, float]:
    if a0 < 0 and (b0 < b1 or (a1 >= 0 > b0)):
        return -math.inf, math.inf
    left, right = a0**b0, a1**b0
    low, high = _hull(left, right, left, right) if b0 == b1 else _hull(left, right, a0**b1, a1**b1)
    return np.minimum(low, 0.0) if a0 < 0 < a1 else low, high


@compiled
def _cosine_bounds(a0: float, a1: float) -> tuple[float, float]:
    if not a1 - a0 < math.tau:
        return -1.0, 1.0
    left, right, first, last = math.cos(a0), math.cos(a1), a0 / math.tau, a1 / math.tau
    has_trough, has_crest = np.floor(first + 0.5) < np.floor(last + 0.5), np.floor(first) < np.floor(last)
    return -1.0 if has_trough else min(left, right), 1.0 if has_crest else max(left, right)


@inlined
def bounds(op: int, a: Any, b: Any, c: Any) -> tuple[float, float]:
    """Interval arithmetic, for the operations of agents' formulas. Each operand is its low end, then its high end.

    An end is infinite or NaN where no bound is found.
    """
    a0, a1, b0, b1 = a[0], a[1], b[0], b[1]
    if op == opcodes.STRONG_MULTIPLY:
        return _hull(_strong_product(a0, b0), _strong_product(a0, b1), _strong_product(a1, b0), _strong_product(a1, b1))
    if op == opcodes.ADD or op == opcodes.SUBTRACT:
        return (a0 + b0, a1 + b1) if op == opcodes.ADD else (a0 - b1, a1 - b0)
    if op == opcodes.STRICT_AT_LEAST:
        return 1.0 * _is_at_least(a0, b1), 1.0 * _is_at_least(a1, b0)
    if op == opcodes.STRICT_WHERE:
        yes, no = c if a0 == a1 == 0 else b, b if a0 > 0 or a1 < 0 else c
        return min(yes[0], no[0]), max(yes[1], no[1])
    if op == opcodes.DIVIDE:
        return (-math.inf, math.inf) if b0 < 0 <= b1 else _hull(a0 / b0, a0 / b1, a1 / b0, a1 / b1)
    if op == opcodes.INVERSE:
        return (1 / a1, 1 / a0) if a0 > 0 or a1 < 0 else (-math.inf if a0 < 0 else 0.0, math.inf if a1 > 0 else 0.0)
    if op == opcodes.MAXIMUM or op == opcodes.MINIMUM:
        return (max(a0, b0), max(a1, b1)) if op == opcodes.MAXIMUM else (min(a0, b0), min(a1, b1))
    if op == opcodes.POWER or op == opcodes.COS:
        return _power_bounds(a0, a1, b0, b1) if op == opcodes.POWER else _cosine_bounds(a0, a1)
    # The rest are rising functions of one operand.
    return _function(op, max(a0, 0.0) if op == opcodes.LOG else a0), _function(op, a1)
