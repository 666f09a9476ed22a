"""The modes of a posterior, each with coordinates in which it is close to a standard normal.

The joint mode of a spread and of what it scales depends on the coordinates, and lies far from the posterior's mass. In
recentred coordinates it is the mode of the spread's marginal, by Laplace's approximation. Those coordinates need the
curvature, which needs a point near the mode, so the two are improved in turn.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from ...backend.arrays import Value
from ...backend.workers import Workers
from ..density import LogDensity, Loss, numpy_loss
from ..recentring import Recentring, Scaling
from .optimisers import FURTHER_STARTS, USUAL_STARTS, Optimum, are_several_modes, descend, starting_points

# Beyond this many numbers, the algebra of BFGS and a second gradient for each difference cost more than they save.
_MANY_NUMBERS = 60
_FEW_NUMBERS = 10
# The widest that a direction is taken to be, where the posterior is flat.
_WIDEST = 3.0
_MOST_PASSES, _STEPS = 6, 300
# A mode this far below the best, in log density and in log mass, holds none of the posterior.
_NEGLIGIBLE = 20


class Mode(NamedTuple):
    """A mode, about which the posterior is close to a standard normal in `w`, where `y = centre + root @ w`.

    Attributes:
        x: Where it is, in the space's own coordinates.
        loss: Minus the log density of `y` there.
        recentring: The change from `y` to `x`, or None where they are the same.
        centre: Where it is, in `y`.
        root: A root of the covariance of `y`. Only its first columns move the spreads, one for each of their numbers.
    """

    x: Float[np.ndarray, " size"]
    loss: float
    recentring: Recentring | None
    centre: Float[np.ndarray, " size"]
    root: Float[np.ndarray, "size size"]

    @property
    def log_mass(self) -> float:
        """By Laplace's approximation."""
        return np.linalg.slogdet(self.root)[1] + len(self.x) / 2 * np.log(2 * np.pi) - self.loss


