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
from ..program.clock import at_times
from ..program.dynamics import add_flows, state_counts
from ..program.nodes import Known, Varies, walk
from ..program.notes import Remarks
from ..program.program import Program, count_node, flow_node
from ..settings import options
from .assembly import Assembly, assemble
from .base import Advanced, Start
from .coefficients import tables_of
from .event_calls import Call, Taken, take_events
from .held import QUARTERS, counted, middles, noise_columns, varies_within, with_constants, with_tame_moments
from .moves import Mode
from .stochastic import RandomState, Stochastic, failure_of

_NO_PATH = (
    "A run of exact events has no derivative. Use ss.expectation(model, fn, pars, key=key), whose gradient is "
    "unbiased, or solver='tau' if the infected are many."
)


@dataclass(frozen=True, init=False)
class gillespie(Stochastic):
    """Every event, one at a time and in continuous time. A run stops after `ss.options.max_events` of them."""

    name = "gillespie"
    has_adjoint = False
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
        if any(each.holds_counts for each in assemble(program)) or _weighs_by_counts(program):
            remarks.approximate(
                "a function of the counts is worked out every quarter of a step and held; arithmetic on I.n and "
                "the like, in a rate, would be exact"
            )

    def plan(self, program: Program, start: Start) -> str:
        assemblies = assemble(program)
        places = ", place by place" if all(each.place is not None for each in assemblies) else ""
        is_held = any(each.holds_counts for each in assemblies)
        return f"{'each quarter of a step' if is_held else 'the whole run'} in one native call{places}"

    def advance(
        self, program: Program, known: Known, state: RandomState, first: Value, steps: int, forward: bool
    ) -> Advanced:
        known = with_constants(program, known)
        noise = noise_columns(program, known, state.key, first, steps)
        records = QUARTERS if varies_within(program, program.counters) or _weighs_by_counts(program) else 1
        counts, columns, events = list(state.counts), {}, state.events
        failure, log_chance = failure_of(state.counts), jnp.zeros(steps).at[0].add(state.log_chance)
        for assembly in assemble(program):
            allowed = jnp.where(failure == 0, self.most_events - events, 0.0)
            taken = self._events(program, assembly, known, noise, state, first, steps, records, allowed)
            for index, each in zip(assembly.courses, taken.counts, strict=True):
                counts[index] = each
            for name, series in zip(assembly.outputs, taken.series, strict=True):
                shape = series.shape[1:]
                columns[count_node(*name, shape) if isinstance(name, tuple) else flow_node(name, shape)] = series
            events, failure = events + taken.events, jnp.where(failure == 0, taken.failure.astype(int), failure)
            log_chance += taken.log_chance.reshape(steps, -1).sum(1)
        people = tuple(
            tuple(
                columns[count_node(index, x, course.shape)][records - 1 :: records] for x in range(len(course.states))
            )
            for index, course in enumerate(program.courses)
        )
        peaks = people if jnp.result_type(float) == jnp.float32 else ()
        failure = jnp.where(failure == 0, failure_of((*counts, *(x.max() for x in jax.tree.leaves(peaks)))), failure)
        totals = _totals(program, known, columns, state_counts(program, state.counts), first, steps, records)
        state = RandomState(tuple(counts), state.key, jnp.zeros_like(state.log_chance), events)
        return Advanced(state, people, totals, failure, log_chance if self.mode is Mode.SCORED else None)

    def _events(
        self,
        program: Program,
        assembly: Assembly,
        known: Known,
        noise: Known,
        state: RandomState,
        first: Value,
        steps: int,
        records: int,
        allowed: Value,
    ) -> Taken:
        nodes = [each.node for each in assembly.coefficients]
        parts = QUARTERS if assembly.holds_counts or varies_within(program, nodes) else records
        columns = at_times(program, known, middles(program, first, steps, parts))
        columns |= {node: jnp.repeat(draws, parts, 0) for node, draws in noise.items()}
        guard = without_gradient(_NO_PATH) if self.mode is Mode.SAMPLED else lambda value: value
        counts = [lax.stop_gradient(guard(state.counts[index])) for index in assembly.courses]

        def take(call: Call, quarter: Value, allowed: Value, leaves: Known, times: Known, counts: list[Value]) -> Taken:
            tables = list(map(guard, tables_of(assembly.coefficients, assembly.place, leaves, times)))
            taken = take_events(call, state.key, quarter, allowed, tables, counts)
            return lax.stop_gradient(taken)._replace(log_chance=taken.log_chance)

        if not assembly.holds_counts:
            call = Call(program, assembly, steps * parts, parts, parts // records)
            return take(call, QUARTERS * first, allowed, known, columns, counts)

        def one_quarter(carry: Any, row: Any) -> tuple[Any, Any]:
            (counts, allowed, failure), (quarter, *now) = carry, row
            everyone = [dict(zip(assembly.courses, counts, strict=True)).get(i, x) for i, x in enumerate(state.counts)]
            leaves = known | dict(zip(columns, now, strict=True)) | state_counts(program, everyone)
            add_flows(program, leaves, everyone)
            call = Call(program, assembly, 1, QUARTERS, 1)
            taken = take(call, quarter, jnp.where(failure == 0, allowed, 0.0), leaves, {}, counts)
            carry = (taken.counts, allowed - taken.events, jnp.where(failure == 0, taken.failure, failure))
            return carry, ([each[0] for each in taken.series], taken.log_chance[0])

        rows = (QUARTERS * first + np.arange(steps * QUARTERS), *map(jnp.asarray, columns.values()))
        start = varying_like((counts, allowed, jnp.zeros(())), (state, list(known.values())))
        (counts, left, failure), (series, log_chance) = lax.scan(one_quarter, start, rows)
        series = [each.reshape((steps * records, -1, *each.shape[1:])) for each in series]
        series = [
            x[:, -1] if isinstance(name, tuple) else x.sum(1) for name, x in zip(assembly.outputs, series, strict=True)
        ]
        return Taken(counts, series, allowed - left, failure, log_chance)

    def explain(self, failure: int) -> str:
        if failure != tape.TOO_MANY_EVENTS:
            return super().explain(failure)
        return (
            f"The run stopped at {options.max_events:,.0f} events. Use solver='tau', which is close to exact at a cost "
            "that does not grow with them, or raise ss.options.max_events."
        )


def _weighs_by_counts(program: Program) -> bool:
    return any(node.op == "count" for node in walk(program.counters, lambda node: node.varies == Varies.WITH_COUNTS))


def _totals(
    program: Program, known: Known, columns: Known, start: Known, first: Value, steps: int, records: int
) -> Any:
    """Each counter's total in each step, from the events in each record, at the mean of its first and last counts."""
    columns = columns | {x: (jnp.concatenate([y[None], columns[x][:-1]]) + columns[x]) / 2 for x, y in start.items()}
    columns |= at_times(program, known, middles(program, first, steps, records))

    def one_record(*row: Value) -> tuple[Value, ...]:
        return counted(program, known | dict(zip(columns, row, strict=True)), program.timeline.dt / records)

    totals = jax.vmap(one_record)(*map(jnp.asarray, columns.values()))
    return with_tame_moments(program, tuple(x.reshape((steps, records, *x.shape[1:])).sum(1) for x in totals))
