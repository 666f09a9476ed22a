"""Cells of a series that are known only to lie below or above a limit, such as `<0.5`, `>200` and `ND`."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from .tables import CellType, Table, option
from .tables.cells import readings
from .tables.columns import TypedColumn

_COMPARED = re.compile(
    r"(?:(?P<below><=?|\u2264|less than|fewer than)|>=?|\u2265|more than|greater than) ?(?P<limit>[\d.,].*)",
    re.IGNORECASE,
)
_NOT_DETECTED = re.compile(
    r"n\.? ?d\.?|not detected|non[- ]?detect(ed)?|bdl|blo?d|(<|below) ?(lo?d|m?dl)", re.IGNORECASE
)


class Censored(NamedTuple):
    """A column's cells, by row.

    Attributes:
        least: Each cell's number, or the least that it could be, which is not below 0.
        most: The most that it could be. In a column of whole numbers, both are whole.
        limits: The ends of the interval of each censored cell, as a measurement, in two rows; NaN for other cells.
            None if there is no such cell.
    """

    least: np.ndarray
    most: np.ndarray
    limits: np.ndarray | None


def checked_limit(given: Any) -> Any:
    """`detection_limit=` of `ss.SimData`."""
    for each in given.values() if isinstance(given, Mapping) else [] if given is None else [given]:
        if isinstance(each, bool) or not (
            isinstance(each, str) or (isinstance(each, Real) and 0 < float(each) < math.inf)
        ):
            raise ValueError(
                f"detection_limit= is a number above 0, a column title, or a dict of them by series, not {each!r}."
            )
    return given


def titles_in(given: Any) -> list[str]:
    """The columns that `detection_limit=` names."""
    return [each for each in (given.values() if isinstance(given, Mapping) else [given]) if isinstance(each, str)]


def is_measured(cells: TypedColumn) -> bool:
    """Whether a column has fractions, and so is not of counts."""
    return bool(np.any(cells.least[cells.types == CellType.NUMBER] % 1))


def is_all_censored(cells: TypedColumn) -> bool:
    """Whether a column has cells, and each that is filled is under or over a limit."""
    labels = [label for label, kind in zip(cells.labels, cells.types, strict=True) if kind != CellType.MISSING]
    return bool(labels) and all(_NOT_DETECTED.fullmatch(each) or _COMPARED.fullmatch(each) for each in labels)


def censored(table: Table, column: int, detection_limit: float | str | None) -> Censored:
    """A column of observations. With a `detection_limit`, no value at or under it was measured."""
    cells = table.columns[column]
    if detection_limit is None and not cells.has(CellType.SUPPRESSED, CellType.TEXT):
        return Censored(*table.bounds(column), None)
    signs = np.array([_signs(table, column, entry) for entry in range(len(cells.cells))]).reshape(-1, 4)
    # The table refuses any other text.
    rest = replace(cells, types=np.where(signs[:, :2].any(1), CellType.MISSING, cells.types))
    least, most = table.with_cells(column, rest).bounds(column)
    is_below, is_above, is_strict = signs[cells.codes, :3].T.astype(bool)
    limit = signs[cells.codes, 3]
    if isinstance(detection_limit, str):
        detectable = table.numbers(table.column(detection_limit))
    else:
        detectable = np.full(len(table), math.nan if detection_limit is None else detection_limit)
    is_number, is_unstated = cells.are(CellType.NUMBER), is_below & np.isnan(limit)
    _require_limits(table, column, detection_limit, detectable, is_unstated | (is_number & (least <= 0)), is_unstated)
    is_undetected = is_unstated | (is_number & (least <= detectable))
    is_below, is_strict = is_below | is_undetected, is_strict | (is_undetected & (least != detectable))
    limit = np.where(is_undetected, detectable, limit)
    # A suppressed count is not zero where zeros are printed. Under a limit of detection, no zero is told apart.
    has_fractions = is_measured(cells)
    is_positive = is_below & np.isnan(detectable) & (cells.prints_zeros and not has_fractions)
    lows = np.select([is_above, is_positive, is_below], [limit, 0.0, -math.inf], math.nan)
    highs = np.select([is_above, is_below], [math.inf, limit], math.nan)
    if has_fractions:
        under = over = limit
    else:
        under = np.where(is_strict, np.ceil(limit) - 1, np.floor(limit))
        over = np.where(is_strict, np.floor(limit) + 1, np.ceil(limit))
    least = np.select([is_above, is_positive, is_below], [over, np.minimum(under, 1), 0.0], least)
    most = np.select([is_above, is_below], [math.inf, under], most)
    return Censored(least, most, np.stack([lows, highs]) if (is_below | is_above).any() else None)


def _signs(table: Table, column: int, entry: int) -> tuple[bool, bool, bool, float]:
    """Whether a cell says that it is below, whether above, whether strictly, and the limit if it states one."""
    cells = table.columns[column]
    cell = cells.cells[entry]
    if isinstance(cell, str) and _NOT_DETECTED.fullmatch(cell):
        return True, False, True, math.nan
    match = _COMPARED.fullmatch(cell) if isinstance(cell, str) else None
    if not match or not (found := readings(match["limit"], table.decimal)):
        return False, False, False, math.nan
    where = table.where(int(np.argmax(cells.codes == entry)), column)
    if len(found) > 1:
        raise ValueError(
            f"{where}: the limit in {cell!r} could be {min(found):g} or {max(found):g}. Say which with "
            f"{option('decimal=' + repr('.'))} or decimal=','."
        )
    limit, is_below = found.pop(), bool(match["below"])
    if not math.isfinite(limit) or (is_below and limit <= 0):
        raise ValueError(f"{where}: {cell!r} has no limit above 0. Say what it stands for with {option('replace=')}.")
    return is_below, not is_below, not set(cell) & set("=\u2264\u2265"), limit


def _require_limits(
    table: Table, column: int, given: Any, limits: np.ndarray, is_needed: np.ndarray, is_unstated: np.ndarray
) -> None:
    for row in np.flatnonzero(is_unstated)[:1] if given is None else ():
        raise ValueError(
            f"{table.where(row, column)}: {table.label(row, column)!r} is below a limit of detection that it does not "
            "state. Give ss.SimData(..., detection_limit=) a number, or the title of a column."
        )
    for row in np.flatnonzero((is_needed & np.isnan(limits)) | (limits <= 0))[:1] if isinstance(given, str) else ():
        raise ValueError(
            f"{table.where(row, table.column(given))} must be a limit of detection above 0, for the "
            f"{table.label(row, column)!r} in {table.header[column]!r}."
        )
