"""The dot product instructions of each CPU target, and what a library then asks of a processor."""

import platform
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tensmith
from onnx_models import build, codes, extreme, normal, scales
from processors import ARM_COMPILER, Library, arm_emulator, has

u8, i8 = np.uint8, np.int8
UNSUPPORTED_MACHINE = 5


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def offsets(x, zero=0):
    return x.astype(np.int64) - np.asarray(zero, np.int64)


def convolve(image, filters, pad, stride=1):
    padded = np.pad(image, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    windows = sliding_window_view(padded, filters.shape[2:], (2, 3))[:, :, ::stride, ::stride]
    return np.einsum("nchwij,ocij->nohw", windows, filters)


def inner_loops(library, instruction):
    """Those that are a single block and hold the instruction."""
    block = r"(?ms)^(\.LBB\w+):((?:(?!^\.LBB).)*?)\t\1$"
    loops = [body for text in library.assembly() for _, body in re.findall(block, text)]
    return [body for body in loops if re.search(instruction, body)]


def assert_tiles_stay_in_registers(library, instruction):
    loops = inner_loops(library, instruction)
    assert max(len(re.findall(instruction, body)) for body in loops) >= 12
    for body in loops:
        assert not re.search(r"mm\d+, -?\d*\(%rsp\)|\tst\w+\tq", body), body


def layer(dtype="uint8", operator="MatMulInteger", weight=None):
    weight = codes(i8, 64, 48) if weight is None else weight
    return build(f"{dtype}[12, 64] x", f"y = {operator} (x, w)", w=weight)


def float_layer():
    return layer("float", "MatMul", normal(64, 48))


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        ("x86-64-v3+vnni", r"\{vex\}\s+vpdpbusd.*ymm"),
        ("x86-64-v4+vnni", r"\tvpdpbusd.*zmm"),
        slow("x86-64-v2", r"\tpmaddwd"),
        slow("x86-64-v3", r"vpmaddwd.*ymm"),
        slow("x86-64-v4", r"vpmaddwd.*zmm"),
        slow("aarch64", r"smlal2?\t.*\.h\["),
        slow("aarch64+dotprod", r"sdot\t.*\.4b\["),
    ],
)
def test_integer_products_are_exact(target, instruction, tmp_path):
    w, u = extreme(i8, 1031, 67, axis=1), extreme(u8, 1031, 5, axis=1)
    f, stem, each = extreme(i8, 20, 18, 3, 3), extreme(u8, 9, 3, 5, 5), extreme(u8, 5)[::-1]
    model = build(
        "uint8[m, 1031] a, int8[3, 1031] s, uint8[n, 18, 4, 5] x, int8[1, 3, 9, 8] image, uint8 z",
        """
        plain = MatMulInteger (a, w)
        shifted = MatMulInteger (s, u, bottom, each)
        padded = ConvInteger <pads = [1, 1, 1, 1]> (x, f, z)
        strided = ConvInteger <strides = [2, 2], pads = [2, 2, 2, 2]> (image, stem, bottom, top)
        """,
        w=w,
        u=u,
        f=f,
        stem=stem,
        each=each,
        top=u8(255),
        bottom=i8(-128),
    )
    fixed = extreme(i8, 3, 1031), extreme(i8, 1, 3, 9, 8)
    calls = [
        [extreme(u8, rows, 1031), fixed[0], extreme(u8, count, 18, 4, 5), fixed[1], np.array(z, u8)]
        for rows, count, z in [(1, 1, 255), (2, 2, 0), (13, 3, 77)]
    ]
    library = Library(model, target, tmp_path)
    assert library.report["target"] == target
    assert_tiles_stay_in_registers(library, instruction)
    for (a, s, x, image, z), outputs in zip(calls, library.run(calls), strict=True):
        expected = [
            offsets(a) @ offsets(w),
            offsets(s, -128) @ offsets(u, each),
            convolve(offsets(x, z), offsets(f), 1),
            convolve(offsets(image, -128), offsets(stem, 255), 2, 2),
        ]
        for got, want in zip(outputs, expected, strict=True):
            np.testing.assert_array_equal(got, want)


@pytest.mark.slow
@pytest.mark.parametrize(
    "target", ["x86-64-v3+vnni", "x86-64-v4", "x86-64-v4+vnni", "aarch64", "aarch64+dotprod"]
)
def test_sums_near_the_limit_of_int32(target, tmp_path):
    w = extreme(i8, 65536, 19, axis=1)
    model = build("uint8[3, 65536] a", "y = MatMulInteger (a, w)", w=w)
    a = extreme(u8, 3, 65536)
    ((got,),) = Library(model, target, tmp_path).run([[a]])
    assert got[0, 1] == 255 * -128 * 65536
    np.testing.assert_array_equal(got, offsets(a) @ offsets(w))


