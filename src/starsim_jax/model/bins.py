"""Tables of values by bins of age, by sex, by year, or by any other property: life tables, and the like."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..io.tables import Table, folded, is_total, marks, option, read_table
from ..io.tables.bands import lower_bounds, standard_title
from ..settings import require_memory
from .dimensions import sex_of
from .expressions import Expr, Number

# The names that the UN's World Population Prospects and the Human Mortality Database give their columns.
_KEYS = {"time": "year"}
_VALUES = ("value", "mx", "qx", "asfr", "cbr", "cdr", "rate", "population")


@dataclass(frozen=True, eq=False)
class Bins(Expr):
    """`values` has an axis for each of `keys`: a property, and its labels or the lower bounds of its bins.

    `end` is the age at which the last band ends, if it was written with one. `constant` has the name and the cell of
    each column that is the same throughout.
    """

    keys: tuple[tuple[str, tuple[Any, ...]], ...]
    values: Number
    column: str
    end: float | None = None
    constant: tuple[tuple[str, str], ...] = ()


def _name(title: str) -> str:
    name = " ".join(title.split()).casefold()
    return _KEYS.get(name) or (usual if (usual := standard_title(name)) in ("age", "sex") else name)


def _labels(table: Table, column: int, name: str) -> tuple[list[Any], float | None]:
    """Each row's label or lower bound, and where the last band ends."""
    cells = table.labels(column)
    if name in ("age", "year") or "" in cells:
        table.require_filled(column, f"Every row needs its {name}.")
    if name == "age" or (name == "year" and not table.is_numbers(column)):
        return lower_bounds(cells, lambda row: table.where(row, column))
    if all(map(marks, cells)):
        return table.numbers(column).tolist(), None
    return [sex_of(cell) or folded(cell) for cell in cells] if name == "sex" else cells, None


def read_bins(source: Any, **options: Any) -> Bins:
    """A table with one row for each combination of its keys, and one column of values."""
    table = read_table(source, options, lambda cell: _name(cell) in (*_VALUES, "age", "sex", "year"))
    names = list(map(_name, table.header))
    found = [i for i, name in enumerate(names) if name in _VALUES]
    if len(found) != 1 or not len(table):
        raise ValueError(
            f"{table.name} needs some rows, and one column of values, named {', '.join(_VALUES[:-1])} or "
            f"{_VALUES[-1]}. Its columns are {', '.join(table.header)}. Rename one with "
            f"{option('replace={title: new title}')}, or keep some with columns=."
        )
    used = [i for i, name in enumerate(names) if name and i != found[0] and any(table.labels(i))]
    used = used or [i for i in range(len(names)) if i != found[0] and any(table.labels(i))]
    table = table.without_totals(i for i in used if standard_title(names[i]))
    table.numbers(found[0], may_be_empty=False)
    columns, end = dict[str, list[Any]](), None
    for column in used:
        if (name := names[column]) in columns:
            raise ValueError(f"{table.name} has two columns for {name}. Keep one, with {option('columns=[...]')}.")
        columns[name], last = _labels(table, column, name)
        end = last if name == "age" else end
    # A column that is the same throughout, such as the country, says nothing.
    keys = {name: tuple(sorted(set(labels))) for name, labels in columns.items()}
    keys = {x: y for x, y in keys.items() if len(y) > 1 or x == "age" or (x == "sex" and not is_total(str(y[0])))}
    shape = tuple(map(len, keys.values()))
    require_memory(float(np.prod(shape, dtype=float)), f"{table.name}, by {' and '.join(keys)},", "Keep fewer columns")
    grid, places = np.full(shape, np.nan), [{label: i for i, label in enumerate(each)} for each in keys.values()]
    indices = [tuple(x[columns[y][row]] for x, y in zip(places, keys, strict=True)) for row in range(len(table))]
    values = table.merged(indices, found, " and ".join(keys) or "bin").numbers(found[0])
    for index, value in zip(dict.fromkeys(indices), values, strict=True):
        grid[index] = value
    for index in np.argwhere(np.isnan(grid))[:1]:
        missing = ", ".join(f"{name} {labels[i]}" for (name, labels), i in zip(keys.items(), index, strict=True))
        raise ValueError(
            f"{table.name} has no row for {missing}. It needs one for each combination of {', '.join(keys)}."
        )
    constant = tuple((names[i], table.label(0, i)) for i in used if names[i] not in keys)
    return Bins(tuple(keys.items()), Number(grid), names[found[0]], end, constant)
