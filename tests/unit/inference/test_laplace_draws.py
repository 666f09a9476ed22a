"""`method='laplace'`, against posteriors that are known by quadrature or in closed form."""

import warnings

import jax.numpy as jnp
import numpy as np
import pytest
from builders import A, B, decaying
from scipy import stats

import starsim_jax as ss
from starsim_jax.inference.methods import short_chains

pytestmark = pytest.mark.slow
SEEN = np.array([31.0, 44, 58, 61, 47, 70])


def assert_near(draws, grid, weights):
    """Within a quarter of a standard deviation, in the mean and in the spread."""
    mean = np.average(grid, weights=weights)
    sd = np.average((grid - mean) ** 2, weights=weights) ** 0.5
    assert abs(draws.mean() - mean) < sd / 4 and abs(draws.std() - sd) < sd / 4


def arrivals(rate, seen):
    places = [f"p{index:03}" for index in range(len(seen))]
    data = dict(t=[1] * len(seen), place=places, arrive=seen)
    return ss.Sim(ss.Disease(arrive=ss.outside >> A @ rate), stratify=dict(place=places), data=data)


@pytest.mark.filterwarnings("ignore:The data say little")
@pytest.mark.parametrize("noise", [2, 25])
def test_a_spread_is_integrated_over_under_strong_data_and_weak(noise):
    spread = ss.par(10, prior=ss.expon(mean=10), name="spread")
    sim = arrivals(500 + ss.par(0, by="place", prior=ss.normal(0, spread), name="effect"), 450 + SEEN)
    fit = sim.fit(likelihood=ss.normal(std=noise), method="laplace")
    grid = np.linspace(0.01, 150, 5000)
    variances = grid**2 + noise**2
    weights = np.exp(-grid / 10) * stats.norm.pdf(SEEN[:, None], 50, variances**0.5).prod(0)
    assert fit.converged and np.isfinite(fit.pareto_k)
    assert_near(fit.samples["spread"], grid, weights)
    exact = (SEEN - 50) * np.average(grid**2 / variances, weights=weights)
    assert (abs(fit.pars["effect"] - exact) < fit.samples["effect"].std((0, 1)) / 4).all()
    assert fit.laplace().pars["spread"] == pytest.approx(np.exp(np.log(fit.samples["spread"]).mean()))


def test_a_fitted_spread_has_its_whole_tail():
    """Few counts make a funnel that no normal likelihood does. Each place's rate is integrated out on a grid."""
    counts, spread = np.array([0, 0, 0, 1, 2, 9]), ss.par(1, prior=ss.expon(mean=1), name="spread")
    effect = ss.par(0, by="place", prior=ss.normal(0, spread), name="effect")
    fit = arrivals(ss.apply(jnp.exp, effect), counts).fit(likelihood=ss.poisson(), method="laplace", draws=4000)
    grid, z = np.linspace(0.005, 15, 1500), np.linspace(-7, 7, 1401)
    chances = stats.poisson.pmf(counts[:, None, None], np.exp(grid[:, None] * z)) @ stats.norm.pdf(z)
    weights = np.exp(-grid) * chances.prod(0)
    mean = np.average(grid, weights=weights)
    variance, fourth = (np.average((grid - mean) ** power, weights=weights) for power in (2, 4))
    # The chains go on until they are worth half the draws.
    errors = np.sqrt(np.array([variance, fourth - variance**2]) / 2000)
    draws = fit.samples["spread"]
    assert (abs(np.array([draws.mean() - mean, draws.var() - variance])) < 3 * errors).all()
    assert fit.converged and "short chains" in fit.heading


