"""Resizing, pooling, sampling and detection in ONNX models, with dynamic sizes and old opsets."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import tensmith
from onnx_models import build, check, normal

IMAGE = "float[n, 3, h, w] x"
PLACEMENT = "coordinate_transformation_mode"


def floats(*values):
    return np.array(values, dtype=np.float32)


def integers(*values):
    return np.array(values, dtype=np.int64)


def check_with_reference(model, *arrays):
    """Against ONNX's own implementation, where ONNX Runtime lacks a case or departs from it."""
    feeds = {spec.name: array for spec, array in zip(model.graph.input, arrays, strict=True)}
    expected = ReferenceEvaluator(model).run(None, feeds)
    for got, want in zip(tensmith.compile(model)(*arrays), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)


def test_resize_filters():
    body = f"""
        cubic = Resize<mode = "cubic">(x, "", odd)
        inner = Resize<mode = "cubic", exclude_outside = 1, cubic_coeff_a = -0.5>(x, "", odd)
        smooth = Resize<mode = "linear", antialias = 1>(x, "", odd)
        sharp = Resize<mode = "cubic", antialias = 1, exclude_outside = 1>(x, "", "", sizes)
        centred = Resize<mode = "linear", {PLACEMENT} = "half_pixel_symmetric">(x, "", odd)
        fitted = Resize<mode = "linear", axes = [3, 2], keep_aspect_ratio_policy = "not_larger">(
            x, "", "", box)
        covering = Resize<axes = [2, 3], keep_aspect_ratio_policy = "not_smaller">(x, "", "", box)
        tripled = Resize<nearest_mode = "round_prefer_ceil">(x, "", whole)"""
    constants = {"odd": floats(1, 1, 0.37, 1.7), "whole": floats(1, 1, 3, 2)}
    model = build(
        "float[2, 3, h, w] x", body, 19, sizes=integers(2, 3, 4, 6), box=integers(9, 7), **constants
    )
    check(model, [normal(2, 3, 11, 5)], [normal(2, 3, 23, 31)])


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_by_what_a_call_gives(mode):
    body = f"""
        scaled = Resize<mode = "{mode}">(x, "", scales)
        sized = Resize<mode = "{mode}", {PLACEMENT} = "align_corners">(x, "", "", sizes)
        cropped = Resize<mode = "{mode}", {PLACEMENT} = "tf_crop_and_resize",
                         extrapolation_value = 7.0>(x, roi, "", sizes)"""
    model = build(f"{IMAGE}, float[4] scales, int64[4] sizes, float[8] roi", body)
    roi = floats(0, 0, -0.21, 0.13, 1, 1, 0.83, 1.17)
    compiled = check(
        model,
        [normal(2, 3, 5, 8), floats(1, 1, 2.3, 0.6), integers(2, 3, 8, 6), roi],
        [normal(1, 3, 9, 4), floats(1, 1, 1, 2), integers(1, 3, 1, 11), roi],
    )
    with pytest.raises(tensmith.Error, match="a scale must be positive"):
        compiled(normal(1, 3, 4, 4), floats(1, 1, 0, 2), integers(1, 3, 2, 2), roi)


def test_resize_keeps_constant_channels_apart_from_computed_sizes():
    body = """
        ones = Constant<value_floats = [1.0, 1.0]>()
        scales = Concat<axis = 0>(ones, factors)
        y = Resize<mode = "linear">(x, "", scales)"""
    model = build(f"{IMAGE}, float[2] factors", body)
    compiled = check(model, [normal(2, 3, 5, 8), floats(1.5, 0.7)])
    assert compiled.outputs[0].shape[:2] == ("n", 3)


def test_ties_between_two_pixels():
    body = """
        down = Resize(line, "", "", size)
        up = Resize<nearest_mode = "round_prefer_ceil">(line, "", "", size)
        mirrored = GridSample<mode = "nearest", padding_mode = "reflection">(x, grid)"""
    model = build(
        "float[14] line, int64[1] size, float[1, 6, 7, 2] grid", body, 20, x=normal(1, 2, 4, 4)
    )
    grid = (normal(1, 6, 7, 2) * 4).round() / 2
    check(model, [normal(14), integers(1), grid], [normal(14), integers(19), grid])


def test_resize_of_integers():
    body = """
        near = Resize(x, "", scales)
        smooth = Resize<mode = "linear">(x, "", scales)"""
    pixels = np.random.default_rng(0).integers(0, 256, (1, 2, 5, 6), dtype=np.uint8)
    check(build("uint8[1, 2, h, w] x", body, scales=floats(1, 1, 2, 4)), [pixels])


@pytest.mark.parametrize(
    ("opset", "call", "scales"),
    [
        (7, "Upsample<scales = [1.0, 1.0, 2.0, 1.6], mode = MODE>(x)", {}),
        (9, "Upsample<mode = MODE>(x, s)", {"s": floats(1, 1, 2.5, 3)}),
        (10, "Resize<mode = MODE>(x, s)", {"s": floats(1, 1, 0.6, 1.7)}),
    ],
)
def test_old_resizing(opset, call, scales):
    body = "\n".join(f"{m} = " + call.replace("MODE", f'"{m}"') for m in ("nearest", "linear"))
    check(build(IMAGE, body, opset, **scales), [normal(2, 3, 7, 9)])


