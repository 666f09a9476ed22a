"""A leapfrog integrator that halves its step where the posterior is too sharply curved for it.

One step size cannot suit both the body of a posterior and a narrow corner of it, and there a trajectory diverges. Here
a step that does not hold the energy is taken again in 2, 4 and up to 64 parts, as in the sampler WALNUTS. If the way
back would choose fewer parts, the step is not reversible, and the trajectory ends without it. So every step that is
kept is reversible and keeps volume, and the posterior is exact.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float

from ...backend.arrays import Value

MOST_HALVINGS = 6
# Its multiples, less their whole parts, spread evenly from 0 to 1.
GOLDEN = (5**0.5 - 1) / 2
# How far the energy may range within one step; and the error that, in the finest parts, is a divergence.
_TOLERANCE, DIVERGENT = 3.0, 1000.0


class Trail(NamedTuple):
    """What a trajectory carries from step to step, in the place that BlackJAX keeps for a gradient.

    Attributes:
        gradient: That of the log density.
        force: The same, in the whitened coordinates of the momentum.
        leapfrogs: The number of gradients taken so far.
        is_irreversible: Whether the trajectory ended here because the step could not be retraced.
    """

    gradient: Float[Value, " size"]
    force: Float[Value, " size"]
    leapfrogs: Value
    is_irreversible: Value


class _Search(NamedTuple):
    """The search for the fewest halvings that a step needs, and then the check that the way back needs no fewer."""

    end: Any
    halvings: Value
    is_checking: Value
    is_done: Value
    leapfrogs: Value
    is_irreversible: Value


def _energy(state: Any) -> Value:
    return state.momentum @ state.momentum / 2 - state.logdensity


def _where(condition: Value, first: Any, second: Any) -> Any:
    return jax.tree.map(functools.partial(jnp.where, condition), first, second)


def halving_leapfrog(
    value_and_grad: Callable[[Value], tuple[Value, Value]],
    velocity: Callable[[Value], Value],
    force: Callable[[Value], Value],
) -> Callable[[Any, Value], Any]:
    """One step of BlackJAX's `IntegratorState`, whose momentum is a standard normal.

    `velocity` is a root of the covariance times a momentum, and `force` its transpose times a gradient.
    """

    def leapfrog(state: Any, step: Value) -> Any:
        momentum = state.momentum + step / 2 * state.logdensity_grad.force
        position = state.position + step * velocity(momentum)
        log_density, gradient = value_and_grad(position)
        trail = state.logdensity_grad._replace(gradient=gradient, force=force(gradient))
        return type(state)(position, momentum + step / 2 * trail.force, log_density, trail)

    def in_parts(start: Any, step: Value, halvings: Value) -> tuple[Any, Value, Value]:
        """Where it ends, the gradients taken, and whether the energy held. It stops as soon as that fails."""
        parts, limit = 1 << halvings, jnp.where(halvings < MOST_HALVINGS, _TOLERANCE, DIVERGENT)

        def one(carry: Any) -> Any:
            state, count, low, high = carry
            energy = _energy(state := leapfrog(state, step / parts))
            return state, count + 1, jnp.minimum(low, energy), jnp.maximum(high, energy)

        first = start, 0 * halvings, _energy(start), _energy(start)
        end, count, low, high = jax.lax.while_loop(lambda x: (x[1] < parts) & (x[3] - x[2] < limit), one, first)
        return end, count, high - low < limit

    def one_step(start: Any, step: Value) -> Any:
        def trial(now: _Search) -> _Search:
            origin, length = _where(now.is_checking, (now.end, -step), (start, step))
            end, count, holds = in_parts(origin, length, now.halvings)
            is_lost = ~holds & (now.halvings == MOST_HALVINGS)
            end = end._replace(logdensity=jnp.where(is_lost, -jnp.inf, end.logdensity))
            is_checking, is_irreversible = now.is_checking | holds, now.is_checking & holds
            halvings = now.halvings + jnp.where(is_checking, -1, 1).astype(now.halvings.dtype)
            is_done = is_lost | is_irreversible | (halvings < 0)
            end = _where(now.is_checking, now.end, end)
            return _Search(end, halvings, is_checking, is_done, now.leapfrogs + count, is_irreversible)

        no, so_far = jnp.array(False), start.logdensity_grad.leapfrogs
        found = jax.lax.while_loop(lambda now: ~now.is_done, trial, _Search(start, 0 * so_far, no, no, so_far, no))
        trail = found.end.logdensity_grad._replace(leapfrogs=found.leapfrogs, is_irreversible=found.is_irreversible)
        log_density = jnp.where(found.is_irreversible, -jnp.inf, found.end.logdensity)
        return found.end._replace(logdensity=log_density, logdensity_grad=trail)

    return one_step
