"""Every place in a scenario where the user gave a value."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ...model.deliveries import Assignment, Delivery, seed
from ...model.disease import DiseaseDeclaration, Shares
from ...model.expressions import Expr, as_expr
from ...model.histories import attr
from ...model.mixing import MixingPool, MixingPools, contacts
from ...model.modifiers import CHANGES
from ...model.partnerships import DynamicNetwork
from ...model.scenario import Scenario
from ...model.schedules import On, Schedule, Trigger, When
from ...model.transitions import State, Transition, with_summed_parts
from ...model.varying import as_time
from ...program.nodes import Node
from ..features.strains import strain_survey

SEEDINGS = ("init_prev", "init_n", "init")


class Slot(NamedTuple):
    """The `role` (rate, dur, ...) of an `owner` (a transition, a state, or '' for the module itself)."""

    module: str
    owner: str
    role: str

    @property
    def place(self) -> str:
        return ".".join(filter(None, (self.module, self.owner)))

    def __str__(self) -> str:
        place = self.place
        return place if self.role in ("value", "initial") else f"{self.role} of {place}" if place else self.role


class HostCallback(NamedTuple):
    """A slot whose value Python gives before each step: a column of the agents, or a constant of the model."""

    slot: Slot
    disease_index: int
    function: Any
    node: Node


def share_role(transition: Transition, index: int) -> str:
    is_only = transition.branch is None and sum(share is not None for share in transition.shares) == 1
    return "p" if is_only else f"p_{transition.dests[index].name}"


def gather_slots(scenario: Scenario, total_pop: Any) -> dict[Slot, Expr]:
    starts = {slot: each.start for each, slot in attributes_of(scenario).items()}
    return _declared_slots(scenario, total_pop) | starts


def attributes_of(scenario: Scenario) -> dict[attr, Slot]:
    """The slot of each attribute's start: in the module that names it, or else in the first that reads it."""
    found = {
        each: Slot("", name, "initial")
        for name, each in (scenario.people.attributes if scenario.people else {}).items()
    }
    for disease in scenario.diseases:
        found |= {
            x: Slot(disease.name, name, "initial")
            for name, x in disease.values.items()
            if isinstance(x, attr) and x not in found
        }
    read = [(slot.module, expr) for slot, expr in _declared_slots(scenario, None).items()]
    read += [("", x.product.target) for x in scenario.deliveries if isinstance(x.product, Assignment)]
    read += [(slot.module, each.start) for each, slot in found.items()]
    for module, expr in read:
        for each in (part for part in expr.walk() if isinstance(part, attr) and part not in found):
            slot = Slot(module, each.name or f"attr_{len(found) + 1}", "initial")
            if slot in found.values():
                raise ValueError(f"Two attributes are named {slot.owner!r}. Give each its own name=.")
            found[each] = slot
            read.append((module, each.start))
    return found


def _declared_slots(scenario: Scenario, total_pop: Any) -> dict[Slot, Expr]:
    found: list[tuple[Slot, Any]] = []
    for disease in scenario.diseases:
        found += [(Slot(disease.name, owner, role), value) for owner, role, value in _disease_slots(disease)]
    for each in scenario.count_updates:
        owners = [x.name for x in scenario.diseases if each.product.target in x.states]
        if len(owners) != 1 or any(slot == (owners[0], each.product.target.name, "update") for slot, _ in found):
            raise ValueError(f"ss.update sets {each.product.target}, which must be in one disease, and be set once.")
        found.append((Slot(owners[0], each.product.target.name, "update"), each.product.value))
    for name, roles in _other_parts(scenario):
        found += [(Slot(name, "", role), value) for role, value in roles.items()]
    for split in (*scenario.splits, *(split for disease in scenario.diseases for split in disease.splits)):
        found.append((Slot("", split.dimension.name, "who"), split.who))
    found += [(Slot("", "", "total_pop"), total_pop), (Slot("", "", "until"), scenario.until)]
    return {slot: with_summed_parts(as_expr(value)) for slot, value in found if value is not None}


def _roles(part: Any, *roles: str) -> dict[str, Any]:
    return {role: getattr(part, role, None) for role in roles}