def test_first_upsample_and_a_placement_of_opset_11():
    x = normal(1, 3, 4, 5)
    model = build(IMAGE, "y = Upsample<height_scale = 2.0, width_scale = 3.0>(x)", 6)
    np.testing.assert_array_equal(tensmith.compile(model)(x)[0], x.repeat(2, 2).repeat(3, 3))
    body = f'y = Resize<{PLACEMENT} = "tf_half_pixel_for_nn", nearest_mode = "ceil">(x, none, s)'
    check(build(IMAGE, body, 11, none=floats(), s=floats(1, 1, 1.7, 0.6)), [x])


def test_pooling():
    window = "kernel_shape = [3, 2], strides = [2, 3]"
    body = f"""
        a, rows = MaxPool<{window}, pads = [1, 0, 1, 1], ceil_mode = 1>(x)
        b, columns = MaxPool<{window}, dilations = [1, 2], storage_order = 1>(x)
        valid = MaxPool<{window}, auto_pad = "VALID", ceil_mode = 1>(x)
        same = AveragePool<kernel_shape = [3, 3], strides = [2, 2], auto_pad = "SAME_LOWER",
                           ceil_mode = 1>(x)
        cubes = LpPool<{window}, p = 3, pads = [1, 1, 0, 1], dilations = [2, 1], ceil_mode = 1>(x)
        norms = GlobalLpPool(x)
        local = LRN<size = 3, alpha = 0.5, beta = 0.6, bias = 1.5>(x)"""
    check(build(IMAGE, body, 19), [normal(2, 3, 8, 10)], [normal(1, 3, 11, 6)])


def test_unpooling_restores_the_places_of_the_maxima():
    window = "kernel_shape = [2, 2], strides = [2, 2]"
    body = f"""
        peaks, places = MaxPool<{window}>(x)
        shape = Shape(x)
        y = MaxUnpool<{window}>(peaks, places, shape)"""
    check(build(IMAGE, body), [normal(2, 3, 7, 9)], [normal(1, 3, 4, 6)])


def test_col2im():
    body = "y = Col2Im<strides = [2, 1], pads = [1, 0, 2, 1], dilations = [1, 2]>(x, image, block)"
    model = build("float[n, c, l] x, int64[2] image, int64[2] block", body)
    compiled = check(
        model,
        [normal(2, 12, 20), integers(6, 6), integers(3, 2)],
        [normal(1, 2, 6), integers(2, 3), integers(1, 2)],
    )
    with pytest.raises(tensmith.Error, match="expected columns of shape"):
        compiled(normal(2, 12, 21), integers(6, 6), integers(3, 2))


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sampling(padding):
    body = "grid = AffineGrid(theta, size)" + "".join(
        f"""
        {mode} = GridSample<mode = "{mode}", padding_mode = "{padding}", align_corners = {align}>(
            x, grid)"""
        for mode, align in [("linear", 1), ("nearest", 0), ("cubic", 0)]
    )
    model = build(f"{IMAGE}, float[n, 2, 3] theta, int64[4] size", body, 20)
    check(model, [normal(2, 3, 5, 7), normal(2, 2, 3), integers(2, 3, 9, 8)])


def test_grid_sampling_of_lines_and_volumes():
    body = """
        a = GridSample(line, points)
        b = GridSample<mode = "cubic">(volume, grid)"""
    inputs = "float[1, 2, 5] line, float[1, 6, 1] points, float[1, 1, 3, 4, 3] volume, "
    model = build(inputs + "float[1, 2, 2, 2, 3] grid", body, 20)
    arrays = normal(1, 2, 5), normal(1, 6, 1), normal(1, 1, 3, 4, 3), normal(1, 2, 2, 2, 3) / 2
    check_with_reference(model, *arrays)


def test_convolutions():
    body = """
        moved = DeformConv<group = 3, strides = [2, 1], pads = [1, 0, 0, 2]>(x, w, offsets, b, mask)
        shaped = ConvTranspose<strides = [2, 2], output_shape = [10, 11]>(x, w)"""
    inputs = "float[2, 3, 5, 5] x, float[2, 12, 2, 6] offsets, float[2, 6, 2, 6] mask"
    model = build(inputs, body, 19, w=normal(3, 1, 3, 2), b=normal(3))
    check(model, [normal(2, 3, 5, 5), normal(2, 12, 2, 6), normal(2, 6, 2, 6)])


def test_fused_convolutions():
    body = "\n".join(
        f'{name} = com.microsoft.FusedConv<activation = "{name}", pads = [1, 1, 1, 1]{params}>'
        f"(x, k, b{addend})"
        for name, params, addend in [
            ("Relu", "", ", x"),
            ("Tanh", "", ""),
            ("Sigmoid", "", ""),
            ("LeakyRelu", ", activation_params = [0.2]", ", x"),
            ("Clip", ", activation_params = [-1.0, 2.0]", ""),
            ("HardSigmoid", ", activation_params = [0.3, 0.4]", ""),
        ]
    )
    model = build(IMAGE, body, k=normal(3, 3, 3, 3), b=normal(3))
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    check(model, [normal(2, 3, 6, 5)])


