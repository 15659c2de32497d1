"""The data in the page of `inspect --html`. test_page_in_browser.py checks what it shows."""

import json
import math
import os
import re
import shutil
import struct
import subprocess
from itertools import combinations, pairwise

import numpy as np
import pytest
import torch

import pages
import tensmith
from onnx_models import build, normal
from tensmith import _native

QUICK = ["--dim", "batch=3", "--runs", "3", "--threads", "1"]


@pytest.fixture(scope="module")
def library(cli, tmp_path_factory):
    return pages.compile_to(cli, pages.layers(), tmp_path_factory.mktemp("page") / "model.so")


@pytest.fixture(scope="module")
def profile(cli, library):
    path = library.with_suffix(".json")
    page = library.with_suffix(".html")
    path.write_text(cli("profile", library, *QUICK, "--json", "--html", page).stdout)
    return path


@pytest.fixture
def inspect(cli):
    return lambda *arguments: pages.blocks_of(cli("inspect", *arguments, "--html").stdout)


def name_of(explanation, origin):
    return explanation["texts"][explanation["origins"][origin][0]]


def edges_of(explanation, entry=0):
    nodes = explanation["entries"][entry]["nodes"]
    names = [name_of(explanation, node["origin"]) for node in nodes]
    return {(names[at], names[i]) for i, node in enumerate(nodes) for at, _ in node["inputs"]}


def check_plan(explanation, **symbols):
    """Each step finds its temporaries live, and no two that are live together overlap."""
    (entry,) = explanation["entries"]
    values, buffers = pages.evaluate(explanation, **symbols), entry["buffers"]
    for number, step in enumerate(entry["steps"]):
        for buffer in (buffers[at] for at in step["reads"] + step["writes"]):
            if buffer["home"] in ("workspace", "arena"):
                assert buffer["first"] <= number <= buffer["last"]

    def end(buffer):
        _, bits, *shape = explanation["types"][buffer["type"]]
        return values[buffer["offset"]] + math.prod(values[at] for at in shape) * bits // 8

    placed = [buffer for buffer in buffers if buffer["home"] == "workspace"]
    assert len(placed) > 1 and max(map(end, placed)) <= values[entry["workspace"]]
    for a, b in combinations(placed, 2):
        if a["first"] <= b["last"] and b["first"] <= a["last"]:
            assert end(a) <= values[b["offset"]] or end(b) <= values[a["offset"]]
    return values[entry["workspace"]]


def test_the_graphs_before_and_after_fusion(inspect, library):
    blocks = inspect(library)
    explanation, kernels = blocks["explanation"], blocks["report"]["kernels"]
    chain = ["x", "first", "bend", "second", "again", "head", "soft", "y"]
    assert edges_of(explanation) == set(pairwise(chain))
    steps = explanation["entries"][0]["steps"]
    fused = [{name_of(explanation, origin) for origin in step["origins"]} for step in steps]
    assert fused[:2] == [{"first", "bend"}, {"second", "again"}]
    assert steps[0]["kernel"] == steps[1]["kernel"] and steps[0]["writes"][0] in steps[1]["reads"]
    assert kernels[steps[0]["kernel"]]["launches"] == 2
    loops = explanation["texts"][explanation["kernels"][steps[0]["kernel"]]]
    assert "product" in loops and "maximum" in loops
    assert blocks["about"] == {"name": "model.so", "notes": [], "profile": None}


def test_the_memory_plan_is_the_librarys(cli, inspect, library):
    bench = json.loads(cli("bench", library, *QUICK, "--json").stdout)
    assert check_plan(inspect(library)["explanation"], batch=3) == bench["workspace_bytes"]


def test_loops_branches_and_sizes_from_data(cli, inspect, tmp_path):
    library = pages.compile_to(cli, pages.control_flow(), tmp_path / "model.so")
    explanation = inspect(library)["explanation"]
    check_plan(explanation, n=7)
    inside = {("repeat", "inner"), ("inner", "after"), ("after", "repeat"), ("taken", "choose")}
    assert inside <= edges_of(explanation)
    (entry,) = explanation["entries"]
    assert {"loop", "branch", "bind"} <= {step["kind"] for step in entry["steps"]}
    assert "arena" in {buffer["home"] for buffer in entry["buffers"]}


def test_a_shared_broadcast_makes_no_edge(cli, inspect, tmp_path):
    model = build("float[4, 8] x, float[8] m", "[a] p = Add(x, m) [b] q = Exp(p) [c] y = Mul(q, m)")
    edges = edges_of(inspect(pages.compile_to(cli, model, tmp_path / "m.so"))["explanation"])
    assert {start for start, end in edges if end == "c"} == {"b", "m"}


