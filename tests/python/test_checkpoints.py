"""State as safetensors files: resuming from C and Python, and what bad files do."""

import json
import os
import resource
import signal
import struct

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from models.spirals import export

import tensmith
from onnx_models import build, normal

ODD_NAME = 'a "b"\\\né\U0001f600'


def test_a_c_program_resumes_bit_for_bit(cli, run_c, repository, tmp_path):
    export.main(tmp_path / "model.pt2")
    library = tmp_path / "model.so"
    flags = ["--train", "adamw", "--hyper", "betas=0.9,0.99", "--hyper", "clip_norm=1"]
    cli("compile", tmp_path / "model.pt2", "-o", library, *flags)
    source = repository / "models" / "spirals" / "train.c"
    whole, resumed = tmp_path / "whole.safetensors", tmp_path / "resumed.safetensors"

    log = run_c(source, library, whole, 301)
    assert run_c(source, library, resumed, 137) + run_c(source, library, resumed, 301) == log
    assert resumed.read_bytes() == whole.read_bytes()
    losses = [float(line.split()[-1]) for line in log.splitlines()]
    assert len(losses) == 4 and losses[0] > 1 and losses[-1] < 0.1

    state, model = safetensors.torch.load_file(whole), export.Classifier().eval()
    assert state["tensmith.random"].tolist() == [1, 301] and state["optimizer.step"] == 301
    assert not model.load_state_dict(state, strict=False).missing_keys
    radius, labels = torch.linspace(0.3, 1, 30), torch.arange(30) % 3
    angle = 6 * radius + labels * 2 * torch.pi / 3
    assert model(radius[:, None] * torch.stack([angle.cos(), angle.sin()], 1), labels) < 0.1


@pytest.fixture(scope="module")
def compiled():
    source = build("float[2, 3] x", "y = MatMul(x, w) loss = ReduceSum(y)", w=normal(3, 3))
    source.graph.initializer[0].name = source.graph.node[0].input[1] = ODD_NAME
    return tensmith.compile(source, train="sgd", hyper={"momentum": 0.5})


@pytest.fixture
def step(compiled):
    compiled.reset_state()
    compiled(normal(2, 3), 0.1)
    return compiled


def test_files_cross_to_and_from_the_safetensors_package(step, tmp_path):
    path = tmp_path / "state.safetensors"
    step.save_state(path)
    np.testing.assert_equal(safetensors.numpy.load_file(path), step.read_state())
    changed = {name: np.asarray(array + 1) for name, array in step.read_state().items()}
    safetensors.numpy.save_file(changed, path, metadata={"note": 'a "}" mark'})
    step.load_state(path)
    np.testing.assert_equal(step.read_state(), changed)

    header, data = split(path.read_bytes())
    path.write_bytes(join(json.dumps(header, indent=1), data))  # with escaped surrogates
    step.reset_state()
    step.load_state(path)
    np.testing.assert_equal(step.read_state(), changed)


def split(contents):
    (length,) = struct.unpack_from("<Q", contents)
    return json.loads(contents[8 : 8 + length]), contents[8 + length :]


def join(text, data):
    return struct.pack("<Q", len(text)) + text.encode() + data


def damaged(state):
    good = safetensors.numpy.save(state)
    header, data = split(good)
    text, count = json.dumps(header), "optimizer.step"

    def with_offsets(*offsets):
        return join(json.dumps(header | {count: header[count] | {"data_offsets": offsets}}), data)

    yield b"", "too short"
    yield b"this is no checkpoint at all", "not a safetensors file"
    yield good[:-1], "ends before the data of"
    yield good + b"\0", "bytes that belong to no tensor"
    yield safetensors.numpy.save(state | {"more": np.ones(1)}), "no state named 'more'"
    yield safetensors.numpy.save({count: state[count]}), "lacks the state"
    yield safetensors.numpy.save(state | {count: np.ones(1, np.int64)}), r"file's is i64\[1\]"
    yield safetensors.numpy.save(state | {count: np.ones(())}), r"is i64\[\], but the file's is f64"
    yield with_offsets(0, 4), "do not fit its shape"
    yield with_offsets(12, 20), "overlaps"
    yield with_offsets(2**70, 2**70 + 8), "no valid safetensors header"
    yield join(text[:-1] + "," + text[1:], data), "twice"
    yield join(text + "x", data), "no valid safetensors header"
    for length in range(len(text)):
        yield join(text[:length], data), "no valid safetensors header"


def test_a_bad_file_is_refused_and_changes_nothing(step, tmp_path):
    before, path = step.read_state(), tmp_path / "bad.safetensors"
    for contents, message in damaged({name: np.asarray(x + 1) for name, x in before.items()}):
        path.write_bytes(contents)
        with pytest.raises(tensmith.Error, match=f"(?s)cannot load '{path}': .*{message}"):
            step.load_state(path)
    os.mkfifo(tmp_path / "pipe")
    for name, message in [("absent", "No such file"), ("pipe", "regular"), (".", "regular")]:
        with pytest.raises(tensmith.Error, match=f"cannot read .*{message}"):
            step.load_state(tmp_path / name)
    np.testing.assert_equal(step.read_state(), before)


def test_saving_is_all_or_nothing(step, tmp_path):
    path, link = tmp_path / "state.safetensors", tmp_path / "latest"
    path.write_bytes(b"earlier")
    path.chmod(0o600)
    link.symlink_to(path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(tensmith.Error, match=r"cannot write .*too large"):
            step.save_state(link)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    for name, message in [("absent/file", "No such file"), (".", "not a regular file")]:
        with pytest.raises(tensmith.Error, match=f"cannot write .*{message}"):
            step.save_state(tmp_path / name)
    assert path.read_bytes() == b"earlier" and set(tmp_path.iterdir()) == {path, link}

    step.save_state(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    np.testing.assert_equal(safetensors.numpy.load_file(path), step.read_state())
