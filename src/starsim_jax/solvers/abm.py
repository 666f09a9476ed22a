"""Agents: JAX works out the values by group and step, and one native call takes the whole run."""

from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool

from ..agents import layout
from ..agents.tables.capacity import MOST_CASES, agents_needed, log_rows_needed
from ..agents.tables.plan_tables import Tables, tables_for
from ..agents.tables.table_writer import Settings
from ..backend.arrays import Value
from ..errors import CapabilityError, checked_options, unknown, whole_number
from ..model.timeline import Accuracy
from ..options import require_memory
from ..program.dynamics import state_counts
from ..program.nodes import Environment
from ..program.program import Program
from ..program.shapes import Key, StepNumber
from ..program.time_leaves import at_time
from .base import Advanced, Solver, Start, with_fields
from .kernel_calls.agent_calls import (
    AgentEngine,
    AgentState,
    advance_agents,
    call_agents,
    plan_of,
    scale_of,
    state_before_agents,
)
from .status import Status
from .stochastic.held_values import middles
from .stochastic.whole_start import whole_sizes

LAWS = ("independent", "single")


@dataclass(frozen=True, init=False)
class abm(Solver):
    """The agent-based solver, in continuous time or in whole steps.

    Args:
        step: Under 'midstep', each event has its exact time within its step. 'events' is the same, but refuses
            `transmission` and `infection`. Under 'wholestep', every draw reads the state at the step's start.
        transmission: For what is drawn once a step on a static network, 'push' goes through the ties of the
            infectious, 'pull' through those of the susceptible, and 'auto' chooses. All give the same run.
        kappa: 'auto' pushes while the ties of the infectious are at most this many times those of the susceptible.
        infection: The law for several infectious contacts. Under 'independent', each tie transmits by itself.
            'single' is epiworld's, which is drawn once a step, and in which at most one does.
        max_agents: The capacity for everyone who ever lives. By default it is estimated, and `sim.run()` and
            `ss.parallel` enlarge it if need be.
        max_log: The capacity of the infection log, likewise.

    Examples:
        >>> solver = ss.solvers.abm(step="wholestep", transmission="push")
        >>> sim = ss.Sim(ss.SIR(beta=0.03), ss.StaticNet(n_contacts=10), n_agents=1000, solver=solver).run()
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
    # The agents, the rows of the log, and a factor on the space for partnerships and waiting deliveries.
    capacity: tuple[int, int, int] = field(repr=False)
    # Whether Python starts its runs, and lends them memory.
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

    @property
    def accuracy(self) -> Accuracy:
        return "written" if self.step == "wholestep" else "contract"

    def resolve(self, program: Program, start: Start) -> "abm":
        plan = plan_of(program)
        if "events" in plan.steps and self.infection == "single":
            raise CapabilityError(
                "A module that is taken by events cannot follow infection='single', which is a law for steps."
            )
        if self.max_agents and self.max_agents < plan.agents:
            raise ValueError(f"max_agents is {self.max_agents:,}, but the sim starts with {plan.agents:,} agents.")
        agents = self.max_agents or agents_needed(program, start)
        return with_capacity(self, program, agents, (self.max_log or log_rows_needed(program, agents)) * plan.has_log)

    def hosted(self) -> Self:
        return with_fields(self, is_hosted=True)

    def tables(self, program: Program) -> Tables:
        return tables_for(
            program, Settings(*self.capacity, self.infection == "single", self.step != "wholestep", self.transmission)
        )

    def adjusted(self, program: Program, env: Environment) -> Environment:
        sizes = whole_sizes(program, env, scale_of(program, dict(env)))
        return env | {node: value for node, value in sizes.items() if node.shape}

    def init(self, program: Program, env: Environment, key: Key) -> AgentState:
        state, plan = state_before_agents(program, env, key), plan_of(program)
        if self.tables(program).holds_counts and program.timeline.inner > 1:
            state = state._replace(growth=tuple(map(jnp.zeros_like, state.counts)))
        if not self.is_hosted and (plan.censuses or any(pulse.is_opening for pulse in program.pulses)):
            # The start is then known only once the agents are made.
            return self.settle(program, env, resumable(self, program, state), 0, layout.SEEDED)[0]
        # The log needs the agents' states at the stop.
        must_last = self.tables(program).holds_counts or plan.has_log
        return resumable(self, program, state) if must_last and not self.is_hosted else state

    def settle(
        self, program: Program, env: Environment, state: AgentState, step: StepNumber, stage: Value
    ) -> tuple[AgentState, Value]:
        """The state once the agents have reached a stage and obeyed any orders, with no step taken; and any failure."""
        now = env | at_time(program, dict(env), middles(program, step, 1)[0]) | state_counts(program, state.counts)
        after, _, failure = call_agents(self._engine(program), now, {}, state, step, 1, stage)
        return after._replace(modes=state.modes), failure

    def advance(
        self, program: Program, env: Environment, state: AgentState, first: StepNumber, steps: int, forward: bool
    ) -> Advanced:
        return advance_agents(self._engine(program), env, state, first, steps)

    def _engine(self, program: Program) -> AgentEngine:
        return AgentEngine(program, self.tables(program), self.capacity[1], self.kappa)


def with_capacity(solver: abm, program: Program, agents: int, log_rows: int, spare: int | None = None) -> abm:
    """The solver with this capacity. Raises if a run would not fit in memory."""
    solver = with_fields(solver, capacity=(agents, log_rows, spare or solver.capacity[2]))
    what = f"A run of {agents:,} agents" + (f" with a log of {log_rows:,} infections" if log_rows else "")
    # The first figure is the least that an agent takes, so that a vast number is refused before any table is made.
    require_memory(2 * agents, what, "Use fewer, with n_agents=")
    require_memory(working_numbers(solver, program), what, "Use fewer, with n_agents=")
    return solver


# Only agents hold more than their counts. So that callers need not ask, the functions below take any solver.


def enlarged(solver: Solver, program: Program, status: int) -> abm | None:
    """The solver with more capacity, if that would mend this status. The run is otherwise the same."""
    if not isinstance(solver, abm):
        return None
    agents, log_rows, spare = solver.capacity
    if status == Status.CROWDED:
        return with_capacity(solver, program, agents, log_rows, 4 * spare)
    if program.is_branching:
        # Every agent is a case, with a row in the log.
        is_full = status in (Status.TOO_MANY_AGENTS, Status.LOG_FULL) and not (solver.max_agents or solver.max_log)
        return with_capacity(solver, program, 8 * agents, 8 * agents) if is_full and agents < MOST_CASES else None
    if status == Status.TOO_MANY_AGENTS and not solver.max_agents:
        return with_capacity(solver, program, 2 * agents, log_rows)
    if status == Status.LOG_FULL and not solver.max_log:
        return with_capacity(solver, program, agents, 4 * log_rows)
    return None


def working_numbers(solver: Solver, program: Program) -> int:
    """About how many numbers a run holds besides its results."""
    if not isinstance(solver, abm):
        return 0
    tables = solver.tables(program)
    return tables.kept_words + tables.scratch_words + solver.capacity[1] * len(layout.LOG) // 2


def resumable(solver: Solver, program: Program, state: Any) -> Any:
    """The state from `init`, with memory for its agents to last from one call of `advance` to the next."""
    if not isinstance(solver, abm) or state.kept.size:
        return state
    kept = jnp.zeros(2 * solver.tables(program).kept_words, jnp.int32)
    return state._replace(kept=kept, log=jnp.full((solver.capacity[1], len(layout.LOG)), -1, jnp.int32))


def agent_records(solver: Solver, program: Program, state: Any) -> dict[str, Array]:
    """What agents have recorded so far, besides their series: the infection log, and the like."""
    if not isinstance(solver, abm):
        return {}
    timeline, log = program.timeline, state.log
    if timeline.inner > 1 and solver.capacity[1]:
        column = layout.LOG.index("step")
        steps = jnp.where(log[:, column] < 0, -1, timeline.declared_step(log[:, column]))
        log = jnp.asarray(log).at[:, column].set(steps)
    found = {"modes": state.modes[timeline.unrecorded :: timeline.inner]}
    if solver.capacity[1]:
        found["infection_log"] = log
    # Memory that Python has lent is only an address here, until Python gives its words.
    if solver.capacity[1] and state.kept.size > layout.LENT:
        found["unfinished"] = _unfinished(solver.tables(program), program, state, solver.capacity[0])
    return found


def _unfinished(tables: Tables, program: Program, state: AgentState, agents: int) -> Bool[Array, " infections"]:
    """For each row of the log, whether its agent is now in a state from which it may infect others."""
    diseases, targets = (state.log[:, layout.LOG.index(name)] for name in ("disease", "target"))
    found = jnp.zeros(len(targets), bool)
    for index, disease in enumerate(program.diseases):
        spreading = _may_infect(program, index)
        if blocks := [code for code, block in enumerate(disease.blocks) if block.state in spreading]:
            words = state.kept[2 * tables.offsets["codes", index] :][: -(-agents // 4)]
            codes = lax.bitcast_convert_type(words, jnp.uint8).ravel()[targets]
            found |= (diseases == index) & jnp.isin(codes, np.array(blocks))
    return found


def _may_infect(program: Program, index: int) -> set[int]:
    """A disease's infectious states, and the infected ones that lead to them."""
    disease = program.diseases[index]
    moves = [x for x in program.flows if x.disease_index == index and x.source in disease.infected]
    states = set(disease.infectious)
    while earlier := {x.state for x in moves if x.dest in states} - states:
        states |= earlier
    return states
