"""The most that an agent's own factor reaches between two times, by interval arithmetic, which misses no spike."""

import math
from typing import Any

import numpy as np

from ...backend.native.intrinsics import called, compiled, floats, inlined, ints
from ..agent_memory import plan_of, scratch, size_of, value
from ..interpreter import (
    ADD,
    AT_LEAST,
    BIN,
    COS,
    DIVIDE,
    GATHER,
    LOG,
    MAXIMUM,
    MINIMUM,
    MULTIPLY,
    NOW,
    POWER,
    SUBTRACT,
    WHERE,
    bin_of,
    is_at_least,
    product,
    rare_operation,
    read_leaf,
    work_out,
)
from ..layout import FORMULA_HEAD, FORMULA_ROW, NONE

# A bound is tight enough at this multiple of a value that the factor takes.
SLACK = 2.0
# A span is cut into at most this many parts to tighten its bound; or into the fewer, where it has none.
_PARTS, _PARTS_IF_UNBOUNDED = 1024, 16


@inlined
def _hull(a: float, b: float, c: float, d: float) -> tuple[float, float]:
    """NaN, if any is."""
    return np.minimum(np.minimum(a, b), np.minimum(c, d)), np.maximum(np.maximum(a, b), np.maximum(c, d))


@compiled
def _power(x0: float, x1: float, y0: float, y1: float) -> tuple[float, float]:
    if x0 < 0 and (y0 < y1 or (x1 >= 0 > y0)):
        return -math.inf, math.inf
    left, right = x0**y0, x1**y0
    low, high = _hull(left, right, left, right) if y0 == y1 else _hull(left, right, x0**y1, x1**y1)
    return np.minimum(low, 0.0) if x0 < 0 < x1 else low, high


@compiled
def _cosine(x0: float, x1: float) -> tuple[float, float]:
    if not x1 - x0 < math.tau:
        return -1.0, 1.0
    left, right, first, last = math.cos(x0), math.cos(x1), x0 / math.tau, x1 / math.tau
    has_trough, has_crest = np.floor(first + 0.5) < np.floor(last + 0.5), np.floor(first) < np.floor(last)
    return -1.0 if has_trough else min(left, right), 1.0 if has_crest else max(left, right)


@inlined
def _arithmetic(op: int, x0: float, x1: float, y0: float, y1: float) -> tuple[float, float]:
    if op == MULTIPLY:
        return _hull(product(x0, y0), product(x0, y1), product(x1, y0), product(x1, y1))
    if op in (SUBTRACT, ADD):
        return (x0 + y0, x1 + y1) if op == ADD else (x0 - y1, x1 - y0)
    if op == AT_LEAST:
        return 1.0 * is_at_least(x0, y1), 1.0 * is_at_least(x1, y0)
    if op == DIVIDE:
        return (-math.inf, math.inf) if y0 < 0 <= y1 else _hull(x0 / y0, x0 / y1, x1 / y0, x1 / y1)
    if op in (MAXIMUM, MINIMUM):
        return (max(x0, y0), max(x1, y1)) if op == MAXIMUM else (min(x0, y0), min(x1, y1))
    if op in (POWER, COS):
        return _power(x0, x1, y0, y1) if op == POWER else _cosine(x0, x1)
    return rare_operation(op, max(x0, 0.0) if op == LOG else x0, 0.0), rare_operation(op, x1, 0.0)


@called
def _highest(world: Any, formula: int, agent: int, group: int, start: float, end: float) -> float:
    """Row i leaves the ends of its range in words 2i and 2i + 1 of the stack."""
    stack, high, world.swept = floats(scratch(world, plan_of(world).stack_in)), 1.0, NONE
    for index in range(size_of(world, formula)):
        row = ints(world.table + 4 * (formula + FORMULA_HEAD + FORMULA_ROW * index))
        op, a, b, c = row[0], row[1], row[2], row[3]
        if op >= MULTIPLY:
            low, high = _arithmetic(op, stack[2 * a], stack[2 * a + 1], stack[2 * b], stack[2 * b + 1])
            low = max(low, 0.0) if op == MULTIPLY and a == b else low
        elif op == WHERE:
            yes = c if stack[2 * a] == stack[2 * a + 1] == 0 else b
            no = b if stack[2 * a] > 0 or stack[2 * a + 1] < 0 else c
            low, high = min(stack[2 * yes], stack[2 * no]), max(stack[2 * yes + 1], stack[2 * no + 1])
        elif op == BIN:
            low, high = bin_of(world, b, c, stack[2 * a]), bin_of(world, b, c, stack[2 * a + 1])
        elif op == GATHER:
            low, high = math.inf, -math.inf
            for k in range(int(min(max(stack[2 * a], 0.0), c)), int(max(min(stack[2 * a + 1] + 1, c), 0.0))):
                low, high = min(low, value(world, b, k)), max(high, value(world, b, k))
        elif op == NOW:
            low, high = start, end
        else:
            low = high = read_leaf(world, row, agent, group)
        if not low <= high:
            low, high = -math.inf, math.inf
        stack[2 * index], stack[2 * index + 1] = low, high
    return high


@called
def largest_between(world: Any, formula: int, agent: int, group: int, start: float, end: float, enough: float) -> float:
    """A bound on a factor. It is tightened until it is within `SLACK` of the factor's peak, or of `enough`.

    Where the arithmetic finds no bound, as at 0 / 0, the values that were read stand in for one.
    """
    now, most, seen, done, parts = world.now, 0.0, 0.0, 0, _PARTS
    while done < _PARTS:
        parts = min(parts, _PARTS - done)
        left, right = start + (end - start) * done / _PARTS, start + (end - start) * (done + parts) / _PARTS
        high = _highest(world, formula, agent, group, left, right)
        if high > SLACK * max(seen, enough):
            world.now = (left + right) / 2
            own, world.now = work_out(world, formula, agent, group), now
            seen = own if seen < own < math.inf else seen
        if high <= SLACK * max(seen, enough) or parts <= (1 if high < math.inf else _PARTS // _PARTS_IF_UNBOUNDED):
            most, done, parts = max(most, high if high < math.inf else SLACK * seen), done + parts, 2 * parts
        else:
            parts //= 2
    return most
