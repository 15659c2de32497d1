"""ONNX's selection, signal, random and old operators, and its shape arithmetic."""

import numpy as np
import onnx.reference
import pytest

import tensmith
from onnx_models import build, check, normal

f32 = np.float32


def test_inverse_functions_and_bits():
    body = "\n".join(f"{n}_ = {n}(x)" for n in ["Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh"])
    body += """
        shrunk = Shrink<lambd = 0.7, bias = 0.2>(x)
        shrunk_whole = Shrink<lambd = 1.5, bias = 1.5>(i)
        hard = Hardmax<axis = 0>(x)
        bits = BitCast<to = 6>(x)
        left = BitShift<direction = "LEFT">(u, amounts)
        right = BitShift<direction = "RIGHT">(u, amounts)
        inverse = Pow(i, minus_one)
        eye = EyeLike<k = -1, dtype = 7>(x)
        products = CumProd<exclusive = 1, reverse = 1>(x, one)"""
    constants = {"amounts": np.uint8([[1], [7]]), "minus_one": -1, "one": 1}
    model = build("float[n, 3] x, int32[4] i, uint8[3] u", body, 26, **constants)
    others = np.int32([-4, -1, 1, 3]), np.uint8([1, 129, 255])
    check(model, [f32([[0.5, 2, -1], [0.5, -0.3, 1]]), *others], [normal(0, 3), *others])


def test_selection():
    body = """
        top, places = TopK<axis = 0>(x, k)
        bottom, low_places = TopK<largest = 0>(x, two)
        best, best_place = TopK(x, one)
        values, firsts, groups, counts = Unique<sorted = 0>(x)
        rows, first_rows, row_groups, row_counts = Unique<axis = 0>(x)
        kept = Compress<axis = 0>(x, flags)
        flat = Compress(x, flags)
        hot = OneHot<axis = 1>(x, k, off_on)
        turned = ReverseSequence<batch_axis = 0, time_axis = 1>(x, lengths)"""
    inputs = "int64[n, 3] x, int64[1] k, bool[m] flags, int64[n] lengths"
    model = build(inputs, body, one=[1], two=[2], off_on=f32([-1, 2]))
    x = [[2, -1, 2], [0, 5, -7], [2, -1, 2], [0, 1, 1]]
    compiled = check(model, [x, [3], [True, False, True], [3, 0, 2, 1]], [x[:1], [1], [False], [2]])
    with pytest.raises(tensmith.Error, match=r"k = .* is out of range"):
        compiled(np.int64(x), np.int64([5]), np.bool_([True]), np.int64([1, 1, 1, 1]))


def test_scatters_that_reduce():
    body = "\n".join(
        f"""nd_{name} = ScatterND<reduction = "{name}">(x, rows, updates)
        elements_{name} = ScatterElements<reduction = "{name}">(x, each, updates)"""
        for name in ["mul", "max", "min"]
    )
    body += """
        linear = TensorScatter<axis = 1>(x, column, starts)
        circular = TensorScatter<axis = -1, mode = "circular">(x, x, starts)
        framed = CenterCropPad(x, frame)
        determinant = Det(x)"""
    inputs = "float[n, n] x, int64[m, 1] rows, int64[m, n] each, float[m, n] updates,"
    inputs += "float[n, 1] column, int64[n] starts, int64[2] frame"
    call = [normal(3, 3), [[-1], [2]], [[0, 1, -1], [0, 2, 2]], normal(2, 3), normal(3, 1)]
    check(build(inputs, body, 24), [*call, [2, 0, 1], [2, 6]], [*call, [0, 0, 0], [4, 1]])


def test_signals():
    body = """
        whole = DFT(x)
        half = DFT<onesided = 1>(x, length, axis)
        padded = DFT(z, length, zero)
        back = DFT<inverse = 1>(z)
        real = DFT<inverse = 1, onesided = 1>(z, length)
        hann = HannWindow(length)
        hamming = HammingWindow<periodic = 0>(length)
        blackman = BlackmanWindow<output_datatype = 11>(length)
        frames = STFT(x, two, hann)
        hops = STFT<onesided = 0>(z, length, "", two)
        mel = MelWeightMatrix(length, points, rate, low, high)"""
    constants = {"zero": 0, "two": 2, "points": 64, "rate": 8000, "low": f32(20), "high": f32(3800)}
    model = build(
        "float[b, n, 1] x, float[b, n, 2] z, int64 length, int64 axis", body, 20, **constants
    )
    model.graph.output.add(name="hann")
    compiled, oracle = tensmith.compile(model), onnx.reference.ReferenceEvaluator(model)
    for n, length, axis in [(11, 6, -2), (16, 5, 0)]:
        call = [normal(3, n, 1), normal(3, n, 2), np.asarray(length), np.asarray(axis)]
        expected = oracle.run(None, dict(zip(oracle.input_names, call, strict=True)))
        for name, got, want in zip(oracle.output_names, compiled(*call), expected, strict=True):
            np.testing.assert_allclose(got, want, atol=1e-5, strict=True, err_msg=name)


