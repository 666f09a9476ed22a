"""The best point of a sim that is not random: by L-BFGS from several starts, or by any optax optimiser."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ...backend.arrays import Value
from ...backend.workers import Workers
from ...errors import CapabilityError, checked_options, whole_number
from ...model.parameters import Innovations
from ..density import LogDensity, Loss, loss_of, numpy_loss
from ..fit_target import Fittable
from ..posterior import Observations
from ..prior_draws import scatter
from .downhill import downhill
from .method_base import Method, MethodResult

STOPPED_SHORT = "The optimiser stopped short of the best point. Go on with fit.resume(), or use another method."
# Points tried for each start, of which the best are kept.
_SCREENED = 8
_CHUNK = 50
# Where the usual starts find several modes, there may be a higher one that few starts lead to.
USUAL_STARTS, FURTHER_STARTS = 8, 32
_FEW_NUMBERS, _VERY_MANY_NUMBERS = 10, 300
# A rough descent that ends this far below the best log density will not overtake it, or this near it is the same.
_RIVAL, _SAME = 1.0, 1e-3


class Optimum(NamedTuple):
    """The end of one descent."""

    x: Float[np.ndarray, " size"]
    loss: float
    converged: bool
    inverse_hessian: Any = None


def usual_starts(size: int) -> int:
    """A model with a walk can explain data in more ways, and most starts may lead to the same poor one."""
    return 2 * USUAL_STARTS if _FEW_NUMBERS < size <= _VERY_MANY_NUMBERS else USUAL_STARTS


def starting_points(density: LogDensity, loss: Loss, count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """The declared values, and then the best of some scattered points."""
    scattered = scatter(density.space, rng, _SCREENED * count)
    # Starts whose walks are all level tend to fall into one mode, in which only herd immunity ends an epidemic.
    for each in (each for each in density.space.unknowns if isinstance(each.par, Innovations)):
        scattered[:, each.span] = rng.standard_normal((len(scattered), each.low.size))
    points = [np.asarray(density.initial, float), *scattered]
    losses = np.array([loss(point)[0] for point in points])
    possible = [index for index in (0, *1 + np.argsort(losses[1:], kind="stable")) if np.isfinite(losses[index])]
    if not possible:
        raise ValueError(f"The fit cannot start at the declared values, or near them. {density.why_impossible()}")
    return [points[possible[index % len(possible)]] for index in range(count)]


def are_several_modes(optima: Sequence[Optimum]) -> bool:
    """For losses that are log densities."""
    return bool(np.ptp([each.loss for each in optima]) > 0.5)


def descend(loss: Loss, start: np.ndarray, workers: Workers, steps: int) -> Optimum:
    """By SciPy's 'L-BFGS-B', for as long as it gains anything."""
    from scipy.optimize import minimize

    best = Optimum(start, loss(start)[0], False)

    def guarded(x: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best
        workers.tick()
        value, gradient = loss(x)
        if value < best.loss:
            best = Optimum(x.copy(), value, False)
        # SciPy's line search gives up at an infinite value, but steps back from a large one.
        return (value, gradient) if np.isfinite(value) else (best.loss + abs(best.loss) + 1, gradient)

    # A line search can stall at a kink, or with a stale curvature, so the search restarts while that gains anything.
    while steps > 0:
        before = best.loss
        settings = {"maxiter": steps, "maxfun": 20 * steps, "ftol": 1e-13, "gtol": 1e-8, "maxcor": 30}
        result = minimize(guarded, best.x, jac=True, method="L-BFGS-B", options=settings)
        if result.status != 1 and before - best.loss <= 1e-7 * (abs(before) + 1e-3):
            return best._replace(converged=True)
        steps -= max(result.nit, 1)
    return best


class Optimiser(Method):
    """A method that follows an exact gradient downhill."""

    posterior: LogDensity
    nearness = 1e-5

    def __init__(self, sim: Fittable, density: LogDensity, seed: int) -> None:
        super().__init__(sim, density, seed)
        if len(density.devices) > 1:
            raise CapabilityError("An optimiser makes one run at a time, so it takes one device. Use devices=1.")


class LBFGSState(NamedTuple):
    """The starts that are still to be tried, and the optima of those that have been."""

    starts: list[np.ndarray]
    optima: tuple[Optimum, ...] = ()


class LBFGS(Optimiser):
    """L-BFGS from several starts, `method='lbfgs'`."""

    name, label = "lbfgs", "L-BFGS"

    @checked_options("the 'lbfgs' method")
    def __init__(
        self,
        sim: Fittable,
        density: LogDensity,
        seed: int,
        /,
        starts: int | None = None,
        steps: int = 2000,
        priors: bool = True,
    ) -> None:
        super().__init__(sim, density, seed)
        self.may_add = starts is None and density.has_likelihood
        self.starts, self.steps, self.priors = (
            whole_number(usual_starts(density.space.size) if starts is None else starts, "starts="),
            whole_number(steps, "steps="),
            priors,
        )

    def work_left(self, state: LBFGSState | None) -> int:
        return self.starts + (self.rival is not None) if state is None else len(state.starts)

    def _first(self, loss: Loss) -> LBFGSState:
        starts = starting_points(self.posterior, loss, self.starts, np.random.default_rng(self.seed))
        return LBFGSState(starts if self.rival is None or loss(self.rival)[0] == np.inf else [self.rival, *starts])

    def _are_too_few(self, optima: Sequence[Optimum]) -> bool:
        """Whether the usual starts, of which an update has one more, found several modes."""
        return len(optima) <= self.starts + 1 and are_several_modes(optima)

    def _descent(self, loss: Loss, state: LBFGSState, workers: Workers) -> Optimum:
        """From the next start. With many numbers the last digits are dear, so only a rival to the best gets them."""
        start = state.starts[0]
        if self.may_add and state.optima and len(start) > _FEW_NUMBERS:
            for point in itertools.islice(downhill(loss, start), self.steps):
                workers.tick()
                start = point.x
            gap = point.loss - min(each.loss for each in state.optima)
            if gap > _RIVAL or 0 <= gap < _SAME:
                return Optimum(point.x, point.loss, False)
        return descend(loss, start, workers, self.steps)

    def states(self, state: LBFGSState | None, workers: Workers) -> Iterator[LBFGSState]:
        loss = numpy_loss(self.posterior, self.priors)
        state = state or self._first(loss)
        while state.starts:
            optimum = self._descent(loss, state, workers)
            state = LBFGSState(state.starts[1:], (*state.optima, optimum))
            if self.may_add and not state.starts and self._are_too_few(state.optima):
                state = state._replace(starts=starting_points(self.posterior, loss, FURTHER_STARTS, self.rng())[1:])
                workers.bar.total += len(state.starts)
            yield state
            workers.tick(1)

    def outcome(self, state: LBFGSState) -> MethodResult:
        best = min(state.optima, key=lambda optimum: optimum.loss)
        is_confirmed = any(x.converged and x.loss <= best.loss + 1e-6 * (abs(best.loss) + 1) for x in state.optima)
        return MethodResult(best.x, () if is_confirmed else (STOPPED_SHORT,), loss=best.loss)

    def onward(self, state: LBFGSState, draws: int | None) -> LBFGSState:
        return state._replace(starts=[self.outcome(state).x])


def optax_optimiser(given: Any, learning_rate: float | None, steps: int, usual_rate: float) -> Any:
    """An optax optimiser, or for 'adam' one whose rate falls to zero over the steps. Its state is a list of arrays."""
    import optax

    if isinstance(given, str):
        rate = usual_rate if learning_rate is None else learning_rate
        if not 0 < rate < np.inf:
            raise ValueError(f"learning_rate= must be above zero, not {rate}.")
        given = optax.adam(optax.cosine_decay_schedule(rate, max(steps, 1)), b2=0.95)
    elif learning_rate is not None:
        raise TypeError("learning_rate= is for method='adam'. An optax optimiser has its own.")
    given = optax.with_extra_args_support(given)

    def update(gradient: Value, leaves: list[Value], x: Value, **others: Any) -> tuple[Value, list[Value]]:
        state = jax.tree.unflatten(jax.tree.structure(jax.eval_shape(given.init, x)), leaves)
        updates, state = given.update(gradient, state, x, **others)
        return updates, jax.tree.leaves(state)

    return optax.GradientTransformationExtraArgs(lambda x: jax.device_get(jax.tree.leaves(given.init(x))), update)  # type: ignore[arg-type]


class OptaxState(NamedTuple):
    """The state of a descent by optax.

    Attributes:
        inner: The optimiser's state.
        best: The best point so far.
        least: Its loss.
        gain: What a few steps of L-BFGS found to be left, at the end.
        rival: In an update, the last best point, until a second descent starts from it.
    """

    x: Float[Value, " size"]
    inner: list[Value]
    best: Float[Value, " size"]
    least: Value
    done: int = 0
    gain: float | None = None
    rival: Float[np.ndarray, " size"] | None = None


class Optax(Optimiser):
    """Descent by Adam, or by any optax optimiser."""

    label = "optax"

    @checked_options("an optax method")
    def __init__(
        self,
        optimiser: Any,
        sim: Fittable,
        density: LogDensity,
        seed: int,
        /,
        steps: int = 1000,
        learning_rate: float | None = None,
        priors: bool = True,
    ) -> None:
        super().__init__(sim, density, seed)
        self.name, self.priors = optimiser if isinstance(optimiser, str) else "optax", priors
        self.steps = whole_number(steps, "steps=")
        self.optimiser = optax_optimiser(optimiser, learning_rate, self.steps, 0.1)
        self._run = density.jit(self._steps)

    def _steps(self, carry: Any, count: Value, observations: Observations) -> Any:
        return jax.lax.fori_loop(0, count, lambda _, carry: self._step(carry, observations), carry)

    def _step(self, carry: Any, observations: Observations) -> Any:
        def loss(x: Value) -> Value:
            return loss_of(self.posterior, self.priors)(x, observations)

        x, inner, best, least = carry
        value, gradient = jax.value_and_grad(loss)(x)
        is_finite = jnp.isfinite(value) & jnp.isfinite(gradient).all()
        updates, following = self.optimiser.update(gradient, inner, x, value=value, grad=gradient, value_fn=loss)
        # From where the run fails, go halfway back to the best point.
        moved = jax.tree.map(lambda a, b: jnp.where(is_finite, a, b), (x + updates, following), ((x + best) / 2, inner))
        return *moved, jnp.where(value < least, x, best), jnp.fmin(value, least)

    def _from(self, x: Value) -> OptaxState:
        return OptaxState(*jax.tree.map(np.array, (x, self.optimiser.init(x), x, jnp.array(np.inf, x.dtype))))

    def work_left(self, state: OptaxState | None) -> int:
        return self.steps * (1 + ((state or self).rival is not None)) - (state.done if state else 0)

    def states(self, state: OptaxState | None, workers: Workers) -> Iterator[OptaxState]:
        state = state or self._from(self.posterior.initial)._replace(rival=self.rival)
        while state.done < self.steps or state.rival is not None:
            if state.done == self.steps:
                start = self._from(np.asarray(state.rival, state.x.dtype))
                state = start._replace(best=state.best, least=state.least) if np.isfinite(state.least) else start
            count = min(_CHUNK, self.steps - state.done)
            x, inner, best, least = jax.device_get(self._run(tuple(state[:4]), count, self.posterior.observations))
            if not np.isfinite(least) and state.rival is None:
                raise ValueError(f"The fit cannot start at the declared values. {self.posterior.why_impossible()}")
            yield (state := OptaxState(x, inner, best, least, state.done + count, rival=state.rival))
            workers.tick(count)
        # Having stopped moving proves nothing, so a few steps of L-BFGS look for what was left.
        better = descend(numpy_loss(self.posterior, self.priors), np.asarray(state.best, float), workers, 20)
        yield state._replace(gain=float(state.least) - better.loss)

    def outcome(self, state: OptaxState) -> MethodResult:
        least = float(state.least)
        is_converged = state.gain is None or state.gain <= 1e-3 * min(abs(least) + 1, 100)
        return MethodResult(np.asarray(state.best, float), () if is_converged else (STOPPED_SHORT,), loss=least)

    def onward(self, state: OptaxState, draws: int | None) -> OptaxState:
        return self._from(state.best)._replace(least=state.least)
