"""`fit.models()` and `fit.project(pars=)`."""

import functools

import jax
import numpy as np
import pytest
from scipy import optimize, stats

import starsim_jax as ss

pytestmark = pytest.mark.slow
DRAWS, STOP = 40, 84
SHARE = ss.par(0.5, name="share")
CAMPAIGN = ss.vaccinate(ss.Vaccine(efficacy=0.9), when=35, coverage=0.6 * ss.by(place=[SHARE, 1 - SHARE]))


@pytest.fixture(scope="module")
def fit():
    Rt = ss.random_walk(ss.par(1.4, bounds=[0.5, 3]), 0.05, every=7) * ss.by(place=[1, 0.9])
    flu = ss.library.Renewal(Rt, [0, 0.2, 0.5, 0.3], init_n=20)
    data = dict(day=[7, 14, 21, 28], infection=[100, 215, 430, 900])
    sim = ss.Sim(flu, stratify=dict(place=dict(a=5e4, b=5e4)), data=data, verbose=0)
    return sim.fit(likelihood=ss.poisson(), method="laplace")


@pytest.fixture(scope="module")
def models(fit):
    return fit.models(DRAWS, stop=STOP, interventions=CAMPAIGN)


def test_the_models_are_a_projection_s_draws_with_walks_that_go_on(fit, models):
    future = fit.project(STOP, DRAWS, CAMPAIGN)
    np.testing.assert_allclose(models()["infection"].values, future.results["infection"].values, rtol=1e-6)
    (steps,) = (np.asarray(each) for name, each in models.pars.items() if name.endswith("_steps"))
    assert steps.shape == (DRAWS, 11) and stats.kstest(steps[:, 4:].ravel(), "norm").pvalue > 0.01
    with pytest.raises(ValueError, match="axis of draws"):
        models.R0()
    for name in ("Rt", "growth_rate"):
        bands = future.quantiles(results=name, by="place").to_numpy()
        assert bands.shape == (2 * (STOP + 1), 3) and (np.diff(bands) > 0).all()


def test_an_allocation_s_gradient_is_that_of_differences_and_its_optimum_that_of_a_grid(models):
    def infections(share):
        return jax.vmap(lambda model: model(dict(share=share))["infection"].values.sum())(models).mean()

    both = jax.jit(jax.value_and_grad(infections))
    assert float(both(0.4)[1]) == pytest.approx(float(both(0.401)[0] - both(0.399)[0]) / 0.002, rel=1e-3)
    best = optimize.minimize(lambda x: jax.device_get(both(float(x[0]))), [0.3], jac=True, bounds=[(0, 1)]).x[0]
    grid = np.linspace(0, 1, 21)
    assert 0.05 < best < 0.95 and abs(best - grid[np.argmin([both(float(x))[0] for x in grid])]) <= 0.05


def test_scenarios_take_other_values_and_priors(fit, models):
    pars = dict(declared=None, uneven=dict(share=0.8), unsure=dict(efficacy=ss.uniform(0.2, 0.4)))
    futures = fit.project(STOP, DRAWS, CAMPAIGN, pars=pars)
    found = {name: np.asarray(each["infection"].values) for name, each in futures.results.items()}
    np.testing.assert_allclose(found["uneven"], models(dict(share=0.8))["infection"].values, rtol=1e-6)
    drawn = np.asarray(futures.results["unsure"].pars["vaccine.efficacy"])
    assert stats.kstest(drawn, stats.uniform(0.2, 0.2).cdf).pvalue > 0.01
    assert (found["unsure"].sum(1) > found["declared"].sum(1)).all()


def test_values_that_would_rewrite_the_fitted_past_are_refused_unless_that_is_asked_for(fit):
    # As in the other tests, whose compiled run it then shares.
    project = functools.partial(fit.project, STOP, DRAWS, CAMPAIGN)
    with pytest.raises(ValueError, match="changes infection while there are data"):
        project(pars=dict(init_n=40))
    twice = project(pars=dict(init_n=40), conditioned=False).results["infection"].values[:, 1]
    np.testing.assert_allclose(twice, 2 * project().results["infection"].values[:, 1], rtol=1e-3)


def test_a_best_point_has_one_run_at_other_values():
    data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
    fit = ss.Sim(ss.SIR(), data=data, verbose=0).fit(pars=dict(beta=[0, 2]), likelihood=ss.poisson())
    other = fit.project(pars=dict(beta=0.2), conditioned=False)
    np.testing.assert_allclose(other.results["I"].values, fit.declared.model(dict(beta=0.2))["I"].values, rtol=1e-6)
    assert other.pars["beta"] == 0.2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (dict(pars=dict(efficacy=0.5)), "efficacy"),
        (dict(interventions=dict(a=None, b=CAMPAIGN), pars=dict(a=dict(efficacy=0.5))), "efficacy"),
        (dict(interventions=dict(a=None), pars=dict(b={})), "has the scenario 'b'"),
        (dict(pars=dict(a={}, init_n=3)), "both values and scenarios"),
    ],
)
def test_values_that_no_scenario_can_use_are_refused(fit, options, cause):
    with pytest.raises(ValueError, match=cause):
        fit.project(STOP, **options)