def test_ngrams():
    pool = """pool_int64s = [2, 3, 5, 4, 5, 6, 7, 8, 6, 7, 5, 6, 7], ngram_counts = [0, 4, 10],
        ngram_indexes = [1, 0, 2, 3, 7, 5, 6, 4]"""
    weights = "weights = [0.5, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]"
    body = f"""
        scaled = TfIdfVectorizer<mode = "TFIDF", min_gram_length = 1, max_gram_length = 3,
            max_skip_count = 2, {pool}, {weights}>(x)
        seen = TfIdfVectorizer<mode = "IDF", min_gram_length = 2, max_gram_length = 2,
            max_skip_count = 0, {pool}>(x)"""
    tokens = np.random.default_rng(0).integers(2, 10, (3, 60), np.int32)
    check(build("int32[b, n] x", body), [tokens], [tokens[:1, :2]])


def test_random_draws():
    body = """
        uniform = RandomUniformLike<low = 2.0, high = 4.0, seed = 1.0>(p)
        again = RandomUniform<shape = [4000], low = 2.0, high = 4.0, seed = 1.0>()
        other = RandomUniformLike<low = 2.0, high = 4.0, seed = 2.0>(p)
        bell = RandomNormalLike<mean = 1.0, scale = 3.0, seed = 1.0>(p)
        coins = Bernoulli<dtype = 9>(p)
        classes = Multinomial<sample_size = 4000>(logits)"""
    logits = f32([[0, -np.inf, np.log(3)]])
    compiled = tensmith.compile(build("float[n] p", body, logits=logits))
    chances = np.full(4000, 0.2, f32)
    uniform, again, other, bell, coins, classes = compiled(chances)
    assert uniform.min() >= 2
    assert uniform.max() <= 4
    np.testing.assert_array_equal(uniform, again)
    assert abs(np.corrcoef(uniform, other)[0, 1]) < 0.06
    moments = [uniform.mean(), bell.mean() / 3, bell.std() / 3, coins.mean()]
    np.testing.assert_allclose(moments, [3, 1 / 3, 1, 0.2], atol=0.05)
    assert (classes.dtype, classes.shape) == (np.int32, (1, 4000))
    assert set(classes[0]) == {0, 2}
    assert (classes == 2).mean() == pytest.approx(0.75, abs=0.03)
    assert not np.array_equal(compiled(chances)[0], uniform)


