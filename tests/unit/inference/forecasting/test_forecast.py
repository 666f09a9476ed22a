"""Forecasts against closed forms, and the periods that they are of against pandas' calendars."""

import math
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from builders import A, B, decaying, steady
from scipy import stats

import starsim_jax as ss
from starsim_jax.inference import fitting
from starsim_jax.inference.fit_target import posterior_of
from starsim_jax.inference.forecasting.future_cells import end_of_data, future_cells
from starsim_jax.inference.forecasting.future_draws import plan_forecast
from starsim_jax.inference.forecasting.scores import HUB_QUANTILES, scores_of
from starsim_jax.inference.preparing import FitArguments, prepared

WEEKS = pd.date_range("2024-01-13", periods=7, freq="7D")
START = "2024-01-06"
KNOWN = pd.DataFrame(dict(date=WEEKS[:3].repeat(2), place=["x", "y"] * 3, cases=[19, 45, 24, 38, 17, None]))
LATER = pd.DataFrame(dict(date=WEEKS[3:5].repeat(2), place=["x", "y"] * 2, cases=[22, 90, None, 40]))


def predictive(exposure):
    """The negative binomial of the cases among so many events, given KNOWN."""
    rate = 4 + 3 * 70 + 2 * 140
    return stats.nbinom(2 + KNOWN.cases.sum(), rate / (rate + exposure))


def cells_of(sim, horizon, likelihood=None):
    sim, posterior, _ = posterior_of(sim, None, likelihood or ss.poisson(), None)
    return future_cells(sim, posterior.comparisons[0], end_of_data(sim, posterior.comparisons)[0], horizon)


def dates(times):
    return list(pd.Timestamp(START) + pd.to_timedelta(times, "D"))


def assert_drawn_from(draws, law):
    """The Kolmogorov distance is within its 0.1% critical value, for the 500 draws of the parameters."""
    grid = np.arange(draws.max() + 1)
    assert abs((draws[:, None] <= grid).mean(0) - law.cdf(grid)).max() < 1.95 / np.sqrt(500)
    assert draws.var() == pytest.approx(law.var(), rel=3.3 * np.sqrt(2 / 1000))


@pytest.fixture(scope="module")
def fit():
    return steady(KNOWN).fit(likelihood=ss.poisson())


@pytest.fixture(scope="module")
def forecast(fit):
    return fit.forecast(ss.weeks(4))


@pytest.mark.slow
def test_a_best_point_gives_the_posterior_predictive_and_totals_share_its_parameters(forecast):
    draws = forecast.to_df().pivot(index="draw", columns=["place", "horizon"], values="value")
    assert_drawn_from(draws["x", 1].to_numpy(), predictive(70))
    assert_drawn_from(draws["y", 4].to_numpy(), predictive(140))
    totals = forecast.total().to_df().pivot(index="draw", columns="horizon", values="value")
    assert (totals == draws["x"] + draws["y"]).all(axis=None)
    # Without the parameter's uncertainty, the variance of this sum would be under two fifths of what it is.
    assert_drawn_from(totals.sum(axis=1).to_numpy(), predictive(4 * 210))


@pytest.mark.slow
def test_the_hubs_columns(forecast):
    hub = forecast.to_hub(target="wk inc", total="both")
    assert list(hub) == [
        "reference_date",
        "target",
        "horizon",
        "target_end_date",
        "location",
        "output_type",
        "output_type_id",
        "value",
    ]
    assert len(hub) == 3 * 4 * 23 and (hub.reference_date == WEEKS[3]).all() and set(hub.horizon) == {0, 1, 2, 3}
    assert (hub.target_end_date == hub.reference_date + pd.to_timedelta(7 * hub.horizon, "D")).all()
    assert [str(x) for x in hub.output_type_id[:23:7]] == ["0.01", "0.3", "0.65", "0.975"]
    both = hub.query("location == 'both' and horizon == 1").value
    assert both.tolist() == forecast.total().quantiles(HUB_QUANTILES).loc[1, list(HUB_QUANTILES)].tolist()
    assert set(forecast.to_hub(reference_date=WEEKS[4]).horizon) == {-1, 0, 1, 2}


