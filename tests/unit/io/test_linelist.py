"""Line lists, against pandas' own counts."""

import zipfile

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import sir

import starsim_jax as ss

ORIGIN = pd.Timestamp("2020-12-20")
PLACES = ["Bo", "Kono", "Kenema"]


def dates(*days):
    return [None if day is None else ORIGIN + pd.Timedelta(days=day) for day in days]


def cases(source, **options):
    return ss.linelist(source, result="infection", **options)


def sim_of(data, stratify=None, start="2020-12-01", **options):
    return ss.Sim(ss.SIR(), total_pop=1e5, start=start, stratify=stratify, data=data, verbose=0, **options)


def totals(sim):
    """What a fit is given, by group."""
    (aligned,) = sim.comparisons()
    sums = np.bincount(aligned.observed.group, aligned.observed.values)
    return {label.partition(" ")[2]: total for label, total in zip(aligned.labels, sums.tolist(), strict=True)}


ROW = st.tuples(st.floats(0, 70), st.integers(0, 20), st.sampled_from(PLACES), st.floats(0, 100))
FREQUENCIES = {"day": "D", "week": "W-SUN", "mmwr_week": "W-SAT", "month": "M", "quarter": "Q", "year": "Y"}


@settings(max_examples=20, deadline=None)
@given(st.lists(ROW, min_size=1, max_size=19), st.sampled_from(list(FREQUENCIES)), st.integers(0, 95))
def test_counts_and_delays_are_those_of_pandas(rows, every, known_on):
    frame = pd.DataFrame(rows, columns=["onset", "delay", "district", "age"])
    frame["onset"] = ORIGIN + pd.to_timedelta((frame.onset * 86400).round(), "s")
    frame["report"] = frame.onset + pd.to_timedelta(frame.delay, "D")
    (as_of,) = dates(known_on)
    options = dict(date="onset", reported="report", by=["district", "age"], ages=[0, 15, 65], start=ORIGIN)
    data = ss.linelist(frame, every=every, as_of=as_of, **options)

    known = frame[frame.report.dt.normalize() <= as_of].assign(date=lambda x: x.onset.dt.normalize())
    known = known.assign(age=pd.cut(known.age, [0, 15, 65, 200], right=False, labels=["0-14", "15-64", "65+"]))
    days = pd.Series(pd.date_range(ORIGIN, as_of))
    periods = days.groupby(days.dt.to_period(FREQUENCIES[every])).agg(["min", "max"])
    expected = [
        (
            first,
            last,
            place,
            age,
            (known.date.between(first, last) & (known.district == place) & (known.age == age)).sum(),
        )
        for first, last in periods.itertuples(index=False)
        for place in sorted(set(known.district))
        for age in known.age.cat.categories
    ]
    found = data.to_df()
    found = found[["date", *found.columns]] if "date" in found else found
    assert list(found.itertuples(index=False, name=None)) == expected

    delays = known.groupby(["date", "district", "age", "delay"], observed=True).size()
    assert data.delays.set_index(["date", "district", "age", "delay"])["count"].to_dict() == delays.to_dict()
    assert (data.delays.max_delay == (as_of - data.delays.date).dt.days).all()


@pytest.mark.parametrize("unit", ["day", "week"])
@pytest.mark.parametrize("is_dated", [True, False])
def test_a_part_of_a_period_is_compared_over_its_own_days(is_dated, unit):
    days = [2, 3, 3, 8.5 if not is_dated else 9, 18]
    data = cases({"day": dates(*days) if is_dated else days}, every=ss.weeks(1))
    sim = sim_of(data, start=ORIGIN if is_dated else 0, unit=unit, dt=ss.days(1))
    (aligned,), scale = sim.comparisons(), 7 if unit == "week" else 1
    np.testing.assert_allclose(aligned.starts * scale, [1, 8, 15])
    np.testing.assert_allclose(aligned.observed.times * scale, [8, 15, 18])
    assert aligned.observed.values.tolist() == [3, 1, 1]


