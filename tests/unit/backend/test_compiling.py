"""A program is compiled once, and what is loaded is the program that was asked for."""

import gc
import json
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.compilation_cache.compilation_cache import reset_cache

import starsim_jax as ss
from starsim_jax.backend import compiling
from starsim_jax.backend.compiling import KeptJit
from starsim_jax.ensembles.executables import SharedJit

X = np.arange(3.0)


@pytest.fixture
def in_jax():
    """A function that sets the folder of JAX's own cache, for this test. It starts with none."""
    names = "jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"
    before = [jax.config.values[name] for name in names]

    def use(*values):
        for name, value in zip(names, values, strict=True):
            jax.config.update(name, value)
        reset_cache()

    use(None, 0)
    yield lambda folder: use(str(folder), 0)
    use(*before)


@pytest.fixture
def later(compilations, tmp_path, in_jax):
    """Calls a function with none of ours in memory, as in a later process. It gives the result and the compilations."""
    ss.options.cache = tmp_path

    def call(function, *args):
        compiling._place_for.cache_clear()
        compilations.clear()
        return np.asarray(SharedJit(function)(*args)).tolist(), len(compilations)

    return call


def test_a_program_is_loaded_only_if_all_of_it_is_the_same(later):
    for count in (1, 0):
        assert later(lambda x: x + np.array([1, 0, 0.0]), X) == ([1, 1, 2], count)
        assert later(lambda x: x + np.array([1 + 2**-52, 0, 0]), X) == ([1 + 2**-52, 1, 2], count)
        # Their texts are the same, since an argument that is not read is dropped.
        assert later(lambda x, y: 2 * x, X, X + 1) == ([0, 2, 4], count)
        assert later(lambda x, y: 2 * y, X, X + 1) == ([2, 4, 6], count)


def test_a_large_constant_is_each_programs_own_whether_or_not_it_is_compiled_in(later):
    table = np.arange(5000.0)
    changed = np.where(table == 2500, np.nextafter(2500, 0), table)
    found = [later(lambda i, x=x: jnp.asarray(x)[i], 2500) for x in (table, changed) * 2]
    assert found[0] == (2500, 1) and found[1][0] == changed[2500] and found[2:] == [(2500, 0), (changed[2500], 0)]
    assert [SharedJit(lambda i, x=x: jnp.asarray(x)[i])(2500) for x in (table, changed)] == [2500, changed[2500]]


@pytest.mark.parametrize("change", ["version", "flags", "setting", "cores", "processor", "damage"])
def test_other_surroundings_and_damage_compile_again(later, change, monkeypatch, tmp_path):
    later(jnp.cumsum, X)
    if change == "version":
        monkeypatch.setattr(compiling.jaxlib, "__version__", "0.1")
    elif change == "flags":
        monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=true")
    elif change == "setting":
        jax.config.update("jax_disable_most_optimizations", False)
    elif change == "cores":
        monkeypatch.setattr(compiling, "cores", lambda: 1000)
    elif change == "processor":
        monkeypatch.setattr("jaxlib.xla_client.get_topology_for_devices", lambda _: type("", (), {"fingerprint": int}))
    else:
        (path,) = tmp_path.rglob("*.program")
        path.write_bytes(path.read_bytes()[:-100])
    assert [later(jnp.cumsum, X) for _ in range(2)] == [([0, 1, 3], 1), ([0, 1, 3], 0)]


@pytest.mark.parametrize("part", ["options", "lowering", "executable"])
def test_a_missing_private_part_of_jax_costs_only_time(later, part, monkeypatch, tmp_path):
    if part == "options":
        monkeypatch.setattr(compiling, "get_compile_options", None)
    elif part == "lowering":
        monkeypatch.setattr(compiling, "cast", lambda *_: object())
    else:
        monkeypatch.setattr(compiling, "_callable", lambda: None)
    assert later(jnp.cumsum, X) == ([0, 1, 3], 1)
    assert not list(tmp_path.rglob("*.program"))


def test_a_brief_program_has_finished_when_its_call_returns_whether_compiled_or_loaded(later, compilations):
    def slow(x):
        return jax.lax.fori_loop(0, 300, lambda _, y: jnp.cos(y), x)

    start = jax.device_put(np.zeros(2000)).block_until_ready()
    for count in (1, 0):
        compiling._place_for.cache_clear()
        compilations.clear()
        compiled = SharedJit(slow).compiler(start, is_brief=True)()
        assert len(compilations) == count
        # The first call goes through JAX's Python, and the others do not.
        assert all(compiled(start).is_ready() for _ in range(3))
        np.testing.assert_allclose(compiled(start), 0.7390851332151607)


@pytest.mark.parametrize("is_collecting", [False, True])
def test_the_garbage_collector_is_left_as_it_was_even_by_a_trace_that_fails(is_collecting):
    (gc.enable if is_collecting else gc.disable)()
    try:
        with pytest.raises(ZeroDivisionError):
            SharedJit(lambda _: 1 / gc.isenabled())(X)
        assert gc.isenabled() == is_collecting
    finally:
        gc.enable()


