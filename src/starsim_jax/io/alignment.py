"""Lining data up with a run's results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import unknown
from ..model.timeline import ON_POINT, Timeline
from ..model.units import in_unit
from ..program.names import resolve
from ..program.program import Program, Readout
from ..results.observed import Aligned, Observed, sampled_periods
from .periods import period_starts
from .reshaping import advice_on_groups, advice_on_level
from .simdata import SimData
from .tables import KEEP_ONE, folded, is_total, option
from .tables.bands import refuse_date
from .totals import are_mostly_given, remainders, sums_of_parts

# A total may hold people of unknown group, up to this share.
_TOTAL_SLACK = 0.25


def align(data: SimData, program: Program, reserved: Sequence[str] | None = ()) -> list[Aligned]:
    """Every column against its result. `reserved` columns are arguments of a likelihood; None passes over extras."""
    table, readouts = data.table, {readout.full_name: readout for readout in program.readouts}
    dimensions = {dimension.name: axis for axis, dimension in enumerate(program.dimensions)}
    grouping = {dimensions[name]: column for name, column in data.dimension_columns(dimensions).items()}
    for title in (table.header[column] for column in grouping.values() if table.header[column] in data.combined):
        raise ValueError(f"The levels of {title} are numbers, which were combined as values. Give the levels names.")
    aliases = {name: column for name, column in data.aliases.items() if name not in dimensions}
    matched = {resolve(name, readouts, "result in aliases"): column for name, column in aliases.items()}
    for name in data.period if isinstance(data.period, Mapping) else ():
        if _result_named(name, readouts) is None:
            data.column(name)
    for column, title in enumerate(table.header):
        if column in (*data.time_columns, *matched.values(), *grouping.values()):
            continue
        if (name := _result_named(title, readouts)) is not None and name not in matched:
            matched[name] = column
        elif not (data.ignore_extra or reserved is None or column in map(data.column, reserved) or not title):
            raise ValueError(
                f"The column {title!r} of {table.name} matches no result. {_advice(title, program)} To leave such "
                "columns out, give ignore_extra=True."
            )
    if not matched:
        others = [x for i, x in enumerate(table.header) if i not in (*data.time_columns, *grouping.values())] or [""]
        title = next((title for title in others if advice_on_groups(title, {})), others[-1])
        raise ValueError(f"No column of {table.name} matches a result. {_advice(title, program)}")
    times = data.on_axis(program.timeline)
    aligned = [_align(data, program, times, readouts[name], column, grouping) for name, column in matched.items()]
    if not any(aligned):
        raise ValueError(f"{table.name} holds no values to compare with the results.")
    return [each for each in aligned if each]


def _advice(title: str, program: Program) -> str:
    levels = {x.name: [str(level).casefold() for level in x.levels] for x in program.dimensions}
    return advice_on_groups(title, levels) or (
        f"{unknown('result', title, (readout.full_name for readout in program.readouts))} "
        f"Map it with ss.SimData(..., aliases=dict(result={title!r}))."
    )


def _result_named(title: str, readouts: Mapping[str, Readout]) -> str | None:
    for same in (str, folded):
        found = [name for name, readout in readouts.items() if same(title) in (same(name), same(readout.name))]
        if len(found) > 1 and title not in found:
            raise ValueError(f"The data column {title!r} could be {' or '.join(found)}. Say which with aliases=.")
        if found:
            return title if title in found else found[0]
    return None


def _align(
    data: SimData, program: Program, times: np.ndarray, readout: Readout, column: int, grouping: dict[int, int]
) -> Aligned | None:
    table, timeline = data.table, program.timeline
    values, stated = table.numbers(column), data.stated_periods(timeline) if readout.kind == "flow" else None
    times = times if stated is None else stated[1]
    rows = np.flatnonzero(~np.isnan(values))
    slack = 1e3 * ON_POINT * timeline.dt
    for row in rows[(times[rows] < timeline.start - slack) | (times[rows] > timeline.stop + slack)]:
        raise ValueError(
            f"{table.where(row, column)} is at {timeline.label(times[row])}, outside the simulated time, "
            f"{timeline.label(timeline.start)} to {timeline.label(timeline.stop)}. Move start or stop, or drop the row."
        )
    keys, labels, membership = _groups(data, program, readout, grouping)
    starts = times.copy()
    if readout.kind == "flow":
        for is_mine in (keys == key for key in range(len(labels))):
            if (length := _given_period(data, timeline, readout, column)) is not None:
                starts[is_mine] -= length
            elif stated is not None:
                starts[is_mine] = stated[0][is_mine]
            else:
                starts[is_mine] = _spaced_starts(data, timeline, times, values, is_mine, column)
        # A flow is 0 at the start by definition, so a 0 there says nothing.
        rows = rows[(times[rows] > timeline.start + slack) | (values[rows] != 0)]
        for row in rows[(starts[rows] < timeline.start - slack) | (times[rows] <= timeline.start + slack)]:
            earlier = timeline.label(min(starts[row], times[row] - timeline.dt))
            raise ValueError(
                f"{table.where(row, column)} is the total of {readout.name} from {earlier} to "
                f"{timeline.label(times[row])}, which begins outside the simulated time. Set start to {earlier} or "
                "earlier, or drop the row."
            )
    if not len(rows):
        return None
    rows = rows[np.lexsort((times[rows], keys[rows]))]
    for index in np.flatnonzero((np.diff(times[rows]) == 0) & (np.diff(keys[rows]) == 0)):
        first, row = rows[index : index + 2]
        differing = [x for x, a, b in zip(table.header, table.rows[first], table.rows[row], strict=True) if a != b]
        labelled = [x for x in differing if x and not table.is_numbers(table.column(x))]
        advice = KEEP_ONE
        if labelled:
            advice = (
                f"The rows differ in {labelled[0]!r}. Make that a dimension of the sim, choose rows with "
                f"{option(f'where={{{labelled[0]!r}: value}}')}, or add them up with drop=[{labelled[0]!r}] and "
                "repeated='sum'."
            )
        raise ValueError(
            f"{table.where(row, column)} repeats the time {timeline.label(times[row])} of row {table.lines[first]}. "
            + advice
        )
    unused = 0
    if membership is not None:
        parts, covered = sums_of_parts(values[rows], times[rows], keys[rows], membership)
        is_whole = (covered == membership.T[keys[rows]]).all(1)
        is_kept = ~is_whole
        if readout.formula is None:
            is_kept &= ~are_mostly_given(values[rows], parts, keys[rows], covered)
        unused = int((~is_whole & ~is_kept).sum())
        # A total that is used where a part is missing must be a total elsewhere, and not, say, a running one.
        is_off = (abs(values[rows] - parts) > _TOTAL_SLACK * (parts + 10)) & np.isin(keys[rows], keys[rows[is_kept]])
        for index in np.flatnonzero(is_off & is_whole & (readout.kind == "flow"))[:1]:
            raise ValueError(
                f"{table.where(rows[index], column)} is {values[rows[index]]:g}, but its parts add to "
                f"{parts[index]:g}. If it is not their total, leave it out with {option('drop=[label]')}."
            )
        # A likelihood would count the people in a total and in its parts twice.
        rows = rows[is_kept]
    values, keys, taken = values[rows], keys[rows], tuple[tuple[int, int], ...]()
    if membership is not None and readout.formula is None:
        spans = np.column_stack([starts[rows], times[rows]])
        values, keys, labels, membership, taken = remainders(values, spans, keys, labels, membership)
        for total in (total for total, _ in taken if values[total] < 0):
            raise ValueError(
                f"{table.where(rows[total], column)} is less than its parts add to. If it is not their total, leave it "
                f"out with {option('drop=[label]')}."
            )
        order = np.lexsort((times[rows], keys))
        position = np.argsort(order).tolist()
        values, keys, rows = values[order], keys[order], rows[order]
        taken = tuple((position[total], position[part]) for total, part in taken)
    periods = sampled_periods(timeline, readout.kind, starts[rows], times[rows])
    dimensions = tuple(program.dimensions[axis].name for axis in readout.axes)
    observed = Observed(values, times[rows], keys, *periods, membership, readout.full_name, dimensions)
    return Aligned(observed, column, rows, labels, starts[rows], unused, taken)


def _given_period(data: SimData, timeline: Timeline, readout: Readout, column: int) -> float | None:
    title, period = data.table.header[column], data.period
    if isinstance(period, Mapping):
        period = next((period[name] for name in (readout.full_name, readout.name, title) if name in period), None)
    length = None if period is None else in_unit(period, timeline.unit, "period=")
    if length is not None and not length > 0:
        raise ValueError(f"period= must be a positive length of time, not {length:g}.")
    return length


def _spaced_starts(
    data: SimData, timeline: Timeline, times: np.ndarray, values: np.ndarray, is_mine: np.ndarray, column: int
) -> np.ndarray:
    """Where the period begins that each of one group's rows counts, going by their spacing."""
    title = data.table.header[column]
    ends, first, position = np.unique(times[is_mine], return_index=True, return_inverse=True)
    dates = data.dates(timeline)
    is_filled = np.isin(ends, times[is_mine & ~np.isnan(values)])
    own_dates = dates and [dates[row] for row in np.flatnonzero(is_mine)[first]]
    return period_starts(ends, own_dates, is_filled, timeline, f"The column {title!r} of {data.table.name}")[position]


