"""Maps, reductions and row kernels for CUDA, on the stand-in driver."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim
from torch.utils._pytree import tree_leaves

from torch_models import assert_close, clones, compile_program, randn

BF16, F16 = torch.bfloat16, torch.float16


def whole(*shape, dtype=torch.float32, low=-4, high=5):
    """Small integers, whose sums are exact in any order."""
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randint(low, high, shape, generator=generator).to(dtype)


def places(limit, *shape):
    return whole(*shape, dtype=torch.int64, low=0, high=limit)


def check(gpu, cases, target="cuda:sm_80", **options):
    """Compiles the cases, each a function and its inputs, as one model."""
    ends = list(itertools.accumulate(len(case) - 1 for case in cases.values()))

    def program(*inputs):
        return {
            name: case[0](*inputs[end - len(case) + 1 : end])
            for (name, case), end in zip(cases.items(), ends, strict=True)
        }

    def flat(*inputs):
        return tuple(tree_leaves(program(*inputs)))

    inputs = [x for case in cases.values() for x in case[1:]]
    ours, theirs = clones(inputs), clones(inputs)
    with gpu.faultless():
        got = compile_program(flat, *inputs, target=target, **options)(*ours)
    want = [(name, y) for name, ys in program(*theirs).items() for y in tree_leaves(ys)]
    for a, (name, b) in zip(got, want, strict=True):
        assert_close(a, b, name)
    for a, b in zip(ours, theirs, strict=True):
        assert_close(a, b, "an input")


def turned(*order):
    return lambda x: x.permute(order).contiguous()


def rotary(x, cos):
    return torch.cat([-x[..., 32:], x[..., :32]], -1) * cos


def update(x, moment, step):
    moment.mul_(0.5).add_(step)
    x.sub_(moment)
    return step.sum()


def maps():
    return {
        "tail": (lambda x: x * 2 + 1, randn(1003)),
        "one": (torch.neg, randn(1)),
        "bias": (lambda x, b: (x + b).relu(), randn(37, 24), randn(24)),
        "odd rows": (lambda x, b: x * b, randn(5, 7, 49), randn(7, 1)),
        "mixed": (lambda x, y: (x.float() > y, x * x), whole(9, 41, dtype=BF16), randn(41)),
        "bytes": (lambda x: x * 3, whole(531, dtype=torch.int8)),
        "doubles": (torch.sin, randn(77).double()),
        "shifted": (lambda x: x[1:] - x[:-1], randn(402)),
        "flipped": (lambda x: x.flip(1), randn(6, 40).half()),
        "padded": (lambda x: F.pad(x, (1, 2, 3, 0), value=7.0), randn(3, 9, 13)),
        "joined": (lambda x, y: torch.cat([x, y], 1), randn(9, 7), randn(9, 16)),
        "interleaved": (lambda x: torch.stack([x[:, 1::2], -x[:, ::2]], -1), randn(11, 24)),
        "rotary": (rotary, whole(3, 9, 64, dtype=BF16), whole(9, 64, dtype=BF16)),
        "embedding": (F.embedding, places(50, 3, 300), randn(50, 24)),
        "gather": (lambda x, i: x.gather(1, i), randn(7, 30), places(30, 7, 45)),
        "update": (update, randn(1001), randn(1001, seed=1), whole(1001)),
    }


def transposes():
    return {
        "square": (turned(1, 0), randn(64, 96)),
        "ragged": (turned(0, 2, 1), randn(2, 101, 75)),
        "halves": (turned(1, 0), randn(136, 72).bfloat16()),
        "bytes": (turned(1, 0), whole(100, 72, dtype=torch.int8)),
        "doubles": (turned(1, 0), randn(70, 35).double()),
        "few channels last": (turned(0, 2, 3, 1), randn(2, 3, 20, 34)),
        "few channels first": (turned(0, 3, 1, 2), randn(2, 19, 31, 3).half()),
        "filters": (turned(0, 2, 3, 1), randn(5, 48, 3, 3)),
        "reversed": (turned(2, 1, 0), randn(33, 3, 40)),
        "fused": (
            lambda x, y, z: z + x.T.tanh() * y.T,
            randn(70, 44),
            randn(70, 44).half(),
            randn(44, 70),
        ),
        "too wide for tiles": (
            lambda *x: sum(each.T for each in x).contiguous(),
            *(randn(63, 63, seed=i).double() for i in range(4)),
        ),
        "padded": (lambda x: F.pad(x.T, (3, 1, 2, 0), value=1.0).contiguous(), randn(50, 60)),
    }


def depthwise(stride=1):
    return lambda x, w: F.conv2d(x, w, None, stride, w.shape[-1] // 2, groups=len(w)).relu()


def reductions():
    with_nan = randn(9, 300)
    with_nan[3, 299] = float("nan")
    return {
        "part of a warp": (lambda x: x.sum(1), whole(70, 49)),
        "warp": (lambda x: x.sum(1), whole(13, 512)),
        "block": (lambda x: x.sum(1), whole(9, 4100)),
        "all with a tail": (torch.sum, whole(5003)),
        "split rows": (lambda x: x.sum(1), whole(2, 70000, dtype=F16)),
        "two dimensions": (lambda x: x.sum((0, 2)), whole(5, 6, 28)),
        "tiny rows": (lambda x: x.sum(1), whole(202, 3)),
        "columns": (lambda x: x.sum(1), whole(3, 70, 36)),
        "odd columns": (lambda x: x.amin(0), randn(130, 37)),
        "few columns": (lambda x: x.sum(0), whole(999, 3)),
        "split columns": (lambda x: x.sum(0), whole(4500, 24, dtype=BF16)),
        "nan": (lambda x: (x.amax(1), x.amin(0)), with_nan),
        "position": (lambda x: x.argmax(1), randn(5, 333)),
        "product": (lambda x: x.prod(1), whole(6, 40, dtype=torch.int64, low=1, high=4)),
        "bytes": (
            lambda x: (x.amax(1), x.sum(0)),
            whole(40, 64, dtype=torch.int8, low=-99, high=0),
        ),
        "truth": (lambda x: (x.any(1), (~x).all(0)), whole(33, 48, low=0, high=60) == 0),
        "doubles": (lambda x: x.mean(1), randn(3, 700).double()),
        "nothing": (lambda x: x.sum(1), randn(5, 0)),
        "pool": (lambda x: F.max_pool2d(x, 3, 2, 1), randn(1, 3, 15, 16)),
        "depthwise": (depthwise(), whole(1, 16, 9, 8), whole(16, 1, 3, 3)),
        "wide depthwise": (
            depthwise(2),
            whole(1, 8, 9, 9, dtype=BF16),
            whole(8, 1, 7, 7, dtype=BF16),
        ),
        "vector": (F.linear, whole(1, 768), whole(50, 768), whole(50)),
        "vectors": (F.linear, whole(2, 264, dtype=BF16), whole(99, 264, dtype=BF16)),
        "integers": (torch.mm, whole(9, 40, dtype=torch.int32), whole(40, 12, dtype=torch.int32)),
        "bag": (lambda i, w: w[i].sum(1), places(20, 600, 30), whole(20, 8)),
    }


def softmax(x):
    return x.softmax(-1)


def layer_norm(x, weight):
    return F.layer_norm(x, weight.shape, weight, weight)


def residual_norm(x, y, weight):
    return x + y, F.rms_norm(x + y, weight.shape, weight)


def norm_gradient(gradient, x, weight):
    _, mean, scale = torch.native_layer_norm(x, weight.shape, weight, None, 1e-5)
    return torch.ops.aten.native_layer_norm_backward(
        gradient, x, weight.shape, mean, scale, weight, None, [True, False, False]
    )[0]


def mirrored(x):
    """Reads the elements of other threads, which are too dear to compute again."""
    y = x.sin() + 2
    return y.flip(-1) * y / y.sum(-1, keepdim=True)


def mirrored_output(x):
    y = x - x.amax(-1, keepdim=True)
    return y, y + y.flip(-1)


def one_query(query, keys):
    return (keys * query).sum(-1).softmax(-1)


def rows():
    masked = randn(5, 40)
    masked[:, 7:] = masked[2] = -torch.inf
    return {
        "short": (softmax, randn(37, 10)),
        "odd": (softmax, randn(3, 5, 197)),
        "masked": (softmax, masked),
        "halves": (softmax, randn(9, 264).bfloat16()),
        "block": (lambda x: x.log_softmax(-1), randn(3, 5000)),
        "too long to hold": (softmax, randn(16, 16388)),
        "single": (layer_norm, randn(1, 768), randn(768)),
        "doubles": (layer_norm, randn(7, 130).double(), randn(130).double()),
        "residual": (residual_norm, randn(21, 96), randn(21, 96, seed=1), randn(96)),
        "gradient": (norm_gradient, randn(11, 384), randn(11, 384, seed=1), randn(384)),
        "groups": (lambda x, w: F.group_norm(x, 4, w, w), randn(2, 12, 6, 6), randn(12)),
        "channels": (lambda x, w: layer_norm(x.transpose(1, 2), w), randn(2, 40, 50), randn(40)),
        "columns": (lambda x: x.softmax(1), randn(3, 10, 33)),
        "shared in a warp": (mirrored, randn(19, 20)),
        "shared in a block": (mirrored, randn(3, 1500)),
        "computed again": (lambda x: x.exp().flip(-1) / x.exp().sum(-1, True), randn(16, 16385)),
        "through an output": (mirrored_output, randn(5, 700)),
        "inner folds": (one_query, randn(3, 1, 64), randn(3, 45, 64)),
        "loss": (F.cross_entropy, randn(13, 100), places(100, 13)),
    }


@pytest.mark.parametrize("cases", [maps, transposes, reductions, rows])
def test_schedules(gpu, cases):
    check(gpu, cases())


def large():
    """Sizes at which threads take several packs or results."""
    return {
        "map": (lambda x: x + 1, whole(1_800_003)),
        "odd map": (lambda x: x[:, 1:] * 2, whole(1500, 602)),
        "tiles": (turned(1, 0), whole(1100, 1000)),
        "half tiles": (turned(1, 0), whole(1096, 1000, dtype=BF16)),
        "depthwise": (depthwise(), whole(2, 64, 84, 84), whole(64, 1, 3, 3)),
        "rows": (lambda x: x.sum(1), whole(4001, 260)),
        "matrix": (F.linear, whole(1, 136, dtype=BF16), whole(17000, 136, dtype=BF16)),
        "half depthwise": (
            depthwise(),
            whole(4, 64, 84, 84, dtype=BF16),
            whole(64, 1, 3, 3, dtype=BF16),
        ),
        "warps": (layer_norm, randn(4001, 768), randn(768)),
        "shared": (mirrored, randn(16, 16400)),
        "scratch": (mirrored, randn(220, 26000)),
    }


@pytest.mark.slow
@pytest.mark.parametrize("cases", [maps, transposes, reductions, rows, large])
def test_schedules_for_hopper(gpu, cases):
    check(gpu, cases(), "cuda:sm_90")


def compile_for_any_size(program, dtype=torch.float32):
    sizes = {0: Dim("rows", min=0), 1: Dim("columns", min=0)}
    return compile_program(program, whole(5, 6, dtype=dtype), dynamic=[sizes], target="cuda:sm_80")


SHAPES = [
    (0, 4),
    (3, 0),
    (1, 1),
    (7, 1),
    (1, 9),
    (33, 8),
    (70, 131),
    (3, 4096),
    (2, 4097),
    (2, 4104),
]


@pytest.mark.parametrize("dtype", [torch.float32, pytest.param(BF16, marks=pytest.mark.slow)])
def test_symbolic_sizes(gpu, dtype):
    def program(x):
        other = x.flip(0) - x.sum(0)
        return x + 1, other, x.T.contiguous(), (x * x).sum(1), (x * 2).sum()

    with gpu.faultless():
        model = compile_for_any_size(program, dtype)
        for shape in *SHAPES, (1, 40001), (2, 70000), (9000, 3), (1100, 16):
            x = whole(*shape, dtype=dtype)
            for got, want in zip(model(x), program(x), strict=True):
                assert_close(got, want, shape)


def test_symbolic_rows(gpu):
    def program(x):
        return softmax(x), mirrored(x / 2)

    with gpu.faultless():
        model = compile_for_any_size(program)
        for shape in *SHAPES, (900, 5):
            x = randn(*shape)
            for got, want in zip(model(x), program(x), strict=True):
                assert_close(got, want, shape)


@pytest.mark.slow
def test_few_rows_of_any_length_reach_many_blocks(gpu):
    def launches(length):
        x = randn(2, 100)
        model = gpu.check_on_gpu(softmax, x, dynamic=[{1: length}], calls=[(randn(2, 3000),)])
        return sum(kernel["launches"] for kernel in model.report["kernels"])

    assert launches(Dim("short", max=4096)) == 1 < launches(Dim("open"))


def test_long_sums_are_accurate_and_repeat(gpu):
    """One chain of these terms would be off by a thousandth."""
    x = torch.full((300_000, 2), 0.1) + randn(300_000, 2) * 1e-6
    with gpu.faultless():
        model = compile_for_any_size(lambda x: (x.sum(0),))
        (first,) = model(x)
        with gpu.settings(seed=7):
            assert torch.equal(model(x)[0], first)
    torch.testing.assert_close(first.double(), x.double().sum(0), rtol=1e-6, atol=0)


def test_only_real_indices_are_checked(gpu):
    """Threads beyond the end have an index of 0, which this shift would put out of range."""
    table, indices = randn(9, 4), places(9, 1001) + 20

    def program(table, indices):
        return (F.embedding(indices - 20, table).amax(0),)

    model = gpu.check_on_gpu(program, table, indices)
    indices[-1] = 29
    with pytest.raises(Exception, match="index 9 is out of range"):
        model(table, indices)


TRAFFIC = {
    "map": (lambda x: x * 2, (64, 256), 2),
    "transpose": (turned(1, 0), (128, 192), 2),
    "row sums": (lambda x: x.sum(1), (16, 2048), 1),
    "column sums": (lambda x: x.sum(0), (120, 256), 1),
    "softmax": (softmax, (32, 1024), 2),
    "norm": (lambda x: F.layer_norm(x, (1024,)), (32, 1024), 2),
}


@pytest.mark.parametrize("dtype", [torch.float32, pytest.param(BF16, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", TRAFFIC)
def test_each_sector_moves_once_in_packs(gpu, name, dtype):
    function, shape, passes = TRAFFIC[name]
    x = whole(*shape, dtype=dtype)
    model = compile_program(function, x, target="cuda:sm_80")
    with gpu.settings(counts=1), gpu.faultless() as counts:
        model(x)
    assert counts.kernels_run == 1
    assert passes * x.nbytes <= 32 * counts.global_sectors <= 1.02 * passes * x.nbytes
    assert counts.global_bytes >= 0.85 * 32 * 16 * counts.global_requests
    assert counts.bank_conflicts == counts.local_accesses == 0
