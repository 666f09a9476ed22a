"""Two outbreaks whose likelihoods are known exactly."""

import jax
import numpy as np
from exact import forward_algorithm
from jax.scipy import stats as jax_stats
from scipy import stats

import starsim_jax as ss
from starsim_jax.inference.methods.choice import STATE_TYPES

PEOPLE, SEEDS, TIMES = 12, 1, [1, 3, 4, 7, 9, 14]
INFECTIOUS, REPORTS = np.array([1, 3, np.nan, 2, 0, 1]), np.array([0, 2, 1, np.nan, 1, 0])
BACKGROUND = 0.2


def household(solver=None, **changes):
    """A chain binomial seen at irregular times, with a gap in each of its two series; and their likelihoods."""
    S, I, R = ss.states("S I R")
    beta = ss.par(0.9, bounds=[0, 4], prior=ss.lognormal(mean=1, std=0.5), name="beta")
    infection, share = S >> I @ beta * I, ss.par(0.6, name="share")
    flu = ss.Disease(
        infection=infection,
        recovery=I >> R @ ss.par(0.3, bounds=[0.05, 1], name="gamma"),
        ill=I.n + BACKGROUND,
        init_n=SEEDS,
    )
    data = dict(t=TIMES, ill=INFECTIOUS, infection=REPORTS)
    options = dict(total_pop=PEOPLE, stop=16, data=data, solver=solver or ss.solvers.binomial(substeps=1))
    reported = ss.likelihood(
        lambda k, n, share: jax_stats.poisson.logpmf(k, share * n + BACKGROUND),
        sample=lambda key, n, share: jax.random.poisson(key, share * n + BACKGROUND),
        share=share,
    )
    return ss.Sim(flu, **options | changes), dict(ill=ss.poisson(), infection=reported)


def household_exactly(beta=0.9, gamma=0.3, share=0.6):
    def chance(row, infectious, infections):
        pairs = (INFECTIOUS[row], infectious), (REPORTS[row], share * infections)
        ill, reported = (1.0 if np.isnan(k) else stats.poisson.pmf(k, mean + BACKGROUND) for k, mean in pairs)
        return ill * reported

    return forward_algorithm(PEOPLE, SEEDS, beta, gamma, TIMES, chance)


def eyam(folder, beta=0.02, alpha=3.2):
    S, I, R = ss.states("S I R")
    plague = ss.Disease(
        infection=S >> I @ (ss.par(beta, bounds=[0, 1], name="beta") * I.n),
        removal=I >> R @ ss.par(alpha, bounds=[0, 50], name="alpha"),
        init_n=7,
    )
    return ss.Sim(
        plague, total_pop=261, stop=4, dt=0.5, unit="month", solver="gillespie", data=folder / "eyam_1666.csv"
    )


def rebuilt(fit):
    """A fit from only what it says that it holds, whose state must be plain."""

    def copied(part):
        if type(part) in STATE_TYPES.values():
            return type(part)(*map(copied, part))
        if type(part) in (list, tuple):
            return type(part)(map(copied, part))
        if type(part) is dict:
            return {name: copied(each) for name, each in part.items()}
        assert isinstance(part, np.ndarray | np.generic | float | int | str | None), type(part)
        return part

    return type(fit)(fit.declared, fit.arguments, copied(fit.state), fit.interrupted)
