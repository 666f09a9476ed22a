"""Compiling what each agent carries into columns, and noting the events that must keep them up."""

from dataclasses import replace

import numpy as np

from ...errors import CapabilityError
from ...model.bins import Bins
from ...model.conditions import Compared, Coordinate
from ...model.deliveries import Assignment
from ...model.dimensions import Dimension
from ...model.expressions import Expr
from ...model.histories import Mother, Since, TimeIn, Times, attr
from ...model.partnerships import Partnerships
from ...model.transitions import Event
from ...model.units import time_power
from ...program.agent_nodes import NEVER, NOT_A_NUMBER, NOW, at_least, column, equal, in_state, of_mother
from ...program.agent_plan import ColumnUpdate
from ...program.nodes import ONE, ZERO, Node, operation, piece, static, total, walk
from ...program.notes import SeriesInTime
from ..context import Context
from ..population.starting_ages import starting_age
from ..survey.added_dimensions import owners_of
from .base_compiler import BaseCompiler

_AS_STAGES = "write it with Erlang stages, ss.constant or min_stay="


def compile_personal(compiler: BaseCompiler, expr: Expr) -> Node | None:
    context, slot = compiler.context, compiler.slot
    match expr:
        case TimeIn():
            context.require_agents(f"clock: {slot}", f"the {slot} reads the time in a state", _AS_STAGES)
            return _time_in(compiler, expr)
        case Since() | Times():
            text = f"the {slot} reads how often or how long ago an event happened"
            context.require_agents(f"history: {slot}", text, "ask whether it did, with .ever")
            return _history(context, expr)
        case attr():
            return attribute(compiler, expr)
        case Mother(value):
            context.require_agents(f"mother: {slot}", f"the {slot} reads each person's mother", "leave out ss.mother")
            if value.holds(Mother):
                raise CapabilityError(f"The {slot} reads a mother's mother. Pass the value down in an ss.attr.")
            context.carried.has_mothers = True
            return of_mother(replace(compiler, standing=None, strain=None, reads_agents=True).value(value))
        case Bins():
            return _binned(compiler, expr)
    return None


def compared(compiler: BaseCompiler, condition: Compared) -> Node:
    """An age is in years, so a duration that it is compared with is too."""
    sides = (condition.left, condition.right)
    has_age = any(isinstance(part, Coordinate) and part.dimension == "age" for part in condition.walk())
    in_years = static(1 / compiler.context.timeline.year)
    a, b = (compiler.value(x) * (in_years if has_age and time_power(x) > 0 else ONE) for x in sides)
    return compare(condition.symbol, a, b)


def compare(symbol: str, a: Node, b: Node) -> Node:
    if symbol in ("==", "!="):
        return equal(a, b) if symbol == "==" else ONE - equal(a, b)
    reached = at_least(a, b) if symbol in (">=", "<") else at_least(b, a)
    return reached if symbol.endswith("=") else ONE - reached


def entry_time(context: Context, disease_index: int) -> Node:
    disease = context.scenario.diseases[disease_index]
    entered = column(f"{disease.name} entered", NOW)
    for state in disease.people:
        context.carried.on_entry[disease_index, disease.states.index(state), entered] = ColumnUpdate(entered, NOW, "")
    return entered


def dwell_lengths(context: Context, disease_index: int) -> Node:
    """In steps, each agent's present dwell time."""
    return column(f"{context.scenario.diseases[disease_index].name} dwell", ONE)


def _time_in(compiler: BaseCompiler, clock: TimeIn) -> Node:
    context, slot = compiler.context, compiler.slot
    diseases = {context.disease_index_of(state, compiler.disease_index, slot, clock.owner) for state in clock.members}
    if len(diseases) > 1 or not all(state.people for state in clock.members):
        raise ValueError(f"The {slot} has a clock, which must be of states of people in one disease.")
    disease = context.scenario.diseases[disease_index := diseases.pop()]
    states = frozenset(map(disease.states.index, clock.members))
    is_inside = in_state(disease_index, states)
    if clock.kind == "set":
        entered = column(f"{disease.name} entered {sorted(states)}", NOW)
        for state in states:
            context.carried.on_entry[disease_index, state, entered] = ColumnUpdate(
                entered, operation("where", is_inside, entered, NOW), ""
            )
    else:
        entered = entry_time(context, disease_index)
    steps = operation("maximum", NOW - entered, ZERO)
    if clock.kind != "progress":
        return is_inside * steps * static(context.timeline.dt)
    context.carried.progressing.update((disease_index, state) for state in states)
    length = operation("maximum", dwell_lengths(context, disease_index), static(1e-12))
    return is_inside * operation("minimum", operation("divide", steps, length), ONE)


