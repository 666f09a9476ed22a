import gc
import os
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import pytest
from hypothesis import settings

import starsim_jax as ss

if jax.__version__.startswith("0.10."):
    # The tests are mostly compiling, which these make a third faster. Later versions abort on the first.
    flags = "cpu_use_fusion_emitters=false cpu_parallel_codegen_split_count=1 backend_optimization_level=1"
    os.environ.setdefault("XLA_FLAGS", " ".join(f"--xla_{flag}" for flag in flags.split()))
# SciPy's BLAS, which is not yet loaded, would keep a second thread spinning through every L-BFGS search.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
    # With every core busy, handing work between threads only waits. The tests of threads ask for their own.
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cores[int(worker.removeprefix("gw")) % len(cores)]})
# Until `own_cache` gives the session a folder, as while tests are collected.
ss.options.cache = False
plt.switch_backend("Agg")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")
# Tracing makes many small objects, and collecting them so often takes a seventh of the time.
gc.set_threshold(200_000, 20, 100)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "validation" or "shared_data" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    """Compiled programs are kept for this session, its workers and their subprocesses, and not among the user's."""
    base = tmp_path_factory.getbasetemp()
    ss.options.cache = os.environ["STARSIM_JAX_CACHE"] = str((base.parent if worker else base) / "compiled")


@pytest.fixture(autouse=True)
def quiet(monkeypatch):
    monkeypatch.setattr(ss.options, "verbose", 0)
    yield
    plt.close("all")


@pytest.fixture(autouse=True, scope="module")
def release_compiled_code():
    yield
    jax.clear_caches()


@pytest.fixture
def quick_compile(monkeypatch):
    """Leaves machine code unoptimised, here and in subprocesses. XLA's own passes still run."""
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture(autouse=True)
def quick_unless_marked(request):
    """Most tests are nearly all compiling."""
    if not request.node.get_closest_marker("optimised"):
        request.getfixturevalue("quick_compile")


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data are not in ../shared/data")
    return folder


@pytest.fixture
def file(tmp_path):
    """A function that writes some text to a temporary file, and gives its path."""

    def write(text, name="table.csv"):
        (path := tmp_path / name).write_text(text, encoding="utf-8")
        return path

    return write


@pytest.fixture
def compilations(monkeypatch):
    """A list that grows by one for each compilation. Nothing is loaded from disk, unless the test names a folder."""
    monkeypatch.setattr(ss.options, "cache", False)
    events = []

    def record(event, duration, **_):
        if event == "/jax/core/compile/backend_compile_duration":
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(record)
    yield events
    jax.monitoring.unregister_event_duration_listener(record)
