"""The data of a file of format version 1 or 2, read again as today, and what that changes."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ...errors import WAIVED, refuse, waiving
from ...model.timeline import Timeline
from ...results.observed import Aligned
from ...sim import Sim
from ..alignment import align
from ..remembered_calls import CALL
from ..simdata import SimData
from .earlier_data import EarlierData
from .migrations import noting_misreadings

KEPT = (
    "Its data are kept as they were read. For a new run or fit, give them anew: "
    "sim.new(data=ss.SimData(sim.data.to_df(), ...))."
)
_RUNNING = "Its data's {} holds running totals, which were taken for counts, and their differences are now used."
_VINTAGES = "Its data's column of vintages was ignored, and now only the latest figures are used."
_OTHER_COLUMNS = "Its data's times were read from {} alone, and are now also read from {}."
_DAYS = "Its data's days were counted from the sim's start, and are now those of the months beside them."
_HOURS = "Its data's time stamps were taken to follow the end of their dates, and now count within them."
_RANGES = "Its data's times were read as single dates, and now as the whole weeks, months or ranges that they name."
_OTHER_DATES = "Its data's dates had been misread, so that {} is now {}."
_FIRST = "The first period of its data, or of a group, began at the sim's start, and is now shorter or left out."
_SPACING = "Its data's spacing changes, and the values that are further apart now count all the time between them."
_WEEKLY = "Its data's values that follow six days of 0 were taken for one day's, and now count their weeks."
_OTHERWISE = "Its data are now lined up otherwise with its results, as sim.data shows."


def reread(sim: Sim, check: Callable[[], object] = lambda: None) -> list[str]:
    """Give a loaded sim its data as they are read today, and return a sentence for each thing that this changes.

    Data that are now refused stay as they were read, so that the sim's plots and its fit's projections are whole.

    Args:
        sim: A sim that is lowered, and has no model yet.
        check: It raises if today's reading does not suit a fit.
    """
    earlier = sim.pars.data[0] if sim.pars.data else None
    if not isinstance(earlier, EarlierData) or WAIVED in vars(earlier):
        return []
    program, before, call = sim.lowered.program, (sim.pars, vars(sim)[CALL]), vars(earlier)[CALL]
    try:
        with waiving():
            then = align([earlier], program, reserved=None)
    except ValueError:
        # Nothing had been run with such data.
        then = []
    with waiving() as errors, noting_misreadings(False):
        try:
            _give(sim, data := SimData(*call.args, **call.keywords))
            lines = list(_changes(earlier, data, then, sim.comparisons() if then else []))
            if errors and before[0].stop is None and data.last_time(program.timeline) > program.timeline.stop:
                errors.insert(0, ValueError(" ".join([*lines, "So they end after the sim does."])))
            if lines and not errors:
                with waiving():
                    check()
        except ValueError as error:
            errors.append(error)
    if not errors:
        return lines
    sim.pars, vars(sim)[CALL] = before
    vars(earlier)[WAIVED] = errors[:1]
    vars(sim)[WAIVED] = [*vars(sim).get(WAIVED, ()), errors[0]]
    refuse(errors[0])
    return [KEPT]


def _give(sim: Sim, data: SimData) -> None:
    """Where the data had set the sim's stop, it stays, since results and random walks have that length."""
    call, pars, timeline, stop = vars(sim)[CALL], sim.pars, sim.scenario.timeline, dict[str, Any]()
    axis = Timeline.build(pars.start, None, pars.dt, pars.unit)
    if pars.stop is None and pars.data and pars.data[0].last_time(axis) != data.last_time(axis):
        stop["stop"] = timeline.span
    sim.pars = dataclasses.replace(pars, data=(data,), **stop)
    vars(sim)[CALL] = call._replace(keywords=call.keywords | {"data": data} | stop)


def _changes(earlier: SimData, data: SimData, then: Sequence[Aligned], now: Sequence[Aligned]) -> Iterator[str]:
    former = {each.observed.result: each for each in then}
    changed = [(former.get(x.observed.result), x) for x in now if not _is_same(former.get(x.observed.result), x)]
    if not changed and len(then) == len(now):
        return
    running = [source for _, each in changed for source in each.sources if source.is_running]
    lines = [_RUNNING.format(repr(x.table.titles_of(x.column)[0])) for x in running[:1]]
    if of_times := list(_of_times(earlier, data)):
        lines += of_times
    else:
        lines += (x for old, new in changed if old and not new.sources[0].is_running for x in _of_periods(old, new))
    yield from dict.fromkeys(lines or [_OTHERWISE])


def _is_same(old: Aligned | None, new: Aligned) -> bool:
    if old is None or len(old.rows) != len(new.rows):
        return False
    parts = ((x.starts, x.observed.times, x.observed.values, x.observed.group) for x in (old, new))
    return all(np.allclose(a, b, rtol=1e-9, atol=1e-9) for a, b in zip(*parts, strict=True))


def _of_times(earlier: SimData, data: SimData) -> Iterator[str]:
    old, new = earlier.times, data.times
    titles, present = ([repr(each.table.header[i]) for i in each.time_columns] for each in (earlier, data))
    is_by_row = old.kind == new.kind == "date" and len(old.values) == len(new.values)
    if data.as_of is not None and (len(data.table) < len(earlier.table) or data.table.repeated):
        yield _VINTAGES
    elif added := [title for title in present if title not in titles]:
        yield _OTHER_COLUMNS.format(" and ".join(titles), " and ".join(added))
    elif old.before is None and new.before is not None:
        yield _RANGES
    elif is_by_row and len(rows := np.flatnonzero(old.days != new.days)):
        yield _OTHER_DATES.format(*(each.values[rows[0]].astype("datetime64[D]") for each in (old, new)))
    elif old.are_instants or new.are_instants:
        yield _HOURS
    elif (old.kind, new.kind) == ("day", "date"):
        yield _DAYS


def _of_periods(old: Aligned, new: Aligned) -> Iterator[str]:
    starts = dict(zip(new.rows.tolist(), new.starts.tolist(), strict=True))
    is_moved = ~np.isclose(old.starts, [starts.get(row, np.nan) for row in old.rows.tolist()], rtol=0)
    is_first = np.diff(old.observed.group, prepend=-1) != 0
    if any("six days of 0" in remark for remark in new.sources[0].remarks):
        yield _WEEKLY
    elif (is_moved & ~is_first).any():
        yield _SPACING
    elif is_moved.any():
        yield _FIRST
