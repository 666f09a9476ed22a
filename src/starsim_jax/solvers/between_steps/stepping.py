"""What happens between steps, around any solver: pulses, conveyors, registers, triggers, and stopping early.

A program with none of these is advanced whole, and pays nothing for them.
"""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ...backend.arrays import Value, not_negative, varying_like
from ...program.capacities import rationed_pulses
from ...program.dynamics import people_by_state, placed, state_counts
from ...program.leaves import CASES, counter_node
from ...program.nodes import Environment, Varies, evaluate, walk
from ...program.program import Program, nodes_in
from ...program.shapes import ByCompartment, ByGroup, Flag, Key, StepNumber
from ..abm import abm, agent_records, resumable
from ..base import BEFORE_START, Advanced, Solver, earliest
from ..ode import ode
from ..status import Status
from ..stochastic.held_values import at_moment, counted
from ..stochastic.random_moves import Sampler
from ..stochastic.random_solver import sampler_between_steps
from . import renewal_steps
from .birth_steps import add_births
from .capacity_limits import CapacityLeft, by_limit, waiting
from .continuous_counts import integrate_continuous, with_continuous
from .conveyor_steps import advance_conveyors, board_conveyors, hold_back, release_held_back
from .crossings import held_between
from .midway_starts import spread_midway
from .pulse_loop import DuePulse, apply_pulses
from .pulse_steps import apply_register, limit_of, pulse_values
from .renewal_start import with_steady_seeds


class ControlState(NamedTuple):
    """The state of the triggers, the capacities and the stopping rule, carried from one step to the next.

    Attributes:
        credits: The part of a person that each pulse's capacity carries over.
        switches: Whether each trigger is on.
        cases: Infections so far, for `until=`.
        stopped: The number of the time point at which the run stopped, or -1.
        totals: With inner steps, the totals so far in the declared step of the counters that are watched.
        updates: With inner steps, the counts that `ss.update` will set at the end of the declared step.
        capacity_left: By the number of a rationed pulse, the places that are unused so far in its period.
    """

    credits: tuple[Value, ...] = ()
    switches: tuple[Value, ...] = ()
    cases: Value = None
    stopped: Value = None
    totals: Mapping[int, ByGroup] | None = None
    updates: tuple[Value, ...] = ()
    capacity_left: CapacityLeft | None = None


class Stepped(NamedTuple):
    """The solver's own state, and that of the controls."""

    own: Any
    control: ControlState

    @property
    def counts(self) -> tuple[ByCompartment, ...]:
        return self.own.counts

    @property
    def census(self) -> tuple[ByGroup, ...]:
        """The personal values that are results, added up by group. Only agents have any."""
        return getattr(self.own, "census", ())


def reasons_to_step(solver: Solver, program: Program) -> list[str]:
    """What keeps a run from being one call of its solver."""
    reasons = {
        "conveyors": program.has_conveyors,
        "deliveries": program.pulses and not solver.has_agents,
        "a register": program.movements and not solver.has_agents,
        "counts that are not agents": program.has_continuous_counts and solver.has_agents,
        "births after an event": program.births,
        "a trigger": program.switches,
        "until=": program.until,
    }
    return [reason for reason, holds in reasons.items() if holds]


def runs_as_recurrence(solver: Solver, program: Program) -> bool:
    """Whether `renewal_steps` takes all the steps, with no integrator."""
    is_plain = solver == ode() and reasons_to_step(solver, program) == ["conveyors"]
    return is_plain and renewal_steps.is_recurrence(program)


def _switched(program: Program, control: ControlState) -> Environment:
    return dict(zip((switch.node for switch in program.switches), control.switches, strict=True))


