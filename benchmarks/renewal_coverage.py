"""How often the 90% bands of Rt cover the truth, in line lists with a known Rt, delay and truncation, made by NumPy.

Usage: renewal_coverage.py [replicates]
Exits with 1 if a coverage is more than three standard errors below 90%.
"""

import sys

import numpy as np
import pandas as pd
from scipy import optimize, stats

import starsim_jax as ss

ss.options.verbose = 0
DAYS, BEFORE, STD = 70, 40, 0.08
CHANCES = np.array([0, 0.05, 0.15, 0.25, 0.25, 0.15, 0.1, 0.05])


def lognormal(rng, mean, std, size=None):
    variance = np.log1p((std / mean) ** 2)
    return rng.lognormal(np.log(mean) - variance / 2, np.sqrt(variance), size)


def outbreak(rng):
    """Each day's Rt, drawn from the model's prior; and the cases that were reported by the last day."""
    Rt = np.repeat(lognormal(rng, 1.05, 0.1) * np.exp(np.cumsum([0, *rng.normal(0, STD, DAYS // 7 - 1)])), 7)
    rate = optimize.brentq(lambda r: Rt[0] * CHANCES @ np.exp(-r * np.arange(len(CHANCES))) - 1, -1, 1)
    infections = list(100 * np.exp(rate * np.arange(-BEFORE, 0)))
    for R in Rt:
        infections.append(R * CHANCES[:0:-1] @ infections[1 - len(CHANCES) :])
    days = np.repeat(np.arange(-BEFORE, DAYS), rng.poisson(0.4 * np.array(infections)))
    onset = days + rng.random(len(days)) + rng.gamma(9, 2 / 3, len(days))
    cases = pd.DataFrame(dict(onset=np.ceil(onset), report=np.ceil(onset + lognormal(rng, 5, 3, len(days)))))
    return Rt, cases[(cases.onset >= 1) & (cases.report <= DAYS)].astype(int)


late = ss.lognormal(mean=ss.par(4.0, bounds=[1, 15]), std=ss.par(2.0, bounds=[0.5, 10]))
disease = ss.library.Renewal(
    ss.random_walk(ss.par(1.05, prior=ss.lognormal(1.05, 0.1)), STD, every=7),
    CHANCES,
    depletion=False,
    cases=lambda infection: ss.outcome(0.4 * infection, delay=ss.gamma(mean=6, std=2), reported_after=late),
)
rng, covered = np.random.default_rng(0), []
for _ in range(int(sys.argv[1]) if sys.argv[1:] else 40):
    truth, cases = outbreak(rng)
    data = ss.linelist(cases, date="onset", reported="report", as_of=DAYS, start=1)
    fit = ss.Sim(disease, total_pop=1e7, data=data).fit(likelihood=ss.poisson(), method="laplace")
    low, high = fit.project().quantiles([0.05, 0.95], "Rt").to_numpy()[:DAYS].T
    covered.append((low <= truth) & (truth <= high))
is_low = False
for name, days in dict(all=slice(None), first_week=slice(7), last_two_weeks=slice(-14, None)).items():
    each = np.array(covered)[:, days].mean(1)
    print(f"{name}: {each.mean():.0%} covered, with a standard error of {stats.sem(each):.1%}")
    is_low |= each.mean() < 0.9 - 3 * stats.sem(each)
sys.exit(bool(is_low))
