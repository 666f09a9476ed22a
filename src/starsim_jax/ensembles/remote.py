"""A worker's side of an executor: it builds and compiles a sweep's jobs once, then makes the runs that it is sent."""

import copyreg
import dataclasses
import importlib
import io
import pickle
import sys
import threading
import types
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import jax

from ..errors import CapabilityError
from ..model.user_code.variables import PACKAGE, is_users
from ..options import Options, options
from ..solvers.model import as_leaf
from .fingerprints import Fingerprint, differences, structure_of
from .jobs import BaseJob
from .requests import Request
from .result_buffer import Batch

# The jobs of the sweeps that this process started, by token, for workers that turn out to be its own threads.
LOCAL_JOBS: dict[str, Sequence[BaseJob]] = {}
# A worker holds this many sweeps, so that two callers can share it.
_CACHED_SWEEPS = 2
_cache: dict[str, list[Any]] = {}
_lock = threading.Lock()


@dataclass(frozen=True, repr=False)
class Payload:
    """A sweep on its way to workers. `contents` are its pickled job specs, or the file that holds them."""

    token: str
    has_x64: bool
    options: Options
    contents: bytes | Path


class _JobSpec(NamedTuple):
    """What a worker builds a job from: a request, and the parts of the caller's model that can be pickled."""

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


def serialized_jobs(requests: Sequence[Request], jobs: Sequence[BaseJob]) -> bytes:
    specs = [
        _JobSpec(
            dataclasses.replace(request, batch_size=job.size),
            jax.device_get((job.model.pars, job.model.constants)),
            job.model.solver,
            structure_of(job.model),
        )
        for request, job in zip(requests, jobs, strict=True)
    ]
    return pickled_with_sims(specs, type(requests[0].sim))


def _job(payload: Payload, index: int) -> BaseJob:
    with _lock:
        jax.config.update("jax_enable_x64", payload.has_x64)
        for field in dataclasses.fields(options):
            setattr(options, field.name, getattr(payload.options, field.name))
        if payload.token not in _cache:
            for token in list(_cache)[: 1 - _CACHED_SWEEPS]:
                del _cache[token]
            contents = payload.contents
            _cache[payload.token] = pickle.loads(contents.read_bytes() if isinstance(contents, Path) else contents)
        jobs = _cache[payload.token]
        if isinstance(jobs[index], _JobSpec):
            jobs[index] = jobs[index].job()
        return jobs[index]


def run_task(payload: Payload, index: int, runs: range) -> list[Batch] | bytes:
    """The task that an executor is given. Between processes, the batches are pickled."""
    if jobs := LOCAL_JOBS.get(payload.token):
        return list(jobs[index].batches(runs))
    import cloudpickle

    # What `keep` returns may be of a class that a plain pickle cannot name.
    return cloudpickle.dumps(list(_job(payload, index).batches(runs)))


def identity(payload: Payload) -> Payload:
    """As a Dask task, this puts the payload on the cluster once."""
    return payload


# Sims as bytes for another process. Declarations travel; what was traced or compiled from them cannot.


_MADE_BY_INIT = ("_lowered", "_model", "_results", "_run", "solver")


def _constant(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


class _SimPickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, sim_type: type) -> None:
        super().__init__(file)
        self.sim_type, self.by_value = sim_type, list[types.ModuleType]()
        # `ss.dead` and its like are known by identity, so each must arrive as the worker's own.
        self.constants = {
            id(value): (module, name)
            for module, contents in list(sys.modules.items())
            if module.startswith(f"{PACKAGE}.model.")
            for name, value in vars(contents).items()
            if type(value).__module__.startswith(f"{PACKAGE}.")
        }

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self.constants:
            return _constant, self.constants[id(value)]
        if isinstance(value, self.sim_type):
            return copyreg.__newobj__, (type(value),), vars(value) | dict.fromkeys(_MADE_BY_INIT)  # type: ignore[attr-defined]
        if isinstance(value, types.ModuleType):
            self._send_by_value(value.__name__)
        elif isinstance(value, type | types.FunctionType):
            self._send_by_value(value.__module__)
        return super().reducer_override(value)

    def _send_by_value(self, module: str) -> None:
        """A worker may lack the user's module. If it imported it, it would make other states than the sim's."""
        if module in sys.modules and is_users(module) and module not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[module])
            self.by_value.append(sys.modules[module])


def pickled_with_sims(contents: Any, sim_type: type) -> bytes:
    """`pickle.loads` gives the contents back, with each sim as it was before `init()`."""
    pickler = _SimPickler(file := io.BytesIO(), sim_type)
    try:
        pickler.dump(contents)
    except (TypeError, pickle.PicklingError) as error:
        raise CapabilityError(
            f"The sim or keep= cannot be sent to the executor's workers: {error}. Make such things inside the "
            "function that uses them, or use a ThreadPoolExecutor."
        ) from error
    finally:
        for module in pickler.by_value:
            cloudpickle.unregister_pickle_by_value(module)
    return file.getvalue()