def _watched(
    program: Program, env: Environment, control: ControlState, counts: Any, totals: Any, point: Value, since: Any = None
) -> ControlState:
    """What is seen at a time point, after a step with these totals from the counts `since`.

    Triggers and flows are read at declared time points.
    """
    if not program.switches and program.until is None:
        return control
    moment, is_declared = at_moment(program, env, point, 0.0), program.timeline.is_declared(point)
    now = moment | state_counts(program, counts)
    now |= {counter_node(index, total.shape): total for index, total in enumerate(totals)}
    seen = dict(now)
    if control.totals:
        so_far = {index: total + totals[index] for index, total in control.totals.items()}
        seen |= {counter_node(index, total.shape): total for index, total in so_far.items()}
        control = control._replace(totals={index: jnp.where(is_declared, 0.0, x) for index, x in so_far.items()})
    switches = []
    for switch, was_on in zip(program.switches, control.switches, strict=True):
        count = evaluate(switch.count, seen)
        stays_on = True if switch.off is None else count >= evaluate(switch.off, seen)
        is_on = jnp.where(was_on > 0, stays_on, count > evaluate(switch.on, seen)).astype(float)
        switches.append(jnp.where(is_declared, is_on, was_on))
    control = control._replace(switches=tuple(switches))
    if (until := program.until) is None:
        return control
    start, infected = program.timeline.unrecorded, jnp.sum(evaluate(until.infected, now))
    seen[CASES] = jnp.where(point > start, control.cases + jnp.sum(evaluate(until.infections, now)), infected)
    holds, reads = jnp.any(evaluate(until.reached, seen) > 0), {node.op for node in walk([until.reached])}
    if "counter" in reads:
        holds &= is_declared
    elif "count" in reads and since is not None:
        ends = (
            at_moment(program, env, at, 0.0) | state_counts(program, x)
            for at, x in ((point - 1, since), (point, counts))
        )
        holds |= (point > start) & held_between(until.reached, *ends)
    is_reached = (control.stopped < 0) & (point >= start) & holds
    return control._replace(cases=seen[CASES], stopped=jnp.where(is_reached, point, control.stopped))


def start(solver: Solver, program: Program, env: Environment, key: Key) -> Stepped:
    """The state at the start of a run. `env` holds each state's initial count."""
    state = solver.init(program, env, key)
    if not reasons_to_step(solver, program):
        return Stepped(state, ControlState())
    if not solver.has_agents and any(disease.midway for disease in program.diseases):
        is_whole = sampler_between_steps(solver, state, BEFORE_START, "midway") is not None
        counts = (spread_midway(program, i, dict(env), x, is_whole) for i, x in enumerate(state.counts))
        state = state._replace(counts=tuple(counts))
    state = with_steady_seeds(solver, program, env, state)
    is_hosted = isinstance(solver, abm) and solver.is_hosted
    return watched_from(solver, program, env, state if is_hosted else resumable(solver, program, state))


def watched_from(solver: Solver, program: Program, env: Environment, state: Any) -> Stepped:
    """The solver's state at the start, with what is seen there."""
    if not reasons_to_step(solver, program):
        return Stepped(state, ControlState())
    leaves = {node: value for node, value in env.items() if node.varies == Varies.NEVER}
    credits = tuple(None if x.limit is None else jnp.zeros(math.prod(x.limit.shape)) for x in program.pulses)
    control = ControlState(credits, tuple(jnp.zeros(switch.node.shape) for switch in program.switches))
    control = control._replace(capacity_left={number: credits[number] for number in rationed_pulses(program)} or None)
    if program.until is not None:
        control = control._replace(cases=jnp.zeros(()), stopped=jnp.array(-1))
    totals = [jnp.zeros(counter.shape) for counter in program.counters]
    if program.timeline.inner > 1:
        watched = nodes_in((program.switches, program.until and program.until.reached))
        control = control._replace(
            totals={x.data: totals[x.data] for x in walk(watched) if x.op == "counter"},
            updates=tuple(jnp.zeros_like(state.counts[index]) for index, _, _ in program.updates),
        )
    return Stepped(state, _watched(program, leaves, control, state.counts, totals, jnp.array(0)))


def _with_constants(program: Program, env: Environment) -> Environment:
    """What no step changes is worked out once."""
    env, switches = dict(env), {switch.node for switch in program.switches}
    for node in walk(
        nodes_in((program.rates, program.pulses, *(x.blocks for x in program.diseases))), lambda x: x not in env
    ):
        if node.varies == Varies.NEVER and node.op != "call" and switches.isdisjoint(walk([node])):
            evaluate(node, env)
    return env


