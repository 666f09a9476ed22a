"""Ctrl-C, forks and a faulty cache of compiled code, each in a process of its own."""

import os
import subprocess
import sys

import pytest
from ctrl_c import assert_survives_ctrl_c

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals and fork")


def start(code, **environment):
    opening = "import starsim_jax as ss\nss.options.verbose = 0\n"
    pipes = dict(stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    return subprocess.Popen([sys.executable, "-c", opening + code], env=os.environ | environment, **pipes)


def output(process):
    try:
        said, errors = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return said


@pytest.mark.optimised
def test_ctrl_c_ends_a_long_ode_and_later_runs_work():
    """A stiff run of small steps, which would take many minutes. Its warm-up has only ordinary ones."""
    process = start("""
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
sim = ss.Sim(ss.SIS(beta=0.3, dur_inf=ss.erlang(200, 1e4)), stop=200_000)
fixed = ss.Sim(ss.SIS(), stop=200_000, solver=ss.solvers.ode("rk4", substeps=1_000_000))
stiff = dict(beta=100.0, dur_inf=0.2)
runs = [
    lambda: sim.new(pars=stiff).run(),
    lambda: ss.parallel(sim, pars={name: [x] * 2 for name, x in stiff.items()}, keep="I"),
    fixed.run,
]
sim.run(), ss.parallel(sim, pars=dict(beta=[0.3] * 2, dur_inf=[1e4] * 2), keep="I")
with ss.backend.native.shared.kernels_stopped():
    assert not fixed.model().ok
for run in runs:
    print("started", flush=True)
    try:
        run()
    except KeyboardInterrupt:
        print(sim.model().ok, flush=True)
""")
    assert_survives_ctrl_c(process, times=3)


def test_a_fork_runs_until_jax_has_started_and_raises_afterwards():
    process = start("""
import os
def in_a_fork(work):
    if os.fork():
        return os.wait()
    try:
        print(bool(work()), flush=True)
    except ss.CapabilityError as error:
        print("is a fork" in str(error) and "refused", flush=True)
    os._exit(0)
sim = ss.Sim(ss.SIR(), stop=3)
in_a_fork(lambda: sim.run().results.ok)
model = sim.model
sweep = lambda: ss.parallel(sim, pars=dict(beta=[1]))
for work in (sim.run, sim.new().run, model, model.init, model.R0, sim.sir.R0, sweep):
    in_a_fork(work)
""")
    assert output(process).split() == ["True"] + ["refused"] * 7


def test_a_damaged_cache_is_rebuilt_and_a_full_one_is_done_without(tmp_path):
    process = start(
        """
import os, pathlib, resource, signal
from starsim_jax.backend.native import loading

def loaded():
    loading._c_function.cache_clear()
    return loading._c_function(loading.KernelSource("backend.native.threads"), "helper").cache_hits

loading._register()
print(loaded())
(path,) = pathlib.Path(os.environ["NUMBA_CACHE_DIR"]).rglob("*helper*")
whole = path.read_bytes()
for damaged in (b"", whole[: len(whole) // 2], whole[:999] + bytes([whole[999] ^ 1]) + whole[1000:]):
    path.write_bytes(damaged)
    print(loaded(), loaded())
path.unlink()
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
print(loaded(), path.exists())
""",
        NUMBA_CACHE_DIR=str(tmp_path),
    )
    *rebuilt, note, last = output(process).splitlines()
    assert rebuilt == ["1", "0 1", "0 1", "0 1"] and "cannot be kept on disk" in note and last == "0 False"
