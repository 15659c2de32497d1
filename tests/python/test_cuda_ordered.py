"""Running folds, scatters and routines on the stand-in GPU. The sizes reach every schedule."""

import math

import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch.export import Dim
from torch.utils._pytree import tree_leaves

import stand_in
import tensmith
from families import SPECIAL, integers
from torch_models import assert_close, assert_relative_error, clones, export, randn

pytestmark = pytest.mark.usefixtures("gpu")
slow = pytest.mark.slow


def exactly(got, want, label):
    torch.testing.assert_close(
        got, want, rtol=0, atol=0, equal_nan=True, msg=lambda message: f"{label}: {message}"
    )


def same_bits(got, want, label):
    exactly(got, want, label)
    if got.is_floating_point():
        exactly(got.signbit() & ~got.isnan(), want.signbit() & ~want.isnan(), f"signs of {label}")


def specials(*shape):
    return SPECIAL[integers(0, len(SPECIAL), *shape)]


def export_for(function, *calls):
    """The axes in which the calls differ are dynamic. `function` yields its results."""
    dynamic = [
        {axis: Dim.DYNAMIC for axis in range(xs[0].ndim) if len({x.shape[axis] for x in xs}) > 1}
        for xs in zip(*calls, strict=True)
    ]
    return export(lambda *x: tree_leaves(list(function(*x))), *calls[0], dynamic=dynamic)


def check(function, *calls, compare=exactly, like_cpu=False, reference=None):
    """Compares with eager PyTorch and, with `like_cpu`, bit for bit with the CPU target."""
    program = export_for(function, *calls)
    model = tensmith.compile(program, target="cuda:sm_80")
    on_cpu = like_cpu and tensmith.compile(program)
    for number, inputs in enumerate(calls):
        with stand_in.settings(seed=number):
            got = model(*clones(inputs))
        wanted = tree_leaves(list((reference or function)(*clones(inputs))))
        for index, pair in enumerate(zip(got, wanted, strict=True)):
            compare(*pair, f"result {index} of call {number}")
        for index, want in enumerate(on_cpu(*clones(inputs)) if on_cpu else ()):
            same_bits(got[index], want, f"result {index} of call {number} on the CPU")
    return model


def cost_of(model, *inputs):
    """Of a call other than the first."""
    model(*inputs)
    with stand_in.settings(counts=1), stand_in.counting() as cost:
        model(*inputs)
    return cost


# Running folds


def test_sums_along_rows_of_every_length():
    def sums(*xs):
        for x in xs:
            yield x.cumsum(-1)

    shapes = [(300, 3), (9, 20), (11, 301), (3, 2500), (2, 4099), (9000,)]
    check(sums, [integers(-99, 99, *shape).float() for shape in shapes])


def test_folds_down_columns_and_through_views():
    def folds(x, n):
        yield x.cumsum(0), x[:9].cumsum(0), n.cumsum(0), n.t().flatten().cumsum(0)

    check(folds, (randn(150, 18), integers(-(2**62), 2**62, 200, 3)), compare=assert_close)


def test_running_sums_of_dynamic_sizes():
    def sums(x):
        yield x.cumsum(1), x.cumsum(0)

    shapes = [(3, 40), (0, 5), (5, 0), (1, 1), (2, 513), (1, 4200), (140, 3)]
    check(sums, *[(integers(-99, 99, *shape),) for shape in shapes])


def test_running_folds_of_special_values():
    def folds(x, ramp):
        yield x.cumsum(1), x.cummax(1), ramp.cumprod(0)

    check(folds, (specials(40, 7), torch.arange(700.0)))


@slow
@pytest.mark.parametrize(
    "dtype", [torch.float16, torch.bfloat16, torch.float64, torch.int8, torch.uint8, torch.int32]
)
def test_running_folds_of_each_type(dtype):
    def folds(*xs):
        for x in xs:
            yield x.cumsum(-1, dtype=dtype), x.cumsum(0, dtype=dtype), x.cummin(-1)
            yield (x | 1 if not dtype.is_floating_point else x.sign()).cumprod(-1, dtype=dtype)

    shapes = [(20, 12), (200, 33), (2, 9004)]
    check(folds, [integers(0, 3, *shape, dtype=dtype) for shape in shapes], compare=assert_close)


