"""People with ages, life tables, pregnancy, and mothers with their children."""

import numpy as np
import pandas as pd
import pytest

import starsim_jax as ss

S, I = ss.states("S I")
AGES = dict(age=[0, 15, 50])


def test_a_life_table_by_age_sex_and_year():
    rows = [
        (year, age, sex, mx * (1 + (sex == "Male")) * (1 + (year > 2000)))
        for year in (2000, 2005)
        for age, mx in ((0, 0.0), (3, 0.02), (8, 0.05))
        for sex in ("Female", "Male")
    ]
    table = pd.DataFrame(rows, columns=["Time", "AgeGrpStart", "Sex", "mx"])
    cohort = ss.People(60_000, ages={0: 1, 0.001: 0})
    results = ss.Sim(people=cohort, demographics=ss.Deaths(table), start=2000, stop=2010, dt=0.25).run().results
    hazard = 2 * 0.02 + 3 * 0.04 + 2 * 0.1
    np.testing.assert_allclose(results.alive.by("sex").values[-1], 30_000 * np.exp([-hazard, -2 * hazard]), rtol=0.02)
    chances = ss.Deaths(dict(age=[0, 5, 10], qx=[0.1, 0.3, 1]))
    results = ss.Sim(people=cohort, demographics=chances, start=2000, stop=2010).run().results
    np.testing.assert_allclose(results.alive.values[::5], 60_000 * np.array([1, 0.9, 0.63]), rtol=0.01)


def test_births_and_deaths_are_per_thousand_and_ages_follow_the_table():
    people = ss.People(ages=dict(age=["0-9", "10-19", "20+"], value=[500, 300, 200]))
    sim = ss.Sim(
        people=people,
        demographics=[ss.Births(40), ss.Deaths(10)],
        stratify=dict(age=[0, 5, 15]),
        total_pop=50_000,
        start=2000,
        stop=2005,
        dt=0.25,
    )
    by_age = sim.run().results.alive.by("age").values
    np.testing.assert_allclose(by_age[0], 50_000 * np.array([0.25, 0.4, 0.35]), atol=1)
    np.testing.assert_allclose(by_age[-1, 1:], 50_000 * 0.5 * np.exp(-0.05), rtol=0.02)
    assert by_age[-1].sum() == pytest.approx(50_000 * np.exp(0.15), rel=0.01)
    for call, error, text in [
        (lambda: sim.new(solver="ode").init(), ss.CapabilityError, "use ss.birth and ss.death"),
        (lambda: ss.Births(0.02), ValueError, "for 1,000 people a year or for one"),
        (lambda: ss.Deaths(ss.peryear(10)), ValueError, "is 10 a year"),
        (lambda: ss.Sim(demographics=ss.Deaths(dict(age=[1, 5], value=[9, 2]))).init(), ValueError, "Add a row for 0"),
    ]:
        with pytest.raises(error, match=text):
            call()


def pregnancy_sim(dt, solver, **options):
    risks = dict(abortion_rate=0.1, loss_rate=0.2, maternal_death_rate=0.02)
    pregnancy = ss.Pregnancy(dict(age=[15, 50], value=[300, 0]), **risks, **options)
    return ss.Sim(
        [pregnancy, ss.SIS(beta=0)], stratify=AGES, total_pop=200_000, start=2000, stop=2004, dt=dt, solver=solver
    ).run()


