"""The sizes of groups, from a table: by age, by place, or by any other dimension."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..io.tables import Table, is_table, is_total, marks, option, read_table, table, words
from ..io.tables.bands import band_of, is_range, lower_bounds, refuse_date, standard_title

_SIZE = re.compile(r"(total |resident )?(population|pop)( \w+)*|(people|persons|size|count|number|n|value|share)( .*)?")
_SEX = re.compile("(fe)?males?|(wo)?men|[mf]")
_NAME = re.compile(r"(\w+ )?name|region|area|town|city|district|county|state|province|country|location|group|level")
_UNITS = (
    (re.compile(r"(\(|\bin )thousands?\b|[('\u2019]000s?\b|\b000s\b|\(x ?1,?000\)", re.IGNORECASE), 1e3),
    (re.compile(r"(\(|\bin )millions?\b", re.IGNORECASE), 1e6),
)
# A total may differ from the sum of its parts by this share, for rounding.
_ROUNDING = 0.01


@dataclass(frozen=True)
class Sizes:
    """Sizes by level, which for age are lower bounds in rising order. `end` is where the last band ends, if it says."""

    by_level: dict[Any, float]
    end: float | None = None

    def fits_into(self, bounds: Sequence[float]) -> bool:
        return set(bounds) <= set(self.by_level) and min(self.by_level) >= min(bounds)

    def within(self, bounds: Sequence[float], what: str) -> dict[float, float]:
        """Summed into wider bands of age."""
        lows = list(self.by_level)
        if not self.fits_into(bounds):
            raise ValueError(
                f"The population has bands from the ages {lows}, which do not fit into {what}, "
                f"[{', '.join(f'{x:g}' for x in sorted(bounds))}]. Each of those must start where a band does."
            )
        start = {low: max(bound for bound in bounds if bound <= low) for low in lows}
        return {bound: sum(size for low, size in self.by_level.items() if start[low] == bound) for bound in bounds}


def sizes_by_age(given: Any) -> Sizes:
    """From a table, a dict of columns, or a dict or a series of sizes by band or by lower bound."""
    if is_table(given) or (isinstance(given, Mapping) and any(map(np.ndim, given.values()))):
        return read_population(given, "age")
    return read_population(dict(age=[x for x, _ in given.items()], population=[x for _, x in given.items()]), "age")


def is_population(given: Any) -> bool:
    """A word with no dot or slash in it was meant as a level, and not as a file."""
    if isinstance(given, Mapping):
        is_columns = len(given) > 1 and all(isinstance(x, str) and np.ndim(y) == 1 for x, y in given.items())
        return is_columns and any(_is_size(title) or is_range(title) or _SEX.fullmatch(words(title)) for title in given)
    return is_table(given) and not (isinstance(given, str) and given.replace(" ", "").isalnum())


def already_read(given: Any, dimension: str | None) -> Any:
    """A population's table in place of its file, so that copies of a sim do not depend on the file."""
    return _as_written(given, dimension) if is_population(given) else given


def _read(source: Any, dimension: str | None) -> Table:
    return _in_long_form(_as_written(source, dimension), dimension)


def _as_written(source: Any, dimension: str | None) -> Table:
    def is_title(cell: str) -> bool:
        is_label = standard_title(cell) or words(cell) == dimension or _NAME.fullmatch(words(cell))
        return bool(is_label or _is_size(cell) or is_range(cell))

    data = table(source).data
    is_indexed = getattr(data, "ndim", 0) == 1 or len(getattr(data, "columns", "")) == 1
    return read_table(source, None, is_title, keep_index=is_indexed)


def _columns_for(found: Table, dimension: str, levels: Sequence[Any]) -> list[int]:
    """The columns that could be of a dimension, going by their titles or else their labels."""
    wanted, names = standard_title(dimension) or words(dimension), {x.casefold() for x in levels if isinstance(x, str)}
    if titled := [i for i, title in enumerate(found.header) if wanted == (standard_title(title) or words(title))]:
        return titled[:1]
    is_level = is_range if dimension == "age" else lambda cell: cell.casefold() in names
    return [i for i in range(len(found.header)) if any(map(is_level, set(found.labels(i))))]


def _columns_of(found: Table, dimensions: Mapping[str, Sequence[Any]]) -> dict[str, int]:
    """The column of each dimension that has one to itself."""
    candidates = {name: _columns_for(found, name, levels) for name, levels in dimensions.items()}
    for name in (name for name, columns in candidates.items() if len(columns) > 1):
        # A code beside a name, say. The column with the most of the levels is meant.
        levels = {str(level).casefold() for level in dimensions[name]}
        candidates[name].sort(key=lambda column: -len(levels.intersection(map(str.casefold, found.labels(column)))))
    # A title decides between two dimensions with the same labels, such as low and high.
    titled = {name: columns[0] for name in dimensions if (columns := _columns_for(found, name, ()))}
    firsts = {name: x[0] for name, x in candidates.items() if x and name not in titled and x[0] not in titled.values()}
    return titled | {name: column for name, column in firsts.items() if list(firsts.values()).count(column) == 1}


