"""100 runs of the 16-group SEIR in whole binomial steps, by hand with jax.random.binomial."""

import jax
import jax.numpy as jnp
import numpy as np
from common import DAYS, INFECTIOUS, LATENT, SEEDED, measure, report, seir_setting

beta, contacts, sizes = seir_setting(16)
seeds = np.round(SEEDED * sizes)


def day(people: jax.Array, key: jax.Array) -> tuple[jax.Array, None]:
    rates = jnp.stack([beta * contacts @ (people[2] / sizes), jnp.full(16, 1 / LATENT), jnp.full(16, 1 / INFECTIOUS)])
    moved = jax.random.binomial(key, people[:3], -jnp.expm1(-rates))
    return people.at[:3].add(-moved).at[1:].add(moved), None


def recovered(key: jax.Array) -> jax.Array:
    start = jnp.stack([sizes - seeds, 0 * sizes, seeds, 0 * sizes])
    return jax.lax.scan(day, start, jax.random.split(key, DAYS))[0][3].sum()


runs, keys = jax.jit(jax.vmap(recovered)), jax.random.split(jax.random.key(0), 100)
report(**measure(runs, keys), answer=[float(runs(keys).mean())])
