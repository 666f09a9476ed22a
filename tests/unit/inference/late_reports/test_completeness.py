"""`reported_after=` in the likelihood, against plain simulation and SciPy."""

import numpy as np
import pandas as pd
import pytest
from late_cases import TRUE, by_age, fitted_delay, growing, line_list, listed, lognormal, means, weekly_vintages
from scipy import optimize, stats

import starsim_jax as ss
from starsim_jax.inference.fit_target import posterior_of
from starsim_jax.inference.late_reports import delay_evidence
from starsim_jax.inference.late_reports.reporting_curve import AGES, reporting_curve
from starsim_jax.io.report_history import CaseDelays, EarlierCounts
from starsim_jax.model.expressions import as_expr


def posterior(sim):
    return posterior_of(sim, None, None, None)[1]


@pytest.mark.parametrize(
    ("delay", "unit", "law"),
    [
        (ss.lognormal(5, 3), "day", TRUE),
        (ss.days(ss.lognormal(5, 3)), "year", TRUE),
        (ss.lognormal(ss.days(5), ss.weeks(3 / 7)), "week", TRUE),
        (ss.expon(0.02), "week", stats.expon(scale=0.14)),
        (2.25, "day", stats.uniform(2.25, 1e-9)),
        (ss.choice([1, 2]), "day", stats.randint(1, 3)),
    ],
)
def test_the_curve_allows_for_both_dates_being_whole_days(delay, unit, law):
    curve = np.asarray(reporting_curve(as_expr(delay), unit, None))[:, 0]
    assert curve[:12] == pytest.approx(by_age(range(12), law), abs=2e-5) and curve[-1] == pytest.approx(1)


def test_a_line_lists_likelihood_is_that_of_its_counts_and_of_its_truncated_delays():
    cases, data = listed(30)
    density, known = posterior(growing(fitted_delay(), data)), cases[cases.report <= 30]
    values = dict(reported_after=5.0, reported_after_std=3.0)
    shares, delays = np.append(0, by_age(range(30))), (known.report - known.onset).to_numpy()
    counts = stats.poisson.logpmf(np.bincount(known.onset, minlength=31)[1:], means(30) * shares[:0:-1]).sum()
    lags = np.log(np.diff(shares)[delays] / shares[31 - known.onset]).sum()
    compiled = density.jit(density.likelihood_of_run)(values, density.observations)
    assert compiled == pytest.approx(counts + lags, abs=0.1)


@pytest.mark.slow
def test_a_weeks_share_allows_for_growth_within_it():
    """Were the events even, it would be 8% too high."""
    counts = posterior(growing(ss.lognormal(5, 3), listed(28, every=7)[1])).comparisons[0]
    weeks = means(28).reshape(4, 7)
    wanted = (weeks * by_age(range(28))[::-1].reshape(4, 7)).sum(1)
    assert counts.reported(weeks.sum(1)[None], {})[0] == pytest.approx(wanted, rel=0.005)


def best_delay(sim):
    delay = posterior(sim).comparisons[0].reported_after

    def loss(logs):
        curve = delay.curve(dict(zip(["reported_after", "reported_after_std"], np.exp(logs), strict=True)))
        return -float(sum(each.log_likelihood(curve) for each in delay.evidence))

    return np.exp(optimize.minimize(loss, [1.0, 1.0], method="Nelder-Mead", options=dict(fatol=1e-2, xatol=1e-2)).x)


@pytest.mark.slow
def test_weekly_vintages_give_the_delay_and_only_those_known_are_read():
    table = weekly_vintages(listed(84)[0], 84)
    assert best_delay(growing(fitted_delay(), table)) == pytest.approx([5, 3], rel=0.04)
    changed = table.assign(cases=np.where(table.as_of > 70, 1, table.cases))
    sims = [growing(fitted_delay(), ss.SimData(each, as_of=72)) for each in (table, changed)]
    one, other = (posterior(sim).comparisons[0].incomplete for sim in sims)
    np.testing.assert_equal(one.arrays, other.arrays)
    # The table was last published on day 70.
    assert one.ages.min() == 0


def test_revisions_that_cancel_out_show_that_reports_are_prompt():
    """Twenty counts of 1,000, revised by 30 either way, have a ratio of 1 with a standard error of 0.7%."""
    at, then = np.tile(np.arange(20), 2), 1000 + 30 * (-1.0) ** np.arange(20)
    ago = 7.0 * np.arange(20)
    counts = EarlierCounts(at, np.append(ago + 7, ago), np.append(then, np.full(20, 1000)))
    evidence = delay_evidence.of_vintages(counts, ago + 7, np.full(20, 7.0), np.zeros(20), np.zeros(20, int), 1)
    assert evidence.between.sum() == 0 and 1 / evidence.by_earlier.sum() == pytest.approx(0.007, rel=0.05)


