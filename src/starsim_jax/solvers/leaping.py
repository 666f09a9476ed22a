"""The scan over steps that the chain binomial and tau leaps share, and the guard on its pathwise gradient."""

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
from ..program.checks import initial_known
from ..program.dynamics import add_flows, people_by_state, state_counts
from ..program.nodes import Known, evaluate
from ..program.program import Program, count_node, flow_node
from ..program.reproduction import at_start
from .base import Advanced
from .boundaries import leaves_zero, starts_to_move
from .held import counted, noise_columns, with_constants, with_tame_moments
from .moves import Dice, Jumped, Mode, landed
from .stochastic import RandomState, Stochastic, failure_of

Counts = tuple[Value, ...]
# The most that one infected person may matter to a growing epidemic, for its pathwise gradient to be trusted.
MOST_INFLUENCE = 0.06
_TOO_FEW = (
    "The infected are few while they can still grow, so jax.grad through one stochastic run would be biased, perhaps "
    "many times over. Use ss.expectation(model, fn, pars, key=key), whose gradient is unbiased at any count."
)
_FROM_NOBODY = (
    "This differentiates by a value that would bring infection where there is none, so jax.grad through a stochastic "
    "run would ignore that outbreaks die out and saturate. Take the gradient at a positive value, by ss.expectation."
)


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

    def with_counts(self, known: Known, counts: Counts, length: Value) -> Known:
        """`known`, with the counts that the rates read over a leap of this length."""
        program, known = self.program, known | state_counts(self.program, counts)
        flows = dict(known)
        add_flows(program, flows, counts)
        if self.muted is None:
            return flows
        for index, course in enumerate(program.courses):
            infections = {i: x.rate for i, x in enumerate(program.flows) if x.course == index and x.infects}
            infected = sum(known[count_node(index, state, course.shape)] for state in course.infected)
            new = length * sum(flows[flow_node(i, course.shape)] for i in infections)
            kept = 1 - self.muted / jnp.maximum(jnp.maximum(infected, new), 2)
            flows |= {rate: evaluate(rate, known) * kept for rate in infections.values()}
        return flows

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
        infections = [flow.rate for flow in program.flows if flow.infects]
        if self.mode is not Mode.SAMPLED or not infections:
            return super().gradient_faults(program, known, key)

        def seeds(shift: Value) -> list[Value]:
            start = initial_known(program, known(shift))
            return [
                sum((start[count_node(index, state, course.shape)].sum() for state in course.infected), jnp.zeros(()))
                for index, course in enumerate(program.courses)
            ]

        return {
            _TOO_FEW: self.influence(program, known(0.0), key) > MOST_INFLUENCE,
            _FROM_NOBODY: leaves_zero(program, known, infections, alone=False) | starts_to_move(seeds),
        }

    def influence(self, program: Program, known: Known, key: Value) -> Value:
        """The largest share by which the infected in a group, while growing, change if one in each does not transmit.

        Both runs follow the expected path, so that whether a gradient is refused does not depend on a run's luck.
        """
        solver = self.in_mode(Mode.EXPECTED)
        state = solver.init(program, at_start(program, dict(known)), key)

        def infected(muted: Value) -> Value:
            people = solver.advance(program, known, state, 0, program.timeline.steps, True, muted).counts
            rows = jax.tree.map(
                lambda a, b: jnp.concatenate([a[None], b]), people_by_state(program, state.counts), people
            )
            totals: list[Value] = [
                sum(rows[i][x] for x in course.infected) for i, course in enumerate(program.courses) if course.infected
            ]
            return jnp.concatenate([each.reshape(len(each), -1) for each in totals], 1)

        plain, muted = jax.vmap(infected)(jnp.arange(2.0))
        # A group that is only starting to fill from others is judged once it holds a tenth of its coming peak.
        is_judged = (plain[1:] >= plain[:-1] * (1 - 1e-6)) & (
            plain[1:] > 0.1 * jnp.maximum(lax.cummax(plain[1:], reverse=True), 1)
        )
        return jnp.where(is_judged, abs(1 - muted[1:] / plain[1:]), 0.0).max()
