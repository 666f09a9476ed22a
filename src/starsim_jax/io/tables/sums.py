"""Which levels are sums of others, and how likely that is to be chance.

Round or small numbers add up by accident, so each finding has a chance: roughly, that of one as good among levels that
are no totals. It grows with the number of sums that were tried.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

# A finding with a chance below the first is certain, and one below the second is worth a question.
CERTAIN, SUSPECT = 1e-8, 1e-3
# A table that has a total at all most often has that of every other level.
_OF_ALL_OTHERS = 0.2
# A total may hold this share more or less than its parts, for people of no known group.
_NEARLY = 0.01
_MOST_DEPTH = 12
# Among this many cells, rounding can be told from a true difference.
_MANY_CELLS = 6
# The most levels among which every set is tried; and every set of up to four, and of up to three.
_MOST_FOR_SUBSETS, _MOST_FOR_FOUR, _MOST_FOR_THREE = 16, 80, 600
_DENOMINATORS = np.array([2, 3, 4, 5, 6, 7, 8, 9, 10, 20, 100])[:, None, None]


class Finding(NamedTuple):
    """Levels that are `totals`, with the `parts` of the first.

    `roots` are levels that hold all of the others once, or None if there may be more totals than were found.
    """

    chance: float
    totals: Sequence[int] = ()
    parts: Sequence[int] | np.ndarray = ()
    roots: np.ndarray | None = None


_NOTHING = Finding(math.inf)


@dataclass(frozen=True, eq=False)
class Counts:
    """Whole numbers of a `unit`, shaped (levels, cells). A sum in a cell may be off by its `slack`."""

    counts: np.ndarray
    slack: np.ndarray
    unit: float
    sizes: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, slack: np.ndarray) -> "Counts":
        """In the largest unit that they were all rounded to."""
        scales = [10.0**digits for digits in range(7) if not digits or abs(values).sum() * 10**digits < 1e15]
        scale = next((x for x in scales if np.allclose(values * x, np.round(values * x), 1e-13, 1e-6)), scales[-1])
        counts = np.round(values * scale).astype(np.int64)
        common = max(int(np.gcd.reduce(counts, None)), 1)
        counts //= common
        return cls(counts, slack * scale / common, common / scale, np.maximum(counts.sum(1), 0))

    def within(self, cells: slice) -> "Counts":
        return Counts(self.counts[:, cells], self.slack[cells], self.unit, np.maximum(self.counts[:, cells].sum(1), 0))

    def chance(self, total: int, parts: Sequence[int] | np.ndarray, times: int = 1) -> float:
        """That these parts add to a total, or to so many `times` it, as closely as they do. Infinite if they do not."""
        whole, each = self.counts[total] * times, self.counts[parts]
        gaps = abs(each.sum(0) - whole)
        beyond = np.maximum(gaps - self.slack, 0)
        # Over many cells, the errors of rounding cancel.
        net = abs((beyond * np.sign(each.sum(0) - whole)).sum()) - math.sqrt(len(whole) * (len(each) + times))
        is_far = (net if len(whole) >= _MANY_CELLS else beyond.sum()) > _NEARLY * whole.sum()
        if is_far or (beyond > (len(each) + times) / 2).any():
            return math.inf
        cells = np.flatnonzero(((each > 0).sum(0) > 1) & (whole > 0))
        if not len(cells):
            return 1.0
        cells, largest = cells[np.argsort(-whole[cells])], each[np.argsort(-each.sum(1))[:4]]
        # Cells that are one set of shares times a size say no more than one of them.
        if (abs(largest - largest.sum(1, keepdims=True) * whole / max(whole.sum(), 1)) <= 1.5).all():
            cells = cells[:1]
        whole, largest = whole[cells], largest[:, cells]
        steps = np.maximum(np.gcd.reduce(each[:, cells]), _roundness(whole))
        widths, ways = 2 * gaps[cells] / steps + 1, whole / steps
        # Nor do shares such as a half, a third and a sixth, of however odd a size.
        misses = abs(largest - np.round(largest / whole * _DENOMINATORS) * whole / _DENOMINATORS)
        is_simple = (misses <= 0.75).all(1) & (whole >= 20 * _DENOMINATORS[:, 0] ** 2)
        widths = np.where(is_simple.any(0), ways, widths)
        # Once one cell is near its sum, the others differ from theirs only by the noise of counting.
        return float(min(widths[0] / ways[0], 1) * np.minimum(widths[1:] / np.sqrt(ways[1:]), 1).prod())


def _roundness(numbers: np.ndarray) -> np.ndarray:
    """The largest power of ten that divides each."""
    powers = 10 ** np.arange(16)
    return np.where(np.asarray(numbers)[..., None] % powers == 0, powers, 1).max(-1)


def _together(chances: Sequence[float], trials: int) -> float:
    """The chance of the best few of these among so many trials."""
    terms = np.log(np.maximum(np.sort(chances), 1e-300) * trials / np.arange(1, len(chances) + 1))
    return math.exp(min(np.cumsum(terms).min(initial=0), 0))


def find_sums(counts: Counts, groupings: Sequence[np.ndarray], odds: float = 1.0) -> Finding:
    """The levels that are sums of others.

    Args:
        counts: The levels, in the order of their file.
        groupings: Each has a number for each level, such as that of its region.
        odds: Multiplies the chance that the largest level is the sum of the rest by accident, for what it is called.
    """
    levels = np.flatnonzero(counts.sizes)
    if len(levels) < 3:
        return _NOTHING
    if (found := _of_the_rest(counts, levels, odds)).chance < SUSPECT:
        return found
    found, roots = min((_nested(counts, each) for each in (levels, levels[::-1])), key=lambda each: each[0].chance)
    if found.chance >= SUSPECT:
        return _scattered(counts, levels, groupings)
    if len(roots) > 2 and (above := _of_the_rest(counts, roots)).chance < SUSPECT:
        # A total of two sets of parts leaves it open which are wanted.
        if above.totals[0] in found.totals:
            return found._replace(roots=None)
        return found._replace(totals=[*found.totals, *above.totals], roots=above.roots)
    is_open = not set(roots) <= set(found.totals) or (len(roots) > 1 and _may_overlap(counts, found, roots))
    is_open = is_open or (len(roots) > 2 and _scattered(counts, roots, groupings).chance < SUSPECT)
    return found._replace(roots=None) if is_open else found


def _may_overlap(counts: Counts, found: Finding, roots: np.ndarray) -> bool:
    """Whether totals side by side are alike, or add to a level that passed for a part, as regions may to England."""
    sizes = counts.sizes[roots]
    running = np.append(0, sizes.cumsum())
    runs = [running[length:] - running[:-length] for length in range(2, min(len(roots), _MOST_FOR_SUBSETS) + 1)]
    # An only part stands next to its total, and has its size.
    others = np.setdiff1d(np.arange(len(counts.sizes)), found.totals)
    for step in (-1, 1):
        others = others[~np.isin(others + step, roots) | (np.roll(counts.sizes, -step) != counts.sizes)[others]]
    is_part = np.isin(counts.sizes[others], np.concatenate([sizes, *runs]))
    return len(set(sizes)) < len(roots) or bool(is_part.any())


def _largest(counts: Counts, levels: np.ndarray) -> tuple[int, np.ndarray]:
    index = counts.sizes[levels].argmax()
    return int(levels[index]), np.delete(levels, index)


def _of_the_rest(counts: Counts, levels: np.ndarray, odds: float = 1.0) -> Finding:
    top, rest = _largest(counts, levels)
    return Finding(counts.chance(top, rest) * _OF_ALL_OTHERS * odds, [top], rest, np.array([top]))


def _nested(counts: Counts, levels: np.ndarray) -> tuple[Finding, np.ndarray]:
    """Totals that stand before their parts, from the innermost outwards; and the levels that are no one's part."""
    parts: dict[int, np.ndarray] = {}
    chances, trials, chance = [], 2 * len(levels), 1.0
    # The last part of a total may itself be the total of what follows.
    lasts = levels.copy()
    for _ in range(_MOST_DEPTH):
        is_root, reached = np.ones(len(levels), bool), 0
        for start, end in _runs(counts, levels, lasts):
            total, run = int(lasts[start]), levels[start + 1 : end]
            if start < reached or math.isinf(own := counts.chance(total, run)):
                continue
            parts[total], is_root[start + 1 : end], reached = run, False, end
            lasts[start] = lasts[end - 1]
            # A run may end at any of its levels.
            chances += [own * len(run)] * (len(run) > 1)
        levels, lasts, chance = levels[is_root], lasts[is_root], _together(chances, trials)
        if is_root.all() or chance > 0.5:
            break
    totals = sorted(parts, key=lambda total: (len(parts[total]) < 2, -counts.sizes[total]))
    # A state may have one county, but where most have, the levels are only alike.
    roots = levels if 2 * len(chances) >= len(parts) else None
    return Finding(chance, totals, np.sort(parts[totals[0]]) if totals else (), roots), levels