def test_places_are_found_by_their_labels_and_those_without_cases_are_zero():
    source = dict(onset=dates(0, 0, 3, 3, None), district=["Bo", "KONO", "bo", "Unknown", "Bo"])
    sim = sim_of(cases(source, by="district"), dict(risk=["low", "high"], place=PLACES)).init()
    assert totals(sim) == {"Bo": 2, "Kono": 1, "Kenema": 0}
    assert len(sim.data.to_df()) == 4 * 3
    for note in ("1 case of the data with no 'onset' (row 5): left out", "with no 'district' (row 4): left out"):
        assert note in repr(sim.data)
        assert any(note in each for each in sim.notes)
    # Another sim counts the same cases in its own groups.
    assert totals(sim_of(sim.data, dict(place=["Kono", "Bo", "unknown"]))) == {"Kono": 1, "Bo": 2, "unknown": 1}


REGIONS = dict(
    onset=dates(0, 1, 2, 3),
    district=["Bo", "Bo", "Kono", "Kono"],
    province=["South", "South", "East", "East"],
    status=["confirmed", "suspected", "suspected", "suspected"],
)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (dict(where=dict(district="Bo")), {"Bo": 2}),
        (dict(where=dict(province="East")), {"Kono": 2}),
        (dict(drop=["Bo"]), {"Kono": 2, "Kenema": 0}),
        (dict(drop=dict(district="Kenema")), {"Bo": 2, "Kono": 2}),
        (dict(where=dict(status="confirmed")), {"Bo": 1, "Kono": 0, "Kenema": 0}),
    ],
)
def test_groups_that_were_left_out_are_not_zero(options, expected):
    assert totals(sim_of(cases(REGIONS, by="district", **options), dict(place=PLACES))) == expected


@pytest.mark.parametrize(
    ("ages", "levels", "options", "expected"),
    [
        ([0.25, 0.5, 14.99, 15, 101, None], [0, 0.5, 15, 65], {}, {"0": 1, "0.5-14": 2, "15-64": 1, "65+": 1}),
        ([0, 3, 70], [0, 0.5, 1, 65], {}, {"[0,1)": 1, "1-64": 1, "65+": 1}),
        (["6 months", "<5", "5-9", "10-14", "80+"], [0, 5, 15, 65], {}, {"0-4": 2, "5-14": 2, "15-64": 0, "65+": 1}),
        (["0-15", "15-65", "15-65", "65+"], [0, 5, 15, 40, 65], {}, {"0-14": 1, "15-64": 2, "65+": 1}),
        (["15-64", "over 64"], [0, 15, 65], {}, {"0-14": 0, "15-64": 1, "65+": 1}),
        ([3, 20, 50, 70], [0, 15, 40, 65], dict(ages=[0, 40]), {"0-39": 2, "40+": 2}),
        ([3, 999, 70], [0, 15, 65], dict(replace={999: None}), {"0-14": 1, "15-64": 0, "65+": 1}),
        ([3, 999, 70], [0, 15, 65], dict(drop=dict(patient_age=999)), {"0-14": 1, "15-64": 0, "65+": 1}),
        (["child", "Adult", "adult"], ["child", "adult"], {}, {"child": 1, "adult": 2}),
    ],
)
def test_ages_go_into_the_sims_groups(ages, levels, options, expected):
    data = cases(dict(onset=dates(*range(len(ages))), patient_age=ages), by="patient_age", **options)
    assert totals(sim_of(data, dict(age=levels))) == expected


def test_sexes_match_in_the_usual_spellings():
    data = cases(dict(onset=dates(0, 1, 2, 3), gender=["F", "female", "M", "Woman"]), by="gender")
    assert totals(sim_of(data, dict(sex=["m", "f"]))) == {"m": 1, "f": 3}
    assert data.to_df().groupby("gender").infection.sum().to_dict() == {"female": 3, "male": 1}


