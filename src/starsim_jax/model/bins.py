"""Tables of values by bins of age, by sex, by year, or by any other property: life tables, and the like."""

import itertools
import math
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..errors import use_of_earlier_work
from ..io.tables import CellType, Table, folded, is_total, marks, numbered, option, read_table, words
from ..io.tables.bands import is_range, lower_bounds, refuse_codes, standard_title
from ..io.tables.coded_totals import without_coded_totals
from ..io.tables.keys import Key
from .dimensions import PLACES, sex_of
from .expressions import Expr, Number

# The names that the UN's World Population Prospects and the Human Mortality Database give their columns.
_KEYS = {"time": "year"}
_VALUES = ("value", "mx", "qx", "asfr", "cbr", "cdr", "rate", "population")
_ALWAYS_AXES = ("age", "sex", "year", *PLACES)
_CODE = re.compile(r"(code|id|order|notes?)$|^iso")


@dataclass(frozen=True, eq=False)
class Bins(Expr):
    """A table of values by bins, such as a life table, as an expression.

    `values` has an axis for each of `keys`: a property, and its labels or the lower bounds of its bins.

    `end` is the age at which the last band ends, if it was written with one. `constant` has the name and the cell of
    each column that is the same throughout. `unused` are the other columns that are no axis.
    """

    keys: tuple[tuple[str, tuple[Any, ...]], ...]
    values: Number
    column: str
    end: float | None = None
    constant: tuple[tuple[str, str], ...] = ()
    unused: tuple[str, ...] = ()


def _name(title: str) -> str:
    name = " ".join(title.split()).casefold()
    return _KEYS.get(name) or (usual if (usual := standard_title(name)) in ("age", "sex") else name)


class _Axis(NamedTuple):
    """A column's labels or lower bounds in rising order, each row's position among them, and the last band's end."""

    labels: tuple[Any, ...]
    codes: np.ndarray
    end: float | None


def _axis(table: Table, column: int, name: str) -> _Axis:
    firsts, codes = numbered(table.columns[column].codes)
    cells, end = [table.label(row, column) for row in firsts], None
    labels: list[Any]
    if name in ("age", "year") or "" in cells:
        table.require_filled(column, f"Every row needs its {name}.")
    if name == "age":
        refuse_codes(table.header[column], list(dict.fromkeys(cells)), table.where(0, column))
    if name == "age" or (name == "year" and not table.is_numbers(column)):
        labels, end = lower_bounds(cells, lambda index: table.where(firsts[index], column))
    elif all(map(marks, cells)):
        labels = table.numbers(column)[firsts].tolist()
    else:
        labels = [sex_of(cell) or folded(cell) for cell in cells] if name == "sex" else cells
    places = {label: index for index, label in enumerate(sorted(set(labels)))}
    return _Axis(tuple(places), np.array([places[label] for label in labels])[codes], end)


def _usual_axes(table: Table, names: list[str], used: list[int]) -> list[int]:
    """The columns of age, sex, year and place. Of two that say the same, the one with bands, which tell their end."""
    axes = []
    for name in _ALWAYS_AXES:
        columns = [i for i in used if names[i] == name]
        keys = [Key.of(table.columns[i]) for i in columns]
        if not all(a.determines(b) for a, b in itertools.permutations(keys, 2)):
            titles = " and ".join(table.header[i] for i in columns)
            raise ValueError(
                f"{table.name} has two columns for {name}, {titles}, which differ. Leave one out, with "
                f"{option('drop=[title]')}."
            )
        axes += sorted(columns, key=lambda i: (not any(map(is_range, table.levels(i))), not table.is_numbers(i)))[:1]
    return axes


def _other_axes(table: Table, usual: list[int], others: list[int]) -> list[int]:
    """The fewest further columns that tell the rows apart, each crossed with the rest.

    A code, a note or a count is not crossed with the rest, so it is no axis.
    """
    base = Key.joint((Key.of(table.columns[i]) for i in usual), len(table))
    keys = {i: Key.of(table.columns[i]) for i in others if base.count < len(table)}

    def rank(i: int) -> tuple[Any, ...]:
        cells = table.columns[i]
        return (
            keys[i].count,
            cells.has(CellType.MISSING),
            bool(_CODE.search(words(table.header[i]))),
            table.is_numbers(i),
        )

    chosen, rows = list[int](), base.count
    # A column that lacks a few combinations is an axis too, so that they are asked for.
    for least in (1.0,) if table.repeated else (1.0, 0.51):
        for column in sorted(keys, key=rank):
            if rows == len(table):
                break
            # A country takes the place of its continent.
            rest = [i for i in chosen if not keys[column].determines(keys[i])]
            before = Key.joint([base, *(keys[i] for i in rest)], len(table))
            after = before.by(keys[column]).count
            if after > rows and after >= least * before.count * keys[column].count:
                chosen, rows = [*rest, column], after
    return chosen