class _Step:
    """One step, with what comes before and after it."""

    def __init__(self, solver: Solver, program: Program, env: Environment, state: Any, index: StepNumber) -> None:
        self.solver, self.program, self.state, self.index = solver, program, state, index
        self.env, self.now = env, at_moment(program, env, index, 0.5) | state_counts(program, state.counts)
        self.counts, self.events, self.thrown = list(state.counts), dict[int, ByGroup](), list[Sampler]()
        self.is_as_written = solver.accuracy == "written"
        self.holds_back = solver.accuracy == "tolerance" and program.has_conveyors

    def _sampler(self, name: str) -> Sampler | None:
        sampler = sampler_between_steps(self.solver, self.state, self.index, name)
        self.thrown += [] if sampler is None else [sampler]
        return sampler

    def deliver(self, control: ControlState) -> ControlState:
        program, credits, capacity_left = self.program, list(control.credits), dict(control.capacity_left or {})
        rations, due = rationed_pulses(program), dict[int, DuePulse]()
        for number, pulse in enumerate(program.pulses):
            disease = program.diseases[pulse.disease_index]
            # Agents take their pulses in their own code.
            states = disease.continuous - disease.environmental if self.solver.has_agents else None
            # A follow-up calls agents, and so nobody on the uninfected side of a branching process.
            if states is None or (states and pulse.follow_up is None):
                sampler = self._sampler(f"{disease.name} {pulse.name}")
                limit, credits[number] = limit_of(pulse, self.now, credits[number], sampler)
                if number in rations:
                    limit = not_negative(limit + capacity_left[number] * (self.index % pulse.period > 0))
                values = pulse_values(program, pulse, self.now, limit, sampler is not None, states)
                due[number] = DuePulse(pulse, values, sampler)
        self.counts, events = apply_pulses(program, list(due.values()), self.now, self.counts, self.index)
        self.events |= events
        for number, (pulse, values, _) in (each for each in due.items() if each[0] in rations):
            served = (people for flow, people in events.items() if flow in pulse.flows)
            capacity_left[number] = values.limit - by_limit(program, rations[number], served)
        return control._replace(credits=tuple(credits), capacity_left=capacity_left or None)

    def capacity_for_arrivals(self, control: ControlState) -> CapacityLeft:
        """What the pulses have left. A queue is served between two steps, and what it will not need is free now."""
        program, capacity_left = self.program, dict(control.capacity_left or {})
        for number, ration in rationed_pulses(program).items():
            if ration.follows == "entry":
                if ration.period > 1:
                    sampler = sampler_between_steps(self.solver, self.state, self.index, ration.name)
                    following = at_moment(program, self.env, self.index + 1, 0.5)
                    coming = limit_of(ration, following, control.credits[number], sampler)[0]
                    capacity_left[number] += coming * (self.index % ration.period == 0)
                capacity_left[number] -= waiting(program, ration, self.now, self.counts[ration.disease_index])
        return {number: not_negative(capacity) for number, capacity in capacity_left.items()}

    def board(self) -> None:
        self.counts = [
            board_conveyors(disease_index, self.now, x)
            for disease_index, x in zip(self.program.diseases, self.counts, strict=True)
        ]

    def _convey(
        self, move: Callable[[Program, int, Environment, ByCompartment], tuple[ByCompartment, dict[int, ByGroup]]]
    ) -> None:
        for index, counts in enumerate(self.counts):
            self.counts[index], left = move(self.program, index, self.now, counts)
            self.events |= {flow: moved + self.events.get(flow, 0.0) for flow, moved in left.items()}

    def updates(self, held: tuple[Value, ...]) -> tuple[Value, ...]:
        """What `ss.update` will set, from the counts at the start of the declared step and the time at its middle."""
        program, inner, found = self.program, self.program.timeline.inner, []
        now = self.now
        if inner > 1 and program.updates:
            now = at_moment(program, self.env, self.index, inner / 2) | state_counts(program, self.state.counts)
        for index, state, node in program.updates:
            disease = program.diseases[index]
            found.append(
                placed(disease, [evaluate(node, now) if i == state else None for i in range(len(disease.states))], now)
            )
        if inner == 1:
            return tuple(found)
        return tuple(
            jnp.where(program.timeline.is_declared(self.index), new, old) for new, old in zip(found, held, strict=True)
        )

    def for_solver(self, forward: bool) -> list[ByCompartment]:
        """The counts to step from. Agents hold continuous counts for a step, so they are given those of its middle."""
        program = self.program
        if self.holds_back:
            self._convey(hold_back)
        if not self.solver.has_agents or self.is_as_written:
            return self.counts
        halfway = integrate_continuous(
            program, range(len(self.counts)), self.now, self.counts, program.timeline.dt / 2, forward
        )[0]
        return with_continuous(program, self.counts, halfway)

    def finish(self, after: Any, updates: tuple[Value, ...], forward: bool) -> None:
        """Go on from the counts that the solver reached."""
        program, before = self.program, self.counts
        self.counts = list(after)
        if self.holds_back:
            self._convey(release_held_back)
        if self.solver.has_agents:
            if not self.is_as_written:
                mean = [(old + new) / 2 for old, new in zip(before, after, strict=True)]
                before = with_continuous(
                    program, mean, {i: x for i, x in enumerate(before) if program.diseases[i].continuous}
                )
            continuous_counts, amounts = integrate_continuous(
                program, range(len(before)), self.now, before, program.timeline.dt, forward
            )
            self.counts, self.events = with_continuous(program, after, continuous_counts), self.events | amounts
        is_last = program.timeline.is_declared(self.index + 1)
        for (index, state, _), value in zip(program.updates, updates, strict=True):
            is_set = program.diseases[index].rows_in([state]) & is_last
            self.counts[index] = jnp.where(is_set, value, self.counts[index])
        if program.has_conveyors:
            self._convey(functools.partial(advance_conveyors, sampler=self._sampler("conveyors"), step=self.index))

    def move(self) -> Flag:
        """Make the moves of the registers. Returns whether one moved more than a place held."""
        program, is_short = self.program, jnp.array(False)
        for register in () if self.solver.has_agents else program.movements:
            flow = program.flows[register.flow]
            sampler = self._sampler(f"{program.diseases[flow.disease_index].name} {flow.name}")
            moved = apply_register(program, register, self.now, self.counts[flow.disease_index], sampler)
            self.counts[flow.disease_index], self.events[register.flow], is_short = (
                moved[0],
                moved[1],
                is_short | moved[2],
            )
        return is_short

    def give_birth(self, totals: tuple[ByGroup, ...]) -> tuple[ByGroup, ...]:
        """Add the children of the step's events, and return its totals with them counted."""
        program = self.program
        for birth in program.births:
            now = self.now | {counter_node(index, total.shape): total for index, total in enumerate(totals)}
            self.counts, events = add_births(program, birth, now, self.counts, self._sampler(birth.name))
            totals = tuple(map(jnp.add, totals, counted(program, self.now, events, program.timeline.dt)))
        return totals


