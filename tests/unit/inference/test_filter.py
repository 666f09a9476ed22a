"""The particle filter and its gradient, against the forward algorithm, closed forms and published likelihoods."""

import operator
import runpy
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from exact import is_within
from hypothesis import given
from hypothesis import strategies as st
from outbreaks import TIMES, eyam, household, household_exactly
from scipy import stats

import starsim_jax as ss
from starsim_jax.inference.filtering.resampling import systematic

pytestmark = pytest.mark.optimised

KEYS = jax.random.split(jax.random.key(0), 200)
START = dict(beta=0.9, gamma=0.3, share=0.6)


def slopes_of(function, values, step=1e-5):
    return [
        (function(**values | {name: x + step}) - function(**values | {name: x - step})) / (2 * step)
        for name, x in values.items()
    ]


@pytest.mark.slow
@pytest.mark.usefixtures("quick_compile")
def test_a_pass_matches_the_forward_algorithm():
    parts, filtered_means, smoothed_means = household_exactly()
    particle_filter = ss.fit.ParticleFilter(*household(), particles=1000)
    passes = jax.vmap(lambda key: particle_filter.run(key=key, paths=10))(KEYS)
    assert is_within(np.exp(passes.log_likelihood - parts.sum()), 1)
    assert is_within(passes.parts, parts) and is_within(passes.means["I"], filtered_means)
    np.testing.assert_array_equal(passes.times[0], TIMES)
    np.testing.assert_allclose(sum(each.sum(1) for each in passes.pointwise.values()), passes.log_likelihood)
    assert ((passes.effective_particles > 100) & (passes.effective_particles < 1000)).all()
    infectious = passes.paths["I"].values
    assert is_within(infectious[..., TIMES].mean(1), smoothed_means)
    np.testing.assert_array_equal(infectious + passes.paths["S"].values + passes.paths["R"].values, 12)
    # Past the data, the paths go on by the model's own law.
    assert is_within((passes.paths["recovery"].values[..., 15] + np.expm1(-0.3) * infectious[..., 14]).ravel(), 0)


@pytest.mark.slow
def test_the_gradient_matches_the_forward_algorithm_from_one_infected():
    exact = slopes_of(lambda **values: household_exactly(**values)[0].sum(), START)
    particle_filter = ss.fit.ParticleFilter(*household(), particles=2000)
    gradient = jax.vmap(jax.grad(particle_filter), (None, 0))
    slopes = np.column_stack(operator.itemgetter(*START)(gradient(START, KEYS)))
    assert is_within(slopes, exact) and (slopes.std(0) / np.sqrt(len(KEYS)) < 0.02).all()
    particle_filter.discount = 0.0
    forgetful = gradient(START, KEYS)["beta"]
    assert forgetful.std() < slopes[:, 0].std() and not is_within(forgetful, exact[0])


@pytest.mark.slow
def test_a_gradient_by_many_numbers_and_a_networks_weights():
    class Rate(eqx.Module):
        logs: jax.Array

        def __call__(self, t):
            return jnp.exp(self.logs.mean())

    S, I, R = ss.states("S I R")
    rate, (sim, likelihood) = Rate(jnp.full(20, np.log(0.9))), household()
    flu = ss.Disease(
        infection=ss.Transition(S, I, rate=ss.par(rate) * I), recovery=I >> R @ 0.3, ill=I.n + 0.2, init_n=1
    )
    sim = sim.new(diseases=flu)
    particle_filter = ss.fit.ParticleFilter(sim, likelihood, particles=1000)
    slopes = jax.vmap(lambda key: eqx.filter_grad(lambda model: particle_filter(key=key, model=model))(held))
    held = sim.model
    with pytest.raises(ss.CapabilityError, match="people at the start"):
        slopes(KEYS)

    def at(logs, key):
        place = next(index for index, each in enumerate(sim.model.constants) if each.shape == (20,))
        return particle_filter(key=key, model=eqx.tree_at(lambda model: model.constants[place], sim.model, logs))

    exact = slopes_of(lambda **values: household_exactly(**values)[0].sum(), START)[0] * 0.9
    assert is_within(jax.vmap(jax.grad(at), (None, 0))(rate.logs, KEYS).sum(1), exact)


