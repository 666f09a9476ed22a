"""Movement between the places of a metapopulation: commuting, migration, gravity models and dated registers."""

import re
from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..errors import refuse, unknown, use_of_earlier_work, whole_number
from ..io.remembered_calls import remembered
from ..io.tables import Table, camel_words, check_options, folded, is_table, numbered, option, read_table, words
from ..io.tables.coded_totals import margin_of
from ..io.tables.keys import Key
from ..options import require_memory
from .conditions import as_condition
from .distances import distance, nearest_places
from .expressions import Expr, as_expr, optional_expr
from .matrices import read_matrix, refuse_margin
from .populations import unit_of
from .transitions import Event
from .units import DAYS_IN, Quantity, Unit

KINDS = ("commute", "migrate")
# A word of a title that marks its column as the origins or as the destinations, as in origin_id and geoid_d.
_ENDS = (
    {"from", "origin", "origins", "orig", "ori", "o", "source", "src", "home", "h", "residence", "res"},
    {"to", "destination", "destinations", "dest", "des", "d", "target", "dst", "work", "w", "workplace"},
)
_PLAIN_ENDS = ("from", "origin", "source", "src", "to", "destination", "dest", "target", "dst")
_COLUMNS = {
    "time": ("date", "time", "t", "day", "year"),
    "n": (
        *("n", "number", "count", "people", "share", "rate", "value", "flow", "weight"),
        *("amount", "flows", "trips", "commuters", "workers", "animals"),
    ),
    "place": ("place", "patch", "name", "town", "id", "code", "fips", "geoid"),
    "latitude": ("latitude", "lat"),
    "longitude": ("longitude", "lon", "long", "lng"),
    "x": ("x",),
    "y": ("y",),
}
_POSITIONS = ("latitude", "longitude", "x", "y")
_NAMING_ENDS = "Call them from and to, with " + option("replace={title: 'from', ...}") + ", or header= if it has none."
_SIZES = ("population", "pop", "size", "sizes", "people", "residents", "inhabitants", "n", "mass", "weight")
_IS_PEOPLE = dict.fromkeys(("n", "number", "count", "people"), True) | {"share": False}
_NO_FLOW = re.compile(r"(distance|dist|km|miles|duration|travel time|minutes|cost)( .*)?|year|month|week|day|date|time")
_PERCENT = re.compile(r"%|\bper ?cent|\bpct\b")
_PERIOD = re.compile(rf"\bper (?:.* )?({'|'.join(DAYS_IN)})\b|\b(annual|daily|weekly|monthly|yearly)\b")
_PERIODS = dict(annual="year", daily="day", weekly="week", monthly="month", yearly="year")
_CODE = re.compile(r"\b(id|\w*codes?|\w*fips|geoid\d*|zip|zcta\d*)\b")
_PER = re.compile(r"\bper (1(?: ?0)+|thousand|million)\b")


def _column(table: Table, role: str) -> int | None:
    found = [i for i, name in enumerate(table.header) if folded(name) in _COLUMNS[role]]
    if len(found) > 1:
        names = " and ".join(repr(table.header[i]) for i in found)
        raise ValueError(
            f"{table.name} has the columns {names}, either of which could be its {role!r}. Leave one out with "
            f"{option(f'drop=[{table.header[found[-1]]!r}]')}."
        )
    return found[0] if found else None


def _required(table: Table, role: str) -> int:
    if (column := _column(table, role)) is None:
        raise ValueError(
            f"{table.name} needs a column named {' or '.join(_COLUMNS[role])}. It has {table.header}. Rename one, or "
            f"give {option(f'replace={{title: {_COLUMNS[role][0]!r}}}')}."
        )
    return column


def _as_end(title: str) -> tuple[int, frozenset[str]] | None:
    """Which end a title names, 0 or 1, and its other words."""
    found = set(camel_words(title).split())
    ends = [end for end, marks in enumerate(_ENDS) if found & marks]
    # The position or the size of an end is not its name.
    is_name = found.isdisjoint((*_SIZES, *(x for role in _POSITIONS for x in _COLUMNS[role])))
    return (ends[0], frozenset(found - _ENDS[ends[0]])) if len(ends) == 1 and is_name else None


