"""Ties as users give them: an array, a table, a sparse matrix or a NetworkX graph."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NoReturn

import numpy as np

from ..io import tables
from ..io.tables import CellType, Source, Table, is_missing, is_table
from .contact_logs import summed
from .reciprocal_ties import is_listed_both_ways, listed_once
from .tie_tables import read_ties, unread_numbers

MOST_AGENTS = 2**31 - 2
_SEVERAL_IDS = re.compile(r"\d+( \d+)+")


@dataclass(frozen=True, eq=False)
class Edges:
    """The edge list of a network.

    `pairs` are ids or, with `names`, positions among those. `size` is the number of nodes, if the source says.
    """

    pairs: np.ndarray
    weights: np.ndarray | None
    is_directed: bool
    names: tuple[Any, ...] | None = None
    size: int | None = None


def read_edges(source: Any, weights: Any, directed: bool | None, labels: bool, options: Any, label: str) -> Edges:
    """Read an edge list from an array, a table, a sparse matrix or a graph.

    `labels` takes numbers as names, and `options` are for the reader of files.
    """
    if isinstance(source, Edges):
        edges = _from_saved(source, label)
    else:
        edges = _as_listed(source, weights, directed, labels, options, label)
    if edges.is_directed or not is_listed_both_ways(edges.pairs):
        return edges
    kept = listed_once(edges.pairs, edges.weights, edges.names, label)
    weights = None if edges.weights is None else _checked_weights(edges.weights[kept], kept.sum(), label)
    return replace(edges, pairs=edges.pairs[kept], weights=weights)


def _as_listed(source: Any, weights: Any, directed: bool | None, labels: bool, options: Any, label: str) -> Edges:
    if options and not is_table(source):
        raise ValueError(f"{next(iter(options))}= is for a file or a data frame, which the ties of {label} are not.")
    if labels and hasattr(source, "tocoo"):
        raise ValueError(f"The matrix of {label} numbers its agents, so it has no labels. Leave out labels=.")
    weights = None if weights is True else weights
    if is_table(source):
        return _from_table(tables.table(source, **options), weights, directed, labels, label)
    if hasattr(source, "tocoo"):
        edges = _from_matrix(source, directed, label)
    elif hasattr(source, "nodes") and hasattr(source, "is_directed"):
        edges = _from_graph(source, weights, directed, labels, label)
    else:
        edges = _from_array(source, bool(directed), labels, label)
    if isinstance(weights, str) and edges.weights is None:
        raise ValueError(f"weights={weights!r} names a column or an attribute, but the ties of {label} have none.")
    if weights is False:
        weights = None
    elif weights is None or isinstance(weights, str):
        weights = edges.weights
    elif hasattr(source, "tocoo"):
        raise ValueError(f"The values of the matrix of {label} are its weights. Leave out weights=.")
    return Edges(
        edges.pairs, _checked_weights(weights, len(edges.pairs), label), edges.is_directed, edges.names, edges.size
    )


def _from_saved(edges: Edges, label: str) -> Edges:
    """An edge list from a saved file, checked again, since the kernels trust every id."""
    pairs = _ids(np.reshape(edges.pairs, (-1, 2)), label)
    size = edges.size if edges.names is None else len(edges.names)
    if size is not None and pairs.max(initial=-1) >= size:
        raise ValueError(f"The ties of {label} have the id {pairs.max():,}, but it has {size:,} nodes.")
    return Edges(pairs, _checked_weights(edges.weights, len(pairs), label), edges.is_directed, edges.names, edges.size)


def _checked_weights(given: Any, count: int, label: str) -> np.ndarray | None:
    if given is None:
        return None
    try:
        weights = np.array(np.broadcast_to(np.asarray(given, float), count))
    except (TypeError, ValueError):
        raise ValueError(f"weights= of {label} must be a number for each of its {count:,} ties.") from None
    for index in np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))[:1]:
        raise ValueError(f"Tie {index} of {label} has the weight {weights[index]}. It must be finite, zero or more.")
    return None if (weights == 1).all() else weights


def _ids(pairs: np.ndarray, label: str, where: Callable[[int], str] | None = None) -> np.ndarray:
    if pairs.size and not (pairs.dtype.kind in "iu" and pairs.min() >= 0 and pairs.max() <= MOST_AGENTS):
        with np.errstate(invalid="ignore"):
            is_bad = ~((pairs >= 0) & (pairs <= MOST_AGENTS) & (pairs % 1 == 0))
        for index in np.flatnonzero(is_bad.any(1))[:1]:
            raise ValueError(
                f"{where(index) if where else f'Tie {index} of {label}'} is {pairs[index].tolist()}. Agents' ids are "
                "whole numbers from 0 to n_agents - 1. If these are labels, give labels=True."
            )
    return np.array(pairs, np.int32, order="C")


def _in_order(ends: list[Any]) -> tuple[tuple[Any, ...], np.ndarray]:
    """The names, and each end's position among them. They are sorted, so that the order of the ties changes no run."""
    names = tuple(sorted(set(ends), key=lambda name: (str(type(name)), name if isinstance(name, int) else str(name))))
    position = {name: index for index, name in enumerate(names)}
    return names, np.fromiter(map(position.__getitem__, ends), np.int32, len(ends))


