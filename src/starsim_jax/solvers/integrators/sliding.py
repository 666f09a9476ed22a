"""Sliding along a threshold on counts, where a function's jump at once takes the counts back (Filippov's solution).

With `1.0 if I.n < 1000 else 0.2`, I may rise below 1000 and fall above it. No step is then short enough, and the
limit of ever shorter ones is the mixture of the two derivatives that stays on the threshold. Python does not show where
its threshold is, so the mixture is found by bisection, as that which reaches the threshold a short way ahead.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from ...backend.arrays import varying_like
from ...program.shapes import Flag, Scalar
from ..base import Counts
from .ode_system import Answers, Derivatives, Segment, System

_HALVINGS = 26
# A step may end this share of a compartment away from the threshold, which it leaves where that is curved.
_NEAR = 2e-5


class Slide(NamedTuple):
    """The motion at one point, which may be along a threshold.

    Attributes:
        derivatives: The mixture of the two sides' derivatives if it slides, and otherwise the point's own.
        is_sliding: Whether it slides.
        across: A direction that crosses the threshold from this side.
        answers: The values of the user's functions on this side.
        jump: The most that any of those differs on the other side.
    """

    derivatives: Derivatives
    is_sliding: Flag
    across: Counts
    answers: Answers
    jump: Scalar


class _Bisection(NamedTuple):
    """The state of the bisection for the second side's share of the mixture.

    The share is between `low` and `high`, at which the functions give the two sides' answers.
    """

    low: Scalar
    high: Scalar
    at_low: Answers
    at_high: Answers
    halvings: Int[Array, ""]


def _apart(one: Answers, other: Answers) -> Scalar:
    return abs(one - other).max()


def _moved(counts: Counts, derivatives: Counts, time: Scalar) -> Counts:
    """The counts after an Euler step, kept from going negative, where a function need have no value."""
    return jax.tree.map(lambda y, k: jnp.maximum(y + time * k, jnp.minimum(y, y / 2)), counts, derivatives)


def slide(system: System, fixed: Any, segment: Segment, at: Scalar, counts: Counts, lead: Scalar) -> Slide:
    """The derivatives at a point, which are its own unless it slides. The threshold is sought `lead` segments ahead."""
    later = jnp.fmin(at + lead, (system.program.timeline.stop - segment.start) / segment.length)

    def ahead(derivatives: Counts) -> Answers:
        return system.answers(fixed, segment, later, _moved(counts, derivatives, lead * segment.length))

    here = system.answers(fixed, segment, at, counts)
    own = system.derivatives(fixed, segment, at, counts, here)
    beyond = ahead(own.counts)
    other, jump = system.derivatives(fixed, segment, at, counts, beyond), _apart(here, beyond)

    def mixed(share: Scalar) -> Derivatives:
        return jax.tree.map(lambda a, b: jnp.where(share > 0, a + share * (b - a), a), own, other)

    def halved(now: _Bisection) -> _Bisection:
        # The first turn asks whether the other side's derivative comes back at all.
        share = jnp.where(now.halvings == 0, 1.0, (now.low + now.high) / 2)
        found = ahead(mixed(share).counts)
        is_beyond = _apart(found, now.at_low) < _apart(found, now.at_high)
        low, at_low = jnp.where(is_beyond, share, now.low), jnp.where(is_beyond, found, now.at_low)
        high, at_high = jnp.where(is_beyond, now.high, share), jnp.where(is_beyond, now.at_high, found)
        return _Bisection(low, high, at_low, at_high, now.halvings + 1)

    def holds_jump(now: _Bisection) -> Flag:
        """Unlike a slope, a jump stays as large within a narrower bracket."""
        return (now.low < 1) & (_apart(now.at_low, now.at_high) > jump / 2)

    start = varying_like(_Bisection(jnp.zeros(()), jnp.ones(()), beyond, here, jnp.zeros((), int)), (counts, here))
    last = lax.while_loop(lambda now: holds_jump(now) & (now.halvings < _HALVINGS), halved, start)
    is_sliding = holds_jump(last)
    derivatives = mixed(jnp.where(is_sliding, (last.low + last.high) / 2, 0.0))
    return Slide(derivatives, is_sliding, jax.tree.map(jnp.subtract, own.counts, other.counts), here, jump)


def has_strayed(system: System, fixed: Any, segment: Segment, at: Scalar, counts: Counts, last: Slide) -> Flag:
    """Whether a step that ends in a slide is too far from the threshold, which its estimate of error cannot tell."""
    scales = system.error_scales(jax.tree.map(abs, counts))
    time = _NEAR / jnp.stack([(abs(k) / scale).max() for k, scale in zip(last.across, scales, strict=True)]).max()
    beyond = system.answers(fixed, segment, at, _moved(counts, last.across, jnp.where(last.is_sliding, time, 0.0)))
    return last.is_sliding & (_apart(beyond, last.answers) < last.jump / 2)
