"""One leap of the trapezoidal rule for whole people, whose whole distribution is right to second order.

Moves at rates that read the counts are nonlinear, and the others linear. A leap draws half its length of the nonlinear,
all of the linear, and then the other half. Each move is drawn in proportion to the time that people are credited with
in their compartment, and they transmit for that same time. So the mean stay in each infected state, and R0, are exact
at any length. docs/stochastic-methods.md has the chances.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp

from ...arrays import Value, not_negative, share_of
from ...program.dynamics import blocks_of, flows_in, stacked, sum_of
from ...program.nodes import Known, Node, Varies, evaluate
from ...program.program import EVERYONE, Program
from ...program.ways import ways_by_kind
from ..base import Counts
from ..between_steps.rooms import Rationing, Rooms
from ..between_steps.tallies import drifted, with_tallies
from .leaping import Step, Tally
from .moves import Dice, Leaving, Revision, jump, landed, rate_by_stage
from .thresholds import Thresholds


class Round(NamedTuple):
    """The counts after a round of draws, and those of them who have just arrived."""

    counts: Counts
    arrived: Counts


class Laws(NamedTuple):
    """The chance of leaving a state that is in the chain of transmission, and one that is aside from it."""

    in_chain: Callable[[Value, Value], Leaving]
    aside: Callable[[Value, Value], Leaving]


_NONLINEAR = Laws(Leaving.exponentially, Leaving.exponentially)
_LINEAR = Laws(Leaving.by_trapezoid, Leaving.exponentially)
_ONWARD = Laws(Leaving.in_proportion, Leaving.after_arriving)


def _is_aside(program: Program, index: int, state: int) -> bool:
    """Whether a state is uninfected, and is entered by linear moves alone. Its decay can then be exact."""
    course = program.courses[index]
    entering = (x for x in flows_in(program, index) if x.timing == "hazard" and x.dest in (state, EVERYONE))
    return state not in course.infected | course.infectious and all(
        x.rate.varies < Varies.WITH_COUNTS for x in entering
    )


class _Leap:
    """The rounds of one leap, with their events and the log chance of their draws."""

    def __init__(self, step: Step, held: Known, number: Value, rooms: Rooms) -> None:
        self.step, self.held, self.number, self.rationing = step, held, number, Rationing(step.program, rooms)
        self.events, self.thrown = dict[int, Value](), list[Dice]()

    def round(
        self,
        known: Known,
        counts: Counts,
        is_nonlinear: bool,
        laws: Laws,
        times: Counts,
        inflow_time: Value = None,
    ) -> Round:
        """One move at most for each of these people, who are exposed for `times`: by disease, or by compartment."""
        program, dice = self.step.program, self.step.dice(self.number, len(self.thrown))
        self.thrown.append(dice)
        after, arrived = [], []
        revisions: list[Revision] = [Thresholds(program, self.held, counts), self.rationing]
        for index, course in enumerate(program.courses):
            ways, people = ways_by_kind(program, index, is_nonlinear), blocks_of(course, counts[index])
            exposed = blocks_of(course, times[index]) if jnp.ndim(times[index]) else [times[index]] * len(people)
            rates = [sum_of(rate_by_stage(program, index, way, known) for way in each) for each in ways.exits]
            means = [0.0 if rate is None else rate * time for rate, time in zip(rates, exposed, strict=True)]
            chosen = [laws.aside if _is_aside(program, index, x.state) else laws.in_chain for x in course.blocks]
            leaving = {i: law(means[i], exposed[i]) for i, law in enumerate(chosen)}
            jumped = jump(program, index, known, dict(enumerate(people)), leaving, dice, inflow_time, ways, revisions)
            assert jumped.stayed is not None
            after.append(landed(program, index, known, jumped, dice))
            arrived.append(after[-1] - stacked(course, list(jumped.stayed.values())))
            self.events |= {flow: sum_of([self.events.get(flow), x]) for flow, x in jumped.events.items()}
        return Round(tuple(after), tuple(arrived))


def _extrapolated(program: Program, now: Known, after: Known, before: Known) -> Known:
    """The nonlinear rates as they are `now`, plus their change from `before` to `after`.

    Each is read at counts that the run has had. One that is infinite in an empty state says nothing of those who come.
    """

    def finite(rate: Node, known: Known) -> Value:
        return jnp.where(jnp.isfinite(value := evaluate(rate, known)), value, 0.0)

    rates = {}
    for ways in (ways_by_kind(program, index, True) for index in range(len(program.courses))):
        for rate in (way.rate for way in itertools.chain(*ways.exits, ways.inflows)):
            is_finite = jnp.isfinite(evaluate(rate, after)) & jnp.isfinite(evaluate(rate, before))
            change = jnp.where(is_finite, finite(rate, after) - finite(rate, before), 0.0)
            rates[rate] = not_negative(finite(rate, now) + change)
    return rates


def leap(step: Step, tally: Tally, held: Known, number: Value, length: Value) -> Tally:
    """The tally after leap `number` of a step. `held` has the values in time at the leap's middle."""
    program, start, rounds = step.program, tally.counts, _Leap(step, held, number, tally.rooms)
    wholes, halves = (length,) * len(start), (length / 2,) * len(start)

    opening = step.with_counts(held, start)
    first = rounds.round(opening, start, True, _NONLINEAR, halves, length / 2)
    linear = rounds.round(opening, first.counts, False, _LINEAR, wholes, length)
    onward = rounds.round(opening, linear.arrived, False, _ONWARD, halves)
    present = tuple(x - y + z for x, y, z in zip(linear.counts, linear.arrived, onward.counts, strict=True))

    # The first half of the nonlinear moves counts twice, for the half that is still to be drawn.
    end = tuple(not_negative(x + y - z) for x, y, z in zip(linear.counts, first.counts, start, strict=True))
    middle = [
        jnp.where(x.rows_in(x.tallied), y, (y + z) / 2) for x, y, z in zip(program.courses, start, end, strict=True)
    ]
    tallies, amounts = drifted(program, range(len(start)), held, middle, length, step.forward)
    closing = step.with_counts(held, tuple(with_tallies(program, linear.counts, tallies)))
    closing |= _extrapolated(program, closing, step.with_counts(held, first.counts), opening)
    times = tuple(length / 2 * (1 + share_of(x, y)) for x, y in zip(first.arrived, first.counts, strict=True))
    last = rounds.round(closing, present, True, _NONLINEAR, times, length / 2)

    dice = rounds.thrown[0]
    dice.log_chance = sum_of(each.log_chance for each in rounds.thrown)
    counts = with_tallies(program, last.counts, tallies)
    known = step.with_counts(held, tuple((x + y) / 2 for x, y in zip(start, counts, strict=True)))
    return step.tallied(
        tally._replace(rooms=rounds.rationing.rooms), known, counts, rounds.events | amounts, dice, length
    )
