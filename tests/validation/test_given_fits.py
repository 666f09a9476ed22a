"""Priors, likelihoods and walks are used as they were given; and modifiers and Rt in larger models."""

import jax
import numpy as np
import pytest
from scipy import optimize, stats
from scipy.integrate import solve_ivp

import starsim_jax as ss

S, I, R = ss.states("S I R")
DAYS, LEFT = np.array([2.0, 4, 6, 8]), np.array([700, 430, 330, 170])
PLACES = dict(place=dict(a=4e3, b=6e3))


def decay(rate=None, **options):
    rate = ss.par(0.2, bounds=[0, 2]) if rate is None else rate
    return ss.Sim(ss.Disease(recovery=I >> R @ rate), total_pop=1000, data=dict(day=DAYS, I=LEFT), **options)


def later(factor, **options):
    return ss.modify("recovery", multiply=factor, when=ss.schedule(start=8), name="later", **options)


@pytest.fixture(scope="module")
def best():
    return decay().fit(likelihood=ss.poisson(), starts=1)


def test_a_prior_in_a_scenario_is_drawn_and_paired(best):
    factor = ss.par(2, prior=ss.gamma(mean=2, std=1), bounds=[0, 3], name="factor")
    scenarios = dict(
        base=None, one=later(factor), same=later(factor), other=later(ss.par(1, bounds=[0, 2], name="factor"))
    )
    future = best.project(stop=10, interventions=scenarios, draws=500)
    drawn, prior = future.pars["one.factor"], stats.gamma(4, scale=0.5)
    assert stats.kstest(drawn, lambda x: prior.cdf(x) / prior.cdf(3)).pvalue > 0.01
    assert stats.kstest(future.pars["other.factor"], stats.uniform(0, 2).cdf).pvalue > 0.01
    left = {name: np.asarray(results.I)[:, -1] for name, results in future.results.items()}
    np.testing.assert_allclose(left["one"], 1000 * np.exp(-best.pars["rate"] * (8 + 2 * drawn)), rtol=1e-3)
    np.testing.assert_allclose(left["base"], np.full(500, 1000 * np.exp(-best.pars["rate"] * 10)), rtol=1e-3)
    np.testing.assert_array_equal(left["one"], left["same"])
    # With nothing to draw, a best point is still one run.
    assert best.project(stop=10, interventions=later(ss.par(2, bounds=[0, None]))).results.t.ndim == 1


def test_a_scenario_s_prior_reads_the_fit_s_draws():
    rate = ss.par(0.2, bounds=[0, 2])
    fit = decay(rate).fit(likelihood=ss.nbinom(n=5), method="nuts", chains=2, warmup=200, draws=600)
    centre = ss.par(1, prior=ss.normal(1, 0.1), name="centre")
    factor = ss.par(1, prior=ss.normal(5 * rate + centre, 1e-3), name="factor")
    pars = fit.project(stop=10, interventions=later(factor), draws=300).pars
    assert stats.kstest(pars["factor"] - 5 * pars["rate"] - pars["centre"], stats.norm(0, 1e-3).cdf).pvalue > 0.01
    assert stats.kstest(pars["centre"], stats.norm(1, 0.1).cdf).pvalue > 0.01


@pytest.mark.filterwarnings("ignore::starsim_jax.FitWarning")
def test_a_prior_in_a_scenario_is_drawn_for_filtered_paths():
    fit = decay(solver="binomial").fit(likelihood=ss.nbinom(n=20), method="adam", particles=50, steps=2)
    future = fit.project(stop=10, interventions=later(ss.par(2, bounds=[0, 6])), draws=30)
    left, chance = np.asarray(future.results.I), np.exp(-2 * fit.pars["rate"] * future.pars["multiply"])
    errors = (left[:, 10] - left[:, 8] * chance) / np.sqrt(left[:, 8] * chance * (1 - chance))
    assert len(set(chance)) == 30 and abs(errors).max() < 4


def test_a_fitted_value_reaches_a_scenario_that_reads_it_first():
    share = ss.par(0.1, bounds=[0, 1])
    sim = decay(0.2, interventions=ss.Delivery(I >> R, when=[1], coverage=share, name="cull"))
    fit = sim.fit(likelihood=ss.poisson(), starts=1)
    (found,) = fit.pars.values()
    left = np.asarray(fit.project(stop=10, interventions=later(share)).results.I)
    assert abs(found - 0.1) > 0.05 and left[-1] == pytest.approx(
        1000 * (1 - found) * np.exp(-1.6 - 0.4 * found), rel=1e-3
    )


def test_the_likelihood_s_parameter_is_fitted_beside_those_named():
    std = ss.par(1, bounds=[0.1, 1000], name="std")
    fit = decay(0.3).fit(pars=dict(rate=[0, 2]), likelihood=ss.normal(std=std), starts=1)
    (rate,), _ = optimize.curve_fit(lambda t, rate: 1000 * np.exp(-rate * t), DAYS, LEFT, [0.2])
    errors = LEFT - 1000 * np.exp(-rate * DAYS)
    assert fit.pars == pytest.approx(dict(rate=rate, std=np.sqrt(np.mean(errors**2))), rel=2e-3)


def test_priors_can_be_left_out_by_name():
    fit = decay(ss.par(0.2, prior=ss.normal(1, 0.01))).fit(priors=False, starts=1)
    rates = np.linspace(0.1, 0.3, 2001)
    errors = abs(1000 * np.exp(-np.outer(rates, DAYS)) - LEFT).sum(1)
    assert fit.pars["rate"] == pytest.approx(rates[errors.argmin()], abs=2e-4)