def test_many_numbers_are_right_and_raise_no_alarm_though_their_weights_are_uneven():
    counts = np.arange(150) % 3
    rate = ss.par(1, by="place", prior=ss.gamma(shape=2, scale=1), name="rate")
    fit = arrivals(rate, counts).fit(likelihood=ss.poisson(), method="laplace")
    assert fit.converged and fit.pareto_k > 0.7
    for count in range(3):
        draws, exact = fit.samples["rate"][0][:, counts == count], stats.gamma(2 + count, scale=0.5)
        # Fifty independent places, each with 250 effective draws, and a kurtosis of 6 at the most.
        assert abs(draws.mean() - exact.mean()) < 3 * exact.std() / 12500**0.5
        assert abs(draws.var() / exact.var() - 1) < 3 * (5 / 12500) ** 0.5


def test_a_skewed_posterior_is_drawn_saved_resumed_updated_and_projected(tmp_path, capsys):
    def sim(counts):
        rate = ss.par(1, prior=ss.gamma(shape=1.5, scale=2), name="rate")
        return ss.Sim(ss.Disease(arrive=ss.outside >> A @ rate), data=dict(t=[1, 2, 3][: len(counts)], arrive=counts))

    def is_gamma(draws, counts):
        exact = stats.gamma(1.5 + sum(counts), scale=1 / (0.5 + len(counts)))
        return stats.kstest(draws.ravel(), exact.cdf).pvalue > 0.01

    fit = sim([0, 1]).fit(likelihood=ss.poisson(), method="laplace")
    assert fit.samples["rate"].shape == (1, 500) and fit.converged and is_gamma(fit.samples["rate"], [0, 1])
    assert list(fit.summarize()) == ["mean", "sd", "5%", "50%", "95%"] and "Laplace's approx" in capsys.readouterr().out
    ss.save(tmp_path / "fit.ssj", fit)
    more = ss.load(tmp_path / "fit.ssj").resume(draws=300).samples["rate"]
    assert (more[:, :500] == fit.samples["rate"]).all() and is_gamma(more[:, 500:], [0, 1]) and more.size == 800
    assert is_gamma(fit.update(dict(t=[1, 2, 3], arrive=[0, 2, 6])).samples["rate"], [0, 2, 6])
    assert is_gamma(fit.project(stop=5).results["arrive"].values[:, -1], [0, 1])
    assert len(fit.to_df()) == 500 and fit.to_arviz().log_likelihood["arrive"].shape == (1, 500, 2)
    best = sim([0, 1]).fit(likelihood=ss.poisson())
    assert best.project().results["arrive"].values.ndim == 1
    for future in (best.project(stop=5, draws=300), best.laplace().project(stop=5, draws=300)):
        assert len(runs := future.results["arrive"].values) == 300 and is_gamma(runs[:, -1], [0, 1])


def test_a_long_tail_has_its_standard_deviation_or_is_reported():
    """The data say nothing of the first rate, so its posterior is its lognormal prior."""

    def fits(std):
        rate, other = ss.par(1, prior=ss.lognormal(mean=1, std=std), name="rate"), ss.par(9, bounds=[1, 50])
        disease = ss.Disease(unseen=ss.outside >> B @ rate, arrive=ss.outside >> A @ other)
        sim = ss.Sim(disease, data=dict(t=[1], arrive=[20]))
        with warnings.catch_warnings(action="ignore"):
            return [sim.fit(likelihood=ss.poisson(), method="laplace", rand_seed=seed) for seed in range(6)]

    assert all(fit.converged and abs(fit.table["rate"]["sd"] - 1) < 0.25 for fit in fits(1))
    short = [fit for fit in fits(5) if abs(fit.table["rate"]["sd"] / 5 - 1) > 0.3]
    assert short and all("The tail of rate is too long" in fit.problems[0] for fit in short)


@pytest.mark.filterwarnings("ignore::starsim_jax.FitWarning")
def test_the_chains_too_give_a_long_tails_standard_deviation_or_report_it():
    """As above, beside a fitted spread, which calls for chains."""
    spread, rate = ss.par(1, prior=ss.expon(mean=1), name="spread"), ss.par(1, prior=ss.lognormal(1, 5), name="rate")
    effect = ss.par(0, prior=ss.normal(0, spread), name="effect")
    disease = ss.Disease(unseen=ss.outside >> B @ rate, arrive=ss.outside >> A @ (50 + effect))
    sim = ss.Sim(disease, data=dict(t=[1], arrive=[52]))
    for seed in range(2):
        fit = sim.fit(likelihood=ss.normal(std=1), method="laplace", rand_seed=seed)
        assert "short chains" in fit.heading and "The tail of rate is too long" in fit.problems[0]


