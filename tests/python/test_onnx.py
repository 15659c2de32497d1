"""ONNX operators against ONNX Runtime, a family to a model."""

import numpy as np
import pytest

import tensmith
from onnx_models import build, check, normal

f32 = np.float32
INT64_MAX = 2**63 - 1


def each(operators, arguments):
    return "\n".join(f"{name.lower()}_ = {name}({arguments})" for name in operators.split())


def test_float_functions():
    unary = """Abs Neg Ceil Floor Round Sign Reciprocal Sqrt Exp Log Sin Cos Tan Sinh Cosh Tanh Erf
        IsNaN IsInf Relu Sigmoid HardSigmoid HardSwish Softplus Softsign Mish Elu Selu Celu
        LeakyRelu ThresholdedRelu Gelu Identity Dropout"""
    body = f"""{each(unary, "x")}
        tanh_gelu = Gelu<approximate = "tanh">(x)
        steep = HardSigmoid<alpha = 0.7, beta = 0.1>(x)
        leaky = LeakyRelu<alpha = 0.3>(x)
        sloped = PRelu(x, slope)
        floored = Clip(x, low)
        capped = Clip(x, "", low)
        crossed = Clip(x, high, low)
        cubed = Pow(x, three)
        above = IsInf<detect_negative = 0>(special)
        missing = IsNaN(special)
        sign = Sign(special)"""
    constants = {"low": f32(-0.5), "high": f32(1), "three": f32(3), "slope": normal(7)}
    model = build("float[n, 7] x, float[4] special", body, 20, **constants)
    check(model, [3 * normal(3, 7), f32([np.inf, -np.inf, np.nan, -2])])


def test_broadcasting_arithmetic_and_logic():
    body = f"""{each("Add Sub Mul Div Equal LessOrEqual Greater GreaterOrEqual", "a, b")}
        {each("Max Min Sum Mean", "a, b, a")}
        rest = Mod<fmod = 1>(a, b)
        power = Pow(a, i)
        less = Less(a, b)
        nonzero = Cast<to = 9>(i)
        {each("And Or Xor", "less, nonzero")}
        opposite = Not(less)
        chosen = Where(less, a, b)
        quotient = Div(i, j)
        modulus = Mod(i, j)
        squares = Pow(i, two)
        {each("BitwiseAnd BitwiseOr BitwiseXor", "i, j")}
        whole = CastLike(a, i)
        half = Cast<to = 10>(a)
        rounded = Cast<to = 1>(half)"""
    model = build("float[n, 1] a, float[5] b, int64[5] i, int64[5] j", body, two=2)
    check(model, [2 * normal(3, 1), normal(5), [-7, 7, 0, 3, -2], [2, -2, 5, 3, -9]])


def test_shapes_follow_dynamic_sizes():
    body = """
        shape = Shape(x)
        tail = Shape<start = -2>(x)
        count = Size(x)
        length = Gather(shape, one)
        lengths = Unsqueeze(length, front)
        target = Concat<axis = 0>(front, lengths, heads)
        split_heads = Reshape(x, target)
        moved = Transpose<perm = [0, 2, 1, 3]>(split_heads)
        mirrored = Transpose(x)
        rows = Flatten<axis = -1>(x)
        row = Flatten<axis = 0>(x)
        positions = Range(zero, length, one)
        countdown = Range(length, zero, minus_two)
        real_length = Cast<to = 1>(length)
        fractions = Range(start, real_length, stride)
        filled = ConstantOfShape<value = int32[1] {7}>(tail)
        column = Unsqueeze(positions, back)
        stretched = Expand(column, shape)
        kept = Expand(x, ones)
        line = Squeeze(column, back)
        tiled = Tile(x, repeats)
        joined = Concat<axis = -2>(x, x)
        left, middle, right = Split<axis = 2, num_outputs = 3>(x)
        small, large = Split<axis = -1>(x, widths)
        upper = Trilu(x, one)
        lower = Trilu<upper = 0>(x)"""
    model = build(
        "float[batch, length, 8] x",
        body,
        zero=0,
        one=1,
        minus_two=-2,
        start=f32(0.5),
        stride=f32(0.75),
        front=[0],
        back=[-1],
        heads=[2, -1],
        ones=[1, 1, 1, 1],
        repeats=[2, 1, 3],
        widths=[3, 5],
    )
    check(model, [normal(2, 5, 8)], [normal(1, 1, 8)], [normal(3, 12, 8)])


