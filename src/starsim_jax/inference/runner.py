"""Whole runs of any sim at many values, each with a key of its own."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from ..backend.workers import Workers
from ..ensembles.batching import Job, threads_for
from ..ensembles.jobs import BaseJob, Runs
from ..ensembles.keep import Keep
from ..ensembles.placement import placed
from ..ensembles.scripted import ScriptedJob
from .fit_target import Fittable, parameters_in_code
from .posterior import Posterior


class Runner:
    """Runs a sim at many values. It keeps what `keep` returns of each run, or names; by default, all its results."""

    def __init__(self, sim: Fittable, keep: Keep = None, devices: Any = None) -> None:
        self.sim, self.model, self.keep = sim, sim.declared_model, keep
        self.placement = placed(self.model.solver, bool(sim.lowered.python_parts), devices)
        # The last job, by the shapes that it is for. A search makes thousands alike.
        self._last: dict[Hashable, Job] = {}

    def __call__(self, values: Mapping[str, np.ndarray], keys: np.ndarray, workers: Workers) -> Runs:
        """`values` are by full name, and those that the sim does not read are passed over."""
        code = parameters_in_code(self.sim)
        sweep = {name: np.asarray(each) for name, each in values.items() if name in self.model.pars or name in code}
        job = self._job(sweep, keys)
        threads_for([job])
        runs = job.run(workers)
        # It may have been given more capacity.
        self.model = runs.model
        return runs

    def _job(self, sweep: dict[str, np.ndarray], keys: np.ndarray) -> BaseJob:
        lowered, replicates = self.sim.lowered, 1 if sweep else len(keys)
        if lowered.python_parts:
            fixed = self.sim.pars.pars
            return ScriptedJob(lowered, self.model, fixed, replicates, sweep, self.keep, keys, self.placement)
        shapes = len(keys), *((name, each.shape, each.dtype) for name, each in sweep.items())
        last = self._last.get(shapes)
        job = last.again(sweep, keys) if last else Job(self.model, replicates, sweep, self.keep, keys, self.placement)
        self._last = {shapes: job}
        return job


def expected_runner(sim: Fittable, posterior: Posterior) -> Runner:
    """It keeps the model's value for each observation."""
    devices = posterior.devices if len(posterior.devices) > 1 else None
    return posterior.once("expected", lambda: Runner(sim, posterior.expected_in, devices))
