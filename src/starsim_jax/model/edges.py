"""Ties as users give them: an array, a table, a sparse matrix or a NetworkX graph."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NoReturn

import numpy as np

from ..errors import unknown
from ..io.tables import Source, Table, are_names, is_missing, is_table, marks, option, read_table, words
from .reciprocal import is_listed_both_ways, listed_once

MOST_AGENTS = 2**31 - 2
_ENDS = (
    ("source", "target"),
    ("from", "to"),
    ("p1", "p2"),
    ("i", "j"),
    ("u", "v"),
    ("src", "dst"),
    ("ego", "alter"),
    ("node1", "node2"),
    ("id1", "id2"),
)
_WEIGHTS = ("weight", "weights", "w")
_TIMES = ("t", "time", "timestamp", "date", "datetime", "day", "week", "start", "end", "stop", "onset", "terminus")
# How a column of Gephi's, or one of flags, says that a tie is undirected, and that it is directed.
_WAYS = ({"undirected", "false"}, {"directed", "true"})


@dataclass(frozen=True, eq=False)
class Edges:
    """`pairs` are ids or, with `names`, positions among those. `size` is the number of nodes, if the source says."""

    pairs: np.ndarray
    weights: np.ndarray | None
    is_directed: bool
    names: tuple[Any, ...] | None = None
    size: int | None = None


def read_edges(source: Any, weights: Any, directed: bool | None, labels: bool, options: Any, label: str) -> Edges:
    """`labels` takes numbers as names, and `options` are for the reader of files."""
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
    if hasattr(source, "tocoo"):
        edges = _from_matrix(source, directed, label)
    elif hasattr(source, "nodes") and hasattr(source, "is_directed"):
        edges = _from_graph(source, weights, directed, labels, label)
    elif is_table(source):
        edges = _from_table(source, weights, bool(directed), labels, options, label)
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
    """Checked again, since the kernels trust every id."""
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


def _named(ends: list[Any], is_directed: bool, weights: Any) -> Edges:
    """Names are numbered in sorted order, so that the order of the ties changes no run."""
    names = tuple(sorted(set(ends), key=lambda name: (str(type(name)), name if isinstance(name, int) else str(name))))
    position = {name: index for index, name in enumerate(names)}
    return Edges(np.array([position[end] for end in ends], np.int32).reshape(-1, 2), weights, is_directed, names)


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
        for index in (index for index, end in enumerate(ends) if is_missing(str(end))):
            raise ValueError(f"Tie {index // 2} of {label} has a missing end. Fill it in, or take it out.")
        if labels or all(isinstance(end, str) for end in ends):
            return _named(ends, is_directed, None)
        if not all(isinstance(end, int | float) for end in ends):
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
            raise _unread_numbers(f"The graph of {label}", title)
    is_directed = graph.is_directed() and directed is not False
    return Edges(pairs, weights, is_directed, None if is_numbered else tuple(nodes), len(nodes))


def _titles(header: Iterable[str]) -> list[str]:
    return [words(title).replace(" ", "") for title in header]


def _end_columns(header: list[str]) -> tuple[int, ...] | None:
    titles = _titles(header)
    return next((tuple(map(titles.index, pair)) for pair in _ENDS if set(pair) <= set(titles)), None)


def _from_table(source: Any, weights: Any, is_directed: bool, labels: bool, options: Any, label: str) -> Edges:
    table = read_table(source, options, lambda cell: any(_titles([cell])[0] in pair for pair in _ENDS), is_list=True)
    if table.repeated not in (None, "sum"):
        raise ValueError(f"A repeated tie counts again, so repeated={table.repeated!r} does not apply to {label}.")
    ends, titles = _end_columns(table.header), _titles(table.header)
    is_doubtful = ends is None or are_names(table.header, ends, map(table.row, range(len(table))))
    if is_doubtful and table.header_line and not _has_header(table, is_known=ends is not None):
        table, ends, titles = table.without_header(), None, [""] * len(titles)
    weight = next((titles.index(title) for title in _WEIGHTS if title in titles), None)
    if isinstance(weights, str):
        if _titles([weights])[0] not in titles:
            raise ValueError(unknown(f"column of {table.name}:", weights, table.header))
        weight = titles.index(_titles([weights])[0])
    elif len(titles) == 3 and (not any(titles) or table.has_positional_header):
        weight = 2
    elif len(titles) == 3 and weight is None and ends in (None, (0, 1)) and _has_chosen_columns(source, options):
        weight = 2 if table.has_numbers(2) else None
    if ends is None and (len(titles), weight) not in ((2, None), (3, 2)):
        raise ValueError(
            f"{table.name} has the columns {table.header}, and it is not clear which hold the ties. Name the two ends "
            f"and any weights, in that order, with {option('columns=[...]')}; or call them source, target and weight."
        )
    ends, weight = ends or (0, 1), weight if weights is None or isinstance(weights, str) else None
    if is_directed and ends[0] > ends[1] and _has_chosen_columns(source, options):
        raise ValueError(
            f"columns= puts {table.header[ends[1]]!r} first in {label}, but by their titles {table.header[ends[0]]!r} "
            "is. Name them in that order, and say which infects the other with direction=."
        )
    _refuse_unread_columns(table, (*ends, weight), weights is None, is_directed)
    if table.header_line and not len(table):
        raise ValueError(f"{table.name} has a header but no ties.")
    for end in ends:
        table.require_filled(end)
    strengths = None if weight is None else table.within(weight)
    frame = source.data if isinstance(source, Source) else source
    is_text = hasattr(frame, "iloc") and any(
        isinstance(frame[x].iloc[0], str)
        for x in frame
        if len(frame) and str(x).strip() in (table.header[end] for end in ends)
    )
    cells = [cell for pair in zip(*map(table.labels, ends), strict=True) for cell in pair]
    if is_text or labels or not all(map(marks, set(cells))):
        if not labels and table.header_line:
            _refuse_slips(table, ends, cells)
        return _named(cells, is_directed, strengths)
    ids = np.column_stack([table.numbers(end) for end in ends])
    return Edges(_ids(ids, label, lambda row: f"{table.name}, row {table.lines[row]},"), strengths, is_directed)


def _has_chosen_columns(source: Any, options: Any) -> bool:
    return options.get("columns", source.columns if isinstance(source, Source) else None) is not None


def _unread_numbers(whose: str, title: Any) -> ValueError:
    return ValueError(
        f"{whose} has numbers under {title!r}, which may be the ties' weights. Give weights={title!r}, or "
        "weights=False for ties that are all alike."
    )


def _refuse_unread_columns(table: Table, read: tuple[int | None, ...], guesses: bool, is_directed: bool) -> None:
    """Notes may be passed over, but not a column that would make it another network. `guesses` is about weights."""
    for column, title in enumerate(table.header):
        # pandas writes its index with no title, and reads that back as "Unnamed: 0".
        if column in read or not title or title.startswith("Unnamed: "):
            continue
        (name,), cells = _titles([title]), {cell.casefold() for cell in table.labels(column) if not is_missing(cell)}
        has, others = f"{table.name} has the column {title!r}", option("columns=[...]")
        if name in _TIMES and len(cells) > 1:
            raise ValueError(
                f"{has}, but every tie of a static network stands for the whole run, and one that is repeated counts "
                f"again. Choose one time with {option(f'where={{{title!r}: ...}}')}, or name the others in {others}."
            )
        if name in ("type", "directed") and cells & _WAYS[not is_directed]:
            raise ValueError(
                f"{has}, by which some ties are {'un' * is_directed}directed. A network is directed if it is given "
                f"direction=. Read each kind as a network of its own, with {option(f'where={{{title!r}: ...}}')}."
            )
        if (
            guesses
            and name not in (*_TIMES, "directed", "id")
            and table.has_numbers(column)
            and table.is_numbers(column)
        ):
            if read[-1] is None:
                raise _unread_numbers(table.name, title)
            raise ValueError(
                f"{has}, of numbers, beside the weights in {table.header[read[-1]]!r}. A tie has only a weight, so "
                f"say which that is: weights={table.header[read[-1]]!r}."
            )


def _refuse_slips(table: Table, ends: tuple[int, ...], cells: list[str]) -> None:
    """A slip in typing an id or a name would add an agent, and take a tie from another."""

    def refuse(cell: str, problem: str) -> NoReturn:
        row, end = divmod(cells.index(cell), 2)
        raise ValueError(
            f"{table.where(row, ends[end])}: {cell!r} {problem}. Correct it or, to take every name as it is written, "
            "give labels=True."
        )

    names = [cell for cell in cells if not marks(cell)]
    if 10 * len(names) <= len(cells):
        refuse(names[0], "is not a number, as the other ids are")
    spellings: dict[str, str] = {}
    for name in names:
        if (first := spellings.setdefault(name.casefold().rstrip("."), name)) != name:
            refuse(name, f"is nearly the same name as {first!r}")


def _has_header(table: Table, is_known: bool) -> bool:
    """A first row of names is a tie if one of them comes up again, and titles if the rest are numbers.

    One that `is_known` as titles, such as node1 and node2, may be either though they come up again.
    """
    if any(marks(title) for title in table.header):
        return False
    if len(table) and any(map(table.is_numbers, range(len(table.header)))):
        return True
    if not is_known and set(table.header[:2]) & {*table.levels(0), *table.levels(1)}:
        return False
    raise ValueError(
        f"The first row of {table.name}, {table.header}, could be titles or a tie. Put source,target above the ties."
    )
