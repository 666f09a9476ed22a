"""The group of each case of a line list: by the list's own labels, or among the levels of a sim's dimension."""

import re
from collections.abc import Callable, Hashable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..errors import unknown
from ..model.dimensions import Dimension, sex_of
from ..model.units import DAYS_IN
from .cases import CaseGroups, Cases, are_too_many, blank_entries, is_age_title
from .tables import CellType, Table, TypedColumn, folded, option, words
from .tables.bands import band_of, refuse_date, standard_title

_OLDEST = 120
_BLANK, _UNMATCHED = -1, -2
_INFANT = re.compile(r"(\d+(?:\.\d+)?) ?(m|mos?|mths?|months?|w|wks?|weeks?|d|days?)( old)?")
_UNITS = {"m": "month", "w": "week", "d": "day"}
# The level of each of a column's entries, or one of the two codes above.
Placer = Callable[[TypedColumn], np.ndarray]


class CaseLevels(NamedTuple):
    """The groups by one column. `codes` has each case's position among `labels`, or -1 if it has no group."""

    name: str
    labels: list[str]
    codes: np.ndarray
    notes: list[str]


def is_age(table: Table, groups: CaseGroups) -> bool:
    return groups.dimension == "age" or (groups.dimension is None and is_age_title(table.header[groups.column]))


def dimension_for(table: Table, groups: CaseGroups, dimensions: Sequence[Dimension]) -> Dimension:
    """The one that was named, or else the one that the column's title or labels show."""
    title, cells = table.header[groups.column], table.columns[groups.column]
    by_name = {dimension.name: dimension for dimension in dimensions}
    if groups.dimension is not None:
        if groups.dimension not in by_name:
            raise ValueError(unknown("dimension in by= of ss.linelist:", groups.dimension, by_name))
        return by_name[groups.dimension]
    usual = "age" if is_age(table, groups) else standard_title(title)
    found = [x for x in dimensions if folded(x.name) == folded(title)]
    found = found or [x for x in dimensions if usual and standard_title(x.name) == usual]
    # Labels such as 'yes', 'high' and 1 could be of anything. Names of places and sexes could not.
    for each in () if found or usual else (x for x in dimensions if standard_title(x.name) in ("place", "sex")):
        found += [each] * bool(((_name_placer(each)(cells) >= 0) & (cells.types == CellType.TEXT)).any())
    if len(found) != 1:
        remedy = f"Say which it is, with by=dict(dimension={title!r})" if dimensions else "Stratify the sim"
        raise ValueError(
            f"The column {title!r} of {table.name} is not clearly one of the sim's dimensions, {list(by_name)}. "
            f"{remedy}, or leave it out of by=."
        )
    return found[0]


def levels_of(
    cases: Cases, groups: CaseGroups, rows: np.ndarray, dimension: Dimension | None, ages: Sequence[float] | None
) -> CaseLevels:
    """For the cases in `rows`. Without a dimension, the levels are those that the cases have, or `ages`."""
    table = cases.table.with_columns([groups.column]).with_rows(rows)
    cells, name = table.columns[0], dimension.name if dimension else groups.dimension or table.header[0]
    ages, notes = ages if is_age(cases.table, groups) else None, list[str]()
    if dimension is None:
        has_ages = is_age(cases.table, groups) and (ages is not None or (_age_spans(cells, ())[0] > -np.inf).any())
    else:
        has_ages = dimension.is_age or ages is not None
    if has_ages:
        labels, placer = _age_groups(table, dimension, ages, notes)
    else:
        named = dimension or _own_dimension(name, cells)
        labels, placer = list(map(str, named.levels)), _name_placer(named)
    codes = placer(cells)[cells.codes]
    for row in np.flatnonzero(codes == _UNMATCHED)[:1]:
        label = table.label(row, 0)
        raise ValueError(
            f"{table.where(row, 0)}: {unknown(f'level of {name}', label, labels)} Correct it, or give "
            f"{option(f'replace={{{label!r}: level}}')}, with None if it is not known, or drop=[{label!r}]."
        )
    is_blank = codes == _BLANK
    if dimension is not None and len(codes) and is_blank.all():
        raise ValueError(
            f"{table.name}, column {table.header[0]!r}, gives no case a group, so every count would be 0. Leave it out "
            "of by=."
        )
    if dimension is not None and are_too_many(is_blank):
        blanks = {table.header[0]: [cells.label(entry) or None for entry in np.unique(cells.codes[is_blank])]}
        raise ValueError(
            f"{table.where(int(is_blank.argmax()), 0)} gives no group, as for {is_blank.mean():.0%} of the cases, "
            "which are too many to take as missing at random. Leave the column out of by= or, if the model allows for "
            f"cases that are not counted, give {option(f'drop={blanks}')}."
        )
    is_wanted = _wanted(cases.table, groups, labels, placer)
    if dimension is not None and not is_wanted.all():
        notes.append(
            f"where= or drop= leaves {is_wanted.sum():,} of the {len(labels):,} groups by {name} in {table.name}; "
            "the others are not compared"
        )
    positions = np.append(np.cumsum(is_wanted) - 1, _BLANK)
    return CaseLevels(name, [x for x, is_in in zip(labels, is_wanted, strict=True) if is_in], positions[codes], notes)


