"""The scan over steps that the chain binomial and tau leaps share."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from ...backend.arrays import varying_like
from ...backend.loops import repeated, scan_in_lanes, unrolling
from ...backend.native.draws import Stream
from ...program.dynamics import add_flows, people_by_state, state_counts
from ...program.nodes import Environment, evaluate, leaf
from ...program.program import Program
from ...program.shapes import ByGroup, Flag, Index, Key, Scalar, StepNumber
from ..base import Advanced, Counts
from ..between_steps.capacity_limits import CapacityLeft
from ..between_steps.continuous_counts import integrate_continuous, with_continuous
from ..between_steps.conveyor_steps import RELEASE_TURN, release_due, releases_in
from .held_values import counted, noise_columns, with_constants, with_shrunk_moments
from .random_moves import Jumped, Mode, Sampler, add_arrivals
from .random_solver import RandomState, Stochastic, failure_of


class LeapState(NamedTuple):
    """A step in progress.

    Attributes:
        counts: Each disease's counts now.
        totals: Each counter's total so far in the step.
        log_chance: The log probability of its draws so far.
        failure: 0, or why the run has stopped.
        capacity_left: The places left under each capacity.
    """

    counts: Counts
    totals: tuple[ByGroup, ...]
    log_chance: Float[Array, ""]
    failure: Int[Array, ""]
    capacity_left: CapacityLeft


# Where this is 1, one infected person in each group passes nothing on.
MUTED = leaf("muted")


@dataclass(frozen=True)
class Step:
    """Step number `index` of a run."""

    program: Program
    env: Environment
    key: Key
    index: StepNumber
    mode: Mode
    forward: bool

    def sampler(self, part: Index, turn: Index = 0) -> Sampler:
        return Sampler(self.mode, Stream(self.key, self.index, part, turn))

    def repeat(
        self, is_going: Callable[[Any], Flag], advance: Callable[[Any], Any], start: Any, base: int, depth: int
    ) -> Any:
        start = varying_like(start, (start, self.key, list(self.env.values())))
        return repeated(is_going, advance, start, self.forward, base, depth)

    def with_counts(self, env: Environment, counts: Counts) -> Environment:
        """`env`, with the counts and the flows that rates may read."""
        program, env = self.program, env | state_counts(self.program, counts)
        for cases in program.cases if MUTED in env else ():
            passed_on = 1 - env[MUTED] / jnp.maximum(evaluate(cases.infected, env), 1)
            env |= {carrier: evaluate(carrier.args[0], env) * passed_on for carrier in cases.carriers}
        add_flows(program, env, counts)
        return env

    def continuous(
        self, state: LeapState, env: Environment, counts: Any, events: Any, sampler: Sampler, length: Scalar | float
    ) -> LeapState:
        """The state with these counts and events. A failed run keeps its last counts, for the checks to explain."""
        totals = tuple(map(jnp.add, state.totals, counted(self.program, env, events, length)))
        failure = jnp.where(state.failure == 0, failure_of(self.program, counts), state.failure)
        counts = tuple(jnp.where(failure == 0, new, old) for new, old in zip(counts, state.counts, strict=True))
        return LeapState(counts, totals, state.log_chance + sampler.log_chance, failure, state.capacity_left)

    def after(
        self, state: LeapState, env: Environment, jumps: list[Jumped], sampler: Sampler, length: Scalar | float
    ) -> LeapState:
        """The state after a leap."""
        program = self.program
        counts = [add_arrivals(program, index, env, jumped, sampler) for index, jumped in enumerate(jumps)]
        continuous_counts, events = integrate_continuous(
            program, range(len(counts)), env, state.counts, length, self.forward
        )
        events |= {flow: count for jumped in jumps for flow, count in jumped.events.items()}
        return self.continuous(state, env, with_continuous(program, counts, continuous_counts), events, sampler, length)

    def released(
        self, state: LeapState, env: Environment, share: Scalar | float, part: Index, length: Scalar | float
    ) -> LeapState:
        """The state after those due off a conveyor have left, each with the chance `share`."""
        program, sampler = self.program, self.sampler(part, RELEASE_TURN)
        counts, events = list(state.counts), dict[int, ByGroup]()
        for index in (index for index in range(len(counts)) if releases_in(program, index)):
            counts[index], taken = release_due(program, index, env, counts[index], share, sampler)
            events |= taken
        return self.continuous(state, env, counts, events, sampler, length) if events else state


class Leaping(Stochastic):
    """A solver that moves many people at once."""

    most_forward = 8

    def has_no_loops(self, program: Program) -> bool:
        """Whether a step is the same few operations each time."""
        return False

    @abstractmethod
    def cross(self, step: Step, state: LeapState) -> LeapState:
        """Take one step."""

    def advance(
        self, program: Program, env: Environment, state: RandomState, first: StepNumber, steps: int, forward: bool
    ) -> Advanced:
        env = with_constants(program, env)
        noise, of_noise = noise_columns(program, env, state.key, first, steps, self.mode is Mode.SCORED)
        nothing = tuple(jnp.zeros(counter.shape) for counter in program.counters)
        template = Step(program, env, state.key, 0, self.mode, forward)

        def one_step(carry: Any, row: Any) -> tuple[Any, Any]:
            (counts, failure, capacity_left), (index, draws) = carry, row
            step = replace(template, index=index, env=env | dict(zip(noise, draws, strict=True)))
            end = self.cross(step, LeapState(counts, nothing, jnp.zeros(()), failure, capacity_left))
            return (end.counts, end.failure, end.capacity_left), (
                people_by_state(program, end.counts),
                end.totals,
                end.log_chance,
            )

        rows = (first + np.arange(steps), list(noise.values()))
        start = (state.counts, failure_of(program, state.counts), dict(state.capacity_left or {}))
        start = varying_like(start, (state, list(env.values())))
        (counts, failure, capacity_left), (people, totals, log_chance) = (
            scan_in_lanes(one_step, start, rows, unrolling() if self.has_no_loops(program) else 1)
            if forward
            else lax.scan(jax.checkpoint(one_step, prevent_cse=False), start, rows)
        )
        log_chance = (log_chance + of_noise).at[0].add(state.log_chance) if self.mode is Mode.SCORED else None
        state = state._replace(
            counts=counts, log_chance=jnp.zeros_like(state.log_chance), capacity_left=capacity_left or None
        )
        return Advanced(state, people, with_shrunk_moments(program, totals), failure, log_chance)