def history_column(context: Context, event: Event, kind: str) -> Node:
    """`kind` is 'times', or the 'last' or 'first' time."""
    if (event, kind) not in context.carried.histories:
        name, diseases = owners_of(context.scenario, context.groups.deliveries, event)
        kept = column(
            f"{context.scenario.diseases[diseases[0]].family} {name} {kind}", ZERO if kind == "times" else NEVER
        )
        first = operation("where", at_least(NEVER, kept), NOW, kept)
        context.carried.histories[event, kind] = ColumnUpdate(
            kept, {"times": kept + ONE, "last": NOW, "first": first}[kind], ""
        )
    return context.carried.histories[event, kind].column


def _history(context: Context, expr: Since | Times) -> Node:
    if isinstance(expr, Times):
        return total(history_column(context, event, "times") for event in expr.event.parts)
    since, *others = (NOW - history_column(context, x, "first" if expr.is_first else "last") for x in expr.event.parts)
    for other in others:
        latest = operation("minimum", since, other)
        earliest = operation("where", at_least(since + other, ZERO - NEVER), latest, operation("maximum", since, other))
        since = earliest if expr.is_first else latest
    return operation("maximum", since, ZERO) * static(context.timeline.dt)


def attribute(compiler: BaseCompiler, expr: attr) -> Node:
    """Under a compartmental solver, one that never changes is its start, with any distribution at its mean."""
    context, scenario = compiler.context, compiler.context.scenario
    if expr not in context.survey.attributes:
        raise ValueError(f"The {compiler.slot} reads an ss.attr that is not in the sim. Make it a member of a disease.")
    slot = context.survey.attributes[expr]
    if any(isinstance(x.product, Assignment) and x.product.target is expr for x in scenario.deliveries):
        context.require_agents(f"attribute: {slot.owner}", f"each person has their own {slot.owner}", "stratify by it")
    if expr not in context.carried.attributes:
        own = type(compiler)(
            context, scenario.disease_index_of(slot.module), slot, is_modified=False, reads_agents=True
        )
        start = own.value(context.slots[slot])
        supplied = {each.node for each in context.host_callbacks}
        reads = (x for x in walk([start], lambda x: x.op not in ("own", "mother")))
        if any(node.op == "in_state" or node in supplied for node in reads):
            raise CapabilityError(
                f"{slot.owner} is set before an agent has a state, and in native code, so it cannot begin from a state "
                "or a function of uids. Set it with ss.update, or keep it in a module, with define_states()."
            )
        if not scenario.as_agents and start.varies:
            context.require_agents(
                f"attribute: {slot.owner}", f"each person has their own {slot.owner}", "stratify by it"
            )
        context.carried.attributes[expr] = column(f"attribute {slot}", start) if scenario.as_agents else start
    return context.carried.attributes[expr]


def _age_dimension(context: Context) -> tuple[int, Dimension] | None:
    return next(((axis, x) for axis, x in enumerate(context.groups.dimensions) if x.is_age), None)


def has_ages(context: Context) -> bool:
    return context.scenario.people is not None or _age_dimension(context) is not None


def exact_age(context: Context) -> Node:
    """In years. With age groups and no aging, it stands still."""
    per_step, is_rising = (
        context.timeline.dt / context.timeline.year,
        context.scenario.aging or not _age_dimension(context),
    )
    if context.carried.age is None:
        start = starting_age(context)
        context.carried.age = column("born", NOW - start * static(1 / per_step)) if is_rising else column("age", start)
    return (
        operation("maximum", NOW - context.carried.age, ZERO) * static(per_step) if is_rising else context.carried.age
    )


