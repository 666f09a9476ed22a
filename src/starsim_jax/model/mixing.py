"""Who meets whom: mixing pools and contact matrices."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..errors import checked_options
from .calls import remembered
from .conditions import as_condition
from .expressions import Expr, as_expr
from .tables import read_table
from .transitions import require_rate


class Network:
    """A route of contact. With any in a sim, `beta` is per contact."""

    name: str
    contacts: Expr

    def __deepcopy__(self, _: Any) -> "Network":
        return self


class MixingPool(Network):
    """Each person in `target` makes `n_contacts` contacts per unit time, drawn evenly from `source`."""

    @remembered
    @checked_options("ss.MixingPool")
    def __init__(self, n_contacts: Any = 1.0, source: Any = None, target: Any = None, name: str = "pool") -> None:
        self.contacts, self.name = as_expr(n_contacts), name
        self.source, self.target = (None if who is None else as_condition(who) for who in (source, target))
        require_rate(self.contacts, f"n_contacts of {name}")


class RandomNet(MixingPool):
    """Ties between agents in one place, `n_contacts` each, drawn again every step. `beta` is the hazard along one."""

    @remembered
    @checked_options("ss.RandomNet")
    def __init__(self, n_contacts: Any = 10.0, name: str = "randomnet", dur: Any = None) -> None:
        super().__init__(n_contacts, name=name)
        # With this, the sim takes it as an `ss.DegreeNet`.
        self.dur = dur


class MixingPools(Network):
    """Pools between groups of people, which may overlap.

    `source` and `target` are lists or dicts of conditions. `n_contacts[i][j]` is the contacts per unit time that one
    person in target `i` has with those in source `j`, as in a contact matrix. `target` defaults to `source`.
    """

    @remembered
    @checked_options("ss.MixingPools")
    def __init__(self, n_contacts: Any, source: Any, target: Any = None, name: str = "pools") -> None:
        self.contacts, self.name = as_expr(n_contacts), name
        sides = (x.values() if isinstance(x, Mapping) else x for x in (source, source if target is None else target))
        self.sources, self.targets = (tuple(map(as_condition, side)) for side in sides)
        require_rate(self.contacts, f"n_contacts of {name}")


class contacts(Network):
    """A contact matrix, whose row `i` holds the contacts per unit time of one person in group `i`.

    Give `ss.contacts(age=matrix)`, by any dimension's name, or `ss.contacts(matrix, dims=...)`. The matrix is an
    array, a parameter, a data frame or a CSV file. `ages` are the lower bounds of its bands, where those are finer
    than the model's; given as a dict, its values are the bands' populations. `reciprocal=True` balances the matrix,
    so that group `i` has as many contacts with `j` as `j` has with `i`.
    """

    @remembered
    def __init__(
        self,
        matrix: Any = None,
        ages: Any = None,
        dims: Any = None,
        name: str = "contacts",
        reciprocal: bool = False,
        **by_dimension: Any,
    ) -> None:
        if len(by_dimension) + (matrix is not None) != 1:
            raise TypeError(
                "ss.contacts takes one matrix, as ss.contacts(matrix) or ss.contacts(age=matrix), with the options "
                f"ages, dims, name and reciprocal. It was given {list(by_dimension) or 'none'}."
            )
        if by_dimension:
            ((dims, matrix),) = by_dimension.items()
        self.dims: tuple[str, ...] = (dims,) if isinstance(dims, str) else tuple(dims or ())
        self.name, self.ages, self.reciprocal = name, ages, reciprocal
        self.labels: tuple[Any, ...] | None = None
        if isinstance(matrix, str | os.PathLike) or hasattr(matrix, "columns"):
            matrix, self.labels = read_matrix(matrix, f"contact matrix {name}")
        self.contacts = as_expr(matrix)


def read_matrix(source: Any, name: str, **options: Any) -> tuple[np.ndarray, tuple[Any, ...] | None]:
    """A matrix and the labels of its groups, from a table with or without a header and a column of labels."""
    row_labels: list[Any] | None = None
    table = read_table(source, keep_index=True, **options)
    if table.has_positional_header:
        return np.column_stack([table.numbers(i) for i in range(len(table.header))]), None
    if len(table.header) == len(table.rows) + 1 and table.header_is_numbers:
        table = table.without_header()
        return np.column_stack([table.numbers(i) for i in range(len(table.header))]), None
    first = int(len(table.header) == len(table.rows) + 1)
    if len(table.header) - first != len(table.rows):
        raise ValueError(
            f"The {name} has {len(table.rows)} rows under {len(table.header)} columns in "
            f"{table.name}. It must be square, apart from a header and a first column of labels."
        )
    labels = table.header[first:]
    matrix = np.column_stack([table.numbers(i) for i in range(first, len(table.header))])
    if first:
        row_labels = [_label_key(label) for label in table.text(0)]
        keys = [_label_key(label) for label in labels]
        if sorted(row_labels) == sorted(keys):
            return matrix[[row_labels.index(key) for key in keys]], tuple(labels)
        return matrix, tuple(table.text(0))
    return matrix, tuple(labels)


def _label_key(label: str) -> str:
    return label.casefold().removesuffix(".0")
