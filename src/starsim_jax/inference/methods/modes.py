"""The modes of a posterior, each with coordinates in which it is close to a standard normal.

The joint mode of a spread and of what it scales depends on the coordinates, and lies far from the posterior's mass. In
recentred coordinates it is the mode of the spread's marginal, by Laplace's approximation. Those coordinates need the
curvature, which needs a point near the mode, so the two are improved in turn.
"""

import functools
import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from ...backend.arrays import Value
from ...backend.workers import Workers
from ...options import options
from ..density import LogDensity, Loss, numpy_loss
from ..recentring import Recentring, Scaling
from .downhill import Point, downhill
from .optimisers import FURTHER_STARTS, USUAL_STARTS, starting_points, usual_starts

# Beyond this many numbers, a second gradient for each difference costs more than it saves.
_MANY_NUMBERS = 60
# The widest that a direction is taken to be, where the posterior is flat.
_WIDEST = 3.0
_MOST_PASSES, _STEPS = 6, 300
# A mode this far below the best, in log density and in log mass, holds none of the posterior.
_NEGLIGIBLE = 20
# A descent far from a mode's height ends once so many steps have gained less than this share of the difference.
_LATELY, _SLOW = 10, 0.02
# One with no curvature to guide it ends once they have gained less than this.
_LITTLE = 5.0
# The rows whose coordinates are changed by one call.
_BATCH = 12
# The seconds that a gradient must take for threads to gain more than handing over to them costs.
_WORTH_THREADS = 4e-4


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

    def counts_beside(self, greatest: "Mode") -> bool:
        """Whether it holds a hundredth of that one's mass."""
        return self.log_mass >= greatest.log_mass + np.log(0.01)


