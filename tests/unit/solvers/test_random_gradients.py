"""Gradients of stochastic runs, against exact derivatives and the ODE's."""

import builders
import exact
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import starsim_jax as ss

WHOLE = ss.solvers.binomial(substeps=1)
SOLVERS = ["binomial", "tau", "gillespie"]
KEYS = jax.random.split(jax.random.key(0), 16)
# People, seeds, the mean number ever infected, and its derivative by beta, in 60 whole steps.
CHAINS = [(100, 1, 48.9468, 181.083), (100, 10, 85.1136, 103.822), (200, 20, 172.0211, 190.877)]


def sir(solver, stop=60, **options):
    return ss.Sim(builders.sir(init_n=20), total_pop=200, stop=stop, solver=solver, **options).model


def ever_infected(results):
    return results["I"].values[0] + results["infection"].values.sum()


def estimates(function, *args):
    """A function of a key, for several, from which a standard error follows."""
    return jax.jit(lambda *x: jax.lax.map(lambda key: function(*x, key), KEYS))(*args)


def test_the_published_derivatives_are_those_of_the_exact_law():
    means = [
        (exact.chain_binomial(100, 1, b, 1 - np.exp(-0.2), 60).sum(1) * (100 - np.arange(101))).sum()
        for b in (0.3999, 0.4001)
    ]
    np.testing.assert_allclose([np.mean(means), np.diff(means)[0] / 2e-4], CHAINS[0][2:], rtol=1e-5)


@pytest.fixture(scope="module")
def chain_expectation():
    def mean(beta, start, key):
        return ss.expectation(sir(WHOLE), ever_infected, start | {"beta": beta}, key, n_runs=1500)

    return jax.jit(lambda start: jax.lax.map(lambda key: jax.value_and_grad(mean)(0.4, start, key), KEYS))


@pytest.mark.slow
@pytest.mark.parametrize(("people", "seeds", "mean", "slope"), CHAINS)
def test_expectation_has_the_exact_derivative(chain_expectation, people, seeds, mean, slope):
    means, slopes = chain_expectation(dict(total_pop=float(people), init_n=float(seeds)))
    assert exact.is_within(means, mean, 3) and exact.is_within(slopes, slope, 3)
    assert slopes.std() / 4 < 0.03 * slope


def test_the_pathwise_gradient_is_close_or_refused():
    model = sir(WHOLE)

    def size(beta, people, seeds, key):
        return ever_infected(model(dict(beta=beta, total_pop=people, init_n=seeds), key))

    for people, seeds, _, _ in CHAINS[:2]:
        with pytest.raises(ss.CapabilityError, match=r"few while they can still grow.*ss\.expectation"):
            jax.grad(size)(0.4, people, seeds, KEYS[0])
    slopes = jax.jit(jax.vmap(jax.grad(size), (None, None, None, 0)))
    keys = jax.random.split(KEYS[0], 10_000)
    assert float(slopes(0.4, 200.0, 20.0, keys).mean()) == pytest.approx(CHAINS[2][3], rel=0.03)
    with pytest.raises(Exception, match=r"ss\.expectation"):
        slopes(0.4, 100.0, 10.0, keys).block_until_ready()


