"""Lining tables of data up with a run's results."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary, ref

import numpy as np

from ..errors import WAIVED, is_waiving, unknown, waiving
from ..program.names import resolve
from ..program.program import Program, Readout
from ..results.observed import Aligned, Membership, Observed, SourceColumn, sampled_periods
from .column_reader import ColumnReader
from .cumulative_columns import require_accumulating
from .detection_limits import titles_in
from .groups import Groups, groups_in
from .readings import Readings
from .reshaping import advice_on_groups
from .running_totals import quantity_in, says_cumulative
from .simdata import SimData
from .tables import folded
from .totals import overlaps, without_repeats

# What was last read from each list of tables, by its first. Each run and each print asks again.
_LAST_READ: WeakKeyDictionary[SimData, tuple[object, list[Aligned]]] = WeakKeyDictionary()


class Match(NamedTuple):
    """A column that holds a result, and the column for each of the model's axes that its table is by."""

    reader: ColumnReader
    grouping: dict[int, int]


def align(tables: Sequence[SimData], program: Program, reserved: Sequence[str] | None = ()) -> list[Aligned]:
    """The data of each result. `reserved` columns are arguments of a likelihood; None passes over extras."""
    by_table, key = [_matches(data, program, reserved) for data in tables], (program, *map(ref, tables))
    if is_waiving():
        return _read(tables, by_table, program)
    if (last := _LAST_READ.get(tables[0])) is None or last[0] != key:
        last = _LAST_READ[tables[0]] = key, _read(tables, by_table, program)
    return list(last[1])


def _read(tables: Sequence[SimData], by_table: list[list[Match]], program: Program) -> list[Aligned]:
    by_result = dict[str, list[Match]]()
    for match in (match for matches in by_table for match in matches):
        by_result.setdefault(match.reader.readout.full_name, []).append(match)
    # An earlier file's data that are now refused are still shown as they were read. The sim refuses new work.
    with waiving() if any(WAIVED in vars(data) for data in tables) else contextlib.nullcontext():
        aligned = [each for matches in by_result.values() if (each := _aligned(matches, program))]
    for data, matches in zip(tables, by_table, strict=True):
        is_running = any(match.reader.is_running for match in matches)
        if not any(match.reader.count for match in matches):
            window = " from its start= to its stop=" * (data.start is not None or data.stop is not None)
            raise ValueError(f"{data.table.name} holds no values{window} to compare with the results.")
        if data.corrections is not None and not is_running:
            raise ValueError(f"corrections= is for running totals, and {data.table.name} has none. Give cumulative=.")
    return aligned


def _matches(data: SimData, program: Program, reserved: Sequence[str] | None) -> list[Match]:
    table, readouts = data.table, {readout.full_name: readout for readout in program.readouts}
    dimensions = {dimension.name: axis for axis, dimension in enumerate(program.dimensions)}
    grouping = {dimensions[name]: column for name, column in data.dimension_columns(dimensions).items()}
    for title in (table.header[column] for column in grouping.values() if table.header[column] in data.combined):
        raise ValueError(
            f"The levels in {table.name}, column {title!r}, are numbers, which were combined as values. Give "
            "the levels names."
        )
    aliases = {name: column for name, column in data.aliases.items() if name not in dimensions}
    matched = {resolve(name, readouts, "result in aliases"): column for name, column in aliases.items()}
    extras, limits = [], [table.column(title) for title in titles_in(data.detection_limit)]
    for column, title in enumerate(table.header):
        if column in (*data.time_columns, *matched.values(), *grouping.values(), *limits) or not title:
            continue
        if (name := _result_named(title, readouts)) is not None and name not in matched:
            matched[name] = column
        elif not data.ignore_extra:
            extras.append(column)
    for column, title in ((column, table.header[column]) for column in extras):
        name = _result_named(quantity_in(title), readouts) if says_cumulative(title) else None
        if name is not None and name not in matched:
            matched[name] = column
        elif reserved is not None and folded(title) not in map(folded, reserved):
            raise ValueError(
                f"The column {title!r} of {table.name} matches no result. {_advice(title, program)} To leave such "
                "columns out, give ignore_extra=True."
            )
    if not matched:
        others = [x for i, x in enumerate(table.header) if i not in (*data.time_columns, *grouping.values())] or [""]
        title = next((title for title in others if advice_on_groups(title, {})), others[-1])
        raise ValueError(f"No column of {table.name} matches a result. {_advice(title, program)}")
    readers = [ColumnReader(data, column, program, readouts[name]) for name, column in matched.items()]
    _refuse_unused_options(data, readers, readouts)
    return [Match(reader, grouping) for reader in readers]


