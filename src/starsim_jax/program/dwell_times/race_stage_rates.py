"""Stage rates for competing dwell times (competing risks), found by Newton's method.

At these rates, the Erlang stages that stand for each dwell time end first as often as the dwell time itself does.
"""

import functools
import math
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...backend.arrays import Value

# In units of the shortest mean, evenly in their logarithm, so that a change of rate is a shift along them.
TIMES = np.geomspace(1e-5, 1e3, 4000)
_SPACING = math.log(TIMES[1] / TIMES[0])
_ROUNDS = 8
# The error allowed in a chance of winning: a share of itself, and a share of everyone.
_RELATIVE, _ABSOLUTE = 0.01, 2e-6
# The most that the rates may change, on average over the winners, since the mean stay changes by as much.
_MEAN_CHANGE = 0.01

# The share of each competing dwell time that lasts beyond each of `TIMES`.
Survival: TypeAlias = Float[Array, "racers times *groups"]


def _faster(curves: Survival, changes: Float[Array, "racers *groups"]) -> Survival:
    """The survival curves once each racer's log rate has risen by its change."""
    places = np.arange(len(TIMES)).reshape((-1,) + (1,) * (curves.ndim - 2)) + changes[:, None] / _SPACING
    below = jnp.floor(places)
    before, after = (
        jnp.take_along_axis(curves, jnp.clip(below + i, 0, len(TIMES) - 1).astype(int), 1) for i in range(2)
    )
    return before + (places - below) * (after - before)


def at_speeds(_: None, curves: Value, logs: Value) -> Value:
    """Survival curves at each of some log speeds, shaped (racers, speeds), which become an axis after the times."""
    return jax.vmap(lambda each: _faster(curves, each.reshape((-1,) + (1,) * (curves.ndim - 2))), 1, 2)(logs)


def _chances(own: Survival, rivals: Survival) -> Float[Array, "racers *groups"]:
    """Each racer's chance of winning, if it lasts as in `own` and the others as in `rivals`."""
    own, rivals = (jnp.concatenate([jnp.ones_like(x[:, :1]), x], 1) for x in (own, rivals))
    during = (rivals[:, :-1] + rivals[:, 1:]) / 2
    others = [math.prod(x for j, x in enumerate(during) if j != i) for i in range(len(own))]
    return (-jnp.diff(own, axis=1) * jnp.stack(others)).sum(1)


@functools.partial(jax.jit, static_argnums=0)
def race_stage_rates(data: tuple[tuple[int, ...], float], curves: Value) -> Value:
    """The change in each racer's log stage rate; and last, the error that is left, as a share of what is allowed.

    Args:
        data: The racers whose rates cannot change, and the largest change.
        curves: The share that lasts beyond each of `TIMES`, shaped (racers, times, *groups): first for the true
            distributions, and then for their stand-ins.
    """
    (fixed, most), (true, made) = data, jnp.split(curves, 2)
    wanted = _chances(true, true)

    def improved(changes: Value, _: None) -> tuple[Value, None]:
        now = _faster(made, changes)
        found, hastened = (
            jnp.log(jnp.maximum(_chances(x, now), 0) + _ABSOLUTE / 2) for x in (now, _faster(made, changes + 0.02))
        )
        slope = jnp.maximum((hastened - found) / 0.02, 1e-3)
        # The rarer of two takes most of the change between them, which keeps the mean stay.
        step = (jnp.log(jnp.maximum(wanted, 0) + _ABSOLUTE / 2) - found) / slope * (1 - wanted)
        if len(fixed) > 1:
            # They move as one, which is taken back at the end.
            tied = np.array(fixed)
            step = step.at[tied].set((wanted * step)[tied].sum(0) / (wanted[tied].sum(0) + _ABSOLUTE))
        return jnp.clip(changes + jnp.clip(step, -0.15, 0.15), -most, most), None

    changes = jax.lax.scan(improved, jnp.zeros_like(wanted), length=_ROUNDS)[0]
    now = _faster(made, changes)
    error = (abs(_chances(now, now) - wanted) / (_RELATIVE * wanted + _ABSOLUTE)).max(0)
    changes -= changes[fixed[0]] if fixed else 0.0
    return jnp.concatenate([changes, jnp.maximum(error, abs((wanted * changes).sum(0)) / _MEAN_CHANGE)[None]])
