"""The groups of a sim: its dimensions, and which of them each disease and state has."""

import functools
import math
import operator
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from ...backend.arrays import Value, known_value
from ...errors import unknown
from ...model.dimensions import Dimension, Split
from ...model.scenario import Scenario
from ...model.schedules import On
from ...model.strains import STRAIN
from ...model.transitions import Event, State, Transition
from ...options import require_memory
from ...program.nodes import ONE, Node, static
from ...program.notes import NeedsAgentsError, Reason
from .added_dimensions import (
    Addition,
    MissingError,
    Needs,
    ResolvedDelivery,
    additions,
    host_of,
    owners_of,
    resolve_deliveries,
)

DEFAULT_POPULATION = 10_000
MOST_JOINT_COMPARTMENTS = 4096
# Arrays of one value for each group that lowering holds at once, at most.
_WORKING_ARRAYS = 100


@dataclass(frozen=True, eq=False)
class SimGroups:
    """The dimensions of a sim, and who has each.

    The added dimensions come first, so that adding one leaves the number of every other group, and so its draws.

    Attributes:
        scenario: What the sim declares.
        needs: The dimensions that earlier attempts at lowering found to be missing.
        deliveries: Each delivery, with the diseases that it is for.
        host: Of the diseases tracked jointly, the one that holds the counts.
        added: The axis of each dimension that lowering adds, by what it is for.
        hidden: The added axes that results leave out.
        splits: Each dimension, with its sizes.
        dimensions: Each dimension alone.
        tied: For each dimension that only some states have, its disease and those states. Everyone else is kept at its
            first level.
        axes: The dimensions that each disease has.
        shared: Those that all of them have.
        places: The axis of places, if there is one.
    """

    scenario: Scenario
    needs: Needs
    deliveries: Sequence[ResolvedDelivery]
    host: int | None
    added: Mapping[Hashable, int]
    hidden: frozenset[int]
    splits: tuple[Split, ...]
    dimensions: tuple[Dimension, ...]
    tied: Mapping[int, tuple[int, frozenset[State]]]
    axes: tuple[tuple[int, ...], ...]
    shared: tuple[int, ...]
    places: tuple[int, ...]

    @property
    def rank(self) -> int:
        return len(self.dimensions)

    @property
    def within_place(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(self.rank) if axis not in self.places)

    def axis(self, name: str) -> int:
        names = [dimension.name for dimension in self.dimensions]
        if name not in names:
            shown = [each for axis, each in enumerate(names) if axis not in self.hidden]
            raise ValueError(
                f"{unknown('dimension', name, shown)} Add it with stratify=dict({name}=[...]). If it is a table's "
                f"column, you can instead choose the rows of one value, with ss.table(..., where={{{name!r}: value}})."
            )
        return names.index(name)

    def axis_in(self, disease_index: int, name: str) -> int:
        """Each disease calls its own strains `strain`."""
        return (
            self.added[STRAIN, disease_index]
            if name == STRAIN and (STRAIN, disease_index) in self.added
            else self.axis(name)
        )

    def declared_axes(self, disease_index: int) -> tuple[int, ...]:
        return tuple(axis for axis in self.axes[disease_index] if axis >= len(self.added))

    def shape(self, axes: Sequence[int]) -> tuple[int, ...]:
        return tuple(len(dimension) if axis in axes else 1 for axis, dimension in enumerate(self.dimensions))

    def along(self, axis: int, values: Iterable[float]) -> Node:
        """A number for each level of one dimension."""
        return static(np.array(list(values), float).reshape(self.shape([axis])))

    def one_hot(self, axis: int, level: int) -> Node:
        return self.along(axis, np.arange(len(self.dimensions[axis])) == level)

    def first_group(self, axes: Iterable[int]) -> Node:
        """1 at the first level of all these dimensions."""
        return functools.reduce(operator.mul, (self.one_hot(axis, 0) for axis in axes), ONE)

    def lacks(self, disease_index: int, state: State, axis: int) -> bool:
        if not state.people:
            return axis not in self.places
        return axis in self.tied and self.tied[axis][0] == disease_index and state not in self.tied[axis][1]

    def shown(self, disease_index: int, states: Iterable[State]) -> tuple[int, ...]:
        """The dimensions of a result that reads all these states."""
        states = list(states)
        return tuple(
            x
            for x in self.axes[disease_index]
            if x not in self.hidden and not any(self.lacks(disease_index, y, x) for y in states)
        )

    def require_joint(self, diseases: Iterable[int]) -> None:
        wanted = frozenset(diseases)
        if len(wanted) > 1 and not self.scenario.as_agents and not wanted <= self.needs.joint:
            raise MissingError(Needs(joint=wanted))

    def acting(self, diseases: Iterable[int]) -> list[int]:
        """Of these diseases, one for each set of counts that is kept."""
        together = range(len(self.axes)) if self.scenario.as_agents else self.needs.joint
        diseases = list(diseases)
        return [x for x in diseases if x not in together or x == next(y for y in diseases if y in together)]

    def mirror_axis(self, disease_index: int, reader: int) -> int:
        """The dimension that holds each person's state of a disease."""
        if disease_index not in self.needs.mirrors:
            raise MissingError(Needs(mirrors=frozenset([disease_index])))
        self.require_joint([disease_index, reader])
        return self.added["mirror", disease_index]

    def require_shared_history(self, event: Event, readers: Iterable[int]) -> None:
        owners = owners_of(self.scenario, self.deliveries, event)[1]
        if isinstance(event, Transition) or not set(readers) <= set(owners):
            self.require_joint([*owners, *readers])

    def ever_axis(self, event: Event, reader: int) -> int:
        self.require_shared_history(event, [reader])
        if event not in self.needs.evers:
            raise MissingError(Needs(evers=(event,)))
        return self.added["ever", event]

    def marked_by(self, event: Event, disease_index: int) -> list[int]:
        """The dimensions in which an event takes people to the second level."""
        event = event.declared
        waiting = [
            x.event for x in self.deliveries if isinstance(x.delivery.when, On) and x.delivery.when.event is event
        ]
        axes = [self.added.get(key) for key in (("ever", event), *(("due", each) for each in waiting))]
        return [axis for axis in axes if axis is not None and axis in self.axes[disease_index]]


