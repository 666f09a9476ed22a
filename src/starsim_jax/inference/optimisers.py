"""Finding the best point: L-BFGS from several starts, or any optax optimiser."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..arrays import Value
from ..errors import checked_options
from ..model.distributions import whole_number
from ..workers import Workers, workers
from .density import LogDensity
from .losses import numpy_loss

Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]
# Points tried for each start, of which the best are kept.
_SCREENED = 8
_CHUNK = 50


class Optimum(NamedTuple):
    x: np.ndarray
    loss: float
    converged: bool
    inverse_hessian: Any = None


def best_point_loss(density: LogDensity, priors: bool) -> Callable[[Value], Value]:
    """Minus the log posterior without the Jacobian, so that the best point does not depend on the bounds."""

    def loss(x: Value) -> Value:
        fit, log_prior, _ = density.terms(x)
        return -(fit + log_prior) if priors and density.has_likelihood else -fit

    return loss


def starting_points(density: LogDensity, loss: Loss, count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """The declared values, and then the best of some scattered points."""
    points = [np.asarray(density.initial, float), *density.space.scatter(rng, _SCREENED * count)]
    losses = np.array([loss(point)[0] for point in points])
    possible = [index for index in (0, *1 + np.argsort(losses[1:], kind="stable")) if np.isfinite(losses[index])]
    if not possible:
        raise ValueError(f"The fit cannot start at the declared values, or near them. {density.why_impossible()}")
    return [points[possible[index % len(possible)]] for index in range(count)]


def descend(loss: Loss, start: np.ndarray, team: Workers, method: str, steps: int) -> Optimum:
    from scipy.optimize import minimize

    best = Optimum(start, loss(start)[0], False)

    def guarded(x: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best
        team.tick()
        value, gradient = loss(x)
        if value < best.loss:
            best = Optimum(x.copy(), value, False)
        # SciPy's line search gives up at an infinite value, but steps back from a large one.
        return (value, gradient) if np.isfinite(value) else (best.loss + abs(best.loss) + 1, gradient)

    if method == "BFGS":
        result = minimize(guarded, start, jac=True, method=method, options={"maxiter": steps, "gtol": 1e-2})
        return Optimum(best.x, best.loss, result.status != 1, result.hess_inv)
    # A line search can stall at a kink, or with a stale curvature, so the search restarts while that gains anything.
    while steps > 0:
        before = best.loss
        settings = {"maxiter": steps, "maxfun": 20 * steps, "ftol": 1e-13, "gtol": 1e-8, "maxcor": 30}
        result = minimize(guarded, best.x, jac=True, method=method, options=settings)
        if result.status != 1 and before - best.loss <= 1e-7 * (abs(before) + 1e-3):
            return best._replace(converged=True)
        steps -= max(result.nit, 1)
    return best


@checked_options("the 'lbfgs' method")
def lbfgs(
    density: LogDensity, seed: int, verbose: bool, /, starts: int = 8, steps: int = 2000, priors: bool = True
) -> Optimum:
    starts, steps = whole_number(starts, "starts="), whole_number(steps, "steps=")
    with workers("L-BFGS", starts, verbose) as team:
        loss = numpy_loss(best_point_loss(density, priors), density.initial)
        optima = []
        for start in starting_points(density, loss, starts, np.random.default_rng(seed)):
            optima.append(descend(loss, start, team, "L-BFGS-B", steps))
            team.tick(1)
    best = min(optima, key=lambda optimum: optimum.loss)
    is_confirmed = any(each.converged and each.loss <= best.loss + 1e-6 * (abs(best.loss) + 1) for each in optima)
    return best._replace(converged=is_confirmed)


@checked_options("an optax method")
def by_optax(
    optimiser: Any,
    density: LogDensity,
    seed: int,
    verbose: bool,
    /,
    steps: int = 1000,
    learning_rate: float | None = None,
    priors: bool = True,
) -> Optimum:
    import optax

    steps = whole_number(steps, "steps=")
    if isinstance(optimiser, str):
        optimiser = optax.adam(
            optax.cosine_decay_schedule(0.1 if learning_rate is None else learning_rate, steps), b2=0.95
        )
    elif learning_rate is not None:
        raise TypeError("learning_rate= is for method='adam'. An optax optimiser has its own.")
    optimiser, loss = optax.with_extra_args_support(optimiser), best_point_loss(density, priors)

    def step(_: Value, carry: Any) -> Any:
        x, state, best, least = carry
        value, gradient = jax.value_and_grad(loss)(x)
        is_finite = jnp.isfinite(value) & jnp.isfinite(gradient).all()
        updates, following = optimiser.update(gradient, state, x, value=value, grad=gradient, value_fn=loss)
        # From where the run fails, go halfway back to the best point.
        moved = jax.tree.map(lambda a, b: jnp.where(is_finite, a, b), (x + updates, following), ((x + best) / 2, state))
        return *moved, jnp.where(value < least, x, best), jnp.fmin(value, least)

    run = jax.jit(lambda carry, count: jax.lax.fori_loop(0, count, step, carry))
    with workers("optax", steps, verbose) as team:
        x = density.initial
        carry = jax.tree.map(lambda each: np.array(each), (x, optimiser.init(x), x, jnp.array(np.inf, x.dtype)))
        for done in range(0, steps, _CHUNK):
            carry = jax.block_until_ready(run(carry, min(_CHUNK, steps - done)))
            if not np.isfinite(carry[3]):
                raise ValueError(f"The fit cannot start at the declared values. {density.why_impossible()}")
            team.tick(min(_CHUNK, steps - done))
        best, least = np.asarray(carry[2], float), float(carry[3])
        # Having stopped moving proves nothing, so a few steps of L-BFGS look for what was left.
        left = least - descend(numpy_loss(loss, x), best, team, "L-BFGS-B", 20).loss
    return Optimum(best, least, left <= 1e-3 * min(abs(least) + 1, 100))
