"""Coordinates without a funnel, and the modes found in them, on models that are linear enough for a closed form."""

import jax
import numpy as np
import pytest
from scipy import optimize, stats

import starsim_jax as ss
from starsim_jax.backend.workers import workers
from starsim_jax.inference.methods.modes import Geometry
from starsim_jax.inference.recentring import Spreads

(S,) = ss.states("S")
PLACES, ARRIVALS, ERRORS = list("abcde"), np.array([44.0, 58, 61, 50, 39]), np.array([0.1, 0.1, 1, 30, 30])


def arrivals(rate):
    data = {"t": [1] * 5, "place": PLACES, "arrive": ARRIVALS, "error": ERRORS}
    sim = ss.Sim(ss.Disease(arrive=ss.outside >> S @ rate), stratify=dict(place=PLACES), data=data, stop=4)
    return sim.log_density(ss.normal(std="error"))


def pooled(family):
    mean, std = ss.par(50, prior=ss.normal(50, 5), name="mean"), ss.par(3, prior=ss.expon(mean=5), name="std")
    return ss.par(50, by="place", prior=family(mean=mean, std=std), name="rate")


def walk(std):
    return ss.random_walk(ss.par(1, prior=ss.lognormal(mean=1, std=1)), std=std, by="place")


def shaped():
    common = ss.gaussian_process(ss.par(50, bounds=[1, 99]), 0.3, ss.par(ss.weeks(1), bounds=[0.5, 2]))
    persistence = ss.par(0.5, bounds=[0, 1], by="place")
    return common * ss.autoregressive(1, ss.par(0.1, bounds=[0, 1]), persistence, "change")


@pytest.mark.parametrize(
    ("rate", "groups"),
    [
        (lambda: pooled(ss.lognormal) * walk(ss.par(0.1, bounds=[0, 1], by="place")), 2),
        (lambda: pooled(ss.gamma), 1),
        pytest.param(shaped, 2, marks=pytest.mark.slow),
    ],
    ids=["a hierarchy and walks", "a centred hierarchy", "a fitted length and persistences"],
)
def test_the_change_is_invertible_and_its_jacobian_is_counted(rate, groups):
    """Whatever the curvature, so a random one will do."""
    density, rng = arrivals(rate()), np.random.default_rng(0)
    spreads, size = Spreads(density.space), density.space.size
    scalings = jax.jit(spreads.scalings)
    x, root = np.asarray(density.initial), 0.1 * rng.standard_normal((size, size - len(spreads.hyper)))
    recentring, y = spreads.recentring(x, root, jax.device_get(scalings(x))), x + 0.5 * rng.standard_normal(size)

    def position(y):
        found = spreads.position(recentring, y)
        return found[0], found

    slopes, (x, log_jacobian) = jax.device_get(jax.jit(jax.jacfwd(position, has_aux=True))(y))
    assert len(spreads.groups) == groups and log_jacobian == pytest.approx(np.linalg.slogdet(slopes)[1])
    np.testing.assert_allclose(spreads.recentred(recentring, x, jax.device_get(scalings(x))), y, atol=1e-8)


def test_a_spread_that_is_fixed_or_changes_in_time_needs_no_change():
    changing = ss.timeseries([0, 4], [ss.par(0.1, bounds=[0, 1]), 0.2])
    assert not Spreads(arrivals(walk(0.1)).space).groups and not Spreads(arrivals(walk(changing)).space).groups


@pytest.mark.slow
def test_the_mode_is_that_of_the_spreads_marginal_and_the_members_are_standard_at_any_spread():
    """The errors differ 300-fold, so neither centred nor standard scores would suit all five places."""

    def marginal(x):
        mean, std = x[0], np.exp(x[1])
        fit = stats.norm.logpdf(ARRIVALS, mean, np.hypot(std, ERRORS)).sum()
        return -(fit + stats.norm.logpdf(mean, 50, 5) + stats.expon.logpdf(std, scale=5) + x[1])

    density, exact = arrivals(pooled(ss.normal)), optimize.minimize(marginal, [50, 1])
    with workers("", None, False) as team:
        geometry = Geometry(density, team)
        (mode,) = geometry.modes(np.random.default_rng(0))
    found = density.constrain(mode.x)
    np.testing.assert_allclose([found["mean"], np.log(found["std"])], exact.x, rtol=2e-3)
    loss, scores = geometry.loss(mode.recentring), np.array([0, 0, 1, -2, 0.5, 1, -1])
    for change in (-5, 0, 0.7):
        y = mode.centre + change * np.eye(7)[1]
        assert loss(y + mode.root @ scores)[0] - loss(y)[0] == pytest.approx(scores @ scores / 2, rel=0.05)