class Geometry:
    """A posterior's modes and curvature, from its one compiled gradient."""

    def __init__(self, density: LogDensity, workers: Workers) -> None:
        self.density, self.workers, self.spreads = density, workers, density.spreads
        self.size, self.dtype = density.space.size, density.initial.dtype
        self._loss, self._plain = numpy_loss(density, priors=True, jacobian=True), self.spreads.plain(self.dtype)
        # A lower mode may make up for some of its depth by its width.
        self._margin = _NEGLIGIBLE + min(self.size, _MANY_NUMBERS)
        self._quickest, self._horizon = np.inf, (horizon := density.horizon)
        if self._plain:
            example = horizon.recentring(self._plain), *[horizon.widened(np.zeros(self.size, self.dtype))] * 2
            self._change = density.once(
                "recentring", lambda: density.jit(self._pulled).compiler(*example, is_brief=True)()
            )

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

    def losses(self, recentring: Recentring | None) -> Callable[[np.ndarray], tuple[np.ndarray, ...]]:
        """As `loss` is, for rows of `y`, on all the cores; and it gives the space's vectors too."""
        horizon, placed = self._horizon, jax.device_put(self._horizon.recentring(recentring))

        def changed(y: np.ndarray, gradient: np.ndarray) -> list[np.ndarray]:
            rows = (horizon.widened(np.resize(each, (_BATCH, self.size)).astype(self.dtype)) for each in (y, gradient))
            x, log_jacobian, pulled = (np.asarray(each, float)[: len(y)] for each in self._change_rows(placed, *rows))
            return [horizon.narrowed(x), log_jacobian, horizon.narrowed(pulled)]

        def part(rows: np.ndarray) -> list[tuple[float, np.ndarray]]:
            self.workers.tick(len(rows))
            began, found = time.perf_counter(), list(map(self._loss, rows))
            self._quickest = min(self._quickest, (time.perf_counter() - began) / len(rows))
            return found

        def batch(y: np.ndarray) -> tuple[np.ndarray, ...]:
            x = changed(y, y)[0] if recentring else y
            threads = min(options.threads(), len(x)) if self._quickest > _WORTH_THREADS else 1
            parts = self.workers.map(part, np.array_split(x, threads)) if threads > 1 else [part(x)]
            value, gradient = map(np.array, zip(*itertools.chain(*parts), strict=True))
            if recentring:
                _, log_jacobian, gradient = changed(y, gradient)
                value = value - log_jacobian
            is_finite = np.isfinite(value) & np.isfinite(gradient).all(1)
            return np.where(is_finite, value, np.inf), np.where(is_finite[:, None], gradient, 0.0), x

        def evaluate(y: np.ndarray) -> tuple[np.ndarray, ...]:
            batches = (batch(y[start : start + _BATCH]) for start in range(0, len(y), _BATCH))
            return tuple(map(np.concatenate, zip(*batches, strict=True)))

        return evaluate

    @functools.cached_property
    def _change_rows(self) -> Any:
        def pulled(recentring: Recentring, y: Value, gradient: Value) -> Any:
            return jax.vmap(self._pulled, (None, 0, 0))(recentring, y, gradient)[:3]

        rows = self._horizon.widened(np.zeros((_BATCH, self.size), self.dtype))
        example = self._horizon.recentring(self._plain), rows, rows
        return self.density.once(
            "recentring rows", lambda: self.density.jit(pulled).compiler(*example, is_brief=True)()
        )

    def modes(self, rng: np.random.Generator, most: int = USUAL_STARTS, near: Sequence[np.ndarray] = ()) -> list[Mode]:
        """Up to `most` modes that could hold mass, the greatest first: from the points `near`, and scattered ones.

        New data may favour any mode, so points from an earlier fit take the place of no others.
        """
        given, usual = [x for x in near if np.isfinite(self._loss(x)[0])], usual_starts(self.size)
        first, *points = *given, *starting_points(self.density, self._loss, usual, rng)
        # Where the curvature is dear, it is first taken so near the mode that once is enough.
        first = self._first_descent(first, _LITTLE if self.size <= _MANY_NUMBERS else _LITTLE / 100)
        found, are_several = self._searched([self.mode_near(first)], points, most)
        if are_several:
            points = starting_points(self.density, self._loss, USUAL_STARTS + FURTHER_STARTS - usual, rng)[1:]
            found, _ = self._searched(found, points, most)
        return found

    def _searched(self, found: list[Mode], points: list[np.ndarray], most: int) -> tuple[list[Mode], bool]:
        """The modes, with any that these points lead to; and whether any led away from the highest."""
        are_several = False
        for x in points:
            guide = min(found, key=lambda each: each.loss)
            if (end := self._descent_beside(guide, self._first_descent(x))) is None:
                continue
            worst = max(each.loss for each in found) if len(found) == most else guide.loss + self._margin
            if end.loss < worst and not any(self._is_at(each, end.x) for each in found):
                end = self.mode_near(end.x)
                found = self._distinct([*found, end])[:most]
            are_several |= abs(end.loss - guide.loss) > 0.5 and not self._is_at(guide, end.x)
        return found, are_several

    def _distinct(self, modes: Sequence[Mode]) -> list[Mode]:
        """Those that could hold mass and that differ, the greatest first."""
        kept: list[Mode] = []
        for mode in sorted(modes, key=lambda each: -each.log_mass):
            is_slight = kept and min(mode.loss - kept[0].loss, kept[0].log_mass - mode.log_mass) >= _NEGLIGIBLE
            if not is_slight and not any(self._is_at(each, mode.x) for each in kept):
                kept.append(mode)
        return kept

    def _whitened(self, mode: Mode, x: np.ndarray) -> np.ndarray:
        return np.linalg.solve(mode.root, self.recentred(mode.recentring, x) - mode.centre)

    def _is_at(self, mode: Mode, x: np.ndarray) -> bool:
        """Whether `x` is within a standard deviation of it."""
        return bool(np.linalg.norm(self._whitened(mode, x)) <= 1)

    def _descent(self, loss: Loss, start: np.ndarray, until: Callable[[Point, float], bool] | None = None) -> Point:
        """`until` is given each point, and what the last few steps gained."""
        losses = [np.inf] * _LATELY
        for point in itertools.islice(downhill(loss, start), max(_STEPS, self.size // 2)):
            self.workers.tick()
            if until and until(point, losses[-_LATELY] - point.loss):
                break
            losses.append(point.loss)
        return point

    def _first_descent(self, x: np.ndarray, little: float = _LITTLE) -> np.ndarray:
        """In standard scores, where a spread cannot vanish. Far from a mode, its curvature would only mislead."""
        scores = None if all(each.is_latent for each in self.spreads.groups) else self._plain
        end = self._descent(self.loss(scores), self.recentred(scores, x), lambda _, gain: gain < little)
        return self.position(scores, end.x)

    def _descent_beside(self, guide: Mode, x: np.ndarray) -> Mode | None:
        """Downhill from `x` in the coordinates of a mode, for as long as is of use. None if it leads to that mode."""
        is_home = False

        def is_enough(point: Point, gain: float) -> bool:
            nonlocal is_home
            w, gap = point.x, point.loss - guide.loss
            # Both the slope and the height are those of the mode's own normal.
            is_home = bool(np.linalg.norm(point.gradient - w) < 1 and abs(gap - w @ w / 2) < 1)
            return is_home or abs(gap) > max(self._margin, gain / _SLOW)

        end = self._whitened_descent(guide, self._whitened(guide, x), is_enough)
        return None if is_home else end

    def _whitened_descent(
        self, mode: Mode, start: np.ndarray, until: Callable[[Point, float], bool] | None = None
    ) -> Mode:
        loss = self.loss(mode.recentring)

        def whitened(w: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = loss(mode.centre + mode.root @ w)
            return value, gradient @ mode.root

        found = self._descent(whitened, start, until)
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
            # The first differences were taken before any scale was known. A typical draw is size / 2 below the mode.
            gain = about.loss - mode.loss
            if gain < 0.01 * self.size if self.size > _MANY_NUMBERS else count and gain < 0.01 * np.sqrt(self.size):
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
