"""The formulas of values that differ from one agent to the next, run on the register machine's arithmetic.

`layout.py` has their format.
"""

import math
from typing import Any

from ..backend.native.arithmetic import operate_on_all
from ..backend.native.intrinsics import called, compiled, floats, inlined, ints, octets
from ..backend.native.opcodes import (
    BIN,
    COLUMN,
    FIRST_ELEMENTWISE,
    HAS_MOTHER,
    IN_STATE,
    LOOK_UP,
    NOW,
    PASSED,
    SAME_WITHIN,
    VALUE,
)
from .agent_memory import fail, group_of, kept, plan_of, scratch, size_of, value
from .layout import AT_ONCE, BAD_FORMULA, FORMULA_HEAD, FORMULA_ROW, NONE


@inlined
def bin_of(world: Any, edges: int, count: int, x: float) -> float:
    """How many of some rising edges are at or below `x`."""
    low, high = 0, count
    x += SAME_WITHIN * abs(x) * (x > -math.inf)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if value(world, edges, middle) <= x else (low, middle)
    return math.nan if math.isnan(x) else float(low)


@compiled
def read_leaf(world: Any, row: Any, agent: int, group: int) -> float:
    """A leaf, for an agent or its mother."""
    op, is_motherless = row[0], True
    if row[4]:
        mother = int(floats(kept(world, plan_of(world).mothers_at))[agent])
        if mother != NONE:
            agent, group, is_motherless = mother, group_of(world, mother), False
    if op == VALUE:
        return value(world, row[1], group)
    if op == COLUMN:
        return floats(kept(world, row[1]))[agent]
    if op == IN_STATE:
        return float(ints(world.table)[row[2] + octets(kept(world, row[1]))[agent]])
    if op == HAS_MOTHER:
        return 0.0 if is_motherless else 1.0
    return world.now if op == NOW else world.passed if op == PASSED else float(world.born_to)


@inlined
def _work_out(world: Any, formula: int, first: int, count: int, group: int, width: int) -> Any:
    """For `count` agents from `first` on, with rows `width` apart on the stack. With a width of 1, it is in `group`."""
    stack, values = scratch(world, plan_of(world).stack_in), floats(world.values)
    # A sweep starts at the first agent, and what is the same for everyone stands from one batch to the next.
    out, is_repeat = floats(stack), width > 1 and first > 0 and world.swept == formula
    world.swept = formula if width > 1 else NONE
    for k in range(0 if size_of(world, formula) else count):
        out[k] = 1.0
    for index in range(size_of(world, formula)):
        row = ints(world.table + 4 * (formula + FORMULA_HEAD + FORMULA_ROW * index))
        op, a, b, c, out = row[0], row[1], row[2], row[3], floats(stack + 8 * width * index)
        xs = floats(stack + 8 * width * a)
        if op >= FIRST_ELEMENTWISE:
            operate_on_all(op, out, xs, floats(stack + 8 * width * b), floats(stack + 8 * width * c), count)
        elif op == NOW or (op == VALUE and (b or width == 1) and not row[4]):
            x = world.now if op == NOW else values[a + group]
            for k in range(0 if is_repeat else count):
                out[k] = x
        elif op == COLUMN and not row[4]:
            column = floats(kept(world, a) + 8 * first)
            for k in range(count):
                out[k] = column[k]
        elif op == BIN:
            for k in range(count):
                out[k] = bin_of(world, b, c, xs[k])
        elif op == LOOK_UP:
            for k in range(count):
                out[k] = values[b + int(xs[k])] if 0 <= xs[k] < c else math.nan
        else:
            for k in range(count):
                out[k] = read_leaf(world, row, first + k, group if width == 1 else group_of(world, first + k))
    return out


@called
def work_out(world: Any, formula: int, agent: int, group: int) -> float:
    return _work_out(world, formula, agent, 1, group, 1)[0]


@called
def work_out_many(world: Any, formula: int, first: int, count: int) -> Any:
    """For up to `AT_ONCE` agents in a row, the dead too. The values last until the next formula is worked out."""
    return _work_out(world, formula, first, count, 0, AT_ONCE)


@inlined
def shared_value(world: Any, formula: int) -> float:
    """A formula's value if it is just one number for everyone, and otherwise NaN."""
    row = ints(world.table + 4 * (formula + FORMULA_HEAD))
    return value(world, row[1], 0) if size_of(world, formula) == 1 and row[0] == VALUE and row[2] else math.nan


@inlined
def quickly(world: Any, formula: int, agent: int, group: int) -> float:
    """As `work_out`, without the interpreter where a formula is 1 or a value by group."""
    if not size_of(world, formula):
        return 1.0
    row = ints(world.table + 4 * (formula + FORMULA_HEAD))
    if size_of(world, formula) == 1 and row[0] == VALUE and not row[4]:
        return value(world, row[1], group)
    return work_out(world, formula, agent, group)


@inlined
def refuse(world: Any, formula: int) -> None:
    fail(world, BAD_FORMULA + ints(world.table)[formula + 1])


@inlined
def personal(world: Any, formula: int, agent: int, group: int) -> float:
    """A factor, which must be finite and not negative. An empty formula is 1."""
    if not size_of(world, formula):
        return 1.0
    factor = work_out(world, formula, agent, group)
    if 0 <= factor < math.inf:
        return factor
    if not -SAME_WITHIN < factor < 0:
        refuse(world, formula)
    return 0.0


@inlined
def has_ceiling(world: Any, formula: int) -> bool:
    return not size_of(world, formula) or ints(world.table)[formula + 2] != NONE


@inlined
def ceiling(world: Any, formula: int, group: int) -> float:
    """The most that a factor can be, so that a draw above it need not work it out."""
    if not size_of(world, formula):
        return 1.0
    bound = ints(world.table)[formula + 2]
    return 1e200 if bound == NONE else value(world, bound, group)
