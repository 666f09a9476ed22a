"""Infection by each strain and its clearance, cross-immunity, and the states that strains share."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ....errors import CapabilityError
from ....model.distributions import Distribution
from ....model.strains import STRAIN, immunity
from ....model.transitions import State, Transition
from ....program.agent_nodes import in_state
from ....program.agent_plan import Exit
from ....program.nodes import ONE, Node, operation, static
from ....program.program import EVERYONE, DiseaseLayout
from ...context import Context
from ...expressions.compiler import Compiler
from ...survey.sim_groups import SimGroups
from ...survey.slots import Slot, transitions_of
from ...transitions.destinations import STAY, Destination, all_to, is_moved, marked, transition_ends
from .strain_values import by_set, carrying, item, strain_axis, strains_of


def tied_to_states(context: Context) -> SimGroups:
    """The groups, in which nobody has a strain in the states that come before any infection."""
    groups, tied = context.groups, dict(context.groups.tied)
    for index, (disease, infection) in enumerate(zip(context.scenario.diseases, context.infections, strict=True)):
        if (axis := groups.added.get((STRAIN, index))) is None:
            continue
        if disease.people != disease.states or not infection.transitions:
            raise CapabilityError(
                f"Strains that share their states need an infection from people, which {disease.name} lacks."
            )
        tied[axis] = index, frozenset(disease.people) - infection.naive
    return replace(groups, tied=tied)


class Way(NamedTuple):
    """One way to take a transition. The compiler has its source and strain, and `gate` multiplies its hazard."""

    compiler: Compiler
    label: str
    ends: list[Destination]
    gate: Node = ONE


def ways_of(compiler: Compiler, transition: Transition) -> Iterator[Way]:
    """A transition once for each strain that takes it apart, and each immune state that it escapes; or just once."""
    name, declared, axis = compiler.slot.owner, compiler.disease.strains, strain_axis(compiler)
    if transition.per_strain and not declared:
        raise ValueError(f"{name} has per_strain=True, but {compiler.disease.name} has no strains=.")
    is_infection = name in compiler.context.infections[compiler.disease_index].transitions
    if declared is None or axis is None or not (is_infection or (transition.per_strain and declared.max_strains > 1)):
        yield Way(compiler, name, transition_ends(compiler, transition, Destination(ONE, None, "")))
        if is_infection and compiler.disease.is_coupled and transition.source is compiler.disease.states[0]:
            yield from _reinfections(compiler, transition)
        return
    if transition.branch is not None:
        raise CapabilityError(f"{name} happens to each strain apart, so it cannot be a branch with p=. Split its end.")
    for strain, strain_name in enumerate(declared.names):
        own, label = replace(compiler, strain=strain), f"{name} ({strain_name})"
        if not is_infection:
            yield _clearance(own, transition, label, axis)
            continue
        yield _infection(own, transition, label, axis)
        for source in declared.immunity if transition.source is compiler.disease.states[0] else ():
            gate = _unprotected(own.at(source.due_to[0].name, "protection"))
            for state in (compiler.disease.state(each, "immunity=") for each in source.due_to):
                if compiler.context.groups.lacks(compiler.disease_index, state, axis):
                    raise ValueError(f"Immunity is due to {state.name}, but those in it need never have had a strain.")
                yield _infection(replace(own, standing=state), transition, f"{label} in {state.name}", axis, gate)


def _reinfections(compiler: Compiler, transition: Transition) -> Iterator[Way]:
    """A strain with a course of its own infects again those whom it left partly protected."""
    disease, infected = compiler.disease, compiler.context.infections[compiler.disease_index].infected
    for source in strains_of(compiler).immunity:
        for state in (x for x in source.due_to if x not in infected and x not in disease.shared_states):
            own, gate = (
                replace(compiler, standing=state),
                _unprotected_by(compiler, source, disease.strain or 0),
            )
            ends = transition_ends(own, transition, Destination(ONE, None, ""))
            label = f"{compiler.slot.owner} in {state.name}"
            yield Way(own, label, ends, gate * unclaimed(compiler))


def _infection(compiler: Compiler, transition: Transition, label: str, axis: int, gate: Node = ONE) -> Way:
    """Someone already infected gains the strain, up to `max_strains`; where that is 1, it replaces theirs."""
    context, declared, strain = compiler.context, strains_of(compiler), compiler.strain or 0
    levels = all_to(context, axis, strain)
    start = Destination(ONE, EVERYONE, f"{compiler.standing}", taken=tuple(levels.items()))
    if compiler.standing not in context.infections[compiler.disease_index].infected:
        ends = transition_ends(compiler, transition, start._replace(label="").then(levels))
        return Way(compiler, label, ends, gate)
    if declared.max_strains > 1:
        sets = declared.sets
        levels = {axis: tuple(sets.index(x | {strain} if len(x) < declared.max_strains else x) for x in sets)}
    if compiler.standing is transition.source:
        ends = transition_ends(compiler, transition, start._replace(label="").then(levels))
    else:
        ends = [marked(compiler, start.then(levels), transition, (compiler.disease.name, compiler.slot.owner))]
    return Way(compiler, label, ends, gate * is_moved(context, levels))


def _clearance(compiler: Compiler, transition: Transition, label: str, axis: int) -> Way:
    """One of the strains carried is lost. Only the last takes a person on to the next state."""
    context, sets, strain = compiler.context, strains_of(compiler).sets, compiler.strain or 0
    infected = context.infections[compiler.disease_index].infected
    has_stages = transition.stages or (transition.dur and transition.dur.holds(Distribution))
    if has_stages or transition.source not in infected or not infected.isdisjoint(transition.dests):
        raise CapabilityError(
            f"per_strain=True clears each strain apart, so {compiler.slot.owner} must end an infection, at a rate or "
            "after an exponential dwell time."
        )
    alone, ends = context.groups.one_hot(axis, strain), []
    without = {axis: tuple(sets.index(x - {strain} or x) for x in sets)}
    start = Destination(ONE, None, "", taken=tuple(all_to(context, axis, strain).items()))
    for end in transition_ends(compiler, transition, start):
        if end.dest in (None, STAY):
            ends.append(end)
            continue
        kept = start._replace(share=end.share * (ONE - alone), dest=EVERYONE, label=f"{end.label} in part").then(
            without
        )
        ends += [end._replace(share=end.share * alone), marked(compiler, kept, transition, end.keys[0])]
    return Way(compiler, label, ends, carrying(compiler))


# Cross-immunity, and the states that strains with courses of their own share.


def _protection(compiler: Compiler) -> Node:
    """The matrix in the compiler's slot."""
    assert compiler.expr is not None
    protection, count = compiler.array(compiler.expr), len(strains_of(compiler).names)
    compiler.context.require(protection, f"The {compiler.slot} is {{}}. It must be from 0 to 1.", high=1.0)
    if protection.shape not in ((), (count, count)):
        raise ValueError(f"The {compiler.slot} must be one number, or a {count} by {count} matrix.")
    return protection if protection.shape else protection * static(1 - np.eye(count)) + static(np.eye(count))