def is_by(source: Any, dimension: str, levels: Mapping[str, Sequence[Any]]) -> bool:
    """Whether a table has a column for one of the dimensions whose `levels` are given."""
    return dimension in _columns_of(_read(source, None), levels)


def _without_totals(found: Table, keys: list[int], sizes: list[int]) -> Table:
    # The total of a table by several dimensions is often named in one of their columns only.
    labels = [[cell for cell in row if cell] for row in zip(*map(found.labels, keys), strict=True)]
    parts = [row for row, cells in enumerate(labels) if not (0 < len(cells) < len(keys) and all(map(is_total, cells)))]
    found = found.with_rows(parts) if 0 < len(parts) < len(labels) else found
    for key in keys:
        if "" in found.labels(key):
            found.require_filled(key)
    texts = [i for i in range(len(found.header)) if i not in (*keys, *sizes) and not found.has_numbers(i)]
    return found.without_totals([*keys, *texts])


def _keys(found: Table, columns: Iterable[int]) -> list[int]:
    return list(dict.fromkeys([*columns, *(i for i, title in enumerate(found.header) if standard_title(title))]))


class Cells(NamedTuple):
    """A table's rows: each one's `labels` by dimension, its lower bound of age if there are `ages`, and its size."""

    title: str
    labels: dict[str, list[Any]]
    ages: list[float]
    end: float | None
    sizes: np.ndarray


def read_cells(source: Any, dimensions: Mapping[str, Sequence[Any]]) -> Cells:
    """By those of the dimensions that the table has. Its sizes are in proportion to the people, in any unit."""
    found = _read(source, "age")
    columns = _columns_of(found, dimensions)
    if "sex" in dimensions and "sex" not in columns and (by_sex := _with_sexes(found, _keys(found, columns.values()))):
        found, columns = by_sex, _columns_of(by_sex, dimensions)
    if not columns:
        return Cells(found.name, {}, [], None, np.ones(1))
    keys = _keys(found, columns.values())
    sizes = _size_columns(found, keys)
    found = _without_totals(found, keys, sizes)
    rows = list(zip(*map(found.labels, keys), strict=True))
    found = found.merged(rows, sizes, " and ".join(found.header[key] or "label" for key in keys))
    labels = {name: _levels(found, column, False)[0] for name, column in columns.items()}
    # Ages that are names, such as child and adult, are a dimension like any other.
    has_ages = "age" in columns and all(map(band_of, set(found.labels(columns["age"]))))
    ages, end = _levels(found, columns["age"], True) if has_ages else ([], None)
    return Cells(found.name, labels, ages, end, np.sum([found.within(column) for column in sizes], 0))


def _with_sexes(found: Table, keys: list[int]) -> Table | None:
    """With a row for each sex, if the table has a column of people for each."""
    sexes = [i for i, title in enumerate(found.header) if i not in keys and _SEX.fullmatch(words(title))]
    if len(sexes) != 2 or not all(map(found.is_numbers, sexes)):
        return None
    both, everyone = (sum(np.nansum(found.numbers(i)) for i in x) for x in (sexes, _size_columns(found, keys)))
    if abs(both - everyone) > _ROUNDING * everyone:
        return None
    others = [i for i in range(len(found.header)) if i in keys or not found.has_numbers(i)]
    return found.stacked({i: ("population", words(found.header[i])) for i in sexes}, "sex", others)


def read_population(source: Any, dimension: str | None, others: Mapping[str, Sequence[Any]] | None = None) -> Sizes:
    """By a dimension or, with None, by whatever the table's rows are.

    Columns of age, sex or place are summed over, as are those of the `others`, which are levels by dimension.
    """
    found = _read(source, dimension)
    columns = _columns_of(found, others or {})
    if dimension is None and columns and not any(map(standard_title, found.header)):
        labels = next(iter(columns.values()))
    else:
        labels = columns[dimension] if dimension in columns else _label_column(found, dimension)
    is_age = dimension == "age" or (dimension is None and standard_title(found.header[labels]) == "age")
    keys = _keys(found, [labels, *columns.values()])
    sizes = _size_columns(found, keys)
    whole, found = found, _without_totals(found, keys, sizes)
    levels, end = _levels(found, labels, is_age)
    for column in sizes:
        found.within(column)
    rows = list(zip(levels, *map(found.labels, keys[1:]), strict=True))
    found = found.merged(rows, sizes, " and ".join(found.header[key] or "label" for key in keys))
    values = sum(found.within(column) for column in sizes)
    if len(keys) == 1 and not found.repeated:
        _check_total(whole, labels, sizes, float(np.sum(values)))
    by_level = dict.fromkeys(sorted(levels) if is_age else levels, 0.0)
    for (level, *_), value in zip(dict.fromkeys(rows), _in_people(found, sizes[0], values), strict=True):
        by_level[level] += float(value)
    return Sizes(by_level, end)


def _is_size(title: str) -> bool:
    return bool(_SIZE.fullmatch(words(title)) or is_total(title))


