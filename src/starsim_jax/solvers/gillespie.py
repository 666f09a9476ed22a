"""The exact solver: JAX works out the coefficients, and one native call takes every event of the run."""

import functools
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..arrays import Value, varying_like, without_gradient
from ..errors import checked_options
from ..native import tape
from ..native.call import Kernel
from ..native.generator import address
from ..program.clock import at_times
from ..program.dynamics import add_flows, state_counts
from ..program.nodes import Known, Varies, evaluate, tabulate, walk
from ..program.notes import Remarks
from ..program.program import Program, count_node, flow_node
from ..settings import options, require_memory
from .assembly import Assembly, Coefficient, assemble
from .base import Advanced, Start
from .held import QUARTERS, counted, middles, noise_columns, varies_within, with_constants, with_tame_moments
from .moves import Mode, rounding_slack
from .stochastic import RandomState, Stochastic, failure_of

_NO_PATH = (
    "A run of exact events has no derivative. Use ss.expectation(model, fn, pars, key=key), whose gradient is "
    "unbiased, or solver='tau' if the infected are many."
)
_FIRST_ONLY = "Under solver='gillespie', ss.expectation has first derivatives only. Use solver='tau' for higher ones."


@dataclass(frozen=True)
class Call:
    """What is fixed about one native call: `slots` spans of constant coefficients, of which a step has `per_step`."""

    program: Program
    assembly: Assembly
    slots: int
    per_step: int
    per_record: int

    @property
    def units(self) -> int:
        return 1 if self.assembly.place is None else len(self.program.dimensions[self.assembly.place])

    def by_unit(self, values: Value) -> Value:
        """From (any, *groups) to (any, units or 1, groups within a unit)."""
        values = values[:, None] if self.assembly.place is None else jnp.moveaxis(values, self.assembly.place + 1, 1)
        return values.reshape((*values.shape[:2], -1))

    def by_group(self, values: Value, shape: tuple[int, ...]) -> Value:
        if (place := self.assembly.place) is None:
            return values.reshape((-1, *shape))
        return jnp.moveaxis(values.reshape((-1, shape[place], *shape[:place], *shape[place + 1 :])), 1, place + 1)

    def table(self, coefficient: Coefficient, values: Value) -> Value:
        """From a coefficient's values in each slot, or in one, to (slots or 1, units or 1, size)."""
        if coefficient.shape is None:
            return jnp.swapaxes(values, 1, 2).reshape(len(values), 1, -1)
        values = values.reshape((len(values),) + (1,) * (len(coefficient.shape) + 1 - values.ndim) + values.shape[1:])
        return self.by_unit(jnp.broadcast_to(values, np.broadcast_shapes(values.shape, coefficient.shape))).astype(
            float
        )


class Taken(NamedTuple):
    """`series` holds, for each record, the people in each (disease, state) and the events in each flow."""

    counts: list[Value]
    series: list[Value]
    events: Value
    failure: Value
    log_chance: Value