def _end_columns(table: Table) -> list[int] | None:
    """The columns of origins and of destinations. Among several, they are those whose titles are most alike."""
    found = [(column, *end) for column, title in enumerate(table.header) if (end := _as_end(title))]
    pairs = [(len(x ^ y), [i, j]) for i, first, x in found for j, second, y in found if first < second]
    best = [ends for unlike, ends in pairs if unlike == min(pairs)[0]]
    best.sort(key=lambda ends: sum(folded(table.header[i]) not in _PLAIN_ENDS for i in ends))
    if len(best) > 1:
        first, second = ([table.header[i] for i in ends] for ends in best[:2])
        refuse(
            ValueError(
                f"The origins and destinations of {table.name} could be {first} or {second}. Keep one pair, with "
                f"{option(f'drop={[x for x in second if x not in first]}')} or columns=."
            )
        )
    return best[0] if best else None


def _places(table: Table, ends: list[int]) -> "Pairs":
    first, second = (table.columns[end] for end in ends)
    return Pairs(first.codes, len(first.cells) + second.codes, labels=(*first.labels, *second.labels))


def _read(source: Any, options: dict[str, Any], keep_index: bool = False) -> Table:
    """A list whose rows may hold nothing but names."""

    def is_title(cell: str) -> bool:
        is_end = (end := _as_end(cell)) is not None and len(end[1]) < 4
        return is_end or any(folded(cell) in names for names in _COLUMNS.values())

    return read_table(source, options, is_title, is_list=True, keep_index=keep_index)


def _unread(table: Table, used: Container[int | None]) -> list[int]:
    """The other columns that hold anything. A first one with no title is a frame's index."""
    titled = (i for i, title in enumerate(table.header) if title not in ("", "Unnamed: 0") or i)
    return [i for i in titled if i not in used and any(table.columns[i].labels)]


def refuse_columns(table: Table, columns: list[int], meaning: str) -> None:
    """Refuse a table with columns that would be ignored, since another column would say who moves, or when."""
    if others := [table.header[i] for i in columns]:
        numbers = [table.header[i] for i in columns if table.is_numbers(i) and _column(table, "n") is None]
        refuse(
            ValueError(
                f"{table.name} has the column {others[0]!r}, which would be ignored: {meaning}. If it does not matter, "
                f"leave it out with {option(f'drop={others!r}')}; or keep the rows of one value, with where=."
                + "".join(f" If {x!r} is how many move, give replace={{{x!r}: 'n'}}." for x in numbers[:1])
            )
        )


def _refuse_margins(table: Table, ends: list[int], values: np.ndarray) -> None:
    origins, destinations = (Key.of(table.columns[end]).codes for end in ends)
    for end, levels, cells in zip(ends, (origins, destinations), (destinations, origins), strict=True):
        if (row := margin_of(levels, cells, values)) is not None:
            label = table.label(row, end)
            refuse_margin(table.where(row, end), label, {table.header[i]: label for i in ends})


def _factor_in_title(table: Table, column: int) -> float:
    """What a title makes of its numbers: more than 1 for thousands of people, and less for percentages or rates."""
    title = table.header[column].replace("_", " ").casefold()
    if use_of_earlier_work():
        return 1.0
    if per := _PER.search(words(title)):
        return 1 / {"thousand": 1e3, "million": 1e6}[per[1]] if per[1].isalpha() else 1 / int(per[1].replace(" ", ""))
    if _PERCENT.search(title):
        # A cell such as 12% is a share already.
        return 1.0 if any(str(cell).endswith("%") for cell in table.columns[column or -1].cells) else 0.01
    if re.search(r"\b(share|rate|fraction|proportion)s?\b", title):
        # The thousands of a heading are those of the people, and not of their shares, so only this title counts.
        table = replace(table, caption="", header=[x * (x == table.header[column]) for x in table.header])
    return unit_of(table, column)


def _has_paired_titles(table: Table) -> bool:
    """Whether two titles are the codes of the two ends, as h_geocode and w_geocode are, but not wards H and W."""
    ends = set(filter(None, map(_as_end, table.header)))
    return any(any(map(_CODE.search, rest)) and (1 - end, rest) in ends for end, rest in ends)


