"""Fits of stochastic sims and of agents, against exact maxima and posteriors."""

import numpy as np
import pytest
from builders import decaying
from exact import exactly_observed, is_within
from outbreaks import eyam, household, household_exactly
from scipy import optimize, stats

import starsim_jax as ss
from starsim_jax.inference.methods.diagnostics import effective_size

pytestmark = [pytest.mark.filterwarnings("error::starsim_jax.FitWarning"), pytest.mark.optimised]


def is_posterior_mean(draws, expected):
    """Within four standard errors, allowing for the chains' autocorrelation."""
    return abs(draws.mean() - expected) < 4 * draws.std() / np.sqrt(effective_size(draws))


@pytest.fixture(scope="module")
def household_fit():
    sim, likelihood = household(verbose=0)
    return sim.fit(likelihood=likelihood, method="pmcmc", draws=2500)


@pytest.mark.slow
def test_pmcmc_matches_quadrature(household_fit):
    (x, x_weights), (y, y_weights) = np.polynomial.legendre.leggauss(20), np.polynomial.legendre.leggauss(10)
    betas, gammas = np.meshgrid(2 + 2 * x, 0.525 + 0.475 * y, indexing="ij")
    prior = stats.lognorm(np.sqrt(np.log(1.25)), scale=1 / np.sqrt(1.25)).pdf(betas)
    logs = np.vectorize(lambda beta, gamma: household_exactly(beta, gamma)[0].sum())(betas, gammas)
    weights = np.outer(x_weights, y_weights) * prior * np.exp(logs)
    for name, values in dict(beta=betas, gamma=gammas).items():
        for power in (1, 2):
            assert is_posterior_mean(household_fit.samples[name] ** power, np.average(values**power, weights=weights))
    assert household_fit.converged and f"with {household_fit.particles} particles" in household_fit.notes[0]
    assert household_fit.particles < 800
    exact = household_exactly(**household_fit.pars)[0].sum()
    assert abs(household_fit.log_likelihood - exact) < 4 * household_fit.log_likelihood_error


@pytest.mark.slow
@pytest.mark.usefixtures("quick_compile")
def test_a_posteriors_forecast_follows_the_data_and_only_later_interventions(household_fit):
    free, held = (household_fit.project(stop=20, draws=200, conditioned=each).results for each in (False, True))
    assert held["I"].values.shape == (200, 21)
    # The data show cases as late as day 14, by when most free runs have ended.
    assert (held["I"].values[:, 7] > 0).mean() > (free["I"].values[:, 7] > 0).mean() + 0.1
    never = ss.modify("beta", multiply=0, when=ss.schedule(start=14))
    stopped = household_fit.project(stop=20, draws=200, interventions=never).results
    np.testing.assert_array_equal(stopped["I"].values[:, :15], held["I"].values[:, :15])
    assert stopped["infection"].values[:, 15:].sum() == 0 < held["infection"].values[:, 15:].sum()
    with pytest.raises(ss.CapabilityError, match="conditioned=False"):
        household_fit.project(stop=20, interventions=ss.modify("beta", multiply=0, when=ss.schedule(start=2)))


def test_pmcmc_goes_to_arviz_with_each_observations_likelihood(household_fit):
    exported = household_fit.to_arviz()
    logs = exported["log_likelihood"]
    assert logs["ill"].shape == (4, 2500, 5) and logs["infection_time"].values.tolist() == [1, 3, 4, 9, 14]
    # The first observation, after one step, is a mixture over the binomial draws.
    beta, gamma = (household_fit.samples[name][:, ::50].ravel() for name in ("beta", "gamma"))
    new, left = np.meshgrid(np.arange(12), [0, 1])
    chances = [
        stats.binom.pmf(new, 11, -np.expm1(-b / 12)) * stats.binom.pmf(left, 1, np.exp(-g))
        for b, g in zip(beta, gamma, strict=True)
    ]
    exact = np.log((np.array(chances) * stats.poisson.pmf(1, new + left + 0.2)).sum((1, 2)))
    np.testing.assert_allclose(logs["ill"].values[:, ::50, 0].ravel(), exact, atol=0.15)