def partners_column(network: str) -> Node:
    return column(f"{network} partners", ZERO)


def own_property(compiler: BaseCompiler, name: str) -> Node | None:
    """A property of `ss.person` that is not a dimension."""
    context, slot = compiler.context, compiler.slot
    networks = [x.name for x in context.scenario.networks if isinstance(x, Partnerships)]
    if name == "age" or (name == "n_partners" and networks):
        instead = f"stratify by it, with sim.stratify({name}=[...])"
        context.require_agents(f"value: {slot}", f"the {slot} reads each person's {name}", instead)
        return exact_age(context) if name == "age" else total(map(partners_column, networks))
    found = [each for each, own in context.survey.attributes.items() if own.owner == name]
    if len(found) > 1:
        raise ValueError(f"The {slot} reads person.{name}, but several attributes have that name. Give the ss.attr.")
    return attribute(compiler, found[0]) if found else None


def _bin_of(compiler: BaseCompiler, name: str, labels: tuple) -> Node:
    """Which of a table's rows along one property applies. Below the first, it is NaN."""
    context, groups, slot, timeline = (
        compiler.context,
        compiler.context.groups,
        compiler.slot,
        compiler.context.timeline,
    )
    if name == "year":
        times = (np.array(labels) - timeline.year_at_zero) * timeline.year
        if (
            times[0] > timeline.stop
            or times[-1] < timeline.start - 100 * timeline.year
            or (timeline.origin is None and timeline.unit != "year")
        ):
            raise ValueError(
                f"The {slot} is a table by year, from {labels[0]:g}. Give the sim a date or a year as its start=."
            )
        if times[0] > timeline.given_start + timeline.dt:
            context.remarks.caution(
                f"the table in the {slot} starts in {labels[0]:g}; its first values are held before"
            )
        context.remarks.series.append(SeriesInTime(f"the table by year in the {slot}", (*times,), True))
        return piece(static(times[1:]))
    known = [*(x.name for x in groups.dimensions), *(x.owner for x in context.survey.attributes.values())]
    name = next((each for each in known if each.casefold() == name), name)
    dimension = next((x for x in groups.dimensions if x.name == name), None)
    if dimension is not None and not (dimension.is_numeric and isinstance(labels[0], float)):
        rows = {level: row for row, label in enumerate(labels) for level in dimension.matching(label)}
        for level in (x for i, x in enumerate(dimension.levels) if i not in rows):
            raise ValueError(f"The table in the {slot} has no row for {name} {level!r}.")
        return groups.along(groups.axis(name), (rows[level] for level in range(len(dimension))))
    if not isinstance(labels[0], float):
        groups.axis(name)
    youngest = min(dimension.levels) if dimension else 0.0 if name == "age" else np.inf
    if labels[0] > youngest:
        raise ValueError(f"The table in the {slot} starts at {name} {labels[0]:g}. Add a row for {youngest:g}.")
    if dimension is not None and not any(map(dimension.is_split_at, labels)):
        return groups.along(groups.axis(name), np.searchsorted(labels, dimension.levels, "right") - 1)
    if dimension is not None:
        text = f"the table in the {slot} has bins that split the model's {name} groups"
        context.require_agents(f"table: {slot}", text, "give the values by the model's groups, with ss.by(age=[...])")
    value = exact_age(context) if dimension else compiler.value(Coordinate(name))
    row = operation("bin", value, static(np.array(labels))) - ONE
    return row if name == "age" else operation("where", row + ONE, row, NOT_A_NUMBER)


def _binned(compiler: BaseCompiler, table: Bins) -> Node:
    index, ages = ZERO, _age_dimension(compiler.context)
    if table.end is not None and (ages is None or max(ages[1].levels) >= table.end):
        raise ValueError(
            f"The table in the {compiler.slot} has no row for ages from {table.end:g}. Add one, or leave its last "
            "band open, as in 65+."
        )
    for name, labels in table.keys:
        index = (index if index is ZERO else index * static(float(len(labels)))) + _bin_of(compiler, name, labels)
    values = compiler.array(table.values)
    return operation("look_up", index, values.reshape((int(np.prod(values.shape)),)))
