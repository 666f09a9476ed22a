"""R0 and Rt, against formulas and eigenvalues."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import fixed_point

import starsim_jax as ss

S, E, I, A, R, V = ss.states("S E I A R V")


@pytest.mark.slow
@pytest.mark.parametrize(
    "members, expected",
    [
        ([S >> E @ 0.5 * I, E >> I @ 0.2, I >> R @ 0.1, ss.death(rate=0.01)], 0.5 * 0.2 / 0.21 / 0.11),
        ([S >> I @ 0.3 * I, ss.Transition(I, R, dur=ss.erlang(4, 10)), R >> S @ 0.1, S >> I @ 1e-3], 3),
        ([ss.Transition(S, [I, A], p=0.4, rate=0.3 * (I + 0.5 * A)), I >> R @ 0.1, A >> R @ 0.25], 1.2 + 0.36),
        ([S >> I @ 0.08 * I, I >> R @ 0.1, ss.unborn >> I @ 0.05 * I.n], 1.3),
        ([S >> I @ 2e-5 * I.n, I >> R @ 0.1], 2),
        ([S >> I @ 0.3 * I.n / (S | I | R).n, I >> R @ 0.1 / (1 + I.frac), S >> V @ 0.1 * (1 - V.frac)], 3),
        ([S >> I @ 0.3 * I, I >> R @ 0.1, R >> I @ 0.01, R >> V @ 0.03], 3 / 0.75),
        ([S >> I @ 0.1 * I, ss.Transition(I, R, p=0.1, dur=82), ss.Transition(I, V, p=0.9, dur=2)], 1),
        ([S >> I @ ss.seasonal(0.3, 0.5) * ss.periodic([2, 1, 0]) * I, I >> R @ 0.1], 3),
        ([S >> I @ 0.3 * I, V >> I @ 0.1 * I, S >> V @ 0.01 * I, I >> R @ 0.1], 3),
        ([S >> I @ 0.4 * A, S >> A @ 0.1 * I, I >> R @ 0.1, A >> R @ 0.1], 2),
        ([S >> E @ 0.3 * I, E >> I @ 0.2 * I, E >> I @ 0.1, E >> R @ 0.3, I >> R @ 0.1], 0.75),
    ],
)
def test_R0_of_textbook_models(members, expected):
    assert ss.Disease(**{f"flow{i}": member for i, member in enumerate(members)}).R0() == pytest.approx(
        expected, rel=1e-9
    )


@pytest.mark.parametrize("members", [[S >> I @ 0.3 * I], [S >> I @ 0.1], [S >> I @ 1e-4 * I.n**0.9, I >> R @ 0.1]])
def test_R0_says_when_it_is_not_defined(members):
    with pytest.raises(ValueError, match="not defined"):
        ss.Disease(*members).R0()


def test_R0_uses_the_mixing_of_the_sim_and_is_differentiable():
    disease = ss.SIR(beta=0.03)
    sim = ss.Sim(disease, networks=ss.MixingPool(n_contacts=10))
    other = sim.new(networks=ss.MixingPool(n_contacts=20))
    assert [disease.R0(), sim.sir.R0(), other.sir.R0()] == pytest.approx([3, 3, 6])
    assert jax.grad(lambda beta: sim.model.R0({"beta": beta}))(0.05) == pytest.approx(100)


def test_Rt_includes_immunity_and_changes_in_transmission():
    results = (
        ss.Sim(ss.SEIR(beta=ss.timeseries([0, 20], [0.5, 0.2], step=True), init=dict(R=0.2)), stop=40).run().results
    )
    expected = np.where(results.t < 20, 5, 2) * results.seir.S.values / 1e4
    np.testing.assert_allclose(results.seir.Rt, expected, rtol=1e-9)


@pytest.mark.parametrize(
    "rate", [0.3 * I, 0.3 * I.n / (S.n + I.n + R.n), lambda self: 0.3 * self.I.n / (self.S | self.I | self.R).n]
)
def test_Rt_is_one_at_an_endemic_equilibrium(rate):
    sirs = ss.Disease(S >> I @ rate, I >> R @ 0.1, R >> S @ 0.05, init_n=100)
    assert ss.Sim(sirs, stop=1000, dt=10).run().results["Rt"][-1] == pytest.approx(1, rel=1e-5)


def test_Rt_of_a_batch():
    model, betas = ss.Sim(ss.SIR(), stop=10).model, np.array([0.2, 0.4])
    results = jax.vmap(lambda beta: model({"beta": beta}))(betas)
    np.testing.assert_allclose(results.sir.Rt, 10 * betas[:, None] * results.sir.S.values / 1e4, rtol=1e-9)


def test_the_uk_contact_matrix(shared_data):
    matrix = pd.read_csv(shared_data / "uk_contacts_all.csv", index_col=0).to_numpy()
    population = pd.read_csv(shared_data / "uk_population_2020.csv", index_col=0)["population"]
    seir = ss.SEIR(beta=0.04, dur_exp=3, dur_inf=ss.erlang(2, 5), init_prev=1e-5)
    network = ss.contacts(shared_data / "uk_contacts_all.csv")
    sim = ss.Sim(seir, networks=network, stratify=dict(age=population), stop=600).run()
    sizes = population.to_numpy()
    assert seir.R0() == pytest.approx(max(abs(np.linalg.eigvals(0.2 * sizes[:, None] * matrix / sizes))), rel=1e-10)
    attack = fixed_point(
        lambda z: 1 - (1 - 1e-5) * np.exp(-0.2 * matrix @ z), np.ones(16), method="iteration", xtol=1e-13
    )
    np.testing.assert_allclose(sim.results.seir.R.by("age")[-1], attack * sizes, rtol=1e-5)
    assert not sim.notes

    parts = [ss.contacts(shared_data / f"uk_contacts_{x}.csv", name=x) for x in ("home", "school", "work", "others")]
    assert sim.new(networks=parts).model.R0() == pytest.approx(seir.R0(), rel=1e-3)


@pytest.mark.slow
def test_a_declared_R0_scales_transmission_and_has_a_gradient():
    matrix, groups = np.array([[5.0, 1], [1, 2]]), dict(age={0: 5e3, 20: 5e3})
    model = ss.Sim(ss.SIR(R0=2.5), networks=ss.contacts(matrix), stratify=groups, stop=30).model
    beta = 2.5 / 10 / max(abs(np.linalg.eigvals(matrix)))
    plain = ss.Sim(ss.SIR(beta=beta), networks=ss.contacts(matrix), stratify=groups, stop=30).model
    assert model.R0({"dur_inf": 3}) == pytest.approx(2.5)
    np.testing.assert_allclose(model()["I"], plain()["I"], rtol=1e-9)
    by_R0, by_beta = (
        jax.grad(lambda x, m=m, n=n: m({n: x})["I"][-1])(x) for m, n, x in [(model, "R0", 2.5), (plain, "beta", beta)]
    )
    assert by_R0 * 2.5 == pytest.approx(float(by_beta * beta), rel=1e-9)


def test_a_state_that_nobody_stays_in_has_no_part_in_R0():
    S, E, I, A, R = ss.states("S E I A R")
    disease = ss.Disease(
        infection=S >> E @ 0.4 * (I | A),
        split=ss.Transition(E, [I, A], dur=0, p=[0.6, 0.4]),
        recovery=I >> R @ 0.2,
        clearance=A >> R @ 0.1,
        init_n=10,
    )
    assert disease.R0() == pytest.approx(0.4 * (0.6 / 0.2 + 0.4 / 0.1))
    results = ss.Sim(disease, stop=5, solver="abm").run().results
    assert results.S[0] - results.S[-1] == results.infection.values.sum() > 0
