"""Reading data as people save it, and lining it up with results."""

import numpy as np
import pandas as pd
import pytest
from reference import sir

import starsim_jax as ss
from starsim_jax.io.alignment import align

CLEAN = "date,I\n2020-03-12,1200.5\n2020-03-13,\n2020-03-14,7\n"


def aligned(data, **options):
    sim = ss.Sim(ss.SIR(), data=data, **{"stop": 60, **options})
    (first, *_) = align(sim.data.tables, sim.lowered.program)
    return first.observed, sim.model()


def read(tmp_path, text, **options):
    (path := tmp_path / "cases.csv").write_text(text, encoding="utf-8", newline="")
    observed = aligned(ss.SimData(path, **options), start="2020-03-01")[0]
    return observed.times.tolist(), observed.values.tolist()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Cases in March\n\n" + CLEAN + ",\n\nSource: the ministry\n",
        "Cases,\nRegion,North\n" + CLEAN,
        " Date ; i \n12.03.2020;1.200,5\n13.03.2020;NA\n14.03.2020;7\n",
        "date\tI\t\n3/14/20\t7\t\n3/12/20\t1,200.5\t\n",
        'date,I\n12 March 2020,"1,200.5"\n"Mar 14, 2020",7.0\n',
        "DATE|I\n2020/03/12 00:00:00|1 200.5\n20200314|7e0\n",
        ",date,I\n0,2020-03-12,1200.5\n1,2020-03-14,7\n",
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text) == ([11, 13], [1200.5, 7])


@pytest.mark.parametrize(
    "text, message, option, expected",
    [
        ("date,I\n03/04/2020,1\n", "row 2.*dayfirst", dict(dayfirst=True), ([33], [1])),
        ("date;I\n2020-03-02;1,200\n", "row 2.*1.2 or 1200.*decimal", dict(decimal="."), ([1], [1200])),
    ],
)
def test_what_is_ambiguous_names_the_option_that_settles_it(tmp_path, text, message, option, expected):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)
    assert read(tmp_path, text, **option) == expected


@pytest.mark.parametrize(
    "text, message",
    [
        (CLEAN + "2020-03-14,8\n", "row 5.*repeats"),
        (CLEAN + "2020-03-15,~5\n", "row 5.*'~5' is not a number"),
        (CLEAN + "2020-03-15,1,200\n", "row 5 has more cells"),
        (CLEAN + "March 2020,3\n", "row 5.*as a date"),
        ("date,I\n13/03/2020,1\n03/14/2020,2\n", "row 3.*as a date"),
        (CLEAN + ",3\n", "row 5.*needs a time"),
        ("when,I\n1,2\n", "no time column"),
        ("date,I,I\n2020-03-02,1,2\n", "two columns"),
        ("", "no table"),
    ],
)
def test_bad_files(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)


def test_data_frames():
    dates = pd.to_datetime(["2020-03-12", "2020-03-13", "2020-03-14"])
    values = pd.array([0.1 + 0.2, None, 7], dtype="Float64")
    for frame in (pd.DataFrame({"date": dates, "I": values}), pd.Series(values, dates, name="I")):
        observed = aligned(frame, start="2020-03-01")[0]
        assert (observed.times.tolist(), observed.values.tolist()) == ([11, 13], [0.1 + 0.2, 7])


@pytest.mark.parametrize(
    "text",
    ["1,2\n3,4\n", "age,0,20\n0,1,2\n20,3,4\n", "Contacts\n;20+;0-19\n20+;4,0;3,0\n0-19;2;1\n", "0-19,20+\n1,2\n3,4\n"],
)
def test_contact_matrices_from_files(tmp_path, text):
    (path := tmp_path / "matrix.csv").write_text(text)

    def final(matrix):
        sim = ss.Sim(ss.SIR(), networks=ss.contacts(matrix), stratify=dict(age={0: 6e3, 20: 4e3}), stop=3)
        return sim.model()["I"].by("age")

    np.testing.assert_allclose(final(path), final([[1, 2], [3, 4]]), rtol=1e-12)


@pytest.mark.parametrize(
    "times, starts",
    [
        ([7, 14, 21], [0, 7, 14]),
        ([10, 17, 31, 38], [3, 10, 24, 31]),
        ([3, 10, 12, 23], [0, 3, 10, 12]),
        ([30, 37, 39, 50], [30, 37, 39]),
        ([10.5, 13, 15.5], [8, 10.5, 13]),
    ],
    ids=["regular", "a gap", "irregular", "irregular and late", "between steps"],
)
def test_a_flow_is_summed_over_the_period_of_each_row(times, starts):
    observed, results = aligned({"t": times, "infection": np.ones(len(times))})
    periods = zip(starts, times[-len(starts) :], strict=True)
    expected = [-np.diff(sir(0.3, 0.1, [-1e-12, a, b])[0])[-1] for a, b in periods]
    np.testing.assert_allclose(observed.expected(results), expected, rtol=1e-4)