@pytest.mark.slow
@pytest.mark.parametrize("solver", [ss.solvers.binomial(substeps=1), "tau", "gillespie"], ids=str)
@pytest.mark.usefixtures("quick_compile")
def test_noisy_arrivals_counted_exactly_are_negative_binomial(solver):
    (X,) = ss.states("X")
    arrivals, counts = ss.outside >> X @ (ss.par(3.0, name="rate") * ss.noise(ss.par(0.7, name="std"))), [1, 0, 6, 2]
    sim = ss.Sim(
        ss.Disease(arrivals=arrivals), total_pop=1, stop=4, solver=solver, data=dict(t=[1, 2, 3, 4], arrivals=counts)
    )

    def exact(rate, std):
        return stats.nbinom.logpmf(counts, std**-2, 1 / (1 + rate * std**2)).sum()

    values, particle_filter = dict(rate=3.0, std=0.7), ss.fit.ParticleFilter(sim, ss.exact, particles=2000)
    logs, slopes = jax.vmap(jax.value_and_grad(particle_filter), (None, 0))(values, KEYS[:60])
    assert is_within(np.exp(logs - exact(**values)), 1)
    assert is_within(np.column_stack([slopes["rate"], slopes["std"]]), slopes_of(exact, values))


def test_eyam_is_unbiased_and_its_paths_pass_through_the_data(shared_data):
    sim = eyam(shared_data)
    particle_filter = ss.fit.ParticleFilter(sim, ss.exact, particles=5000)
    passes = jax.vmap(lambda key: particle_filter.run(key=key, paths=2))(KEYS[:100])
    ratios = np.exp(passes.log_likelihood + 40.5458)
    assert is_within(ratios, 1, errors=3) and ratios.std() / 10 < 0.15
    paths = passes.paths["S"].values[np.isfinite(passes.log_likelihood)]
    assert (paths[..., [0, 1, 2, 3, 4, 5, 6, 8]] == sim.data.to_df().iloc[:, 1].to_numpy()).all() and np.ptp(
        paths[..., 7]
    ) > 0


def test_london_measles_has_the_published_likelihood(shared_data):
    sim, likelihood = runpy.run_path(Path(__file__).parents[3] / "examples" / "london_measles.py")["build"](shared_data)
    assert ss.fit.ParticleFilter(sim, likelihood, particles=5000)() == pytest.approx(-3802, abs=4)


@pytest.mark.slow
@pytest.mark.usefixtures("quick_compile")
def test_the_filter_reads_groups_periods_ratios_and_delays_as_a_whole_run_does():
    S, I, R = ss.states("S I R")
    infection, recovery = S >> I @ 0.4 * I, ss.Transition(I, R, dur=ss.constant(4))
    flu = ss.Disease(
        infection=infection,
        recovery=recovery,
        reports=ss.outcome(0.5 * infection, delay=ss.gamma(mean=3, std=1)),
        attack=infection / S.n,
        init_prev=0.01,
    )
    days, nan = np.arange(6, 19, 2), np.full(7, np.nan)
    data = dict(t=np.tile(days, 2), age=["0-14"] * 7 + ["all"] * 7, reports=np.repeat([1, 4], 7), I=[*nan, *np.ones(7)])
    data = ss.SimData(data | dict(attack=[*np.ones(7), *nan]), period=dict(reports=6, attack=2))
    sim = ss.Sim(flu, stratify=dict(age={0: 2e11, 15: 6e11}), stop=20, burn_in=3, solver="binomial", data=data)
    results = sim.run().results
    young = {name: np.asarray(results[name].select(age=0)) for name in ("reports", "infection", "S")}
    older = np.asarray(results["reports"].select(age=15))
    reports = [x[day - 5 : day + 1].sum() for x in (young["reports"], older) for day in days]
    attack = [young["infection"][day - 1 : day + 1].sum() / young["S"][day - 1 : day + 1].mean() for day in days]
    own = ss.likelihood(lambda observed, expected: jnp.log(expected))
    filtered = ss.fit.ParticleFilter(sim, own, particles=2).run(paths=2)
    for name, expected in dict(reports=reports, attack=attack, I=np.asarray(results["I"])[days]).items():
        np.testing.assert_allclose(np.exp(filtered.pointwise[name]), expected, rtol=1e-3)
        np.testing.assert_allclose(filtered.paths[name].values[1], results[name].values, rtol=1e-3)
    np.testing.assert_allclose(filtered.means["I"], np.asarray(results["I"].by("age"))[days], rtol=1e-3)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_run():
    def working_bytes(weeks):
        data = dict(t=7 * np.arange(1, weeks + 1), infection=np.full(weeks, 50))
        sim = ss.Sim(ss.SIS(), stop=7 * weeks, solver=ss.solvers.binomial(substeps=1), data=data)
        particle_filter = ss.fit.ParticleFilter(sim, ss.poisson(), particles=20_000)
        return (
            jax.jit(lambda key: particle_filter(key=key)).lower(KEYS[0]).compile().memory_analysis().temp_size_in_bytes
        )

    assert working_bytes(1000) < 1.05 * working_bytes(10)


