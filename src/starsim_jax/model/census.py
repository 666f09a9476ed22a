"""A population by several dimensions at once, from the tables that a sim is given."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..backend.arrays import known_value, share_of
from ..errors import refuse
from ..io.tables import option
from .dimensions import Dimension, Split
from .people import People
from .populations import Levels, is_by, is_population, read_cells, read_population

_MOST_SWEEPS, _CLOSE = 2000, 1e-10
# Tables that no population fits to within this share of it contradict each other.
_AGREEMENT = 1e-3


class Ages(NamedTuple):
    """A table's own bands of age: their `edges`, and their `sizes`, shaped (*the dimensions `names`, bands)."""

    edges: np.ndarray
    names: tuple[str, ...]
    sizes: np.ndarray


@dataclass(frozen=True, eq=False)
class Census:
    """What tables say of the population beyond each dimension's own sizes.

    Attributes:
        splits: The dimensions that they are by.
        shares: The share of people in each cell of those.
        ages: The bands that agents' ages are drawn from.
        by_lot: The dimensions whose own weights hold for the newborn.
    """

    splits: tuple[Split, ...]
    shares: np.ndarray
    ages: Ages | None = None
    by_lot: frozenset[str] = frozenset()

    @property
    def names(self) -> list[str]:
        return [split.dimension.name for split in self.splits]

    def association(self, names: Sequence[str | None], is_birth: bool = False) -> np.ndarray | None:
        """Each cell's share over the product of its dimensions' weights, or None where that is 1 throughout.

        It has an axis for each of `names`, and is summed over the other dimensions. The newborn of a place are like
        its youngest.
        """
        shares, splits = self.shares, dict(enumerate(self.splits))
        kept = {i for i, name in enumerate(self.names) if name in names and not (is_birth and name in self.by_lot)}
        for axis in (i for i, split in splits.items() if is_birth and split.dimension.is_age):
            within = tuple(i for i, split in splits.items() if not split.dimension.is_place)
            youngest, everyone = shares.take([0], axis), shares.sum(axis, keepdims=True)
            there = youngest.sum(within, keepdims=True)
            shares = np.where(there > 0, share_of(youngest, there) * everyone.sum(within, keepdims=True), everyone)
            kept.discard(axis)
        shares = shares.sum(tuple(set(splits) - kept))
        independent = functools.reduce(np.multiply.outer, (_margin(splits[i]) for i in sorted(kept)), np.ones(()))
        ratio = np.where(independent > 0, share_of(shares, independent), 1.0)
        if np.allclose(ratio, 1, rtol=_CLOSE * 10, atol=0):
            return None
        return laid_along(ratio, [self.names[i] for i in sorted(kept)], names)


def laid_along(values: np.ndarray, own: Sequence[str], names: Sequence[str | None]) -> np.ndarray:
    """An array whose first axes are `own`, with an axis for each of `names` in their place."""
    order = [own.index(name) for name in names if name in own]
    values = values.transpose((*order, *range(len(own), values.ndim)))
    return np.expand_dims(values, [axis for axis, name in enumerate(names) if name not in own])


def _margin(split: Split) -> np.ndarray:
    weights = np.asarray(known_value(split.weights))
    return weights / weights.sum()


class _Table(NamedTuple):
    """A table's people in the sim's groups, with an axis for each of `names`; and in its own bands, if it has ages."""

    title: str
    names: tuple[str, ...]
    sizes: np.ndarray
    ages: Ages | None


def _in_age_groups(edges: np.ndarray, dimension: Dimension) -> np.ndarray:
    """The share of each band that is in each group, with ages even within a band."""
    bounds = np.array([*dimension.levels, np.inf])
    return np.diff(np.clip((bounds - edges[:-1, None]) / np.diff(edges)[:, None], 0, 1))


def _positions(dimension: Dimension, labels: Levels, title: str) -> np.ndarray | None:
    """The level of each row; or None if they are all one, such as a country, which says nothing of the levels."""
    if len(labels.levels) == 1:
        return None
    try:
        found = dimension.indices(labels.levels)
        for index in sorted(set(range(len(dimension))) - set(found))[:1]:
            raise ValueError(f"It has no row for {dimension.levels[index]!r}.")
    except ValueError as error:
        advice = f"Correct it, or leave the column out, with {option('columns=[...], repeated=' + repr('sum'))}."
        refuse(ValueError(f"The population in {title} is by {dimension.name}, but not as the sim is. {error} {advice}"))
        return None
    return np.array(found)[labels.codes]


def _tabulated(source: Any, dimensions: Sequence[Dimension]) -> _Table:
    others = [each for each in dimensions if not each.is_age]
    cells = read_cells(source, {"age": ()} | {each.name: each.levels for each in others})
    found = {x.name: _positions(x, cells.labels[x.name], cells.title) for x in others if x.name in cells.labels}
    rows = {name: positions for name, positions in found.items() if positions is not None}
    own = cells.ages or Levels([0.0], np.zeros(len(cells.sizes), int))
    lows, bands = np.unique(own.levels, return_inverse=True)
    sizes, names = np.zeros((*(len(x) for x in others if x.name in rows), len(lows))), tuple(rows)
    np.add.at(sizes, (*rows.values(), bands[own.codes]), cells.sizes)
    edges = np.append(lows, own.end) if own.end else Dimension("age", tuple(lows)).edges
    ages = Ages(edges, names, sizes) if cells.ages else None
    for age in (each for each in dimensions if each.is_age and ages and each.levels[0] <= lows[0]):
        return _Table(cells.title, (*names, "age"), sizes @ _in_age_groups(edges, age), ages)
    return _Table(cells.title, names, sizes.sum(-1), ages)


