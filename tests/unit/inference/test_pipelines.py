"""The pages on differentiable pipelines run, and what they leave agrees with independent answers."""

import numpy as np
import pytest
from manual import DOCS, blocks, run_page
from reference import solve
from scipy import special, stats

pytestmark = pytest.mark.optimised

# The posterior's mean and standard deviation for the boarding-school outbreak, by quadrature in NumPy and SciPy.
SCHOOL = dict(beta=(1.7349, 0.0528), gamma=(0.5420, 0.0454), phi_inv=(0.1375, 0.0748))


def run_sampler(heading):
    return run_page(DOCS / "samplers.md", ["Your own sampler", heading])


def assert_posterior(draws, mean, std, effective):
    """The draws' mean and variance are within four standard errors, for at least this many effective draws."""
    z = (np.asarray(draws) - mean) / std
    np.testing.assert_array_less(abs(z.mean(0)), 4 / np.sqrt(effective))
    np.testing.assert_array_less(abs((z**2).mean(0) - 1), 4 * np.sqrt((stats.kurtosis(z) + 2) / effective))


def test_every_section_on_samplers_is_run_here():
    headings = {block.heading for block in blocks(DOCS / "samplers.md")}
    assert headings == {"Your own sampler", "BlackJAX", "NumPyro", "Many regions"}


@pytest.mark.slow
def test_a_neural_rate_recovers_a_known_curve(quick_compile):
    page, days = run_page(DOCS / "neural-rates.md"), np.arange(61)

    def curve(t):
        return 0.3 + 0.12 * np.cos(t / 8)

    def slope(t, y):
        infections = curve(t) * y[0] * y[1] / 1e5
        return [-infections, infections - y[1] / 5]

    # The reports are Poisson noise about SciPy's epidemic: their chi-square has mean 120 and variance 240.
    S, I = solve(slope, [1e5 - 100, 100], days).T
    mean = np.array([-0.3 * np.diff(S), 0.05 * I[1:]])
    assert ((page["reports"] - mean) ** 2 / mean).sum() == pytest.approx(120, abs=3 * np.sqrt(240))

    # Over 20 draws of the reports and the first weights, the largest error is 0.055 give or take 0.018, its root mean
    # square 0.027 give or take 0.008, and dur_inf has a standard error of 0.11. The best constant is 40% out.
    error = (np.asarray(page["beta"]) / curve(days) - 1)[5:56]
    assert abs(error).max() < 0.1 and np.sqrt(np.mean(error**2)) < 0.05
    assert page["dur_inf"] == pytest.approx(5, abs=3 * 0.11)


def weekly_shares(beta, prev, dur):
    """The share infected in each of 8 weeks, on a last axis, by Runge-Kutta steps of a day."""

    def slope(y):
        infections = beta * y[0] * y[1]
        return np.array([-infections, infections - y[1] / dur])

    y = np.array(np.broadcast_arrays(1 - prev, prev, beta, dur)[:2])
    susceptible = [y[0]]
    for _ in range(56):
        a = slope(y)
        b = slope(y + a / 2)
        c = slope(y + b / 2)
        y = y + (a + 2 * b + 2 * c + slope(y + c)) / 6
        susceptible.append(y[0])
    return -np.diff(np.stack(susceptible[::7], -1))


def moments(weights, values):
    weights = weights / weights.sum(-1, keepdims=True)
    mean = weights @ values
    return mean, np.sqrt(weights @ values**2 - mean**2)


def regional_posterior(cases, sizes):
    """Means and standard deviations by quadrature. Given the shared values, the regions are independent."""
    log_dur, log_beta, logit_prev = np.arange(1.2, 2.2, 0.05), np.arange(-1.8, -0.3, 0.015), np.arange(-6.5, -2, 0.1)
    centre, log_spread = log_beta, np.arange(-6, 0.5, 0.2)
    dur, beta, prev = np.exp(log_dur), np.exp(log_beta), special.expit(logit_prev)
    shares = np.array([weekly_shares(beta[:, None], prev, each) for each in dur])
    # The axes are d for dur_inf, b for beta, p for init_prev, r for the region, m for the mean and s for the spread.
    fit = np.log(shares) @ cases.T - shares.sum(-1, keepdims=True) * sizes
    local = np.exp(fit - fit.max((0, 1, 2))) * stats.norm.pdf(logit_prev, -4, 1)[:, None]  # dbpr
    pooling = 0.015 * stats.norm.pdf(log_beta, centre[:, None, None], np.exp(log_spread)[:, None])  # msb
    pooling /= np.maximum(pooling.sum(-1, keepdims=True), 1)  # where the spread is finer than the grid
    evidence = np.einsum("dbr,msb->dmsr", local.sum(2), pooling, optimize=True)
    priors = stats.norm.pdf(log_dur, np.log(6), 0.3), stats.norm.pdf(centre, -1, 0.5), stats.norm.pdf(log_spread, -2, 1)
    shared = np.einsum("d,m,s->dms", *priors) * evidence.prod(-1)
    others = np.einsum("dmsr,msb->dbr", shared[..., None] / np.maximum(evidence, 1e-300), pooling, optimize=True)
    joint = local * others[:, :, None]
    return dict(
        beta=moments(joint.sum((0, 2)).T, beta),
        init_prev=moments(joint.sum((0, 1)).T, prev),
        dur_inf=moments(shared.sum((1, 2)), dur),
        spread=moments(shared.sum((0, 1)), np.exp(log_spread)),
        unpooled=moments(np.einsum("dbpr,dr->rb", local, shared.sum((1, 2))[:, None] / local.sum((1, 2))), beta),
    )


@pytest.mark.slow
def test_regions_are_partly_pooled():
    page = run_sampler("Many regions")
    exact, samples = regional_posterior(page["cases"], page["sizes"]), page["samples"] | dict(spread=page["spread"])
    assert not page["divergent"].any()
    for name, draws in samples.items():
        assert_posterior(draws, *exact[name], effective=100)
    for name, value in page["truth"].items():
        np.testing.assert_array_less(abs(np.mean(samples[name], 0) - value), 3 * exact[name][1])

    # The second region is small and has the highest beta. Against a flat prior on its logarithm, pooling lowers the
    # estimate by more than four of the draws' standard errors.
    unpooled, std = (each[1] for each in exact["unpooled"])
    assert np.mean(samples["beta"][:, 1]) < unpooled - 4 * std / np.sqrt(100)


@pytest.mark.slow
def test_the_log_density_in_a_blackjax_loop(quick_compile):
    page = run_sampler("BlackJAX")
    assert not page["divergent"].any()
    for name, exact in SCHOOL.items():
        assert page["samples"][name].shape == (4, 1000)
        assert_posterior(np.ravel(page["samples"][name]), *exact, effective=1000)


@pytest.mark.slow
def test_the_model_in_a_numpyro_program(quick_compile):
    numpyro = pytest.importorskip("numpyro")
    page = run_sampler("NumPyro")
    for name, exact in SCHOOL.items():
        assert_posterior(page["samples"][name], *exact, effective=1000)

    page["model"] = page["model"].with_pars({"init_n": -1.0})
    point = {name: page["samples"][name][0] for name in SCHOOL}
    log_density, trace = numpyro.infer.util.log_density(page["school"], (np.array(page["in_bed"]),), {}, point)
    assert not trace["ok"]["value"] and log_density == -np.inf
