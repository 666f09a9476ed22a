"""Totals that stand in the data beside their parts. A likelihood must not count those people twice."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .groups import Groups
from .readings import Readings
from .tables import option

# A total may hold people of unknown group, up to this share.
_SLACK = 0.25
_LEAVE_OUT = f"If it is not their total, leave it out with {option('drop=[label]')}."


class WithoutRepeats(NamedTuple):
    """`unused` and `taken` are as in `Aligned`."""

    readings: Readings
    groups: Groups
    unused: int = 0
    taken: tuple[tuple[int, int], ...] = ()


def overlaps(groups: Groups) -> Iterator[tuple[int, int, bool]]:
    """Each two groups that share people, and whether the second is a part of the first, and less than all of it."""
    from scipy import sparse

    sizes, cells = np.array(list(map(len, groups.members))), np.concatenate(groups.members)
    matrix = sparse.csr_array((np.ones(len(cells)), cells, np.append(0, sizes.cumsum())))
    shared = (matrix @ matrix.T).tocoo()
    is_part = (shared.data == sizes[shared.col]) & (sizes[shared.col] < sizes[shared.row])
    return zip(shared.row.tolist(), shared.col.tolist(), is_part.tolist(), strict=True)


def without_repeats(
    found: Readings, groups: Groups, is_flow: bool, adds_up: bool, where: Callable[[int, int], str]
) -> WithoutRepeats:
    """Each total left out if its parts tell most of it, and otherwise less its parts.

    Args:
        found: The observations, in order of group and time.
        groups: Their groups.
        is_flow: Whether they are of a flow.
        adds_up: Whether a total is the sum of its parts, as a count's is and a ratio's is not.
        where: The cell in a source and a row.
    """
    if len(set(map(len, groups.members))) == 1:
        return WithoutRepeats(found, groups)
    spans = {int(found.groups[span.start]): span for span in found.by_group()}
    parts_of: dict[int, list[int]] = {}
    for total, part, is_part in overlaps(groups):
        if is_part and total in spans and part in spans:
            parts_of.setdefault(total, []).append(part)
    values, is_suppressed = (found.least + found.most) / 2, found.most > found.least
    is_kept, unused, lacking = np.ones(len(found), bool), 0, []
    for total in sorted(parts_of, key=lambda group: (len(groups.members[group]), group)):
        own, parts = spans[total], sorted(parts_of[total])
        beside = np.column_stack([_at_times(found, spans[part], found.ends[own]) for part in parts])
        members = [np.searchsorted(groups.members[total], groups.members[part]) for part in parts]
        sums, is_whole, is_given = _sums_of_parts(values, own, beside, members, len(groups.members[total]))
        # What is left of a total would hang on the unknown in a suppressed part.
        is_needless = is_given | (is_suppressed[beside] & (beside >= 0)).any(1)
        is_kept[own] = ~is_whole & ~(adds_up & is_needless)
        unused += int((~is_whole & ~is_kept[own]).sum())
        # A total that is used where a part is missing must be a total elsewhere, and not, say, a running one.
        is_off = is_whole & (abs(values[own] - sums) > _SLACK * (sums + 10))
        for index in np.flatnonzero(is_off)[:1] if is_flow and is_kept[own].any() else ():
            cell = where(found.source[own][index], found.rows[own][index])
            raise ValueError(f"{cell} is {values[own][index]:g}, but its parts add to {sums[index]:g}. {_LEAVE_OUT}")
        rows = np.flatnonzero(is_kept[own] & (beside >= 0).any(1)) if adds_up else ()
        lacking += [(own.start + row, beside[row][beside[row] >= 0]) for row in rows]
    found, groups, taken = _less_parts(found, groups, [(total, x[is_kept[x]]) for total, x in lacking])
    for total in (total for total, _ in taken if found.most[total] < 0):
        raise ValueError(f"{where(found.source[total], found.rows[total])} is less than its parts add to. {_LEAVE_OUT}")
    order = np.flatnonzero(is_kept)[np.lexsort((found.ends[is_kept], found.groups[is_kept]))]
    positions = np.zeros(len(found), int)
    positions[order] = np.arange(len(order))
    pairs = positions[np.array(taken, int).reshape(-1, 2)].tolist()
    return WithoutRepeats(found[order], groups, unused, tuple(map(tuple, pairs)))


def _at_times(found: Readings, span: slice, times: np.ndarray) -> np.ndarray:
    """The position of one group's observation at each of these times, or -1."""
    nearest = np.minimum(span.start + np.searchsorted(found.ends[span], times), span.stop - 1)
    return np.where(found.ends[nearest] == times, nearest, -1)


def _sums_of_parts(
    values: np.ndarray, own: slice, beside: np.ndarray, members: list[np.ndarray], size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each of a group's totals: the sum of its parts, whether they cover it, and whether they hold most of it.

    Totals that lack the same parts are judged together, so that chance does not choose among them.
    """
    sizes, cells = np.array(list(map(len, members))), np.concatenate(members)
    owners, sums = np.repeat(np.arange(len(members)), sizes), np.zeros(len(beside))
    patterns: dict[bytes, list[int]] = {}
    for row, pattern in enumerate(beside >= 0):
        patterns.setdefault(pattern.tobytes(), []).append(row)
    coverings: dict[bytes, list[int]] = {}
    for rows in patterns.values():
        is_there = beside[rows[0]] >= 0
        counts = np.bincount(cells[is_there[owners]], minlength=size)
        # Where parts overlap, as with subtotals, each of the model's groups takes the mean of its shares of them.
        weights = np.bincount(owners, 1 / np.maximum(counts, 1)[cells]) / sizes
        sums[rows] = values[beside[rows]] @ (weights * is_there)
        coverings.setdefault((counts > 0).tobytes(), []).extend(rows)
    is_whole, is_given = np.zeros((2, len(beside)), bool)
    for covered, rows in coverings.items():
        is_whole[rows], is_given[rows] = (
            0 not in covered,
            1 in covered and sums[rows].sum() > values[own][rows].sum() / 2,
        )
    return sums, is_whole, is_given


def _less_parts(
    found: Readings, groups: Groups, lacking: list[tuple[int, np.ndarray]]
) -> tuple[Readings, Groups, list[tuple[int, int]]]:
    """Each total less the parts that are given for its period, as an observation of the groups that are left.

    Subtotals come first in `lacking`, so that what is taken from a total has no overlap.
    """
    if not lacking:
        return found, groups, []
    least, most, keys, taken = found.least.copy(), found.most.copy(), found.groups.copy(), []
    labels, members = list(groups.labels), [frozenset(each.tolist()) for each in groups.members]
    known = {each: key for key, each in enumerate(members)}
    for total, parts in lacking:
        left, lost = set(members[keys[total]]), []
        for part in parts[found.starts[parts] == found.starts[total]].tolist():
            if members[keys[part]] < left:
                left -= members[keys[part]]
                lost.append(part)
        if (rest := frozenset(left)) not in known:
            known[rest] = len(members)
            members.append(rest)
            labels.append(f"{labels[keys[total]] or 'all'} but {' and '.join(labels[keys[part]] for part in lost)}")
        keys[total], amount = known[rest], least[lost].sum()
        least[total], most[total] = max(least[total] - amount, 0), most[total] - amount
        taken += [(total, part) for part in lost]
    groups = Groups(labels, [np.array(sorted(each)) for each in members], groups.n_cells)
    return replace(found, least=least, most=most, groups=keys), groups, taken
