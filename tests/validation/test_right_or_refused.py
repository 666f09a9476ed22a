"""Rt, balanced contacts, swept delays and dates are right, or raise."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate

import starsim_jax as ss

S, I = ss.states("S I")


@pytest.mark.parametrize(
    ("delay", "capacity", "solver", "reason"),
    [
        (1.0, None, "abm", "follows each agent"),
        (None, ss.capacity(5, queue=True), "abm", "follows each agent"),
        (None, None, ss.solvers.binomial(substeps=1), "at the end of a step"),
        (None, None, "abm", None),
    ],
)
def test_Rt_includes_a_treatment_or_raises(delay, capacity, solver, reason):
    sir = ss.SIR(beta=0.6, dur_inf=3, init_n=10)
    cure = ss.treat(ss.Treatment(), when=ss.on(sir.infection, delay=delay), coverage=0.4, capacity=capacity)
    sim = ss.Sim(sir, interventions=cure, total_pop=1000, stop=2, solver=solver).run()
    assert sim.model.R0() == pytest.approx(1.8)
    if reason is None:
        assert sim.results.Rt.values[0] == pytest.approx(1.8 * 0.6 * 0.99)
    else:
        with pytest.raises(ss.CapabilityError, match=reason):
            sim.results["Rt"]


def test_a_matrix_is_balanced_in_each_place_or_raises():
    matrix = np.array([[2.0, 0.5], [4.5, 1]])

    def R0(cells, contacts):
        table = pd.DataFrame(cells, pd.Index(["north", "south"], name="place"), ["0-19", "20+"])
        groups = dict(place=["north", "south"], age=[0, 20])
        return ss.Sim(ss.SIR(), contacts, stratify=groups, total_pop=table).model.R0()

    def by_hand(young, old):
        between = (0.5 * young + 4.5 * old) / 2
        return 3 * np.linalg.eigvals([[2, between / young], [between / old, 1]]).max()

    by_age, unlike = ss.contacts(age=matrix, reciprocal=True), [[1000, 9000], [5000, 5000]]
    assert R0([[1000, 9000], [2000, 18_000]], by_age) == pytest.approx(by_hand(1, 9))
    with pytest.raises(ss.CapabilityError, match="places differ in their shares by age"):
        R0(unlike, by_age)
    by_both = ss.contacts(np.kron(np.eye(2), matrix), dims=["place", "age"], reciprocal=True)
    assert R0(unlike, by_both) == pytest.approx(max(by_hand(1, 9), by_hand(1, 1)))


def test_a_delay_swept_to_a_fraction_of_a_step_keeps_the_variance_of_its_counts():
    """Arrivals are Poisson, and so are their reports. With the declared steps, the variance would be a third more."""
    arrival = ss.outside >> I @ 50.0
    disease = ss.Disease(S, arrival=arrival, reports=ss.outcome(arrival, delay=ss.par(2.0, name="lag")))
    sim = ss.Sim(disease, total_pop=10, stop=25, solver="gillespie")
    reports = ss.parallel(sim, pars=dict(lag=[0.0, 2.5]), n_runs=400).results.reports.values
    for counts in np.asarray(reports).reshape(2, 400, -1)[..., 5:]:
        error = 4 * np.sqrt(2 / counts.size)
        assert counts.mean() == pytest.approx(50, abs=4 * np.sqrt(50 / counts.size))
        assert 1 - error < counts.var() / 50 < 1.1 + error


def arrivals(delay, weight=1.0):
    arrival = ss.outside >> I @ 50.0
    disease = ss.Disease(S, arrival=arrival, reports=ss.outcome(ss.par(weight, name="p") * arrival, delay=delay))
    return ss.Sim(disease, total_pop=10, stop=25, solver="gillespie")


def test_a_delay_that_is_too_sharp_for_the_steps_fails_its_run():
    fixed = arrivals(ss.par(2.0, name="lag")).model
    assert fixed({"lag": 3.0}).ok and fixed({"lag": 2.5, "p": 0.1}).ok
    assert "too sharp" in fixed.problem(int(fixed({"lag": 2.5}).status))
    assert arrivals(ss.par(2.0, bounds=(1, 3), name="lag")).model({"lag": 2.5}).ok
    assert not arrivals(2.5, weight=0.05).model({"p": 1.0}).ok
    spread = arrivals(ss.lognormal(2.5, ss.par(1.0, name="std")))
    assert not spread.model({"std": 0.05}).ok
    counts = np.asarray(ss.parallel(spread, pars=dict(std=[0.05]), n_runs=400).results.reports.values)[..., 5:]
    error = 4 * np.sqrt(2 / counts.size)
    assert 1 - error < counts.var() / 50 < 1.1 + error


@pytest.mark.parametrize("R0", [None, 15.0])
def test_dates_that_no_step_fits_do_not_move_a_fast_epidemic(R0):
    """The campaign ends an epidemic that grows by 14% in a hundredth of the infectious stay."""
    date, others = 1.624, np.arange(2, 14) + 0.5 * np.random.default_rng(0).random(12)
    options = dict(R0=R0) if R0 else dict(beta=3.0)
    dose = ss.Vaccine(efficacy=1.0)
    campaign = ss.vaccinate(dose, when=ss.schedule(at=[date, *others]), coverage=1.0)
    sir = ss.SIR(dur_inf=5, init_n=1e5, **options)
    results = ss.Sim(sir, interventions=campaign, total_pop=1e9, stop=14, solver="binomial").run().results

    def change(_, y):
        return [-3 * y[0] * y[1], (3 * y[0] - 0.2) * y[1]]

    left = integrate.solve_ivp(change, [0, date], [1 - 1e-4, 1e-4], rtol=1e-10, atol=1e-14).y[0, -1]
    assert 1e9 - results.S[-1] == pytest.approx(1e9 * (1 - left), rel=0.01)
