"""jit, vmap, grad, jacfwd and hessian through a run."""

import os
import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from reference import central_difference, sir

import starsim_jax as ss
from starsim_jax.model import parameters
from starsim_jax.solvers import run_state as run_steps

S, E, I, R = ss.states("S E I R")
CONTACTS = np.array([[6.0, 2, 0.5], [1, 4, 1], [0.5, 2, 2]])


def rich_sim(sizes=(2e4, 4e4, 2e4), **options):
    infection = S >> E @ ss.timeseries([0, 20, 45.5], [0.06, 0.09, 0.03]) * I
    disease = ss.Disease(
        infection=infection,
        onset=ss.Transition(E, I, dur=ss.erlang(2, 3)),
        recovery=I >> R @ 0.2,
        cases=ss.outcome(0.4 * infection, delay=ss.lognormal(mean=4, std=2)),
        init_n=20,
    )
    ages = dict(zip([0, 20, 60], sizes, strict=True))
    return ss.Sim(disease, networks=ss.contacts(age=CONTACTS), stratify=dict(age=ages), stop=60, **options)


def score(results):
    return (
        results["I"].values[30] + 0.1 * results["cases"].values[20:].sum() + results["R"].by("age").values[-1, 0] / 50
    )


def assert_gradients(function, x, rtol):
    function = jax.jit(function)
    expected = central_difference(function, x)
    for mode in (jax.grad, jax.jacfwd):
        np.testing.assert_allclose(
            mode(function)(jnp.asarray(x)), expected, rtol=rtol, atol=rtol * 1e-2 * abs(expected).max()
        )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["beta", "dur", "rate", "init_n", "contacts", "p", "delay", "delay_std", "total_pop"])
def test_gradient_in_each_kind_of_value(name):
    model = rich_sim().model
    start = next(value for full, value in model.pars.items() if full.split(".")[-1] == name)
    assert_gradients(lambda x: score(model({name: x})), start, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("dt", [1, 7])
def test_the_adjoint_and_forward_mode_at_ordinary_and_extreme_values(dt):
    model = ss.Sim(ss.SEIR(), stop=70, dt=dt).model
    names = ["beta", "dur_exp", "dur_inf", "init_prev"]

    def outcome(x):
        results = model(dict(zip(names, x, strict=True)))
        return results.seir.I.values[1:].sum() + results.seir.infection.values[1] + results.seir.E.values[1]

    function, backward, forward = jax.jit(outcome), jax.jit(jax.grad(outcome)), jax.jit(jax.jacfwd(outcome))
    for x, rtol in [([0.3, 5, 10, 0.01], 1e-6), ([20, 5, 10, 1e-7], 1e-4), ([20, 0.02, 0.1, 0.01], 1e-4)]:
        x = np.array(x, float)
        expected = central_difference(function, x) * x
        for mode in (backward, forward):
            np.testing.assert_allclose(mode(x) * x, expected, rtol=rtol, atol=1e-2 * rtol * abs(expected).max())


def test_the_gradient_is_that_of_the_true_solution():
    model, times = ss.Sim(ss.SIR(), stop=60).model, np.arange(61)
    ours = jax.jacfwd(lambda beta: model({"beta": beta}).sir.I.values)(0.3)
    true = (sir(0.3 + 1e-6, 0.1, times)[1] - sir(0.3 - 1e-6, 0.1, times)[1]) / 2e-6
    np.testing.assert_allclose(ours, true, atol=1e-4 * abs(true).max())


@pytest.mark.parametrize("when", [17.3, 17.0])
def test_gradient_in_a_date_of_change(when):
    beta = ss.timeseries([0, ss.par(when, name="lockdown")], [0.4, 0.1], step=True)
    model = ss.Sim(ss.SIR(beta=beta), stop=40).model

    def final(pars):
        return model(pars).sir.R.values[-1]

    def true(x):
        return sir(lambda t: 0.4 if t < x else 0.1, 0.1, [0, 40], breaks=[x])[2][-1]

    expected = central_difference(true, when)
    assert jax.grad(final)({"lockdown": when})["lockdown"] == pytest.approx(expected, rel=1e-4)
    assert jax.grad(final)(model.pars)["sir.lockdown"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
def test_gradients_are_finite_with_an_empty_group():
    model = rich_sim(sizes=(2e4, 0, 2e4)).model
    gradient = eqx.filter_grad(lambda each: score(each()))(model)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))
    assert (np.asarray(model()["I"].by("age"))[:, 1] == 0).all()


