"""Epidemics by the equation in the age of infection, on a fine grid, with SciPy's distributions."""

import numpy as np
from scipy import optimize, signal, stats


def lognormal(mean, std):
    spread = np.log1p((std / mean) ** 2)
    return stats.lognorm(np.sqrt(spread), scale=mean * np.exp(-spread / 2))


def chance_infectious(infectious, latent, step, steps):
    """At the middle of each step of age."""
    staying = infectious.sf(step * (np.arange(steps) + 0.5))
    if latent is None:
        return staying
    return signal.fftconvolve(np.diff(latent.cdf(step * (np.arange(steps) + 0.5)), prepend=0.0), staying)[:steps]


def growth_rate(beta, infectious, latent=None, step=0.002, steps=400_000):
    chances, ages = chance_infectious(infectious, latent, step, steps), step * (np.arange(steps) + 0.5)
    return optimize.brentq(lambda r: beta * step * chances @ np.exp(-r * ages) - 1, 1e-4, 20)


def prevalence(beta, infectious, latent=None, stop=100, seeds=1e-3, per_day=50):
    """The share infectious on each day, from seeds who have just become so. Cases come at the middle of a step."""
    step, steps = 1 / per_day, stop * per_day
    chances, seeded = (
        chance_infectious(infectious, latent, step, steps),
        seeds * infectious.sf(step * np.arange(steps + 1)),
    )
    cases, now, spared = np.zeros(steps), np.full(steps + 1, seeded[0]), 1 - seeds
    for n in range(steps):
        earlier = seeded[n + 1] + cases[:n] @ chances[n:0:-1]
        for _ in range(3):
            now[n + 1] = earlier + cases[n] * chances[0]
            cases[n] = -spared * np.expm1(-beta * step * (now[n] + now[n + 1]) / 2)
        spared -= cases[n]
    return now[::per_day]