@slow
def test_long_running_folds_are_accurate_and_repeat():
    def folds(x, columns):
        yield x.cumsum(0), (1 + x / 1000).cumprod(0), columns.cumsum(0), (x > 0).nonzero()

    inputs = randn(300_001), randn(9000, 16)
    model = check(folds, inputs, (randn(20), randn(4, 40)), compare=assert_close)
    first = model(*inputs)
    with stand_in.settings(seed=7):
        for got, want in zip(model(*inputs), first, strict=True):
            same_bits(got, want, "another order of blocks")


# Scatters


def test_float_sums_keep_their_order():
    def sums(rows, index, places):
        table = torch.zeros(9, 8)
        yield table.index_add(0, index, rows), table.index_add(0, index[:5], rows[:5])
        yield table.scatter_add(0, places, rows)

    inputs = randn(70, 8).exp() ** 9, integers(0, 7, 70), integers(0, 9, 70, 8)
    check(sums, inputs, like_cpu=True)


def test_scatters_of_dynamic_sizes():
    def scatters(table, index, rows):
        yield table.index_add(0, index, rows), table.index_copy(0, index, rows)

    sizes = [(6, 40, 3), (6, 0, 3), (0, 0, 3), (4, 30, 0), (1, 17, 1), (5, 16, 2), (90, 2400, 1)]
    calls = [(randn(n, w), integers(0, max(n, 1), k), randn(k, w, seed=1)) for n, k, w in sizes]
    check(scatters, *calls)


def test_scatters_whose_order_does_not_matter():
    def scatters(x, n, index):
        for how in "sum", "prod", "amax", "amin":
            yield n[:, :5].scatter_reduce(1, index, n, how)
        yield x[:, :5].scatter_reduce(1, index, x, "amax"), x[:, :9].scatter(1, index, 2.5)

    check(scatters, (specials(20, 18), integers(-(2**40), 2**40, 20, 18), integers(0, 5, 20, 18)))


def test_the_last_update_wins():
    def scatters(x, index):
        yield x[:, :11].scatter(1, index, x)
        yield x[:, :16].t().index_copy(0, index[0], x.t())

    check(scatters, (randn(4, 300), integers(0, 10, 4, 300)))


def test_updates_that_cannot_meet_take_one_launch():
    def scatters(x, y):
        yield x.slice_scatter(y, 1, 3, 203, 2)

    inputs = randn(3, 210), randn(3, 100)
    assert cost_of(check(scatters, inputs), *inputs).kernels_run <= 2  # after the copy of x


def computed_scatters(x, start):
    """Some of these updates provably never meet, and some just do."""
    rows, columns = x.shape
    i, j, room = torch.arange(rows)[:, None], torch.arange(5), x.new_zeros(6 * rows + 20)
    for index in start + i + 0 * j, 5 * i + j + start, 5 * i + 4 - j, 4 * i + j, 2 * i - j + 4:
        yield room.index_add(0, index.flatten(), x.flatten())
    grid = torch.arange(5 * rows).view(rows, 5)
    for index in grid.flip(0), j.expand(rows, 5), grid[:, :1].expand(rows, columns):
        yield room.index_add(0, index.flatten(), x.flatten())
        yield x.new_zeros(2, 5 * rows).scatter_add(1, index.reshape(1, -1), x.reshape(1, -1))
    yield room.index_add(0, i.expand(rows, 5).flatten()[1:], x.flatten()[1:])
    yield room.index_copy(0, i.expand(rows, 5).flatten()[1:], x.flatten()[1:])
    yield x.new_zeros(rows + 9, 5).index_copy(0, start + i[:, 0], x)


@slow
@pytest.mark.parametrize("counts", [[30], [30, 2, 500]], ids=str)
def test_scatters_to_computed_places(counts):
    check(computed_scatters, *[(randn(n, 5).exp() ** 9, torch.tensor(3)) for n in counts])