def test_a_profile_keeps_the_prior_of_a_walk_and_no_other():
    start = ss.par(0.2, prior=ss.lognormal(0.5, 0.1), name="start")
    fit = decay(ss.random_walk(start, 0.2, every=4)).fit(likelihood=ss.poisson(), starts=1)

    def height(rate):
        def loss(step):
            spent = rate * (np.minimum(DAYS, 4) + np.exp(0.2 * step) * np.maximum(DAYS - 4, 0))
            return -stats.poisson.logpmf(LEFT, 1000 * np.exp(-spent)).sum() - stats.norm.logpdf(step)

        return -optimize.minimize_scalar(loss).fun

    values = [0.17, 0.2, 0.24]
    assert fit.profile("start", values).log_likelihood == pytest.approx(list(map(height, values)), abs=0.01)


def test_each_place_s_walk_is_fitted_and_projected():
    rates = np.array([[0.2, 0.2], [0.1, 0.4]])
    left = [4e3, 6e3] * np.exp(-4 * rates.cumsum(0))
    data = dict(day=[4, 4, 8, 8], place=list("abab"), I=left.ravel())
    walk = ss.random_walk(ss.by(place=[0.2, 0.2]), 0.5, every=4, name="w")
    sim = ss.Sim(ss.Disease(recovery=I >> R @ walk), stratify=PLACES, data=data)
    fit = sim.fit(likelihood=ss.normal(std=1), starts=1)
    np.testing.assert_allclose(fit.pars["w_steps"], [np.log([0.5, 2]) / 0.5], rtol=1e-3)
    assert list(fit.table) == ["w_steps[0, a]", "w_steps[0, b]"] and "place" in fit.to_xarray().dims
    future = fit.project(stop=16).results
    np.testing.assert_allclose(future.I.by("place")[-1], left[1] * np.exp(-8 * rates[1]), rtol=3e-3)
    sampled = sim.fit(likelihood=ss.normal(std=1), method="nuts", chains=2, warmup=200, draws=400)
    onward = np.diff(np.log(np.asarray(sampled.project(stop=12).results["w"].by("place"))[:, [7, 9]]), axis=1)[:, 0]
    assert stats.kstest(onward.ravel(), stats.norm(0, 0.5).cdf).pvalue > 0.01
    assert abs(np.corrcoef(onward.T)[0, 1]) < 4 / np.sqrt(400)


def test_a_factor_by_place_applies_once_within_it_and_both_ways_between_commuters():
    factors, sizes, shares = np.array([0.25, 0.9]), np.array([4e3, 6e3]), np.array([[0.7, 0.3], [0.1, 0.9]])
    pool = ss.MixingPool(2)
    cut = ss.modify(pool, multiply=ss.by(place=factors))
    sim = ss.Sim(ss.SIR(beta=0.3), pool, stratify=PLACES, interventions=cut, stop=20)
    for networks, present in ((pool, np.eye(2)), ([pool, ss.geo.Mobility(shares)], shares)):
        meeting = np.sqrt(np.outer(factors, factors)) * (present / (sizes @ present) @ present.T)

        def slopes(_, y, meeting=meeting):
            infections = 0.6 * y[:2] * (meeting @ y[2:])
            return [*-infections, *infections - 0.1 * y[2:]]

        wanted = solve_ivp(slopes, (0, 20), [*0.99 * sizes, *0.01 * sizes], rtol=1e-9).y[2:, -1]
        np.testing.assert_allclose(sim.new(networks=networks).run().results.I.by("place")[-1], wanted, rtol=1e-4)


@pytest.mark.parametrize("solver", ["ode", "abm"])
def test_those_whose_contacts_are_cut_to_nothing_infect_nobody(solver):
    sir, pool = ss.SIR(beta=dict(pool=0.3), init_n=ss.by(age=[200, 0])), ss.MixingPool(2)
    cuts = [
        ss.modify(pool, multiply=ss.by(age=[0, 1])),
        ss.modify(pool, multiply=0, frac=ss.by(age=[1, 0])),
        ss.modify(pool, multiply=lambda sim: 1.0 * (sim.people.age >= 15)),
        ss.modify(sir.pars.beta, multiply=ss.by(age=[0, 1]), network="pool"),
    ]
    sim = ss.Sim(sir, pool, stratify=dict(age={0: 500, 15: 500}), stop=5, solver=solver)
    assert np.sum(sim.run().results.infection.values) > 100
    for cut in cuts:
        assert np.sum(sim.new(interventions=cut).run().results.infection.values) == 0


def test_Rt_of_places_apart_is_each_one_s_eigenvalue_over_its_ages():
    matrix, betas = np.array([[6.0, 4.0], [1.0, 8.0]]), np.array([0.01, 0.03])
    disease = ss.SEIR(beta=ss.by(place=betas))
    sim = ss.Sim(disease, ss.contacts(age=matrix), stratify=dict(age={0: 0.2, 15: 0.8}) | PLACES, stop=30)
    results = jax.vmap(lambda x: sim.model({"dur_inf": x}))(np.array([5.0, 10.0]))
    shares = np.asarray(results.S.by("place", "age"))[1, -1] / np.outer([4e3, 6e3], [0.2, 0.8])
    wanted = [
        np.linalg.eigvals(10 * beta * share[:, None] * matrix).max() for beta, share in zip(betas, shares, strict=True)
    ]
    np.testing.assert_allclose(results.Rt.by("place")[1, -1], wanted, rtol=1e-8)
    assert sim.model.R0() == pytest.approx(0.3 * np.linalg.eigvals(matrix).max())
    assert len(sim.plot("Rt", by="place").axes[0].lines) == 3
    slope = jax.grad(lambda x: sim.model({"dur_inf": x}).Rt.values[0])(10.0)
    assert slope == pytest.approx(0.99 * (betas @ [0.4, 0.6]) * np.linalg.eigvals(matrix).max())