@given(
    st.lists(st.sampled_from([0, 0, 1e-30, 1e-8, 0.3, 1, 7]), min_size=12, max_size=12).filter(any), st.floats(0, 0.999)
)
def test_resampling_gives_each_particle_its_share_to_within_one(weights, uniform):
    weights = np.array(weights, np.float32)
    children = np.bincount(jax.jit(systematic)(weights, np.float32(uniform)), minlength=12)
    assert (abs(children - 12 * weights / weights.sum()) < 1 + 1e-5).all() and not children[weights == 0].any()


@pytest.mark.usefixtures("quick_compile")
def test_an_observation_that_no_particle_explains_is_minus_infinity_and_is_named():
    data = dict(date=["2020-03-02", "2020-03-03", "2020-03-04"], I=[5, 4, 6], R=[0, 40, 1])
    sim = ss.Sim(ss.SIR(init_n=5), total_pop=30, start="2020-03-01", stop="2020-03-04", solver="binomial", data=data)
    particle_filter = ss.fit.ParticleFilter(sim, dict(I=ss.poisson(), R=ss.exact), particles=100)
    filtered = particle_filter.run()
    assert filtered.log_likelihood == -np.inf and filtered.ok and filtered.effective_particles[1] == 0
    np.testing.assert_array_equal(np.isfinite(filtered.parts), [True, False, True])
    assert "can explain R at 2020-03-03" in particle_filter.problem(filtered)
    with pytest.raises(ss.SolverError, match="infection is out of range"):
        particle_filter({"beta": -1.0})


@pytest.mark.usefixtures("quick_compile")
def test_a_likelihood_that_is_nan_or_that_joins_observations_is_refused():
    sim = household()[0]
    careless = ss.likelihood(lambda observed, expected: observed * jnp.log(expected) - expected)
    with pytest.raises(ss.SolverError, match=r"likelihood of infection at 1 is NaN.*exactly 0"):
        ss.fit.ParticleFilter(sim, dict(infection=careless), particles=50)()
    with pytest.raises(ValueError, match="one at a time"):
        ss.fit.ParticleFilter(sim, ss.likelihood(lambda observed, expected: -(jnp.cumsum(observed - expected) ** 2)))


@pytest.mark.parametrize(
    ("changes", "options", "error", "message"),
    [
        (dict(solver="ode"), {}, ss.CapabilityError, "needs solver='binomial', 'tau' or 'gillespie'"),
        (dict(solver="abm"), {}, ss.CapabilityError, "'search' or 'abc'"),
        (dict(data=None), {}, ValueError, "no data"),
        (dict(dt=2), {}, ValueError, "at 1, which is between two steps of dt = 2"),
        ({}, dict(likelihood=None), ValueError, "needs a likelihood"),
        ({}, dict(likelihood=ss.exact), ss.CapabilityError, "ill is a multiple of one, or is not drawn"),
        ({}, dict(particles=1), ValueError, "particles="),
        ({}, dict(particles=10**10), MemoryError, "10,000,000,000 particles"),
        ({}, dict(discount=1.5), ValueError, "between 0 and 1"),
        ({}, dict(particle=5), TypeError, "Did you mean 'particles'"),
    ],
)
def test_bad_input(changes, options, error, message):
    with pytest.raises(error, match=message):
        ss.fit.ParticleFilter(household(**changes)[0], **dict(likelihood=ss.poisson()) | options)