def _groups(data: SimData, program: Program, readout: Readout, grouping: dict[int, int]) -> tuple[Any, list[str], Any]:
    """Each row's group, the groups' labels, and the matrix that sums the model's groups into them."""
    table = data.table
    if not grouping:
        return np.zeros(len(table.rows), int), [""], None
    shape = [len(program.dimensions[axis]) for axis in readout.axes]
    levels: dict[int, list[tuple[int, ...]]] = {}
    for axis, column in grouping.items():
        dimension, cells = program.dimensions[axis], table.text(column)
        if axis not in readout.axes:
            raise ValueError(f"{table.name} is by {dimension.name}, but the result {readout.full_name} is not.")
        found = {}
        for cell in dict.fromkeys(cells):
            try:
                found[cell] = tuple(dimension.matching(cell))
            except ValueError as error:
                if not is_total(cell):
                    where, ages = table.where(cells.index(cell), column), dimension.levels if dimension.is_age else None
                    if ages:
                        refuse_date(cell, where)
                    raise ValueError(f"{where}: {error} {advice_on_level(cell, ages)}") from None
                found[cell] = tuple(range(len(dimension)))
        covered = sorted({level for each in found.values() for level in each})
        if dimension.is_age and table.is_numbers(column) and len(covered) <= covered[-1] - covered[0]:
            raise ValueError(
                f"The ages in {table.name} skip some of the model's groups, {list(dimension.levels)}. If they are "
                "wider bands, write them as ranges, such as 15-64 and 65+."
            )
        levels[axis] = [found[cell] for cell in cells]
    cells_of_rows = list(zip(*levels.values(), strict=True))
    groups = {key: index for index, key in enumerate(sorted(set(cells_of_rows)))}
    membership, labels = np.zeros((*shape, len(groups))), []
    for key, index in groups.items():
        chosen = dict(zip(levels, key, strict=True))
        membership[
            (*np.ix_(*(chosen.get(axis, range(n)) for axis, n in zip(readout.axes, shape, strict=True))), index)
        ] = 1
        row = table.rows[cells_of_rows.index(key)]
        labels.append(", ".join(f"{program.dimensions[axis].name} {row[column]}" for axis, column in grouping.items()))
    return np.array([groups[key] for key in cells_of_rows]), labels, membership.reshape(-1, len(groups))