def _end_by_span(table: Table, axis: _Axis) -> float | None:
    """Where the last band ends, in a table that gives their widths as the UN does. An open band has -1."""
    for column, title in enumerate(table.header):
        if words(title) == "agegrpspan" and table.is_numbers(column) and not use_of_earlier_work():
            span = float(table.numbers(column)[axis.codes.argmax()])
            return axis.labels[-1] + span if span > 0 else None
    return None


def read_bins(source: Any, **options: Any) -> Bins:
    """A table with one row for each combination of its keys, and one column of values. Others are not read."""
    table = read_table(source, options, lambda cell: _name(cell) in (*_VALUES, "age", "sex", "year"))
    names = list(map(_name, table.header))
    found = [i for i, name in enumerate(names) if name in _VALUES]
    if len(found) != 1 or not len(table):
        raise ValueError(
            f"{table.name} needs some rows, and one column of values, named {', '.join(_VALUES[:-1])} or "
            f"{_VALUES[-1]}. Its columns are {', '.join(table.header)}. Rename one with "
            f"{option('replace={title: new title}')}, or keep some with columns=."
        )
    filled = [
        i for i, cells in enumerate(table.columns) if i != found[0] and any(map(cells.label, range(len(cells.cells))))
    ]
    used = [i for i in filled if names[i]] or filled
    table = table.without_totals(i for i in used if standard_title(names[i]))
    is_blank = np.array([table.columns[i].are(CellType.MISSING) for i in used if names[i] in _ALWAYS_AXES])
    if is_blank.any():
        # A row of totals may be named in any column.
        is_named = np.any([table.columns[i].meets(is_total) for i in used], 0)
        table = table.with_rows(~(is_named & is_blank.any(0)) | is_named.all())
    is_counts = not (table.numbers(found[0], may_be_empty=False) % 1).any()
    usual = _usual_axes(table, names, used)
    others = [i for i in used if names[i] not in _ALWAYS_AXES]
    columns = sorted([*usual, *_other_axes(table, usual, others)])
    if table.repeated in ("sum", "mean"):
        table = without_coded_totals(table.without_totals(set(others) - set(columns)), found, columns)
    # A total that stays is no group of the sim's, and is refused there.
    table = without_coded_totals(table, found, otherwise=None) if is_counts else table
    axes = {names[i]: _axis(table, i, names[i]) for i in columns}
    if len(axes) < len(columns):
        raise ValueError(f"{table.name} has two columns of one name. Keep one, with {option('columns=[...]')}.")
    # A column that is the same throughout, such as the country, says nothing.
    axes = {
        name: axis
        for name, axis in axes.items()
        if len(axis.labels) > 1 or name == "age" or (name == "sex" and not is_total(str(axis.labels[0])))
    }
    end = (axes["age"].end or _end_by_span(table, axes["age"])) if "age" in axes else None
    rest = [i for i in used if names[i] not in axes]
    constant = {i: (names[i], table.label(0, i)) for i in rest if Key.of(table.columns[i]).count == 1}
    unused = tuple(names[i] for i in rest if i not in constant)
    keys = tuple((name, axis.labels) for name, axis in axes.items())
    return Bins(keys, Number(_grid(table, axes, found[0])), names[found[0]], end, tuple(constant.values()), unused)


def _grid(table: Table, axes: dict[str, _Axis], column: int) -> np.ndarray:
    firsts, rows = numbered(np.zeros(len(table), int), *(axis.codes for axis in axes.values()))
    values = table.merged(rows, [column], " and ".join(axes) or "bin").numbers(column)
    indices, shape = [axis.codes[firsts] for axis in axes.values()], [len(axis.labels) for axis in axes.values()]
    if len(firsts) < math.prod(shape):
        given = set(zip(*(each.tolist() for each in indices), strict=True))
        index = next(each for each in itertools.product(*map(range, shape)) if each not in given)
        missing = ", ".join(f"{name} {axis.labels[i]}" for (name, axis), i in zip(axes.items(), index, strict=True))
        raise ValueError(
            f"{table.name} has no row for {missing}. It needs one for each combination of {', '.join(axes)}. Add it, "
            f"or choose rows with {option('where={column: value}')}."
        )
    return (values[np.lexsort(indices[::-1])] if axes else values).reshape(shape)
