"""Results in total, over strains with courses of their own."""

import functools

from ....program.agent_nodes import in_state
from ....program.nodes import ONE, Node, total
from ....program.program import Readout
from ...context import Context
from ...expressions.condition_nodes import either
from ...readouts.readout_builder import ReadoutBuilder


def add_totals(readouts: ReadoutBuilder) -> None:
    """Over strains with courses of their own, a state counts those who are in it with any, and events add up."""
    diseases = readouts.context.scenario.diseases
    for family in dict.fromkeys(disease.family for disease in diseases if disease.strain is not None):
        _add_family(readouts, family, [index for index, disease in enumerate(diseases) if disease.family == family])


def _add_family(readouts: ReadoutBuilder, name: str, diseases: list[int]) -> None:
    context, groups = readouts.context, readouts.context.groups
    members = [context.scenario.diseases[index] for index in diseases]
    axes = tuple(x for x in groups.shown(diseases[0], members[0].people) if all(x in groups.axes[i] for i in diseases))
    others = [axis for axis in range(groups.rank) if axis not in axes]
    for position, state in enumerate(members[0].people):
        if context.scenario.as_agents:
            people = readouts.census(_in_with_any_strain(context, diseases, position), name)
        else:
            without = ONE
            for index in diseases:
                without *= ONE - context.counts(index, [state]).sum(others).share_of(
                    context.population(index).sum(others)
                )
            people = (ONE - without) * context.population(diseases[0]).sum(others)
        readouts.add(Readout(name, state.name, "state", axes, (people,)))
    for event in (*members[-1].events, *members[-1].outcomes):
        parts = [readouts.reported[member.name, event].sum(others) for member in members]
        readouts.reported[name, event] = total(parts)
        readouts.add(Readout(name, event, readouts.kind_of(parts), axes, (total(parts),)))
    for event, whole in members[0].from_each.items():
        parts = [readouts.reported[name, key] for key, each in members[0].events.items() if each in whole.events]
        readouts.add(Readout(name, event, "flow", axes, (total(parts),)))


def _in_with_any_strain(context: Context, diseases: list[int], state: int) -> Node:
    """An agent in a state that strains share is in no other, though its other courses wait in the first."""
    disease = context.scenario.diseases[diseases[0]]
    shared = frozenset(map(disease.states.index, disease.shared_states))
    found, claimed = (
        functools.reduce(either, (in_state(i, x) for i in diseases)) for x in (frozenset([state]), shared)
    )
    return found * (ONE - claimed) if shared and not state else found
