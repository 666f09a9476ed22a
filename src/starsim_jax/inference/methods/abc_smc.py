"""Approximate Bayesian computation by sequential Monte Carlo (Beaumont and others, 2009).

Each generation keeps the values whose simulated data come within a tolerance of the real ones. The next proposes near
those, with the tolerance at their median distance.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt32

from ...backend.random_keys import random_keys
from ...backend.workers import Workers
from ...errors import checked_options, whole_number
from ...options import require_memory
from ...solvers.status import OK
from ..filtering.resampling import systematic
from ..fit_target import Fittable
from ..posterior import Posterior
from ..prior_draws import from_priors
from ..runner import expected_runner
from .method_base import Method, MethodResult

# Runs in a batch. One size is used throughout, so that it is compiled once.
_BATCH, _SCRIPTED_BATCH = 512, 32
# The posterior has converged when a generation narrows no parameter by more than this, nor moves it by twice as much.
_CONVERGED = 0.1
_LEAST_EFFECTIVE = 100


class Accepted(NamedTuple):
    """Accepted proposals: their unconstrained values, the keys of their runs, and their distances from the data."""

    x: Float[np.ndarray, "draws size"]
    keys: UInt32[np.ndarray, "draws 2"]
    distances: Float[np.ndarray, " draws"]

    def joined(self, other: "Accepted") -> "Accepted":
        return Accepted(*map(np.concatenate, zip(self, other, strict=True)))

    def only(self, which: np.ndarray | slice) -> "Accepted":
        return Accepted(*(column[which] for column in self))


class Generation(NamedTuple):
    """One weighted population of ABC-SMC.

    `change` is the most that a parameter's mean or spread changed, for the last generation's spread.
    """

    kept: Accepted
    weights: Float[np.ndarray, " draws"]
    tolerance: float
    change: float = np.inf

    @property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        mean = self.weights @ self.kept.x
        return mean, ((self.kept.x - mean).T * self.weights) @ (self.kept.x - mean)

    @property
    def effective(self) -> float:
        return float(1 / (self.weights**2).sum())


class ABCState(NamedTuple):
    """The state of ABC-SMC.

    Attributes:
        growing: Those accepted so far for the next generation.
        runs: The number of runs made.
        allowed: The most runs to make.
        failures: How many runs failed.
        failure: Why one of them did.
    """

    generations: tuple[Generation, ...]
    growing: Accepted
    runs: int
    allowed: int
    least_generations: int = 0
    failures: int = 0
    failure: str = ""


class ABC(Method):
    """Approximate Bayesian computation, `method='abc'`."""

    name, label = "abc", "ABC"
    gives_draws, takes_gradients = True, False

    @checked_options("the 'abc' method")
    def __init__(
        self,
        sim: Fittable,
        posterior: Posterior,
        seed: int,
        /,
        draws: int = 500,
        max_runs: int = 100_000,
        tolerance: float | None = None,
    ) -> None:
        super().__init__(sim, posterior, seed)
        self.draws = whole_number(draws, "draws=", least=10 * posterior.space.size)
        self.max_runs, self.tolerance = whole_number(max_runs, "max_runs=", least=2 * self.draws), tolerance
        require_memory(4 * self.draws**2, f"{self.draws:,} draws by ABC", "Take fewer")
        if tolerance is not None and not 0 <= tolerance < np.inf:
            raise ValueError(f"tolerance= must be zero or more, not {tolerance}.")
        for each in posterior.comparisons:
            each.require_sampler("ABC simulates the data, so")
        posterior.refuse_fitted_delays("method='abc'")
        self.runner = expected_runner(sim, posterior)
        self.batch = _SCRIPTED_BATCH if sim.lowered.python_parts else _BATCH

    def work_for_gpu(self) -> str:
        return "many runs at once"

    def heading(self, outcome: MethodResult) -> str:
        return (
            f"ABC: {outcome.x.shape[1]} draws, within a mean absolute error over the data's mean of {outcome.loss:.4g}"
        )

    def work_left(self, state: ABCState | None) -> int:
        return self.max_runs if state is None else state.allowed - state.runs

    def states(self, state: ABCState | None, workers: Workers) -> Iterator[ABCState]:
        nobody = Accepted(np.empty((0, self.posterior.space.size)), np.empty((0, 2), np.uint32), np.empty(0))
        state = state or ABCState((), nobody, 0, self.max_runs)
        while state.runs < state.allowed and not self._is_done(state):
            last = state.generations[-1] if state.generations else None
            state, tolerance = self._grown(state, last, workers), self._next_tolerance(last)
            if len(state.growing.x) >= self.draws:
                new = self._generation(state.growing.only(slice(self.draws)), tolerance, last)
                state = state._replace(generations=(*state.generations, new), growing=nobody)
            if state.generations:
                yield state
        if not state.generations:
            raise ValueError(
                f"Fewer than {self.draws} of {state.runs:,} runs from the priors succeeded. {state.failure}"
            )

    def _is_done(self, state: ABCState) -> bool:
        if len(state.generations) <= state.least_generations:
            return False
        if state.generations[-1].tolerance <= (self.tolerance or 0):
            return True
        recent = state.generations[-3:]
        return (
            self.tolerance is None and self._is_close(recent[-1]) and all(each.change < _CONVERGED for each in recent)
        )

    def _is_close(self, generation: Generation) -> bool:
        """Early generations can change little too, while most runs are alike in dying out."""
        return bool(generation.tolerance < 0.5 * self.posterior.observations.weights.sum())

    def _next_tolerance(self, last: Generation | None) -> float:
        if last is None:
            return np.inf
        distances = np.sort(last.kept.distances)
        # Whole counts tie, so the median may be the old tolerance itself.
        below = distances[distances < distances[-1]]
        tolerance = min(distances[len(distances) // 2], below[-1] if len(below) else 0.99 * distances[-1])
        return float(max(tolerance, self.tolerance or 0) if last.tolerance > (self.tolerance or 0) else tolerance)

    def _root(self, last: Generation) -> np.ndarray:
        return np.linalg.cholesky(last.moments[1] + 1e-12 * np.eye(self.posterior.space.size))

    def _grown(self, state: ABCState, last: Generation | None, workers: Workers) -> ABCState:
        """The state after one more batch."""
        posterior, rng = self.posterior, self.rng(state.runs)
        if last is None:
            x = from_priors(posterior.space, rng, self.batch)
        else:
            x = rng.choice(last.kept.x, self.batch, p=last.weights)
            x += rng.standard_normal(x.shape) @ self._root(last).T
        values, keys = posterior.transformed(x)[0], random_keys(rng, self.batch)
        runs = self.runner(values, keys, workers)
        is_ok, distances = runs.status == OK, np.zeros(self.batch)
        for index, each in enumerate(posterior.comparisons):
            simulated = each.draw(
                each.reported(np.where(is_ok[:, None], runs.results[index], 0.5), values), values, rng
            )
            distances += each.weight * each.errors(posterior.observations.observed[index], simulated).sum(1)
        close = Accepted(x, keys, distances).only(
            is_ok & np.isfinite(distances) & (distances <= self._next_tolerance(last))
        )
        return state._replace(
            growing=state.growing.joined(close),
            runs=state.runs + self.batch,
            failures=state.failures + int((~is_ok).sum()),
            failure=state.failure if is_ok.all() else runs.model.problem(int(runs.status[is_ok.argmin()])),
        )

    def _generation(self, kept: Accepted, tolerance: float, last: Generation | None) -> Generation:
        from scipy.spatial.distance import cdist
        from scipy.special import logsumexp, softmax

        if last is None:
            return Generation(kept, np.full(self.draws, 1 / self.draws), tolerance)
        _, log_prior, log_jacobian = self.posterior.transformed(kept.x)
        new_z, old_z = (np.linalg.solve(self._root(last), each.T).T for each in (kept.x, last.kept.x))
        log_proposal = logsumexp(-cdist(new_z, old_z, "sqeuclidean") / 2, 1, last.weights)
        new = Generation(kept, softmax(np.nan_to_num(log_prior + log_jacobian, nan=-np.inf) - log_proposal), tolerance)
        (mean, covariance), (old_mean, old_covariance) = new.moments, last.moments
        std, old_std = np.sqrt(np.diag(covariance)), np.sqrt(np.diag(old_covariance))
        return new._replace(change=float((np.maximum(old_std - std, abs(mean - old_mean) / 2) / old_std).max()))

    def outcome(self, state: ABCState) -> MethodResult:
        last, problems = state.generations[-1], []
        count = len(state.generations)
        summary = f"{count} generations and {state.runs:,} runs brought the tolerance to {last.tolerance:.3g}"
        # Stopping early takes firmer evidence than is needed to trust where the runs ran out.
        is_steady = (
            self.tolerance is None
            and self._is_close(last)
            and np.mean([x.change for x in state.generations[-2:]]) < _CONVERGED
        )
        if state.runs >= state.allowed and not (is_steady or self._is_done(state._replace(least_generations=0))):
            problems.append(
                f"ABC reached max_runs= before the posterior settled, so it may be too wide: {summary}. Go on with "
                "fit.resume(), and check that the model can follow the data."
            )
        if last.effective < _LEAST_EFFECTIVE:
            problems.append(
                f"The effective sample size is only {last.effective:.0f}, below {_LEAST_EFFECTIVE}. Raise draws=."
            )
        if state.failures:
            problems.append(
                f"{state.failures:,} of {state.runs:,} runs failed, so the posterior may be cut short. {state.failure}"
            )
        rng = self.rng(state.runs, 0)
        kept = last.kept.only(rng.permutation(np.asarray(systematic(last.weights, rng.random()))))
        stats = dict(key=kept.keys[None], distance=kept.distances[None])
        mixing = {name: {"ess": last.effective} for name in self.posterior.names}
        return MethodResult(kept.x[None], tuple(problems), (summary,), last.tolerance, stats, mixing=mixing)

    def onward(self, state: ABCState, draws: int | None) -> ABCState:
        if draws is not None:
            raise TypeError("ABC goes on to a smaller tolerance, with as many draws as before. Leave out draws=.")
        return state._replace(allowed=state.runs + self.max_runs, least_generations=len(state.generations))
