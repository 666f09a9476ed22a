"""Whom each row of a register may take: the people in a state, or at a level of some dimensions."""

from typing import NamedTuple

import numpy as np

from ...errors import unknown
from ...io.tables import Table, folded, numbered, option
from ...io.tables.bands import standard_title
from ...model.mobility import refuse_columns, register
from ...options import require_memory
from ...program.nodes import Node, static
from ..context import Context

_STATES = ("state", "states", "compartment", "status")


class Movers(NamedTuple):
    """The kinds of people that a register names.

    Attributes:
        kinds: Each row's kind.
        disease_index: The disease whose states are named, if any is.
        states: Each kind's state in that disease, or -1 for any.
        groups: Which groups each kind is in, shaped (kinds, *groups), with one place.
    """

    kinds: np.ndarray
    disease_index: int | None
    states: np.ndarray
    groups: np.ndarray

    def takes(self, context: Context, disease_index: int) -> Node:
        """Who is of each kind, by the states and the groups of one disease."""
        groups, states = context.groups, self.states.reshape((-1,) + (1,) * self.groups.ndim)
        count = len(context.scenario.diseases[disease_index].states)
        if self.disease_index in (None, disease_index):
            own = np.arange(count).reshape((-1,) + (1,) * groups.rank)
        else:
            axis = groups.mirror_axis(self.disease_index or 0, disease_index)
            own = np.arange(len(groups.dimensions[axis])).reshape(groups.shape([axis]))
        takes = ((states == own) | (states < 0)) & self.groups[:, None]
        return static(np.broadcast_to(takes, (len(takes), count, *takes.shape[2:])))


def movers_of(context: Context, moves: register) -> Movers | None:
    """None if every row takes anyone. An empty cell does so too."""
    table, groups = moves.table, context.groups
    # Strains and the other dimensions that lowering adds are not everyone's to have.
    names = {
        folded(groups.dimensions[axis].name): axis
        for axis in groups.shared
        if axis >= len(groups.added) and axis not in (*groups.places, *groups.tied)
    }
    titles = {column: folded(table.header[column]) for column in moves.others}
    found = {column: names.get(title, names.get(standard_title(title) or "")) for column, title in titles.items()}
    axes = {column: axis for column, axis in found.items() if axis is not None}
    of_states = [column for column, title in titles.items() if title in _STATES and column not in axes][:1]
    refuse_columns(
        table,
        [column for column in moves.others if column not in (*axes, *of_states)],
        f"beside its time, its places and n, a row of {moves.name} can name only a state"
        + "".join(f" or a level of {name}" for name in names),
    )
    if not axes and not of_states:
        return None
    firsts, kinds = numbered(*(table.columns[column].codes for column in (*axes, *of_states)))
    table, shape = table.with_rows(firsts), groups.shape(list(axes.values()))
    require_memory(len(table) * float(np.prod(shape)), f"{moves.name}, with {len(table):,} kinds of row,", "Use fewer")
    is_in = np.ones((len(table), *shape), bool)
    for column, axis in axes.items():
        is_in &= _levels(context, table, column, axis).reshape((len(table), *groups.shape([axis])))
    disease_index, states = _states(context, table, of_states[0]) if of_states else (None, np.full(len(table), -1))
    return Movers(kinds, disease_index, states, is_in)


def _levels(context: Context, table: Table, column: int, axis: int) -> np.ndarray:
    """For each row, the levels that it names."""
    cells, dimension = table.columns[column], context.groups.dimensions[axis]
    is_named, matching = np.zeros((len(cells.cells), len(dimension)), bool), dimension.matcher()
    for entry, label in enumerate(cells.labels):
        try:
            is_named[entry, matching(label) if label else slice(None)] = True
        except ValueError as error:
            raise ValueError(f"{table.where(int((cells.codes == entry).argmax()), column)}: {error}") from None
    return is_named[cells.codes]


def _states(context: Context, table: Table, column: int) -> tuple[int | None, np.ndarray]:
    """The disease, and each row's state in it."""
    env = {
        f"{disease.name}.{state.name}": (disease_index, disease.states.index(state))
        for disease_index, disease in enumerate(context.scenario.diseases)
        for state in disease.people
    }
    owner, states = None, np.full(len(table), -1)
    for row, label in enumerate(table.labels(column)):
        if not label:
            continue
        found = [name for name in env if label in (name, name.rpartition(".")[2])]
        found = found or [name for name in env if folded(label) in map(folded, (name, name.rpartition(".")[2]))]
        where = table.where(row, column)
        if not found:
            leaving = option(f"drop=[{table.header[column]!r}]")
            raise ValueError(f"{where}: {unknown('state', label, env)} To move people in any state, give {leaving}.")
        if len(found) > 1:
            which = option(f"replace={{{label!r}: {found[0]!r}}}")
            raise ValueError(f"{where}: {label!r} could be {' or '.join(found)}. Say which, with {which}.")
        disease_index, states[row] = env[found[0]]
        if owner not in (None, disease_index):
            raise ValueError(
                f"{where}: {label!r} is of another disease than the states above it. Give each disease's rows as a "
                "register of their own, with where= and name=."
            )
        owner = disease_index
    return owner, states
