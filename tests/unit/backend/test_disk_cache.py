"""The folder of compiled programs is private and bounded, and gives back only what was saved."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import starsim_jax as ss
from starsim_jax.backend import disk_cache

A, B, C = (hashlib.sha256(bytes([n])).hexdigest() for n in range(3))
posix = pytest.mark.skipif(os.name != "posix", reason="it is about the modes of files")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(ss.options, "cache", tmp_path)
    return tmp_path


def path_of(key):
    return next(ss.options.cache.rglob(f"{key}.*"))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.binary(min_size=1), st.integers(0), st.booleans())
def test_a_file_that_is_cut_or_altered_anywhere_is_not_read(contents, place, is_cut):
    disk_cache.save(A, contents)
    assert disk_cache.load(A) == contents
    whole = bytearray(path_of(A).read_bytes())
    place %= len(whole)
    whole[place] ^= 1
    path_of(A).write_bytes(whole[:place] if is_cut else whole)
    assert disk_cache.load(A) is None


def test_a_file_under_the_name_of_another_is_not_read():
    disk_cache.save(A, b"a")
    disk_cache.save(B, b"b")
    path_of(A).replace(path_of(B))
    assert disk_cache.load(A) is None and disk_cache.load(B) is None


@posix
def test_only_what_is_private_is_read_or_written(folder, monkeypatch):
    folder.chmod(0o777)
    disk_cache.save(A, b"a")
    path = path_of(A)
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    path.chmod(0o620)
    assert disk_cache.load(A) is None
    disk_cache.save(A, b"a")
    assert disk_cache.load(A) == b"a"
    path.parent.chmod(0o770)
    disk_cache.save(B, b"b")
    assert disk_cache.load(A) is None and list(path.parent.iterdir()) == [path]
    # Another user finds that a folder with their name is not theirs.
    path.parent.chmod(0o700)
    other = os.getuid() + 1
    path.parent.rename(folder / f"programs-{other}")
    monkeypatch.setattr(os, "getuid", lambda: other)
    assert disk_cache.load(A) is None


def test_what_has_gone_unused_for_longest_makes_room_and_other_files_stay(monkeypatch):
    monkeypatch.setattr(ss.options, "max_cache", 2500)
    for age, key in enumerate([A, B]):
        disk_cache.save(key, bytes(1000))
        os.utime(path_of(key), (age, age))
    notes, crashed = (path_of(A).with_name(name) for name in ("notes.txt", f".{'0' * 32}.partial"))
    for path in (notes, crashed):
        path.write_bytes(bytes(5000))
        os.utime(path, (0, 0))
    disk_cache.load(A)
    disk_cache.save(C, bytes(1000))
    disk_cache.save(B, bytes(3000))
    assert [disk_cache.load(key) is not None for key in (A, B, C)] == [True, False, True]
    assert notes.exists() and not crashed.exists()


def test_writers_and_readers_at_once_see_a_whole_file_or_none(monkeypatch):
    monkeypatch.setattr(ss.options, "max_cache", 250_000)

    def use(n):
        key = (A, B, C)[n % 3]
        disk_cache.save(key, key.encode() * 1500)
        return disk_cache.load(key) in (None, key.encode() * 1500)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(use, range(24)))


def test_no_folder_or_a_file_in_its_place_keeps_nothing(folder):
    (folder / "file").write_text("mine")
    for ss.options.cache in (False, folder / "file"):
        disk_cache.save(A, b"a")
        assert disk_cache.load(A) is None
    assert [path.read_text() for path in folder.iterdir()] == ["mine"]


def test_the_default_folder_is_among_the_users_caches(folder, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    ss.options.cache = True
    disk_cache.save(A, b"a")
    assert len(list(folder.glob("starsim-jax/*/*.program"))) == 1
    monkeypatch.chdir(folder)
    for name, value in dict(XDG_CACHE_HOME="here", HOME=str(folder), USERPROFILE=str(folder)).items():
        monkeypatch.setenv(name, value)
    disk_cache.save(A, b"a")
    assert len(list(folder.glob(".cache/starsim-jax/*/*.program"))) == 1 and not (folder / "here").exists()


@pytest.mark.parametrize(("name", "value"), [("cache", None), ("cache", 5), ("max_cache", "1 GB"), ("max_cache", -1)])
def test_bad_settings_are_refused(name, value):
    with pytest.raises((TypeError, ValueError), match=f"ss.options.{name} must be"):
        setattr(ss.options, name, value)
