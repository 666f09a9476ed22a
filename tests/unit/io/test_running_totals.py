"""Running totals: by title, by option, and untitled."""

import numpy as np
import pytest
from observations import aligned, periods
from reference import sir

import starsim_jax as ss
from starsim_jax.io.running_totals import says_cumulative, surprising_falls

TOTALS = dict(day=[10, 11, 13, 14], infection=[200, 203, 203, 210])
COUNTS = [(10, 11, 3), (11, 13, 0), (13, 14, 7)]


@pytest.mark.parametrize("cumulative", [True, "infection", ["INFECTION"]])
def test_the_counts_lie_between_the_totals(cumulative):
    assert periods(TOTALS, cumulative=cumulative) == COUNTS


def test_titles_that_say_so():
    for title in ("Cumulative cases", "cumCasesBySpecimenDate", "ncumul_conf", "Casos acumulados", "Cases to date"):
        data = {"day": TOTALS["day"], title: TOTALS["infection"]}
        assert periods(data, aliases=dict(infection=title)) == COUNTS
        assert len(periods(data, aliases=dict(infection=title), cumulative=False)) == 4
    assert not any(map(says_cumulative, ["Cumbria", "Non-cumulative cases", "Documented", "Total"]))
    assert periods(dict(day=TOTALS["day"], cum_infection=TOTALS["infection"])) == COUNTS
    wide = {"day": [1, 2], "Cumulative cases 0-14": [1, 3], "Cumulative cases 15+": [5, 9]}
    assert periods(wide, "age", result="infection") == [(1, 2, 2), (1, 2, 4)]
    assert periods(wide, result="infection", ages=[0]) == [(1, 2, 6)]


def test_each_group_has_its_own_first_total_and_gaps():
    rows = dict(
        day=[1, 2, 2, 3, 3, 4, 4], place=["North", *["North", "South"] * 3], infection=[1, 4, 50, None, 52, 9, 52]
    )
    assert periods(rows, "place", cumulative=True) == [(1, 2, 3), (2, 4, 5), (2, 3, 2), (3, 4, 0)]
    assert periods(rows, "place", cumulative=True, start=4) == [(2, 4, 5), (3, 4, 0)]


def test_a_fall_is_named_and_settled(tmp_path):
    (path := tmp_path / "us.csv").write_text("day,cumulative infection\n1,10\n2,14\n3,20\n4,12\n5,19\n6,25\n")
    with pytest.raises(ValueError, match=r"us.csv, row 5, column 'cumulative infection'.*from 20 to 12.*corrections="):
        periods(path)
    assert periods(path, corrections="earlier") == [(1, 2, 2), (2, 3, 0), (3, 4, 0), (4, 5, 7), (5, 6, 6)]
    assert periods(path, corrections="later") == [(1, 2, 4), (2, 3, 6), (3, 6, 5)]
    assert periods(path, corrections="missing") == [(1, 2, 4), (2, 3, 6), (4, 5, 7), (5, 6, 6)]
    assert periods(path, stop=3) == [(1, 2, 4), (2, 3, 6)]


@pytest.mark.parametrize(
    "data, options, message",
    [
        (dict(day=[1, 2], infection=["<5", 9]), dict(cumulative=True), "row 1.*suppressed running total"),
        (dict(day=[1, 2], I=[5, 9]), dict(cumulative=True), "state that people leave"),
        ({"day": [1, 2], "Cumulative": [5, 9]}, dict(aliases=dict(I="Cumulative")), "state that people leave"),
        (dict(day=[1], infection=[9]), dict(cumulative=True), "no other to take from it"),
        (TOTALS, dict(cumulative=["deaths"]), "Unknown series.*deaths"),
        (TOTALS, dict(cumulative=True, period=7), "period= does not apply"),
        (TOTALS, dict(corrections="earlier"), "corrections= is for running totals"),
        (TOTALS, dict(cumulative=True, corrections="sooner"), "Choose from: earlier"),
    ],
)
def test_what_cannot_be_a_running_total_is_refused(data, options, message):
    with pytest.raises(ValueError, match=message):
        periods(data, **options)


def test_a_state_that_nobody_leaves_is_compared_with_the_totals_themselves():
    assert aligned({"day": [1, 2], "Cumulative R": [5, 9]}).observed.values.tolist() == [5, 9]


def test_a_heading_that_says_cumulative_raises_a_question(tmp_path):
    (path := tmp_path / "cases.csv").write_text("Cumulative cases by day\n\nday,infection\n1,5\n2,9\n3,20\n")
    with pytest.raises(ValueError, match=r"under a heading.*cumulative={'infection': True}"):
        periods(path)


def epidemics():
    """Mean daily counts: steady, a wave from its start and from its middle, and waves on a high plateau."""
    t = np.arange(200)
    wave = -np.diff(sir(0.25, 0.1, np.arange(121))[0])
    return [np.full(20, 20.0), np.full(60, 0.7), wave, wave[20:70], wave * 1e3, 4e4 * (1.3 + np.sin(t / 25))]


def test_untitled_running_totals_are_noticed():
    rng = np.random.default_rng(0)
    for means in epidemics():
        for size in (5, 1e9):
            runs = [rng.negative_binomial(size, size / (size + means)).cumsum().astype(float) for _ in range(20)]
            # The shortest and the sparsest are too little to be sure of.
            least = 16 if means.sum() < 500 else 20
            assert sum(surprising_falls([run]) is not None for run in runs) >= least, (means[:3], size)
    with pytest.raises(ValueError, match=r"'infection'.*keeps rising, with 0 falls.*or False"):
        periods(dict(day=np.arange(1, 41), infection=rng.poisson(20, 40).cumsum()))
    corrected = rng.poisson(500, 150).cumsum() - 2000 * (np.arange(150) > 70)
    assert surprising_falls([corrected.astype(float)])[0] == 1