@pytest.mark.slow
def test_the_guard_sees_small_places_small_endemics_and_infection_from_nothing():
    def slope(sim, name="beta", key=0):
        return jax.grad(lambda x: sim.model({name: x}, key)["infection"].values.sum())(sim.model.pars[f"sis.{name}"])

    towns = ss.Sim(ss.SIS(), total_pop=1e5, stratify=dict(place=dict(a=0.5, b=0.5)), stop=40, solver=WHOLE)
    assert slope(towns) > 0
    with pytest.raises(ss.CapabilityError, match="infected are few"):
        slope(ss.Sim(ss.SIS(), total_pop=1e5, stratify=dict(place=dict(a=0.998, b=0.002)), stop=40, solver=WHOLE))
    with pytest.raises(ss.CapabilityError, match="infection where there is none"):
        slope(towns.new(pars=dict(init_prev=0)), "init_prev")
    # The expected path is safe here, but this one run dies out.
    endemic = ss.Sim(ss.SIS(beta=0.4, dur_inf=5, init_prev=0.3), total_pop=50, stop=2000, solver=WHOLE)
    many = ss.parallel(endemic, 4000, keep=lambda r: r["I"].values[-1])
    assert slope(endemic, key=many.rand_keys[many.results.argmax()]) > 0 and many.results.min() == 0
    with pytest.raises(ss.CapabilityError, match="infected are few"):
        slope(endemic, key=many.rand_keys[many.results.argmin()])


@pytest.mark.slow
@pytest.mark.parametrize("solver", [ss.solvers.binomial(64), "tau"])
def test_at_large_counts_the_pathwise_gradient_is_the_odes(solver):
    """By every parameter at once, which is reverse mode; and by one, which is forward."""
    disease = ss.SEIR(beta=ss.seasonal(0.25, 0.2), dur_exp=ss.erlang(3, 5), p_death=0.1)
    sim = ss.Sim(
        disease,
        total_pop=1e8,
        stratify=dict(age={0: 0.4, 20: 0.6}),
        networks=ss.contacts(age=[[1, 0.5], [0.4, 1]]),
        stop=30,
    )

    def recovered(results):
        return results["R"].values[-1]

    expected, found = sim.gradient(recovered), sim.new(solver=solver).gradient(recovered)
    for name, slope in expected.items():
        np.testing.assert_allclose(found[name], slope, rtol=0.03, err_msg=name)
    assert sim.new(solver=solver).gradient(recovered, "beta")["beta"] == pytest.approx(found["beta"], rel=1e-9)


def test_gillespie_has_the_exact_derivative_of_a_small_sirs_law():
    model = sir("gillespie", stop=400, dt=20, pars=dict(total_pop=30, init_n=2))

    def figures(pars, key):
        return ss.expectation(model, lambda r: jnp.stack([ever_infected(r), ever_infected(r) > 10]), pars, key, 2000)

    def law(beta, gamma):
        chances, sizes = exact.final_sizes(30, 2, beta, gamma), np.arange(2, 31)
        return np.array([chances @ sizes, chances @ (sizes > 10)])

    slopes = estimates(jax.jacrev(figures), dict(beta=0.4, rate=0.2))
    assert exact.is_within(slopes["beta"], (law(0.4001, 0.2) - law(0.3999, 0.2)) / 2e-4)
    assert exact.is_within(slopes["rate"], (law(0.4, 0.2001) - law(0.4, 0.1999)) / 2e-4)
    with pytest.raises(ss.CapabilityError, match=r"no derivative.*ss\.expectation"):
        jax.grad(lambda beta: ever_infected(model({"beta": beta})))(0.4)


@pytest.mark.slow
@pytest.mark.parametrize("solver", [ss.solvers.binomial(8), "binomial", "tau", "gillespie"])
def test_expectation_differentiates_mixing_branches_stages_and_outcomes(solver):
    """With this many people the mean is the ODE's, so its gradient is too."""
    S, I, R = ss.states("S I R")
    infection = S >> I @ ss.timeseries([0, 4], [0.3, 0.2]) * (1 - I.frac) ** ss.par(2.0, name="fear") * I
    disease = ss.Disease(
        infection=infection,
        quick=ss.Transition(I, R, p=ss.par(0.5, name="share"), dur=ss.erlang(2, 3)),
        slow=ss.Transition(I, ss.dead, p=0.5, dur=6),
        reports=ss.outcome(0.5 * infection),
        init_prev=0.2,
    )
    sim = ss.Sim(
        disease,
        total_pop=400,
        stratify=dict(age={0: 0.5, 20: 0.5}),
        networks=ss.contacts(age=[[1, 0.5], [0.4, 2]]),
        stop=4,
    )
    pars = {
        name: value for name, value in sim.model.pars.items() if not name.endswith(("total_pop", "init_prev", "p_slow"))
    }
    model = sim.new(solver=solver).model

    def figure(results):
        return results["reports"].values.sum() + results["R"].values[2]

    expected = jax.grad(lambda x: ss.expectation(sim.model, figure, x))(pars)
    found = estimates(jax.grad(lambda x, key: ss.expectation(model, figure, x, key, 1500)), pars)
    for name, slope in expected.items():
        error = found[name].std(0) / 4
        assert np.all(abs(found[name].mean(0) - slope) < 4 * error + 0.02 * abs(slope)), name
        assert error.max() < 0.2 * abs(slope).max(), name


