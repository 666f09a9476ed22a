"""Profiles, Laplace approximations, predictive checks, synthetic data, ArviZ, and fits that are interrupted."""

import gc
import itertools
import weakref

import equinox as eqx
import numpy as np
import pandas as pd
import pytest
from builders import A, decaying
from exact import is_within
from outbreaks import rebuilt
from scipy import optimize, stats

import starsim_jax as ss
from starsim_jax.backend.workers import Workers
from starsim_jax.inference.checks import profile

DAYS, COUNTS = np.arange(1, 7), np.array([58, 41, 37, 20, 17, 9])


def decay(share=None, **changes):
    """Reports of a share of people who leave at a constant rate, which is a Poisson regression."""
    share = ss.par(0.5, bounds=[0, 1], name="share") if share is None else share
    leaving = decaying(seen=share * A.n)
    return ss.Sim(leaving, **dict(total_pop=200, stop=6, data=dict(t=DAYS, seen=COUNTS)) | changes)


def profile_exactly(rate):
    shape = np.exp(-rate * DAYS)
    return stats.poisson.logpmf(COUNTS, shape * COUNTS.sum() / shape.sum()).sum()


@pytest.mark.slow
def test_a_profile_and_laplace_agree_with_poisson_regression():
    fit = decay().fit(likelihood=ss.poisson())
    profile, rate, share = fit.profile("rate"), fit.pars["rate"], fit.pars["share"]
    np.testing.assert_allclose(profile.log_likelihood, [profile_exactly(x) for x in profile.values], atol=1e-3)
    ends = [optimize.brentq(lambda x: profile_exactly(rate) - profile_exactly(x) - 1.9207, rate, end) for end in (0, 1)]
    assert profile.interval() == pytest.approx(ends, rel=1e-3)
    assert len(profile.plot().axes[0].lines) == 3 and list(profile.to_df()) == ["rate", "log_likelihood", "share"]
    assert fit.profile("rate", [0.3, 0.2]).log_likelihood == pytest.approx(
        [profile_exactly(0.2), profile_exactly(0.3)], abs=1e-3
    )
    slopes, means = np.array([-DAYS, np.full(6, 1 / share)]), 200 * share * np.exp(-rate * DAYS)
    laplace, covariance = fit.laplace(), np.linalg.inv(slopes * means @ slopes.T)
    np.testing.assert_allclose(laplace.covariance.loc[["rate", "share"], ["rate", "share"]], covariance, rtol=1e-3)
    assert fit.converged and not laplace.problems
    assert laplace.sample(4000)["rate"].std() == pytest.approx(covariance[0, 0] ** 0.5, rel=0.05)
    assert laplace.summarize().loc["rate", "sd"] == pytest.approx(covariance[0, 0] ** 0.5, rel=1e-3)
    with pytest.raises(ValueError, match="Did you mean 'rate'"):
        fit.profile("rat")
    with pytest.raises(ValueError, match="strictly between 0 and 2"):
        fit.profile("rate", [1, 3])


@pytest.mark.slow
def test_laplace_and_a_profile_show_what_the_data_cannot_tell_apart():
    tested = ss.par(0.7, bounds=[0, 1], prior=ss.beta_dist(mean=0.8, std=0.05), name="tested")
    fit = decay(tested * ss.par(0.5, bounds=[0, 1], name="positive")).fit(likelihood=ss.poisson())
    with pytest.warns(ss.FitWarning, match="cannot tell (tested and positive|positive and tested) apart"):
        assert [sorted(each) for each in fit.laplace().undetermined] == [["positive", "tested"]]
    assert fit.profile("tested").interval()[1] == 1