@pytest.mark.slow
def test_scores_are_of_the_same_places_and_periods(forecast):
    scores = forecast.score(pd.concat([KNOWN, LATER]))
    np.testing.assert_array_equal(scores.observed, [22, np.nan, np.nan, np.nan, 90, 40, np.nan, np.nan])
    assert scores.coverage_90.dropna().tolist() == [1, 0, 1] and scores.wis.count() == 3
    assert forecast.total().score(LATER).observed[0] == 112
    for data, cause in [
        (LATER.query("place == 'x'"), r"cases \(place y\), which the data"),
        (LATER.replace("y", "z"), "'z'"),
        (LATER.groupby("date", as_index=False).cases.sum(), "are of everyone"),
        (LATER.assign(date=LATER.date + pd.Timedelta(days=1)), "must have its periods"),
        (KNOWN, "none of the forecast's periods"),
    ]:
        with pytest.raises(ValueError, match=cause):
            forecast.score(data)


@pytest.mark.slow
def test_the_plot_marks_the_forecasts_date(forecast):
    axes = forecast.plot(LATER, groups="y").axes[0]
    lines = {line.get_label(): line for line in axes.lines}
    assert lines["as of 2024-01-27"].get_xdata()[0] == WEEKS[2] and lines["later data"].get_ydata()[0] == 90


@pytest.mark.slow
def test_scenarios_start_after_the_data(fit):
    half = ss.modify("leaving", multiply=0.5, when=ss.schedule(start=WEEKS[3]))
    weeks = fit.forecast(14, dict(half=half))["half"].total().to_df().groupby("horizon").value.mean()
    assert weeks.tolist() == pytest.approx([predictive(210).mean(), predictive(105).mean()], rel=0.025)
    with pytest.raises(ValueError, match="before the data end"):
        fit.forecast(14, ss.modify("leaving", multiply=0.5))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::starsim_jax.FitWarning")
def test_a_stochastic_forecast_goes_on_from_the_last_count():
    sim = ss.Sim(decaying(0.1), total_pop=50, solver="gillespie", data=dict(t=[1, 2], A=[45, 45]), verbose=0)
    fit = sim.fit(dict(rate=[0.0999, 0.1001]), ss.exact, method="pmcmc", particles=500, chains=2, draws=400, warmup=20)
    assert_drawn_from(fit.forecast(2).to_df().query("horizon == 2").value.to_numpy(), stats.binom(45, np.exp(-0.2)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "sampler"),
    [(dict(likelihood=ss.exact, particles=500, iterations=2, steps=0, starts=1), "pmcmc"), (dict(steps=9), "abc")],
)
def test_a_stochastic_best_point_gives_the_posterior_predictive(options, sampler, monkeypatch):
    def briefly(sim, arguments, earlier, fit_sim=fitting.fit_sim):
        fewer = dict(chains=2, draws=600, warmup=100, particles=200) if arguments.method == "pmcmc" else {}
        return fit_sim(sim, arguments._replace(settings=arguments.settings | fewer), earlier)

    sim = ss.Sim(decaying(0.2, 9), total_pop=20, solver="gillespie", data=dict(t=[0, 1], A=[20, 16]), verbose=0)
    with warnings.catch_warnings(action="ignore", category=ss.FitWarning):
        fit = sim.fit(**options)
        monkeypatch.setattr(fitting, "fit_sim", briefly)
        forecast = fit.forecast(1)
    # The chance of staying for a day has a beta posterior. At the best point, the variance would be half of this.
    assert_drawn_from(forecast.to_df().value.to_numpy(), stats.betabinom(16, 16, 5))
    assert sampler in forecast.notes[0]


def test_a_fit_without_its_priors_has_no_forecast():
    arguments = FitArguments(None, ss.poisson(), None, None, 1, None, dict(priors=False))
    with pytest.raises(ValueError, match="priors=False, so it has no posterior"):
        plan_forecast(prepared(steady(KNOWN), arguments).method, 7, [None], None, None)


