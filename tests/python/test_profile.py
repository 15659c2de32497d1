"""`tensmith profile`, and the observer in the C interface that it is built on."""

import json
import platform
from itertools import pairwise

import numpy as np
import onnx
import pytest

import tensmith
from onnx_models import build, normal

QUICK = ["--runs", "3", "--threads", "1"]
WIDTH = 256
BASELINE = "x86-64-v2" if platform.machine() == "x86_64" else "aarch64"


@pytest.fixture
def profile(cli):
    return lambda *arguments: json.loads(cli("profile", *arguments, "--json").stdout)


@pytest.fixture
def save(tmp_path):
    def run(source, **options):
        tensmith.compile(source, **options).save(tmp_path / "model.so")
        return tmp_path / "model.so"

    return run


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    """Three products, of which the first two are the same kernel."""
    body = "[first] a = MatMul(x, u) [second] b = MatMul(a, v) [head] y = MatMul(b, w)"
    square = normal(WIDTH, WIDTH) / 16
    model = build(f"float[n, {WIDTH}] x", body, u=square, v=square.T, w=normal(WIDTH, 10))
    path = tmp_path_factory.mktemp("layers") / "layers.so"
    tensmith.compile(model).save(path)
    return path


def work(row):
    return row["flops"], row["bytes"]


def only_kernel(report):
    (kernel,) = report["kernels"]
    return kernel


# Counts


def test_a_product_with_a_bias(profile, save):
    m, k, n = 5, 7, 11
    model = build("float[5, 7] x", "y = Gemm(x, w, b)", w=normal(k, n), b=normal(n))
    kernel = only_kernel(profile(save(model), *QUICK))
    assert work(kernel) == (2 * m * k * n + m * n, 4 * (m * k + k * n + n + m * n))


def test_a_convolution_reads_its_overlapping_windows_once(profile, save):
    body = "[conv] y = Conv<strides = [2, 2]>(x, w)"
    model = build("float[2, 16, 13, 13] x", body, w=normal(20, 16, 5, 5))
    kernels = profile(save(model), *QUICK)["kernels"]
    (kernel,) = (each for each in kernels if each["flops"])  # others may change the layout
    outputs = 2 * 20 * 5 * 5
    assert kernel["flops"] == 2 * outputs * 16 * 5 * 5
    assert kernel["bytes"] == 4 * (2 * 16 * 13 * 13 + 20 * 16 * 5 * 5 + outputs)
    assert "conv" in kernel["nodes"]


@pytest.mark.parametrize("n", [1, 37])
def test_a_dynamic_size(profile, layers, n):
    kernels = profile(layers, "--dim", f"n={n}", *QUICK)["kernels"]
    assert {tuple(each["nodes"]): (each["launches"], *work(each)) for each in kernels} == {
        ("first", "second"): (2, 2 * 2 * n * WIDTH**2, 2 * 4 * (2 * n * WIDTH + WIDTH**2)),
        ("head",): (1, 2 * n * WIDTH * 10, 4 * (n * WIDTH + WIDTH * 10 + n * 10)),
    }


def test_a_call_that_launches_nothing(profile, layers):
    report = profile(layers, "--dim", "n=0", *QUICK)
    assert report["kernels"] == []
    assert set(report["all_kernels"].values()) == {0}


def test_stages_that_read_part_of_a_row_twice(profile, save):
    body = """part = Slice(x, start, stop, axis)
              total = ReduceSum(part, axis)
              y = Sub(part, total)"""
    model = build("double[n, 900] x", body, start=[100], stop=[400], axis=[1])
    kernel = only_kernel(profile(save(model), "--dim", "n=6", *QUICK))
    assert work(kernel) == (2 * 6 * 300, 8 * 2 * 6 * 300)


def test_a_gather_reads_only_its_rows(profile, save, tmp_path):
    np.save(tmp_path / "ids.npy", np.int64([4, 999, 7]))
    library = save(build("int64[n] ids", "y = Gather(table, ids)", table=normal(1000, 48)))
    report = profile(library, "--input", f"ids={tmp_path / 'ids.npy'}", *QUICK)
    # Another kernel may wrap negative indices.
    assert max(map(work, report["kernels"])) == (0, 3 * 8 + 2 * 3 * 48 * 4)


