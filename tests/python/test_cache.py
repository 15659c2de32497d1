"""The disk cache: keys, damage, the bound, other users' files and concurrent processes."""

import os
import random
import resource
import shutil
import stat
import subprocess
import sys
import time

import numpy as np
import pytest

import tensmith
from tensmith import _cache, _native

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
OTHER_USER = 54321


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSMITH_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("TENSMITH_CACHE_MB", raising=False)
    return tmp_path / "cache"


def entries(folder):
    return sorted(folder.glob("entries/" + "[0-9a-f]" * 64 + ".tensmith"))


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def start(script, *arguments, **variables):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | variables)


def finish(process):
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 0
    return output


def test_a_library_comes_back_and_runs(repository):
    path = repository / "models" / "shapes.onnx"
    artifact = _native.compile_entries({"main": path}, _native.CompileOptions())
    key = _cache.key_of("shapes")
    assert _cache.read(key) is None
    _cache.write(key, artifact.contents())
    assert _cache.read(key) == artifact.contents()
    pixels = np.random.default_rng(0).random((2, 1, 16, 16), np.float32)
    cached = tensmith.Model(_native.Artifact.from_bytes(_cache.read(key)))
    np.testing.assert_array_equal(cached(pixels)[0], tensmith.Model(artifact)(pixels)[0])
    for contents, message in [(b"", "is empty"), (artifact.contents()[:-9], "is truncated")]:
        with pytest.raises(tensmith.Error, match=message):
            _native.Artifact.from_bytes(contents)


def test_keys_tell_parts_apart():
    parts = [(), ("",), ("", ""), ("ab",), ("a", "b"), ("b", "a"), (b"ab",), ("\udc80",)]
    assert len({_cache.key_of(*each) for each in parts}) == len(parts)


def test_keys_hold_the_build_and_the_target(cli_path, monkeypatch):
    for binary in (cli_path.parents[1] / "compiler" / "libtensmith.so", _native.__file__):
        notes = subprocess.check_output(["readelf", "--notes", binary], text=True)
        assert notes.split("Build ID: ")[1].split()[0] in _native.build_id()
    identity = _cache._identity.__wrapped__
    seen = {identity()}
    for name in ("build_id", "native_target"):
        monkeypatch.setattr(_native, name, lambda: "another")
        seen.add(identity())
    assert len(seen) == 3


def test_keys_follow_the_sources_but_not_their_place_or_time(tmp_path):
    unwanted = shutil.ignore_patterns("bin", "lib", "include", "__pycache__")
    package = shutil.copytree(
        tensmith.__path__[0], tmp_path / "tensmith", ignore=unwanted, copy_function=shutil.copy
    )
    script = "from tensmith import _cache; print(_cache.key_of('graph'))"
    before = finish(start(script, PYTHONPATH=str(tmp_path)))
    assert before == finish(start(script))
    with open(package / "_torch" / "__init__.py", "a") as source:
        source.write("# changed\n")
    assert finish(start(script, PYTHONPATH=str(tmp_path))) != before


def test_a_damaged_or_foreign_entry_is_a_miss_until_it_is_rewritten(folder):
    data = random.Random(0).randbytes(100)
    _cache.write("other", data)
    (other,) = entries(folder)
    _cache.write("key", data)
    (entry,) = set(entries(folder)) - {other}
    whole = entry.read_bytes()
    flipped = [whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :] for i in range(len(whole))]
    truncated = [whole[:i] for i in range(len(whole))]
    for contents in [*flipped, *truncated, whole + b"\0", other.read_bytes()]:
        entry.write_bytes(contents)
        assert _cache.read("key") is None
    for replace in (os.mkfifo, lambda path: path.symlink_to(other)):
        entry.unlink()
        replace(entry)
        assert _cache.read("key") is None
        _cache.write("key", b"new")
        assert (_cache.read("key"), _cache.read("other")) == (b"new", data)


def test_files_are_private(folder):
    previous = os.umask(0)
    try:
        _cache.write("key", b"code")
    finally:
        os.umask(previous)
    modes = {stat.S_IMODE(path.stat().st_mode) for path in [folder, *folder.rglob("*")]}
    assert modes == {0o600, 0o700}
    entries(folder)[0].chmod(0o666)
    assert _cache.read("key") is None


@needs_root
def test_what_another_user_owns_is_not_trusted(folder):
    _cache.write("key", b"code")
    for path in (entries(folder)[0], folder / "entries", folder):
        assert _cache.read("key") == b"code"
        os.chown(path, OTHER_USER, -1)
        assert _cache.read("key") is None
        if path.is_dir():
            _cache.write("another", b"code")
            assert len(entries(folder)) == 1
        os.chown(path, 0, -1)


def test_the_default_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("TENSMITH_CACHE_DIR")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    for base, expected in [(tmp_path / "xdg", "xdg"), ("relative", ".cache")]:
        monkeypatch.setenv("XDG_CACHE_HOME", str(base))
        _cache.write("key", b"code")
        assert len(entries(tmp_path / expected / "tensmith")) == 1
    monkeypatch.delenv("HOME")
    monkeypatch.setattr(os, "getuid", lambda: OTHER_USER)  # who has no account
    _cache.write("key", b"code")
    assert _cache.read("key") is None
    assert sorted(os.listdir(tmp_path)) == [".cache", "xdg"]


