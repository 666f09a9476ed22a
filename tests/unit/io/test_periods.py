"""Dates, and the periods that rows count."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest
from observations import aligned, periods

import starsim_jax as ss

DAYS = pd.date_range("2020-03-25", periods=12)
WEEKS = [(6, 13, 4), (13, 20, 9)]


def ends(dates, **options):
    return aligned(dict(date=list(dates), I=np.ones(len(dates))), **options).observed.times.tolist()


@pytest.mark.parametrize(
    "form",
    ["%y-%m-%d", "%y/%m/%d", "%d-%m-%y", "%m-%d-%y", "%d-%b-%y", "%y-%b-%d", "%d%b%Y", "X%m.%d.%y", "%A, %B %d, %Y"],
)
def test_one_order_serves_a_whole_column(form):
    assert ends(DAYS.strftime(form)) == ends(DAYS[::-1].strftime(form)) == list(range(24, 36))


def test_a_year_that_could_be_first_or_last():
    march = ["20-03-02", "20-03-03", "20-03-04"]
    with pytest.raises(ValueError, match=r"row 1.*year first or last.*date_format='%y-%m-%d'"):
        ends(march)
    assert ends(march, date_format="%y-%m-%d") == [1, 2, 3]
    yearly = ss.SimData(dict(date=["31/12/18", "31/12/19"], I=[1, 1])).times.values.tolist()
    assert yearly == [dt.datetime(2018, 12, 31), dt.datetime(2019, 12, 31)]
    months = pd.date_range("2005-01-01", periods=180, freq="MS") + pd.Timedelta(days=14)
    assert (ss.SimData(dict(date=months.strftime("%d/%m/%y"), I=np.ones(180))).times.values == months).all()
    with pytest.raises(ValueError, match=r"row 1.*date_format='%Q' cannot be used"):
        ends(march, date_format="%Q")
    with pytest.raises(ValueError, match=r"row 2.*'2020-03-02' does not fit date_format"):
        ends(["02/03/2020", "2020-03-02"], date_format="%d/%m/%Y")


@pytest.mark.parametrize(
    "dates",
    [
        pd.period_range("2020-03-08", periods=2, freq="W-SAT"),
        pd.period_range("2020-03-08", periods=2, freq="W-SAT").astype(str),
        pd.interval_range(pd.Timestamp("2020-03-07"), periods=2, freq="7D"),
        pd.interval_range(pd.Timestamp("2020-03-08"), periods=2, freq="7D", closed="left"),
        ["08/03/2020 to 14/03/2020", "15/03/2020 to 21/03/2020"],
        ["3/8/20-3/14/20", "3/15/20-3/21/20"],
        ["8\u201314 March 2020", "15-21 March 2020"],
        ["Mar 8 - Mar 14, 2020", "March 15-21, 2020"],
    ],
)
@pytest.mark.parametrize("title", ["date", "Week", "Period"])
def test_periods_and_ranges_are_read_by_their_ends(dates, title):
    assert periods(pd.DataFrame({title: dates, "infection": [4, 9]})) == WEEKS


def test_other_ways_to_state_a_period():
    assert periods(pd.Series([4, 9], pd.period_range("2020-03-08", periods=2, freq="W-SAT"), name="infection")) == WEEKS
    edges = {"Start Date": ["2020-03-08", "2020-03-15"], "End Date": ["2020-03-14", "2020-03-21"]}
    assert periods(edges | dict(infection=[4, 9])) == WEEKS
    for quarters in (pd.period_range("2020Q2", periods=2, freq="Q"), ["2020Q2", "Q3 2020"]):
        assert periods(dict(quarter=quarters, infection=[4, 9])) == [(30, 121, 4), (121, 213, 9)]
    assert periods(dict(date=["29 Dec - 4 Jan 2021"], infection=[4])) == [(302, 309, 4)]
    with pytest.raises(ValueError, match=r"row 1.*ends on the day on which another begins"):
        periods(dict(date=["2020-03-08 - 2020-03-15", "2020-03-15 - 2020-03-22"], infection=[4, 9]))


def test_hours_count_within_their_date():
    stamps = ["2020-03-02 06:00", "2020-03-02 12:00", "2020-03-02 6:00 PM", "2020-03-03 00:00"]
    assert periods(dict(date=stamps, infection=[1, 2, 3, 4])) == [(n / 4, (n + 1) / 4, n + 1) for n in range(4)]
    assert ends(stamps, origin="2020-03-02 06:00") == [0, 0.25, 0.5, 0.75]
    hours = pd.period_range("2020-03-02", periods=2, freq="12h")
    assert periods(dict(date=hours, infection=[1, 2])) == [(0, 0.5, 1), (0.5, 1, 2)]
    own = ss.Sim(ss.SIR(), start="2020-03-01", stop=2, dt=0.5).to_df()
    assert aligned(own).observed.times.tolist() == own.t.tolist()


def test_one_stamp_a_day_means_its_date():
    stamps = pd.to_datetime(["2020-03-02 09:00", "2020-03-02 23:30", "2020-03-03 10:00", "2020-03-03 22:00"])
    rows = dict(date=stamps.tz_localize("America/Chicago"), place=["North", "South"] * 2, infection=[1, 2, 3, 4])
    assert periods(rows, "place") == [(0, 1, 1), (1, 2, 3), (0, 1, 2), (1, 2, 4)]
    assert periods(rows, drop="place", repeated="sum") == [(0, 1, 3), (1, 2, 7)]


@pytest.mark.parametrize("title", ["Specimen date", "Datum", "reportDate"])
def test_a_real_date_beats_days_and_months(title):
    rows = {"Day": [20, 21], "Month": ["April"] * 2, title: ["2020-04-20", "2020-04-21"], "infection": [5, 6]}
    assert periods(rows) == [(49, 50, 5), (50, 51, 6)]


@pytest.mark.parametrize(
    "times, message",
    [
        (dict(Month=["April"] * 2, Day=[20, 21]), "day of the month beside it.*column year"),
        (dict(Day=[31, 1]), "could be a day of the month"),
        (dict(epiweek=["2020W10", "2020W11"]), "ISO week.*MMWR.*iso_week='epiweek'"),
        (dict(week=["2020-S21", "2020-S22"]), "ISO week.*MMWR"),
        (dict(epiweek=[11, 12], date=["2020-03-09", "2020-03-16"]), "first day of the week beside it.*week_starting"),
        (dict(date=["2020-05-01", "2020-06-01"]), "first of a month.*month=column"),
    ],
)
def test_an_unclear_period_is_asked_for(times, message):
    with pytest.raises(ValueError, match=message):
        periods(times | dict(infection=[4, 9]))


def test_the_first_of_a_month_is_settled():
    months = dict(date=["2020-05-01", "2020-06-01"], infection=[4, 9])
    assert (
        periods(months, aliases=dict(month="date"))
        == periods(months | dict(Month=[5, 6]))
        == [(60, 91, 4), (91, 121, 9)]
    )
    assert periods(months, period="since previous") == [(31, 61, 4), (61, 92, 9)]


def test_the_first_of_irregular_periods():
    rows = dict(day=[60, 63, 67, 70], infection=[1, 2, 3, 4])
    assert periods(rows) == [(60, 63, 2), (63, 67, 3), (67, 70, 4)]
    assert "1 first value left out" in repr(ss.Sim(ss.SIR(), data=rows).data)
    assert periods(dict(day=[56, *rows["day"]], infection=[None, *rows["infection"]]))[0] == (56, 60, 1)
    alone = dict(day=[7, 14, 21, 21], place=["North"] * 3 + ["South"], infection=[1, 2, 3, 4])
    assert periods(alone, "place")[-1] == (14, 21, 4)


@pytest.mark.parametrize("has_empty_rows", [False, True])
def test_a_change_of_spacing(has_empty_rows):
    def lengths(days, counts, **options):
        rows = pd.Series(counts, days, float).reindex(range(days[0], days[-1] + 1) if has_empty_rows else days)
        return [end - start for start, end, _ in periods(dict(day=rows.index, infection=rows.values), **options)]

    later, earlier = np.r_[1:29, 32, 39:61:7], np.r_[7:29:7, 29:60]
    assert lengths(later, [10] * 28 + [40] + [70] * 4) == [1] * 28 + [4] + [7] * 4
    assert lengths(earlier, [70] * 4 + [10] * 31) == [7] * 4 + [1] * 31
    with pytest.raises(ValueError, match=r"are 7 apart, where others are 1.*'since previous'"):
        lengths(later, [10] * 33)
    assert lengths(later, [10] * 33, period=1) == [1] * 33
    assert lengths(later, [10] * 33, period="since previous") == [1] * 28 + [4] + [7] * 4


def test_mondays_that_hold_their_weekends_raise_a_question():
    rng, days = np.random.default_rng(0), np.array([day for day in range(1, 60) if day % 7 not in (6, 0)])
    assert len(periods(dict(day=days, infection=rng.poisson(30, len(days))))) == len(days)
    with pytest.raises(ValueError, match=r"row 6.*could hold what the gap left out"):
        periods(dict(day=days, infection=rng.poisson(30 * np.diff(days, prepend=0))))
    for _ in range(30):
        days = np.flatnonzero(rng.random(300) < 0.8) + 1
        assert {b - a for a, b, _ in periods(dict(day=days, infection=rng.negative_binomial(3, 0.05, len(days))))} == {
            1
        }


@pytest.mark.parametrize("title", ["newCasesRollingSum", "weekly_admissions", "cases_7_day_sum", "Cases (7-day total)"])
def test_a_rolling_sum_needs_its_length(title):
    rows = {"day": [8, 9], title: [4, 9]}
    with pytest.raises(ValueError, match=r"period=ss.days\(7\)"):
        periods(rows, aliases=dict(infection=1))
    assert periods(rows, aliases=dict(infection=1), period={1: 7}) == [(1, 8, 4), (2, 9, 9)]
    assert periods(rows | dict(day=[13, 20]), aliases=dict(infection=1)) == WEEKS


def test_weekly_reports_among_daily_zeros():
    counts = [3, 0, 4] + [0] * 6 + [30] + [0] * 6 + [40] + [0] * 6 + [20]
    rows = dict(day=range(1, 25), infection=counts)
    assert periods(rows) == [(0, 1, 3), (1, 2, 0), (2, 3, 4), (3, 10, 30), (10, 17, 40), (17, 24, 20)]
    assert periods(rows | dict(infection=np.cumsum(counts)), cumulative=True) == periods(rows)[1:]


@pytest.mark.parametrize(
    "text",
    [
        "Start date,infection\n2020-03-08,4\n2020-03-15,9\n",
        "Week commencing,2020-03-08,2020-03-15\ninfection,4,9\n",
        "Week ended,14-Mar-20,21-Mar-20\ninfection,4,9\n",
        ",w/c 08/03/2020,w/c 15/03/2020\ninfection,4,9\n",
        "Cases by week starting\n\nSeries,2020-03-08,2020-03-15\ninfection,4,9\n",
        ",infection\n2020-03-14,4\n2020-03-21,9\n",
        "Year,MMWR week,date_updated,infection\n2020,11,2020-05-01,4\n2020,12,2020-05-02,9\n",
    ],
)
def test_weeks_are_not_moved(tmp_path, text):
    (path := tmp_path / "weeks.csv").write_text(text)
    assert periods(path, ignore_extra=True) == WEEKS


def test_weeks_of_pandas_are_not_moved():
    daily = pd.Series([4] + [0] * 12 + [9], pd.date_range("2020-03-08", periods=14), name="infection")
    with pytest.raises(ValueError, match=r"resample.*first_day='date'"):
        periods(daily.resample("7D").sum())
    assert periods(daily.resample("7D").sum(), aliases=dict(first_day="date")) == WEEKS
    assert periods(daily.resample("W-SAT").sum()) == WEEKS
    assert periods(daily.groupby(daily.index.date).sum()) == periods(daily)
    across = pd.DataFrame([[4, 9]], columns=pd.Index(daily.index[::7], name="week_starting"))
    assert periods(across, result="infection") == WEEKS


def test_periods_that_share_days_are_refused():
    firsts, lasts = ["2020-04-01", "2020-04-05"], ["2020-04-30", "2020-04-11"]
    rows = {"Start Date": firsts, "End Date": lasts, "Group": ["By Month", "By Week"], "infection": [40, 9]}
    with pytest.raises(ValueError, match=r"row 1.*some of the same days as row 2.*where={'Group': value}"):
        periods(rows, ignore_extra=True)


def test_months_on_an_axis_of_years():
    sim = ss.Sim(ss.SIR(), start=2020, dt=1 / 12, data=dict(month=["Jan-20", "Dec-20"], infection=[4, 9]))
    (found,) = sim.comparisons()
    np.testing.assert_allclose(
        [found.starts, found.observed.times], 2020 + np.array([[0, 335], [31, 366]]) / 366, 1e-12
    )


def test_weekly_reports_go_on_through_small_weeks_and_leave_out_partial_ones():
    counts, reports = np.zeros(63), [40, 50, 60, 70, 0, 2, 0, 1, 9]
    counts[3::7] = reports
    expected = [(4 + 7 * week, 11 + 7 * week, count) for week, count in enumerate(reports[1:])]
    assert periods(dict(day=range(1, 64), infection=counts)) == expected


@pytest.mark.parametrize("caption", ["Daily cases for the week ending 27 March 2020", "Cases in MMWR week 13"])
def test_a_heading_does_not_make_weeks_of_days(tmp_path, caption):
    text = "result,2020-03-25,2020-03-26,2020-03-27\ninfection,4,9,2\n"
    (path := tmp_path / "cases.csv").write_text(f"{caption}\n\n{text}")
    assert periods(path) == [(23, 24, 4), (24, 25, 9), (25, 26, 2)]
