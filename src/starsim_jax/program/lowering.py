"""From a scenario to its program and values."""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Value
from ..errors import CapabilityError
from ..model.demography import Demography, birth
from ..model.expressions import Expr, Function
from ..model.parameters import Par
from ..model.scenario import Scenario
from ..model.strains import STRAIN
from ..model.transitions import State, require_rate
from ..model.units import time_power
from ..settings import require_memory
from .building.births import add_births, litter_of
from .building.deliveries import add_pulses, add_registers
from .building.ends import Key
from .building.flows import FlowBuilder
from .building.initial import Start, starts
from .building.joint import tracked_jointly
from .building.population import add_aging, add_demography, add_migration, add_waning, share_population
from .building.readouts import ReadoutBuilder
from .building.scripts import opening_pulse, transmission_pulses
from .building.unused import refuse_idle_modifiers, refuse_stray_noise, refuse_unread_values, refuse_unused
from .building.watching import switches_of, until_of
from .checks import check_declared_values
from .compiling.compiler import Compiler
from .compiling.context import TINY, Context
from .compiling.functions import directions, expand_functions
from .compiling.sizes import read_weights
from .compiling.views import arguments_of
from .nodes import Node, Varies, walk
from .notes import Remarks
from .own import is_personal
from .planning.planner import plan_agents
from .program import EVERYONE, Block, Cases, Course, Parameter, Program, nodes_in, resolve_parameter, scale_node
from .survey.additions import MissingError, Needs
from .survey.infection import Infection, find_infection
from .survey.slots import Slot, transitions_of
from .unrolling import for_reproduction, without_conveyors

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
    joint: tuple[int, ...]
    context: Context

    @property
    def python_parts(self) -> list[str]:
        """What Python must do between steps."""
        context, scenario = self.context, self.scenario
        parts = [f"the module {module.name}" for module in scenario.code]
        parts += [f"the function in the {each.slot}" for each in context.supplies if each.function]
        parts += [f"frac= of {scenario.names[each]}" for modifiers in context.by_tie.values() for each in modifiers]
        parts += [f"net_beta() of {x.name}" for x in scenario.networks if getattr(x, "has_own_beta", False)]
        return list(dict.fromkeys(parts))

    @property
    def values(self) -> dict[str, Value]:
        return {name: par.value for name, par in self.parameters.items()}


def lower(scenario: Scenario) -> Lowered:
    steps = scenario.timeline.with_burn_in(scenario.burn_in).steps
    require_memory(10 * steps, f"A run of {steps:,} steps", "Use a larger dt or an earlier stop")
    needs = Needs()
    while True:
        try:
            return _lower(Context(scenario, needs))
        except MissingError as missing:
            if (needs | missing.needs) == needs:
                raise ValueError("A value differs by a dimension that only another disease has.") from None
            needs |= missing.needs


def _lower(context: Context) -> Lowered:
    scenario = context.scenario
    read_weights(context)
    _read_population(context)
    _read_functions_and_graphs(context)
    refuse_unused(context)
    program = _program(context)
    for name in scenario.overrides:
        resolve_parameter(name, context.parameters)
    refuse_unread_values(context, program)
    refuse_stray_noise(program)
    refuse_idle_modifiers(context, program)
    program = _interned(_with_inner(context, program))
    _refuse_too_large(program.stepped)
    check_declared_values(program.stepped, context.known())
    return Lowered(
        scenario,
        program,
        context.parameters,
        tuple(context.constants.values()),
        context.names,
        context.slots,
        context.infections,
        context.stages,
        context.remarks,
        tuple(sorted(context.groups.needs.joint)),
        context,
    )


def _program(context: Context) -> Program:
    scenario, flows = context.scenario, FlowBuilder(context)
    for course, disease in enumerate(scenario.diseases):
        for name, transition in transitions_of(disease).items():
            ends = (end for end in (transition.source, *transition.dests) if isinstance(end, State))
            flows.declare((disease.name, name), course, ends)
    blocks = [flows.add_disease(course) for course in range(len(scenario.diseases))]
    begun = starts(context)
    if not scenario.as_agents and not scenario.branching:
        share_population(flows)
    after_events = _add_common_flows(flows)
    openings = [opening_pulse(flows, course, start.chances) for course, start in enumerate(begun) if start.chances]
    # transmit() gives numbers for the groups as they stand, so it goes before any delivery moves people.
    deliveries = add_pulses(flows)
    pulses, registers = (*openings, *transmission_pulses(flows), *deliveries), add_registers(flows)
    births = [add_births(flows, *each) for each in after_events]
    courses = tuple(_course(flows, index, *each) for index, each in enumerate(zip(blocks, begun, strict=True)))
    readouts = _readouts(flows)
    switches, until = switches_of(readouts), until_of(readouts, courses)
    updates = tuple(_update(context, slot) for slot in context.slots if slot.role == "update")
    litters = () if scenario.as_agents else tuple(litter_of(readouts, flows, each) for each in births)
    plan = plan_agents(flows, courses, readouts, births) if scenario.as_agents else None
    return Program(
        context.timeline,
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
        len(context.groups.added),
        pulses,
        registers,
        switches,
        until,
        tuple(_cases(context, index) for index in sorted({flow.course for flow in flows.flows if flow.infects})),
        scenario.branching,
        litters,
        updates,
        _hiding_R0(context, bool(updates)),
    )


