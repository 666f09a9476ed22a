"""The sizes of groups, from a table: by age, by place, or by any other dimension."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..errors import refuse, use_of_earlier_work
from ..io.tables import Table, is_table, is_total, marks, numbered, option, read_table, table, words
from ..io.tables.bands import (
    band_of,
    is_range,
    lower_bounds,
    only_count,
    people_in,
    refuse_codes,
    sex_in,
    standard_title,
    who_in,
)
from ..io.tables.coded_totals import without_coded_totals
from ..io.tables.keys import Key, codes_in, has_labels, is_time
from .age_columns import ROUNDING, with_ages_down

_SIZE = re.compile(r"(total |resident )?(population|pop)( \w+)*|(people|persons|size|count|number|n|value|share)( .*)?")
# The titles of the US census, the UN and SDMX.
_ESTIMATE = re.compile(r"pop(ulation|est[a-z]*)? ?\d*|pop ?total|tot ?pop|obs value")
_NAME = re.compile(r"(\w+ )?name|region|area|town|city|district|county|state|province|country|location|group|level")
_UNITS = (
    (re.compile(r"(\(|\bin )thousands?\b|[('\u2019]000s?\b|\b000s\b|\(x ?1,?000\)", re.IGNORECASE), 1e3),
    (re.compile(r"(\(|\bin )millions?\b|\((mn|mln|mio|mill?)\.?\)", re.IGNORECASE), 1e6),
)
# As a column's own title has them, or Eurostat's column of units.
_BARE_UNITS = (
    (re.compile(r"\b(?<!per )(thousands|thousand(?=$| people| persons)|ths|1 ?000s)\b"), 1e3),
    (re.compile(r"\b(?<!per )(millions|million(?=$| people| persons)|mio|mn|mln)\b"), 1e6),
    (re.compile(r"\bpop(ulation)? k$"), 1e3),
    (re.compile(r"\b(?<!per )(billions|billion$|bn$)"), 1e9),
)
_NOT_PEOPLE = re.compile(
    r"\b(density|change|growth|rank|rate(?! (base|denominator))|"
    r"median (?!pop|estimate|projection|variant|\d)\w+|(?<=[a-z] )(?<!pop )(?<!population )median|"
    r"(?<!\d )km|km2|sq|hectares|lat(itude)?|lon(gitude)?)\b"
)
_HOMES = re.compile(r"\bof (households|dwellings|homes|families)\b")
_YEAR = re.compile(r"(census |reference )?(year|date|time( period)?)")
# The UN's World Population Prospects are in thousands, to three places, and do not say so.
_OF_THE_UN = ("PopTotal", "PopMale", "PopFemale")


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
    """Read a population by age: a table, a dict of columns, or a dict or series of sizes by band or lower bound."""
    if is_table(given) or (isinstance(given, Mapping) and any(map(np.ndim, given.values()))):
        return read_population(given, "age")
    return read_population(dict(age=[x for x, _ in given.items()], population=[x for _, x in given.items()]), "age")


def is_population(given: Any) -> bool:
    """Whether this is a table of people. A word with no dot or slash was meant as a level, and not as a file."""
    if isinstance(given, Mapping):
        is_columns = len(given) > 1 and all(isinstance(x, str) and np.ndim(y) == 1 for x, y in given.items())
        return is_columns and any(_is_size(title) or people_in(title) or _sex_of(title) for title in given)
    return is_table(given) and not (isinstance(given, str) and given.replace(" ", "").isalnum())


def already_read(given: Any, dimension: str | None) -> Any:
    """A population's table in place of its file, so that copies of a sim do not depend on the file."""
    return _as_written(given, dimension) if is_population(given) else given


def _read(source: Any, dimension: str | None) -> Table:
    return _in_long_form(_as_written(source, dimension), dimension)


