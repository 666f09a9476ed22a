"""A table as it stood on an earlier day, with nothing in it that was learnt later."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from ..model.timeline import ON_POINT, Timeline
from ..model.units import DAYS_IN
from .cases import days_in
from .linelist import linelist
from .newer_data import options_of
from .remembered_calls import CALL
from .simdata import SimData


def known_at(data: SimData, time: float, timeline: Timeline) -> SimData:
    """Vintages by `as_of`, a line list by its dates of report, and any other table by its own dates."""
    if isinstance(data, linelist):
        return _reported_by(data, time, timeline)
    if not data.has_vintages:
        return _ended_by(data, time, timeline)
    is_dated = isinstance(data.as_of, np.datetime64)
    if is_dated != bool(timeline.origin) or is_dated != (data.times.kind == "date"):
        raise ValueError(
            f"The vintages of {data.table.name}, its times and the sim's start= must all be dates, or all be numbers, "
            "to show what was known at an origin."
        )
    day: Any = timeline.dates(time)[()] if is_dated else time
    return _read_again(data, as_of=day if day < data.as_of else data.as_of)


def _read_again(data: SimData, **changes: Any) -> SimData:
    again = type(data)(**options_of(data) | changes)
    # Later files are still to be read as the whole table was.
    vars(again)[CALL] = vars(again)[CALL]._replace(spent=vars(data)[CALL].spent)
    return again


def _nothing_known(data: SimData, time: float, timeline: Timeline) -> ValueError:
    return ValueError(f"Nothing in {data.table.name} was known on {timeline.label(time)}.")


def _ended_by(data: SimData, time: float, timeline: Timeline) -> SimData:
    """The later rows are taken out. With `stop=`, they would still help to decide how the others are read."""
    axis = data.on_axis(timeline)
    is_known = (axis.stated_periods() or [axis.row_times()])[-1] <= time + 1e3 * ON_POINT * timeline.dt
    if not is_known.any():
        raise _nothing_known(data, time, timeline)
    earlier = copy.copy(data)
    earlier.as_of = None
    earlier._take(data.table.with_rows(is_known), data.times.are_instants)
    if data.rows_summed is not None:
        times, sizes, smallest = data.rows_summed
        is_past = times <= earlier.times.keys[0].max()
        earlier.rows_summed = times[is_past], sizes[is_past], {title: x[is_past] for title, x in smallest.items()}
    return earlier


def _reported_by(data: linelist, time: float, timeline: Timeline) -> SimData:
    """Nothing shows when a case with no date of report became known, so it is left out."""
    when, cases = data._when, data._cases
    if when.is_dated and not timeline.origin:
        raise ValueError(f"{cases.table.name} has dates, so give the sim a date as its start=.")
    day = timeline.dates(time).astype("datetime64[D]").astype(int) if when.is_dated else time * DAYS_IN[timeline.unit]
    # After the list ends, its days are not zeros.
    day = min(int(np.floor(day + ON_POINT)), when.lasts[-1] if when.known_on is None else when.known_on)
    reports = when.days if cases.reported is None else days_in(cases.table, cases.reported)[0]
    is_known = (reports <= day) & ~(when.days > day)
    if day < when.firsts[0] or not (is_known & ~np.isnan(when.days)).any():
        raise _nothing_known(data, time, timeline)
    known = replace(cases, table=cases.table.with_rows(is_known))
    if cases.reported is None:
        # Its counts are as complete as they are on its own `as_of`.
        return _read_again(data, source=known, stop=when.written(np.array(min(day, when.lasts[-1])))[()])
    return _read_again(data, source=known, as_of=when.written(np.array(day))[()])