@pytest.mark.slow
def test_trends_go_on_from_the_data_at_a_stochastic_best_point_whatever_the_stop():
    disease = ss.Disease(leaving=A >> B @ ss.random_walk(0.1, std=0.3, every=1, name="rate"))
    sim = ss.Sim(disease, total_pop=50, solver="binomial", stop=4, data=dict(t=[1, 2], A=[45, 41]), verbose=0)
    with warnings.catch_warnings(action="ignore", category=ss.FitWarning):
        fit = sim.fit(likelihood=ss.poisson(), method="search", steps=5, n_runs=2)
    for results in (fit.project(stop=6).results, fit.models(400, stop=6)()):
        variances = np.diff(np.log(results["rate"].values[:, :6]), axis=1).var(0)
        assert variances == pytest.approx([0, 0.09, 0.09, 0.09, 0.09], rel=4 * np.sqrt(2 / 400), abs=1e-9)


@pytest.mark.slow
def test_scores_equal_their_definitions():
    draws, observed = np.random.default_rng(0).gamma(3, 10, (200, 3)), np.array([0.5, 28.0, 500.0])
    scores, ordered = scores_of(draws, observed), np.sort(draws, axis=0)
    quantile = {level: ordered[round(200 * level) - 1] for level in HUB_QUANTILES}
    # Bracher and others (2021), equation 1.
    intervals = abs(observed - quantile[0.5]) / 2
    for level, mirror in zip(HUB_QUANTILES[:11], HUB_QUANTILES[::-1], strict=False):
        low, high = quantile[level], quantile[mirror]
        intervals += level * (high - low) + np.maximum(low - observed, 0) + np.maximum(observed - high, 0)
    assert scores["wis"] == pytest.approx(intervals / 11.5)
    assert scores["crps"] == pytest.approx(abs(draws - observed).mean(0) - abs(draws - draws[:, None]).mean((0, 1)) / 2)
    assert scores["coverage_90"].tolist() == [0, 1, 0]


def test_periods_go_on_by_the_calendar():
    months = cells_of(steady(dict(month=["2024-02", "2024-03", "2024-04"], cases=[9, 8, 7])), ss.months(10))
    ends = list(pd.date_range("2024-04-30", periods=11, freq="ME"))
    assert dates(months.starts) == ends[:-1] and dates(months.ends) == ends[1:]
    days = pd.date_range("2024-02-01", periods=12)
    rolling = cells_of(steady(ss.SimData(dict(date=days[:9], cases=[5, 3, 4] * 3), period=7)), days[-1])
    assert dates(rolling.ends) == dates(rolling.starts + 7) == list(days[9:])


def test_a_week_that_has_begun_is_forecast_whole_and_as_thinned_as_its_data():
    cases = pd.DataFrame(
        dict(onset=[*pd.date_range("2024-01-08", "2024-01-31").astype(str), *[None] * 6], id=range(30))
    )
    cells = cells_of(steady(ss.linelist(cases, "cases", every="week")), 14)
    assert dates(cells.ends) == dates(cells.starts + 7) == list(pd.to_datetime(["2024-02-04", "2024-02-11"]))
    program = steady(None).lowered.program
    assert cells.in_run(program, program.timeline).aligned.observed.shares.tolist() == [0.8, 0.8]


def test_a_horizon_is_whole_periods():
    sim = steady(KNOWN)
    for horizon in (4, ss.days(10), 0, -7, "2024-02-05", WEEKS[2]):
        with pytest.raises(ValueError, match=r"whole number of them, after 2024-01-27: for 4, give ss.weeks\(4\)"):
            cells_of(sim, horizon)