@pytest.mark.slow
def test_a_best_point_on_a_bound_has_its_whole_profile_and_no_standard_deviation():
    fit = decay(pars=dict(rate=ss.par(0.2, bounds=[0.05, 0.3]))).fit(likelihood=ss.poisson(), starts=1)
    low = optimize.brentq(lambda x: profile_exactly(0.3) - profile_exactly(x) - 1.9207, 0.05, 0.3)
    assert fit.profile("rate").interval() == pytest.approx((low, 0.3), rel=2e-3)
    with pytest.warns(ss.FitWarning, match="rate is too near a bound"):
        laplace = fit.laplace()
    assert np.isnan(laplace.std["rate"]) and not laplace.undetermined
    assert laplace.std["share"] == pytest.approx(fit.pars["share"] / COUNTS.sum() ** 0.5, rel=1e-3)


def test_a_flat_profile_ends_though_its_points_are_rounded():
    def summit(x, is_held):
        assert next(calls) < 30
        return profile.Point(x * (1 - 1e-15), 0.0)

    calls = itertools.count()
    assert profile._marched(summit, profile.Point(np.ones(1), 0.0), 0, 0.1)[-1].x == pytest.approx([11])


def test_a_best_point_notes_a_network_that_it_leaves_alone_and_a_hierarchy():
    class Share(eqx.Module):
        weight: np.ndarray

        def __call__(self, t):
            return self.weight

    rate = ss.par(0.5, prior=ss.lognormal(mean=0.4, std=ss.par(0.1, bounds=[0.05, 1], name="spread")))
    notes = decay(Share(np.array(0.4)) * ss.par(1.0), pars=dict(rate=rate)).fit(likelihood=ss.poisson(), starts=1).notes
    assert "are not fitted" in notes[0] and "rate is one of a hierarchy" in notes[1]


def test_prior_predictive_runs_follow_truncated_and_hierarchical_priors():
    mean = ss.par(0.4, bounds=[0.3, 0.5], name="mean")
    priors = dict(rate=ss.par(0.5, bounds=[0.2, 2], prior=ss.normal(0.3, 0.2)), share=ss.beta_dist(mean=mean, std=0.05))
    check = decay().prior_predictive(priors, ss.poisson(), draws=2000)
    assert stats.kstest(check.pars["rate"], stats.truncnorm(-0.5, 8.5, 0.3, 0.2).cdf).pvalue > 0.01
    assert stats.kstest(check.pars["mean"], stats.uniform(0.3, 0.2).cdf).pvalue > 0.01
    assert is_within((check.pars["share"] - check.pars["mean"]) ** 2, 0.05**2)
    expected = 200 * check.pars["share"] * np.exp(-check.pars["rate"])
    np.testing.assert_allclose(check.results["seen"].values[:, 1], expected, rtol=1e-4)
    assert [text.get_text() for text in check.plot().axes[0].get_legend().get_texts()][::3] == ["new data, 90%", "data"]


def test_synthetic_data_have_the_likelihoods_noise_and_read_back():
    sim = ss.Sim(ss.SIS(beta=0.3, init_prev=0.1), stratify=dict(age=[0, 15]), start="2020-01-10", stop="2021-06-15")
    plain = sim.to_synthetic_data(results="infection", every="month", by="age")
    assert (plain.date.iloc[0], plain.date.iloc[-1]) == (pd.Timestamp("2020-03-01"), pd.Timestamp("2021-06-01"))
    monthly = sim.run().results["infection"].by("age").resample("month").values
    np.testing.assert_allclose(plain.infection, np.ravel(monthly[2:-1]))
    noisy = sim.to_synthetic_data(dict(I=ss.nbinom(n=20)))
    means = np.asarray(sim.results["I"])[1:]
    assert is_within(noisy.I - means, 0) and is_within((noisy.I - means) ** 2 / (means + means**2 / 20), 1)
    pd.testing.assert_frame_equal(sim.new(data=noisy).to_synthetic_data(ss.nbinom(n=20)), noisy)
    with pytest.raises(ValueError, match="Say which results"):
        sim.to_synthetic_data(ss.poisson())


