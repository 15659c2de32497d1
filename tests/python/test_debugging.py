"""`tensmith verify` on float models, and `tensmith minify`.

Faults are planted in `powf`, which generated code calls and the interpreter does not."""

import json
import os
import platform
import shlex
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnx_models import build, normal

X = normal(5, 24)
GIVEN = ["--input", "x=x.npy"]

POWF = """
#include <math.h>
#include <signal.h>
#include <unistd.h>
float powf(float x, float y) { %s return pow(x, y); }
"""
# The compiler calls `pow` to fold a power of constants. This one fails only in a trial's process.
POW = """
#include <math.h>
#include <signal.h>
#include <unistd.h>
static pid_t first;
__attribute__((constructor)) static void start(void) { first = getpid(); }
double pow(double x, double y) {
  if (y == 1.75 && getpid() != first) raise(SIGSEGV);
  return powl(x, y);
}
"""
FAULTS = {
    "mismatch": "if (x > 0.9f) return 1.01 * pow(x, y);",
    "crash": "raise(SIGSEGV);",
    "hang": "for (;;) pause();",
}


@pytest.fixture(autouse=True)
def in_a_folder_with_an_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)


@pytest.fixture
def verdict(cli):
    def run(*flags, file="m.onnx", status=0, **options):
        done = cli("verify", file, "--json", *flags, status=status, **options)
        return json.loads(done.stdout)["interpreter"]

    return run


def planted(fault):
    """An environment whose `powf` has the fault."""
    return preloading(POWF % FAULTS[fault])


def preloading(source):
    Path("powf.c").write_text(source)
    compiler = os.environ.get("CC", "cc")
    subprocess.run([compiler, "-shared", "-fPIC", "powf.c", "-o", "powf.so", "-lm"], check=True)
    preloaded = [os.environ.get("LD_PRELOAD", ""), str(Path("powf.so").resolve())]
    return {**os.environ, "LD_PRELOAD": " ".join(preloaded)}


def save(body, inputs="float[n, 24] x", path="m.onnx", **initializers):
    """Names the nodes after their results."""
    model = build(inputs, body, **initializers)
    for node in model.graph.node:
        node.name = node.output[0]
    onnx.save(model, path)


def save_layers(count, path="m.onnx", scale=1):
    """The second layer has a power, named p."""
    steps, weights = ["x0 = Identity(x)"], normal(count, 24, 24) * np.float32(scale / 4)
    for i in range(count):
        power = "a = Abs(t1) p = Pow(a, e)" if i == 1 else ""
        last = "p" if i == 1 else f"t{i}"
        steps.append(f"h{i} = MatMul(x{i}, w{i}) t{i} = Tanh(h{i}) {power}")
        steps.append(f"x{i + 1} = Add(x{i}, {last})")
    named = {f"w{i}": w for i, w in enumerate(weights)}
    save(" ".join(steps), path=path, e=np.float32(1.7), **named)
    return weights


def minify(cli, *flags, **options):
    done = cli("minify", "m.onnx", "-o", "repro.ir", "--json", *GIVEN, *flags, **options)
    report = json.loads(done.stdout)
    program, *command = shlex.split(report["command"])
    assert program == "tensmith"
    return report, command


def test_a_planted_fault_is_named_with_both_values(cli, verdict):
    w = np.float64(save_layers(4))
    assert verdict(*GIVEN)["verdict"] == "agrees"
    env = planted("mismatch")
    found = verdict(*GIVEN, status=1, env=env)
    node = {"name": "p", "source": "Pow", "operator": "pow", "type": "f32[5, 24]"}
    assert (found["verdict"], found["node"], len(found["nodes"])) == ("fault", node, 1)
    bases, mismatch = abs(np.tanh((X + np.tanh(X @ w[0])) @ w[1])), found["mismatch"]
    right = bases[tuple(mismatch["index"])] ** 1.7
    assert mismatch["mismatches"] == np.sum(bases > 0.9)
    assert [mismatch["interpreted"], mismatch["compiled"]] == pytest.approx([right, 1.01 * right])
    done = cli("verify", "m.onnx", *GIVEN, status=1, env=env)
    assert "first part at pow in node 'p'" in done.stdout
    assert "compiled code is wrong at pow in node 'p'" in done.stderr


def test_a_fault_in_a_library_is_told_from_other_weights(cli, verdict):
    save_layers(2)
    save_layers(2, "other.onnx", scale=1.001)
    cli("compile", "m.onnx", "-o", "m.so")
    assert verdict("--model", "m.onnx", file="m.so")["verdict"] == "agrees"
    found = verdict("--model", "other.onnx", file="m.so")
    assert (found["verdict"], found["node"]) == ("other_code", None)
    found = verdict("--model", "m.onnx", *GIVEN, file="m.so", env=planted("mismatch"))
    assert (found["verdict"], found["node"]["name"]) == ("fault", "p")


