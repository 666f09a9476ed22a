"""A program as a system of differential equations, in the form that the integrators take."""

import math
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ...backend.arrays import Value
from ...backend.compiling import fresh_jit
from ...backend.stored import stored
from ...program.dynamics import change, people_by_state
from ...program.leaves import STOP_FLAG
from ...program.nodes import TIME, Environment, Varies, evaluate, slower_parts, tabulate, walk
from ...program.outcome_timing import cubic_moments, cuts_steps
from ...program.program import Program
from ...program.reproduction.next_generation import infected_rows
from ...program.shapes import ByGroup
from ...program.time_leaves import phase_in_step
from ..base import Counts
from .segments import Segments

# The values of all the Python functions that the rates call, end to end.
Answers: TypeAlias = Float[Array, " answers"]


class Segment(NamedTuple):
    """A stretch of time over which every rate is smooth, or all of them stacked.

    `held` are the coefficients that are constant within it.
    """

    start: Float[Value, "*segments"]
    length: Float[Value, "*segments"]
    reach: Float[Value, "*segments"] | None
    held: tuple[Value, ...]


class Problem(NamedTuple):
    """An initial value problem. `step` is the length to try first, and `fixed` the coefficients that never change."""

    counts: Counts
    step: Value
    fixed: tuple[Value, ...]
    segments: Segment
    stop_flag: Value = None


class Solution(NamedTuple):
    """The state at the end and, for each segment, the people in each state and each counter's total."""

    counts: Counts
    step: Float[Array, ""]
    ok: Bool[Array, ""]
    states: tuple[tuple[Float[Array, "segments *groups"], ...], ...]
    totals: tuple[Float[Array, "segments *groups"], ...]


class Derivatives(NamedTuple):
    """The right-hand side of the ODE: the derivatives of the counts and counters, and each disease's fastest hazard."""

    counts: Counts
    counters: tuple[ByGroup, ...]
    fastest: tuple[Float[Array, ""], ...]


# A compartment's error is held to the tolerance times: its own size, plus these shares of the infected in its group,
# of the infected anywhere and, unless it is infected itself, of its group's people. A purely relative test fails
# on compartments that start empty, and a fixed floor is wrong in the troughs between epidemics.
_OF_GROUP_INFECTED, _OF_ALL_INFECTED, _OF_GROUP = 1e-5, 1e-14, 1e-12

# The uninfected are many beside the flows that drain and fill them, which must be right for their own size too.
_OF_UNINFECTED = 0.1

_FEW = 8


def is_wide(value: Value) -> bool:
    """Whether an array is worked on by a loop over memory. The few numbers of a small one stay in registers."""
    return jnp.size(value) > _FEW


def kept(values: Any) -> Any:
    """Arrays that several others read, with each wide one worked out once."""
    return jax.tree.map(lambda x: stored(x) if is_wide(x) else x, values)