def _from_array(source: Any, is_directed: bool, labels: bool, label: str) -> Edges:
    try:
        pairs = np.asarray(source)
    except ValueError:
        pairs = np.empty(1)
    pairs = pairs.reshape(0, 2) if pairs.shape == (0,) else pairs
    if pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.dtype.kind not in "iufUO":
        raise ValueError(
            f"The ties of {label} must be an array of shape (ties, 2), a file, a data frame, a SciPy sparse matrix "
            f"or a NetworkX graph, not {type(source).__name__} of shape {pairs.shape}. Weights go in weights=."
        )
    if pairs.dtype.kind in "UO" or labels:
        ends = pairs.ravel().tolist()
        distinct = dict.fromkeys(ends)
        for end in (end for end in distinct if is_missing(str(end))):
            raise ValueError(f"Tie {ends.index(end) // 2} of {label} has a missing end. Fill it in, or take it out.")
        if labels or all(isinstance(end, str) for end in distinct):
            names, positions = _in_order(ends)
            return Edges(positions.reshape(-1, 2), None, is_directed, names)
        if not all(isinstance(end, int | float) for end in distinct):
            raise ValueError(f"The ties of {label} must be all ids or all names.")
        pairs = pairs.astype(float)
    return Edges(_ids(pairs, label), None, is_directed)


def _from_matrix(matrix: Any, directed: bool | None, label: str) -> Edges:
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(
            f"The matrix of {label} has the shape {matrix.shape}. It needs a row and a column for each agent."
        )
    entries = matrix.tocsr().tocoo()
    _checked_weights(entries.data, entries.nnz, label)
    keep = entries.data != 0
    if not directed:
        above, below = (keep & (side(entries.col, entries.row)) for side in (np.greater, np.less))
        is_half = directed is False and not (above.any() and below.any())
        if not is_half and (matrix.tocsr() != matrix.T.tocsr()).nnz:
            raise ValueError(
                f"The matrix of {label} is not symmetric. Give direction='forward' if each row infects its columns, or "
                "'reverse' if they infect it; or directed=False, if it holds each tie on only one side of the diagonal."
            )
        keep = above if above.any() else below
    pairs = np.stack([entries.row[keep], entries.col[keep]], 1)
    return Edges(_ids(pairs, label), entries.data[keep], bool(directed), size=matrix.shape[0])