def test_if2_finds_the_maximum_for_eyam(shared_data):
    fit = eyam(shared_data, beta=0.012, alpha=5).fit(
        likelihood=ss.exact, particles=10_000, iterations=15, steps=30, starts=1
    )
    table = np.loadtxt(shared_data / "eyam_1666.csv", delimiter=",", skiprows=1)
    assert exactly_observed(table, beta=0.019602, alpha=3.2039) == pytest.approx(-40.5180, abs=1e-4)
    assert exactly_observed(table, **fit.pars) > -40.5180 - fit.log_likelihood_error > -40.8
    assert fit.method == "if2" and fit.converged and not fit.notes
    assert abs(fit.log_likelihood + 40.5180) < 3 * fit.log_likelihood_error


def decay(counts=(33, 19, 13, 8), solver="gillespie", **changes):
    """People who leave at a constant rate, counted exactly: each count is binomial, given the last."""
    data = dict(t=range(1, len(counts) + 1), A=counts)
    return ss.Sim(decaying(0.8, 3), **dict(total_pop=50, stop=len(counts), solver=solver, data=data) | changes)


def decay_exactly(rate):
    return stats.binom.logpmf([33, 19, 13, 8], [50, 33, 19, 13], np.exp(-rate)).sum()


@pytest.mark.slow
def test_gradient_steps_a_profile_and_laplace_agree_with_the_exact_likelihood():
    fit = decay().fit(likelihood=ss.exact, method="adam", particles=2000, steps=100)
    best = np.log(115 / 73)
    assert fit.pars["rate"] == pytest.approx(best, rel=0.01)
    assert fit.laplace().std["rate"] == pytest.approx(np.sqrt(1 / 73 - 1 / 115), rel=0.1)
    ends = [optimize.brentq(lambda x: decay_exactly(best) - decay_exactly(x) - 1.9207, best, end) for end in (0.1, 2)]
    assert fit.profile("rate", iterations=2, steps=0).interval() == pytest.approx(ends, rel=0.03)
    paths = fit.project(stop=5, draws=2000).results["A"].values
    assert (paths[:, :5] == [50, 33, 19, 13, 8]).all() and is_within(paths[:, 5], 8 * np.exp(-fit.pars["rate"]))


def test_a_projection_has_every_run_though_passes_collapse(quick_compile, monkeypatch):
    """With so few particles, most passes meet a count that none has."""
    with pytest.warns(ss.FitWarning, match="passes gave minus infinity"):
        fit = decay(pars=dict(rate=0.45)).fit(likelihood=ss.exact, particles=10, iterations=1, steps=0, starts=1)
    assert fit.project(draws=30).results["A"].values.tolist() == [[50, 33, 19, 13, 8]] * 30
    monkeypatch.setattr("starsim_jax.inference.scenario_runs._ATTEMPTS", 1)
    with pytest.warns(ss.FitWarning, match="of 10 passes of the filter gave no path.*None of the 10 particles"):
        assert fit.project(draws=30).results["A"].values.tolist() == [[50, 33, 19, 13, 8]] * 30


@pytest.mark.usefixtures("quick_compile")
def test_a_fit_that_stops_short_says_so_and_can_go_on():
    with pytest.warns(ss.FitWarning, match="stopped short"):
        fit = decay(pars=dict(rate=ss.par(0.05, bounds=[0, 3]))).fit(
            likelihood=ss.poisson(), method="adam", particles=200, steps=8
        )
    with pytest.warns(ss.FitWarning, match="stopped short"):
        assert not fit.converged and fit.resume().log_likelihood > fit.log_likelihood + 1


@pytest.mark.usefixtures("quick_compile")
def test_if2_fits_the_people_at_the_start_which_gradients_refuse():
    A, B = ss.states("A B")
    leaving = ss.Disease(leaving=A >> B @ 0.1, init=dict(B=ss.par(0.2, bounds=[0, 1], name="gone")))
    sim = ss.Sim(leaving, total_pop=10_000, stop=3, solver="binomial", data=dict(t=[1, 2, 3], A=[3619, 3275, 2963]))
    assert sim.fit(likelihood=ss.poisson(), particles=500, starts=1).pars["gone"] == pytest.approx(0.6, abs=0.003)
    with pytest.raises(ss.CapabilityError, match=r"gone set the people at the start.*'if2'"):
        sim.fit(likelihood=ss.poisson(), method="adam")


@pytest.mark.parametrize("method", ["if2", "pmcmc"])
@pytest.mark.usefixtures("quick_compile")
def test_a_fit_names_the_observation_that_nothing_explains(method):
    with pytest.raises(ValueError, match=r"can explain A at 3: the data, row 3, column 'A' holds 21"):
        decay([33, 19, 21, 8]).fit(likelihood=ss.exact, method=method, particles=500)


