"""Everything that decides a sweep's results, hashed part by part, so that a difference can be named."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from ..solvers.gillespie import with_current_limits
from ..solvers.model import Model
from ..version import __version__
from .digests import digest
from .jobs import BaseJob

Fingerprint = dict[str, str]


def structure_of(model: Model) -> Fingerprint:
    return {
        "the model's structure, times or functions": digest(model.program),
        "the networks' ties": digest(jax.tree.leaves(model.ties)),
    }


def _of_job(job: BaseJob) -> Fingerprint:
    model, solver = job.model, with_current_limits(job.model.solver)
    parts = {
        # More capacity changes no run.
        "the solver or its limits": (solver.name, {x: y for x, y in sorted(vars(solver).items()) if x != "capacity"}),
        **{f"the value of {name}": value for name, value in model.pars.items()},
        "the model's other numbers (sizes, contacts, series)": model.constants,
        "rand_seed": (model.seed, job.keys),
        "n_runs=": job.replicates,
        **{f"the sweep of {name}": values for name, values in job.sweep.items()},
        "the precision (JAX_ENABLE_X64)": bool(job.has_x64),
        **job.fingerprint_parts(),
    }
    return structure_of(model) | {name: digest(part) for name, part in parts.items()}


def fingerprint(jobs: Mapping[Any, BaseJob]) -> Fingerprint:
    """`jobs` are by scenario, or under None if there is only the one."""
    parts = {"the version of starsim-jax": digest(__version__), "the scenarios' names": digest(list(jobs))}
    for name, job in jobs.items():
        parts |= {part if name is None else f"{part} in {name!r}": value for part, value in _of_job(job).items()}
    return parts


def differences(one: Fingerprint, other: Fingerprint) -> str:
    """In words, the parts that differ; empty if none does."""
    names = [name for name in one | other if one.get(name) != other.get(name)]
    return "; ".join(names[:6]) + (f"; and {len(names) - 6} more" if len(names) > 6 else "")


def require_same_on_each_host(job: BaseJob, own: Fingerprint) -> None:
    """Each process runs some lanes of every batch, so two sweeps would be mixed without a sign."""
    everyone = job.placement.on_each_host(np.frombuffer(bytes.fromhex(digest(own)), np.uint8))
    if (everyone != everyone[0]).any():
        raise ValueError(
            "The processes were given different sweeps. Each must call ss.parallel with the same sim, values and "
            "options; draw any random values from a fixed seed."
        )
