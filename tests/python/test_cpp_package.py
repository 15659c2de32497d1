"""The installed C++ package, used from outside the tree with g++. tests/api uses it with clang."""

import math
import re
import shutil
import subprocess

import pytest


def run(*command, status=0):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, timeout=600)
    assert done.returncode == status, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def build(cli_path):
    return cli_path.parents[1]


@pytest.fixture(scope="module")
def prefix(build, tmp_path_factory):
    """An installation that has been moved since."""
    folder = tmp_path_factory.mktemp("package")
    run("cmake", "--install", build, "--component", "cpp", "--prefix", folder / "installed")
    yield (folder / "installed").rename(folder / "moved")
    shutil.rmtree(folder)


def check_syntax(prefix, *arguments, status=0):
    flags = ["-std=c++20", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", f"-I{prefix}/include"]
    return run("g++", *flags, *arguments, status=status).stderr


def test_headers_need_only_the_standard_library(prefix):
    headers = list((prefix / "include" / "tensmith").iterdir())
    included = {
        name for header in headers for name in re.findall(r"#include (\S+)", header.read_text())
    }
    own = {f'"tensmith/{header.name}"' for header in headers}
    assert '"tensmith/operators.h"' in included
    assert [name for name in included - own if not re.fullmatch(r"<[a-z_]+>", name)] == []


def test_the_example_learns_the_docs(prefix, repository, tmp_path):
    source = shutil.copytree(repository / "models" / "char_gpt", tmp_path / "source")
    options = [f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_CXX_COMPILER=g++"]
    run("cmake", "-G", "Ninja", "-S", source, "-B", tmp_path, *options)
    run("cmake", "--build", tmp_path)
    log, sample = run(tmp_path / "char_gpt", repository / "docs", 50).stdout.split("sample:\n")

    alphabet = int(re.search(r"(\d+) different", log)[1])
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", log)]
    assert losses[0] == pytest.approx(math.log(alphabet), abs=0.15)
    assert sum(losses[-3:]) / 3 < losses[0] - 1.2
    assert len(sample) == 401
    # English has a space in about six characters, and an untrained model one in `alphabet`.
    assert sample.count(" ") > 25
    assert "too little Markdown" in run(tmp_path / "char_gpt", source, status=1).stderr


def test_mistakes_that_would_be_silent_do_not_compile(prefix, tmp_path):
    source = tmp_path / "mistakes.cpp"
    source.write_text("""#include <tensmith/tensmith.h>
        using tensmith::Tensor;
        struct Partial { Tensor a, b; auto fields() { return std::tie(a); } };
        struct Opaque { Tensor a; };
        void mistakes(Tensor x) {
          x[0] = x;
          x.t() += 1;
          tensmith::leaves(Partial{x, x});
          tensmith::leaves(Opaque{x});
          tensmith::leaves(std::tie(x));
        }""")
    errors = check_syntax(prefix, source, status=1)
    assert re.search(r"mistakes.cpp:6:\d+: error", errors)
    assert re.search(r"mistakes.cpp:7:\d+: error", errors)
    for message in ["must list every member", "is not a tree", "not std::tie"]:
        assert re.search(f"error: static assertion failed: .*{message}", errors)


@pytest.mark.slow
def test_gcc_accepts_all_that_the_tests_of_the_api_use(prefix, repository):
    tests = repository / "tests"
    lenient = ["-Wno-missing-field-initializers", f"-I{tests}", f"-I{repository}"]
    assert check_syntax(prefix, *lenient, *(tests / "api").glob("*.cpp")) == ""


@pytest.mark.slow
@pytest.mark.parametrize("function", ["pointwise", "mlp"])
def test_twenty_operators_jit_within_100_ms(build, function):
    outputs = [run(build / "tests" / "api" / "jit_latency", function).stdout for _ in range(5)]
    print(*outputs)
    assert min(float(re.match(r"first (\S+) ms", output)[1]) for output in outputs) < 100
