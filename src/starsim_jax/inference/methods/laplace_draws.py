"""An approximate posterior: draws from Laplace's approximation, corrected by importance resampling or by short chains.

The approximation is made in a mode's recentred coordinates, so a spread is integrated over and not held. A pilot shifts
and widens it. Pareto-smoothed importance sampling (Vehtari and others) then reweights its draws, and says whether that
is enough. A skewed value has much of its variance far out, so some candidates are put there, and the spread of its
draws is checked against theirs. Uneven weights cannot show what the approximation misses, and nor can any where a
spread is fitted, so there Hamiltonian chains go on from its draws until their own checks pass.
"""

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
from .diagnostics import FEWEST_DRAWS
from .method_base import Method, MethodResult
from .modes import Geometry, Mode
from .short_chains import CHAINS, EFFECTIVE, LEAST_EFFECTIVE, ChainCheck, Points, Rows, ShortChains

USUAL_DRAWS, _PILOT_DRAWS, _CANDIDATES = 500, 120, 2
# Weights are enough if they are worth this share of their number, and have at most this Pareto k.
_EVEN, _LIGHT_TAIL = 0.5, 0.5
_NEARLY_EQUAL = 0.8
# The largest share of the moves of chains that may diverge.
_MOST_DIVERGED = 0.02
# A value has a long tail if its logarithm's standard deviation is above this. The most that are given candidates.
_SKEWED, _MOST_TAILS = 0.35, 4
# The share of the candidates that are put in those tails, and how many standard deviations out.
_IN_TAILS, _FAR_OUT = 0.3, (1.5, 2.5)
# The draws in the cloud that finds the ridge out there, and its steps.
_CLOUD, _RIDGE_STEPS = 24, 4
# How far the standard deviation of such a value's draws may be from that of its weighted candidates.
_MOST_SPREAD_ERROR = 0.22
# The relative standard error of the chains' standard deviation above which it is checked, and the most that it may be.
_NOISY, _TOO_NOISY = 0.15, 0.35
# The least that a scale is cut to.
_NARROWEST = 0.5
_TOO_SLOW, _TOO_THIN = ChainCheck(-1.0, 0, 0.0), "lies on a ridge too thin for short chains to follow"
SEVERAL_MODES = "The posterior has several modes, and these draws are of the greatest alone. Use method='nuts'."


class WeightCheck(NamedTuple):
    """The shape of the tail of some importance weights, how many independent draws they are worth, and their number."""

    pareto_k: float
    effective: float
    candidates: int

    @property
    def is_enough(self) -> bool:
        """Pareto's k takes no account of scale, so it means nothing where the weights hardly differ."""
        return self.effective >= (_EVEN if self.pareto_k <= _LIGHT_TAIL else _NEARLY_EQUAL) * self.candidates


class LaplaceBatch(NamedTuple):
    """Some draws, the check of the approximation's weights, and that of the chains if the weights were not enough.

    `tails` has the index of each long-tailed number, and the standard deviation of its `_shape` by the weights.
    """

    x: Rows
    weights: WeightCheck
    tails: tuple[tuple[int, float], ...] = ()
    chains: ChainCheck | None = None


class LaplaceState(NamedTuple):
    """The modes that were found, the greatest first; the draws so far; and how many are wanted."""

    modes: Float[np.ndarray, "modes size"]
    batches: tuple[LaplaceBatch, ...]
    wanted: int

    @property
    def left(self) -> int:
        return self.wanted - sum(len(each.x) for each in self.batches)


def _bounds_of(space: Space) -> np.ndarray:
    """How many bounds stretch each number's scale."""
    counts = ((1 * np.isfinite(x.low) + np.isfinite(x.high)) * (not x.is_standardised) for x in space.unknowns)
    return np.concatenate([each.ravel() for each in counts])


def _shape(x: np.ndarray, bounds: int) -> np.ndarray:
    """The values of a number with so many bounds, but for a shift and a factor."""
    with np.errstate(over="ignore"):
        return np.exp(x) if bounds == 1 else 1 / (1 + np.exp(-x))


def _spread(values: np.ndarray, count: int, weights: np.ndarray | None = None) -> tuple[float, float]:
    """A standard deviation, and its relative standard error in so many draws of the chains.

    Fewer draws than usual are rougher in every number, by the user's choice, so they count as the usual number.
    """
    effective = EFFECTIVE * max(count, USUAL_DRAWS)
    squares = (values - np.average(values, weights=weights)) ** 2
    variance = np.average(squares, weights=weights)
    return variance**0.5, (np.average((squares / variance - 1) ** 2, weights=weights) / (4 * effective)) ** 0.5


