"""The log-likelihood at a point, from several passes of the filter."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from ...backend.native.shared import interruptibly
from ...backend.workers import Workers
from ...model.likelihoods import Exact
from ..filtering.posterior_filter import Filter, Filtered
from ..posterior import Observations, Posterior

# A GPU pays from this many compartments times steps, in a pass of all the particles.
_LARGE_PASS = 2_000_000


def work_in_pass(particle_filter: Filter) -> str | None:
    """See `Method.work_for_gpu`."""
    program = particle_filter.model.program.stepped
    return (
        "many runs at once"
        if particle_filter.count * program.compartments * program.timeline.steps >= _LARGE_PASS
        else None
    )


def usual_particles(posterior: Posterior, otherwise: int) -> int:
    """Few particles hit an exact count, so they need ten times as many."""
    return otherwise * (10 if any(isinstance(each.likelihood, Exact) for each in posterior.comparisons) else 1)


class UnexplainedError(ValueError):
    """No particle explains the data, wherever the fit has looked."""


class Estimate(NamedTuple):
    """An estimate of the log-likelihood at a point.

    Attributes:
        logs: That of each pass.
        problem: Why any pass gave minus infinity.
    """

    logs: Float[np.ndarray, " passes"]
    log_prior: float
    problem: str | None

    @property
    def value(self) -> float:
        """The likelihoods are averaged, since it is they that are unbiased, and not their logarithms."""
        return float(np.logaddexp.reduce(self.logs) - np.log(len(self.logs)))

    @property
    def spread(self) -> float:
        """The standard deviation of one pass, among those that explain the data."""
        finite = self.logs[np.isfinite(self.logs)]
        return float(finite.std(ddof=1)) if len(finite) > 1 else np.inf

    @property
    def error(self) -> float:
        """The standard error of `value`, by the jackknife."""
        count = len(self.logs)
        others = np.array([np.logaddexp.reduce(np.delete(self.logs, index)) for index in range(count)])
        return float(others.std() * np.sqrt(count - 1)) if np.isfinite(others).all() else np.inf

    def require_explained(self) -> None:
        if self.value == -np.inf:
            raise UnexplainedError(f"The fit found no values at which the data are possible. {self.problem}")


def one_pass(
    particle_filter: Filter, x: np.ndarray, observations: Observations, key: np.ndarray
) -> tuple[Filtered, float, float]:
    """One pass, its log prior and its log Jacobian."""
    return jax.tree.map(
        np.asarray,
        interruptibly(particle_filter.brief, np.asarray(x, particle_filter.posterior.initial.dtype), observations, key),
    )


def estimate(
    particle_filter: Filter, x: np.ndarray, observations: Observations, keys: np.ndarray, workers: Workers
) -> Estimate:
    def one(key: np.ndarray) -> tuple[Filtered, float, float]:
        workers.tick()
        return one_pass(particle_filter, x, observations, key)

    passes = workers.map(one, keys)
    problem = next(filter(None, (particle_filter.problem(filtered) for filtered, _, _ in passes)), None)
    logs = np.array([each.log_likelihood for each, _, _ in passes], float)
    return Estimate(logs, float(passes[0][1]), problem)
