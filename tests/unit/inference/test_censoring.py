"""Suppressed counts, such as '<5', under each likelihood and method."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from builders import decaying
from exact import is_within
from scipy import optimize, special, stats

import starsim_jax as ss
from starsim_jax.inference.censoring import coarsened, log_chance_between
from starsim_jax.model import families

DAYS, CELLS = np.arange(1, 9), [58, 41, 20, 14, 7, "<5", 0, "<5"]
LEAST, MOST = np.array([58, 41, 20, 14, 7, 1, 0, 1.0]), np.array([58, 41, 20, 14, 7, 4, 0, 4.0])
FAMILIES = dict(
    poisson=(families.Poisson, lambda mean: stats.poisson(mean)),
    nbinom=(families.NegativeBinomial, lambda mean, n: stats.nbinom(n, n / (n + mean))),
    binom=(families.Binomial, lambda n, p: stats.binom(n, p)),
)


def decay(data=None, **changes):
    return ss.Sim(decaying(), **dict(total_pop=150, stop=8, data=data or dict(t=DAYS, leaving=CELLS)) | changes)


def means(rate):
    return 150 * -np.diff(np.exp(-rate * np.arange(9)))


def by_cdf(distribution, least=LEAST, most=MOST):
    lower, upper = (
        distribution.cdf(most) - distribution.cdf(least - 1),
        distribution.sf(least - 1) - distribution.sf(most),
    )
    return np.log(np.where(distribution.cdf(most) < 0.5, lower, upper))


def best_rate():
    return optimize.minimize_scalar(lambda x: -by_cdf(stats.poisson(means(x))).sum(), bounds=(0.3, 0.8)).x


@pytest.mark.parametrize("intervals", [[(0, 4), (1, 4), (3, 3), (0, 1)], [(0, 4), (7, 7), (300, 1200), (0, 2000)]])
@pytest.mark.parametrize(
    ("name", "cases"),
    [
        ("poisson", dict(mean=[1e-9, 2.5, 290, 700, 1e9])),
        ("nbinom", dict(mean=[1e-9, 2.5, 290, 700, 1e9], n=[3, 0.3, 2e4, 1.5, 20])),
        ("binom", dict(n=[2500] * 5, p=[1e-9, 0.001, 0.1, 0.5, 0.999])),
    ],
)
def test_the_chance_of_an_interval_and_its_gradient_are_scipys(name, cases, intervals):
    (family, scipys), (least, most) = FAMILIES[name], np.array(intervals, float).T
    cases = {key: np.array(values, float)[:, None] + 0 * least for key, values in cases.items()}

    def exact(arguments):
        counts = np.arange(most.max() + 1)[:, None, None]
        return special.logsumexp(
            np.where((counts >= least) & (counts <= most), scipys(**arguments).logpmf(counts), -np.inf), 0
        )

    def total(arguments):
        logs = log_chance_between(family, arguments, least, most, int((most - least).max()))
        return logs.sum(), logs

    gradient, logs = jax.jit(jax.grad(total, has_aux=True))(cases)
    # SciPy's negative binomial rounds away a mean of 1e-9 beside its n.
    rows = slice(name == "nbinom", None)
    np.testing.assert_allclose(logs[rows], exact(cases)[rows], rtol=1e-8, atol=1e-9)
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(logs[1, :2], by_cdf(scipys(**cases), least, most)[1, :2], rtol=1e-8)
    for key in cases.keys() - {"n"} if name == "binom" else cases:
        step = 1e-6 if name == "binom" else 1e-4
        up, down = (exact(cases | {key: cases[key] * np.exp(sign * step)}) for sign in (1, -1))
        assert np.isfinite(gradient[key]).all()
        np.testing.assert_allclose(
            (gradient[key] * cases[key])[rows], (up - down)[rows] / 2 / step, rtol=1e-4, atol=1e-5
        )


@pytest.mark.parametrize("widest", [4, 400])
def test_derivatives_are_right_where_nothing_is_expected(widest):
    def logs(mean):
        return log_chance_between(families.Poisson, dict(mean=mean), jnp.zeros(3), jnp.array([0.0, 1, widest]), widest)

    # The log of the chance of 0 or 1 is log(1 + mean) - mean.
    found = jax.jit(lambda x: (logs(x), jax.jacrev(logs)(x), jax.hessian(logs)(x)))(0.0)
    np.testing.assert_allclose(found, [[0, 0, 0], [-1, 0, 0], [0, -1, 0]], atol=1e-12)


def test_an_interval_may_pass_a_binomials_trials():
    def log(p):
        return log_chance_between(families.Binomial, dict(n=3.0, p=p), 1.0, 4.0, 3)

    p = np.array([0.2, 0.9, 1])
    expected = np.log1p(-((1 - p) ** 3)), 3 * (1 - p) ** 2 / (1 - (1 - p) ** 3)
    np.testing.assert_allclose(jax.jit(jax.vmap(jax.value_and_grad(log)))(p), expected, atol=1e-12)


def test_the_memory_of_a_gradient_does_not_grow_with_the_widths():
    def total(arguments):
        return log_chance_between(
            families.NegativeBinomial, arguments, jnp.zeros(1000), jnp.full(1000, 1e4), 10_000
        ).sum()

    compiled = jax.jit(jax.grad(total)).lower(dict(mean=np.ones(1000), n=2.0)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 200 * 8 * 1000


def test_the_log_density_is_that_of_the_intervals():
    density = decay(dict(t=DAYS, leaving=CELLS, tested=[90] * 8)).log_density(likelihood=ss.binom(n="tested"))
    expected = by_cdf(stats.binom(90, means(0.5) / 90)).sum()
    assert density.terms(density.initial)[0] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("likelihood", "columns", "message"),
    [
        (ss.normal(std=2), dict(leaving=[*CELLS[:5], "[1.0, 4.0]", 0, 1]), r"row 6.*1 to 4, a suppressed.*replace="),
        (ss.likelihood(lambda observed, expected: -abs(observed - expected)), {}, "row 6.*suppressed.*replace="),
        (ss.binom(n="tested"), dict(tested=[90] * 7 + ["<5"]), r"row 8.*tested.*replace="),
    ],
)
def test_what_cannot_take_an_interval_is_refused(likelihood, columns, message):
    with pytest.raises(ValueError, match=message):
        decay(dict(t=DAYS, leaving=CELLS) | columns).fit(likelihood=likelihood)


def test_calibration_keeps_an_interval_that_holds_each_simulated_count():
    counts, least, widths = np.arange(10.0)[:, None], np.array([1, 0, 7.0]), np.array([3, 4, 0.0])
    expected = [[-3, 1, 1, 1, 1, 5, 5, 5, 5, 9], [0] * 5 + [5] * 5, range(10)]
    np.testing.assert_array_equal(coarsened(counts, least, widths).T, expected)


@pytest.mark.slow
def test_a_best_fit_is_checked_plotted_and_saved(tmp_path, capsys):
    fit = decay(verbose=True).fit(likelihood=ss.poisson(), starts=1)
    assert capsys.readouterr().out.count("data: ") == 1
    rate = best_rate()
    assert fit.pars["rate"] == pytest.approx(rate, rel=1e-3)
    logs = [by_cdf(stats.poisson(means(rate + step))).sum() for step in (-1e-3, 0, 1e-3)]
    assert fit.laplace().std["rate"] == pytest.approx(1e-3 / np.sqrt(-np.diff(logs, 2)[0]), rel=0.03)
    (bars,) = (each for each in fit.plot().axes[0].collections if each.get_label() == "suppressed")
    np.testing.assert_array_equal(bars.get_segments(), [[[6, 1], [6, 4]], [[8, 1], [8, 4]]])
    ss.save(tmp_path / "fit.zip", fit)
    loaded = ss.load(tmp_path / "fit.zip")
    assert loaded.resume().log_likelihood == pytest.approx(logs[1], rel=1e-4)
    loaded.project(stop=12).plot()
    assert "data: " not in capsys.readouterr().out


@pytest.mark.slow
def test_the_error_is_the_distance_to_the_interval():
    def error(rate):
        return abs(means(rate) - np.clip(means(rate), LEAST, MOST)).sum() / (LEAST + MOST).sum() * 2

    rate = min(np.linspace(0.3, 0.8, 2001), key=error)
    assert decay().fit(method="search").pars["rate"] == pytest.approx(rate, abs=0.01)


@pytest.mark.slow
def test_the_samplers_give_the_posterior_of_the_intervals():
    rates = np.linspace(0.3, 0.8, 201)
    weights = special.softmax([by_cdf(stats.poisson(means(rate))).sum() for rate in rates])
    fit = decay().fit(likelihood=ss.poisson(), method="nuts", chains=2, warmup=200)
    # The posterior's standard deviation is 0.04, and either has over 250 effective draws.
    assert fit.pars["rate"] == pytest.approx(weights @ rates, abs=0.01)
    assert decay().fit(likelihood=ss.poisson(), method="abc").pars["rate"] == pytest.approx(weights @ rates, abs=0.02)
    pytest.importorskip("arviz")
    exported = fit.to_arviz()
    np.testing.assert_array_equal(exported["observed_data"]["leaving"], np.where(MOST > LEAST, np.nan, LEAST))
    np.testing.assert_array_equal(exported["constant_data"]["leaving_most"], MOST)
    expected = by_cdf(stats.poisson(means(fit.samples["rate"][0, 0])))
    np.testing.assert_allclose(exported["log_likelihood"]["leaving"][0, 0], expected, rtol=1e-3)


@pytest.mark.slow
def test_a_fit_is_unbiased_where_one_without_the_suppressed_cells_is_not():
    # Each place is a replicate: 60 days of counts with a mean of 4.
    (A, B), places = ss.states("A B"), [f"place {i}" for i in range(100)]
    disease = ss.Disease(A >> B @ 0.0, seen=ss.par(0.05, bounds=[0, 1], by="place", name="share") * A.n)
    counts = np.random.default_rng(1).poisson(4, 6000).tolist()

    def estimates(suppressed):
        cells = [suppressed if 0 < count < 5 else count for count in counts]
        data = dict(t=np.tile(np.arange(1, 61), 100), place=np.repeat(places, 60), seen=cells)
        sim = ss.Sim(disease, stratify=dict(place=dict.fromkeys(places, 100)), stop=60, data=data)
        return 100 * sim.fit(likelihood=ss.poisson(), starts=1).pars["share"]

    assert is_within(estimates("<5"), 4) and estimates(None).mean() > 5.5


@pytest.mark.slow
@pytest.mark.parametrize("likelihood", [ss.exact, ss.poisson()], ids=["exact", "poisson"])
def test_the_filter_scores_intervals(likelihood):
    cells = ["<20", "<5"]
    sim = decay(dict(t=[1, 2], A=cells), total_pop=20, stop=2, solver="binomial")
    counts, stays = np.arange(21), np.exp(-0.5)
    first, second = (counts <= x if likelihood is ss.exact else stats.poisson.cdf(x, counts) for x in (19, 4))
    chance = (stats.binom.pmf(counts, 20, stays) * first) @ stats.binom.pmf(counts, counts[:, None], stays) @ second
    particle_filter = ss.fit.ParticleFilter(sim, likelihood=likelihood, particles=500)
    keys = jax.random.split(jax.random.key(0), 40)
    logs, slopes = jax.jit(
        jax.vmap(jax.value_and_grad(lambda x, key: particle_filter({"rate": x}, key=key)), (None, 0))
    )(0.5, keys)
    assert is_within(np.exp(logs), chance) and np.isfinite(slopes).all()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::starsim_jax.FitWarning")
@pytest.mark.parametrize(
    "settings",
    [dict(method="if2"), dict(method="adam", steps=60), dict(method="pmcmc", chains=2, warmup=100, draws=400)],
    ids=lambda settings: settings["method"],
)
def test_stochastic_fits_use_a_wide_interval(settings):
    """The first count alone would give a rate of 0.1; the second says that more left than that."""
    counts, rates = np.arange(151), np.linspace(0.05, 0.6, 111)

    def likelihood(rate):
        first = stats.binom.pmf(counts, 150, np.exp(-rate))
        steps = stats.binom.pmf(counts, counts[:, None], np.exp(-rate))
        return (first * stats.poisson.pmf(135, counts)) @ steps @ stats.poisson.cdf(79, counts)

    weights = np.array(list(map(likelihood, rates)))
    expected = weights @ rates / weights.sum() if settings["method"] == "pmcmc" else rates[weights.argmax()]
    sim = decay(dict(t=[1, 2], A=[135, "<80"]), stop=2, solver="binomial")
    # The posterior's standard deviation is 0.07.
    assert sim.fit(likelihood=ss.poisson(), particles=300, **settings).pars["rate"] == pytest.approx(expected, abs=0.03)