def test_a_scatter_costs_no_more_than_its_updates():
    class Cache(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("keys", torch.zeros(2, 4096, 8))

        def forward(self, places, keys):
            return self.keys.index_copy_(1, places, keys)[:, 10:60].clone()

    calls = [(integers(0, 70, n), randn(2, n, 8)) for n in (3, 40, 1, 0)]
    length = Dim("length")
    program = export(Cache(), *calls[0], dynamic=({0: length}, {1: length}))
    model, eager = tensmith.compile(program, target="cuda:sm_80"), Cache()
    for inputs in calls:
        exactly(model(*inputs)[0], eager(*inputs), "the cache")
    # An update is read and written, and so is what it overwrites, which a failure would put back.
    *some, none = (cost_of(model, *inputs).global_bytes for inputs in calls)
    assert none < eager.keys.nbytes / 32
    for cost, (_, keys) in zip(some, calls, strict=False):
        assert none < cost < none + 5 * keys.nbytes


@pytest.mark.parametrize(
    "scatter",
    [
        pytest.param(lambda x, i, y: x.index_add(0, i, y), id="sorted"),
        pytest.param(lambda x, i, y: x.index_copy(0, i, y), id="winners", marks=slow),
        pytest.param(lambda x, i, y: x.long().index_add(0, i, y.long()), id="atomic", marks=slow),
        pytest.param(lambda x, i, y: x.index_add(0, i[30:], y[30:]), id="loop", marks=slow),
        pytest.param(lambda x, i, y: x.index_copy(0, i * 0, x[i]), id="lost update", marks=slow),
    ],
)
def test_an_index_out_of_range_is_reported(scatter):
    x, index, y = randn(7, 4), integers(0, 7, 40), randn(40, 4)
    model = check(lambda *inputs: [scatter(*inputs)], (x, index, y))
    index[33] = 7
    with pytest.raises(tensmith.Error, match="index 7 is out of range"):
        model(x, index, y)


@slow
@pytest.mark.parametrize(
    "dtype", [torch.float16, torch.bfloat16, torch.float64, torch.int8, torch.int32, torch.bool]
)
def test_scatters_of_each_type(dtype):
    def scatters(x, index):
        for how in "sum", "prod", "amax", "amin":
            yield x[:9].scatter_reduce(0, index, x, how)
        yield x[:9].scatter(0, index, x), x[:9].index_add(0, index[:, 0], x)

    inputs = integers(-1, 3, 45, 4, dtype=dtype), integers(0, 8, 45, 4)
    check(scatters, inputs, compare=assert_close, like_cpu=True)


@slow
def test_long_and_sparse_scatters():
    def scatters(x, index, wide):
        yield x[:50].index_add(0, index, x), torch.zeros(50).index_add(0, index * 0, x[:, 0])
        yield torch.zeros(1 << 22, dtype=torch.int8).index_copy(0, index * 999, index.char() + 1)[
            ::999
        ]
        yield wide[:, :3].scatter_add(1, index[:20].expand(len(wide), 20) % 3, wide)

    inputs = randn(12_000, 6), integers(0, 50, 12_000), randn(28_000, 20)
    check(scatters, inputs, like_cpu=True)


@slow
def test_gradients_that_scatter():
    def loss(table, image, tokens):
        pooled = F.max_pool2d(image, 3, 2, 1) + F.interpolate(image, size=(6, 5), mode="bilinear")
        return F.embedding(tokens, table, padding_idx=2).square().sum() + pooled.square().sum()

    inputs = randn(30, 12), randn(2, 3, 11, 9), integers(0, 30, 4, 25)
    model = tensmith.compile(
        export(loss, *inputs), vjp=["inputs_0", "inputs_1"], target="cuda:sm_80"
    )
    _, *got = model(*inputs, torch.tensor(1.0))
    for pair in zip(got, torch.func.grad(loss, (0, 1))(*inputs), strict=True):
        assert_close(*pair, "gradient")


# Sorting


def stable_sorts(*xs):
    for x in xs:
        yield x.sort(stable=True).indices


def test_sorts_in_one_launch():
    check(stable_sorts, (specials(300, 7), integers(-(2**63), 2**63 - 1, 3, 300)))


def test_sorts_of_dynamic_sizes():
    shapes = [(3, 40), (0, 9), (2, 0), (5, 1), (2, 2304), (2, 2305), (1, 7000)]
    check(stable_sorts, *[(specials(*shape),) for shape in shapes])


def test_a_small_top_k_is_no_full_sort():
    def top(x):
        yield x.topk(40)

    x = randn(1, 12_500)
    model = check(top, (randn(2, 41),), (x,), (torch.arange(5000.0).repeat(2, 1),))
    whole = check(stable_sorts, (x,))
    assert cost_of(model, x).instructions < cost_of(whole, x).instructions / 3


@slow
@pytest.mark.parametrize(
    ("dtype", "length"),
    [(torch.float32, length) for length in (513, 2304, 9216, 9217, 40_000)]
    + [(torch.float64, length) for length in (4608, 12_289)],
)
def test_selections_take_the_first_of_equal_elements(dtype, length):
    def selections(x):
        yield x.topk(1)[1], x.topk(128, largest=False)[1], x.topk(256)[1], x.topk(300)[1]
        yield x.kthvalue(9)[1], x.kthvalue(length // 2)[1], x.argsort(stable=True)

    def by_sorting(x):
        up, down = x.argsort(stable=True), x.argsort(descending=True, stable=True)
        yield down[:, :1], up[:, :128], down[:, :256], down[:, :300]
        yield up[:, 8], up[:, length // 2 - 1], up

    ramp = torch.arange(float(length))
    # In the last row, few threads meet all of the greatest elements.
    rows = [specials(length), randn(length), ramp, -ramp, ramp * 0, ramp - ramp % 256 * length]
    check(selections, (torch.stack(rows).to(dtype),), reference=by_sorting)


@slow
def test_operators_that_rest_on_scans_and_sorts():
    def compact(x, n):
        yield x[x > 0], n.nonzero(), torch.unique(n, return_inverse=True, return_counts=True)
        yield n.mode()[0], torch.bincount(n), torch.repeat_interleave(n)

    check(compact, *[(randn(size), integers(0, 9, size)) for size in (50, 1, 6000)])


# Other routines


def bags(table, index, offsets, weights):
    yield F.embedding_bag(index, table, offsets, mode="sum", per_sample_weights=weights)
    yield F.embedding_bag(index, table, offsets, mode="max", padding_idx=3)


def bag_inputs(width, dtype):
    offsets = torch.tensor([0, 0, 1, 9, 9, 30])
    return randn(10, width).to(dtype), integers(0, 10, 37), offsets, randn(37).to(dtype)


def test_embedding_bags():
    check(bags, bag_inputs(8, torch.float32), compare=assert_close)


@slow
@pytest.mark.parametrize(
    ("width", "dtype"), [(1, torch.float32), (301, torch.float32), (6, torch.float64)]
)
def test_embedding_bags_of_dynamic_count(width, dtype):
    table, index, offsets, weights = inputs = bag_inputs(width, dtype)
    few = table, index[:0], offsets[:2], weights[:0]
    check(bags, inputs, few, compare=assert_close)


def test_complex_products():
    def products(x):
        yield torch.view_as_complex(x).prod(1), torch.view_as_complex(x).cumprod(0)

    check(products, (randn(5, 9, 2),), (randn(0, 3, 2),), (randn(3, 0, 2),), compare=assert_close)


def near(got, want, _):
    assert_relative_error(got, want, 2e-6 if got.real.dtype == torch.float32 else 1e-14)


def transforms(x):
    z = torch.view_as_complex(x)
    yield torch.fft.fft(z), torch.fft.ifft(z, dim=0, norm="ortho")
    yield torch.fft.rfft(x[..., 0]), torch.fft.irfft(z, z.shape[1])


def test_fourier_transforms():
    check(transforms, (randn(17, 60, 2),), compare=near)


@slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "shapes",
    [
        [(1, 1)],
        [(13, 2048)],
        [(2, 4096)],
        [(2, 9009)],
        [(3, 4099)],
        [(3, 8), (1, 3), (2, 1025), (2, 2049)],
    ],
    ids=str,
)
def test_fourier_transforms_of_any_length(dtype, shapes):
    check(transforms, *[(randn(*shape, 2).to(dtype),) for shape in shapes], compare=near)


@pytest.mark.parametrize("dtype", [torch.float32, pytest.param(torch.float64, marks=slow)])
def test_suppression_of_boxes(dtype):
    def suppress(boxes, scores):
        yield torchvision.ops.nms(boxes, scores, 0.25)

    def inputs(count):
        corners = integers(0, 24, count, 4, dtype=dtype)
        corners[:, 2:] = corners[:, :2] + corners[:, 2:] // 3
        corners[7::50] = math.nan
        return corners, randn(count).to(dtype)

    check(suppress, inputs(150), inputs(0), inputs(1), inputs(32))
