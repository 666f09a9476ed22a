"""The dimensions that split a population into groups."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from ..backend.arrays import Value, as_floats, known_value
from ..errors import unknown
from ..io.tables import Table, option
from ..io.tables.bands import band_of, is_range, lower_bounds, sex_in
from .conditions import InState, as_condition
from .expressions import Expr
from .populations import Sizes, already_read, is_population, read_population

PLACES = ("place", "patch")
NONE = "none"
# Where no sizes are given, ages are taken as uniform up to this one.
OLDEST = 80.0


@dataclass(frozen=True)
class Dimension:
    """A name and its levels. The levels of `age`, if they are numbers, are lower bounds in years."""

    name: str
    levels: tuple[Any, ...]

    def __len__(self) -> int:
        return len(self.levels)

    @property
    def is_place(self) -> bool:
        return self.name in PLACES

    @property
    def is_numeric(self) -> bool:
        return all(isinstance(level, int | float) for level in self.levels)

    @property
    def is_age(self) -> bool:
        return self.name == "age" and self.is_numeric

    @property
    def edges(self) -> np.ndarray:
        return np.array([*self.levels, max(OLDEST, self.levels[-1] + 5)], dtype=float)

    @property
    def coordinates(self) -> np.ndarray:
        """What a function sees as `sim.people.<name>`: the levels, or the middle of each age group."""
        return (self.edges[1:] + self.edges[:-1]) / 2 if self.is_age else np.array(self.levels)

    @property
    def labels(self) -> list[str]:
        if not self.is_age:
            return list(map(str, self.levels))
        ends = [f"-{high - 1:g}" if high % 1 == 0 and high - low > 1 else "" for low, high in pairwise(self.levels)]
        return [f"{low:g}{end}" for low, end in zip(self.levels, [*ends, "+"], strict=True)]

    def index(self, level: Any) -> int:
        found = self.matching(level)
        if len(found) != 1:
            raise ValueError(f"{self.name} {level!r} covers several of the model's groups, where one is needed.")
        return found[0]

    def matching(self, label: Any) -> list[int]:
        """The levels that a label means: itself, in any letter case, or those in an age range such as '15-64'."""
        for same in (operator.eq, lambda level, label: _folded(level) == _folded(label)):
            if found := [i for i, level in enumerate(self.levels) if same(level, label)]:
                return found[:1]
        if self.name == "sex" and (found := [i for i, x in enumerate(self.levels) if sex_of(x) == sex_of(label) != ""]):
            return found
        if self.is_age and (band := band_of(label)):
            bounds = [*self.levels, math.inf]
            low = self.levels[0] if band.low == 0 and band.is_exact else band.low
            low += band.is_over and low + 1 in bounds
            if band.high is None:
                high = bounds[bounds.index(low) + 1] if low in bounds else None
            else:
                ends = [band.high] if band.is_exact else [band.high + 1, band.high]
                high = next((end for end in ends if end in bounds), math.inf if ends[0] > self.edges[-1] else None)
            if low in bounds and high is not None and high > low:
                return list(range(bounds.index(low), bounds.index(high)))
        advice = ""
        if self.name == "sex" and isinstance(_folded(label), float) and not self.is_numeric:
            codes = option("replace={title: {code: 'male', code: 'female'}}")
            advice = f" Sources differ in their codes for the sexes, so say which is which, with {codes}."
        raise ValueError(unknown(f"level of {self.name}", label, self.levels) + advice)

    def indices(self, labels: Iterable[Any]) -> list[int]:
        """`index`, for many labels among many levels."""
        matching = self.matcher()
        return [found[0] if len(found := matching(label)) == 1 else self.index(label) for label in labels]

    def matcher(self) -> Callable[[Any], list[int]]:
        """`matching`, for many labels among many levels."""
        positions = {_folded(level): index for index, level in reversed(list(enumerate(self.levels)))}
        positions |= {(level,): index for index, level in enumerate(self.levels)}

        def matching(label: Any) -> list[int]:
            index = positions.get((label,), positions.get(_folded(label)))
            return self.matching(label) if index is None else [index]

        return matching

    def is_split_at(self, age: float) -> bool:
        return self.is_age and age not in self.levels and age > self.levels[0]

    def meets(self, symbol: str, level: Any) -> np.ndarray:
        """Which levels meet a comparison."""
        if symbol == "in":
            return np.isin(np.arange(len(self)), [i for each in level for i in self.matching(each)])
        if not self.is_numeric:
            raise ValueError(f"The levels of {self.name} are names, so compare them with == or !=, not {symbol}.")
        compare = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}[symbol]
        if not self.is_age:
            return compare(np.array(self.levels), level)
        return (np.array(self.levels) < level) == symbol.startswith("<")


def sex_of(label: Any) -> str:
    """'female' or 'male' for the usual spellings, and otherwise ''."""
    return sex_in(str(label))


def _folded(label: Any) -> Any:
    try:
        return float(label)
    except (TypeError, ValueError):
        return str(label).strip().casefold()


@dataclass(frozen=True, eq=False)
class Split:
    """A dimension with the weight of each level. `total` is their sum where they are numbers of people.

    Only people in `states`, or those who meet `who`, have a level of it. The others of `who` are in one more, `NONE`.
    `census` is the population in its table's own bands of age, where the weights were summed from those.
    `table` is the one that they were read from, which may be by other dimensions too.
    """

    dimension: Dimension
    weights: Value
    total: Value = None
    is_guessed: bool = False
    states: tuple[Any, ...] | None = None
    who: Expr | None = None
    census: Sizes | None = None
    table: Table | None = None

    @property
    def is_partial(self) -> bool:
        return self.states is not None or self.who is not None


def read_split(name: str, given: Any, others: Iterable[str] = ()) -> Split:
    """One entry of `stratify=`: a list of levels, or a dict or a table of their shares or sizes.

    The table may be by the `others` too.
    """
    if isinstance(given, Split):
        return given
    if is_population(given):
        table = already_read(given, name)
        return replace(read_split(name, read_population(table, name, dict.fromkeys(others, ())).by_level), table=table)
    if isinstance(given, str) or not hasattr(given, "__len__") or len(given) == 0:
        raise ValueError(f"Stratify by {name} with a list of levels, or a dict or a table of their shares or sizes.")
    has_weights = isinstance(given, Mapping) or hasattr(given, "items")
    labels = [label for label, _ in given.items()] if has_weights else list(given)
    if name == "age" and any(map(is_range, labels)):
        labels = [low if low % 1 else int(low) for low in lower_bounds(labels, lambda _: "A group of age")[0]]
    dimension = Dimension(name, tuple(label.item() if isinstance(label, np.generic) else label for label in labels))
    if len(set(dimension.levels)) != len(dimension):
        raise ValueError(f"{name} has a level twice: {list(dimension.levels)}.")
    if dimension.is_age and not (np.diff(dimension.levels) > 0).all():
        raise ValueError(f"The age groups must be lower bounds in rising order, not {list(dimension.levels)}.")
    if not has_weights:
        weights = np.diff(dimension.edges) if dimension.is_age else np.ones(len(dimension))
        return Split(dimension, weights, is_guessed=len(dimension) > 1)
    try:
        weights = as_floats([weight for _, weight in given.items()])
    except (TypeError, ValueError):
        raise TypeError(f"The shares or sizes of {name} must be numbers.") from None
    weights = weights.ravel() if weights.size == len(dimension) else weights
    if weights.ndim > 1:
        raise ValueError(f"Each level of {name} has one share or size. For sizes by several dimensions, give a table.")
    known = known_value(weights)
    if known is None:
        # Under jit, shares cannot be told from sizes until the run.
        return Split(dimension, weights, weights.sum())
    if not (np.isfinite(known) & (known >= 0)).all() or not known.any():
        raise ValueError(f"The shares or sizes of {name} must be zero or more, and not all zero: {known}.")
    if known.max() > 1:
        return Split(dimension, weights, weights.sum())
    if abs(known.sum() - 1) > 1e-6:
        raise ValueError(f"The shares of {name} add to {known.sum():g}. They must add to 1, or be numbers of people.")
    return Split(dimension, weights)


def read_splits(stratify: Any) -> tuple[Split, ...]:
    if stratify is not None and not isinstance(stratify, Mapping):
        raise TypeError("stratify= takes a dict by dimension: dict(age=[0, 15, 65], risk=dict(low=0.8, high=0.2)).")
    dimensions = dict(stratify or {})
    states, who = dimensions.pop("states", None), dimensions.pop("who", None)
    splits = tuple(read_split(name, given, dimensions) for name, given in dimensions.items())
    return splits if states is None and who is None else tuple(_partial(split, states, who) for split in splits)


def _partial(split: Split, states: Any, who: Any) -> Split:
    name, levels = split.dimension.name, split.dimension.levels
    if split.dimension.is_place or split.dimension.is_age or (states is not None and who is not None):
        raise ValueError(
            f"{name} cannot have these: give states= or who=, and to a dimension that is not age or place."
        )
    if who is not None:
        if NONE in levels:
            raise ValueError(f"{name} has who=, so its level {NONE!r} is added for everyone else. Rename yours.")
        return replace(split, dimension=Dimension(name, (*levels, NONE)), total=None, who=as_condition(who))
    parts = [part for part in as_condition(states).walk() if not list(part.children())]
    if not all(isinstance(part, InState) for part in parts):
        raise TypeError(f"states= of {name} takes states, such as E | I, not {states!r}.")
    return replace(split, total=None, states=tuple(state for part in parts for state in part.members))  # type: ignore[attr-defined]
