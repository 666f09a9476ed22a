"""Aging by cohorts, against the McKendrick equation solved along its characteristics, and against agents."""

from itertools import pairwise

import jax
import numpy as np
import pytest
from scipy import integrate

import starsim_jax as ss

S, I, R = ss.states("S I R")
BOUNDS, SIZES, BIRTHS, DYING = [0, 5, 15, 40], [3e4, 1e4, 5e4, 1e4], 4e3, 0.02


def density(age, time, births=BIRTHS):
    """Those alive at the start are even within their groups, and everyone dies at one rate."""
    if age < time:
        return births * np.exp(-DYING * age)
    group = np.searchsorted(BOUNDS, age - time, "right") - 1
    return SIZES[group] / (BOUNDS[group + 1] - BOUNDS[group]) * np.exp(-DYING * time)


def by_age(times, births=BIRTHS):
    """All groups but the last."""
    edges = [np.linspace(low, high, 2001) for low, high in pairwise(BOUNDS)]
    ages = [((x[1:] + x[:-1]) / 2, x[1] - x[0]) for x in edges]
    return np.array([[sum(density(a, t, births) for a in x[2::5]) * 5 * step for x, step in ages] for t in times])


def population(**options):
    parts = [ss.Disease(S >> R @ 0.1), ss.birth(n=ss.par(BIRTHS, name="births")), ss.death(DYING)]
    return ss.Sim(
        parts, stratify=dict(age=dict(zip(BOUNDS, SIZES, strict=True))), aging="cohorts", unit="year", **options
    )


def everyone(results):
    return (results["S"].by("age").values + results["R"].by("age").values)[:, :-1]


@pytest.mark.parametrize(
    "solver, stop, dt",
    [("ode", 60, 1), ("ode", 60, 7.5), ("ode", 12, 0.25), ("binomial", 30, 1), ("tau", 30, 1), ("gillespie", 8, 1)],
)
def test_people_leave_a_group_at_its_upper_age(solver, stop, dt):
    sim = population(stop=stop, dt=dt, solver=solver, rand_seed=3).run()
    wanted = by_age(np.asarray(sim.results.t))
    # A jump in the numbers by age is smoothed over a cohort's span, which rounds each corner of these lines.
    allowed = 0.02 * wanted.max(0) + (solver != "ode") * 4 * np.sqrt(wanted)
    assert (abs(everyone(sim.results) - wanted) < allowed).all()
    if solver == "ode" and stop == 60:
        np.testing.assert_allclose(everyone(sim.results)[-1], wanted[-1], rtol=2e-3)


def test_the_immune_in_each_group_follow_its_ages_and_have_a_gradient():
    model = population(stop=50).model

    def immune(births):
        return model({"births": births})["R"].by("age").values[-1, :-1]

    wanted = [integrate.quad(lambda a: -np.exp(-DYING * a) * np.expm1(-0.1 * a), *ends)[0] for ends in pairwise(BOUNDS)]
    values, slopes = jax.jvp(immune, (BIRTHS,), (1.0,))
    np.testing.assert_allclose([values / BIRTHS, slopes], [wanted] * 2, rtol=5e-3)


def test_immigrants_are_of_every_age_in_their_group():
    """With 100 a year into a group of 10 years, t - t^2 / 20 years' worth are still in it."""
    disease = ss.Disease(S, ss.Transition(ss.outside, I, 100.0, who=dict(age=0)), name="arrivals")
    sim = ss.Sim(disease, stratify=dict(age={0: 10, 10: 10}), aging="cohorts", unit="year", stop=20).run()
    t = np.minimum(np.arange(21), 10)
    np.testing.assert_allclose(sim.results["I"].by("age").values[:, 0], 100 * (t - t**2 / 20), rtol=5e-3)


def test_an_outbreak_and_its_R0_are_those_of_people_who_hardly_age():
    options = dict(
        stratify=dict(age={0: 3e3, 15: 7e3}), networks=ss.contacts(age=np.array([[3, 1], [3 / 7, 2]])), stop=60
    )
    fixed, aged = (ss.Sim(ss.SIR(beta=0.1), aging=each, **options).run() for each in (False, "cohorts"))
    assert not aged.notes and aged.model.R0() == pytest.approx(float(fixed.model.R0()), rel=1e-3)
    np.testing.assert_allclose(aged.results["I"].values, fixed.results["I"].values, rtol=0.01)
    np.testing.assert_allclose(aged.results["Rt"].values, fixed.results["Rt"].values, rtol=0.02)


