"""People who go between places.

`commuting_of` mixes the contacts of places, `add_migration` moves people at a rate, and `add_registers` makes the dated
moves of a register. Otherwise a place is a dimension like any other, within which people meet.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int, Shaped

from ...errors import CapabilityError, refuse, unknown, use_of_earlier_work
from ...io.tables import Table, folded, numbered, option
from ...io.tables.bands import standard_title
from ...model.dimensions import Dimension
from ...model.mobility import Mobility, Pairs, gravity, refuse_columns, register
from ...model.timeline import ON_POINT, date_of_year
from ...model.units import DAYS_IN, time_power
from ...options import require_memory
from ...program.agent_nodes import is_personal
from ...program.agent_plan import ContactRoute
from ...program.nodes import ONE, Node, operation, static, total
from ...program.notes import Events
from ...program.program import EVERYONE, Flow, Migration, MovementRecords
from ...program.sparse_matrices import Links
from ...program.time_leaves import step_index
from ..context import SHARE_TOLERANCE, Context
from ..expressions.compiler import Compiler
from ..expressions.modifier_nodes import modified
from ..expressions.time_nodes import take
from ..inner_steps import nearest_points
from ..survey.slots import Slot
from ..transitions.flow_collector import FlowCollector

# A group's share of a place may differ by this much from its share of everyone, as in a rounded table.
_ALIKE = 0.005
# Sizes may have been rounded by this share of themselves.
_SIZE_TOLERANCE = 0.01
# The titles under which a register names the state of those whom it moves.
_STATES = ("state", "states", "compartment", "status")


@dataclass(frozen=True)
class Coupling:
    """A matrix from place to place, with nothing on its diagonal: square, or the entries at `links`."""

    axis: int
    weights: Node
    links: Links | None = None

    @property
    def transposed(self) -> "Coupling":
        if self.links is None:
            return replace(self, weights=operation("transpose", self.weights))
        return replace(self, links=self.links.transposed)

    def times(self, values: Node) -> Node:
        if self.links is None:
            return operation("contract", self.weights, values, data=(self.axis,), shape=values.shape)
        return operation("couple", self.weights, values, data=(self.axis, self.links), shape=values.shape)

    def row_sums(self, context: Context) -> Node:
        return self.times(static(np.ones(context.groups.shape([self.axis]))))

    def by_origin(self, values: Node) -> Node:
        """A value for each place, beside each of the entries in its row."""
        return self._beside(values, 0)

    def by_destination(self, values: Node) -> Node:
        return self._beside(values, 1)

    def _beside(self, values: Node, end: int) -> Node:
        if self.links is None:
            return values.reshape((1, -1) if end else (-1, 1))
        return operation("gather", values.reshape((-1,)), static(self.links.arrays[end]))


def _place_axis(context: Context, name: str) -> tuple[int, Dimension]:
    if not context.groups.places or len(context.groups.dimensions[context.groups.places[0]]) < 2:
        raise ValueError(f"{name} moves people between places, so the sim needs some: stratify=dict(place=...).")
    return context.groups.places[0], context.groups.dimensions[context.groups.places[0]]


def _positions(places: Dimension, labels: Sequence[Any], where: Callable[[int], str]) -> Int[np.ndarray, "labels"]:
    """The level that each label names. `where(i)` says where a label that names none came from."""
    exact, matching = {str(level): index for index, level in enumerate(places.levels)}, places.matcher()
    for entry, label in enumerate(labels):
        if label not in exact:
            try:
                (exact[label],) = matching(label)
            except ValueError as error:
                raise ValueError(f"{where(entry)}: {error}") from None
    return np.array([exact[label] for label in labels], np.int32)


def _places_in(table: Table, column: int, places: Dimension) -> Int[np.ndarray, "rows"]:
    """The level that each row names."""
    cells = table.columns[column]
    found = _positions(places, cells.labels, lambda entry: table.where(int((cells.codes == entry).argmax()), column))
    return found[cells.codes]


def _as_code(label: Any) -> str:
    """A name in any letter case, or a code with or without its leading zeros."""
    name = folded(str(label))
    return name.lstrip("0") or "0" if name.isdecimal() else name


def _order(mobility: Mobility, places: Dimension, size: int) -> Int[np.ndarray, "places"]:
    """The level of each of the matrix's rows."""
    if size != len(places):
        advice = " If its first row and column are codes, put a title in their corner." * (size == len(places) + 1)
        raise ValueError(f"{mobility.name} is over {size} places, but the sim has {len(places)}.{advice}")
    known = set(map(_as_code, places.levels))

    def named(column: Sequence[Any] | None) -> int:
        return len(known.intersection(map(_as_code, column or ())))

    # The column that names the most places is the one meant, so that a misspelt name is still caught. Other numbers
    # may equal a few codes by chance.
    columns = (*mobility.other_labels, *(x for x in mobility.other_codes if 2 * named(x) > size))
    labels = max((mobility.labels, *columns), key=named)
    if labels is None and all(map(str.isdecimal, known)) and not use_of_earlier_work():
        # Where the sim's places are codes, whole numbers that tell the rows apart are meant to be those.
        labels = next((x for x in mobility.other_codes if len(set(x)) == size and all(map(str.isdecimal, x))), None)
    is_counting = labels and [str(x) for x in labels] in ([str(i + first) for i in range(size)] for first in (0, 1))
    if labels is None or (is_counting and not places.is_numeric and named(labels) < size):
        return np.arange(size, dtype=np.int32)
    advice = f"must name the sim's places, or be in their order with no names, as {option('drop=[title]')} leaves it"
    order = _positions(
        places,
        labels,
        lambda _: f"{mobility.name} {advice}" if mobility.other_labels or mobility.other_codes else mobility.name,
    )
    if len(set(order)) < size:
        raise ValueError(f"{mobility.name} names a place twice.")
    return order


