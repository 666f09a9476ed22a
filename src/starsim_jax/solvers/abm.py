"""Agents: JAX works out the values by group and step, and one native call takes the whole run."""

from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import lax

from ..agents import layout
from ..agents.tables.capacity import MOST_CASES, agents_needed, log_rows_needed
from ..agents.tables.plan_tables import Tables, tables_for
from ..agents.tables.table_writer import Settings
from ..backend.arrays import Value
from ..errors import CapabilityError, checked_options, unknown, whole_number
from ..options import require_memory
from ..program.dynamics import state_counts
from ..program.nodes import Environment, evaluate
from ..program.notes import Plan, Remarks
from ..program.program import Program
from ..program.time_leaves import at_time
from .base import Advanced, Solver, Start
from .kernel_calls.agent_calls import AgentEngine, AgentState, advance_agents, call_agents, plan_of, scale_of, unmade
from .stochastic.held_values import jumps_within, middles
from .stochastic.large_steps import FAST_GROWTH, remark_on_large_steps
from .stochastic.random_solver import BAD_RATE_MESSAGE, TOO_MANY_PEOPLE, explain_too_many
from .stochastic.whole_start import remark_on_seeds, whole_sizes

LAWS = ("independent", "single")


@dataclass(frozen=True, init=False)
class abm(Solver):
    """Agents, in continuous time or in whole steps.

    Under `step='midstep'`, each event has its exact time within its step; 'events' is the same, but refuses the options
    for steps. Under 'wholestep', every draw reads the state at the step's start.
    `infection` is the law for several infectious contacts: 'independent', or 'single', which is epiworld's and is drawn
    once a step. For what is drawn once a step on a static network, `transmission` is 'push', 'pull' or 'auto', which
    pushes while the ties of the infectious are at most `kappa` times those of the susceptible; all give the same run.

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
    capacity: tuple[int, int, int] = field(repr=False)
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
            capacity=(0, 0, 1),
            is_hosted=False,
        )
        for option, limit in (("max_agents", max_agents), ("max_log", max_log)):
            vars(self)[option] = None if limit is None else whole_number(limit, f"{option}=")

    def _with_capacity(self, program: Program, agents: int, log_rows: int, spare: int | None = None) -> Self:
        solver = self._changed(capacity=(agents, log_rows, spare or self.capacity[2]))
        what = f"A run of {agents:,} agents" + (f" with a log of {log_rows:,} infections" if log_rows else "")
        # The first figure is the least that an agent takes, so that a vast number is refused before any table is made.
        require_memory(2 * agents, what, "Use fewer, with n_agents=")
        require_memory(solver.working_numbers(program), what, "Use fewer, with n_agents=")
        return solver

    def resolve(self, program: Program, start: Start) -> Self:
        plan = plan_of(program)
        if "events" in plan.steps and self.infection == "single":
            raise CapabilityError(
                "A module that is taken by events cannot follow infection='single', which is a law for steps."
            )
        if self.max_agents and self.max_agents < plan.agents:
            raise ValueError(f"max_agents is {self.max_agents:,}, but the sim starts with {plan.agents:,} agents.")
        agents = self.max_agents or agents_needed(program, start)
        return self._with_capacity(program, agents, (self.max_log or log_rows_needed(program, agents)) * plan.has_log)

    def enlarged(self, program: Program, failure: int) -> Self | None:
        agents, log_rows, spare = self.capacity
        if failure == layout.CROWDED:
            return self._with_capacity(program, agents, log_rows, 4 * spare)
        if program.is_branching:
            # Every agent is a case, with a row in the log.
            is_full = failure in (layout.OVER_CAPACITY, layout.LOG_FULL) and not (self.max_agents or self.max_log)
            return self._with_capacity(program, 8 * agents, 8 * agents) if is_full and agents < MOST_CASES else None
        if failure == layout.OVER_CAPACITY and not self.max_agents:
            return self._with_capacity(program, 2 * agents, log_rows)
        if failure == layout.LOG_FULL and not self.max_log:
            return self._with_capacity(program, agents, 4 * log_rows)
        return None

    def hosted(self) -> Self:
        return self._changed(is_hosted=True)

    def tables(self, program: Program) -> Tables:
        return tables_for(
            program, Settings(*self.capacity, self.infection == "single", self.step != "wholestep", self.transmission)
        )

    def working_numbers(self, program: Program) -> int:
        tables = self.tables(program)
        return tables.kept_words + tables.scratch_words + self.capacity[1] * len(layout.LOG) // 2

    def remark(self, program: Program, start: Start, remarks: Remarks) -> None:
        plan = plan_of(program)
        is_whole = self.step == "wholestep" or "wholestep" in plan.steps
        if is_whole and jumps_within(program, program.rates):
            remarks.approximate("a value changes between time points, and is read at the middle of each step")
        if not is_whole and self.infection != "single" and self.transmission == "pull":
            remarks.caution("in continuous time the infectious push, so transmission= only acts under step='wholestep'")
        if not is_whole and self.infection == "single":
            remarks.approximate("infection='single' is drawn once a step, so each generation is half a step too long")
        if (env := start()) is None:
            return
        scale = 1.0 if program.is_branching else float(evaluate(plan.total_pop, env)) / plan.agents
        if abs(scale - 1) * plan.agents > 0.5:
            remarks.approximate(
                f"each of the {plan.agents:,} agents stands for {scale:.4g} people, and counts are scaled up"
            )
        remark_on_seeds(program, env, remarks, scale, "agents")
        drawn = {x.name.partition(".")[2] for x in plan.exits if x.dwell or plan.steps[x.disease_index] != "wholestep"}
        if is_whole:
            remark_on_large_steps(program, env, 1, FAST_GROWTH, remarks, leaving_out=drawn, least=FAST_GROWTH / 2)

    def opening(self, program: Program) -> str:
        return f"Initializing sim with {plan_of(program).agents} agents"

    def plan(self, program: Program, start: Start) -> Plan:
        is_held = self.tables(program).holds_counts
        calls = (
            "a native call each step, for a function of the counts" if is_held else "the whole run in one native call"
        )
        by_events = [
            x.name for x, step in zip(program.diseases, plan_of(program).steps, strict=True) if step == "events"
        ]
        return Plan(f"agents, {calls}", f"{', '.join(by_events)} by events" * bool(by_events))

    def adjusted(self, program: Program, env: Environment) -> Environment:
        sizes = whole_sizes(program, env, scale_of(program, dict(env)))
        return env | {node: value for node, value in sizes.items() if node.shape}

    def init(self, program: Program, env: Environment, key: Value) -> AgentState:
        state, plan = unmade(program, env, key), plan_of(program)
        if self.tables(program).holds_counts and program.timeline.inner > 1:
            state = state._replace(growth=tuple(map(jnp.zeros_like, state.counts)))
        if not self.is_hosted and (plan.censuses or any(pulse.is_opening for pulse in program.pulses)):
            # The start is then known only once the agents are made.
            return self.settle(program, env, self.resumable(program, state), 0, layout.SEEDED)[0]
        return self.resumable(program, state) if self.tables(program).holds_counts and not self.is_hosted else state

    def settle(
        self, program: Program, env: Environment, state: AgentState, step: Value, stage: Value
    ) -> tuple[AgentState, Value]:
        """The state once the agents have reached a stage and obeyed any orders, with no step taken; and any failure."""
        now = env | at_time(program, dict(env), middles(program, step, 1)[0]) | state_counts(program, state.counts)
        after, _, failure = call_agents(self._engine(program), now, {}, state, step, 1, stage)
        return after._replace(modes=state.modes), failure

    def census(self, state: AgentState) -> tuple[Value, ...]:
        return state.census

    def state_layout(self, program: Program) -> Any:
        return self.name, program, self.capacity

    def resumable(self, program: Program, state: AgentState) -> AgentState:
        if state.kept.size:
            return state
        kept, log = (
            jnp.zeros(2 * self.tables(program).kept_words, jnp.int32),
            jnp.full((self.capacity[1], len(layout.LOG)), -1, jnp.int32),
        )
        return state._replace(kept=kept, log=log)

    def records(self, program: Program, state: AgentState) -> dict[str, Value]:
        timeline, log = program.timeline, state.log
        if timeline.inner > 1 and self.capacity[1]:
            column = layout.LOG.index("step")
            steps = jnp.where(log[:, column] < 0, -1, timeline.declared_step(log[:, column]))
            log = jnp.asarray(log).at[:, column].set(steps)
        found = {"modes": state.modes[timeline.unrecorded :: timeline.inner]}
        found |= {"infection_log": log} if self.capacity[1] else {}
        if program.is_branching:
            disease, codes = (
                program.diseases[0],
                state.kept[2 * self.tables(program).offsets["codes", 0] :][: -(-self.capacity[0] // 4)],
            )
            infected = [code for code, block in enumerate(disease.blocks) if block.state in disease.infected]
            found["still_infected"] = jnp.isin(lax.bitcast_convert_type(codes, jnp.uint8).ravel(), np.array(infected))
        return found

    def advance(
        self, program: Program, env: Environment, state: AgentState, first: Value, steps: int, forward: bool
    ) -> Advanced:
        return advance_agents(self._engine(program), env, state, first, steps)

    def _engine(self, program: Program) -> AgentEngine:
        return AgentEngine(program, self.tables(program), self.capacity[1], self.kappa)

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
                "An agent had a million contacts within one step. In continuous time, a chance of 1 is an infinite "
                "rate: give a lower one, or use solver=ss.solvers.abm(step='wholestep') to cross one tie a step."
            )
        if failure == layout.CROWDED:
            return "There was no room for more partnerships or waiting deliveries. sim.run() and ss.parallel make more."
        if failure == layout.TOO_FAST:
            return "An agent made over 1,000 moves at more than a million a step. Look for a cycle of very short stays."
        if failure == layout.OVER_CAPACITY:
            return (
                f"More than {self.capacity[0]:,} agents were made. Make room with ss.solvers.abm(max_agents=), or "
                "stop a "
                "branching process sooner, with until=."
            )
        if failure == layout.LOG_FULL:
            return (
                f"There were more than {self.capacity[1]:,} infections to log. Make room with ss.solvers.abm(max_log=)."
            )
        return explain_too_many() if failure == TOO_MANY_PEOPLE else BAD_RATE_MESSAGE