def _refuse_three_flows(table: Table) -> None:
    """Three rows of origin, destination and value are as square as a matrix of three places."""
    rows = table.without_header() if table.header_line else table
    if (len(rows), len(rows.header)) != (3, 3):
        return
    cells = np.column_stack([column.least[column.codes] for column in rows.columns])
    ends = cells[:, :2]
    are_pairs = (ends % 1 == 0).all() and (ends[:, 0] == ends[:, 1]).sum() < 2 and len(np.unique(ends, axis=0)) == 3
    if are_pairs and len(np.unique(ends)) == 3 and cells.diagonal().any():
        refuse(
            ValueError(
                f"{table.name} has no titles, and could be a matrix or a list of three flows. For a list, give "
                f"{option('header=' + repr(['from', 'to', 'value']))}. For a matrix, label it or make its diagonal 0."
            )
        )


def _refuse_options(read: dict[str, Any], name: str) -> None:
    for each in read:
        refuse(TypeError(f"{each}= is for reading a table, but {name} was given an array."))


def _is_table(source: Any) -> bool:
    return is_table(source) or isinstance(source, dict)


@dataclass(frozen=True, eq=False)
class Pairs:
    """The entries of a sparse matrix: origins and destinations as positions among `labels`, or among `size` places."""

    origins: np.ndarray
    destinations: np.ndarray
    size: int | None = None
    labels: tuple[str, ...] = ()


