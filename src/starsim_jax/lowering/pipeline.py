"""From a scenario to its program, its values and its static networks."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..backend.arrays import Value
from ..errors import CapabilityError, refuse, use_of_earlier_work
from ..model.expressions import Expr
from ..model.histories import attr
from ..model.modifiers import modify
from ..model.networks import StaticNet, Ties, reversed_ties
from ..model.parameters import Innovations, Par
from ..model.scenario import Scenario
from ..model.transitions import State
from ..options import require_memory
from ..program.held_steps import numbers_per_step, rows_held
from ..program.names import resolve_parameter
from ..program.nodes import Environment, Node
from ..program.notes import NeedsAgentsError, Remarks
from ..program.program import Check, Parameter, Program
from ..program.time_leaves import on_declared_points
from ..program.value_checks import check_declared_values
from .agent_plans.planner import plan_agents
from .context import Context
from .deliveries.at_events import deliver_at_events, with_deliveries_for_R0
from .deliveries.delivery_timing import hiding_Rt
from .deliveries.pulses import add_pulses
from .deliveries.triggers import switches_of, until_of
from .expressions.compiler import Compiler
from .features import branching, conveyors, places, pregnancy
from .features.scripted_modules import opening_pulse, transmission_pulses
from .features.strains import strain_totals
from .inner_step_choice import inner_steps_for
from .moved_dates import with_growth_checks
from .population.cohort_aging import with_cohorts
from .population.initial_conditions import starts
from .population.joint_diseases import tracked_jointly
from .population.shared_people import needs_of_one_population, remark_on_separate_people
from .population.vital_dynamics import add_common_flows, share_population
from .preparation import prepare
from .readouts.delayed_outcomes import add_outcome
from .readouts.derived_results import add_derived, add_walks
from .readouts.readout_builder import ReadoutBuilder
from .survey.added_dimensions import COHORT, MissingError, Needs
from .survey.infection_graph import Infection
from .survey.scenario_survey import Survey, survey_of
from .survey.sim_groups import SimGroups
from .survey.slots import HostCallback, Slot, transitions_of
from .transitions.disease_layouts import cases_of, layout_of, update_of
from .transitions.flows import FlowBuilder
from .unused_input import (
    refuse_cancelled_factors,
    refuse_idle_modifiers,
    refuse_stray_noise,
    refuse_undone_overrides,
    refuse_unread_values,
    refuse_unused,
)

# Copies of the counts that a solver holds within a step, its gradient's buffer included.
_WORKING_COPIES = 100


@dataclass(frozen=True, eq=False)
class Lowered:
    """A program, the values that it was declared with, and what is needed to describe, save, fit and script it.

    Attributes:
        survey: What the scenario declares.
        program: What solvers run.
        parameters: Each parameter by its full name, with any override.
        constants: The values of `program.constants`.
        names: The full name of each declared parameter.
        slots: The expression in each slot, with functions expanded.
        groups: The dimensions, and which of them each disease has.
        infections: Each disease's infected and infectious states.
        stages: The Erlang stages of each (disease, transition) with a dwell time; 0 for a conveyor.
        memoryless: The slots of the dwell times that are exponential.
        remarks: The notes, approximations and reasons for agents.
        dwell_limits: The checks that hold each dwell time to what its conveyor can follow.
        whole_delays: The fixed delays of drawn outcomes, whose declared lengths were made whole inner steps.
        attribute_columns: The agents' column for each `ss.attr` that is read.
        has_ages: Whether agents keep their ages.
        host_callbacks: The values that Python gives before each step.
        by_tie: The modifiers with a share for each tie, and when each is on, by (network, disease, transition).
        weighted_slots: The slots whose functions are pytrees of arrays, such as neural networks.
    """

    survey: Survey
    program: Program
    parameters: dict[str, Par]
    constants: tuple[Value, ...]
    names: dict[Par, str]
    slots: dict[Slot, Expr]
    groups: SimGroups
    infections: tuple[Infection, ...]
    stages: dict[tuple[str, str], int]
    memoryless: frozenset[Slot]
    remarks: Remarks
    dwell_limits: tuple[Check, ...]
    whole_delays: tuple[Node, ...]
    attribute_columns: Mapping[attr, Node]
    has_ages: bool
    host_callbacks: tuple[HostCallback, ...]
    by_tie: Mapping[tuple[str, str, str], Mapping[modify, Node]]
    weighted_slots: tuple[Slot, ...]
    _context: Context

    @property
    def scenario(self) -> Scenario:
        return self.survey.scenario

    @property
    def joint(self) -> tuple[int, ...]:
        """The diseases that are tracked jointly."""
        return tuple(sorted(self.groups.needs.joint))

    @property
    def python_parts(self) -> list[str]:
        """What Python must do between steps."""
        scenario = self.scenario
        parts = [f"the module {module.name}" for module in scenario.code]
        parts += [f"the function in the {each.slot}" for each in self.host_callbacks if each.function]
        parts += [f"frac= of {scenario.names[each]}" for modifiers in self.by_tie.values() for each in modifiers]
        parts += [f"net_beta() of {x.name}" for x in scenario.networks if x.has_own_beta]
        return list(dict.fromkeys(parts))

    @property
    def values(self) -> dict[str, Value]:
        return {name: par.value for name, par in self.parameters.items()}

    @property
    def spreads(self) -> dict[str, tuple[str, ...]]:
        """For each parameter of standard normal numbers, such as a walk's steps, the parameters that scale them."""
        return {
            name: tuple(dict.fromkeys(self.names[part] for part in par.spread.walk() if isinstance(part, Par)))
            for name, par in self.parameters.items()
            if isinstance(par, Innovations)
        }

    def env(self) -> Environment:
        """The declared parameters and constants, but for any that are traced."""
        return self._context.env()

    def number(self, node: Node, changes: Mapping[Node, Any] | None = None) -> np.ndarray | None:
        """A node's value at the start, or None if it depends on a tracer or on the counts."""
        return self._context.number(node, changes)

    def compiler(self, disease_index: int = 0) -> Compiler:
        """A compiler for the expressions that code evaluates during a run. It changes nothing here."""
        slot = Slot(self.scenario.diseases[disease_index].name, "", "value in code")
        return Compiler(self._context.fork(), disease_index, slot, reads_agents=True)

    def leaves_added_by(self, compiler: Compiler) -> Environment:
        """The constants and parameters that such a compiler has met, and that the program lacks."""
        context = compiler.context
        added = {node: np.asarray(x) for node, x in context.constants.items() if node not in self._context.constants}
        return added | {x: y for x, y in context.env().items() if x.op == "par" and x.data not in self.parameters}


