"""Back-tests: what each origin may see, what is reported of failures, and the baseline against the hub's own."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from builders import steady

import starsim_jax as ss
from starsim_jax.inference.forecasting import backtesting
from starsim_jax.inference.forecasting.baseline import flat_draws
from starsim_jax.inference.forecasting.scores import scores_of

WEEKS = pd.date_range("2024-01-13", periods=7, freq="7D")
ORIGIN = WEEKS[3]


def plain(is_changed):
    table = pd.DataFrame(dict(date=WEEKS.repeat(2), place=["x", "y"] * 7, cases=[19, 45, 24, 38, 17, 40, 22] * 2))
    if is_changed:
        # Other counts, which rise as running totals do, and go on for longer.
        later = pd.DataFrame(dict(date=pd.date_range(WEEKS[4], periods=30, freq="7D"), place="x", cases=range(50, 80)))
        table = pd.concat([table[table.date <= ORIGIN], later])
    return ss.SimData(table, cumulative=False)


def vintages(is_changed):
    """Each is published whole, but for one withdrawn row. If changed, the later ones hold their last week alone."""
    whole, frames = plain(False).to_df().astype(dict(date="datetime64[s]")), []
    for number, day in enumerate(WEEKS[2:]):
        own = whole[(whole.date <= day) & ((whole.date > WEEKS[0]) | (whole.place == "x") | (not number))]
        own = own[own.date == day].assign(cases=999) if is_changed and day > ORIGIN else own
        frames.append(own.assign(as_of=day, cases=own.cases + number))
    return ss.SimData(pd.concat(frames))


def line_list(is_changed):
    rng = np.random.default_rng(0)
    onset = pd.Timestamp("2024-01-07") + pd.to_timedelta(rng.integers(0, 49, 400), "D")
    cases = pd.DataFrame(dict(onset=onset, told=onset + pd.to_timedelta(rng.integers(0, 3, 400), "D")))
    cases["place"] = rng.choice(["x", "y", "y"], 400)
    if is_changed:
        is_later = cases.told > ORIGIN
        cases.loc[is_later, "told"] += pd.Timedelta(days=20)
        cases.loc[is_later & (cases.index % 5 == 0), "place"] = None
        cases.loc[is_later & (cases.index % 7 == 0), "onset"] = None
    return ss.linelist(cases, "cases", date="onset", reported="told", by="place", every="mmwr_week")


def backtest(data, origins=ORIGIN, **options):
    return ss.backtest(steady(data), origins, ss.weeks(2), likelihood=ss.poisson(), method="laplace", **options)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [plain, vintages, line_list])
def test_changing_later_rows_changes_no_forecast(kind):
    one, other = (backtest(kind(is_changed)) for is_changed in (False, True))
    pd.testing.assert_frame_equal(one.forecasts["2024-02-03"].to_df(), other.forecasts["2024-02-03"].to_df())
    np.testing.assert_array_equal(*(each._origins[0].baseline._draws for each in (one, other)))
    assert not one.to_df().observed.equals(other.to_df().observed)


@pytest.mark.slow
def test_a_resumed_backtest_is_the_one_that_was_not_interrupted(monkeypatch, tmp_path):
    whole, fit_sim = backtest(plain(False), WEEKS[3:5]), backtesting.fit_sim

    def interrupted(sim, arguments, earlier):
        if earlier:
            raise KeyboardInterrupt
        return fit_sim(sim, arguments, earlier)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(backtesting, "fit_sim", interrupted)
        backtest(plain(False), WEEKS[3:5], checkpoint=tmp_path)
    resumed = backtest(plain(False), WEEKS[3:5], checkpoint=tmp_path)
    pd.testing.assert_frame_equal(resumed.to_df(), whole.to_df(), check_exact=True)


@pytest.mark.slow
def test_a_failed_origin_counts_in_the_mean_and_is_tried_again(monkeypatch, tmp_path):
    starts, fit_sim = [], backtesting.fit_sim

    def failing_once(sim, arguments, earlier):
        starts.append(earlier)
        if len(starts) == 2:
            raise ss.SolverError("No start gave a finite density.")
        return fit_sim(sim, arguments, earlier)

    monkeypatch.setattr(backtesting, "fit_sim", failing_once)
    with pytest.warns(ss.FitWarning, match="1 of 3 origins failed.*2024-02-03.*No start"):
        test = backtest(plain(False), WEEKS[2:5], checkpoint=tmp_path)
    assert starts[0] is None and starts[1] is starts[2] is not None
    scores, means = test.to_df(), test.summarize().loc["cases"]
    assert list(test.failures) == ["2024-02-03"] and (means.scored, means.failed) == (12, 4)
    failed, others = scores[scores.failed], scores[~scores.failed]
    # This model is worse than the baseline, and gains nothing by failing.
    assert means.relative_wis == pytest.approx(others.wis.sum() / others.baseline_wis.sum()) and means.relative_wis > 1
    assert failed.coverage_90.tolist() == [0] * 4
    exact = [x._replace(observed=np.median(x.forecast._draws, 0)) if x.forecast else x for x in test._origins]
    better = type(test)(exact, test._timeline, test._later).to_df().query("failed")
    assert better.wis.tolist() == better.baseline_wis.tolist()
    assert means.relative_wis == pytest.approx(scores.wis.sum() / scores.baseline_wis.sum())
    assert scores.wis[:4].tolist() == test.forecasts["2024-01-27"].score(plain(False)).wis.tolist()
    assert "failed origin" in [line.get_label() for line in test.plot("x").axes[0].lines]
    with pytest.raises(ValueError, match="2024-02-03 has no forecast"):
        test.to_hub()
    with ThreadPoolExecutor(1) as executor:
        again = backtest(plain(False), WEEKS[2:5], checkpoint=tmp_path, executor=executor)
    assert len(starts) == 4 and list(again.to_hub().reference_date.unique()) == list(WEEKS[3:6])
    assert again.to_df().wis[~scores.failed].tolist() == scores.wis[~scores.failed].tolist()
    with pytest.raises(ValueError, match="differs in: the data"):
        backtest(vintages(False), WEEKS[2:5], checkpoint=tmp_path)


@pytest.mark.slow
def test_a_campaign_may_be_dated_after_an_origin(tmp_path):
    data = dict(date=WEEKS[:6], infection=[440, 1510, 2820, 2480, 1190, 0])
    flu = ss.SIR(beta=ss.random_walk(ss.par(0.3, bounds=[0, 1]), std=0.05, every=14))
    campaign = ss.vaccinate(ss.Vaccine(efficacy=1), coverage=1, when=ss.schedule(WEEKS[4]))
    sim = ss.Sim(flu, interventions=campaign, start="2024-01-06", data=data, verbose=0)
    test = ss.backtest(sim, ORIGIN, 14, likelihood=ss.poisson(), method="laplace")
    before, after = test.forecasts["2024-02-03"].quantiles()[0.5]
    assert before > 500 and after == 0
    # The sim of a fit with a trend holds its steps, and must open again.
    fitted = sim.fit(likelihood=ss.poisson(), starts=1).sim
    ss.save(tmp_path / "sim.ssj", fitted)
    np.testing.assert_allclose(ss.load(tmp_path / "sim.ssj").new().run().results.I, fitted.results.I, rtol=1e-6)


@pytest.mark.slow
def test_the_baseline_of_twice_weekly_samples_steps_from_one_to_the_next():
    days = np.flatnonzero(np.isin(np.arange(71) % 7, [1, 4]))
    # Each differs by 2 from the one before, as does an extra one on the day after a sample.
    days = np.sort(np.append(days, 19))
    counts = np.where(days == 19, 20, 20 + 2 * (np.arange(len(days)) % 2))
    table = ss.SimData(dict(day=days, cases=counts), period=1)
    test = ss.backtest(steady(table, start=0), 53, ss.weeks(1), likelihood=ss.poisson(), method="laplace")
    draws, scores = test._origins[0].baseline._draws, test.to_df()
    assert scores.observed.notna().tolist() == [False, False, False, True, False, False, True]
    assert draws.var(0)[[3, 6]] == pytest.approx([4, 8], rel=0.15)


def test_bad_origins_and_other_places_are_refused_before_any_fit():
    for origins, options, cause in [
        ("2024-01-10", {}, "origin 2024-01-10 has too little data"),
        (WEEKS[1:], {}, "origin 2024-01-20 has too little data: 2 periods"),
        ([ORIGIN, ORIGIN], {}, "given twice"),
        (ORIGIN, dict(observed=dict(date=WEEKS, place=["x"] * 7, cases=[5] * 7)), r"cases \(place y\)"),
    ]:
        with pytest.raises(ValueError, match=cause):
            backtest(plain(False), origins, **options)


def test_the_baseline_is_a_walk_of_past_changes_with_both_signs():
    values, rng = np.array([100.0, 103, 106, 500, 497]), np.random.default_rng(0)
    draws = flat_draws(values, np.array([True, True, False, True]), np.array([1, 4]), rng, 4001)
    assert np.median(draws, axis=0).tolist() == [497, 497] and (draws[:, 0].min(), draws[:, 0].max()) == (494, 500)
    # Of the five gaps between the six changes, one runs from -3 to 3, and the others are at its ends.
    assert draws.var(0) == pytest.approx(np.array([1, 4]) * (0.8 * 9 + 0.2 * 3), rel=0.07)


def test_the_baseline_scores_about_as_the_hubs_does(shared_data):
    """The hub's also had the changes of earlier seasons, so the two differ by a few percent."""
    known, hub = (pd.read_csv(shared_data / f"flusight_{name}.csv") for name in ("known", "scores"))
    past, rng, ours = known.sort_values("date").groupby(["as_of", "place"]), np.random.default_rng(0), []
    hub = hub.dropna().sort_values(["as_of", "place", "date"])
    for key, own in hub.groupby(["as_of", "place"]):
        series = past.get_group(key).dropna()
        weeks = (np.array([*series.date, *own.date], "datetime64[D]").astype(int)) // 7
        before, after = weeks[: len(series)], weeks[len(series) :]
        ours.append(flat_draws(series.admissions.to_numpy(), np.diff(before) == 1, after - before[-1], rng, 400))
    wis = scores_of(np.hstack(ours), hub.observed.to_numpy())["wis"]
    assert wis.mean() == pytest.approx(hub.baseline.mean(), rel=0.05) and np.corrcoef(wis, hub.baseline)[0, 1] > 0.99
