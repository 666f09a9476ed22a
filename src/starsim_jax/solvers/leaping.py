"""The scan over steps that the chain binomial and tau leaps share."""

import functools
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from equinox.internal import while_loop
from jax import lax

from ..arrays import Value, varying_like
from ..native.draws import Stream
from ..program.dynamics import add_flows, people_by_state, state_counts
from ..program.nodes import Known
from ..program.program import Program, count_node, flow_node
from ..program.reproduction import at_start
from .base import Advanced
from .gradient_faults import pathwise_faults
from .held import counted, noise_columns, with_constants, with_tame_moments
from .moves import Dice, Jumped, Mode, landed
from .stochastic import RandomState, Stochastic, failure_of

Counts = tuple[Value, ...]


class Tally(NamedTuple):
    """The counts and, so far in this step, each counter's total and the log chance of the draws."""

    counts: Counts
    totals: tuple[Value, ...]
    log_chance: Value
    failure: Value


@dataclass(frozen=True)
class Step:
    """Step number `index` of a run. With `muted` at 1, one infected person in each group passes nothing on."""

    program: Program
    known: Known
    key: Value
    index: Value
    mode: Mode
    forward: bool
    muted: Value = None

    def dice(self, part: Value, turn: Value = 0) -> Dice:
        return Dice(self.mode, Stream(self.key, self.index, part, turn))

    def repeat(
        self, is_going: Callable[[Any], Value], advance: Callable[[Any], Any], start: Any, base: int, depth: int
    ) -> Any:
        """A while loop of at most `base ** depth` turns. JAX's own has no reverse derivative."""
        start = varying_like(start, (start, self.key, list(self.known.values())))
        if self.forward:
            return lax.while_loop(is_going, advance, start)
        return while_loop(is_going, advance, start, max_steps=base**depth, kind="bounded", base=base)

    def with_counts(self, known: Known, counts: Counts) -> Known:
        """`known`, with the counts and the flows that rates may read."""
        program, known = self.program, known | state_counts(self.program, counts)
        for carrier in program.nodes("carrier") if self.muted is not None else ():
            index, state = carrier.args[0].data
            course = program.courses[index]
            if state in course.infected:
                infected = sum(known[count_node(index, each, course.shape)] for each in course.infected)
                known[carrier] = known[carrier.args[0]] * (1 - self.muted / jnp.maximum(infected, 1))
        add_flows(program, known, counts)
        return known

    def after(self, tally: Tally, known: Known, jumps: list[Jumped], dice: Dice, length: Value) -> Tally:
        """The tally after a leap. A run that fails keeps the counts at which it did, for the checks to explain."""
        program = self.program
        counts = tuple(landed(program, index, known, jumped, dice) for index, jumped in enumerate(jumps))
        events = {flow_node(flow, count.shape): count for jumped in jumps for flow, count in jumped.events.items()}
        leaves = {
            node: value for node, value in known.items() if node in self.known or not node.args or node.op == "piece"
        }
        totals = tuple(map(jnp.add, tally.totals, counted(program, leaves | events, length)))
        failure = jnp.where(tally.failure == 0, failure_of(counts), tally.failure)
        counts = tuple(jnp.where(failure == 0, new, old) for new, old in zip(counts, tally.counts, strict=True))
        return Tally(counts, totals, tally.log_chance + dice.log_chance, failure)


class Leaping(Stochastic):
    """A solver that moves many people at once."""

    most_forward = 8

    def schedule(self, program: Program, known: Known, first: Value, steps: int) -> Any:
        """Anything to be worked out for each step before the scan."""

    @abstractmethod
    def cross(self, step: Step, tally: Tally, scheduled: Any) -> Tally:
        """Take one step."""

    def advance(
        self,
        program: Program,
        known: Known,
        state: RandomState,
        first: Value,
        steps: int,
        forward: bool,
        muted: Value = None,
    ) -> Advanced:
        known = with_constants(program, known)
        noise = noise_columns(program, known, state.key, first, steps)
        nothing = tuple(jnp.zeros(counter.shape) for counter in program.counters)
        template = Step(program, known, state.key, 0, self.mode, forward, muted)

        def one_step(carry: Any, row: Any) -> tuple[Any, Any]:
            (counts, failure), (index, draws, scheduled) = carry, row
            step = replace(template, index=index, known=known | dict(zip(noise, draws, strict=True)))
            tally = self.cross(step, Tally(counts, nothing, jnp.zeros(()), failure), scheduled)
            return (tally.counts, tally.failure), (
                people_by_state(program, tally.counts),
                tally.totals,
                tally.log_chance,
            )

        rows = (first + np.arange(steps), list(noise.values()), self.schedule(program, known, first, steps))
        start = varying_like((state.counts, failure_of(state.counts)), (state, list(known.values())))
        each = one_step if forward else jax.checkpoint(one_step, prevent_cse=False)
        (counts, failure), (people, totals, log_chance) = lax.scan(each, start, rows)
        log_chance = log_chance.at[0].add(state.log_chance) if self.mode is Mode.SCORED else None
        state = state._replace(counts=counts, log_chance=jnp.zeros_like(state.log_chance))
        return Advanced(state, people, with_tame_moments(program, totals), failure, log_chance)

    def gradient_faults(self, program: Program, known: Callable[[Value], Known], key: Value) -> dict[str, Value]:
        if self.mode is not Mode.SAMPLED or not any(flow.infects for flow in program.flows):
            return super().gradient_faults(program, known, key)
        return pathwise_faults(program, known, functools.partial(self._infected, program, key))

    def _infected(self, program: Program, key: Value, known: Known, is_expected: bool, muted: Value) -> list[Value]:
        """For each disease, the infected by time and group: on the expected path, or in the run."""
        solver = self.in_mode(Mode.EXPECTED) if is_expected else self
        state = solver.init(program, at_start(program, dict(known)), key)
        people = solver.advance(program, known, state, 0, program.timeline.steps, True, muted).counts
        rows = jax.tree.map(lambda a, b: jnp.concatenate([a[None], b]), people_by_state(program, state.counts), people)
        return [sum(rows[i][x] for x in course.infected) for i, course in enumerate(program.courses) if course.infected]
