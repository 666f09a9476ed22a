"""`fit.nowcast()`, and `reported_after=` under each way of fitting."""

import numpy as np
import pandas as pd
import pytest
from late_cases import GROWTH, by_age, fitted_delay, growing, line_list, listed, lognormal, means
from scipy import special, stats

import starsim_jax as ss
from starsim_jax.inference.late_reports.delay_evidence import reshaped
from starsim_jax.inference.late_reports.past_errors import PastCounts
from starsim_jax.inference.late_reports.reporting_curve import AGES
from starsim_jax.inference.late_reports.still_to_come import Reported
from starsim_jax.io.report_history import CaseDelays

SIZE = 8


def noisy_list(as_of):
    rng = np.random.default_rng(3)
    cases = line_list(rng, means(90), lognormal(rng, 5, 3), SIZE)
    return cases, ss.linelist(cases, date="onset", reported="report", as_of=as_of, start=1)


@pytest.fixture(scope="module")
def fit():
    return growing(fitted_delay(), noisy_list(44)[1], ss.nbinom(n=SIZE), verbose=0).fit(method="laplace")


@pytest.mark.slow
def test_the_delay_and_the_growth_are_recovered(fit):
    for name, truth in dict(beta=GROWTH, reported_after=5, reported_after_std=3).items():
        row = fit.table[name]
        assert abs(row["mean"] - truth) < 3 * row["sd"] < 0.25 * truth


@pytest.mark.slow
def test_a_nowcast_is_the_negative_binomial_that_is_left_by_what_was_reported(fit):
    cases, nowcast = noisy_list(44)[0], fit.nowcast(ss.days(7))
    draws = nowcast.to_df().pivot(index="draw", columns="t", values="value")
    known = np.bincount(cases.onset[cases.report <= 44], minlength=45)[38:]
    assert draws.columns.tolist() == list(range(38, 45)) and (draws >= known).all().all()
    shares, expected = by_age(range(7))[::-1], np.asarray(fit.sim.results["cases"].values)[38:]
    left = stats.nbinom(SIZE + known, (SIZE + expected * shares) / (SIZE + expected))
    assert (abs(draws.mean() - known - left.mean()) < 0.5 * left.std()).all()
    assert draws.std().to_numpy() == pytest.approx(left.std(), rel=0.3)
    scores = nowcast.score(cases)
    assert scores.observed.tolist() == np.bincount(cases.onset)[38:45].tolist() and scores.horizon.iloc[-1] == 0
    assert nowcast.plot().axes and fit.plot().axes


@pytest.mark.slow
def test_a_forecast_is_of_complete_counts(fit):
    future = fit.forecast(3).to_df().groupby("t").value.mean()
    assert future.to_numpy() == pytest.approx(
        np.asarray(fit.project(stop=47).results["cases"].values).mean(0)[45:], rel=0.05
    )
    assert future.to_numpy() == pytest.approx(means(47)[44:], rel=0.2)


@pytest.mark.slow
def test_a_later_day_compiles_nothing(fit, compilations):
    fit.summarize()
    compilations.clear()
    later = fit.update(noisy_list(47)[0], as_of=47)
    assert not compilations and later.table["reported_after"]["sd"] > 0


@pytest.mark.slow
def test_the_filter_has_the_odes_likelihood_where_the_run_is_all_but_certain():
    """With 5,000 times the seeds, and as small a share reported, the counts are the same."""
    S, I = ss.states("S I")
    infection = S >> I @ GROWTH * I
    cases = ss.outcome(infection / 5000, reported_after=fitted_delay(), likelihood=ss.poisson())
    sim = ss.Sim(ss.Disease(infection=infection, cases=cases, init_n=1e6), total_pop=1e9, data=listed(28, every=7)[1])
    values, density = dict(reported_after=5.5, reported_after_std=3.0), sim.log_density()
    wanted = density.jit(density.likelihood_of_run)(values, density.observations)
    filtered = ss.fit.ParticleFilter(sim.new(solver="binomial"), particles=10).run(values)
    assert filtered.log_likelihood == pytest.approx(wanted, abs=1.5)


@pytest.mark.slow
def test_a_backtest_learns_the_delay_from_no_later_report():
    cases, draws = noisy_list(44)[0], []
    changed = cases.assign(report=cases.report + 9 * (cases.report > 44)).query("report <= 44 or index % 2 == 0")
    for each in (cases, changed):
        data = ss.linelist(each, date="onset", reported="report", as_of=75, start=1)
        test = ss.backtest(growing(fitted_delay(), data, ss.nbinom(n=SIZE), verbose=0), 44, 3, method="laplace")
        draws.append(test.forecasts[44].to_df().value)
    assert draws[0].tolist() == draws[1].tolist()
    assert draws[0].mean() == pytest.approx(means(47)[44:].mean(), rel=0.2)


def test_abc_refuses_to_fit_a_delay():
    with pytest.raises(ss.CapabilityError, match="cannot fit reported_after="):
        growing(fitted_delay(), listed(5)[1]).fit(method="abc")


