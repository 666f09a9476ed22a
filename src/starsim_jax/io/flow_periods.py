"""The period that each value in a column of counts is the total of."""

import numpy as np

from ..errors import refuse
from ..model.units import DAYS_IN
from .matched_column import MatchedColumn
from .periods import SINCE_PREVIOUS, Spacing, days_in_title, weekly_reports
from .readings import Readings
from .tables import option


def in_periods(matched: MatchedColumn, every: Readings, is_wanted: np.ndarray, is_stated: bool) -> Readings:
    """The filled rows, each with the start of its period."""
    if matched.period not in (None, SINCE_PREVIOUS):
        every.starts[:] = every.ends - matched.period
    elif matched.period or not is_stated:
        times, firsts = np.unique(every.ends, return_index=True)
        dates = matched.data.on_axis(matched.timeline).dates()
        spacing = matched.data.spacing(matched.timeline, times, None if dates is None else dates[every.rows[firsts]])
        for own in every.by_group():
            every.starts[own] = _spaced(matched, spacing, every[own], is_wanted)
    return every[~np.isnan(every.least) & is_wanted[every.rows]]


def _spaced(matched: MatchedColumn, spacing: Spacing, own: Readings, is_wanted: np.ndarray) -> np.ndarray:
    """The starts of one group's periods."""
    starts, is_filled = np.full(len(own), np.nan), ~np.isnan(own.least)
    if not (is_filled & is_wanted[own.rows]).any():
        return starts
    if matched.period:
        # Only an empty row before the first value marks a start.
        is_filled[max(is_filled.argmax() - 1, 0)] = True
        starts[is_filled] = spacing.since_previous(own.ends[is_filled])
        return starts
    # What lies outside the window does not decide its spacing, but for the row before it.
    inside = np.flatnonzero(is_wanted[own.rows])
    near = np.arange(max(inside[0] - 1, 0), inside[-1] + 1)
    ends, firsts, codes = np.unique(own.ends[near], return_index=True, return_inverse=True)
    values, rows = ((own.least + own.most) / 2)[near][firsts], own.rows[near][firsts]
    starts[near] = spacing.starts(ends, values, lambda index: matched.where(rows[index]))[codes]
    return starts


def refuse_nested(matched: MatchedColumn, found: Readings) -> None:
    """Refuse weeks beside the months that they are in. Periods of one length may roll."""
    lengths, table = found.ends - found.starts, matched.data.table
    is_shared = (np.diff(found.groups) == 0) & (found.starts[1:] < found.ends[:-1] - matched.slack)
    for index in np.flatnonzero(is_shared & (abs(np.diff(lengths)) > matched.slack))[:1]:
        first, row = found.rows[index : index + 2]
        title = matched.differing(first, row) or "column"
        refuse(
            ValueError(
                f"{matched.where(row)} counts some of the same days as row {table.lines[first]}. Keep the rows of one "
                f"kind of period, with {option(f'where={{{title!r}: value}}')}."
            )
        )


def refuse_longer(matched: MatchedColumn, found: Readings) -> None:
    """Refuse periods that only the spacing gave, where a title or a frame's index speaks of others."""
    data, days = matched.data, (found.ends - found.starts) * DAYS_IN[matched.timeline.unit]
    if data.table.is_resampled and not data.has_alias("date"):
        title = data.table.header[data.time_columns[0]]
        refuse(
            ValueError(
                f"The times of {data.table.name} could begin their periods, as those of pandas' resample do, or "
                f"end them. Say which: ss.SimData(..., aliases=dict(first_day={title!r})) or date={title!r}."
            )
        )
    for title in matched.names[2:] if (days > 0).any() else ():
        if (length := days_in_title(title)) and length > 1.5 * np.nanmedian(days):
            refuse(
                ValueError(
                    f"The column {title!r} of {data.table.name} seems to count more days than lie between its "
                    f"rows. Say how many: ss.SimData(..., period=ss.days({length}))."
                )
            )


def with_weeks_whole(matched: MatchedColumn, found: Readings) -> Readings:
    """A weekly report that stands after six daily zeros, as the total of all seven."""
    day = 1 / DAYS_IN[matched.timeline.unit]
    reports, partial = weekly_reports(found.starts, found.ends, found.groups, found.most, day)
    if not len(reports):
        return found
    matched.remarks.append(f"{len(reports):,} values after six days of 0 read as their weeks' totals")
    if len(partial):
        matched.remarks.append(f"{len(partial):,} day{'s' * (len(partial) > 1)} of partial weeks left out")
    found.starts[reports] = found.starts[reports - 6]
    return found[np.delete(np.arange(len(found)), np.append(reports[:, None] - np.arange(1, 7), partial))]


def from_start(matched: MatchedColumn, found: Readings) -> Readings:
    timeline = matched.timeline
    # A flow is 0 at the start by definition, so a 0 there says nothing.
    found = found[(found.ends > timeline.start + matched.slack) | (found.most != 0)]
    if unknown := int(np.isnan(found.starts).sum()):
        matched.remarks.append(
            f"{unknown:,} first value{'s' * (unknown > 1)} left out, as irregular rows do not show when the first "
            "period began (an empty row there would)"
        )
        found = found[~np.isnan(found.starts)]
    is_early = (found.starts < timeline.start - matched.slack) | (found.ends <= timeline.start + matched.slack)
    for index in np.flatnonzero(is_early)[:1]:
        earlier = timeline.label(min(found.starts[index], found.ends[index] - timeline.dt))
        error = ValueError(
            f"{matched.where(found.rows[index])} is the total of {matched.readout.name} from {earlier} to "
            f"{timeline.label(found.ends[index])}, which begins outside the simulated time. Set start to {earlier} "
            "or earlier, or leave the row out with ss.SimData(..., start=)."
        )
        refuse(error)
    return found
