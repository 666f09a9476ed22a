"""ChEES, vectorised NUTS, nested R-hat, fits on several devices, and single precision."""

import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import stats

import starsim_jax as ss
from starsim_jax import demo
from starsim_jax.backend.workers import workers
from starsim_jax.inference import scenario_runs
from starsim_jax.inference.methods import choice, diagnostics, modes, nuts, placing
from starsim_jax.model import families

pytestmark = pytest.mark.optimised

# By quadrature: the mean and the standard deviation.
SCHOOL = {"beta": (1.7349, 0.0528), "gamma": (0.5420, 0.0454), "phi_inv": (0.1375, 0.0748)}


def assert_is_the_school_posterior(samples):
    for name, (mean, sd) in SCHOOL.items():
        draws, squares = np.asarray(samples[name]), (np.asarray(samples[name]) - mean) ** 2
        assert abs(draws.mean() - mean) < 4 * sd / np.sqrt(diagnostics.effective_size(draws)) + 5e-5
        assert abs(squares.mean() - sd**2) < 4 * squares.std() / np.sqrt(diagnostics.effective_size(squares))


@pytest.mark.slow
def test_chees_finds_the_boarding_school_posterior_and_says_how(capsys):
    sim, likelihood = demo.boarding_school(verbose=1)
    fit = sim.fit(likelihood=likelihood, method="chees", chains=64, warmup=200)
    assert_is_the_school_posterior(fit.samples)
    assert fit.converged and fit.samples["beta"].shape == (64, 100) and fit.summarize().ess.min() > 1500
    said = capsys.readouterr().out
    assert "fit: chees on the" in said and "forward mode, for 2 of" in said and "R-hat is nested" in said


def test_nested_r_hat_passes_short_chains_that_have_forgotten_their_starts():
    rng = np.random.default_rng(0)
    slow = rng.standard_normal((512, 1)) + 0.1 * rng.standard_normal((512, 6))
    assert diagnostics.r_hat(slow) > 2 and diagnostics.mixing(slow) < 1.02
    assert diagnostics.mixing(slow + np.repeat(np.arange(8), 64)[:, None] / 4) > 1.1


def test_a_few_stray_chains_among_many_are_found():
    x = np.random.default_rng(0).standard_normal((256, 50, 2))
    assert diagnostics.stray_chains(x) == 0
    x[3, :, 1], x[7] = x[3, :, 1] + 30, x[7, 0]
    assert diagnostics.stray_chains(x) == 2


def test_every_mode_that_could_hold_mass_gets_a_chain(monkeypatch):
    def loss(x):
        """Three modes of one height, of which the outer two are narrow."""
        terms = np.exp(-np.array([8, 0.5, 8]) * (x - [-3, 0, 3]) ** 2) + 1e-300
        return -np.log(terms.sum()), np.array([terms @ (np.array([16, 1, 16]) * (x - [-3, 0, 3])) / terms.sum()])

    sim = ss.Sim(ss.SIR(beta=ss.par(0.5, bounds=[0, 1])), data=dict(t=[1], I=[1]))
    sampler = nuts.NUTS(sim, sim.log_density(ss.poisson()), 1, chains=3)
    monkeypatch.setattr(modes, "numpy_loss", lambda *_, **__: loss)
    monkeypatch.setattr(modes, "starting_points", lambda *_: list(np.array([0.2] * 6 + [-3.1, 3.1])[:, None]))
    with workers("", None, False) as team:
        starts = np.ravel(sampler._starts(modes.Geometry(sampler.posterior, team), np.random.default_rng(1))[0][0])
    assert starts.min() < -1.5 and starts.max() > 1.5


def on_four_devices():
    from outbreaks import household

    ss.options.verbose = 0
    filters = [ss.fit.ParticleFilter(*household(), particles=200, devices=each) for each in (1, 4)]
    passes = [jax.value_and_grad(each)({"beta": 0.8}) for each in filters]
    assert len(scenario_runs.filter_for(household(stop=20)[0], filters[1]._filter).posterior.devices) == 4
    sim, likelihood = demo.boarding_school()
    fit = sim.fit(likelihood=likelihood, method="nuts", devices=4, chains=32, warmup=100, draws=40)
    found = [[float(value), float(slope["beta"])] for value, slope in passes]
    print(json.dumps([found, {name: each.tolist() for name, each in fit.samples.items()}]))


@pytest.mark.slow
def test_particles_and_chains_are_shared_between_devices():
    settings = dict(JAX_NUM_CPU_DEVICES="4", JAX_PLATFORMS="cpu", JAX_DISABLE_MOST_OPTIMIZATIONS="1")
    settings["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
    command = [sys.executable, "-c", "import test_many_chains as t; t.on_four_devices()"]
    done = subprocess.run(command, cwd=Path(__file__).parent, env=os.environ | settings, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    passes, samples = json.loads(done.stdout.splitlines()[-1])
    np.testing.assert_allclose(*passes, rtol=1e-10)
    assert_is_the_school_posterior(samples)


def test_a_fit_goes_to_a_gpu_only_with_enough_work(monkeypatch):
    class Gpu:
        platform = "gpu"

    monkeypatch.setattr(placing, "placed", lambda *_: type("Placement", (), dict(devices=(Gpu(),))))
    sim, likelihood = demo.boarding_school()
    density = sim.log_density(likelihood)
    chosen = [("nuts", {}), ("lbfgs", {}), ("nuts", dict(chains=64)), ("chees", {})]
    makers = [functools.partial(choice.method_for(sim, density, name), **settings) for name, settings in chosen]
    kinds = [placing.devices_for(sim, density, make, None)[0][0].platform for make in makers]
    assert kinds == ["cpu", "cpu", "gpu", "gpu"]


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="needs a machine without a GPU")
def test_bad_input():
    sim, likelihood = demo.boarding_school()
    with pytest.raises(ss.CapabilityError, match="no GPU"):
        sim.fit(likelihood=likelihood, devices="gpu")
    with pytest.raises(ValueError, match="chains= of method='chees'"):
        sim.fit(likelihood=likelihood, method="chees", chains=4)
    with pytest.raises(ValueError, match="True, False or 'interpret'"):
        ss.options.fused = "on"


def test_single_precision_keeps_a_national_epidemic_and_its_likelihood():
    def infectious():
        return np.asarray(ss.Sim(ss.SEIR(beta=0.5, init_n=10), total_pop=1e8, stop=200).run().results["I"])

    counts = np.array([0, 3, 29, 30, 500, 1e4, 3e6])
    means, double = (1.002 * counts + 1).astype(np.float32), infectious()
    with jax.enable_x64(False):
        single = infectious()
        logs = jax.jit(
            lambda: [
                families.Poisson(means).logpdf(counts),
                families.NegativeBinomial(means, 20.0).logpdf(counts),
                families.Binomial(2.0**26, means / 2**26).logpdf(counts),
            ]
        )()
    assert single.dtype == np.float32 and abs(single - double).max() < 1e-4 * double.max()
    means = means.astype(float)
    exact = stats.poisson(means), stats.nbinom(20, 20 / (20 + means)), stats.binom(2**26, means / 2**26)
    np.testing.assert_allclose(logs, [each.logpmf(counts) for each in exact], atol=2e-3)
