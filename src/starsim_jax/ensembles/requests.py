"""What was asked of `ss.parallel`, from which the caller and any worker make the same jobs."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ..solvers.model import Model
from .batching import Job, read_sweep
from .jobs import BaseJob
from .keep import read_keep
from .placement import placed
from .scripted import ScriptedJob


class SweepArguments(NamedTuple):
    """What `ss.parallel` was given, besides the sims."""

    n_runs: int
    pars: Any
    keep: Any
    devices: Any
    batch_size: int | None
    executor: Any
    checkpoint: Any

    def request(self, sim: Any) -> "Request":
        return Request(sim, self.n_runs, self.pars, self.keep, self.devices, self.batch_size, self.executor is not None)


@dataclass(frozen=True)
class Request:
    """The runs of one sim, with those of the arguments that a worker needs."""

    sim: Any
    n_runs: int
    pars: Any
    keep: Any
    devices: Any
    batch_size: int | None
    has_executor: bool

    @property
    def has_code(self) -> bool:
        return bool(self.sim.lowered.python_parts)

    def job(self, model: Model) -> BaseJob:
        placement = placed(model.solver, self.has_code, self.devices, self.batch_size, self.has_executor)
        if self.has_code:
            lowered, fixed = self.sim.lowered, self.sim.pars.pars
            return ScriptedJob(
                lowered, model, fixed, self.n_runs, self.pars, self.keep, placement=placement, survives_errors=True
            )
        sweep, keep = read_sweep(model, self.pars), read_keep(model.program, self.keep)
        return Job(model, self.n_runs, sweep, keep, placement=placement)
