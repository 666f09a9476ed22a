"""Compiling the kernels with Numba, or loading them from its cache on disk, and telling XLA where they are."""

import contextlib
import ctypes
import functools
import hashlib
import importlib
import inspect
import os
import pickle
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax

from ...io.atomic import atomically
from ...options import options
from . import header, shared

TARGET = "starsim_jax"
_CPYTHON = {
    shared.START_THREAD: "PyThread_start_new_thread",
    shared.NEW_LOCK: "PyThread_allocate_lock",
    shared.ACQUIRE: "PyThread_acquire_lock",
    shared.RELEASE: "PyThread_release_lock",
    shared.FREE_LOCK: "PyThread_free_lock",
}
_REFUSAL = ctypes.create_string_buffer(b"starsim-jax cannot read this version of XLA's call frame.")
_REFUSAL_ARGS = (ctypes.c_int64 * 4)(28, 0, ctypes.addressof(_REFUSAL), header.FAILED_PRECONDITION)
_LOADING = threading.Lock()


class KernelSource(NamedTuple):
    """A function's module within the package. A user is told of its `part` and `seconds` as it compiles.

    It is compiled again after a change to any file here or under its `folder`, apart from the `ignored` subfolders.
    """

    module: str
    part: str = "stochastic solvers"
    seconds: str = "2-10"
    folder: str = "backend/native"
    ignored: tuple[str, ...] = ()


# What XLA calls, in the order of their numbers; and what Python calls. A part with code of its own adds it here.
KERNELS = {
    "binomial": KernelSource("backend.native.samplers"),
    "gamma": KernelSource("backend.native.samplers"),
    "gillespie": KernelSource("backend.native.gillespie_kernel"),
}
FUNCTIONS = {"neighbour_lists": KernelSource("backend.native.neighbour_lists", "network builders", "1-3")}


def compile() -> None:
    """Compile the stochastic solvers and agents now, into the cache on disk, so that no run has to.

    It takes about a minute, once, and serves every model.

    Examples:
        >>> ss.compile()
    """
    for name in KERNELS:
        load(name)
    for name in FUNCTIONS:
        callable_from_python(name)


def callable_from_python(name: str) -> Callable[..., int]:
    """A function of whole numbers and addresses, compiled and cached as the kernels are."""
    with _LOADING:
        return _c_function(FUNCTIONS[name], name).ctypes


def load(name: str) -> int:
    """Make a kernel ready for XLA to call. Returns its number."""
    number = list(KERNELS).index(name)
    with _LOADING:
        _register()
        shared.WORDS[shared.FIRST_KERNEL + number] = _c_function(KERNELS[name], f"{name}_kernel").address
    shared.WORDS[shared.THREADS] = options.threads()
    return number


@functools.cache
def _register() -> None:
    from llvmlite import binding

    shared.WORDS[shared.MAJOR], shared.WORDS[shared.MINOR] = header.checked_version()
    shared.WORDS[shared.REFUSAL] = ctypes.addressof(_REFUSAL_ARGS)
    for word, name in _CPYTHON.items():
        shared.WORDS[word] = ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0
    if os.name == "posix":
        shared.WORDS[shared.YIELD] = ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value or 0
    binding.add_symbol(shared.SYMBOL, ctypes.addressof(shared.WORDS))
    shared.WORDS[shared.HELPER] = _c_function(KernelSource("backend.native.threads"), "helper").address
    handler = ctypes.c_void_p(_c_function(KernelSource("backend.native.bridge"), "handler").address)
    jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(handler), platform="cpu")


@functools.cache
def _announce(part: str, seconds: str) -> None:
    print(f"Compiling the {part} with Numba, estimated time: {seconds} s. Later runs load them from disk.")


@functools.cache
def _say_not_kept() -> None:
    print("Compiled code cannot be kept on disk, so each process compiles. Set NUMBA_CACHE_DIR to a folder with room.")


@contextlib.contextmanager
def _kept_if_possible() -> Iterator[None]:
    try:
        yield
    except OSError:
        _say_not_kept()


class CacheFiles(NamedTuple):
    """In place of Numba's index and data files: a file for each key, which starts with a hash of its contents.

    Numba would raise for a file that is cut short, and run one that is altered. Its key also leaves out the files of
    the functions that a kernel calls, which `sources` cover.
    """

    folder: Path
    name: str
    sources: Any

    def _path(self, key: Any) -> Path:
        return self.folder / f"{self.name}.{hashlib.sha256(repr((key, self.sources)).encode()).hexdigest()[:20]}.nbc"

    def load(self, key: Any) -> Any:
        """None if it is missing or damaged, so that it is compiled and saved again."""
        try:
            contents = self._path(key).read_bytes()
        except OSError:
            return None
        return pickle.loads(contents[32:]) if contents[:32] == hashlib.sha256(contents[32:]).digest() else None

    def save(self, key: Any, data: Any) -> None:
        from numba.core.serialize import dumps

        contents = dumps(data)
        # A folder in the file's place is a ValueError.
        with contextlib.suppress(ValueError), atomically(self._path(key)) as file:
            file.write(hashlib.sha256(contents).digest() + contents)


@functools.cache
def _c_function(source: KernelSource, name: str) -> Any:
    import numba
    from numba.core import event
    from numba.core.caching import FunctionCache
    from numba.core.ccallback import CFunc

    class Announcer(event.Listener):
        def on_start(self, _: Any) -> None:
            if options.verbose:
                _announce(source.part, source.seconds)

        def on_end(self, _: Any) -> None:
            pass

    function = getattr(importlib.import_module(f"...{source.module}", __package__), name)
    signature = (numba.int64,) * len(inspect.signature(function).parameters), numba.int64
    compiled: Any = CFunc(function, signature, {}, {"error_model": "numpy"})
    try:
        cache = FunctionCache(function)
        sources = numba.__version__, _source_digest(source.folder, source.ignored)
        cache._cache_file = CacheFiles(Path(cache.cache_path), cache._impl.filename_base, sources)
        cache._guard_against_spurious_io_errors = _kept_if_possible  # type: ignore[method-assign]
        compiled._cache = cache
    except RuntimeError:
        _say_not_kept()
    with event.install_listener("numba:compile", Announcer()):
        compiled.compile()
    return compiled


@functools.cache
def _source_digest(folder: str, ignored: tuple[str, ...]) -> str:
    here = Path(__file__).parent
    own = (path for path in (here.parents[1] / folder).rglob("*.py") if path.parent.name not in ignored)
    sources = sorted({*here.glob("*.py"), *own})
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()