def test_first_opset():
    body = """
        added = Add<broadcast = 1, axis = 1, consumed_inputs = [0, 0]>(x, v)
        greater = Greater<broadcast = 1, axis = 1>(x, v)
        flat = Reshape<shape = [0, -1]>(x)
        padded = Pad<paddings = [0, 0, 1, 0, 0, 0]>(x)
        tiled = Tile(x, two, two)
        joined = Concat(x, x)
        whole = Cast<to = "INT32">(x)
        top, places = TopK<k = 1>(x)"""
    x, v = 3 * normal(2, 3, 4), normal(3)
    expected = [x + v[:, None], x > v[:, None], x.reshape(2, -1)]
    expected += [np.pad(x, [(0, 0), (0, 0), (1, 0)]), np.tile(x, 2), np.hstack([x, x])]
    expected += [x.astype(np.int32), x.max(-1, keepdims=True), x.argmax(-1, keepdims=True)]
    compiled = tensmith.compile(build("float[n, 3, 4] x, float[3] v", body, 1, two=f32(2)))
    for got, want in zip(compiled(x, v), expected, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_experimental_operators():
    body = """
        affine = Affine<alpha = 2.0, beta = 0.5>(x)
        scaled = Scale<scale = 3.0>(x)
        image = ImageScaler<scale = 0.5, bias = [1.0, -2.0]>(x)
        squashed = ScaledTanh<alpha = 2.0, beta = 0.5>(x)
        soft = ParametricSoftplus<alpha = 2.0, beta = 0.5>(x)
        inner = Crop<border = [1, 2, 0, 1]>(x)
        corner = Crop<border = [2, 1, 0, 0], scale = [2, 3]>(x)
        part = DynamicSlice(x, starts, ends, axes)"""
    model = build("float[1, 2, h, w] x, int64[1] starts", body, 8, ends=[-1], axes=[3])
    check(model, [normal(1, 2, 5, 6), [2]])


def test_sizes_computed_in_floats_are_resolved(tmp_path):
    body = """
        shape = Shape(x)
        real = Cast<to = 1>(shape)
        columns = Gather(real, one)
        length = ReduceMax(columns)
        thirds = Div(length, three)
        rounded_up = Ceil(thirds)
        halves = Mul(length, half)
        halved = Clip(halves, half)
        sizes = Concat<axis = 0>(rounded_up, halved)
        whole = Cast<to = 6>(sizes)
        wide = Cast<to = 7>(whole)
        filled = ConstantOfShape(wide)
        count = ReduceProd(real)
        counted = Cast<to = 7>(count)
        flat = Reshape(x, counted)
        replaced = ScatterElements(shape, one, counted)
        summed = CumSum(replaced, zero)
        longer = Pad(summed, pads, unit)
        block = ConstantOfShape(longer)
        limit = Squeeze(length)
        steps = Range(half, limit, three)"""
    constants = {"three": f32(3), "half": f32(0.5), "zero": 0, "unit": 1, "pads": [1, 0]}
    model = build("float[2, n] x", body, one=[1], **constants)
    check(model, *([normal(2, n)] for n in (1, 2, 6, 7)))
    tensmith.compile(model, dump=tmp_path)
    assert "bind" not in (tmp_path / "02-lower.ir").read_text()


def test_a_shape_keeps_what_is_known_beside_data():
    body = """
        shape = Concat<axis = 0>(one, length, rest)
        viewed = Reshape(x, shape)
        spread = Add(viewed, column)
        filled = ConstantOfShape(length)
        pads = Concat<axis = 0>(length, zeros)
        padded = Pad(column, pads)
        squeezed = Squeeze(padded)"""
    constants = {"one": [1], "rest": [-1], "zeros": [0] * 5, "column": normal(3, 1, 1)}
    model = build("float[n, 6] x, int64[1] length", body, **constants)
    check(model, [normal(2, 6), [4]], [normal(3, 6), [0]])


def test_computed_sizes_may_copy_or_be_inferred():
    body = """
        other = Shape(y)
        size = Sub(other, two)
        shape = Concat<axis = 0>(size, two)
        viewed = Reshape(x, shape)"""
    model = build("float[n, 2] x, float[m] y", body, two=[2])
    check(model, *([normal(3, 2), normal(m)] for m in (1, 2, 5)))


def test_sizes_of_one_that_a_call_chooses_broadcast():
    body = """
        mean = ReduceMean(x, axes)
        centred = Sub(x, mean)
        viewed = Reshape(v, shape)
        scaled = Mul(viewed, mean)
        target = Shape(x)
        expanded = Expand(row, target)
        widened = Expand(row, shape)
        sliced = Slice(x, axes, ends, axes)"""
    inputs = (
        "float[n, 3] x, int64[k] axes, float[3] v, int64[2] shape, float[r, 3] row, int64[k] ends"
    )
    x, v = normal(3, 3), normal(3)
    calls = [x, [0], v, [3, 1], normal(1, 3), [2]], [x, [1, 0], v, [1, 3], x, [9, -1]]
    check(build(inputs, body), *calls)


def test_pads_beyond_one_period():
    body = """
        wrapped = Pad<mode = "wrap">(x, far)
        cropped = Pad<mode = "reflect">(x, uneven)"""
    check(build("float[n, 5] x", body, 19, far=[4, 0, 7, 11], uneven=[0, -2, 0, 2]), [normal(3, 5)])


def test_sums_of_sizes_on_many_axes_compile():
    body = "\n".join(
        f"""a{i} = Slice(x{i}, zero, n, axis{i})
        b{i} = Slice(x{i}, n, end, axis{i})
        x{i + 1} = Concat<axis = {i}>(b{i}, a{i}, x{i})"""
        for i in range(5)
    )
    body += """
        turned = Transpose(x5)
        shape = Shape(x5)
        back = Reshape(turned, shape)
        y = Add(back, x5)"""
    axes = {f"axis{i}": [i] for i in range(5)}
    model = build("float[a, b, c, d, e] x0, int64[1] n", body, zero=[0], end=[3], **axes)
    check(model, [normal(2, 1, 3, 2, 4), [1]])


def test_open_ends():
    body = """
        backwards = Slice(x, minus_one, greatest, zero, minus_one)
        on_call = Slice(x, minus_one, greatest, zero, step)
        finite = Clip(x, "", high)
        mean = ReduceMean(x)"""
    constants = {"minus_one": [-1], "greatest": [2**63 - 1], "zero": [0], "high": f32(1)}
    model = build("float[n] x, int64[1] step", body, **constants)
    check(model, [f32([2, -np.inf, 0]), [-2]], [f32([]), [1]])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('y = Constant<value_string = "a">()', "strings are not supported"),
        ("y = DFT(x)", "must be of size 1 or 2"),
        ("y = BitCast<to = 7>(x)", "cannot read"),
        ("y = Tile(x, pair)", "the repeats must be 3 integers"),
        ("y = Squeeze(x, axes)", "rank would depend on the length of the axes"),
        ("y = Det(x)", "square"),
    ],
)
def test_refusals(body, message):
    with pytest.raises(tensmith.Error, match=message):
        tensmith.compile(build("float[2, 3, 4] x, int64[k] axes", body, 26, pair=[1, 2]))