def _from_graph(graph: Any, given: Any, directed: bool | None, labels: bool, label: str) -> Edges:
    if directed and not graph.is_directed():
        raise ValueError(f"The graph of {label} is undirected. Convert it, or leave out directed= and direction=.")
    attribute = given if isinstance(given, str) else None
    nodes, ties = list(graph.nodes), list(graph.edges(data=attribute or "weight"))
    is_numbered = not labels and set(nodes) == set(range(len(nodes)))
    position = {node: node if is_numbered else index for index, node in enumerate(nodes)}
    pairs = np.array([(position[a], position[b]) for a, b, _ in ties], np.int32).reshape(-1, 2)
    weights = None if all(x is None for _, _, x in ties) else np.array([1.0 if x is None else x for _, _, x in ties])
    for a, b, _ in [tie for tie in ties if tie[2] is None][:1] if attribute and weights is not None else ():
        raise ValueError(f"The tie between {a!r} and {b!r} in the graph of {label} has no {attribute!r}. Give it one.")
    if given is None and weights is None:
        for title in (x for _, _, data in graph.edges(data=True) for x in data if isinstance(data[x], Real)):
            raise unread_numbers(f"The graph of {label}", title)
    is_directed = graph.is_directed() and directed is not False
    return Edges(pairs, weights, is_directed, None if is_numbered else tuple(nodes), len(nodes))


def _from_table(source: Source, given: Any, directed: bool | None, labels: bool, label: str) -> Edges:
    table, ends, weight, times, is_directed = read_ties(source, given, directed, label)
    weights = table.within(weight) if weight is not None else None if given is False else given
    weights = _checked_weights(weights, len(table), label)
    first, second = (table.columns[end] for end in ends)
    is_frame_of_text = hasattr(source.data, "iloc") and any(
        isinstance(cell, str) for column in (first, second) for cell in column.cells[column.codes[:1]]
    )
    is_file = bool(table.header_line) or source.header is not True
    if is_file and table.has_positional_header:
        _refuse_mixed_separators(table, ends)
    if labels or is_frame_of_text or not all(map(table.is_numbers, ends)):
        if is_file and not labels:
            _refuse_slips(table, ends)
        names, positions = _in_order(first.labels + second.labels)
        pairs = np.column_stack([positions[first.codes], positions[len(first.cells) + second.codes]])
    else:
        names, ids = None, np.column_stack([table.numbers(end) for end in ends])
        pairs = _ids(ids, label, lambda row: f"{table.name}, row {table.lines[row]},")
    if table.repeated:
        pairs, weights = summed(pairs, weights, times, is_directed, names, label)
    return Edges(pairs, _checked_weights(weights, len(pairs), label), is_directed, names)


def _refuse_mixed_separators(table: Table, ends: tuple[int, ...]) -> None:
    for end in ends:
        if any(isinstance(cell, str) and _SEVERAL_IDS.fullmatch(cell) for cell in table.columns[end].cells[:20]):
            row = int(table.columns[end].meets(_SEVERAL_IDS.fullmatch).argmax())
            raise ValueError(
                f"{table.where(row, end)}: {table.label(row, end)!r} looks like several columns. Part them all with "
                "one separator or, if it is one id, give header=['i', 'j', ...]."
            )


def _refuse_slips(table: Table, ends: tuple[int, ...]) -> None:
    """Refuse an id or a name that looks mistyped, which would add an agent and take a tie from another."""
    columns = [table.columns[end] for end in ends]

    def refuse(index: int, problem: str) -> NoReturn:
        row, end = divmod(int(index), 2)
        raise ValueError(
            f"{table.where(row, ends[end])}: {table.label(row, ends[end])!r} {problem}. Correct it or, to take every "
            "name as it is written, give labels=True."
        )

    is_name = np.column_stack([~column.are(CellType.NUMBER, CellType.UNCLEAR) for column in columns]).ravel()
    if 10 * is_name.sum() <= len(is_name):
        refuse(int(is_name.argmax()), "is not a number, as the other ids are")
    names = columns[0].labels + columns[1].labels
    entries = np.column_stack([columns[0].codes, len(columns[0].cells) + columns[1].codes]).ravel()
    firsts = np.sort(np.unique(entries, return_index=True)[1])
    spellings: dict[str, str] = {}
    for index in firsts[is_name[firsts]].tolist():
        name = names[entries[index]]
        if name in ("-", "\u2013", "\u2014", "?"):
            refuse(index, "names nobody")
        if (first := spellings.setdefault(name.casefold().rstrip("."), name)) != name:
            refuse(index, f"is nearly the same name as {first!r}")
