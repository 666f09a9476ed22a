"""Measles in London, 1950 to 1963: the model of He, Ionides and King, J. R. Soc. Interface 7 (2010).

Usage: london_measles.py FOLDER, which holds london_measles.csv and london_covariates.csv as distributed with pypomp.
"""

import sys
from pathlib import Path

import jax.numpy as jnp
import pandas as pd
from jax.scipy.stats import norm

import starsim_jax as ss

DAY, TOLERANCE = 1 / 365.25, 1e-18
# The days of the year on which school terms begin and end, and that on which a cohort enters school.
TERMS, ENTRY = [7, 100, 115, 199, 252, 300, 308, 356], 251
# The published estimate, and bounds. Rates are per year.
PUBLISHED = dict(
    R0=(56.8, 500),
    amplitude=(0.554, 1),
    sigma=(28.9, 500),
    gamma=(30.4, 500),
    alpha=(0.976, 10),
    iota=(2.9, 100),
    cohort=(0.557, 1),
    sigmaSE=(0.0878, 1),
    mu=(0.02, 1),
    rho=(0.488, 1),
    psi=(0.116, 2),
    S_0=(0.0297, 1),
    E_0=(5.17e-5, 1),
    I_0=(5.14e-5, 1),
    R_0=(0.97, 10),
)


def rounded_normal(observed, expected, rho, psi):
    mean = rho * expected
    variance = mean * (1 - rho + psi**2 * mean)
    std = jnp.where(variance > 0, jnp.sqrt(jnp.where(variance > 0, variance, 1)), 0) + TOLERANCE
    below = jnp.where(observed > 0, norm.cdf(observed - 0.5, mean, std), 0)
    return jnp.log(norm.cdf(observed + 0.5, mean, std) - below + TOLERANCE)


def build(folder, **starts):
    """The sim and its likelihood."""
    p = {name: ss.par(starts.get(name, x), bounds=[0, most], name=name) for name, (x, most) in PUBLISHED.items()}
    covariates = pd.read_csv(Path(folder) / "london_covariates.csv")
    start = pd.Timestamp("1949-12-30")
    years = covariates.year - (1950 - 2 * DAY)
    population, births = (ss.timeseries(years, covariates[name]) for name in ("pop", "birthrate"))

    holiday, term = 1 - p["amplitude"], 1 + p["amplitude"] * 0.2411 / 0.7589
    season = ss.periodic([holiday, term] * 4 + [holiday], period=1, at=[0, *(day * DAY for day in TERMS)])
    beta = p["R0"] * season * (1 - ss.apply(jnp.exp, -(p["gamma"] + p["mu"]) * DAY)) / DAY
    is_entry = ss.periodic([0, 1, 0], period=1, at=[0, ENTRY * DAY, (ENTRY + 1) * DAY])

    S, E, I, R = ss.states("S E I R")
    measles = ss.Disease(
        infection=S >> E @ (beta * ss.noise(p["sigmaSE"]) * (I.n + p["iota"]) ** p["alpha"] / population),
        onset=E >> I @ p["sigma"],
        recovery=I >> R @ p["gamma"],
        births=ss.birth(n=births * (1 - p["cohort"] + p["cohort"] * is_entry / DAY)),
        deaths=ss.death(rate=p["mu"]),
        init=ss.shares(S=p["S_0"], E=p["E_0"], I=p["I_0"], R=p["R_0"]),
        name="measles",
    )
    sim = ss.Sim(
        measles,
        total_pop=covariates["pop"][years.abs().argmin()],
        start=start,
        stop="1963-12-27",
        unit="year",
        dt=ss.days(1),
        solver=ss.solvers.binomial(substeps=1),
        data=ss.SimData(Path(folder) / "london_measles.csv", aliases=dict(recovery="cases")),
    )
    return sim, ss.likelihood(rounded_normal, rho=p["rho"], psi=p["psi"])


if __name__ == "__main__":
    sim, likelihood = build(sys.argv[1])
    print(f"Log-likelihood at the published estimate: {ss.fit.ParticleFilter(sim, likelihood, particles=5000)():.1f}")
