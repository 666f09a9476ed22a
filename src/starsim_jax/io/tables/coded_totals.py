"""Totals that only their numbers give away: age 999, sex 0, or a country among its regions."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...errors import refuse, use_of_earlier_work
from .bands import sex_in, standard_title
from .cells import CellType, folded, words
from .contents import Table
from .keys import Key, codes_in, has_labels, is_time
from .sources import option
from .sums import CERTAIN, SUSPECT, Counts, Finding, find_sums

# Totals are looked for in this many of the largest cells, and then checked in all.
_CELLS = 32
_MOST_SHOWN, _MOST_KINDS, _MOST_ALONE = 8, 12, 4
_CODE = re.compile(r"9{3,}|-1|_t|tot")
_ZERO_IS_ALL = re.compile(r"origin|race|hisp\w*|ethnic\w*|age ?grp|county|state|division")
_COUNTRY = re.compile(r"united states( of america)?|usa?|united kingdom|uk|great britain|england( and wales)?")
_EVERYONE = re.compile(r"world|nation(al|wide)?")
_MOST_OF_A_COUNTRY = 0.6


class _Found(NamedTuple):
    """A finding among `levels`, each of which has a row in each of `cells`. `column` is the first to name them."""

    finding: Finding
    column: int
    levels: Key
    cells: Key
    values: Sequence[int]
    unit: float

    def rows_of(self, levels: Any) -> np.ndarray:
        return np.isin(np.arange(self.levels.count), levels)[self.levels.codes]


def without_coded_totals(
    table: Table,
    values: Sequence[int],
    kept: Collection[int] = (),
    named: Mapping[int, Iterable[Any]] | None = None,
    otherwise: str | None = "",
) -> Table:
    """Without the levels that are certainly sums of others. One that may be, or that may not be the last, is refused.

    Args:
        table: Rows that are about to be added up.
        values: The columns of counts.
        kept: The columns that are not added over. Nor are times.
        named: By column, labels that the user has given as groups.
        otherwise: A sentence on how to say that a level is no total; or None, to ask nothing.
    """
    if len(table) < 3 or not values or any(table.columns[i].has(CellType.TEXT, CellType.UNCLEAR) for i in values):
        return table
    keys, fixed = _keys(table, values, kept)
    found = []
    for columns in _factors(table, keys):
        levels = Key.joint([keys[i] for i in columns], len(table))
        if levels.count > 2 and not fixed.determines(levels):
            cells = Key.joint([key for i, key in keys.items() if i not in columns], len(table))
            found += _search(table, columns[0], levels.in_order(), cells, values)
    totals = [each.rows_of(each.finding.totals) for each in found]
    is_kept = np.ones(len(table), bool)
    for index, each in enumerate(found):
        # A table may give only the margins of another column's total.
        rows = ~np.any([np.zeros(len(table), bool), *totals[:index], *totals[index + 1 :]], 0)
        is_certain, given = each.finding.chance < CERTAIN, _named(table, each, named or {})
        if is_certain and not any(given) and _adds_up(table, each, rows) and not use_of_earlier_work():
            is_kept &= ~totals[index]
        elif otherwise is not None and (is_certain or not all(given)):
            refuse(ValueError(_question(table, each, "" if is_certain else otherwise, any(given))))
    return table.with_rows(is_kept)


def margin_of(levels: np.ndarray, cells: np.ndarray, values: np.ndarray) -> int | None:
    """Among the entries of a matrix, by their rows and columns: one in a row that is certainly the sum of the rest."""
    sizes = np.bincount(levels, values)
    if len(sizes) < 3:
        return None
    own = np.flatnonzero(levels == (top := int(sizes.argmax())))
    columns = []
    for cell in cells[own[np.argsort(-values[own])[:_CELLS]]]:
        columns.append(np.bincount(levels[cells == cell], values[cells == cell], len(sizes)))
    counts = Counts.of(np.column_stack(columns), np.zeros(len(columns)))
    return int(own[0]) if counts.chance(top, np.delete(np.arange(len(sizes)), top)) < CERTAIN else None


def _keys(table: Table, values: Sequence[int], kept: Collection[int]) -> tuple[dict[int, Key], Key]:
    """Enough columns to tell the rows apart, and what those that are not added over tell together."""
    keys: dict[int, Key] = {}
    fixed = joint = Key.joint([], len(table))

    def rank(column: int) -> tuple[bool, ...]:
        is_label = has_labels(table, column) or codes_in(table.columns[column])
        is_serial = len(table.columns[column].cells) == len(table)
        return not (column in kept or is_time(table, column)), not is_label, is_serial

    others = set(range(len(table.header))) - set(values)
    for (is_summed, is_number, is_serial), column in sorted((rank(column), column) for column in others):
        cells = table.columns[column]
        if joint.count == len(table) or (is_summed and is_number and (is_serial or (cells.least % 1 > 0).any())):
            continue
        if not joint.determines(key := Key.of(cells)):
            keys[column], joint = key, joint.by(key)
            fixed = fixed if is_summed else joint
    return keys, fixed


def _factors(table: Table, keys: Mapping[int, Key]) -> list[list[int]]:
    """The columns that name one thing together, as a state and a county do, where sex is crossed with both."""

    def are_one(a: int, b: int) -> bool:
        if keys[a].determines(keys[b]) or keys[b].determines(keys[a]):
            return True
        if {"age", "sex"} & {standard_title(table.header[a]), standard_title(table.header[b])}:
            return False
        pairs = keys[a].count * keys[b].count
        return pairs > 2 * len(table) or pairs > 2 * keys[a].by(keys[b]).count

    factors: list[list[int]] = []
    for column in (column for column in keys if not is_time(table, column)):
        joined = [each for each in factors if any(are_one(column, other) for other in each)]
        factors = [each for each in factors if each not in joined] + [[column, *(i for x in joined for i in x)]]
    return factors


def _bounds(table: Table, column: int) -> tuple[np.ndarray, np.ndarray]:
    """The least that each row could be, and how much more: without end, where it is missing."""
    cells = table.columns[column]
    return np.nan_to_num(cells.least)[cells.codes], np.nan_to_num(cells.most - cells.least, nan=np.inf)[cells.codes]


def _counts(table: Table, levels: Key, cells: Key, values: Sequence[int]) -> Counts:
    """In the largest of the cells that have most of the levels and, if any have, no missing value."""
    bounds = [_bounds(table, column) for column in values]
    sizes, slack = (np.concatenate([np.bincount(cells.codes, each[side]) for each in bounds]) for side in (0, 1))
    rows = np.tile(np.bincount(cells.codes), len(values))
    is_full = 2 * rows > rows.max()
    usable = np.flatnonzero(is_full & np.isfinite(slack) if np.isfinite(slack[is_full]).any() else is_full)
    chosen = usable[np.argsort(-sizes[usable])[: min(_CELLS, 2 * len(table) * len(values) // levels.count)]]
    counts = []
    for column, cell in zip(*np.divmod(chosen, cells.count), strict=True):
        rows = cells.codes == cell
        counts.append(np.bincount(levels.codes[rows], bounds[column][0][rows], levels.count))
    return Counts.of(np.column_stack(counts), np.nan_to_num(slack[chosen], posinf=0))


def _search(table: Table, column: int, levels: Key, cells: Key, values: Sequence[int]) -> list[_Found]:
    """In all the columns of values at once or else, as some may be rates or codes, in each of the first few."""
    others = (table.columns[i].codes[levels.firsts] for i in range(len(table.header)) if i not in values)
    groupings = [codes for codes in others if 1 < np.count_nonzero(np.bincount(codes)) <= levels.count / 2]
    for columns in (values, *([each] for each in values[:_MOST_ALONE] if len(values) > 1)):
        counts = _counts(table, levels, cells, columns)
        odds = _odds(table, column, levels, int(levels.firsts[counts.sizes.argmax()]))
        # A wrong or absent row spoils its own cell, and must not hide what the others show.
        shares = 0 if len(counts.slack) < 4 or columns is not values else 2 if len(counts.slack) < 16 else 4
        for part, trials in [
            (counts, 1),
            *((counts.within(slice(i, None, shares)), 4 * shares) for i in range(shares)),
        ]:
            finding = find_sums(part, groupings, odds)
            if (chance := finding.chance * trials) < SUSPECT:
                return [_Found(finding._replace(chance=chance), column, levels, cells, columns, counts.unit)]
        if columns is values and (whole := _of_missing_parts(table, column, levels, counts)):
            return [_Found(whole, column, levels, cells, columns, counts.unit)]
    return []


def _of_missing_parts(table: Table, column: int, levels: Key, counts: Counts) -> Finding | None:
    """A level that is named as a whole and holds more than all the others, as the UK does without Northern Ireland."""
    top = int(counts.sizes.argmax())
    label, rest = table.label(int(levels.firsts[top]), column), np.delete(np.arange(levels.count), top)
    is_everyone = _CODE.fullmatch(label.casefold()) or _EVERYONE.fullmatch(folded(label))
    # A country may stand beside smaller countries.
    least = 0.0 if is_everyone else _MOST_OF_A_COUNTRY if _COUNTRY.fullmatch(folded(label)) else 1.0
    return (
        Finding(SUSPECT / 2, [top], rest) if least < counts.sizes[rest].sum() / max(counts.sizes[top], 1) <= 1 else None
    )


def _odds(table: Table, column: int, levels: Key, row: int) -> float:
    """How much less likely it is that a level with this row's label is a sum by accident."""
    title, label = table.header[column], folded(table.label(row, column))
    is_third_sex = standard_title(title) == "sex" and levels.count == 3 and not sex_in(label)
    if is_third_sex or _CODE.fullmatch(table.label(row, column).casefold()):
        return CERTAIN
    is_zero = not label.strip("0") and _ZERO_IS_ALL.fullmatch(words(title))
    return SUSPECT if is_zero or _COUNTRY.fullmatch(label) or _EVERYONE.fullmatch(label) else 1


