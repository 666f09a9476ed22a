from pathlib import Path

import jax
import matplotlib.pyplot as plt
import pytest
from hypothesis import settings

import starsim_jax as ss

plt.switch_backend("Agg")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def quiet(monkeypatch):
    monkeypatch.setattr(ss.options, "verbose", 0)
    yield
    plt.close("all")


@pytest.fixture(autouse=True, scope="module")
def release_compiled_code():
    yield
    jax.clear_caches()


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data are not in ../shared/data")
    return folder


@pytest.fixture
def compilations():
    """A list that grows by one for each compilation."""
    events = []

    def record(event, duration, **_):
        if event == "/jax/core/compile/backend_compile_duration":
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(record)
    yield events
    jax.monitoring.unregister_event_duration_listener(record)