def test_debugging_nans_holds_for_a_function_that_was_called_before():
    log = KeptJit(jnp.log)
    assert np.isnan(log(X - 1)[0])
    with jax.debug_nans(True), pytest.raises(FloatingPointError, match="in log"):
        log(X - 1)


def test_a_program_that_calls_python_is_never_shared(later, tmp_path):
    for factor in (2, 3):

        def scaled(x, factor=factor):
            return jax.pure_callback(lambda x: factor * np.asarray(x), x, x)

        assert later(scaled, X)[0] == KeptJit(scaled)(X).tolist() == (factor * X).tolist()
    assert not list(tmp_path.rglob("*.program"))


def test_the_users_own_programs_and_settings_are_left_alone(later, tmp_path):
    before = dict(jax.config.values)
    later(jnp.cumsum, X)
    jax.jit(lambda x: x + 7)(X)
    assert jax.config.values == before and len(list(tmp_path.rglob("*.program"))) == 1


def test_what_jax_loads_from_its_own_cache_is_not_written_without_its_code(later, in_jax, tmp_path):
    in_jax(tmp_path / "jax")
    later(jnp.cumsum, X)
    ss.options.cache = tmp_path / "another"
    assert [later(jnp.cumsum, X)[0] for _ in range(2)] == [[0, 1, 3]] * 2


def test_a_kept_function_follows_its_arguments_and_the_precision():
    kept = KeptJit(lambda n, x: {"sum": x.sum() + np.arange(n) * 0.5}, statics=1)
    assert [kept(2, x)["sum"].tolist() for x in (X, X[:2], X, np.arange(3))] == [[3, 3.5], [1, 1.5], [3, 3.5], [3, 3.5]]
    with jax.enable_x64(False):
        assert kept(2, X)["sum"].dtype == np.float32
    assert jax.grad(lambda x: kept(3, x)["sum"].sum())(X).tolist() == [3, 3, 3]


def locked_down(day, solver):
    sir = ss.SIR()
    rules = (
        ss.modify(sir.pars.beta, multiply=0.3, when=ss.schedule(start=day, stop=day + 10)),
        ss.Delivery(sir.S >> sir.R, when=day + 2, coverage=0.4),
    )
    return ss.Sim(sir, interventions=rules, stop=40, solver=solver)


@pytest.mark.parametrize("solver", ["ode", pytest.param("binomial", marks=pytest.mark.slow)])
def test_other_dates_compile_nothing_and_give_their_own_run(solver, compilations):
    first = locked_down(5, solver).run().results["I"].values
    compilations.clear()
    second = locked_down(17, solver).run().results["I"].values
    assert not compilations and second[15] > 2 * first[15]
    np.testing.assert_allclose(second, jax.jit(lambda model: model())(locked_down(17, solver).model)["I"].values)


@pytest.mark.slow
def test_a_sweep_at_other_dates_compiles_nothing(compilations):
    ss.parallel(locked_down(5, "ode"), pars=dict(beta=[0.2, 0.4]))
    compilations.clear()
    swept = ss.parallel(locked_down(17, "ode"), pars=dict(beta=[0.2, 0.4])).results["I"].values
    assert not compilations
    np.testing.assert_allclose(swept[1], locked_down(17, "ode").model(dict(beta=0.4))["I"].values, rtol=1e-9)


LATER = """
import json, jax, starsim_jax as ss
names = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, _, **about: names.append(about["fun_name"]) if "backend_compile" in event else None
)
ss.options.verbose = 0
sim = ss.Sim(ss.SIR(), stop=14, data=dict(day=[7, 14], infection=[440, 1510]))
density = sim.log_density(ss.poisson(), pars=dict(beta=[0, 2]))
found = sim.run().results["I"].values, *density.value_and_grad(density.initial)
found += (ss.parallel(ss.Sim(ss.SIR(), stop=14, solver="gillespie"), n_runs=4).results["I"].values,)
print(json.dumps([sum("anew" in name for name in names), [each.tolist() for each in found]]))
"""


@pytest.mark.slow
def test_a_second_process_compiles_no_run_sweep_or_gradient_and_gives_the_same(tmp_path):
    environment = os.environ | {"STARSIM_JAX_CACHE": str(tmp_path), "JAX_ENABLE_COMPILATION_CACHE": "0"}
    first, second = (json.loads(subprocess.check_output([sys.executable, "-c", LATER], env=environment)) for _ in "12")
    assert first[0] >= 3 and second == [0, first[1]]


@pytest.mark.slow
def test_the_kept_gradient_is_that_of_the_density_for_any_data():
    sim = ss.Sim(ss.SIR(), data=dict(day=[7, 14], infection=[440, 1510]))
    density = sim.log_density(ss.poisson(), pars=dict(beta=[0, 2]))
    for each in (density, density.given([[400, 1000]])):
        value, gradient = each.value_and_grad([-1.5])
        below, at, above = (float(each(np.array([-1.5 + step]))) for step in (-1e-5, 0, 1e-5))
        assert value == pytest.approx(at) and gradient[0] == pytest.approx((above - below) / 2e-5, rel=1e-4)
    with pytest.raises(ValueError, match="shape of"):
        density.value_and_grad([1.0, 2.0])