class Geometry:
    """A posterior's modes and curvature, from its one compiled gradient."""

    def __init__(self, density: LogDensity, workers: Workers) -> None:
        self.density, self.workers, self.spreads = density, workers, density.spreads
        self.size, self.dtype = density.space.size, density.initial.dtype
        self._loss, self._plain = numpy_loss(density, priors=True, jacobian=True), self.spreads.plain(self.dtype)
        self._horizon = horizon = density.horizon
        if self._plain:
            example = horizon.recentring(self._plain), *[horizon.widened(np.zeros(self.size, self.dtype))] * 2
            self._change = density.once("recentring", lambda: density.jit(self._pulled).compiler(*example)())

    def _pulled(self, recentring: Recentring, y: Value, gradient: Value) -> Any:
        spreads = self._horizon.spreads
        (x, log_jacobian), pull = jax.vjp(functools.partial(spreads.position, recentring), y)
        return x, log_jacobian, pull((gradient, -jax.numpy.ones_like(log_jacobian)))[0], spreads.scalings(y)

    def _changed(self, recentring: Recentring | None, y: np.ndarray, gradient: np.ndarray) -> Any:
        horizon = self._horizon
        vectors = (horizon.widened(np.asarray(each, self.dtype)) for each in (y, gradient))
        x, log_jacobian, pulled, scalings = self._change(horizon.recentring(recentring), *vectors)
        return horizon.narrowed(x), log_jacobian, horizon.narrowed(pulled), scalings

    def _scalings(self, x: np.ndarray) -> list[Scaling]:
        scalings = self._horizon.narrowed_scalings(self._changed(self._plain, x, x)[3])
        return jax.tree.map(lambda each: np.asarray(each, float), scalings)

    def position(self, recentring: Recentring | None, y: np.ndarray) -> np.ndarray:
        """The space's vector for `y`."""
        return np.asarray(self._changed(recentring, y, y)[0] if recentring else y, float)

    def recentred(self, recentring: Recentring | None, x: np.ndarray) -> np.ndarray:
        """The `y` for one of the space's vectors."""
        return self.spreads.recentred(recentring, x, self._scalings(x)) if recentring else np.asarray(x, float)

    def loss(self, recentring: Recentring | None) -> Loss:
        """Minus the log density of `y`, and its gradient. Where either is not finite, the loss is infinite."""
        if recentring is None:
            return self._loss
        placed = jax.device_put(self._horizon.recentring(recentring))

        def evaluate(y: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self._loss(self.position(placed, y))
            log_jacobian, pulled = (np.asarray(each, float) for each in self._changed(placed, y, gradient)[1:3])
            value -= float(log_jacobian)
            return (value, pulled) if np.isfinite(value) and np.isfinite(pulled).all() else (np.inf, 0 * y)

        return evaluate

    def modes(self, rng: np.random.Generator, most: int = USUAL_STARTS, near: Sequence[np.ndarray] = ()) -> list[Mode]:
        """Up to `most` modes that could hold mass, the greatest first: from the points `near`, or scattered ones."""
        given, first = [x for x in near if np.isfinite(self._loss(x)[0])], None
        # A model with a walk can explain data in more ways, and most starts may lead to the same poor one.
        usual = USUAL_STARTS * (1 if self.size <= _FEW_NUMBERS else 2)
        points = given[:] or starting_points(self.density, self._loss, max(most, usual), rng)
        if self.size > _MANY_NUMBERS:
            first = self.mode_near(self._descent(None, points.pop(0)).x)
        optima = self._descents(first, points)
        optima += [Optimum(first.x, first.loss, True)] if first else []
        if not given and are_several_modes(optima):
            points = starting_points(self.density, self._loss, USUAL_STARTS + FURTHER_STARTS - usual, rng)[1:]
            optima += self._descents(first, points)
        optima.sort(key=lambda each: each.loss)
        first = first or self.mode_near(optima[0].x)
        # A lower mode may make up for some of that by its width.
        kept = [each.x for each in optima if each.loss < optima[0].loss + _NEGLIGIBLE + min(self.size, _MANY_NUMBERS)]
        # A search in standard scores ends away from the mode that it leads to.
        others = self._apart(first, [first.x, *kept] if self.size > _MANY_NUMBERS else kept)
        return self._distinct([first, *map(self.mode_near, others[:most])])[:most]

    def _distinct(self, modes: Sequence[Mode]) -> list[Mode]:
        """Those that could hold mass and that differ, the greatest first."""
        modes = sorted(modes, key=lambda each: -each.log_mass) if len(modes) > 1 else modes
        best = modes[0]
        others = [each for each in modes[1:] if min(each.loss - best.loss, best.log_mass - each.log_mass) < _NEGLIGIBLE]
        apart = self._apart(best, [best.x, *(each.x for each in others)])
        return [best, *(each for each in others if any(each.x is x for x in apart))]

    def _apart(self, mode: Mode, points: list[np.ndarray]) -> list[np.ndarray]:
        """Those that are over a standard deviation of `mode` from all before them, but for the first."""
        if len(points) == 1:
            return []
        places = np.linalg.solve(mode.root, np.array([self.recentred(mode.recentring, x) for x in points]).T).T
        kept = [0]
        for index, place in enumerate(places):
            if np.linalg.norm(places[kept] - place, axis=1).min() > 1:
                kept.append(index)
        return [points[index] for index in kept[1:]]

    def _descents(self, guide: Mode | None, points: list[np.ndarray]) -> list[Optimum]:
        if guide:
            return self.workers.map(functools.partial(self._descent, guide), points)
        # SciPy's BFGS changes the filters of warnings as it goes, which only one thread may do.
        return [self._descent(None, x) for x in points]

    def _descent(self, guide: Mode | None, x: np.ndarray) -> Optimum:
        """Downhill from `x`: in the coordinates of a mode, or else in standard scores, where a spread cannot vanish."""
        if guide:
            start = np.linalg.solve(guide.root, self.recentred(guide.recentring, x) - guide.centre)
            found = self._whitened_descent(guide, start)
            return Optimum(found.x, found.loss, True)
        scores = None if all(each.is_latent for each in self.spreads.groups) else self._plain
        method = "BFGS" if self.size <= _MANY_NUMBERS else "rough"
        found = descend(self.loss(scores), self.recentred(scores, x), self.workers, method, _STEPS)
        return found._replace(x=self.position(scores, found.x))

    def _whitened_descent(self, mode: Mode, start: np.ndarray) -> Mode:
        loss = self.loss(mode.recentring)

        def whitened(w: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = loss(mode.centre + mode.root @ w)
            return value, gradient @ mode.root

        found = descend(whitened, start, self.workers, "rough", _STEPS)
        centre = mode.centre + mode.root @ found.x
        return mode._replace(x=self.position(mode.recentring, centre), loss=found.loss, centre=centre)

    def mode_near(self, x: np.ndarray) -> Mode:
        """The mode that is downhill of `x`, where the density must be above zero."""
        free = np.setdiff1d(np.arange(self.size), self.spreads.hyper)
        root = 0.01 * np.eye(len(free))
        for count in range(_MOST_PASSES):
            root = root_of(curvature_along(self._loss, x, root, self.dtype, self.workers, free))
            about = self._about(x, free, root)
            mode = self._whitened_descent(about, np.zeros(self.size))
            # The first differences were taken before any scale was known.
            if about.loss - mode.loss < 0.01 * np.sqrt(self.size) and (count or self.size > _MANY_NUMBERS):
                break
            x = mode.x
        return mode

    def _about(self, x: np.ndarray, free: np.ndarray, conditional: np.ndarray) -> Mode:
        """The coordinates that the curvature at `x` gives."""
        if not self._plain:
            return Mode(x, self._loss(x)[0], None, x, conditional)
        hyper, at, root = self.spreads.hyper, self._scalings(x), np.zeros((self.size, len(free)))
        root[free] = conditional
        recentring: Any = jax.tree.map(lambda each: each.astype(self.dtype), self.spreads.recentring(x, root, at))
        centre, loss = self.spreads.recentred(recentring, x, at), self.loss(recentring)
        # At given spreads the change is linear, so only the curvature along the spreads is still unknown.
        root, axes = (self.spreads.recentred(recentring, x + root.T, at) - centre).T, np.eye(self.size)[:, hyper]
        changes = _differences(loss, centre, 0.1 * axes, self.dtype, self.workers) / 0.1
        cross = root.T @ changes
        marginal = (changes[hyper] + changes[hyper].T) / 2 - cross.T @ cross
        first = (axes - root @ cross) @ root_of(marginal)
        return Mode(x, loss(centre)[0], recentring, centre, np.hstack([first, root]))


def _differences(
    loss: Loss, point: np.ndarray, directions: np.ndarray, dtype: np.dtype, workers: Workers
) -> np.ndarray:
    """The Hessian times each direction, which should be about a standard deviation long."""
    step, here = 0.01 if dtype == np.float64 else 0.2, loss(point)[1]

    def along(direction: np.ndarray) -> np.ndarray:
        workers.tick()
        found = []
        for length in (step, -step):
            value, gradient = loss(point + length * direction)
            found += [(gradient - here) / length] if np.isfinite(value) else []
            if found and len(point) > _MANY_NUMBERS:
                break
        return np.mean(found or [0 * here], 0)

    parts = workers.map(lambda rows: list(map(along, rows)), np.array_split(directions.T, 8))
    return np.array([row for part in parts for row in part]).T


def curvature_along(
    loss: Loss, x: np.ndarray, guess: np.ndarray, dtype: np.dtype, workers: Workers, free: Any = slice(None)
) -> np.ndarray:
    """The Hessian in the `free` numbers, by differences along a `guess` at a root of its inverse."""
    directions = np.zeros((len(x), len(guess)))
    directions[free] = guess
    inverse, curvature = np.linalg.inv(guess), guess.T @ _differences(loss, x, directions, dtype, workers)[free]
    return inverse.T @ (curvature + curvature.T) / 2 @ inverse


def root_of(precision: np.ndarray) -> np.ndarray:
    """A root of the covariance, which is of limited width where the posterior is flat."""
    values, vectors = np.linalg.eigh(precision)
    return vectors / np.sqrt(np.maximum(abs(values), _WIDEST**-2))
