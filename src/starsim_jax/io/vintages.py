"""A table of vintages, which holds each figure as it stood on each of several days."""

import re
from typing import Any

import numpy as np

from ..model.timeline import as_datetime, is_date
from .tables import CellType, Table, numbered, words

_TITLE = re.compile(r"(data |date )?as ?(of|at)( date)?|(vintage|issue|version|snapshot)( date)?")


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


def rows_as_of(table: Table, column: int, keys: np.ndarray, values: list[int], as_of: Any) -> tuple[np.ndarray, Any]:
    """Which rows were current on a day, or at the last; and the vintage that was then the latest.

    Where each vintage is the table published afresh, those are the rows of that one. Where a vintage holds only what
    changed, they are each figure's latest.

    Args:
        table: The table.
        column: Its column of vintages.
        keys: What each row is a figure of.
        values: Its columns of figures.
        as_of: The day, as `as_time` gives it, or None.
    """
    if as_of is None and keys.max() + 1 == len(table) and table.columns[column].has(CellType.MISSING):
        # With one row for each figure, there is nothing to choose.
        return np.ones(len(table), bool), None
    table.require_filled(column, "Every row needs its vintage.")
    is_numbered = table.is_numbers(column) and not is_date(as_of)
    vintages = table.numbers(column) if is_numbered else table.dates(column)
    is_known = np.ones(len(table), bool)
    if as_of is not None:
        if is_date(as_of) == is_numbered:
            raise ValueError(f"{table.where(0, column)} is a date, so as_of= must be one too.")
        # What was published during a day was known by its end.
        is_known = (vintages if is_numbered else vintages.astype("datetime64[D]")) <= as_of
    if not is_known.any():
        raise ValueError(
            f"{table.where(int(vintages.argmin()), column)} is the earliest vintage, {shown(vintages.min())}, so "
            f"nothing was known on {shown(as_of)}. Give a later as_of=."
        )
    latest, order = vintages[is_known].max(), np.lexsort((vintages, keys))
    is_reissued = (keys[order][1:] == keys[order][:-1]) & (vintages[order][1:] != vintages[order][:-1])
    figures = numbered(keys, *(table.columns[i].most[table.columns[i].codes] for i in values))[1][order]
    if 10 * (is_reissued & (figures[1:] == figures[:-1])).sum() > is_reissued.sum():
        return vintages == latest, latest
    newest = np.full(keys.max() + 1, vintages.min())
    np.maximum.at(newest, keys[is_known], vintages[is_known])
    return is_known & (vintages == newest[keys]), latest
