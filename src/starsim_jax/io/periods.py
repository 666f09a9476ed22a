"""The period that each row of a flow's data counts."""

import datetime as dt

import numpy as np

from ..model.timeline import Timeline

# Values in only every so many rows, or fewer, look like totals over the longer period.
_SPARSE = 4


def period_starts(
    ends: np.ndarray, dates: list[dt.datetime] | None, is_filled: np.ndarray, timeline: Timeline, column: str
) -> np.ndarray:
    """For rising times: one usual spacing back or, if they are irregular, the row before.

    A row that is empty in this column still sets the spacing, unless it only breaks that of the others.
    """
    starts = _regular_starts(ends, dates, timeline)
    own = None
    if 3 <= is_filled.sum() < len(ends):
        own_dates = dates and [date for date, filled in zip(dates, is_filled, strict=True) if filled]
        own = _regular_starts(ends[is_filled], own_dates, timeline)
    if starts is None:
        starts = np.append(timeline.start, ends[:-1])
        starts[is_filled] = starts[is_filled] if own is None else own
    elif own is not None:
        longer, shorter = (np.median(ends[is_filled] - each) for each in (own, starts[is_filled]))
        if longer >= _SPARSE * shorter:
            raise ValueError(
                f"{column} has a value every {longer:g} {timeline.unit}s, in rows that are {shorter:g} apart, so each "
                f"could be a total over either. Say which: ss.SimData(..., period={longer:g}) or period={shorter:g}."
            )
    return starts


def _regular_starts(ends: np.ndarray, dates: list[dt.datetime] | None, timeline: Timeline) -> np.ndarray | None:
    if len(ends) == 1:
        return None
    if dates and (earlier := _months_before(dates)):
        return np.array([timeline.time_of(date, "") for date in earlier])
    gaps = np.diff(ends)
    # Decimal years and other rounded times are only nearly regular.
    is_usual = gaps < 1.05 * gaps.min()
    multiples = gaps / gaps[is_usual].mean()
    if is_usual.mean() < 0.5 or (abs(multiples - np.round(multiples)) > 0.05).any():
        return None
    return np.where(np.append(False, is_usual), np.append(0.0, ends[:-1]), ends - gaps[is_usual].mean())


def _months_before(dates: list[dt.datetime]) -> list[dt.datetime] | None:
    """For dates a regular number of calendar months apart, each one's date that many months earlier."""
    from dateutil.relativedelta import relativedelta

    day = dt.timedelta(days=1)
    shift = day if all((date + day).day == 1 for date in dates) else 0 * day
    shifted = [date + shift for date in dates]
    gaps = np.diff([12 * date.year + date.month for date in shifted])
    if len({date.day for date in shifted}) > 1 or not gaps.min() or (gaps % gaps.min()).any():
        return None
    if (gaps == gaps.min()).mean() < 0.5:
        return None
    return [date - relativedelta(months=int(gaps.min())) - shift for date in shifted]
