"""Synthetic data read back as the real ones were read, and fits to several tables."""

import jax
import numpy as np
import pandas as pd
import pytest

import starsim_jax as ss
from starsim_jax.io.alignment import align

WEEKS = pd.date_range("2020-03-08", periods=4, freq="7D")
HOURS = pd.date_range("2020-03-02 06:00", periods=6, freq="6h")
AGES = dict(stratify=dict(age={0: 4e3, 15: 6e3}))
UNDATED = dict(start=0)
CASES = dict(
    weeks=(dict(week_starting=WEEKS, infection=[3, None, "<5", 9], I=[1, 2, 3, 4]), {}, {}, ["week_ending"]),
    months=(dict(month=["2020-04", "2020-05"], infection=[3, 4]), {}, {}, ["month"]),
    years=(dict(year=[2021, 2022], infection=[3, 4]), {}, dict(stop="2023-01-01"), ["year"]),
    ranges=(
        dict(start=WEEKS[:2], end=["2020-03-10", "2020-03-20"], infection=[3, 4]),
        {},
        {},
        ["first_day", "last_day"],
    ),
    rolling=(dict(week_ending=WEEKS[1:], infection=[3, 4, 5]), dict(period=14), {}, ["week_ending"]),
    hours=(dict(date=HOURS, infection=[3, 4, 2, 5, 1, 2]), {}, dict(dt=0.25), ["date", "t"]),
    window=(dict(t=[-7, 0, 7, 14, 21], infection=[3, 4, 2, 5, 1]), dict(start=7, stop=14), UNDATED, ["t"]),
    irregular=(dict(t=[20, 23, 30, 32, 41], infection=[3, 4, 2, 5, 1]), {}, UNDATED, ["t"]),
    running=(
        dict(date=WEEKS.repeat(2), age=["0-14", "15+"] * 4, infection=[1, 2, 3, None, 5, 6, 7, 8]),
        dict(cumulative=True),
        AGES,
        ["first_day", "last_day"],
    ),
    running_undated=(dict(t=[20, 23, 30, 32], infection=[1, 5, 8, 9]), dict(cumulative=True), UNDATED, ["t"]),
    running_since=(dict(t=[20, 23, 30, 32], infection=[1, 5, 8, 9]), dict(cumulative=True, start=23), UNDATED, ["t"]),
    corrected=(
        dict(
            date=pd.Timestamp("2020-03-01") + pd.to_timedelta([2, 3, 7, 9, 14, 15], "D"),
            infection=[1, 5, 4, 8, None, 9],
        ),
        dict(cumulative=True, corrections="missing"),
        {},
        ["first_day", "last_day"],
    ),
    corrected_undated=(
        dict(t=[2, 3, 7, 9, 14, 15], infection=[1, 5, 4, 8, None, 9]),
        dict(cumulative=True, corrections="missing"),
        UNDATED,
        ["t"],
    ),
)


def outbreak(data=None, **changes):
    return ss.Sim(ss.SIR(beta=ss.par(0.2, bounds=[0, 1])), data=data, **dict(start="2020-03-01", stop=100) | changes)


def assert_reads_back(sim, made):
    """The same periods and groups, holding the run's own values."""
    real, again = (align(each.data.tables, sim.lowered.program) for each in (sim, sim.new(data=made)))
    results = sim.run().results
    for old, new in zip(*(sorted(x, key=lambda each: each.observed.result) for x in (real, again)), strict=True):
        assert [old.labels[i] for i in old.observed.group] == [new.labels[i] for i in new.observed.group]
        np.testing.assert_allclose([new.starts, new.observed.times], [old.starts, old.observed.times], atol=1e-9)
        np.testing.assert_allclose(new.observed.values, old.observed.expected(results), rtol=1e-6)


@pytest.mark.parametrize("case", CASES)
def test_synthetic_data_read_back_with_the_same_periods_and_groups(case):
    table, options, changes, titles = CASES[case]
    sim = outbreak(ss.SimData(table, **options), **changes)
    made = sim.to_synthetic_data()
    assert isinstance(made, list) == (case == "corrected_undated")
    assert list(made[0] if isinstance(made, list) else made)[: len(titles)] == titles
    assert_reads_back(sim, made)


def test_steps_within_a_day_keep_their_times():
    sim = outbreak(dt=0.25, stop=2)
    made = sim.to_synthetic_data(results="infection")
    (found,) = align(sim.new(data=made).data.tables, sim.lowered.program)
    np.testing.assert_array_equal([found.starts, found.observed.times], np.array([range(8), range(1, 9)]) / 4)


def test_a_rising_series_is_marked_as_no_running_total():
    A, B = ss.states("A B")
    sim = ss.Sim(ss.Disease(leaving=A >> B @ (lambda t: 1e-5 * t)), total_pop=1e9, stop=100)
    made = sim.to_synthetic_data(dict(leaving=ss.poisson()))
    assert made.attrs == dict(cumulative=False)
    with pytest.raises(ValueError, match="running total"):
        sim.new(data=dict(t=made.t, leaving=made.leaving)).run()
    assert len(sim.new(data=made).comparisons()[0].rows) == 100


def two_tables(**changes):
    early = ss.SimData(dict(t=[2, 4], count=[3, 4], beds=[9, 9]), aliases=dict(infection="count", I="beds"))
    late = dict(t=[6, 6, 8, 8], age=["0-14", "15+"] * 2, Infection=[3, 4, 5, 6])
    return outbreak(
        [early, late, ss.SimData(dict(t=[8], count=[2]), aliases=dict(R="count"))], **AGES | UNDATED | changes
    )


def test_several_tables_give_a_frame_each():
    made = (sim := two_tables()).to_synthetic_data()
    assert [list(frame) for frame in made] == [["t", "infection", "I"], ["t", "age", "infection"], ["t", "R"]]
    assert_reads_back(sim, made)


def test_a_columns_title_stands_for_its_result_in_any_table():
    sim = two_tables()
    density = sim.log_density(likelihood=ss.poisson(), weights=dict(beds=2, Infection=3))
    assert {each.readout.name: each.weight for each in density.comparisons} == dict(infection=3, I=2, R=1)
    with pytest.raises(ValueError, match=r"'count' is the title of the data of .*infection and of .*R"):
        sim.log_density(likelihood=dict(count=ss.poisson()))
    with pytest.raises(ValueError, match="'beds' and 'I' are both"):
        sim.log_density(likelihood=ss.poisson(), weights=dict(beds=2, I=3))


@pytest.mark.slow
def test_the_filter_reads_several_tables_of_many_groups():
    """Nobody moves, so every particle has the exact likelihood."""
    from scipy import stats

    (A, B), places, sizes = ss.states("A B"), [f"place {i}" for i in range(80)], np.arange(1, 81)
    tables = [dict(t=[1] * 80, place=places[::-1], A=[*sizes[:0:-1], "<5"]), dict(t=[2], A=[3200])]
    disease = ss.Disease(A >> B @ ss.par(0.0, name="rate"))
    sim = ss.Sim(
        disease, stratify=dict(place=dict(zip(places, sizes.tolist(), strict=True))), data=tables, solver="binomial"
    )
    assert align(sim.data.tables, sim.lowered.program)[0].observed.membership.matrix is None
    expected = stats.poisson.logpmf([*sizes[1:], 3200], [*sizes[1:], sizes.sum()]).sum() + stats.poisson.logcdf(4, 1)
    particle_filter = ss.fit.ParticleFilter(sim, likelihood=ss.poisson(), particles=4)
    assert particle_filter({}, key=jax.random.key(0)) == pytest.approx(expected)
