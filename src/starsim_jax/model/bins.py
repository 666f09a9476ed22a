"""Tables of values by bins of age, by sex, by year, or by any other property: life tables, and the like."""

import itertools
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..settings import require_memory
from .dimensions import sex_of
from .expressions import Expr, Number
from .tables import MISSING, Table, folded, read_table

# The names that the UN's World Population Prospects and the Human Mortality Database give their columns.
_KEYS = {"agegrpstart": "age", "agegrp": "age", "age group": "age", "age_group": "age", "time": "year", "gender": "sex"}
_VALUES = ("value", "mx", "qx", "asfr", "cbr", "cdr", "rate", "population")
_BIN = re.compile(r"\[?(\d+(?:\.\d+)?)\s*(?:\+|(?:-|\u2013|to|_)\s*(\d+(?:\.\d+)?))")
_EVERYONE = ("both", "both sexes", "total", "all")


@dataclass(frozen=True, eq=False)
class Bins(Expr):
    """`values` has an axis for each of `keys`: a property, and its labels or the lower bounds of its bins.

    `end` is the age at which the last band ends, if it was written with one.
    """

    keys: tuple[tuple[str, tuple[Any, ...]], ...]
    values: Number
    column: str
    end: float | None = None


def _labels(table: Table, column: int, name: str) -> list[Any]:
    cells = table.text(column)
    for row in (
        row for row, cell in enumerate(cells) if not cell or (name in ("age", "year") and cell.lower() in MISSING)
    ):
        raise ValueError(f"{table.where(row, column)} is empty. Every row needs its {name}.")
    if table.is_numbers(column) and not any(cell.lower() in MISSING for cell in cells):
        return table.numbers(column).tolist()
    if name == "sex":
        return [sex_of(cell) or folded(cell) for cell in cells]
    if name not in ("age", "year"):
        return cells
    lows = []
    for row, cell in enumerate(cells):
        span, is_under = _BIN.fullmatch(cell), re.fullmatch(r"(<|under)\s*\d+", cell.lower())
        if not (span or is_under or re.fullmatch(r"\d+(\.\d+)?", cell)):
            raise ValueError(f"{table.where(row, column)}: {cell!r} is not a number, or a range such as 15-19 or 80+.")
        lows.append(0.0 if is_under else float(span[1] if span else cell))
    return lows


def _end_of_bands(table: Table, column: int, lows: list[float]) -> float | None:
    """Bands may be written 15-19 or 15-20. Raises if one does not end where the next begins."""
    following, end, slack = dict(itertools.pairwise(sorted(set(lows)))), None, 1.0
    for row, (cell, low) in enumerate(zip(table.text(column), lows, strict=True)):
        span = _BIN.fullmatch(cell)
        if span and span[2] and low not in following:
            end = float(span[2])
        elif span and span[2]:
            slack = following[low] - float(span[2])
            if not 0 <= slack <= 1:
                raise ValueError(
                    f"{table.where(row, column)} is {cell}, but the next band starts at {following[low]:g}."
                )
    return end and end + slack


def read_bins(source: Any, **options: Any) -> Bins:
    """A table with one row for each combination of its keys, and one column of values."""
    table = read_table(source, **options)
    names = [folded(name) for name in table.header]
    found = [i for i, name in enumerate(names) if name in _VALUES]
    if len(found) != 1 or not table.rows:
        raise ValueError(
            f"{table.name} needs some rows, and one column of values, named {', '.join(_VALUES[:-1])} or "
            f"{_VALUES[-1]}. "
            f"Its columns are {', '.join(table.header)}."
        )
    values, columns, end = table.numbers(found[0]), dict[str, list[Any]](), None
    for row in np.flatnonzero(np.isnan(values))[:1]:
        raise ValueError(f"{table.where(row, found[0])} has no value.")
    for column, name in ((i, _KEYS.get(x, x)) for i, x in enumerate(names) if i != found[0] and any(table.text(i))):
        if name in columns:
            raise ValueError(f"{table.name} has two columns for {name}. Keep one.")
        columns[name] = _labels(table, column, name)
        end = _end_of_bands(table, column, columns[name]) if name == "age" else end
    rows = list(range(len(values)))
    if "sex" in columns:
        rows = [row for row in rows if columns["sex"][row] not in _EVERYONE] or rows
    # A column that is the same throughout, such as the country, says nothing.
    keys = {name: tuple(sorted({labels[row] for row in rows})) for name, labels in columns.items()}
    keys = {x: y for x, y in keys.items() if len(y) > 1 or x == "age" or (x == "sex" and y[0] not in _EVERYONE)}
    shape = tuple(map(len, keys.values()))
    require_memory(float(np.prod(shape, dtype=float)), f"{table.name}, by {' and '.join(keys)},", "Keep fewer columns")
    grid, places = np.full(shape, np.nan), [{label: i for i, label in enumerate(each)} for each in keys.values()]
    for row in rows:
        index = tuple(place[columns[name][row]] for name, place in zip(keys, places, strict=True))
        if not np.isnan(grid[index]):
            raise ValueError(
                f"{table.name}, row {table.lines[row]}, repeats the {' and '.join(keys) or 'bin'} of an earlier one."
            )
        grid[index] = values[row]
    for index in np.argwhere(np.isnan(grid))[:1]:
        missing = ", ".join(f"{name} {labels[i]}" for (name, labels), i in zip(keys.items(), index, strict=True))
        raise ValueError(
            f"{table.name} has no row for {missing}. It needs one for each combination of {', '.join(keys)}."
        )
    return Bins(tuple(keys.items()), Number(grid), names[found[0]], end)
