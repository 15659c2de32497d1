"""Packages from the command line and from Python: their format, their targets and their damage."""

import copy
import json
import os
import pickle
import re
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import tensmith
from packaged_model import (
    BASELINE,
    BEST,
    PARAMETERS,
    TARGETS,
    X,
    check,
    expected,
    manifest_of,
    place_of,
    rewritten,
    wave,
)

FOREIGN = "x86-64-v2" if BASELINE == "aarch64" else "aarch64"


def flipped(package, path, name, offset=0):
    contents = bytearray(package.read_bytes())
    contents[place_of(package, name) + offset] ^= 1
    path.write_bytes(contents)
    return path


def test_a_package_is_an_ordinary_zip_with_each_block_once(tsm):
    manifest = manifest_of(tsm)
    with zipfile.ZipFile(tsm) as archive:
        assert archive.testzip() is None
        assert {(info.compress_type, info.date_time) for info in archive.infolist()} == {
            (zipfile.ZIP_STORED, (1980, 1, 1, 0, 0, 0))
        }
        assert b"MODEL_INPUT_X" in archive.read(manifest["header"]["file"])
        weights = archive.read(manifest["weights"]["file"])
        libraries = [archive.read(target["file"]) for target in manifest["targets"]]
    assert (manifest["format"], manifest["version"]) == ("tensmith-package", 1)
    assert [target["name"] for target in manifest["targets"]] == TARGETS
    assert place_of(tsm, "weights.bin") % 64 == 0
    blocks = [weights[b["offset"] :][: b["bytes"]] for b in manifest["weights"]["blocks"]]
    assert len(set(blocks)) == len(blocks)
    gain = PARAMETERS["gain"].tobytes()
    shared = blocks.index(gain.ljust(128, b"\0"))
    assert [target["blocks"].count(shared) for target in manifest["targets"]] == [2] * 4
    assert not any(gain in library for library in libraries)


def test_the_same_input_gives_the_same_bytes(cli, packaged_source, tsm, tmp_path):
    source = tmp_path / "other name.pt2"
    source.write_bytes(packaged_source.read_bytes())
    one_processor = {"preexec_fn": lambda: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])}
    targets = ",".join([*TARGETS, "x86-64-v3"])
    cli("compile", source.name, "-o", "b.tsm", "--target", targets, cwd=tmp_path, **one_processor)
    assert (tmp_path / "b.tsm").read_bytes() == tsm.read_bytes()
    tensmith.compile(source, target=TARGETS[::-1]).save(tmp_path / "c.tsm")
    assert (tmp_path / "c.tsm").read_bytes() == tsm.read_bytes()


def test_python_runs_the_best_target_or_the_chosen_one(tsm):
    model = tensmith.load(tsm, check_weights=True)
    assert (model.targets, model.report["target"]) == (tuple(TARGETS), BEST)
    chosen = tensmith.load(tsm, target=BASELINE)
    for each, target in (model, BEST), (chosen, BASELINE):
        check(each(X)[0])
        for twin in pickle.loads(pickle.dumps(each)), copy.deepcopy(each):
            assert (twin.targets, twin.report["target"]) == (tuple(TARGETS), target)
            check(twin(X)[0], 2)
    with pytest.raises(tensmith.Error, match="no target 'sparc'; it has x86-64-v4, x86-64-v3, "):
        tensmith.load(tsm, target="sparc")
    with pytest.raises(tensmith.Error, match="this machine is"):
        tensmith.load(tsm, target=FOREIGN)(X)


def test_a_replaced_parameter_leaves_its_equal_and_no_stale_target(tsm, tmp_path):
    new = {"shift": wave(2, 24), "linear.weight": wave(9, 24, 32)}
    derived = tensmith.load(tsm).with_parameters(new)
    with pytest.warns(UserWarning, match=f"holds only the target {BEST}"):
        derived.save(tmp_path / "new.tsm")
    saved = tensmith.load(tmp_path / "new.tsm", check_weights=True)
    for model in pickle.loads(pickle.dumps(derived)), derived, saved:
        assert model.targets == (BEST,)
        check(model(X)[0], **new)