def lower(scenario: Scenario) -> Lowered:
    steps = scenario.timeline.with_burn_in(scenario.burn_in).steps
    require_memory(10 * steps, f"A run of {steps:,} steps", "Use a larger dt or an earlier stop")
    survey = survey_of(scenario)
    lowered = _with_needs(survey, Needs())
    if needs := needs_of_one_population(lowered._context, lowered.program):
        try:
            return _with_needs(survey, needs)
        except (NeedsAgentsError, CapabilityError, MemoryError) as error:
            remark_on_separate_people(lowered._context, error)
    return lowered


def _with_needs(survey: Survey, needs: Needs) -> Lowered:
    inner = 1
    while True:
        try:
            context = Context(survey, needs, inner)
            prepare(context)
            refuse_unused(context)
            program = _program(context)
            if (wanted := inner_steps_for(context, program)) <= inner:
                return _lowered(context, with_growth_checks(context, program))
            inner = wanted
        except MissingError as missing:
            if (needs | missing.needs) == needs:
                raise ValueError("A value differs by a dimension that only another disease has.") from None
            needs |= missing.needs


def _lowered(context: Context, program: Program) -> Lowered:
    scenario = context.scenario
    for name in scenario.overrides:
        resolve_parameter(name, context.parameters)
    refuse_unread_values(context, program)
    refuse_stray_noise(program)
    refuse_idle_modifiers(context, program)
    refuse_cancelled_factors(context, program)
    program = _interned(_with_inner(context, program))
    _refuse_too_large(program.stepped)
    check_declared_values(program.stepped, context.env())
    refuse_undone_overrides(context, program)
    return Lowered(
        survey=context.survey,
        program=program,
        parameters=context.parameters,
        constants=tuple(context.constants.values()),
        names=context.names,
        slots=context.slots,
        groups=context.groups,
        infections=context.infections,
        stages=context.stages,
        memoryless=frozenset(context.memoryless),
        remarks=context.remarks,
        dwell_limits=tuple(context.inner.limits),
        whole_delays=tuple(context.inner.landed if context.inner.is_allowed else ()),
        attribute_columns=context.carried.attributes,
        has_ages=context.carried.age is not None,
        host_callbacks=tuple(context.host_callbacks),
        by_tie=context.by_tie,
        weighted_slots=tuple(dict.fromkeys(context.weighted_slots)),
        _context=context,
    )