class Mobility:
    """Commuting or migration between places, from a matrix.

    It goes in `networks=` of a sim that has the dimension `place`. Commuters meet whoever is present, visitors
    included.

    Args:
        matrix: Movement from the row's place to the column's. The diagonal is not read. It is an array, a SciPy sparse
            matrix, or a table: square, or with the columns `from`, `to` (or such as `origin_id` and `dest_id`) and a
            value. A sparse matrix and a table of pairs stay sparse.
        kind: `"commute"`, where an entry is the share of a place's residents who go to the other; or `"migrate"`, where
            it is the rate per person at which they move for good.
        away: The share of their contacts that commuters make where they go. The default is all.
        who: A condition on those who move. The default is everyone.
        name: Its name. The default is `commuting` or `migration`.
        people: Whether the entries are numbers of commuters, and not shares. By default a column's title says, and
            otherwise they are shares.
        **read: The options of `ss.table`.

    Examples:
        >>> commuting = ss.geo.Mobility([[0, 0.1], [0.02, 0]], away=0.5)
        >>> sim = ss.Sim(ss.SIR(), networks=commuting, stratify=dict(place=dict(village=2e3, city=5e4)))
        >>> float(sim.model.pars["commuting.away"])
        0.5
    """

    labels: tuple[Any, ...] | None = None
    pairs: Pairs | None = None
    # Whether the entries are numbers of people, where `people=` or a column's title says.
    is_people: bool | None = None
    # The columns of a table of positions that may name its places: of names, and of numbers that may be codes.
    other_labels: tuple[tuple[str, ...], ...] = ()
    other_codes: tuple[tuple[str, ...], ...] = ()

    @remembered
    def __init__(
        self,
        matrix: Any,
        kind: str = "commute",
        away: Any = None,
        who: Any = None,
        name: str | None = None,
        people: bool | None = None,
        **read: Any,
    ) -> None:
        self._declare(kind, away, who, name)
        check_options(read, Mobility, "ss.geo.Mobility")
        if people and kind == "migrate":
            raise ValueError("Migration is a rate per person, so it takes no people=. Divide by each origin's size.")
        self.is_people = people
        if not _is_table(matrix):
            _refuse_options(read, self.name)
        if hasattr(matrix, "tocoo"):
            if matrix.shape[0] != matrix.shape[1]:
                raise ValueError(f"The matrix of {self.name} has the shape {matrix.shape}. It must be square.")
            entries = matrix.tocoo()
            matrix, self.pairs = entries.data, Pairs(entries.row, entries.col, matrix.shape[0])
        elif _is_table(matrix):
            matrix = self._from_table(matrix, read)
        self.values: Expr | None = as_expr(matrix)

    def _declare(self, kind: str, away: Any, who: Any, name: str | None) -> None:
        if kind not in KINDS:
            raise ValueError(unknown("kind of mobility", kind, KINDS))
        if kind == "migrate" and away is not None:
            raise ValueError(
                "away= is the share of their contacts that commuters make away, so it is not for migration."
            )
        self.kind, self.name = kind, name or {"commute": "commuting", "migrate": "migration"}[kind]
        self.away, self.who = optional_expr(away), None if who is None else as_condition(who)

    def _from_table(self, source: Any, read: dict[str, Any]) -> np.ndarray | Expr:
        table = _read(source, read)
        # The places of a matrix may be called home and work.
        is_matrix = len(table.header) - len(table) in (0, 1) and all(map(table.is_numbers, range(1, len(table.header))))
        is_matrix = is_matrix and not any(folded(title) in (*_PLAIN_ENDS[4:], *_COLUMNS["n"]) for title in table.header)
        if (is_matrix and not _has_paired_titles(table)) or (ends := _end_columns(table)) is None:
            return self._from_matrix(source, read, table)
        if not len(table):
            raise ValueError(f"{table.name} has a header but no rows, so nobody would move.")
        others = _unread(table, ends)
        column = others[0] if len(others) == 1 else _required(table, "n")
        meaning = f"each row of {self.name} holds for all of a place's people, at all times"
        refuse_columns(table, _unread(table, [*ends, column]), meaning)
        title = table.header[column]
        if _NO_FLOW.fullmatch(words(title)):
            refuse(
                ValueError(
                    f"{table.name} has only {title!r} beside its places, which does not seem to say how many move. If "
                    f"it does, give {option(f'replace={{{title!r}: ' + repr('value') + '}')}."
                )
            )
        factor = self._factor(table, column)
        if self.is_people is None:
            self.is_people = _IS_PEOPLE.get(folded(title))
        if self.is_people and self.kind == "migrate":
            raise ValueError(
                f"{table.name} has the column {table.header[column]!r}, but migration is a rate per person. Divide by "
                "each origin's size, and call the column 'rate'; or, for dated moves, use ss.geo.register."
            )
        table = table.without_totals(ends)
        for end in (end for end in ends if "" in table.levels(end)):
            table.require_filled(end)
        table.within(column)
        table = table.merged(numbered(*(table.columns[end].grouped(folded) for end in ends))[1], [column], "two places")
        self.pairs = _places(table, ends)
        values = table.within(column, most=1 / factor if self.is_people is False and self.kind == "commute" else np.inf)
        _refuse_margins(table, ends, values)
        return self._with_period(values * factor, title)

    def _with_period(self, values: np.ndarray, title: str) -> np.ndarray | Expr:
        """A rate of migration is per the period that its title names, and otherwise per the sim's unit."""
        if self.kind == "migrate" and (found := _PERIOD.search(words(title))) and not use_of_earlier_work():
            return Quantity(as_expr(values), Unit("rate", found[1] or _PERIODS[found[2]]))
        return values

    def _factor(self, table: Table, column: int) -> float:
        """The factor that a column's title gives, which also says whether it counts people."""
        factor = _factor_in_title(table, column)
        if factor != 1 and (self.is_people == (factor < 1) or (factor > 1 and self.kind == "migrate")):
            given, wanted = ("numbers of people", "shares or rates")[:: 1 if factor > 1 else -1]
            raise ValueError(
                f"By its titles, {table.name} holds {given}, but {self.name} takes {wanted}, as kind= and people= say."
            )
        self.is_people = self.is_people if factor == 1 else factor > 1
        return factor

    def _from_matrix(self, source: Any, read: dict[str, Any], as_list: Table) -> np.ndarray | Expr:
        try:
            matrix, self.labels = read_matrix(source, read, f"matrix of {self.name}", has_diagonal=False)
        except ValueError as error:
            if len(as_list) <= len(as_list.header):
                raise
            raise ValueError(
                f"{error} If it is a list, its origins and destinations were not found. {_NAMING_ENDS}"
            ) from None
        if self.labels is None:
            _refuse_three_flows(as_list)
        # The corner of a square, or the text above it, may give its unit. The name of a place does not.
        titled = replace(as_list, header=[x * (x not in (self.labels or ())) for x in as_list.header])
        return self._with_period(matrix * self._factor(titled, 0), titled.header[0])


