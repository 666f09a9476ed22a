"""A lowered model in words, for `sim.describe()`."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...backend.arrays import is_traced, known_value
from ...model.conditions import Personal
from ...model.deliveries import seed, update
from ...model.disease import Reference
from ...model.expressions import Apply, Expr, Number
from ...model.modifiers import modify
from ...model.parameters import Innovations, Par
from ...model.products import as_moves
from ...model.reporting_delays import reporting_delays
from ...model.schedules import EVERY_STEP, On, Schedule, Trigger, When
from ...model.transitions import Transition
from ...model.units import Quantity
from ...program.notes import Plan
from ..dwell_times.erlang_stages import MIXED
from ..expressions.compiler import Compiled
from ..features import places
from ..features.strains import strain_survey
from ..pipeline import Lowered
from ..population.group_sizes import Binned
from ..survey.sim_groups import declared_splits
from ..user_functions.jaxpr_nodes import TracedCall

Row = tuple[str, str]


def layout(rows: list[Row]) -> str:
    """Rows in two columns. A label is shown once for a run of rows."""
    width = max(12, *(len(label) for label, _ in rows))
    labels = ["" if i and rows[i - 1][0] == label else label for i, (label, _) in enumerate(rows)]
    return "\n".join(f"{label:<{width}} {text}" for label, (_, text) in zip(labels, rows, strict=True))


def describe_model(lowered: Lowered) -> Iterator[Row]:
    program, scenario, timeline = lowered.program, lowered.scenario, lowered.program.timeline
    span = f"{timeline.label(timeline.start)} to {timeline.label(timeline.stop)}"
    yield "time", f"{span}, in {timeline.steps} steps; dt = {timeline.dt:g}, unit = {timeline.unit}"
    if (inner := program.stepped.timeline.inner) > 1:
        yield "time", f"each is taken as {inner} inner steps, which its delays, dates or rates need"
    if burn_in := program.stepped.timeline.declared.unrecorded:
        yield "time", f"after a burn-in of {burn_in} steps, which is not recorded"
    if scenario.until is not None:
        yield "time", "or until the count in until= is reached"
    if scenario.branching:
        yield "population", "a branching process: infection takes nobody from the uninfected"
    yield from (("dimensions", line) for line in _dimensions(lowered))
    for network in scenario.networks:
        yield "mixing", f"{network.name} ({type(network).__name__})"
        yield from (("mixing", f"  {line}") for name, line in lowered.remarks.of_routes if name == network.name)
    if not scenario.networks:
        yield "mixing", f"homogeneous, one contact per {timeline.unit}"
    yield from (("mobility", places.described(each)) for each in scenario.mobility)
    for event in scenario.demography:
        yield "demography", f"{event.name} ({type(event).__name__})"
    for index in range(len(program.diseases)):
        yield from ((scenario.diseases[index].name, line) for line in _disease(lowered, index))
    yield from (("interventions", f"{name}: {_intervention(each, lowered)}") for each, name in scenario.names.items())
    yield from (("parameters", _parameter(name, par)) for name, par in lowered.parameters.items())
    for slot in (slot for slot, expr in lowered.slots.items() if expr.holds((Apply, TracedCall, Compiled))):
        if not lowered.slots[slot].holds(Binned):
            is_supplied = any(each.slot == slot for each in lowered.host_callbacks)
            how = (
                "called from Python"
                if is_supplied
                else "evaluated for each agent"
                if lowered.slots[slot].holds(Personal) and scenario.as_agents
                else "evaluated on groups"
            )
            yield "functions", f"the {slot}, {how}"


def _dimensions(lowered: Lowered) -> Iterator[str]:
    scenario, program = lowered.scenario, lowered.program
    splits = {split.dimension.name: split for split in declared_splits(scenario)}
    shown = {axis for readout in program.readouts for axis in readout.axes}
    for dimension in (x for axis, x in enumerate(program.dimensions) if axis in shown):
        levels = ", ".join(map(str, dimension.levels[:20])) + (", ..." if len(dimension) > 20 else "")
        text, split = f"{dimension.name}: {len(dimension)} levels ({levels})", splits.get(dimension.name)
        text += f", with aging{' by cohorts' * scenario.cohorts}" if scenario.aging and dimension.is_age else ""
        text += f", only in {', '.join(map(str, split.states))}" if split and split.states else ""
        yield text + (", only for those in its who=" if split and split.who is not None else "")


def _when(when: When) -> str:
    if when is EVERY_STEP:
        return "in every step"
    if isinstance(when, Schedule):
        if when.at is not None:
            return f"at {', '.join(map(_time, when.at[:6]))}{', ...' * (len(when.at) > 6)}"
        words = zip(("every", "from", "up to"), (when.every, when.start, when.stop), strict=True)
        return " ".join(f"{word} {_time(time)}" for word, time in words if time is not None) or "throughout"
    if isinstance(when, On):
        return f"after {when.event!r}" + ", with a delay" * (when.delay is not None)
    return "throughout" if when is None else "while triggered" if isinstance(when, Trigger) else "while when= holds"


def _time(time: Any) -> str:
    if isinstance(time, Quantity):
        return f"{_time(time.value)} {time.unit}"
    known = known_value(time.value) if isinstance(time, Number | Par) else None
    return (
        f"{known:g}"
        if known is not None
        else "a traced time"
        if isinstance(time, Expr) or is_traced(time)
        else str(time)
    )


def _intervention(each: Any, lowered: Lowered) -> str:
    who = "" if each.who is None else ", for those in who="
    if isinstance(each, modify):
        events = {
            x: f"{disease.family}.{name}"
            for disease in lowered.scenario.diseases
            for name, x in disease.declared_events.items()
        }
        targets = [
            str(x) if isinstance(x, Reference | str) else lowered.names.get(x) or events.get(x) or x.name
            for x in each.targets
        ]
        verb = {"set": "sets", "add": "adds to", "multiply": "multiplies"}[each.change]
        routes = f" on {' and '.join(each.networks)}" if each.networks else ""
        return f"{verb} {', '.join(targets)}{routes} {_when(each.when)}{who}"
    if isinstance(each, seed):
        return f"infects people {_when(each.when)}{who}"
    if isinstance(each, update):
        target = each.product.target if each.is_of_count else lowered.survey.attributes[each.product.target].owner
        return f"sets {target} {'every step' if each.when is None else _when(each.when)}{who}"
    who += "" if each.traced is None else f", among the contacts in {' and '.join(each.traced) or 'every network'}"
    moves = ", ".join(f"{move.source} -> {move.destination}" for move in each.moves)
    what = (
        f"moves people ({moves or ', '.join(each.product)})"
        if isinstance(each.product, dict) or as_moves(each.product)
        else "reaches people"
        if each.product is None
        else f"gives a {type(each.product).__name__.lower()}"
    )
    return f"{what} {_when(each.when)}{who}{', up to a capacity' * bool(each.capacity)}"


def _timing(lowered: Lowered, index: int, name: str, transition: Transition) -> str:
    stages = lowered.stages.get((lowered.scenario.diseases[index].name, name))
    if transition.is_pulse:
        return f"all at once, {_when(transition.when)}"
    if transition.dur is None:
        return "by infection" if name in lowered.infections[index].transitions else "at a rate"
    if transition.is_instant:
        return "at once"
    if lowered.scenario.as_agents and getattr(transition.source, "people", True):
        return "after a dwell time that each agent draws"
    if stages == MIXED:
        return "after a dwell time that is a mixture of Erlang stages"
    if stages == 0:
        return "after a dwell time in whole steps, by a conveyor"
    return "after an exponential dwell time" if stages == 1 else f"after a dwell time of {stages} Erlang stages"


def _disease(lowered: Lowered, index: int) -> Iterator[str]:
    disease, program = lowered.scenario.diseases[index], lowered.program
    layout = next(
        (x for x in program.stepped.diseases if x.name == disease.name and not lowered.joint), program.diseases[index]
    )
    infected = ", ".join(layout.states[state] for state in sorted(layout.infected)) or "none"
    size = f"{layout.compartments} compartments in each of {math.prod(layout.shape)} groups"
    size = f"{plan.agents:,} agents" if (plan := program.agents) else size
    yield f"states {', '.join(layout.states)} (infected: {infected}); {size.replace(' in each of 1 groups', '')}"
    if layout.environmental:
        yield f"not people: {', '.join(layout.states[state] for state in sorted(layout.environmental))}"
    yield from strain_survey.described(disease)
    for name, event in disease.events.items():
        if not isinstance(event, Transition):
            yield f"{name}: {type(event).__name__}"
            continue
        extras = ", a branch chosen on entry" * (event.branch is not None and not event.is_pulse)
        extras += ", after a minimum stay" * (event.min_stay is not None)
        extras += "".join(f", changing {dimension}" for dimension in (*event.move, *event.increment))
        extras += f", {_when(event.when)}" if event.when is not None and not event.is_pulse else ""
        ends = f"{event.source} -> {' or '.join(map(str, event.dests))}"
        yield f"{name}: {ends}, {_timing(lowered, index, name, event)}{extras}"
    for readout in program.readouts:
        if readout.module == disease.name and readout.name in (*disease.outcomes, *disease.values):
            is_late = readout.full_name in reporting_delays([disease])
            what = "an outcome" if readout.name in disease.outcomes else "a derived result"
            yield f"{readout.name}: {what}{', whose recent data are incomplete' * is_late}"


def describe_plan(lowered: Lowered, plan: Plan, between_steps: list[str]) -> Iterator[Row]:
    """What runs where, after what agents spare the model from."""
    scenario, detail = lowered.scenario, plan.detail and f", {plan.detail}"
    yield from (("as compartments", text) for text in lowered.remarks.avoided)
    calls = ", which calls back to Python" if lowered.program.nodes("python") else ""
    if lowered.python_parts:
        yield "plan", f"stepped from Python, which calls {', '.join(lowered.python_parts)}"
        yield (
            "plan",
            f"everything declared runs {'as agents, in native' if scenario.as_agents else 'in compiled'} code{detail}",
        )
    elif between_steps:
        yield "plan", f"one compiled call{calls}, taken a step at a time for {', '.join(between_steps)}{detail}"
    else:
        yield "plan", plan.calls + detail + calls
    if lowered.joint:
        yield (
            "plan",
            f"{' and '.join(scenario.diseases[i].name for i in lowered.joint)} are tracked jointly, as one program",
        )
    if scenario.modifiers:
        yield (
            "plan",
            f"modifiers are part of the rates: {', '.join(scenario.names[each] for each in scenario.modifiers)}",
        )


def _parameter(name: str, par: Par) -> str:
    value = known_value(par.value)
    if value is None or value.size > 8 or value.ndim > 1:
        text = f"an array of shape {np.shape(par.value)}" if np.shape(par.value) else "a traced value"
    else:
        text = f"[{', '.join(f'{x:g}' for x in value)}]" if value.ndim else f"{value.item():g}"
    if isinstance(par, Innovations) and par.by:
        text += f", in time and by {' and '.join(par.by)}"
    fitting = [] if par.bounds is None else [f"bounds [{np.min(par.bounds[0]):g}, {np.max(par.bounds[1]):g}]"]
    fitting += [] if par.prior is None else [f"{par.prior.family.name} prior"]
    text += f" {par.unit}" if par.unit else ""
    text += f" (fitted: {', '.join(fitting)})" if fitting else ""
    return f"{name} = {text}" + (f"; {par.doc}" if par.doc else "")
