"""Agents: JAX works out the values by group and step, and one native call takes the whole run."""

import copy
import math
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..agents import layout
from ..agents.room import MOST_CASES, agents_needed, log_rows_needed
from ..agents.tables import Tables, tables_for
from ..agents.writing import Settings
from ..arrays import Value, varying_like, without_gradient
from ..errors import CapabilityError, checked_options, unknown, whole_number
from ..native.call import Kernel
from ..program.agent_plan import AgentPlan
from ..program.clock import at_time, at_times
from ..program.describing.description import Plan
from ..program.dynamics import people_by_state, placed, state_counts
from ..program.nodes import Known, evaluate
from ..program.notes import Remarks
from ..program.program import Course, Program, census_node, count_node, ties_node
from ..settings import require_memory
from .base import Advanced, Solver, Start
from .coefficients import packed, tables_of
from .held import counted, jumps_within, middles, noise_columns
from .large_steps import FAST_GROWTH, remark_on_large_steps
from .moves import rounding_slack
from .rounding import rounded, rounded_states
from .stochastic import BAD_RATE_MESSAGE, TOO_MANY_PEOPLE, explain_too_many, failure_of

LAWS = ("independent", "single")
_NO_GRADIENT = (
    "A run of agents has no derivative. Differentiate the same model with solver='ode', or its mean with "
    "ss.expectation and solver='tau'; or take a difference between paired runs, with ss.parallel(...).diff()."
)


class AgentState(NamedTuple):
    """`kept` is the kernel's memory of each agent. Empty, the agents last for one call only."""

    counts: tuple[Value, ...]
    key: Value
    kept: Value
    log: Value
    modes: Value
    census: tuple[Value, ...] = ()


