"""What is said of a solver in words: its approximations, how it is called, and why a run failed."""

import jax.numpy as jnp

from ..options import options
from ..program.nodes import Environment, Varies, evaluate
from ..program.notes import Plan, Remarks
from ..program.program import Program
from .abm import abm
from .base import Solver, Start
from .between_steps.continuous_counts import MOST_TURNOVER
from .binomial import binomial
from .gillespie import gillespie, is_by_slots, weighs_by_counts
from .integrators.tsit5 import MOST_ATTEMPTS
from .kernel_calls.agent_calls import plan_of
from .kernel_calls.gillespie_tables import assemble
from .ode import ode
from .status import Status, failed_formula, renumbered
from .stochastic.adaptive_leaps import MOST_LEAPS
from .stochastic.held_values import QUARTERS, jumps_within, parts_of_step, varies_smoothly
from .stochastic.large_steps import FAST_GROWTH, SMALL_CHANGE, remark_on_large_steps
from .stochastic.random_solver import Stochastic
from .stochastic.whole_start import remark_on_seeds
from .tau import tau

_SWITCHING = (
    " A function that switches on a count may also be switching without end, as its own effect takes the count back. "
    "Branch with Python's if, which the default integrator follows, or declare it as "
    "ss.modify(..., when=ss.trigger(...))."
)


def add_notes(solver: Solver, program: Program, start: Start, remarks: Remarks) -> None:
    """Add to `remarks` what the solver approximates or is poor at, in this program."""
    if isinstance(solver, Stochastic) and (env := start()) is not None:
        remark_on_seeds(program, env, remarks, 1.0, "people")
    match solver:
        case ode():
            for node in program.nodes("noise"):
                remarks.approximate(
                    f"the noise in the {node.data} is replaced by its mean, 1; a stochastic solver draws it"
                )
        case binomial(substeps=int(substeps)):
            if jumps_within(program, program.rates, substeps):
                remarks.approximate("a value changes between time points, and is read at the middle of each substep")
            if (env := start()) is not None:
                remark_on_large_steps(program, env, substeps, SMALL_CHANGE, remarks)
        case gillespie():
            _note_held_values(program, remarks)
        case abm():
            _note_agents(solver, program, start(), remarks)


def _note_held_values(program: Program, remarks: Remarks) -> None:
    parts = parts_of_step(program.timeline)
    length = f"{program.timeline.dt / parts:g} {program.timeline.unit}s"
    part = f"{'a quarter' if parts == QUARTERS else f'1/{parts}'} of a step ({length})"
    if program.has_continuous_counts:
        remarks.approximate(f"people see the states that are not people held for {part}, at its middle")
    if varies_smoothly(program.movers):
        remarks.approximate(f"values that vary in time are held for {part}, at its middle")
    held = [x.node for each in assemble(program) for x in each.coefficients if x.node.op != "amount"]
    if any(node.varies == Varies.WITH_COUNTS for node in held) or weighs_by_counts(program):
        remarks.approximate(
            f"a function of the counts is held for {part}; in a rate, one that JAX can trace would be exact if "
            "it used only arithmetic, comparisons, exp, log, cos, tanh, minimum, maximum and where"
        )


def _note_agents(solver: abm, program: Program, env: Environment | None, remarks: Remarks) -> None:
    plan = plan_of(program)
    is_whole = solver.step == "wholestep" or "wholestep" in plan.steps
    if is_whole and jumps_within(program, program.rates):
        remarks.approximate("a value changes between time points, and is read at the middle of each step")
    if not is_whole and solver.infection != "single" and solver.transmission == "pull":
        remarks.caution("in continuous time the infectious push, so transmission= only acts under step='wholestep'")
    if not is_whole and solver.infection == "single":
        remarks.approximate("infection='single' is drawn once a step, so each generation is half a step too long")
    if env is None:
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


def opening_line(program: Program) -> str | None:
    """A line to print as a run starts, in place of R0."""
    return None if program.agents is None else f"Initializing sim with {program.agents.agents} agents"


def execution_plan(solver: Solver, program: Program) -> Plan:
    """What runs where, for `describe()`."""
    scan = "the whole run in one compiled scan"
    match solver:
        case binomial(substeps=1):
            return Plan(scan, "in whole steps")
        case binomial(substeps=substeps):
            return Plan(scan, f"with {substeps} substeps a step" if substeps else "with substeps that follow the rates")
        case tau():
            return Plan(scan, "with leaps that choose their own size")
        case gillespie():
            assemblies = assemble(program)
            places = "place by place" if all(each.place is not None for each in assemblies) else ""
            is_held = any(is_by_slots(program, each) for each in assemblies)
            return Plan(f"{'each part of a step' if is_held else 'the whole run'} in one native call", places)
        case abm():
            steps = zip(program.diseases, plan_of(program).steps, strict=True)
            by_events = ", ".join(disease.name for disease, step in steps if step == "events")
            detail = by_events and f"{by_events} by events"
            if solver.tables(program).holds_counts:
                return Plan("agents, a native call each step, for a function of the counts", detail)
            return Plan("agents, the whole run in one native call", detail)
    return Plan("the whole run in one compiled call")


def explain(status: int, solver: Solver, program: Program) -> str:
    """The message of a negative status: why a run was not `ok`, and what to try."""
    # A checkpoint, or the state of a fit, may hold an earlier number.
    status = int(renumbered(status, solver))
    if isinstance(solver, abm) and (formula := failed_formula(status)) is not None:
        return Status.BAD_FORMULA.message.format(formula=solver.tables(program).labels[formula])
    is_single = jnp.result_type(float) == jnp.float32
    in_double = "Check the rates of birth, stop a branching process with until="
    return Status(status).message.format(
        solver=solver,
        options=options,
        most_attempts=MOST_ATTEMPTS,
        most_leaps=MOST_LEAPS,
        most_turnover=MOST_TURNOVER,
        most_people="2^24" if is_single else "2^53",
        to_count_more="Set JAX_ENABLE_X64=1" if is_single else in_double,
        or_stiff=", or solver=ss.solvers.ode(integrator='stiff')" * (getattr(solver, "integrator", None) != "stiff"),
        switching=_SWITCHING * any(x.varies == Varies.WITH_COUNTS for x in program.nodes("call")),
    )
