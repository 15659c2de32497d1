"""Static int8 activations: the ranges that samples give, the results, and samples that are bad."""

import io
import re

import numpy as np
import onnx
import pytest
import torch

import tensmith
from dumps import products_in
from onnx_models import normal
from quantization_schemes import (
    assert_sums,
    by_channel,
    convolved,
    dynamic,
    error_of,
    in_range,
    named,
    off_ties,
    range_of,
    recorded,
)

slow = pytest.mark.slow
DEPTH = 35
WEIGHT = normal(DEPTH, 24)
LAYER = named(f"float[n, {DEPTH}] x", "y = MatMul (x, w)", w=WEIGHT)
PAIR = named(
    f"float[n, {DEPTH}] x, float[n, 1] gain", "z = Mul (x, gain) y = MatMul (z, w)", w=WEIGHT
)


def even(*shape):
    """No channel stands out, so none is smoothed."""
    return np.random.default_rng(shape).uniform(-1, 3, shape).astype(np.float32)


def static(model, samples, **options):
    return tensmith.compile(model, quantize="int8", calibrate=samples, **options)


def assert_static_product(compiled, x, smoothing=1):
    low, high = recorded(compiled, "range")["y"]
    smoothed = off_ties(x / smoothing, low, high)
    want = in_range(smoothed, low, high) @ by_channel((WEIGHT.T * smoothing).T, 0)
    assert_sums(compiled(smoothed * smoothing)[0], want)


@pytest.mark.parametrize("target", [None, pytest.param("cuda:sm_80", marks=slow)])
def test_minmax_covers_all_samples(target, request, tmp_path):
    if target:
        request.getfixturevalue("gpu")
    samples = [even(40, DEPTH), even(0, DEPTH), even(30, DEPTH) - 1]
    compiled = static(LAYER, samples, target=target, dump=tmp_path)
    assert compiled.report["quantization"]["observer"] == "minmax"
    assert recorded(compiled) == {"y": "int8-static"}
    assert np.float32(recorded(compiled, "range")["y"]).tolist() == [
        samples[2].min(),
        samples[0].max(),
    ]
    for count in 0, 1, 19:
        assert_static_product(compiled, normal(count, DEPTH) * 2)  # some lie outside the range
    assert_sums(compiled(x := even(9, DEPTH))[0], x @ WEIGHT, 0.02)
    if not target:
        assert products_in(tmp_path) == {"i32": 1}


def test_large_channels_are_smoothed():
    factors = np.ones(DEPTH, np.float32)
    factors[[3, 4, 20]] = 4, 16, 4096
    x = even(200, DEPTH) * factors
    compiled = static(LAYER, x)
    smoothing = np.minimum(np.sqrt(factors), 16)
    assert recorded(compiled, "smoothing")["y"] == "".join(f"{p:.0f}" for p in np.log2(smoothing))
    np.testing.assert_allclose(recorded(compiled, "range")["y"], np.ravel(range_of(x / smoothing)))
    assert_static_product(compiled, x, smoothing)


def test_a_histogram_gives_the_range_of_least_error():
    x = np.random.default_rng(0).laplace(size=(6000, DEPTH)).astype(np.float32)
    x[0] *= np.float32(13) / np.abs(x[0])  # rare and large, in every channel
    compiled = static(LAYER, np.split(x, 3), observer="histogram")
    assert compiled.report["quantization"]["observer"] == "histogram"
    assert recorded(compiled, "smoothing") == {"y": None}

    def loss(low, high):
        return error_of(in_range(x, low, high), x)

    chosen, ends = loss(*recorded(compiled, "range")["y"]), np.linspace(7, 13, 7)
    assert chosen < loss(x.min(), x.max())
    assert chosen < 1.01 * min(loss(-low, high) for low in ends for high in ends)
    assert_static_product(compiled, x[:9])


