"""The exact solver: JAX works out the coefficients, and one native call takes every event of the run."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..backend.arrays import Value, namespace, varying_like, without_gradient
from ..backend.native.draws import Stream
from ..errors import checked_options
from ..options import options
from ..program.capacities import RationedPulse, rationed_pulses
from ..program.dynamics import add_flows, people_by_state, state_counts
from ..program.leaves import count_node, flow_node
from ..program.nodes import Environment, Varies, walk
from ..program.program import Program
from ..program.shapes import ByCompartment, ByGroup, StepNumber
from ..program.time_leaves import at_times
from .base import Advanced, Solver
from .between_steps.capacity_limits import CapacityLeft, by_limit
from .between_steps.continuous_counts import continuous_flows, integrate_continuous, with_continuous
from .between_steps.conveyor_steps import RELEASE_TURN, release_due, releases_in
from .kernel_calls.coefficients import tables_of
from .kernel_calls.gillespie_calls import GillespieCall, Taken, take_events
from .kernel_calls.gillespie_capacities import capacity_node
from .kernel_calls.gillespie_tables import Assembly, assemble
from .kernel_calls.time_slots import Slots, equal_slots, slots_of
from .stochastic.held_values import (
    counted,
    middles,
    noise_columns,
    parts_of_step,
    varies_smoothly,
    varies_within,
    with_constants,
    with_shrunk_moments,
)
from .stochastic.random_moves import Mode, Sampler
from .stochastic.random_solver import RandomState, Stochastic, failure_by_number, failure_of

_NO_PATH = (
    "A run of exact events has no derivative. Use ss.expectation(model, fn, pars, key=key), whose gradient is "
    "unbiased, or solver='tau' if the infected are many."
)


@dataclass(frozen=True, init=False)
class gillespie(Stochastic):
    """Gillespie's exact solver: every event, one at a time and in continuous time.

    A run stops after `ss.options.max_events` of them.

    Examples:
        >>> sim = ss.Sim(ss.SIR(), solver=ss.solvers.gillespie()).run()
    """

    name = "gillespie"
    is_native, has_adjoint = True, False
    # The kernel gives every derivative at once.
    most_forward = 0
    mode: Mode = field(repr=False)
    most_events: float = field(repr=False)

    @checked_options("ss.solvers.gillespie")
    def __init__(self) -> None:
        vars(self).update(mode=Mode.SAMPLED, most_events=float(options.max_events))

    def advance(
        self, program: Program, env: Environment, state: RandomState, first: StepNumber, steps: int, forward: bool
    ) -> Advanced:
        env = with_constants(program, env)
        noise, of_noise = noise_columns(program, env, state.key, first, steps, self.mode is Mode.SCORED)
        is_held = weighs_by_counts(program) or any(is_by_slots(program, each) for each in assemble(program))
        parts = parts_of_step(program.timeline) if is_held or varies_smoothly(program.rates) else 1
        slots = slots_of(program, env, first, steps, parts)
        has_fine_records = is_held or varies_within(program, program.counters)
        records = slots if has_fine_records else equal_slots(program, first, steps, 1)
        counts, columns, events, capacity_left = list(state.counts), {}, state.events, dict(state.capacity_left or {})
        failure, log_chance = failure_of(program, state.counts), of_noise.at[0].add(state.log_chance)
        for assembly in assemble(program):
            allowed = jnp.where(failure == 0, self.most_events - events, 0.0)
            span = _Span(program, assembly, self.mode, env, noise, state, first, slots)
            # The kernel forgets the places taken whenever it ends a record.
            in_slots = is_by_slots(program, assembly) or (has_fine_records and bool(span.rations))
            taken = span.by_slots(allowed, forward) if in_slots else span.whole(allowed, records)
            capacity_left |= span.capacity_after(
                capacity_left, [series.sum(0) for series in taken.series] if span.rations else []
            )
            for index, each in zip(assembly.diseases, taken.counts, strict=True):
                counts[index] = each
            for name, series in zip(span.outputs, taken.series, strict=True):
                shape = series.shape[1:]
                columns[count_node(name[0], name[1], shape) if isinstance(name, tuple) else flow_node(name, shape)] = (
                    series
                )
            events, failure = events + taken.events, jnp.where(failure == 0, taken.failure.astype(int), failure)
            log_chance += slots.by_step(taken.log_chance)
        ends = records.last if has_fine_records else slice(None)
        people = tuple(
            tuple(columns[count_node(index, x, disease.shape)][ends] for x in range(len(disease.states)))
            for index, disease in enumerate(program.diseases)
        )
        failure = jnp.where(failure == 0, failure_of(program, counts), failure)
        if jnp.result_type(float) == jnp.float32:
            peaks = [
                x.max()
                for disease, each in zip(program.diseases, people, strict=True)
                for i, x in enumerate(each)
                if i not in disease.environmental
            ]
            failure = jnp.where(failure == 0, failure_by_number(jnp.stack(peaks).max()), failure)
        totals = _totals(program, env, columns, state_counts(program, state.counts), records)
        state = RandomState(tuple(counts), state.key, jnp.zeros_like(state.log_chance), events, capacity_left or None)
        return Advanced(state, people, totals, failure, log_chance if self.mode is Mode.SCORED else None)


def with_current_limits(solver: Solver) -> Solver:
    """The solver, with any limit that it takes from `ss.options` as that now stands."""
    return gillespie().in_mode(solver.mode) if isinstance(solver, gillespie) else solver


def _beside_events(program: Program, assembly: Assembly) -> list[int]:
    """The flows that are taken between native calls."""
    return [i for index in assembly.diseases for i in (*releases_in(program, index), *continuous_flows(program, index))]


def is_by_slots(program: Program, assembly: Assembly) -> bool:
    """Whether each part of a step needs a native call of its own."""
    return assembly.holds_counts or bool(_beside_events(program, assembly))


@dataclass(frozen=True)
class _Span:
    """The events of one assembly's diseases over the `slots` of some steps, from step number `first`."""

    program: Program
    assembly: Assembly
    mode: Mode
    env: Environment
    noise: Environment
    state: RandomState
    first: Value
    slots: Slots

    @property
    def outputs(self) -> list[Any]:
        return [*self.assembly.outputs, *_beside_events(self.program, self.assembly)]

    @property
    def rations(self) -> dict[int, RationedPulse]:
        return {i: x for i, x in rationed_pulses(self.program).items() if x.disease_index in self.assembly.diseases}

    def capacity_after(self, capacity_left: CapacityLeft, totals: list[ByGroup]) -> CapacityLeft:
        """What is left of its rations' capacity, after these totals of its outputs."""
        events = dict(zip(self.outputs, totals, strict=False))
        return {
            i: capacity_left[i] - by_limit(self.program, x, map(events.get, x.served)) for i, x in self.rations.items()
        }

    def _capacity_leaves(self, capacity_left: CapacityLeft) -> Environment:
        return {capacity_node(i, x): capacity_left[i].reshape(x.has_capacity.shape) for i, x in self.rations.items()}

    def _columns(self) -> Environment:
        columns = at_times(self.program, self.env, self.slots.middle)
        return columns | {node: draws[self.slots.step] for node, draws in self.noise.items()}

    def _take(
        self, call: GillespieCall, slots: Any, allowed: Value, leaves: Environment, times: Environment, everyone: Any
    ) -> Taken:
        """`slots` are the step, the part, whether it ends a record, and the length, of each."""
        assembly, (*marks, lengths) = self.assembly, jnp.broadcast_arrays(*map(jnp.atleast_1d, slots))
        guard = without_gradient(_NO_PATH) if self.mode is Mode.SAMPLED else lambda value: value
        counts = [lax.stop_gradient(guard(everyone[index])) for index in assembly.diseases]
        tables = list(map(guard, tables_of(assembly.coefficients, assembly.place, leaves, times)))
        slots = jnp.stack([each.astype(jnp.int32) for each in marks], 1), lengths.astype(float)
        taken = take_events(call, self.state.key, slots, allowed, tables, counts)
        return lax.stop_gradient(taken)._replace(log_chance=taken.log_chance)

    def whole(self, allowed: Value, records: Slots) -> Taken:
        """In one call, with a row of results for each of the `records`: the slots themselves, or the steps."""
        slots, number = self.slots, np.arange(len(self.slots.step))
        is_recorded = True if records is slots else namespace(slots.last).take(slots.last, slots.step) == number
        call = GillespieCall(self.program, self.assembly, len(number), len(records.step))
        marks = self.first + slots.step, 0, is_recorded, slots.length
        leaves = self.env | self._capacity_leaves(self.state.capacity_left or {})
        return self._take(call, marks, allowed, leaves, self._columns(), self.state.counts)

    def _slot(self, slot: Slots, leaves: Environment, own: list[ByCompartment], allowed: Value, forward: bool) -> Taken:
        """Those due off a conveyor leave at the middle of the step.

        Events see continuous counts at the slot's middle.
        """
        program, diseases, events, step = (
            self.program,
            self.assembly.diseases,
            dict[int, Value](),
            self.first + slot.step,
        )
        everyone = [dict(zip(diseases, own, strict=True)).get(i, x) for i, x in enumerate(self.state.counts)]
        sampler = Sampler(self.mode, Stream(self.state.key, step, slot.part, RELEASE_TURN))
        is_due = (slot.middle > middles(program, step, 1)[0]) & (slot.length > 0)
        for index in (index for index in diseases if releases_in(program, index)):
            now = leaves | state_counts(program, everyone)
            everyone[index], left = release_due(program, index, now, everyone[index], 1.0 * is_due, sampler)
            events |= left
        continuous_counts, before = integrate_continuous(program, diseases, leaves, everyone, slot.length / 2, forward)
        everyone = with_continuous(program, everyone, continuous_counts)
        now = leaves | state_counts(program, everyone)
        add_flows(program, now, everyone)
        call, marks = GillespieCall(program, self.assembly, 1, 1), (step, slot.part, True, slot.length)
        taken = self._take(call, marks, allowed, now, {}, everyone)
        after = [dict(zip(diseases, taken.counts, strict=True)).get(i, x) for i, x in enumerate(everyone)]
        continuous_counts, since = integrate_continuous(
            program, diseases, leaves, with_continuous(program, after, continuous_counts), slot.length / 2, forward
        )
        after = with_continuous(program, after, continuous_counts)
        found = dict(zip(self.assembly.outputs, (each[0] for each in taken.series), strict=True))
        found |= events | jax.tree.map(jnp.add, before, since)
        people = people_by_state(program, after)
        series = [people[name[0]][name[1]] if isinstance(name, tuple) else found[name] for name in self.outputs]
        counts = [after[index] for index in diseases]
        return Taken(counts, series, taken.events, taken.failure, taken.log_chance[0] + sampler.log_chance)

    def by_slots(self, allowed: Value, forward: bool) -> Taken:
        """In a call for each slot, with a row of results for each."""
        columns, state = self._columns(), self.state

        def one_slot(carry: Any, row: Any) -> tuple[Any, Any]:
            (counts, allowed, failure, capacity_left), (slot, now) = carry, row
            leaves = self.env | dict(zip(columns, now, strict=True)) | self._capacity_leaves(capacity_left)
            taken = self._slot(slot, leaves, counts, jnp.where(failure == 0, allowed, 0.0), forward)
            failure = jnp.where(failure == 0, taken.failure, failure)
            carry = (taken.counts, allowed - taken.events, failure, self.capacity_after(capacity_left, taken.series))
            return carry, (taken.series, taken.log_chance)

        rows = (self.slots._replace(last=None), list(map(jnp.asarray, columns.values())))
        capacity_left = {
            number: capacity for number, capacity in (state.capacity_left or {}).items() if number in self.rations
        }
        start = ([state.counts[index] for index in self.assembly.diseases], allowed, jnp.zeros(()), capacity_left)
        start = varying_like(start, (state, list(self.env.values())))
        (counts, left, failure, _), (series, log_chance) = lax.scan(one_slot, start, rows)
        return Taken(counts, series, allowed - left, failure, log_chance)


def weighs_by_counts(program: Program) -> bool:
    return any(node.op == "count" for node in walk(program.counters, lambda node: node.varies == Varies.WITH_COUNTS))


def _totals(program: Program, env: Environment, columns: Environment, start: Environment, records: Slots) -> Any:
    """Each counter's total in each step, from the events in each record, at the mean of its first and last counts."""
    columns = columns | {x: (jnp.concatenate([y[None], columns[x][:-1]]) + columns[x]) / 2 for x, y in start.items()}
    columns |= at_times(program, env, records.middle)

    def one_record(length: Value, *row: Value) -> tuple[Value, ...]:
        now = env | dict(zip(columns, row, strict=True))
        return counted(program, now, {x.data: now[x] for x in columns if x.op == "flow"}, length)

    totals = jax.vmap(one_record)(*map(jnp.asarray, (records.length, *columns.values())))
    return with_shrunk_moments(program, tuple(map(records.by_step, totals)))