def test_gradient_into_a_fast_compartment_that_is_empty():
    (H,) = ss.states("H")
    model = ss.Sim(ss.Disease(admit=S >> H @ 0.0, leave=H >> R @ 5.0), stop=70, dt=7).model
    slope = jax.jacfwd(lambda rate: model({"rate_admit": rate})["H"].values)(0.0)
    np.testing.assert_allclose(slope[1:], 1e4 / 5, rtol=1e-6)


def test_gradients_are_finite_with_nobody_infected():
    disease = ss.Disease(infection=S >> I @ 1e-4 * I.n ** ss.par(0.9, name="alpha"), recovery=I >> R @ 0.1, init_n=0)
    gradient = eqx.filter_grad(lambda model: model()["R"].values.sum())(ss.Sim(disease, stop=20).model)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))


@pytest.mark.slow
@pytest.mark.parametrize("names", [["beta", "dur_inf"], ["beta", "dur_exp", "dur_inf", "init_prev"]], ids=len)
def test_hessian(names):
    model = ss.Sim(ss.SEIR(), stop=40).model
    x = np.array([model.pars[f"seir.{name}"] for name in names])

    def function(x):
        return model(dict(zip(names, x, strict=True))).seir.I.values[30]

    gradient = jax.jit(jax.grad(function))
    expected = [central_difference(lambda x, i=i: gradient(x)[i], x) for i in range(len(x))]
    np.testing.assert_allclose(jax.jit(jax.hessian(function))(x), expected, rtol=1e-5)
    if len(names) == 2:
        np.testing.assert_allclose(jax.jit(jax.jacrev(gradient))(x), expected, rtol=1e-5)
    else:
        with pytest.raises(ss.CapabilityError, match="reverse over reverse"):
            jax.jacrev(gradient)(x)


