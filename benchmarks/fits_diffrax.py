"""The gradient of a real fit's log posterior, written by hand with diffrax. Usage: fits_diffrax.py swiss|ages|states

Delays are daily, with each day's events spread evenly over it, as in the usual forecasting packages.
"""

import sys
import time
from collections.abc import Callable

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from common import DATA, TRIED_STEP, seir_setting, time_gradient
from jax.scipy.stats import nbinom, norm

# The log-likelihood of a standard normal vector, the vector's size, and the part of it that is walks' steps.
Workload = tuple[Callable[[jax.Array], jax.Array], int, np.ndarray]


def delayed(flow: jax.Array, mean: jax.Array | float, std: float) -> jax.Array:
    """By one product of matrices, which XLA does faster than `jnp.convolve`."""
    n = len(flow)
    variance, days = jnp.log1p((std / mean) ** 2), jnp.arange(1.0, n + 1)
    z = (jnp.log(days / mean) + variance / 2) / jnp.sqrt(variance)
    weights = jnp.diff(jnp.concatenate([jnp.zeros(2), days * norm.cdf(z) - mean * norm.cdf(z - jnp.sqrt(variance))]), 2)
    return jnp.tile(jnp.pad(weights, (0, n)), n)[: n * (2 * n - 1)].reshape(n, -1)[:, :n].T @ flow


def onsets(mixing: Callable, start: jax.Array, betas: jax.Array, days: int, waning: float = 0.0) -> jax.Array:
    """The state is S, two stages of E (3 days), two of I (4 days), R, and the onsets so far. Beta changes weekly."""

    def slope(t: jax.Array, y: jax.Array, _: None) -> jax.Array:
        infection = betas[(t // 7).astype(int)] * y[0] * mixing(y[3] + y[4])
        f = infection, y[1] * 2 / 3, y[2] * 2 / 3, y[3] / 2, y[4] / 2, y[5] * waning
        return jnp.stack([*(f[i - 1] - f[i] for i in range(6)), f[2]])

    control = diffrax.ClipStepSizeController(diffrax.PIDController(1e-6, 1e-6), jump_ts=jnp.arange(7.0, days, 7))
    daily = diffrax.SaveAt(ts=jnp.arange(days + 1.0), fn=lambda t, y, _: y[6])
    options = {"saveat": daily, "stepsize_controller": control, "throw": False}
    run = diffrax.diffeqsolve(diffrax.ODETerm(slope), diffrax.Tsit5(), 0.0, float(days), None, start, **options)
    return jnp.diff(run.ys, axis=0)


def seeded(people: np.ndarray | float, seeds: jax.Array) -> jax.Array:
    return jnp.stack([people - seeds, *[0 * seeds] * 2, seeds, *[0 * seeds] * 3])


def walk(steps: jax.Array) -> jax.Array:
    return jnp.exp(jnp.concatenate([0 * steps[:1], jnp.cumsum(steps, 0)]))


def counts(seen: np.ndarray, mean: jax.Array, size: jax.Array | float) -> jax.Array:
    return nbinom.logpmf(seen, size, size / (size + jnp.maximum(mean, 1e-9))).sum()


def swiss() -> Workload:
    seen = pd.read_csv(DATA / "swiss_covid_2020.csv").query("date >= '2020-02-24'").report_dt.to_numpy()

    def log_likelihood(x: jax.Array) -> jax.Array:
        betas = jnp.exp(0.47 * x[0]) * walk(0.3 * x[11:])
        cases = onsets(lambda i: i / 8.57e6, seeded(8.57e6, 10 * jnp.exp(1.27 * x[1])), betas, 123)
        weekday = jnp.exp(0.29 * x[2:9])
        mean = 0.1 * delayed(cases, 8 + x[9], 4.0) * jnp.resize(weekday / weekday.mean(), 123)
        return counts(seen, mean[-len(seen) :], 10 * jnp.exp(x[10]))

    return log_likelihood, 28, np.r_[11:28]


def ages() -> Workload:
    (_, contacts, sizes), seen = seir_setting(16), np.random.default_rng(0).poisson(50, (2, 52, 16))

    def log_likelihood(x: jax.Array) -> jax.Array:
        start, betas = seeded(sizes, 1e-4 * sizes * jnp.exp(x[1])), 0.025 * jnp.exp(x[0]) * walk(0.1 * x[36:])
        cases = onsets(lambda i: contacts @ (i / sizes), start, betas, 364, 1 / 180)
        admissions = 0.01 * jnp.exp(x[4:20]) * delayed(cases, 8 + x[2], 4.0)
        deaths = 0.002 * jnp.exp(x[20:36]) * delayed(cases, 18 + x[3], 8.0)
        return counts(seen, jnp.stack([admissions, deaths]).reshape(2, 52, 7, 16).sum(2), 20.0)

    return log_likelihood, 87, np.r_[36:87]


def states() -> Workload:
    known = pd.read_csv(DATA / "flusight_known.csv").query("as_of == '2024-01-27' and date >= '2023-10-14'")
    people = pd.read_csv(DATA / "flusight_population.csv", index_col="place").population
    seen = known.pivot(index="date", columns="place", values="admissions")[people.index].to_numpy()
    sizes = people.to_numpy(float)

    def log_likelihood(x: jax.Array) -> jax.Array:
        own = x[18:].reshape(-1, 52)
        betas = 0.33 * jnp.exp(0.2 * x[0] + 0.05 * own[0]) * walk(0.06 * x[1:18])[:, None] * walk(0.04 * own[2:])
        cases = onsets(lambda i: i / sizes, seeded(sizes, 1e-4 * sizes * jnp.exp(own[1])), betas, 126)
        return counts(seen, 0.008 * delayed(cases, 4.0, 2.0).reshape(18, 7, 52).sum(1)[2:], 30.0)

    return log_likelihood, 1006, np.r_[1:18, 122:1006]


began = time.perf_counter()
log_likelihood, size, steps = {"swiss": swiss, "ages": ages, "states": states}[sys.argv[1]]()
tried = np.zeros(size)
tried[steps] = TRIED_STEP
time_gradient(lambda x: log_likelihood(x) - x @ x / 2, np.zeros(size), tried, began)
