"""Calling the agents' kernel: the state that it starts from, its arguments and its results."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ...agents import layout
from ...agents.tables import Tables
from ...arrays import Value, varying_like, without_gradient
from ...native.call import Kernel
from ...program.agent_plan import AgentPlan
from ...program.clock import at_times
from ...program.dynamics import people_by_state, placed, state_counts
from ...program.leaves import census_node, count_node, ties_node
from ...program.nodes import Known, evaluate
from ...program.program import Course, Program
from ..base import Advanced, earliest
from ..drawing.held import counted, middles, noise_columns
from ..drawing.moves import rounding_slack
from ..drawing.stochastic import failure_of
from ..seeds import whole_start
from .agent_slots import with_slots
from .coefficients import packed, tables_of

_NO_GRADIENT = (
    "A run of agents has no derivative. Differentiate the same model with solver='ode', or its mean with "
    "ss.expectation and solver='tau'; or take a difference between paired runs, with ss.parallel(...).diff()."
)


class AgentState(NamedTuple):
    """`kept` is the kernel's memory of each agent. Empty, the agents last for one call only.

    `growth` is the change in the counts over the last step, where a function of them needs it.
    """

    counts: tuple[Value, ...]
    key: Value
    kept: Value
    log: Value
    modes: Value
    census: tuple[Value, ...] = ()
    growth: tuple[Value, ...] = ()


class Engine(NamedTuple):
    """What is fixed about the calls of one run."""

    program: Program
    tables: Tables
    log_rows: int
    kappa: float


def unmade(program: Program, known: Known, key: Value) -> AgentState:
    """The state at the start, in whole agents, before the kernel has made them."""
    scale, counts = scale_of(program, known), []
    for index, agents in enumerate(whole_start(program, known, key, scale)):
        course = program.courses[index]
        people = [known[count_node(index, state, course.shape)] for state in range(len(course.states))]
        tallied = [each if state in course.tallied else None for state, each in enumerate(people)]
        tallies = placed(course, tallied, known) if course.tallied else None
        counts.append(_as_compartments(course, [each * scale for each in agents], tallies))
    modes = jnp.zeros((program.timeline.steps, len(program.courses)), jnp.int32)
    state = AgentState(tuple(counts), key, jnp.zeros(0, jnp.int32), jnp.zeros((0, len(layout.LOG)), jnp.int32), modes)
    return state._replace(census=(jnp.zeros(program.courses[0].shape),) * len(plan_of(program).censuses))


def advance_agents(engine: Engine, known: Known, state: AgentState, first: Value, steps: int) -> Advanced:
    known, program, tables = dict(known), engine.program, engine.tables
    columns = (
        at_times(program, known, middles(program, first, steps))
        | noise_columns(program, known, state.key, first, steps)[0]
    )
    if tables.holds_counts:

        def one_step(state: AgentState, row: Any) -> tuple[AgentState, Any]:
            now, own = known | state_counts(program, _at_middle(program, state)), [each[None] for each in row[1:]]
            after, series, failure = call_agents(engine, now, dict(zip(columns, own, strict=True)), state, row[0], 1)
            state = after._replace(growth=tuple(map(jnp.subtract, after.counts, state.counts))[: len(state.growth)])
            return state, (series[0], failure)

        rows = (first + np.arange(steps), *map(jnp.asarray, columns.values()))
        state, (series, failures) = lax.scan(one_step, varying_like(state, (state, list(known.values()))), rows)
        failure = earliest(failures)
    else:
        state, series, failure = call_agents(engine, known, columns, state, first, steps)
    people, others = _split(program, series)

    def totals_of(*row: Value) -> tuple[Value, ...]:
        now = known | dict(zip((*tables.columns, *columns), row, strict=True))
        now |= state_counts(program, state.counts) if program.has_tallies else {}
        return counted(program, now, {x.data: now[x] for x in tables.columns if x.op == "flow"}, program.timeline.dt)

    totals = jax.vmap(totals_of)(*others, *map(jnp.asarray, columns.values()))
    failure = jnp.where(failure == 0, failure_of(program, state.counts), failure)
    return Advanced(state, people, totals, failure, census=_censuses(program, tables, others))


def _at_middle(program: Program, state: AgentState) -> tuple[Value, ...]:
    """The counts that are expected half a step on, for a function that is held through the step."""
    if not state.growth:
        return state.counts
    return tuple(
        jnp.where(course.rows_in(course.tallied), now, now + jnp.clip(growth, -now, now) / 2)
        for course, now, growth in zip(program.courses, state.counts, state.growth, strict=True)
    )


def call_agents(
    engine: Engine,
    known: Known,
    columns: Known,
    state: AgentState,
    first: Value,
    steps: int,
    stage: Value = layout.RUNNING,
) -> Any:
    program = engine.program
    tables, plan, guard = engine.tables, plan_of(program), without_gradient(_NO_GRADIENT)
    has_slots = columns and tables.has_events
    columns, slot_ends = with_slots(program, known, columns, first, steps) if has_slots else (columns, jnp.zeros(0))
    coefficients, loads = packed(tables.coefficients, tables_of(tables.coefficients, None, known, columns))
    scale, groups = guard(scale_of(program, known)), math.prod(program.courses[0].shape)
    before = zip(program.courses, people_by_state(program, state.counts), strict=True)
    people = jnp.concatenate(
        [jnp.zeros(groups) if i in x.tallied else y.ravel() for x, each in before for i, y in enumerate(each)]
    )
    outputs = (
        jax.ShapeDtypeStruct((steps, people.size + groups * len(tables.columns)), people.dtype),
        *(
            jax.ShapeDtypeStruct(shape, jnp.int32)
            for shape in ((steps, len(program.courses)), (1,), state.kept.shape, (engine.log_rows, len(layout.LOG)))
        ),
    )
    static = [each for each in plan.routes if each.kind in ("undirected", "directed")]
    networks = sorted(index for each in static for index in (each.ties, each.outward) if index is not None)
    series, modes, failure, kept, log = Kernel("agents", outputs)(
        state.key,
        jnp.array([first, stage], jnp.int32),
        jnp.array([program.timeline.dt, scale, rounding_slack(program), engine.kappa], float),
        guard(coefficients),
        loads,
        tables.table,
        jnp.round(guard(people) / scale),
        state.kept,
        state.log,
        slot_ends,
        *(part for index in networks for part in known[ties_node(index)]),
    )
    by_state, others = _split(program, series)
    ends, census = zip(program.courses, by_state, state.counts, strict=True), _censuses(program, tables, others)
    counts = tuple(_as_compartments(course, [x[-1] for x in each], old) for course, each, old in ends)
    modes = lax.dynamic_update_slice_in_dim(state.modes, modes[: len(state.modes)], first, 0)
    return (
        AgentState(counts, state.key, kept, log, modes, tuple(x[-1] for x in census), state.growth),
        series,
        failure[0].astype(int),
    )


def plan_of(program: Program) -> AgentPlan:
    assert program.agents is not None
    return program.agents


def _censuses(program: Program, tables: Tables, columns: list[Value]) -> tuple[Value, ...]:
    nodes = (census_node(index, program.courses[0].shape) for index in range(len(plan_of(program).censuses)))
    return tuple(columns[tables.columns.index(node)] for node in nodes)


def scale_of(program: Program, known: Known) -> Value:
    """The people that each agent stands for. A population that is within rounding of the agents is taken as them."""
    plan = plan_of(program)
    if program.is_branching:
        return jnp.ones(())
    people = evaluate(plan.total_pop, known)
    return jnp.where(abs(people - plan.agents) <= 0.5, 1.0, people / plan.agents)


def _as_compartments(course: Course, people: list[Value], tallies: Value) -> Value:
    """Agents have no stages, so each state's people stand in its first compartment."""
    rows = [jnp.zeros(course.shape)] * course.compartments
    for state, count in enumerate(people):
        rows[next(x.start for block, x in zip(course.blocks, course.rows, strict=True) if block.state == state)] = count
    return jnp.where(course.rows_in(course.tallied), tallies, jnp.stack(rows)) if course.tallied else jnp.stack(rows)


def _split(program: Program, series: Value) -> tuple[Any, list[Value]]:
    """The kernel's rows, as each disease's states and then the other columns."""
    shape = program.courses[0].shape
    columns = iter(jnp.unstack(series.reshape((len(series), -1, *shape)), axis=1))
    return tuple(tuple(next(columns) for _ in course.states) for course in program.courses), list(columns)
