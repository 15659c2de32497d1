"""Matrix products and convolutions on the stand-in driver.

The operands are small integers, so every sum is exact in any order and results must be equal.
"""

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

from torch_models import compile_program

FLOATS = {
    "f32": (torch.float32, "fp32"),
    "tf32": (torch.float32, "tf32"),
    "bf16": (torch.bfloat16, "fp32"),
    "f16": (torch.float16, "fp32"),
    "f64": (torch.float64, "fp32"),
}


def kinds(*quick):
    slow = [pytest.param(name, marks=pytest.mark.slow) for name in FLOATS if name not in quick]
    return pytest.mark.parametrize("kind", [*quick, *slow])


def integers(kind, *shapes):
    random = torch.Generator().manual_seed(len(shapes))
    return [torch.randint(-3, 4, s, generator=random).to(FLOATS[kind][0]) for s in shapes]


def compile_for(kind, program, inputs, target="cuda:sm_80", **options):
    return compile_program(program, *inputs, target=target, precision=FLOATS[kind][1], **options)


def assert_equal(got, want):
    for index, (a, b) in enumerate(zip(got, want, strict=True)):
        torch.testing.assert_close(
            a, b.to(a.dtype), rtol=0, atol=0, equal_nan=True, msg=lambda m, i=index: f"{i}: {m}"
        )


def run(gpu, model, program, inputs):
    """Compares with the program in float64, and gives the driver's counts."""
    with gpu.faultless() as counts:
        got = model(*inputs)
    assert_equal(got, program(*(x.double() if x.is_floating_point() else x for x in inputs)))
    return counts


def check(gpu, kind, program, *shapes, **options):
    inputs = integers(kind, *shapes)
    return run(gpu, compile_for(kind, program, inputs, **options), program, inputs)


def each(*functions):
    """One program of functions that take two inputs each."""
    return lambda *x: [f(*x[2 * i : 2 * i + 2]) for i, f in enumerate(functions)]


def check_cases(gpu, kind, cases, **options):
    shapes = [shape for _, *pair in cases for shape in pair]
    return check(gpu, kind, each(*(f for f, *_ in cases)), *shapes, **options)


def layouts(m, n, k):
    return [
        (lambda a, b: a @ b, (m, k), (k, n)),
        (lambda a, b: a @ b.T, (m, k), (n, k)),
        (lambda a, b: a.T @ b, (k, m), (k, n)),
        (lambda a, b: a.T @ b.T, (k, m), (n, k)),
    ]


def convolve(**geometry):
    return lambda x, w: getattr(F, f"conv{x.dim() - 2}d")(x, w, **geometry)


@kinds("f32", "tf32", "bf16")
def test_either_operand_runs_either_way(gpu, kind):
    with gpu.settings(counts=1):
        counts = check_cases(gpu, kind, layouts(40, 56, 328))
    assert (counts.tensor_instructions > 0) == (kind not in ("f32", "f64"))
    assert counts.local_accesses == 0


@kinds("f32", "f16")
def test_sizes_that_allow_only_narrow_copies(gpu, kind):
    cases = [
        *layouts(37, 19, 67)[::3],
        *layouts(18, 22, 74)[1:3],
        (lambda a, b: a[:, 1:33] @ b[2:34, 4:], (20, 40), (40, 28)),
        (lambda a, b: a[::2] @ b[:, ::3], (24, 16), (16, 48)),
    ]
    check_cases(gpu, kind, cases)


@kinds("f64")
def test_batches_and_products_too_thin_for_a_tile(gpu, kind):
    cases = [
        (torch.matmul, (3, 2, 17, 24), (3, 2, 24, 16)),
        (torch.matmul, (2, 1, 9, 24), (3, 24, 10)),
        (torch.matmul, (1, 96), (96, 40)),
        (torch.matmul, (7, 96), (96, 40)),
        (torch.matmul, (40, 96), (96, 2)),
        (torch.matmul, (24, 1), (1, 24)),
        (torch.matmul, (50, 3, 5), (50, 5, 3)),
    ]
    check_cases(gpu, kind, cases)


@kinds("bf16")
def test_epilogues(gpu, kind):
    def program(a, b, bias, residual):
        def product(first):
            return (a[first:] @ b).to(dtype).to(a.dtype)

        return [
            torch.relu(product(0) + residual).to(dtype) * bias.sign(),
            product(2).T.contiguous(),
            product(10).reshape(5, 8, 3, 16).permute(0, 2, 1, 3).contiguous(),
            torch.cat([product(1), residual[1:, :3]], 1),
            product(3) > bias,
            product(4).sign() * bias + residual[4:, :1] - residual[0],
        ]

    dtype = FLOATS[kind][0]
    check(gpu, kind, program, (50, 8), (8, 48), (48,), (50, 48))