def _refuse_respelt(
    mobility: Mobility, places: Dimension, origins: Int[np.ndarray, "links"], destinations: Int[np.ndarray, "links"]
) -> None:
    """Rows that were told apart as they were read, such as those of 01001 and 1001, may be of the same places."""
    keys = np.sort(origins.astype(np.int64) * len(places) + destinations)
    for key in keys[1:][keys[1:] == keys[:-1]][:1]:
        origin, destination = (places.levels[x] for x in divmod(int(key), len(places)))
        refuse(
            ValueError(
                f"{mobility.name} has two rows from {origin} to {destination}, in which a place is spelt differently. "
                f"Keep one, or spell them alike and give {option('repeated=' + repr('sum'))}."
            )
        )


def _laid_out(mobility: Mobility, axis: int, places: Dimension, values: Node) -> Coupling:
    """The matrix in the order of the sim's places."""
    pairs: Pairs | None = mobility.pairs
    if pairs is None:
        if len(values.shape) != 2 or values.shape[0] != values.shape[1]:
            raise ValueError(f"The matrix of {mobility.name} has the shape {values.shape}. It must be square.")
        rows = tuple(np.argsort(_order(mobility, places, values.shape[0])).tolist())
        for side in (0, 1) if rows != tuple(sorted(rows)) else ():
            values = operation("at_levels", values, data=(side, rows))
        return Coupling(axis, values * static(1 - np.eye(len(places))))
    if pairs.size is None:
        levels = _positions(places, pairs.labels, lambda _: mobility.name)
    else:
        levels = _order(mobility, places, pairs.size)
    origins, destinations = levels[pairs.origins], levels[pairs.destinations]
    if pairs.size is None:
        _refuse_respelt(mobility, places, origins, destinations)
    links = Links(origins.tobytes(), destinations.tobytes())
    return Coupling(axis, values.reshape((-1,)) * static(1.0 * (origins != destinations)), links)


def _gravity(compiler: Compiler, model: gravity, axis: int, places: Dimension) -> Coupling:
    """Each row adds to 1. Distances count from the nearest, so that a steep decay cannot underflow."""
    context, distances = compiler.context, model.distances
    if model.coincident:
        context.remarks.caution(
            f"some places of {model.name} share a position, and are taken as far apart as the closest others"
        )
    _refuse_other_sizes(context, model, axis, places)
    is_reached = np.isfinite(distances)
    relative = np.where(is_reached, distances / np.minimum(distances.min(1, keepdims=True), 1e300), 1.0)
    decay, power = (compiler.at("", role).given() for role in ("decay", "size_power"))
    if decay.shape or power.shape:
        raise ValueError(f"decay= and size_power= of {model.name} must each be one number.")
    nearness = operation("exp", context.constant(-np.log(relative), model) * decay) * static(1.0 * is_reached)
    coupling = _laid_out(model, axis, places, nearness)
    sizes = operation("power_of_count", context.weights[axis], power)
    coupling = replace(coupling, weights=coupling.weights * coupling.by_destination(sizes))
    return replace(coupling, weights=coupling.weights * coupling.by_origin(ONE.share_of(coupling.row_sums(context))))


