"""What NUTS and ChEES share: their starts, and coordinates that are whitened by the posterior's covariance.

Each chain, or group of many, starts near a mode found by BFGS from its own scattered point. The covariance is at first
that of BFGS, and then that of all the chains, over Stan's doubling windows.
"""

import itertools
import operator
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from ...backend.arrays import Value
from ...backend.devices import on_cpu, require_even
from ...backend.interrupts import result_of
from ...backend.random_keys import random_keys
from ...backend.workers import Workers
from ..density import LogDensity, Loss, numpy_loss
from ..posterior import Observations
from .chains import Chains, Draws, MCMCState
from .diagnostics import MANY_CHAINS, mixing_of, mixing_problems, superchain_of
from .method_base import MethodResult
from .optimisers import FURTHER_STARTS, USUAL_STARTS, Optimum, are_several_modes, descend, starting_points


def _rewhitened(
    root: Float[np.ndarray, "size size"], positions: Float[np.ndarray, "chains draws size"]
) -> Float[np.ndarray, "size size"]:
    """The whitening for the covariance within the chains, with its correlations shrunk while draws are few."""
    chains, draws, size = positions.shape
    # Many chains are short, and each sees only a part of the posterior.
    centres = positions.mean(1 if chains < MANY_CHAINS else (0, 1), keepdims=True)
    z = np.linalg.solve(root, (positions - centres).reshape(-1, size).T)
    covariance, trust = z @ z.T / (chains * (draws - 1)), chains * draws / (chains * draws + 2 * size + 5)
    return root @ np.linalg.cholesky(trust * covariance + np.diag((1 - trust) * np.diag(covariance) + 1e-6))


def _root_at(mode: Optimum) -> np.ndarray:
    variances, directions = np.linalg.eigh(np.nan_to_num(mode.inverse_hessian))
    return directions * np.sqrt(np.clip(variances, 1e-14, 9.0))


def _starts(
    density: LogDensity, loss: Loss, count: int, rng: np.random.Generator, workers: Workers
) -> tuple[list[Any], Any]:
    optima = [
        descend(loss, x, workers, "BFGS", 300) for x in starting_points(density, loss, max(count, USUAL_STARTS), rng)
    ]
    if are_several_modes(optima):
        optima += [
            descend(loss, x, workers, "BFGS", 300) for x in starting_points(density, loss, FURTHER_STARTS, rng)[1:]
        ]
    best, size = min(optima, key=lambda optimum: optimum.loss), density.space.size
    root = _root_at(best)
    # A mode this far below the best holds no posterior mass. Modes nearer to it are kept, for R-hat to find.
    near, modes, starts = [each for each in optima if each.loss < best.loss + 20 + size], [best], []
    places = np.linalg.solve(root, np.array([each.x - best.x for each in near]).T).T
    gaps = np.linalg.norm(places, axis=1)
    while gaps.max() > 1 and len(modes) < count:
        modes.append(near[furthest := int(gaps.argmax())])
        gaps = np.minimum(gaps, np.linalg.norm(places - places[furthest], axis=1))
    for mode in itertools.islice(itertools.cycle(modes), count):
        offset = 2 * _root_at(mode) @ rng.standard_normal(size)
        while loss(mode.x + offset)[0] > mode.loss + 20 + 4 * size:
            offset /= 2
        starts.append(mode.x + offset)
    return starts, root


