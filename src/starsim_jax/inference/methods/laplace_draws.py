"""An approximate posterior: draws from Laplace's approximation, corrected by importance resampling and a few moves.

The approximation is made in a mode's recentred coordinates, so a spread is integrated over and not held. A pilot shifts
and widens it. Pareto-smoothed importance sampling (Vehtari and others) then reweights its draws, and says whether they
can be trusted. Where the weights are uneven, short Hamiltonian moves part the copies, and bring the draws on to any
ridge that curves.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from ...backend.workers import Workers
from ...errors import CapabilityError, checked_options, whole_number
from ...options import require_memory
from ..density import LogDensity
from ..fit_target import Fittable
from .method_base import Method, MethodResult
from .modes import Geometry, Mode
from .optimisers import USUAL_STARTS, starting_points

USUAL_DRAWS, MOST_PARETO_K = 500, 0.7
_PILOT_DRAWS, _PILOT_MOVES, _MOVES, _LEAPFROGS = 120, 3, 2, 4
# Weights need no moves after them if they are worth this share of their number, and have at most this Pareto k.
_EVEN, _LIGHT_TAIL = 0.5, 0.5
_NEARLY_EQUAL = 0.8
# Candidates for each draw, where they are not; and the most times that so many are drawn.
_CANDIDATES, _MOST_LOTS = 4, 3
# The least share of the draws that the weights must be worth, and the least share of the moves that must be accepted.
_LEAST_EFFECTIVE, _LEAST_ACCEPTED = 0.2, 0.5
# Other modes count if they hold this share of the mass.
_LEAST_MASS = 0.01
SEVERAL_MODES = "The posterior has several modes, and these draws are of the greatest alone. Use method='nuts'."
_Rows = Float[np.ndarray, "draws size"]


class WeightCheck(NamedTuple):
    """The shape of the tail of some importance weights, how many independent draws they are worth, and their number."""

    pareto_k: float
    effective: float
    candidates: int

    def has_tail_within(self, most: float) -> bool:
        """Pareto's k takes no account of scale, so it means nothing where the weights hardly differ."""
        return self.pareto_k <= most or self.effective >= _NEARLY_EQUAL * self.candidates

    @property
    def needs_no_moves(self) -> bool:
        return self.has_tail_within(_LIGHT_TAIL) and self.effective >= _EVEN * self.candidates


class LaplaceBatch(NamedTuple):
    """Some draws, the check of their weights, and the share of their moves that were accepted."""

    x: _Rows
    weights: WeightCheck
    accepted: float = 1.0


class LaplaceState(NamedTuple):
    """The modes that were found, the greatest first; the draws so far; and how many are wanted."""

    modes: Float[np.ndarray, "modes size"]
    batches: tuple[LaplaceBatch, ...]
    wanted: int

    @property
    def left(self) -> int:
        return self.wanted - sum(len(each.x) for each in self.batches)


class _Points(NamedTuple):
    """Points in a mode's whitened coordinates, with minus the log density and its gradient."""

    w: _Rows
    loss: Float[np.ndarray, " draws"]
    gradient: _Rows

    def only(self, rows: np.ndarray) -> "_Points":
        return _Points(*(each[rows] for each in self))