@pytest.mark.parametrize("target", ["x86-64-v4", slow("x86-64-v2"), slow("x86-64-v3")])
def test_byte_products_without_vnni_never_saturate(target, tmp_path):
    w = extreme(i8, 160, 70, axis=1)
    body = "centred = MatMulInteger (a, w) shifted = MatMulInteger (a, w, z)"
    library = Library(build("uint8[m, 160] a, uint8 z", body, w=w), target, tmp_path)
    assert inner_loops(library, "pmaddubsw")
    large = extreme(u8, 13, 160)
    mostly_small = np.where(codes(u8, 160, 13).T < 16, large, large // 4)
    calls = [[a, np.array(z, u8)] for a, z in [(large, 255), (mostly_small, 3), (large[:1], 0)]]
    for (a, z), (centred, shifted) in zip(calls, library.run(calls), strict=True):
        np.testing.assert_array_equal(centred, offsets(a) @ offsets(w))
        np.testing.assert_array_equal(shifted, offsets(a, z) @ offsets(w))


@pytest.mark.parametrize(
    "target", ["x86-64-v3+vnni", slow("x86-64-v4+vnni"), slow("aarch64+dotprod")]
)
def test_zero_points_that_bytes_cannot_follow(target, tmp_path):
    """No one byte pads images that each have a zero point, so their offsets take 16 bits."""
    f, zeros = extreme(i8, 24, 17, 3, 3), u8([0, 255, 9])
    model = build(
        "uint8[3, 17, 4, 4] x, uint8[3] z",
        """
        image = DequantizeLinear <axis = 0> (x, ones, z)
        filters = DequantizeLinear (f, one)
        y = Conv <pads = [1, 1, 1, 1]> (image, filters)
        """,
        21,
        f=f,
        one=np.float32(1),
        ones=np.ones(3, np.float32),
    )
    x = extreme(u8, 3, 17, 4, 4)
    library = Library(model, target, tmp_path)
    assert inner_loops(library, "vpdpwssd|smlal")
    ((got,),) = library.run([[x, zeros]])
    want = convolve(offsets(x, zeros[:, None, None, None]), offsets(f), 1)
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize(
    "target", ["x86-64-v4+vnni", slow("x86-64-v2"), slow("x86-64-v3+vnni"), slow("aarch64+dotprod")]
)
def test_floats_times_packed_codes(target, tmp_path):
    four, eight = codes(ml_dtypes.int4, 128, 70), extreme(i8, 128, 70, axis=1)
    groups, columns = scales(4, 70), scales(70)
    model = build(
        "float[m, 128] x",
        """
        w4 = DequantizeLinear <axis = 0, block_size = 32> (four, groups)
        y4 = MatMul (x, w4)
        w8 = DequantizeLinear <axis = 1> (eight, columns)
        y8 = MatMul (x, w8)
        """,
        21,
        four=four,
        eight=eight,
        groups=groups,
        columns=columns,
    )
    weights = four.astype(float) * groups.repeat(32, 0), eight.astype(float) * columns
    calls = [[normal(rows, 128)] for rows in (1, 2, 13)]
    for (x,), outputs in zip(calls, Library(model, target, tmp_path).run(calls), strict=True):
        for got, weight in zip(outputs, weights, strict=True):
            assert_summed_in_float32(got, x @ weight)


@pytest.mark.parametrize(("options", "bound"), [({}, 1e-6), ({"precision": "fp16"}, 1e-4)])
def test_few_rows_meet_codes_as_integers(options, bound):
    """Each group of terms has its own scale, so neither tiny nor huge ones lose their digits."""
    weight, groups = codes(ml_dtypes.int4, 96, 40), scales(3, 40)
    body = "w = DequantizeLinear <axis = 0, block_size = 32> (four, groups) y = MatMul (x, w)"
    model = tensmith.compile(
        build("float[m, 96] x", body, 21, four=weight, groups=groups), **options
    )
    weight = weight.astype(float) * groups.repeat(32, 0)
    x = normal(4, 96) * np.float32([[1], [1e-25], [1e25], [0]])
    for _ in range(2):  # the second call may not reuse the first one's terms
        x = x[::-1].copy()
        error = np.abs(model(x)[0] - x @ weight)
        assert (error <= bound * (np.abs(x) @ np.abs(weight))).all()
    x[1, 5], x[2, 70] = np.inf, np.nan
    assert np.isfinite(model(x)[0]).all(axis=1).tolist() == [True, False, False, True]


def rounded(x):
    return x.astype(ml_dtypes.bfloat16).astype(float)


def assert_summed_in_float32(got, want):
    assert np.abs(got - want).max() < 1e-5 * np.abs(want).max()


@pytest.mark.parametrize(
    ("target", "instruction"),
    [("x86-64-v4+bf16", r"vdpbf16ps.*zmm"), slow("aarch64+bf16", r"bfdot\t.*\.2h\[")],
)
def test_bf16_products(target, instruction, tmp_path):
    w, f, stem = normal(131, 67), normal(20, 17, 3, 3), normal(9, 3, 5, 5)
    model = build(
        "float[m, 131] a, float[2, 131] few, float[n, 17, 4, 5] x, float[1, 3, 9, 8] image",
        """
        y = MatMul (a, w)
        thin = MatMul (few, w)
        padded = Conv <pads = [1, 1, 1, 1]> (x, f)
        strided = Conv <strides = [2, 2], pads = [2, 2, 2, 2]> (image, stem)
        halves = Cast <to = 16> (a)
        stored = MatMul (halves, narrow)
        wide = Cast <to = 1> (stored)
        """,
        w=w,
        f=f,
        stem=stem,
        narrow=w.astype(ml_dtypes.bfloat16),
    )
    calls = [
        [normal(rows, 131), normal(2, 131), normal(count, 17, 4, 5), normal(1, 3, 9, 8)]
        for rows, count in [(1, 1), (13, 3)]
    ]
    library = Library(model, target, tmp_path, precision="bf16")
    assert library.report["target"] == target
    assert_tiles_stay_in_registers(library, instruction)
    for (a, few, x, image), outputs in zip(calls, library.run(calls), strict=True):
        y, thin, padded, strided, wide = outputs
        assert_summed_in_float32(y, rounded(a) @ rounded(w))
        assert_summed_in_float32(thin, rounded(few) @ rounded(w))
        assert_summed_in_float32(padded, convolve(rounded(x), rounded(f), 1))
        assert_summed_in_float32(strided, convolve(rounded(image), rounded(stem), 2, 2))
        np.testing.assert_allclose(wide, rounded(a) @ rounded(w), rtol=2**-8, atol=1e-4)


@pytest.mark.parametrize("emulated", [False, slow(True)])
def test_the_matrix_unit_multiplies_bytes_exactly(emulated, tmp_path):
    """Tiles and halves of tiles, several blocks of rows, and depths that end within a register."""
    w, whole = extreme(i8, 1031, 67, axis=1), extreme(i8, 128, 32, axis=1)
    f, stem = extreme(i8, 40, 18, 3, 3), extreme(i8, 9, 3, 5, 5)
    model = build(
        "uint8[m, 1031] a, uint8[49, 128] b, uint8[n, 18, 4, 5] x, uint8[1, 3, 9, 8] image",
        """
        ragged = MatMulInteger (a, w)
        fixed = MatMulInteger (b, whole, z)
        padded = ConvInteger <pads = [1, 1, 1, 1]> (x, f)
        strided = ConvInteger <strides = [2, 2], pads = [2, 2, 2, 2]> (image, stem, z)
        """,
        w=w,
        whole=whole,
        f=f,
        stem=stem,
        z=u8(77),
    )
    library = Library(model, "x86-64-v4+amx", tmp_path)
    assert library.report["features"] == ["amx-tile"]
    assert sum("tdpbusd" in text for text in library.assembly()) == 4
    b, image = extreme(u8, 49, 128), extreme(u8, 1, 3, 9, 8)
    calls = [
        [extreme(u8, rows, 1031), b, extreme(u8, count, 18, 4, 5), image]
        for rows, count in [(1, 1), (17, 0), (48, 3), (300, 14)]
    ]
    for (a, _, x, _), outputs in zip(calls, library.run(calls, emulated), strict=True):
        expected = [
            offsets(a) @ offsets(w),
            offsets(b, 77) @ offsets(whole),
            convolve(offsets(x), offsets(f), 1),
            convolve(offsets(image, 77), offsets(stem), 2, 2),
        ]
        for got, want in zip(outputs, expected, strict=True):
            np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("emulated", [False, slow(True)])
def test_the_matrix_unit_multiplies_bf16(emulated, tmp_path):
    w, f = normal(131, 67), normal(64, 64, 3, 3)
    w[:, 32] = np.nan  # starts the panel that lies after the first one's last words
    model = build(
        "float[m, 131] a, float[1, 64, 28, 28] x, float[100, 70] b, float[70, 40] changing",
        """
        y = MatMul (a, w)
        direct = Conv <pads = [1, 1, 1, 1]> (x, f)
        left = Cast <to = 16> (b)
        right = Cast <to = 16> (changing)
        halves = MatMul (left, right)
        wide = Cast <to = 1> (halves)
        """,
        w=w,
        f=f,
    )
    library = Library(model, "x86-64-v4+amx", tmp_path, precision="bf16")
    assert sum("tdpbf16ps" in text for text in library.assembly()) == 3
    x, b, changing = normal(1, 64, 28, 28), normal(100, 70), normal(70, 40)
    calls = [[normal(rows, 131), x, b, changing] for rows in (1, 50)]
    for (a, *_), (y, direct, wide) in zip(calls, library.run(calls, emulated), strict=True):
        assert np.isnan(y[:, 32]).all()
        assert_summed_in_float32(np.delete(y, 32, 1), np.delete(rounded(a) @ rounded(w), 32, 1))
        assert_summed_in_float32(direct, convolve(rounded(x), rounded(f), 1))
        np.testing.assert_allclose(wide, rounded(b) @ rounded(changing), rtol=2**-8, atol=1e-4)


@pytest.mark.parametrize(
    ("base", "bytes_", "feature"),
    [("x86-64-v4", "vnni", "avx512vnni"), ("aarch64", "dotprod", "dotprod")],
)
def test_a_library_needs_only_what_its_code_uses(base, bytes_, feature, tmp_path):
    target = f"{base}+bf16+{bytes_}"
    report = tensmith.compile(layer(), target=target).report
    assert (report["target"], report["features"]) == (f"{base}+{bytes_}", [feature])
    for name in base, target:
        tensmith.compile(float_layer(), target=name).save(tmp_path / "model.so")
        (tmp_path / "model.so").rename(tmp_path / name)
    assert (tmp_path / base).read_bytes() == (tmp_path / target).read_bytes()


def test_native_takes_what_this_processor_has():
    base = tensmith.compile(float_layer()).report["target"]
    assert has(base)
    feature = {"x86-64-v3": "avxvnni", "x86-64-v4": "avx512vnni", "aarch64": "dotprod"}.get(base)
    expected = [feature] if feature and has(feature) else []
    unit = ["amx-tile"] if has("amx-tile") else []
    assert tensmith.compile(layer()).report["features"] == (unit or expected)

    is_fast = re.search(r"AuthenticAMD|implementer\s*: 0x41", Path("/proc/cpuinfo").read_text())
    expected = [each for each in ("avx512bf16", "bf16") if is_fast and has(each)]
    report = tensmith.compile(float_layer(), precision="bf16").report
    assert report["features"] == (unit or expected)


def test_a_small_signal_stack_refuses_the_matrix_unit(tmp_path):
    if not has("amx-tile"):
        pytest.skip("needs AMX")
    (tmp_path / "stack.c").write_text(
        "#include <signal.h>\nstatic char memory[8192];\n"
        "__attribute__((constructor)) static void set(void) {"
        " sigaltstack(&(stack_t){.ss_sp = memory, .ss_size = sizeof memory}, 0); }"
    )
    done = Library(layer(), "x86-64-v4+amx", tmp_path).start(compiler=["cc", "stack.c"])
    assert done.returncode == UNSUPPORTED_MACHINE
    assert b"small alternate signal stack" in done.stderr


def test_an_x86_processor_names_what_it_lacks(tmp_path):
    if platform.machine() != "x86_64" or not has("x86-64-v3") or has("avxvnni"):
        pytest.skip("needs AVX2 without AVX-VNNI")
    done = Library(layer(), "x86-64-v3+vnni", tmp_path).start()
    assert done.returncode == UNSUPPORTED_MACHINE
    assert b"this processor lacks avxvnni" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cpu", "make_model", "lacking"),
    [
        ("cortex-a72", layer, b"dotprod"),
        ("neoverse-n1", float_layer, b"bf16"),
        ("neoverse-n1", layer, None),
    ],
)
def test_an_arm_processor_names_what_it_lacks(cpu, make_model, lacking, tmp_path):
    library = Library(make_model(), "aarch64+dotprod+bf16", tmp_path, precision="bf16")
    done = library.start(compiler=ARM_COMPILER, runner=arm_emulator(cpu))
    assert done.returncode == (UNSUPPORTED_MACHINE if lacking else 0)
    assert not lacking or b"this processor lacks " + lacking in done.stderr


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("x86-64-v3+bf16", "'+bf16' in the target 'x86-64-v3+bf16'; x86-64-v3 takes +vnni"),
        ("aarch64+vnni", "aarch64 takes +dotprod, +bf16"),
        ("x86-64-v4+vnni+", "unknown extension '+'"),
        ("native+vnni", "native takes none"),
        ("cuda:sm_80+bf16", "cuda:sm_80 takes none"),
        ("z80+vnni", "unknown target 'z80+vnni'; the choices are native, x86-64-v2"),
    ],
)
def test_unknown_extensions(target, message):
    with pytest.raises(tensmith.Error, match=re.escape(message)):
        tensmith.compile(layer(), target=target)
