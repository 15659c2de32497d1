"""A kill or a full disk during a compilation leaves the earlier output whole, and no litter."""

import os
import resource
import signal
import subprocess

import pytest

# Fails the CALLth call of FUNCTION as a full disk does, or with KILL ends the process there.
SHIM = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#define INTERCEPT(name, failure)                                                     \\
  long own_##name(long, long, long, long, long) __asm__(#name);                      \\
  long own_##name(long a, long b, long c, long d, long e) {                          \\
    static int calls;                                                                \\
    if (strcmp(getenv("FUNCTION"), #name) != 0 || ++calls != atoi(getenv("CALL"))) { \\
      return ((long (*)(long, ...))dlsym(RTLD_NEXT, #name))(a, b, c, d, e);          \\
    }                                                                                \\
    if (getenv("KILL")) raise(SIGKILL);                                              \\
    errno = ENOSPC;                                                                  \\
    return failure;                                                                  \\
  }

INTERCEPT(memfd_create, -1)
INTERCEPT(posix_fallocate, ENOSPC)
INTERCEPT(fsync, -1)
INTERCEPT(linkat, -1)
"""
EARLIER = {name: f"the earlier {name}".encode() for name in ("m.so", "m.h", "m.tsm")}


@pytest.fixture(scope="module")
def shim(tmp_path_factory):
    path = tmp_path_factory.mktemp("shim") / "shim.so"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", path]
    subprocess.run(command, input=SHIM, text=True, check=True)
    return path


@pytest.fixture
def interrupt(cli, packaged_source, tmp_path):
    def run(output, status, **options):
        for name, contents in EARLIER.items():
            (tmp_path / name).write_bytes(contents)
        command = ["compile", packaged_source, "--target", "x86-64-v2", "-o", tmp_path / output]
        errors = cli(*command, status=status, **options).stderr
        assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == EARLIER
        return errors

    return run


# While linking; before the weights are written; before the package is; and once all is written.
@pytest.mark.parametrize(
    ("output", "function", "call"),
    [
        ("m.so", "memfd_create", 1),
        ("m.so", "posix_fallocate", 1),
        ("m.so", "linkat", 1),
        ("m.tsm", "posix_fallocate", 2),
        ("m.tsm", "fsync", 1),
        ("m.tsm", "linkat", 1),
    ],
)
def test_a_kill_or_a_full_disk(interrupt, shim, output, function, call):
    env = os.environ | {"LD_PRELOAD": str(shim), "FUNCTION": function, "CALL": str(call)}
    interrupt(output, -signal.SIGKILL, env=env | {"KILL": "1"})
    assert "No space left on device" in interrupt(output, 1, env=env)


@pytest.mark.parametrize("output", ["m.so", "m.tsm"])
def test_a_limit_on_file_sizes(interrupt, output):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    assert "File too large" in interrupt(output, 1, preexec_fn=limit)