def test_a_size_from_data(profile, save, tmp_path):
    np.save(tmp_path / "size.npy", np.int64([9, 1]))
    body = "wide = Expand(x, size) y = MatMul(wide, w)"
    library = save(build("float[1, 32] x, int64[2] size", body, w=normal(32, 8)))
    report = profile(library, "--input", f"size={tmp_path / 'size.npy'}", *QUICK)
    assert report["all_kernels"]["flops"] == 2 * 9 * 32 * 8


def test_every_round_of_a_loop_counts(profile, save):
    weights = {"w": normal(1, 24, 8), "r": normal(1, 24, 24)}
    model = build("float[steps, 3, 8] x", "y = RNN<hidden_size = 24>(x, w, r)", **weights)
    library = save(model)
    short, long = (profile(library, "--dim", f"steps={n}", *QUICK)["all_kernels"] for n in (2, 9))
    assert long["launches"] - short["launches"] >= 7
    products, sum_and_tanh = 2 * 3 * (8 + 24) * 24, 2 * 3 * 24
    assert long["flops"] - short["flops"] == 7 * (products + sum_and_tanh)


# Times


def test_the_times_make_up_the_call(profile, layers):
    report = profile(layers, "--dim", "n=64", "--runs", "201", "--threads", "1")
    kernels, total = report["kernels"], report["all_kernels"]
    assert (report["runs"], report["threads"]) == (201, 1)
    assert report["inputs"] == [{"name": "x", "dtype": "f32", "shape": [64, WIDTH]}]
    assert [each["launches"] for each in kernels] == [2, 1]  # the slowest first
    for field in ["launches", "ms", "flops", "bytes", "share_of_time"]:
        assert total[field] == pytest.approx(sum(each[field] for each in kernels))
    assert total["ms"] == pytest.approx(report["median_ms"], rel=0.2)
    assert 0 < report["outside_kernels_ms"] < 0.1 * report["median_ms"]
    for row in [*kernels, total]:
        for amount, rate in [("flops", "gflops"), ("bytes", "gb_per_s")]:
            assert row[rate] == pytest.approx(row[amount] / row["ms"] / 1e6)
            assert row[f"share_of_peak_{rate}"] == pytest.approx(row[rate] / report[f"peak_{rate}"])
    assert 0.5 < report["peak_gb_per_s"] < 500


@pytest.mark.parametrize("target", ["native", BASELINE])
def test_a_product_comes_near_the_peak_of_its_instruction_set(profile, save, target):
    model = build("float[96, 192] x", "y = MatMul(x, w)", w=normal(192, 192))
    report = profile(save(model, target=target), "--runs", "201", "--threads", "1")
    assert target in ("native", report["target"])
    assert 0.3 < only_kernel(report)["share_of_peak_gflops"] < 1.2


def test_the_table(cli, layers):
    lines = cli("profile", layers, "--dim", "n=64", *QUICK).stdout.splitlines()
    assert lines[0].split() == ["input", "x:", "f32[64,", f"{WIDTH}]"]
    heading, shared, head, total, outside = lines[lines.index("") + 1 :]
    assert " ".join(heading.split()) == (
        "kernel launches time share GFLOP/s of peak GB/s of peak nodes"
    )
    assert shared.split()[:2] == ["k0_first", "2"]
    assert shared[heading.index("nodes") :] == "first, second"
    assert head.endswith("  head")
    assert total.split()[:3] == ["all", "kernels", "3"]
    assert outside.startswith("outside kernels")


# The trace


def inside(inner, outer):
    rounding = 1e-6
    start, end = outer["ts"] - rounding, outer["ts"] + outer["dur"] + rounding
    return start <= inner["ts"] <= inner["ts"] + inner["dur"] <= end


