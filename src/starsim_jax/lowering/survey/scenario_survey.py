"""The survey of a scenario: all that can be read from its declarations alone."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from ...model.expressions import Expr
from ...model.histories import attr
from ...model.modifiers import modify
from ...model.parameters import Par
from ...model.scenario import Scenario
from ...model.transitions import Event, State, Transition, stay
from ...model.units import Unit
from ...program.notes import NeedsAgentsError
from .added_dimensions import resolve_deliveries
from .agent_reasons import plain_reasons
from .implied_units import implied_units
from .modifier_targets import modifiers_by_target
from .parameter_names import name_parameters
from .sim_groups import declared_population
from .slots import Slot, attributes_of, gather_slots


@dataclass(frozen=True, eq=False)
class Survey:
    """What a scenario declares. It is made once, however often lowering starts again, and nothing adds to it.

    Attributes:
        scenario: The scenario, in which each strain with a course of its own is a disease.
        slots: The expression in each slot, with a parameter for each inline number.
        names: The full name of each of those parameters.
        named: What each declared value became as its numbers were named.
        units: The unit that each bare parameter is in, from where it stands.
        attributes: The slot of each `ss.attr`'s start.
        modified: The modifiers of each parameter, event, network and (factor, disease) that has any.
        has_turnover: Whether anything but a register changes how many people a group has.
    """

    scenario: Scenario
    slots: Mapping[Slot, Expr]
    names: Mapping[Par, str]
    named: Mapping[Expr, Expr]
    units: Mapping[Par, Unit]
    attributes: Mapping[attr, Slot]
    modified: Mapping[Hashable, Sequence[modify]]
    has_turnover: bool


def survey_of(declared: Scenario) -> Survey:
    for reason in (each for each in plain_reasons(declared) if each.refusal and not declared.as_agents):
        raise NeedsAgentsError(reason)
    by_family, names, named = name_parameters(declared, gather_slots(declared, declared_population(declared)))
    members = tuple(member for disease in declared.diseases for member in disease.side_by_side())
    scenario = declared if members == declared.diseases else replace(declared, diseases=members)

    def copies(slot: Slot) -> list[Slot]:
        """Strains with courses of their own share their parameters."""
        return [slot._replace(module=x.name) for x in members if x.family == slot.module] or [slot]

    slots = {each: expr for slot, expr in by_family.items() for each in copies(slot)}
    return Survey(
        scenario,
        slots,
        names,
        named,
        implied_units(slots, scenario.timeline.unit),
        {each: copies(slot)[0] for each, slot in attributes_of(declared).items()},
        modifiers_by_target(scenario, slots, names),
        _has_turnover(scenario),
    )


def _has_turnover(scenario: Scenario) -> bool:
    return bool(
        scenario.aging
        or scenario.demography
        or scenario.branching
        or (scenario.as_agents and scenario.code)
        or resolve_deliveries(scenario)
        or any(each.kind == "migrate" for each in scenario.flows_between_places)
        or any(_is_open(event) for disease in scenario.diseases for event in disease.events.values())
    )


def _is_open(event: Event) -> bool:
    """Whether an event changes how many people a group has."""
    if not isinstance(event, Transition) or event.move or event.increment:
        return True
    ends = (event.source, *event.dests)
    is_of_people = any(isinstance(end, State) and end.people for end in ends)
    return is_of_people and any(not isinstance(end, State) and end is not stay for end in ends)