def test_slices_clamp_their_bounds():
    cases = [(1, INT64_MAX, 1), (-3, -1, 1), (-99, 99, 2), (4, 2, 1), (-1, -INT64_MAX, -1)]
    cases += [(INT64_MAX, 0, -2), (5, -99, -3), (-99, -99, -1), (2, 4, -1), (0, 3, INT64_MAX)]
    constants = {"axis": [-2]}
    body = ""
    for i, (start, end, step) in enumerate(cases):
        constants |= {f"start{i}": [start], f"end{i}": [end], f"step{i}": [step]}
        body += f"y{i} = Slice(x, start{i}, end{i}, axis, step{i})\n"
    check(build("float[n, 2] x", body, **constants), *([normal(n, 2)] for n in (0, 1, 3, 8)))


def test_shape_operands_known_only_on_a_call():
    body = """
        reshaped = Reshape(x, shape)
        sliced = Slice(x, starts, ends)
        filled = ConstantOfShape(sizes)
        stretched = Expand(row, sizes)
        padded = Pad(x, pads, fill)
        counted = Range(start, limit, stride)
        found = NonZero(mask)"""
    inputs = """float[4, 6] x, int64[3] shape, int64[2] starts, int64[2] ends, int64[2] sizes,
        int64[4] pads, float fill, int64 stride, bool[n, 2] mask"""
    model = build(inputs, body, row=normal(1, 3), start=2, limit=9)
    first = [normal(4, 6), [0, -1, 2], [1, -4], [INT64_MAX, -1], [2, 1], [1, 0, 2, -3], f32(5), 3]
    second = [normal(4, 6), [2, 3, 4], [-INT64_MAX, 5], [2, 2], [0, 3], [0, 0, 0, 0], f32(0), -1]
    compiled = check(model, [*first, normal(5, 2) > 0], [*second, normal(3, 2) > 9])
    first[1] = [5, -1, 2]
    with pytest.raises(tensmith.Error, match="does not fit"):
        compiled(*map(np.asarray, first), normal(5, 2) > 0)


def test_axes_known_only_on_a_call():
    body = """
        mean = ReduceMean(x, axes)
        greatest = ReduceMax<keepdims = 0>(x, axes)
        running = CumSum<reverse = 1>(x, axis)
        wrapped = Unsqueeze(x, axes)
        again = Unsqueeze(x, axes)
        unwrapped = Squeeze(again, axes)
        sliced = Slice(x, starts, ends, axes, steps)
        leading = Slice(x, starts, ends, "", steps)
        padded = Pad(x, pads, "", axes)"""
    inputs = "float[3, n, 5] x, int64[2] axes, int32 axis, int64[2] steps"
    model = build(inputs, body, starts=[-1, 1], ends=[-INT64_MAX, 99], pads=[1, 0, 2, 3])
    x = normal(3, 4, 5)
    calls = [x, [2, 0], np.int32(1), [-2, 1]], [normal(3, 1, 5), [-1, 1], np.int32(-3), [3, -1]]
    compiled = check(model, *calls, [x, [0, 1], np.int32(2), [-1, 2]])
    for axes, axis, steps, message in [
        ([0, 3], 0, [1, 1], "axis is out of range for rank 3"),
        ([0, 1], -4, [1, 1], "axis is out of range for rank 3"),
        ([0, -3], 0, [1, 1], "axis is repeated"),
        ([0, 1], 0, [1, 0], "step of a slice must not be 0"),
    ]:
        with pytest.raises(tensmith.Error, match=message):
            compiled(x, np.int64(axes), np.asarray(axis, np.int32), np.int64(steps))