@pytest.mark.slow
def test_grad_and_vmap_in_either_order():
    model = rich_sim().model
    matrices = CONTACTS * np.array([0.8, 1, 1.3])[:, None, None]

    def one(matrix, rate):
        return score(model({"contacts": matrix, "rate": rate}))

    inner = jax.jit(jax.vmap(jax.grad(one, (0, 1)), (0, None)))(matrices, 0.2)
    outer = jax.jit(jax.grad(lambda m, r: jax.vmap(one, (0, None))(m, r).sum(), (0, 1)))(matrices, 0.2)
    np.testing.assert_allclose(outer[0], inner[0], rtol=1e-9)
    assert outer[1] == pytest.approx(float(inner[1].sum()), rel=1e-9)
    assert inner[1][2] == pytest.approx(central_difference(lambda r: one(matrices[2], r), 0.2), rel=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("options", [dict(integrator="rk4", substeps=2), dict(integrator="tsit5")], ids=str)
def test_gradients_of_the_other_integrators(options):
    def gradient(solver, pars):
        model = ss.Sim(ss.SEIR(), stop=20, solver=solver).model
        return jax.tree.map(float, jax.grad(lambda pars: model(pars).seir.I.values[20])(pars))

    for pars in ({"beta": 0.3}, {"beta": 0.3, "dur_exp": 5.0, "dur_inf": 10.0, "init_prev": 0.01}):
        assert gradient(ss.solvers.ode(**options), pars) == pytest.approx(gradient("ode", pars), rel=1e-4)


@pytest.mark.slow
def test_long_runs_are_checkpointed_and_give_the_same_gradient(monkeypatch):
    model = ss.Sim(ss.SEIR(dur_exp=ss.erlang(40, 5)), stop=2030, dt=0.5).model

    def measured():
        jax.clear_caches()
        compiled = jax.jit(jax.grad(lambda pars: model(pars).seir.I.values[100])).lower(model.pars).compile()
        return jax.tree.map(float, compiled(model.pars)), compiled.memory_analysis().temp_size_in_bytes

    plain, plain_bytes = measured()
    monkeypatch.setattr(run_steps, "CHECKPOINT_ABOVE", 1000)
    chunked, chunked_bytes = measured()
    assert chunked == pytest.approx(plain, rel=1e-6)
    assert chunked_bytes < plain_bytes / 3


@pytest.mark.slow
def test_building_the_sim_inside_transformed_functions():
    def peak(x):
        disease = ss.Disease(
            infection=S >> I @ ss.timeseries([0, x[5]], [x[0], 0.03], step=True) * I,
            recovery=ss.Transition(I, R, dur=ss.gamma(mean=ss.days(x[1]), shape=2)),
            waning=R >> S @ (lambda t: x[6] * jnp.exp(-t / 30)),
            init_prev=x[2],
        )
        groups = dict(age={0: x[3], 20: 4e4, 60: 2e4})
        sim = ss.Sim(disease, networks=ss.contacts(age=x[4] * CONTACTS), stratify=groups, stop=40)
        return sim.run().results.sir.I.values[25]

    x = np.array([0.06, 6, 1e-3, 2e4, 1.1, 15.4, 0.02])
    expected = central_difference(peak, x)
    np.testing.assert_allclose(jax.jit(jax.grad(peak))(x), expected, rtol=1e-6)
    np.testing.assert_allclose(jax.grad(peak)(x), expected, rtol=1e-6)
    np.testing.assert_allclose(jax.vmap(peak)(np.stack([x, 1.1 * x])), [peak(x), peak(1.1 * x)], rtol=1e-9)


def test_a_traced_dwell_time_gets_the_stages_of_its_value():
    def final(mean):
        return ss.Sim(ss.SIR(dur_inf=ss.lognormal(mean=mean, std=3)), stop=30).model().sir.I.values[-1]

    assert jax.jit(final)(7.0) == pytest.approx(float(final(7.0)), rel=1e-5)


def test_new_values_and_the_same_structure_compile_nothing(compilations):
    def build(beta, weight, size):
        S, A, I, R = ss.states("S A I R")
        disease = ss.Disease(
            S >> A @ beta * (I + weight * A),
            ss.Transition(A, I, dur=ss.gamma(shape=2, scale=size / 1e3)),
            I >> R @ (lambda t: weight * jnp.exp(-t / size)),
            init_n=10 * weight,
        )
        return ss.Sim(disease, stratify=dict(risk=dict(low=size, high=500)), stop=30, verbose=1).run()

    first = build(0.3, 0.5, 2000)
    assert compilations
    compilations.clear()
    second = build(0.4, 0.7, 3000)
    second.model({"beta": 1}), second.model({"beta": np.float32(0.2)}), second.model({"beta": jax.device_put(0.2)})
    assert not compilations
    assert float(first.results["I"].values[-1]) != float(second.results["I"].values[-1])


def test_functions_that_differ_only_in_a_hidden_array_are_told_apart():
    def total(table):
        lookup = jax.jit(lambda t: jnp.interp(t, np.array([0.0, 10]), table))
        return ss.Sim(ss.Disease(S >> R @ (lambda t: lookup(t))), stop=10).run().results["S"].values[-1]

    assert total(np.array([0.1, 0.1])) == pytest.approx(1e4 * np.exp(-1), rel=1e-5)
    assert total(np.array([0.1, 0.3])) == pytest.approx(1e4 * np.exp(-2), rel=1e-5)


def test_functions_that_differ_only_in_their_derivative_are_told_apart():
    def slope(factor):
        function = jax.custom_jvp(lambda x: x)
        function.defjvp(lambda x, dx: (x[0], factor * dx[0]))
        model = ss.Sim(ss.Disease(S >> R @ ss.apply(function, ss.par(0.1))), stop=2).model
        return float(jax.grad(lambda x: model({"rate": x})["R"][-1])(0.1))

    assert slope(2.0) == pytest.approx(2 * slope(1.0))


@pytest.mark.slow
def test_continuous_library_functions_have_a_gradient():
    beta = ss.apply(lambda x: 0.3 * (1 + jax.nn.elu(-x)) * jnp.interp(x, np.array([0, 1]), np.array([1, 0.5])), I.frac)
    model = ss.Sim(ss.Disease(S >> I @ beta * I, I >> R @ 0.1, init_n=100), stop=20).model
    assert_gradients(lambda x: model({"rate": x})["I"][-1], 0.1, 1e-6)


def test_a_run_without_jit():
    model = ss.Sim(ss.SIR(), stop=2).model
    with jax.disable_jit():
        np.testing.assert_allclose(model()["I"], sir(0.3, 0.1, [0, 1, 2])[1], rtol=1e-6)


def test_the_model_itself_can_be_jitted():
    model = ss.Sim(ss.SIR(), stop=5).model
    np.testing.assert_allclose(jax.jit(model)({"beta": 1.0})["I"], model({"beta": 1.0})["I"], rtol=1e-12)


@pytest.mark.slow
def test_the_stiff_integrator_has_gradients_where_its_trial_steps_diverge():
    def slope(solver):
        model = ss.Sim(ss.SIR(dur_inf=2, init_n=1), stop=14, solver=solver).model
        return float(jax.grad(lambda beta: model({"beta": beta})["I"].values.sum())(5.0))

    assert slope(ss.solvers.ode("stiff")) == pytest.approx(slope("ode"), rel=1e-3)


def test_a_neural_rate_trains_with_optax():
    class Rate(eqx.Module):
        network: eqx.nn.MLP

        def __call__(self, t):
            return 0.3 * jnp.exp(self.network(t[None] / 30)[0])

    target = sir(lambda t: 0.45 - 0.01 * t, 0.1, np.arange(31))[1]
    rate, optimiser = Rate(eqx.nn.MLP(1, 1, 8, 1, jnp.tanh, key=jax.random.key(0))), optax.adam(0.02)

    @eqx.filter_jit
    def step(rate, state):
        def loss(rate):
            return jnp.mean(jnp.log(ss.Sim(ss.SIR(beta=rate), stop=30).model().sir.I.values / target) ** 2)

        value, gradient = eqx.filter_value_and_grad(loss)(rate)
        updates, state = optimiser.update(gradient, state)
        return eqx.apply_updates(rate, updates), state, value

    state = optimiser.init(eqx.filter(rate, eqx.is_array))
    for _ in range(300):
        rate, state, value = step(rate, state)
    assert value < 1e-3 and rate(jnp.array(10.0)) == pytest.approx(0.35, rel=0.05)


def test_tree_at_and_with_pars_make_the_same_model():
    model = ss.Sim(ss.SIR()).model
    changed = eqx.tree_at(lambda each: each.pars["sir.beta"], model, jnp.array(0.5))
    np.testing.assert_array_equal(changed()["I"], model.with_pars({"beta": 0.5})()["I"])
    assert model.pars["sir.beta"] == 0.3


@pytest.mark.slow
@pytest.mark.parametrize("pieces", [[60], [7, 53], [1] * 60], ids=len)
def test_advancing_in_pieces_is_the_whole_run(pieces):
    model = rich_sim().model
    whole, state, parts = model({"rate": 0.25}), model.init({"rate": 0.25}), []
    for steps in pieces:
        state, results = model.advance(state, steps)
        parts.append(results)
    for name in ("I", "cases", "Rt"):
        joined = np.concatenate([each[name].values for each in parts])
        np.testing.assert_allclose(joined, whole[name].values[1:], atol=1e-5 * float(whole[name].values.max()))
    assert parts[-1].t[-1] == 60 and not model.advance(state, pieces[-1])[1].ok


@pytest.mark.slow
def test_gradient_through_a_scan_of_advance():
    model = ss.Sim(ss.SIR(), stop=28).model

    def final(betas):
        def week(state, beta):
            state, results = model.with_pars({"beta": beta}).advance(state, 7)
            return state, results.sir.I.values[-1]

        return jax.lax.scan(week, model.init(), betas)[1][-1]

    betas = np.array([0.3, 0.3, 0.1, 0.4])
    assert final(betas) == pytest.approx(
        sir(lambda t: betas[int(t // 7)], 0.1, [0, 28], breaks=[7, 14, 21])[1][-1], rel=1e-5
    )
    assert_gradients(final, betas, 1e-6)


def test_sim_gradient():
    sim = ss.Sim(ss.SIR(), stop=30)
    by_name, by_function = sim.gradient("I"), sim.gradient(lambda results: results.sir.I.values[20])
    assert set(by_name) == {"beta", "dur_inf", "init_prev", "total_pop"} and by_name["beta"].shape == (31,)
    expected = central_difference(lambda dur: sir(0.3, 1 / dur, [0, 20])[1][-1], 10.0)
    np.testing.assert_allclose([by_name["dur_inf"][20], by_function["dur_inf"]], expected, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "disease, name",
    [
        (ss.SIR(dur_inf=ss.lognormal(mean=6, std=ss.par(2.0, name="spread"))), "spread"),
        (
            ss.SIR(beta=ss.apply(lambda t, day: jnp.where(t > day, 0.1, 0.3), lambda t: t, ss.par(9.0, name="day"))),
            "day",
        ),
        (ss.SIR(beta=lambda self, t: 0.4 - 0.3 * jnp.heaviside(t - self.pars.dur_inf, 1.0)), "dur_inf"),
        (
            ss.SIR(beta=lambda self, t: jax.jit(lambda a, b: jnp.where(a > b, 0.1, 0.4))(t, self.pars.dur_inf)),
            "dur_inf",
        ),
        (ss.SIR(beta=lambda self: jnp.where(self.R.n > 100, 0.1, 0.3)), "dur_inf"),
        (ss.SIR(beta=lambda self: 0.1 if self.R.n > 100 else 0.3), "dur_inf"),
    ],
)
def test_a_gradient_that_would_be_a_silent_zero_raises(disease, name):
    model = ss.Sim(disease, stop=12).model
    assert model().ok
    with pytest.raises(ss.CapabilityError, match="gradient"):
        jax.grad(lambda x: model({name: x}).sir.I.values[-1])(model.pars[f"sir.{name}"])


@pytest.mark.slow
@pytest.mark.parametrize("groups", [(9, 9), (70, 70)], ids=str)
def test_models_too_large_for_one_kernel_still_run(groups):
    """Matrix products and long sums are what XLA cannot put in one kernel."""
    levels = dict(a=list(range(groups[0])), place=list(range(groups[1])))
    matrix = np.full((groups[0],) * 2, 1 / groups[0])
    model = ss.Sim(ss.SIR(), networks=ss.contacts(a=matrix), stratify=levels, stop=10).model
    value, gradient = jax.value_and_grad(lambda pars: model(pars).sir.I.values[-1])(model.pars)
    assert value == pytest.approx(sir(0.3, 0.1, [0, 10])[1][-1], rel=1e-5)
    assert gradient["sir.beta"] == pytest.approx(
        central_difference(lambda b: sir(b, 0.1, [0, 10])[1][-1], 0.3), rel=1e-4
    )


def run_script(script, **environment):
    done = subprocess.run([sys.executable, "-c", script], env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_gradients_under_sharding():
    script = """
import jax, numpy as np, starsim_jax as ss
model = ss.Sim(ss.SEIR(), stop=30).model
mesh, x = jax.sharding.Mesh(jax.devices(), "runs"), np.outer([1, 1.1, 1.2, 1.3], [0.3, 5, 10, 0.01])
for names in (["beta"], ["beta", "dur_exp", "dur_inf", "init_prev"]):
    one = jax.grad(lambda x: model(dict(zip(names, x))).seir.I.values[-1])
    expected, spec = jax.jit(jax.vmap(one))(x), jax.P("runs")
    mapped = jax.jit(jax.shard_map(jax.vmap(one), mesh=mesh, in_specs=spec, out_specs=spec))
    placed = jax.device_put(x, jax.NamedSharding(mesh, spec))
    for result in (mapped(x), jax.jit(jax.vmap(one))(placed), jax.pmap(one)(x)):
        np.testing.assert_allclose(result, expected, rtol=1e-9)
"""
    run_script(script, XLA_FLAGS="--xla_force_host_platform_device_count=4")


@pytest.mark.slow
def test_float32_when_the_user_asks_for_it():
    script = """
import jax, starsim_jax as ss
model = ss.Sim(ss.SIR(), stop=100).model
peak, slopes = jax.value_and_grad(lambda pars: model(pars).sir.I.values.max())(model.pars)
assert peak.dtype == "float32" and abs(peak / 3036.28 - 1) < 1e-4 and abs(slopes["total_pop"] / 0.303628 - 1) < 1e-3
"""
    run_script(script, JAX_ENABLE_X64="0")


def test_a_traced_value_is_not_read_as_a_declaration(monkeypatch):
    model = ss.Sim(ss.Disease(infection=S >> I @ 0.3 * I, recovery=I >> R @ 0.1, init_n=1), stop=2).model

    def beta(value):
        return model.with_pars({"beta": value}).pars["sir.beta"]

    # A traced number with a unit is still converted.
    assert jax.grad(lambda x: beta(ss.perweek(x)))(0.7) == pytest.approx(1 / 7)
    monkeypatch.setattr(parameters, "as_expr", lambda value: pytest.fail(f"{value} was parsed"))
    assert jax.grad(beta)(0.5) == 1
    betas = jax.vmap(beta)(np.arange(2))
    assert betas.dtype == model.pars["sir.beta"].dtype and betas.tolist() == [0, 1]
