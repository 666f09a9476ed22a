"""Logs of contacts, with a row for each time that two people met: telling one from a list of ties, and summing it."""

from typing import Any

import numpy as np

from ..io.tables import Table
from .reciprocal_ties import listed_once, pair_keys

# No weight is as large as a Unix time, or a date written 20200316.
_LEAST_STAMP = 1e7


def summed(
    pairs: np.ndarray, weights: np.ndarray | None, times: np.ndarray | None, is_directed: bool, names: Any, label: str
) -> tuple[np.ndarray, np.ndarray]:
    """Each pair once, with the number of its rows or the sum of their weights.

    An undirected contact that both of its ends record at one time counts once.
    """
    if times is not None and not is_directed:
        kept = listed_once(pairs, weights, names, label, times)
        pairs, weights = pairs[kept], None if weights is None else weights[kept]
    _, firsts, pair = np.unique(pair_keys(pairs, is_directed), return_index=True, return_inverse=True)
    return pairs[firsts] if is_directed else np.sort(pairs[firsts], 1), np.bincount(pair, weights).astype(float)


def may_start_with_times(table: Table) -> bool:
    """Whether three untitled columns could be `time i j`, and not `i j weight`.

    Being sorted says nothing, as both often are. The two ends are the columns that hold the same people.
    """
    if not table.has_numbers(2):
        return True
    if not (table.is_numbers(1) and table.is_numbers(2)) or (_values(table, 2) % 1 > 0).any():
        return False
    if not table.is_numbers(0):
        return not table.has_numbers(0)
    first, second, third = (_values(table, column) for column in range(3))
    as_ties, as_log = _overlap(first, second), _overlap(second, third)
    # A list has a tie once. In a log, someone meets two people at one time, or the time happens to be their id.
    odd = (first == second).sum() + len(table) - _count(table, 0, 1)
    if as_ties > max(2 * as_log, 0.1) and (not odd or (third.min() <= 1 and odd <= max(len(table) / 10, 1))):
        return False
    if odd:
        return True
    ids = np.union1d(first, second)
    is_numbering = ids[0] <= 1 and (np.diff(ids) == 1).all()
    is_triangle = (first < second).all() and (is_numbering or as_ties >= np.clip(2 / len(table), 0.15, 0.5))
    is_unlike_a_log = (second == third).any() or min((np.diff(first) > 0).sum(), (np.diff(first) < 0).sum()) > 0
    return not (is_triangle or as_ties >= 0.9 or (is_unlike_a_log and as_ties >= min(as_log, 0.5)))


def may_end_with_times(table: Table) -> bool:
    """Whether three untitled columns could be `i j time`: the numbers are too large, or pairs recur as they change."""
    third = _values(table, 2)
    pairs, steps = _count(table, 0, 1), np.diff(third)
    recurring = 0 if pairs == len(table) else _count(table, 0, 1, 2) - pairs
    is_rising = (steps > 0).sum() > 1 + 4 * (steps < 0).sum()
    return bool(third.min() >= _LEAST_STAMP or (recurring and is_rising) or recurring > max(pairs / 4, 2))


def _values(table: Table, column: int) -> np.ndarray:
    """A column's numbers, with NaN for any other cell, which is refused by its row once the columns are known."""
    return table.columns[column].least[table.columns[column].codes]


def distinct_rows(table: Table, *columns: int) -> np.ndarray:
    """A number for each row, from 0, which is the same where these columns are."""
    found = np.zeros(len(table), int)
    for column in columns:
        cells = table.columns[column]
        own = (
            cells.grouped(str)
            if np.isnan(cells.least).any()
            else np.unique(cells.least, return_inverse=True)[1][cells.codes]
        )
        found = np.unique(found * len(cells.cells) + own, return_inverse=True)[1] if found.any() else own
    return found


def _count(table: Table, *columns: int) -> int:
    return int(distinct_rows(table, *columns).max()) + 1


def _overlap(one: np.ndarray, other: np.ndarray) -> float:
    """The share of their distinct values that both have."""
    one, other = np.unique(one), np.unique(other)
    both = len(np.intersect1d(one, other, assume_unique=True))
    return both / (len(one) + len(other) - both)
