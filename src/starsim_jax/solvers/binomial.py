"""The chain binomial: equal substeps, in each of which everyone draws where to go at the rates at its start."""

import functools
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from equinox.internal import unvmap_any
from jax import lax

from ..arrays import Value, share_of
from ..errors import checked_options, whole_number
from ..program.checks import initial_known
from ..program.clock import at_times
from ..program.dynamics import blocks_of
from ..program.nodes import Known, evaluate, walk
from ..program.notes import Plan, Remarks
from ..program.program import Program
from ..program.ways import ways_of
from ..settings import options
from .base import Start
from .drawing.held import QUARTERS, at_moment, jumps_within, middles, varies_within
from .drawing.large_steps import (
    FAST_GROWTH,
    SMALL_CHANGE,
    at_starting_counts,
    changes_in_a_step,
    exit_rates,
    remark_on_large_steps,
)
from .drawing.leaping import Leaping, Step, Tally
from .drawing.moves import Dice, Jumped, Leaving, Mode, jump, rate_of

# By default, the substeps are enough to keep rate * substep under SMALL_CHANGE, but no more than this.
MOST_SUBSTEPS = 100
MOST_GIVEN_SUBSTEPS = 100_000
TOO_FAST = 2


class Passing(NamedTuple):
    """Partway through a substep: for each staged block, the chances of `turn` moves or more and of exactly `turn`."""

    turn: Value
    jumped: Jumped
    tails: dict[int, tuple[Value, Value]]
    log_chance: Value


@dataclass(frozen=True, init=False)
class binomial(Leaping):
    """A chain binomial, with `substeps` in each step.

    By default there are enough that rate * substep is at most 0.1 for the fastest exit, at the starting counts.
    `substeps=1` is the discrete-time model as written: whole steps, with every exit at `1 - exp(-rate * dt)`.
    """

    name = "binomial"
    substeps: int | None
    mode: Mode = field(repr=False)

    @checked_options("ss.solvers.binomial")
    def __init__(self, substeps: int | None = None) -> None:
        substeps = None if substeps is None else whole_number(substeps, "substeps=")
        if substeps and substeps > MOST_GIVEN_SUBSTEPS:
            raise ValueError(f"substeps= can be at most {MOST_GIVEN_SUBSTEPS:,}. For exact times, use 'gillespie'.")
        vars(self).update(substeps=substeps, mode=Mode.SAMPLED)

    def schedule(self, program: Program, known: Known, first: Value, steps: int) -> tuple[Value, Value] | None:
        """For each step at the starting counts, the largest rate * dt out of any block, and out of one that infects."""
        if self.substeps:
            return None
        known = dict(zip(known, lax.stop_gradient(list(known.values())), strict=True))
        totals = exit_rates(program)
        sources = [block.state in course.infectious for course in program.courses for block in course.blocks]
        parts = QUARTERS if varies_within(program, totals) else 1
        start = initial_known(program, dict(known))

        def fastest(*row: Value) -> Value:
            now = at_starting_counts(program, start | dict(zip(times, row, strict=True)))
            rates = jnp.stack([jnp.nan_to_num(evaluate(total, now), posinf=0.0).max() for total in totals])
            return jnp.stack([rates.max(), (rates * np.array(sources)).max()]) * program.timeline.dt

        times = at_times(program, known, middles(program, first, steps, parts))
        changes = jax.vmap(fastest)(*map(jnp.asarray, times.values())).reshape(steps, parts, 2).max(1)
        return changes[:, 0], changes[:, 1]

    def has_no_loops(self, program: Program) -> bool:
        # Unless they are kernels of their own, the samplers are loops.
        has_stages = any(block.clocks for course in program.courses for block in course.blocks)
        return self.substeps == 1 and bool(options.fused) and not (has_stages or program.has_tallies)

    def cross(self, step: Step, tally: Tally, scheduled: Any) -> Tally:
        if self.substeps == 1:
            return self._substep(step, tally, 0, 1)
        substeps, is_too_fast = (self.substeps, False) if self.substeps else _enough_substeps(step, tally, *scheduled)
        tally = tally._replace(failure=jnp.where((tally.failure == 0) & is_too_fast, TOO_FAST, tally.failure))
        return step.repeat(
            # One answer for a whole batch keeps its runs in step, and lets Ctrl-C end them.
            lambda carry: (carry[0] < substeps) & unvmap_any(carry[1].failure == 0),
            lambda carry: (carry[0] + 1, self._substep(step, carry[1], carry[0], substeps)),
            (jnp.zeros((), int), tally),
            *_nesting(self.substeps or MOST_SUBSTEPS),
        )[1]

    def _substep(self, step: Step, tally: Tally, part: Value, substeps: Value) -> Tally:
        program, length, dice = step.program, step.program.timeline.dt / substeps, step.dice(part)
        known = step.with_counts(at_moment(program, step.known, step.index, (part + 0.5) / substeps), tally.counts)
        jumps = [self._moves(step, index, known, counts, length, dice) for index, counts in enumerate(tally.counts)]
        # The due leave evenly over the substeps, as the ODE's do, having been exposed to their state's other exits.
        return step.released(step.after(tally, known, jumps, dice, length), known, 1 / (substeps - part), part, length)

    def _moves(self, step: Step, index: int, known: Known, counts: Value, length: Value, dice: Dice) -> Jumped:
        """A person's moves come at the total rate out of their block. They stop at the first that leaves it.

        Their number is Poisson, except in a source of infection, where it is its mean rounded at random: people
        there transmit for whole substeps, and this makes their mean stay the declared one.
        """
        program, course = step.program, step.program.courses[index]
        means = [rate_of(program, total, known) * length for total in ways_of(program, index).totals]
        is_linear = [self.substeps != 1 and block.state in course.infectious for block in course.blocks]
        leaving = {i: _first_move(mean, length, is_linear[i]) for i, mean in enumerate(means)}
        jumped = jump(program, index, known, dict(enumerate(blocks_of(course, counts))), leaving, dice, length)
        if not jumped.onward:
            return jumped

        def again(now: Passing) -> Passing:
            tails, leaving = {}, {}
            for i, (tail, exactly) in now.tails.items():
                further = jnp.clip(means[i] - now.turn, 0, 1) if is_linear[i] else jnp.clip(tail - exactly, 0, tail)
                tails[i], chance = (further, exactly * means[i] / (now.turn + 1)), share_of(further, tail)
                leaving[i] = Leaving(share_of(chance * length, means[i]), chance)
            dice_now = Dice(dice.mode, dice.stream._replace(turn=now.turn))
            more = jump(program, index, dict(known), now.jumped.onward, leaving, dice_now)
            rest, events = (
                {key: value + new[key] if key in new else value for key, value in old.items()}
                for old, new in ((now.jumped.rest, more.rest), (now.jumped.events, more.events))
            )
            return Passing(now.turn + 1, Jumped(rest, more.onward, events), tails, now.log_chance + dice_now.log_chance)

        def is_going(now: Passing) -> Value:
            is_moving = [
                ((x > 1e-6) & ((means[i] > now.turn) | (not is_linear[i]))).any() for i, x in now.jumped.onward.items()
            ]
            return unvmap_any(functools.reduce(jnp.logical_or, is_moving))

        tails = {i: (leaving[i].chance, means[i] * jnp.exp(-means[i])) for i in jumped.onward}
        most = max(sum(x.stages - 1 for x in course.blocks[i].clocks if not x.conveyor) for i in jumped.onward)
        end = step.repeat(is_going, again, Passing(jnp.ones((), int), jumped, tails, jnp.zeros(())), *_nesting(most))
        dice.log_chance += end.log_chance
        return end.jumped

    def _substeps_at_start(self, program: Program, known: Known) -> int:
        return self.substeps or max(
            1, min(math.ceil(max(changes_in_a_step(program, known)[1]) / SMALL_CHANGE - 1e-5), MOST_SUBSTEPS)
        )

    def for_finer_step(self, program: Program, start: Start) -> Self:
        known = start()
        substeps = 1 if known is None else self._substeps_at_start(program, known)
        return type(self)(substeps) if substeps > 1 else self

    def plan(self, program: Program, start: Start) -> Plan:
        known = start()
        count = "" if known is None else f"with {self._substeps_at_start(program, known)} substeps in the first step"
        return Plan("the whole run in one compiled scan", count)

    def remark(self, program: Program, start: Start, remarks: Remarks) -> None:
        super().remark(program, start, remarks)
        if jumps_within(program, program.rates, self.substeps or 1):
            remarks.approximate("a value changes between time points, and is read at the middle of each substep")
        if (known := start()) is None:
            return
        substeps = self._substeps_at_start(program, known)
        remark_on_large_steps(program, known, substeps, SMALL_CHANGE if self.substeps else FAST_GROWTH, remarks)

    def explain(self, failure: int) -> str:
        if failure != TOO_FAST:
            return super().explain(failure)
        return (
            f"People leave an infectious state more than {MOST_SUBSTEPS} times as fast as a step passes, which "
            f"{MOST_SUBSTEPS} substeps cannot follow. Check the rates' unit, or use a smaller dt or solver='tau'."
        )


