"""Every place in a scenario where the user gave a value."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ..model.disease import DiseaseDeclaration, Shares
from ..model.expressions import Expr, as_expr
from ..model.mixing import MixingPool, contacts
from ..model.scenario import Scenario
from ..model.transitions import State, Transition

SEEDINGS = ("init_prev", "init_n", "init")


class Slot(NamedTuple):
    """The `role` (rate, dur, ...) of an `owner` (a transition, a state, or '' for the module itself)."""

    module: str
    owner: str
    role: str

    def __str__(self) -> str:
        place = ".".join(filter(None, (self.module, self.owner)))
        return place if self.role == "value" else f"{self.role} of {place}" if place else self.role


def share_role(transition: Transition, index: int) -> str:
    is_only = transition.branch is None and sum(share is not None for share in transition.shares) == 1
    return "p" if is_only else f"p_{transition.dests[index].name}"


def gather_slots(scenario: Scenario, total_pop: Any) -> dict[Slot, Expr]:
    found: list[tuple[Slot, Any]] = []
    for disease in scenario.diseases:
        found += [(Slot(disease.name, owner, role), value) for owner, role, value in _disease_slots(disease)]
    for event in scenario.demography:
        found += [(Slot(event.name, "", role), getattr(event, role)) for role in ("rate", "who")]
    for network in scenario.networks:
        if isinstance(network, MixingPool):
            roles = {"n_contacts": network.contacts, "source": network.source, "target": network.target}
            found += [(Slot(network.name, "", role), value) for role, value in roles.items()]
        elif isinstance(network, contacts):
            found.append((Slot("", "", network.name), network.contacts))
    found.append((Slot("", "", "total_pop"), total_pop))
    return {slot: as_expr(value) for slot, value in found if value is not None}


def _disease_slots(disease: DiseaseDeclaration) -> Iterator[tuple[str, str, Any]]:
    for name, value in disease.values.items():
        yield name, "value", value
    for name, event in disease.events.items():
        yield from ((name, role, getattr(event, role, None)) for role in ("rate", "dur", "who"))
        if isinstance(event, Transition):
            yield name, "p", event.branch
            yield from ((name, share_role(event, i), share) for i, share in enumerate(event.shares))
    for name, outcome in disease.outcomes.items():
        yield from ((name, role, getattr(outcome, role)) for role in ("flows", "delay", "scale", "dur"))
    for role in ("rel_sus", "rel_trans"):
        yield "", role, disease.options[role]
        yield from ((state.name, role, getattr(state, role)) for state in disease.states)
    yield "", "R0", disease.options["R0"]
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