def test_pads_known_only_on_a_call():
    body = "\n".join(
        f'{mode} = Pad<mode = "{mode}">(x, pads)'
        for mode in ["constant", "reflect", "edge", "wrap"]
    )
    x = normal(2, 3, 4, 5)
    model = build("float[2, 3, 4, n] x, int64[8] pads", body, 19)
    compiled = check(model, [x, [1, 0, 2, 3, 0, 2, 1, 4]], [x, [0, -1, 1, 2, 1, 1, -1, -2]])
    with pytest.raises(tensmith.Error, match="axis 1: too few elements"):
        compiled(x, np.int64([0, -2, 0, 0, 0, -2, 0, 0]))


def test_padding_and_blocks():
    body = """
        zeros = Pad(x, pads, "", axes)
        filled = Pad(x, cropping, fill, axes)
        mirror = Pad<mode = "reflect">(x, pads, "", axes)
        edge = Pad<mode = "edge">(x, pads, "", axes)
        wrap = Pad<mode = "wrap">(x, pads, "", axes)
        deep = SpaceToDepth<blocksize = 2>(x)
        wide = DepthToSpace<blocksize = 2>(x)
        shuffled = DepthToSpace<blocksize = 2, mode = "CRD">(x)"""
    constants = {"pads": [2, 1, 0, 3], "cropping": [-1, 1, 2, -2], "axes": [-1, 1], "fill": f32(4)}
    check(build("float[n, 8, 4, 6] x", body, 19, **constants), [normal(2, 8, 4, 6)])


def test_gathers_and_scatters():
    body = """
        taken = Gather<axis = 1>(x, pairs)
        last = Gather<axis = -1>(x, minus_one)
        elements = GatherElements<axis = 2>(x, each)
        points = GatherND(x, pairs)
        batched = GatherND<batch_dims = 1>(x, pairs)
        written = ScatterND(x, pairs, rows)
        added = ScatterND<reduction = "add">(x, pairs, rows)
        placed = ScatterElements<axis = 2>(x, each, values)
        summed = ScatterElements<axis = 1, reduction = "add">(x, each, values)"""
    inputs = "float[3, 4, 5] x, int64[3, 2] pairs, int32[2, 1, 2] each"
    model = build(inputs, body, minus_one=-1, rows=normal(3, 5), values=normal(2, 1, 2))
    x, elements = normal(3, 4, 5), np.int32([[[3, -1]], [[0, 2]]])
    compiled = check(model, [x, [[2, -1], [-3, 0], [1, 3]], elements])
    with pytest.raises(tensmith.Error, match="out of range"):
        compiled(x, np.int64([[2, -1], [-5, 0], [1, 3]]), elements)


def test_reductions():
    reducers = """ReduceSum ReduceMean ReduceProd ReduceMax ReduceMin ReduceL1 ReduceL2
        ReduceSumSquare ReduceLogSum ReduceLogSumExp"""
    body = f"""{each(reducers, "x, axes")}
        everything = ReduceSum<keepdims = 0>(x)
        untouched = ReduceSum<noop_with_empty_axes = 1>(x)
        whole_mean = ReduceMean<keepdims = 0>(ties, last)
        first_greatest = ArgMax<axis = 1>(ties)
        last_least = ArgMin<axis = -1, keepdims = 0, select_last_index = 1>(ties)
        running = CumSum(x, one)
        remaining = CumSum<exclusive = 1, reverse = 1>(ties, one)
        soft = Softmax<axis = 1>(x)
        log_soft = LogSoftmax(x)"""
    model = build("float[2, n, 3] x, int32[2, 4] ties", body, axes=[-1, 1], last=[1], one=1)
    ties = np.int32([[1, 5, 5, 1], [-3, -3, -2, -3]])
    check(model, [np.abs(normal(2, 5, 3)), ties], [np.abs(normal(2, 1, 3)), ties])


