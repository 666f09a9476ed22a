"""Which transitions are infections, and which states are infected, from the graph of a disease."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ..model.disease import DiseaseDeclaration
from ..model.expressions import Expr, Op
from ..model.transitions import Count, State, States, Transition
from .slots import Slot, state_dests, transitions_of


@dataclass(frozen=True)
class Infection:
    transitions: frozenset[str]
    infectious: tuple[State, ...]
    infected: frozenset[State]


def _drivers(expr: Expr, sign: int = 1) -> set[State]:
    """The states that a rate grows with. A denominator, or spare capacity, is not a source of infection."""
    if isinstance(expr, States | Count):
        return set(expr.members) if sign > 0 else set()
    if isinstance(expr, Op) and expr.symbol in ("-", "/"):
        return _drivers(expr.left, sign) | _drivers(expr.right, -sign)
    if isinstance(expr, Op):
        return _drivers(expr.left, sign) | _drivers(expr.right, sign)
    # Inside a function the direction is unknown.
    return {state for child in expr.children() for each in (1, -1) for state in _drivers(child, each)}


def _reach(starts: Iterable[State], edges: list[tuple[Any, Any]], blocked: set[Any]) -> set[State]:
    reached = set(starts) - blocked
    while new := {end for start, end in edges if start in reached} - reached - blocked:
        reached |= new
    return reached


def _edges(transitions: Iterable[Transition]) -> list[tuple[Any, Any]]:
    return [(transition.source, dest) for transition in transitions for dest in state_dests(transition)]


def find_infection(disease: DiseaseDeclaration, slots: Mapping[Slot, Expr]) -> Infection:
    transitions = transitions_of(disease)
    rates = {
        name: rate
        for name, transition in transitions.items()
        if isinstance(transition.source, State) and (rate := slots.get(Slot(disease.name, name, "rate")))
    }
    marked = {state for state in disease.states if state.infected}
    cleared = {state for state in disease.states if state.infected is False}
    reads = {name: (_drivers(rate) & set(disease.states)) - cleared for name, rate in rates.items()}
    by_contact = {name for name, rate in rates.items() if rate.holds(States)}

    def spreading(avoided: set[str]) -> dict[str, set[State]]:
        """The transitions that lead, without the avoided ones, to a state that drives them."""
        edges = _edges(transition for name, transition in transitions.items() if name not in avoided)
        found = {}
        for name in rates:
            transition = transitions[name]
            reached = _reach(state_dests(transition), edges, {transition.source})
            if driving := reached & reads[name]:
                found[name] = driving
        return found

    def on_the_way(infections: dict[str, set[State]]) -> set[State]:
        entries = {dest for name in infections for dest in state_dests(transitions[name])}
        infectious = set().union(*infections.values())
        susceptible = {transitions[name].source for name in infections} - entries - infectious
        edges = _edges(transition for name, transition in transitions.items() if name not in infections)
        return _reach(entries, edges, susceptible) & _reach(infectious, [(b, a) for a, b in edges], susceptible)

    infections = spreading({name for name in rates if reads[name]}) or spreading(by_contact) or spreading(set())
    # Cases of two kinds may each cause the other, so a transition need not lead to the state that drives it.
    driving_any = set().union(*(reads[name] for name in by_contact))
    progress = _edges(transition for name, transition in transitions.items() if name not in by_contact)
    for name in sorted(by_contact):
        source = transitions[name].source
        is_new_case = _reach(state_dests(transitions[name]), progress, {source}) & driving_any
        if is_new_case and reads[name]:
            infections[name] = reads[name]
    # Progression that speeds up with prevalence is not infection.
    for name in sorted(infections.keys() - by_contact):
        others = {other: driving for other, driving in infections.items() if other != name}
        if transitions[name].source in on_the_way(others):
            del infections[name]
    infectious = set().union(*infections.values())
    infected = (on_the_way(infections) | marked) - cleared
    ordered = tuple(state for state in disease.states if state in (infectious or marked))
    return Infection(frozenset(infections), ordered, frozenset(infected))
