"""A lowered model in words, for `sim.describe()`."""

import math
from collections.abc import Iterator

import numpy as np

from ..arrays import known_value
from ..model.parameters import Par
from ..model.transitions import Transition
from .lowering import Lowered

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
    for dimension in program.dimensions:
        levels = ", ".join(map(str, dimension.levels[:20])) + (", ..." if len(dimension) > 20 else "")
        aging = ", with aging" if scenario.aging and dimension.is_age else ""
        yield "dimensions", f"{dimension.name}: {len(dimension)} levels ({levels}){aging}"
    for network in scenario.networks:
        yield "mixing", f"{network.name} ({type(network).__name__})"
    if not scenario.networks:
        yield "mixing", f"homogeneous, one contact per {timeline.unit}"
    for event in scenario.demography:
        yield "demography", f"{event.name} ({type(event).__name__})"
    for index in range(len(program.courses)):
        yield from ((scenario.diseases[index].name, line) for line in _disease(lowered, index))
    yield from (("parameters", _parameter(name, par)) for name, par in lowered.parameters.items())


def _disease(lowered: Lowered, index: int) -> Iterator[str]:
    disease, course = lowered.scenario.diseases[index], lowered.program.courses[index]
    infected = ", ".join(course.states[state] for state in sorted(course.infected)) or "none"
    size = f"{course.compartments} compartments in each of {math.prod(course.shape)} groups"
    size = f"{plan.agents:,} agents" if (plan := lowered.program.agents) else size
    yield f"states {', '.join(course.states)} (infected: {infected}); {size.replace(' in each of 1 groups', '')}"
    for name, event in disease.events.items():
        if not isinstance(event, Transition):
            yield f"{name}: {type(event).__name__}"
            continue
        how = "by infection" if name in lowered.infections[index].transitions else "at a rate"
        if event.dur is not None and lowered.scenario.as_agents:
            how = "after a dwell time that each agent draws"
        elif stages := lowered.stages.get((disease.name, name)):
            how = "after an exponential dwell time" if stages == 1 else f"after a dwell time of {stages} Erlang stages"
        branch = ", a branch chosen on entry" if event.branch is not None else ""
        yield f"{name}: {event.source} -> {' or '.join(map(str, event.dests))}, {how}{branch}"
    for readout in lowered.program.readouts:
        if readout.module == disease.name and readout.name in (*disease.outcomes, *disease.values):
            yield f"{readout.name}: {'an outcome' if readout.name in disease.outcomes else 'a derived result'}"


def _parameter(name: str, par: Par) -> str:
    value = known_value(par.value)
    if value is None or value.size > 8 or value.ndim > 1:
        text = f"an array of shape {np.shape(par.value)}" if np.shape(par.value) else "a traced value"
    else:
        text = f"[{', '.join(f'{x:g}' for x in value)}]" if value.ndim else f"{value.item():g}"
    fitting = [] if par.bounds is None else [f"bounds [{np.min(par.bounds[0]):g}, {np.max(par.bounds[1]):g}]"]
    fitting += [] if par.prior is None else [f"{par.prior.family.name} prior"]
    return f"{name} = {text}{f' {par.unit}' if par.unit else ''}" + (
        f" (fitted: {', '.join(fitting)})" if fitting else ""
    )
