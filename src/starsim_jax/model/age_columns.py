"""A population with a column for each age, such as 0-4, age5 or f_0_4, brought to a row for each."""

import re
from collections.abc import Sequence

import numpy as np

from ..errors import refuse, use_of_earlier_work
from ..io.tables import Table, is_total, marks, option, words
from ..io.tables.bands import (
    Band,
    band_of,
    is_range,
    only_count,
    people_in,
    positions,
    refuse_date,
    sex_in,
    standard_title,
    who_in,
)

# A total may differ from the sum of its parts by this share, for rounding.
ROUNDING = 0.01
_EVERYONE = re.compile("(total |resident )?(population|pop)")
# Numbers after a word other than 'age', as in pop00 and pop10, may be years unless they reach this.
_OLD = 50


def with_ages_down(table: Table, sizes: Sequence[int]) -> Table:
    """The table with a row for each age, if its titles are ages; and otherwise as it is.

    `sizes` are the columns whose titles could be those of people.
    """
    header = table.header
    has_bands = any(is_range(title) and people_in(title) for title in header)
    has_ages = "age" in map(standard_title, header)
    if not has_bands and (has_ages or (sizes and use_of_earlier_work())):
        return table
    if not (parts := _parts(table, has_bands)):
        _refuse_counting(table, sizes)
        return table
    totals = [i for i in sizes if i not in parts and table.has_numbers(i) and not sex_in(who_in(header[i]) or "")]
    gaps = {i: _first_gap(table, i, parts) for i in totals}
    is_checked = None in gaps.values()
    is_lifetime = len(parts) > 2 and not min(_band(label).low for _, label in parts.values())
    if totals and not (is_checked or has_bands or is_lifetime):
        # A few ages beside the population, such as pop_65+, are only more about it.
        return table
    everyone = [i for i in totals if is_total(header[i]) or _EVERYONE.fullmatch(words(header[i]))]
    for column in () if is_checked else everyone:
        refuse(
            ValueError(
                f"{table.where(gaps[column] or 0, column)} is not what the columns {header[min(parts)]!r} to "
                f"{header[max(parts)]!r} add to. Leave out whichever is not meant, with {option('drop=[title]')}."
            )
        )
    for title in header:
        refuse_date(title, f"The header of {table.name}")
    keys = [i for i, title in enumerate(header) if i not in (*parts, *sizes) and not (title and who_in(title))]
    for key in (key for key in keys if key > min(parts) and table.has_numbers(key) and not is_checked):
        raise ValueError(
            f"{table.name} has the column {header[key]!r} among its bands of age. Correct it, or leave it out with "
            f"{option(f'drop=[{header[key]!r}]')}."
        )
    if len({who for who, _ in parts.values()}) == 1:
        parts = {i: ("population", label) for i, (_, label) in parts.items()}
    return table.stacked(parts, "age", keys)


def _band(label: str) -> Band:
    return band_of(label) or Band(0)


def _parts(table: Table, has_bands: bool) -> dict[int, tuple[str, str]]:
    """Who each column of an age counts, and that age."""
    header, by_who = table.header, dict[str, dict[int, str]]()
    for column, title in enumerate(header):
        if (found := people_in(title)) and (has_bands or table.has_counts(column)):
            by_who.setdefault(found[0], {})[column] = found[1]
    if not has_bands:
        by_who = {who: labels for who, labels in by_who.items() if _are_ages(table, labels)}
    # Women of 15 to 49 beside everyone by age are no part of that table.
    from_birth = {who: x for who, x in by_who.items() if any(_band(label).low == 0 for label in x.values())}
    return dict(sorted((i, (who, x)) for who, labels in (from_birth or by_who).items() for i, x in labels.items()))


def _are_ages(table: Table, labels: dict[int, str]) -> bool:
    """Whether the numbers in these columns' titles are ages, and not years, positions or a first row of data."""
    titles, lows = [table.header[i] for i in labels], [_band(label).low for label in labels.values()]
    if len(labels) < 2 or table.has_positional_header:
        return False
    if any(map(is_range, labels.values())):
        return True
    is_counting = only_count([f"{low:g}" for low in lows])
    if all("age" in title.casefold() for title in titles):
        return not (is_counting and min(lows))
    if is_counting or lows[0] or lows != sorted(set(lows)) or any(low % 1 for low in lows):
        return False
    if all(map(marks, table.header)):
        return len(table) == 1
    return max(lows) >= _OLD or (len(lows) > 2 and all(title.lstrip("Xx").isdecimal() for title in titles))


def _first_gap(table: Table, total: int, parts: dict[int, tuple[str, str]]) -> int | None:
    """The first row whose ages do not add to a column, if any."""
    columns = [i for i, (who, _) in parts.items() if who == "population"] or list(parts)
    whole, *each = (table.columns[i].least[table.columns[i].codes] for i in (total, *columns))
    # Small numbers may each have been rounded.
    is_off = abs(sum(each) - whole) > np.clip(len(each) / 2, ROUNDING * whole, 10 * ROUNDING * whole)
    return int(is_off.argmax()) if is_off.any() else None


def _refuse_counting(table: Table, sizes: Sequence[int]) -> None:
    titles = [x for i, x in enumerate(table.header) if re.fullmatch(r"\D{0,7}\d+", x) and table.is_numbers(i)]
    if len(titles) > 2 and not sizes and positions([re.sub(r"\D", "", title) for title in titles]):
        names = f"header=[...], skiprows={table.header_line}" if table.header_line else "header=[...]"
        remedy = f"replace={{{titles[0]!r}: '0-4', ...}}" if titles[0][0].isalpha() else names
        advice = option(remedy) if titles[0][0].isalpha() or table.header_line else "titles such as 0-4 and 75+"
        raise ValueError(
            f"{table.name} has the titles {titles[0]!r} to {titles[-1]!r}, which only count, so they do not say what "
            f"the columns hold. If they are bands of age, give {advice}. Otherwise keep a column of labels and one of "
            f"sizes, by position, with {option('columns=[0, 2]')}."
        )