def test_a_wrong_result_is_minified_to_its_node(cli, verdict):
    save_layers(3)
    env = planted("mismatch")
    report, command = minify(cli, env=env)
    assert (report["failure"], report["nodes"], report["own_elements"]) == ("mismatch", 1, 0)
    assert "parameter" not in Path("repro.ir").read_text()
    assert [np.load(path).size for path in report["inputs"]] == [1]
    assert "first part at pow in node 'p'" in cli(*command, status=1, env=env).stdout
    cli(*command)
    cli("compile", "repro.ir", "-o", "repro.so")
    assert verdict("--model", "repro.ir", file="repro.so")["verdict"] == "agrees"


def test_a_crash_is_minified(cli):
    save_layers(2)
    env = planted("crash")
    report, command = minify(cli, env=env)
    assert (report["failure"], report["nodes"]) == ("crash", 1)
    assert report["message"] == "compiled code crashes: Segmentation fault"
    cli(*command, status=-signal.SIGSEGV, env=env)


def test_a_crash_of_the_compiler_is_minified(cli):
    body = "t = Tanh(x) p = Pow(base, e) scaled = Mul(t, p) y = Sin(scaled)"
    save(body, base=np.float32(3), e=np.float32(1.75))
    report, _ = minify(cli, env=preloading(POW))
    assert (report["message"], report["nodes"]) == ("the compiler crashes: Segmentation fault", 1)
    assert "= pow " in Path("repro.ir").read_text()


@pytest.mark.slow
def test_a_hang_is_minified(cli, cli_path):
    np.save("x.npy", X[0, :1])
    save("t = Tanh(x) p = Pow(t, x) y = Neg(p)", inputs="float[1] x")
    env = planted("hang")
    report, command = minify(cli, "--timeout", 3, env=env)
    assert (report["failure"], report["nodes"]) == ("hang", 1)
    with pytest.raises(subprocess.TimeoutExpired):
        subprocess.run([cli_path, *command], env=env, timeout=3)


def test_a_nan_is_followed_to_its_infinity_past_masked_ones(cli, verdict):
    x = X.copy()
    x[3, 7] = 100
    np.save("x.npy", x)
    body = """root = Sqrt(x) positive = Greater(x, zero) safe = Where(positive, root, x)
              big = Mul(safe, safe) e = Exp(big) total = ReduceSum(e, last) share = Div(e, total)
              y = MatMul(share, w)"""
    save(body, zero=np.float32(0), last=np.int64([1]), w=normal(24, 3))
    assert verdict()["verdict"] == "agrees"
    found = verdict(*GIVEN, status=1)
    nan, infinity = found["nan"], found["infinity"]
    assert (found["verdict"], nan["node"]["name"], nan["index"]) == ("nan", "share", [3, 7])
    assert (nan["operands"], infinity["node"]["name"]) == (["inf", "inf"], "e")
    assert infinity["operands"] == [100]

    report, command = minify(cli)
    assert (report["failure"], report["own_elements"]) == ("nan", 1)
    text = cli(*command, status=1).stdout
    assert "A NaN first appears in div in node 'share'" in text
    assert "leads to it first appears in exp in node 'e'" in text


def test_a_nan_of_an_input_a_weight_or_a_later_call(verdict):
    w = normal(24, 3)
    w[5, 1] = np.nan
    save("s = Softmax(x) y = MatMul(s, w)", w=w)
    nan = verdict(status=1)["nan"]
    assert (nan["node"]["operator"], nan["node"]["name"], nan["index"]) == (
        "parameter",
        "w",
        [5, 1],
    )
    np.save("nan.npy", np.where(X > 2, np.nan, X))
    assert verdict("--input", "x=nan.npy", status=1)["node"]["operator"] == "input"

    body = "next = Add(count, one) left = Sub(two, count) y = Sqrt(left)"
    save(body, inputs="float[1] count", one=np.float32(1), two=np.float32(2))
    flags = ["--state", "count=next", "--calls"]
    assert verdict(*flags, 3)["verdict"] == "agrees"
    found = verdict(*flags, 9, status=1)
    assert (found["call"], found["node"]["name"]) == (4, "y")


def test_an_infinity_in_an_output_is_followed_but_is_no_finding(cli, verdict):
    x = X.copy()
    x[3, 7] = 100
    np.save("x.npy", x)
    save("e = Exp(x) t = Transpose(e) y = MatMul(t, w)", inputs="float[5, 24] x", w=normal(5, 3))
    assert verdict()["infinity"] is None
    found = verdict(*GIVEN)
    infinity = found["infinity"]
    assert (found["verdict"], infinity["node"]["name"], infinity["index"]) == (
        "agrees",
        "e",
        [3, 7],
    )
    assert "exp(100) is inf" in cli("verify", "m.onnx", *GIVEN).stdout