def test_convolutions_pass_their_codes_on(tmp_path):
    """Through a pool, into a depthwise layer, and along a residual connection."""
    weights = {"w": normal(16, 16, 3, 3) / 12, "d": normal(16, 1, 3, 3), "p": normal(16, 16, 1, 1)}
    model = named(
        "float[n, 16, 6, 6] x",
        """
        positive = Relu (x)
        pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (positive)
        dense = Conv <pads = [1, 1, 1, 1]> (pooled, w)
        negative = Neg (x)
        depthwise = Conv <pads = [1, 1, 1, 1], group = 16> (negative, d)
        size = Abs (x)
        point = Conv (size, p)
        residual = Add (point, size)
        """,
        **weights,
    )
    sample = even(4, 16, 6, 6)
    compiled = static(model, sample, dump=tmp_path)
    assert products_in(tmp_path) == {"i32": 3}
    positive, negative = range_of(np.abs(sample)), range_of(-sample)
    np.testing.assert_allclose(recorded(compiled, "range")["dense"], np.ravel(positive))

    x = off_ties(off_ties(normal(3, 16, 6, 6) * 2, *positive), *negative)
    w, d, p = (by_channel(weight, (1, 2, 3)) for weight in weights.values())
    pooled = np.maximum(x, 0).reshape(3, 16, 3, 2, 3, 2).max((3, 5))
    size = in_range(np.abs(x), *positive)
    dense, depthwise, residual = compiled(x)
    assert_sums(dense, convolved(in_range(pooled, *positive), w))
    assert_sums(depthwise, convolved(in_range(-x, *negative), d, 16))
    assert_sums(residual, convolved(size, p) + size)


@pytest.mark.parametrize("observer", ["minmax", pytest.param("histogram", marks=slow)])
def test_layers_that_samples_say_nothing_of_are_dynamic(observer):
    model = named(
        f"float[n, {DEPTH}] x, bool flag",
        """
        y = MatMul (x, w)
        z = If (flag) <
            then_branch = a () => (p) { r = Neg (x) p = MatMul (r, w) },
            else_branch = b () => (q) { q = Neg (y) }>
        """,
        w=WEIGHT,
    )
    compiled = static(model, (np.zeros((2, DEPTH), np.float32), True), observer=observer)
    assert set(recorded(compiled).values()) == {"int8-dynamic"}
    assert list(recorded(compiled, "reason").values()) == [
        "the samples gave it only zeros",
        "it is in a loop or a branch",
    ]
    x = normal(5, DEPTH)
    x = off_ties(x, *range_of(x, -1))
    assert_sums(compiled(x, np.array(True))[1], dynamic(-x) @ by_channel(WEIGHT, 0))


def test_samples_serve_the_first_entry_point_from_its_initial_state():
    first = named(
        f"float[9, {DEPTH}] x, float[9, {DEPTH}] h",
        "s = Add (x, h) y = MatMul (s, w) g = Abs (s)",
        w=WEIGHT,
    )
    second = named(
        f"float[n, {DEPTH}] x", "y = MatMul (x, w) z = MatMul (x, v)", w=WEIGHT, v=-WEIGHT
    )
    x = even(9, DEPTH)
    compiled = static({"first": first, "second": second}, [x, x], state={"h": "g"})
    assert recorded(compiled, "reason") == {"y": None, "z": "the first entry point lacks it"}
    np.testing.assert_allclose(recorded(compiled, "range")["y"], [x.min(), x.max()])
    x = off_ties(off_ties(x, *range_of(x)), *range_of(x, -1))
    rounded, weight = in_range(x, *recorded(compiled, "range")["y"]), by_channel(WEIGHT, 0)
    assert_sums(compiled(x)[0], rounded @ weight)
    y, z = compiled.entries["second"](x)
    assert_sums(y, rounded @ weight)
    assert_sums(z, dynamic(x) @ -weight)


def test_every_form_of_sample_counts(tmp_path):
    """Each has the greatest element of one channel, which its smoothing shows."""
    arrays = [np.ones((2, DEPTH), np.float32) for _ in range(6)]
    for channel, x in enumerate(arrays):
        x[1, channel] = 4
    gain = np.ones((2, 1), np.float32)
    (folder := tmp_path / "folder").mkdir()
    np.savez(tmp_path / "named.npz", gain=gain, x=arrays[0], labels=np.arange(2))
    np.savez_compressed(folder / "positional.npz", arrays[1], gain)
    np.savez(folder / "unusual.npz", x=np.asfortranarray(arrays[2]).astype(">f4"), gain=gain)
    (folder / "notes.txt").write_text("no sample")
    samples = [
        str(tmp_path / "named.npz"),
        folder,
        (arrays[3], gain),
        {"gain": gain, "x": arrays[4], "text": "no input"},
        [torch.from_numpy(arrays[5]).requires_grad_(), torch.from_numpy(gain)],
    ]
    compiled = static(PAIR, iter(samples))
    assert recorded(compiled, "smoothing")["y"] == "1" * 6 + "0" * (DEPTH - 6)