def _native(call: Call, is_scored: bool, key: Value, quarter: Value, allowed: Value, tables: Any, counts: Any) -> Any:
    program, assembly, units, records = call.program, call.assembly, call.units, call.slots // call.per_record
    starts = np.cumsum([0, *(table.size for table in tables)])
    loads = [
        (each.register, each.size, start, each.size * (x.shape[1] > 1), x[0].size * (len(x) > 1))
        for each, x, start in zip(assembly.coefficients, tables, starts, strict=False)
    ]
    ends = np.cumsum([0, *(records * units * each.size for each in assembly.outputs.values())])
    outputs = [
        (x.offset, x.size, start, x.size, units * x.size)
        for x, start in zip(assembly.outputs.values(), ends, strict=False)
    ]
    rows = [jnp.swapaxes(call.by_unit(each), 0, 1) for each in counts]
    people = jnp.concatenate([each.reshape(units, -1) for each in rows], 1)
    loaded, registers = (int(assembly.header[each]) for each in (tape.LOADED, tape.REGISTERS))
    shapes = [people.shape, (ends[-1],), (2,), (registers * (1 + is_scored),), (call.slots, units, loaded * is_scored)]
    what = f"A run of {call.slots:,} steps or quarter steps in {units:,} places"
    require_memory(max(starts[-1] + sum(map(math.prod, shapes)), 0), what, "Use a larger dt or fewer groups")
    if max(starts[-1], ends[-1]) >= 2**31:
        raise MemoryError(f"{what} has more than 2^31 values. Take it in pieces, with model.advance.")
    after, series, (events, failure), _, scores = Kernel(
        "gillespie", tuple(jax.ShapeDtypeStruct(shape, people.dtype) for shape in shapes)
    )(
        key,
        address(" ".join(program.courses[index].name for index in assembly.courses)),
        jnp.array([quarter, min(call.per_step, call.slots), call.per_record, is_scored], jnp.int32),
        jnp.array([program.timeline.dt / call.per_step, allowed, rounding_slack(program)], float),
        jnp.concatenate([jnp.zeros(0), *(table.ravel() for table in tables)]),
        people,
        *(assembly.header, assembly.code, assembly.channels, assembly.table),
        *(np.array(each, np.int32).reshape(-1, tape.COPY) for each in (loads, outputs)),
    )
    after = jnp.split(after, np.cumsum([x.size // units for x in counts])[:-1], 1)
    after = [
        call.by_group(jnp.swapaxes(x.reshape(y.shape), 0, 1), z.shape[1:])
        for x, y, z in zip(after, rows, counts, strict=True)
    ]
    owners = [x[0] if isinstance(x, tuple) else program.flows[x].course for x in assembly.outputs]
    series = [
        call.by_group(x, program.courses[i].shape) for x, i in zip(jnp.split(series, ends[1:-1]), owners, strict=True)
    ]
    # Under vmap, JAX needs a value to be batched wherever its derivative is.
    return Taken(after, series, events, failure, jnp.full(call.slots, 0 * events)), scores


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _take(call: Call, *args: Any) -> Taken:
    """The events. Only their log chance has a derivative, which the kernel works out if it is asked for."""
    return _native(call, False, *args)[0]


@_take.defjvp
def _scored(call: Call, primals: Any, tangents: Any) -> tuple[Taken, Taken]:
    taken, scores = _native(call, True, *jax.tree.map(without_gradient(_FIRST_ONLY), primals))
    slope = jnp.zeros(call.slots)
    for each, tangent in zip(call.assembly.coefficients, tangents[3], strict=True):
        slope += (scores[..., each.register : each.register + each.size] * tangent).sum((1, 2))
    return taken, jax.tree.map(jnp.zeros_like, taken)._replace(log_chance=slope)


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

    def settled(self, program: Program, start: Start) -> Self:
        return type(self)()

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

        def take(call: Call, quarter: Value, allowed: Value, values: list[Value], counts: list[Value]) -> Taken:
            tables = [call.table(each, guard(x)) for each, x in zip(assembly.coefficients, values, strict=True)]
            taken = _take(call, state.key, quarter, allowed, tables, counts)
            return lax.stop_gradient(taken)._replace(log_chance=taken.log_chance)

        if not assembly.holds_counts:
            values = [tabulate(x, known, columns) if x.varies else jnp.asarray(evaluate(x, known))[None] for x in nodes]
            return take(
                Call(program, assembly, steps * parts, parts, parts // records),
                QUARTERS * first,
                allowed,
                values,
                counts,
            )

        def one_quarter(carry: Any, row: Any) -> tuple[Any, Any]:
            (counts, allowed, failure), (quarter, *now) = carry, row
            everyone = [dict(zip(assembly.courses, counts, strict=True)).get(i, x) for i, x in enumerate(state.counts)]
            leaves = known | dict(zip(columns, now, strict=True)) | state_counts(program, everyone)
            add_flows(program, leaves, everyone)
            values = [jnp.asarray(evaluate(node, leaves))[None] for node in nodes]
            taken = take(
                Call(program, assembly, 1, QUARTERS, 1), quarter, jnp.where(failure == 0, allowed, 0.0), values, counts
            )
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
            f"The run stopped at {self.most_events:,.0f} events. Use solver='tau', which is close to exact at a cost "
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