def _refuse_other_sizes(context: Context, model: gravity, axis: int, places: Dimension) -> None:
    """Gravity goes by the sim's sizes, so any in its own table must be in the same proportions."""
    if model.sizes is None or (shares := context.number(context.weights[axis])) is None:
        return
    (title, sizes), order = model.sizes, _order(model, places, len(model.sizes[1]))
    own, shares = sizes / (np.nansum(sizes) or 1), shares.ravel()[order]
    for row in np.flatnonzero(abs(own - shares) > _SIZE_TOLERANCE * shares)[:1]:
        refuse(
            ValueError(
                f"By the column {title!r} of {model.name}, {places.levels[order[row]]} has {own[row]:.2%} of the "
                f"people, but in the sim, whose sizes it uses, {shares[row]:.2%}. Give the same sizes to "
                f"stratify=dict({places.name}=...), or leave the column out with {option(f'drop=[{title!r}]')}."
            )
        )


def _coupling_of(compiler: Compiler, mobility: Mobility) -> tuple[Coupling, Node]:
    """The matrix, and the factor on it in each group."""
    compiler = compiler.at("", "matrix", mobility.name)
    context, (axis, places) = compiler.context, _place_axis(compiler.context, mobility.name)
    factor = compiler.at("", "away").share() * compiler.at("", "who").who()
    given = compiler.at("", "share") if isinstance(mobility, gravity) else compiler
    assert given.expr is not None
    if time_power(given.expr) > 0 or (time_power(given.expr) and mobility.kind == "commute"):
        raise ValueError(f"The {given.slot} has the wrong unit: it is a share for commuting, and a rate for migration.")
    if isinstance(mobility, gravity):
        coupling, factor = _gravity(compiler, mobility, axis, places), factor * given.given()
    else:
        matrix = compiler.array(given.expr)
        context.require(matrix, f"The matrix of {mobility.name} holds {{}}. Its entries must be zero or more.")
        coupling = _laid_out(mobility, axis, places, matrix)
        if mobility.is_people:
            each = ONE.share_of(context.total_pop * context.weights[axis])
            coupling = replace(coupling, weights=coupling.weights * coupling.by_origin(each))
    factor = modified(compiler, mobility, factor)
    context.require_not_negative(factor, given.slot)
    if mobility.kind == "commute" and not isinstance(mobility, gravity):
        problem = (
            f"By {mobility.name}, {{}} times the people of one place commute from it. A row can add to at most all."
            + " Its entries are shares; for numbers of commuters, give people=True." * (not mobility.is_people)
        )
        context.require(coupling.row_sums(context), problem, high=1 + SHARE_TOLERANCE)
    return coupling, factor


@dataclass(frozen=True)
class Commuting:
    """Where people make their contacts. It is false if everyone stays at home.

    Attributes:
        trips: Each matrix of commuting, and the factor on it in each group.
        at_home: The share of each group's contacts that are in its own place.
    """

    trips: tuple[tuple[Coupling, Node], ...]
    at_home: Node

    def __bool__(self) -> bool:
        return bool(self.trips)

    def present(self, counts: Node, pooled: list[int]) -> Node:
        """Of these residents, those who are met in each place, visitors included, added up over the `pooled` axes."""
        visitors = (coupling.transposed.times((counts * away).sum(pooled)) for coupling, away in self.trips)
        return (counts * self.at_home).sum(pooled) + total(visitors)

    def averaged(self, values: Node) -> Node:
        """For each group's residents, the mean of a value by place over where they make their contacts."""
        return self.at_home * values + total(away * coupling.times(values) for coupling, away in self.trips)


NO_COMMUTING = Commuting((), ONE)


def commuting_of(compiler: Compiler, mixed: set[int], has_partners: bool) -> Commuting:
    """The sim's commuting, given the axes that its contact matrices mix, and whether it has lasting ties."""
    context = compiler.context
    trips = tuple(_coupling_of(compiler, x) for x in context.scenario.commutes)
    if not trips:
        return NO_COMMUTING
    away = total(coupling.row_sums(context) * factor for coupling, factor in trips)
    problem = "Commuters make {} times their contacts away from home. They can make at most all of them there."
    context.require(away, problem, high=1 + SHARE_TOLERANCE)
    if mixed.intersection(context.groups.places):
        raise ValueError(
            "A contact matrix over places and commuting would both say who meets whom between them. Keep one."
        )
    if has_partners:
        raise CapabilityError("Lasting ties are within a place, so they cannot be used with commuting.")
    return Commuting(trips, ONE - away)


