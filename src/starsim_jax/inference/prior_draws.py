"""Random vectors of a space: scattered, to start searches from, or drawn from the priors."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

from ..backend.arrays import Value
from ..ensembles.executables import SharedJit
from .parameter_space import Space, Unknown
from .prior_arguments import parameters_in

_MOST_REDRAWS = 10_000


def scatter(space: Space, rng: np.random.Generator, count: int) -> np.ndarray:
    """Starting points: single values from their priors, or around their starts; arrays stay near theirs."""
    points = space.unconstrain({}) + 0.1 * rng.standard_normal((count, space.size))
    for unknown in space.unknowns:
        shape, near = (count, *unknown.low.shape), points[:, unknown.span]
        if near.shape[1] > 4:
            continue
        drawn = near.reshape(shape) + 1.5 * rng.standard_normal(shape)
        if unknown.par.prior and not unknown.is_standardised:
            values = space.prior(unknown.par, space.declared).sample(rng, shape)
            drawn = np.where((values > unknown.low) & (values < unknown.high), unknown.unbounded(values), drawn)
        elif not unknown.is_standardised and np.isfinite(unknown.high - unknown.low).all():
            drawn[::2] = rng.logistic(size=shape)[::2]
        points[:, unknown.span] = drawn.reshape(near.shape)
    return points


def from_priors(space: Space, rng: np.random.Generator, count: int) -> np.ndarray:
    """Vectors drawn from the priors."""
    points = np.tile(space.unconstrain({}), (count, 1))
    for unknown in space.unknowns:
        shape = (count, *unknown.low.shape)
        if unknown.is_standardised:
            drawn = rng.standard_normal(shape)
        elif unknown.par.prior:
            has_parents = any(space.names[each] in space.fitted for each in parameters_in(unknown.par.prior))
            parents = SharedJit(jax.vmap(space.transform))(points)[0] if has_parents else {}
            drawn = unknown.unbounded(from_prior(space, unknown, parents, rng, count), rng)
        elif np.isfinite(unknown.high - unknown.low).all():
            drawn = rng.logistic(size=shape)
        else:
            raise ValueError(f"{unknown.name} has no prior to draw from. Give it one, or two finite bounds.")
        points[:, unknown.span] = drawn.reshape(count, -1)
    return points


def from_prior(
    space: Space, unknown: Unknown, others: Mapping[str, Value], rng: np.random.Generator, count: int
) -> np.ndarray:
    """Values from one truncated prior. `others` have as many values, by name, of any of that prior's own parameters."""
    shape = (count, *unknown.low.shape)
    if unknown.par.prior is None:
        return rng.uniform(unknown.low, unknown.high, shape)
    prior, names = space.prior(unknown.par, space.declared), [space.names[x] for x in parameters_in(unknown.par.prior)]
    if parents := {name: others[name] for name in names if name in others}:

        def arguments(values: dict[str, Value]) -> dict[str, Value]:
            own = space.prior_arguments(unknown.par, space.declared | values)
            return {role: jnp.broadcast_to(value, shape[1:]) for role, value in own.items()}

        prior = unknown.par.prior.family(**jax.device_get(SharedJit(jax.vmap(arguments))(parents)))
    values = np.full(shape, np.nan)
    for _ in range(_MOST_REDRAWS):
        drawn = prior.sample(rng, shape)
        values = np.where(np.isnan(values) & (drawn > unknown.low) & (drawn < unknown.high), drawn, values)
        if not np.isnan(values).any():
            return values
    raise ValueError(f"Almost all of the prior of {unknown.name} lies outside its bounds. Move one or the other.")