def test_the_constant_rate_is_an_approximation_and_other_values_are_refused():
    def sim(*parts, **options):
        return ss.Sim(
            [ss.SIR(), *parts], stratify=dict(age={0: 3e3, 15: 7e3}), approximations="error", **options
        ).init()

    with pytest.raises(ss.CapabilityError, match="aging=True moves people up"):
        sim(aging=True)
    assert str(sim(aging="cohorts").solver) == "ode"
    with pytest.raises(ValueError, match="aging= is True, False or"):
        sim(aging="cohort")
    with pytest.raises(ss.CapabilityError, match="no age within it"):
        sim(ss.transfer(dict(age=(0, 15)), rate=0.1), aging="cohorts")


def test_pregnancy_as_compartments_follows_agents_for_forty_years():
    def deliveries(**options):
        sim = ss.Sim(ss.Pregnancy(120), stratify=dict(age=[0, 15, 50]), start=2000, stop=2040, dt=0.25, **options)
        return sim.run().results["delivery"].values[1:].reshape(8, -1).sum(1)

    agents = np.array([deliveries(n_agents=20_000, rand_seed=seed) for seed in range(6)])
    error = np.mean(agents.std(0, ddof=1) / agents.mean(0)) / np.sqrt(len(agents))
    np.testing.assert_allclose(deliveries(solver="ode", total_pop=20_000), agents.mean(0), rtol=0.01 + 4 * error)


@pytest.mark.parametrize("is_fixed", [True, False], ids=["fixed", "mixture"])
def test_pregnancy_as_compartments_starts_steady_and_counts_each_loss_and_death(is_fixed):
    gestation = ss.years(0.75 if is_fixed else ss.lognormal(0.75, 0.6))
    risks = dict(loss_rate=1.0, loss_threshold=ss.years(0.5), p_maternal_death=0.01) if is_fixed else {}
    pregnancy = ss.Pregnancy(100, dur_pregnancy=gestation, **risks)
    sim = ss.Sim(pregnancy, stratify=dict(age=[0, 15, 50]), start=2000, stop=2001, dt=1 / 12, solver="ode")
    results = sim.run().results
    np.testing.assert_allclose(results.delivery.values[1:], results.delivery.values[1:].mean(), rtol=0.02)
    if is_fixed:
        early, late, died = (float(results[x].values.sum()) for x in ("miscarriage", "stillbirth", "death_at_delivery"))
        assert early / (early + late) == pytest.approx(np.expm1(-0.5) / np.expm1(-0.75), rel=1e-6)
        assert died == pytest.approx(0.01 * float(results.delivery.values.sum()), rel=1e-3)


def test_a_routine_delivery_reaches_each_cohort_as_it_comes_of_age():
    """A thousand a year turn 5, and a share of them are given the vaccine then."""
    delivery = ss.Delivery(S >> R, who=dict(age=5), coverage=0.8)
    sizes = dict(age={0: 5e3, 5: 1e-9, 15: 1e-9})
    sim = ss.Sim([ss.Disease(S, R, name="own"), delivery], stratify=sizes, aging="cohorts", unit="year", stop=12, dt=2)
    wanted = 800 * np.minimum(np.arange(0, 13, 2), 5)
    np.testing.assert_allclose(sim.run().results["R"].values, wanted, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("solver, route", [("ode", "people"), ("abm", "people"), ("ode", "water")])
def test_R0_follows_cases_to_their_birthdays(solver, route):
    """The young catch it, and pass it on from 15 to 25. In water, they shed at every age."""
    catching, passing, recovery = ss.by(age=[1, 0, 0]), ss.by(age=[0, 1, 0]), 0.2
    water = ss.State("W", people=False)
    by_water = [S >> I @ (0.5 * water.n / 1e4), ss.unborn >> water @ (3 * I.n), water >> ss.dead @ 3]
    spread = by_water if route == "water" else [S >> I @ 0.5 * I]
    ending = I >> R @ (ss.by(age=[recovery, 0, 1]) if route == "water" else recovery)
    disease = ss.Disease(
        *spread, ending, rel_sus=catching, init=dict(I=0.01), **dict(rel_trans=passing) if route == "people" else {}
    )
    sim = ss.Sim(
        disease, stratify=dict(age={0: 4e3, 15: 3e3, 25: 3e3}), aging="cohorts", unit="year", stop=2, solver=solver
    )
    reaching = integrate.quad(lambda age: np.exp(-recovery * (15 - age)) / 15, 0, 15)[0]
    if route == "people":
        infectious = reaching * (1 - np.exp(-recovery * 10)) / recovery
    else:
        infectious = (1 - reaching) / recovery + reaching * (10 + 1)
    assert sim.model.R0() == pytest.approx(0.5 * 0.4 * infectious, rel=1e-6)