def _unprotected(compiler: Compiler) -> Node:
    """By level, the factor on the hazard of the strain in question. The compiler's slot holds the protection."""
    assert compiler.strain is not None
    strains, against, factor = (
        strains_of(compiler),
        item(operation("transpose", _protection(compiler)), compiler.strain),
        ONE,
    )
    for strain in range(len(strains.names)):
        factor *= ONE - item(against, strain) * by_set(compiler, (strain in each for each in strains.sets))
    return factor


def _unprotected_by(compiler: Compiler, source: immunity, strain: int) -> Node:
    """For a strain with a course of its own, the factor on its hazard that this immunity from `strain` leaves."""
    matrix = _protection(compiler.at(source.due_to[0].name, "protection", compiler.disease.name))
    return ONE - item(item(matrix, strain), compiler.disease.strain or 0)


def others_of(compiler: Compiler) -> list[int]:
    """The other strains that this one's course is coupled to."""
    diseases, own = compiler.context.scenario.diseases, compiler.disease
    return [i for i, x in enumerate(diseases) if own.is_coupled and x.family == own.family and x is not own]


def in_any(compiler: Compiler, disease_index: int, states: Iterable[State]) -> Node:
    disease = compiler.disease
    return in_state(disease_index, frozenset(disease.states.index(disease.state(x, "ss.Strains")) for x in states))


def unprotected_by_others(compiler: Compiler) -> Node:
    """The factor on a strain's hazard that is left by immunity from the courses of the others."""
    factor = ONE
    for disease_index in others_of(compiler):
        for source in strains_of(compiler).immunity:
            protection = ONE - _unprotected_by(
                compiler, source, compiler.context.scenario.diseases[disease_index].strain or 0
            )
            factor *= ONE - protection * in_any(compiler, disease_index, source.due_to)
    return factor


def unclaimed(compiler: Compiler) -> Node:
    """1 unless another strain has the person in a state that they share."""
    factor = ONE
    for disease_index in others_of(compiler) if compiler.disease.shared_states else ():
        factor *= ONE - in_any(compiler, disease_index, compiler.disease.shared_states)
    return factor


def evictions(
    context: Context, diseases: tuple[DiseaseLayout, ...], exits: list[Exit]
) -> tuple[tuple[int, int, tuple[int, ...]], ...]:
    """For agents: each (disease, state) that strains share, and the others, whose courses end as it is entered."""
    found = []
    for index, disease in enumerate(context.scenario.diseases):
        if not disease.shared_states:
            continue
        has_levels = any(disease_index == index for disease_index, _ in context.groups.tied.values()) or any(
            x.min_stay for x in transitions_of(disease).values()
        )
        if (
            has_levels
            or diseases[index].blocks[0].share
            or any(x.dwell and (x.disease_index, x.source) == (index, 0) for x in exits)
        ):
            raise CapabilityError(
                f"The strains of {disease.family} share a state, which sends their other courses back to the first. "
                "That leaves out a minimum stay, a dimension with states=, and branches or a dwell time in the "
                "first state."
            )
        others = tuple(others_of(Compiler(context, index, Slot(disease.name, "", ""))))
        found += [(index, disease.states.index(state), others) for state in disease.shared_states]
    return tuple(found)