def test_a_nan_of_a_nameless_scalar_is_told_by_its_user(cli):
    save("t = Tanh(x) y = Mul(t, scale)", scale=np.float32("nan"))
    text = cli("verify", "m.onnx", *GIVEN, status=1).stdout
    assert "first appears in mul in node 'y'" in text
    assert "120 of 120 are NaN in both" in text
    assert " dB" not in text


def test_minify_spares_its_inputs_and_blames_no_model_for_the_machine(cli):
    save("y = Log(x)")
    np.save("r.0.npy", X)
    done = cli("minify", "m.onnx", "-o", "r.ir", "--input", "x=r.0.npy", status=1)
    assert "would overwrite 'r.0.npy'" in done.stderr
    np.testing.assert_array_equal(np.load("r.0.npy"), X)
    target = "aarch64" if platform.machine() == "x86_64" else "x86-64-v3"
    done = cli("minify", "m.onnx", "-o", "r.ir", "--target", target, status=1)
    assert "cannot run on this" in done.stderr
    assert sorted(os.listdir()) == ["m.onnx", "r.0.npy", "x.npy"]


def test_rounding_raises_no_alarm(verdict):
    """The variance cancels, the ties are exact only on paper, and the convolution is Winograd's."""
    body = """far = Add(x, offset) square = Mul(far, far) m = ReduceMean(far, last)
              m2 = ReduceMean(square, last) mm = Mul(m, m) variance = Sub(m2, mm)
              h = MatMul(x, w) best = ArgMax <axis = 1> (h) top, where = TopK(h, k)
              over = Greater(h, offset) rows = NonZero(over) floor = Floor(h)
              lit = Relu(image) spots = Pow(lit, power) c = Conv <pads = [1, 1, 1, 1]> (spots, f)"""
    column = normal(24, 1)
    save(
        body,
        inputs="float[n, 24] x, float[1, 32, 24, 24] image",
        offset=np.float32(3000),
        power=np.float32(40),
        last=np.int64([1]),
        k=np.int64([3]),
        w=column * (1 + np.float32(1e-7) * np.arange(16, dtype=np.float32)),
        f=normal(32, 32, 3, 3),
    )
    found = verdict(*GIVEN)
    assert (found["verdict"], found["routines"]) == ("agrees", ["sort"])
    assert found["pieces"] > 1


def test_gradients_random_numbers_and_complex_numbers(verdict):
    body = """noise = RandomUniformLike(x) sum = Add(x, noise) a = Abs(sum) p = Pow(a, e)
              signal = Unsqueeze(p, last) y = DFT(signal)"""
    save(body, e=np.float32(1.7), last=np.int64([2]))
    flags = ["--vjp", "x", "--seed", 7, "--dim", "n=3"]
    assert verdict(*flags)["verdict"] == "agrees"
    assert verdict(*flags, status=1, env=planted("mismatch"))["node"]["name"] == "p"


def test_a_loop_whose_values_grow(verdict):
    body = """
        y = Loop(turns, , x) <body = step (int64 i, bool go, float[?, 24] h) => (on, next) {
          on = Identity(go) a = Abs(h) [p] p = Pow(a, e) t = Tanh(p) next = Concat <axis = 0> (h, t)
        }>"""
    save(body, turns=np.int64(3), e=np.float32(1.7))
    assert verdict(*GIVEN)["verdict"] == "agrees"
    assert verdict(*GIVEN, status=1, env=planted("mismatch"))["node"]["name"] == "p"


def test_refusals(cli):
    save("y = Neg(x)")
    assert "does not fail on these inputs" in cli("minify", "m.onnx", "-o", "r.ir", status=1).stderr
    assert "must end in .ir" in cli("minify", "m.onnx", "-o", "r.txt", status=2).stderr
    assert "applies to a library" in cli("verify", "m.onnx", "--entry", "main", status=2).stderr
    done = cli("verify", "m.so", "--model", "m.onnx", "--vjp", "x", status=2)
    assert "apply to a model" in done.stderr
    for command in "inspect", "profile":
        assert "tensmith compile m.onnx -o m.so" in cli(command, "m.onnx", status=1).stderr
    text = cli("opt", "m.onnx").stdout
    for name in "m.ir", "m.txt":
        Path(name).write_text(text)
    assert "would overwrite" in cli("minify", "m.ir", "-o", "./m.ir", status=1).stderr
    assert "it is a text file" in cli("compile", "m.txt", "-o", "m.so", status=1).stderr
    assert sorted(os.listdir()) == ["m.ir", "m.onnx", "m.txt", "x.npy"]
