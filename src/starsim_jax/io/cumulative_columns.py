"""A column of running totals: whether it is one, and the counts between its rows."""

from dataclasses import replace

import numpy as np

from ..errors import refuse
from ..program.nodes import walk
from ..program.program import EVERYONE
from .matched_column import MatchedColumn
from .periods import SINCE_PREVIOUS
from .readings import Readings
from .running_totals import are_backlogs, differences, has_noise_of_totals, says_cumulative, surprising_falls
from .tables import folded, option


def is_said_to_run(matched: MatchedColumn) -> bool | None:
    """Whether `cumulative=`, or else the title, calls the column a running total. None if neither says."""
    given = matched.data.cumulative
    if isinstance(given, bool):
        return given and matched.readout.kind == "flow"
    for name in (name for name in given or () if folded(name) in map(folded, matched.names)):
        return bool(given[name])
    return any(map(says_cumulative, matched.names[2:])) or None


def refuse_running(matched: MatchedColumn, found: Readings) -> None:
    """Refuse a flow that nothing calls a running total, but that looks like one."""
    if len(found) < 2:
        return
    series, table = [found.most[part] for part in found.by_group()], matched.data.table
    never_falls = all((np.diff(values) >= 0).all() for values in series) and np.ptp(found.most) > 0
    if never_falls and says_cumulative(table.caption):
        reason = "never falls, under a heading that speaks of running totals"
    elif surprise := surprising_falls(series):
        falls, expected = surprise
        reason = f"keeps rising, with {falls:,} falls where counts of that size would have about {expected:,.0f}"
    elif never_falls and has_noise_of_totals(series):
        reason = "never falls, and keeps each excess or shortfall as a sum does"
    else:
        return
    title = table.header[matched.column]
    refuse(
        ValueError(
            f"The column {title!r} of {table.name} {reason}, so it could be a running total. Say which: "
            f"ss.SimData(..., cumulative={{{title!r}: True}}) or False. "
            "cumulative=True says it of every flow."
        )
    )


def require_accumulating(matched: MatchedColumn) -> None:
    """Running totals are compared with a state as they stand, which is right only if nobody leaves it."""
    counts = {node.data for node in walk(matched.readout.parts) if node.op == "count"}
    for disease_index, state in counts if len(counts) == 1 else ():
        leaving = (
            x
            for x in matched.program.flows
            if (x.disease_index, x.source) == (disease_index, state) and not x.is_common
        )
        is_left = any(flow.dest not in (state, EVERYONE) and not flow.is_gauge for flow in leaving)
        if is_left and matched.readout.name == matched.program.diseases[disease_index].states[state]:
            refuse(
                ValueError(
                    f"{matched.where(0)} is a running total, but {matched.readout.name} is the number in a "
                    "state that people leave. Match it with the flow into that state, by aliases=; or, if it is no "
                    "running total, give cumulative=False."
                )
            )


def counts_between(matched: MatchedColumn, found: Readings, is_wanted: np.ndarray) -> Readings:
    """The counts between running totals. Each group's first total is only where its counts begin."""
    title = matched.data.table.header[matched.column]
    if matched.period not in (None, SINCE_PREVIOUS):
        refuse(
            ValueError(
                f"The column {title!r} of {matched.data.table.name} holds running totals, whose periods lie between "
                "its rows, so period= does not apply. Give period= as a dict of the other columns, or leave it out."
            )
        )
    is_inside, is_same = is_wanted[found.rows], np.diff(found.groups) == 0
    found = found[is_inside | np.append(is_inside[1:] & is_same, False)]
    for index in np.flatnonzero(found.most > found.least)[:1]:
        raise ValueError(
            f"{matched.where(found.rows[index])} is a suppressed running total, so the counts on both sides of it are "
            f"not known. Leave it out with {option('replace={cell: None}')}, and they are counted together."
        )
    found, is_joined = _without_newcomers(matched, found)
    falls = np.flatnonzero((np.diff(found.least) < 0) & (np.diff(found.groups) == 0))
    for index in falls[:1] if matched.data.corrections is None else ():
        refuse(
            ValueError(
                f"{matched.where(found.rows[index + 1])}: the running total falls from {found.least[index]:,.10g} to "
                f"{found.least[index + 1]:,.10g}{f', the first of {len(falls):,} falls' * (len(falls) > 1)}. Say "
                "what a fall means: ss.SimData(..., corrections='earlier') takes it off the counts before it, "
                "'later' off those after it, and 'missing' leaves out that period."
            )
        )
    parts = [found[:0]]
    for own, is_known in ((found[part], ~is_joined[part]) for part in found.by_group()):
        before, after, counts = differences(own.least, matched.data.corrections)
        before, after, counts = (each[is_known[after]] for each in (before, after, counts))
        later = own[after]
        parts.append(Readings(later.source, later.rows, later.groups, own.ends[before], later.ends, counts, counts))
    base = sum(found.least[part.start] for part in found.by_group())
    matched.remarks.append(f"differences of running totals, after the first {base:,.10g}")
    if len(falls):
        matched.remarks.append(
            f"{len(falls):,} fall{'s' * (len(falls) > 1)}, by corrections={matched.data.corrections!r}"
        )
    if len(found) and len(found) == len(found.by_group()):
        refuse(
            ValueError(
                f"{matched.where(found.rows[0])} is a running total with no other to take from it. Add an earlier "
                "row, even of 0; or, if it counts from the sim's start, give cumulative=False."
            )
        )
    return Readings.joined(parts)


def _without_newcomers(matched: MatchedColumn, found: Readings) -> tuple[Readings, np.ndarray]:
    """Sums of running totals without the steps that a part makes by joining or leaving, and where those were."""
    is_joined = np.zeros(len(found), bool)
    if matched.data.rows_summed is None:
        return found, is_joined
    times, sizes, smallest = matched.data.rows_summed
    at, totals = np.searchsorted(times, matched.data.times.keys[0][found.rows]), found.least.copy()
    sizes, least = sizes[at], smallest[matched.data.table.header[matched.column]][at]
    for own in found.by_group():
        steps = np.diff(totals[own])
        is_joined[own][1:] = are_backlogs(steps, np.diff(sizes[own]), least[own][1:])
        totals[own][1:] -= np.cumsum(steps * is_joined[own][1:])
    if is_joined.any():
        matched.remarks.append(f"{is_joined.sum():,} left out, where a summed group joins or leaves")
    return replace(found, least=totals, most=totals), is_joined
