"""Whether a sim has the steps and the knots that a fit of its trends needs."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..errors import refuse
from ..lowering.pipeline import Lowered
from ..lowering.survey.length_scales import FEWEST_GAPS, shortest
from ..lowering.survey.trend_steps import lacks_last_step
from ..model.timeline import ON_POINT
from ..model.trends import GaussianProcess, RandomWalk, Trend
from ..model.units import in_unit
from ..program.nodes import walk
from ..program.program import nodes_in
from .comparison import DataComparison

# If more of the posterior than this lies at lengths that the knots do not serve, the fit is in doubt.
_MOST_TOO_SHORT = 0.1


def _trends(lowered: Lowered, kind: type[Trend]) -> list[Any]:
    parts = (part for expr in lowered.slots.values() for part in expr.walk())
    return list(dict.fromkeys(part for part in parts if isinstance(part, kind) and part.steps in lowered.names))


def require_last_steps(lowered: Lowered, comparisons: Iterable[DataComparison]) -> None:
    """Refuse data on a walk in a rate, or on Rt, at a stop at which the walk lacks the step that is due."""
    timeline = lowered.scenario.timeline
    lacking = {lowered.names[each.steps] for each in _trends(lowered, RandomWalk) if lacks_last_step(each, timeline)}
    for each in (each for each in comparisons if lacking and each.readout.kind != "flow"):
        read = lacking.intersection(node.data for node in walk(nodes_in(each.readout)) if node.op == "par")
        if read and np.any(each.aligned.observed.times > timeline.stop - ON_POINT * timeline.dt):
            refuse(
                ValueError(
                    f"{each.readout.name} is observed at the stop, {timeline.label(timeline.stop)}, just as its random "
                    f"walk is due a step that {min(read)} lacks. Give the sim a later stop=."
                )
            )


def coarse_knots(lowered: Lowered, values: Mapping[str, Any], samples: Mapping[str, Any] | None) -> list[str]:
    """A problem for each Gaussian process whose length the data took below what its prior spaced the knots for.

    `values` are the fitted ones by full name, and `samples` any draws of them, by chain.
    """
    problems, unit = [], lowered.scenario.timeline.unit

    def low_end(name: str) -> Any:
        return np.quantile(samples[name], _MOST_TOO_SHORT, axis=(0, 1)) if samples else values[name]

    for trend in (each for each in _trends(lowered, GaussianProcess) if each.is_spaced_by_length):
        lows = {
            par: par.replace(value=low_end(lowered.names[par]), bounds=None, prior=None)
            for par in trend.length.walk()
            if lowered.names.get(par) in values
        }
        every = in_unit(trend.every, unit, "every=")
        if lows and (low := shortest(trend.length, unit, lows)) < FEWEST_GAPS * every * (1 - ON_POINT):
            problems.append(
                f"{lowered.names[next(iter(lows))]} may be as short as {low:.2g} {unit}s, far below its prior, so "
                f"knots {every:g} {unit}s apart make the process too smooth. Give it every={low / FEWEST_GAPS:.2g}."
            )
    return problems