def test_an_empty_cell_is_not_added_to_the_next_row():
    observed, results = aligned({"day": [7, 14, 21], "infection": [1, None, 1]})
    np.testing.assert_allclose(
        observed.expected(results), results["infection"].resample("week").values[np.array([1, 3])]
    )


def test_a_row_of_another_series_does_not_break_a_flows_spacing():
    observed, results = aligned({"day": [7, 14, 20, 21], "infection": [1, 1, None, 1], "R": [None, None, 5, None]})
    np.testing.assert_allclose(observed.expected(results), results["infection"].resample("week")[1:4])


def test_weekly_values_in_daily_rows_need_their_period():
    data = {"day": range(1, 22), "infection": ([None] * 6 + [1]) * 3, "I": [1] * 21}
    with pytest.raises(ValueError, match="period=7"):
        aligned(data)
    observed, results = aligned(ss.SimData(data, period=dict(infection=ss.weeks(1))))
    np.testing.assert_allclose(observed.expected(results), results["infection"].resample("week")[1:4])


def test_aliases_for_the_time_and_a_dimension():
    columns = {"week ending": ["2020-03-08"], "band": ["<15"], "ill": [3]}
    data = ss.SimData(columns, aliases=dict(date="week ending", age="band", I="ill"))
    observed, results = aligned(data, start="2020-03-01", stratify=dict(age={0: 0.1, 5: 0.1, 15: 0.8}))
    np.testing.assert_allclose(observed.expected(results), 0.2 * results["I"][7])


def test_calendar_months_with_one_missing():
    dates = ["2020-01-31", "2020-02-29", "2020-04-30", "2020-05-31"]
    observed, results = aligned({"date": dates, "recovery": [1, 1, 1, 1]}, start="2019-12-31", stop="2020-06-01")
    totals = results["R"].values
    np.testing.assert_allclose(
        observed.expected(results), [totals[b] - totals[a] for a, b in [(0, 31), (31, 60), (91, 121), (121, 152)]]
    )


def test_states_between_steps_are_interpolated():
    observed, results = aligned({"time": [0.5, 20.25, 59.9], "I": [1, 1, 1]})
    np.testing.assert_allclose(observed.expected(results), sir(0.3, 0.1, [0, 0.5, 20.25, 59.9])[1][1:], rtol=1e-4)


def test_data_by_group_in_bands_of_their_own():
    data = {"t": [5, 5, 9, 9], "Age": ["0-14", "15+", "65+", "all"], "I": [1, 1, 1, 3]}
    observed, results = aligned(data, stratify=dict(age={0: 0.2, 15: 0.5, 65: 0.3}))
    shares = observed.expected(results) / results["I"].values[observed.times.astype(int)]
    assert sorted(zip(observed.times.tolist(), np.array(shares).round(9).tolist(), strict=True)) == [
        (5, 0.2),
        (5, 0.8),
        (9, 0.3),
        (9, 0.7),
    ]


def test_a_total_does_not_count_its_parts_twice(capsys):
    parts = {"day": [7, 14, 21], "0-14": [None, None, 9], "15-64": [3, 40, None], "65+": [1, 20, 15]}
    # Only the last total is mostly of people who are not given elsewhere. By chance, so is the first.
    data = ss.SimData(parts | {"Total": [9, 64, 90]}, result="infection")
    sir = ss.SIR(beta=ss.par(0.3, bounds=[0, 1]))
    sim = ss.Sim(sir, stratify=dict(age={0: 0.2, 15: 0.5, 65: 0.3}), data=data, verbose=1)
    (observed,) = sim.log_density(likelihood=ss.poisson()).observations.observed
    assert sorted(observed) == [1, 3, 9, 15, 20, 40, 90 - 9 - 15]
    assert sim.comparisons()[0].as_cells(observed).max() == 90
    assert "would count those twice (2 of them)" in capsys.readouterr().out


def test_data_as_they_were_read():
    data = ss.SimData(
        {"Week commencing": ["2020-03-02"], "0-4": ["<5"], "5+": ["1200"]}, result="cases", replace={"<5": None}
    )
    frame = data.to_df()
    assert frame["Week commencing"].tolist() == ["2020-03-02"] * 2 and frame.age.tolist() == ["0-4", "5+"]
    np.testing.assert_array_equal(frame.cases, [np.nan, 1200])


def test_a_sims_own_table_is_data_and_sets_the_stop():
    frame = ss.Sim(ss.SIR(), start="2020-01-01", stop=20).to_df()
    sim = ss.Sim(ss.SIR(), start="2020-01-01", data=frame).run()
    for each in align(sim.data.tables, sim.lowered.program):
        np.testing.assert_allclose(each.observed.expected(sim.results), each.observed.values, rtol=1e-12)
