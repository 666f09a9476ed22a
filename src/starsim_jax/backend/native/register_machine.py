"""The register machine: it runs a tape forwards for the values by group, and backwards for their derivatives."""

import math
from typing import Any, NamedTuple

from . import opcodes, tape
from .arithmetic import operate, partial_derivatives
from .intrinsics import compiled, compiled_with, inlined
from .tape import EXTRA, INSTRUCTION, MAP, NONE, OP, OUT, SIZE, A, B, C


class Machine(NamedTuple):
    """Pointers to the registers and the tables, and how far below zero rounding may take a rate."""

    values: Any
    code: Any
    table: Any
    slack: float


@inlined
def _propensity(rate: float, people: float, slack: float) -> float:
    """NaN for a negative rate, which ends the run. Nothing is asked of a rate that nobody is exposed to."""
    if people > 0:
        return rate * people if rate >= 0 else 0.0 if rate > -slack else math.nan
    return 0.0


@compiled
def by_shares(v: Any, first: int, count: int, left: float) -> int:
    """Which of some shares a uniform falls in. If rounding has left them short, it is the last that is not zero."""
    chosen = 0
    for index in range(count):
        if v[first + index] > 0:
            chosen, left = index, left - v[first + index]
            if left < 0:
                break
    return chosen


@compiled_with(fastmath={"reassoc"})
def _all_rates(v: Any, out: int, a: int, b: int, c: int, size: int, slack: float) -> float:
    total = 0.0
    for i in range(size):
        v[out + i] = value = _propensity(v[a + i] * v[b + i], v[c + i], slack)
        total += value
    return total


@compiled
def _mix(v: Any, out: int, matrix: int, levels: int, element: int, change: float) -> None:
    level = element if element < levels else element % levels
    for i in range(levels):
        v[out + element - level + i] += v[matrix + level * levels + i] * change


@compiled
def _elements(machine: Machine, at: int, start: int, stop: int) -> None:
    v, code, table = machine.values, machine.code, machine.table
    op, out, a, b, c, extra = code[at + OP], code[at + OUT], code[at + A], code[at + B], code[at + C], code[at + EXTRA]
    for i in range(start, stop):
        if op == opcodes.MULTIPLY:
            v[out + i] = v[a + i] * v[b + i]
        elif op == opcodes.GATHER:
            v[out + i] = v[a + table[extra + i]]
        elif op == opcodes.SUM or op == opcodes.MIX:
            change, v[c + i] = v[a + i] - v[c + i], v[a + i]
            if op == opcodes.SUM:
                v[out + table[extra + i]] += change
            elif change != 0:
                _mix(v, out, b, extra, i, change)
        elif op == opcodes.POWER and -machine.slack < v[a + i] < 0:
            # Adding up changes can leave a sum that is really zero just below it.
            v[out + i] = operate(opcodes.POWER_OF_COUNT, v[a + i], v[b + i], 0.0)
        else:
            v[out + i] = operate(op, v[a + i], v[b + i], v[c + i])


@inlined
def run(machine: Machine, first: int, last: int, group: int) -> None:
    """Run some instructions, after an event in `group`."""
    v, code = machine.values, machine.code
    for at in range(first * INSTRUCTION, last * INSTRUCTION, INSTRUCTION):
        op, out, a, b, c = code[at + OP], code[at + OUT], code[at + A], code[at + B], code[at + C]
        if op == opcodes.RATE:
            v[out] = _propensity(v[a] * v[b], v[c], machine.slack)
        elif code[at + MAP] != NONE:
            i = machine.table[code[at + MAP] + group]
            if op == opcodes.RATES:
                old, v[out + i] = v[out + i], _propensity(v[a + i] * v[b + i], v[c + i], machine.slack)
                v[code[at + EXTRA]] += v[out + i] - old
            else:
                _elements(machine, at, i, i + 1)
        elif op == opcodes.RATES:
            v[code[at + EXTRA]] = _all_rates(v, out, a, b, c, code[at + SIZE], machine.slack)
        else:
            _elements(machine, at, 0, code[at + SIZE])


@compiled
def refresh(machine: Machine, instructions: int) -> None:
    """Work out every register afresh, which also clears the rounding error that adding up changes leaves."""
    v, code = machine.values, machine.code
    for at in range(0, instructions * INSTRUCTION, INSTRUCTION):
        if code[at + OP] == opcodes.SUM or code[at + OP] == opcodes.MIX:
            for i in range(code[at + SIZE]):
                v[code[at + C] + i] = 0.0
                v[code[at + OUT] + (machine.table[code[at + EXTRA] + i] if code[at + OP] == opcodes.SUM else i)] = 0.0
    run(machine, 0, instructions, 0)


@compiled
def add_score(machine: Machine, instructions: int, derivatives: Any, wait: float, chosen: int) -> None:
    """Add to `derivatives` those of `log(propensity in the register chosen) - wait * all the propensities`."""
    v, code, table = machine.values, machine.code, machine.table
    for at in range((instructions - 1) * INSTRUCTION, -1, -INSTRUCTION):
        op, out, a, b, c, extra = (
            code[at + OP],
            code[at + OUT],
            code[at + A],
            code[at + B],
            code[at + C],
            code[at + EXTRA],
        )
        size = code[at + SIZE]
        for i in range(size):
            if op == opcodes.RATE or op == opcodes.RATES:
                if v[c + i] > 0:
                    derivative = ((1 / v[chosen] if out + i == chosen else 0.0) - wait) * v[c + i]
                    derivatives[a + i] += derivative * v[b + i]
                    derivatives[b + i] += derivative * v[a + i]
            elif op == opcodes.SUM:
                derivatives[a + i] += derivatives[out + table[extra + i]]
            elif op == opcodes.MIX:
                level = i % extra
                for j in range(extra):
                    derivatives[a + i] += derivatives[out + i - level + j] * v[b + level * extra + j]
                    derivatives[b + level * extra + j] += derivatives[out + i - level + j] * v[a + i]
            elif op == opcodes.GATHER:
                derivatives[a + table[extra + i]] += derivatives[out + i]
            elif derivatives[out + i] != 0:
                by_a, by_b, by_c = partial_derivatives(op, v[a + i], v[b + i], v[out + i])
                derivatives[a + i] += derivatives[out + i] * by_a
                derivatives[b + i] += derivatives[out + i] * by_b
                derivatives[c + i] += derivatives[out + i] * by_c
        for i in range(size):
            derivatives[out + (table[extra + i] if op == opcodes.SUM else i)] = 0.0


@inlined
def load(v: Any, loads: Any, count: int, coefficients: Any, unit: int, slot: int) -> bool:
    """Copy in a slot's coefficients. Returns whether any changed, or it is the first slot."""
    is_changed = slot == 0
    for at in range(0, count * tape.COPY, tape.COPY):
        if slot == 0 or loads[at + tape.PER_SLOT]:
            position = loads[at + tape.POSITION] + unit * loads[at + tape.PER_UNIT] + slot * loads[at + tape.PER_SLOT]
            for i in range(loads[at + tape.LENGTH]):
                is_changed |= v[loads[at + tape.REGISTER] + i] != coefficients[position + i]
                v[loads[at + tape.REGISTER] + i] = coefficients[position + i]
    return is_changed
