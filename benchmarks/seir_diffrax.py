"""The same SEIR, written by hand for diffrax. Usage: seir_diffrax.py GROUPS"""

import sys

import diffrax
import jax
import jax.numpy as jnp
from common import DAYS, INFECTIOUS, LATENT, SEEDED, seir_setting, time_seir

BETA, CONTACTS, SIZES = seir_setting(int(sys.argv[1]))
START = jnp.stack([(1 - SEEDED) * SIZES, 0 * SIZES, SEEDED * SIZES, 0 * SIZES])


def slope(_: float, y: jax.Array, beta: float) -> jax.Array:
    infection, onset, recovery = beta * y[0] * (CONTACTS @ (y[2] / SIZES)), y[1] / LATENT, y[2] / INFECTIOUS
    return jnp.stack([-infection, infection - onset, onset - recovery, recovery])


def states(beta: float) -> jax.Array:
    daily, control = diffrax.SaveAt(ts=jnp.arange(DAYS + 1.0)), diffrax.PIDController(1e-6, 1e-6)
    term, solver = diffrax.ODETerm(slope), diffrax.Tsit5()
    return diffrax.diffeqsolve(term, solver, 0.0, DAYS, None, START, beta, saveat=daily, stepsize_controller=control).ys


time_seir(states, lambda beta: states(beta)[:, 2].sum(-1), BETA)