def test_only_what_was_known_is_counted():
    source = dict(onset=dates(2, 3, 4, 5, 0, 9), report=dates(4, None, 4, 6, 8, 9), district=[*"AAAABC"])
    then = ss.linelist(source, reported="report", by="district", as_of="2020-12-26")
    assert then.to_df().cases.tolist() == [1, 0, 1, 1, 0]
    assert then.delays[["delay", "max_delay", "count"]].to_numpy().tolist() == [[2, 4, 1], [0, 2, 1], [1, 1, 1]]
    assert "with no 'report' (row 2): left out" in then.notes[0]
    assert "after 2020-12-24 are incomplete" in then.notes[1]
    now = ss.linelist(source, reported="report")
    assert (now.to_df().cases.sum(), now.delays["count"].sum()) == (6, 5)


def test_a_report_before_its_event_is_refused_once_it_has_come():
    source = dict(onset=[1, 2, 5, 9], report=[2, 2, 4, 6])
    with pytest.raises(ValueError, match=r"row 3.*day 4 is before its 'onset', day 5, as in 1 more row\. Correct"):
        ss.linelist(source, date="onset", reported="report")
    with pytest.raises(ValueError, match=r"row 3.*day 5\. Correct"):
        ss.linelist(source, date="onset", reported="report", as_of=4)
    assert ss.linelist(source, date="onset", reported="report", as_of=3).to_df().cases.sum() == 2


def growing_list():
    """Cases that grow by a tenth a day, of which 95% are reported within 13 days and 90% within 10."""
    rng, days = np.random.default_rng(1), np.arange(1, 51)
    onset = np.repeat(days, rng.poisson(20 * np.exp(0.1 * days)))
    return dict(onset=onset, report=onset + rng.geometric(0.2, len(onset)) - 1)


def fitted(sim):
    return sim.log_density(pars=dict(beta=[0, 1]), likelihood=ss.poisson()).comparisons[0].aligned


def test_counts_that_are_still_being_reported_are_not_fitted():
    source = growing_list()
    sim = sim_of(cases(source, date="onset", reported="report", as_of=50), start=0)
    aligned = fitted(sim)
    assert sim.comparisons()[0].observed.values.sum() == (source["report"] <= 50).sum()
    # The delays that were seen by then would give 9 days.
    assert abs(50 - aligned.observed.times[-1] - 13) <= 1
    final = np.bincount(source["onset"])[aligned.observed.times.astype(int)]
    assert (aligned.observed.values[-5:] / final[-5:] > 0.92).all()
    assert sim.data.to_df().infection.sum() == (source["report"] <= 50).sum()
    assert sim.lowered.program.timeline.stop == 50


@pytest.mark.parametrize(("stop", "is_kept"), [(50, True), (60, False)])
def test_a_stop_keeps_incomplete_counts_unless_it_is_after_as_of(stop, is_kept):
    aligned = fitted(sim_of(cases(growing_list(), date="onset", reported="report", as_of=50, stop=stop), start=0))
    assert (aligned.observed.times[-1] == 50) == is_kept


def test_synthetic_data_end_with_the_counts_that_are_fitted():
    sim = sim_of(cases(growing_list(), date="onset", reported="report", as_of=50), start=0)
    assert sim.to_synthetic_data(likelihood=ss.poisson())["t"].max() == fitted(sim).observed.times[-1] < 50


def test_a_list_with_no_complete_period_is_refused():
    with pytest.raises(ValueError, match=r"All the counts .* are incomplete.*stop="):
        fitted(sim_of(cases(growing_list(), date="onset", reported="report", as_of=50, every=60), start=0))


def test_many_cases_with_no_group_are_refused():
    source = dict(onset=dates(*range(20)), district=["Bo", "Kono", None, "unknown"] * 5)
    with pytest.raises(ValueError, match=r"row 3.*50% of the cases.*drop=\{'district': \[None, 'unknown'\]\}"):
        totals(sim_of(cases(source, by="district"), dict(place=PLACES)))
    data = cases(source, by="district", drop={"district": [None, "unknown"]})
    assert totals(sim_of(data, dict(place=PLACES))) == {"Bo": 5, "Kono": 5, "Kenema": 0}


