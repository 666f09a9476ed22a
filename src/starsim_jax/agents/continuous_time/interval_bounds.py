"""The most that an agent's own factor reaches between two times, by interval arithmetic, which misses no spike."""

import math
from typing import Any

from ...backend.native.arithmetic import bounds
from ...backend.native.intrinsics import called, floats, ints
from ...backend.native.opcodes import BIN, FIRST_ELEMENTWISE, LOOK_UP, NOW, STRONG_MULTIPLY
from ..agent_memory import plan_of, scratch, size_of, value
from ..interpreter import bin_of, read_leaf, work_out
from ..layout import FORMULA_HEAD, FORMULA_ROW, NONE

# A bound is tight enough at this multiple of a value that the factor takes.
SLACK = 2.0
# A span is cut into at most this many parts to tighten its bound; or into the fewer, where it has none.
_PARTS, _PARTS_IF_UNBOUNDED = 1024, 16


@called
def _highest(world: Any, formula: int, agent: int, group: int, start: float, end: float) -> float:
    """Row i leaves the ends of its range in words 2i and 2i + 1 of the stack."""
    address = scratch(world, plan_of(world).stack_in)
    stack, high, world.swept = floats(address), 1.0, NONE
    for index in range(size_of(world, formula)):
        row = ints(world.table + 4 * (formula + FORMULA_HEAD + FORMULA_ROW * index))
        op, a, b, c = row[0], row[1], row[2], row[3]
        if op >= FIRST_ELEMENTWISE:
            low, high = bounds(op, floats(address + 16 * a), floats(address + 16 * b), floats(address + 16 * c))
            low = max(low, 0.0) if op == STRONG_MULTIPLY and a == b else low
        elif op == BIN:
            low, high = bin_of(world, b, c, stack[2 * a]), bin_of(world, b, c, stack[2 * a + 1])
        elif op == LOOK_UP:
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
