"""The search for modes: what it finds, what it costs, and what is said of those that no chain reaches."""

import itertools

import numpy as np
import pytest
from builders import A
from scipy import optimize

import starsim_jax as ss
from starsim_jax.backend.workers import workers
from starsim_jax.inference.methods import modes
from starsim_jax.inference.methods.downhill import downhill
from starsim_jax.inference.methods.optimisers import starting_points


def walk(days):
    rate = ss.random_walk(ss.par(5, prior=ss.lognormal(mean=5, std=2)), std=0.1, every=1)
    data = dict(t=np.arange(1, days + 1), arrive=np.full(days, 5))
    return ss.Sim(ss.Disease(arrive=ss.outside >> A @ rate), data=data).log_density(ss.poisson())


@pytest.mark.parametrize("wall", [np.inf, 1.3])
def test_a_descent_follows_a_curved_valley_and_keeps_off_where_the_loss_is_infinite(wall):
    def loss(x):
        return (optimize.rosen(x), optimize.rosen_der(x)) if abs(x).max() < wall else (np.inf, 0 * x)

    points = list(itertools.islice(downhill(loss, np.array([-1.2, 1.0, 0.5])), 200))
    assert len(points) < 100 and (np.diff([each.loss for each in points]) < 0).all()
    np.testing.assert_allclose(points[-1].x, 1, atol=0.03)


def test_the_starts_scatter_a_walk_as_its_prior_does():
    density = walk(30)
    points = np.array(starting_points(density, lambda x: (0.0, x), 16, np.random.default_rng(0)))
    steps = next(each for each in density.space.unknowns if each.low.size > 1)
    assert points[1:, steps.span].std() == pytest.approx(1, abs=0.15)


def test_a_large_posterior_with_one_mode_has_its_curvature_taken_once(monkeypatch):
    density, rng, calls = walk(200), np.random.default_rng(0), []
    size = density.space.size
    precisions, centre = np.geomspace(1, 1000, size), rng.standard_normal(size)

    def loss(x):
        calls.append(None)
        return precisions @ (x - centre) ** 2 / 2, precisions * (x - centre)

    monkeypatch.setattr(modes, "numpy_loss", lambda *_, **__: loss)
    with workers("", None, False) as team:
        (mode,) = modes.Geometry(density, team).modes(rng)
    np.testing.assert_allclose(mode.x, centre, atol=0.01)
    np.testing.assert_allclose(mode.root @ mode.root.T, np.diag(1 / precisions), atol=1e-6)
    # The curvature at every start's end, or even the 300 steps that each may take, would be over this.
    assert len(calls) < 10 * size


@pytest.mark.slow
def test_one_chain_says_that_it_has_missed_a_mode(tmp_path):
    root = ss.par(1, prior=ss.normal(0, 8), name="root")
    sim = ss.Sim(ss.Disease(arrive=ss.outside >> A @ (1 + root**2)), data=dict(t=[1], arrive=[50]))
    with pytest.warns(ss.FitWarning, match="more modes than there are chains"):
        fit = sim.fit(likelihood=ss.poisson(), method="nuts", chains=1)
    ss.save(tmp_path / "fit.ss", fit)
    with pytest.warns(ss.FitWarning, match="more modes than there are chains"):
        assert not ss.load(tmp_path / "fit.ss").resume(draws=100).converged
