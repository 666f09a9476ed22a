"""Taking a run up to a step, and again with more capacity if it runs out."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...lowering.pipeline import Lowered
from ...model.timeline import ON_POINT, Timeline
from ...results.results import Results
from ...solvers.base import Solver
from ...solvers.model import Model
from ...solvers.status import OK
from .run import Run
from .stepped_model import RunFailedError


def run_to(
    lowered: Lowered, model: Model, key: np.ndarray, pars: Mapping[str, Any], step: int
) -> tuple[Model, Run, int]:
    """The model as it was last run, the run, and its status."""
    while True:
        run = Run(lowered, model, key, pars)
        try:
            run.advance_to(step)
            return model, run, OK
        except RunFailedError as error:
            if (larger := model.with_more_capacity(np.array(error.status))) is None:
                return model, run, error.status
            model = larger


def finished_run(lowered: Lowered, model: Model, key: np.ndarray, pars: Mapping[str, Any]) -> tuple[Solver, Results]:
    """The solver, which may have more capacity, and the results, which are NaN if the run failed."""
    model, run, status = run_to(lowered, model, key, pars, model.program.stepped.timeline.declared.steps)
    if status == OK:
        return model.solver, run.results()
    run.stepped_model.step = run.timeline.steps
    results = run.results()
    arrays = jax.tree.map(lambda rows: np.full(rows.shape, np.nan), results.arrays)
    return model.solver, dataclasses.replace(results, arrays=arrays, status=jnp.array(status))


def resumed(run: Run, step: int) -> tuple[Run | None, int]:
    """A paused run taken on to a step, and its status. With no run and no failure, it is to be started again."""
    try:
        run.advance_to(step)
    except RunFailedError as error:
        # Starting again with more capacity would lose whatever was done by hand during the pause.
        return None, error.status if run.code or run.is_edited else OK
    return run, OK


def step_at(timeline: Timeline, until: Any, now: float) -> int:
    """The number of the first time point at or after a time, counting any burn-in."""
    time = timeline.time_of(until, "until=")
    if not now - ON_POINT * timeline.dt <= time <= timeline.stop + timeline.dt * (1 - ON_POINT):
        raise ValueError(
            f"until= is {timeline.label(time) if math.isfinite(time) else time}, but the run can pause from "
            f"{timeline.label(now)} to {timeline.label(timeline.stop)}. To stop at a number of cases, use "
            "ss.Sim(until=)."
        )
    return min(math.ceil((time - timeline.start) / timeline.dt - ON_POINT), timeline.steps)