def _as_written(source: Any, dimension: str | None) -> Table:
    def is_title(cell: str) -> bool:
        is_label = standard_title(cell) or words(cell) == dimension or _NAME.fullmatch(words(cell))
        is_count = _is_size(cell) or _ESTIMATE.fullmatch(words(cell)) or is_range(cell)
        return bool(is_label or is_count or (cell[0].isalpha() and people_in(cell)))

    data = table(source).data
    is_indexed = getattr(data, "ndim", 0) == 1 or len(getattr(data, "columns", "")) == 1
    return read_table(source, None, is_title, keep_index=is_indexed)


def _columns_for(found: Table, dimension: str, levels: Sequence[Any]) -> list[int]:
    """The columns that could be of a dimension, going by their titles or else their labels."""
    wanted, names = standard_title(dimension) or words(dimension), {x.casefold() for x in levels if isinstance(x, str)}
    if titled := [i for i, title in enumerate(found.header) if wanted == (standard_title(title) or words(title))]:
        return titled[:1]
    is_level = is_range if dimension == "age" else lambda cell: cell.casefold() in names
    columns = range(len(found.header) if names or dimension == "age" else 0)
    has_numerals = any(map(marks, names))
    return [i for i in columns if (has_numerals or not found.is_numbers(i)) and any(map(is_level, found.levels(i)))]


def _columns_of(found: Table, dimensions: Mapping[str, Sequence[Any]]) -> dict[str, int]:
    """The column of each dimension that has one to itself."""
    candidates = {name: _columns_for(found, name, levels) for name, levels in dimensions.items()}
    for name in (name for name, columns in candidates.items() if len(columns) > 1):
        # A code beside a name, say. The column with the most of the levels is meant.
        levels = {str(level).casefold() for level in dimensions[name]}
        candidates[name].sort(key=lambda column: -len(levels.intersection(map(str.casefold, found.levels(column)))))
    # A title decides between two dimensions with the same labels, such as low and high.
    titled = {name: columns[0] for name in dimensions if (columns := _columns_for(found, name, ()))}
    firsts = {name: x[0] for name, x in candidates.items() if x and name not in titled and x[0] not in titled.values()}
    return titled | {name: column for name, column in firsts.items() if list(firsts.values()).count(column) == 1}


def is_by(source: Any, dimension: str, levels: Mapping[str, Sequence[Any]]) -> bool:
    """Whether a table has a column for one of the dimensions whose `levels` are given."""
    return dimension in _columns_of(_read(source, None), levels)


def _without_totals(found: Table, keys: list[int], sizes: list[int], named: Mapping[int, Sequence[Any]]) -> Table:
    """The table without the rows that are called totals, or that add up as they do.

    `named` are the sim's levels, by column.
    """
    is_blank = np.array([found.columns[key].meets("".__eq__) for key in keys])
    if is_blank.any():
        # The total of a table by several dimensions is often named in one of their columns only.
        is_named = np.array([found.columns[key].meets(is_total) for key in keys])
        is_part = ~(is_blank.any(0) & is_named.any(0) & (is_blank | is_named).all(0))
        found = found.with_rows(is_part) if is_part.any() else found
    for key in (key for key in keys if "" in found.levels(key)):
        found.require_filled(key)
    others = [i for i in range(len(found.header)) if i not in (*keys, *sizes)]
    found = found.without_totals([*keys, *(i for i in others if not found.has_numbers(i))])
    if found.repeated == "sum":
        _refuse_adding_years(found, others, sizes)
    elif found.repeated != "mean":
        found = _merged(found, keys, sizes)
    kept = [i for i in keys if _are_plain_ages(found, i)]
    otherwise = "If it is a group like the others, list their names in stratify=, and give the table as total_pop=."
    return without_coded_totals(found, sizes, kept, named, otherwise)


def _label_columns(found: Table, sizes: list[int]) -> list[int]:
    columns = (i for i in range(len(found.header)) if i not in sizes)
    return [i for i in columns if has_labels(found, i) or codes_in(found.columns[i])]


