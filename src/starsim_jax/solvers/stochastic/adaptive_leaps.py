"""Crossing a step in leaps that choose their own length, and that end wherever a value jumps."""

from typing import NamedTuple

import jax.numpy as jnp

from ...program.dynamics import state_counts
from ...program.shapes import Index, Scalar
from ..status import Status
from .held_values import at_moment, next_change
from .leap_size import leaps_per_step, leaps_to_follow_time
from .leaping import LeapState, Step
from .trapezoid import leap

_BASE, _DEPTH = 16, 4
MOST_LEAPS = _BASE**_DEPTH


class LeapProgress(NamedTuple):
    """The state of the loop over the leaps of one step. Times are shares of the step.

    Attributes:
        taken: The number of leaps so far.
        done: Where they have reached.
        jumped: Where a value last jumped, or 0.
        released: Where the release of those due off a conveyor has reached.
        state: The counts and totals.
    """

    taken: Index
    done: Scalar
    jumped: Scalar
    released: Scalar
    state: LeapState


def cross_in_leaps(step: Step, state: LeapState, fineness: float) -> LeapState:
    """The state at the end of a step, in `fineness` times as many leaps as the accuracy contract needs."""
    program, dt = step.program, step.program.timeline.dt
    for_time = leaps_to_follow_time(program, step.env, step.index)

    def released(now: LeapProgress, up_to: Scalar | float) -> LeapState:
        """The due leave evenly over the step, each at the nearest end of a leap."""
        if not program.has_conveyors:
            return now.state
        env = at_moment(program, step.env, step.index, 0.5) | state_counts(program, now.state.counts)
        return step.released(now.state, env, (up_to - now.released) / (1 - now.released), now.taken, dt)

    def one_leap(now: LeapProgress) -> LeapProgress:
        end = next_change(program, step.env, step.index, now.done)
        left = end - now.done
        ahead = at_moment(program, step.env, step.index, now.done + jnp.minimum(left, 1 / jnp.maximum(for_time, 1)) / 2)
        needed = fineness * jnp.maximum(leaps_per_step(program, ahead, now.state.counts, end - now.jumped), for_time)
        # Equal parts of what is left, so that a small change in a parameter leaves the leaps as they were.
        leaps = jnp.maximum(jnp.ceil(needed * left - 1e-3), 1)
        middle = now.done + left / leaps / 2
        held = at_moment(program, step.env, step.index, middle)
        after = leap(step, released(now, middle), held, now.taken, dt * left / leaps)
        done, jumped = jnp.where(leaps == 1, end, now.done + left / leaps), jnp.where(leaps == 1, end, now.jumped)
        return LeapProgress(now.taken + 1, done, jumped, middle, after)

    end = step.repeat(
        lambda now: (now.done < 1) & (now.taken < MOST_LEAPS) & (now.state.failure == 0),
        one_leap,
        LeapProgress(jnp.zeros((), int), jnp.zeros(()), jnp.zeros(()), jnp.zeros(()), state),
        _BASE,
        _DEPTH,
    )
    state = released(end, 1.0)
    is_unfinished = (state.failure == 0) & (end.done < 1)
    return state._replace(failure=jnp.where(is_unfinished, Status.TOO_MANY_LEAPS.failure, state.failure))
