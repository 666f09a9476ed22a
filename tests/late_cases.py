"""Line lists and vintages with known delays, made by NumPy alone, and a sim to fit to them."""

import numpy as np
import pandas as pd
from scipy import integrate, stats

import starsim_jax as ss

GROWTH, SEEDS = 0.06, 200
POISSON = ss.poisson()
TRUE = stats.lognorm(np.sqrt(np.log(1.36)), scale=5 / np.sqrt(1.36))


def line_list(rng, means, delays, size=None):
    """A row for each case, from the mean count of each day from 1 on. `delays(days)` draws each case's, in days."""
    counts = rng.poisson(means if size is None else rng.gamma(size, means / size))
    onset = np.repeat(np.arange(1, len(means) + 1), counts)
    return pd.DataFrame(dict(onset=onset, report=np.ceil(onset - rng.random(len(onset)) + delays(onset)).astype(int)))


def lognormal(rng, mean, std):
    """What draws delays. `mean` and `std` are numbers, or are by day."""

    def delays(days):
        own = [np.asarray(each)[days - 1] if np.ndim(each) else each for each in (mean, std)]
        variance = np.log1p((own[1] / own[0]) ** 2)
        return rng.lognormal(np.log(own[0]) - variance / 2, np.sqrt(variance), len(days))

    return delays


def weekly_vintages(cases, last):
    """The counts by week, as they were at the end of each week up to the day `last`."""
    rows = [
        (as_of, end, int((cases.onset.between(end - 6, end) & (cases.report <= as_of)).sum()))
        for as_of in range(7, last + 1, 7)
        for end in range(7, as_of + 1, 7)
    ]
    return pd.DataFrame(rows, columns=["as_of", "day", "cases"])


def growing(reported_after, data, likelihood=POISSON, **options):
    """Its daily counts are `means`."""
    S, I = ss.states("S I")
    infection = S >> I @ ss.par(GROWTH, bounds=[0.01, 0.2]) * I
    cases = ss.outcome(infection, reported_after=reported_after, likelihood=likelihood)
    disease = ss.Disease(infection=infection, cases=cases, init_n=SEEDS)
    return ss.Sim(disease, **dict(total_pop=1e9, data=data) | options)


def means(days):
    return np.diff(SEEDS * np.exp(GROWTH * np.arange(days + 1)))


def fitted_delay():
    return ss.lognormal(mean=ss.par(3.0, bounds=[0.5, 20]), std=ss.par(2.0, bounds=[0.5, 20]))


def listed(days, **options):
    rng = np.random.default_rng(1)
    cases = line_list(rng, means(days), lognormal(rng, 5, 3))
    return cases, ss.linelist(cases, date="onset", reported="report", **dict(as_of=days, start=1) | options)


def by_age(ages, law=TRUE):
    return np.array([integrate.quad(law.cdf, age, age + 1)[0] for age in ages])
