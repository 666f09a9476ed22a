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

from ...backend.arrays import Value, not_negative, share_of
from ...program.dynamics import blocks_of, flows_in, stacked, sum_of
from ...program.nodes import Environment, Node, Varies, evaluate
from ...program.program import EVERYONE, Program
from ...program.reactions import reactions_by_kind
from ...program.shapes import ByGroup, Index, Scalar
from ..base import Counts
from ..between_steps.capacity_limits import CapacityLeft, Rationing
from ..between_steps.continuous_counts import integrate_continuous, with_continuous
from .leaping import LeapState, Step
from .random_moves import Leaving, Revision, Sampler, add_arrivals, jump, rate_by_stage
from .thresholds import Thresholds


class Round(NamedTuple):
    """The counts after a round of draws, and those of them who have just arrived."""

    counts: Counts
    arrived: Counts


class ExitChances(NamedTuple):
    """The chance of leaving a state that is in the chain of transmission, and one that is aside from it."""

    in_chain: Callable[[Value, Value], Leaving]
    aside: Callable[[Value, Value], Leaving]


_NONLINEAR = ExitChances(Leaving.exponentially, Leaving.exponentially)
_LINEAR = ExitChances(Leaving.by_trapezoid, Leaving.exponentially)
_ONWARD = ExitChances(Leaving.in_proportion, Leaving.after_arriving)


def _is_aside(program: Program, index: int, state: int) -> bool:
    """Whether a state is uninfected, and is entered by linear moves alone. Its decay can then be exact."""
    disease = program.diseases[index]
    entering = (x for x in flows_in(program, index) if x.timing == "hazard" and x.dest in (state, EVERYONE))
    return state not in disease.infected | disease.infectious and all(
        x.rate.varies < Varies.WITH_COUNTS for x in entering
    )


class _Leap:
    """The rounds of one leap, with their events and the log chance of their draws."""

    def __init__(self, step: Step, held: Environment, number: Index, capacity_left: CapacityLeft) -> None:
        self.step, self.held, self.number, self.rationing = step, held, number, Rationing(step.program, capacity_left)
        self.events, self.thrown = dict[int, ByGroup](), list[Sampler]()

    def round(
        self,
        env: Environment,
        counts: Counts,
        is_nonlinear: bool,
        laws: ExitChances,
        times: Counts,
        inflow_time: Scalar | None = None,
    ) -> Round:
        """One move at most for each of these people, who are exposed for `times`: by disease, or by compartment."""
        program, sampler = self.step.program, self.step.sampler(self.number, len(self.thrown))
        self.thrown.append(sampler)
        after, arrived = [], []
        revisions: list[Revision] = [Thresholds(program, self.held, counts), self.rationing]
        for index, disease in enumerate(program.diseases):
            reactions, people = reactions_by_kind(program, index, is_nonlinear), blocks_of(disease, counts[index])
            exposed = blocks_of(disease, times[index]) if jnp.ndim(times[index]) else [times[index]] * len(people)
            rates = [
                sum_of(rate_by_stage(program, index, reaction, env) for reaction in each) for each in reactions.exits
            ]
            means = [0.0 if rate is None else rate * time for rate, time in zip(rates, exposed, strict=True)]
            chosen = [laws.aside if _is_aside(program, index, x.state) else laws.in_chain for x in disease.blocks]
            leaving = {i: law(means[i], exposed[i]) for i, law in enumerate(chosen)}
            jumped = jump(
                program, index, env, dict(enumerate(people)), leaving, sampler, inflow_time, reactions, revisions
            )
            assert jumped.stayed is not None
            after.append(add_arrivals(program, index, env, jumped, sampler))
            arrived.append(after[-1] - stacked(disease, list(jumped.stayed.values())))
            self.events |= {flow: sum_of([self.events.get(flow), x]) for flow, x in jumped.events.items()}
        return Round(tuple(after), tuple(arrived))


def _extrapolated(program: Program, now: Environment, after: Environment, before: Environment) -> Environment:
    """The nonlinear rates as they are `now`, plus their change from `before` to `after`.

    Each is read at counts that the run has had. One that is infinite in an empty state says nothing of those who come.
    """

    def finite(rate: Node, env: Environment) -> ByGroup:
        return jnp.where(jnp.isfinite(value := evaluate(rate, env)), value, 0.0)

    rates = {}
    for reactions in (reactions_by_kind(program, index, True) for index in range(len(program.diseases))):
        for rate in (reaction.rate for reaction in itertools.chain(*reactions.exits, reactions.inflows)):
            is_finite = jnp.isfinite(evaluate(rate, after)) & jnp.isfinite(evaluate(rate, before))
            change = jnp.where(is_finite, finite(rate, after) - finite(rate, before), 0.0)
            rates[rate] = not_negative(finite(rate, now) + change)
    return rates


def leap(step: Step, state: LeapState, held: Environment, number: Index, length: Scalar) -> LeapState:
    """The state after leap `number` of a step. `held` has the values in time at the leap's middle."""
    program, start, rounds = step.program, state.counts, _Leap(step, held, number, state.capacity_left)
    wholes, halves = (length,) * len(start), (length / 2,) * len(start)

    opening = step.with_counts(held, start)
    first = rounds.round(opening, start, True, _NONLINEAR, halves, length / 2)
    linear = rounds.round(opening, first.counts, False, _LINEAR, wholes, length)
    onward = rounds.round(opening, linear.arrived, False, _ONWARD, halves)
    present = tuple(x - y + z for x, y, z in zip(linear.counts, linear.arrived, onward.counts, strict=True))

    # The first half of the nonlinear moves counts twice, for the half that is still to be drawn.
    end = tuple(not_negative(x + y - z) for x, y, z in zip(linear.counts, first.counts, start, strict=True))
    middle = [
        jnp.where(x.rows_in(x.continuous), y, (y + z) / 2) for x, y, z in zip(program.diseases, start, end, strict=True)
    ]
    continuous_counts, amounts = integrate_continuous(program, range(len(start)), held, middle, length, step.forward)
    closing = step.with_counts(held, tuple(with_continuous(program, linear.counts, continuous_counts)))
    closing |= _extrapolated(program, closing, step.with_counts(held, first.counts), opening)
    times = tuple(length / 2 * (1 + share_of(x, y)) for x, y in zip(first.arrived, first.counts, strict=True))
    last = rounds.round(closing, present, True, _NONLINEAR, times, length / 2)

    sampler = rounds.thrown[0]
    sampler.log_chance = sum_of(each.log_chance for each in rounds.thrown)
    counts = with_continuous(program, last.counts, continuous_counts)
    env = step.with_counts(held, tuple((x + y) / 2 for x, y in zip(start, counts, strict=True)))
    return step.continuous(
        state._replace(capacity_left=rounds.rationing.capacity_left),
        env,
        counts,
        rounds.events | amounts,
        sampler,
        length,
    )
