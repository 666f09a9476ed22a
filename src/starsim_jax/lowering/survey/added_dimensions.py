"""The dimensions that the library adds: for vaccines, strains, minimum stays, histories and other diseases' states.

Which are needed is partly found only while lowering, which then starts again with them.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...backend.arrays import known_value
from ...errors import CapabilityError, unknown
from ...model.deliveries import Assignment, Delivery, Result, Seeds, as_delivery
from ...model.disease import DiseaseDeclaration
from ...model.distributions import Distribution
from ...model.expressions import Expr, Number
from ...model.parameters import Par
from ...model.products import Vaccine
from ...model.scenario import Scenario
from ...model.schedules import On, has_rounds
from ...model.transitions import Event, State
from ...model.units import Quantity
from ..features.strains import strain_survey
from .slots import Slot, transitions_of

OPEN, CLOSED, WAITING = range(3)
COHORT = "cohort"


@dataclass(frozen=True)
class Needs:
    """What lowering has found that it needs.

    Attributes:
        mirrors: The diseases whose states are a dimension.
        evers: The events that people remember.
        joint: The diseases tracked jointly.
        short_steps: Whether some who become due for a delivery must wait for the next step.
        shortest_steps: Whether the infected must, after an event with too many outcomes to take at once.
        unseen: The diseases tracked jointly only to be in the same people, whose states results are not by.
    """

    mirrors: frozenset[int] = frozenset()
    evers: tuple[Event, ...] = ()
    joint: frozenset[int] = frozenset()
    short_steps: bool = False
    unseen: frozenset[int] = frozenset()
    shortest_steps: bool = False

    def __or__(self, other: "Needs") -> "Needs":
        evers, short_steps = self.evers + other.evers, self.short_steps or other.short_steps
        unseen, shortest_steps = self.unseen | other.unseen, self.shortest_steps or other.shortest_steps
        return Needs(self.mirrors | other.mirrors, evers, self.joint | other.joint, short_steps, unseen, shortest_steps)


class MissingError(Exception):
    def __init__(self, needs: Needs) -> None:
        self.needs = needs


class Addition(NamedTuple):
    """Everyone starts at its first level. Results are summed over it unless it `is_shown`."""

    key: Hashable
    name: str
    levels: tuple[str, ...]
    owners: tuple[int, ...]
    is_shown: bool = True


class ResolvedDelivery(NamedTuple):
    """A delivery, the `event` that stands for it, the owner of its slots, and the diseases that it acts in."""

    delivery: Delivery
    event: Event
    module: str
    owner: str
    diseases: tuple[int, ...]

    @property
    def label(self) -> str:
        return Slot(self.module, self.owner, "").place

    @property
    def is_routine(self) -> bool:
        when = self.delivery.when
        return not (has_rounds(when) or isinstance(when, On) or isinstance(self.delivery.product, Seeds | Assignment))

    @property
    def is_queued(self) -> bool:
        return bool(self.delivery.capacity and self.delivery.capacity.queue)

    @property
    def needs_follow_up(self) -> bool:
        """Whether agents are called to it one by one. Otherwise, being due after an event is a dimension."""
        when, delivery = self.delivery.when, self.delivery
        return isinstance(when, On) and (
            when.delay is not None
            or len(when.event.parts) > 1
            or delivery.traced is not None
            or self.is_queued
            or isinstance(delivery.product, Assignment)
        )


def resolve_deliveries(scenario: Scenario) -> list[ResolvedDelivery]:
    deliveries = [
        ResolvedDelivery(as_delivery(transition), transition, disease.name, name, (disease_index,))
        for disease_index, disease in enumerate(scenario.diseases)
        for name, transition in transitions_of(disease).items()
        if transition.is_pulse
    ]
    return deliveries + [
        ResolvedDelivery(x, x, scenario.names[x], "", _diseases(scenario, x)) for x in scenario.deliveries
    ]


def _diseases(scenario: Scenario, delivery: Delivery) -> tuple[int, ...]:
    name, product, diseases = scenario.names[delivery], delivery.product, dict(enumerate(scenario.diseases))
    for wanted in set(delivery.diseases) - {each for x in scenario.diseases for each in (x.name, x.family)}:
        raise ValueError(unknown(f"disease of {name}:", wanted, (x.name for x in scenario.diseases)))
    if delivery.diseases:
        diseases = {i: x for i, x in diseases.items() if {x.name, x.family} & set(delivery.diseases)}
    if len(delivery.diseases) > 1:
        if isinstance(product, Seeds):
            raise ValueError(f"{name} seeds one disease. Give an ss.seed for each.")
        return tuple(diseases)
    named = {end for move in delivery.moves for end in (move.source, move.destination) if isinstance(end, State)}
    named |= set(getattr(product, "detects", None) or ())
    diseases = {i: x for i, x in diseases.items() if named <= set(x.states)}
    if not diseases:
        raise ValueError(
            f"{name} names the states {', '.join(sorted(map(str, named)))}, which no one disease of the sim has. If no "
            "transition enters or leaves one, list it: ss.Disease(V, ...)."
        )
    if isinstance(product, Seeds) and product.strain is not None:
        diseases = strain_survey.seeded(diseases, product.strain, name)
    if isinstance(product, Assignment):
        # Its who= most often reads the states of the disease that declares it.
        return (next((i for i, x in diseases.items() if delivery in x.updates.values()), 0),)
    if not isinstance(product, Mapping):
        diseases = {i: x for i, x in diseases.items() if x.is_disease} or diseases
    options = {x.family if isinstance(product, Vaccine) else x.name for x in diseases.values()}
    if len(options) != 1 and not isinstance(product, Mapping):
        choices = " or ".join(map(repr, sorted(options)))
        raise ValueError(f"Say which disease {name} is for, with disease=: {choices}; or a list, for several.")
    return tuple(diseases)


def owners_of(scenario: Scenario, deliveries: Iterable[ResolvedDelivery], event: Event) -> tuple[str, tuple[int, ...]]:
    """An event's name, and the diseases whose flows make it."""
    for resolved in deliveries:
        if resolved.event is (event.delivery if isinstance(event, Result) else event):
            suffix = f"_{event.name}" * isinstance(event, Result)
            return (resolved.owner or resolved.module) + suffix, resolved.diseases
    found = {i: name for i, x in enumerate(scenario.diseases) if (name := x.name_of(event))}
    if not found and event not in scenario.demography:
        raise ValueError(f"The event {event!r} is not in the sim. Give the same object to ss.Disease or to ss.Sim.")
    is_transition = any(name in transitions_of(scenario.diseases[i]) for i, name in found.items())
    if is_transition and len({scenario.diseases[i].family for i in found}) > 1:
        raise ValueError(f"The transition {event!r} is in several diseases. Give each its own states and transitions.")
    name = next(iter(found.values()), event.name or "")
    return name, tuple(found if is_transition else range(len(scenario.diseases)))


