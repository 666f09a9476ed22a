"""A table of vintages, which holds each figure as it stood on each of several days."""

import re
from typing import Any

import numpy as np

from ..model.timeline import as_datetime, is_date
from .tables import CellType, Table, words

_TITLE = re.compile(r"(data |date )?as ?(of|at)( date)?|(vintage|issue|version|snapshot)( date)?")
_RESTATED = 0.9


def is_vintage_title(title: str) -> bool:
    return bool(_TITLE.fullmatch(words(title)))


def as_time(when: Any, name: str) -> Any:
    """An option that is a date or a number, as `datetime64` or a float."""
    if is_date(when):
        return np.datetime64(as_datetime(when), "us")
    if isinstance(when, bool) or not isinstance(when, int | float | np.number):
        raise TypeError(f"{name}= must be a date such as '2020-03-16', or a number, not {when!r}.")
    return float(when)


def shown(time: Any) -> str:
    return str(time.astype("datetime64[s]")).removesuffix("T00:00:00") if is_date(time) else f"{time:g}"


def _is_published_whole(vintages: np.ndarray, keys: np.ndarray, times: np.ndarray, latest: Any) -> bool:
    """Whether vintages restate nearly all of the one before, and the latest does too, or else begins a new season."""
    distinct, ranks = np.unique(vintages, return_inverse=True)
    rank, pairs = int(np.searchsorted(distinct, latest)), keys * (len(distinct) + 1) + ranks
    if not rank:
        return True
    shares = (np.bincount(ranks, np.isin(pairs + 1, pairs)) / np.bincount(ranks))[:-1]
    is_new_season = not shares[rank - 1] and len(np.unique(times[ranks == rank])) > 2
    return bool(np.median(shares) >= _RESTATED and (shares[rank - 1] >= _RESTATED or is_new_season))


def vintages_in(table: Table, column: int, as_of: Any) -> np.ndarray:
    """Each row's vintage. Numbers of eight digits are dates, if `as_of` is one."""
    is_numbered = table.is_numbers(column) and not (is_date(as_of) and {*map(len, table.levels(column))} == {8})
    return table.numbers(column) if is_numbered else table.dates(column)


def rows_as_of(table: Table, column: int, keys: np.ndarray, times: np.ndarray, as_of: Any) -> tuple[np.ndarray, Any]:
    """Which rows were current on a day, or at the last; and the vintage that was then the latest.

    Those are each figure's latest or, where each vintage is the table published afresh, the rows of that one.

    Args:
        table: The table.
        column: Its column of vintages.
        keys: What each row is a figure of.
        times: Each row's own time.
        as_of: The day, as `as_time` gives it, or None.
    """
    if as_of is None and keys.max() + 1 == len(table) and table.columns[column].has(CellType.MISSING):
        # With one row for each figure, there is nothing to choose.
        return np.ones(len(table), bool), None
    table.require_filled(column, "Every row needs its vintage.")
    vintages = vintages_in(table, column, as_of)
    is_known, is_numbered = np.ones(len(table), bool), vintages.dtype.kind != "M"
    if as_of is not None:
        if is_date(as_of) == is_numbered:
            kind = "number" if is_numbered else "date"
            raise ValueError(f"{table.where(0, column)} is a {kind}, so as_of= must be one too.")
        # What was published during a day was known by its end.
        is_known = (vintages if is_numbered else vintages.astype("datetime64[D]")) <= as_of
    if not is_known.any():
        raise ValueError(
            f"{table.where(int(vintages.argmin()), column)} is the earliest vintage, {shown(vintages.min())}, so "
            f"nothing was known on {shown(as_of)}. Give a later as_of=."
        )
    latest = vintages[is_known].max()
    if _is_published_whole(vintages[is_known], keys[is_known], times[is_known], latest):
        return vintages == latest, latest
    newest = np.full(keys.max() + 1, vintages.min())
    np.maximum.at(newest, keys[is_known], vintages[is_known])
    return is_known & (vintages == newest[keys]), latest