def test_a_library_becomes_a_package_and_the_same_library_again(cli, packaged_source, tmp_path):
    cli("compile", packaged_source, "-o", tmp_path / "a.so", "--target", BASELINE)
    tensmith.load(tmp_path / "a.so").save(tmp_path / "a.tsm")
    packaged = tensmith.load(tmp_path / "a.tsm")
    check(packaged(X)[0])
    packaged.save(tmp_path / "b.so")
    assert (tmp_path / "b.so").read_bytes() == (tmp_path / "a.so").read_bytes()
    with pytest.raises(tensmith.Error, match="weights does not match its checksum"):
        bad = flipped(tmp_path / "a.tsm", tmp_path / "bad.tsm", "weights.bin")
        tensmith.load(bad).save(tmp_path / "c.so")
    assert "--model is required" in cli("verify", tmp_path / "a.so", status=2).stderr


def test_several_targets_need_a_package(cli, packaged_source, tsm, tmp_path):
    flags = ["-o", tmp_path / "m.so", "--target"]
    assert (
        "ends in .tsm"
        in cli("compile", packaged_source, *flags, "aarch64,x86-64-v2", status=1).stderr
    )
    assert (
        "unknown target ''" in cli("compile", packaged_source, *flags, "aarch64,", status=2).stderr
    )
    with pytest.raises(tensmith.Error, match=r"ends in \.tsm"):
        tensmith.load(tsm).save(tmp_path / "m.so")
    assert not list(tmp_path.iterdir())


def test_each_target_is_quantized_as_it_would_be_alone(packaged_source, tmp_path):
    options = {"quantize": "int8", "calibrate": [X, -X]}
    targets = ["aarch64+dotprod", "x86-64-v2"]
    tensmith.compile(packaged_source, target=targets, **options).save(tmp_path / "m.tsm")
    for target in targets:
        alone = tensmith.compile(packaged_source, target=target, **options)
        packaged = tensmith.load(tmp_path / "m.tsm", target=target)
        assert packaged.report["quantization"] == alone.report["quantization"]
        assert packaged.report["quantization"]["layers"][0]["scheme"] == "int8-static"
        if target == BASELINE:
            np.testing.assert_array_equal(packaged(X)[0], alone(X)[0])


def test_the_commands_tell_a_package_by_its_content(cli, packaged_source, tsm, tmp_path):
    path = tmp_path / "model.bin"
    path.write_bytes(tsm.read_bytes())
    np.save(tmp_path / "x.npy", X)
    cli("run", path, "--input", f"x={tmp_path}/x.npy", "--output", tmp_path / "out")
    check(np.load(*(tmp_path / "out").iterdir()))
    flags = ["--dim", "x.0=2", "--runs", 1]
    assert BEST in cli("bench", path, *flags).stdout
    assert BASELINE in cli("bench", path, *flags, "--target", BASELINE).stdout
    cli("verify", path, "--model", packaged_source, "--tolerance", 1e-5)
    assert "match their checksums" in cli("verify", path).stdout

    assert re.findall(r"(?m)^  (\S+) +code ", cli("inspect", path).stdout) == TARGETS
    report = json.loads(cli("inspect", path, "--json", "--target", FOREIGN).stdout)
    package = report["package"]
    assert (report["target"], package["bytes"]) == (FOREIGN, tsm.stat().st_size)
    assert package["weight_bytes"] < sum(target["weight_bytes"] for target in package["targets"])


def test_run_replaces_weights(cli, tsm, tmp_path):
    shift = wave(2, 24)
    header = b'{"shift":{"dtype":"F32","shape":[24],"data_offsets":[0,96]}}'
    (tmp_path / "w").write_bytes(len(header).to_bytes(8, "little") + header + shift.tobytes())
    np.save(tmp_path / "x.npy", X)
    command = ["run", tsm, "--input", "x=x.npy", "--output", "out", "--weights", "w"]
    assert "gain" in cli(*command, cwd=tmp_path, status=1).stderr
    cli(*command, "--partial-weights", cwd=tmp_path)
    check(np.load(*(tmp_path / "out").iterdir()), shift=shift)


def test_an_unzipped_library_says_that_it_has_no_weights(tsm, tmp_path):
    with zipfile.ZipFile(tsm) as archive:
        model = tensmith.load(archive.extract(f"lib/{BASELINE}.so", tmp_path))
    for use in (
        lambda: model(X),
        lambda: model.with_parameters({"gain": wave(2, 24)}),
        lambda: model.save(tmp_path / "m.tsm"),
    ):
        with pytest.raises(tensmith.Error, match=r"out of a \.tsm package and has no weights"):
            use()