@pytest.mark.slow
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.optimised
def test_expectation_differentiates_noise_and_a_whole_series(solver):
    A, B = ss.states("A B")
    disease = ss.Disease(
        never=A >> B @ 0.0, arrival=ss.outside >> B @ ss.par(2.0, name="mean") * ss.noise(ss.par(0.7, name="std"))
    )
    model = ss.Sim(disease, stop=3, solver=solver).model

    def none_yet(mean, std, t=np.arange(4)):  # noqa: B008
        return (1 + mean * std**2) ** (-t / std**2)

    found = estimates(
        jax.jacfwd(
            lambda x, key: ss.expectation(model, lambda r: r["B"].values == 0, dict(mean=x[0], std=x[1]), key, 2000)
        ),
        jnp.array([2.0, 0.7]),
    )
    assert exact.is_within(found, np.stack(jax.jacfwd(none_yet, (0, 1))(2.0, 0.7), 1))


def test_second_derivatives_are_right_or_refused():
    A, B = ss.states("A B")
    sim = ss.Sim(ss.Disease(move=A >> B @ 0.3), total_pop=4, stop=2, solver=WHOLE)

    def none_left(model):
        return lambda rate, key: ss.expectation(model, lambda r: r["A"].values[-1] == 0, {"rate": rate}, key, 4000)

    wanted = jax.hessian(lambda rate: (1 - jnp.exp(-2 * rate)) ** 4)(0.3)
    assert exact.is_within(estimates(jax.hessian(none_left(sim.model)), 0.3), wanted)
    with pytest.raises(ss.CapabilityError, match="only first derivatives"):
        jax.hessian(none_left(sim.new(solver="gillespie").model))(0.3, KEYS[0])


@pytest.mark.slow
def test_causality_leaves_out_the_draws_that_come_after():
    short, long = (sir(WHOLE, stop) for stop in (3, 60))
    slopes = [
        jax.grad(lambda b, m=m: ss.expectation(m, lambda r: r["I"].values[3], {"beta": b}, 1, 50))(0.4)
        for m in (short, long)
    ]
    np.testing.assert_allclose(*slopes, rtol=1e-9)


@pytest.mark.slow
def test_the_value_is_the_mean_of_the_same_runs():
    sim = ss.Sim(ss.SIR(), total_pop=300, stop=20, solver=WHOLE, rand_seed=4)
    mean = ss.expectation(sim.model, lambda r: dict(I=r["I"], root=jnp.sqrt(r["R"].values).sum()), n_runs=7)
    np.testing.assert_allclose(mean["I"], ss.parallel(sim, 7).results["I"].values.mean(0))
    # R starts at zero, where the square root's slope is infinite.
    slope = jax.grad(
        lambda b: ss.expectation(sim.model, lambda r: jnp.sqrt(r["R"].values).sum(), {"beta": b}, n_runs=7)
    )(0.3)
    assert np.isfinite(slope)
    with pytest.raises(ss.SolverError, match="out of range"):
        ss.expectation(sim.model, lambda r: r["I"].values[-1] > 0, {"beta": -1.0}, n_runs=7)
    assert np.isnan(
        jax.jit(lambda b: ss.expectation(sim.model, lambda r: r["I"].values[-1] > 0, {"beta": b}, n_runs=7))(-1.0)
    )