def test_counts_and_clean_growth_are_not_taken_for_running_totals():
    rng, t = np.random.default_rng(0), np.arange(40)
    growing = [first * np.exp(rate * t[:n]) for first in (1, 30, 1e3) for rate in (0.04, 0.1, 0.3) for n in (20, 40)]
    to_the_peak = -np.diff(sir(0.3, 0.1, np.arange(25))[0])
    for means in (np.full(40, 7.0), np.zeros(40), to_the_peak, *growing):
        assert surprising_falls([means]) is None and surprising_falls([means.round()]) is None, means[:3]
    runs = [rng.poisson(means).astype(float) for means in (*epidemics(), to_the_peak, *growing) for _ in range(20)]
    assert sum(surprising_falls([run]) is not None for run in runs) <= 1
    assert surprising_falls(rng.poisson(3, (2000, 30)).astype(float)) is None


@pytest.mark.slow
def test_a_fit_to_running_totals_finds_the_rate(capsys):
    ever = 1e4 - sir(0.3, 0.1, np.arange(41))[0]
    data = {"day": np.arange(15, 41), "Cumulative cases": ever[15:]}
    sim = ss.Sim(ss.SIR(beta=ss.par(0.5, bounds=[0, 2])), data=ss.SimData(data, dict(infection=1)), verbose=1)
    assert sim.fit().pars["beta"] == pytest.approx(0.3, rel=1e-3)
    assert (
        "data: infection: 'Cumulative cases' in the data; 15 to 40; daily; everyone; total" in capsys.readouterr().out
    )


def test_saying_it_of_one_column_leaves_the_others_to_be_judged():
    totals = np.random.default_rng(0).poisson(20, (2, 40)).cumsum(1)
    rows = dict(day=np.arange(1, 41), infection=totals[0], recovery=totals[1])
    with pytest.raises(ValueError, match=r"'recovery'.*cumulative={'recovery': True}"):
        periods(rows, cumulative=[1])
    assert len(periods(rows, cumulative=dict(infection=True, recovery=False))) == 39
    with pytest.raises(ValueError, match="could be a running total"):
        periods(rows, start=30)


def test_what_is_said_of_the_whole_table_raises_a_question(tmp_path):
    (path := tmp_path / "wide.csv").write_text("Cumulative cases,2020-03-02,2020-03-03\nNorth,5,9\n")
    rows = dict(day=[1, 2], metric=["cumCases"] * 2, infection=[5, 9])
    for source, options in (
        (path, dict(result="infection", ignore_extra=True)),
        (rows, dict(where=dict(metric="cumCases"))),
    ):
        with pytest.raises(ValueError, match="could be a running total"):
            periods(source, **options)


def test_a_group_that_joins_or_leaves_a_sum_adds_no_count():
    totals = dict(a=[10, 20, 30, 40, 50, 60], b=[None, 2, 3, 4, 5, 6], c=[None, None, None, 900, 905, None])
    rows = [(day, name, n) for name, each in totals.items() for day, n in enumerate(each, 1) if n]
    table = dict(zip(["day", "state", "infection"], map(list, zip(*rows, strict=True)), strict=True))
    assert periods(table, drop="state", repeated="sum", cumulative=True) == [(1, 2, 12), (2, 3, 11), (4, 5, 16)]


def summed(first_total, days=30):
    """A place joins on every day, and each then has 3 cases a day."""
    rows = [(day, f"p{k}", first_total + 3 * (day - k)) for k in range(1, days) for day in range(k, days)]
    table = dict(zip(["day", "county", "infection"], map(list, zip(*rows, strict=True)), strict=True))
    return periods(table, drop="county", repeated="sum", cumulative=True)


def test_first_cases_on_every_day_are_counted_and_backlogs_are_not():
    assert summed(1) == [(day, day + 1, 3 * day + 1) for day in range(1, 29)]
    with pytest.raises(ValueError, match="holds no values"):
        summed(1000)


def test_rounded_counts_of_an_endemic_model_are_counts():
    infectious = (2e3 / 3) / (1 + 132 * np.exp(-0.2 * np.arange(200)))
    counts = (0.3 * infectious * (1 - infectious / 1e3)).round()
    assert [count for *_, count in periods(dict(day=np.arange(1, 201), infection=counts))] == counts.tolist()
    corrected = np.random.default_rng(0).poisson(20 * (np.arange(200) < 40)).cumsum() - np.arange(200) // 50
    assert surprising_falls([corrected.astype(float)])[0] == 3


def is_refused(values):
    try:
        periods(dict(day=np.arange(len(values)) + 1, infection=values))
    except ValueError as error:
        return "could be a running total" in str(error)
    return False


@pytest.mark.parametrize(("days", "growth"), [(12, 0.0), (12, 0.1), (25, 0.2)])
def test_short_totals_and_those_of_early_growth_are_told_from_counts(days, growth):
    runs = np.random.default_rng(0).poisson(100 * np.exp(growth * np.arange(days)), (10, days))
    assert sum(is_refused(500 + run.cumsum()) for run in runs) >= 9
    assert sum(map(is_refused, runs)) <= 1
