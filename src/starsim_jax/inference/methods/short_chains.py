"""Short Hamiltonian chains in a mode's whitened coordinates, for draws that importance weights cannot correct.

They begin at draws from Laplace's approximation, so they need little warm-up, and go on until every number's place and
spread are known well enough. They move in step, so that each change of coordinates is one product of matrices, and they
call the gradient that found the mode, so that the model is not compiled again.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from .diagnostics import effective_size
from .hamiltonian import correction

CHAINS = 12
Rows = Float[np.ndarray, "draws size"]
# The moves in each window of warm-up, and the fewest that are kept of each chain.
_WINDOWS, _FEWEST_MOVES = (6, 10), 30
# The effective draws that the chains go on for, as a share of those wanted.
EFFECTIVE = 0.5
# The most gradients that they may take in warm-up, and after it for each draw that is wanted. NUTS takes about as many.
_MOST_IN_WARMUP, _MOST_PER_DRAW = 9000, 80
# The fewest effective draws of any one number. Among many numbers, the least estimate is low by chance.
LEAST_EFFECTIVE = 100
# Beyond this many numbers, warm-up has too few draws to learn their correlations.
_FEW_NUMBERS = 100
# The number of the widest coordinates in which slow directions are looked for.
_WIDEST = 8
# In about a quarter of a turn, a normal posterior forgets both a draw's place and its distance from the mean.
_LENGTH, _JITTER = 1.7, 0.25
_TARGET_ACCEPTED, _SHORTEST_STEP, _LONGEST_STEP = 0.8, 0.1, 0.85
# How far the energy may range within a move, and how often its steps may be halved to that end.
_TOLERANCE, _MOST_HALVINGS = 2.5, 3


class Points(NamedTuple):
    """Points in a mode's whitened coordinates, with minus the log density, its gradient, and the space's vectors."""

    w: Rows
    loss: Float[np.ndarray, " draws"]
    gradient: Rows
    x: Rows

    def only(self, rows: np.ndarray) -> "Points":
        return Points(*(each[rows] for each in self))

    def put(self, rows: np.ndarray, new: "Points") -> None:
        for own, values in zip(self, new, strict=True):
            own[rows] = values


class ChainCheck(NamedTuple):
    """The fewest effective draws of any number, the index of that number, and the share of moves that diverged."""

    effective: float
    slowest: int
    diverged: float


def _effective_sizes(x: Float[np.ndarray, "chains draws size"]) -> np.ndarray:
    """For each number, the lesser of those for its place and for its spread."""
    return np.array([min(effective_size(each), effective_size(abs(each - np.median(each)))) for each in x.T.mT])


class ShortChains:
    """Chains from the `points`, where `at` evaluates whitened coordinates and `scale` is about their width."""

    def __init__(self, at: Callable[[Rows], Points], points: Points, scale: np.ndarray, rng: np.random.Generator):
        self.at, self.points, self.rng, self.root = at, points, rng, np.diag(scale)
        self.step = min(0.5, 1.5 * len(scale) ** -0.25)
        self.gradients_left = _MOST_IN_WARMUP
        self.diverged: list[float] = []

    def _followed(
        self, start: Points, momentum: Rows, lengths: Rows, leapfrogs: int
    ) -> tuple[Points, Rows, np.ndarray]:
        """Where trajectories end, their momenta there, and the energy that they lost: NaN if it ranged too far."""
        rows, steps = np.arange(len(momentum)), lengths / leapfrogs
        end, momentum = start.only(rows), momentum.copy()
        first = start.loss + (momentum**2).sum(1) / 2
        energy, low, high = first.copy(), first.copy(), first.copy()
        for _ in range(leapfrogs):
            half = momentum[rows] - steps[rows] / 2 * (end.gradient[rows] @ self.root)
            end.put(rows, new := self.at(end.w[rows] + steps[rows] * (half @ self.root.T)))
            self.gradients_left -= len(rows)
            momentum[rows] = half - steps[rows] / 2 * (new.gradient @ self.root)
            with np.errstate(over="ignore"):
                energy[rows] = new.loss + (momentum[rows] ** 2).sum(1) / 2
            low, high = np.minimum(low, energy), np.maximum(high, energy)
            if not len(rows := np.flatnonzero(high - low < _TOLERANCE)):
                break
        return end, momentum, np.where(high - low < _TOLERANCE, first - energy, np.nan)

    def _move(self) -> float:
        """One move of each chain. Returns the mean chance of acceptance at the full step.

        A long tail is often a narrow ridge, which one step size would seldom enter. So a move that does not hold the
        energy is made again in shorter steps. It is reversible only if longer ones would not hold on the way back.
        """
        start, left = self.points, np.arange(len(self.points.w))
        momenta, chances = self.rng.standard_normal(start.w.shape), self.rng.uniform(size=len(left))
        lengths = _LENGTH * self.rng.uniform(1 - _JITTER, 1 + _JITTER, (len(left), 1))
        self.points, leapfrogs = start.only(left), math.ceil(_LENGTH / self.step)
        for halvings in range(_MOST_HALVINGS + 1):
            end, last, gain = self._followed(start.only(left), momenta[left], lengths[left], leapfrogs << halvings)
            odds = np.nan_to_num(np.exp(np.minimum(gain, 0)))
            if not halvings:
                accepted = float(odds.mean())
            taken = np.flatnonzero(chances[left] < odds)
            for fewer in range(halvings):
                if len(taken):
                    back = self._followed(end.only(taken), -last[taken], lengths[left[taken]], leapfrogs << fewer)
                    taken = taken[np.isnan(back[2])]
            self.points.put(left[taken], end.only(taken))
            if not len(left := left[np.isnan(gain)]):
                break
        self.diverged.append(len(left) / len(chances))
        return accepted

    def _run(self, moves: int, gain: float) -> Points:
        """The points after each move, shaped (chains, moves, ...). The step is tuned as fast as `gain` says."""
        trail = []
        for count in range(moves):
            self.step *= np.exp(gain * (self._move() - _TARGET_ACCEPTED) / np.sqrt(1 + count))
            self.step = float(np.clip(self.step, _SHORTEST_STEP, _LONGEST_STEP))
            trail.append(self.points)
            if self.gradients_left <= 0:
                break
        return Points(*(np.stack(each, 1) for each in zip(*trail, strict=True)))

    def _learn(self, trail: Points) -> None:
        """Correct the covariance by these points and their gradients."""
        w, gradient = (each.reshape(-1, each.shape[2]) for each in (trail.w, trail.gradient))
        w, gradient = w - w.mean(0), gradient - gradient.mean(0)
        if w.shape[1] <= _FEW_NUMBERS:
            scales, directions = correction(np.linalg.solve(self.root, w.T).T, gradient @ self.root)
            self.root = self.root @ (directions * scales)
        # Along a ridge that curves, as a spread's does, the posterior is far wider than its curvature says.
        whitened = np.linalg.solve(self.root, w.T)
        wide = np.argsort(-whitened.var(1))[:_WIDEST]
        directions, widths, _ = np.linalg.svd(whitened[wide] / np.sqrt(len(w)), full_matrices=False)
        is_real = widths > 1 + 2 * np.sqrt(len(wide) / len(w))
        self.root[:, wide] = self.root[:, wide] @ (directions * np.where(is_real, widths, 1))

    def warm_up(self) -> bool:
        """Whether the chains move cheaply enough to be of use."""
        for moves in _WINDOWS:
            trail = self._run(moves, 1.5)
            if self.gradients_left <= 0:
                return False
            self._learn(trail)
        self._run(3, 1.0)
        return True

    def draws(self, count: int, spans: Sequence[slice]) -> tuple[Rows, ChainCheck]:
        """So many of the space's vectors, evenly spaced through the chains. `spans` are those of its parameters."""
        chains, self.diverged = len(self.points.w), []
        moves = max(math.ceil(count / chains), _FEWEST_MOVES)
        self.gradients_left = budget = _MOST_PER_DRAW * chains * moves
        wanted, x = EFFECTIVE * count, (trail := self._run(moves, 0)).x
        while True:
            slowness = 1 / np.maximum(sizes := _effective_sizes(x), 1)
            shortfall = max(LEAST_EFFECTIVE * slowness.max(), *(wanted * slowness[span].mean() for span in spans))
            # They stop when they have enough, or if all that they may take would be far too few.
            if self.gradients_left <= 0 or not 1 < shortfall < 2 * budget / (budget - self.gradients_left):
                break
            if shortfall > 2:
                self._learn(trail)
                self._run(3, 1.0)
            trail = self._run(math.ceil(x.shape[1] * np.clip(shortfall - 1, 0.25, 0.6)), 0)
            x = np.concatenate([x, trail.x], 1)
        every = x.reshape(-1, x.shape[2])
        chosen = self.rng.permutation(np.linspace(0, len(every) - 1, count).round().astype(int))
        return every[chosen], ChainCheck(float(sizes.min()), int(sizes.argmin()), float(np.mean(self.diverged)))