def past_counts(then, now, share):
    days_ago, same = np.repeat(np.arange(len(then)), then.shape[1]), np.full(then.size, share)
    return PastCounts(
        then.ravel(), now.ravel(), 0 * same, days_ago, same, same, days_ago, same**0, np.indices(then.shape)[1].ravel()
    )


@pytest.mark.parametrize(("common", "own"), [(0.0, 0.0), (0.04, 0.09)])
def test_the_noise_in_past_shares_is_found(common, own):
    rng, now = np.random.default_rng(4), np.full((2000, 10), 50)
    logs = rng.normal(0, common**0.5, (2000, 1)) + rng.normal(0, own**0.5, now.shape)
    found = past_counts(rng.binomial(now, 1 / (1 + np.exp(-logs))), now, 0.5).variances(np.array([0.5]))
    assert np.ravel(found) == pytest.approx([common, own], abs=0.015)


def test_a_share_that_strays_moves_the_fitted_level_as_the_exact_posterior_has_it():
    """Two counts have one mean, with a flat prior on its log. So given the shares, it is a gamma."""
    rng, known, shares, variance = np.random.default_rng(6), np.array([300.0, 90.0]), np.array([0.6, 0.2]), 0.04
    levels = rng.gamma(known.sum(), 1 / shares.sum(), (4000, 1))
    runs = Reported(known, np.zeros(2, int), *np.broadcast_arrays(levels, shares, np.inf))
    found = runs.strayed(np.zeros(2), np.zeros(2), np.full(2, variance), rng).completed(0, rng).sum(1)
    strayed = special.expit(special.logit(shares) + variance * (shares - 0.5) + rng.normal(0, 0.2, (40_000, 1)))
    weights = stats.binom.pmf(known[0], known.sum(), strayed[:, 0] / strayed.sum(1))
    strayed = strayed[rng.choice(len(strayed), len(strayed), p=weights / weights.sum())].sum(1)
    exact = known.sum() + rng.poisson(rng.gamma(known.sum(), 1 / strayed) * (2 - strayed))
    assert abs(found.mean() - exact.mean()) < 0.15 * exact.std()
    assert found.std() == pytest.approx(exact.std(), rel=0.1)
    assert exact.std() > 1.8 * runs.completed(0, rng).sum(1).std()


@pytest.mark.parametrize("correlation", [0.0, 0.6])
def test_the_events_to_come_cluster_as_the_past_ones_did(correlation):
    rng, groups = np.random.default_rng(7), np.repeat(np.arange(2000), 2)
    normals = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], 2000)
    counts = rng.poisson(stats.gamma(SIZE, scale=40 / SIZE).ppf(stats.norm.cdf(normals)))
    past = Reported(counts.ravel(), groups, *(np.full((1, 4000), x) for x in (40.0, 1.0, SIZE)))
    assert past.clustering == pytest.approx(correlation, abs=0.08)
    unseen = Reported(np.zeros(2), groups[:2], *(np.full((4000, 2), x) for x in (40.0, 0.0, SIZE)))
    assert unseen.completed(past.clustering, rng).sum(1).std() == pytest.approx(counts.sum(1).std(), rel=0.06)


def test_a_curve_follows_the_delays_only_if_its_shape_is_wrong():
    rng, curve = np.random.default_rng(8), np.append(by_age(range(40)), np.ones(len(AGES) - 40))[:, None]

    def seen(delays):
        cases = line_list(rng, np.full(60, 100), delays).query("report <= 60")
        onset, report = cases.to_numpy().T
        return CaseDelays(0 * onset, report - onset, 60 - onset)

    assert reshaped(curve, seen(lognormal(rng, 5, 3))) is curve
    found = reshaped(curve, seen(lambda days: rng.uniform(0, 10, len(days))))
    assert found[:10, 0] == pytest.approx(np.arange(0.05, 1, 0.1), abs=0.025)


def test_a_group_whose_counts_are_always_revised_down_is_nowcast_so():
    then = np.full((16, 20), 1000.0)
    now = then - 150 * (np.arange(20) == 3)
    known, rng = np.full((400, 2), 1000.0), np.random.default_rng(9)
    drawn = past_counts(then, now, 1.0).revised(known, np.zeros(2), np.array([3, 4]), rng)
    assert np.median(drawn, 0) == pytest.approx([850, 1000], abs=30)


def test_revisions_go_both_ways_and_those_of_one_vintage_together():
    rng, then = np.random.default_rng(5), np.full((2000, 20), 1000.0)
    now = then + rng.normal(0, 30, (2000, 1)) + rng.normal(0, 40, then.shape)
    drawn = pd.DataFrame(
        past_counts(then, now, 1.0).revised(np.full((4000, 2), 1000.0), np.zeros(2), np.arange(2), rng)
    )
    assert drawn.std().tolist() == pytest.approx([50, 50], rel=0.08)
    assert drawn.corr().iloc[0, 1] == pytest.approx(0.36, abs=0.08)