@kinds("f32", "bf16")
def test_convolutions(gpu, kind):
    cases = [
        (convolve(padding=1), (2, 16, 7, 6), (24, 16, 3, 3)),
        (convolve(padding=3, stride=2), (1, 3, 13, 14), (16, 3, 7, 7)),
        (convolve(padding=(2, 0), dilation=2, groups=3), (1, 15, 8, 9), (21, 5, 3, 2)),
        (convolve(stride=2), (2, 24, 7, 7), (10, 24, 1, 1)),
        (convolve(padding=1, groups=8), (1, 8, 6, 6), (8, 1, 3, 3)),
    ]
    check_cases(gpu, kind, cases)


@kinds()
@pytest.mark.filterwarnings("ignore:Using padding=")
def test_other_convolutions(gpu, kind):
    cases = [
        (convolve(padding=4, stride=3), (3, 1, 50), (9, 1, 10)),
        (convolve(padding=1), (1, 8, 4, 5, 3), (16, 8, 3, 3, 3)),
        (convolve(padding="same", groups=2), (1, 64, 6, 6), (32, 32, 4, 4)),
        (convolve(stride=8), (1, 3, 32, 32), (24, 3, 8, 8)),
        (lambda x, w: F.conv_transpose2d(x, w, stride=2, padding=1), (2, 8, 5, 5), (8, 12, 3, 3)),
    ]
    check_cases(gpu, kind, cases, target="cuda:sm_90")


