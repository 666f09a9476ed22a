"""Tau leaps: each as long as the rates allow, drawn at the rates expected at its middle."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax

from ..arrays import Value, not_negative, share_of
from ..errors import checked_options
from ..program.dynamics import add_flows, blocks_of, course_change, flows_in, over_stages, state_counts
from ..program.nodes import Known, Varies, evaluate, walk
from ..program.notes import Plan, Remarks
from ..program.program import Program
from ..program.ways import ways_of
from .base import Counts, Start
from .drawing.held import QUARTERS, at_moment, jumps_within, varies_within
from .drawing.leaping import Leaping, Step, Tally
from .drawing.moves import Dice, Jumped, Leaving, Mode, jump, rate_of
from .drawing.rounding import with_slope_of

# The share of a state that may leave in a leap, or that it may grow by: with few people in it, and with 100 or more.
# Drawing at the middle makes the mean right to second order, but the chance of dying out only to first.
CHANGE_OF_FEW, CHANGE_OF_MANY = 0.02, 0.1
_BASE, _DEPTH = 16, 4
MOST_LEAPS = _BASE**_DEPTH
TOO_FAST = 2


class Leaps(NamedTuple):
    """`taken` leaps into the step, with the share `left` of its current `part` to go."""

    taken: Value
    part: Value
    left: Value
    tally: Tally


@dataclass(frozen=True, init=False)
class tau(Leaping):
    """Tau leaps: close to the exact solver, at a cost that does not grow with the number of events."""

    name = "tau"
    mode: Mode = field(repr=False)

    @checked_options("ss.solvers.tau")
    def __init__(self) -> None:
        vars(self).update(mode=Mode.SAMPLED)

    def remark(self, program: Program, start: Start, remarks: Remarks) -> None:
        super().remark(program, start, remarks)
        self.remark_on_quarters(program, remarks)

    def plan(self, program: Program, start: Start) -> Plan:
        return Plan("the whole run in one compiled scan", "with leaps that choose their own size")

    def cross(self, step: Step, tally: Tally, scheduled: Any) -> Tally:
        program = step.program
        is_varying = varies_within(program, program.movers) or jumps_within(program, program.counters)
        parts = QUARTERS if is_varying or program.has_conveyors or program.has_tallies else 1
        span = program.timeline.dt / parts

        def leap(now: Leaps) -> Leaps:
            held, tally = at_moment(program, step.known, step.index, (now.part + 0.5) / parts), now.tally
            if program.has_conveyors:
                is_middle = (now.part == parts // 2) & (now.left == 1)
                at_middle = at_moment(program, step.known, step.index, 0.5) | state_counts(program, tally.counts)
                tally = step.released(tally, at_middle, 1.0 * is_middle, now.taken, program.timeline.dt)
            counts, start = tally.counts, held | state_counts(program, tally.counts)
            slopes = _slopes(program, start, counts)
            # Equal parts of what is left, so that a small change in a parameter leaves the leaps as they were.
            leaps = jnp.maximum(jnp.ceil(lax.stop_gradient(_pace(program, start, counts, slopes)) * now.left * span), 1)
            share = jnp.nan_to_num(now.left / leaps)
            length, dice = share * span, step.dice(now.taken)
            middle = tuple(not_negative(x + slope * length / 2) for x, slope in zip(counts, slopes, strict=True))
            known = step.with_counts(held | _functions_at(step, held, middle), middle)
            jumps = [_moves(program, i, known, counts[i], middle[i], length, dice) for i in range(len(counts))]
            when = at_moment(program, known, step.index, (now.part + 1 - now.left + share / 2) / parts)
            after = step.after(tally, when, jumps, dice, length)
            return Leaps(now.taken + 1, now.part + (leaps == 1), jnp.where(leaps == 1, 1.0, now.left - share), after)

        end = step.repeat(
            lambda now: (now.part < parts) & (now.taken < MOST_LEAPS) & (now.tally.failure == 0),
            leap,
            Leaps(jnp.zeros((), int), jnp.zeros((), int), jnp.ones(()), tally),
            _BASE,
            _DEPTH,
        )
        is_stuck = (end.tally.failure == 0) & (end.part < parts)
        return end.tally._replace(failure=jnp.where(is_stuck, TOO_FAST, end.tally.failure))

    def explain(self, failure: int) -> str:
        if failure != TOO_FAST:
            return super().explain(failure)
        return (
            f"One step took more than {MOST_LEAPS:,} leaps, since some rate is very fast against it. Check the rates' "
            "unit, or use a smaller dt, solver='binomial' or solver='gillespie'."
        )


def _slopes(program: Program, known: Known, counts: Counts) -> Counts:
    """How the leaps' own flows are changing the counts."""
    add_flows(program, known, counts)
    slopes = []
    for index, course in enumerate(program.courses):
        flows = [flow for flow in flows_in(program, index) if flow.timing == "hazard"]
        slope = course_change(course, flows, known, counts[index])[0]
        slopes.append(jnp.where(course.rows_in(course.tallied), 0.0, slope) if course.tallied else slope)
    return tuple(slopes)


def _pace(program: Program, known: Known, counts: Counts, slopes: Counts) -> Value:
    """The leaps needed per unit time, by the block and group that need the most."""
    paces = []
    for index, course in enumerate(program.courses):
        blocks = zip(blocks_of(course, counts[index]), blocks_of(course, slopes[index]), strict=True)
        for (people, slope), total in zip(blocks, ways_of(program, index).totals, strict=True):
            people, slope = over_stages(course, people), over_stages(course, slope)
            hazard = jnp.where((people > 0) | (slope > 0), evaluate(total, known), 0.0)
            allowed = jnp.clip(CHANGE_OF_MANY * jnp.sqrt(people / 100), CHANGE_OF_FEW, CHANGE_OF_MANY)
            paces.append((jnp.maximum(hazard, abs(slope) / jnp.maximum(people, 1)) / allowed).max())
    return jnp.stack(paces).max()


def _functions_at(step: Step, known: Known, counts: Counts) -> Known:
    """A user's function of the counts is given whole people, so that a test such as `I.n >= 1` means what it says."""
    calls = [node for node in walk(step.program.movers) if node.op == "call" and node.varies == Varies.WITH_COUNTS]
    people = state_counts(step.program, counts)
    if step.mode is not Mode.EXPECTED:
        whole = [node for node in people if node.data[1] not in step.program.courses[node.data[0]].tallied]
        people |= {node: with_slope_of(jnp.round(people[node]), people[node]) for node in whole}
    return {node: evaluate(node, known | people) for node in calls}


def _moves(
    program: Program, index: int, known: Known, counts: Value, middle: Value, length: Value, dice: Dice
) -> Jumped:
    """Those present at the start make the moves expected of those present at the middle, as far as there are enough."""
    course, leaving = program.courses[index], {}
    exposed = blocks_of(course, length * jnp.where(counts > 0, share_of(middle, counts), 1.0))
    for block, (time, total) in enumerate(zip(exposed, ways_of(program, index).totals, strict=True)):
        leaving[block] = Leaving.in_proportion(rate_of(program, total, known) * time, time)
    return jump(program, index, known, dict(enumerate(blocks_of(course, counts))), leaving, dice, length)
