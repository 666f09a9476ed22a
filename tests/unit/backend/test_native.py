"""The bridge to XLA, the cache of compiled code, and what only a new process can show."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from ctrl_c import assert_survives_ctrl_c

import starsim_jax as ss
from starsim_jax.backend.native import call, header

RUNS = """
import json, starsim_jax as ss
solvers = ["binomial", "tau", "gillespie", "abm"]
print(json.dumps([ss.Sim(ss.SIR(), stop=10, solver=x, verbose=0).run().results["I"].values.tolist() for x in solvers]))
"""


def start(code, **environment):
    environment = {name: value for name, value in (os.environ | environment).items() if value}
    return subprocess.Popen(
        [sys.executable, "-c", code], env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def output(process):
    printed, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors
    return printed


def test_a_changed_header_is_a_clear_error():
    text = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text()
    assert header.checked_version(text)[0] == 0
    for old, new, named in [
        ("XLA_FFI_API_MAJOR 0", "XLA_FFI_API_MAJOR 1", "XLA_FFI_API_MAJOR"),
        ("  XLA_FFI_Args args;", "  void* added;\n  XLA_FFI_Args args;", "XLA_FFI_CallFrame.rets"),
        ("  int64_t rank;", "", "XLA_FFI_Buffer.dims"),
    ]:
        with pytest.raises(ss.CapabilityError, match=named):
            header.checked_version(text.replace(old, new))


@pytest.mark.slow
def test_compiling_is_said_once_and_cached_for_processes_that_start_together(tmp_path, capsys):
    """The package's own folder cannot take the cache here, and there is no C compiler on the path."""
    package = shutil.copytree(
        Path(ss.__file__).parent, tmp_path / "starsim_jax", ignore=shutil.ignore_patterns("__pycache__")
    )
    (package / "backend" / "native" / "__pycache__").touch()
    places = dict(
        PYTHONPATH=str(tmp_path),
        HOME=str(tmp_path),
        XDG_CACHE_HOME=str(tmp_path / "cache"),
        NUMBA_CACHE_DIR="",
        PATH="",
    )
    together = [start(code, **places) for code in ("import starsim_jax as ss; ss.compile()", RUNS.replace('"abm"', ""))]
    said = [output(process).count("Compiling the stochastic solvers with Numba") for process in together]
    assert max(said) == 1 and list(tmp_path.rglob("*gillespie*.nbc"))
    exec(RUNS)
    assert output(start(RUNS, **places)) == capsys.readouterr().out


def test_a_batch_is_the_same_on_any_number_of_threads(monkeypatch):
    model = ss.Sim(ss.SIR(), total_pop=3000, stop=50, solver="gillespie").model
    keys, betas = jax.random.split(jax.random.key(0), 40), np.array([0.2, 0.3, 0.5])

    def grid():
        return jax.vmap(lambda b: jax.vmap(lambda key: model({"beta": b}, key)["R"].values)(keys))(betas)

    monkeypatch.setattr(ss.options, "num_threads", 1)
    alone = grid().block_until_ready()
    monkeypatch.setattr(ss.options, "num_threads", 7)
    np.testing.assert_array_equal(grid(), alone)
    np.testing.assert_array_equal(model({"beta": 0.3}, keys[11])["R"].values, alone[1, 11])


def test_gillespie_runs_on_the_host_of_an_accelerator(monkeypatch):
    def run(stop):
        return ss.Sim(ss.SIR(), stop=stop, solver="gillespie").run().results["I"].values[:9]

    direct = run(9)
    monkeypatch.setattr(call.native_p, "bind", call.on_accelerator)
    np.testing.assert_array_equal(run(8), direct)


def test_single_precision_is_exact_or_refused_and_shards_agree():
    code = """
import json, jax, numpy as np, starsim_jax as ss
ss.options.verbose, found = 0, []
mesh, keys = jax.sharding.Mesh(jax.devices(), ["runs"]), jax.random.split(jax.random.key(0), 2)
for solver in ["binomial", "tau", "gillespie", "abm"]:
    model = ss.Sim(ss.SEIR(dur_exp=ss.erlang(2, 4)), total_pop=1e6, stop=10, solver=solver).model
    people = jax.vmap(lambda key: sum(model(key=key)[name].values * (1 + (name == "R")) for name in "SEIR"))
    sharded = jax.jit(jax.shard_map(people, mesh=mesh, in_specs=jax.P("runs"), out_specs=jax.P("runs")))(keys)
    results = model(key=keys[1])
    problem = model.problem(int(model({"total_pop": 2e7}).status))
    found.append([str(sharded.dtype), np.unique(sharded[1] - results["R"].values).tolist(), problem])
print(json.dumps(found))
"""
    flags = "--xla_force_host_platform_device_count=2"
    for dtype, totals, problem in json.loads(output(start(code, JAX_ENABLE_X64="0", XLA_FLAGS=flags)).splitlines()[-1]):
        assert dtype == "float32" and totals == [1e6] and "2^24 people" in problem


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
@pytest.mark.parametrize("solver", ["gillespie", "tau"])
def test_ctrl_c_ends_a_run_and_a_batch_and_later_runs_work(solver):
    """Each of these would take far longer than the time that the test waits for its output."""
    code = f"""
import signal, starsim_jax as ss
signal.signal(signal.SIGINT, signal.default_int_handler)
ss.options.verbose, ss.options.max_events = 0, 1e15
sim = ss.Sim(ss.SIS(), total_pop=100, stop=20_000, solver="{solver}")
for run in (lambda sim: sim.run(), lambda sim: ss.parallel(sim, 4, keep="I")):
    run(sim.new(pars=dict(init_prev=0)))
    print("started", flush=True)
    try:
        run(sim.new(total_pop=1e12, pars=dict(beta=6000, dur_inf=3e-4)))
    except KeyboardInterrupt:
        print(sim.new(pars=dict(init_prev=0)).run().results.ok, flush=True)
"""
    process = start(code)
    assert_survives_ctrl_c(process, times=2)
