"""The groups of a sim: its dimensions, and which of them each disease has."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from ..arrays import Value, known_value
from ..errors import unknown
from ..model.dimensions import Split
from ..model.scenario import Scenario
from ..settings import require_memory

DEFAULT_POPULATION = 10_000
# Arrays of one value for each group that lowering holds at once, at most.
_WORKING_ARRAYS = 100


class Groups:
    def __init__(self, scenario: Scenario) -> None:
        splits: dict[str, Split] = {}
        for split in (*scenario.splits, *(split for disease in scenario.diseases for split in disease.splits)):
            name = split.dimension.name
            if splits.setdefault(name, split) is not split and not _are_alike(splits[name], split):
                raise ValueError(f"The dimension {name} is declared twice, differently. Declare it once, on the sim.")
        self.splits = list(splits.values())
        self.dimensions = tuple(split.dimension for split in self.splits)
        self.rank = len(self.splits)
        self.shared = tuple(dict.fromkeys(self.axis(split.dimension.name) for split in scenario.splits))
        if scenario.as_agents:
            # An agent has a level of every dimension, whichever disease declared it.
            self.shared = tuple(range(self.rank))
        self.axes = [
            tuple(sorted({*self.shared, *(self.axis(split.dimension.name) for split in disease.splits)}))
            for disease in scenario.diseases
        ]
        self.places = tuple(axis for axis, dimension in enumerate(self.dimensions) if dimension.is_place)
        self.within_place = tuple(axis for axis in range(self.rank) if axis not in self.places)
        if len(self.places) > 1 or not all(set(self.places) <= set(axes) for axes in self.axes):
            raise ValueError("A sim has one dimension of places, shared by all its diseases. Declare it on the sim.")
        count = max(math.prod(self.shape(axes)) for axes in self.axes)
        require_memory(_WORKING_ARRAYS * count, f"A model of {count:,} groups", "Use fewer dimensions or levels")

    def axis(self, name: str) -> int:
        names = [dimension.name for dimension in self.dimensions]
        if name not in names:
            raise ValueError(unknown("dimension", name, names) + f" Add it with stratify=dict({name}=[...]).")
        return names.index(name)

    def shape(self, axes: Sequence[int]) -> tuple[int, ...]:
        return tuple(len(dimension) if axis in axes else 1 for axis, dimension in enumerate(self.dimensions))

    def one_hot(self, axis: int, level: int) -> np.ndarray:
        return np.reshape(np.arange(len(self.dimensions[axis])) == level, self.shape([axis])).astype(float)

    def population(self, scenario: Scenario) -> Value:
        """`total_pop`, or failing that the sum of a dimension's sizes, the number of agents, or the default."""
        if scenario.total_pop is not None:
            return scenario.total_pop
        totals = {split.dimension.name: split.total for split in self.splits if split.total is not None}
        known = {name: float(value) for name, total in totals.items() if (value := known_value(total)) is not None}
        if known and max(known.values()) > min(known.values()) * (1 + 1e-6):
            listing = ", ".join(f"{total:,.0f} by {name}" for name, total in known.items())
            raise ValueError(f"The sizes add to different populations: {listing}. Give total_pop=, or use shares.")
        if known:
            return totals[next(iter(known))]
        fallback = scenario.nodes.size or DEFAULT_POPULATION
        for split in self.splits:
            if split.total is not None:
                return jnp.where(split.weights.max() > 1, split.total, fallback)
        return fallback


def _are_alike(a: Split, b: Split) -> bool:
    first, second = known_value(a.weights), known_value(b.weights)
    return a.dimension == b.dimension and (first is None or second is None or np.array_equal(first, second))
