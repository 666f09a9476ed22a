"""Which transitions are infections, and which states are infected, from the graph of a disease."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ..model.disease import DiseaseDeclaration
from ..model.expressions import Expr, NonLinearError, Op, linear_terms
from ..model.transitions import Count, State, States, Transition
from .slots import Slot, state_dests, transitions_of


@dataclass(frozen=True)
class Infection:
    transitions: frozenset[str]
    infectious: tuple[State, ...]
    infected: frozenset[State]


# For a function of counts, the states that it rises with and those that it falls with.
Probe = Callable[[Expr], tuple[set[State], set[State]]]


def _drivers(rate: Expr, probe: Probe | None) -> set[State]:
    """The states that a rate grows with. What only scales contacts, divides or is spare capacity is not infectious."""

    def search(expr: Expr, is_rising: bool) -> set[State]:
        if isinstance(expr, States | Count):
            return set(expr.members) if is_rising else set()
        if isinstance(expr, Op):
            return search(expr.left, is_rising) | search(expr.right, is_rising != (expr.symbol in ("-", "/")))
        if hasattr(expr, "function") and expr.holds(Count) and not expr.holds(States):
            every = {state for part in expr.walk() if isinstance(part, Count) for state in part.members}
            return every if probe is None else probe(expr)[not is_rising]
        return {state for child in expr.children() for state in search(child, is_rising)}

    try:
        terms = linear_terms(rate, States)
    except NonLinearError:
        terms = [(rate, None)]
    return {state for weight, states in terms for state in search(states or weight, True)}


def _reach(starts: Iterable[State], edges: list[tuple[Any, Any]], blocked: set[Any]) -> set[State]:
    reached = set(starts) - blocked
    while new := {end for start, end in edges if start in reached} - reached - blocked:
        reached |= new
    return reached


def _edges(transitions: Iterable[Transition]) -> list[tuple[Any, Any]]:
    return [(transition.source, dest) for transition in transitions for dest in state_dests(transition)]


def find_infection(disease: DiseaseDeclaration, slots: Mapping[Slot, Expr], probe: Probe | None = None) -> Infection:
    transitions = transitions_of(disease)
    rates = {
        name: rate
        for name, transition in transitions.items()
        if isinstance(transition.source, State) and (rate := slots.get(Slot(disease.name, name, "rate")))
    }
    marked = {state for state in disease.states if state.infected}
    cleared = {state for state in disease.states if state.infected is False}
    reads = {name: (_drivers(rate, probe) & set(disease.states)) - cleared for name, rate in rates.items()}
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