def test_the_machine_code_is_what_objdump_finds(inspect, library):
    blocks = inspect(library)
    for number, kernel in enumerate(blocks["report"]["kernels"]):
        if kernel["launches"] == 0:
            assert f"machine-code-{number}" not in blocks
            continue
        flags = ["--no-show-raw-insn", f"--disassemble={kernel['name']}"]
        theirs = subprocess.check_output(["objdump", *flags, library], text=True)
        ours = blocks[f"machine-code-{number}"]
        instruction, branch = r"(?m)^ *(\w+):?\t", r"\t(?:j\w+|b\.\w+)\s+(?:0x)?([0-9a-f]+)\b"
        assert re.findall(instruction, ours) == re.findall(instruction, theirs)
        assert re.findall(branch, ours) == re.findall(branch, theirs) != []


def test_a_package_has_a_page_for_each_target(cli, inspect, profile, tmp_path):
    package = tmp_path / "model.tsm"
    pages.compile_to(cli, pages.layers(), package, "--target", "x86-64-v2,aarch64")
    for target, mnemonic in {"x86-64-v2": "\tmulps ", "aarch64": "\tfmla "}.items():
        blocks = inspect(package, "--target", target)
        assert blocks["report"]["target"] == target and blocks["explanation"]["entries"]
        assert mnemonic in blocks["machine-code-0"] and "(bad)" not in blocks["machine-code-0"]
    # The profile chooses the target.
    own = tmp_path / "profile.json"
    own.write_text(cli("profile", package, *QUICK, "--json").stdout)
    assert (
        inspect(package, "--profile", own)["report"]["target"]
        == json.loads(own.read_text())["target"]
    )


def test_a_gpu_library_shows_its_ptx(gpu, cli, inspect, tmp_path):
    model = build("float[n, 8] x", "[a] p = Softmax(x) [b] y = MatMul(p, w)", w=normal(8, 8))
    blocks = inspect(pages.compile_to(cli, model, tmp_path / "m.so", "--target", "cuda:sm_80"))
    launched = {n: each for n, each in enumerate(blocks["report"]["kernels"]) if each["launches"]}
    assert launched and blocks["explanation"]["entries"]
    for number, kernel in launched.items():
        ptx = blocks[f"ptx-{number}"]
        assert re.findall(r"\.entry (\w+)", ptx) == [each["name"] for each in kernel["functions"]]
        assert ptx.count("{") == ptx.count("}") and ptx.endswith("}\n")


def test_each_entry_point_is_explained(cli, inspect, library, tmp_path):
    second = tmp_path / "second.onnx"
    second.write_bytes(build("float[4] z", "[only] r = Exp(z)").SerializeToString())
    both = pages.compile_to(cli, pages.layers(), tmp_path / "both.so", "--entry", f"two={second}")
    blocks = inspect(both)
    explanation = blocks["explanation"]
    assert edges_of(explanation, 1) == {("z", "only"), ("only", "r")}
    (step,) = explanation["entries"][1]["steps"]
    assert blocks["report"]["kernels"][step["kernel"]]["origins"] == ["only"]


def test_copies_keep_the_explanation(inspect, library, tmp_path):
    model = tensmith.load(library)
    model.with_parameters({"w": np.ones((64, 10), np.float32)}).save(tmp_path / "derived.so")
    model.save(tmp_path / "packed.tsm")
    tensmith.load(tmp_path / "packed.tsm").save(tmp_path / "unpacked.so")
    for name in ("derived.so", "packed.tsm", "unpacked.so"):
        assert inspect(tmp_path / name)["explanation"] == inspect(library)["explanation"]
    assert (tmp_path / "unpacked.so").read_bytes() == library.read_bytes()


def test_other_weights_give_the_same_explanation(cli, inspect, library, tmp_path):
    model = pages.layers()
    model.graph.initializer[2].raw_data = (normal(64, 10) + 1).tobytes()
    other = pages.compile_to(cli, model, tmp_path / "other.so")
    assert inspect(other)["explanation"] == inspect(library)["explanation"]


def test_removing_parts_of_a_library(cli, inspect, library, tmp_path):
    stripped, bare = tmp_path / "stripped.so", tmp_path / "bare.so"
    subprocess.run(["strip", library, "-o", stripped], check=True)
    assert set(inspect(stripped)) == {"about", "report", "explanation"}
    subprocess.run(["objcopy", "-R", ".tensmith.explanation", library, bare], check=True)
    blocks = inspect(bare)
    assert "explanation" not in blocks and "machine-code-0" in blocks
    assert "holds no explanation" in blocks["about"]["notes"][0]
    x = normal(2, 64)
    np.testing.assert_array_equal(tensmith.load(bare)(x)[0], tensmith.load(library)(x)[0])


def test_a_traced_function_has_no_explanation(compilations, inspect, tmp_path):
    tensmith.jit(torch.exp)(torch.ones(4))
    _native.compile_traced(compilations[0], _native.CompileOptions()).save(tmp_path / "traced.so")
    assert set(inspect(tmp_path / "traced.so")) == {"about", "report", "machine-code-0"}


