"""From a solver's counts and counters to the arrays of each result."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax

from ..arrays import Value, clipped_at_zero
from ..program.clock import at_times
from ..program.leaves import counter_node, outcome_node
from ..program.nodes import Known, tabulate
from ..program.program import Outcome, Program
from .delays import delayed, delayed_exactly, error_of, no_pending

# Of a series' peak. The estimate of a delay's error is about twice the truth, which the ODE holds to 1e-4.
_TOLERANCE = 2e-4


class Pending(NamedTuple):
    """An outcome's events still to be reported, those still to end, how many are in it now, and its peak so far."""

    arrivals: Value | None
    departures: Value | None
    present: Value | None
    peak: Value | None


def nothing_pending(outcome: Outcome) -> Pending:
    return Pending(
        outcome.delay and no_pending(outcome.delay, len(outcome.moments) if outcome.stay else 1, outcome.shape),
        outcome.stay and no_pending(outcome.stay, 1, outcome.shape),
        outcome.stay and jnp.zeros(outcome.shape),
        (outcome.delay or outcome.stay) and jnp.zeros(()),
    )


def counted(
    program: Program, known: Known, totals: tuple[Value, ...], lateness: Mapping[int, Value] | None, pending: Any
) -> tuple[Known, tuple[Pending, ...], Value]:
    """The columns of the counters and the outcomes over some steps, and what is pending after them.

    Also whether some flow changed too fast within a step for its delay to be applied within the ODE's tolerance.
    """
    dt, lateness, is_coarse = program.timeline.dt, lateness or {}, jnp.array(False)
    columns = {counter_node(i, node.shape): clipped_at_zero(totals[i]) for i, node in enumerate(program.counters)}
    after = []
    for index, (outcome, before) in enumerate(zip(program.outcomes, pending, strict=True)):
        flow, errors = jnp.stack([totals[counter] for counter in outcome.moments], 1), []
        arrivals, departures, present, peak = before
        if outcome.delay and index in lateness:
            total = totals[outcome.moments[0]]
            flow, arrivals = delayed_exactly(outcome.delay, known, dt, total, lateness[index], arrivals)
        elif outcome.delay:
            errors.append(error_of(outcome.delay, known, dt, flow))
            flow, arrivals = delayed(outcome.delay, known, dt, flow, arrivals)
        values = flow[:, 0]
        if outcome.stay:
            errors.append(error_of(outcome.stay, known, dt, flow))
            leaving, departures = delayed(outcome.stay, known, dt, flow, departures)
            values = present + jnp.cumsum(values - leaving[:, 0], 0)
            present = values[-1]
        if errors:
            seen = values if arrivals is None else jnp.concatenate([values, arrivals[:, 0]])
            peak = jnp.maximum(peak, lax.stop_gradient(seen).reshape(len(seen), -1).sum(1).max())
            is_coarse |= sum(errors) > _TOLERANCE * peak
        columns[outcome_node(index, outcome.shape)] = clipped_at_zero(values)
        after.append(Pending(arrivals, departures, present, peak))
    return columns, tuple(after), is_coarse


def read_out(program: Program, known: Known, times: Value, columns: Known) -> dict[str, Any]:
    """Each result's (parts, factors). A value that multiplies a flow is taken at the middle of the step."""
    arrays = {}
    for is_flow in (False, True):
        readouts = [readout for readout in program.readouts if (readout.kind == "flow") == is_flow]
        clock = at_times(program, known, times - program.timeline.declared.dt / 2 * is_flow)
        nodes = [(readout.parts, readout.factors) for readout in readouts]
        values = tabulate(nodes, known, columns | clock)
        for readout, (parts, factors) in zip(readouts, values, strict=True):
            shape = (len(times), *(len(program.dimensions[axis]) for axis in readout.axes))
            arrays[readout.full_name] = (tuple(part.reshape(shape) for part in parts), factors)
    return arrays
