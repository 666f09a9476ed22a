"""Delaying a flow: a convolution of its totals in each step with the delay's distribution.

A step's total does not say when in the step its events fell, which matters at weekly steps. So the solver also
counts the flow's first few Legendre moments within each step, and the convolution carries them all. For a fixed
delay, the ODE instead counts exactly what falls on either side of it.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from ..backend.arrays import Value, share_of
from ..program.nodes import Environment
from ..program.program import Delay
from ..program.shapes import ByStep, Moments
from .convolution import Kernel, convolved, convolved_by_period
from .delay_kernels import exact_kernel, kernels


class Delayed(NamedTuple):
    """A flow and the kernel that delays it.

    Attributes:
        flow: The flow's moments in each step.
        kernel: What each adds to later steps.
        left_out: What the next two moments would add to their totals; None where the kernel is exact.
        weight: A factor on each group. It comes last, so that the outcomes of one flow share their work on it.
    """

    flow: Moments
    kernel: Kernel
    left_out: Float[Value, "lags 2 *groups"]
    weight: Value = 1.0

    def arrivals(
        self, pending: Float[Array, "lags moments *groups"]
    ) -> tuple[Moments, Float[Array, "lags moments *groups"]]:
        """The delayed moments for the steps of the flow, and those then still to come."""
        steps = len(self.flow)
        landed = self.weight * convolved(self.flow, self.kernel, steps + len(pending))
        landed += jnp.concatenate([pending, jnp.zeros((steps, *pending.shape[1:]))])
        return landed[:steps], landed[steps:]

    def whole_run(self, period: int = 1, first: int = 0) -> Moments:
        """The same for a flow with nothing before or after it. Each `period` of steps has its total in its last."""
        if period == 1:
            return self.weight * convolved(self.flow, self.kernel, len(self.flow))
        return self.weight * convolved_by_period(self.flow, self.kernel, period, first)

    def error(self) -> Float[Array, ""]:
        """About the most that the moments left out could add to a step's delayed total, over all the groups.

        The next two are guessed from how fast the last that were counted fall off.
        """
        weights, moments = jnp.abs(self.left_out), jnp.abs(lax.stop_gradient(self.flow[:, -4:]))
        largest = moments.max(0)
        ratio = jnp.minimum(share_of(largest[2:], largest[:2]).max(0), 1)
        # Two bounds on a convolution. The second is the closer where one step has a jump.
        bound = jnp.minimum(weights.sum(0) * largest[2:], weights.max(0) * moments[:, 2:].sum(0))
        return (lax.stop_gradient(self.weight) * ratio * bound).sum()

    def near_peak(self) -> Float[Array, ""]:
        """The delayed total, over all the groups, at the likeliest lag after the flow's peak: at most its own peak."""
        totals, chances = lax.stop_gradient((self.weight * self.flow[:, 0], self.kernel[:, 0, 0]))
        busiest, likeliest = (each.reshape(len(each), -1).sum(1).argmax() for each in (totals, chances))
        lags = busiest + likeliest - jnp.arange(len(totals))
        return (totals * chances.at[lags].get(mode="fill", fill_value=0, wrap_negative_indices=False)).sum()


def no_pending(delay: Delay, moments: int, shape: tuple[int, ...]) -> Float[Array, "lags moments *groups"]:
    return jnp.zeros((delay.lags - 1, moments, *shape))


def delayed(delay: Delay, env: Environment, dt: float, flow: Moments, moments_out: int, weight: Value = 1.0) -> Delayed:
    return Delayed(flow, *kernels(delay, env, dt, flow.ndim - 2, flow.shape[1], moments_out), weight)


def delayed_exactly(
    delay: Delay,
    env: Environment,
    dt: float,
    totals: ByStep,
    lateness: Float[Array, "steps values *groups"],
    weight: Value,
) -> Delayed:
    """For a fixed delay: from each step's total and its lateness."""
    flow = jnp.concatenate([totals[:, None], lateness], 1)
    return Delayed(flow, exact_kernel(delay, env, dt, totals.ndim - 1), None, weight)