def _timing(when: When, has_dates: bool = True) -> dict[str, Any]:
    if isinstance(when, On):
        return {"delay": when.delay}
    if isinstance(when, Schedule):
        dates = _roles(when, "start", "stop") if has_dates and not when.has_rounds else {}
        return {role: as_time(time) for role, time in dates.items() if time is not None}
    return (
        _roles(when, "count", "on", "off")
        if isinstance(when, Trigger)
        else {"when": when}
        if isinstance(when, Expr)
        else {}
    )


def _other_parts(scenario: Scenario) -> Iterator[tuple[str, dict[str, Any]]]:
    for event in scenario.demography:
        yield event.name, _roles(event, "rate", "who") | _timing(event.when)
    for network in scenario.networks:
        if isinstance(network, MixingPool):
            yield network.name, {"n_contacts": network.contacts} | _roles(network, "source", "target")
        elif isinstance(network, DynamicNetwork):
            yield network.name, network.roles
        elif isinstance(network, MixingPools):
            yield network.name, {"n_contacts": network.contacts}
            for role, side in (("source", network.sources), ("target", network.targets)):
                yield from ((network.name, {f"{role} {index + 1}": who}) for index, who in enumerate(side))
        elif isinstance(network, contacts):
            yield "", {network.name: network.contacts}
    for each in scenario.flows_between_places:
        yield each.name, {"matrix": each.values} | _roles(each, "away", "who", "share", "decay", "size_power")
    for modifier in scenario.modifiers:
        yield scenario.names[modifier], _roles(modifier, *CHANGES, "who", "frac") | _timing(modifier.when)
    for vaccine, name in scenario.vaccines.items():
        yield name, vaccine.roles
    for delivery in scenario.deliveries:
        roles = _roles(delivery, "who", "coverage") | _roles(
            delivery.product, "sensitivity", "specificity", "cure", "result_delay"
        )
        roles |= {"new": delivery.product.value} if isinstance(delivery.product, Assignment) else {}
        if delivery.capacity:
            roles |= {limit_role(delivery): delivery.capacity.n, "priority": delivery.capacity.priority}
        yield scenario.names[delivery], roles | _timing(delivery.when, has_dates=False)


def limit_role(delivery: Delivery) -> str:
    return "n" if isinstance(delivery, seed) else "capacity"


def _disease_slots(disease: DiseaseDeclaration) -> Iterator[tuple[str, str, Any]]:
    for name, value in disease.values.items():
        yield name, "value", value
    for name, event in disease.events.items():
        roles = _roles(event, "rate", "dur", "who", "min_stay") | _timing(event.when)
        if isinstance(event, Transition):
            roles |= {"p": event.branch} | {
                share_role(event, i): x for i, x in enumerate(event.shares) if x is not None
            }
            roles |= {"dur": None} if event.is_instant else {}
        yield from ((name, role, value) for role, value in roles.items())
    for name, outcome in disease.outcomes.items():
        yield from ((name, role, getattr(outcome, role)) for role in ("flows", "delay", "scale", "dur"))
    for role in ("rel_sus", "rel_trans"):
        yield "", role, disease.options[role]
        yield from ((state.name, role, getattr(state, role)) for state in disease.states)
    yield from ((state.name, "midway", served) for state, served in disease.midway.items())
    yield "", "R0", disease.options["R0"]
    yield from strain_survey.slots(disease)
    for role in SEEDINGS:
        given = disease.options[role]
        given = given.weights if isinstance(given, Shares) else given
        if isinstance(given, Mapping):
            yield from ((disease.state(name, role).name, role, value) for name, value in given.items())
        elif role == "init" and given is not None:
            raise TypeError(f"init= of {disease.name} takes shares by state: init=dict(R=0.9), or ss.shares(...).")
        else:
            yield "", role, given


def transitions_of(disease: DiseaseDeclaration) -> dict[str, Transition]:
    return {name: event for name, event in disease.events.items() if isinstance(event, Transition)}


def state_dests(transition: Transition) -> list[State]:
    return [dest for dest in transition.dests if isinstance(dest, State)]