@pytest.mark.parametrize("options", [dict(drop="Yolanda"), dict(drop=["Yolanda"]), dict(replace={"Yolanda": None})])
def test_no_option_puts_a_name_into_a_saved_file(tmp_path, options):
    source = dict(onset=dates(1, 2, 3), district=["Bo", "Bo", "Kono"], name=["Zebedee", "Yolanda", "Xerxes"])
    sim = sim_of(cases(source, by="district", **options), dict(place=PLACES))
    ss.save(saved := tmp_path / "sim.zip", sim)
    with zipfile.ZipFile(saved) as archive:
        assert b"Yolanda" not in b"".join(map(archive.read, archive.namelist())).replace(b"\0", b"")
    assert totals(ss.load(saved)) == {"Bo": 1 + ("replace" in options), "Kono": 1, "Kenema": 0}


def test_rising_counts_are_not_running_totals_and_go_beside_other_tables():
    counts = np.arange(1, 61)
    data = cases(dict(cumulative_date=np.repeat(dates(*range(60)), counts)))
    onsets, prevalence = sim_of([data, dict(date=dates(5, 9), I=[3, 4])]).comparisons()
    assert onsets.observed.values.tolist() == counts.tolist()
    assert prevalence.observed.values.tolist() == [3, 4]


TWO = dict(onset=dates(0, 1))
MANY = [f"2014-05-{day:02}" for day in range(1, 31)]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (TWO | dict(sample=dates(2, 3)), {}, "dates under 'onset' and 'sample'.*date='onset'"),
        (TWO | dict(age=[3, -1]), dict(by="age"), "row 2, column 'age': '-1' is not an age.*replace="),
        (TWO | dict(age=[999, 1]), dict(by="age"), "row 1, column 'age': '999' is not an age"),
        (TWO | dict(age=["10-19", "20-29"]), dict(by="age", ages=[0, 15]), "row 1.*either side of 15"),
        (TWO | dict(age=[3, 30]), dict(by="age", ages=[15, 65]), "row 1.*below the youngest"),
        (TWO | dict(age=[3, 30], age_unit=["years", "months"]), dict(by="age"), "row 2.*in 'months'"),
        (TWO | dict(age_months=[3, 30]), dict(by="age_months"), "not to be in years"),
        (TWO | dict(age_group=[1, 2]), dict(by="age_group"), "codes of groups"),
        (TWO | dict(age=[3, 4]), dict(by="age", where=dict(age=3)), "only a part of the group '0-14'"),
        (TWO | dict(age=[3, 4]), dict(by="age", ages=[0, 14]), "do not fit the sim's groups"),
        (TWO | dict(district=["Bo", "Konno"]), dict(by="district"), "row 2.*Did you mean 'Kono'"),
        (TWO | dict(died=["yes", "no"]), dict(by="died"), "not clearly one of the sim's dimensions"),
        (TWO | dict(age=[None, None]), dict(by="age"), "gives no case a group"),
        (dict(day=[30, 1], month=[5, 6]), {}, "row 1.*day of the month"),
        (dict(date=[18, 20], of=["May", "May"]), {}, "no dates of cases"),
        (TWO | dict(cases=[1, 12]), {}, "row 2.*several cases"),
        (TWO, dict(ages=[0, 15]), "by= has no ages"),
        (TWO, dict(as_of="2020-12-20"), "row 2.*after as_of=.*reported="),
        (TWO, dict(every="epiweek"), "mmwr_week"),
        (TWO, dict(every=ss.months(1)), "whole number of days"),
        (TWO, dict(start=3), "start= must be a date"),
        (TWO, dict(start="2020-11-01"), "Start it on 2020-10-31 or earlier"),
        (TWO, dict(repeated="sum"), "every row is a case"),
        (TWO, dict(result="I"), "I is not a flow"),
        (dict(onset=[41777, 41778]), dict(date="onset"), "spreadsheet's number"),
        (dict(week=[3, 4]), dict(date="week"), "not to be a number of days"),
        (dict(onset=["2014-05-18", "1014-05-19", "2014-05-20"]), {}, "row 2.*1014-05-19 is .* before.*start="),
        (dict(onset=[*MANY, "2015-05-20"]), {}, "row 31.*355 days after.*stop="),
    ],
)
def test_what_is_unclear_is_refused(source, options, message):
    stratify = dict(age=[0, 15, 65], place=PLACES, vaccinated=["yes", "no"])
    with pytest.raises(ValueError, match=message):
        sim_of(ss.linelist(source, **{"result": "infection"} | options), stratify).comparisons()