def test_a_static_archive_has_only_its_report(cli, inspect, tmp_path):
    blocks = inspect(pages.compile_to(cli, build("float[4] x", "y = Exp(x)"), tmp_path / "m.a"))
    assert set(blocks) == {"about", "report"} and "static archive" in blocks["about"]["notes"][0]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda section: section[:9], "is damaged"),
        (lambda section: section[:-9], "is damaged"),
        (lambda section: section[:99] + bytes([section[99] ^ 1]) + section[100:], "is damaged"),
        (lambda section: section[:8] + struct.pack("<Q", 1 << 40) + section[16:], "is damaged"),
        (lambda section: section[:8] + struct.pack("<Q", 10) + section[16:], "is damaged"),
        (lambda section: struct.pack("<Q", 2) + section[8:], "has version 2"),
    ],
)
def test_a_damaged_section(inspect, library, tmp_path, change, reason):
    (tmp_path / "damaged.so").write_bytes(pages.with_section(library, change))
    blocks = inspect(tmp_path / "damaged.so")
    assert "explanation" not in blocks and reason in blocks["about"]["notes"][0]


def test_names_never_reach_the_markup(cli, library, tmp_path):
    marked = pages.compile_to(cli, pages.with_markup(), tmp_path / "<b>&.so")
    page, plain = (cli("inspect", path, "--html").stdout for path in (marked, library))
    data = r'<script type="text/plain" id="[\w-]+">[\w+/=]*</script>\n'
    assert re.sub(data, "", page) == re.sub(data, "", plain)
    assert set(pages.MARKUP[:-1]) <= set(pages.blocks_of(page)["explanation"]["texts"])
    assert "default-src 'none'" in page and "Copyright (c) 2012-2014 Chris Pettitt" in page


def test_a_profile_is_in_the_page(inspect, library, profile):
    printed = json.loads(profile.read_text())
    blocks = inspect(library, "--profile", profile)
    assert blocks == pages.blocks_of(library.with_suffix(".html").read_text())
    assert blocks["about"]["profile"] == printed
    (shared,) = (kernel for kernel in printed["kernels"] if kernel["launches"] == 2)
    places = shared["places"]
    assert [set(place["nodes"]) for place in places] == [{"first", "bend"}, {"second", "again"}]
    for key in ("launches", "ms", "flops", "bytes"):
        assert sum(place[key] for place in places) == pytest.approx(shared[key])


def edited(**fields):
    return lambda text: json.dumps(json.loads(text) | fields)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:50], "is not the output of `tensmith profile --json`"),
        (lambda text: "", "is not the output of `tensmith profile --json`"),
        (lambda text: "[" * 100_000, "nested too deeply"),
        (lambda text: "[]", "holds no object"),
        (edited(kernels=[{"name": "k0"}]), "kernels[0].launches is missing or wrong"),
        (edited(median_ms="1"), "median_ms is missing or wrong"),
        (edited(target="other"), 'another library: its target is "other"'),
        (edited(report_checksum="0"), "another library: the model or the options differ"),
        (lambda text: text.replace("k0_", "k9_"), 'another library: this one has no kernel "k9_'),
    ],
)
def test_a_bad_profile(cli, library, profile, tmp_path, change, message):
    bad, page = tmp_path / "bad.json", tmp_path / "page.html"
    bad.write_text(change(profile.read_text()))
    page.write_text("before")
    assert message in cli("inspect", library, "--html", page, "--profile", bad, status=1).stderr
    assert page.read_text() == "before"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("inspect m --html ./m", "the page would overwrite 'm'"),
        ("inspect m --html m.json --profile m.json", "the page would overwrite 'm.json'"),
        ("inspect m --html missing/m.html", "cannot write 'missing/m.html'"),
        ("profile m --dim batch=1 --html m", "the page would overwrite 'm'"),
        ("profile m --dim batch=1 --html t --trace ./t", "the page would overwrite './t'"),
    ],
)
def test_the_page_replaces_no_other_file(cli, library, profile, tmp_path, arguments, message):
    shutil.copy(library, tmp_path / "m")
    shutil.copy(profile, tmp_path / "m.json")
    assert message in cli(*arguments.split(), status=1, cwd=tmp_path).stderr
    left = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert left == {"m": library.read_bytes(), "m.json": profile.read_bytes()}


@pytest.mark.parametrize(
    "arguments",
    ["inspect --html a.so b.so", "inspect b.so --html a.onnx", "profile --html a.tsm"],
)
def test_the_page_is_not_named_as_a_library_or_a_model(cli, tmp_path, arguments):
    done = cli(*arguments.split(), status=2, cwd=tmp_path)
    assert "the page's file follows the flag" in done.stderr


def test_the_page_goes_to_a_pipe_but_not_to_a_terminal(cli, cli_path, library):
    arguments = ["inspect", "--html", library]
    assert cli(*arguments).stdout.startswith("<!DOCTYPE html>")
    screen, terminal = os.openpty()
    with open(screen, "rb"), open(terminal, "wb") as output:
        done = subprocess.run(
            [cli_path, *arguments], stdout=output, stderr=subprocess.PIPE, text=True, timeout=60
        )
    assert (done.returncode, "name its file" in done.stderr) == (2, True)
