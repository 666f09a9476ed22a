"""Flows that act on people whatever their disease: births, deaths, transfers, aging, migration and waning."""

from dataclasses import replace

import numpy as np

from ...model.demography import Demography, birth, death, transfer
from ...model.schedules import has_rounds
from ...model.units import Unit, time_power
from ...program.leaves import flow_node
from ...program.nodes import ONE, Node, static
from ...program.program import EVERYONE, Flow
from ...program.reproduction.time_by_age import AGING
from ..expressions.compiler import Compiler
from ..expressions.condition_nodes import holding
from ..expressions.modifier_nodes import modified
from ..expressions.schedule_nodes import while_on
from ..features import places, pregnancy, vaccines
from ..survey.slots import Slot
from ..transitions.destinations import Key, Levels, is_moved, levels_after, one_up
from ..transitions.flows import FlowBuilder


def _shift(compiler: Compiler, rate: Node, levels: Levels, name: str) -> Flow:
    return Flow(compiler.disease_index, EVERYONE, EVERYONE, rate, shift=tuple(levels.items()), name=name)


def _add_demography(flows: FlowBuilder, event: Demography, slot: Slot, key: Key) -> None:
    context, groups, name = flows.context, flows.context.groups, ".".join(key)
    moved = set(map(groups.axis, event.moves)) if isinstance(event, transfer) else set()
    diseases = [i for i, axes in enumerate(groups.axes) if moved <= set(axes)]
    if not diseases or key[0] not in ("", *(context.scenario.diseases[i].name for i in diseases)):
        raise ValueError(f"{key[1]} moves people along a dimension that its disease does not have.")

    def make(compiler: Compiler) -> Flow:
        who = compiler.at(slot.owner, "who").who()
        rate = (
            modified(compiler, event, compiler.given(), Unit("rate", context.timeline.unit))
            * who
            * while_on(compiler, event.when)
        )
        if event in context.survey.modified:
            context.require_not_negative(rate, slot)
        if isinstance(event, death):
            return Flow(compiler.disease_index, EVERYONE, None, rate * pregnancy.is_born(compiler), name=name)
        if isinstance(event, birth):
            if has_rounds(event.when):
                _require_plain_number(compiler)
                rate *= static(1 / context.timeline.dt)
            if not event.is_total:
                rate = (rate * pregnancy.is_born(compiler) * context.population(compiler.disease_index)).sum(
                    groups.within_place
                )
            return Flow(
                compiler.disease_index,
                None,
                0,
                flows.spread(compiler.disease_index, rate, ONE, is_birth=True),
                name=name,
            )
        assert isinstance(event, transfer)
        levels = levels_after(compiler, event.moves)
        for axis, after in levels.items():
            rate *= is_moved(context, {axis: after}) * holding(compiler, axis)
        return _shift(compiler, rate, levels, name)

    flows.add_common(slot, diseases, make, key, event)


def _require_plain_number(compiler: Compiler) -> None:
    if compiler.expr is not None and time_power(compiler.expr):
        raise ValueError(f"The {compiler.slot} is a number of people in each round, so it has no unit.")


def _add_aging(flows: FlowBuilder) -> None:
    """People leave each age group at the rate that keeps them in it for its width, on average.

    Agents have their own ages instead, `with_cohorts` gives compartments theirs, and `time_by_age` does so for R0.
    """
    context, groups = flows.context, flows.context.groups
    axis = groups.axis("age")
    if not groups.dimensions[axis].is_age:
        raise ValueError("aging= needs age groups given by their lower bounds in years: age=[0, 15, 65].")
    if not (context.scenario.cohorts or context.scenario.as_agents) and len(groups.dimensions[axis]) > 1:
        context.remarks.approximate(
            "aging=True moves people up at one over their group's width, whatever their age; "
            'with aging="cohorts" they leave when they reach its upper age'
        )
    rate = groups.along(axis, 1 / (np.diff([*groups.dimensions[axis].levels, np.inf]) * context.timeline.year))
    for disease_index in (disease_index for disease_index, axes in enumerate(groups.axes) if axis in axes):
        shift = tuple(one_up(context, axis).items())
        flows.add(Flow(disease_index, EVERYONE, EVERYONE, rate, shift=shift, name=AGING, is_common=True))


def share_population(flows: FlowBuilder) -> None:
    """The diseases are in the same people, so whoever one adds or removes, the others gain or lose too."""
    context, groups, diseases = flows.context, flows.context.groups, flows.context.scenario.diseases
    for index, flow in list(enumerate(flows.flows)):
        if None not in (flow.source, flow.dest) or not diseases[flow.disease_index].states[flow.state].people:
            continue
        own_axes = sorted(set(groups.axes[flow.disease_index]) - set(groups.shared))
        amount, name = (
            flow_node(index, context.shape(flow.disease_index)).sum(own_axes),
            diseases[flow.disease_index].name,
        )
        together = groups.needs.joint if flow.disease_index in groups.needs.joint else {flow.disease_index}
        for other in (other for other in range(len(diseases)) if other not in together):
            copy = Flow(other, EVERYONE, None, amount.share_of(context.population(flow.disease_index).sum(own_axes)))
            if flow.source is None:
                copy = Flow(other, None, 0, flows.spread(other, amount, ONE, index in flows.births))
            flows.add(replace(copy, name=f"{name}.{flow.name}", is_common=True))
            # Two diseases are left apart only where that is exact or allowed: see `shared_people.py`.
            if not (diseases[flow.disease_index].is_disease and diseases[other].is_disease):
                context.remarks.approximate(
                    f"the diseases share one population but are not tracked jointly, so the people that {name} adds "
                    "or removes enter the others' first state, or leave their states in proportion"
                )


def add_common_flows(flows: FlowBuilder) -> list[tuple[birth, Slot, Key]]:
    """Returns the births that follow an event, which wait until every event has its flows."""
    scenario, after_events = flows.context.scenario, []
    members = [
        (x, Slot(y.name, name, "rate"), (y.name, name)) for y in scenario.diseases for name, x in y.events.items()
    ]
    for event, slot, key in (*members, *((x, Slot(x.name, "", "rate"), ("", x.name)) for x in scenario.demography)):
        if isinstance(event, birth) and event.cause is not None:
            after_events.append((event, slot, key))
        elif isinstance(event, Demography):
            _add_demography(flows, event, slot, key)
    if scenario.aging:
        _add_aging(flows)
    places.add_migration(flows)
    for slot, diseases, make in vaccines.waning_flows(flows.context):
        flows.add_common(slot, diseases, make)
    return after_events
