"""The model's groups that each row of data is about."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..model.dimensions import Dimension
from ..program.program import Program, Readout
from .reshaping import advice_on_level
from .tables import Table, is_total, numbered
from .tables.bands import refuse_date


class Groups(NamedTuple):
    """The data's groups: each one's name, and the positions in it of the model's own, flattened, of `n_cells`."""

    labels: list[str]
    members: list[np.ndarray]
    n_cells: int


def groups_in(
    tables: Sequence[tuple[Table, dict[int, int]]], program: Program, readout: Readout
) -> tuple[list[np.ndarray], Groups]:
    """The group of each row of each table, and the groups. Each comes with the column for each of its axes."""
    shape = [len(program.dimensions[axis]) for axis in readout.axes]
    everyone = [tuple(range(size)) for size in shape]
    labels: dict[tuple[tuple[int, ...], ...], str] = {}
    found = []
    for table, grouping in tables:
        for axis in (axis for axis in grouping if axis not in readout.axes):
            name = program.dimensions[axis].name
            raise ValueError(f"{table.name} is by {name}, but the result {readout.full_name} is not.")
        levels = {axis: _levels(table, column, program.dimensions[axis]) for axis, column in grouping.items()}
        entries = {axis: table.columns[column].codes for axis, column in grouping.items()}
        firsts, codes = numbered(np.zeros(len(table), int), *entries.values())
        keys = []
        for row in firsts.tolist():
            own = (
                levels[x][entries[x][row]] if x in levels else y for x, y in zip(readout.axes, everyone, strict=True)
            )
            keys.append(key := tuple(own))
            if key not in labels:
                names = (f"{program.dimensions[x].name} {table.label(row, column)}" for x, column in grouping.items())
                labels[key] = ", ".join(names)
        found.append((keys, codes))
    positions = {key: index for index, key in enumerate(sorted(labels))}
    members = [np.ravel_multi_index(np.ix_(*key), shape).ravel() if key else np.zeros(1, int) for key in positions]
    groups = Groups([labels[key] for key in positions], members, math.prod(shape))
    return [np.array([positions[key] for key in keys])[codes] for keys, codes in found], groups


def _levels(table: Table, column: int, dimension: Dimension) -> list[tuple[int, ...]]:
    """The levels that each of a column's entries means."""
    cells, found, matching = table.columns[column], dict[str, tuple[int, ...]](), dimension.matcher()
    labels = cells.labels
    for row in numbered(cells.codes)[0].tolist():
        if (label := labels[cells.codes[row]]) in found:
            continue
        try:
            found[label] = tuple(matching(label))
        except ValueError as error:
            if not is_total(label):
                where, ages = table.where(row, column), dimension.levels if dimension.is_age else None
                if ages:
                    refuse_date(label, where)
                raise ValueError(f"{where}: {error} {advice_on_level(label, ages)}") from None
            found[label] = tuple(range(len(dimension)))
    covered = sorted({level for each in found.values() for level in each})
    if dimension.is_age and table.is_numbers(column) and len(covered) <= covered[-1] - covered[0]:
        raise ValueError(
            f"The ages in {table.name} skip some of the model's groups, {list(dimension.levels)}. If they are "
            "wider bands, write them as ranges, such as 15-64 and 65+."
        )
    return [found[label] for label in labels]