@dataclass(frozen=True, init=False)
class abm(Solver):
    """Agents, in steps or by events.

    Under `step='midstep'`, an event counts as happening in the middle of its step; under 'wholestep', every draw reads
    the state at the step's start; under 'events', each has its exact time. `infection` is the law for several
    infectious contacts: 'independent', or 'single', which is epiworld's. On a static network, `transmission` is 'push',
    'pull' or 'auto', which pushes while the ties of the infectious are at most `kappa` times those of the susceptible;
    all three give the same run.

    `max_agents` is room for everyone who ever lives, and `max_log` for the infection log. By default they are
    estimated, and `sim.run()` and `ss.parallel` enlarge them if need be.
    """

    name = "abm"
    is_native = True
    is_random = True
    has_agents = True
    has_adjoint = False
    most_forward = 0
    step: str
    transmission: str
    kappa: float
    infection: str
    max_agents: int | None
    max_log: int | None
    room: tuple[int, int, int] = field(repr=False)
    is_hosted: bool = field(repr=False)

    @checked_options("ss.solvers.abm")
    def __init__(
        self,
        step: str = "midstep",
        transmission: str = "auto",
        kappa: float = 4.0,
        infection: str = "independent",
        max_agents: int | None = None,
        max_log: int | None = None,
    ) -> None:
        for option, given, known in (
            ("step", step, layout.STEPS),
            ("transmission", transmission, layout.TRANSMISSIONS),
            ("infection", infection, LAWS),
        ):
            if given not in known:
                raise ValueError(unknown(f"value of {option}=", given, known))
        if step == "events" and (transmission, infection) != ("auto", "independent"):
            raise ValueError(
                "By events, each contact has a time of its own, so step='events' takes no transmission= or infection=."
            )
        if not isinstance(kappa, Real) or not float(kappa) >= 0:
            raise ValueError(f"kappa= must be a number, zero or more, not {kappa!r}.")
        vars(self).update(
            step=step,
            transmission=transmission,
            kappa=float(kappa),
            infection=infection,
            room=(0, 0, 1),
            is_hosted=False,
        )
        for option, limit in (("max_agents", max_agents), ("max_log", max_log)):
            vars(self)[option] = None if limit is None else whole_number(limit, f"{option}=")

    def _with_room(self, program: Program, agents: int, log_rows: int, spare: int | None = None) -> Self:
        solver = copy.copy(self)
        vars(solver)["room"] = (agents, log_rows, spare or self.room[2])
        what = f"A run of {agents:,} agents" + (f" with a log of {log_rows:,} infections" if log_rows else "")
        # The first figure is the least that an agent takes, so that a vast number is refused before any table is made.
        require_memory(2 * agents, what, "Use fewer, with n_agents=")
        require_memory(solver.working_numbers(program), what, "Use fewer, with n_agents=")
        return solver

    def settled(self, program: Program, start: Start) -> Self:
        plan = _plan(program)
        if "events" in plan.steps and self.infection == "single":
            raise CapabilityError(
                "A module that is taken by events cannot follow infection='single', which is a law for steps."
            )
        if self.max_agents and self.max_agents < plan.agents:
            raise ValueError(f"max_agents is {self.max_agents:,}, but the sim starts with {plan.agents:,} agents.")
        agents = self.max_agents or agents_needed(program, start)
        return self._with_room(program, agents, (self.max_log or log_rows_needed(program, agents)) * plan.has_log)

    def enlarged(self, program: Program, failure: int) -> Self | None:
        agents, log_rows, spare = self.room
        if failure == layout.CROWDED:
            return self._with_room(program, agents, log_rows, 4 * spare)
        if program.is_branching:
            # Every agent is a case, with a row in the log.
            is_full = failure in (layout.NO_ROOM, layout.LOG_FULL) and not (self.max_agents or self.max_log)
            return self._with_room(program, 8 * agents, 8 * agents) if is_full and agents < MOST_CASES else None
        if failure == layout.NO_ROOM and not self.max_agents:
            return self._with_room(program, 2 * agents, log_rows)
        if failure == layout.LOG_FULL and not self.max_log:
            return self._with_room(program, agents, 4 * log_rows)
        return None

    def hosted(self) -> Self:
        solver = copy.copy(self)
        vars(solver)["is_hosted"] = True
        return solver

    def tables(self, program: Program) -> Tables:
        return tables_for(
            program, Settings(*self.room, self.infection == "single", self.step != "wholestep", self.transmission)
        )

    def working_numbers(self, program: Program) -> int:
        tables = self.tables(program)
        return tables.kept_words + tables.scratch_words + self.room[1] * len(layout.LOG) // 2

    def remark(self, program: Program, start: Start, remarks: Remarks) -> None:
        plan = _plan(program)
        if jumps_within(program, program.rates):
            remarks.approximate("a value changes between time points, and is read at the middle of each step")
        if (known := start()) is None:
            return
        scale = 1.0 if program.is_branching else float(evaluate(plan.total_pop, known)) / plan.agents
        if abs(scale - 1) * plan.agents > 0.5:
            remarks.approximate(
                f"each of the {plan.agents:,} agents stands for {scale:.4g} people, and counts are scaled up"
            )
        for index, course in enumerate(program.courses):
            seeds = (
                sum(float(np.sum(known[count_node(index, x, course.shape)])) for x in course.infected - course.things)
                / scale
            )
            if abs(seeds - round(seeds)) > 0.01 * seeds + 1e-9:
                remarks.caution(
                    f"{course.name} starts with {seeds:.3g} infected agents, who are rounded to {round(seeds)}"
                )
        drawn = {x.name.partition(".")[2] for x in plan.exits if x.dwell or plan.steps[x.course] == "events"}
        remark_on_large_steps(program, known, 1, FAST_GROWTH, remarks, leaving_out=drawn, least=FAST_GROWTH / 2)

    def opening(self, program: Program) -> str:
        return f"Initializing sim with {_plan(program).agents} agents"

    def plan(self, program: Program, start: Start) -> Plan:
        is_held = self.tables(program).holds_counts
        calls = (
            "a native call each step, for a function of the counts" if is_held else "the whole run in one native call"
        )
        by_events = [x.name for x, step in zip(program.courses, _plan(program).steps, strict=True) if step == "events"]
        return Plan(f"agents, {calls}", f"{', '.join(by_events)} by events" * bool(by_events))

    def adjusted(self, program: Program, known: Known) -> Known:
        scale = scale_of(program, dict(known))
        sizes = {
            x.sizes: rounded(evaluate(x.sizes, dict(known)) / scale, program.added) * scale for x in program.courses
        }
        return known | {node: value for node, value in sizes.items() if node.shape}

    def init(self, program: Program, known: Known, key: Value) -> AgentState:
        scale, counts = scale_of(program, known), []
        for index, course in enumerate(program.courses):
            people = [known[count_node(index, state, course.shape)] / scale for state in range(len(course.states))]
            tallied = [each * scale if state in course.tallied else None for state, each in enumerate(people)]
            if program.is_branching:
                agents = list(rounded(jnp.stack([x * (i not in course.tallied) for i, x in enumerate(people)]), 1))
            else:
                agents = rounded_states(course, jnp.round(evaluate(course.sizes, known) / scale), people, program.added)
            tallies = placed(course, tallied, known) if course.tallied else None
            counts.append(_as_compartments(course, [each * scale for each in agents], tallies))
        modes = jnp.zeros((program.timeline.steps, len(program.courses)), jnp.int32)
        state = AgentState(
            tuple(counts), key, jnp.zeros(0, jnp.int32), jnp.zeros((0, len(layout.LOG)), jnp.int32), modes
        )
        plan = _plan(program)
        state = state._replace(census=(jnp.zeros(program.courses[0].shape),) * len(plan.censuses))
        if not self.is_hosted and (plan.censuses or any(pulse.is_opening for pulse in program.pulses)):
            # The start is then known only once the agents are made.
            return self.settle(program, known, self.resumable(program, state), 0, layout.SEEDED)[0]
        return self.resumable(program, state) if self.tables(program).holds_counts and not self.is_hosted else state

    def settle(
        self, program: Program, known: Known, state: AgentState, step: Value, stage: Value
    ) -> tuple[AgentState, Value]:
        """The state once the agents have reached a stage and obeyed any orders, with no step taken; and any failure."""
        now = known | at_time(program, dict(known), middles(program, step, 1)[0]) | state_counts(program, state.counts)
        after, _, failure = self._call(program, now, {}, state, step, 1, stage)
        return after._replace(modes=state.modes), failure

    def census(self, state: AgentState) -> tuple[Value, ...]:
        return state.census

    def state_layout(self, program: Program) -> Any:
        return self.name, program, self.room

    def resumable(self, program: Program, state: AgentState) -> AgentState:
        if state.kept.size:
            return state
        kept, log = (
            jnp.zeros(2 * self.tables(program).kept_words, jnp.int32),
            jnp.full((self.room[1], len(layout.LOG)), -1, jnp.int32),
        )
        return state._replace(kept=kept, log=log)

    def records(self, program: Program, state: AgentState) -> dict[str, Value]:
        found = {"modes": state.modes[program.timeline.unrecorded :]} | (
            {"infection_log": state.log} if self.room[1] else {}
        )
        if program.is_branching:
            course, codes = (
                program.courses[0],
                state.kept[2 * self.tables(program).offsets["codes", 0] :][: -(-self.room[0] // 4)],
            )
            infected = [code for code, block in enumerate(course.blocks) if block.state in course.infected]
            found["still_infected"] = jnp.isin(lax.bitcast_convert_type(codes, jnp.uint8).ravel(), np.array(infected))
        return found

    def advance(
        self, program: Program, known: Known, state: AgentState, first: Value, steps: int, forward: bool
    ) -> Advanced:
        known, tables = dict(known), self.tables(program)
        columns = (
            at_times(program, known, middles(program, first, steps))
            | noise_columns(program, known, state.key, first, steps)[0]
        )
        if tables.holds_counts:

            def one_step(state: AgentState, row: Any) -> tuple[AgentState, Any]:
                now = known | dict(zip(columns, row[1:], strict=True)) | state_counts(program, state.counts)
                state, series, failure = self._call(program, now, {}, state, row[0], 1)
                return state, (series[0], failure)

            rows = (first + np.arange(steps), *map(jnp.asarray, columns.values()))
            state, (series, failures) = lax.scan(one_step, varying_like(state, (state, list(known.values()))), rows)
            failure = failures[jnp.argmax(failures > 0)]
        else:
            state, series, failure = self._call(program, known, columns, state, first, steps)
        people, others = _split(program, series)

        def totals_of(*row: Value) -> tuple[Value, ...]:
            now = known | dict(zip((*tables.columns, *columns), row, strict=True))
            now |= state_counts(program, state.counts) if program.has_tallies else {}
            return counted(
                program, now, {x.data: now[x] for x in tables.columns if x.op == "flow"}, program.timeline.dt
            )

        totals = jax.vmap(totals_of)(*others, *map(jnp.asarray, columns.values()))
        failure = jnp.where(failure == 0, failure_of(program, state.counts), failure)
        return Advanced(state, people, totals, failure, census=_censuses(program, tables, others))

    def _call(
        self,
        program: Program,
        known: Known,
        columns: Known,
        state: AgentState,
        first: Value,
        steps: int,
        stage: Value = layout.RUNNING,
    ) -> Any:
        tables, plan, guard = self.tables(program), _plan(program), without_gradient(_NO_GRADIENT)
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
                for shape in ((steps, len(program.courses)), (1,), state.kept.shape, (self.room[1], len(layout.LOG)))
            ),
        )
        static = [each for each in plan.routes if each.kind in ("undirected", "directed")]
        networks = sorted(index for each in static for index in (each.ties, each.outward) if index is not None)
        series, modes, failure, kept, log = Kernel("agents", outputs)(
            state.key,
            jnp.array([first, stage], jnp.int32),
            jnp.array([program.timeline.dt, scale, rounding_slack(program), self.kappa], float),
            guard(coefficients),
            loads,
            tables.table,
            jnp.round(guard(people) / scale),
            state.kept,
            state.log,
            *(part for index in networks for part in known[ties_node(index)]),
        )
        by_state, others = _split(program, series)
        ends, census = zip(program.courses, by_state, state.counts, strict=True), _censuses(program, tables, others)
        counts = tuple(_as_compartments(course, [x[-1] for x in each], old) for course, each, old in ends)
        modes = lax.dynamic_update_slice_in_dim(state.modes, modes[: len(state.modes)], first, 0)
        return (
            AgentState(counts, state.key, kept, log, modes, tuple(x[-1] for x in census)),
            series,
            failure[0].astype(int),
        )

    def explain_in(self, program: Program, failure: int) -> str:
        if failure < layout.BAD_FORMULA:
            return self.explain(failure)
        return (
            f"The {self.tables(program).labels[failure - layout.BAD_FORMULA]} was out of range for an agent. A rate "
            "or a time must be zero or more, a share from 0 to 1, and none NaN. The time since an event that has not "
            "happened is infinite, and a table has no value below its first bin."
        )

    def explain(self, failure: int) -> str:
        if failure == layout.TOO_MANY_EVENTS:
            return (
                "An agent had a million events or contacts within one step. By events, a chance of 1 is an infinite "
                "rate: give a lower one, or use steps."
            )
        if failure == layout.CROWDED:
            return "There was no room for more partnerships or waiting deliveries. sim.run() and ss.parallel make more."
        if failure == layout.TOO_FAST:
            return "An agent made 1,000 moves within one step, through stays far shorter than it. Use a smaller dt."
        if failure == layout.NO_ROOM:
            return (
                f"More than {self.room[0]:,} agents were made. Make room with ss.solvers.abm(max_agents=), or stop a "
                "branching process sooner, with until=."
            )
        if failure == layout.LOG_FULL:
            return f"There were more than {self.room[1]:,} infections to log. Make room with ss.solvers.abm(max_log=)."
        return explain_too_many() if failure == TOO_MANY_PEOPLE else BAD_RATE_MESSAGE


def _plan(program: Program) -> AgentPlan:
    assert program.agents is not None
    return program.agents


def _censuses(program: Program, tables: Tables, columns: list[Value]) -> tuple[Value, ...]:
    nodes = (census_node(index, program.courses[0].shape) for index in range(len(_plan(program).censuses)))
    return tuple(columns[tables.columns.index(node)] for node in nodes)


def scale_of(program: Program, known: Known) -> Value:
    """The people that each agent stands for. A population that is within rounding of the agents is taken as them."""
    plan = _plan(program)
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
