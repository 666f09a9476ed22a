"""A fit is compiled to a later stop, which changes no posterior and serves the weeks that follow."""

import numpy as np
import pytest
from scipy import stats

import starsim_jax as ss
from starsim_jax.inference.density import numpy_loss
from starsim_jax.inference.preparing import FitArguments, prepared

COUNTS = [440, 1510, 2820, 2480, 1150]


def weekly(weeks):
    return dict(day=7 * np.arange(1, weeks + 1), infection=COUNTS[:weeks])


def density_of(sim, likelihood=None):
    arguments = FitArguments(None, likelihood or ss.nbinom(n=20), None, "lbfgs", 1, None, {})
    return prepared(sim, arguments).method.posterior


def sir(beta=None, **options):
    return ss.SIR(beta=ss.par(0.3, bounds=[0, 2]) if beta is None else beta, **options)


def walking():
    spread = ss.par(0.1, prior=ss.expon(mean=0.1), name="spread")
    return sir(ss.random_walk(ss.par(0.3, prior=ss.lognormal(mean=0.3, std=0.1), name="first"), spread, every=7))


def halved(start, multiply=0.5):
    return ss.modify("beta", multiply=multiply, when=ss.schedule(start=start))


def delayed():
    S, I, R = ss.states("S I R")
    case = S >> I @ ss.random_walk(ss.par(0.3, bounds=[0, 2], name="first"), 0.1, every=7) * I
    delay = ss.lognormal(mean=ss.par(4, bounds=[2, 9], name="delay"), std=2)
    flu = ss.Disease(case=case, recovery=I >> R @ 0.1, infection=ss.outcome(case, delay=delay), init_prev=0.01)
    return ss.Sim(flu, data=weekly(4))


def delivered():
    disease = sir()
    rounds = ss.Delivery(disease.S >> disease.R, when=9, coverage=ss.par(0.3, bounds=[0, 1], name="coverage"))
    return ss.Sim(disease, interventions=rounds, data=weekly(4))


def renewal():
    Rt = ss.random_walk(ss.par(2.0, bounds=[1, 4]), 0.1, every=7)
    gap = ss.gamma(mean=ss.par(5, bounds=[3, 7], name="gap"), std=2)
    disease = ss.library.Renewal(Rt=Rt, generation_time=gap, depletion=False)
    lockdown = ss.modify("Rt", multiply=0.6, when=ss.schedule(start=9))
    return ss.Sim(disease, interventions=lockdown, data=weekly(4))


SAME = {
    "renewal": renewal,
    "delayed": delayed,
    "delivered": delivered,
    "fitted date": lambda: ss.Sim(sir(), interventions=halved(ss.par(9.3, bounds=[0, 60])), data=weekly(4)),
    "seasonal": lambda: ss.Sim(sir(ss.seasonal(ss.par(0.3, bounds=[0, 2]), 0.2)), burn_in=3, data=weekly(4)),
    "fixed steps": lambda: ss.Sim(walking(), solver=ss.solvers.ode("rk4"), dt=3.5, data=weekly(4)),
    "levels": lambda: ss.Sim(sir(), data=dict(day=[9, 16, 23], I=[400, 1500, 3000])),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SAME)
def test_the_longer_density_has_the_value_and_the_gradient_of_the_sims_own(name):
    sim = SAME[name]()
    density, own = density_of(sim), sim.log_density(ss.nbinom(n=20))
    assert density.horizon.density.model.program.timeline.stop == 42
    x = np.asarray(own.initial) + 0.1 * np.random.default_rng(1).standard_normal(own.space.size)
    for found, expected in zip(numpy_loss(density, True, True)(x), own.value_and_grad(x), strict=True):
        np.testing.assert_allclose(-found, expected, rtol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["in steps", "smoothly"])
def test_a_value_counts_as_out_of_range_up_to_the_stop_and_not_after_it(kind):
    last = ss.par(0.2, bounds=[-1, 1], name="last")
    if kind == "in steps":
        beta, inside, outside = ss.timeseries([0, 20, 28], [0.3, last + 0.5, last], step=True), -0.4, -0.6
    else:
        # At the stop it is halfway to `last`.
        beta, inside, outside = ss.timeseries([0, 56], [0.3, last]), -0.299, -0.301
    density = density_of(ss.Sim(sir(beta), data=weekly(4)))
    assert density.horizon.density is not density
    losses = [numpy_loss(density, True)(density.unconstrain({"last": x}))[0] for x in (inside, outside)]
    assert np.isfinite(losses[0]) and losses[1] == np.inf