def test_old_opsets_take_attributes():
    body = """
        flat = Softmax(x)
        mean = ReduceMean<axes = [1]>(x)
        squeezed = Squeeze<axes = [1]>(mean)
        bare = Squeeze(mean)
        total = ReduceSum<axes = [0, 2], keepdims = 0>(x)
        wrapped = Unsqueeze<axes = [0, 3]>(x)
        part = Slice<starts = [1], ends = [1000], axes = [2]>(x)
        left, right = Split<axis = 2, split = [1, 3]>(x)
        top, bottom = Split(x)
        clipped = Clip<min = -0.5>(x)
        padded = Pad<pads = [0, 1, 0, 0, 0, 2], value = 1.5>(x)"""
    check(build("float[2, 3, 4] x", body, 9), [normal(2, 3, 4)])


def test_normalization():
    body = """
        layer, mean, inverse = LayerNormalization<axis = 2, epsilon = 0.01>(x, plane, plane)
        unbiased = LayerNormalization(x, row)
        rms = RMSNormalization(x, row)
        batch = BatchNormalization(x, scale, bias, bias, scale)
        trained, centre, spread = BatchNormalization<training_mode = 1>(x, scale, bias, old, past)
        instance = InstanceNormalization(x, scale, bias)
        group = GroupNormalization<num_groups = 2>(x, scale, bias)"""
    weights = {"plane": normal(3, 5), "row": normal(5), "bias": normal(4)}
    weights |= {"old": normal(4) + 1, "past": np.abs(normal(4))}
    model = build("float[n, 4, 3, 5] x", body, 23, scale=f32([1, 2, 0.5, 3]), **weights)
    check(model, [normal(2, 4, 3, 5)])


def test_products_and_attention():
    body = """
        projected = MatMul(x, w)
        dotted = MatMul(x, v)
        affine = Gemm<transB = 1>(w, w, v)
        scaled = Gemm<transA = 1, alpha = 0.5, beta = -2.0>(w, w, v)
        scores = Einsum<equation = "bik,bjk->bij">(x, x)
        causal = Attention<q_num_heads = 2, kv_num_heads = 2, is_causal = 1>(x, x, x)
        masked = Attention<q_num_heads = 4, kv_num_heads = 2, scale = 0.3>(x, kv, kv, mask)"""
    inputs = "float[2, n, 8] x, float[2, 3, 4] kv, float[n, 3] mask"
    model = build(inputs, body, 23, w=normal(8, 8), v=normal(8))
    check(model, [normal(2, 5, 8), normal(2, 3, 4), normal(5, 3)])


def test_convolution_and_pooling():
    body = """
        plain = Conv<pads = [1, 0, 2, 1], dilations = [1, 2]>(x, w, bias)
        upper = Conv<auto_pad = "SAME_UPPER", strides = [2, 3]>(x, w)
        grouped = Conv<auto_pad = "SAME_LOWER", group = 2>(x, halves)
        spread = ConvTranspose<strides = [2, 2], pads = [1, 0, 1, 1], output_padding = [1, 0]>(x, w)
        doubled = ConvTranspose<strides = [2, 2], auto_pad = "SAME_UPPER">(x, w, bias)
        peaks = MaxPool<kernel_shape = [3, 2], strides = [2, 2], ceil_mode = 1>(x)
        same = MaxPool<kernel_shape = [2, 2], auto_pad = "SAME_LOWER">(x)
        inner = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 0, 2], strides = [2, 1]>(x)
        outer = AveragePool<kernel_shape = [2, 2], pads = [1, 1, 1, 1], count_include_pad = 1>(x)
        average = GlobalAveragePool(x)
        peak = GlobalMaxPool(x)"""
    weights = {"w": normal(4, 4, 3, 2), "halves": normal(6, 2, 2, 3), "bias": normal(4)}
    model = build("float[n, 4, h, w] x", body, **weights)
    check(model, [normal(2, 4, 8, 7)], [normal(1, 4, 5, 6)])


