"""What NUTS and ChEES share: their starts, and coordinates that are recentred and then whitened.

Each chain, or group of many, starts near a mode. The covariance is at first that of the curvature at the greatest
mode, and is then corrected by all the chains together, after each window of warm-up.
"""

import functools
import itertools
import operator
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ...backend.arrays import Value
from ...backend.devices import on_cpu, require_even
from ...backend.interrupts import result_of
from ...backend.random_keys import random_keys
from ...backend.waits import waiting
from ...backend.workers import Workers
from ..density import LogDensity, loss_of
from ..horizon import Horizon
from ..posterior import Observations
from ..recentring import Recentring
from .chains import Chains, Draws, MCMCState
from .diagnostics import MANY_CHAINS, mixing_of, mixing_problems, superchain_of
from .method_base import MethodResult
from .modes import Geometry, Mode


class Coordinates(NamedTuple):
    """What the chains share. Their positions are recentred, and only the draws that are kept are in the space's own.

    Attributes:
        root: The matrix that takes whitened coordinates to the chains'.
        inverse: Its inverse.
        recentring: The change from the chains' coordinates to the space's, or None where they are the same.
    """

    root: Float[Value, "size size"]
    inverse: Float[Value, "size size"]
    recentring: Recentring | None = None


def deviations(draws: Float[np.ndarray, "chains draws size"]) -> Float[np.ndarray, "every size"]:
    """From each chain's own mean, since chains may be in different modes."""
    # Many chains are short, and each sees only a part of the posterior.
    centres = draws.mean(1 if len(draws) < MANY_CHAINS else (0, 1), keepdims=True, dtype=float)
    return (draws - centres).reshape(-1, draws.shape[2])


