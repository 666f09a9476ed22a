"""A renewal model finds the Rt and the delay of a truncated line list that NumPy made."""

import numpy as np
import pandas as pd
from late_cases import line_list, lognormal
from manual import ROOT
from scipy import optimize

import starsim_jax as ss

GENERATION, WEEKS, PLACES, STD, SIZE = np.array([0, 0.1, 0.2, 0.3, 0.2, 0.1, 0.1]), 6, list("ABCD"), 0.12, 20


def infections(Rt):
    """The plain recurrence, from steady growth to 40 a day."""
    lags = np.arange(len(GENERATION))
    growth = optimize.brentq(lambda rate: Rt[0] * GENERATION @ np.exp(-rate * lags) - 1, -1, 1)
    counts = list(40 * np.exp(-growth * lags[::-1]))
    for each in np.repeat(Rt, 7):
        counts.append(each * GENERATION[1:] @ counts[: -len(lags) : -1])
    return np.array(counts[len(lags) :])


def test_the_bands_hold_the_true_Rt_the_delay_and_the_final_counts():
    rng, today = np.random.default_rng(1), 7 * WEEKS
    truth = 1.15 * np.exp(np.cumsum(rng.normal(0, STD, (WEEKS, len(PLACES))), 0))
    lists = [line_list(rng, infections(each), lognormal(rng, 5, 3), SIZE) for each in truth.T]
    cases = pd.concat([each.assign(place=place) for each, place in zip(lists, PLACES, strict=True)])
    late = ss.lognormal(ss.par(3.0, prior=ss.lognormal(4, 3)), ss.par(2.0, prior=ss.lognormal(3, 2)))
    disease = ss.library.Renewal(
        Rt=ss.random_walk(ss.par(1.1, prior=ss.lognormal(1.15, 0.14), by="place"), STD, every=7, by="place"),
        generation_time=GENERATION,
        depletion=False,
        init_n=ss.par(100, prior=ss.lognormal(200, 200), by="place"),
        cases=lambda infection: ss.outcome(infection, reported_after=late, likelihood=ss.nbinom(n=SIZE)),
    )
    data = ss.linelist(cases, date="onset", reported="report", by="place", as_of=today, start=1)
    fit = ss.Sim(disease, stratify=dict(place=PLACES), data=data).fit(method="laplace")
    assert fit.converged
    for name, value in dict(reported_after=5, reported_after_std=3).items():
        assert abs(fit.table[name]["mean"] - value) < 3 * fit.table[name]["sd"] < 0.1 * value

    # Of 24 values, 90% bands hold fewer than 18 once in 130 times.
    bands = fit.project().quantiles([0.05, 0.95], "Rt", by="place").to_numpy()[:, -2:].astype(float)
    low, high = bands.T.reshape(2, today + 1, len(PLACES))[:, 4::7]
    assert ((low < truth) & (truth < high)).sum() >= 18
    # Under a third of the last week's cases are known, and its Rt must not fall with them.
    assert abs(np.log(np.sqrt(low * high) / truth)[-1].mean()) < 0.1 and (high / low).max() < 1.6

    # Of 56, fewer than 45 once in 130 times.
    nowcast = fit.nowcast(14)
    assert nowcast.score(cases).coverage_90.sum() >= 45
    draws = nowcast.to_df().groupby(["t", "draw"]).value.sum()
    assert draws.tolist() == nowcast.total().to_df().sort_values(["t", "draw"]).value.tolist()


def test_the_ebola_example_has_at_most_15_lines():
    source = (ROOT / "examples" / "ebola.py").read_text().split('"""')[2]
    assert len([line for line in source.splitlines() if line]) <= 15
