"""Drawing outcomes from each step's counted events: which are kept, and the step that each is reported in."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from equinox.internal import unvmap_any, unvmap_max
from jax import lax
from jaxtyping import Array, Float

from ..backend.arrays import Value, share_of, varying_like
from ..backend.loops import repeated
from ..backend.native import draws
from ..program.nodes import Environment
from ..program.program import Delay
from ..program.shapes import ByStep, Moments
from ..solvers.stochastic.random_moves import Mode
from .delay_kernels import kernels

# A loop that is differentiated in reverse is nested in rounds of this many turns.
_TURNS = 16


class OutcomeDraws:
    """The draws of outcomes in some steps. Each is addressed by its step, so a run in pieces equals the whole.

    Args:
        sampler: The solver's draws, for a step and a name.
        steps: The number of each step.
        forward: Whether no reverse derivative will be asked for.
    """

    def __init__(self, sampler: Callable[[Value, str], Any], steps: Value, forward: bool) -> None:
        self.sampler, self.steps, self.forward = sampler, jnp.asarray(steps), forward
        self.log_chance = jnp.zeros(len(steps))

    def _binomial(self, name: str, n: ByStep, p: Value, turn: Value = 0) -> tuple[ByStep, Float[Array, " steps"]]:
        """Draws for `n`, which is shaped (steps, *groups), and each step's log chance."""
        sampler, p = self.sampler(0, name), jnp.clip(p, 0, 1)
        # A row for each step, in one call, is quicker than a call for each.
        rows = jnp.stack([self.steps, jnp.zeros_like(self.steps)], 1).astype(jnp.uint32)
        trials, chances = n.reshape(len(n), -1), jnp.broadcast_to(p, n.shape).reshape(len(n), -1)
        trials = lax.stop_gradient(trials)
        k = draws.binomial(sampler.stream._replace(turn=turn), rows, trials, lax.stop_gradient(chances))
        if sampler.mode is not Mode.SCORED:
            return k.reshape(n.shape), jnp.zeros(len(n))
        of_kept, of_rest = jnp.log(jnp.where(k > 0, chances, 1.0)), jnp.log1p(-jnp.where(trials > k, chances, 0.0))
        return k.reshape(n.shape), (k * of_kept + (trials - k) * of_rest).sum(1)

    def kept(self, name: str, certain: ByStep, chances: ByStep, squares: ByStep) -> ByStep:
        """How many count, from the sums of a `Thinning`.

        They are the binomial with the right mean and, to within one trial, variance. That is the exact law if the
        events have one chance, or if some have it and the others none.
        """
        whole = lax.stop_gradient(jnp.floor(certain + 1e-3))
        # A weight that passes a whole number within a step leaves a part of an event.
        part = jnp.where(certain - whole > 1e-3, certain - whole, 0.0)
        chances, squares = jnp.maximum(chances, 0) + part, squares + part**2
        slack = 100 * jnp.finfo(chances.dtype).eps
        trials = lax.stop_gradient(jnp.ceil(chances * share_of(chances, squares) * (1 - slack)))
        drawn, log_chance = self._binomial(name, trials, share_of(chances, trials))
        self.log_chance += log_chance
        return whole + drawn

    def delayed(
        self,
        name: str,
        delay: Delay,
        env: Environment,
        dt: float,
        flow: Moments,
        pending: Float[Array, "lags moments *groups"],
    ) -> tuple[Moments, Float[Array, "lags moments *groups"]]:
        """As `Delayed.arrivals`, with a delay drawn for each event: one lag after another, while any are left."""
        steps, moments, *shape = flow.shape
        kernel = kernels(delay, env, dt, len(shape), moments, pending.shape[1])[0]
        everyone = jnp.eye(moments, 1).reshape((moments,) + (1,) * len(shape))
        waiting = everyone - (jnp.cumsum(kernel[:, :, 0], 0) - kernel[:, :, 0])
        timing = share_of(flow, flow[:, :1])

        def land(carry: Any) -> Any:
            lag, left, landed, log_chance = carry
            landing = (timing[:, :, None] * kernel[lag]).sum(1)
            chance = jnp.clip(share_of(landing[:, 0], (timing * waiting[lag]).sum(1)), 0, 1)
            drawn, more = self._binomial(name, jnp.floor(left), chance, lag)
            # Only a run that has been differentiated so far leaves parts of events.
            part = left - jnp.floor(left)
            drawn += lax.stop_gradient(part * chance)
            arrivals = with_total(landing, drawn) + lax.dynamic_slice_in_dim(landed, lag, steps)
            return lag + 1, left - drawn, lax.dynamic_update_slice_in_dim(landed, arrivals, lag, 0), log_chance + more

        def is_going(carry: Any) -> Value:
            return (carry[0] < delay.lags) & unvmap_any((carry[1] > 0).any())

        landed = jnp.concatenate([pending, jnp.zeros((steps, *pending.shape[1:]))])
        # Nothing lands before a fixed delay is up.
        idle = jnp.argmax((kernel != 0).reshape(len(kernel), -1).any(1))
        start = -unvmap_max(-idle), lax.stop_gradient(flow[:, 0]), landed, self.log_chance
        depth = max(math.ceil(math.log(delay.lags, _TURNS)), 1)
        start = varying_like(start, (start, kernel))
        _, _, landed, self.log_chance = repeated(is_going, land, start, self.forward, _TURNS, depth)
        return landed[:steps], landed[steps:]


def with_total(flow: Moments, total: Float[Value, "steps *groups"]) -> Moments:
    """The moments of `total` events that are spread over each step as those of `flow` are."""
    timing = jnp.clip(share_of(flow[:, 1:], flow[:, :1]), -1, 1)
    return jnp.concatenate([total[:, None], total[:, None] * timing], 1)
