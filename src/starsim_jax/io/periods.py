"""The period that each row of a flow's data counts, going by the rows' spacing."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ..errors import refuse
from ..model.timeline import Timeline
from .tables import words
from .tables.dates import DAY

SINCE_PREVIOUS = "since previous"
# Values in only every so many rows, or fewer, look like totals over the longer period.
_SPARSE = 4
# A run of equal gaps that skips this many rows is no accident.
_SKIPPED = 12
_SETTLE = f"Say which: ss.SimData(..., period={SINCE_PREVIOUS!r}) or period={{:g}}."


@dataclass(frozen=True)
class Spacing:
    """The periods of one column. `dates` are those of its table's distinct `times`, if it is dated."""

    timeline: Timeline
    times: np.ndarray
    dates: np.ndarray | None
    _known: dict[bytes, np.ndarray | None] = field(default_factory=dict)

    def starts(self, ends: np.ndarray, values: np.ndarray, where: Callable[[int], str]) -> np.ndarray:
        """For one group's rising times: one usual spacing back or, if they are irregular, the row before.

        A row that is empty in this column still sets the spacing, unless it only breaks that of the others. A period
        whose start cannot be known has NaN.
        """
        is_filled = ~np.isnan(values)
        if len(ends) == 1:
            return self._alone(ends)
        starts, own = self._regular(ends), None
        if 3 <= is_filled.sum() < len(ends):
            own = self._regular(ends[is_filled])
        if starts is None:
            starts = self.since_previous(ends)
            starts[is_filled] = starts[is_filled] if own is None else own
            return starts
        usual = float(np.median(ends - starts))
        if own is not None and (longer := np.median(ends[is_filled] - own)) >= _SPARSE * usual:
            raise ValueError(
                f"{where(int(is_filled.argmax()))} has a value every {longer:g} {self.timeline.unit}s, in rows that "
                f"are {usual:g} apart, so each could be a total over either. Say which: "
                f"ss.SimData(..., period={longer:g}) or period={usual:g}."
            )
        self._refuse_firsts(ends, where)
        filled, starts = np.flatnonzero(is_filled), starts.copy()
        gaps = np.append(1, np.round(np.diff(ends[filled]) / usual)).astype(int)
        if gaps.max() > 1:
            lengths = _lengths_in_rows(gaps, values[filled], lambda index: where(filled[index]), usual)
            starts[filled[lengths > 1]] = (ends[filled] - usual * lengths)[lengths > 1]
        return starts

    def since_previous(self, ends: np.ndarray) -> np.ndarray:
        """Each from the one before.

        The first has the length of the next few, if they agree; or begins with the sim, if that makes it no longer
        than most.
        """
        if len(ends) == 1:
            return self._alone(ends)
        opening = self._regular(ends[:4])
        if opening is not None and np.allclose(opening[1:], ends[: len(opening) - 1], rtol=0):
            return np.append(opening[0], ends[:-1])
        is_near = ends[0] - self.timeline.start <= np.median(np.diff(ends))
        return np.append(self.timeline.start if is_near else np.nan, ends[:-1])

    def _alone(self, end: np.ndarray) -> np.ndarray:
        """A group's only row has the table's spacing. A table's only time counts from the sim's start."""
        if len(self.times) == 1:
            return np.array([self.timeline.start])
        starts = self._regular(self.times)
        return np.array([np.nan]) if starts is None else starts[np.searchsorted(self.times, end)]

    def _dates_of(self, ends: np.ndarray) -> np.ndarray | None:
        return None if self.dates is None else self.dates[np.searchsorted(self.times, ends)]

    def _regular(self, ends: np.ndarray) -> np.ndarray | None:
        # Most groups have the same times.
        if (key := ends.tobytes()) not in self._known:
            dates = self._dates_of(ends)
            earlier = None if dates is None else _months_before(dates)
            time_of = functools.partial(self.timeline.time_of, what="")
            self._known[key] = _regular_starts(ends) if earlier is None else np.array(list(map(time_of, earlier)))
        return self._known[key]

    def _refuse_firsts(self, ends: np.ndarray, where: Callable[[int], str]) -> None:
        dates = self._dates_of(ends)
        if dates is not None and (dates == dates.astype("datetime64[M]")).all():
            refuse(
                ValueError(
                    f"{where(0)} is dated on the first of a month, as all its rows are, so each could count the time "
                    "that begins then or the time that ends then. Say which: ss.SimData(..., aliases=dict(month="
                    f"column)), or quarter=column, or a column year; or period={SINCE_PREVIOUS!r}."
                )
            )