class _Sampler:
    """Draws about one mode. They start from a t distribution with `shift` and `scale`, in its whitened coordinates."""

    def __init__(self, geometry: Geometry, mode: Mode, rng: np.random.Generator) -> None:
        self.geometry, self.mode, self.rng, self._loss = geometry, mode, rng, geometry.loss(mode.recentring)
        self.shift, self.scale = np.zeros(geometry.size), np.ones(geometry.size)
        # The more numbers, the lighter the tails must be for the weights to be even.
        self.freedom, self.step = 3 * geometry.size + 2, min(0.5, 1.5 * geometry.size**-0.25)

    def _at(self, w: _Rows) -> _Points:
        workers = self.geometry.workers

        def part(rows: _Rows) -> list[tuple[float, np.ndarray]]:
            workers.tick(len(rows))
            return list(map(self._loss, rows))

        parts = workers.map(part, np.array_split(self.mode.centre + w @ self.mode.root.T, -(-len(w) // 20)))
        loss, gradient = map(np.array, zip(*(row for rows in parts for row in rows), strict=True))
        return _Points(w, loss - self.mode.loss, gradient @ self.mode.root)

    def _proposed(self, count: int) -> tuple[_Points, np.ndarray]:
        """Draws in opposite pairs, and their log weights."""
        size, freedom, half = self.geometry.size, self.freedom, -(-count // 2)
        z = self.rng.standard_normal((half, size)) * np.sqrt(freedom / self.rng.chisquare(freedom, (half, 1)))
        z = np.vstack([z, -z])[:count]
        points = self._at(self.shift + self.scale * z)
        return points, (freedom + size) / 2 * np.log1p((z**2).sum(1) / freedom) - points.loss

    def _possible(self, points: _Points) -> np.ndarray:
        """The rows at which the model runs, repeated to make up for those at which it does not."""
        if not len(rows := np.flatnonzero(np.isfinite(points.loss))):
            raise ValueError("The model cannot run at any draw from Laplace's approximation. Use method='nuts'.")
        return np.resize(rows, len(points.w))

    def _moved(self, points: _Points, moves: int) -> tuple[_Points, float]:
        """After Hamiltonian moves, which leave the posterior as it is; and the share of the last that was accepted."""
        for _ in range(moves):
            momentum = self.rng.standard_normal(points.w.shape)
            steps, new = self.step * self.rng.uniform(0.5, 1, (len(momentum), 1)), points
            before, is_lost = points.loss + (momentum**2).sum(1) / 2, np.zeros((len(momentum), 1), bool)
            for _ in range(_LEAPFROGS):
                momentum -= steps / 2 * new.gradient
                # A run far out takes the longest, so a draw that has diverged is run where it began.
                new = self._at(np.where(is_lost, points.w, new.w + steps * momentum))
                momentum -= steps / 2 * new.gradient
                gain = before - new.loss - (momentum**2).sum(1) / 2
                is_lost |= ~(gain[:, None] > -100)
            is_accepted = (np.log(self.rng.uniform(size=len(gain))) < gain) & ~is_lost[:, 0]
            points = _Points(*(np.where(is_accepted, a.T, b.T).T for a, b in zip(new, points, strict=True)))
            self.step *= min(np.exp(1.5 * (is_accepted.mean() - 0.8)), 0.6 / self.step)
        return points, float(is_accepted.mean())

    def _adapt_to(self, points: _Points) -> None:
        """Take their mean and variances. Their gradients remove what noise and error a normal posterior would have."""
        w, _, gradient = points
        products = ((w - w.mean(0)) * gradient).mean(0)
        slopes = np.clip(products / np.maximum(gradient.var(0), 1e-12), 0, 1)
        self.shift = (w - slopes * gradient).mean(0)
        self.scale = np.sqrt(np.maximum(w.var(0) + slopes * (1 - products), 0.25))

    def _resampled(self, count: int, candidates: int, lots: int = 1) -> tuple[_Points, WeightCheck]:
        """Draws by their smoothed weights, unless those are too uneven, from `candidates` times as many."""
        from blackjax.diagnostics import psis_weights

        smoothed, found = self.geometry.density.jit(psis_weights, "psis"), []
        for _ in range(lots):
            found.append(self._proposed(candidates * max(count, _PILOT_DRAWS)))
            points, logs = jax.tree.map(lambda *each: np.concatenate(each), *found)
            rows = self._possible(points)[:count]
            logs, pareto_k = jax.device_get(smoothed((logs - logs.max()).astype(self.geometry.dtype)))
            check = WeightCheck(float(pareto_k), effective := _effective(logs), len(logs))
            # The estimate of k is rough, so one that is too high is tried on more draws, if the weights are of use.
            if effective < _LEAST_EFFECTIVE * count or check.has_tail_within(MOST_PARETO_K):
                break
        if effective >= _LEAST_EFFECTIVE * count:
            totals = np.cumsum(np.exp(logs.astype(float)))
            rows = np.searchsorted(totals, (self.rng.uniform() + self.rng.permutation(count)) / count * totals[-1])
        return points.only(rows), check

    def _placed(self, points: _Points) -> _Rows:
        mode = self.mode
        return np.array([self.geometry.position(mode.recentring, y) for y in mode.centre + points.w @ mode.root.T])

    def batch(self, count: int) -> LaplaceBatch:
        pilot = self._proposed(_PILOT_DRAWS)[0]
        self._adapt_to(pilot.only(self._possible(pilot)))
        pilot, logs = self._proposed(_PILOT_DRAWS)
        rows = self._possible(pilot)
        if _effective(logs) >= _EVEN * len(logs):
            points, check = self._resampled(count, 2)
            if check.needs_no_moves:
                return LaplaceBatch(self._placed(points), check)
        self._adapt_to(self._moved(pilot.only(rows), _PILOT_MOVES)[0])
        self.freedom = self.geometry.size + 4
        points, check = self._resampled(count, _CANDIDATES, _MOST_LOTS)
        if check.needs_no_moves:
            return LaplaceBatch(self._placed(points), check)
        # Draws that could not be resampled have further to go.
        points, accepted = self._moved(points, _MOVES * (1 if check.effective >= _LEAST_EFFECTIVE * count else 2))
        return LaplaceBatch(self._placed(points), check, accepted)


def _effective(logs: np.ndarray) -> float:
    """How many independent draws some log weights are worth."""
    weights = np.exp(logs.astype(float) - logs.max())
    return float(weights.sum() ** 2 / (weights @ weights))


class LaplaceDraws(Method):
    """Draws from Laplace's approximation, corrected and checked: `method='laplace'`."""

    posterior: LogDensity
    name, label, gives_draws = "laplace", "Laplace", True

    @checked_options("the 'laplace' method")
    def __init__(self, sim: Fittable, density: LogDensity, seed: int, /, draws: int = USUAL_DRAWS) -> None:
        super().__init__(sim, density, seed)
        density.require_likelihood("method='laplace'")
        if len(density.devices) > 1:
            raise CapabilityError("method='laplace' makes one run at a time, so it takes one device. Use devices=1.")
        self.draws = self._checked(draws)

    def _checked(self, draws: int) -> int:
        draws, size = whole_number(draws, "draws="), self.posterior.space.size
        require_memory(8 * size * (size + 3 * draws), f"{draws:,} draws of {size:,} numbers", "Take fewer draws")
        return draws

    def is_good_start(self, outcome: MethodResult) -> bool:
        return SEVERAL_MODES not in outcome.problems

    def heading(self, outcome: MethodResult) -> str:
        return f"Laplace's approximation: {outcome.x.shape[1]} draws, Pareto k {outcome.stats['pareto_k'].max():.2f}"

    def work_left(self, state: LaplaceState | None) -> None:
        """The bar counts gradients, and how many are needed is not known."""

    def states(self, state: LaplaceState | None, workers: Workers) -> Iterator[LaplaceState]:
        if state and not state.left:
            return
        geometry, rng = Geometry(self.posterior, workers), self.rng(len(state.batches) if state else 0)
        near = list(state.modes) if state else []
        if state is None and self.earlier is not None:
            # A best point, unlike draws, does not show that its mode is the only one.
            others = USUAL_STARTS if len(self.earlier) == 1 else 1
            near = [self.earlier.mean(0), *starting_points(self.posterior, geometry.loss(None), others, rng)]
        modes = geometry.modes(rng, near=near)
        counted = [each.x for each in modes if each.log_mass >= modes[0].log_mass + np.log(_LEAST_MASS)]
        state = state or LaplaceState(np.array(counted), (), self.draws)
        yield state._replace(batches=(*state.batches, _Sampler(geometry, modes[0], rng).batch(state.left)))

    def outcome(self, state: LaplaceState) -> MethodResult:
        x, problems = np.vstack([each.x for each in state.batches])[None], [SEVERAL_MODES] * (len(state.modes) > 1)
        shapes = np.concatenate([np.full(len(each.x), each.weights.pareto_k) for each in state.batches])[None]
        if not all(each.weights.has_tail_within(MOST_PARETO_K) for each in state.batches):
            doubt = f"Pareto k is {shapes.max():.2f}, above {MOST_PARETO_K}"
        elif any(each.weights.effective < _LEAST_EFFECTIVE * len(each.x) for each in state.batches):
            doubt = "The importance weights are very uneven"
        else:
            doubt = "Most moves were rejected" * any(each.accepted < _LEAST_ACCEPTED for each in state.batches)
        if doubt:
            problems.append(
                f"{doubt}, so the posterior is too far from normal for these draws to be checked, and they may be off "
                "by over a quarter of a standard deviation. Use method='nuts'."
            )
        is_idle = not doubt and shapes.max() > MOST_PARETO_K
        notes = ("Pareto k is high, but is of no account, as the importance weights are nearly equal",) * bool(is_idle)
        # The draws are not chains, so no number has an effective size or an R-hat of its own.
        mixing: dict[str, dict[str, float]] = {name: {} for name in self.posterior.names}
        return MethodResult(x, tuple(problems), notes, stats={"pareto_k": shapes}, mixing=mixing)

    def onward(self, state: LaplaceState, draws: int | None) -> LaplaceState:
        return state._replace(wanted=state.wanted + self._checked(self.draws if draws is None else draws))