class gravity(Mobility):
    """Commuting or migration between places, by a gravity model.

    People go to each other place in proportion to `size ** size_power / distance ** decay`. The sizes are the sim's.

    Args:
        places: A table with `latitude` and `longitude`, or `x` and `y`, and the places' names unless it is in the sim's
            order; or a square array of distances.
        share: The share of each place's people who commute or, for migration, the rate per person of leaving.
        decay: The power of distance.
        size_power: The power of the destination's size.
        nearest: The number of destinations to keep for each place, which makes the coupling sparse. The default is all.
        kind: `"commute"` or `"migrate"`.
        away: The share of their contacts that commuters make where they go. The default is all.
        who: A condition on those who move. The default is everyone.
        name: The name before its parameters', as in `gravity.decay`.
        **read: The options of `ss.table`.

    Examples:
        >>> towns = ss.geo.gravity(dict(place=["a", "b", "c"], x=[0, 10, 30], y=[0, 0, 5]), share=0.02)
        >>> sim = ss.Sim(ss.SIR(), networks=towns, stratify=dict(place=dict(a=5e4, b=1e4, c=2e4)))
        >>> float(sim.model.pars["gravity.decay"])
        2.0
    """

    # The title and the numbers of a column of sizes, which must agree with the sim's.
    sizes: tuple[str, np.ndarray] | None = None

    @remembered
    def __init__(
        self,
        places: Any,
        share: Any = 0.1,
        decay: Any = 2.0,
        size_power: Any = 1.0,
        nearest: int | None = None,
        kind: str = "commute",
        away: Any = None,
        who: Any = None,
        name: str = "gravity",
        **read: Any,
    ) -> None:
        check_options(read, gravity, "ss.geo.gravity")
        self._declare(kind, away, who, name)
        if not _is_table(places):
            _refuse_options(read, name)
        self.share, self.decay, self.size_power = map(as_expr, (share, decay, size_power))
        self.values, nearest = None, None if nearest is None else whole_number(nearest, "nearest=")
        points, is_sphere = self._points(places, read) if _is_table(places) else (np.array(places, float), None)
        size = len(points)
        if size < 2 or (is_sphere is None and points.shape != (size, size)):
            raise ValueError("ss.geo.gravity needs two places or more: a table of positions, or a square of distances.")
        width = size if nearest is None else min(nearest, size - 1)
        require_memory(10 * size * width, f"A gravity model of {size:,} places", "Keep fewer links, with nearest=")
        if nearest and is_sphere is not None:
            rows = nearest_places(points, is_sphere, width)
        else:
            rows = [self._row(points, is_sphere, origin, nearest and width) for origin in range(size)]
        self.distances = np.array([distances for _, distances in rows])
        # Real gazetteers give some places one position.
        self.coincident = int(np.count_nonzero(self.distances == 0))
        self.distances[self.distances == 0] = min(self.distances[self.distances > 0].min(initial=np.inf), 1e300)
        if nearest:
            self.pairs = Pairs(np.repeat(np.arange(size), width), np.concatenate([kept for kept, _ in rows]), size)

    def _points(self, source: Any, read: dict[str, Any]) -> tuple[np.ndarray, bool | None]:
        table = _read(source, read, keep_index=True)
        titles = list(map(folded, table.header))
        positions = [_column(table, role) for role in _POSITIONS]
        is_known = any(title in names for names in _COLUMNS.values() for title in titles)
        if positions == [None] * 4 and (len(table.header) - len(table) in (0, 1) or not is_known):
            distances, self.labels = read_matrix(source, read, f"distances of {self.name}", has_diagonal=False)
            return distances, None
        names = [titles.index(title) for title in _COLUMNS["place"] if title in titles]
        table = table.without_totals(names)
        self.labels = tuple(table.labels(names[0])) if names else None
        sizes = [i for i, title in enumerate(titles) if title in _SIZES and table.is_numbers(i)]
        for column in sizes:
            self.sizes = table.header[column], table.numbers(column)
        others = [i for i in range(len(titles)) if i not in (*names, *positions, *sizes)]
        coded = [i for i in others if table.is_numbers(i) and _CODE.search(words(titles[i]))]
        naming = [*names, *(i for i in others if not table.is_numbers(i)), *([] if use_of_earlier_work() else coded)]
        self.other_labels = tuple(tuple(table.labels(i)) for i in naming)
        if not (names or use_of_earlier_work()):
            # Text or codes that differ in every row name the places, so they must name the sim's.
            self.labels = next((x for x in self.other_labels if len(set(x)) == len(x)), None)
        # An index with no title counts the rows, whatever places they are.
        codes = (i for i in others if table.is_numbers(i) and titles[i] not in ("", "unnamed: 0"))
        self.other_codes = tuple(tuple(table.labels(i)) for i in codes)
        if _column(table, "latitude") is None and _column(table, "x") is not None:
            return np.stack([table.within(_required(table, x), -np.inf) for x in ("x", "y")], 1), False
        north, east = (
            np.radians(table.within(_required(table, role), -most, most))
            for role, most in (("latitude", 90), ("longitude", 360))
        )
        return np.stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)], 1), True

    def _row(self, points: np.ndarray, is_sphere: bool | None, origin: int, nearest: int | None) -> Any:
        """One place's destinations and their distances. Its own is infinitely far."""
        distances = points[origin].copy() if is_sphere is None else distance(points, points[origin], is_sphere)
        distances[origin] = np.inf
        for other in np.flatnonzero(~(distances >= 0))[:1]:
            first, second = (self.labels[i] if self.labels else f"place {i}" for i in (origin, other))
            raise ValueError(f"The distance from {first} to {second} is {distances[other]:g}. It must be zero or more.")
        kept = np.sort(np.argsort(distances, kind="stable")[:nearest])
        return kept, distances[kept]


