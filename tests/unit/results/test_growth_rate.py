"""`results["growth_rate"]`, against the Euler-Lotka equation."""

import jax
import numpy as np
import pytest

import starsim_jax as ss


def test_each_place_grows_at_its_own_rate_and_the_whole_as_their_sum():
    seir = ss.SEIR(beta=ss.by(place=[0.5, 0.15]), dur_exp=3, dur_inf=5, init_n=ss.by(place=[1, 1e4]))
    results = ss.Sim(seir, stratify=dict(place=dict(a=1e12, b=1e12)), stop=40, dt=2, verbose=0).run().results
    # The roots of R0 = (1 + 3 r) (1 + 5 r).
    rates = [np.roots([15, 8, 1 - R0]).max() for R0 in (2.5, 0.75)]
    np.testing.assert_allclose(results["growth_rate"].by("place").values[-1], rates, rtol=1e-3)
    infected = results["E"].values + results["I"].values
    np.testing.assert_allclose(results.seir.growth_rate.values[1:], np.diff(np.log(infected)) / 2, atol=1e-12)
    empty = jax.tree.map(lambda each: each * (np.arange(21) < 10)[:, None] if each.shape == (21, 2) else each, results)
    assert empty["growth_rate"].values[10:12].tolist() == [-1, 0]


@pytest.mark.slow
def test_a_renewal_process_has_its_rate_from_the_start_with_bands_and_a_gradient():
    # Its steps are longer than the sim's, within which its cases only rise.
    renewal = ss.library.Renewal(ss.by(place=[2.0, 0.8]), generation_time=6, depletion=False, every=2)
    sim = ss.Sim(renewal, stratify=dict(place=dict(a=1e4, b=1e4)), stop=12, verbose=0).run()
    np.testing.assert_allclose(sim.results["growth_rate"].by("place").values, np.log([[2, 0.8]] * 13) / 6, rtol=1e-9)
    slope = jax.jit(jax.grad(lambda Rt: sim.model(dict(Rt=Rt))["growth_rate"].select(place="a").values[-1]))
    np.testing.assert_allclose(slope(np.array([2, 0.8])), [1 / (2 * 6), 0], atol=1e-9)
    assert sim.plot("growth_rate", by="place").axes[0].get_title("left") == "growth_rate"


@pytest.mark.slow
def test_a_result_of_the_user_s_keeps_the_name():
    S, I = ss.states("S I")
    own = ss.Disease(infection=S >> I @ 0.1 * I, growth_rate=2 * I.n, init_n=5)
    assert ss.Sim(own, stop=2, verbose=0).run().results["growth_rate"].values[0] == 10