def _adds_up(table: Table, found: _Found, rows: np.ndarray) -> bool:
    """Whether, in every cell of these rows, the levels that would be left hold everyone once."""
    if found.finding.roots is None:
        return False
    is_root, is_left = found.rows_of(found.finding.roots) & rows, ~found.rows_of(found.finding.totals) & rows

    def in_cells(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.bincount(found.cells.codes[rows], values[rows], found.cells.count)

    sizes = in_cells(np.ones(len(table)), rows)
    is_given = in_cells(np.ones(len(table)), is_root) > 0
    wrong = []
    for least, more in (_bounds(table, column) for column in found.values):
        gaps = abs(in_cells(least, is_root) - in_cells(least, is_left))
        wrong.append((is_given & (gaps > sizes * found.unit / 2 + in_cells(more, rows))).sum())
    # Among a few columns, one that mostly does not add up is no count: a rate, say. Many are times or ages.
    counted = [each for each in wrong if 2 * each <= is_given.sum() or len(wrong) > _MOST_KINDS]
    return bool(counted) and not any(counted)


def _named(table: Table, found: _Found, named: Mapping[int, Iterable[Any]]) -> list[bool]:
    """Whether the user has given each total as a group."""
    names = {i: {folded(str(x)) for x in each} for i, each in named.items()}
    names = {i: each for i, each in names.items() if each and found.levels.determines(Key.of(table.columns[i]))}
    rows = found.levels.firsts[list(found.finding.totals)]
    return [any(folded(table.label(row, i)) in each for i, each in names.items()) for row in rows]


def _question(table: Table, found: _Found, otherwise: str, is_named: bool) -> str:
    firsts, (_, totals, parts, _) = found.levels.firsts, found.finding
    own = {i: Key.of(cells) for i, cells in enumerate(table.columns) if i not in found.values}
    own = {i: key for i, key in own.items() if found.levels.determines(key)}
    is_total = np.isin(np.arange(len(firsts)), totals)

    def others_in(column: int) -> np.ndarray:
        """The codes of the levels that share theirs with no total."""
        codes = own[column].codes[firsts]
        return codes[~np.isin(codes, codes[is_total])]

    def merit(column: int) -> tuple[int, bool, bool]:
        title = words(table.header[column])
        return len(others_in(column)), "name" in title, not table.is_numbers(column)

    column = max(own, key=merit, default=found.column)
    column = max((i for i in own if own[i].count > len(firsts) / 2), key=merit, default=column)
    labels = list(dict.fromkeys(table.label(firsts[level], column) for level in totals))
    shown = ", ".join(map(repr, labels[:_MOST_SHOWN])) + ", ..." * (len(labels) > _MOST_SHOWN)
    advice = f"Leave out every total, as with {option(f'drop={{{table.header[column]!r}: [{shown}]}}')}"
    kinds = {
        i: np.bincount(others_in(i), minlength=1) for i in own if own[i].count <= min(_MOST_KINDS, len(firsts) / 2)
    }
    for i in sorted((i for i in kinds if 2 * kinds[i].max() > len(firsts)), key=lambda i: -kinds[i].max())[:1]:
        kind = table.label(int((own[i].codes == kinds[i].argmax()).argmax()), i)
        advice += f", or keep one kind of row, with where={{{table.header[i]!r}: {kind!r}}}"
    if is_named:
        advice += (
            f". Do not list it as a group; or keep only the groups, with where={{{table.header[column]!r}: [...]}}"
        )
    some = ", ".join(repr(table.label(firsts[level], column)) for level in parts[:3]) + ", ..." * (len(parts) > 3)
    return (
        f"{table.where(int(firsts[totals[0]]), column)}: {labels[0]!r} seems to be a total of {len(parts)} others "
        f"({some}), which would count twice. {advice}. {otherwise}"
    ).strip()