def _refuse_unused_options(data: SimData, readers: list[ColumnReader], readouts: Mapping[str, Readout]) -> None:
    table, known = data.table, [name for reader in readers for name in reader.names]
    for name in data.period if isinstance(data.period, Mapping) else ():
        if folded(str(name)) not in map(folded, known) and _result_named(str(name), readouts) is None:
            table.column(name)
    for name in data.cumulative if isinstance(data.cumulative, Mapping) else ():
        if folded(str(name)) not in map(folded, known):
            raise ValueError(unknown(f"series of {table.name} in cumulative=:", name, known[2:]))
    for name in data.detection_limit if isinstance(data.detection_limit, Mapping) else ():
        if folded(str(name)) not in map(folded, known):
            raise ValueError(unknown(f"series of {table.name} in detection_limit=:", name, known[2:]))
    if len(readers) > 1 and not isinstance(data.detection_limit, Mapping | None):
        raise ValueError(
            f"{table.name} has {len(readers)} series, so say which has the limit: "
            f"detection_limit={{{readers[-1].names[2]!r}: {data.detection_limit!r}}}."
        )
    if data.cumulative is True and all(reader.readout.kind != "flow" for reader in readers):
        for reader in readers:
            require_accumulating(reader)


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


def _aligned(matches: list[Match], program: Program) -> Aligned | None:
    readers = [match.reader for match in matches]
    readout, is_flow = readers[0].readout, readers[0].readout.kind == "flow"
    keys, groups = groups_in([(x.reader.data.table, x.grouping) for x in matches], program, readout)
    parts = [reader.read(index, own) for index, (reader, own) in enumerate(zip(readers, keys, strict=True))]
    if not any(map(len, parts)):
        return None
    if len(parts) > 1:
        _refuse_overlaps(parts, groups, readers)
    found, groups, unused, taken = without_repeats(
        Readings.joined(parts), groups, is_flow, readout.formula is None, lambda source, row: readers[source].where(row)
    )
    widths, shares = found.most - found.least, np.array([reader.data.share_counted for reader in readers])
    for index, reader in enumerate(readers):
        own = np.flatnonzero(found.source == index)
        widths[own[np.isinf(reader.cells.most[found.rows[own]])]] = np.inf
    observed = Observed(
        found.least,
        widths if widths.any() else None,
        found.ends,
        found.groups,
        *sampled_periods(program.timeline, readout.kind, found.starts, found.ends),
        Membership.of(groups.members, groups.n_cells) if any(match.grouping for match in matches) else None,
        shares[found.source] if (shares < 1).any() else None,
        readout.full_name,
        tuple(program.dimensions[axis].name for axis in readout.axes),
    )
    sources = tuple(
        SourceColumn(
            x.data.table,
            x.column,
            tuple(program.dimensions[i].name for i in by),
            x.is_running,
            (*x.remarks,),
            x.cells.limits,
            x.is_by_spacing,
        )
        for x, by in matches
    )
    return Aligned(observed, sources, found.source, found.rows, groups.labels, found.starts, unused, taken)


def _refuse_overlaps(parts: list[Readings], groups: Groups, readers: list[ColumnReader]) -> None:
    """Two tables may not count the same people, unless one has a total and the other its parts, for one period."""
    spans = [{int(part.groups[span.start]): span for span in part.by_group()} for part in parts]
    pairs, slack = list(overlaps(groups)), readers[0].slack
    nested = {(a, b) for whole, part, is_part in pairs if is_part for a, b in ((whole, part), (part, whole))}
    for one, other in zip(*np.triu_indices(len(parts), 1), strict=True):
        for a, b, _ in (pair for pair in pairs if pair[0] in spans[one] and pair[1] in spans[other]):
            first, second = parts[one][spans[one][a]], parts[other][spans[other][b]]
            # A state's observation is an instant.
            margin = slack if readers[0].readout.kind == "flow" else -slack
            after = np.minimum(np.searchsorted(second.ends, first.starts + margin), len(second) - 1)
            starts, ends = second.starts[after], second.ends[after]
            is_shared = (ends > first.starts + margin) & (starts < first.ends - margin)
            if (a, b) in nested:
                is_shared &= (starts != first.starts) | (ends != first.ends)
            for index in np.flatnonzero(is_shared)[:1]:
                raise ValueError(
                    f"{readers[one].where(first.rows[index])} counts some of the same {readers[0].readout.name} as "
                    f"{readers[other].where(second.rows[after[index]])}, so a fit would use them twice. Keep the "
                    "tables apart with ss.SimData(..., start=, stop=) or where=, or give each a result of its own."
                )
