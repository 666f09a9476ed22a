"""From a solver's counts and counters to the arrays of each result."""

from typing import Any, NamedTuple

import jax.numpy as jnp

from ..arrays import Value, clipped_at_zero
from ..program.clock import at_times
from ..program.nodes import Known, tabulate
from ..program.program import Outcome, Program, counter_node, outcome_node
from .delays import delayed, no_pending


class Pending(NamedTuple):
    """An outcome's events still to be reported, those still to end, and how many are in it now."""

    arrivals: Value | None
    departures: Value | None
    present: Value | None


def nothing_pending(outcome: Outcome) -> Pending:
    return Pending(
        outcome.delay and no_pending(outcome.delay, len(outcome.moments) if outcome.stay else 1, outcome.shape),
        outcome.stay and no_pending(outcome.stay, 1, outcome.shape),
        outcome.stay and jnp.zeros(outcome.shape),
    )


def counted(
    program: Program, known: Known, totals: tuple[Value, ...], pending: Any
) -> tuple[Known, tuple[Pending, ...]]:
    """The columns of the counters and the outcomes over some steps, and what is pending after them."""
    dt = program.timeline.dt
    columns = {counter_node(i, node.shape): clipped_at_zero(totals[i]) for i, node in enumerate(program.counters)}
    after = []
    for index, (outcome, (arrivals, departures, present)) in enumerate(zip(program.outcomes, pending, strict=True)):
        flow = jnp.stack([totals[counter] for counter in outcome.moments], 1)
        if outcome.delay:
            flow, arrivals = delayed(outcome.delay, known, dt, flow, arrivals)
        values = flow[:, 0]
        if outcome.stay:
            leaving, departures = delayed(outcome.stay, known, dt, flow, departures)
            values = present + jnp.cumsum(values - leaving[:, 0], 0)
            present = values[-1]
        columns[outcome_node(index, outcome.shape)] = clipped_at_zero(values)
        after.append(Pending(arrivals, departures, present))
    return columns, tuple(after)


def read_out(program: Program, known: Known, times: Value, columns: Known) -> dict[str, Any]:
    """Each result's (parts, factors). A value that multiplies a flow is taken at the middle of the step."""
    arrays = {}
    for is_flow in (False, True):
        readouts = [readout for readout in program.readouts if (readout.kind == "flow") == is_flow]
        clock = at_times(program, known, times - program.timeline.dt / 2 * is_flow)
        nodes = [(readout.parts, readout.factors) for readout in readouts]
        values = tabulate(nodes, known, columns | clock)
        for readout, (parts, factors) in zip(readouts, values, strict=True):
            shape = (len(times), *(len(program.dimensions[axis]) for axis in readout.axes))
            arrays[readout.full_name] = (tuple(part.reshape(shape) for part in parts), factors)
    return arrays
