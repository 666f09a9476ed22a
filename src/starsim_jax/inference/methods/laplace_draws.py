"""An approximate posterior: draws from Laplace's approximation, corrected by importance resampling and a few moves.

The approximation is made in a mode's recentred coordinates, so a spread is integrated over and not held. A pilot shifts
and widens it. Pareto-smoothed importance sampling (Vehtari and others) then reweights its draws, and says whether they
can be trusted. Where the weights are uneven, short Hamiltonian moves part the copies, and bring the draws on to any
ridge that curves. A skewed value has much of its variance far out, so some candidates are put there, and the spread of
its draws is checked against theirs.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from ...backend.workers import Workers
from ...errors import CapabilityError, checked_options, whole_number
from ...io.display import listed
from ...options import require_memory
from ..density import LogDensity
from ..fit_target import Fittable
from ..parameter_space import Space
from .method_base import Method, MethodResult
from .modes import GUARD_STARTS, Geometry, Mode
from .optimisers import USUAL_STARTS, starting_points

USUAL_DRAWS, MOST_PARETO_K = 500, 0.7
_PILOT_DRAWS, _PILOT_MOVES, _MOVES, _LEAPFROGS = 120, 2, 2, 4
# Weights need no moves after them if they are worth this share of their number, and have at most this Pareto k.
_EVEN, _LIGHT_TAIL = 0.5, 0.5
_NEARLY_EQUAL = 0.8
# Candidates for each draw, where they are not; and the most times that so many are drawn.
_CANDIDATES, _MOST_LOTS = 4, 3
# The least share of the draws that the weights must be worth, and the least share of the moves that must be accepted.
_LEAST_EFFECTIVE, _LEAST_ACCEPTED = 0.2, 0.5
# A value has a long tail if its logarithm's standard deviation is above this. The most that are given candidates.
_SKEWED, _MOST_TAILS = 0.35, 4
# The share of the candidates that are put in those tails, and how many standard deviations out.
_IN_TAILS, _FAR_OUT = 0.3, (1.5, 2.5)
# The draws in the cloud that finds the ridge out there, and its steps.
_CLOUD, _RIDGE_STEPS = 24, 4
# How far the standard deviation of such a value's draws may be from that of its weighted candidates.
_MOST_SPREAD_ERROR = 0.22
# The least that a scale is cut to. Draws that need that and moves too lie on a piece of a ridge that curves sharply.
_NARROWEST = 0.5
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
    """Some draws, the check of their weights, and the share of their moves that were accepted.

    `tails` has the index of each long-tailed number, and the standard deviation of its `_shape` by the weights.
    """

    x: _Rows
    weights: WeightCheck
    accepted: float = 1.0
    tails: tuple[tuple[int, float], ...] = ()
    is_on_thin_ridge: bool = False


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


def _bounds_of(space: Space) -> np.ndarray:
    """How many bounds stretch each number's scale."""
    counts = ((1 * np.isfinite(x.low) + np.isfinite(x.high)) * (not x.is_standardised) for x in space.unknowns)
    return np.concatenate([each.ravel() for each in counts])