def advance(
    solver: Solver, program: Program, env: Environment, state: Stepped, first: StepNumber, steps: int, forward: bool
) -> Advanced:
    """Take `steps` steps from step number `first`. In those before step 0, the states stand and nothing flows."""
    if not program.timeline.skipped or (isinstance(first, int) and first >= 0):
        return _advance(solver, program, env, state, first, steps, forward)

    def waited(state: Stepped, like: Advanced, rows: int) -> Advanced:
        still = jax.tree.map(
            lambda x: jnp.zeros((rows, *x.shape[1:]), x.dtype), like._replace(state=None, failure=None)
        )
        counts = jax.tree.map(lambda x, now: x + now, still.counts, people_by_state(program, state.counts))
        return still._replace(counts=counts)

    if isinstance(first, int):
        taken = _advance(solver, program, env, state, 0, steps + first, forward)
        parts = waited(state, taken, -first), taken._replace(state=None, failure=None)
        return jax.tree.map(lambda *rows: jnp.concatenate(rows), *parts)._replace(
            state=taken.state, failure=taken.failure
        )

    def one_step(state: Stepped, index: StepNumber) -> tuple[Stepped, Advanced]:
        def take(state: Stepped) -> Advanced:
            return _advance(solver, program, env, state, index, 1, forward)

        def wait(state: Stepped) -> Advanced:
            like = jax.eval_shape(take, state)
            return waited(state, like, 1)._replace(state=state, failure=jnp.zeros((), like.failure.dtype))

        taken = lax.cond(index >= 0, take, wait, state)
        return taken.state, taken._replace(state=None, failure=taken.failure[None])

    state, rows = lax.scan(one_step, varying_like(state, (state, list(env.values()))), first + np.arange(steps))
    rows = jax.tree.map(lambda each: each[:, 0], rows)
    return rows._replace(state=state, failure=earliest(rows.failure))