def test_the_trace(profile, layers, tmp_path):
    path = tmp_path / "trace.json"
    report = profile(layers, "--dim", "n=200", "--runs", "1", "--threads", "3", "--trace", path)
    events = json.loads(path.read_text())["traceEvents"]
    assert {event["ph"] for event in events} == {"M", "X"}
    assert len({event["pid"] for event in events}) == 1
    tracks = {
        track["args"]["name"]: [e for e in events if (e["ph"], e["tid"]) == ("X", track["tid"])]
        for track in events
        if track["name"] == "thread_name"
    }
    assert list(tracks) == ["kernels", "thread 0", "thread 1", "thread 2"]

    call, *launches = tracks.pop("kernels")
    assert [launch["name"] for launch in launches] == ["first", "second", "head"]
    assert all(launch["args"]["nodes"] == [launch["name"]] for launch in launches)
    assert all(inside(launch, call) for launch in launches)
    assert sum(launch["args"]["flops"] for launch in launches) == report["all_kernels"]["flops"]
    for slices in [launches, *tracks.values()]:
        assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-6 for a, b in pairwise(slices))
    shares = [share for slices in tracks.values() for share in slices]
    tasks = []
    for launch in launches:
        own = [share for share in shares if share["name"] == launch["name"]]
        assert all(inside(share, launch) for share in own)
        tasks.append(sum(share["args"]["tasks"] for share in own))
    assert tasks[0] == tasks[1] > 1


def test_names_that_json_must_escape(profile, save, tmp_path):
    model = build("float[4] x", "y = Neg(x)")
    name = model.graph.node[0].name = 'a "b"\\\né'
    report = profile(save(model), *QUICK, "--trace", tmp_path / "trace.json")
    assert only_kernel(report)["nodes"] == [name]
    events = json.loads((tmp_path / "trace.json").read_text(encoding="utf-8"))["traceEvents"]
    assert name in {event["name"] for event in events}


# Errors


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("m.so --trace old.json", 1, "the size 'n' is dynamic"),
        ("m.so -i ids=bad.npy --trace old.json", 1, "index 9 is out of range for size 5"),
        ("m.so --dim n=2 --trace missing/new.json", 1, "missing/new.json"),
        ("m.so --dim n=2 --trace .", 1, "'.'"),
        ("m.so --dim n=2 --trace ./m.so", 1, "would overwrite 'm.so'"),
        ("m.so -i ids=bad.npy --trace bad.npy", 1, "would overwrite 'bad.npy'"),
        ("m.onnx --trace new.json", 1, "is not a library compiled by tensmith"),
        ("m.so --dim n=2 --trace", 2, "--trace"),
    ],
)
def test_failures_change_no_file(cli, tmp_path, line, status, message):
    model = build("int64[n] ids", "y = Gather(table, ids)", table=normal(5, 3))
    onnx.save(model, tmp_path / "m.onnx")
    tensmith.compile(model).save(tmp_path / "m.so")
    np.save(tmp_path / "bad.npy", np.int64([9]))
    (tmp_path / "old.json").write_text("old")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    done = cli("profile", *line.split(), status=status, cwd=tmp_path)
    assert message in done.stderr
    assert done.stdout == ""
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


# The C interface

OBSERVER = r"""
#include <stdio.h>
#include "model.h"

static void begin(void* self, const TensmithLaunchInfo* launch) {
  fprintf(self, "(%s %d ", launch->nodes[0], (int)launch->bytes);
}
static void end(void* self, const TensmithLaunchInfo* launch) {
  fprintf(self, "%s) ", launch->kernel);
}

static void call(TensmithInstance* instance, int64_t id, const TensmithContext* context) {
  const int64_t size = 1;
  TensmithTensor input = {&id, TENSMITH_I64, 1, &size};
  TensmithTensor output = {0};
  printf("%d\n", tensmith_call(instance, 0, &input, 1, &output, 1, context, NULL));
}

int main(void) {
  TensmithInstance* instance = NULL;
  if (tensmith_instance_create(tensmith_model(), &instance, NULL)) return 1;
  TensmithObserver observer = {sizeof observer, stdout, begin, end};
  TensmithContext context = {.size = sizeof context, .observer = &observer};
  call(instance, 2, &context);
  call(instance, 9, &context);
  call(instance, 2, NULL);
  observer.end = NULL;
  call(instance, 2, &context);
  context.size = offsetof(TensmithContext, observer);
  call(instance, 2, &context);
  tensmith_instance_destroy(instance);
  return 0;
}
"""


def test_an_observer_in_c(run_c, save, tmp_path):
    library = save(build("int64[1] ids", "[rows] y = Gather(table, ids)", table=normal(5, 3)))
    (tmp_path / "main.c").write_text(OBSERVER)
    assert run_c(tmp_path / "main.c", library).splitlines() == [
        "(rows 32 k0_rows) 0",
        "(rows 32 k0_rows) 2",  # the index is out of range
        "0",
        "1",  # the observer lacks a function
        "0",  # the context ends before it
    ]
