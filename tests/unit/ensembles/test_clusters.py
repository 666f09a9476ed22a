"""A sweep gives the same results however it is split, stopped and resumed. Every socket here is on loopback."""

import json
import multiprocessing
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from builders import sir

import starsim_jax as ss
from starsim_jax.ensembles import batching, placement
from starsim_jax.ensembles.checkpoints import Checkpoint
from starsim_jax.ensembles.digests import digest, record_fields
from starsim_jax.ensembles.result_buffer import Batch, ResultBuffer
from starsim_jax.ensembles.scripted import ScriptedJob
from starsim_jax.solvers.abm import with_capacity

pytestmark = pytest.mark.filterwarnings("ignore:.* runs failed")
BETAS = np.array([0.3, 0.5, -1, 0.7, 0.9])


def sim(**options):
    return ss.Sim(sir(init_n=5), **dict(total_pop=200, stop=6, solver="gillespie", verbose=0) | options)


def infected(results):
    return results["I"].values


def sweep(base=None, **options):
    """15 runs, which no batch here divides. Three fail."""
    return ss.parallel(base or sim(), **dict(n_runs=3, pars=dict(beta=BETAS), keep=infected) | options)


class Fragile(ss.Intervention):
    """It raises for a negative `cut`. The run with the largest kills its process, if it can make the file `once`."""

    def __init__(self, once=None):
        super().__init__()
        self.once = once
        self.define_pars(cut=1.0)
        self.define_results("seen")

    def step(self):
        if self.pars.cut < 0:
            raise ArithmeticError("no such cut")
        if self.once and self.pars.cut == 0.9 and not os.path.exists(self.once):
            Path(self.once).touch()
            os._exit(1)
        self.sim.sir.pars.beta = 0.4 * self.pars.cut
        self.results.seen[self.ti] = self.sim.sir.I.n


def scripted(once=None, **options):
    return ss.parallel(sim(interventions=Fragile(once), solver="ode", stop=3), pars=dict(cut=BETAS), **options)