def groups_of(scenario: Scenario, needs: Needs) -> SimGroups:
    deliveries, host, declared = resolve_deliveries(scenario), host_of(scenario, needs), declared_splits(scenario)
    refuse_too_many_joint(scenario, needs, (len(scenario.diseases[index].people) for index in needs.joint))
    added = _named_apart(additions(scenario, needs, deliveries), [split.dimension.name for split in declared])
    splits = (*(Split(Dimension(each.name, each.levels), None) for each in added), *declared)
    tied = {axis: _tie(scenario, split) for axis, split in enumerate(splits) if split.states is not None}
    owners = [set(each.owners) for each in added]
    owners += [{tied[axis][0]} if axis in tied else _owners(scenario, x) for axis, x in enumerate(declared, len(added))]
    diseases = range(len(scenario.diseases))
    # An agent has a level of every dimension, whichever disease declared it.
    together = set(diseases) if scenario.as_agents else needs.joint
    owners = [each | together if each & together else each for each in owners]
    groups = SimGroups(
        scenario,
        needs,
        deliveries,
        host,
        added={each.key: axis for axis, each in enumerate(added)},
        hidden=frozenset(axis for axis, each in enumerate(added) if not each.is_shown),
        splits=splits,
        dimensions=tuple(split.dimension for split in splits),
        tied=tied,
        axes=tuple(tuple(axis for axis, each in enumerate(owners) if index in each) for index in diseases),
        shared=tuple(axis for axis, each in enumerate(owners) if len(each) == len(diseases)),
        places=tuple(axis for axis, split in enumerate(splits) if split.dimension.is_place),
    )
    if len(groups.places) > 1 or not set(groups.places) <= set(groups.shared):
        raise ValueError("A sim has one dimension of places, shared by all its diseases. Declare it on the sim.")
    count = max(math.prod(groups.shape(axes)) for axes in groups.axes)
    require_memory(_WORKING_ARRAYS * count, f"A model of {count:,} groups", "Use fewer dimensions or levels")
    for resolved in deliveries:
        if isinstance(resolved.delivery.when, On) and not resolved.needs_follow_up:
            groups.require_shared_history(resolved.delivery.when.event, resolved.diseases)
    return groups


