"""Seeded changes of good files end in a result or a message: no crash, hang or internal error."""

import collections
import io
import random
import re
import subprocess
import warnings
import zipfile

import onnx
import pytest
import torch

import fuzz_seeds
from fuzz_seeds import entries_of, written

CHANGES = {"onnx": 3000, "pt2": 300}  # the other targets are faster
BOUNDARIES = [-1, 0, 1, 2, 3, 127, 2**16, 2**31 - 1, 2**31, 2**32, 2**62, 2**63 - 1, -(2**63)]


@pytest.mark.parametrize("target", fuzz_seeds.SEEDS)
def test_fuzz_target(target, cli_path, tmp_path):
    fuzz_seeds.write_seeds(target, tmp_path / "seeds", many=False)
    program = cli_path.parents[1] / "tests" / "fuzz" / f"{target}_fuzzer"
    command = [program, "seeds", str(CHANGES.get(target, 2000))]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120)
    assert done.returncode == 0, f"{done.stderr} on {tmp_path / 'last-input'}"


def corrupted(data, places, rng, boundary):
    at = rng.choice(places)
    kind = rng.choices(["flip", "boundary", "insert", "remove", "truncate"], [8, 8, 2, 1, 1])[0]
    if kind == "flip":
        return data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]
    if kind == "insert":
        return data[:at] + rng.randbytes(rng.randint(1, 8)) + data[at:]
    if kind == "remove":
        return data[:at] + data[at + rng.randint(1, 8) :]
    return data[:at] if kind == "truncate" else boundary(data, rng.choice(BOUNDARIES))


def integers_of(message):
    """A function that sets it, for each integer in an ONNX message."""
    for field, value in message.ListFields():
        repeated = hasattr(value, "extend")
        if field.type == field.TYPE_MESSAGE:
            for inner in value if repeated else [value]:
                yield from integers_of(inner)
        elif field.type == field.TYPE_INT64 and repeated:
            yield from (lambda n, v=value, i=i: v.__setitem__(i, n) for i in range(len(value)))
        elif field.type == field.TYPE_INT64:
            yield lambda n, name=field.name: setattr(message, name, n)
        elif field.name == "raw_data" and message.data_type == onnx.TensorProto.INT64:
            rest = value[8:]
            yield lambda n, rest=rest: setattr(
                message, "raw_data", n.to_bytes(8, "little", signed=True) + rest
            )


def corrupted_onnx(good, rng):
    def boundary(data, number):
        model = onnx.load_from_string(data)
        rng.choice(list(integers_of(model)))(number)
        return model.SerializeToString()

    places = set(range(len(good)))
    if rng.random() < 0.95:
        for tensor in onnx.load_from_string(good).graph.initializer:
            start = good.index(tensor.raw_data)
            places -= set(range(start, start + len(tensor.raw_data)))
    return corrupted(good, sorted(places), rng, boundary)


def corrupted_pt2(good, rng):
    def in_records(data, number):
        at = rng.choice(records)
        return data[:at] + (number % 2**32).to_bytes(4, "little") + data[at + 4 :]

    def in_json(data, number):
        found = rng.choice(list(re.finditer(rb"(?<=[ \[(])-?\d+(?=[,\]})])", data)))
        return data[: found.start()] + b"%d" % number + data[found.end() :]

    if rng.random() < 0.15:  # the archive itself, with its checksums as they were
        records = [m.start() + i for m in re.finditer(rb"PK[\1\3\5\6]", good) for i in range(22)]
        return corrupted(good, records, rng, in_records)
    entries = entries_of(good)
    ending = rng.choices(["/model.json", "weights_config.json"], [5, 1])[0]
    (name,) = (name for name in entries if name.endswith(ending))
    data = entries[name]
    notes = {i for m in re.finditer(rb'"metadata": {.*?"}', data) for i in range(*m.span())}
    entries[name] = corrupted(data, sorted(set(range(len(data))) - notes), rng, in_json)
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in entries.items():
            archive.writestr(name, data)
    return file.getvalue()


def good_onnx():
    axes = {"image": {0: "batch"}, "ids": {0: "batch"}}
    options = {"dynamo": False, "input_names": list(axes), "dynamic_axes": axes}
    with warnings.catch_warnings(action="ignore"):
        return written(lambda file: torch.onnx.export(*fuzz_seeds.network(), file, **options))


def good_pt2():
    return written(lambda file: torch.export.save(fuzz_seeds.exported_network(), file))


@pytest.mark.parametrize("count", [8, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("make", "corrupt"),
    [(good_onnx, corrupted_onnx), (good_pt2, corrupted_pt2)],
    ids=["onnx", "pt2"],
)
def test_corruptions_go_through_the_compiler(cli_path, tmp_path, make, corrupt, count):
    """`pytest -rP` shows how many compiled."""
    good, library = make(), tmp_path / "model.so"
    outcomes, faults = collections.Counter(), []
    for seed in range(count):
        path = tmp_path / f"seed-{seed}"
        path.write_bytes(corrupt(good, random.Random(seed)))
        command = ["timeout", "60", cli_path, "compile", path, "-o", library]
        done = subprocess.run(command, capture_output=True)
        outcome = (done.returncode, library.exists(), done.stderr.startswith(b"error: "))
        if outcome in [(0, True, False), (1, False, True)]:
            path.unlink()
        else:
            faults.append(f"{path}: status {done.returncode}: {done.stderr[:300]}")
        outcomes[done.returncode] += 1
        library.unlink(missing_ok=True)
    print(f"{outcomes[0]} compiled and {outcomes[1]} were refused")
    assert not faults, "\n".join(faults)
    assert outcomes[0] > 0 and outcomes[1] > 0