def _update(context: Context, slot: Slot) -> tuple[int, int, Node]:
    course = [disease.name for disease in context.scenario.diseases].index(slot.module)
    compiler = Compiler(context, course, slot)
    value, groups = compiler.given(), context.groups
    if is_personal(value) or any(size > 1 and axis not in groups.places for axis, size in enumerate(value.shape)):
        raise ValueError(f"{slot.owner} is not people, so ss.update can give it only a value for each place.")
    state = compiler.disease.states.index(compiler.disease.state(slot.owner, "ss.update"))
    return course, state, value * context.first_group(axis for axis in groups.axes[course] if axis not in groups.places)


def _hiding_R0(context: Context, has_updates: bool) -> str:
    if has_updates:
        return "ss.update sets a count"
    is_scripted = context.by_tie or any(each.node.op != "own" or not each.function for each in context.supplies)
    return "Python gives some rates as the run goes" if is_scripted else ""


def _with_inner(context: Context, program: Program) -> Program:
    if context.groups.needs.joint and context.scenario.branching:
        raise CapabilityError("A branching process cannot track diseases jointly. Run each alone.")
    declared = for_reproduction(program) if program.has_conveyors else program
    if program.agents is not None and program.has_conveyors:
        program = without_conveyors(program, keeping_tallied=True)
    stepped = tracked_jointly(program, context.groups) if context.groups.needs.joint else program
    if declared == stepped and not context.timeline.unrecorded:
        return program
    return replace(declared, timeline=context.scenario.timeline, inner=stepped)


@functools.lru_cache(maxsize=256)
def _interned(program: Program) -> Program:
    """The first of equal programs, which `jit` then recognises by identity."""
    return program


def _read_functions_and_graphs(context: Context) -> None:
    diseases = context.scenario.diseases
    courses = {disease.name: index for index, disease in enumerate(diseases)}
    groups, homes = context.groups, {x.module: x.courses[0] for x in context.groups.services} | courses
    for slot, expr in context.slots.items():
        if any(isinstance(part, Function) and "uids" in arguments_of(part.function, slot) for part in expr.walk()):
            instead = "write it for groups, with sim.people.<dimension>"
            context.require_agents(f"function: {slot}", f"the function in the {slot} takes uids", instead)
    for slot, expr in context.slots.items():
        context.slots[slot] = expand_functions(Compiler(context, homes.get(slot.module, 0), slot), expr)
        # A function's unit is known only now.
        if slot.role in ("rate", "n_contacts"):
            require_rate(context.slots[slot], f"The {slot}")
        elif slot.role in ("dur", "delay", "result_delay") and time_power(context.slots[slot]) < 0:
            raise ValueError(f"The {slot} has a rate where a duration belongs. Give 1 / rate.")
    compilers = [Compiler(context, index, Slot(name, "", "rate")) for name, index in courses.items()]
    deliveries = context.scenario.deliveries
    context.infections = tuple(
        find_infection(disease, context.slots, deliveries, functools.partial(directions, compiler))
        for disease, compiler in zip(diseases, compilers, strict=True)
    )
    for index, (disease, infection) in enumerate(zip(diseases, context.infections, strict=True)):
        if (
            disease.strains
            and (disease.people != disease.states or not infection.transitions)
            and not disease.has_members
        ):
            raise CapabilityError(
                f"Strains that share their states need an infection from people, which {disease.name} lacks."
            )
        if (STRAIN, index) in groups.added:
            groups.tied[groups.added[STRAIN, index]] = index, frozenset(disease.people) - infection.naive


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