def test_draws_are_used_or_refused():
    def sim(prior):
        rate = ss.par(1, bounds=[0, 50], prior=prior, name="rate")
        return ss.Sim(ss.Disease(arrive=ss.outside >> A @ rate), data=dict(t=[1, 2], arrive=[3, 5]))

    with pytest.raises(ValueError, match="has no likelihood, so there is no posterior"):
        sim(None).fit().project(draws=20)
    unweighed = sim(ss.expon(mean=1)).fit(likelihood=ss.poisson(), priors=False)
    for project in (unweighed.project, unweighed.laplace().project):
        with pytest.raises(ValueError, match="was made with priors=False"):
            project(draws=20)
    flat = sim(None).fit(likelihood=ss.poisson(), priors=False).project(draws=300)
    assert stats.kstest(flat.pars["rate"], stats.gamma(9, scale=0.5).cdf).pvalue > 0.01
    few = sim(None).fit(likelihood=ss.poisson(), method="laplace", draws=100)
    assert len(few.project(draws=300).pars["rate"]) == 300 and "posterior mean" in few.sim.notes[-1]


def test_two_modes_are_reported_and_still_after_an_update():
    root = ss.par(1, prior=ss.normal(0, 8), name="root")
    sim = ss.Sim(ss.Disease(arrive=ss.outside >> A @ (1 + root**2)), data=dict(t=[1], arrive=[50]))
    with pytest.warns(ss.FitWarning, match="several modes"):
        fit = sim.fit(likelihood=ss.poisson(), method="laplace")
    with pytest.warns(ss.FitWarning, match="several modes"):
        assert not fit.update(dict(t=[1, 2], arrive=[50, 45])).converged


def test_a_thin_curved_ridge_fails_the_check(monkeypatch):
    """The data fix the sum of two rates to within a thousandth, which is a sharp bend on the scale of their logs."""
    first, second = (ss.par(25, prior=ss.lognormal(mean=25, std=40), name=name) for name in ("first", "second"))
    sim = ss.Sim(ss.Disease(arrive=ss.outside >> B @ (first + second)), data=dict(t=[1], arrive=[30]))
    for seed in range(6):
        with pytest.warns(ss.FitWarning, match="Use method='nuts'"):
            assert not sim.fit(likelihood=ss.normal(std=0.03), method="laplace", rand_seed=seed).converged
    monkeypatch.setattr(short_chains, "_MOST_IN_WARMUP", 200)
    with pytest.warns(ss.FitWarning, match="too thin .* Use method='nuts'"):
        assert "not corrected" in sim.fit(likelihood=ss.normal(std=0.03), method="laplace").heading


def test_a_cliff_at_which_runs_fail_is_reported():
    """Nothing keeps the rate above zero, and a third of its prior lies below."""
    rate = ss.par(1, prior=ss.normal(0.4, 1), name="rate")
    sim = ss.Sim(ss.Disease(arrive=ss.outside >> A @ (1 + ss.apply(jnp.sqrt, rate))), data=dict(t=[1], arrive=[2]))
    with pytest.warns(ss.FitWarning, match="diverged.* Use method='nuts'"):
        assert not sim.fit(likelihood=ss.normal(std=3), method="laplace").converged


def test_it_needs_an_ode_and_a_likelihood():
    sim = ss.Sim(decaying(), total_pop=100, data=dict(t=[1], A=[60]))
    with pytest.raises(ValueError, match="method='laplace' needs a likelihood"):
        sim.fit(method="laplace")
    with pytest.raises(ss.CapabilityError, match="method='laplace' needs an exact likelihood"):
        sim.new(solver="binomial").fit(likelihood=ss.poisson(), method="laplace")