def refuse_unlike_places(compiler: Compiler, axes: tuple[int, ...], label: str) -> None:
    """People meet within their place, and one matrix is balanced in all only if their groups are in like shares."""
    context, groups = compiler.context, compiler.context.groups
    if not set(groups.places) - set(axes) or context.association(compiler.disease_index) is ONE:
        return
    others = (x for x in range(groups.rank) if x not in (*axes, *groups.places))
    if (cells := context.number(context.sizes(compiler.disease_index).sum(others))) is None:
        return
    in_place, overall = cells.sum(axes, keepdims=True), cells.sum(tuple(groups.places), keepdims=True)
    if (abs(cells - in_place * overall / (cells.sum() or 1)) > _ALIKE * in_place).any():
        names = [groups.dimensions[axis].name for axis in axes]
        refuse(
            CapabilityError(
                f"{label} has reciprocal=True, but the places differ in their shares by {' and '.join(names)}, so no "
                "one matrix is balanced in them all. Leave out reciprocal= to use it as it is in every place, or "
                f"give a matrix with dims={[groups.dimensions[groups.places[0]].name, *names]}."
            )
        )


def refuse_infectors(context: Context, hazard: Node, routes: Sequence[ContactRoute]) -> None:
    """With commuting, agents are infected by a hazard for each group, which is no one agent's doing."""
    if is_personal(hazard) or context.scenario.analyzers or any(each.kind != "pool" for each in routes):
        raise CapabilityError(
            "With commuting, agents are infected by their group's hazard, with no infector. That leaves out a "
            "network of ties, the infection log and any value of an agent's own. Use kind='migrate', or "
            "ss.contacts(place=matrix)."
        )


def add_migration(flows: FlowCollector) -> None:
    for each in (each for each in flows.context.scenario.flows_between_places if each.kind == "migrate"):
        diseases, make = range(len(flows.context.groups.axes)), functools.partial(_migration, each)
        flows.add_common(Slot(each.name, "", "matrix"), diseases, make, ("", each.name))


def _migration(mobility: Mobility, compiler: Compiler) -> Flow:
    context, (coupling, factor) = compiler.context, _coupling_of(compiler, mobility)
    size = len(context.groups.dimensions[coupling.axis])
    shares, targets = coupling.weights, np.broadcast_to(np.arange(size), (size, size))
    if coupling.links is not None:
        origins, destinations = coupling.links.arrays
        order, counts = np.argsort(origins, kind="stable"), np.bincount(origins, minlength=size)
        require_memory(
            10 * size * counts.max(), f"{mobility.name}, with {counts.max():,} links from one place,", "Use fewer"
        )
        is_used, entries = (
            np.arange(max(counts.max(), 1)) < counts[:, None],
            np.zeros((size, max(counts.max(), 1)), int),
        )
        entries[is_used] = order
        shares, targets = operation("gather", shares, static(entries)) * static(1.0 * is_used), destinations[entries]
    arriving = coupling.transposed
    spread = Migration(
        coupling.axis, factor, arriving.weights, arriving.links, static(targets), shares.share_of(shares.sum([1]))
    )
    return Flow(
        compiler.disease_index,
        EVERYONE,
        EVERYONE,
        factor * coupling.row_sums(context),
        name=f".{mobility.name}",
        spread=spread,
    )


def add_registers(flows: FlowCollector) -> tuple[MovementRecords, ...]:
    """Each register's moves, with a flow in each disease that keeps counts of its own."""
    context, groups, found = flows.context, flows.context.groups, []
    for each in context.scenario.registers:
        movers = _movers_of(context, each)
        moves, diseases = _moves_of(context, each, movers and movers.kinds), groups.acting(range(len(groups.axes)))
        if movers and movers.disease_index is not None and context.scenario.as_agents:
            diseases = [movers.disease_index]
        diseases = [groups.host if groups.host is not None and x in groups.needs.joint else x for x in diseases]
        flows.declare(("", each.name), diseases[0])
        for disease_index in diseases:
            flow = Flow(disease_index, EVERYONE, EVERYONE, ONE, name=f".{each.name}", timing="pulse")
            index = flows.add(flow, [("", each.name)] * (disease_index == diseases[0]))
            found.append(
                MovementRecords(index, groups.places[0], moves, movers and movers.takes(context, disease_index))
            )
    return tuple(found)