def test_synthetic_data_keep_the_gaps_columns_and_periods_of_the_real_ones():
    table = dict(t=[3, 4, 5, 6], gone=[5, None, 5, 5], error=[1e-9] * 4)
    sim = decay(data=ss.SimData(table, aliases=dict(leaving="gone"), period=3))
    made = sim.to_synthetic_data(ss.normal(std="error"))
    expected = 200 * -np.diff(np.exp(-0.5 * np.array([[0, 3], [np.nan, 4], [2, 5], [3, 6]]))).ravel()
    np.testing.assert_allclose(made.leaving, expected, rtol=1e-4)
    np.testing.assert_allclose(
        sim.new(data=made).to_synthetic_data(ss.normal(std="error")).leaving, expected, rtol=1e-4
    )


@pytest.mark.slow
def test_nuts_ranks_are_uniform():
    ranks = ss.fit.calibration_ranks(decay(), ss.poisson(), replicates=500, ranks=5, chains=1, warmup=100, draws=60)
    assert all(stats.chisquare(np.bincount(ranks[name], minlength=5)).pvalue > 0.01 for name in ("rate", "share"))


@pytest.fixture
def interrupt_after(monkeypatch):
    """Ctrl-C, as the main thread meets it, after some reports of progress."""

    def arm(reports):
        tick, seen = Workers.tick, itertools.count(1)

        def interrupting(self, count=0):
            if count and next(seen) == reports:
                raise KeyboardInterrupt
            tick(self, count)

        monkeypatch.setattr(Workers, "tick", interrupting)

    return arm


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::starsim_jax.FitWarning")
@pytest.mark.parametrize(
    ("solver", "settings"),
    [("ode", dict(method="nuts")), ("gillespie", dict(method="pmcmc", particles=50))],
    ids=["nuts", "pmcmc"],
)
def test_an_interrupted_sampler_returns_its_draws_and_goes_on_to_the_same_ones(interrupt_after, solver, settings):
    import arviz

    interrupt_after(1)
    with pytest.warns(ss.FitWarning, match="interrupted"):
        warming = decay(solver=solver).fit(likelihood=ss.poisson(), chains=2, warmup=1, draws=300, **settings)
    assert warming.interrupted and not warming.converged and "warming up" in warming.problems[1]
    whole = warming.resume()
    interrupt_after(3)
    partial = warming.resume()
    taken = partial.samples["rate"].shape[1]
    assert partial.interrupted and 0 < taken < 300 and len(partial.summarize()) == 2
    np.testing.assert_array_equal(partial.samples["rate"], whole.samples["rate"][:, :taken])
    np.testing.assert_array_equal(rebuilt(partial).resume().samples["rate"], whole.samples["rate"])
    longer = whole.resume(draws=50)
    assert not longer.interrupted and longer.samples["rate"].shape == (2, 350)
    exported = longer.to_arviz()
    assert arviz.summary(exported).loc["rate", "mean"] == pytest.approx(longer.pars["rate"], abs=0.01)
    if solver == "ode":
        means = 200 * longer.samples["share"][..., None] * np.exp(-longer.samples["rate"][..., None] * DAYS)
        np.testing.assert_allclose(exported["log_likelihood"]["seen"], stats.poisson.logpmf(COUNTS, means), atol=5e-3)
        assert is_within((exported["posterior_predictive"]["seen"].values - means).ravel(), 0)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::starsim_jax.FitWarning")
def test_fits_of_other_data_from_other_starts_compile_nothing_and_leave_nothing_behind(compilations):
    def fitted(counts, start):
        sim = decay(data=dict(t=DAYS, seen=counts), pars=dict(rate=start))
        fit = sim.fit(likelihood=ss.poisson(), starts=1)
        short = dict(method="pmcmc", particles=50, chains=1, warmup=0, draws=4)
        random = sim.new(solver="gillespie").fit(likelihood=ss.poisson(), **short)
        sim.to_synthetic_data(ss.poisson())
        return fit.pars, [weakref.ref(each) for each in (sim, fit._found.posterior, random._found.posterior)]

    first = fitted(COUNTS, 0.5)[0]
    compilations.clear()
    second, held = fitted(2 * COUNTS, 0.3)
    assert not compilations and second == pytest.approx(first | dict(share=2 * first["share"]), rel=1e-4)
    gc.collect()
    assert not any(each() for each in held)
