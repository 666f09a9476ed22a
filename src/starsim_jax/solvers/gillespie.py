"""The exact solver: JAX works out the coefficients, and one native call takes every event of the run."""

from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..arrays import Value, varying_like, without_gradient
from ..errors import checked_options
from ..native import tape
from ..native.draws import Stream
from ..program.clock import at_times
from ..program.dynamics import add_flows, people_by_state, state_counts
from ..program.leaves import count_node, flow_node
from ..program.nodes import Known, Varies, walk
from ..program.notes import Plan, Remarks
from ..program.program import Program
from ..settings import options
from .base import Advanced, Start
from .between_steps.conveyors import RELEASE_TURN, released, releases_in
from .between_steps.tallies import drifted, tallied_flows, with_tallies
from .drawing.held import QUARTERS, counted, middles, noise_columns, varies_within, with_constants, with_tame_moments
from .drawing.moves import Dice, Mode
from .drawing.stochastic import RandomState, Stochastic, failure_by_number, failure_of
from .kernel_calls.assembly import Assembly, assemble
from .kernel_calls.coefficients import tables_of
from .kernel_calls.event_calls import Call, Taken, take_events

_NO_PATH = (
    "A run of exact events has no derivative. Use ss.expectation(model, fn, pars, key=key), whose gradient is "
    "unbiased, or solver='tau' if the infected are many."
)


@dataclass(frozen=True, init=False)
class gillespie(Stochastic):
    """Every event, one at a time and in continuous time. A run stops after `ss.options.max_events` of them."""

    name = "gillespie"
    is_native, has_adjoint = True, False
    # The kernel gives every derivative at once.
    most_forward = 0
    mode: Mode = field(repr=False)
    most_events: float = field(repr=False)

    @checked_options("ss.solvers.gillespie")
    def __init__(self) -> None:
        vars(self).update(mode=Mode.SAMPLED, most_events=float(options.max_events))

    def with_current_limits(self) -> Self:
        return type(self)().in_mode(self.mode)

    def remark(self, program: Program, start: Start, remarks: Remarks) -> None:
        super().remark(program, start, remarks)
        self.remark_on_quarters(program, remarks)
        held = [x.node for each in assemble(program) for x in each.coefficients if x.node.op != "amount"]
        if any(node.varies == Varies.WITH_COUNTS for node in held) or _weighs_by_counts(program):
            remarks.approximate(
                "a function of the counts is worked out every quarter of a step and held; arithmetic on I.n and "
                "the like, in a rate, would be exact"
            )

    def plan(self, program: Program, start: Start) -> Plan:
        assemblies = assemble(program)
        places = "place by place" if all(each.place is not None for each in assemblies) else ""
        is_held = any(_is_by_quarters(program, each) for each in assemblies)
        return Plan(f"{'each quarter of a step' if is_held else 'the whole run'} in one native call", places)

    def advance(
        self, program: Program, known: Known, state: RandomState, first: Value, steps: int, forward: bool
    ) -> Advanced:
        known = with_constants(program, known)
        noise, of_noise = noise_columns(program, known, state.key, first, steps, self.mode is Mode.SCORED)
        records = QUARTERS if varies_within(program, program.counters) or _weighs_by_counts(program) else 1
        counts, columns, events = list(state.counts), {}, state.events
        failure, log_chance = failure_of(program, state.counts), of_noise.at[0].add(state.log_chance)
        for assembly in assemble(program):
            allowed = jnp.where(failure == 0, self.most_events - events, 0.0)
            span = _Span(program, assembly, self.mode, known, noise, state, first, steps, records)
            taken = span.by_quarters(allowed, forward) if _is_by_quarters(program, assembly) else span.whole(allowed)
            for index, each in zip(assembly.courses, taken.counts, strict=True):
                counts[index] = each
            for name, series in zip(span.outputs, taken.series, strict=True):
                shape = series.shape[1:]
                columns[count_node(name[0], name[1], shape) if isinstance(name, tuple) else flow_node(name, shape)] = (
                    series
                )
            events, failure = events + taken.events, jnp.where(failure == 0, taken.failure.astype(int), failure)
            log_chance += taken.log_chance.reshape(steps, -1).sum(1)
        people = tuple(
            tuple(
                columns[count_node(index, x, course.shape)][records - 1 :: records] for x in range(len(course.states))
            )
            for index, course in enumerate(program.courses)
        )
        failure = jnp.where(failure == 0, failure_of(program, counts), failure)
        if jnp.result_type(float) == jnp.float32:
            peaks = [
                x.max()
                for course, each in zip(program.courses, people, strict=True)
                for i, x in enumerate(each)
                if i not in course.things
            ]
            failure = jnp.where(failure == 0, failure_by_number(jnp.stack(peaks).max()), failure)
        totals = _totals(program, known, columns, state_counts(program, state.counts), first, steps, records)
        state = RandomState(tuple(counts), state.key, jnp.zeros_like(state.log_chance), events)
        return Advanced(state, people, totals, failure, log_chance if self.mode is Mode.SCORED else None)

    def explain(self, failure: int) -> str:
        if failure != tape.TOO_MANY_EVENTS:
            return super().explain(failure)
        return (
            f"The run stopped at {options.max_events:,.0f} events. Use solver='tau', which is close to exact at a cost "
            "that does not grow with them, or raise ss.options.max_events."
        )


def _beside_events(program: Program, assembly: Assembly) -> list[int]:
    """The flows that are taken between native calls."""
    return [i for index in assembly.courses for i in (*releases_in(program, index), *tallied_flows(program, index))]


def _is_by_quarters(program: Program, assembly: Assembly) -> bool:
    return assembly.holds_counts or bool(_beside_events(program, assembly))