def _advance(
    solver: Solver, program: Program, env: Environment, state: Stepped, first: StepNumber, steps: int, forward: bool
) -> Advanced:
    """Take steps, with whatever happens between them. Once a run has stopped, its states stand and nothing flows."""
    if not reasons_to_step(solver, program):
        advanced = solver.advance(program, env, state.own, first, steps, forward)
        return advanced._replace(state=Stepped(advanced.state, state.control))
    env = _with_constants(program, env)
    if runs_as_recurrence(solver, program):
        advanced = renewal_steps.advance(program, env, state.own, first, steps, forward)
        return advanced._replace(state=Stepped(advanced.state, state.control))

    def one_step(before: Stepped, index: Value) -> tuple[Stepped, Any]:
        now = env | _switched(program, before.control)
        step = _Step(solver, program, now, before.own, index)
        # Where the steps are as written, those whom a delivery moves arrive within the step, and registers end it.
        if step.is_as_written:
            step.board()
        else:
            is_short = step.move()
        control, updates = step.deliver(before.control), step.updates(before.control.updates)
        if not step.is_as_written:
            step.board()
        is_running, opening = True if program.until is None else before.control.stopped < 0, tuple(step.counts)
        # With nobody in it, a step that will be thrown away costs little.
        counts = tuple(each if program.until is None else each * is_running for each in step.for_solver(forward))
        own, capacity_left = before.own._replace(counts=counts), step.capacity_for_arrivals(control)
        taken = solver.advance(
            program, now, own._replace(capacity_left=capacity_left) if capacity_left else own, index, 1, forward
        )
        if control.capacity_left:
            control = control._replace(
                capacity_left={
                    i: x - capacity_left[i] + taken.state.capacity_left[i] for i, x in control.capacity_left.items()
                }
            )
            taken = taken._replace(state=taken.state._replace(capacity_left=None))
        step.finish(taken.state.counts, updates, forward)
        if step.is_as_written:
            is_short = step.move()
        totals = tuple(each[0] for each in taken.totals)
        if step.events:
            totals = tuple(map(jnp.add, totals, counted(program, step.now, step.events, program.timeline.dt)))
        totals = step.give_birth(totals)
        failure = jnp.where((taken.failure == 0) & is_short, Status.OVERDRAWN.failure, taken.failure)
        log_chance = None if taken.log_chance is None else sum((x.log_chance for x in step.thrown), taken.log_chance[0])
        control = control._replace(updates=updates if before.control.updates else ())
        control = _watched(program, now, control, step.counts, totals, index + 1, opening)
        after = Stepped(taken.state._replace(counts=tuple(step.counts)), control)
        outputs = totals, failure, log_chance, jax.tree.map(lambda each: each[0], taken.lateness)
        if program.until is not None:
            after = jax.tree.map(lambda new, old: jnp.where(is_running, new, old), after, before)
            outputs = jax.tree.map(lambda value: jnp.where(is_running, value, 0), outputs)
        return after, (people_by_state(program, after.counts), *outputs, after.control.switches, after.census)

    state = varying_like(state, (state, list(env.values())))
    state, rows = lax.scan(one_step, state, first + np.arange(steps))
    people, totals, failures, log_chance, lateness, switches, census = rows
    return Advanced(state, people, totals, earliest(failures), log_chance, switches, census, lateness)


def records(solver: Solver, program: Program, state: Stepped) -> dict[str, Value]:
    """What the run has recorded so far, besides its series."""
    timeline, stopped = program.timeline, state.control.stopped
    own = agent_records(solver, program, state.own)
    return (
        own
        if stopped is None
        else own | {"stopped": jnp.where(stopped < 0, jnp.nan, timeline.start + timeline.dt * stopped)}
    )
