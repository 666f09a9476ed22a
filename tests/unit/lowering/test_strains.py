"""The three representations of strains, against runs of each alone and equations written out by hand."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import starsim_jax as ss

BETA = np.array([0.3, 0.45])


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["ode", "gillespie"])
def test_independent_strains_each_equal_their_run_alone(solver):
    strains = ss.Strains("a b", shared=[], fractions=dict(a=0.75, b=0.25))
    together = ss.Sim(ss.SIR(beta=ss.by(strain=BETA), strains=strains, init_prev=0.04), solver=solver).run().results
    shares = []
    for name, beta, seeded in zip("ab", BETA, (0.03, 0.01), strict=True):
        alone = ss.Sim(ss.SIR(beta=beta, init_prev=seeded, name=f"sir_{name}"), solver=solver).run().results
        assert np.asarray(together[f"sir_{name}.I"]) == pytest.approx(np.asarray(alone.I), rel=1e-4 * (solver == "ode"))
        shares.append(together[f"sir_{name}.I"].values / 1e4)
    assert np.asarray(together.sir.I) == pytest.approx(1e4 * (1 - (1 - shares[0]) * (1 - shares[1])))
    assert np.asarray(together.sir.infection) == pytest.approx(
        together.sir_a.infection.values + together.sir_b.infection.values
    )


def test_protection_is_from_the_rows_strain_against_the_columns():
    protection = np.array([[0.9, 0.2], [0.7, 1.0]])
    S, I, R = ss.states("S I R")
    strains = ss.Strains("a b", immunity=ss.immunity(due_to=R, protection=protection))
    disease = ss.Disease(
        infection=S >> I @ ss.by(strain=BETA) * I, recovery=I >> R @ 0.2, strains=strains, init_prev=0.02
    )
    sim = ss.Sim(disease, total_pop=1).run()

    def slopes(_, y):
        force, recovered = BETA * y[1:3], y[3:]
        again = recovered[:, None] * (1 - protection) * force
        return [-y[0] * force.sum(), *(y[0] * force + again.sum(0) - 0.2 * y[1:3]), *(0.2 * y[1:3] - again.sum(1))]

    wanted = solve_ivp(slopes, (0, 100), [0.98, 0.01, 0.01, 0, 0], t_eval=range(101), rtol=1e-9, atol=1e-12).y
    assert sim.results.I.by("strain").values == pytest.approx(wanted[1:3].T, rel=1e-3)
    assert sim.results.R.by("strain").values == pytest.approx(wanted[3:].T, rel=1e-3)
    assert disease.R0() == pytest.approx(BETA.max() / 0.2)


def test_sets_of_strains_that_do_not_protect_are_independent():
    S, I = ss.states("S I")
    clearance = np.array([0.1, 0.3])
    disease = ss.Disease(
        infection=S >> I @ ss.by(strain=BETA) * I,
        clearance=ss.Transition(I, S, rate=ss.by(strain=clearance), per_strain=True),
        strains=ss.Strains("a b", max_strains=2, immunity=ss.immunity(due_to=I, protection=0)),
        init_prev=0.02,
    )
    results = ss.Sim(disease, total_pop=1, stop=200).run().results
    a, b = 1 - clearance / BETA
    assert results.I.dimension("strain").levels == ("a", "b", "a+b")
    assert results.I.by("strain").values[-1] == pytest.approx([a * (1 - b), b * (1 - a), a * b], rel=1e-4)
    assert results.infection.by("strain").values[-1] == pytest.approx([a * 0.1, b * 0.3, 0], rel=1e-4)


def test_the_fitter_strain_replaces_the_other_unless_they_protect_too_little():
    model = ss.Sim(ss.library.TwoStrains(), stop=3000, dt=5).model
    ends = [model({"cross_immunity": protection}).I.by("strain").values[-1] for protection in (1.0, 0.3)]
    assert ends[0][0] < 1e-3 and ends[0][1] == pytest.approx(1e4 * 0.5 * 5 / 185, rel=1e-3)
    assert ends[1].min() > 10


def test_strains_coupled_by_immunity_follow_the_joint_ode():
    S, I, R = ss.states("S I R")
    members = dict(infection=S >> I @ ss.by(strain=[0.3, 0.25]) * I, recovery=I >> R @ 0.1, init_prev=0.02)
    immunity = ss.immunity(due_to=R, protection=[[1, 0.8], [0.3, 1]])
    disease = ss.Disease(**members, strains=ss.Strains("a b", shared=[], immunity=immunity))
    found = ss.Sim(disease, total_pop=40_000, dt=0.25, stop=120).run()
    cross = [
        ss.modify("sir_b.rel_sus", multiply=0.2, who=lambda sim: sim.sir_a.R),
        ss.modify("sir_a.rel_sus", multiply=0.7, who=lambda sim: sim.sir_b.R),
    ]
    apart = ss.Disease(**members, strains=ss.Strains("a b", shared=[]))
    expected = ss.Sim(apart, interventions=cross, total_pop=40_000, stop=120).run().results
    assert str(found.solver) == "abm"
    for name in ("sir_a.R", "sir_b.R"):
        assert found.results[name].values[-1] == pytest.approx(float(expected[name].values[-1]), rel=0.04)
    assert found.results["sir_a.R"].values[-1] < found.results["sir.R"].values[-1] <= 40_000
    with pytest.raises(ss.CapabilityError, match="courses of their own that affect each other"):
        found.new(solver="ode", approximations="allow").run()


def test_nobody_is_in_a_shared_state_twice():
    S, I, C = ss.states("S I C")
    strains = ss.Strains("a b c", shared=[C])
    disease = ss.Disease(S >> I @ 0.5 * I, I >> C @ 0.2, strains=strains, init_prev=0.3)
    results = ss.Sim(disease, total_pop=30_000, stop=60).run().results
    each = np.array([results[f"sic_{name}.C"].values for name in "abc"])
    np.testing.assert_array_equal(each.sum(0), results["sic.C"].values)
    assert results["sic.C"].values[-1] > 25_000 and (results["sic.C"].values + results["sic.I"].values <= 30_000).all()
    assert each[:, -1].std() < 0.03 * each[:, -1].mean()


def test_a_declared_R0_is_that_of_the_fittest_independent_strain():
    model = ss.Sim(ss.SIR(beta=ss.by(strain=BETA), R0=3, strains=ss.Strains("a b", shared=[]))).model
    assert [model.R0(disease=name) for name in ("sir_a", "sir_b")] == pytest.approx([2, 3])


def test_who_asks_for_the_strain_that_people_carry():
    def final(protection, *interventions):
        S, I, R = ss.states("S I R")
        strains = ss.Strains("a b", immunity=ss.immunity(due_to=R, protection=protection))
        disease = ss.Disease(S >> I @ ss.by(strain=BETA) * I, I >> R @ 0.2, strains=strains, init_prev=0.02)
        modifiers = [ss.modify(disease.rel_sus, multiply=0, who=who(R)) for who in interventions]
        return np.asarray(ss.Sim(disease, interventions=modifiers).run().results.R.by("strain"))[-1]

    assert final(0.3, lambda R: (ss.person.strain == "b") & R) == pytest.approx(final([[1, 0.3], [1, 1]]))
    with pytest.raises(ValueError, match="the susceptible carry none"):
        final(0.3, lambda R: dict(strain="b"))


def test_strains_that_strike_in_one_step_take_fair_turns():
    S, I, R = ss.states("S I R")
    strains = ss.Strains("a b", shared=[], immunity=ss.immunity(I | R, 1.0))
    disease = ss.Disease(S >> I @ 1.0 * I, I >> R @ 0.5, init_prev=0.01, strains=strains)
    results = ss.Sim(disease, total_pop=20_000, stop=40).run().results
    assert 0 <= results["sir_a.R"].values[-1] + results["sir_b.R"].values[-1] - results["sir.R"].values[-1] < 5
    disease = ss.Disease(S >> I @ 0 * I, I >> R @ ss.constant(3), strains=ss.Strains("a b", shared=[R]), init_prev=1.0)
    results = ss.Sim(disease, total_pop=20_000, stop=5).run().results
    np.testing.assert_allclose([results[f"sir_{name}.R"].values[-1] for name in "ab"], 7500, rtol=0.035)


def test_agents_with_any_strain_are_counted():
    S, I, R = ss.states("S I R")
    disease = ss.Disease(S >> I @ 1.0 * I, I >> R @ 0.5, strains=ss.Strains("a b", shared=[]), init_n=20)
    network = ss.StaticNet(edges=np.random.default_rng(0).integers(500, size=(9000, 2)))
    assert 500 <= ss.Sim(disease, networks=network, n_agents=1000, stop=40).run().results["sir.R"].values[-1] <= 520


@pytest.mark.slow
@pytest.mark.parametrize(("solver", "network"), [("gillespie", None), ("abm", None), ("abm", ss.StaticNet())])
def test_a_vaccines_efficacy_by_strain_multiplies_each_strains_force_of_infection(solver, network):
    disease = ss.SEIR(beta=0.1 if network else 1, dur_exp=1e9, dur_inf=1e9, strains="a b", init_prev=0.02)
    vaccine = ss.vaccinate(ss.Vaccine(ss.by(strain=[0.75, 0])), when=0)
    sim = ss.Sim(disease, network, interventions=vaccine, total_pop=100_000, stop=4, solver=solver).run()
    first, second = sim.results.E.by("strain").values[-1]
    assert first / second == pytest.approx(0.25, abs=0.04) and second > 3000


def test_on_a_network_each_strain_that_reaches_someone_is_as_likely_and_protection_is_drawn():
    S, E, I, R = ss.states("S E I R")
    strains = ss.Strains("a b", immunity=ss.immunity(due_to=R, protection=[[1, 0.6], [0.6, 1]]))
    disease = ss.Disease(S >> E @ 0.02 * I, E >> I @ 0.0, I >> R @ 0.0, strains=strains, init=dict(I=0.2, R=0.4))
    results = ss.Sim(disease, ss.StaticNet(n_contacts=20), n_agents=100_000, stop=1).run().results
    first, second = results.E.by("strain").values[-1]
    assert abs(first - second) < 4 * np.sqrt(first + second)
    # Of 20 ties, a tenth are with each strain. The recovered can catch only the other, at 0.4 of its hazard.
    escaping = np.exp(2 * np.expm1(-0.02 * 0.4))
    assert results.R.values[0] - results.R.values[1] == pytest.approx(40_000 * (1 - escaping), abs=100)


def test_independent_strains_say_that_some_start_with_two():
    assert "some people start with two" in ss.Sim(ss.SIR(strains=ss.Strains("a b", shared=[]))).init().notes[0]