def test_winograd_and_resizing_with_a_dynamic_height_and_width(tmp_path):
    body = """
        fine = Conv<pads = [1, 1, 1, 1]>(x, k)
        coarse = Conv<strides = [2, 2]>(fine, k)
        shape = Shape(fine)
        enlarged = Resize<mode = "linear">(coarse, "", "", shape)
        y = Add(fine, enlarged)"""
    model = build("float[1, 64, h, w] x", body, k=normal(64, 64, 3, 3) / 100)
    check(model, [normal(1, 64, 3, 4)], [normal(1, 64, 21, 34)])
    tensmith.compile(
        build("float[1, 64, h, w] x", "y = Conv(x, k)", k=normal(64, 64, 3, 3)), dump=tmp_path
    )
    assert "tile_transform" in next(tmp_path.glob("*winograd.ir")).read_text()


def boxes_in(side, *shape):
    """Low corners, then high ones, some of which lie outside the image."""
    corners = np.random.default_rng(shape).uniform(-2, side + 2, (*shape, 2, 2))
    return np.sort(corners, -2).reshape(*shape, 4).astype(np.float32)


@pytest.mark.parametrize("opset", [10, 16])
def test_regions(opset):
    bins = "output_height = 3, output_width = 2, spatial_scale = 0.5"
    body = f"""
        fixed = RoiAlign<{bins}, sampling_ratio = 2>(x, boxes, images)
        adaptive = RoiAlign<{bins}>(x, boxes, images)
        peaks = RoiAlign<{bins}, mode = "max">(x, boxes, images)
        pooled = MaxRoiPool<pooled_shape = [2, 3], spatial_scale = 0.5>(x, regions)"""
    model = build(f"{IMAGE}, float[k, 4] boxes, int64[k] images, float[r, 5] regions", body, opset)
    boxes, images = boxes_in(20, 7), np.arange(7) % 2
    regions = np.column_stack([images, boxes]).astype(np.float32)
    x = normal(2, 3, 10, 9)
    compiled = check(model, [x, boxes, images, regions], [x, boxes[:0], images[:0], regions])
    with pytest.raises(tensmith.Error, match="index"):
        compiled(x, boxes, images + 1, regions)


def test_scatter_of_pooled_regions():
    """Rows this long are written one after another; of two for one place the last stays."""
    body = """
        turned = Transpose<perm = [0, 2, 1]>(rows)
        shape = Shape(turned)
        indices = Expand(places, shape)
        y = ScatterElements(x, indices, turned)"""
    model = build("float[4, 170, 49] x, int64[k, 1, 1] places, float[k, 49, 170] rows", body)
    check(model, [normal(4, 170, 49), integers(3, 0, 3).reshape(3, 1, 1), normal(3, 49, 170)])


def test_non_max_suppression():
    body = """
        corners = NonMaxSuppression(boxes, scores, limit, overlap, least)
        centres = NonMaxSuppression<center_point_box = 1>(boxes, scores, limit, overlap)
        none = NonMaxSuppression(boxes, scores)"""
    inputs = (
        "float[n, k, 4] boxes, float[n, c, k] scores, int64[1] limit, float overlap, float least"
    )
    boxes, scores = boxes_in(20, 2, 300), normal(2, 3, 300).round(1)
    boxes[:, ::3] = boxes[:, ::3, [2, 1, 0, 3]]
    settings = [(2**63 - 1, 0.4, 0.5), (5, 0.1, -9), (9, 0.5, 9)]
    calls = [[boxes, scores, integers(n), np.float32(a), np.float32(b)] for n, a, b in settings]
    compiled = check(build(inputs, body), *calls, [boxes[:, :0], scores[..., :0], *calls[0][2:]])
    with pytest.raises(tensmith.Error, match=r"iou_threshold must be in \[0, 1\]"):
        compiled(boxes, scores, integers(1), floats(2).reshape(()), floats(0).reshape(()))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Resize(x)", "exactly one of scales and sizes"),
        ('y = Resize(x, "", pair)', r"expected scales of shape \[4\]"),
        (f'y = Resize<axes = [2, 3], {PLACEMENT} = "tf_crop_and_resize">(x, "", pair)', "roi"),
        ("y = LpPool<kernel_shape = [2, 2], p = 0>(x)", "p must be positive"),
        ("y = LRN<size = 0>(x)", "the size 0 is out of range"),
        ("y = GridSample(x, pair)", "equally many axes"),
        ("y = NonMaxSuppression(x, x)", r"expected scores \[images, classes, boxes\]"),
    ],
)
def test_refusals(body, message):
    with pytest.raises(tensmith.Error, match=message):
        tensmith.compile(build(IMAGE, body, 20, pair=floats(2, 2)))