def _enough_substeps(step: Step, tally: Tally, largest: Value, infectious: Value) -> tuple[Value, Value]:
    """The substeps, and whether even the most are too few. `min(rate * substep, 1)` must not cut a rate short."""
    program = step.program
    for index, course in enumerate(program.courses):
        blocks = zip(course.blocks, blocks_of(course, tally.counts[index]), ways_of(program, index).totals, strict=True)
        for block, people, total in blocks:
            if block.state in course.infectious and any(node.op in ("count", "noise") for node in walk([total])):
                known = step.with_counts(at_moment(program, step.known, step.index, 0.5), tally.counts)
                now = lax.stop_gradient(jnp.where(people > 0, evaluate(total, known), 0.0)).max() * program.timeline.dt
                infectious = jnp.maximum(infectious, jnp.nan_to_num(now, posinf=0.0))
    needed = jnp.ceil(jnp.maximum(largest, infectious) / SMALL_CHANGE - 1e-5)
    return jnp.clip(needed, 1, MOST_SUBSTEPS).astype(int), infectious > MOST_SUBSTEPS


def _nesting(turns: int) -> tuple[int, int]:
    depth = max(math.ceil(math.log(turns, 16)), 1)
    return max(math.ceil(turns ** (1 / depth) - 1e-9), 2), depth


def _first_move(mean: Value, length: Value, is_linear: bool) -> Leaving:
    if is_linear:
        return Leaving.in_proportion(mean, length)
    chance, is_tiny = -jnp.expm1(-mean), mean < 1e-8
    return Leaving(length * jnp.where(is_tiny, 1 - mean / 2, chance / jnp.where(is_tiny, 1.0, mean)), chance)
