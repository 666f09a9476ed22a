"""The few figures by which a series is shown in place of its values. They are worked out in NumPy."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from ..io.display import Spark, listed
from ..model.timeline import Timeline
from ..program.names import short_names
from ..program.program import Program

if TYPE_CHECKING:
    from .results import Results
    from .series import Series

# So that showing a batch is quick however large it is, its medians are over a sample of this many runs.
MOST_RUNS = 2000
NO_VALUES = "Traced, with no values yet"


def has_numbers(tree: Any) -> bool:
    """Whether a pytree holds numbers. One that is being traced, or that holds only shapes, does not."""
    leaves = jax.tree.leaves(tree)
    is_array = all(isinstance(x, np.ndarray | np.generic | jax.Array | float | int) for x in leaves)
    return bool(leaves) and is_array and not any(isinstance(x, jax.core.Tracer) for x in leaves)


def span(timeline: Timeline, first: float, last: float) -> str:
    return f"{'' if timeline.origin else timeline.unit + ' '}{timeline.label(first)} to {timeline.label(last)}"


def extent(t: Any, timeline: Timeline) -> str:
    """How many runs and times there are, and when."""
    if not (shape := getattr(t, "shape", ())):
        return "no times"
    runs = f"{' by '.join(f'{size:,}' for size in shape[:-1])} runs of " if shape[:-1] else ""
    if not has_numbers(t) or not math.prod(shape):
        return f"{runs}{shape[-1]:,} times"
    first, last = np.asarray(t).flat[[0, -1]]
    return f"{runs}{shape[-1]:,} times, {span(timeline, first, last)}"


def groups(program: Program) -> str:
    """The dimensions that some result is by, which leaves out the library's own bookkeeping."""
    dimensions = [program.dimensions[axis] for axis in sorted({x for each in program.readouts for x in each.axes})]
    return "; ".join(f"by {each.name}: {listed(each.labels)}" for each in dimensions)


def medians_note(t: Any, failed: int = 0) -> str:
    runs = math.prod(t.shape[:-1])
    sample = f"{MOST_RUNS:,} of the runs" if runs > MOST_RUNS else "the runs"
    return f"Medians over {sample}{f', without the {failed:,} that failed' * bool(failed)}" * (t.ndim > 1)


def figures(series: Series) -> dict[str, dict[str, Any]]:
    """A row for the series, or for each group that it is by. With several runs, each figure is their median."""
    series = jax.tree.map(lambda leaf: _some_runs(np.asarray(leaf), series.t.ndim - 1), series)
    with np.errstate(all="ignore"):
        values = series.values
    levels = itertools.product(*(series.dimension(name).labels for name in series.shown))
    by_group = np.moveaxis(values.reshape(*series.t.shape, -1), -1, 0)
    return {", ".join(labels): _row(series, each) for labels, each in zip(levels, by_group, strict=True)}


def side_by_side(scenarios: Mapping[Any, Results]) -> dict[str, dict[str, Any]]:
    """A column for each scenario, and a row for each flow's total and each other series' peak."""
    rows: dict[str, dict[str, Any]] = {}
    for scenario, results in scenarios.items():
        results = jax.device_get(results)
        for full, name in short_names(results.keys()).items():
            found = figures(results[full])[""]
            figure = "total" if "total" in found else "peak"
            rows.setdefault(f"{name}, {figure}", {})[str(scenario)] = found[figure]
    return rows


def _some_runs(array: np.ndarray, axes: int) -> np.ndarray:
    runs = array.reshape(-1, *array.shape[axes:])
    # At random, since evenly spaced runs could all lie on one line of a grid.
    return runs if len(runs) <= MOST_RUNS else runs[np.random.default_rng(0).choice(len(runs), MOST_RUNS, False)]


def _row(series: Series, values: np.ndarray) -> dict[str, Any]:
    if not len(values := values[~np.isnan(values).all(1)]):
        return {"peak": "NaN"}
    heights = np.where(np.isnan(values), -np.inf, values)
    when = float(series.t[0, int(np.quantile(heights.argmax(1), 0.5, method="lower"))])
    row = {"": Spark(np.median(values, 0)), "peak": np.median(heights.max(1)), "peak time": series.timeline.label(when)}
    is_summed = series.kind == "flow" and series.formula is None
    return row | {"final": np.median(values[:, -1])} | ({"total": np.median(values.sum(1))} if is_summed else {})
