"""Likelihoods, priors, optimisers and NUTS."""

import signal
import sys
import threading
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from reference import central_difference, sir
from scipy import integrate, stats

import starsim_jax as ss
from starsim_jax import demo
from starsim_jax.backend.workers import Workers
from starsim_jax.inference.methods import diagnostics

# The boarding-school posterior is a wider fixture, so it is sampled first, by optimised code.
S, I, R = ss.states("S I R")
DAYS = np.arange(1, 41)


@pytest.fixture(scope="module")
def school():
    sim, likelihood = demo.boarding_school(verbose=0)
    with warnings.catch_warnings():
        warnings.simplefilter("error", ss.FitWarning)
        return sim.fit(likelihood=likelihood, method="nuts")


@pytest.mark.slow
def test_the_boarding_school_posterior(school):
    """Against quadrature, within four Monte Carlo standard errors."""
    samples = school.samples | {"R0": school.samples["beta"] / school.samples["gamma"]}
    exact = {"beta": (1.7349, 0.0528), "gamma": (0.5420, 0.0454), "phi_inv": (0.1375, 0.0748), "R0": (3.222, 0.276)}
    for name, (mean, sd) in exact.items():
        draws = samples[name]
        squares = (draws - mean) ** 2
        assert draws.shape == (4, 1000)
        assert abs(draws.mean() - mean) < 4 * sd / np.sqrt(diagnostics.effective_size(draws))
        assert abs(squares.mean() - sd**2) < 4 * squares.std() / np.sqrt(diagnostics.effective_size(squares))


def test_the_boarding_school_maximum_likelihood(shared_data):
    sim, likelihood = demo.boarding_school()
    data = ss.SimData(shared_data / "boarding_school_1978.csv", aliases=dict(I="in_bed"))
    fit = sim.new(data=data).fit(likelihood=likelihood, priors=False)
    assert fit.pars == pytest.approx({"beta": 1.7266, "gamma": 0.5410, "phi_inv": 0.0835}, abs=1e-4)
    assert fit.log_likelihood == pytest.approx(-60.8350, abs=1e-4) and fit.converged
    assert fit.sim.model.pars["sir.beta"] == fit.pars["beta"] and sim.model.pars["sir.beta"] == 2


def test_summary_plot_and_projection(school, capsys):
    table = school.summarize()
    assert "0 divergences" in capsys.readouterr().out and (table.r_hat < 1.01).all() and (table.ess > 1000).all()
    axes = school.plot("Rt").axes
    predictive, mean = (band.get_paths()[0].vertices[:, 1].max() for band in axes[0].collections)
    assert predictive > 1.3 * mean > max(demo.IN_BED) and axes[1].get_title("left") == "Rt"
    projection = school.project(stop="1978-02-20", draws=50)
    first = {name: draws[0, 0] for name, draws in school.samples.items()}
    assert projection.results["I"].values.shape == (50, 31)
    assert len(projection.plot().axes[0].collections[0].get_paths()[0].vertices) > 2 * 30
    np.testing.assert_allclose(
        projection.results["I"][0], sir(first["beta"], first["gamma"], np.arange(31), 763, 1)[1], atol=0.03
    )


