"""Measurements under or over a limit: how their cells are read, and their likelihoods against SciPy."""

import jax
import numpy as np
import pytest
from builders import decaying
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize, stats

import starsim_jax as ss
from starsim_jax.inference.censoring import log_chance_measured
from starsim_jax.inference.forecasting.recurrence import Calendar, Recurrence
from starsim_jax.io.detection_limits import censored
from starsim_jax.model import families, fit_families

INF, NAN = np.inf, np.nan


def lognorm(mean, cv):
    return stats.lognorm(np.sqrt(np.log1p(cv**2)), 0, mean / np.sqrt(1 + cv**2))


# Each family, the name and some values of its other argument, anything fixed, and SciPy's of a mean and that argument.
FAMILIES = dict(
    normal=(families.Normal, "std", [0.05, 3], {}, stats.norm),
    lognormal=(families.LogNormal, "cv", [0.1, 2], {}, lognorm),
    gamma=(families.Gamma, "shape", [0.05, 0.8, 3, 400], {}, lambda mean, k: stats.gamma(k, 0, mean / k)),
    student_t=(fit_families.StudentT, "df", [0.7, 4, 300], dict(scale=0.3), lambda x, df: stats.t(df, x, 0.3)),
    truncnorm=(
        fit_families.TruncatedNormal,
        "std",
        [0.3, 30],
        dict(low=0.0),
        lambda mean, std: stats.truncnorm(-mean / std, INF, mean, std),
    ),
)


def log_mass(exact, low, high):
    """By integrating the density about its highest end, where SciPy's distribution functions underflow."""
    if (mass := max(exact.cdf(high) - exact.cdf(low), exact.sf(low) - exact.sf(high), key=abs)) > 1e-4:
        return np.log(mass)
    if exact.sf(low) < 0.5 and exact.sf(low) > 1e-290:
        return np.log(exact.sf(low) - exact.sf(high))
    if exact.sf(low) >= 0.5 and exact.cdf(high) > 1e-290:
        return np.log(exact.cdf(high) - exact.cdf(low))
    end, way = (low, 1) if exact.sf(low) < 0.5 else (high, -1)
    top = exact.logpdf(end)
    reach = min(40e-6 / (top - exact.logpdf(end + way * 1e-6)), high - max(low, exact.support()[0]))
    return top + np.log(integrate.quad(lambda x: np.exp(exact.logpdf(end + way * x) - top), 0, reach)[0])


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_an_interval_has_the_chance_and_the_gradient_of_scipys_far_into_the_tails(name):
    family, role, values, fixed, exact = FAMILIES[name]
    cases = [(mean, x, *ends) for mean in (0.01, 4, 500) for x in values for ends in ((-INF, 5), (5, INF), (2, 5))]

    def logs(mean, other, low, high):
        return family(mean=mean, **{role: other}, **fixed).log_between(low, high)

    found, slopes = jax.jit(jax.vmap(jax.value_and_grad(logs, (0, 1))))(*np.array(cases, float).T)
    assert np.isfinite(slopes).all()
    np.testing.assert_allclose(found, [log_mass(exact(m, x), *ends) for m, x, *ends in cases], 2e-6, 1e-7)
    for index in range(1, len(cases), 4):
        mean, other, *ends = cases[index]
        for slope, value, step in zip(slopes, (mean, other), 1e-4 * np.eye(2), strict=True):
            up, down = (log_mass(exact(*np.multiply([mean, other], 1 + way * step)), *ends) for way in (1, -1))
            assert slope[index] * value == pytest.approx((up - down) / 2e-4, rel=1e-3, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "role"), [(families.LogNormal, "std"), (families.LogNormal, "cv"), (families.Gamma, "std")]
)
def test_a_non_detect_is_certain_where_the_model_gives_nothing(family, role):
    def total(mean, other):
        return log_chance_measured(family, {"mean": mean, role: other}, 0.0, -INF, 5.0)

    value, slopes = jax.jit(jax.value_and_grad(total, (0, 1)))(0.0, 0.5)
    assert abs(value) < 1e-9
    assert np.isfinite(slopes).all()


def read(cells, detection_limit=None, **options):
    table = ss.SimData(dict(t=range(1, len(cells) + 1), x=cells), **options).table
    return censored(table, 1, detection_limit)


@pytest.mark.parametrize(
    ("cells", "limit", "least", "most", "low", "high"),
    [
        (["<0.5", 1.5, "> 1e3"], None, [0, 1.5, 1e3], [0.5, 1.5, INF], [-INF, NAN, 1e3], [0.5, NAN, INF]),
        (["<5", 7.5, "<=5"], None, [0, 7.5, 0], [5, 7.5, 5], [-INF, NAN, -INF], [5, NAN, 5]),
        (["<2000", 0, ">9"], None, [1, 0, 10], [1999, 0, INF], [0, NAN, 9], [2000, NAN, INF]),
        (["ND", "<LOD", 0], 2.0, [0, 0, 0], [1, 1, 1], [-INF] * 3, [2, 2, 2]),
        ([1.0, 2.5, "<4"], 2.0, [0, 2.5, 0], [2, 2.5, 4], [-INF, NAN, -INF], [2, NAN, 4]),
        (["<0,5", "1,5", ""], None, [0, 1.5, NAN], [0.5, 1.5, NAN], [-INF, NAN, NAN], [0.5, NAN, NAN]),
    ],
)
def test_cells_are_read_as_intervals(cells, limit, least, most, low, high):
    found = read(cells, limit)
    np.testing.assert_array_equal([found.least, found.most, *found.limits], [least, most, low, high])