def _moves_of(context: Context, moves: register, kinds: Int[np.ndarray, "rows"] | None) -> Node:
    """For the step in hand, a row for each move in order: from, to, how many, and any kind. Spare rows move nobody."""
    timeline, table, (axis, places) = context.timeline, moves.table, _place_axis(context, moves.name)
    origins, destinations = (_places_in(table, column, places) for column in moves.ends)
    times = moves.times
    if isinstance(times, np.ndarray) and moves.time_name == "year" and timeline.origin:
        times = list(map(date_of_year, times))
    if isinstance(times, np.ndarray) and moves.time_name in DAYS_IN:
        times = times * (DAYS_IN[moves.time_name] / DAYS_IN[timeline.unit])
    else:
        times = timeline.times_of(times, table.name)
    times = np.asarray(times)[moves.time_codes]
    remedy = "Add the moves that are expected; or, if none are, a later row that moves nobody, with n of 0."
    context.remarks.events.append(Events(f"dates of {moves.name}", (*np.unique(times).tolist(),), remedy))
    steps = np.floor((times - timeline.start) / timeline.dt + ON_POINT)
    if context.inner.is_allowed:
        context.inner.lands_on(np.unique(times))
        steps = np.where(steps < 0, steps, nearest_points(timeline, times))
    is_inside = (steps >= 0) & (steps < timeline.steps)
    if not is_inside.any():
        span = f"{timeline.label(timeline.start)} up to {timeline.label(timeline.stop)}"
        raise ValueError(f"No move of {moves.name} is dated within the run, which is from {span}.")
    if not is_inside.all():
        context.remarks.caution(f"{(~is_inside).sum():,} moves of {moves.name} are dated outside the run, and left out")
    rows = np.flatnonzero(is_inside & (origins != destinations))
    rows = rows[np.argsort(times[rows], kind="stable")]
    listed = np.stack([origins, destinations, moves.numbers, *([] if kinds is None else [kinds])], 1)[rows]
    _refuse_overdrawing(context, moves, axis, listed, rows)
    counts = np.bincount(steps[rows].astype(int), minlength=timeline.steps)
    require_memory(
        12 * timeline.steps * counts.max(), f"{moves.name}, with {counts.max():,} moves in a step,", "Use a smaller dt"
    )
    by_step = np.zeros((timeline.steps, max(counts.max(), 1), listed.shape[1]))
    by_step[np.arange(by_step.shape[1]) < counts[:, None]] = listed
    return take(context.constant(by_step, moves), step_index(timeline))


def _refuse_overdrawing(
    context: Context,
    moves: register,
    axis: int,
    listed: Shaped[np.ndarray, "moves fields"],
    rows: Int[np.ndarray, "moves"],
) -> None:
    """Where nothing else changes the sizes of places, the row at fault is known before the run."""
    known = context.number(context.total_pop * context.weights[axis])
    if (
        known is None
        or context.survey.has_turnover
        or sum(isinstance(x, register) for x in context.scenario.mobility) > 1
    ):
        return
    # Each move is a loss and then a gain. These are put in order of place, and added up within each.
    ends, changes = listed[:, :2].astype(int).ravel(), (listed[:, 2:3] * [-1, 1]).ravel()
    order = np.argsort(ends, kind="stable")
    totals, left = np.append(0, np.cumsum(changes[order])), np.empty(len(ends))
    left[order] = known.ravel()[ends[order]] + (totals[1:] - totals[np.searchsorted(ends[order], ends[order])])
    for move in np.flatnonzero(left[::2] < -1e-6)[:1]:
        number, place = int(listed[move, 2]), context.groups.dimensions[axis].levels[ends[2 * move]]
        raise ValueError(
            f"{moves.table.name}, row {moves.table.lines[rows[move]]}: {moves.name} moves {number:,} from {place}, "
            f"which then holds only {left[2 * move] + number:,.6g}."
        )


class Movers(NamedTuple):
    """The kinds of people that a register names.

    Attributes:
        kinds: Each row's kind.
        disease_index: The disease whose states are named, if any is.
        states: Each kind's state in that disease, or -1 for any.
        groups: Which groups each kind is in, with one place.
    """

    kinds: Int[np.ndarray, "rows"]
    disease_index: int | None
    states: Int[np.ndarray, "kinds"]
    groups: Bool[np.ndarray, "kinds *groups"]

    def takes(self, context: Context, disease_index: int) -> Node:
        """Who is of each kind, by the states and the groups of one disease."""
        groups, states = context.groups, self.states.reshape((-1,) + (1,) * self.groups.ndim)
        count = len(context.scenario.diseases[disease_index].states)
        if self.disease_index in (None, disease_index):
            own = np.arange(count).reshape((-1,) + (1,) * groups.rank)
        else:
            axis = groups.mirror_axis(self.disease_index or 0, disease_index)
            own = np.arange(len(groups.dimensions[axis])).reshape(groups.shape([axis]))
        takes = ((states == own) | (states < 0)) & self.groups[:, None]
        return static(np.broadcast_to(takes, (len(takes), count, *takes.shape[2:])))


