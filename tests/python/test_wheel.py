"""The Python package as it is installed: its tree, and real installations by pip."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import tensmith
from manual import pages, running

SYSTEM_LIBRARY = r"(ld-linux.*|lib(c|m|dl|rt|pthread|stdc\+\+|gcc_s))\.so\.\d"
PIXELS = np.random.default_rng(0).random((2, 1, 16, 16), np.float32)


def run(*command, timeout=600, **options):
    command = [*map(str, command)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def build(cli_path):
    return cli_path.parents[1]


@pytest.fixture(scope="module")
def package(build, tmp_path_factory):
    """What a wheel of this build holds, moved since it was installed."""
    folder = tmp_path_factory.mktemp("package")
    run("cmake", "--install", build, "--component", "python", "--strip", "--prefix", folder / "a")
    yield (folder / "a").rename(folder / "b") / "tensmith"
    shutil.rmtree(folder)


def check_files(package):
    assert not [path for path in package.rglob("*") if path.is_symlink()]
    for name in ("py.typed", "_native.pyi", "include/tensmith_model.h", "_torch/__init__.py"):
        assert (package / name).is_file()
    for name in ("libtensmith_loader.a", "libtensmith_loader.so", "pkgconfig/tensmith-loader.pc"):
        assert (package / "lib" / name).is_file()
    assert (package / "include" / "tensmith_loader.hpp").is_file()
    binaries = [*package.glob("*.so"), *package.glob("lib/*.so*"), package / "bin" / "tensmith"]
    assert len(binaries) > 3
    for binary in binaries:
        for name, path in re.findall(r"(\S+) => (\S+)", run("ldd", binary)):
            if not re.fullmatch(SYSTEM_LIBRARY, Path(name).name):
                assert Path(path).resolve().parent == (package / "lib").resolve(), (binary, name)
                assert "tensmith" in name


def check_use(python, command, model, folder, **variables):
    """Compiles and runs with nothing on the PATH, against ONNX Runtime."""
    folder.mkdir()
    options = {"cwd": folder, "env": {"PATH": str(folder), **variables}}
    shutil.copy(model, folder / "model.onnx")
    np.save(folder / "x.npy", PIXELS)
    session = onnxruntime.InferenceSession(model)
    feed, result = session.get_inputs()[0].name, session.get_outputs()[0].name
    script = """
import numpy, tensmith
numpy.save("y.npy", tensmith.compile("model.onnx")(numpy.load("x.npy"))[0])
print(tensmith.__path__[0])
"""
    package = Path(run(python, "-c", script, **options).strip())
    run(*command, "compile", "model.onnx", "-o", "model.so", **options)
    run(*command, "run", "model.so", "--input", f"{feed}=x.npy", "--output", "out", **options)
    expected = session.run([result], {feed: PIXELS})[0]
    for path in (folder / "y.npy", folder / "out" / f"{result}.npy"):
        np.testing.assert_allclose(np.load(path), expected, rtol=1e-4, atol=1e-5)
    assert run(*command, "--include-dir", **options) == f"{package}/include\n"
    return package


def test_the_package_needs_only_the_runtimes_of_c_and_cxx(package, repository, tmp_path):
    check_files(package)
    command = [sys.executable, "-m", "tensmith"]
    model = repository / "models" / "shapes.onnx"
    found = check_use(command[0], command, model, tmp_path / "use", PYTHONPATH=str(package.parent))
    assert found == package


@pytest.mark.skipif(not shutil.which("dpkg-query"), reason="notices come from Debian's packages")
def test_the_package_has_the_notices_of_what_it_holds(package):
    owners = " ".join(path.parent.name for path in package.glob("licenses/*/*"))
    expected = "absl protobuf zip zlib zstd llvm mlir lld eigen cli11 json nanobind onnx xxhash"
    assert [name for name in [*expected.split(), "dagre"] if name not in owners] == []


@pytest.mark.parametrize(
    "imports",
    [
        "tensmith, bz2, ssl, zlib, onnx, onnxruntime",
        "bz2, ssl, zlib, onnx, onnxruntime, tensmith",
        pytest.param("tensmith, torch, bz2, ssl, zlib, onnx, onnxruntime", marks=pytest.mark.slow),
        pytest.param("torch, bz2, ssl, zlib, onnx, onnxruntime, tensmith", marks=pytest.mark.slow),
    ],
)
def test_the_package_shares_a_process_with_other_copies(package, repository, imports):
    script = f"""
import {imports}
import sys, numpy
from tensmith import _native

path, x = sys.argv[1], numpy.ones((1, 1, 16, 16), numpy.float32)
session = onnxruntime.InferenceSession(path)
expected = session.run(None, {{session.get_inputs()[0].name: x}})[0]
numpy.testing.assert_allclose(tensmith.compile(onnx.load(path))(x)[0], expected, 1e-4, 1e-5)
ssl.create_default_context()
assert bz2.decompress(bz2.compress(b"x")) == zlib.decompress(zlib.compress(b"x"))
if "torch" in sys.modules:
    layer, x = torch.nn.Linear(3, 2), torch.ones(3)
    torch.testing.assert_close(tensmith.compile(torch.export.export(layer, (x,)))(x)[0], layer(x))