def days_in_title(title: str) -> int | None:
    """The days that a title says each value is a total over, as '7-day total' does."""
    spaced = words(re.sub(r"(?<=[a-z])(?=[A-Z\d])|(?<=\d)(?=[A-Za-z])", " ", title))
    if re.search(r"\b(average|avg|mean|ma|smoothed|within|daily)\b", spaced):
        return None
    if match := re.search(r"\b(\d|1[0-4]) (days?|d)\b", spaced):
        return int(match[1])
    return 14 if "biweekly" in spaced else 7 if re.search(r"\b(weekly|(rolling|moving) (sum|total))", spaced) else None


def weekly_reports(
    starts: np.ndarray, ends: np.ndarray, groups: np.ndarray, values: np.ndarray, day: float
) -> tuple[np.ndarray, np.ndarray]:
    """The positions of weekly reports among daily zeros, and of the days of a week that a series has only a part of.

    A value that follows six days of 0 for three weeks running, and is too large for chance, shows the day of the
    reports. That holds for as long, before and after, as the other days are 0.
    """
    filled = np.append(0, np.cumsum(values != 0))
    rows = np.flatnonzero(filled[6:-1] == filled[:-7]) + 6
    rows = rows[(groups[rows - 6] == groups[rows]) & np.isclose(ends[rows] - starts[rows - 6], 7 * day)]
    rows = rows[np.argsort(rows % 7, kind="stable")]
    is_first = (np.diff(rows, prepend=-99) != 7) | (np.diff(groups[rows], prepend=-1) != 0)
    is_first[1:] |= ~np.isclose(np.diff(ends[rows]), 7 * day)
    chains, runs = np.cumsum(is_first), np.cumsum(is_first | (values[rows] == 0))
    sizes, totals = np.bincount(runs, values[rows] != 0), np.bincount(runs, values[rows])
    reports = np.sort(rows[np.isin(chains, chains[((sizes >= 3) & (totals >= 5 * sizes))[runs]])])
    firsts, stops = (np.searchsorted(groups, groups[reports], side) for side in ("left", "right"))
    # The first report may count days before the series, and the last zeros await the next.
    is_opening = (reports - firsts < 13) & (filled[np.maximum(reports - 7, firsts)] == filled[firsts])
    is_opening &= 3 * values[reports - 7] > values[reports]
    is_closing = (stops - reports <= 7) & (filled[stops] == filled[reports + 1])
    parts = [
        *map(np.arange, firsts[is_opening], reports[is_opening] - 6),
        *map(np.arange, reports[is_closing] + 1, stops[is_closing]),
    ]
    return reports, np.concatenate([reports[:0], *parts])


def _regular_starts(ends: np.ndarray) -> np.ndarray | None:
    gaps = np.diff(ends)
    # Decimal years and other rounded times are only nearly regular.
    is_usual = gaps < 1.05 * gaps.min()
    multiples = gaps / gaps[is_usual].mean()
    if is_usual.mean() < 0.5 or (abs(multiples - np.round(multiples)) > 0.05).any():
        return None
    return np.where(np.append(False, is_usual), np.append(0.0, ends[:-1]), ends - gaps[is_usual].mean())


