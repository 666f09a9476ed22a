"""The times of a line list: which cases were known and are counted, in which periods, and which are complete."""

import math
import re
from typing import Any

import numpy as np

from ..errors import unknown
from ..model.timeline import ON_POINT, Timeline, is_date
from ..model.units import DAYS_IN, in_unit
from ..options import require_memory
from .cases import Cases, are_too_many, days_in
from .tables import camel_words, option, words
from .vintages import as_time

# Day 0, 1 January 1970, was a Thursday.
_WEEKDAYS = {"week": 4, "iso_week": 4, "mmwr_week": 3}
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
# A few cases are mistyped if they are further from the rest than this many days, and than the rest's own span.
_FAR, _LEAST_CASES = 180, 20
_LONGEST = 100 * 365
# A day's count is taken as whole once this share of its cases is reported.
_COMPLETE = 0.95
_LEFT_OUT = "a fit leaves them out, unless the outcome has reported_after= or stop= is given"
# Floats held for each count, from counting to lining up with a sim.
_FOR_A_COUNT = 100
# The titles of dates that only some cases come to have, and of those that they all have.
_OF_SOME = re.compile(r"\b(death|dead|died|dod\b|deceas|buri|hosp|admi[st]|icu\b|intub|ventil|discharg|recover|vacc)")
_OF_ALL = re.compile(r"onset|symptom|infect|report|notif|diagnos|confirm|sampl|specimen|test|^(date|day|time|t)$")