class System:
    """The differential equations of a program, with its coefficients sorted by how fast they change."""

    def __init__(self, program: Program) -> None:
        self.program, self.moments = program, cubic_moments(program)
        ahead = slower_parts(program.rates, Varies.SMOOTHLY)
        literals = [node for node in ahead if node.op == "static" and not node.shape]
        self.fixed = [node for node in ahead if node.varies == Varies.NEVER and node not in literals]
        self.held = [node for node in ahead if node.varies == Varies.IN_STEPS]
        nodes = list(walk(program.rates, lambda node: node.varies >= Varies.SMOOTHLY))
        calls = [node for node in nodes if node.op == "call" and node.varies >= Varies.SMOOTHLY]
        # A user's function may jump as the counts change, where no cut can be made ahead.
        self.may_jump = bool(calls)
        self.may_jump_in_time = TIME in walk(calls)
        self.called_back = [node for node in nodes if node.op == "python" and node.varies == Varies.WITH_COUNTS]
        # Steps of at most a month cannot pass over a season.
        self.longest = program.timeline.year / 12 if any(node.op == "cos" for node in nodes) else math.inf
        if (moments := max((len(x.moments) for x in program.outcomes if not cuts_steps(x)), default=1)) > 4:
            # The error is not controlled in a flow's moments, and the higher ones need short steps.
            self.longest = min(self.longest, 1.001 * program.timeline.dt / (2 * moments))
        # A step has seven stages, and a gradient three kinds of step. They share one trace, and one of its derivative.
        self.at_stage = fresh_jit(self.derivatives)

    def problem(self, env: Environment, counts: Counts, step: Value, segments: Segments) -> Problem:
        held = tabulate(self.held, env, segments.pieces) if self.held else ()
        reach = None if self.may_jump_in_time else segments.reach
        fixed = tuple(evaluate(node, env) for node in self.fixed)
        stacked = Segment(segments.start, segments.length, reach, tuple(held))
        return Problem(counts, step, fixed, stacked, env.get(STOP_FLAG))

    def _env(self, fixed: tuple[Value, ...], segment: Segment, at: Value) -> Environment:
        time = segment.start + at * segment.length
        if self.may_jump_in_time:
            # Staying just inside the segment puts `t > 30` and `t >= 30` on the right side of its ends.
            margin = 8 * jnp.finfo(time.dtype).eps * (jnp.abs(time) + self.program.timeline.dt)
            time += jnp.where(at < 0.5, margin, -margin)
        return dict(zip((*self.fixed, *self.held, TIME), (*fixed, *segment.held, time), strict=True))

    def answers(self, fixed: tuple[Value, ...], segment: Segment, at: Value, counts: Counts) -> Answers:
        """What the Python that is `called_back` gives, in one row."""
        change(self.program, env := self._env(fixed, segment, at), counts)
        return jnp.concatenate([jnp.ravel(evaluate(node, env)) for node in self.called_back])

    def derivatives(
        self, fixed: tuple[Value, ...], segment: Segment, at: Value, counts: Counts, answers: Answers | None = None
    ) -> Derivatives:
        """The rates of change per unit time, at `at` segment lengths from the segment's start."""
        env = self._env(fixed, segment, at)
        if answers is not None:
            parts = jnp.split(answers, np.cumsum([math.prod(node.shape) for node in self.called_back[:-1]], dtype=int))
            env |= {node: part.reshape(node.shape) for node, part in zip(self.called_back, parts, strict=True)}
        derivatives, fastest = change(self.program, env, counts)
        rates = tuple(evaluate(counter, env) for counter in self.program.counters)
        return Derivatives(kept(derivatives), kept(rates), fastest)

    def phase(self, fixed: tuple[Value, ...], segment: Segment, at: Value) -> Value:
        """How far a point is through its step of `dt`."""
        if segment.reach is not None:
            return at
        return evaluate(phase_in_step(self.program.timeline), self._env(fixed, segment, at))

    def states(self, counts: Counts) -> tuple[tuple[ByGroup, ...], ...]:
        return people_by_state(self.program, counts)

    def zero_totals(self) -> tuple[ByGroup, ...]:
        return tuple(jnp.zeros(counter.shape) for counter in self.program.counters)

    def error_scales(self, sizes: Counts) -> Counts:
        scales = []
        for disease, size in zip(self.program.diseases, sizes, strict=True):
            rows = infected_rows(disease)
            is_infected = np.isin(np.arange(len(size)), rows).reshape((-1,) + (1,) * len(disease.shape))
            # The added dimensions' levels often start empty, so they share their floors.
            added = tuple(range(1 + self.program.added))
            people = size * ~disease.rows_in(disease.environmental) if disease.environmental else size
            infected = kept(jnp.where(is_infected, people, 0).sum(added, keepdims=True))
            floor = _OF_GROUP_INFECTED * infected + (1e-200 if size.dtype == jnp.float64 else 1e-30)
            if infected.size > 1:
                floor += _OF_ALL_INFECTED * infected.sum()
            floor, others = kept((floor, _OF_GROUP * people.sum(added, keepdims=True)))
            own = size * np.where(is_infected, 1.0, _OF_UNINFECTED)
            scales.append(own + floor + others * ~is_infected)
        return tuple(scales)
