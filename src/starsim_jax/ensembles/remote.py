"""A worker's side of an executor: it builds and compiles a sweep's jobs once, then makes the runs that it is sent."""

import dataclasses
import pickle
import threading
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jax

from ..errors import CapabilityError
from ..settings import Options, options
from ..simulator import as_leaf
from .fingerprints import Fingerprint, differences, structure_of
from .gathering import Batch
from .jobs import BaseJob
from .requests import Request

# The jobs of the sweeps that this process started, by token, for workers that turn out to be its own threads.
STARTED_HERE: dict[str, Sequence[BaseJob]] = {}
# A worker holds this many sweeps, so that two callers can share it.
_MOST_HELD = 2
_held: dict[str, list[Any]] = {}
_lock = threading.Lock()


@dataclass(frozen=True, repr=False)
class Parcel:
    """A sweep on its way to workers. `contents` are its orders, or the file that holds them."""

    token: str
    has_x64: bool
    options: Options
    contents: bytes | Path


class _Order(NamedTuple):
    """A request, and the caller's model as far as that can travel."""

    request: Request
    values: Any
    solver: Any
    structure: Fingerprint

    def job(self) -> BaseJob:
        with warnings.catch_warnings():
            # The caller has had them.
            warnings.simplefilter("ignore")
            model = self.request.sim.declared_model
        if different := differences(self.structure, structure_of(model)):
            raise CapabilityError(
                f"A worker built another model from this sim, which differs in: {different}. Give the workers the "
                "same versions of Python, JAX and starsim-jax, and make the sim again if what it reads has changed."
            )
        pars, constants = jax.tree.map(as_leaf, self.values)
        return self.request.job(dataclasses.replace(model, pars=pars, constants=constants, solver=self.solver))


def orders_for(requests: Sequence[Request], jobs: Sequence[BaseJob]) -> bytes:
    from .packing import packed

    orders = [
        _Order(
            dataclasses.replace(request, batch_size=job.size),
            jax.device_get((job.model.pars, job.model.constants)),
            job.model.solver,
            structure_of(job.model),
        )
        for request, job in zip(requests, jobs, strict=True)
    ]
    return packed(orders, type(requests[0].sim))


def _job(parcel: Parcel, index: int) -> BaseJob:
    with _lock:
        jax.config.update("jax_enable_x64", parcel.has_x64)
        for field in dataclasses.fields(options):
            setattr(options, field.name, getattr(parcel.options, field.name))
        if parcel.token not in _held:
            for token in list(_held)[: 1 - _MOST_HELD]:
                del _held[token]
            contents = parcel.contents
            _held[parcel.token] = pickle.loads(contents.read_bytes() if isinstance(contents, Path) else contents)
        jobs = _held[parcel.token]
        if isinstance(jobs[index], _Order):
            jobs[index] = jobs[index].job()
        return jobs[index]


def make_runs(parcel: Parcel, index: int, runs: range) -> list[Batch] | bytes:
    """The task that an executor is given. Between processes, the batches are pickled."""
    if jobs := STARTED_HERE.get(parcel.token):
        return list(jobs[index].batches(runs))
    import cloudpickle

    # What `keep` returns may be of a class that a plain pickle cannot name.
    return cloudpickle.dumps(list(_job(parcel, index).batches(runs)))


def delivered(parcel: Parcel) -> Parcel:
    return parcel