def test_a_likelihoods_column_is_read_from_later_rows():
    sim = steady(dict(date=WEEKS[:5], cases=[9, 8, 7, None, None], tested=[90, 80, 70, 60, 50]), stop=99)
    program, likelihood = sim.lowered.program, ss.binom(n="tested")
    assert cells_of(sim, 14, likelihood).in_run(program, program.timeline).arguments({})["n"].tolist() == [60, 50]
    with pytest.raises(ValueError, match=r"reads 'tested', which .* does not have for 2024-02-17"):
        cells_of(sim, 21, likelihood).in_run(program, program.timeline)


@pytest.mark.slow
def test_a_forecast_stops_where_a_covariate_does_but_not_a_declared_change():
    def plan(scale, horizon=14, **changes):
        arguments = FitArguments(None, ss.nbinom(n=ss.par(9, bounds=[1, 99])), None, None, 1, None, {})
        return plan_forecast(prepared(steady(KNOWN, scale, **changes), arguments).method, horizon, [None], None, None)

    days, humidity = np.arange(22), np.linspace(0.2, 0.3, 22)
    with pytest.raises(
        ValueError, match=r"goes to 2024-02-10, but the 22 values of the series in .* end at 2024-01-27"
    ):
        plan(ss.timeseries(days, humidity))
    weekly = ss.timeseries(7 * np.arange(-2, 4), humidity[:6], step=True)
    with pytest.raises(ValueError, match="6 values"):
        plan(weekly)
    with pytest.raises(ValueError, match="table by year"):
        plan(ss.by(dict(year=range(2015, 2023), value=humidity[:8])))
    with pytest.raises(ValueError, match="4 values"):
        plan(ss.timeseries([0, 7, 14, 21], humidity[:4]))
    for ending, cause in [
        (lambda t: np.interp(t, days, humidity), "changes of the function .* end at 2024-01-27"),
        (lambda t: humidity[min(int(t), 21)], "changes of the function .* end at 2024-01-27"),
        (lambda t: jnp.interp(t, days, humidity), "changes of the function .* end at 2024-01-27"),
        (lambda t: jnp.asarray(humidity)[t.astype(int)], "past the end of an array"),
    ]:
        with pytest.raises(ValueError, match=cause):
            plan(ending)
    moves = pd.DataFrame({"date": pd.date_range(START, periods=20), "from": "x", "to": "y", "n": 5})
    with pytest.raises(ValueError, match=r"20 dates of .* end at 2024-01-25"):
        plan(0.3, networks=ss.geo.register(moves))
    plan(0.3, networks=ss.geo.register(pd.concat([moves, moves[:1].assign(date=WEEKS[6], n=0)])))
    assert plan(weekly, 7).reference == 28
    for lasting in (
        ss.timeseries({0: 0.3, 10: 0.2}, step=True),
        ss.timeseries([*days, 35], [*humidity, 0.3]),
        ss.timeseries(days, ss.par(humidity, bounds=[0, 1])),
        lambda t: 0.1 + 0.2 / (1 + math.exp(3 * (t - 10))),
        lambda t: 0.1 + 0.2 * jax.nn.sigmoid(3 * (10 - t)),
        lambda t: humidity[int(t) % 7],
        lambda t: jnp.where(t < 22, jnp.asarray(humidity)[t.astype(int)], 0.3),
    ):
        assert plan(lasting).cells[0].ends.max() == 35


@pytest.mark.slow
def test_late_reports_thin_the_likelihood_and_not_the_forecast():
    leaving = A >> B @ 1e-6
    factor = ss.par(0.3, prior=ss.gamma(shape=2, scale=0.25))
    disease = ss.Disease(leaving=leaving, cases=ss.outcome(leaving, scale=factor, reported_after=ss.days(7)))
    # The last week has had no time to be reported, so the weeks before are all the evidence.
    data = ss.SimData(dict(date=WEEKS[:4], cases=[21, 25, 18, 0]), as_of=WEEKS[3])
    fit = ss.Sim(disease, total_pop=1e7, start=START, data=data, verbose=0).fit(None, ss.poisson(), method="laplace")
    first = fit.forecast(7).to_df()
    assert set(first.date) == {WEEKS[4]}
    assert_drawn_from(first.value.to_numpy(), stats.nbinom(2 + 64, 214 / 284))