def start(function, *args, **environment):
    """A function of this file, in a process of its own."""
    folders = [str(Path(__file__).parent), str(Path(__file__).parents[2])]
    code = f"import sys; sys.path[:0] = {folders!r}; import test_clusters as t; "
    environment = os.environ | {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"} | environment
    return subprocess.Popen([sys.executable, "-c", f"{code}t.{function.__name__}(*{args!r})"], env=environment)


def assert_same(one, other):
    for ours, theirs in zip(jax.tree.leaves(one), jax.tree.leaves(other), strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.fixture(scope="module")
def wanted():
    """Each run made alone."""
    model, keys = sim().model, [np.array([replicate, 1], np.uint32) for replicate in range(3)]
    return np.array([infected(model(dict(beta=beta), key)) for beta in BETAS for key in keys])


@pytest.fixture
def made(monkeypatch):
    """The runs of each batch that is saved."""
    spans, save = [], Checkpoint.save
    monkeypatch.setattr(Checkpoint, "save", lambda *args: (spans.append(args[2].runs), save(*args)))
    return spans


def test_batches_and_threads_change_no_run_and_failures_are_counted(wanted):
    with ThreadPoolExecutor(2) as pool, pytest.warns(UserWarning, match="3 of 15 runs failed.*run 6"):
        threaded = sweep(batch_size=4, executor=pool)
    assert_same([threaded.results, sweep(batch_size=100).results], [wanted, wanted])
    assert threaded.n_failed == 3 and "3 failed" in repr(threaded) and len(np.unique(wanted[:, -1])) > 6
    assert np.isnan(threaded.quantiles(0.5)[0, :, -1]).tolist() == [False, False, True, False, False]


def test_logs_of_any_length_are_gathered_in_any_order():
    buffer = ResultBuffer(3)
    for run, log in ((2, [7]), (0, [1, 2, 3]), (1, [4, 5])):
        buffer.add(Batch(range(run, run + 1), [np.array([log])]))
    assert buffer.finished()[0].tolist() == [[1, 2, 3], [4, 5, -1], [7, -1, -1]]


def on_four_devices(folder):
    for solver, tolerance in (("binomial", 0), ("ode", 1e-12)):
        one, four = (sweep(sim(solver=solver), devices=count).results for count in (1, 4))
        np.testing.assert_allclose(four, one, rtol=tolerance)
    with pytest.raises(ss.CapabilityError, match="one device"):
        scripted(devices=4)
    save = Checkpoint.save

    def save_or_die(self, job, batch):
        if batch.runs.start == 12:
            os.kill(os.getpid(), signal.SIGKILL)
        save(self, job, batch)

    Checkpoint.save = save_or_die
    sweep(devices="all", batch_size=4, checkpoint=folder)


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_four_devices_agree_with_one_and_a_killed_sweep_resumes_on_one(tmp_path, wanted, made):
    assert start(on_four_devices, str(tmp_path), JAX_NUM_CPU_DEVICES="4").wait(300) == -signal.SIGKILL
    _, second, _ = sorted(tmp_path.glob("*.npz"))
    second.write_bytes(second.read_bytes()[:-40])
    assert_same(sweep(checkpoint=tmp_path, batch_size=3).results, wanted)
    assert sorted(run for span in made for run in span) == [4, 5, 6, 7, 12, 13, 14]
    assert_same(sweep(checkpoint=tmp_path).results, wanted)
    assert len(made) == 3


def on_one_of_two_hosts(address, index, folder):
    jax.distributed.initialize(
        address, 2, index, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    from jaxlib import _jax

    connect = _jax.make_gloo_tcp_collectives
    _jax.make_gloo_tcp_collectives = lambda **options: connect(**options, hostname="127.0.0.1")
    results = sweep(devices="all", batch_size=4, checkpoint=Path(folder, "shared")).results
    np.save(Path(folder, str(index)), results)
    with pytest.raises(ValueError, match="different sweeps"):
        sweep(sim(rand_seed=index), devices="all", batch_size=4)


def test_two_processes_share_a_sweep_and_each_gets_all_of_it(tmp_path, wanted):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    processes = [start(on_one_of_two_hosts, address, index, str(tmp_path)) for index in range(2)]
    try:
        assert [each.wait(300) for each in processes] == [0, 0]
    finally:
        for each in processes:
            each.kill()
    assert_same([np.load(tmp_path / f"{index}.npy") for index in range(2)], [wanted, wanted])


def test_a_process_pool_takes_the_callers_settings_functions_and_need_for_room(monkeypatch, wanted):
    monkeypatch.setenv("JAX_ENABLE_X64", "0")
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    disease = ss.SIS(beta=lambda t: 2 + jax.numpy.sin(t), dur_inf=0.5, init_n=5)
    agents = ss.Sim(
        disease,
        ss.StaticNet(n_contacts=4),
        n_agents=30,
        stop=60,
        analyzers="infection_log",
        demographics=ss.death(1e-3),
    )
    # A log too short for most runs.
    solver = with_capacity(agents.init().solver, agents.model.program.stepped, 30, 16)
    object.__setattr__(agents.model, "solver", solver)
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        there = ss.parallel(agents, 3, executor=pool, keep=["I", "infection_log"])
        monkeypatch.setattr(ss.options, "max_memory", 7e9)
        limits = sweep(executor=pool, keep=lambda r: (infected(r) + 1e-12, ss.options.max_memory))
        with pytest.raises(ss.CapabilityError, match=r"cannot be sent.*lock"):
            sweep(executor=pool, keep=lambda r, lock=threading.Lock(): infected(r))  # noqa: B008
    assert_same(limits.results[0], wanted + 1e-12)
    assert limits.results[1][0] == 7e9
    alone = agents.new().run()
    log = there.results.infection_log.to_df()
    assert there.n_failed == 0 and len(log[log["run"] == 0]) == len(alone.infection_log.to_df()) > 16
    assert_same(infected(there.results)[0], infected(alone.results))


def test_code_that_raises_fails_one_run_and_dask_survives_losing_its_worker(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    with pytest.warns(UserWarning, match="1 of 5 runs failed.*run 2: ArithmeticError: no such cut"):
        here = scripted()
    assert np.isnan(here.results["seen"].values[:, 1]).tolist() == (~here.ok).tolist() == (BETAS < 0).tolist()
    assert (np.diff(infected(here.results)[here.ok, -1]) > 0).all()
    with pytest.raises(ArithmeticError):
        ss.parallel(sim(interventions=Fragile(), solver="ode", stop=3), pars=dict(cut=[-1, -2]))
    once, folder, local = str(tmp_path / "killed"), tmp_path / "checkpoint", "127.0.0.1:0"
    addresses = dict(host="127.0.0.1", dashboard_address=local, worker_dashboard_address=local)
    with (
        distributed.LocalCluster(
            n_workers=1, threads_per_worker=1, scheduler_kwargs=dict(dashboard=False), **addresses
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        there = scripted(once, executor=client, checkpoint=folder)
    assert os.path.exists(once) and len(list(folder.glob("*.npz"))) == 4
    for other in (there, scripted(once, checkpoint=folder)):
        assert (other.ok == here.ok).all() and other.results.keys() == here.results.keys()
        for name in here.results:
            np.testing.assert_allclose(other.results[name].values, here.results[name].values, rtol=1e-12)
    monkeypatch.setattr(Fragile, "step", lambda self: None)
    with pytest.raises(ValueError, match="differs in: the sim's Python code"):
        scripted(once, checkpoint=folder)


def test_a_checkpoint_of_anything_else_is_refused_and_left_alone(tmp_path, monkeypatch):
    levels = np.arange(7.0)

    def above(results):
        return infected(results) > levels

    def refused(text, base=None, **changes):
        with pytest.raises(ValueError, match=text):
            sweep(base, **dict(keep=above, checkpoint=folder) | changes)

    sweep(keep=above, checkpoint=(folder := tmp_path / "sweep"))
    before = {path: path.read_bytes() for path in folder.iterdir()}
    refused(r"differs in: the value of sir\.rate\.", sim(pars=dict(rate=0.21)))
    refused(r"differs in: rand_seed\.", sim(rand_seed=2))
    refused(r"differs in: the sweep of sir\.beta\.", pars=dict(beta=BETAS + 1e-12))
    refused(r"differs in: n_runs=\.", n_runs=4)
    refused("differs in: the model's structure", sim(start=1, stop=7))
    with monkeypatch.context() as patch:
        patch.setattr(ss.options, "max_events", 10)
        refused("differs in: the solver")
    levels[3] += 1
    refused(r"differs in: keep=\.")
    levels[3] -= 1
    assert before == {path: path.read_bytes() for path in folder.iterdir()}
    refused("holds other things", checkpoint=tmp_path)
    shutil.copy(next(folder.glob("*.npz")), folder / "runs-0-9-11.npz")
    refused("another sweep, or was renamed")
    manifest = folder / "checkpoint.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | dict(format=99)))
    refused("format 99")


def test_an_accelerators_batch_fills_its_memory_and_is_halved_until_it_fits(monkeypatch, wanted):
    memory = dict(bytes_limit=20_000, bytes_in_use=4000)
    gpu = SimpleNamespace(platform="gpu", process_index=0, memory_stats=lambda: memory)
    sizes = [placement.Placement((gpu, gpu)).size_for(count, 10, False) for count in (150, 200, 300)]
    assert sizes == [150, 200, 150]
    call, tried, room = batching._CompiledBatch.__call__, [], 3

    def within_room(self, inputs):
        tried.append(self.size)
        if self.size > room:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return call(self, inputs)

    monkeypatch.setattr(batching._CompiledBatch, "__call__", within_room)
    assert_same(sweep(batch_size=15).results, wanted)
    assert tried == [15, 7, 3, 3, 3, 3, 3]
    room = 0
    with pytest.raises(MemoryError, match="Even one run"):
        sweep(batch_size=1)


def test_bad_input():
    def refused(error, text, base=None, **options):
        with pytest.raises(error, match=text):
            sweep(base, **options)

    if jax.default_backend() == "cpu":
        refused(ss.CapabilityError, "finds no GPU", sim(solver="ode"), devices="gpu")
    refused(ss.CapabilityError, "'gillespie' runs only on CPUs", devices="gpu")
    refused(TypeError, "devices= takes", devices=1.5)
    refused(ValueError, "batch_size", batch_size=0)
    refused(MemoryError, "smaller batch_size", n_runs=10**8, batch_size=10**8)
    refused(TypeError, "Dask Client", executor="dask")
    refused(ValueError, "is a file", checkpoint=__file__)
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        refused(ss.CapabilityError, "a kind or a count", executor=pool, devices=jax.devices())
    if os.name != "nt":
        with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("fork")) as pool:
            refused(ss.CapabilityError, "spawn", executor=pool)


def test_a_checkpoint_is_refused_if_code_reads_a_changed_value_that_no_fingerprint_sees(tmp_path):
    class Reads(ss.Intervention):
        def step(self):
            self.sim.sir.pars.beta = float(Path(str(tmp_path), "beta").read_text())

    def run(beta):
        (tmp_path / "beta").write_text(beta)
        return ss.parallel(sim(interventions=Reads(), solver="ode", stop=3), checkpoint=tmp_path / "runs")

    assert_same(infected(run("0.3").results), infected(run("0.3").results))
    with pytest.raises(ValueError, match="other results than the checkpoint holds"):
        run("0.6")


def test_a_checkpoint_is_of_the_values_that_code_read_when_its_sim_was_made(tmp_path):
    class Capped(ss.Intervention):
        def step(self):
            self.sim.sir.pars.beta = min(self.sim.sir.pars.beta, cap) if self.sim.sir.pars.beta < 0.8 else 0.9

    def made():
        return sim(interventions=Capped(), solver="ode", stop=3)

    def run(base):
        # The first and the last run, which are made again on resuming, do not depend on the cap.
        return infected(ss.parallel(base, pars=dict(beta=[0.1, 0.7, 0.9]), checkpoint=tmp_path / "runs").results)

    cap = 0.3
    first, cap = made(), 0.6
    saved = run(first)
    with pytest.raises(ValueError, match="differs in: the sim's Python code"):
        run(made())
    cap = 0.3
    assert_same(run(made()), saved)


def test_the_programs_records_are_known_by_their_fields_alone(monkeypatch):
    modules = [module for name, module in sys.modules.items() if name.startswith("starsim_jax.program.")]
    records = {x for module in modules for x in vars(module).values() if isinstance(x, type) and record_fields(x)}
    assert len(set(map(record_fields, records))) == len(records) > 30
    program = sim().lowered.program
    before = digest(program)
    for kind in records:
        monkeypatch.setattr(kind, "__module__", "starsim_jax.program.moved")
    assert digest(program) == before != digest(sim(stop=7).lowered.program)


def test_with_an_executor_the_caller_makes_no_run_even_to_resume(tmp_path, monkeypatch):
    threads, results = set(), ScriptedJob._results
    monkeypatch.setattr(ScriptedJob, "_results", lambda *args: threads.add(threading.get_ident()) or results(*args))
    with ThreadPoolExecutor(1) as pool:
        first, resumed = (scripted(executor=pool, checkpoint=tmp_path) for _ in range(2))
        with pytest.raises(ArithmeticError):
            ss.parallel(sim(interventions=Fragile(), solver="ode", stop=3), pars=dict(cut=[-1]), executor=pool)
        assert threads == {pool.submit(threading.get_ident).result()}
    assert_same(infected(first.results), infected(resumed.results))