def _refuse_adding_years(found: Table, others: list[int], sizes: list[int]) -> None:
    """Refuse a table whose years would be added up, since the same people are there each year."""
    for column in (i for i in others if _YEAR.fullmatch(words(found.header[i]))):
        groups = (Key.of(found.columns[i]) for i in _label_columns(found, sizes) if not is_time(found, i))
        if not Key.joint(groups, len(found)).determines(Key.of(found.columns[column])):
            choice = option(f"where={{{found.header[column]!r}: {found.label(len(found) - 1, column)!r}}}")
            refuse(
                ValueError(
                    f"{found.name} has the same groups at several times, in the column {found.header[column]!r}, and "
                    f"repeated='sum' would count their people once for each. Choose one, as with {choice}."
                )
            )


def _are_plain_ages(found: Table, column: int) -> bool:
    """Whether a column has ages, none of which could be a code for all of them."""
    if standard_title(found.header[column]) != "age":
        return False
    labels = found.levels(column)
    bands = list(map(band_of, labels))
    lows = {band.low for band in bands if band and (band.high is not None or band.low < 99)}
    return len(lows) == len(labels) and not only_count(labels)


def _keys(found: Table, columns: Iterable[int]) -> list[int]:
    return list(dict.fromkeys([*columns, *(i for i, title in enumerate(found.header) if standard_title(title))]))


class Levels(NamedTuple):
    """A column's distinct `levels`, in the rows' order, and each row's position among them.

    Those of age are lower bounds, and `end` is where the last band ends, if it says.
    """

    levels: list[Any]
    codes: np.ndarray
    end: float | None = None


class Cells(NamedTuple):
    """A table's rows: their `labels` by dimension, their `ages` if those are bands, and their sizes."""

    title: str
    labels: dict[str, Levels]
    ages: Levels | None
    sizes: np.ndarray


def read_cells(source: Any, dimensions: Mapping[str, Sequence[Any]]) -> Cells:
    """Read a population by those of the dimensions that the table has.

    Its sizes are in proportion to the people, in any unit.
    """
    found = _read(source, "age")
    columns = _columns_of(found, dimensions)
    if "sex" in dimensions and "sex" not in columns and (by_sex := _with_sexes(found, _keys(found, columns.values()))):
        found, columns = by_sex, _columns_of(by_sex, dimensions)
    if not columns:
        return Cells(found.name, {}, None, np.ones(1))
    keys = _keys(found, columns.values())
    sizes = _size_columns(found, keys)
    found = _without_totals(found, keys, sizes, {column: dimensions[name] for name, column in columns.items()})
    found = _merged(found, keys, sizes)
    labels = {name: _levels(found, column, False) for name, column in columns.items()}
    # Ages that are names, such as child and adult, are a dimension like any other.
    has_ages = "age" in columns and all(map(band_of, found.levels(columns["age"])))
    ages = _levels(found, columns["age"], True) if has_ages else None
    return Cells(found.name, labels, ages, np.sum([found.within(column) for column in sizes], 0))


def _merged(found: Table, keys: list[int], sizes: list[int], first: Levels | None = None) -> Table:
    """The table with one row for each combination of the keys.

    `first` says which labels of the first key are one level.
    """
    codes = [found.columns[key].grouped(str) for key in keys]
    rows = Key.joint(map(Key.numbering, [first.codes, *codes[1:]] if first else codes), len(found))
    if rows.count == len(found):
        return found
    try:
        return found.merged(rows.codes, sizes, " and ".join(found.header[key] or "label" for key in keys))
    except ValueError as error:
        others = (i for i in _label_columns(found, sizes) if i not in keys and not found.repeated)
        if titles := [repr(found.header[i]) for i in others if not rows.determines(Key.of(found.columns[i]))]:
            raise ValueError(f"{error} Such rows differ in {', '.join(titles[:6])}.") from None
        raise


def _sex_of(title: str) -> str:
    """The sex that a column of people is of, as in 'Males' or 'PopFemale'; or else ''."""
    return sex_in(who_in(title) or "")