class CaseDays:
    """The cases of a line list in time. A day is a number, which for dates counts from 1970.

    `days`, `delays`, `is_known` and `is_counted` have an entry for each case, and `firsts` and `lasts` for each period.
    """

    def __init__(self, cases: Cases, every: Any, start: Any, stop: Any, as_of: Any) -> None:
        self._cases = cases
        self.days, is_dated = days_in(cases.table, cases.date)
        if is_dated is None:
            raise ValueError(f"{cases.table.name}, column {cases.table.header[cases.date]!r}, has no dates.")
        self.is_dated, self.notes, self.notes_on_incomplete = is_dated, list[str](), list[str]()
        first, last, known_on = self._day(start, "start"), self._day(stop, "stop"), self._day(as_of, "as_of")
        is_begun = self.days >= (-np.inf if first is None else first)
        is_known = self._known(known_on) & is_begun
        self._refuse_early_reports(is_begun)
        is_stop_chosen = last is not None and (known_on is None or last <= known_on)
        last = min((day for day in (last, known_on) if day is not None), default=None)
        self.is_known, self.is_counted = is_known, is_known & (self.days <= (np.inf if last is None else last))
        first, last = self._span(first, last)
        self.require_room(last - first + 1, "days")
        self.firsts = _first_days(every, first, last, is_dated)
        self.lasts = np.append(self.firsts[1:] - 1, last)
        self.last_compared = self._before_incomplete(is_stop_chosen)

    def _day(self, when: Any, name: str) -> int | None:
        if when is None:
            return None
        time = as_time(when, name)
        if is_date(time) != self.is_dated or not (self.is_dated or time % 1 == 0):
            wanted = "a date" if self.is_dated else "a whole number of days"
            raise ValueError(f"{name}= must be {wanted}, to go with {self._cases.table.name}, not {when!r}.")
        return int(time.astype("datetime64[D]").astype(int) if self.is_dated else time)

    def written(self, days: np.ndarray) -> np.ndarray:
        return days.astype(int).astype("datetime64[D]") if self.is_dated else days.astype(int)

    def shown(self, day: float) -> str:
        return f"{'day ' * (not self.is_dated)}{self.written(np.array(day))}"

    def note(self, rows: np.ndarray, what: str, outcome: str) -> list[str]:
        if not (count := int(rows.sum())):
            return []
        table = self._cases.table
        first = f"{'the first in ' * (count > 1)}row {table.lines[rows.argmax()]}"
        return [f"{count:,} case{'s' * (count > 1)} of {table.name} {what} ({first}): {outcome}"]

    def _known(self, as_of: int | None) -> np.ndarray:
        """Which cases were known on `as_of`."""
        (table, date, reported), days = (self._cases.table, self._cases.date, self._cases.reported), self.days
        self.known_on, self.delays, is_known = as_of, None, np.ones(len(days), bool)
        if reported is None:
            for row in np.flatnonzero(days > as_of)[:1] if as_of is not None else ():
                raise ValueError(
                    f"{table.where(row, date)} is after as_of=, so the list was not current then. Say when each case "
                    "became known, with reported=; or, only to end the counts there, give stop=."
                )
        else:
            reports, is_dated = days_in(table, reported)
            if is_dated != self.is_dated:
                wanted = "dates" if self.is_dated else "numbers of days"
                raise ValueError(f"{table.name}, column {table.header[reported]!r}, must hold {wanted} for reported=.")
            # A case's date cannot have been known before it came.
            learnt, title = np.fmax(days, reports), repr(table.header[reported])
            latest, is_unreported = int(np.nanmax(learnt)), np.isnan(reports)
            self.known_on, self.delays = latest if as_of is None else as_of, reports - days
            is_current = latest <= self.known_on
            is_known = is_known if is_current else ~is_unreported & (learnt <= self.known_on)
            outcome = "counted, but not among the delays"
            self.notes += self.note(
                is_unreported & (days <= self.known_on),
                f"with no {title}",
                outcome if is_current else f"left out, as nothing shows what was known on {self.shown(self.known_on)}",
            )
        self.share_dated = self._share_dated(is_known)
        return is_known

    def _refuse_early_reports(self, rows: np.ndarray) -> None:
        table, date, reported = self._cases.table, self._cases.date, self._cases.reported
        if self.delays is None or reported is None:
            return
        reports = self.days + self.delays
        early = np.flatnonzero(rows & (self.delays < 0) & (reports <= self.known_on))
        for row in early[:1]:
            event, report = table.header[date], table.header[reported]
            more = f", as in {len(early) - 1:,} more row{'s' * (len(early) > 2)}" * (len(early) > 1)
            raise ValueError(
                f"{table.where(row, reported)} is a report before its event: {self.shown(reports[row])} is before its "
                f"{event!r}, {self.shown(self.days[row])}{more}. Correct it, or leave it empty. If a case can be found "
                f"before its {event!r}, give that date as its {report!r} too."
            )

    def _share_dated(self, is_known: np.ndarray) -> float:
        """The share of the events whose dates are given. A case with no date of death is not a death that was lost."""
        table, date, is_blank = self._cases.table, self._cases.date, is_known & np.isnan(self.days)
        title, share = table.header[date], float(is_blank.sum() / max(is_known.sum(), 1))
        some, every = (bool(pattern.search(camel_words(title))) for pattern in (_OF_SOME, _OF_ALL))
        is_of_some, is_of_all = some and not every, every and not some
        self.notes += self.note(is_blank, f"with no {title!r}", "taken to have had none" if is_of_some else "left out")
        if is_of_some:
            return 1.0
        # A title such as hospital_onset could mean either.
        if not is_of_all and (is_blank.any() if some else are_too_many(is_blank[is_known])):
            raise ValueError(
                f"{table.where(int(is_blank.argmax()), date)} gives no date, as for {is_blank.sum():,} of the "
                f"{is_known.sum():,} cases. If they had no such event, give {option(f'drop={ {title: [None]} }')}. If "
                "only its date is not known, call the column 'date', "
                f"with {option('replace=' + repr({title: 'date'}))}."
            )
        return 1 - share

    def _span(self, first: int | None, last: int | None) -> tuple[int, int]:
        """The first and the last day. One that is not given is a case's, unless that is far from the others."""
        days, name = np.sort(self.days[self.is_counted]), self._cases.table.name
        if first is not None and last is not None:
            if first > last:
                raise ValueError(f"start= is after {self.shown(last)}, where stop= or as_of= ends the counts.")
            return first, last
        if not len(days):
            raise ValueError(f"{name} has no case within start=, stop= and as_of=. To count zeros, give both ends.")
        few = max(len(days) // 100, 1)
        reach = min(max(days[-few - 1] - days[few], _FAR), _LONGEST) if len(days) >= _LEAST_CASES else _LONGEST
        for index in np.flatnonzero(np.diff(days) > reach):
            is_early = 2 * (index + 1) <= len(days)
            if (first if is_early else last) is None:
                row = int((self.is_counted & (self.days == days[index + (not is_early)])).argmax())
                raise ValueError(
                    f"{self._cases.table.where(row, self._cases.date)}: {self.shown(self.days[row])} is "
                    f"{days[index + 1] - days[index]:,.0f} days {'before' if is_early else 'after'} the other cases, "
                    "and all those days would count as 0. Correct it, or say where the counts "
                    f"{'begin, with start' if is_early else 'end, with stop'}=."
                )
        return int(days[0]) if first is None else first, int(days[-1]) if last is None else last

    def require_room(self, count: int, what: str) -> None:
        rows, table = np.flatnonzero(self.is_counted), self._cases.table
        ends = rows[[self.days[rows].argmin(), self.days[rows].argmax()]] if len(rows) else ()
        span = " to ".join(f"{self.shown(self.days[row])} in row {table.lines[row]}" for row in ends)
        require_memory(
            count * _FOR_A_COUNT,
            f"Counting {table.name}{f', from {span},' * bool(span)} in {count:,} {what}",
            "Correct any wrong date, give start=, stop=, a longer every= or fewer columns in by=",
        )

    def _before_incomplete(self, is_stop_chosen: bool) -> float:
        """The last day to fit. Counts that are still growing would make a rise look like a fall."""
        if self.delays is None or self.known_on is None:
            return math.inf
        rows = self.is_known & (self.delays >= 0)
        wait = _days_until_complete(self.delays[rows], self.known_on - self.days[rows])
        if self.lasts[-1] <= (complete := self.known_on - wait):
            return math.inf
        outcome = "stop= keeps them in" if is_stop_chosen else _LEFT_OUT
        self.notes_on_incomplete.append(
            f"the counts of {self._cases.table.name} after {self.shown(complete)} are incomplete, as it takes {wait} "
            f"day{'s' * (wait > 1)} for {_COMPLETE:.0%} of the cases to be reported; {outcome}"
        )
        return math.inf if is_stop_chosen else complete

    def time_of(self, day: float, timeline: Timeline) -> float:
        if self.is_dated:
            return timeline.time_of(self.written(np.array(day))[()], self._cases.table.name)
        return day / DAYS_IN[timeline.unit]

    def refuse_outside(self, timeline: Timeline) -> None:
        name, first, last = self._cases.table.name, self.firsts[0], self.lasts[-1]
        # A flow is 0 at the start by definition, so a 0 there says nothing.
        is_idle = first == self.lasts[0] and not (self.days[self.is_counted] == first).any()
        begins, ends = self.time_of(first - 1 + is_idle, timeline), self.time_of(last, timeline)
        if begins < timeline.start - 1e3 * ON_POINT * timeline.dt:
            raise ValueError(
                f"The counts of {name} begin with {self.shown(first)}, and a sim starts at the end of a day. Start it "
                f"on {self.shown(first - 1)} or earlier, or give ss.linelist a later start=."
            )
        if ends > timeline.stop + 1e3 * ON_POINT * timeline.dt:
            raise ValueError(
                f"The counts of {name} go on to {self.shown(last)}, but the sim stops at "
                f"{timeline.label(timeline.stop)}. Move its stop, or give ss.linelist an earlier stop=."
            )


def _days_until_complete(delays: np.ndarray, longest: np.ndarray) -> int:
    """The delay by which nearly all cases are reported. `longest` is the most that each case's could have been.

    Long delays are missed among recent cases, so this is the product-limit estimate under right truncation.
    """
    distinct, counts = np.unique(delays, return_counts=True)
    at_risk = counts.cumsum() - np.searchsorted(np.sort(longest), distinct)
    # A long delay among the first two or three cases says little of the rest.
    shares = 1 - counts / np.maximum(at_risk, min(_LEAST_CASES, len(delays)))
    reported = np.append(np.cumprod(shares[:0:-1])[::-1], 1.0)
    return int(distinct[(reported >= _COMPLETE).argmax()]) if len(delays) else 0


def _first_days(every: Any, first: int, last: int, is_dated: bool) -> np.ndarray:
    """The day on which each period begins. Lengths, and weeks of numbered days, count from the first day."""
    days, name = np.arange(first, last + 1), "_".join(words(every).split()) if isinstance(every, str) else None
    if name is None or name == "day" or (name == "week" and not is_dated):
        length = in_unit(every, "day", "every=") if name is None else DAYS_IN[name]
        if not (1 <= length < math.inf and abs(length - round(length)) < 1e-9):
            raise ValueError(f"every= must be a whole number of days, or a name such as 'month', not {length:g} days.")
        return days[:: round(length)]
    if name not in (*_WEEKDAYS, *_MONTHS):
        raise ValueError(unknown("value of every=", every, ["day", *_WEEKDAYS, *_MONTHS]))
    if not is_dated:
        raise ValueError(f"every={every!r} needs dates, and the cases have numbers of days. Give a length, such as 7.")
    months = days.astype("datetime64[D]").astype("datetime64[M]").astype(int)
    periods = (days - _WEEKDAYS[name]) // 7 if name in _WEEKDAYS else months // _MONTHS[name]
    return days[np.append(True, np.diff(periods) > 0)]