def test_the_demo(tmp_path, capsys):
    demo.main(["--output", str(tmp_path / "plot.png")])
    assert "R0 = 3.2" in capsys.readouterr().out and (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_the_log_density_is_the_posterior_with_its_jacobian():
    sim, likelihood = demo.boarding_school()
    density = sim.log_density(likelihood=likelihood)
    assert jax.tree.map(float, density.constrain(density.initial)) == pytest.approx(
        {"beta": 2, "gamma": 0.4, "phi_inv": 0.2}
    )
    x = np.array([-1.5, -2.9, -4.0])
    beta, gamma, phi = (float(density.constrain(x)[name]) for name in density.names)
    mean = sir(beta, gamma, np.arange(15), 763, 1)[1][1:]
    expected = stats.nbinom.logpmf(demo.IN_BED, 1 / phi, 1 / (1 + phi * mean)).sum()
    expected += stats.truncnorm.logpdf(beta, -2, 8, 2, 1) + stats.truncnorm.logpdf(gamma, -0.8, 19.2, 0.4, 0.5)
    expected += stats.truncexpon.logpdf(phi, 50, scale=0.2) + sum(np.log(v * (1 - v / 10)) for v in (beta, gamma, phi))
    assert density(x) == pytest.approx(expected, abs=1e-4)
    np.testing.assert_allclose(jax.grad(density)(x), central_difference(density, x), rtol=1e-6)


@pytest.mark.parametrize(
    "likelihood, logpdf",
    [
        (ss.poisson(), lambda x, m: stats.poisson.logpmf(x, m)),
        (ss.nbinom(n=3), lambda x, m: stats.nbinom.logpmf(x, 3, 3 / (3 + m))),
        (ss.nbinom(n=2e4), lambda x, m: stats.nbinom.logpmf(x, 2e4, 2e4 / (2e4 + m))),
        (ss.nbinom(n=1e18), lambda x, m: stats.poisson.logpmf(x, m)),
        (ss.binom(n="tested"), lambda x, m: stats.binom.logpmf(x, [400, 500], m / [400, 500])),
        (ss.normal(std="tested"), lambda x, m: stats.norm.logpdf(x, m, [400, 500])),
        (ss.gamma(shape=4), lambda x, m: stats.gamma.logpdf(x, 4, scale=m / 4)),
        (
            ss.lognormal(std=30),
            lambda x, m: stats.lognorm.logpdf(x, np.sqrt(np.log1p(900 / m**2)), scale=m**2 / np.hypot(m, 30)),
        ),
        (ss.likelihood(lambda x, m, b: -abs(x - m) / b, b=7.0), lambda x, m: -abs(x - m) / 7),
    ],
)
def test_likelihoods(likelihood, logpdf):
    data = ss.SimData({"t": [1, 3], "I": [110, 190], "tested": [400, 500]}, ignore_extra=True)
    sim = ss.Sim(ss.SIR(beta=ss.par(0.3, bounds=[0, 1])), data=data)
    density = sim.log_density(likelihood, weights=dict(I=2))
    expected = logpdf(np.array([110, 190]), np.asarray(sim.model()["I"])[[1, 3]]).sum()
    assert density.terms(density.initial)[0] == pytest.approx(2 * expected, rel=1e-9)


def test_a_prevalence_is_the_chance_of_a_binomial():
    disease = ss.Disease(S >> R @ ss.par(0.1, bounds=[0, 1]), immune=R.frac)
    fit = ss.Sim(disease, data={"t": [4], "immune": [30], "tested": [120]}).fit(likelihood=ss.binom(n="tested"))
    assert fit.pars["rate"] == pytest.approx(-np.log(0.75) / 4, rel=1e-5)
    assert fit.plot().axes[0].lines[-1].get_ydata().tolist() == [0.25]


@pytest.mark.parametrize(
    "prior, bounds, reference",
    [
        (None, [0.1, 2], stats.uniform(0.1, 1.9)),
        (ss.normal(0.2, 0.3), None, stats.norm(0.2, 0.3)),
        (ss.normal(0.2, 0.3), [None, 1], stats.norm(0.2, 0.3)),
        (ss.gamma(mean=0.6, std=0.3), [0.2, None], stats.gamma(4, scale=0.15)),
        (ss.beta_dist(mean=0.25, std=0.25), [0, 0.5], stats.beta(0.5, 1.5)),
        (ss.weibull(shape=2, scale=0.5), None, stats.weibull_min(2, scale=0.5)),
        (ss.uniform(0, 0.5), None, stats.uniform(0, 0.5)),
    ],
)
def test_priors_are_truncated_to_the_bounds(prior, bounds, reference):
    sim = ss.Sim(ss.SIR(beta=ss.par(0.3, bounds=bounds, prior=prior)), data={"t": [1], "I": [110]})
    space = sim.log_density(ss.poisson()).space
    low, high = (
        end if end is not None else default
        for end, default in zip(bounds or [None] * 2, (-np.inf, np.inf), strict=True)
    )
    values, log_prior, _ = space.transform(space.unconstrain({}))
    assert values["sir.beta"] == pytest.approx(0.3)
    assert log_prior == pytest.approx(reference.logpdf(0.3) - np.log(reference.cdf(high) - reference.cdf(low)))
    grid = np.linspace(-40, 40, 8001)
    assert integrate.trapezoid(np.exp(sum(jax.vmap(space.transform)(grid[:, None])[1:])), grid) == pytest.approx(
        1, rel=1e-6
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "method", ["lbfgs", "adam", optax.lbfgs(), optax.adabelief(optax.cosine_decay_schedule(0.1, 1000))]
)
def test_optimisers_recover_known_values_without_a_likelihood(method):
    sim = ss.Sim(ss.SIR(beta=0.6, dur_inf=4), data={"t": DAYS, "I": sir(0.3, 0.1, [0, *DAYS])[1][1:]})
    fit = sim.fit(pars=dict(beta=[0, 2], dur_inf=[1, 30]), method=method)
    assert fit.pars == pytest.approx({"beta": 0.3, "dur_inf": 10}, rel=1e-3) and fit.loss < 1e-3


@pytest.mark.slow
def test_a_fit_that_went_nowhere_or_to_a_bound_says_so():
    sim = ss.Sim(ss.SIR(beta=ss.par(0.1, bounds=[0, 0.2])), data={"t": DAYS, "I": sir(0.3, 0.1, [0, *DAYS])[1][1:]})
    with pytest.warns(ss.FitWarning, match="stopped short"):
        assert not sim.fit(method=optax.sgd(1e-9), steps=5).converged
    assert "beta ended on its upper bound" in sim.fit().notes[0]
    widened = sim.fit(pars=dict(beta=[0, 1]))
    assert not widened.notes and widened.sim.model.pars["sir.beta"] == pytest.approx(0.3, rel=1e-4)
    np.testing.assert_allclose(sim.model(widened.model_pars)["I"], widened.sim.results["I"])


def test_priors_follow_units_and_dimensions():
    groups, data = dict(age=[0, 20], risk=list("ab")), {"t": [1], "I": [110]}
    beta = ss.par([[0.1, 0.1], [0.5, 0.5]], by=("age", "risk"), prior=ss.normal(ss.by(age=[0.1, 0.5]), 1))
    dwell = ss.par(ss.weeks(ss.gamma(mean=2, shape=3)), prior=ss.normal(ss.days(14), ss.days(7)))
    size = ss.par(5, prior=ss.normal(5, 1), name="size")
    sim = ss.Sim(ss.SIR(beta=beta, dur_inf=dwell), stratify=groups, data=data)
    density = sim.log_density(ss.nbinom(n=size), pars=dict(beta=None, dur_inf=None, size=[-100, 100]))
    assert density.terms(density.initial)[1] == pytest.approx(6 * stats.norm.logpdf(0))


def test_several_starts_escape_a_flat_region():
    data = {"t": DAYS, "infection": np.round(-np.diff(sir(0.3, 0.1, [0, *DAYS])[0]))}
    sim = ss.Sim(ss.SIR(beta=ss.par(1e-9, bounds=[0, 1])), data=data)
    assert sim.fit(likelihood=ss.normal(std=20)).pars["beta"] == pytest.approx(0.3, rel=1e-3)


@pytest.mark.slow
def test_vectors_are_fitted_element_by_element():
    def sim(susceptibility, betas, **options):
        disease = ss.SIR(beta=ss.timeseries([0, 15, 30], betas), rel_sus=ss.by(age=[1, susceptibility]))
        return ss.Sim(disease, stratify=dict(age={0: 4e3, 20: 6e3}), stop=30, **options)

    data = sim(0.6, [0.5, 0.2, 0.4]).to_df(by="age")[["t", "age", "infection"]]
    fit = sim(ss.par(1, bounds=[0, 2], name="adults"), ss.par([0.3] * 3, bounds=[0, 1]), data=data).fit(
        likelihood=ss.normal(std=1)
    )
    np.testing.assert_allclose([*fit.pars["beta"], fit.pars["adults"]], [0.5, 0.2, 0.4, 0.6], rtol=1e-4)
    assert list(fit.summarize().index) == ["beta[0]", "beta[1]", "beta[2]", "adults"]


@pytest.mark.slow
def test_a_hierarchy_matches_its_gaussian_posterior():
    """Arrivals are linear in their rate, so with normal priors and errors the posterior is known."""
    mean = ss.par(50, prior=ss.normal(50, 5), name="mean")
    rate = ss.par(50, by="place", bounds=[0, None], prior=ss.normal(mean, 3), name="rate")
    observed = np.array([44.0, 58, 61])
    data = {"t": [1] * 3, "place": list("abc"), "arrive": observed}
    sim = ss.Sim(ss.Disease(arrive=ss.outside >> S @ rate), stratify=dict(place=list("abc")), data=data)
    density = sim.log_density(ss.normal(std=4))
    assert [each.is_standardised for each in density.space.unknowns] == [False, True]
    fit = sim.fit(likelihood=ss.normal(std=4), method="nuts")
    prior = 25 * np.ones((3, 3)) + 9 * np.eye(3)
    gain = prior @ np.linalg.inv(prior + 16 * np.eye(3))
    sd, table = np.sqrt(np.diag(prior - gain @ prior)), fit.summarize().loc[["rate[a]", "rate[b]", "rate[c]"]]
    assert (abs(fit.pars["rate"] - 50 - gain @ (observed - 50)) < 4 * sd / np.sqrt(table.ess)).all()
    np.testing.assert_allclose(table.sd, sd, rtol=4 / np.sqrt(table.ess.min()))


@pytest.mark.slow
def test_a_random_walk_is_recovered_and_projected():
    betas = np.array([0.3, 0.36, 0.2, 0.25])
    cases = -np.diff(sir(lambda t: betas[int(t // 7)], 0.1, np.arange(29), 1e6, 1e4, breaks=[7, 14, 21])[0])
    walk = ss.random_walk(ss.par(0.25, bounds=[0, 1]), std=0.2, every=ss.weeks(1))
    disease = ss.SIR(beta=walk)
    sim = ss.Sim(disease, total_pop=1e6, data={"t": np.arange(1, 29), "infection": np.round(cases)})
    best = sim.fit(likelihood=ss.poisson()).project(stop=49).results["beta"]
    np.testing.assert_allclose(best[::7], [*betas, 0.25, 0.25, 0.25, 0.25], rtol=1e-3)
    drawn = (
        sim.fit(likelihood=ss.poisson(), method="nuts", warmup=300, draws=500).project(stop=49).results["beta"].values
    )
    np.testing.assert_allclose(drawn[:, :28:7].mean(0), betas, rtol=2e-3)
    assert np.log(drawn[:, 48] / drawn[:, 27]).std() == pytest.approx(0.2 * np.sqrt(3), rel=4 / np.sqrt(2 * 400))


def test_ones_own_likelihood_is_fitted_with_its_parameters():
    errors = np.tile([5.0, -5], 20)
    scale = ss.par(1, bounds=[0, 100])
    own = ss.likelihood(
        lambda x, m, scale: -0.5 * ((x - m) / scale) ** 2 - jnp.log(scale),
        sample=lambda key, m, scale: m + scale * jax.random.normal(key, m.shape),
        scale=scale,
    )
    sim = ss.Sim(ss.SIR(), data={"t": DAYS, "I": sir(0.3, 0.1, [0, *DAYS])[1][1:] + errors, "R": DAYS})
    fit = sim.fit(likelihood=dict(I=own))
    assert fit.pars == pytest.approx({"scale": 5}, rel=1e-4) and "sir.R has data but no likelihood" in fit.notes[0]
    assert len(fit.plot().axes[0].collections) == 1


def test_bad_chains_get_a_plain_warning(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    sim, _ = demo.boarding_school(verbose=1)
    # No step is short enough for a cliff.
    likelihood = dict(I=ss.likelihood(lambda x, m: jnp.where(m < 280, -(((x - m) / 20) ** 2), -jnp.inf)))
    with pytest.warns(ss.FitWarning) as caught:
        fit = sim.fit(likelihood=likelihood, method="nuts", warmup=20, draws=20, target_accept=0.05)
    fit.summarize()
    printed = capsys.readouterr()
    assert not fit.converged and len(caught) == len(fit.problems) and "160/160" in printed.err
    assert all(words in printed.out for words in ("Warning: The chains disagree", "effective sample size", "diverged"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::starsim_jax.FitWarning")
def test_draws_depend_on_the_seed_and_not_on_the_threads(monkeypatch):
    sim, likelihood = demo.boarding_school()

    def draws(seed):
        return sim.fit(likelihood=likelihood, method="nuts", warmup=50, draws=30, rand_seed=seed).samples["beta"]

    first = draws(3)
    monkeypatch.setattr(ss.options, "num_threads", 1)
    assert (draws(3) == first).all() and (draws(4) != first).all()


@pytest.mark.filterwarnings("ignore:The chains were still")
def test_an_interrupted_fit_leaves_the_sim_usable(monkeypatch, request):
    sim, likelihood = demo.boarding_school()
    before, tick, threads = sim.run().results["I"].values, Workers.tick, set(threading.enumerate())

    def interrupting(self, count=0):
        if count:
            # Unlike os.kill, this runs the handler before it returns.
            signal.raise_signal(signal.SIGINT)
        tick(self, count)

    # A process started in the background inherits an order to ignore Ctrl-C.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    with monkeypatch.context() as patch, pytest.warns(ss.FitWarning, match="interrupted"):
        patch.setattr(Workers, "tick", interrupting)
        assert sim.fit(likelihood=likelihood, method="nuts").interrupted
    assert not [each for each in set(threading.enumerate()) - threads if each.name.startswith("ThreadPoolExecutor")]
    np.testing.assert_array_equal(sim.run().results["I"], before)
    assert sim.fit(likelihood=likelihood).converged


def test_diagnostics_on_chains_with_a_known_autocorrelation():
    from scipy.signal import lfilter

    chains = lfilter([1], [1, -0.6], np.random.default_rng(0).standard_normal((4, 20000)))
    assert diagnostics.effective_size(chains) == pytest.approx(80000 * 0.4 / 1.6, rel=0.06)
    assert diagnostics.r_hat(chains) < 1.001
    assert (
        diagnostics.r_hat(chains + np.arange(4)[:, None]) > 1.2
        and diagnostics.r_hat(chains * [[1], [1], [1], [4]]) > 1.1
    )