def _sized(split: Split, tables: Iterable[_Table]) -> Split:
    """The dimension with sizes: if it has none, those of the first table that is by it."""
    for table in (each for each in tables if split.is_guessed and split.dimension.name in each.names):
        others = tuple(axis for axis, name in enumerate(table.names) if name != split.dimension.name)
        return replace(split, weights=table.sizes.sum(others), is_guessed=False)
    return split


def _fitted(start: np.ndarray, margins: Sequence[np.ndarray], what: str) -> np.ndarray:
    """Iterative proportional fitting: the shares nearest `start` that have these margins."""
    shares, worst = start / start.sum(), 0.0
    for _ in range(_MOST_SWEEPS):
        worst = 0.0
        for margin in margins:
            now = shares.sum(tuple(axis for axis, size in enumerate(margin.shape) if size == 1), keepdims=True)
            shares, worst = shares * share_of(margin, now), max(worst, abs(margin - now).sum())
        if worst < _CLOSE:
            break
    if worst > _AGREEMENT:
        refuse(ValueError(f"No population agrees with both {what}. Give the sizes in one table."))
        return functools.reduce(np.multiply, [x for x in margins if x.size == max(x.shape)], np.ones(start.shape))
    return shares


def _joined(splits: Sequence[Split], tables: Sequence[_Table], free: set[str]) -> np.ndarray:
    """The share in each cell. Each table is scaled to its dimensions' own sizes, but for those that are `free`."""
    names = [split.dimension.name for split in splits]
    margins = {x: laid_along(_margin(y), [x], names) for x, y in zip(names, splits, strict=True) if x not in free}
    scaled = [
        _fitted(
            laid_along(table.sizes, table.names, names),
            [margins[name] for name in table.names if name in margins],
            f"{table.title} and the sizes given for {' and '.join(table.names)}",
        )
        for table in tables
    ]
    start = np.ones([len(split.dimension) for split in splits])
    return _fitted(start, [*margins.values(), *scaled], " and ".join(table.title for table in tables))


def _from_total(splits: tuple[Split, ...], given: Any) -> tuple[tuple[Split, ...], float]:
    """The dimensions and the total, from the table in `total_pop=`. It gives sizes to those that have none."""
    levels = {x.dimension.name: x.dimension.levels for x in splits if not x.is_partial}

    def sized(split: Split) -> Split:
        dimension = split.dimension
        if not split.is_guessed or split.is_partial or not is_by(given, dimension.name, levels):
            return split
        found = read_population(given, dimension.name, levels)
        sizes = found.within(dimension.levels, "the sim's groups") if dimension.is_age else found.by_level
        weights = np.zeros(len(dimension))
        np.add.at(weights, rows := dimension.indices(sizes), list(sizes.values()))
        for index in sorted(set(range(len(dimension))) - set(rows))[:1]:
            raise ValueError(f"total_pop= has no row for the {dimension.name} {dimension.levels[index]!r}.")
        return replace(split, weights=weights, is_guessed=False, census=found if dimension.is_age else None)

    total = sum(read_population(given, None, levels).by_level.values())
    if total < 1.01:
        raise ValueError(f"The table in total_pop= adds to {total:g}. It must hold numbers of people, and not shares.")
    return tuple(map(sized, splits)), total


def populated(
    splits: tuple[Split, ...], of_diseases: tuple[Split, ...], total_pop: Any, people: People | None
) -> tuple[tuple[Split, ...], Any, Census | None]:
    """A sim's dimensions with their sizes, its total population, and what its tables say of their cells.

    Args:
        splits: The dimensions in the sim's `stratify=`.
        of_diseases: Those that its diseases add.
        total_pop: A number, a table or None.
        people: Its `ss.People`, which adds the dimension of sex.
    """
    sources = [total_pop] if is_population(total_pop) else []
    splits, total_pop = _from_total(splits, total_pop) if sources else (splits, total_pop)
    by_lot = set[str]()
    if people is not None:
        is_declared = any(x.dimension.name == "sex" and not x.is_guessed for x in splits)
        elsewhere = {split.dimension.name for split in of_diseases}
        splits, by_lot = people.splits(splits, elsewhere), set() if is_declared or "sex" in elsewhere else {"sex"}
        sources = [people.table, *sources]
        people.refuse_other_sexes(next(x for x in (*splits, *of_diseases) if x.dimension.name == "sex"))
    sources = [x for x in (*sources, *(split.table for split in (*splits, *of_diseases))) if x is not None]
    if not sources:
        return splits, total_pop, None
    every = {x.dimension.name: x for x in (*of_diseases, *splits) if not x.is_partial and len(x.dimension) > 1}
    every = {name: split for name, split in every.items() if known_value(split.weights) is not None}
    tables = [_tabulated(source, [split.dimension for split in every.values()]) for source in sources]
    splits = tuple(split if split.is_partial else _sized(split, tables) for split in splits)
    every |= {split.dimension.name: split for split in splits if split.dimension.name in every}
    # These keep their own weights, but start as the tables have them.
    free = {name for name, x in every.items() if x.is_guessed or (name in by_lot and people and not people.has_sexes)}
    ages = next((table.ages for table in tables if table.ages), None)
    if people is not None and people.has_ages and people.table is None:
        ages = None
    tables = [table for table in tables if len(table.names) > 1 or free.intersection(table.names)]
    joint = tuple(split for name, split in every.items() if any(name in table.names for table in tables))
    shares = _joined(joint, tables, free) if tables else np.ones(())
    return splits, total_pop, Census(joint, shares, ages, frozenset(by_lot))