def test_the_least_recently_used_go_first_and_only_own_files(folder, monkeypatch):
    monkeypatch.setenv("TENSMITH_CACHE_MB", "1")
    _cache.write("favourite", bytes(50_000))
    strangers = [folder / name for name in ("a.so", "entries/b.tensmith", "entries/partial/c")]
    for path in strangers:
        path.write_bytes(b"mine")
        os.utime(path, (0, 0))
    for number in range(100):
        _cache.write(str(number), bytes(50_000))
        assert _cache.read("favourite") is not None
        assert bytes_in(folder) <= 2**20
    kept = [number for number in range(100) if _cache.read(str(number))]
    assert len(kept) > 12 and kept == list(range(100 - len(kept), 100))
    _cache.write("too large", bytes(2**20))
    assert len(entries(folder)) == len(kept) + 1
    assert all(path.read_bytes() == b"mine" for path in strangers)


@pytest.mark.parametrize("ledger", [None, b"", b"=\xff\n", b"+1\n"])
def test_the_bound_survives_a_damaged_ledger(folder, monkeypatch, ledger):
    for number in range(30):
        _cache.write(str(number), bytes(50_000))
    path = folder / "entries" / "ledger.tensmith"
    path.unlink() if ledger is None else path.write_bytes(ledger)
    monkeypatch.setenv("TENSMITH_CACHE_MB", "1")
    _cache.write("last", b"code")
    assert bytes_in(folder) <= 2**20 and _cache.read("last") == b"code"


def test_thousands_of_writes_seldom_list_the_entries(folder, monkeypatch):
    monkeypatch.setenv("TENSMITH_CACHE_MB", "6")
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    for number in range(2500):
        _cache.write(str(number), b"code")
    assert 1 < listed.count(folder / "entries") < 10
    assert 1000 < len(entries(folder)) <= 6 * 256


def test_zero_turns_it_off(folder, monkeypatch):
    _cache.write("key", b"code")
    monkeypatch.setenv("TENSMITH_CACHE_MB", "0")
    _cache.write("another", b"code")
    assert _cache.read("key") is None and len(entries(folder)) == 1
    for text in ("1G", "-1", "nan", "inf"):
        monkeypatch.setenv("TENSMITH_CACHE_MB", text)
        with pytest.raises(tensmith.Error, match=f"TENSMITH_CACHE_MB must be .*'{text}'"):
            _cache.read("key")


def test_what_a_killed_writer_left_is_removed_later(folder):
    script = """
import os, pathlib
from tensmith import _cache
pathlib.Path.replace = lambda *paths: os._exit(0)
_cache.write("key", b"code")
"""
    finish(start(script))
    (partial,) = folder.glob("entries/partial/*")
    assert _cache.read("key") is None
    _cache.write("key", b"code")
    assert partial.exists()  # its writer might be alive
    os.utime(partial, (time.time() - 7200,) * 2)
    _cache.write("key", b"code")
    assert not partial.exists()


def test_a_full_or_impossible_folder_is_only_a_miss(folder, monkeypatch):
    _cache.write("key", b"old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        _cache.write("key", bytes(100_000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert _cache.read("key") == b"old" and not list(folder.glob("entries/partial/*"))
    monkeypatch.setenv("TENSMITH_CACHE_DIR", str(entries(folder)[0] / "inside a file"))
    _cache.write("key", b"new")
    assert _cache.read("key") is None


def test_a_read_only_folder_still_serves(folder):
    _cache.write("key", b"old")
    script = """
import os, pathlib
from tensmith import _cache
os.chdir(os.environ["TENSMITH_CACHE_DIR"])
os.environ["TENSMITH_CACHE_DIR"] = "."
for path in [pathlib.Path(), *pathlib.Path().rglob("*")]:
    path.chmod(0o500)
    if os.geteuid() == 0:  # whom permissions do not stop
        os.chown(path, 54321, -1)
if os.geteuid() == 0:
    os.setuid(54321)
_cache.write("key", b"new")
print(_cache.read("key"))
"""
    assert finish(start(script)) == "b'old'\n"


def test_concurrent_processes_see_whole_entries_and_keep_the_bound(folder):
    script = """
import random, sys, time
from tensmith import _cache

time.sleep(max(0, float(sys.argv[2]) - time.time()))
draw, hits = random.Random(sys.argv[1]), 0
for _ in range(1000):
    number = draw.randrange(40)
    key, data = _cache.key_of(str(number)), bytes([number]) * (30_000 + number * 1000)
    found = _cache.read(key)
    assert found in (None, data)
    hits += found is not None
    if found is None or draw.random() < 0.3:
        _cache.write(key, data)
print(hits)
"""
    moment = time.time() + 1
    processes = [start(script, seed, moment, TENSMITH_CACHE_MB="1") for seed in range(4)]
    assert all(200 < int(finish(process)) < 800 for process in processes)
    assert 2**19 < bytes_in(folder) <= 2**20
    assert not list(folder.glob("entries/partial/*"))