def test_the_first_case_is_not_taken_for_a_header(tmp_path):
    (path := tmp_path / "cases.csv").write_text("2014-05-18,Bo\n2014-05-20,Bo\n2014-05-20,Kono\n")
    with pytest.raises(ValueError, match=r"row 1, has the date '2014-05-18'.*header="):
        ss.linelist(path)
    assert ss.linelist(path, header=["onset", "district"]).to_df().cases.tolist() == [1, 0, 2]


def test_a_grid_that_is_too_large_is_refused_by_its_rows():
    source = dict(onset=["1950-01-01", *MANY[:9]] * 100, household=range(1000))
    with pytest.raises(MemoryError, match=r"1950-01-01 in row 1 to 2014-05-09 in row 10.*every="):
        ss.linelist(source, by="household").to_df()


@pytest.mark.parametrize("form", ["frame", "file", "table"])
def test_only_the_columns_that_are_used_are_saved_and_shown(tmp_path, form):
    frame = pd.DataFrame(REGIONS | dict(name=["Zebedee", "Yolanda", "Xerxes", "Wilhelmina"], report=dates(1, 2, 3, 9)))
    (path := tmp_path / "cases.csv").write_text(f"Patients of Quackenbush\n\n{frame.to_csv(index=False)}")
    options = dict(where=dict(province="East"), drop=dict(name="Yolanda"))
    source, options = {"frame": (frame, options), "file": (path, options), "table": (ss.table(path, **options), {})}[
        form
    ]
    data = cases(source, reported="report", by="district", **options)
    sim = sim_of(data, dict(place=PLACES))
    ss.save(saved := tmp_path / "sim.zip", sim)
    with zipfile.ZipFile(saved) as archive:
        held = b"".join(map(archive.read, archive.namelist())).replace(b"\0", b"").decode("latin1")
    assert "Kono" in held
    for text in (held, repr(data), data._repr_html_(), repr(sim.data), sim.data._repr_html_()):
        assert not [word for word in (*frame.name, "Quackenbush", "suspected", "East") if word in text]
    loaded = ss.load(saved)
    assert totals(loaded) == {"Kono": 2}
    pd.testing.assert_frame_equal(loaded.data.tables[0].delays, sim.data.tables[0].delays)


def test_ebola_in_sierra_leone(shared_data):
    path = shared_data / "ebola_line_list.csv"
    columns = dict(date="date_of_onset", reported="date_of_sample")
    then, later = ss.linelist(path, as_of="2014-10-15", **columns), ss.linelist(path, stop="2014-10-15", **columns)
    assert (then.to_df().cases[-7:].sum(), later.to_df().cases[-7:].sum()) == (75, 440)
    expected = pd.read_csv(path).district.value_counts().to_dict()
    data = cases(path, date="date_of_onset", by="district", every="week")
    assert totals(sim_of(data, dict(place=list(expected)), start="2014-05-04")) == expected
    assert sum(expected.values()) == 11_903


def test_a_mistyped_where_lists_groups_but_not_people():
    source = dict(onset=dates(1, 2, 3, 4), district=["Bo", "Kono"] * 2, name=["Zebedee", "Yolanda", "Xerxes", "Wanda"])
    with pytest.raises(ValueError, match=r"column 'name' of the data: 'Yolande'\.$"):
        cases(source, where=dict(name="Yolande"))
    with pytest.raises(ValueError, match="Choose from: Bo, Kono"):
        cases(source, where=dict(district="Kona"))