def _declared_length(expr: Expr, unit: str) -> float | None:
    own = getattr(expr, "unit", None)
    if isinstance(expr, Quantity):
        length = _declared_length(expr.value, unit)
    else:
        known = known_value(expr.value) if isinstance(expr, Number | Par) else None
        length = None if known is None or np.size(known) > 1 else float(known)
    return length if length is None or own is None else round(length * own.factor(unit), 9)


def stays_of(disease: DiseaseDeclaration, state: State, unit: str) -> list[list[str]]:
    """The transitions out of a state that have a minimum stay, by its length, shortest first."""
    stays = {name: x.min_stay for name, x in transitions_of(disease).items() if x.source is state and x.min_stay}
    lengths: dict[str, Any] = {name: _declared_length(stay, unit) for name, stay in stays.items()}
    if len(set(stays.values())) > 1 and None in lengths.values():
        raise CapabilityError(
            f"The minimum stays out of {state.name} must be plain numbers, so that they have an order."
        )
    return [[name for name in stays if lengths[name] == length] for length in sorted(set(lengths.values()) - {0})]


def host_of(scenario: Scenario, needs: Needs) -> int | None:
    """Of the diseases tracked jointly, the one that holds the counts. Only it can have conveyors or reservoirs."""

    def claim(disease_index: int) -> tuple[bool, bool, str]:
        disease = scenario.diseases[disease_index]
        transitions = transitions_of(disease).values()
        laws = [
            x.family.name for each in transitions if each.dur for x in each.dur.walk() if isinstance(x, Distribution)
        ]
        has_conveyor = "constant" in laws or any(x.min_stay for x in transitions) or (scenario.exact_dwells and laws)
        return not has_conveyor and disease.people == disease.states, disease_index in needs.mirrors, disease.name

    return min(needs.joint, key=claim, default=None)


def additions(scenario: Scenario, needs: Needs, deliveries: list[ResolvedDelivery]) -> Iterator[Addition]:
    yield from (Addition(*each) for each in strain_survey.dimensions(scenario))
    guests = needs.joint - {host_of(scenario, needs)}
    for disease_index, disease in enumerate(scenario.diseases):
        own = (disease_index,)
        if disease_index in needs.mirrors | guests:
            levels, is_shown = tuple(x.name for x in disease.people), disease_index not in needs.unseen - needs.mirrors
            yield Addition(("mirror", disease_index), disease.name, levels, own, is_shown)
        if disease_index in guests:
            yield Addition(("stage", disease_index), f"{disease.name}_stage", ("1",), (), is_shown=False)
        for state in disease.states:
            if count := len(stays_of(disease, state, scenario.timeline.unit)):
                if not state.people:
                    raise CapabilityError(f"{state.name} is not people, so it has no min_stay=. Use a state before it.")
                levels = tuple(map(str, range(count + 1)))
                yield Addition(("stay", disease_index, state), f"{state.name}_stays_served", levels, own)
    if scenario.cohorts and not scenario.as_agents:
        yield Addition(COHORT, "birth_cohort", ("1",), (), is_shown=False)
    for vaccine, name in scenario.vaccines.items():
        owners = {resolved.diseases for resolved in deliveries if resolved.delivery.product is vaccine}
        if len(owners) > 1:
            raise ValueError(f"The {name} is delivered against different diseases. Make an ss.Vaccine for each.")
        yield Addition(vaccine, name, vaccine.levels, owners.pop())
    for event in needs.evers:
        name, diseases = owners_of(scenario, deliveries, event)
        yield Addition(("ever", event), f"{name}_ever", ("no", "yes"), diseases)
    for resolved in deliveries:
        delivery, name = resolved.delivery, resolved.owner or resolved.module
        if isinstance(delivery.when, On) and not resolved.needs_follow_up:
            yield Addition(("due", resolved.event), f"{name}_due", ("no", "yes"), resolved.diseases, is_shown=False)
        elif resolved.is_routine:
            levels = ("open", "closed", "waiting")[
                : 3 if resolved.is_queued or (delivery.capacity and delivery.coverage is not None) else 2
            ]
            yield Addition(("offer", resolved.event), f"{name}_offer", levels, resolved.diseases, is_shown=False)