def _wanted(table: Table, groups: CaseGroups, labels: list[str], placer: Placer) -> np.ndarray:
    """Which levels the list speaks for. It says nothing of those that were left out, so they are not 0."""
    if not (groups.is_chosen or len(groups.dropped.cells) or len(groups.emptied.cells)):
        return np.ones(len(labels), bool)
    kept, dropped, emptied = (
        np.isin(np.arange(len(labels)), placer(cells))
        for cells in (table.columns[groups.column], groups.dropped, groups.emptied)
    )
    is_chosen = groups.is_chosen or (emptied & ~kept & ~dropped).any()
    for level in np.flatnonzero(kept & (dropped | (emptied & is_chosen)))[:1]:
        raise ValueError(
            f"where= or drop= keeps only a part of the group {labels[level]!r} in {table.name}, column "
            f"{table.header[groups.column]!r}, which would be compared as all of it. Keep all its labels, or none."
        )
    return kept if is_chosen else ~dropped


def _keys(cells: TypedColumn, name: str) -> list[Hashable]:
    """What is the same in the spellings of each entry."""
    is_sex, is_number = standard_title(name) == "sex", cells.types == CellType.NUMBER
    return [
        cells.least[entry] if is_number[entry] else (is_sex and sex_of(label)) or folded(label)
        for entry, label in enumerate(cells.labels)
    ]


def _own_dimension(name: str, cells: TypedColumn) -> Dimension:
    keys, labels, is_blank, found = _keys(cells, name), cells.labels, blank_entries(cells), dict[Hashable, str]()
    for entry in np.flatnonzero(~is_blank):
        is_sex = standard_title(name) == "sex" and sex_of(labels[entry])
        found.setdefault(keys[entry], is_sex or labels[entry])
    return Dimension(name, tuple(found[key] for key in sorted(found, key=lambda key: (isinstance(key, str), key))))


def _name_placer(dimension: Dimension) -> Placer:
    levels = TypedColumn.of_cells(list(map(str, dimension.levels)))
    exact = {label: index for index, label in enumerate(levels.labels)}
    alike = {key: index for index, key in reversed(list(enumerate(_keys(levels, dimension.name))))}

    def place(cells: TypedColumn) -> np.ndarray:
        # A level may be called 'none' or 'unknown'.
        otherwise = np.where(blank_entries(cells), _BLANK, _UNMATCHED).tolist()
        entries = zip(cells.labels, _keys(cells, dimension.name), otherwise, strict=True)
        return np.array([exact.get(label, alike.get(key, code)) for label, key, code in entries], int)

    return place