def _course(flows: FlowBuilder, index: int, blocks: tuple[Block, ...], start: Start) -> Course:
    context, disease, infection = flows.context, flows.context.scenario.diseases[index], flows.context.infections[index]
    compiler = Compiler(context, index, Slot(disease.name, "", "R0"))
    R0 = compiler.given() if compiler.expr else None
    if R0 is not None and (R0.shape or R0.varies > Varies.NEVER):
        raise ValueError(f"R0= of {disease.name} must be one number. Put what varies in the rate of infection.")
    if R0 is not None:
        problem = f"R0= of {disease.name} needs transmission scaled by {{}}: the disease has no R0 to set."
        context.require(scale_node(index), problem)
    onward = {name: each.source for name, each in transitions_of(disease).items() if each.is_instant}
    infected = frozenset(map(disease.states.index, infection.infected - set(onward.values())))
    things = frozenset(range(len(disease.people), len(disease.states)))
    new_cases = {
        i
        for i, x in enumerate(flows.flows)
        if x.course == index and x.dest in infected - things and x.source not in infected and x.source != EVERYONE
    }
    keys = [
        key for key, node in flows.counted.items() if any(x.op == "flow" and x.data in new_cases for x in walk([node]))
    ]
    return Course(
        disease.name,
        tuple(state.name for state in disease.states),
        context.shape(index),
        context.groups.axes[index],
        blocks,
        infected,
        frozenset(map(disease.states.index, infection.infectious)),
        start.sizes,
        start.counts,
        context.sizes(index),
        R0,
        tuple(key for key in keys if key[1] not in onward),
        things,
        frozenset(map(disease.states.index, context.tallied(index))),
        disease.family,
        disease.is_disease,
        frozenset(map(disease.states.index, disease.midway)),
    )


def _cases(context: Context, course: int) -> Cases:
    infected = [
        state for state in context.scenario.diseases[course].people if state in context.infections[course].infected
    ]
    carriers = (x for x in walk([context.counts(course, infected, is_carrier=True)]) if x.op == "carrier")
    alike = [axis for key, axis in context.groups.added.items() if key != (STRAIN, course)]
    return Cases(context.counts(course, infected).sum(alike), tuple(carriers))


def _add_common_flows(flows: FlowBuilder) -> list[tuple[birth, Slot, Key]]:
    """Returns the births that follow an event, which wait until every event has its flows."""
    scenario, after_events = flows.context.scenario, []
    members = [
        (x, Slot(y.name, name, "rate"), (y.name, name)) for y in scenario.diseases for name, x in y.events.items()
    ]
    for event, slot, key in (*members, *((x, Slot(x.name, "", "rate"), ("", x.name)) for x in scenario.demography)):
        if isinstance(event, birth) and event.cause is not None:
            after_events.append((event, slot, key))
        elif isinstance(event, Demography):
            add_demography(flows, event, slot, key)
    if scenario.aging:
        add_aging(flows)
    add_migration(flows)
    add_waning(flows)
    return after_events


def _readouts(flows: FlowBuilder) -> ReadoutBuilder:
    context, diseases, readouts = flows.context, flows.context.scenario.diseases, ReadoutBuilder(flows)
    compilers = [Compiler(context, i, Slot(disease.name, "", "")) for i, disease in enumerate(diseases)]
    for compiler in compilers:
        readouts.add_states(compiler.course)
    declared = [(disease.name, name) for disease in diseases for name in disease.events]
    for key in dict.fromkeys([*declared, *flows.counted_in]):
        readouts.add_event(key, flows.counted_in[key][0])
    for compiler, disease in zip(compilers, diseases, strict=True):
        for name in disease.outcomes:
            readouts.add_outcome(compiler, name)
    for slot, expr in context.slots.items():
        if slot.role == "value":
            course = next(compiler.course for compiler in compilers if compiler.slot.module == slot.module)
            readouts.add_derived(Compiler(context, course, slot), expr)
    for compiler in compilers:
        readouts.add_walks(compiler)
    for family in dict.fromkeys(disease.family for disease in diseases if disease.strain is not None):
        readouts.add_family(family, [i for i, disease in enumerate(diseases) if disease.family == family])
    return readouts


def _refuse_too_large(program: Program) -> None:
    counts = sum(course.compartments * math.prod(course.shape) for course in program.courses)
    require_memory(_WORKING_COPIES * counts, f"A model of {counts:,} compartments", "Use fewer groups or stages")
    series = [node for node in walk(nodes_in(program.readouts)) if node.op in ("count", "outcome")]
    per_step = sum(math.prod(node.shape) for node in (*series, *program.counters))
    what = f"A run of {program.timeline.steps:,} steps with {per_step:,} results in each"
    # The solver's outputs and the results made from them are held together.
    require_memory(2 * per_step * program.timeline.steps, what, "Use a larger dt, an earlier stop or fewer groups")
