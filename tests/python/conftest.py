"""Fixtures for all tests. They test the build in $TENSMITH_BUILD_DIR, or in build-release/."""

import gc
import importlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TENSMITH_BUILD_DIR", ROOT / "build-release")).resolve()

sys.path.insert(0, str(BUILD / "python"))
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(BUILD / "python"), os.environ.get("PYTHONPATH")])
)
os.environ["TENSMITH_STRICT"] = "1"

# A shell starts a background job with Ctrl-C ignored, and several tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["TENSMITH_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def gpu():
    """Has CUDA models run on the stand-in driver, in this process and in its children."""
    stand_in = importlib.import_module("stand_in")
    os.environ.update(stand_in.ENVIRONMENT)
    return stand_in


@pytest.fixture
def seeded():
    importlib.import_module("torch").manual_seed(0)


@pytest.fixture
def fresh_dynamo():
    importlib.import_module("torch").compiler.reset()


@pytest.fixture
def compilations(monkeypatch, tmp_path):
    """The traced graphs that reach the compiler, with an empty cache."""
    native = importlib.import_module("tensmith._native")
    texts, compile_traced = [], native.compile_traced

    def record(text, options):
        texts.append(text)
        return compile_traced(text, options)

    gc.collect()  # a library that is still loaded would be used again
    monkeypatch.setenv("TENSMITH_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(native, "compile_traced", record)
    return texts


@pytest.fixture(scope="session")
def repository():
    return ROOT


@pytest.fixture(scope="session")
def cli_path():
    return BUILD / "tools" / "tensmith"


@pytest.fixture(scope="session")
def cli(cli_path):
    """Runs the command line, requires an exit status, and gives the completed process."""

    def run(*arguments, status=0, **options):
        command = [cli_path, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def packaged_source(tmp_path_factory):
    path = tmp_path_factory.mktemp("packaged") / "model.pt2"
    program = importlib.import_module("packaged_model").program()
    importlib.import_module("torch").export.save(program, path)
    return path


@pytest.fixture(scope="session")
def tsm(cli, packaged_source):
    """A package of that model for four targets."""
    path = packaged_source.with_suffix(".tsm")
    cli("compile", packaged_source, "-o", path, "--target", "x86-64-v3,aarch64,x86-64-v4,x86-64-v2")
    return path


@pytest.fixture(scope="session")
def run_c():
    """Builds a C file against a library and its header, runs it, and gives what it printed."""

    def run(source, library, *arguments):
        program = library.with_suffix(".out")
        flags = ["-std=c99", "-Wall", "-Werror", f"-I{library.parent}", "-pthread"]
        compiler = os.environ.get("CC", "cc")
        link = [library, "-lm", f"-Wl,-rpath,{library.parent}"]
        subprocess.run([compiler, *flags, source, *link, "-o", program], check=True)
        command = [program, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run