@given(st.floats(1e-6, 1e9))
def test_a_limit_is_read_as_it_was_written(limit):
    np.testing.assert_array_equal(
        read([f"<{limit!r}", f">{limit!r}", 0.25], decimal=".").limits[:, :2].diagonal(), [-INF, INF]
    )
    assert read([f"<{limit!r}", 0.25], decimal=".").limits[1, 0] == limit


def decay(columns, **options):
    data = ss.SimData(dict(t=[1, 2, 3]) | columns, **options)
    return ss.Sim(decaying(), total_pop=150, stop=3, data=data)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        (dict(leaving=[9.5, 0, 3]), {}, r"row 2.*holds 0.*lognormal.*detection_limit="),
        (dict(leaving=[9.5, "ND", 3]), {}, r"row 2.*'ND'.*detection_limit="),
        (dict(leaving=[9, "<1,000", 3]), {}, r"row 2.*1 or 1000.*decimal="),
        (dict(leaving=[9.5, "<0", 3]), {}, r"row 2.*no limit above 0"),
        (dict(leaving=[9.5, "low", 3]), dict(detection_limit=1), r"row 2.*'low' is not a number"),
        (dict(leaving=[9.5, 0, 3], lod=[1, None, 1]), dict(detection_limit="lod"), r"row 2, column 'lod' must be"),
        (dict(leaving=[9.5, 0, 3]), dict(detection_limit="lod"), "lod"),
        (dict(leaving=[9.5, 0, 3]), dict(detection_limit=0), "above 0"),
        (dict(leaving=[9.5, 0, 3]), dict(detection_limit=dict(leavin=1)), "leavin.*leaving"),
        (dict(leaving=[9.5, 0, 3], A=[1, 2, 3]), dict(detection_limit=1), "2 series, so say which"),
        (dict(leaving=[9.5, 0, 3]), dict(detection_limit=1, repeated="mean"), "sums and means"),
        (dict(leaving=[1.5, 3, ">9"]), dict(cumulative=True), "row 3.*running total"),
    ],
)
def test_what_is_not_clear_is_refused(columns, options, message):
    with pytest.raises(ValueError, match=message):
        decay(columns, **options).log_density(ss.lognormal(cv=0.5))


def sampled(values, title="leaving", **options):
    data = ss.SimData({"t": [1, 4, 8, 11], title: values}, aliases=dict(leaving=title), **options)
    return ss.Sim(decaying(), total_pop=150, stop=11, data=data)


@pytest.mark.parametrize(
    ("values", "title", "likelihood"),
    [
        ([60.5, 9.5, 2, "<1"], "leaving", ss.normal(std=1)),
        ([60.5, 9.5, 2, 1], "leaving", ss.lognormal(cv=0.5)),
        ([60, 9, 2, 1], "N1 gene copies/L", ss.normal(std=1)),
    ],
)
def test_samples_are_not_taken_for_totals_since_the_row_before(values, title, likelihood):
    with pytest.raises(ValueError, match=r"row 2.*sample of one day.*over 3 days.*period="):
        sampled(values, title).log_density(likelihood)
    for period, starts in ((ss.days(1), [0, 3, 7, 10]), ("since previous", [0, 1, 4, 8])):
        (comparison,) = sampled(values, title, period=period).log_density(likelihood).comparisons
        np.testing.assert_array_equal(comparison.aligned.starts, starts)


def test_weekly_rates_are_totals_though_they_are_not_whole():
    sim = ss.Sim(decaying(), total_pop=150, data=dict(t=[7, 14, 21], leaving=[60.5, 9.5, 2.1]))
    (comparison,) = sim.log_density(ss.lognormal(cv=0.5)).comparisons
    np.testing.assert_array_equal(comparison.aligned.starts, [0, 7, 14])


@pytest.mark.parametrize(
    ("last", "title", "likelihood"),
    [
        ("<5", "leaving", ss.poisson()),
        (2, "leaving", ss.lognormal(cv=0.5)),
        (2, "leaving", ss.gamma(shape=4)),
        (2, "HCV RNA positive", ss.poisson()),
    ],
)
def test_counts_are_still_totals(last, title, likelihood):
    (comparison,) = sampled([60, 70, 18, last], title).log_density(likelihood).comparisons
    np.testing.assert_array_equal(comparison.aligned.starts, [0, 1, 4, 8])


