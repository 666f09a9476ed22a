"""What NUTS does by itself: shorter steps in corners, a longer warm-up, and more draws."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from outbreaks import rebuilt
from scipy.signal import lfilter

import starsim_jax as ss
from starsim_jax.backend.loops import one_loop
from starsim_jax.backend.random_keys import random_keys
from starsim_jax.inference.methods import diagnostics, hamiltonian, modes, nuts
from starsim_jax.inference.methods.leapfrog import Trail, halving_leapfrog

(S,) = ss.states("S")


def arrivals():
    disease = ss.Disease(arrive=ss.outside >> S @ ss.par(50, prior=ss.normal(50, 5), name="rate"))
    return ss.Sim(disease, data={"t": [1, 2], "arrive": [44.0, 58]})


def fitted(**settings):
    return arrivals().fit(likelihood=ss.normal(std=4), method="nuts", **settings)


@pytest.mark.slow
def test_halved_steps_reach_the_neck_of_a_funnel_as_often_as_they_should():
    """A step of 0.7 is unstable wherever the log variance is below -2.1, which is 15% of the time."""
    from blackjax.mcmc import hmc
    from blackjax.mcmc.nuts import build_kernel

    both = jax.value_and_grad(lambda x: -(x[0] ** 2) / 8 - x[1] ** 2 * jnp.exp(-x[0]) / 2 - x[0] / 2)
    kernel = build_kernel(lambda *_: halving_leapfrog(both, lambda p: p, lambda g: g))

    def draw(x, key):
        value, gradient = both(x)
        state = hmc.HMCState(x, value, Trail(gradient, gradient, jnp.array(0), jnp.array(False)))
        x = kernel(jax.random.wrap_key_data(key), state, None, 0.7, jnp.ones(2), 6)[0].position
        return x, x[0]

    keys = random_keys(np.random.default_rng(0), 120_000)
    logs = (
        np.asarray(jax.jit(lambda: one_loop(lambda keys: jax.lax.scan(draw, jnp.ones(2), keys)[1], keys))()).reshape(
            4, -1
        )
        / 2
    )
    for values, exact in ((logs, 0), (logs**2, 1), (1.0 * (logs < -2), 0.02275)):
        assert abs(values.mean() - exact) < 4 * values.std() / np.sqrt(diagnostics.effective_size(values))
    assert diagnostics.tail_size(logs) > 1200


def test_the_tails_effective_size_sees_what_the_bulks_does_not():
    rng = np.random.default_rng(0)
    scales = np.exp(0.14 * lfilter([1], [1, -0.99], rng.standard_normal((4, 4000))))
    draws = scales * rng.standard_normal(scales.shape)
    assert diagnostics.tail_size(draws) < diagnostics.effective_size(draws) / 5
    assert diagnostics.tail_size(draws / scales) == pytest.approx(draws.size, rel=0.1)
    (problem,) = diagnostics.mixing_problems(draws[..., None], {"beta": dict(ess=900, ess_tail=90, r_hat=1)})
    assert "only 90 for the tails of beta" in problem


def test_gradients_correct_a_covariance_from_fewer_draws_than_numbers():
    rng, root = np.random.default_rng(0), np.diag([0.02, 50, *[1.0] * 198])
    for _ in range(5):
        draws = rng.standard_normal((100, 200))
        scales, directions = hamiltonian.correction(draws @ root.T, -draws @ np.linalg.inv(root))
        root = (directions / scales).T @ root
    left = np.linalg.svd(root, compute_uv=False)
    assert left.min() > 0.5 and left.max() < 2 and np.median(left) == pytest.approx(1, abs=0.1)


@pytest.mark.slow
def test_chains_go_on_until_they_have_enough_draws_unless_the_number_is_given(monkeypatch):
    monkeypatch.setattr(nuts, "USUAL_DRAWS", 100)
    monkeypatch.setattr(nuts, "_STUCK", np.inf)
    fit = fitted()
    taken = fit.samples["rate"].shape[1]
    assert fit.converged and taken > 100 and min(fit.table["rate"]["ess"], fit.table["rate"]["ess_tail"]) >= 400
    assert rebuilt(fit).resume(draws=7).samples["rate"].shape[1] == taken + 7
    with pytest.warns(ss.FitWarning):
        given = fitted(draws=100)
        monkeypatch.setattr(nuts, "MOST_DRAWS", 160)
        monkeypatch.setattr(nuts, "shortfall", lambda *_: 1.1)
        assert fitted().samples["rate"].shape[1] == 160
    np.testing.assert_array_equal(given.samples["rate"], fit.samples["rate"][:, :100])


@pytest.mark.slow
def test_chains_that_stick_begin_again_with_shorter_steps_and_say_so(monkeypatch):
    monkeypatch.setattr(nuts, "shortfall", lambda *_: 100.0)
    fit, given = fitted(), fitted(target_accept=0.8)
    shorter, usual = (each.state.chains[0].tuning.log_step_size_avg for each in (fit, given))
    assert np.exp(usual - shorter) == pytest.approx(9) and fit.samples["rate"].shape == (4, 1000)
    assert "9 times shorter" in rebuilt(fit).notes[0] and not given.notes


@pytest.mark.slow
def test_warm_up_lengthens_when_the_curvature_was_a_poor_guide_unless_its_length_is_given(monkeypatch):
    def warmup(fit):
        return int(fit.state.chains[0].iteration) - fit.samples["rate"].shape[1]

    assert warmup(fitted()) == 150
    monkeypatch.setattr(modes, "root_of", lambda precision: 0.03 * np.eye(1))
    assert 150 < warmup(fit := fitted()) <= 1000 and fit.converged
    assert warmup(fitted(warmup=150)) == 150
