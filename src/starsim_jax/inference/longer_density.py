"""Choosing a fit's horizon, and making the density to it, where that is sure to be the same one."""

import warnings
from collections.abc import Callable

import numpy as np

from ..model.expressions import Number
from ..model.timeline import Timeline
from ..model.units import DAYS_IN, Quantity, Unit
from ..program.lengthening import begins_with, can_stand_still, only_goes_on
from ..solvers.between_steps.stepping import runs_as_recurrence
from ..solvers.model import Model
from .density import LogDensity
from .padding import can_go_on

# Horizons are this many weeks apart, or this many observations if those are rarer; and half as many in a short sim.
_PERIODS = 6
# From this many numbers on, the later steps would add more to a fit than its compiling takes.
_MOST_NUMBERS = 300


def horizon_after(timeline: Timeline, spacing: float = 0.0) -> Quantity:
    """The next of some evenly spaced times after the stop, as a duration. `spacing` is that of any observations."""
    period = max(round(max(DAYS_IN["week"] / DAYS_IN[timeline.unit], spacing) / timeline.dt), 1)
    apart = period * (_PERIODS if timeline.steps >= 2 * _PERIODS * period else _PERIODS // 2)
    return Quantity(Number((timeline.steps // apart + 1) * apart * timeline.dt), Unit("duration", timeline.unit))


def can_end_early(model: Model) -> bool:
    """Whether a run can be given a `last_step`."""
    return can_stand_still(model.program, runs_as_recurrence(model.solver, model.program.stepped))


def _horizon(density: LogDensity) -> Quantity:
    gaps = [np.diff(np.unique(each.aligned.observed.times)) for each in density.comparisons]
    spacing = min((float(np.median(each)) for each in gaps if len(each)), default=0.0)
    return horizon_after(density.model.program.timeline, spacing)


def longer_density(density: LogDensity, remade: Callable[[Quantity], LogDensity]) -> LogDensity | None:
    """`remade` gives the density for another stop. None if that would differ, or would not spare any compiling."""
    if not can_end_early(density.model) or not all(map(can_go_on, density.comparisons)):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            longer = remade(_horizon(density))
    # A series may end too soon, or a user's function may raise anything at a later time.
    except Exception:
        return None
    return longer if longer.space.size < _MOST_NUMBERS and _is_same(longer, density) else None


def _is_same(longer: LogDensity, own: LogDensity) -> bool:
    def layout(density: LogDensity) -> object:
        names = [[each.name for each in part] for part in (density.space.unknowns, density.spreads.groups)]
        cells = [(each.readout.full_name, len(each.aligned.rows)) for each in density.comparisons]
        return density.model.solver, list(density.space.declared), names, cells

    results = [each.readout.full_name for each in own.comparisons]
    if layout(longer) != layout(own) or not can_end_early(longer.model):
        return False
    if not only_goes_on(longer.model.program, own.model.program, results):
        return False
    values = ([*each.space.declared.values(), *each.model.constants] for each in (longer, own))
    return all(map(begins_with, *values)) and all(
        # An observation between the last time points would be read from those after them too.
        a.sampler.edges().max() <= own.model.program.timeline.steps
        and all(np.array_equal(getattr(a, name), getattr(b, name)) for name in ("values", "times", "group", "shares"))
        for a, b in zip(*([x.aligned.observed for x in each.comparisons] for each in (longer, own)), strict=True)
    )