print(_native.build_id())
"""
    environment = os.environ | {"PYTHONPATH": str(package.parent)}
    output = run(sys.executable, "-c", script, repository / "models/shapes.onnx", env=environment)
    assert output.strip() == tensmith._native.build_id()


def test_a_cxx_program_finds_the_package(package, tmp_path):
    environment = os.environ | {"PYTHONPATH": str(package.parent)}
    folder = run(sys.executable, "-m", "tensmith", "--cmake-dir", env=environment).strip()
    assert Path(folder).is_relative_to(package)
    (tmp_path / "CMakeLists.txt").write_text("""cmake_minimum_required(VERSION 3.25)
        project(user CXX)
        find_package(tensmith 0.1 REQUIRED)
        add_executable(user user.cpp)
        target_link_libraries(user tensmith::tensmith)""")
    (tmp_path / "user.cpp").write_text("""#include <tensmith/tensmith.h>
        #include <tensmith_model.h>
        int main() { return (tensmith::tensor(3.0) * 2).item<float>() == 6 ? TENSMITH_OK : 1; }""")
    run("cmake", "-G", "Ninja", "-S", tmp_path, "-B", tmp_path / "b", f"-Dtensmith_DIR={folder}")
    run("cmake", "--build", tmp_path / "b")
    run(tmp_path / "b" / "user")


def install_and_check(requirement, repository, folder, *pip_flags):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    python = folder / "venv" / "bin" / "python"
    run(sys.executable, "-m", "venv", folder / "venv", env=environment)
    pip = [python, "-m", "pip", "install", *pip_flags, requirement]
    run(*pip, env=environment, cwd=folder, timeout=3600)
    model = repository / "models" / "shapes.onnx"
    package = check_use(python, [python.with_name("tensmith")], model, folder / "use")
    assert package.is_relative_to(folder)
    check_files(package)
    script = """
from importlib.metadata import entry_points
print(entry_points(group="torch_dynamo_backends")["tensmith"].value)
"""
    assert run(python, "-c", script, env={}) == "tensmith._torch.backend:compile_graph\n"

    # The new environment borrows PyTorch from this one, and its own packages come first.
    (package.parent / "borrowed.pth").write_text(f"{Path(np.__file__).parents[1]}\n")
    script = """
import sys, torch
x = torch.randn(5, requires_grad=True)
torch.compile(lambda x: x.sin().sum(), backend="tensmith")(x).backward()
torch.testing.assert_close(x.grad, x.cos())
print(sys.modules["tensmith"].__path__[0])
"""
    variables = {
        "PATH": str(folder),
        "TENSMITH_STRICT": "1",
        "TENSMITH_CACHE_DIR": str(folder / "c"),
    }
    assert run(python, "-c", script, env=variables, cwd=folder) == f"{package}\n"


@pytest.fixture(scope="module")
def wheel(repository, build, tmp_path_factory):
    """The one that TENSMITH_WHEEL names. Otherwise pip installs the last commit from its git URL,
    and the wheel that it builds for that is left in the build folder."""
    if given := os.environ.get("TENSMITH_WHEEL"):
        return Path(given).resolve()
    # pip keeps the wheel of a URL that names a commit.
    folder = tmp_path_factory.mktemp("from_git")
    commit = run("git", "-C", repository, "rev-parse", "HEAD").strip()
    url, cache = f"git+{repository.as_uri()}@{commit}", folder / "pip"
    try:
        install_and_check(url, repository, folder, f"--cache-dir={cache}")
    finally:
        kept = [shutil.copy(path, build) for path in cache.rglob("tensmith-*.whl")]
    (built,) = kept
    return Path(built)


@pytest.mark.slow
def test_pip_installs_the_wheel(wheel, repository, tmp_path):
    install_and_check(wheel, repository, tmp_path)


@pytest.mark.slow
def test_the_readme_works_with_the_wheel(wheel, request, tmp_path):
    """For someone who has no clone, and runs each block of Python as a script of its own."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not re.match("PYTHON|TENSMITH_|VIRTUAL_ENV|LD_", name)
    }
    environment |= {"PATH": os.defpath, "TENSMITH_CACHE_DIR": str(tmp_path / "cache")}
    reader = running.Reader(tmp_path, environment, slow=True)
    try:
        for block in pages.read("README.md").blocks:
            if block.marks.get("by", "").endswith(request.node.name):
                assert "pip install . " in block.text
                reader.shell(block.text.replace("pip install . ", f"pip install {wheel} "))
            elif block.language == "python":
                reader.script(block.text)
            else:
                reader.take(block)
    finally:
        shutil.rmtree(tmp_path / "venv", ignore_errors=True)  # PyTorch takes gigabytes
    assert np.load(tmp_path / "results" / "output_0.npy").shape == (8, 10)