def _program(context: Context) -> Program:
    scenario, flows = context.scenario, FlowBuilder(context)
    for disease_index, disease in enumerate(scenario.diseases):
        for name, transition in transitions_of(disease).items():
            ends = (end for end in (transition.source, *transition.dests) if isinstance(end, State))
            flows.declare((disease.name, name), disease_index, ends)
    blocks = [flows.add_disease(disease_index) for disease_index in range(len(scenario.diseases))]
    begun = starts(context)
    if not scenario.as_agents and not scenario.branching:
        share_population(flows)
    after_events = add_common_flows(flows)
    openings = [
        opening_pulse(flows, disease_index, start.chances) for disease_index, start in enumerate(begun) if start.chances
    ]
    # transmit() gives numbers for the groups as they stand, so it goes before any delivery moves people.
    deliveries = add_pulses(flows)
    once = on_declared_points(context.timeline)
    transmissions = (replace(x, limit=x.limit and x.limit * once) for x in transmission_pulses(flows))
    pulses, registers = (*openings, *transmissions, *deliveries), places.add_registers(flows)
    if scenario.branching:
        flows.flows = branching.without_depletion(context, flows.flows, [key[1] for _, _, key in after_events])
    births = [pregnancy.add_births(flows, *each) for each in after_events]
    diseases = tuple(layout_of(flows, index, *each) for index, each in enumerate(zip(blocks, begun, strict=True)))
    readouts = _readouts(flows)
    switches, until = switches_of(readouts), until_of(readouts, diseases)
    updates = tuple(update_of(context, slot) for slot in context.slots if slot.role == "update")
    childbirths = (
        () if scenario.as_agents else tuple(pregnancy.group_births(flows, each, readouts.reported) for each in births)
    )
    plan = plan_agents(flows, diseases, readouts, births) if scenario.as_agents else None
    program = Program(
        context.timeline,
        context.groups.dimensions,
        tuple(Parameter(name, np.shape(par.value), par.unit) for name, par in context.parameters.items()),
        tuple(context.constants),
        diseases,
        flows.finished(diseases),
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
        tuple(
            cases_of(context, index) for index in sorted({flow.disease_index for flow in flows.flows if flow.infects})
        ),
        scenario.branching,
        childbirths,
        updates,
        _hiding_R0(context, bool(updates)),
        hiding_Rt(context, deliveries),
    )
    return branching.with_cases_as_agents(program, context) if scenario.branching else program


def _hiding_R0(context: Context, has_updates: bool) -> str:
    if has_updates:
        return "ss.update sets a count"
    is_scripted = context.by_tie or any(each.node.op != "own" or not each.function for each in context.host_callbacks)
    return "Python gives some rates as the run goes" if is_scripted else ""