@dataclass(frozen=True)
class _Span:
    """The events of one assembly's diseases over some steps, each of which has `records` rows of results."""

    program: Program
    assembly: Assembly
    mode: Mode
    known: Known
    noise: Known
    state: RandomState
    first: Value
    steps: int
    records: int

    @property
    def outputs(self) -> list[Any]:
        return [*self.assembly.outputs, *_beside_events(self.program, self.assembly)]

    def _columns(self, parts: int) -> Known:
        columns = at_times(self.program, self.known, middles(self.program, self.first, self.steps, parts))
        return columns | {node: jnp.repeat(draws, parts, 0) for node, draws in self.noise.items()}

    def _take(self, call: Call, quarter: Value, allowed: Value, leaves: Known, times: Known, everyone: Any) -> Taken:
        assembly = self.assembly
        guard = without_gradient(_NO_PATH) if self.mode is Mode.SAMPLED else lambda value: value
        counts = [lax.stop_gradient(guard(everyone[index])) for index in assembly.courses]
        tables = list(map(guard, tables_of(assembly.coefficients, assembly.place, leaves, times)))
        taken = take_events(call, self.state.key, quarter, allowed, tables, counts)
        return lax.stop_gradient(taken)._replace(log_chance=taken.log_chance)

    def whole(self, allowed: Value) -> Taken:
        nodes = [each.node for each in self.assembly.coefficients]
        parts = QUARTERS if varies_within(self.program, nodes) else self.records
        call = Call(self.program, self.assembly, self.steps * parts, parts, parts // self.records)
        return self._take(call, QUARTERS * self.first, allowed, self.known, self._columns(parts), self.state.counts)

    def _quarter(self, quarter: Value, leaves: Known, own: list[Value], allowed: Value, forward: bool) -> Taken:
        """Those due off a conveyor leave at the middle of the step."""
        program, courses, events = self.program, self.assembly.courses, dict[int, Value]()
        everyone = [dict(zip(courses, own, strict=True)).get(i, x) for i, x in enumerate(self.state.counts)]
        dice = Dice(self.mode, Stream(self.state.key, quarter // QUARTERS, quarter % QUARTERS, RELEASE_TURN))
        for index in (index for index in courses if releases_in(program, index)):
            now, share = leaves | state_counts(program, everyone), 1.0 * (quarter % QUARTERS == QUARTERS // 2)
            everyone[index], left = released(program, index, now, everyone[index], share, dice, quarter // QUARTERS)
            events |= left
        now = leaves | state_counts(program, everyone)
        add_flows(program, now, everyone)
        taken = self._take(Call(program, self.assembly, 1, QUARTERS, 1), quarter, allowed, now, {}, everyone)
        tallies, amounts = drifted(program, courses, leaves, everyone, program.timeline.dt / QUARTERS, forward)
        after = [dict(zip(courses, taken.counts, strict=True)).get(i, x) for i, x in enumerate(everyone)]
        after = with_tallies(program, after, tallies)
        found = dict(zip(self.assembly.outputs, (each[0] for each in taken.series), strict=True)) | events | amounts
        people = people_by_state(program, after)
        series = [people[name[0]][name[1]] if isinstance(name, tuple) else found[name] for name in self.outputs]
        counts = [after[index] for index in courses]
        return Taken(counts, series, taken.events, taken.failure, taken.log_chance[0] + dice.log_chance)

    def by_quarters(self, allowed: Value, forward: bool) -> Taken:
        columns, state = self._columns(QUARTERS), self.state

        def one_quarter(carry: Any, row: Any) -> tuple[Any, Any]:
            (counts, allowed, failure), (quarter, *now) = carry, row
            leaves = self.known | dict(zip(columns, now, strict=True))
            taken = self._quarter(quarter, leaves, counts, jnp.where(failure == 0, allowed, 0.0), forward)
            carry = (taken.counts, allowed - taken.events, jnp.where(failure == 0, taken.failure, failure))
            return carry, (taken.series, taken.log_chance)

        rows = (QUARTERS * self.first + np.arange(self.steps * QUARTERS), *map(jnp.asarray, columns.values()))
        start = ([state.counts[index] for index in self.assembly.courses], allowed, jnp.zeros(()))
        start = varying_like(start, (state, list(self.known.values())))
        (counts, left, failure), (series, log_chance) = lax.scan(one_quarter, start, rows)
        series = [each.reshape((self.steps * self.records, -1, *each.shape[1:])) for each in series]
        series = [
            x[:, -1] if isinstance(name, tuple) else x.sum(1) for name, x in zip(self.outputs, series, strict=True)
        ]
        return Taken(counts, series, allowed - left, failure, log_chance)


def _weighs_by_counts(program: Program) -> bool:
    return any(node.op == "count" for node in walk(program.counters, lambda node: node.varies == Varies.WITH_COUNTS))


def _totals(
    program: Program, known: Known, columns: Known, start: Known, first: Value, steps: int, records: int
) -> Any:
    """Each counter's total in each step, from the events in each record, at the mean of its first and last counts."""
    columns = columns | {x: (jnp.concatenate([y[None], columns[x][:-1]]) + columns[x]) / 2 for x, y in start.items()}
    columns |= at_times(program, known, middles(program, first, steps, records))

    def one_record(*row: Value) -> tuple[Value, ...]:
        now = known | dict(zip(columns, row, strict=True))
        return counted(program, now, {x.data: now[x] for x in columns if x.op == "flow"}, program.timeline.dt / records)

    totals = jax.vmap(one_record)(*map(jnp.asarray, columns.values()))
    return with_tame_moments(program, tuple(x.reshape((steps, records, *x.shape[1:])).sum(1) for x in totals))