@pytest.mark.slow
def test_pmcmc_ranks_are_uniform():
    sim = decay(total_pop=20, counts=(1, 1, 1), pars=dict(rate=ss.par(0.5, prior=ss.gamma(mean=0.5, std=0.25))))
    settings = dict(chains=1, warmup=60, draws=120, particles=30)
    ranks = ss.fit.calibration_ranks(sim, ss.poisson(), "pmcmc", replicates=100, ranks=5, **settings)
    assert stats.chisquare(np.bincount(ranks["rate"], minlength=5)).pvalue > 0.01


@pytest.mark.usefixtures("quick_compile")
def test_abc_on_agents_reaches_the_exact_posterior():
    fit = decay([33, 19], solver="abm", n_agents=50).fit(method="abc", tolerance=0, draws=300)
    rates = np.linspace(1e-3, 3, 3000)
    weights = stats.binom.pmf([[33], [19]], [[50], [33]], np.exp(-rates)).prod(0)
    draws, size = fit.samples["rate"][0], fit.table["rate"]["ess"]
    for power in (1, 2):
        assert (
            abs(np.mean(draws**power) - np.average(rates**power, weights=weights))
            < 4 * np.std(draws**power) / size**0.5
        )
    assert (fit.project(stop=3, draws=20).results["A"].values[:, :3] == [50, 33, 19]).all()


@pytest.mark.usefixtures("quick_compile")
def test_a_search_recovers_transmission_among_agents_and_counts_reporting_noise_once():
    S, I, R = ss.states("S I R")
    infection = S >> I @ ss.par(0.05, bounds=[0, 1], name="beta") * I
    reports = ss.outcome(0.3 * infection, likelihood=ss.poisson())
    flu = ss.Disease(infection=infection, recovery=I >> R @ 0.2, reports=reports, init_n=40)
    sim = ss.Sim(flu, networks=ss.StaticNet(n_contacts=8), n_agents=2000, stop=35)
    data = sim.new(pars=dict(beta=0.08)).to_synthetic_data(every="week")
    fit = sim.new(data=data).fit(n_runs=16)
    assert fit.method == "search" and fit.pars["beta"] == pytest.approx(0.08, rel=0.1)
    results = fit.project(draws=16).results
    np.testing.assert_allclose(results["reports"].values, 0.3 * results["infection"].values)


@pytest.mark.usefixtures("quick_compile")
def test_a_search_fits_a_parameter_of_a_module_written_as_code():
    class Masks(ss.Intervention):
        def __init__(self):
            super().__init__()
            self.define_pars(factor=0.9)

        def step(self):
            self.sim.sir.pars.beta = 0.6 * self.pars.factor

    truth = ss.Sim(ss.SIR(beta=0.3, init_n=100), stop=12, dt=3).to_synthetic_data(results="I")
    fit = ss.Sim(ss.SIR(init_n=100), interventions=Masks(), stop=12, dt=3, data=truth).fit(dict(factor=[0, 1]))
    assert fit.pars["factor"] == pytest.approx(0.5, rel=0.01)
    np.testing.assert_allclose(fit.sim.results["I"].values[1:], truth["I"], rtol=0.03)


@pytest.mark.parametrize(
    ("solver", "options", "error", "message"),
    [
        ("tau", dict(method="nuts"), ss.CapabilityError, "'if2'.*'pmcmc'.*'search' or 'abc'"),
        ("abm", dict(method="nuts"), ss.CapabilityError, "'search'.*'abc'"),
        ("abm", dict(method="pmcmc"), ss.CapabilityError, "has agents"),
        ("ode", dict(method="if2"), ss.CapabilityError, "'lbfgs'"),
        ("tau", dict(method="pmcmc", likelihood=None), ValueError, "needs a likelihood"),
        ("abm", dict(likelihood=ss.exact), ss.CapabilityError, "method='abc'"),
        ("tau", dict(iteration=5), TypeError, "Did you mean 'iterations'"),
        ("tau", dict(method="pmcmc", draws=10**9), MemoryError, "Take fewer draws"),
        ("tau", dict(method="abc", pars=dict(rate=[0, None])), ValueError, "no prior to draw from"),
    ],
)
def test_a_method_that_does_not_suit_names_those_that_do(solver, options, error, message):
    with pytest.raises(error, match=message):
        decay(solver=solver).fit(**dict(likelihood=ss.poisson()) | options)
