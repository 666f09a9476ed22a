"""The scan over steps that the chain binomial and tau leaps share."""

import functools
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ...arrays import Value, varying_like
from ...native.draws import Stream
from ...program.dynamics import add_flows, as_counts, people_by_state, state_counts
from ...program.nodes import Known, evaluate, leaf, tabulate
from ...program.program import Program
from ...program.reproduction import at_start
from .. import stepping
from ..base import Advanced, Counts
from ..between_steps.conveyors import RELEASE_TURN, released, releases_in
from ..between_steps.rooms import Rooms
from ..between_steps.tallies import drifted, with_tallies
from ..loops import repeated, scan_in_lanes, unrolling
from .gradient_faults import pathwise_faults
from .held import counted, noise_columns, with_constants, with_tame_moments
from .moves import Dice, Jumped, Mode, landed
from .stochastic import RandomState, Stochastic, failure_of


class Tally(NamedTuple):
    """The counts and the room under each capacity; and, so far in this step, the totals and the draws' log chance."""

    counts: Counts
    totals: tuple[Value, ...]
    log_chance: Value
    failure: Value
    rooms: Rooms


# Where this is 1, one infected person in each group passes nothing on.
MUTED = leaf("muted")


@dataclass(frozen=True)
class Step:
    """Step number `index` of a run."""

    program: Program
    known: Known
    key: Value
    index: Value
    mode: Mode
    forward: bool

    def dice(self, part: Value, turn: Value = 0) -> Dice:
        return Dice(self.mode, Stream(self.key, self.index, part, turn))

    def repeat(
        self, is_going: Callable[[Any], Value], advance: Callable[[Any], Any], start: Any, base: int, depth: int
    ) -> Any:
        start = varying_like(start, (start, self.key, list(self.known.values())))
        return repeated(is_going, advance, start, self.forward, base, depth)

    def with_counts(self, known: Known, counts: Counts) -> Known:
        """`known`, with the counts and the flows that rates may read."""
        program, known = self.program, known | state_counts(self.program, counts)
        for cases in program.cases if MUTED in known else ():
            passed_on = 1 - known[MUTED] / jnp.maximum(evaluate(cases.infected, known), 1)
            known |= {carrier: evaluate(carrier.args[0], known) * passed_on for carrier in cases.carriers}
        add_flows(program, known, counts)
        return known

    def tallied(self, tally: Tally, known: Known, counts: Any, events: Any, dice: Dice, length: Value) -> Tally:
        """A run that fails keeps the counts at which it did, for the checks to explain."""
        totals = tuple(map(jnp.add, tally.totals, counted(self.program, known, events, length)))
        failure = jnp.where(tally.failure == 0, failure_of(self.program, counts), tally.failure)
        counts = tuple(jnp.where(failure == 0, new, old) for new, old in zip(counts, tally.counts, strict=True))
        return Tally(counts, totals, tally.log_chance + dice.log_chance, failure, tally.rooms)

    def after(self, tally: Tally, known: Known, jumps: list[Jumped], dice: Dice, length: Value) -> Tally:
        """The tally after a leap."""
        program = self.program
        counts = [landed(program, index, known, jumped, dice) for index, jumped in enumerate(jumps)]
        tallies, events = drifted(program, range(len(counts)), known, tally.counts, length, self.forward)
        events |= {flow: count for jumped in jumps for flow, count in jumped.events.items()}
        return self.tallied(tally, known, with_tallies(program, counts, tallies), events, dice, length)

    def released(self, tally: Tally, known: Known, share: Value, part: Value, length: Value) -> Tally:
        """The tally after those due off a conveyor have left, each with the chance `share`."""
        program, dice = self.program, self.dice(part, RELEASE_TURN)
        counts, events = list(tally.counts), dict[int, Value]()
        for index in (index for index in range(len(counts)) if releases_in(program, index)):
            counts[index], taken = released(program, index, known, counts[index], share, dice)
            events |= taken
        return self.tallied(tally, known, counts, events, dice, length) if events else tally


class Leaping(Stochastic):
    """A solver that moves many people at once."""

    most_forward = 8

    def has_no_loops(self, program: Program) -> bool:
        """Whether a step is the same few operations each time."""
        return False

    @abstractmethod
    def cross(self, step: Step, tally: Tally) -> Tally:
        """Take one step."""

    def advance(
        self, program: Program, known: Known, state: RandomState, first: Value, steps: int, forward: bool
    ) -> Advanced:
        known = with_constants(program, known)
        noise, of_noise = noise_columns(program, known, state.key, first, steps, self.mode is Mode.SCORED)
        nothing = tuple(jnp.zeros(counter.shape) for counter in program.counters)
        template = Step(program, known, state.key, 0, self.mode, forward)

        def one_step(carry: Any, row: Any) -> tuple[Any, Any]:
            (counts, failure, rooms), (index, draws) = carry, row
            step = replace(template, index=index, known=known | dict(zip(noise, draws, strict=True)))
            tally = self.cross(step, Tally(counts, nothing, jnp.zeros(()), failure, rooms))
            return (tally.counts, tally.failure, tally.rooms), (
                people_by_state(program, tally.counts),
                tally.totals,
                tally.log_chance,
            )

        rows = (first + np.arange(steps), list(noise.values()))
        start = (state.counts, failure_of(program, state.counts), dict(state.rooms or {}))
        start = varying_like(start, (state, list(known.values())))
        (counts, failure, rooms), (people, totals, log_chance) = (
            scan_in_lanes(one_step, start, rows, unrolling() if self.has_no_loops(program) else 1)
            if forward
            else lax.scan(jax.checkpoint(one_step, prevent_cse=False), start, rows)
        )
        log_chance = (log_chance + of_noise).at[0].add(state.log_chance) if self.mode is Mode.SCORED else None
        state = state._replace(counts=counts, log_chance=jnp.zeros_like(state.log_chance), rooms=rooms or None)
        return Advanced(state, people, with_tame_moments(program, totals), failure, log_chance)

    def gradient_faults(self, program: Program, known: Callable[[Value], Known], key: Value) -> dict[str, Value]:
        if self.mode is not Mode.SAMPLED or not program.cases:
            return super().gradient_faults(program, known, key)
        return pathwise_faults(program, known, functools.partial(self._infected, program, key))

    def _infected(self, program: Program, key: Value, known: Known, is_expected: bool, muted: Value) -> list[Value]:
        """For each disease, the infected by time and group: on the expected path, or in the run."""
        solver = self.in_mode(Mode.EXPECTED) if is_expected else self
        known = known if muted is None else known | {MUTED: muted}
        state = stepping.start(solver, program, at_start(program, dict(known)), key)
        people = stepping.advance(solver, program, known, state, 0, program.timeline.steps, True).counts
        rows = jax.tree.map(lambda a, b: jnp.concatenate([a[None], b]), people_by_state(program, state.counts), people)
        return tabulate([cases.infected for cases in program.cases], {}, as_counts(program, rows))
