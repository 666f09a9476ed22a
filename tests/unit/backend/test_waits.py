"""A long wait says what it is for, once, where it may."""

import threading

import pytest

import starsim_jax as ss
from starsim_jax.backend import compiling, waits
from starsim_jax.backend.waits import waiting


class Looks:
    """In place of the clock: an event that is set after some looks."""

    def __init__(self, count):
        self.left = iter(range(count))

    def wait(self, _):
        return next(self.left, None) is None


@pytest.fixture
def said(capsys, monkeypatch):
    """What would be said if the present waits went on for some seconds."""
    watch = waits._watch
    monkeypatch.setattr(waits, "_watch", lambda _: None)

    def after(seconds):
        watch(Looks(int(seconds / waits.PATIENCE * waits._LOOKS)))
        return capsys.readouterr().err

    return after


def test_only_a_long_wait_is_named_by_its_innermost_part_and_once(said):
    with waiting("Projecting", True):
        with waiting("Compiling"):
            assert said(2.9) == "" and said(60) == "Compiling...\n"
        assert said(60) == "Projecting...\n"
        with waiting(None):
            assert said(60) == ""
        with waiting("Fitting", 0), waiting("Compiling"):
            assert said(60) == ""


def test_work_in_another_thread_is_named_too(said):
    heard = []

    def work():
        with waiting("Compiling"):
            heard.append(said(5))

    with waiting("Finding modes", True):
        (thread := threading.Thread(target=work)).start()
        thread.join()
    assert heard == ["Finding modes...\nCompiling...\n"]


def test_one_watcher_serves_a_whole_wait_and_ends_with_it(monkeypatch):
    events, started = [], threading.Semaphore(0)
    monkeypatch.setattr(waits, "_watch", lambda finished: (events.append(finished), started.release()))
    with waiting("Quiet", False), waiting("Unasked"):
        pass
    for _ in range(2):
        with pytest.raises(KeyError), waiting("Running", True), waiting("Lowering", True):
            assert started.acquire(timeout=60) and not events[-1].is_set()
            raise KeyError
    assert [each.is_set() for each in events] == [True, True] and not waits._WAITS


@pytest.mark.parametrize("verbose", [0, 1])
def test_a_sim_names_its_waits_unless_it_is_quiet(said, monkeypatch, verbose):
    heard, lower_for, compiler = [], ss.sim.lower_for, compiling.compiler
    monkeypatch.setattr(ss.sim, "lower_for", lambda *args: (heard.append(said(5)), lower_for(*args))[1])
    monkeypatch.setattr(compiling, "compiler", lambda *args: (heard.append(said(5)), compiler(*args))[1])
    # Its length is no other test's, so that it is compiled here.
    ss.Sim(ss.SIR(), stop=307 + verbose, verbose=verbose).run()
    assert [each.partition(" ")[0] for each in heard[:2]] == (["Checking", "Compiling"] if verbose else ["", ""])
