"""Resizing, grid sampling and torchvision's operators, against eager PyTorch."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim
from torchvision import ops

import tensmith
from families import Families, integers
from torch_models import assert_close, assert_matches, compile_program, randn

aten = torch.ops.aten
family = Families()
FILTERS = ("bilinear", "bicubic", "lanczos")
PADDINGS = ("zeros", "border", "reflection")


@family(randn(2, 3, 13, 17), gradients=True)
def resizing(x):
    yield [F.interpolate(x, (5, 29), mode=mode, antialias=True) for mode in FILTERS]
    yield (
        aten._upsample_bilinear2d_aa(x, [6, 1], True),
        aten._upsample_bicubic2d_aa(x, [4, 7], False, 0.3),
    )
    yield (
        aten.upsample_bicubic2d(x, [7, 20], False, None, 1.2),
        aten.upsample_linear1d(x[0], [5], True),
    )
    yield (
        aten.upsample_trilinear3d(x[None], [4, 5, 6], False),
        aten.upsample_bilinear2d(x, [1, 30], True),
    )
    yield aten.upsample_nearest2d(x, [9, 20], 0.7, 1.2), aten._upsample_nearest_exact1d(x[0], [7])


@family(randn(1, 2, 6, 13))
def area_resizing_rounds_as_opencv_does(x):
    yield F.interpolate(x, (33, 17), mode="inter-area")
    yield [F.interpolate(x, scale_factor=s, mode="inter-area") for s in (1.05, (1.05, 0.5))]


@family(randn(1, 2, 13, 17), also=(randn(1, 2, 6, 40),))
@family(integers(0, 256, 2, 3, 31, 22, dtype=torch.uint8), name="_bytes")
def resizing_by_every_filter(x):
    yield [F.interpolate(x, (6, 27), mode=mode, antialias=True) for mode in FILTERS]
    yield (
        F.interpolate(x, (45, 9), mode="bilinear"),
        F.interpolate(x, 9, mode="bicubic", align_corners=True),
    )
    yield F.interpolate(x, (5, 7), mode="inter-area"), F.interpolate(x, (9, 35), mode="inter-area")


@family(
    randn(2, 3, 5, 6),
    randn(2, 4, 7, 2),
    also=(randn(3, 2, 9, 4), randn(3, 2, 11, 2)),
    gradients=True,
    name="_dynamic",
    slow=True,
)
@family(randn(2, 3, 5, 6), randn(2, 4, 7, 2), gradients=True)
def grid_sampling(x, grid):
    yield [F.grid_sample(x, grid, "bilinear", padding, padding == "border") for padding in PADDINGS]
    yield F.grid_sample(x, grid, "nearest", "reflection", True)
    yield F.grid_sample(x, grid, "bicubic", "zeros", False)


@family(randn(2, 3, 4, 5, 6), randn(2, 3, 4), gradients=True)
def volume_sampling(x, theta):
    grid = F.affine_grid(theta, (2, 3, 3, 4, 2), False)
    yield F.affine_grid(theta[:, :2, :3], (2, 1, 3, 5), True)
    yield F.grid_sample(x, grid, align_corners=False)
    yield F.grid_sample(x, grid, "bicubic", "reflection", True)


@family(randn(1, 2, 3, 4), torch.tensor([math.nan, math.inf, -math.inf, 1e30]))
def sampling_at_no_finite_point(x, points):
    grid = F.pad(points.view(1, 1, -1, 1), (0, 1), value=0.25)
    yield [F.grid_sample(x, grid, "bilinear", padding, False) for padding in PADDINGS[:2]]
    grid = F.pad(grid, (0, 1))[None]
    yield [F.grid_sample(x[None], grid, "bilinear", padding, False) for padding in PADDINGS[:2]]


def boxes(count, size):
    corners = randn(count, 2).abs() * size / 2 - 3
    return torch.cat([corners, corners + randn(count, 2, seed=1).abs() * size / 2], 1)


def regions(images, count):
    return torch.cat([integers(0, images, count, 1), boxes(count, 30)], 1)


@family(
    randn(2, 5, 12, 15), regions(2, 9), also=(randn(3, 5, 9, 20), regions(3, 4)), gradients=True
)
def region_pooling(x, regions):
    regions = regions.detach()
    yield ops.roi_align(x, regions, (3, 2), 0.5, 2), ops.roi_align(x, regions, 2, 0.5, aligned=True)
    yield ops.roi_pool(x, regions, (2, 3), 0.5)


@family(randn(2, 4, 7, 8), randn(2, 24, 4, 6) * 2, randn(6, 2, 3, 2), randn(6), gradients=True)
def deformable_convolution(x, offsets, weight, bias):
    mask = offsets[:, :12].sigmoid()
    yield ops.deform_conv2d(x, offsets, weight, bias, (2, 1), (1, 0), (1, 2), mask)


@pytest.mark.parametrize("case", family, ids=str)
def test_family_matches_eager(case):
    case.check()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_nms(dtype):
    def program(boxes, scores):
        return ops.nms(boxes, scores, 0.5), ops.nms(boxes, scores, 0.2)

    def inputs(count):
        """Whole numbers give overlaps at the threshold, and equal scores."""
        return boxes(count, 12).round().to(dtype), (randn(count) * 9).round().to(dtype)

    count = Dim("count")
    model = compile_program(program, *inputs(9), dynamic=[{0: count}, {0: count}])
    for count in (0, 1, 700):
        assert_matches(model, program, *inputs(count))


def test_a_region_of_no_image_fails_the_call():
    x = randn(2, 3, 8, 8)
    model = compile_program(lambda x, regions: ops.roi_align(x, regions, 2), x, regions(2, 3))
    assert_close(model(x, regions(1, 3))[0], ops.roi_align(x, regions(1, 3), 2), "regions")
    with pytest.raises(tensmith.Error, match="out of range"):
        model(x, regions(2, 3) + 2)