class Hamiltonian(Chains):
    """The base of the Hamiltonian Monte Carlo methods.

    The tuning is the matrix that takes whitened coordinates to the chains', and its inverse.
    """

    posterior: LogDensity
    most_leapfrogs: int
    # What to do about trajectories that reach that many.
    too_long: str

    def set_up(self, chains: int, draws: int, warmup: int, target_accept: float) -> None:
        density = self.posterior
        density.require_likelihood(f"method={self.name!r}")
        self.set_lengths(chains, draws, warmup, density.space.size + 2)
        require_even(self.chains, "chains", density.devices)
        if not 0 < target_accept < 1:
            raise ValueError(f"target_accept= must be between 0 and 1, not {target_accept}.")
        self.target, self.dtype = target_accept, density.initial.dtype
        is_one = len(density.devices) == 1
        self.observations = jax.device_put(density.observations) if is_one else density.observations

    @abstractmethod
    def blank(self) -> Any:
        """All the chains as one named tuple, with their first tuning but no `x`, `log_density`, `gradient` or `key`."""

    @abstractmethod
    def iterate(
        self, observations: Observations, chain: Any, whitening: Any, count: Value, adapt: Value
    ) -> tuple[Any, Draws]:
        """Under `jit`, `count` iterations. The draws have room for the longest round."""

    def split(self, every: Any) -> list[Any]:
        """The chains, as they are advanced."""
        if self.is_vectorised:
            return [every]
        return [jax.tree.map(operator.itemgetter(index), every) for index in range(self.chains)]

    def work_for_gpu(self) -> str | None:
        return f"{self.chains:,} chains at once" if self.chains >= MANY_CHAINS else None

    def states(self, state: MCMCState | None, workers: Workers) -> Iterator[MCMCState]:
        def compiling() -> Any:
            """On another core, while the modes are found."""
            example = self.observations, self.split(self.blank())[0], self.whitening(np.eye(self.posterior.space.size))
            return workers.pool.submit(self.posterior.jit(self.iterate).compiler(*example, 0, True))

        self._sampler = self.posterior.once((self.name, self.most_leapfrogs, self.target, self.chains), compiling)
        return super().states(state, workers)

    def init(self, workers: Workers) -> tuple[list[Any], Any]:
        rng, blank = np.random.default_rng(self.seed), self.blank()
        (x, log_density, gradient), whitening = self.starts(rng, workers)
        result_of(self._sampler)
        keys = random_keys(rng, *blank.key.shape[:-1])
        return self.split(blank._replace(x=x, log_density=log_density, gradient=gradient, key=keys)), whitening

    def advanced(self, chain: Any, tuning: Any, count: int, is_warming: bool, workers: Workers) -> tuple[Any, Draws]:
        chain, draws = jax.device_get(self._sampler.result()(self.observations, chain, tuning, count, is_warming))
        return chain, {name: (x[:, :count] if self.is_vectorised else x[:count]).copy() for name, x in draws.items()}

    def whitening(self, root: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return root.astype(self.dtype), np.linalg.inv(root).astype(self.dtype)

    def starts(self, rng: np.random.Generator, workers: Workers) -> tuple[tuple[np.ndarray, ...], Any]:
        """Each chain's position, log density and gradient, and the first whitening."""
        groups = superchain_of(self.chains)
        # One run at a time is quicker on the CPU, if the model is small enough for there to be many chains.
        with on_cpu(self.chains >= MANY_CHAINS):
            loss = numpy_loss(self.posterior, priors=True, jacobian=True)
            points, root = _starts(self.posterior, loss, groups[-1] + 1, rng, workers)
            losses, gradients = map(np.array, zip(*map(loss, points), strict=True))
        starts = tuple(each[groups].astype(self.dtype) for each in (np.array(points), -losses, -gradients))
        return starts, self.whitening(root)

    def rewhitened(self, state: MCMCState) -> tuple[np.ndarray, np.ndarray]:
        return self.whitening(_rewhitened(state.tuning[0].astype(float), state.draws["x"].astype(float)))

    def diagnose(self, state: MCMCState, draws: Draws) -> MethodResult:
        x, total = draws.pop("x"), draws["diverging"].size
        problems = mixing_problems(x, mixing := mixing_of(self.posterior, x))
        if divergences := int(draws["diverging"].sum()):
            problems.append(
                f"{divergences} of {total} draws diverged, so the posterior may be biased. Raise target_accept= "
                "towards 0.99, and give bounds that keep the parameters where the model can run."
            )
        if (cut_short := int((draws["n_steps"] >= self.most_leapfrogs).sum())) > total / 10:
            problems.append(f"{cut_short} of {total} draws stopped at {self.too_long}")
        return MethodResult(x, tuple(problems), stats=draws, mixing=mixing)