def _with_inner(context: Context, program: Program) -> Program:
    declared = conveyors.for_reproduction(program)
    stepped = tracked_jointly(program, context.groups) if context.groups.needs.joint else program
    stepped = conveyors.for_solvers(stepped)
    stepped = with_cohorts(stepped, context) if COHORT in context.groups.added else stepped
    declared, stepped = with_deliveries_for_R0(context, declared), deliver_at_events(context, stepped)
    if declared == stepped and context.timeline == context.scenario.timeline:
        return stepped
    return replace(declared, timeline=context.scenario.timeline, inner=stepped)


@functools.lru_cache(maxsize=256)
def _interned(program: Program) -> Program:
    """The first of equal programs, which `jit` then recognises by identity."""
    return program


def _readouts(flows: FlowBuilder) -> ReadoutBuilder:
    context, diseases, readouts = flows.context, flows.context.scenario.diseases, ReadoutBuilder(flows)
    compilers = [Compiler(context, i, Slot(disease.name, "", "")) for i, disease in enumerate(diseases)]
    for compiler in compilers:
        readouts.add_states(compiler.disease_index)
    declared = [(disease.name, name) for disease in diseases for name in disease.events]
    for key in dict.fromkeys([*declared, *flows.counted_in]):
        readouts.add_event(key, flows.counted_in[key][0])
    for compiler, disease in zip(compilers, diseases, strict=True):
        for name in disease.outcomes:
            add_outcome(readouts, compiler, name)
    for slot, expr in context.slots.items():
        if slot.role == "value":
            add_derived(readouts, Compiler(context, context.scenario.disease_index_of(slot.module), slot), expr)
    add_walks(readouts, compilers)
    strain_totals.add_totals(readouts)
    return readouts


def _refuse_too_large(program: Program) -> None:
    try:
        _require_memory_for(program)
    except MemoryError as error:
        # Opening a file makes no run, and its model may have been smaller when it was saved.
        if use_of_earlier_work() != "opened":
            raise
        refuse(error)


def _require_memory_for(program: Program) -> None:
    counts = program.compartments
    require_memory(_WORKING_COPIES * counts, f"A model of {counts:,} compartments", "Use fewer groups or stages")
    per_step, rows = numbers_per_step(program), rows_held(program)
    what = f"A run of {rows:,} steps with {per_step:,} results in each"
    step = "a larger dt, " * (program.timeline.inner == 1)
    # The solver's outputs and the results made from them are held together.
    require_memory(2 * per_step * rows, what, f"Use {step}an earlier stop or fewer groups")


def built_ties(lowered: Lowered, other_numbers: int, remarks: Remarks) -> tuple[Ties, ...]:
    """The lists of each static network, if the sim runs as agents. A run holds `other_numbers` besides."""
    scenario, plan = lowered.scenario, lowered.program.agents
    if plan is None:
        return ()
    networks = [network for network in scenario.networks if isinstance(network, StaticNet)]
    numbers = other_numbers + sum(network.numbers_held(plan.agents) for network in networks)
    require_memory(numbers, f"A run of {plan.agents:,} agents with their ties", "Use fewer agents or ties")
    built = tuple(network.ties(plan.agents, scenario.nodes.ids) for network in networks)
    is_counted = scenario.n_agents is None and any(
        x.edges and x.edges.size is None and not x.is_directed for x in networks
    )
    if (
        is_counted
        and (alone := np.count_nonzero(sum(np.diff(ties.starts) for ties in built) == 0)) > plan.agents // 100
    ):
        remarks.caution(
            f"{alone:,} of the ids from 0 to {plan.agents - 1:,} are in no tie, and are taken as agents without any; "
            "if the ids are labels, give labels=True"
        )
    turned = [networks[x.ties] for x in plan.routes if x.outward is not None]
    return built + tuple(reversed_ties(network.ties(plan.agents, scenario.nodes.ids)) for network in turned)