def test_resize():
    transform = "coordinate_transformation_mode"
    body = f"""
        doubled = Resize<{transform} = "asymmetric", nearest_mode = "floor">(x, "", twice)
        uneven = Resize(x, "", odd)
        smooth = Resize<mode = "linear">(x, "", odd)
        corners = Resize<mode = "linear", {transform} = "align_corners">(x, "", "", sizes)
        line = Resize<mode = "linear", {transform} = "pytorch_half_pixel">(x, "", "", thin)"""
    scales = {"twice": f32([1, 1, 2, 2]), "odd": f32([1, 1, 0.7, 1.5])}
    model = build("float[1, 2, h, 5] x", body, sizes=[1, 2, 7, 3], thin=[1, 2, 1, 8], **scales)
    check(model, [normal(1, 2, 10, 5)], [normal(1, 2, 3, 5)])


def test_branches_and_loops():
    body = """
        chosen = If(flag) <
            then_branch = yes () => (float[n] r) { r = Neg(x) },
            else_branch = no () => (float[n] r) { r = Mul(x, x) }>
        grown = Loop("", flag, x) <body = step (int64 i, bool more, float[n] v)
            => (bool again, float[n] next) {
            next = Add(v, v)
            largest = ReduceMax<keepdims = 0>(next)
            again = Less(largest, hundred)
        }>
        last, trail = Loop(trips, flag, x) <body = step (int64 i, bool more, float[n] v)
            => (bool again, float[n] next, float[n] seen) {
            again = Identity(more)
            count = Cast<to = 1>(i)
            next = Add(v, count)
            seen = Mul(next, x)
        }>"""
    model = build("float[n] x, bool flag, int64 trips", body, hundred=f32(100))
    compiled = check(model, [f32([1, -2, 3]), True, 4], [f32([70]), True, 1])
    chosen, grown, last, trail = compiled(f32([1, -2]), np.asarray(False), np.asarray(4))
    assert [chosen.tolist(), grown.tolist(), last.tolist()] == [[1, 4], [1, -2], [1, -2]]
    assert trail.shape == (0, 2)


def test_sizes_with_different_names_are_checked_on_a_call():
    compiled = check(build("float[n] a, float[m] b", "y = Add(a, b)"), [normal(3), normal(3)])
    with pytest.raises(tensmith.Error, match="broadcast"):
        compiled(normal(3), normal(4))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Add(x)", "input 1 is required"),
        ("y = Relu(x, x)", "input 1 of onnx.Relu is not supported"),
        ("y = Relu<slope = 2>(x)", "attribute 'slope' of onnx.Relu is not supported"),
        ("y = Concat(x, x)", "attribute 'axis' is required"),
        ("y = Concat<axis = 1.0>(x, x)", "'axis' must be an integer"),
        ("y = Softmax<axis = 3>(x)", "axis 3"),
        ("y = Add(x, two)", "must have the same element type"),
        ("y = Cast<to = 8>(x)", "STRING is not supported"),
        ("y = ReduceSum(x, x)", "the axes must be a list of integers"),
        ("y, more = Relu(x)", "output 1 of onnx.Relu"),
        ("y = MaxPool<kernel_shape = [2], strides = [0]>(x)", "0 in strides is out of range"),
        ('y = Gelu<approximate = "fast">(x)', "approximate='fast' is not supported"),
        ("y = Dropout(x, x, yes)", "the ratio"),
        ("y = MatMul(x, x)", r"(?s)cannot multiply.*in node 'y'"),
    ],
)
def test_refusals_name_their_cause(body, message):
    with pytest.raises(tensmith.Error, match=message):
        tensmith.compile(build("float[2, 3, 4] x, int64 axis", body, 20, two=2, yes=True))
