"""What every method of fitting implements. Its state is immutable, so a fit can stop anywhere and go on later."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Float

from ...backend.random_keys import checked_seed
from ...backend.workers import Workers, workers
from ..fit_target import Fittable
from ..posterior import Posterior


class MethodResult(NamedTuple):
    """What a method of fitting found, in unconstrained coordinates.

    Attributes:
        x: The best point, or the draws of each chain.
        stats: More about each draw, by name.
        log_likelihood: The filter's estimate and its standard error, if the method has them.
        covariance: A rough covariance of `x`, from a method that uses the filter.
        mixing: The effective sample size of each fitted number, and any R-hat.
    """

    x: Float[np.ndarray, "*chains_draws size"]
    problems: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    loss: float | None = None
    stats: Mapping[str, Any] = {}
    particles: int | None = None
    log_likelihood: tuple[float, float] | None = None
    covariance: Float[np.ndarray, "size size"] | None = None
    mixing: Mapping[str, dict[str, float]] = {}


class Method(ABC):
    """A method of fitting: it yields `states`, any of which has an `outcome`."""

    name: str
    label: ClassVar[str]
    # Whether the best point is the posterior's, and not the likelihood's.
    priors = True
    gives_draws: ClassVar[bool] = False
    takes_gradients: ClassVar[bool] = True
    # How near to a bound, for its distance at the start, a best point counts as on it. A noisy search only comes near.
    nearness: ClassVar[float] = 1e-2
    # For `fit.update`, the last fit's draws or its best point. It is not saved, so only a first state may depend on it.
    earlier: Float[np.ndarray, "points size"] | None = None

    def __init__(self, sim: Fittable, posterior: Posterior, seed: int) -> None:
        self.sim, self.posterior, self.seed = sim, posterior, checked_seed(seed)

    @property
    def rival(self) -> Float[np.ndarray, " size"] | None:
        """The last fit's best point, or a draw. An update tries it beside all that a fresh fit tries."""
        return None if self.earlier is None else np.asarray(self.earlier[0], float)

    def rng(self, *purpose: int) -> np.random.Generator:
        """Addressed by what it is for, so that pauses and threads change no draw."""
        return np.random.default_rng([self.seed, len(purpose), *purpose])

    def work_for_gpu(self) -> str | None:
        """In words, the runs that it makes at once, if they are enough to make up for a GPU's slow start."""
        return None

    def require_conditioning(self) -> None:  # noqa: B027
        """Raise if the runs at its values cannot be made to agree with the data."""

    @property
    def ignores_priors(self) -> bool:
        return not self.priors and any(each.par.prior for each in self.posterior.space.unknowns)

    def require_posterior(self) -> None:
        """Raise if no sampler would draw from what this method finds the best point of."""
        if self.ignores_priors:
            raise ValueError(
                "This fit leaves out its priors, by priors=False, so it has no posterior from which to draw the "
                "uncertainty of its parameters. Fit without priors=False; or, for runs at the best point, use "
                "fit.project()."
            )

    def heading(self, outcome: MethodResult) -> str:
        return f"Best point by {self.name}"

    @abstractmethod
    def work_left(self, state: Any) -> int | None:
        """For the progress bar."""

    @abstractmethod
    def states(self, state: Any, workers: Workers) -> Iterator[Any]:
        """Each state after this one, or from the beginning if it is None, up to the last."""

    @abstractmethod
    def outcome(self, state: Any) -> MethodResult:
        """What a state has found, without further runs."""

    @abstractmethod
    def onward(self, state: Any, draws: int | None) -> Any:
        """A finished state, with more to do."""


def workers_for(
    posterior: Posterior, label: str = "", total: int | None = None, verbose: bool = False
) -> AbstractContextManager[Workers]:
    """Several devices must meet their work in one order, and so take it from one thread."""
    return workers(label, total, verbose, 1 if len(posterior.devices) > 1 else None)


def run_method(method: Method, state: Any, verbose: bool) -> tuple[Any, bool]:
    """The last state reached, and whether the work is finished. Ctrl-C ends it early, unless nothing is yet found."""
    latest = state
    try:
        with workers_for(method.posterior, method.label, method.work_left(state), verbose) as workers:
            for latest in method.states(state, workers):  # noqa: B007
                pass
    except KeyboardInterrupt:
        if latest is None:
            raise
        return latest, False
    return latest, True