class register(Event):
    """Dated moves of people or animals between places.

    It goes in `networks=`. Each row takes people at random. Moving more than a place holds raises.

    Args:
        table: A file, a data frame or a dict of columns, with `date` (or `time`), `from`, `to` and `n`. Without `n`,
            each row moves one. With a column `state`, or one named for a dimension of the sim, a row takes them from
            those in that state or at that level.
        name: The name of the result that counts the moves.
        **read: The options of `ss.table`.

    Examples:
        >>> sales = ss.geo.register({"time": [3, 8], "from": ["a", "b"], "to": ["b", "a"], "n": [20, 5]})
        >>> sim = ss.Sim(ss.SIR(), networks=sales, stratify=dict(place=dict(a=200, b=100)), stop=10, verbose=0)
        >>> round(float(sim.run().results["register"].values.sum()))
        25
    """

    name: str

    @remembered
    def __init__(self, table: Any, name: str = "register", **read: Any) -> None:
        check_options(read, register, "ss.geo.register")
        rows = _read(table, read)
        time, count = _required(rows, "time"), _column(rows, "n")
        if (ends := _end_columns(rows)) is None:
            raise ValueError(
                f"{rows.name} needs columns of origins and destinations. It has {rows.header}. {_NAMING_ENDS}"
            )
        rows = rows.without_totals([time, *ends])
        rows.require_filled(time)
        if rows.repeated not in (None, "sum"):
            raise ValueError(f"Every row of {rows.name} is a move, so repeated={rows.repeated!r} does not apply.")
        self.name, self.table, self.ends = name, rows, ends
        # The columns that say who moves. Only the sim knows whether they can.
        self.others = _unread(rows, [time, count, *ends])
        if use_of_earlier_work() == "opened":
            refuse_columns(rows, self.others, f"as it was saved, {name} takes people whatever their state or group")
            self.others = []
        # `times` are the distinct ones, and `time_codes` each row's position among them.
        firsts, self.time_codes = numbered(rows.columns[time].codes)
        distinct, self.time_name = rows.with_rows(firsts), folded(rows.header[time])
        # Numbers under the title date are dates if they could be 20200316, or a spreadsheet's numbers for them.
        is_dates = self.time_name == "date" and all(len(cell) > 4 for cell in rows.levels(time))
        self.times = distinct.numbers(time) if rows.is_numbers(time) and not is_dates else distinct.dates(time).tolist()
        if count is not None and folded(title := rows.header[count]) in ("weight", "value", "share", "rate"):
            renaming = f"replace={{{title!r}: 'n'}}"
            refuse(
                ValueError(
                    f"{rows.name} has the column {title!r}, which need not be the number moved. If it is, give "
                    f"{option(renaming)}; if each row is one, drop=[{title!r}]."
                )
            )
        self.numbers = np.ones(len(rows)) if count is None else rows.within(count)
        for row in np.flatnonzero(self.numbers % 1)[:1]:
            raise ValueError(f"{rows.where(row, count or 0)}: a move takes whole people, not {self.numbers[row]:g}.")
