"""Outcomes whose delay takes only a few values, which the ODE reports exactly by cutting each step where they fall."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from ..arrays import Value
from ..model import families
from ..model.timeline import ON_POINT
from .nodes import Environment, evaluate
from .program import Delay, Outcome

# Each value of a delay, in any group, is one more segment in every step.
_MOST_CUTS = 16


class Lengths(NamedTuple):
    """Each value of a delay, as whole steps and a fraction of one, and its chance. All are shaped (values, *groups)."""

    whole: Value
    fraction: Value
    chance: Value


def is_discrete(delay: Delay) -> bool:
    return delay.family in (families.Constant, families.Choice)


def cuts_steps(outcome: Outcome) -> bool:
    if outcome.delay is None or outcome.stay is not None or not is_discrete(outcome.delay):
        return False
    values, scale = outcome.delay.args[0].shape, outcome.delay.scale.shape
    is_list = outcome.delay.family is families.Choice
    return math.prod(values + scale if is_list else np.broadcast_shapes(values, scale)) <= _MOST_CUTS


def family_of(delay: Delay, env: Environment) -> families.Family:
    return delay.family.of(delay.names, (evaluate(arg, env) for arg in delay.args))


def lengths_of(delay: Delay, env: Environment, dt: float, rank: int) -> Lengths:
    family = family_of(delay, env)
    times, chances = jnp.asarray(family.mean)[None], jnp.ones(1)
    if isinstance(family, families.Choice):
        times, chances = family.values, family.p
    steps = times.reshape(times.shape + (1,) * (rank + 1 - times.ndim)) * evaluate(delay.scale, env) / dt
    whole = jnp.floor(steps + ON_POINT)
    # A length within rounding of whole steps is put on them, and keeps its derivative.
    fraction = steps - whole - lax.stop_gradient(jnp.minimum(steps - whole, 0))
    return Lengths(whole, fraction, chances.reshape((-1,) + (1,) * rank))