def _has_steady_spread(x: np.ndarray, values: np.ndarray, bounds: int) -> bool:
    """Whether the chains' draws of one number, as `x` and as `values`, are enough to give its standard deviation.

    Draws that missed a long tail look light-tailed. So a bounded number's tail is also carried on from its body, by a
    parabola through `x` against its normal scores. One that bends up is mostly noise, so a line takes its place.
    """
    from scipy.special import ndtri

    if (count := len(x)) < FEWEST_DRAWS:
        return True
    with np.errstate(all="ignore"):
        if _spread(values, count)[1] > _TOO_NOISY:
            return False
        if not bounds:
            return True
        # Between two bounds, the tail points away from the nearer.
        x = np.sort(-x if bounds == 2 and np.median(x) > 0 else x)
        scores, grid = ndtri((np.arange(count) + 0.5) / count), np.linspace(-5, 5, 101)
        curve = parabola if (parabola := np.polyfit(scores, x, 2))[0] < 0 else np.polyfit(scores, x, 1)
        std, error = _spread(_shape(np.polyval(curve, grid), bounds), count, np.exp(-(grid**2) / 2))
        return error <= _NOISY or (error <= _TOO_NOISY and abs(_shape(x, bounds).std() / std - 1) <= _MOST_SPREAD_ERROR)


