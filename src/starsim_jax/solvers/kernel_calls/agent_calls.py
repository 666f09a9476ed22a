"""Calling the agents' kernel: the state that it starts from, its arguments and its results."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from ...agents import layout
from ...agents.tables.plan_tables import Tables
from ...backend.arrays import Value, varying_like, without_gradient
from ...backend.native.call import Kernel
from ...model.timeline import ON_POINT
from ...program.agent_plan import AgentPlan
from ...program.dynamics import people_by_state, placed, state_counts
from ...program.leaves import census_node, count_node, ties_node
from ...program.nodes import TIME, Environment, Node, Varies, evaluate, walk
from ...program.program import DiseaseLayout, Program, nodes_in
from ...program.shapes import ByCompartment, ByGroup, ByStep, Key, Scalar, StepNumber
from ...program.time_leaves import at_times
from ..base import Advanced, earliest
from ..status import agents_failure
from ..stochastic.held_values import counted, middles, noise_columns
from ..stochastic.random_moves import rounding_slack
from ..stochastic.random_solver import failure_of
from ..stochastic.whole_start import whole_start
from .coefficients import packed, tables_of

_NO_GRADIENT = (
    "A run of agents has no derivative. Differentiate the same model with solver='ode', or its mean with "
    "ss.expectation and solver='tau'; or take a difference between paired runs, with ss.parallel(...).diff()."
)


class AgentState(NamedTuple):
    """The state of a run of agents.

    Attributes:
        counts: Each disease's people, with each state's in its first compartment.
        key: The run's key.
        kept: The kernel's memory of each agent. If it is empty, the agents last for one call only.
        log: The infection log, whose unused rows are -1.
        modes: Whether each step pushed or pulled.
        census: The personal values that are results, added up.
        growth: The change in the counts over the last step, where a function of them needs it.
    """

    counts: tuple[ByCompartment, ...]
    key: Key
    kept: Int[Array, " words"]
    log: Int[Array, "infections columns"]
    modes: Int[Array, "steps diseases"]
    census: tuple[ByGroup, ...] = ()
    growth: tuple[ByCompartment, ...] = ()


class AgentEngine(NamedTuple):
    """What is fixed about the calls of one run."""

    program: Program
    tables: Tables
    log_rows: int
    kappa: float


def state_before_agents(program: Program, env: Environment, key: Key) -> AgentState:
    """The state at the start, in whole agents, before the kernel has made them."""
    scale, counts = scale_of(program, env), []
    for index, agents in enumerate(whole_start(program, env, key, scale)):
        disease = program.diseases[index]
        people = [env[count_node(index, state, disease.shape)] for state in range(len(disease.states))]
        continuous = [each if state in disease.continuous else None for state, each in enumerate(people)]
        continuous_counts = placed(disease, continuous, env) if disease.continuous else None
        counts.append(_as_compartments(disease, [each * scale for each in agents], continuous_counts))
    modes = jnp.zeros((program.timeline.steps, len(program.diseases)), jnp.int32)
    state = AgentState(tuple(counts), key, jnp.zeros(0, jnp.int32), jnp.zeros((0, len(layout.LOG)), jnp.int32), modes)
    return state._replace(census=(jnp.zeros(program.diseases[0].shape),) * len(plan_of(program).censuses))


def advance_agents(engine: AgentEngine, env: Environment, state: AgentState, first: StepNumber, steps: int) -> Advanced:
    env, program, tables = dict(env), engine.program, engine.tables
    columns = (
        at_times(program, env, middles(program, first, steps)) | noise_columns(program, env, state.key, first, steps)[0]
    )
    if tables.holds_counts:

        def one_step(state: AgentState, row: Any) -> tuple[AgentState, Any]:
            now, own = env | state_counts(program, _at_middle(program, state)), [each[None] for each in row[1:]]
            after, series, failure = call_agents(engine, now, dict(zip(columns, own, strict=True)), state, row[0], 1)
            state = after._replace(growth=tuple(map(jnp.subtract, after.counts, state.counts))[: len(state.growth)])
            return state, (series[0], failure)

        rows = (first + np.arange(steps), *map(jnp.asarray, columns.values()))
        state, (series, failures) = lax.scan(one_step, varying_like(state, (state, list(env.values()))), rows)
        failure = earliest(failures)
    else:
        state, series, failure = call_agents(engine, env, columns, state, first, steps)
    people, others = _split(program, series)

    def totals_of(*row: Value) -> tuple[Value, ...]:
        now = env | dict(zip((*tables.columns, *columns), row, strict=True))
        now |= state_counts(program, state.counts) if program.has_continuous_counts else {}
        return counted(program, now, {x.data: now[x] for x in tables.columns if x.op == "flow"}, program.timeline.dt)

    totals = jax.vmap(totals_of)(*others, *map(jnp.asarray, columns.values()))
    failure = jnp.where(failure == 0, failure_of(program, state.counts), failure)
    return Advanced(state, people, totals, failure, census=_censuses(program, tables, others))


def _at_middle(program: Program, state: AgentState) -> tuple[ByCompartment, ...]:
    """The counts that are expected half a step on, for a function that is held through the step."""
    if not state.growth:
        return state.counts
    return tuple(
        jnp.where(disease.rows_in(disease.continuous), now, now + jnp.clip(growth, -now, now) / 2)
        for disease, now, growth in zip(program.diseases, state.counts, state.growth, strict=True)
    )


def call_agents(
    engine: AgentEngine,
    env: Environment,
    columns: Environment,
    state: AgentState,
    first: StepNumber,
    steps: int,
    stage: Value = layout.RUNNING,
) -> Any:
    program = engine.program
    tables, plan, guard = engine.tables, plan_of(program), without_gradient(_NO_GRADIENT)
    has_slots = columns and tables.has_events
    columns, slot_ends = with_slots(program, env, columns, first, steps) if has_slots else (columns, jnp.zeros(0))
    coefficients, loads = packed(tables.coefficients, tables_of(tables.coefficients, None, env, columns))
    scale, groups = guard(scale_of(program, env)), math.prod(program.diseases[0].shape)
    before = zip(program.diseases, people_by_state(program, state.counts), strict=True)
    people = jnp.concatenate(
        [jnp.zeros(groups) if i in x.continuous else y.ravel() for x, each in before for i, y in enumerate(each)]
    )
    outputs = (
        jax.ShapeDtypeStruct((steps, people.size + groups * len(tables.columns)), people.dtype),
        *(
            jax.ShapeDtypeStruct(shape, jnp.int32)
            for shape in ((steps, len(program.diseases)), (1,), state.kept.shape, (engine.log_rows, len(layout.LOG)))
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
        *(part for index in networks for part in env[ties_node(index)]),
    )
    by_state, others = _split(program, series)
    ends, census = zip(program.diseases, by_state, state.counts, strict=True), _censuses(program, tables, others)
    counts = tuple(_as_compartments(disease_index, [x[-1] for x in each], old) for disease_index, each, old in ends)
    modes = lax.dynamic_update_slice_in_dim(state.modes, modes[: len(state.modes)], first, 0)
    return (
        AgentState(counts, state.key, kept, log, modes, tuple(x[-1] for x in census), state.growth),
        series,
        agents_failure(failure[0].astype(int)),
    )


def plan_of(program: Program) -> AgentPlan:
    assert program.agents is not None
    return program.agents


def _censuses(program: Program, tables: Tables, columns: list[ByStep]) -> tuple[ByStep, ...]:
    nodes = (census_node(index, program.diseases[0].shape) for index in range(len(plan_of(program).censuses)))
    return tuple(columns[tables.columns.index(node)] for node in nodes)


def scale_of(program: Program, env: Environment) -> Scalar:
    """The people that each agent stands for. A population that is within rounding of the agents is taken as them."""
    plan = plan_of(program)
    if program.is_branching:
        return jnp.ones(())
    people = evaluate(plan.total_pop, env)
    return jnp.where(abs(people - plan.agents) <= 0.5, 1.0, people / plan.agents)


def _as_compartments(disease: DiseaseLayout, people: list[ByGroup], continuous_counts: Value) -> ByCompartment:
    """A disease's counts by compartment, from its agents by state.

    Agents have no stages, so each state's people stand in its first compartment.
    """
    rows = [jnp.zeros(disease.shape)] * disease.compartments
    for state, count in enumerate(people):
        rows[next(x.start for block, x in zip(disease.blocks, disease.rows, strict=True) if block.state == state)] = (
            count
        )
    return (
        jnp.where(disease.rows_in(disease.continuous), continuous_counts, jnp.stack(rows))
        if disease.continuous
        else jnp.stack(rows)
    )


def _split(program: Program, series: Float[Array, "steps columns"]) -> tuple[Any, list[ByStep]]:
    """The kernel's rows, as each disease's states and then the other columns."""
    shape = program.diseases[0].shape
    columns = iter(jnp.unstack(series.reshape((len(series), -1, *shape)), axis=1))
    return tuple(tuple(next(columns) for _ in disease.states) for disease in program.diseases), list(columns)


# The slots of a run of agents: the parts of its steps for which values in time are held, and that no jump crosses.


# A value that varies smoothly is held for about half a day, in a number of parts of a step within these limits.
_PARTS_A_DAY, _FEWEST_PARTS, _MOST_PARTS = 2, 4, 64


@functools.lru_cache(maxsize=64)
def _changes(program: Program) -> tuple[int, np.ndarray, list[Node]]:
    """The equal parts of a step; the fixed jumps inside steps, in steps from the start; and the dates of any others."""
    plan, timeline = program.agents, program.timeline
    assert plan is not None
    others = (*(program.flows[i] for i in plan.life), *(pulse.live for pulse in program.pulses))
    read = nodes_in((plan.exits, plan.routes, plan.births, plan.reports, others))
    changing = list(walk(read, lambda node: node.varies > Varies.NEVER and node.op != "noise"))
    dates = [node.args[0] for node in changing if node.op == "piece"]
    fixed = np.unique(np.concatenate([np.empty(0), *(evaluate(x, {}) for x in dates if x.op == "static")]))
    fixed = (fixed[(fixed > timeline.start) & (fixed < timeline.stop)] - timeline.start) / timeline.dt
    parts = min(max(math.ceil(_PARTS_A_DAY * 365 * timeline.dt / timeline.year), _FEWEST_PARTS), _MOST_PARTS)
    inside = fixed[abs(fixed - fixed.round()) > ON_POINT]
    return parts if TIME in changing else 1, inside, [x for x in dates if x.op != "static"]


def with_slots(
    program: Program, env: Environment, columns: Environment, first: StepNumber, steps: int
) -> tuple[Environment, Float[Array, " slots"]]:
    """The values in time with rows added for parts of steps; and the ends of those slots, in steps.

    `columns` have a row for each step. A row for each slot comes after those.
    """
    timeline, (parts, fixed, moving) = program.timeline, _changes(program)
    if parts == 1 and not len(fixed) and not moving:
        return columns, jnp.zeros(0)
    jumps = [(jnp.ravel(evaluate(each, dict(env))) - timeline.start) / timeline.dt - first for each in moving]
    if len(fixed):
        most = int((np.searchsorted(fixed, fixed + steps) - np.arange(len(fixed))).max())
        jumps.append(lax.dynamic_slice_in_dim(jnp.asarray(fixed), jnp.sum(fixed <= first), most) - first)
    jumps = [jnp.where(abs(x - jnp.round(x)) > ON_POINT, x, jnp.round(x)).clip(0, steps) for x in jumps]
    ends = jnp.concatenate([np.arange(1, steps * parts + 1) / parts, *jumps])
    ends = lax.stop_gradient(jnp.sort(jnp.nan_to_num(ends)) if jumps else ends)
    middles = (ends + jnp.concatenate([jnp.zeros(1), ends[:-1]])) / 2
    step = jnp.minimum(middles.astype(int), steps - 1)
    inner = at_times(program, dict(env), timeline.start + timeline.dt * (first + middles))
    rows = {x: jnp.concatenate([y, inner[x] if x in inner else jnp.asarray(y)[step]]) for x, y in columns.items()}
    return rows, first + ends