def test_a_steady_delay_has_every_case_count_and_one_that_drifts_only_the_recent():
    rng = np.random.default_rng(2)

    def weights(mean):
        cases = line_list(rng, np.full(120, 50), lognormal(rng, mean, 0.6 * mean)).query("report <= 120")
        delays, longest = (cases.report - cases.onset).to_numpy(), 120 - cases.onset.to_numpy()
        return delay_evidence.weights_by_day(CaseDelays(0 * delays, delays, longest))

    assert (weights(5) == 1).all()
    drifting = weights(np.linspace(8, 4, 120))
    assert drifting[3] > 0.3 and drifting[60] < 0.01


def test_delays_beyond_the_daily_ages_are_truncated_at_the_last_age_that_they_reached():
    cases = CaseDelays(np.zeros(3, int), np.array([0.0, 66.0, 66.0]), np.array([68.0, 68.0, 80.0]))
    evidence = delay_evidence.of_cases(cases, 1)
    assert AGES[1:][evidence.between[:, 0] > 0].tolist() == [70] and evidence.between.sum() == 1
    assert evidence.by_earlier[:, 0].tolist()[62:68] == [1, 1, 0, 1, 0, 0]


def test_each_group_has_its_own_delay_and_the_results_have_none():
    table = dict(day=[1, 2, 1, 2], place=["B", "B", "A", "A"], cases=[1, 1, 1, 1])
    sim = growing(ss.by(place=dict(B=1.5, A=0.25)), ss.SimData(table, as_of=2), stratify=dict(place=["A", "B"]))
    (counts,) = posterior(sim).comparisons
    shares = counts.reported(np.ones((1, 4)), {})[0]
    by_place = {
        label: shares[counts.aligned.observed.group == i].tolist() for i, label in enumerate(counts.aligned.labels)
    }
    assert by_place == {"place A": [1, 0.75], "place B": [0.5, 0]}
    assert np.asarray(sim.run().results["cases"].values)[1:].reshape(2, -1).sum(1) == pytest.approx(means(2), rel=1e-4)


def test_every_period_is_fitted_and_no_note_says_otherwise():
    data = listed(30)[1]
    with_it, without = growing(3.0, data), growing(None, data)
    assert not with_it.data.notes and "reported_after=" in without.data.notes[0]
    ends = [posterior(sim).comparisons[0].aligned.observed.times[-1] for sim in (with_it, without)]
    assert ends[0] == 30 > ends[1]


TABLE = dict(day=[1, 2, 3], cases=[4, 5, 2])
EARLY = dict(onset=[1, 2, 3], report=[2, 1, 3])
AHEAD = pd.DataFrame(dict(as_of=[2, 2, 2], **TABLE))


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda: growing(2.0, TABLE), "must know the day on which the data was current.*as_of="),
        (lambda: growing(2.0, ss.linelist(EARLY, date="onset")), "as_of= or reported="),
        (lambda: growing(2.0, ss.linelist(EARLY, date="onset", reported="report")), "row 2.*report before its event"),
        (lambda: growing(2.0, AHEAD), "row 3.*report before its events"),
        (lambda: growing(2.0, AHEAD.assign(as_of=202004)), "not written as its times are"),
        (lambda: growing(fitted_delay(), listed(5)[1], None), "give a likelihood"),
        (lambda: growing(ss.by(age=[1, 2]), ss.SimData(TABLE, as_of=3), stratify=dict(age=[0, 9])), "is by age"),
        (lambda: growing([1, 2], ss.SimData(TABLE, as_of=3)), "several values"),
        (lambda: growing(ss.poisson(3), TABLE), "continuous distribution"),
        (lambda: growing(ss.lognormal(std=3), TABLE), "needs mean="),
        (lambda: growing(-1, TABLE), "cannot be negative"),
        (lambda: growing(ss.perday(1), TABLE), "a rate where a duration belongs"),
        (lambda: growing(ss.random_walk(3, 0.1), TABLE), "do not change during the run"),
    ],
)
def test_what_a_fit_cannot_allow_for_is_refused(make, problem):
    with pytest.raises(ValueError, match=problem):
        posterior(make())


def test_data_of_a_result_that_is_made_from_late_reports_are_refused():
    S, I = ss.states("S I")
    cases = ss.outcome(infection := S >> I @ 0.1 * I, reported_after=2)
    disease = ss.Disease(infection=infection, late=cases, cases=2 * cases, init_n=1)
    with pytest.raises(ss.CapabilityError, match=r"worked out from .*late"):
        posterior(ss.Sim(disease, data=TABLE))


def test_an_outcome_that_follows_a_late_one_is_not_late_itself():
    S, I = ss.states("S I")
    late = ss.outcome(infection := S >> I @ 0.1 * I, delay=1, reported_after=2)
    disease = ss.Disease(infection=infection, late=late, cases=ss.outcome(0.5 * late), init_n=1)
    assert posterior(ss.Sim(disease, data=TABLE)).comparisons[0].incomplete is None


def test_a_saved_sim_keeps_its_delay_and_its_vintages(tmp_path):
    sim = growing(fitted_delay(), weekly_vintages(listed(28)[0], 28))
    ss.save(tmp_path / "sim.ss", sim)
    one, other = (posterior(each).comparisons[0].incomplete for each in (sim, ss.load(tmp_path / "sim.ss")))
    np.testing.assert_equal(one.arrays, other.arrays)
    assert one.arrays.evidence[0].between.any()