@pytest.mark.parametrize(("weekdays", "step"), [([1, 4], 1), ([1, 3, 5], 1), ([1], 7)])
def test_a_forecast_has_the_days_on_which_samples_are_taken(weekdays, step):
    times = np.flatnonzero(np.isin(np.arange(60) % 7, weekdays)).astype(float)
    calendar = Calendar.of(ss.Sim(decaying(), stop=60).model.program.timeline, False, times)
    assert Recurrence.of(calendar, times, times).step == Recurrence.of(calendar, times - 1, times).step == step


def test_a_table_of_measurements_reads_back_and_is_plotted():
    sim = decay(dict(leaving=[">40", 7.5, "<5"]))
    assert decay(dict(leaving=[9.5, 7.5, "<5"])).pars.data[0].to_df()["leaving"].tolist() == [9.5, 7.5, "<5"]
    assert "2 suppressed" in str(sim.data)
    assert np.isfinite(sim.data.plot().axes[0].get_ylim()).all()


def test_each_site_may_have_a_column_even_if_nothing_was_detected_there():
    columns = dict(t=[1, 2, 3], north=[2.5, "<0.5", "ND"], south=["ND", "ND", "<0.25"], lod=[1, 2, 1])
    data = ss.SimData(columns, result="leaving", by="place", detection_limit="lod")
    sim = ss.Sim(decaying(), stratify=dict(place=dict(north=9, south=9)), data=data)
    (comparison,) = sim.log_density(ss.lognormal(cv=0.5)).comparisons
    np.testing.assert_array_equal(comparison.aligned.limits()[1], [NAN, 0.5, 1, 1, 2, 0.25])


MEANS = 150 * -np.diff(np.exp(-0.5 * np.arange(4)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("likelihood", "exact"),
    [
        (ss.nbinom(n=3), lambda mean: stats.nbinom(3, 3 / (3 + mean))),
        (ss.betabinom(n=90, concentration=8), lambda mean: stats.betabinom(90, 8 * mean / 90, 8 - 8 * mean / 90)),
        (ss.betabinom(n=90, concentration=0.9), lambda mean: stats.betabinom(90, mean / 100, 0.9 - mean / 100)),
    ],
)
def test_counts_are_censored_above_and_below(likelihood, exact):
    density = decay(dict(leaving=[">70", 30, "ND"]), detection_limit=20).log_density(likelihood)
    first, second, third = map(exact, MEANS)
    expected = first.logsf(70) + second.logpmf(30) + third.logcdf(19)
    assert jax.jit(density.terms)(density.initial)[0] == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
def test_a_particle_filter_takes_each_limit_with_its_own_cell():
    # What is observed does not depend on the run, so the filter's likelihood is exact.
    A, B = ss.states("A B")
    disease = ss.Disease(A >> B @ 0.5, level=0.02 * (A | B).n)
    data = ss.SimData(dict(t=[1, 2, 3], level=[0, 3.5, ">4"], lod=[2.5, 1, 1]), detection_limit="lod")
    sim = ss.Sim(disease, total_pop=150, data=data, solver="binomial")
    exact = stats.gamma(4, 0, 3 / 4)
    found = ss.fit.ParticleFilter(sim, ss.gamma(shape=4), particles=4)(key=jax.random.key(1))
    assert found == pytest.approx(exact.logcdf(2.5) + exact.logpdf(3.5) + exact.logsf(4))


@pytest.mark.slow
def test_a_fit_is_unbiased_where_dropping_or_halving_non_detects_is_not(tmp_path):
    # Each place is a replicate: 60 samples with a mean of 4, of which 73% are under the limit of 5.
    (A, B), places = ss.states("A B"), [f"place {i}" for i in range(40)]
    disease = ss.Disease(A >> B @ 0.0, seen=ss.par(0.05, bounds=[0, 1], by="place", name="share") * A.n)
    values = lognorm(4, 1).rvs((40, 60), np.random.default_rng(1))
    frame = dict(
        t=np.tile(np.arange(1, 61), 40), place=np.repeat(places, 60), seen=np.where(values < 5, 0, values).ravel()
    )
    sim = ss.Sim(
        disease,
        stratify=dict(place=dict.fromkeys(places, 100)),
        data=ss.SimData(frame, detection_limit=5),
        verbose=False,
    )
    fit = sim.fit(likelihood=ss.lognormal(cv=1), starts=1)
    ours = np.log(100 * fit.pars["share"] / 4)

    def loss(mean, row):
        return -np.where(row < 5, lognorm(mean, 1).logcdf(5), lognorm(mean, 1).logpdf(row)).sum()

    assert 4 * np.exp(ours[0]) == pytest.approx(optimize.minimize_scalar(loss, None, (1, 9), (values[0],)).x, rel=1e-3)
    # With no censoring, the best mean has a closed form.
    dropped, halved = (np.nanmean(np.log(np.where(values < 5, x, values) * 2**0.5 / 4), 1) for x in (NAN, 2.5))
    errors = [abs(each.mean()) / stats.sem(each) for each in (ours, dropped, halved)]
    assert errors[0] < 3 < 10 < min(errors[1:])
    ss.save(tmp_path / "fit.zip", fit)
    assert ss.load(tmp_path / "fit.zip").log_likelihood == pytest.approx(fit.log_likelihood)