class _Sampler:
    """Draws about one mode. They start from a t distribution with `shift` and `scale`, in its whitened coordinates."""

    def __init__(self, geometry: Geometry, mode: Mode, rng: np.random.Generator) -> None:
        self.geometry, self.mode, self.rng, self._losses = geometry, mode, rng, geometry.losses(mode.recentring)
        self.shift, self.scale = np.zeros(geometry.size), np.ones(geometry.size)
        # The more numbers, the lighter the tails must be for the weights to be even.
        self.freedom, self.bounds = 3 * geometry.size + 2, _bounds_of(geometry.density.space)

    def _at(self, w: Rows) -> Points:
        loss, gradient, x = self._losses(self.mode.centre + w @ self.mode.root.T)
        return Points(w, loss - self.mode.loss, gradient @ self.mode.root, x)

    def _long_tails(self) -> tuple[np.ndarray, Rows]:
        """The indices of the most skewed values, and a place in each one's tail, in the t distribution's own units."""
        if not (bounds := self.bounds).any():
            return np.zeros(0, int), np.zeros((0, len(bounds)))
        centre, *others = self._at(np.vstack([self.shift, self.shift + np.diag(0.1 * self.scale)])).x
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

    def _proposed(self, count: int, tails: Rows | None = None) -> tuple[Points, np.ndarray]:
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

    def _possible(self, points: Points) -> np.ndarray:
        """The rows at which the model runs, repeated to make up for those at which it does not."""
        if not len(rows := np.flatnonzero(np.isfinite(points.loss))):
            raise ValueError("The model cannot run at any draw from Laplace's approximation. Use method='nuts'.")
        return np.resize(rows, len(points.w))

    def _adapt_to(self, points: Points) -> None:
        """Take their mean and variances. Their gradients remove what noise and error a normal posterior would have."""
        w, gradient = points.w, points.gradient
        products = ((w - w.mean(0)) * gradient).mean(0)
        slopes = np.clip(products / np.maximum(gradient.var(0), 1e-12), 0, 1)
        self.shift = (w - slopes * gradient).mean(0)
        self.scale = np.sqrt(np.maximum(w.var(0) + slopes * (1 - products), _NARROWEST**2))

    def _checked(self, logs: np.ndarray) -> tuple[np.ndarray, WeightCheck]:
        """The smoothed weights for some log weights, and their check."""
        from blackjax.diagnostics import psis_weights

        smoothed = self.geometry.density.jit(psis_weights, "psis")
        logs, pareto_k = jax.device_get(smoothed((logs - logs.max()).astype(self.geometry.dtype)))
        return np.exp(logs.astype(float)), WeightCheck(float(pareto_k), _effective(logs), len(logs))

    def _resampled(self, count: int) -> LaplaceBatch:
        """Draws by their smoothed weights."""
        skewed, places = self._long_tails()
        points, logs = self._proposed(_CANDIDATES * max(count, _PILOT_DRAWS), places)
        weights, check = self._checked(logs)
        x, weights = points.x[weights > 0], weights[weights > 0]
        # In order along the longest tail, so that each part of it gets its due of the draws.
        order = np.argsort(x[:, skewed[0]]) if len(skewed) else np.arange(len(x))
        totals = np.cumsum(weights[order])
        rows = order[np.searchsorted(totals, (self.rng.uniform() + self.rng.permutation(count)) / count * totals[-1])]
        variances = ((i, np.cov(_shape(x[:, i], self.bounds[i]), aweights=weights, ddof=0)) for i in skewed)
        return LaplaceBatch(x[rows], check, tuple((int(i), float(each) ** 0.5) for i, each in variances))

    def batch(self, count: int) -> LaplaceBatch:
        pilot = self._proposed(_PILOT_DRAWS)[0]
        self._adapt_to(pilot.only(self._possible(pilot)))
        pilot, logs = self._proposed(_PILOT_DRAWS)
        rows = self._possible(pilot)
        # A fitted spread's tail is a ridge that curves, which weights can miss however even they look.
        if self.mode.recentring or _effective(logs) < _NEARLY_EQUAL * len(logs):
            check = self._checked(logs)[1]
        elif (check := (batch := self._resampled(count)).weights).is_enough:
            return batch
        # The half with the least weight lie where the approximation is worst, and would be slow to leave.
        starts = pilot.only(rows[logs[rows] >= np.median(logs[rows])][:CHAINS])
        if not (chains := ShortChains(self._at, starts, self.scale, self.rng)).warm_up():
            points = self._proposed(count)[0]
            return LaplaceBatch(points.x[self._possible(points)], check, chains=_TOO_SLOW)
        x, found = chains.draws(count, [each.span for each in self.geometry.density.space.unknowns if each.low.size])
        return LaplaceBatch(x, check, chains=found)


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

    def heading(self, outcome: MethodResult) -> str:
        stats = outcome.stats
        means = "short chains" if stats["by_chains"].any() else f"weights of Pareto k {stats['pareto_k'].max():.2f}"
        how = "not corrected" if any(_TOO_THIN in each for each in outcome.problems) else f"corrected by {means}"
        return f"Laplace's approximation: {outcome.x.shape[1]} draws, {how}"

    def work_left(self, state: LaplaceState | None) -> None:
        """The bar counts gradients, and how many are needed is not known."""

    def states(self, state: LaplaceState | None, workers: Workers) -> Iterator[LaplaceState]:
        if state and not state.left:
            return
        geometry, rng = Geometry(self.posterior, workers), self.rng(len(state.batches) if state else 0)
        if state:
            mode = geometry.mode_near(state.modes[0])
        else:
            mode, *others = geometry.modes(rng, near=() if self.earlier is None else [self.earlier.mean(0)])
            counted = [mode.x, *(each.x for each in others if each.counts_beside(mode))]
            state = LaplaceState(np.array(counted), (), self.draws)
        yield state._replace(batches=(*state.batches, _Sampler(geometry, mode, rng).batch(state.left)))

    def outcome(self, state: LaplaceState) -> MethodResult:
        x, problems = np.vstack([each.x for each in state.batches])[None], [SEVERAL_MODES] * (len(state.modes) > 1)
        rows = [(each.weights.pareto_k, each.chains is not None) for each in state.batches for _ in each.x]
        shapes, by_chains = (np.array([each]) for each in zip(*rows, strict=True))
        if doubt := self._doubt_of_chains([each.chains for each in state.batches if each.chains]):
            problems.append(
                f"The posterior is far from normal, and {doubt}, so the draws may be off by over a quarter of a "
                "standard deviation. Use method='nuts'."
            )
        elif names := self._with_doubtful_spreads(state, x[0]):
            problems.append(
                f"The tail of {listed(names)} is too long for these draws, so its standard deviation may be off by "
                "a quarter or more. Take more with fit.resume(), or use method='nuts'."
            )
        # The draws are shuffled, so no number has an effective size or an R-hat of its own.
        mixing: dict[str, dict[str, float]] = {name: {} for name in self.posterior.names}
        return MethodResult(x, tuple(problems), stats={"pareto_k": shapes, "by_chains": by_chains}, mixing=mixing)

    def _doubt_of_chains(self, checks: list[ChainCheck]) -> str | None:
        if _TOO_SLOW in checks:
            return _TOO_THIN
        if checks and (worst := min(checks)).effective < LEAST_EFFECTIVE:
            name = self.posterior.names[worst.slowest]
            return f"short chains gave only {worst.effective:.0f} effective draws of {name}"
        diverged = max((each.diverged for each in checks), default=0.0)
        return f"{diverged:.0%} of the moves of short chains diverged" if diverged > _MOST_DIVERGED else None

    def _with_doubtful_spreads(self, state: LaplaceState, x: Rows) -> list[str]:
        """The long-tailed numbers whose draws may be much more widely spread than their posterior, or much less."""
        bounds = _bounds_of(self.posterior.space)
        if any(each.chains for each in state.batches):
            values = self.posterior.columns(x[None])
            numbers = zip(self.posterior.names, x.T.astype(float), bounds, strict=True)
            return [name for name, own, count in numbers if not _has_steady_spread(own, values[name][0], count)]
        found: dict[int, list[tuple[float, int]]] = {}
        for batch in state.batches:
            for index, std in batch.tails:
                found.setdefault(index, []).append((std**2, batch.weights.candidates))
        stds = {i: np.average([a for a, _ in own], weights=[b for _, b in own]) ** 0.5 for i, own in found.items()}
        errors = {i: _shape(x[:, i], bounds[i]).std() / std - 1 for i, std in stds.items()}
        return [self.posterior.names[i] for i, error in errors.items() if not abs(error) <= _MOST_SPREAD_ERROR]

    def onward(self, state: LaplaceState, draws: int | None) -> LaplaceState:
        return state._replace(wanted=state.wanted + self._checked(self.draws if draws is None else draws))