def test_unknown_keys_are_ignored(tsm, tmp_path):
    def grow(manifest):
        for part in manifest, manifest["header"], manifest["weights"], *manifest["targets"]:
            part["later"] = {"version": 9, "a": [-1.5e-3, None, True, {"é": []}]}
        manifest["weights"]["blocks"][0]["later"] = "x"
        manifest["targets"].insert(0, manifest["targets"][0] | {"name": "r", "architecture": "r"})

    check(tensmith.load(rewritten(tsm, tmp_path / "m.tsm", grow), check_weights=True)(X)[0])


def test_damage_is_refused_with_its_cause(cli, packaged_source, tsm, tmp_path):
    path = tmp_path / "m.tsm"

    def refuses(message, *_):
        with pytest.raises(tensmith.Error, match=f"m.tsm' .*{message}"):
            tensmith.load(path)

    refuses("is truncated", path.write_bytes(tsm.read_bytes()[:-1]))
    refuses("is not a package", path.write_bytes(packaged_source.read_bytes()))
    for name in "manifest.json", "model.h", f"lib/{FOREIGN}.so":
        refuses(f"{name} does not match its checksum", flipped(tsm, path, name, 40))
    refuses("compressed", rewritten(tsm, path, compress_type=zipfile.ZIP_DEFLATED))
    refuses("not aligned", rewritten(tsm, path, alignment=63))
    newer = {"version": 2, "targets": "anything"}
    refuses("format 2, .* up to 1; update", rewritten(tsm, path, lambda m: m.update(newer)))
    refuses("lacks x", rewritten(tsm, path, lambda m: m["targets"][0].update(file="x")))
    for edit in (
        lambda m: m.update(targets=[]),
        lambda m: m["targets"][0].update(blocks=[len(m["weights"]["blocks"])]),
        lambda m: m["weights"]["blocks"][-1].update(bytes=2**40),
        lambda m: m["weights"]["blocks"][1].update(offset=0),
        lambda m: json.dumps(m)[:-1] + ', "deep": ' + "[" * 10**5,
    ):
        refuses("manifest is malformed", rewritten(tsm, path, edit))

    tensmith.load(flipped(tsm, path, "weights.bin", 70))
    assert (
        "block 0 of its weights"
        in cli("verify", flipped(tsm, path, "weights.bin"), status=1).stderr
    )


CORRUPT = """
import os, random, sys, numpy, tensmith
whole, x, expected = open(sys.argv[1], "rb").read(), numpy.load("x.npy"), numpy.load("y.npy")
manifest, weights, end = map(int, sys.argv[2:])
regions = [(0, len(whole)), (manifest - 99, weights), (weights, end), (end, len(whole))]
counts = [0, 0]
for seed in range(1000):
    draw, data = random.Random(seed), bytearray(whole)
    for _ in range(draw.choice([1, 1, 1, 8])):
        at = draw.randrange(*regions[seed % 4])
        bit = bytes([whole[at] ^ 1 << draw.randrange(8)])
        put = draw.choice([bit, bit, bit, bytes(4), b"\\xff" * 4, draw.randbytes(8)])
        data[at : at + draw.choice([len(put)] * 8 + [0, 64, len(whole)])] = put
    with open(f"{seed}.tsm", "wb") as file:
        file.write(data)
    for checked in (False, True):
        try:
            (result,) = tensmith.load(file.name, check_weights=checked)(x)
        except tensmith.Error:
            counts[0] += checked
            break
        if checked:
            numpy.testing.assert_allclose(result, expected, 1e-5, 1e-5, err_msg=str(seed))
            counts[1] += 1
    os.remove(file.name)
print(*counts)
"""


def test_a_thousand_corruptions_give_an_error_or_the_right_result(tsm, tmp_path):
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "y.npy", expected())
    places = [place_of(tsm, "manifest.json"), place_of(tsm, "weights.bin")]
    places.append(tsm.read_bytes().rindex(b"PK\1\2", 0, tsm.read_bytes().rindex(b"model.h")))
    command = [sys.executable, "-c", CORRUPT, tsm, *map(str, places)]
    counts = subprocess.check_output(command, cwd=tmp_path, timeout=300)
    refused_for_weights, harmless = map(int, counts.split())
    assert refused_for_weights > 50 and harmless > 20