def _shape(space: Space, x: _Rows, index: int) -> np.ndarray:
    """A bounded number's values, but for a shift and a factor."""
    with np.errstate(over="ignore"):
        return np.exp(x[:, index]) if _bounds_of(space)[index] == 1 else 1 / (1 + np.exp(-x[:, index]))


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

    def _long_tails(self) -> tuple[np.ndarray, _Rows]:
        """The indices of the most skewed values, and a place in each one's tail, in the t distribution's own units."""
        if not (bounds := _bounds_of(self.geometry.density.space)).any():
            return np.zeros(0, int), np.zeros((0, len(bounds)))
        centre, *others = self._placed(np.vstack([self.shift, self.shift + np.diag(0.1 * self.scale)]))
        slopes = (np.array(others) - centre).T / 0.1
        # Between two bounds, the tail points away from the nearer.
        skews = np.linalg.norm(slopes, axis=1) * np.where(bounds == 2, -np.tanh(centre / 2), bounds)
        chosen = np.argsort(-abs(skews))[: min(_MOST_TAILS, int((abs(skews) > _SKEWED).sum()))]
        ways = slopes[chosen] * np.sign(skews[chosen, None])
        ways /= np.linalg.norm(ways, axis=1, keepdims=True)
        return chosen, np.reshape([self._on_ridge(way, far) for way in ways for far in _FAR_OUT], (-1, len(bounds)))

    def _on_ridge(self, way: np.ndarray, far: float) -> np.ndarray:
        """The place so `far` along a `way`, moved across it to where a cloud of draws has the least mean loss."""
        across = np.eye(len(way)) - np.outer(way, way)
        cloud = self.rng.standard_normal((_CLOUD // 2, len(way))) @ across
        place, step, least, length = far * way, 0 * way, np.inf, 1.0
        for _ in range(_RIDGE_STEPS):
            points = self._at(self.shift + self.scale * (place + length * step + np.vstack([cloud, -cloud])))
            if points.loss.mean() < least:
                place, least = place + length * step, points.loss.mean()
                step = -(points.gradient.mean(0) / self.scale) @ across
            else:
                length /= 3
        return place

    def _proposed(self, count: int, tails: _Rows | None = None) -> tuple[_Points, np.ndarray]:
        """Draws in opposite pairs, of which some are about the places in `tails`; and their log weights."""
        size, freedom, half = self.geometry.size, self.freedom, -(-count // 2)
        z = self.rng.standard_normal((half, size)) * np.sqrt(freedom / self.rng.chisquare(freedom, (half, 1)))
        centres = np.vstack([np.zeros(size), *(() if tails is None else tails)])
        pairs = np.full(len(centres), int(_IN_TAILS * half / max(len(centres) - 1, 1)))
        pairs[0] = half - pairs[1:].sum()
        own = np.repeat(centres, pairs, 0)
        z = np.vstack([own + z, own - z])[:count]
        points = self._at(self.shift + self.scale * z)
        parts = [-(freedom + size) / 2 * np.log1p(((z - each) ** 2).sum(1) / freedom) for each in centres]
        return points, -np.logaddexp.reduce(np.log(pairs / half)[:, None] + parts) - points.loss

    def _possible(self, points: _Points) -> np.ndarray:
        """The rows at which the model runs, repeated to make up for those at which it does not."""
        if not len(rows := np.flatnonzero(np.isfinite(points.loss))):
            raise ValueError("The model cannot run at any draw from Laplace's approximation. Use method='nuts'.")
        return np.resize(rows, len(points.w))

    def _moves(self, points: _Points) -> Iterator[tuple[_Points, float]]:
        """After each of endless Hamiltonian moves, which leave the posterior as it is; and the share accepted.

        Every other move keeps its momentum, since two in one direction reach much further into a tail.
        """
        for count in itertools.count():
            if count % 2 == 0:
                start = self.rng.standard_normal(points.w.shape)
            steps = self.step * self.rng.uniform(0.5, 1, (len(start), 1)) * self.scale
            before, is_lost = points.loss + (start**2).sum(1) / 2, np.zeros((len(start), 1), bool)
            new, momentum = points, start.copy()
            for _ in range(_LEAPFROGS):
                momentum -= steps / 2 * new.gradient
                # A run far out takes the longest, so a draw that has diverged is run where it began.
                new = self._at(np.where(is_lost, points.w, new.w + steps * momentum))
                momentum -= steps / 2 * new.gradient
                with np.errstate(over="ignore"):
                    gain = before - new.loss - (momentum**2).sum(1) / 2
                is_lost |= ~(gain[:, None] > -100)
            is_accepted = (np.log(self.rng.uniform(size=len(gain))) < gain) & ~is_lost[:, 0]
            points = _Points(*(np.where(is_accepted, a.T, b.T).T for a, b in zip(new, points, strict=True)))
            start = np.where(is_accepted[:, None], momentum, -start)
            self.step *= min(np.exp(1.5 * (is_accepted.mean() - 0.8)), 0.6 / self.step)
            yield points, float(is_accepted.mean())

    def _moved(self, points: _Points, moves: int) -> tuple[_Points, float]:
        return next(itertools.islice(self._moves(points), moves - 1, None))

    def _adapt_to(self, points: _Points) -> None:
        """Take their mean and variances. Their gradients remove what noise and error a normal posterior would have."""
        w, _, gradient = points
        products = ((w - w.mean(0)) * gradient).mean(0)
        slopes = np.clip(products / np.maximum(gradient.var(0), 1e-12), 0, 1)
        self.shift = (w - slopes * gradient).mean(0)
        self.scale = np.sqrt(np.maximum(w.var(0) + slopes * (1 - products), _NARROWEST**2))

    def _resampled(self, count: int, candidates: int, lots: int = 1) -> tuple[_Points, LaplaceBatch]:
        """Draws by their smoothed weights, unless those are too uneven, from `candidates` times as many."""
        from blackjax.diagnostics import psis_weights

        smoothed, found = self.geometry.density.jit(psis_weights, "psis"), []
        skewed, places = self._long_tails()
        for _ in range(lots):
            found.append(self._proposed(candidates * max(count, _PILOT_DRAWS), places))
            points, logs = jax.tree.map(lambda *each: np.concatenate(each), *found)
            rows = self._possible(points)[:count]
            logs, pareto_k = jax.device_get(smoothed((logs - logs.max()).astype(self.geometry.dtype)))
            check = WeightCheck(float(pareto_k), effective := _effective(logs), len(logs))
            # The estimate of k is rough, so one that is too high is tried on more draws, if the weights are of use.
            if effective < _LEAST_EFFECTIVE * count or check.has_tail_within(MOST_PARETO_K):
                break
        if effective < _LEAST_EFFECTIVE * count:
            return points.only(rows), LaplaceBatch(self._placed(points.w[rows]), check)
        is_of_use = (weights := np.exp(logs.astype(float))) > 0
        points, weights = points.only(is_of_use), weights[is_of_use]
        x, space = self._placed(points.w), self.geometry.density.space
        # In order along the longest tail, so that each part of it gets its due of the draws.
        order = np.argsort(x[:, skewed[0]]) if len(skewed) else np.arange(len(x))
        totals = np.cumsum(weights[order])
        rows = order[np.searchsorted(totals, (self.rng.uniform() + self.rng.permutation(count)) / count * totals[-1])]
        tails = tuple((int(i), float(np.cov(_shape(space, x, i), aweights=weights, ddof=0)) ** 0.5) for i in skewed)
        return points.only(rows), LaplaceBatch(x[rows], check, tails=tails)

    def _placed(self, w: _Rows) -> _Rows:
        recentring = jax.device_put(self.geometry.density.horizon.recentring(self.mode.recentring))
        return np.array([self.geometry.position(recentring, y) for y in self.mode.centre + w @ self.mode.root.T])

    def batch(self, count: int) -> LaplaceBatch:
        pilot = self._proposed(_PILOT_DRAWS)[0]
        self._adapt_to(pilot.only(self._possible(pilot)))
        pilot, logs = self._proposed(_PILOT_DRAWS)
        rows = self._possible(pilot)
        if _effective(logs) >= _EVEN * len(logs):
            points, batch = self._resampled(count, 2)
            if batch.weights.needs_no_moves:
                return batch
        self._adapt_to(self._moved(pilot.only(rows), _PILOT_MOVES)[0])
        self.freedom = self.geometry.size + 4
        points, batch = self._resampled(count, _CANDIDATES, _MOST_LOTS)
        if (check := batch.weights).needs_no_moves:
            return batch
        # Draws that could not be resampled have further to go.
        points, accepted = self._moved(points, _MOVES * (1 if check.effective >= _LEAST_EFFECTIVE * count else 2))
        is_thin = bool(self.scale.min() <= _NARROWEST)
        return batch._replace(x=self._placed(points.w), accepted=accepted, is_on_thin_ridge=is_thin)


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
            others = USUAL_STARTS if len(self.earlier) == 1 else GUARD_STARTS
            near = [self.earlier.mean(0), *starting_points(self.posterior, geometry.loss(None), others, rng)]
        modes = geometry.modes(rng, near=near)
        counted = [each.x for each in modes if each.counts_beside(modes[0])]
        state = state or LaplaceState(np.array(counted), (), self.draws)
        yield state._replace(batches=(*state.batches, _Sampler(geometry, modes[0], rng).batch(state.left)))

    def outcome(self, state: LaplaceState) -> MethodResult:
        x, problems = np.vstack([each.x for each in state.batches])[None], [SEVERAL_MODES] * (len(state.modes) > 1)
        shapes = np.concatenate([np.full(len(each.x), each.weights.pareto_k) for each in state.batches])[None]
        if not all(each.weights.has_tail_within(MOST_PARETO_K) for each in state.batches):
            doubt = f"Pareto k is {shapes.max():.2f}, above {MOST_PARETO_K}"
        elif any(each.weights.effective < _LEAST_EFFECTIVE * len(each.x) for each in state.batches):
            doubt = "The importance weights are very uneven"
        elif any(each.is_on_thin_ridge for each in state.batches):
            doubt = "The draws lie on a thin ridge that curves"
        else:
            doubt = "Most moves were rejected" * any(each.accepted < _LEAST_ACCEPTED for each in state.batches)
        if doubt:
            problems.append(
                f"{doubt}, so the posterior is too far from normal for these draws to be checked, and they may be off "
                "by over a quarter of a standard deviation. Use method='nuts'."
            )
        elif names := self._with_doubtful_spreads(state, x[0]):
            problems.append(
                f"The tail of {listed(names)} is too long for these draws, so its standard deviation may be off by "
                "a quarter or more. Take more with fit.resume(), or use method='nuts'."
            )
        is_idle = not doubt and shapes.max() > MOST_PARETO_K
        notes = ("Pareto k is high, but is of no account, as the importance weights are nearly equal",) * bool(is_idle)
        # The draws are not chains, so no number has an effective size or an R-hat of its own.
        mixing: dict[str, dict[str, float]] = {name: {} for name in self.posterior.names}
        return MethodResult(x, tuple(problems), notes, stats={"pareto_k": shapes}, mixing=mixing)

    def _with_doubtful_spreads(self, state: LaplaceState, x: _Rows) -> list[str]:
        """The long-tailed numbers whose draws are not as widely spread as their weighted candidates, or are more so."""
        found: dict[int, list[tuple[float, int]]] = {}
        for batch in state.batches:
            for index, std in batch.tails:
                found.setdefault(index, []).append((std**2, batch.weights.candidates))
        stds = {i: np.average([a for a, _ in own], weights=[b for _, b in own]) ** 0.5 for i, own in found.items()}
        errors = {i: _shape(self.posterior.space, x, i).std() / std - 1 for i, std in stds.items()}
        return [self.posterior.names[i] for i, error in errors.items() if not abs(error) <= _MOST_SPREAD_ERROR]

    def onward(self, state: LaplaceState, draws: int | None) -> LaplaceState:
        return state._replace(wanted=state.wanted + self._checked(self.draws if draws is None else draws))