def test_the_command_line_reads_the_files_each_time(cli, tmp_path):
    onnx.save(LAYER, tmp_path / "model.onnx")
    for factor in 1, 8:
        np.save(tmp_path / "x.npy", x := even(50, DEPTH) * factor)
        flags = ["--quantize", "int8", "--calibrate", "x.npy", "-o", f"{factor}.so"]
        cli("compile", "model.onnx", *flags, cwd=tmp_path)
        compiled = tensmith.load(tmp_path / f"{factor}.so")
        np.testing.assert_allclose(recorded(compiled, "range")["y"], [x.min(), x.max()])
        assert_static_product(compiled, x)


def npz(**changes):
    arrays = {"x": even(2, DEPTH), "gain": even(2, 1)} | changes
    np.savez(file := io.BytesIO(), **{key: x for key, x in arrays.items() if x is not None})
    return file.getvalue()


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def column(*values):
    return np.float32(values)[:, None]


BAD_FILES = {
    "absent": (None, "No such file"),
    "lacking": (npz(gain=None), "input 'gain' is missing; the arrays there are x"),
    "misshapen": (npz(x=even(2, 34)), "input 'x'.*34"),
    "nan": (npz(gain=column(1, np.nan)), "input 'gain' holds a NaN or an infinity"),
    "rank": (npz(gain=even(2)), "input 'gain'.*rank"),
    "unequal": (npz(gain=even(3, 1)), "input 'gain'.*3"),
    "double": (npz(gain=np.ones((2, 1))), r"'gain' has the wrong dtype.*numpy.float32"),
    "infinite": (npz(gain=column(-np.inf, 1)), "input 'gain' holds a NaN or an infinity"),
    "overflowing": (npz(gain=column(3e38, 1)), "an infinity of it, in the input of layer 'y'"),
    "pickled": (npz(gain=np.array([None])), "gain.npy' holds pickled objects"),
    "single": (npy(even(2, DEPTH)), "input 'gain' is missing: a .npy file holds one array"),
    "excess": (npz(arr_2=even(2)), "more arrays than the model has inputs"),
    "truncated": (npz()[:-40], "truncated or damaged .npz file"),
    "corrupt": (npz()[:250] + b"other" + npz()[255:], "cannot read '.*x.npy'"),
    "empty": (b"", "no .npz or .npy file"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_named_and_nothing_is_written(name, cli, tmp_path):
    contents, message = BAD_FILES[name]
    onnx.save(PAIR, tmp_path / "model.onnx")
    (tmp_path / "good.npz").write_bytes(npz())
    if contents is not None:
        (tmp_path / "bad.npz").write_bytes(contents)
    before = set(tmp_path.iterdir())
    flags = ["--quantize", "int8", "--calibrate", "good.npz", "bad.npz", "-o", "model.so"]
    done = cli("compile", "model.onnx", *flags, cwd=tmp_path, status=1)
    assert re.search(f"cannot calibrate with 'bad.npz': .*{message}", done.stderr), done.stderr
    assert set(tmp_path.iterdir()) == before


def test_an_existing_library_survives_bad_samples(cli, tmp_path):
    onnx.save(LAYER, tmp_path / "model.onnx")
    (tmp_path / "model.so").write_text("earlier")
    (tmp_path / "samples").mkdir()
    flags = ["model.onnx", "--quantize", "int8", "--calibrate", "samples", "-o", "model.so"]
    done = cli("compile", *flags, cwd=tmp_path, status=1)
    assert "the calibration folder 'samples' has no .npz or .npy file" in done.stderr
    (tmp_path / "samples" / "cut.npy").write_bytes(npy(even(2, DEPTH))[:-1])
    done = cli("compile", *flags, cwd=tmp_path, status=1)
    assert "cannot calibrate with 'samples/cut.npy': 'x' is truncated" in done.stderr
    assert (tmp_path / "model.so").read_text() == "earlier"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"calibrate": []}, "calibrate has no samples"),
        ({"calibrate": 5}, "calibrate must be a path, a tensor, .* got a int"),
        ({"calibrate": [even(2, DEPTH), even(2, 3)]}, r"with 'calibrate\[1\]': input 'x'"),
        ({"observer": "entropy"}, "unknown observer 'entropy'; the choices are minmax and hist"),
        ({"observer": "minmax", "calibrate": None}, "--observer needs --calibrate"),
        ({"quantize": None}, "--calibrate needs --quantize int8"),
        ({"quantize": "int4-weights"}, "since int4-weights leaves the activations in float"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(tensmith.Error, match=message):
        tensmith.compile(LAYER, **{"quantize": "int8", "calibrate": even(2, DEPTH)} | options)
