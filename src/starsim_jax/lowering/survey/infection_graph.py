"""Which transitions are infections, and which states are infected, from the graph of a disease."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ...model.deliveries import Delivery
from ...model.disease import DiseaseDeclaration
from ...model.expressions import Expr, NonLinearError, Op, linear_terms
from ...model.transitions import Count, State, States, Transition
from .slots import SEEDINGS, Slot, state_dests, transitions_of


@dataclass(frozen=True)
class Infection:
    """`infectious` are states of people. `naive` are those reached without infection from the first, and
    `uninfected` also those reached from any other that people start in.
    """

    transitions: frozenset[str]
    infectious: tuple[State, ...]
    infected: frozenset[State]
    uninfected: frozenset[State]
    naive: frozenset[State]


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
    leads: dict[Any, set[Any]] = {}
    for start, end in edges:
        leads.setdefault(start, set()).add(end)
    reached = new = set(starts) - blocked
    while new := {end for start in new for end in leads.get(start, ()) if end not in reached} - blocked:
        reached |= new
    return reached


def _edges_of(transitions: Iterable[Transition]) -> list[tuple[Any, Any]]:
    return [(transition.source, dest) for transition in transitions for dest in state_dests(transition)]


def _passages(
    disease: DiseaseDeclaration, slots: Mapping[Slot, Expr], probe: Probe | None
) -> dict[str, tuple[set[State], set[State]]]:
    """For each environmental transition that people's counts drive, those people and the states that it leads to."""
    among = {name: x for name, x in transitions_of(disease).items() if any(not y.people for y in state_dests(x))}
    passages = {}
    for name, transition in among.items():
        rate = slots.get(Slot(disease.name, name, "rate"))
        people = set() if rate is None else _drivers(rate, probe) & set(disease.people)
        if people and disease.states[0] not in people:
            passages[name] = people, _reach(state_dests(transition), _edges_of(among.values()), {transition.source})
    for state in disease.states:
        value = slots.get(Slot(disease.name, state.name, "update"))
        if value is not None and (people := _drivers(value, probe) & set(disease.people[1:])):
            passages[state.name] = people, _reach([state], _edges_of(among.values()), set())
    return passages


def find_infection(
    disease: DiseaseDeclaration, slots: Mapping[Slot, Expr], deliveries: Iterable[Delivery], probe: Probe | None = None
) -> Infection:
    transitions, passages = transitions_of(disease), _passages(disease, slots, probe)
    delivered = [(move.source, move.destination) for each in deliveries for move in each.moves]

    def _edges(among: Iterable[Transition]) -> list[tuple[Any, Any]]:
        return _edges_of(among) + [edge for edge in delivered if set(edge) <= set(disease.states)]

    rates = {
        name: rate
        for name, transition in transitions.items()
        if transition.source in disease.people and (rate := slots.get(Slot(disease.name, name, "rate")))
    }
    marked = {state for state in disease.states if state.infected}
    cleared = {state for state in disease.states if state.infected is False}
    reads = {name: (_drivers(rate, probe) & set(disease.states)) - cleared for name, rate in rates.items()}
    environmental = {name: {state for state in read if not state.people} for name, read in reads.items()}
    # Whoever fills a reservoir or infects a vector drives what that drives.
    for name, read in reads.items():
        read -= environmental[name]
        read.update(*(people - cleared for people, reached in passages.values() if reached & environmental[name]))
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
    infected, names = on_the_way(infections) | marked, set(infections)
    biting = set().union(*(environmental[name] for name in infections))
    backwards = [(end, start) for start, end in _edges(transitions.values())]
    for name, (people, reached) in passages.items():
        if people & infectious and reached & biting:
            source = transitions[name].source if name in transitions else None
            infected |= reached & _reach(reached & biting, backwards, {source})
            names |= {name} if isinstance(source, State) else set()
    infected -= cleared
    ordered = tuple(state for state in disease.people if state in (infectious or marked))
    seeded = {slot.owner for slot in slots if slot.module == disease.name and slot.role in SEEDINGS}
    starts = [
        state for state in disease.states if state is disease.states[0] or state.name in seeded or not state.people
    ]
    starts += [
        dest for each in transitions.values() if not isinstance(each.source, State) for dest in state_dests(each)
    ]
    edges = _edges(each for name, each in transitions.items() if name not in names)
    uninfected, naive = (frozenset(_reach(each, edges, infected)) for each in (starts, disease.states[:1]))
    return Infection(frozenset(names), ordered, frozenset(infected), uninfected, naive)