@pytest.mark.parametrize("solver", [WHOLE, "gillespie"])
def test_what_has_no_gradient_raises(solver):
    S, I, R = ss.states("S I R")
    beta = ss.timeseries([0, ss.par(5.0, name="date")], [0.4, 0.1], step=True)
    disease = ss.Disease(
        infection=S >> I @ beta * I, recovery=I >> R @ 0.2, waning=R >> S @ ss.par(0.0, name="waning"), init_n=5
    )
    model = ss.Sim(disease, total_pop=100, stop=10, solver=solver).model
    for name, text in dict(date="date of a jump", init_n="rounded to whole numbers", waning="exactly zero").items():
        with pytest.raises(ss.CapabilityError, match=text):
            jax.grad(lambda x, name=name: ss.expectation(model, ever_infected, {name: x}, n_runs=2))(
                model.pars[f"sir.{name}"]
            )


def test_a_draws_pathwise_derivative_is_that_of_its_mean_and_spread():
    A, B = ss.states("A B")
    model = ss.Sim(ss.Disease(move=A >> B @ 0.3), total_pop=50, stop=1, solver=WHOLE).model
    keys = jax.random.split(KEYS[0], 20_000)
    slopes = jax.vmap(jax.grad(lambda rate, key: model({"rate": rate}, key)["B"].values[-1] ** 2), (None, 0))(0.3, keys)
    second = [stats.binom(50, 1 - np.exp(-rate)).moment(2) for rate in (0.2999, 0.3001)]
    assert exact.is_within(slopes, np.diff(second)[0] / 2e-4)


@pytest.mark.slow
@pytest.mark.parametrize("solver", [WHOLE, "gillespie"])
def test_a_gradient_outside_jit_and_vmap_is_the_same(solver):
    model = sir(solver, stop=5)

    def mean(beta, key):
        pathwise = 0 if solver == "gillespie" else ever_infected(model({"beta": beta}, key))
        return ss.expectation(model, ever_infected, {"beta": beta}, key, 4) + pathwise

    outside = jax.grad(lambda beta: jax.jit(jax.vmap(mean, (None, 0)))(beta, KEYS[:3]).sum())(0.4)
    np.testing.assert_allclose(outside, jax.jit(jax.vmap(jax.grad(mean), (None, 0)))(0.4, KEYS[:3]).sum(), rtol=1e-9)


@pytest.mark.slow
def test_a_branch_of_no_share_has_its_gradient():
    A, B, C, D = ss.states("A B C D")
    share = ss.par(0.0, name="share")
    disease = ss.Disease(
        entry=A >> B @ 0.3, common=ss.Transition(B, C, dur=2, p=1 - share), rare=ss.Transition(B, D, dur=4, p=share)
    )
    sim = ss.Sim(disease, total_pop=1e6, stop=6)
    expected, found = (x.gradient("D", "share")["share"][-1] for x in (sim, sim.new(solver="tau")))
    assert found == pytest.approx(expected, rel=0.02)


@pytest.mark.slow
def test_a_contact_that_is_zero_has_no_gradient():
    places = dict(stratify=dict(place=dict(a=0.5, b=0.5)), networks=ss.contacts(place=np.eye(2)), stop=20, solver=WHOLE)
    both, one = (ss.Sim(ss.SIR(init_n=ss.by(place=[500, x])), **places).model for x in (500, 0))
    with pytest.raises(ss.CapabilityError, match="exactly zero"):
        jax.grad(lambda x: ss.expectation(both, ever_infected, {"contacts": x}, n_runs=2))(np.eye(2))
    with pytest.raises(ss.CapabilityError, match="infection where there is none"):
        jax.grad(lambda x: ever_infected(one({"contacts": x})))(np.eye(2))