def _named_apart(wanted: Iterable[Addition], declared: Sequence[str]) -> list[Addition]:
    """The added dimensions in order, with a number on any name that is taken."""
    added: list[Addition] = []
    for number, each in enumerate(sorted(wanted, key=lambda each: each.name), 1):
        is_taken = each.name in (*declared, *(x.name for x in added))
        added.append(each._replace(name=f"{each.name}_{number}") if is_taken else each)
    return added


def _tie(scenario: Scenario, split: Split) -> tuple[int, frozenset[State]]:
    """The disease and the states of a dimension with `states=`."""
    states = frozenset(split.states or ())
    found = [index for index, disease in enumerate(scenario.diseases) if states <= set(disease.people)]
    if len(found) != 1:
        raise ValueError(f"states= of {split.dimension.name} must be states of people in one disease of the sim.")
    return found[0], states


def _owners(scenario: Scenario, split: Split) -> set[int]:
    """The diseases that declare a dimension, which is all of them if the sim does."""
    name, diseases = split.dimension.name, enumerate(scenario.diseases)
    return {i for i, x in diseases if any(each.dimension.name == name for each in scenario.splits + x.splits)}


def refuse_too_many_joint(scenario: Scenario, needs: Needs, sizes: Iterable[int]) -> None:
    if (count := math.prod(sizes)) > MOST_JOINT_COMPARTMENTS:
        names = ", ".join(scenario.diseases[disease_index].name for disease_index in sorted(needs.joint))
        text = f"tracking {names} jointly takes {count:,} compartments, of at most {MOST_JOINT_COMPARTMENTS:,}"
        raise NeedsAgentsError(Reason(f"diseases: {names}", text, "use fewer states or stages"))


def declared_splits(scenario: Scenario) -> list[Split]:
    splits: dict[str, Split] = {}
    for split in (*scenario.splits, *(split for disease in scenario.diseases for split in disease.splits)):
        name = split.dimension.name
        if splits.setdefault(name, split) is not split and not _are_alike(splits[name], split):
            raise ValueError(f"The dimension {name} is declared twice, differently. Declare it once, on the sim.")
    return list(splits.values())


def declared_population(scenario: Scenario) -> Value:
    """`total_pop`, or failing that the sum of a dimension's sizes, the number of agents, or the default."""
    if scenario.total_pop is not None:
        return scenario.total_pop
    splits = [split for split in declared_splits(scenario) if split.total is not None]
    totals = {split.dimension.name: split.total for split in splits}
    known = {name: float(value) for name, total in totals.items() if (value := known_value(total)) is not None}
    if known and max(known.values()) > min(known.values()) * (1 + 1e-6):
        listing = ", ".join(f"{total:,.0f} by {name}" for name, total in known.items())
        raise ValueError(f"The sizes add to different populations: {listing}. Give total_pop=, or use shares.")
    if known:
        return totals[next(iter(known))]
    fallback = scenario.nodes.size or DEFAULT_POPULATION
    return jnp.where(splits[0].weights.max() > 1, splits[0].total, fallback) if splits else fallback


def _are_alike(a: Split, b: Split) -> bool:
    first, second = known_value(a.weights), known_value(b.weights)
    is_same = (a.dimension, a.states, a.who) == (b.dimension, b.states, b.who)
    return is_same and (first is None or second is None or np.array_equal(first, second))
