"""The rarer spellings of dates and times, and columns that only look like the time."""

import numpy as np
import pandas as pd
import pytest

import starsim_jax as ss

DAYS = pd.date_range("2020-03-13", periods=4)
COUNTS = [3, 5, 4, 9]


def periods(table, start="2020-03-01", **options):
    (each,) = ss.Sim(ss.SIR(), start=start, data=ss.SimData(table, **options)).comparisons()
    return each.starts.tolist(), each.observed.times.tolist()


@pytest.mark.parametrize(
    "form",
    [
        *("%a %b %d %H:%M:%S %Y", "%a %b %d %H:%M:%S UTC %Y", "%H:%M %b %d %Y", "%Y-%m-%d %H:%M UTC+1", "%Y-%m-%dT%H"),
        *("%m/%d/%Y %I %p", "%B %d, %Y at %I:%M %p", "%d/%m/%Y %Hh%M", "%Y%m%dT%H%M%SZ", "%Y-%m-%d %H:%M:%S,000 ET"),
    ],
)
def test_a_time_stamp_keeps_its_hour(form):
    stamps = DAYS + pd.Timedelta("15h")
    data = ss.SimData(dict(date=list(stamps.strftime(form)), infection=COUNTS))
    assert data.times.values.tolist() == list(stamps)


@pytest.mark.parametrize(
    "dates",
    [DAYS.strftime("%G-W%V-%u"), DAYS.strftime("%d %b '%y"), DAYS.values.astype("datetime64[D]"), DAYS.to_period("D")],
)
def test_days_count_by_their_spacing(dates):
    assert periods(dict(date=dates[::2], infection=[3, 5])) == ([10, 12], [12, 14])


@pytest.mark.parametrize("months", [np.array(["2020-06", "2020-07"], "datetime64[M]"), ["Juni 2020", "Juli 2020"]])
def test_a_month_is_not_its_first_day(months):
    assert periods(dict(date=months, infection=[3, 5])) == ([91, 121], [121, 152])


@pytest.mark.parametrize(
    "years", [np.array(["2020", "2021"], "datetime64[Y]"), pd.period_range("2020", "2021", freq="Y")]
)
def test_years_are_those_of_a_sim_in_years(years):
    assert periods(dict(year=years, infection=[3, 5]), start=2020) == ([2020, 2021], [2021, 2022])


def test_single_precision_does_not_move_a_time():
    assert periods(dict(year=np.array([2020.1, 2020.2], "float32"), I=[3, 5]), start=2020)[1] == [2020.1, 2020.2]


@pytest.mark.parametrize(
    "other",
    [
        {"Update date": DAYS[[0, 0, 1, 1]]},
        {"Note date": ["", "2020-03-01", "", "2020-04-01"]},
        {"Cases to date": [3, 8, 12, 21]},
        {"as of": ["first", "first", "final", "final"]},
        {"as of": ["2020-04-01", "", "2020-04-01", "2020-04-02"]},
    ],
)
def test_days_are_the_time_beside_dates_that_are_not_the_rows(other):
    assert periods(dict(Day=[1, 2, 3, 4], infection=COUNTS) | other, ignore_extra=True)[1] == [1, 2, 3, 4]


def test_a_sim_without_dates_takes_the_days_that_keep_step_with_them():
    table = {"Day": [1, 2, 3, 4], "Report date": DAYS, "infection": COUNTS}
    assert periods(table, start=0)[1] == [1, 2, 3, 4] and periods(table)[1] == [12, 13, 14, 15]
    with pytest.raises(ValueError, match="Give the sim a date"):
        periods(table | {"Day": [1, 2, 3, 5]}, start=0)


def test_years_are_the_time_beside_the_stamps_of_their_export():
    table = dict(year=[2020, 2021], timestamp=["2024-01-01 10:00", "2024-01-01 10:01"], infection=[3, 5])
    assert periods(table, start=2020, ignore_extra=True) == ([2020, 2021], [2021, 2022])
