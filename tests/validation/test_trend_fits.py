"""Fits of trends with their spread and their persistence or length unknown, against exact posteriors and forecasts.

A trend that is seen with lognormal noise is a Gaussian process on the log scale. So the marginal posterior of two
arguments can be summed on a grid, and a forecast is a mixture of conditional normals.
"""

import numpy as np
import pytest
from scipy import stats

import starsim_jax as ss

S, I, R = ss.states("S I R")
NOISE, PLACES = 0.05, list("abc")
LIKELIHOOD = ss.lognormal(cv=np.sqrt(np.expm1(NOISE**2)))
TIMES = np.arange(17.0)
SEEN = 14


def autoregressive(std, persistence):
    return std**2 * persistence ** abs(np.subtract.outer(TIMES, TIMES)) / (1 - persistence**2)


def matern(std, length):
    distance = np.sqrt(3) * abs(np.subtract.outer(TIMES, TIMES)) / length
    return std**2 * (1 + distance) * np.exp(-distance)


def simulated(covariance, seed):
    """The logarithms of the observations, by time and place."""
    noisy = covariance + NOISE**2 * np.eye(len(TIMES))
    return np.linalg.cholesky(noisy) @ np.random.default_rng(seed).standard_normal((len(TIMES), len(PLACES)))


def table(logs):
    times, places = (x.ravel() for x in np.meshgrid(TIMES[: len(logs)], PLACES, indexing="ij"))
    return dict(t=times, place=places, w=np.exp(logs - NOISE**2 / 2).ravel())


def fitted(trend, logs, **options):
    sim = ss.Sim(ss.Disease(arrival=ss.outside >> S @ trend), stratify=dict(place=PLACES), data=table(logs))
    return sim.fit(likelihood=LIKELIHOOD, **options)


def exact(kernel, logs, *bounds):
    """The posterior means and stds of both arguments, and of the first place's logarithm at the last time."""
    count, rows = len(logs), []
    for std in np.linspace(*bounds[0], 81)[1::2]:
        for argument in np.linspace(*bounds[1], 81)[1::2]:
            whole = kernel(std, argument)
            seen = whole[:count, :count] + NOISE**2 * np.eye(count)
            weights = np.linalg.solve(seen, whole[:count, -1])
            later = weights @ logs[:, 0], whole[-1, -1] - weights @ whole[:count, -1]
            rows.append([stats.multivariate_normal(cov=seen).logpdf(logs.T).sum(), std, argument, *later])
    log_mass, *values, variance = np.transpose(rows)
    mass = np.exp(log_mass - log_mass.max()) / np.exp(log_mass - log_mass.max()).sum()
    means = values @ mass
    return means, np.sqrt(np.square(values) @ mass - means**2 + [0, 0, variance @ mass])


def require_close(fit, argument, means, stds, within):
    """`within` is in standard deviations."""
    later = np.log(fit.project(stop=TIMES[-1], draws=1000).results["w"].by("place").values[:, -1, 0])
    draws = [fit.samples["w_std"], fit.samples[argument], later]
    np.testing.assert_allclose(([each.mean() for each in draws] - means) / stds, 0, atol=within)
    np.testing.assert_allclose([each.std() for each in draws] / stds, 1, atol=within)
    assert not fit.problems


def test_nuts_has_the_exact_posterior_and_forecast_of_an_autoregression():
    logs, bounds = simulated(autoregressive(0.2, 0.7), 0)[:SEEN], ([0.02, 0.6], [0, 0.98])
    trend = ss.autoregressive(1, ss.par(0.1, bounds[0]), ss.par(0.5, bounds[1]), name="w", by="place")
    # Four standard errors of 1,000 independent draws.
    require_close(fitted(trend, logs, method="nuts"), "w_persistence", *exact(autoregressive, logs, *bounds), 0.13)


def test_an_update_by_laplace_has_the_posterior_and_forecast_of_a_gaussian_process():
    logs, bounds = simulated(matern(0.4, 4), 0)[:SEEN], ([0.05, 1.5], [1, 15])
    trend = ss.gaussian_process(1, ss.par(0.2, bounds[0]), ss.par(6, bounds[1]), every=1, name="w", by="place")
    fit = fitted(trend, logs[:-1], method="laplace").update(table(logs))
    # What the manual promises of the method.
    require_close(fit, "w_length", *exact(matern, logs, *bounds), 0.25)


def test_places_that_share_a_spline_and_a_prior_on_their_own_trends_are_recovered():
    people, weeks, rng = dict(a=1e6, b=3e5, c=1e5, d=1e4), 10, np.random.default_rng(0)
    common = ss.spline(ss.par(0.25, prior=ss.lognormal(0.25, 0.05)), ss.weeks(3), name="common")
    typical = ss.par(0.03, prior=ss.lognormal(0.03, 0.015), name="typical")
    std = ss.par(0.03, by="place", prior=ss.lognormal(typical, cv=0.3))
    own = ss.autoregressive(1, std, 0.6, of="change", every=7, name="own")
    disease = ss.Disease(infection=S >> I @ (common * own) * I, recovery=I >> R @ 0.2, init_prev=0.002)
    model = ss.Sim(disease, stratify=dict(place=people), stop=7 * weeks).model
    steps = {name: rng.standard_normal(x.shape) for name, x in model.pars.items() if name.endswith("steps")}
    truth = model(steps)
    counts = rng.poisson(truth["infection"].by("place").values[1:].reshape(weeks, 7, -1).sum(1))
    days, places = (x.ravel() for x in np.meshgrid(7 * np.arange(1, weeks + 1), list(people), indexing="ij"))
    sim = ss.Sim(disease, stratify=dict(place=people), data=dict(day=days, place=places, infection=counts.ravel()))
    fit = sim.fit(likelihood=ss.poisson(), method="nuts")
    assert not fit.problems

    def log_beta(results):
        return np.log(results["common"].values[..., 3::7, None] * results["own"].by("place").values[..., 3::7, :])

    draws = log_beta(fit.project().results)
    errors = (draws.mean(0) - log_beta(truth)) / draws.std(0)
    assert abs(errors).max() < 3.5 and np.sqrt(np.mean(errors**2)) == pytest.approx(1, abs=0.4)
    # The smallest place has the widest bands, but they are far narrower than the trend that it shares.
    assert draws.std(0).mean(0).argmax() == 3 and draws.std(0).max() < np.ptp(log_beta(truth)[:, 3]) / 2