@kinds("bf16")
@pytest.mark.parametrize(
    "inputs, geometry",
    [
        (16, {"padding": 1}),
        pytest.param(3, {"padding": 1, "stride": 2}, marks=pytest.mark.slow),
        pytest.param(10, {"dilation": 2, "groups": 2, "stride": 2}, marks=pytest.mark.slow),
    ],
)
def test_gradients_of_a_convolution(gpu, kind, inputs, geometry):
    def forward(x, w):
        return F.conv2d(x, w, **geometry)

    def program(x, w, cotangent):
        y, pull_back = torch.func.vjp(forward, x, w)
        return [y, *pull_back(cotangent)]

    class Layer(torch.nn.Module):
        def forward(self, x, w):
            return forward(x, w)

    x, w = integers(kind, (3, inputs, 7, 8), (24, inputs // geometry.get("groups", 1), 3, 3))
    (cotangent,) = integers(kind, forward(x, w).shape)
    model = compile_for(kind, Layer(), [x, w], vjp=["x", "w"])
    run(gpu, model, program, [x, w, cotangent])


@kinds("bf16")
def test_constant_weights_are_prepared_or_expanded_on_the_way(gpu, kind):
    class Layers(torch.nn.Module):
        def __init__(self):
            super().__init__()
            names = "filters", "odd", "wide", "codes"
            shapes = (16, 3, 3, 3), (21, 256), (24, 19), (320, 520)
            for name, value in zip(names, integers(kind, *shapes), strict=True):
                self.register_buffer(name, value.to(torch.int8) if name == "codes" else value)

        def forward(self, image, x, y):
            return [
                F.conv2d(image, self.filters.to(x.dtype), padding=1),
                x @ self.odd.to(x.dtype),
                x[:1] @ self.odd.to(x.dtype),
                y[:, :24] @ self.wide.to(x.dtype),
                y @ (self.codes.to(x.dtype) * 2).T,
            ]

    check(gpu, kind, Layers(), (1, 3, 6, 6), (9, 21), (5, 520))


@kinds("f32", "bf16")
def test_infinities_stay_out_of_padding_and_tails(gpu, kind):
    program = each(torch.matmul, convolve(padding=1))
    inputs = integers(kind, (19, 24), (24, 18), (2, 3, 5, 5), (8, 3, 3, 3))
    a, b, image, filters = inputs
    b[b == 0] = filters[filters == 0] = 1
    a[3, 0] = a[18, 23] = b[23, 17] = image[0, 2, 1, 4] = image[1, 0, 0, 0] = torch.inf
    a[7, 0] = image[0, 0, 4, 0] = torch.nan
    assert all(y.isinf().any() and y.isfinite().any() for y in program(*inputs))
    run(gpu, compile_for(kind, program, inputs), program, inputs)


def test_tf32_rounds_to_nearest_and_only_if_asked(gpu):
    a, b = torch.full((16, 16), 1 + 3 / 4096), torch.eye(16)
    for kind, want in ("f32", 1 + 3 / 4096), ("tf32", 1 + 1 / 1024):
        with gpu.faultless():
            got = compile_for(kind, each(torch.matmul, torch.matmul), [a, b, b + 0, a + 0])(
                a, b, b, a
            )
        assert_equal(got, [torch.full((16, 16), want)] * 2)


@kinds("f32", "bf16")
def test_a_long_depth_is_split_and_repeats_exactly(gpu, kind):
    def program(a, b):
        return [torch.relu(a @ b.T)]

    inputs = integers(kind, (12, 9000), (20, 9000))
    model = compile_for(kind, program, inputs)
    assert run(gpu, model, program, inputs).kernels_run >= 2
    noisy, results = [torch.randn_like(x) for x in inputs], []
    for seed in 1, 2:
        with gpu.settings(seed=seed):
            results.append(model(*noisy))
    assert_equal(*results)


@kinds("bf16")
def test_dynamic_sizes(gpu, kind):
    def program(a, b, c):
        return [a @ b, torch.relu(a @ c.T)]

    def operands(m, n, k):
        return integers(kind, (m, k), (k, n), (24, k))

    m, n, k = (Dim(name, min=0) for name in "mnk")
    dynamic = [{0: m, 1: k}, {0: k, 1: n}, {1: k}]
    model = compile_for(kind, program, operands(5, 6, 7), dynamic=dynamic)
    sizes = (70, 9, 33), (1, 1, 1), (0, 4, 4), (4, 0, 4), (4, 4, 0), (3, 130, 8), (2, 3, 1500)
    kernels = [run(gpu, model, program, operands(*size)).kernels_run for size in sizes]
    assert kernels[-1] > kernels[0]  # the depth is split at run time


@kinds("f32")
def test_dynamic_images(gpu, kind):
    def operands(batch, height, width):
        return integers(kind, (batch, 8, height, width), (16, 8, 3, 3))

    def program(x, w):
        return [F.conv2d(x, w, padding=1)]

    dynamic = [{0: Dim("n", min=0), 2: Dim.DYNAMIC, 3: Dim.DYNAMIC}, None]
    model = compile_for(kind, program, operands(2, 5, 6), dynamic=dynamic)
    for size in (3, 9, 7), (1, 2, 2), (0, 4, 4):
        run(gpu, model, program, operands(*size))


@kinds("bf16")
def test_warps_use_whole_sectors_and_all_banks(gpu, kind):
    with gpu.settings(counts=1):
        counts = check_cases(gpu, kind, layouts(128, 128, 128), target="cuda:sm_90")
    assert counts.global_sectors * 32 == counts.global_bytes
    # The sums of fused multiply-adds may meet in a bank as they leave a narrow tile.
    assert counts.bank_conflicts <= (0.05 if kind in ("f32", "f64") else 0) * counts.shared_requests
    assert counts.shared_requests > 0


@pytest.mark.slow
@pytest.mark.parametrize("kind", FLOATS)
def test_large_tiles(gpu, kind):
    cases = [*layouts(1400, 1240, 72), (convolve(padding=1), (4, 16, 58, 58), (128, 16, 3, 3))]
    check_cases(
        gpu, kind, [(lambda a, b, f=f: torch.relu(f(a, b)), *shapes) for f, *shapes in cases]
    )


def check_with_and_without_cublas(gpu, monkeypatch, kind, cases, target):
    program = each(*(f for f, *_ in cases))
    inputs = integers(kind, *(shape for _, *pair in cases for shape in pair))
    model = compile_for(kind, program, inputs, target=target)
    assert run(gpu, model, program, inputs).blas_calls == len(cases)
    monkeypatch.setenv("TENSMITH_CUBLAS", "none")
    model = compile_for(kind, program, inputs, target=target)
    assert run(gpu, model, program, inputs).blas_calls == 0


def test_large_plain_products_go_to_cublas_if_it_is_there(gpu, monkeypatch):
    cases = [
        (lambda a, b: a[1:, 2:] @ b.T, (181, 202), (170, 200)),
        (lambda a, b: torch.relu(a @ b - 1), (2, 150, 500), (2, 500, 260)),
    ]
    check_with_and_without_cublas(gpu, monkeypatch, "f64", cases, "cuda:sm_80")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["f32", "tf32", "bf16"])
def test_cublas_takes_either_order(gpu, monkeypatch, kind):
    cases = [
        layouts(1024, 400, 768)[1],
        (lambda a, b: (a.mT @ b).mT.contiguous(), (16, 2048, 56), (16, 2048, 184)),
    ]
    check_with_and_without_cublas(gpu, monkeypatch, kind, cases, "cuda:sm_90")


@pytest.mark.slow
def test_cublas_leaves_unrounded_sums_for_a_bias(gpu):
    def program(x, weight, bias):
        return [F.linear(x, weight, bias)]

    shapes = (512, 8192), (512, 8192), (512,)
    assert check(gpu, "f16", program, *shapes, target="cuda:sm_90").blas_calls == 1


@pytest.mark.slow
def test_cublas_rounds_the_sums_that_an_epilogue_takes_rounded(gpu):
    def program(a, b):
        return [(a @ b.T).relu()]

    inputs = integers("bf16", (2048, 1280), (2048, 1280))
    model = compile_for("bf16", program, inputs, target="cuda:sm_90")
    assert run(gpu, model, program, inputs).blas_calls == 1
    assert int(model.report["entries"][0]["workspace_bytes"]) == 2048 * 2048 * 2


@kinds("f64")
def test_an_open_number_of_rows_chooses_its_kernel_at_run_time(gpu, kind):
    def program(a, b):
        return [a @ b.T]

    def operands(rows):
        return integers(kind, (rows, 512), (520, 512))

    model = compile_for(kind, program, operands(5), dynamic=[{0: Dim("m", min=0)}, None])
    for rows in 0, 1, 17:
        assert run(gpu, model, program, operands(rows)).blas_calls == 0
    assert run(gpu, model, program, operands(100 if kind == "f64" else 2500)).blas_calls == 1