def correction(positions: np.ndarray, forces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The standard deviations and the directions of the covariance that whitened draws and their gradients suggest.

    It is the geometric mean of the draws' covariance and the inverse of the gradients', as in nutpie.
    For a normal posterior their errors cancel, so few draws are enough. Both are shrunk towards the
    identity, which leaves alone the directions that the draws have not seen.
    """
    count, size = positions.shape
    prior = 5 + size / 2
    spread, slope = ((each.T @ each + prior * np.eye(size)) / (count + prior) for each in (positions, forces))
    lower = np.linalg.cholesky(slope)
    values, vectors = np.linalg.eigh(lower.T @ spread @ lower)
    root = np.linalg.solve(lower.T, vectors * abs(values) ** 0.25)
    # That is too narrow to travel a curved ridge, so it is widened to the draws where chance would not explain them.
    widths = np.linalg.solve(root, positions.T).std(1)
    root *= np.maximum(widths / (1 + 0.7 * np.sqrt(size / count) + size / count / 2), 1)
    variances, directions = np.linalg.eigh(root @ root.T)
    return np.sqrt(abs(variances)), directions


def _start_near(geometry: Geometry, mode: Mode, best: Mode, rng: np.random.Generator) -> np.ndarray:
    """A point more scattered than the posterior, but not far beyond it, in the coordinates of the `best` mode."""
    loss, offset = geometry.loss(mode.recentring), 2 * mode.root @ rng.standard_normal(geometry.size)
    while loss(mode.centre + offset)[0] > mode.loss + 20 + 4 * geometry.size:
        offset /= 2
    return geometry.recentred(best.recentring, geometry.position(mode.recentring, mode.centre + offset))


class Hamiltonian(Chains):
    """The base of the Hamiltonian Monte Carlo methods, whose tuning is `Coordinates`."""

    posterior: LogDensity
    most_leapfrogs: int
    # What to do about trajectories that reach that many.
    too_long: str
    _mixing: tuple[Any, Any] = None, None
    _unstarted: tuple[np.ndarray, ...] = ()

    def set_up(self, chains: int, draws: int, warmup: int, target_accept: float) -> None:
        density = self.posterior
        density.require_likelihood(f"method={self.name!r}")
        self.set_lengths(chains, draws, warmup, density.space.size + 2)
        require_even(self.chains, "chains", density.devices)
        if not 0 < target_accept < 1:
            raise ValueError(f"target_accept= must be between 0 and 1, not {target_accept}.")
        self.target, self.dtype = target_accept, density.initial.dtype
        self.spreads = density.spreads

    @functools.cached_property
    def horizon(self) -> Horizon:
        """The density that `iterate` is of. A longer one has elements that must be given no momentum."""
        return Horizon(self.posterior)

    @functools.cached_property
    def observations(self) -> Observations:
        observations = self.horizon.observations(self.posterior.observations)
        return jax.device_put(observations) if len(self.posterior.devices) == 1 else observations

    def _widened(self, chain: Any, coordinates: Coordinates) -> tuple[Any, Coordinates]:
        horizon, (root, inverse, recentring) = self.horizon, coordinates
        chain = chain._replace(x=horizon.widened(chain.x), gradient=horizon.widened(chain.gradient))
        return chain, Coordinates(horizon.matrix(root), horizon.matrix(inverse), horizon.recentring(recentring))

    @abstractmethod
    def blank(self) -> Any:
        """All the chains as one named tuple, with their first tuning but no `x`, `log_density`, `gradient` or `key`."""

    @abstractmethod
    def iterate(
        self, observations: Observations, chain: Any, coordinates: Coordinates, count: Value, adapt: Value
    ) -> tuple[Any, Draws]:
        """Under `jit`, `count` iterations. The draws have capacity for the longest round."""

    def value_and_grad(
        self, observations: Observations, recentring: Recentring | None
    ) -> Callable[[Value], tuple[Value, Value]]:
        """Under `jit`, the log density of a chain's position, and its gradient."""
        density = self.horizon.density

        def both(y: Value) -> tuple[Value, Value]:
            (x, log_jacobian), pull = jax.vjp(lambda y: density.spreads.position(recentring, y), y)
            loss, gradient = jax.value_and_grad(loss_of(density, priors=True, jacobian=True))(x, observations)
            return log_jacobian - loss, pull((-gradient, jnp.ones_like(log_jacobian)))[0]

        return both

    def recorded(self, recentring: Recentring | None, adapt: Value, y: Value) -> Value:
        """Under `jit`, a draw: in warm-up the chain's position, and after it the space's vector."""
        return jnp.where(adapt, y, self.horizon.spreads.position(recentring, y)[0])

    def split(self, every: Any) -> list[Any]:
        """The chains, as they are advanced."""
        if self.is_vectorised:
            return [every]
        return [jax.tree.map(operator.itemgetter(index), every) for index in range(self.chains)]

    def work_for_gpu(self) -> str | None:
        return f"{self.chains:,} chains at once" if self.chains >= MANY_CHAINS else None

    def states(self, state: MCMCState | None, workers: Workers) -> Iterator[MCMCState]:
        # A fit saved by an earlier release has only the two matrices.
        state = state and state._replace(tuning=Coordinates(*state.tuning))
        recentring = state.tuning.recentring if state else self.spreads.plain(self.dtype)

        def compiling() -> Any:
            """On another core, while the modes are found."""
            coordinates = self.coordinates(np.eye(self.posterior.space.size), recentring)
            example = self.observations, *self._widened(self.split(self.blank())[0], coordinates)
            return workers.pool.submit(self.posterior.jit(self.iterate).compiler(*example, 0, True))

        program = self.name, self.most_leapfrogs, self.target, self.chains, recentring is None
        self._sampler = self.posterior.once(program, compiling)
        return super().states(state, workers)

    def init(self, workers: Workers) -> tuple[list[Any], Any]:
        rng, blank = np.random.default_rng(self.seed), self.blank()
        # One run at a time is quicker on the CPU, if the model is small enough for there to be many chains.
        with on_cpu(self.chains >= MANY_CHAINS), waiting("Finding the modes and their curvature"):
            (x, log_density, gradient), coordinates = self._starts(Geometry(self.posterior, workers), rng)
        result_of(self._sampler)
        keys = random_keys(rng, *blank.key.shape[:-1])
        return self.split(blank._replace(x=x, log_density=log_density, gradient=gradient, key=keys)), coordinates

    def planned(self, state: MCMCState) -> MCMCState:
        return state._replace(unstarted=self._unstarted)

    def _starts(self, geometry: Geometry, rng: np.random.Generator) -> tuple[tuple[np.ndarray, ...], Coordinates]:
        """Each chain's position, log density and gradient, and the first coordinates."""
        groups = superchain_of(self.chains)
        count, earlier = groups[-1] + 1, self.earlier
        near = () if earlier is None else list(earlier[np.unique(np.linspace(0, len(earlier) - 1, count).astype(int))])
        modes = geometry.modes(rng, count + 1, near)
        self._unstarted = tuple(each.x for each in modes[count:] if each.counts_beside(modes[0]))
        points = [
            _start_near(geometry, each, modes[0], rng) for each in itertools.islice(itertools.cycle(modes), count)
        ]
        losses, gradients = map(np.array, zip(*map(geometry.loss(modes[0].recentring), points), strict=True))
        starts = tuple(each[groups].astype(self.dtype) for each in (np.array(points), -losses, -gradients))
        return starts, self.coordinates(modes[0].root, modes[0].recentring)

    def advanced(self, chain: Any, tuning: Any, count: int, is_warming: bool, workers: Workers) -> tuple[Any, Draws]:
        sampler, narrowed = self._sampler.result(), self.horizon.narrowed
        chain, draws = jax.device_get(sampler(self.observations, *self._widened(chain, tuning), count, is_warming))
        chain = chain._replace(x=narrowed(chain.x), gradient=narrowed(chain.gradient))
        draws |= {name: narrowed(draws[name]) for name in draws.keys() & {"x", "force"}}
        kept = {name: x for name, x in draws.items() if is_warming or name != "force"}
        return chain, {name: (x[:, :count] if self.is_vectorised else x[:count]).copy() for name, x in kept.items()}

    def coordinates(self, root: np.ndarray, recentring: Recentring | None) -> Coordinates:
        return Coordinates(root.astype(self.dtype), np.linalg.inv(root).astype(self.dtype), recentring)

    def positions(self, state: MCMCState) -> np.ndarray:
        y, recentring = super().positions(state), Coordinates(*state.tuning).recentring
        position = self.posterior.jit(jax.vmap(self.spreads.position, (None, 0)), "position")
        return np.asarray(position(recentring, y)[0]) if recentring else y

    def mixing(self, state: MCMCState) -> dict[str, dict[str, float]]:
        """That of the draws so far. It is kept, since the check for whether to go on comes just before the end."""
        if self._mixing[0] is not state.rounds:
            self._mixing = state.rounds, mixing_of(self.posterior, state.draws["x"])
        return self._mixing[1]

    def diagnose(self, state: MCMCState, draws: Draws) -> MethodResult:
        x, total = draws.pop("x"), draws["diverging"].size
        problems = mixing_problems(x, mixing := self.mixing(state))
        if any(((mode < x.min((0, 1))) | (mode > x.max((0, 1)))).any() for mode in state.unstarted):
            problems.append(
                "The posterior has more modes than there are chains, and the draws miss one. Raise chains=."
            )
        if divergences := int(draws["diverging"].sum()):
            problems.append(
                f"{divergences} of {total} draws diverged, so the posterior may be biased. Give bounds that keep "
                "the parameters where the model can run, or raise target_accept= towards 0.99."
            )
        if (cut_short := int((draws["n_steps"] >= self.most_leapfrogs).sum())) > total / 10:
            problems.append(f"{cut_short} of {total} draws stopped at {self.too_long}")
        return MethodResult(x, tuple(problems), stats=draws, mixing=mixing)