def _months_before(dates: np.ndarray) -> list[object] | None:
    """For dates a regular number of calendar months apart, each one's date that many months earlier."""
    from dateutil.relativedelta import relativedelta

    if np.diff(dates).min() < 28 * DAY:
        return None
    is_month_end = (dates + DAY).astype("datetime64[D]") == (dates + DAY).astype("datetime64[M]")
    shift = DAY * int(is_month_end.all())
    shifted = (dates + shift).tolist()
    gaps = np.diff([12 * date.year + date.month for date in shifted])
    if len({date.day for date in shifted}) > 1 or not gaps.min() or (gaps % gaps.min()).any():
        return None
    if (gaps == gaps.min()).mean() < 0.5:
        return None
    return [date - relativedelta(months=int(gaps.min())) - shift.item() for date in shifted]


def _lengths_in_rows(gaps: np.ndarray, values: np.ndarray, where: Callable[[int], str], usual: float) -> np.ndarray:
    """How many usual periods each value counts. That is one, unless the spacing changes and the values with it.

    `gaps` are the numbers of usual periods since the value before.
    """
    lengths, edges = np.ones(len(gaps), int), np.flatnonzero(np.diff(gaps, prepend=0, append=0))
    sizes = np.diff(edges)
    is_stretch = (sizes > 1) & ((gaps[edges[:-1]] - 1) * sizes >= _SKIPPED)
    singles = np.flatnonzero(gaps == 1)[int(len(gaps) > 1 and gaps[1] > 1) :]
    for first, end in zip(edges[:-1][is_stretch], edges[1:][is_stretch], strict=True):
        gap, index = gaps[first], np.searchsorted(singles, first)
        # The value at the change should be about the sum of as many short periods beside it.
        sides = [(first, singles[max(index - gap, 0) : index]), (end - 1, singles[index : index + gap])]
        sums = [(values[row], gap * values[near].mean()) for row, near in sides if len(near)]
        if gap < _SPARSE or not sums or not all(total >= 10 and total / 2 <= x <= 2 * total for x, total in sums):
            refuse(
                ValueError(
                    f"{where(first)}: the values here are {gap * usual:g} apart, where others are {usual:g}, so each "
                    f"could be a total over either. {_SETTLE.format(usual)}"
                )
            )
            continue
        begin = singles[index - 1] + 1 if index else 0
        stop = singles[index] if index < len(singles) else len(gaps)
        lengths[begin:stop] = np.minimum(gaps[begin:stop], gap)
        lengths[0] = gap if begin == 0 and first == 1 else lengths[0]
    if (row := _catches_up(np.where(lengths > 1, 0, gaps), values)) is not None:
        refuse(
            ValueError(
                f"{where(row)} follows a gap and is well above its neighbours, as most such values are, so it could "
                f"hold what the gap left out. {_SETTLE.format(usual)}"
            )
        )
    return lengths


def _catches_up(gaps: np.ndarray, values: np.ndarray) -> int | None:
    """The first value after a gap, if such values make up for their gaps, as Monday's does for a weekend."""
    rows = np.flatnonzero((gaps[1:-1] > 1) & (gaps[:-2] == 1) & (gaps[2:] == 1)) + 1
    pairs = np.flatnonzero((gaps[1:] == 1) & (gaps[:-1] == 1))
    if len(rows) < 4 or len(pairs) < 4 or not values[pairs].any():
        return None
    beside = (values[rows - 1] + values[rows + 1]) / 2
    scatter = (np.diff(values)[pairs] ** 2).mean() / 2 / (values[pairs] ** 2).mean()
    is_high = values[rows] > np.sqrt(gaps[rows]) * beside
    is_sure = (values[rows] - beside).sum() > 5 * np.sqrt(1.5 * (abs(beside) + scatter * beside**2).sum())
    return int(rows[is_high.argmax()]) if is_sure and is_high.mean() >= 0.75 else None