def _in_long_form(found: Table, dimension: str | None) -> Table:
    """A header of bands becomes a column. A first row that is a band and its size is no header."""
    header = found.header
    if len(header) == 2 and marks(header[1]) and found.header_line:
        if band_of(header[0]):
            return replace(found.without_header(), header=[dimension or "age", "population"])
        first = words(header[0])
        if not (first in ("", dimension) or standard_title(first) or _NAME.fullmatch(first)):
            raise ValueError(
                f"The first row of {found.name}, {header}, could be titles or a size. Put {dimension or 'place'},"
                "population above the sizes."
            )
    if not len(found):
        raise ValueError(f"{found.name} has no rows.")
    if not any(map(is_range, header)):
        return found
    for title in header:
        refuse_date(title, f"The header of {found.name}")
    parts = {i: ("population", title) for i, title in enumerate(header) if band_of(title)}
    keys = [i for i, title in enumerate(header) if i not in parts and not _is_size(title)]
    for key in (key for key in keys if key > min(parts) and found.has_numbers(key)):
        raise ValueError(
            f"{found.name} has the column {header[key]!r} among its bands of age. Correct it, or leave it out with "
            f"{option(f'drop=[{header[key]!r}]')}."
        )
    return found.stacked(parts, "age", keys)


def _label_column(found: Table, dimension: str | None) -> int:
    header, wanted = found.header, dimension and (standard_title(dimension) or words(dimension))
    named = [i for i, title in enumerate(header) if wanted in (words(title), standard_title(title) or "")]
    others = [i for i, title in enumerate(header) if not standard_title(title) and not _is_size(title)]
    texts = [i for i in others if not found.is_numbers(i)]
    for choice in (
        named[:1],
        [i for i, title in enumerate(header) if standard_title(title)][: dimension is None],
        [i for i in others if any(map(is_range, found.labels(i)))] if dimension == "age" else texts,
        [i for i in texts if _NAME.fullmatch(words(header[i]))] if dimension != "age" else [],
        [0] if len(header) == 2 and 0 in others else [],
    ):
        if len(choice) == 1:
            return choice[0]
    wanted = dimension or "place"
    raise ValueError(
        f"{found.name} has the columns {header}, and it is not clear which holds the {wanted}. Say "
        f"which with {option(f'replace={{title: {wanted!r}}}')}."
    )


def _size_columns(found: Table, keys: list[int]) -> list[int]:
    """One column, or one for each sex."""
    header = found.header
    columns = [i for i, title in enumerate(header) if i not in keys and found.has_numbers(i) and title]
    named = [i for i in columns if _is_size(header[i])]
    sexes = [i for i in columns if _SEX.fullmatch(words(header[i]))]
    for choice in ([i for i in named if words(header[i]) == "population" or is_total(header[i])], named, columns):
        if len(choice) == 1:
            return choice
    if len(sexes) == 2:
        return sexes
    example = [header[keys[0]], header[(named or columns or [-1])[-1]]]
    raise ValueError(
        f"{found.name} has the columns {header}, and it is not clear which holds the sizes. Call it population, or "
        f"keep two with {option(f'columns={example}')}."
    )


def _levels(found: Table, column: int, is_age: bool) -> tuple[list[Any], float | None]:
    cells = found.labels(column)
    if is_age:
        lows, end = lower_bounds(cells, lambda row: found.where(row, column))
        return [low if low % 1 else int(low) for low in lows], end
    if all(re.fullmatch(r"0|[1-9]\d*", cell) for cell in cells):
        return list(map(int, cells)), None
    # Labels match in any letter case, so two spellings are one level.
    spellings = {cell.casefold(): cell for cell in reversed(cells)}
    return [spellings[cell.casefold()] for cell in cells], None


def _check_total(whole: Table, labels: int, sizes: list[int], parts: float) -> None:
    """A total that the other rows do not add to is the sign of a subtotal among them, or of a row that is lacking."""
    rows = [row for row, cell in enumerate(whole.labels(labels)) if is_total(cell)]
    totals = whole.with_rows(rows)
    if len(rows) != 1 or not all(totals.has_numbers(column) for column in sizes):
        return
    total = sum(totals.numbers(column)[0] for column in sizes)
    if abs(parts - total) > _ROUNDING * total:
        raise ValueError(
            f"{totals.where(0, sizes[0])} gives a total of {total:,.10g}, but the other rows add to {parts:,.10g}. "
            f"Leave out any subtotal, or the total itself, with {option(f'drop=[{totals.label(0, labels)!r}]')}."
        )


def _in_people(found: Table, column: int, values: Any) -> np.ndarray:
    """With the unit that the column's title gives, or else the table's. Percentages become shares."""
    title = found.header[column]
    if re.search("%|per ?cent", title, re.IGNORECASE) or all(cell.endswith("%") for cell in found.labels(column)):
        if not any(abs(values.sum() - whole) <= _ROUNDING * whole for whole in (1, 100)):
            raise ValueError(f"The percentages in {found.name}, column {title!r}, do not add to 100.")
        return values / values.sum()
    return values * next((x for text in (title, found.caption) for pattern, x in _UNITS if pattern.search(text)), 1)
