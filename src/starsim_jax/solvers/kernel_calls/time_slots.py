"""The stretches of time over which a kernel holds its coefficients: parts of steps, cut wherever a value jumps."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from ...backend.arrays import Value
from ...program.nodes import Environment
from ...program.program import Program
from ...program.shapes import StepNumber
from ..integrators.segments import find_segments
from ..stochastic.held_values import jumps_within, middles


class Slots(NamedTuple):
    """Stretches of time in order, some of which may have no length.

    Attributes:
        middle: The time at the middle of each.
        length: Its length.
        step: The step that it is in, counted from the first of these.
        part: How many of any length come before it in that step.
        last: For each step, the slot that ends it.
    """

    middle: Float[Value, " slots"]
    length: Float[Value, " slots"]
    step: Int[Value, " slots"]
    part: Int[Value, " slots"]
    last: Int[Value, " steps"]

    def by_step(self, values: Float[Array, "slots *rest"]) -> Float[Array, "steps *rest"]:
        """The sum over each step's slots, which are the first axis."""
        if isinstance(self.step, np.ndarray):
            return values.reshape((len(self.last), -1, *values.shape[1:])).sum(1)
        return jax.ops.segment_sum(values, self.step, len(self.last), indices_are_sorted=True)


def equal_slots(program: Program, first: StepNumber, steps: int, parts: int) -> Slots:
    step, part = np.divmod(np.arange(steps * parts), parts)
    length = np.full(steps * parts, program.timeline.dt / parts)
    return Slots(middles(program, first, steps, parts), length, step, part, np.flatnonzero(part == parts - 1))


def slots_of(program: Program, env: Environment, first: StepNumber, steps: int, parts: int) -> Slots:
    if not jumps_within(program, program.rates, parts):
        return equal_slots(program, first, steps, parts)
    segments = find_segments(program, dict(env), first, steps, [np.arange(1, parts) / parts])
    assert segments.cuts is not None
    start, length = lax.stop_gradient((segments.start, segments.length))
    step, last = segments.cuts.step, segments.cuts.last
    before = jnp.cumsum(length > 0) - (length > 0)
    part = before - jax.ops.segment_min(before, step, steps, indices_are_sorted=True)[step]
    return Slots(start + length / 2, length, step, part, last)