def only_up_to_30(t):
    if t > 30:
        raise KeyError(t)
    return 1.0 if t < 10 else 0.5


@pytest.mark.parametrize(
    "make",
    [
        lambda: ss.Sim(sir(), interventions=halved(0, only_up_to_30), data=weekly(4)),
        lambda: ss.Sim(sir(), interventions=halved(0, ss.timeseries({0: 1, 35: 0.5}) ** ss.par(2.0)), data=weekly(4)),
        lambda: ss.Sim(sir(), data=dict(day=[7, 27.5], I=[400, 3000])),
        lambda: ss.Sim(sir(), until=5000, data=weekly(4)),
    ],
)
def test_a_model_that_may_differ_at_a_later_stop_is_compiled_to_its_own(make):
    density = density_of(make())
    assert density.horizon.density is density


def test_a_large_fit_has_only_its_own_numbers():
    beta = ss.random_walk(ss.par(0.3, prior=ss.lognormal(mean=0.3, std=0.1), name="first"), 0.1, every=7, by="age")
    sim = ss.Sim(sir(beta), stratify=dict(age=dict.fromkeys(range(70), 100)), data=weekly(4))
    method = prepared(sim, FitArguments(None, ss.poisson(), None, "nuts", 1, None, {})).method
    assert (len(method.posterior.horizon.is_own), len(method.horizon.is_own)) == (1 + 3 * 70, 1 + 3 * 70)


@pytest.mark.slow
def test_another_week_compiles_nothing_and_has_only_its_own_steps(compilations):
    fit = ss.Sim(walking(), data=weekly(3)).fit(likelihood=ss.nbinom(n=20), method="lbfgs")
    fit.summarize()
    assert len(fit.sim.results.t) == 22
    compilations.clear()
    later = fit.update(weekly(4))
    assert len(later.summarize()) == 5 and len(later.sim.results.t) == 29 and not compilations
    assert later.pars["beta_steps"].shape == (3,)
    own = later.sim.new().run().results["infection"].values
    np.testing.assert_allclose(later.sim.results["infection"].values, own, rtol=1e-10)
    means = np.asarray(own)[1:].reshape(4, 7).sum(1)
    assert later.log_likelihood == pytest.approx(stats.nbinom.logpmf(COUNTS[:4], 20, 20 / (20 + means)).sum())


@pytest.mark.slow
def test_another_date_for_an_intervention_compiles_nothing_and_is_fitted_as_its_own(compilations):
    for day in (9, 14):
        compilations.clear()
        sim = ss.Sim(sir(), interventions=halved(day), data=weekly(4))
        fit = sim.fit(likelihood=ss.nbinom(n=20), method="lbfgs")
        found = fit.log_likelihood
    assert not compilations
    means = np.asarray(fit.sim.results["infection"].values)[1:].reshape(4, 7).sum(1)
    assert found == pytest.approx(stats.nbinom.logpmf(COUNTS[:4], 20, 20 / (20 + means)).sum())


@pytest.mark.slow
def test_nuts_draws_from_the_posterior_of_the_sims_own_steps_and_next_week_compiles_nothing(compilations):
    # The data say next to nothing, so the posterior is the prior.
    fit = ss.Sim(walking(), data=weekly(3)).fit(likelihood=ss.normal(std=1e7), method="nuts")
    compilations.clear()
    later = fit.update(weekly(4))
    assert not compilations and later.converged
    assert later.samples["beta_steps"].shape == (4, 1000, 3) and later.state.chains[0].x.shape == (5,)
    for name, row in later.table.items():
        mean, std = {"first": (0.3, 0.1), "spread": (0.1, 0.1)}.get(name, (0, 1))
        assert abs(row["mean"] - mean) < 4 * std / row["ess"] ** 0.5
        assert abs(row["sd"] / std - 1) < 4 * (2 / row["ess_tail"]) ** 0.5
    # With momentum in the later steps, no trajectory would turn so soon.
    assert later._found.outcome.stats["n_steps"].mean() < 10