def _with_sexes(found: Table, keys: list[int]) -> Table | None:
    """The table with a row for each sex, if it has a column of people for each; or else None."""
    sexes = [i for i, title in enumerate(found.header) if i not in keys and _sex_of(title)]
    if sorted(_sex_of(found.header[i]) for i in sexes) != ["female", "male"] or not all(map(found.is_numbers, sexes)):
        return None
    both, everyone = (sum(np.nansum(found.numbers(i)) for i in x) for x in (sexes, _size_columns(found, keys)))
    if abs(both - everyone) > ROUNDING * everyone:
        return None
    others = [i for i, title in enumerate(found.header) if i in keys or not (found.has_numbers(i) and who_in(title))]
    others = [i for i in others if i in keys or i not in _size_columns(found, keys)]
    # A title that is only a sex is a level as the sim may spell it.
    labels = {i: words(x) if sex_in(words(x)) else _sex_of(x) for i, x in enumerate(found.header) if i in sexes}
    return found.stacked({i: ("population", label) for i, label in labels.items()}, "sex", others)


def read_population(source: Any, dimension: str | None, others: Mapping[str, Sequence[Any]] | None = None) -> Sizes:
    """Read the sizes of a dimension's levels or, with None, of whatever the table's rows are.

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
    named = {column: (others or {})[name] for name, column in columns.items()}
    whole, found = found, _without_totals(found, keys, sizes, named)
    for column in sizes:
        found.within(column)
    found = _merged(found, keys, sizes, _levels(found, labels, is_age))
    (levels, codes, end), values = _levels(found, labels, is_age), sum(found.within(column) for column in sizes)
    if len(keys) == 1 and not found.repeated:
        _check_total(whole, labels, sizes, float(np.sum(values)))
    by_level = zip(levels, np.bincount(codes, _in_people(found, sizes[0], values)).tolist(), strict=True)
    return Sizes(dict(sorted(by_level) if is_age else by_level), end)


def _is_size(title: str) -> bool:
    return bool(_SIZE.fullmatch(words(title)) or is_total(title))


def _in_long_form(found: Table, dimension: str | None) -> Table:
    """The table with a row for each group.

    A header of bands becomes a column. A first row that is a band and its size is no header.
    """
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
    return with_ages_down(found, [i for i, title in enumerate(header) if _is_size(title)])


def _label_column(found: Table, dimension: str | None) -> int:
    header, wanted = found.header, dimension and (standard_title(dimension) or words(dimension))
    named = [i for i, title in enumerate(header) if wanted in (words(title), standard_title(title) or "")]
    others = [i for i, title in enumerate(header) if not standard_title(title) and not _is_size(title)]
    texts = [i for i in others if not found.is_numbers(i)]
    for choice in (
        named[:1],
        [i for i, title in enumerate(header) if standard_title(title)][: dimension is None],
        [i for i in texts if any(map(is_range, found.levels(i)))] if dimension == "age" else texts,
        [i for i in texts if _NAME.fullmatch(words(header[i]))] if dimension != "age" else [],
        [i for i in texts if words(header[i]) == "name"] if dimension != "age" else [],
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
    sexes = [i for i in columns if _sex_of(header[i])]
    plain = [i for i in named if words(header[i]) == "population" or (is_total(header[i]) and i not in sexes)]
    estimates = [i for i in columns if _ESTIMATE.fullmatch(words(header[i]))]
    for choice in (plain, named, estimates, columns):
        if len(choice) == 1:
            title = header[choice[0]]
            if _NOT_PEOPLE.search(words(title)) or (len(columns) > 1 and _HOMES.search(words(title))):
                refuse(
                    ValueError(
                        f"{found.name} has the columns {header}, and {title!r} does not seem to count people. Say "
                        f"which does, with {option('replace={title: ' + repr('population') + '}')}."
                    )
                )
            return choice
    if sorted(_sex_of(header[i]) for i in sexes) == ["female", "male"]:
        return sexes
    example = [header[i] for i in (*keys, (named or estimates or columns or [-1])[-1])]
    raise ValueError(
        f"{found.name} has the columns {header}, and it is not clear which holds the sizes. Call it population, or "
        f"keep one with {option(f'columns={example}')}."
    )


def _levels(found: Table, column: int, is_age: bool) -> Levels:
    rows = Key.numbering(found.columns[column].grouped(str)).in_order()
    cells, end = [found.label(row, column) for row in rows.firsts], None
    levels: list[Any]
    if is_age:
        refuse_codes(found.header[column], cells, found.where(0, column))
        lows, end = lower_bounds(cells, lambda index: found.where(rows.firsts[index], column))
        levels = [low if low % 1 else int(low) for low in lows]
    elif all(re.fullmatch(r"0|[1-9]\d*", cell) for cell in cells):
        levels = list(map(int, cells))
    else:
        # Labels match in any letter case, so two spellings are one level.
        spellings = {cell.casefold(): cell for cell in reversed(cells)}
        levels = [spellings[cell.casefold()] for cell in cells]
    firsts, codes = numbered(levels)
    return Levels([levels[index] for index in firsts], codes[rows.codes], end)


def _check_total(whole: Table, labels: int, sizes: list[int], parts: float) -> None:
    """Check a row of totals against the other rows. A mismatch is the sign of a subtotal, or of a missing row."""
    rows = np.flatnonzero(whole.columns[labels].meets(is_total))
    totals = whole.with_rows(rows)
    if len(rows) != 1 or not all(totals.has_numbers(column) for column in sizes):
        return
    total = sum(totals.numbers(column)[0] for column in sizes)
    if abs(parts - total) > ROUNDING * total:
        raise ValueError(
            f"{totals.where(0, sizes[0])} gives a total of {total:,.10g}, but the other rows add to {parts:,.10g}. "
            f"Leave out any subtotal, or the total itself, with {option(f'drop=[{totals.label(0, labels)!r}]')}."
        )


def _in_people(found: Table, column: int, values: Any) -> np.ndarray:
    """A column's values as people, by the unit in its title or else the table's. Percentages become shares."""
    title, cells = found.header[column], found.columns[column].cells
    if re.search("%|per ?cent", title, re.IGNORECASE) or all(str(cell).endswith("%") for cell in cells):
        if not any(abs(values.sum() - whole) <= ROUNDING * whole for whole in (1, 100)):
            raise ValueError(f"The percentages in {found.name}, column {title!r}, do not add to 100.")
        return values / values.sum()
    if title in _OF_THE_UN and (values % 1).any() and not use_of_earlier_work():
        return values * 1e3
    return values * unit_of(found, column)


def unit_of(found: Table, column: int) -> float:
    """How many people a 1 in a column stands for, by its title, the text above the table, or a column of units."""
    title = found.header[column]
    units = [x for text in (title, found.caption) for pattern, x in _UNITS if pattern.search(text)]
    if units or use_of_earlier_work():
        return units[0] if units else 1.0
    for other, name in enumerate(map(words, found.header)):
        if name in ("unit", "units", "unit mult", "unit multiplier"):
            first, *rest = found.levels(other)
            # A unit may also be a ward or a herd.
            if rest and ("mult" in name or any(x.search(words(y)) for x, _ in _BARE_UNITS for y in (first, *rest))):
                raise ValueError(
                    f"{found.name} has several units in the column {found.header[other]!r}. Choose one, as with "
                    f"{option(f'where={{{found.header[other]!r}: {first!r}}}')}, or leave the column out with drop=."
                )
            if "mult" in name and first.isdecimal():
                return 10.0 ** int(first)
            title = f"{title} {first}"
    if re.search(r"\(m\)", title, re.IGNORECASE) and not any(
        re.search(r"\([fw]\)", x.casefold()) for x in found.header
    ):
        if not (found.columns[column].least % 1 > 0).any():
            raise ValueError(
                f"The column {found.header[column]!r} of {found.name} could be of millions or of males. Rename it, as "
                f"with {option(f'replace={{{found.header[column]!r}: ' + repr('Population (millions)') + '}')}."
            )
        return 1e6
    # A unit that where= chose is in the caption.
    title += " ths" * bool(re.search(r"\bTHS(_PER)?\b", found.caption))
    return next((x for pattern, x in _BARE_UNITS if pattern.search(words(title))), 1.0)
