"""`sim.check_dt()`: how much a model's results change at a finer step."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np

from ..backend.workers import workers
from ..program.names import short_names
from ..results.results import Results
from ..solvers.model import Model
from .batching import Job, threads_for

if TYPE_CHECKING:
    import pandas as pd

# A change is worth a smaller step if it is at least this share, and this many standard errors.
NOTABLE, STANDARD_ERRORS = 0.05, 3


def _figures(every: int, results: Results) -> dict[tuple[str, str], Any]:
    """Both runs are read at the coarser time points, so that only their dynamics differ."""
    figures = {}
    for full, short in short_names(results.keys()).items():
        series = results[full]
        if series.kind == "flow" and series.formula is None:
            figures[short, "total"] = series.values.sum()
        elif series.kind == "state":
            values = series.values[::every]
            figures[short, "peak"], figures[short, "final"] = values.max(), values[-1]
            if any(full == f"{x.name}.{x.states[state]}" for x in results.program.diseases for state in x.infected):
                figures[short, "peak time"] = (results.t[::every] - results.t[0])[jnp.argmax(values)]
    return figures


def compare_steps(coarse: Model, fine: Model, n_runs: int, verbose: bool) -> pd.DataFrame:
    import pandas as pd

    every = fine.program.timeline.steps // coarse.program.timeline.steps
    jobs = [Job(model, n_runs, {}, functools.partial(_figures, step)) for model, step in ((coarse, 1), (fine, every))]
    with workers("check_dt", 2 * n_runs, verbose and n_runs > 1, threads_for(jobs)) as pool:
        runs = [job.run(pool) for job in jobs]
    for each in runs:
        each.model.raise_unless_ok(each.status)
    before, after = (pd.DataFrame(each.results) for each in runs)
    # A figure of under one person, such as those left at the end, has no meaningful relative change.
    is_time = after.columns.get_level_values(1) == "peak time"
    scale = np.maximum(
        after.mean().abs(),
        np.where(is_time, coarse.program.timeline.dt, after.abs().mean().groupby(level=0).transform("max") / 100),
    )
    error = np.sqrt((before.var().fillna(0) + after.var().fillna(0)) / n_runs)
    columns = {"dt": before.mean(), f"dt / {every}": after.mean(), "change": (before.mean() - after.mean()) / scale}
    return pd.DataFrame(columns | {"error": error / scale}).fillna(0.0).rename_axis(["result", "figure"])


def verdict(frame: pd.DataFrame) -> str:
    changes = frame["change"][frame["change"].abs() > np.maximum(NOTABLE, STANDARD_ERRORS * frame["error"])]
    if changes.empty:
        return f"No figure changes by more than {NOTABLE:.0%} and {STANDARD_ERRORS} standard errors at the finer step."
    result, figure = changes.abs().idxmax()
    return f"The step matters: the {figure} of {result} is off by {changes[result, figure]:+.0%}. Use a smaller dt."