def assert_conserved(results):
    added = np.cumsum(results.births.values - results.maternal_death.values)
    np.testing.assert_allclose(results.NP.values + results.P.values, 200_000 + added, rtol=1e-9)
    np.testing.assert_allclose(results.births.values, results.delivery.values, rtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("dt", [1 / 52, 1 / 4])
def test_pregnancy_as_compartments_is_within_3_percent_of_agents(dt):
    agents, groups = (pregnancy_sim(dt, solver, burnin=False) for solver in ("auto", "ode"))
    assert str(agents.solver) == "abm" and any("no fetuses" in note for note in groups.notes)
    for results in (agents.results, groups.results):
        assert_conserved(results)
    for name in ("delivery", "births", "P"):
        assert groups.results[name].values.sum() == pytest.approx(float(agents.results[name].values.sum()), rel=0.03)
    np.testing.assert_array_equal(
        agents.results.sis.S.values + agents.results.sis.I.values, agents.results.NP.values + agents.results.P.values
    )


@pytest.mark.slow
def test_a_burn_in_starts_pregnancies_at_every_stage():
    agents, *others = (pregnancy_sim(1 / 12, solver).results for solver in ("auto", "ode", "binomial"))
    for results in others:
        assert_conserved(results)
        assert results.P.values[0] == pytest.approx(float(agents.P.values[0]), rel=0.1)
        assert results.births.by("sex").values[:, 0].sum() == pytest.approx(
            float(results.births.values.sum()) / 2, rel=0.02
        )
    for results in (agents, *others):
        np.testing.assert_allclose(results.delivery.values[1:13], results.delivery.values[13:25].mean(), rtol=0.15)
    # Of the time spent pregnant, with 0.32 lost a year, this share is before 28 weeks.
    early = np.expm1(-0.32 * 28 * 7 / 365.25) / np.expm1(-0.32 * 40 * 7 / 365.25)
    for span in (slice(1, 7), slice(13, None)):
        losses = [float(agents[name].values[span].sum()) for name in ("miscarriage", "stillbirth")]
        assert losses[0] / sum(losses) == pytest.approx(early, abs=0.06)


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["abm", "gillespie"])
def test_children_are_born_into_another_modules_state(solver):
    pregnancy, M = ss.Pregnancy(200), ss.State("M")
    measles = ss.Disease(S, M, births=ss.birth(when=pregnancy.delivery, n=2, into=M), name="measles")
    results = ss.Sim([measles, pregnancy], stratify=AGES, start=2000, stop=2001, dt=1 / 12, solver=solver).run().results
    np.testing.assert_array_equal(results.M.values, 2 * np.cumsum(results.delivery.values))
    assert results.M.values[-1] > 500 and results.NP.values[-1] + results.P.values[-1] == 10_000 + results.M.values[-1]


class Family(ss.Analyzer):
    pass


def test_mothers_infect_their_own_children_while_they_breastfeed():
    pregnancy = ss.Pregnancy(400, dur_breastfeeding=ss.years(0.5))
    hiv = ss.Disease(S >> I @ 1.0 * I, init_prev=0.5, exposed=ss.mother(I) & (ss.person.age > 0.6), name="hiv")
    sim = ss.Sim(
        [hiv, pregnancy],
        networks=ss.MaternalNet(),
        n_agents=30_000,
        start=2000,
        stop=2003,
        dt=1 / 12,
        analyzers=[Family(), "infection_log"],
    ).run()
    people, log = sim.people, sim.infection_log.to_df().query("route == 'maternalnet'")
    np.testing.assert_array_equal(people.mother[log.target.to_numpy(int)], log.source)
    weaned = sim.live.hiv.exposed
    assert weaned.n == sim.results.exposed.values[-1] > 1000
    assert sim.live.hiv.I[weaned].mean() == pytest.approx(-np.expm1(-0.5), abs=0.04)
    np.testing.assert_array_equal(
        sim.results.lactating.values[7:], np.convolve(sim.results.delivery.values, np.ones(6), "valid")[2:]
    )