def _runs(counts: Counts, levels: np.ndarray, totals: np.ndarray) -> Iterator[tuple[int, int]]:
    """The position of each of `totals` whose size is that of a run of the levels after it, and that run's end."""
    sizes, starts = counts.sizes[totals], np.arange(len(levels))
    running = np.append(0, counts.sizes[levels].cumsum())
    ends, gaps = _nearest(running, running[1:] + sizes)
    lengths = ends - starts - 1
    allowed = np.minimum(len(counts.slack) * (lengths + 1) / 2, sizes / 1000) * (lengths > 1) + counts.slack.sum()
    # Among small numbers some run always fits, which shows nothing.
    is_run = (lengths > 0) & (gaps <= allowed) & (sizes >= 10 * lengths)
    return zip(starts[is_run].tolist(), ends[is_run].tolist(), strict=True)


def _nearest(rising: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The position of the number nearest each target, and how far it is."""
    found = np.clip(np.searchsorted(rising, targets), 1, len(rising) - 1)
    found -= targets - rising[found - 1] < rising[found] - targets
    return found, abs(rising[found] - targets)


def _scattered(counts: Counts, levels: np.ndarray, groupings: Sequence[np.ndarray]) -> Finding:
    """The first sign of totals in no order, or beside levels that they leave out."""
    return next((found for found in _signs(counts, levels, groupings) if found.chance < SUSPECT), _NOTHING)


def _signs(counts: Counts, levels: np.ndarray, groupings: Sequence[np.ndarray]) -> Iterator[Finding]:
    top, rest = _largest(counts, levels)
    size, sizes = counts.sizes[top], counts.sizes[rest]
    for groups in groupings:
        yield _in_groups(counts, levels, groups[levels])
    # The rest cover the largest several times, as regions and states do a country.
    if 1 < (times := round(sizes.sum() / size)) < 6:
        yield Finding(counts.chance(top, rest, times) * 4 * times, [top], rest)
    running = np.append(0, sizes.cumsum())
    ends, gaps = _nearest(running, running[:-1] + size)
    run = rest[(start := gaps.argmin()) : ends[start]]
    for parts in (run, np.delete(rest, abs(sizes.sum() - sizes - size).argmin())):
        if len(parts) > 1:
            yield Finding(counts.chance(top, parts) * len(rest) * len(parts), [top], parts)
    if len(levels) <= _MOST_FOR_SUBSETS:
        yield from _subsets(counts, levels)
    elif len(levels) <= _MOST_FOR_THREE:
        yield from _of_a_few(counts, levels)
    whole, beside = counts.counts[top], counts.counts[rest].sum(0)
    # In one cell alone, the largest of a few towns is too often that near to the rest.
    share = _NEARLY if len(whole) > 2 else _NEARLY / 10
    is_near = (abs(beside - whole) <= share * whole + counts.slack + 1).all()
    if is_near and len(rest) > 3 and sizes.max() < 0.8 * size and size >= 200 * _roundness(size):
        yield Finding(SUSPECT / 2, [top], rest)


def _in_groups(counts: Counts, levels: np.ndarray, groups: np.ndarray) -> Finding:
    """Levels that are the sum of the rest of their group."""
    order = np.lexsort((-counts.sizes[levels], groups))
    levels, starts = levels[order], np.flatnonzero(np.diff(groups[order], prepend=-1))
    sizes, lengths = counts.sizes[levels], np.diff(starts, append=len(levels))
    gaps = abs(np.add.reduceat(sizes, starts) - 2 * sizes[starts])
    is_near = (lengths > 2) & (gaps <= _NEARLY * sizes[starts] + counts.slack.sum()) & (sizes[starts] >= 10 * lengths)
    parts = {int(levels[i]): levels[i + 1 : i + n] for i, n in zip(starts[is_near], lengths[is_near], strict=True)}
    chances = {total: x for total, each in parts.items() if math.isfinite(x := counts.chance(total, each))}
    if not chances:
        return _NOTHING
    return Finding(_together(list(chances.values()), 4 * len(starts)), list(chances), parts[next(iter(chances))])


def _of_a_few(counts: Counts, levels: np.ndarray) -> Iterator[Finding]:
    """Levels that are the sum of a pair of others, and of none, one or two more."""
    pairs = levels[np.column_stack(np.triu_indices(len(levels), 1))]
    pairs = pairs[np.argsort(counts.sizes[pairs].sum(1))]
    rising, first = counts.sizes[pairs].sum(1), counts.counts[:, 0]
    for more in (pairs[:1, :0], levels[:, None], *[pairs] * (len(levels) <= _MOST_FOR_FOUR)):
        totals, more = np.repeat(levels, len(more)), np.tile(more, (len(levels), 1))
        found, gaps = _nearest(rising, counts.sizes[totals] - counts.sizes[more].sum(1))
        parts = np.column_stack([pairs[found], more])
        gaps += abs(first[parts].sum(1) - first[totals])
        is_set = (np.diff(np.sort(np.column_stack([totals, parts]))) > 0).all(1)
        trials = len(levels) * math.comb(len(levels), parts.shape[1])
        for index in np.flatnonzero(is_set)[np.argsort(((gaps + 1) / counts.sizes[totals])[is_set])[:10]]:
            yield Finding(counts.chance(totals[index], parts[index]) * trials, [totals[index]], parts[index])


def _subsets(counts: Counts, levels: np.ndarray) -> Iterator[Finding]:
    """Among few levels, every set of the smaller ones is tried."""
    levels, sums = levels[np.argsort(counts.sizes[levels], kind="stable")], np.zeros(1, np.int64)
    for index, level in enumerate(levels.tolist()):
        size = counts.sizes[level]
        chosen = abs(sums - size).argmin()
        if len(parts := levels[:index][(chosen >> np.arange(index)) % 2 == 1]) > 1:
            yield Finding(counts.chance(level, parts) * 4 * (sums < 2 * size).sum(), [level], np.sort(parts))
        sums = np.append(sums, sums + size)
