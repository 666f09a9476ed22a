"""From a scenario to its program and values."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from ..arrays import Value
from ..model.demography import Demography, transfer
from ..model.expressions import Expr
from ..model.parameters import Par
from ..model.scenario import Scenario
from ..model.transitions import require_rate
from ..model.units import time_power
from ..settings import require_memory
from .checks import check_declared_values
from .compiler import Compiler
from .context import TINY, Context
from .flows import FlowBuilder
from .functions import directions, expand_functions
from .infection import Infection, find_infection
from .initial import initial_counts
from .nodes import Varies, walk
from .notes import Remarks
from .planning import plan_agents
from .program import Block, Course, Parameter, Program, nodes_in, resolve_parameter, scale_node
from .readouts import ReadoutBuilder
from .slots import Slot
from .unused import refuse_stray_noise, refuse_unread_values, refuse_unused

# Copies of the counts that a solver holds within a step, its gradient's buffer included.
_WORKING_COPIES = 100
# Unless n_agents= says otherwise, there is an agent for each person, up to this many.
MOST_DEFAULT_AGENTS = 1_000_000


@dataclass(frozen=True, eq=False)
class Lowered:
    """A program, the values that it was declared with, and what is needed to describe and fit it."""

    scenario: Scenario
    program: Program
    parameters: dict[str, Par]
    constants: tuple[Value, ...]
    names: dict[Par, str]
    slots: dict[Slot, Expr]
    infections: tuple[Infection, ...]
    stages: dict[tuple[str, str], int]
    remarks: Remarks

    @property
    def values(self) -> dict[str, Value]:
        return {name: par.value for name, par in self.parameters.items()}


def lower(scenario: Scenario) -> Lowered:
    steps = scenario.timeline.steps
    require_memory(10 * steps, f"A run of {steps:,} steps", "Use a larger dt or an earlier stop")
    context = Context(scenario)
    _read_population(context)
    infections = _read_functions_and_graphs(context)
    refuse_unused(context, infections)

    flows = FlowBuilder(context)
    courses = tuple(
        _course(context, index, infection, flows.add_disease(index, infection))
        for index, infection in enumerate(infections)
    )
    if not scenario.as_agents:
        flows.share_population()
    counted_in = _add_demography(context, flows)
    readouts = _readouts(context, flows, counted_in)
    plan = plan_agents(context, flows, infections, readouts.reports) if scenario.as_agents else None
    for name in scenario.overrides:
        resolve_parameter(name, context.parameters)

    program = _interned(
        Program(
            scenario.timeline,
            context.groups.dimensions,
            tuple(Parameter(name, np.shape(par.value), par.unit) for name, par in context.parameters.items()),
            tuple(context.constants),
            courses,
            tuple(flows.flows),
            tuple(readouts.counters),
            tuple(readouts.outcomes),
            tuple(readouts.readouts),
            tuple(context.checks.values()),
            plan,
        )
    )
    refuse_unread_values(context, program)
    refuse_stray_noise(program)
    _refuse_too_large(program)
    check_declared_values(program, context.known())
    constants = tuple(context.constants.values())
    return Lowered(
        scenario,
        program,
        context.parameters,
        constants,
        context.names,
        context.slots,
        infections,
        context.stages,
        context.remarks,
    )


@functools.lru_cache(maxsize=256)
def _interned(program: Program) -> Program:
    """The first of equal programs, which `jit` then recognises by identity."""
    return program


def _read_functions_and_graphs(context: Context) -> tuple[Infection, ...]:
    diseases = context.scenario.diseases
    courses = {disease.name: index for index, disease in enumerate(diseases)}
    for slot, expr in context.slots.items():
        context.slots[slot] = expand_functions(Compiler(context, courses.get(slot.module, 0), slot), expr)
        # A function's unit is known only now.
        if slot.role in ("rate", "n_contacts"):
            require_rate(context.slots[slot], f"The {slot}")
        elif slot.role in ("dur", "delay") and time_power(context.slots[slot]) < 0:
            raise ValueError(f"The {slot} has a rate where a duration belongs. Give 1 / rate.")
    compilers = [Compiler(context, index, Slot(name, "", "rate")) for name, index in courses.items()]
    return tuple(
        find_infection(disease, context.slots, functools.partial(directions, compiler))
        for disease, compiler in zip(diseases, compilers, strict=True)
    )


def _read_population(context: Context) -> None:
    compiler = Compiler(context, 0, Slot("", "", "total_pop"))
    assert compiler.expr is not None
    context.total_pop = compiler.array(compiler.expr)
    if context.total_pop.shape or context.total_pop.varies > Varies.NEVER:
        raise ValueError("total_pop must be one number. Give the sizes of groups in stratify=.")
    context.require(context.total_pop, "total_pop is {}. It must be a positive number.", low=TINY)
    context.agents = context.scenario.nodes.size or _default_agents(context)


def _default_agents(context: Context) -> int:
    people = context.number(context.total_pop)
    if people is None and context.scenario.as_agents:
        raise ValueError("The number of agents cannot follow a traced total_pop. Give n_agents=.")
    return 1 if people is None else max(round(min(float(np.nan_to_num(people)), MOST_DEFAULT_AGENTS)), 1)


def _course(context: Context, index: int, infection: Infection, blocks: tuple[Block, ...]) -> Course:
    disease = context.scenario.diseases[index]
    compiler = Compiler(context, index, Slot(disease.name, "", "R0"))
    R0 = compiler.given() if compiler.expr else None
    if R0 is not None and (R0.shape or R0.varies > Varies.NEVER):
        raise ValueError(f"R0= of {disease.name} must be one number. Put what varies in the rate of infection.")
    if R0 is not None:
        problem = f"R0= of {disease.name} needs transmission scaled by {{}}: the disease has no R0 to set."
        context.require(scale_node(index), problem)
    return Course(
        disease.name,
        tuple(state.name for state in disease.states),
        context.shape(index),
        context.groups.axes[index],
        blocks,
        frozenset(map(disease.states.index, infection.infected)),
        frozenset(map(disease.states.index, infection.infectious)),
        context.sizes(index),
        initial_counts(compiler, infection),
        R0,
    )


def _add_demography(context: Context, flows: FlowBuilder) -> dict[tuple[str, str], int]:
    """Returns, for every event of the sim, the disease in whose groups it is counted."""
    scenario, groups = context.scenario, context.groups
    counted_in = {}
    for course, disease in enumerate(scenario.diseases):
        for name, event in disease.events.items():
            counted_in[disease.name, name] = course
            if isinstance(event, Demography):
                flows.add_demography(event, Slot(disease.name, name, "rate"), (disease.name, name), course)
    for event in scenario.demography:
        name = event.name
        moved = set(map(groups.axis, event.moves)) if isinstance(event, transfer) else set()
        counted_in["", name] = next((i for i, axes in enumerate(groups.axes) if moved <= set(axes)), 0)
        flows.add_demography(event, Slot(name, "", "rate"), ("", name), counted_in["", name])
    if scenario.aging:
        flows.add_aging()
    return counted_in


def _readouts(context: Context, flows: FlowBuilder, counted_in: dict[tuple[str, str], int]) -> ReadoutBuilder:
    readouts = ReadoutBuilder(context, flows.counted)
    compilers = [
        Compiler(context, i, Slot(disease.name, "", "")) for i, disease in enumerate(context.scenario.diseases)
    ]
    for compiler in compilers:
        readouts.add_states(compiler.course)
    for key, course in counted_in.items():
        readouts.add_event(key, course)
    for compiler, disease in zip(compilers, context.scenario.diseases, strict=True):
        for name in disease.outcomes:
            readouts.add_outcome(compiler, name)
    for slot, expr in context.slots.items():
        if slot.role == "value":
            course = next(compiler.course for compiler in compilers if compiler.slot.module == slot.module)
            readouts.add_derived(Compiler(context, course, slot), expr)
    for compiler in compilers:
        readouts.add_walks(compiler)
    return readouts


def _refuse_too_large(program: Program) -> None:
    counts = sum(course.compartments * math.prod(course.shape) for course in program.courses)
    require_memory(_WORKING_COPIES * counts, f"A model of {counts:,} compartments", "Use fewer groups or stages")
    series = [node for node in walk(nodes_in(program.readouts)) if node.op in ("count", "outcome")]
    per_step = sum(math.prod(node.shape) for node in (*series, *program.counters))
    what = f"A run of {program.timeline.steps:,} steps with {per_step:,} results in each"
    # The solver's outputs and the results made from them are held together.
    require_memory(2 * per_step * program.timeline.steps, what, "Use a larger dt, an earlier stop or fewer groups")