def test_fetuses_are_agents_who_meet_only_their_mothers():
    pregnancy = ss.Pregnancy(400, loss_rate=0.3, fetal_agents=True, burnin=False)
    vertical = ss.Disease(ss.Transition(S, I, rate=I * dict(prenatal=1.0, pool=0.0)), init_prev=0.5, name="vertical")
    networks = [ss.MaternalNet("prenatal"), ss.MixingPool()]
    sim = ss.Sim(
        [vertical, pregnancy], networks=networks, n_agents=20_000, start=2000, stop=2003, dt=1 / 26, analyzers=Family()
    ).run()
    results, people = sim.results, sim.people
    losses = results.miscarriage.values + results.stillbirth.values
    for ended, followed in ((results.delivery.values, results.births.values), (losses, results.fetal_loss.values)):
        # Those of a fortnight's second week follow in the next.
        waiting = np.cumsum(ended - followed)
        assert ((waiting >= 0) & (waiting <= ended)).all()
        assert waiting.sum() == pytest.approx(ended.sum() / 2, abs=2 * np.sqrt(ended.sum()))
    born = ((people.mother >= 0) & ~sim.live.pregnancy.F).uids
    exposed = born[sim.live.vertical.I[people.mother[born]]]
    assert sim.live.vertical.I[exposed].mean() == pytest.approx(-np.expm1(-40 * 7 / 365.25), abs=0.05)
    assert people.age[born].max() == pytest.approx(3 - 40 * 7 / 365.25, abs=0.1)
    with pytest.raises(ss.CapabilityError, match="fetal_agents"):
        sim.new(solver="ode")


@pytest.mark.slow
@pytest.mark.parametrize(("dt", "fetal_agents"), [(1 / 52, True), (5, False)])
def test_every_delivery_has_its_child(dt, fetal_agents):
    pregnancy = ss.Pregnancy(300, fetal_agents=fetal_agents)
    results = ss.Sim(pregnancy, n_agents=5000, start=2000, stop=2005, dt=dt).run().results
    assert results.births.values.sum() == results.delivery.values[: -1 if fetal_agents else None].sum() > 500


def test_parameters_keep_the_units_that_they_were_given_in():
    modules = [ss.Pregnancy(100), ss.Deaths(20), ss.Births(dict(year=[2000, 2001], cbr=[30, 40]))]
    sim = ss.Sim(modules, people=ss.People(female=0.9), stratify=dict(sex=["m", "f"]), start=2000, stop=2001)
    assert (sim.model.pars["pregnancy.fertility_rate"], sim.model.pars["deaths.death_rate"]) == (100, 20)
    results = sim.model({"death_rate": 100, "fertility_rate": 0})
    assert results.deaths.values.sum() == pytest.approx(1e4 * -np.expm1(-0.1), rel=0.12)
    np.testing.assert_array_equal(results.NP.by("sex").values[0], [1000, 9000])
    for given in (ss.par(0.02), ss.timeseries([2000, 2010], [0.02, 0.03])):
        with pytest.raises(ValueError, match="for 1,000 people a year or for one"):
            ss.Deaths(given)


@pytest.mark.slow
@pytest.mark.parametrize(("stage", "years"), [("prenatal", 0.1), ("postnatal", 0.3)])
def test_a_mother_infects_for_as_long_as_she_carries_or_feeds_whatever_the_step(stage, years):
    """Every mother is infectious, and no child comes to be."""
    C = ss.State("C")
    disease = ss.Disease(vertical=S >> C @ ss.peryear(2) * I, onset=C >> I @ 1e-9, init=dict(I=1.0))
    fertility = ss.timeseries([2000, 2002], [ss.peryear(1), ss.peryear(0)], step=True)
    pregnancy = ss.Pregnancy(
        fertility, ss.years(0.1), dur_breastfeeding=ss.years(0.3), fetal_agents=stage == "prenatal", burnin=False
    )
    sim = ss.Sim([disease, pregnancy, ss.MaternalNet(stage)], n_agents=30_000, start=2000, stop=2003, dt=1)
    results, chance = sim.run().results, -np.expm1(-2 * years)
    children = results.births.values.sum()
    assert children > 8000
    error = np.sqrt(chance * (1 - chance) / children)
    assert results.vertical.values.sum() / children == pytest.approx(chance, abs=4 * error)
