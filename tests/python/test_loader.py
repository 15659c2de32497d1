"""The installed loader from C and C++, on this processor and on emulated ones."""

import os
import platform
import re
import shutil
import subprocess
import zipfile

import numpy as np
import pytest
import torch

import processors
import tensmith
from packaged_model import BASELINE, BEST, X, check

UNSUPPORTED_MACHINE = 5
SMALL_SIGNAL_STACK = """
#include <signal.h>
__attribute__((constructor)) static void shrink(void) {
  static char room[4096];
  sigaltstack(&(stack_t){.ss_sp = room, .ss_size = sizeof room}, 0);
}
"""


def run(*command, status=0, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, timeout=600, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def old_processor(name):
    if platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"):
        pytest.skip("needs qemu-user on x86-64")
    return ["qemu-x86_64", "-cpu", name]


@pytest.fixture(scope="module")
def prefix(cli_path, tmp_path_factory):
    """The loader alone, moved since it was installed."""
    folder = tmp_path_factory.mktemp("loader")
    run(
        "cmake", "--install", cli_path.parents[1], "--component", "loader", "--prefix", folder / "a"
    )
    return (folder / "a").rename(folder / "b")


@pytest.fixture(scope="module")
def arm_prefix(repository, tmp_path_factory):
    processors.arm_emulator()
    folder = tmp_path_factory.mktemp("arm")
    settings = ["SYSTEM_NAME=Linux", "C_COMPILER=clang-22", "CXX_COMPILER=clang++-22"]
    settings += [f"{language}_COMPILER_TARGET=aarch64-linux-gnu" for language in ("C", "CXX")]
    settings += [f"{kind}_LINKER_FLAGS=-fuse-ld=lld-22" for kind in ("EXE", "SHARED")]
    flags = [f"-DCMAKE_{setting}" for setting in [*settings, f"INSTALL_PREFIX={folder}"]]
    run("cmake", "-GNinja", "-S", repository / "runtime/loader", "-B", folder / "build", *flags)
    run("cmake", "--build", folder / "build", "--target", "install")
    return folder


class Caller:
    """call_model.c, linked with the static loader."""

    def __init__(self, prefix, tsm, *sources, compiler=("cc",)):
        with zipfile.ZipFile(tsm) as archive:
            archive.extract("model.h", prefix)
        self.path = prefix / f"caller{len(sources)}"
        own = [processors.HERE / name for name in ("call_model.c", "model_of_package.c")]
        (loader,) = prefix.glob("lib*/**/libtensmith_loader.a")
        run(
            *compiler, f"-I{prefix}", f"-I{prefix}/include", *own, *sources, loader, "-o", self.path
        )

    def __call__(self, package, *runner, status=0, **variables):
        """Gives the results of two calls, and the target or the error."""
        env = os.environ | {"PACKAGE": str(package), **variables}
        done = run(*runner, self.path, status=status, input=2 * processors.encode(X), env=env)
        message = re.sub(r"qemu.*warning.*\n", "", done.stderr.decode())
        return list(processors.decode(done.stdout)), message

    def picks(self, target, *arguments, **variables):
        (first, second), chosen = self(*arguments, **variables)
        assert chosen == target
        check(first)
        check(second, 2)


@pytest.fixture(scope="module")
def caller(prefix, tsm):
    return Caller(prefix, tsm)


def test_this_processor_picks_its_target(caller, tsm):
    caller.picks(BEST, tsm)


@pytest.mark.parametrize(("name", "target"), [("Nehalem", "x86-64-v2"), ("Haswell", "x86-64-v3")])
def test_an_older_processor_picks_its_target(caller, tsm, name, target):
    caller.picks(target, tsm, *old_processor(name))


def test_aarch64_picks_its_target(arm_prefix, tsm, repository):
    arm = Caller(arm_prefix, tsm, compiler=processors.ARM_COMPILER)
    for package in tsm, *repository.glob("tests/fixtures/*/model.tsm"):
        arm.picks("aarch64", package, *processors.arm_emulator())
    check_needs_only_libc(arm_prefix)


def test_the_aarch64_libraries_of_earlier_releases_run(tsm, repository, tmp_path):
    emulator = processors.arm_emulator()
    with zipfile.ZipFile(tsm) as archive:
        archive.extract("model.h", tmp_path)
    libraries = list(repository.glob("tests/fixtures/*/aarch64.so"))
    assert libraries
    for library in libraries:
        sources = [processors.HERE / "call_model.c", library]
        run(*processors.ARM_COMPILER, "-I.", *sources, "-o", "main", cwd=tmp_path)
        done = run(*emulator, tmp_path / "main", input=processors.encode(X))
        check(*processors.decode(done.stdout))


def test_a_processor_that_is_too_old_gets_an_error(caller, packaged_source, tmp_path):
    nehalem = old_processor("Nehalem")
    library = processors.Library(packaged_source, "x86-64-v3", tmp_path)
    done = library.start(runner=nehalem)
    assert done.returncode == UNSUPPORTED_MACHINE
    assert b"lacks x86-64-v3" in done.stderr

    tensmith.compile(packaged_source, target="aarch64,x86-64-v3").save(tmp_path / "m.tsm")
    _, message = caller(tmp_path / "m.tsm", *nehalem, status=UNSUPPORTED_MACHINE)
    assert message.splitlines()[1:] == [
        "  x86-64-v3: this processor lacks x86-64-v3, which the model was compiled for",
        "  aarch64: this machine is x86_64, not aarch64",
    ]


def test_a_gpu_is_picked_only_if_it_is_usable(caller, gpu, packaged_source, tmp_path):
    path = tmp_path / "m.tsm"
    tensmith.compile(packaged_source, target=[BASELINE, *gpu.TARGETS]).save(path)
    caller.picks("cuda:sm_90", path)
    caller.picks("cuda:sm_80", path, STAND_IN_CAPABILITY="86")
    caller.picks(BASELINE, path, STAND_IN_CAPABILITY="75")
    caller.picks(BASELINE, path, STAND_IN_DEVICES="0")
    caller.picks(BASELINE, path, TENSMITH_CUDA_DRIVER=str(tmp_path / "missing.so"))
    model = tensmith.load(path)
    assert model.report["target"] == "cuda:sm_90"
    check(model(X)[0])


@pytest.mark.skipif(not processors.has("amx-tile"), reason="needs AMX")
def test_amx_that_the_system_refuses_falls_back(caller, prefix, tsm, tmp_path):
    layer = torch.nn.Linear(32, 64)
    program = torch.export.export(layer, (torch.tensor(X),))
    model = tensmith.compile(program, target="x86-64-v4+amx,x86-64-v4", precision="bf16")
    model.save(tmp_path / "m.tsm")
    (tmp_path / "stack.c").write_text(SMALL_SIGNAL_STACK)
    allowed, first = caller(tmp_path / "m.tsm")
    refused, second = Caller(prefix, tsm, tmp_path / "stack.c")(tmp_path / "m.tsm")
    assert "amx" in first and second == "x86-64-v4"
    with torch.no_grad():
        layer.weight.copy_(layer.weight.bfloat16())  # the input is exact in bf16
        for result in allowed[0], refused[0]:
            np.testing.assert_allclose(result, layer(torch.tensor(X)), rtol=1e-5, atol=1e-5)


def check_needs_only_libc(prefix):
    (loader,) = prefix.glob("lib*/**/libtensmith_loader.so")
    listing = run("readelf", "--wide", "--dynamic", "--dyn-syms", loader).stdout.decode()
    assert re.findall(r"Shared library: \[(.*)\]", listing) == ["libc.so.6"]
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", listing))) <= 34
    exported = re.findall(r"(?:GLOBAL|WEAK) +DEFAULT +\d+ (\w+)", listing)
    assert sorted(exported) == [
        f"tensmith_package_{x}" for x in ("close", "model", "open", "target")
    ]


def test_the_loader_needs_only_libc(prefix):
    check_needs_only_libc(prefix)
