"""States that are not people: water and mosquitoes."""

import jax
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import starsim_jax as ss


def classical(m=2.0, a=0.3, b=0.5, c=0.2, g=0.1, n=10, r=0.01):
    return m * a**2 * b * c * np.exp(-g * n) / (g * r)


def test_ross_macdonalds_R0_is_the_square_root_of_the_classical_value():
    sim = ss.Sim(ss.library.Malaria(), stop=1500)
    assert sim.model.R0() == pytest.approx(np.sqrt(classical()), rel=1e-6)
    assert jax.grad(lambda a: sim.model.R0({"biting": a}))(0.3) == pytest.approx(np.sqrt(classical()) / 0.3, rel=1e-6)
    # Macdonald's equilibrium, in terms of the stability index a c / g.
    assert sim.run().results.I.values[-1] / 1e4 == pytest.approx((classical() - 1) / (classical() + 0.6), rel=1e-3)


@pytest.mark.parametrize("births, equilibrium", [("constant", 3e4), ("logistic", 2e4), ("balanced", 500.0)])
def test_R0_has_the_vectors_at_their_equilibrium_without_infection(births, equilibrium):
    (S, I), (Sm, Im) = ss.states("S I"), ss.states("Sm Im", people=False)
    vectors = (Sm | Im).n
    rates = dict(constant=3e3, logistic=0.5 * vectors * (1 - vectors / 2.5e4), balanced=0.1 * vectors)
    disease = ss.Disease(
        S >> I @ 0.15 * Im.n / (S | I).n,
        I >> S @ 0.01,
        ss.outside >> Sm @ rates[births],
        Sm >> Im @ 0.06 * I.frac,
        Sm >> ss.dead @ 0.1,
        Im >> ss.dead @ 0.1,
        init_n=dict(Sm=400, Im=100),
    )
    assert disease.R0() == pytest.approx(np.sqrt(classical(m=equilibrium / 1e4, n=0)), rel=1e-6)


def test_cholera_is_codecos_equations_with_water_for_each_place():
    sizes = dict(town=2e4, village=5e3)
    disease = ss.library.Cholera(init_n=dict(W=ss.by(place=[1e4, 3e3])))
    sim = ss.Sim(disease, stratify=dict(age={0: 0.4, 15: 0.6}, place=sizes), stop=200).run()

    def slopes(_, y):
        s, i, w = y.reshape(3, 2)
        return np.concatenate([-s * w / (w + 1e6), s * w / (w + 1e6) - i / 5, 10 * i - 0.33 * w])

    wanted = solve_ivp(slopes, (0, 200), [2e4, 5e3, 0, 0, 1e4, 3e3], t_eval=range(201), rtol=1e-9, atol=1e-9).y
    for name, rows in (("I", wanted[2:4]), ("W", wanted[4:])):
        assert (abs(sim.results[name].by("place").values - rows.T).max(0) < 1e-4 * rows.max(1)).all()
    assert [dimension.name for dimension in sim.results.W.dimensions] == ["place"]
    assert sim.model.R0() == pytest.approx(10 * 2e4 * 5 / (1e6 * 0.33))
    assert np.asarray(sim.results.Rt.by("place"))[-1] == pytest.approx(10 * 5 / 0.33e6 * wanted[:2, -1], rel=1e-3)


@pytest.mark.parametrize("solver", ["binomial", "gillespie", "abm"])
def test_a_reservoir_stays_a_real_number_however_large_or_fast(solver):
    (S, I), W = ss.states("S I"), ss.State("W", people=False)
    disease = ss.Disease(S >> I @ 0, ss.outside >> W @ (1e17 / 3) * I.n, W >> ss.outside @ 30, init_n=dict(I=7))
    results = ss.Sim(disease, total_pop=100, stop=3, solver=solver).run().results
    assert results.W.values[-1] == pytest.approx(7e17 / 90, rel=1e-9)
    assert (results.S.values == 93).all()


@pytest.mark.slow
def test_library_models_keep_their_background_beside_any_starting_values():
    def start(disease, *states):
        results = ss.Sim(disease, total_pop=1000, stop=1).run().results
        return [float(results[state][0]) for state in states]

    assert start(ss.library.Malaria(init=ss.shares(S=9, I=1)), "I", "Sm") == pytest.approx([100, 2000])
    assert start(ss.library.Malaria(init_n=dict(Sm=500, I=10)), "I", "Sm") == pytest.approx([10, 500])
    assert start(ss.library.Respiratory(init=dict(A=0.01)), "A", "E") == pytest.approx([10, 0])