def _age_spans(cells: TypedColumn, bounds: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """The ages from which and up to which each entry may be: NaN if it is blank, and -inf if it is no age."""
    is_number, is_blank = cells.types == CellType.NUMBER, blank_entries(cells)
    lows = np.where(is_blank, np.nan, np.where(is_number, cells.least, -np.inf))
    # Where all are whole, 0 is any age under 1.
    highs = lows + (not (cells.least[is_number] % 1).any())
    bands = {entry: band_of(cells.label(entry)) for entry in np.flatnonzero(~is_number & ~is_blank).tolist()}
    starts = {band.low for band in bands.values() if band and band.high is not None and not band.is_over}
    # Bands are written 15-20 if one ends at the number that another starts at.
    slack = not any(x and x.high in starts and x.high != x.low and not x.is_exact for x in bands.values())
    for entry, band in bands.items():
        if band is not None:
            lows[entry] = band.low + (band.is_over and slack and band.low not in bounds)
            highs[entry] = band.low + (not band.low % 1) if band.high is None else band.high + (slack > band.is_exact)
        elif match := _INFANT.fullmatch(folded(cells.label(entry))):
            lows[entry] = highs[entry] = round(float(match[1]) * DAYS_IN[_UNITS[match[2][0]]] / DAYS_IN["year"], 9)
    return np.where((lows < 0) | (lows > _OLDEST), -np.inf, lows), highs


def _age_groups(
    table: Table, dimension: Dimension | None, ages: Sequence[float] | None, notes: list[str]
) -> tuple[list[str], Placer]:
    """`ages`, or the sim's groups, or whole years. Groups that a case's band lies across are counted together."""
    cells, own = table.columns[0], list(dimension.levels) if dimension else []
    if dimension is not None and ages is not None and not set(ages) <= set(own):
        raise ValueError(
            f"ages={list(ages)} do not fit the sim's groups of age, {own}. Each must start where one does."
        )
    bounds = list(own if ages is None else ages)
    lows, highs = _age_spans(cells, bounds)
    _refuse_ages(table, lows, bounds)
    end = np.inf
    if not bounds:
        end = np.ceil(np.nanmax(np.maximum(highs, lows // 1 + 1)))
        bounds = list(range(int(np.nanmin(lows)), int(np.nanmax(lows)) + 1))
    is_band, crossed = highs > lows, []
    for bound in bounds[1:]:
        if (is_across := (lows[is_band] < bound) & (highs[is_band] > bound)).any():
            crossed.append((bound, np.flatnonzero(is_band)[is_across.argmax()]))
    for bound, entry in crossed[:1]:
        cell = f"{table.where(int((cells.codes == entry).argmax()), 0)}: {cells.label(entry)!r}"
        if ages is not None:
            raise ValueError(f"{cell} could be on either side of {bound:g}. Take that out of ages=.")
        notes += [f"{cell} lies across groups of age, so those are counted together"] * bool(own)
    starts = [bound for bound in bounds if bound not in dict(crossed)]
    labels = Dimension("age", (*starts, *[end] * bool(end < np.inf))).labels[: len(starts)]
    for index, (low, high) in enumerate(pairwise(starts)):
        # A bare number would name only the first of several groups.
        if "-" not in labels[index] and any(low < each < high for each in own):
            labels[index] = f"[{low:g},{high:g})"

    def place(others: TypedColumn) -> np.ndarray:
        least = lows if others is cells else _age_spans(others, bounds)[0]
        return np.where((least >= starts[0]) & (least < end), np.searchsorted(starts, least, "right") - 1, _BLANK)

    return labels, place


def _refuse_ages(table: Table, lows: np.ndarray, bounds: list[float]) -> None:
    cells, title = table.columns[0], table.header[0]
    for row in np.flatnonzero((lows < (bounds or [0])[0])[cells.codes])[:1]:
        label, where = table.label(row, 0), table.where(row, 0)
        if lows[cells.codes[row]] >= 0:
            raise ValueError(
                f"{where}: {label!r} is below the youngest group, which starts at {bounds[0]:g}. Correct it, or give "
                f"{option(f'drop={{{title!r}: [{label!r}]}}')}."
            )
        refuse_date(label, where)
        raise ValueError(
            f"{where}: {label!r} is not an age from 0 to {_OLDEST} years, or a band such as 15-19. Correct it or, if "
            f"it stands for an age that is not known, give {option(f'replace={{{label!r}: None}}')}."
        )
    if bounds and re.search("group|grp|band|class|cat", words(title)) and table.is_numbers(0) and (lows >= 0).any():
        seen = np.unique(lows[lows >= 0]).tolist()
        if seen != [bound for bound in bounds if seen[0] <= bound <= seen[-1]]:
            raise ValueError(
                f"{table.name}, column {title!r}, has numbers that may be codes of groups or their first ages, and "
                f"are not those of {bounds}. Write them as bands, with {option('replace={number: band}')}."
            )