def with_gaps():
    """The cases of an SIR with beta 0.3 in two places. A tenth lose their date, and a fifth of the rest their place."""
    rng = np.random.default_rng(0)
    days = np.repeat(np.arange(1, 41), rng.poisson(-np.diff(sir(0.3, 0.1, np.arange(41))[0])))
    return dict(
        day=np.where(rng.random(len(days)) < 0.1, np.nan, days),
        place=rng.choice(["Bo", "Kono", "unknown"], len(days), p=[0.4, 0.4, 0.2]),
    )


def test_cases_with_no_date_or_group_do_not_bias_the_comparison():
    data = cases(with_gaps(), date="day", by="place")
    sim = ss.Sim(ss.SIR(beta=0.3), stratify=dict(place=dict(Bo=5e3, Kono=5e3)), data=data, verbose=0).run()
    observed = sim.comparisons()[0].observed
    total = observed.values.sum()
    assert abs(observed.expected(sim.results).sum() - total) < 3 * total**0.5
    assert total < 0.75 * sim.results["infection"].values.sum()
    assert any("% of the model's infection" in note for note in sim.notes)
    with pytest.raises(ValueError, match="no date or no group, so it is not exact"):
        ss.fit.ParticleFilter(sim.new(solver="binomial"), ss.exact)


@pytest.mark.parametrize(
    ("title", "options", "share"),
    [
        ("DateOfDeath", {}, 1),
        ("date_hospitalisation", {}, 1),
        ("admitted", {}, 1),
        ("date_test_administered", {}, 0.2),
        ("date_of_onset", {}, 0.2),
        ("fecha", dict(drop=dict(fecha=[None])), 1),
        ("fecha", dict(replace=dict(fecha="date")), 0.2),
        ("hospital_onset", dict(replace=dict(hospital_onset="date")), 0.2),
    ],
)
def test_a_case_with_no_date_of_death_is_no_missing_death(title, options, share):
    source = {title: dates(*range(5), *[None] * 20), "district": ["Bo"] * 25}
    observed = sim_of(cases(source, **options)).comparisons()[0].observed
    assert observed.values.sum() == 5 and (1 if observed.shares is None else observed.shares) == pytest.approx(share)
    if options:
        with pytest.raises(ValueError, match="no date, as for 20 of the 25 cases"):
            cases(source)


def test_one_blank_under_a_title_of_both_kinds_is_refused():
    with pytest.raises(ValueError, match=r"no date, as for 1 of the 6 cases\. If they had no such event"):
        cases(dict(death_report_date=dates(*range(5), None), district=["Bo"] * 6))


def test_daily_counts_are_plotted_beside_their_share_of_the_flow():
    source = with_gaps()
    sim = ss.Sim(ss.SIR(beta=0.3), data=cases(source, date="day", start=1), stop=40, verbose=0).run()
    (line,) = (x for x in sim.plot("infection").axes[0].lines if x.get_label() == "model")
    expected = np.isfinite(source["day"]).mean() * sim.results["infection"].values[1:]
    np.testing.assert_allclose(line.get_ydata(), expected, rtol=1e-5)


@pytest.mark.slow
def test_the_filter_allows_for_cases_with_no_date():
    source = with_gaps()
    sim = ss.Sim(ss.SIR(beta=0.3), data=cases(source, date="day", every=40, start=1), solver="binomial", verbose=0)
    dated = np.isfinite(source["day"])
    seen = []

    def logpdf(observed, expected):
        jax.debug.callback(seen.append, expected)
        return 0 * expected

    ss.fit.ParticleFilter(sim, ss.likelihood(logpdf), particles=8)()
    # Each particle has a whole number of infections.
    infections = np.ravel(seen[-1]) / dated.mean()
    assert infections.max() > 0 and infections == pytest.approx(infections.round())