def _movers_of(context: Context, moves: register) -> Movers | None:
    """None if every row takes anyone. An empty cell does so too."""
    table, groups = moves.table, context.groups
    # Strains and the other dimensions that lowering adds are not everyone's to have.
    names = {
        folded(groups.dimensions[axis].name): axis
        for axis in groups.shared
        if axis >= len(groups.added) and axis not in (*groups.places, *groups.tied)
    }
    titles = {column: folded(table.header[column]) for column in moves.others}
    found = {column: names.get(title, names.get(standard_title(title) or "")) for column, title in titles.items()}
    axes = {column: axis for column, axis in found.items() if axis is not None}
    of_states = [column for column, title in titles.items() if title in _STATES and column not in axes][:1]
    refuse_columns(
        table,
        [column for column in moves.others if column not in (*axes, *of_states)],
        f"beside its time, its places and n, a row of {moves.name} can name only a state"
        + "".join(f" or a level of {name}" for name in names),
    )
    if not axes and not of_states:
        return None
    firsts, kinds = numbered(*(table.columns[column].codes for column in (*axes, *of_states)))
    table, shape = table.with_rows(firsts), groups.shape(list(axes.values()))
    require_memory(len(table) * float(np.prod(shape)), f"{moves.name}, with {len(table):,} kinds of row,", "Use fewer")
    is_in = np.ones((len(table), *shape), bool)
    for column, axis in axes.items():
        is_in &= _levels(context, table, column, axis).reshape((len(table), *groups.shape([axis])))
    disease_index, states = _states(context, table, of_states[0]) if of_states else (None, np.full(len(table), -1))
    return Movers(kinds, disease_index, states, is_in)


def _levels(context: Context, table: Table, column: int, axis: int) -> Bool[np.ndarray, "rows levels"]:
    """For each row, the levels that it names."""
    cells, dimension = table.columns[column], context.groups.dimensions[axis]
    is_named, matching = np.zeros((len(cells.cells), len(dimension)), bool), dimension.matcher()
    for entry, label in enumerate(cells.labels):
        try:
            is_named[entry, matching(label) if label else slice(None)] = True
        except ValueError as error:
            raise ValueError(f"{table.where(int((cells.codes == entry).argmax()), column)}: {error}") from None
    return is_named[cells.codes]


def _states(context: Context, table: Table, column: int) -> tuple[int | None, Int[np.ndarray, "rows"]]:
    """The disease, and each row's state in it."""
    known = {
        f"{disease.name}.{state.name}": (disease_index, disease.states.index(state))
        for disease_index, disease in enumerate(context.scenario.diseases)
        for state in disease.people
    }
    owner, states = None, np.full(len(table), -1)
    for row, label in enumerate(table.labels(column)):
        if not label:
            continue
        found = [name for name in known if label in (name, name.rpartition(".")[2])]
        found = found or [name for name in known if folded(label) in map(folded, (name, name.rpartition(".")[2]))]
        where = table.where(row, column)
        if not found:
            leaving = option(f"drop=[{table.header[column]!r}]")
            raise ValueError(f"{where}: {unknown('state', label, known)} To move people in any state, give {leaving}.")
        if len(found) > 1:
            which = option(f"replace={{{label!r}: {found[0]!r}}}")
            raise ValueError(f"{where}: {label!r} could be {' or '.join(found)}. Say which, with {which}.")
        disease_index, states[row] = known[found[0]]
        if owner not in (None, disease_index):
            raise ValueError(
                f"{where}: {label!r} is of another disease than the states above it. Give each disease's rows as a "
                "register of their own, with where= and name=."
            )
        owner = disease_index
    return owner, states


def described(each: Mobility | register) -> str:
    if isinstance(each, register):
        return f"{each.name}: a register of {len(each.numbers):,} dated moves"
    links = "every pair of places" if each.pairs is None else f"{len(each.pairs.origins):,} links"
    return f"{each.name}: people {each.kind} over {links}{', by a gravity model' * isinstance(each, gravity)}"
