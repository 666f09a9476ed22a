"""The fused kernel gives what the scan does on a CPU. It runs on a GPU, or else in Pallas's interpreter."""

import contextlib
import importlib.util

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import starsim_jax as ss
from starsim_jax.backend import loops
from starsim_jax.backend.devices import on_cpu
from starsim_jax.backend.fused import kernel
from starsim_jax.solvers import forward_or_reverse

HAS_GPU = jax.default_backend() != "cpu"
needs_triton = pytest.mark.skipif(
    importlib.util.find_spec("jax.experimental.pallas.triton") is None, reason="this JAX has no fused kernels"
)
# More than one warp, and not a whole number of them. The last cannot be run.
BETAS = np.append(np.geomspace(0.05, 20, 36), -1.0)


@contextlib.contextmanager
def fusing():
    before, ss.options.fused = ss.options.fused, HAS_GPU or "interpret"
    try:
        yield
    finally:
        ss.options.fused = before


def both(function, *args):
    """What the function gives in fused kernels, and in the scan on the CPU."""
    with on_cpu():
        plain = jax.jit(function)(*args)
    with fusing():
        lowered = []
        assert kernel.why_not_fused(lambda: lowered.append(jax.jit(function).lower(*args))) is None
        return jax.device_get((lowered[0].compile()(*args), plain))


def seasonal_seir(solver):
    beta = ss.par(0.5, name="beta") * ss.timeseries([0, 4.5, 9], [1, 0.4, 0.8])
    disease = ss.SEIR(beta=beta, dur_exp=ss.erlang(2, 3), dur_inf=5, init_prev=0.002)
    return ss.Sim(disease, total_pop=50_000, stop=12, solver=solver).model


@pytest.mark.slow
def test_an_ode_sweep_by_age_has_the_scans_values_and_failures():
    mixing = dict(networks=ss.contacts(age=[[2, 1], [0.5, 1]]), stratify=dict(age=[0, 15]))
    model = ss.Sim(ss.SIR(beta=0.3), stop=40, **mixing).model
    fused, plain = both(jax.vmap(lambda beta: model({"beta": beta})), BETAS)
    assert fused.ok.tolist() == plain.ok.tolist() == [True] * 36 + [False]
    for name in ("I", "infection"):
        np.testing.assert_allclose(fused[name].by("age").values, plain[name].by("age").values, rtol=1e-7, atol=1e-7)


@pytest.mark.slow
def test_tangents_are_carried_whichever_of_grad_and_vmap_is_outside():
    model, values = seasonal_seir("ode"), dict(beta=BETAS[:5], dur_inf=np.arange(2.0, 7), init_prev=np.full(5, 0.01))

    def size(pars):
        return model(pars)["infection"].values.sum()

    def total(dur_inf):
        return jax.vmap(lambda beta: size(dict(beta=beta, dur_inf=dur_inf)))(values["beta"]).sum()

    fused, plain = both(lambda: (jax.vmap(jax.grad(size))(values), jax.grad(total)(3.0)))
    jax.tree.map(lambda ours, theirs: np.testing.assert_allclose(ours, theirs, rtol=1e-8), fused, plain)


@pytest.mark.slow
@needs_triton
@pytest.mark.parametrize("solver", ["binomial", "tau"])
def test_random_runs_have_the_same_counts(solver):
    model, keys = seasonal_seir(solver), jax.random.split(jax.random.key(0), len(BETAS))
    fused, plain = both(jax.vmap(lambda beta, key: model({"beta": beta}, key)["I"].values), BETAS / 4, keys)
    np.testing.assert_array_equal(fused, plain)
    assert np.isnan(fused[-1]).all() and np.isfinite(fused[:-1]).all()


@pytest.mark.slow
def test_the_filter_and_its_gradient_are_the_same_with_noise():
    flu = ss.SIR(beta=ss.par(0.5, name="beta") * ss.noise(ss.par(0.3, name="std")), init_n=5)
    data = dict(t=[1, 3, 6], infection=[2, 7, 25])
    sim = ss.Sim(flu, total_pop=500, stop=6, solver=ss.solvers.binomial(substeps=1), data=data)

    def passed(pars):
        return jax.value_and_grad(ss.fit.ParticleFilter(sim, ss.poisson(), particles=50))(pars)

    fused, plain = both(passed, dict(beta=0.5, std=0.3))
    jax.tree.map(lambda ours, theirs: np.testing.assert_allclose(ours, theirs, rtol=1e-9), fused, plain)


def test_a_lane_moves_reads_and_compares_as_jax_does():
    table = np.arange(100.0).reshape(50, 2) ** 1.5

    def step(carry, x):
        index, grid = (7 * x).astype(int), jnp.arange(6.0).reshape(2, 3) * carry + x
        found = [
            jnp.take(table, index, 0, mode="fill", fill_value=-1),
            jnp.asarray(table)[index % 50, 1] + grid.ravel()[index],
            lax.dynamic_slice(grid, (index, index - 3), (1, 2)),
            lax.pad(grid, 9.0, [(1, -1, 0), (0, 1, 1)]).T[::-2],
            jnp.einsum("ij,ik->ikj", grid, grid[:, :2]) + jnp.cumsum(grid, 1)[:, None],
            jnp.dot(np.array([2, 3]), grid[:, 0]) + jnp.dot(np.array([True, False, True]), grid[0]),
            jnp.take_along_axis(grid, jnp.array([[2], [0]]), 1) @ grid[:1],
            jnp.stack([jnp.round(x * 2), lax.round(x * 2), jnp.maximum(jnp.log(x), 0), jnp.min(grid / x)]),
            lax.switch(index % 3, [jnp.cos, jnp.exp, lambda y: lax.fori_loop(0, index, lambda i, z: z + i, y)], x),
        ]
        return carry / 2 + x, jnp.concatenate([jnp.ravel(each) for each in found])

    rows = np.arange(-3, 9, 0.25).reshape(12, 4)
    fused, plain = both(jax.vmap(lambda xs: loops.scan_in_lanes(step, jnp.ones(()), xs)), rows)
    np.testing.assert_allclose(fused[1], plain[1], rtol=1e-12)


def test_describe_says_what_runs_where_and_a_large_model_is_still_right():
    small, large = ss.Sim(ss.SIR(), stop=5), ss.Sim(ss.SIR(), stratify=dict(place=list(map(str, range(300)))), stop=5)
    with fusing():
        assert "one lane of a fused kernel" in small.describe()
        assert "scan of array code, since it is too large" in large.describe()
        assert "device       the CPU, since gillespie" in small.new(solver="gillespie").describe()
        np.testing.assert_allclose(large.run().results["I"], small.run().results["I"], rtol=1e-4)


@needs_triton
@pytest.mark.skipif(not HAS_GPU and not jax.__version__.startswith("0.10"), reason="needs a GPU, after jax 0.10")
@pytest.mark.parametrize(("solver", "is_double"), [("ode", True), ("binomial", False)])
def test_a_sweep_lowers_for_cuda_to_one_kernel_and_no_loop_on_the_host(monkeypatch, solver, is_double):
    monkeypatch.setattr(ss.options, "fused", True)
    for module in (loops.loop_calls, loops.loop_batching, loops.loop_derivatives, forward_or_reverse):
        monkeypatch.setattr(module, "is_accelerated", lambda: True)
    with jax.enable_x64(is_double):
        model = ss.Sim(ss.SEIR(), stop=17, solver=solver).model
        traced = jax.jit(jax.vmap(lambda beta: model({"beta": beta})["I"].values.max())).trace(BETAS)
        text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert text.count("gpu.triton") == 1 and "stablehlo.while" not in text
