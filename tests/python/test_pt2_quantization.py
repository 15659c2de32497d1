"""Programs that PyTorch or torchao has quantized, and fake quantization, against eager PyTorch."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.ao import quantization
from torch.export import Dim

import tensmith
from dumps import products_in
from families import Families, integers
from quantized_operators import affine, decomposed
from torch_models import assert_close, assert_matches, clones, compile_program, export, randn

aten = torch.ops.aten
i8, u8 = torch.int8, torch.uint8
U8, I8, I4 = (0, 255, u8), (-128, 127, i8), (-8, 7, i8)
family = Families()


def steps(*shape):
    return randn(*shape).abs() / 50 + 0.01


def with_ties(*shape):
    """Every other element lies halfway between two multiples of 0.02."""
    x = randn(*shape).flatten() * 2
    x[::2] = ((x[::2] * 50).round() + 0.5) * 0.02
    return x.view(shape)


def round_trip(kind, x, *arguments, more=()):
    codes = getattr(decomposed, f"quantize_per_{kind}")(x, *arguments)
    return codes, getattr(decomposed, f"dequantize_per_{kind}")(codes, *arguments, *more)


@family(
    with_ties(3, 4, 32),
    steps(4),
    integers(-9, 300, 4),
    also=(randn(5, 4, 32), steps(4), integers(0, 9, 4)),
)
def stated_scales(x, scales, zeros):
    yield round_trip("tensor", x, 0.02, 121, *U8), round_trip("tensor", x, 0.02, -3, -127, 127, i8)
    yield round_trip("tensor", x, 1e-4, 7, -(2**15), 2**15 - 1, torch.int16)
    yield round_trip("tensor", x, 1e-4, 0, -(2**30), 2**30, torch.int32)
    yield round_trip("tensor", x.bfloat16(), 0.02, -200, *I8)
    yield round_trip("tensor", x, scales[:1], zeros[:1], *U8)
    yield round_trip("tensor", x, scales[1], zeros[1], zeros.min(), zeros.max() // 2, torch.int16)
    yield round_trip("channel", x, scales, zeros, 1, *U8)
    yield round_trip("channel", x, scales.double(), zeros % 8, -2, *I4)
    codes = decomposed.quantize_per_tensor(x, 0.02, 0, *I8)
    yield decomposed.dequantize_per_channel(codes, scales, None, 1, *I8, out_dtype=torch.half)
    groups = (scales.repeat(2).view(4, 2) * 9, zeros.repeat(2).view(4, 2) % 8)
    yield round_trip("channel_group", x[0], *groups, *I4, 16, more=[torch.float32])
    yield round_trip("channel_group", x[0], scales[:, None], zeros, *I8, 64, more=[torch.half])
    yield decomposed.convert_element_type.no_fuse(x, torch.half)


def varied_rows(count):
    x = randn(2, count, 32)
    x[0, 0], x[0, 1], x[1, 0] = 0, x[0, 1].abs(), -x[1, 0].abs()
    return x


@family(varied_rows(3), also=(varied_rows(6),))
def chosen_scales(x):
    for choose in decomposed.choose_qparams.tensor, decomposed.choose_qparams_symmetric.tensor:
        for tensor, (low, high, dtype) in (x, U8), (x.abs(), I8), (x * 0, I4):
            scaling = choose(tensor, low, high, 2**-12, dtype)
            yield scaling, round_trip("tensor", tensor, *scaling, low, high, dtype)
    scaling = decomposed.choose_qparams_per_token_asymmetric(x, i8)
    yield scaling, round_trip("token", x, *scaling, *I8, more=[torch.float32])
    scaling = decomposed.choose_qparams_per_token(x, i8)
    yield scaling[0].float(), round_trip("token", x, *scaling, *I8, more=[torch.float32])


@family(varied_rows(3).bfloat16(), name="_bf16", slow=True)
@family(varied_rows(3), also=(varied_rows(6),))
def torchao_blocks(x):
    for mapping, block, (low, high, dtype), options in [
        ("ASYMMETRIC", [1, 1, 32], (None, None, i8), {}),
        ("ASYMMETRIC", x.shape, U8, {"eps": 0.1, "zero_point_dtype": torch.int64}),
        ("SYMMETRIC", [1, 1, 16], I4, {"keepdim": True, "scale_dtype": torch.float32}),
        ("SYMMETRIC", [2, x.shape[1], 8], U8, {"zero_point_dtype": u8}),
        ("SYMMETRIC_NO_CLIPPING_ERR", [2, 1, 4], I8, {"zero_point_dtype": i8}),
    ]:
        scaling = affine.choose_qparams_affine(x, mapping, block, dtype, low, high, **options)
        codes = affine.quantize_affine(x, block, *scaling, dtype, low, high)
        yield scaling, codes, affine.dequantize_affine(codes, block, *scaling, dtype, low, high)


def extremes(rows, depth):
    a, b = integers(-128, 128, rows, depth, dtype=i8), integers(-128, 128, depth, 40, dtype=i8)
    a[0], a[1], b[:, 0], b[:, 1] = -128, 127, -128, 127
    return a, b


@family(*extremes(9, 2051), also=extremes(17, 64))
def integer_products(a, b):
    """The sums are beyond what a float32 holds, and pairs of products beyond an int16."""
    yield torch._int_mm(a, b)


def learned_inputs(rows):
    zeros = torch.tensor([0.4, -3, 2.5, 40])
    return randn(rows, 4, 20) * 3, torch.tensor([0.1, 0.25, 0.5, 1]), zeros


@family(*learned_inputs(3), also=learned_inputs(2), gradients=True)
def straight_through(x, scales, zeros):
    for i in range(4):
        pair = scales[i : i + 1], zeros[i : i + 1]
        yield torch._fake_quantize_learnable_per_tensor_affine(x, *pair, -8, 7, 0.5)
    yield torch._fake_quantize_learnable_per_channel_affine(x, scales, zeros, 1, -8, 7, 0.25)
    yield decomposed.fake_quant_per_channel(x, scales.detach(), zeros.long(), 1, -8, 7)


@family(*learned_inputs(3))
def learned_backward(x, scales, zeros):
    per_tensor = aten._fake_quantize_learnable_per_tensor_affine_backward
    per_channel = aten._fake_quantize_learnable_per_channel_affine_backward
    yield per_tensor(x.cos(), x, scales[1:2], zeros[1:2], -8, 7)
    yield per_channel(x.cos(), x, scales, zeros, 1, -8, 7, 0.5)


@pytest.mark.parametrize("case", family, ids=str)
def test_family_matches_eager(case):
    case.check()


class Layers(nn.Module):
    """A layer for each form that the quantizers give. Every weight has `SIZE` elements."""

    SIZE = 256 * 512

    def __init__(self):
        super().__init__()
        codes = integers(-128, 128, 8, 256, 512, dtype=i8)
        codes[:, 0], codes[:, 1] = 127, -128
        self.static, self.dynamic, self.tokens, self.plain, self.packed = (
            nn.Buffer(matrix.clone()) for matrix in codes[:5]
        )
        self.filters = nn.Buffer(codes[5].reshape(128, 64, 4, 4).clone())
        self.nibbles, self.table = nn.Buffer(codes[6] // 16), nn.Buffer(codes[7] // 16)
        self.scales, self.group_scales = nn.Buffer(steps(256) / 9), nn.Buffer(steps(256, 8))
        self.zeros = nn.Buffer(torch.zeros(256, dtype=torch.int64))
        self.shifts = nn.Buffer(integers(-100, 100, 128))
        self.group_shifts = nn.Buffer(integers(-8, 8, 256, 8, dtype=torch.int32))

    def by_channel(self, codes, zeros):
        return decomposed.dequantize_per_channel(codes, self.scales[: len(codes)], zeros, 0, *I8)

    def forward(self, x, image, rows):
        fixed = round_trip("tensor", x, 0.02, 121, *U8)[1]
        scaling = decomposed.choose_qparams.tensor(x, 0, 255, 1e-7, u8)
        fitted = round_trip("tensor", x, *scaling, *U8)[1]
        scaling = decomposed.choose_qparams_per_token_asymmetric(x, i8)
        codes, by_token = round_trip("token", x, *scaling, *I8, more=[torch.float32])
        grouped = self.group_scales, self.group_shifts
        pixels = round_trip("tensor", image, 0.02, 99, *U8)[1]
        table = decomposed.dequantize_per_channel_group(
            self.table, *grouped, *I4, 64, torch.float32
        )
        return (
            F.linear(fixed, self.by_channel(self.static, self.zeros), self.scales),
            F.linear(fitted, self.by_channel(self.dynamic, self.zeros)),
            F.linear(by_token, self.by_channel(self.tokens, None)),
            F.conv2d(pixels, self.by_channel(self.filters, self.shifts), padding=1).relu(),
            torch._int_mm(codes, self.plain.T),
            torch._weight_int8pack_mm(x, self.packed, self.scales),
            F.linear(x, affine.dequantize_affine(self.nibbles, [1, 64], *grouped, i8, -8, 7)),
            F.embedding(rows, table),
        )


def layer_inputs(count):
    return randn(count, 512), randn(1, 64, 7, 6), integers(0, 256, 5)


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    module, dump = Layers(), tmp_path_factory.mktemp("dump")
    program = export(module, *layer_inputs(7), dynamic=[{0: Dim("n")}, {}, {}])
    return module, tensmith.compile(program, dump=dump), dump


def assert_integer_products(dump):
    """Five layers have codes on both sides. Sums that make up for zero points may add products."""
    products = products_in(dump)
    assert products["f32"] == 2
    assert products["i32"] >= 5


def test_quantized_layers_match_eager(layers):
    module, model, _ = layers
    for count in 1, 19:
        assert_matches(model, module, *layer_inputs(count))


def test_quantized_layers_keep_their_codes(layers):
    _, model, dump = layers
    # Six weights of 8 bits and two of 4.
    assert model.report["weight_bytes"] < 7.5 * Layers.SIZE
    assert_integer_products(dump)
    assert {"shifts", "group_shifts"} <= {p.name for p in model.parameters}
    assert "zeros" not in {p.name for p in model.parameters}


def test_replaced_values_that_do_not_fit_give_nan(layers):
    module, model, _ = layers
    changes = {"shifts": module.shifts + 300, "nibbles": module.nibbles * 2}
    # Some targets sum the filters less their zero points ahead of all calls.
    broken = model.with_parameters(changes | {"filters": module.filters})
    results = broken(*layer_inputs(2))
    assert [i for i, y in enumerate(results) if y.isnan().any()] == [3, 6]
    assert results[3].isnan().all()
    assert results[6].isnan().all()


@pytest.mark.parametrize(
    "dtype", [torch.float32, pytest.param(torch.bfloat16, marks=pytest.mark.slow)]
)
def test_bytes_that_are_only_converted_stay_packed(dtype):
    """torchao's Int8WeightOnlyConfig scales the product, and not the weight."""

    class Converted(nn.Module):
        def __init__(self):
            super().__init__()
            self.signed = nn.Buffer(integers(-128, 128, 256, 515, dtype=i8))
            self.unsigned = nn.Buffer(integers(0, 256, 256, 515, dtype=u8))
            self.scales = nn.Buffer((steps(256) / 99).to(dtype))

        def forward(self, x):
            return (
                torch.mm(x, self.signed.t().to(dtype)) * self.scales,
                F.linear(x.expand(2, -1, -1), self.unsigned.to(dtype)) * self.scales,
            )

    module = Converted()
    model = tensmith.compile(export(module, randn(7, 515).to(dtype), dynamic=[{0: Dim("n")}]))
    assert model.report["weight_bytes"] < 2.2 * module.signed.numel()
    for count in 1, 4, 19:
        assert_matches(model, module, randn(count, 515).to(dtype))
    module.signed.bitwise_not_()
    replaced = model.with_parameters({"signed": module.signed})
    assert_matches(replaced, module, randn(2, 515).to(dtype))


def test_stored_zero_points_beyond_the_codes():
    module = Layers()
    module.shifts += 200

    def program(image):
        return F.conv2d(image, module.by_channel(module.filters, module.shifts)) / 100

    image = layer_inputs(1)[1]
    assert_matches(compile_program(program, image), program, image)


@pytest.mark.usefixtures("fresh_dynamo")
@pytest.mark.parametrize("freezing", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_quantized_layers_under_torch_compile(freezing, tmp_path):
    module, inputs = Layers(), layer_inputs(7)
    options = {"freezing": freezing, "dump": tmp_path}
    compiled = torch.compile(module, backend="tensmith", options=options, fullgraph=True)
    with torch.no_grad():
        assert_matches(compiled, module, *inputs)
        module.static.neg_()
        module.shifts.add_(3)
        assert_matches(compiled, module, *inputs)
    if freezing:
        assert_integer_products(tmp_path / "0")


@pytest.mark.slow
def test_quantized_layers_on_a_gpu(gpu):
    module, inputs = Layers(), layer_inputs(7)
    model = compile_program(module, *inputs, target="cuda:sm_80")
    assert_matches(
        lambda *x: [torch.as_tensor(y) for y in model(*(t.numpy() for t in x))], module, *inputs
    )


class Observed(nn.Module):
    """Quantization-aware training, as PyTorch prepares it."""

    def __init__(self):
        super().__init__()
        fused = quantization.FusedMovingAvgObsFakeQuantize
        self.of_input = fused(quant_min=0, quant_max=15, averaging_constant=0.5)
        self.of_weight = fused(
            quantization.MovingAveragePerChannelMinMaxObserver,
            quant_min=-128,
            quant_max=127,
            dtype=torch.qint8,
            qscheme=torch.per_channel_symmetric,
        )
        self.weight = nn.Parameter(randn(6, 20))
        self(randn(4, 20) / 2)  # gives the statistics their sizes

    def forward(self, x):
        return F.linear(self.of_input(x), self.of_weight(self.weight)).square().mean()


def test_an_observer_keeps_its_statistics_and_passes_gradients():
    module = Observed()
    model = compile_program(copy.deepcopy(module), randn(4, 20), vjp=["x", "weight"])
    for seed in range(3):
        x = randn(4, 20, seed=seed).requires_grad_()
        loss = module(x)
        wanted = loss, *torch.autograd.grad(loss, [x, module.weight])
        for got, want in zip(model(x.detach(), torch.tensor(1.0)), wanted, strict=True):
            assert_close(got, want.detach(), f"call {seed}")
        assert 0 < wanted[1].count_nonzero() < x.numel()


def test_training_with_an_observer():
    module = Observed()
    step = compile_program(copy.deepcopy(module), randn(4, 20), train="sgd")
    optimizer = torch.optim.SGD(module.parameters(), 0.05)
    for seed in range(3):
        optimizer.zero_grad()
        loss = module(randn(4, 20, seed=seed))
        loss.backward()
        optimizer.step()
        assert_close(step(randn(4, 20, seed=seed), torch.tensor(0.05))[0], loss.detach(), "loss")


@pytest.mark.usefixtures("fresh_dynamo")
def test_fake_quantization_under_torch_compile():
    def program(module, x, scales, zeros):
        y = torch.fake_quantize_per_tensor_affine(x, 0.25, 3, 0, 15)
        y = y + torch.fake_quantize_per_channel_affine(
            x, scales.detach(), zeros.int() % 8, 1, -8, 7
        )
        y = y + torch.fake_quantize_per_tensor_affine(x, scales.detach()[1], zeros.int()[1], -8, 7)
        y = y + decomposed.fake_quant_per_channel(x, scales.detach(), zeros.long(), 1, -8, 7)
        y = y + torch._fake_quantize_learnable_per_channel_affine(x, scales, zeros, 1, -8, 7)
        y = y + torch._fake_quantize_learnable_per_tensor_affine(x, scales[:1], zeros[:1], -8, 7)
        return module(y)

    def run(function):
        module = Observed()
        inputs = [x.requires_grad_() for x in clones(learned_inputs(3))]
        loss = function(module, *inputs)
        return loss, *torch.autograd.grad(loss, [*inputs, module.weight]), *module.buffers()

    traced = torch._dynamo.dont_skip_tracing(program)  # else Dynamo leaves out torch.ao's modules
    compiled = torch.compile(traced, backend="tensmith", fullgraph=True)
    for index, (got, want) in enumerate(zip(run(compiled), run(program), strict=True)):
        assert_close(got, want, f"result {index}")


def test_observed_scales_are_those_of_eager():
    """Ranges of every size and balance. Many put the zero point halfway between two levels."""
    count = 4000
    sizes = 10 ** (randn(count, 1) * 3).clamp(-9, 9)
    x = torch.cat([randn(count // 2, 2), randn(count // 2, 1) * torch.tensor([1, -1])]) * sizes
    x[:3] = torch.tensor([[0, 0], [0, 1e-40], [-1e-7, 0]])
    forms = [(0, 255, False), (-128, 127, False), (-128, 127, True), (0, 255, True), (-7, 7, True)]

    def program(x, is_observing, is_quantizing, *stored):
        flags = is_observing, is_quantizing
        return [
            torch.fused_moving_avg_obs_fake_quant(
                x, *flags, *stored[4 * i : 4 * i + 4], 0.01, low, high, 0, True, is_symmetric
            )
            for i, (low, high, is_symmetric) in enumerate(forms)
        ]

    def stored(bound):
        ones = torch.ones(count)
        return [t for _ in forms for t in (ones * bound, ones * -bound, ones * 2, ones.int())]

    on, off = torch.tensor([1]), torch.tensor([0])
    model = compile_program(program, x, on, on, *stored(torch.inf))
    for flags, bound in ((on, on), torch.inf), ((off, on), -2.0), ((on, off), -2.0):
        assert_matches(model, program, x, *flags, *stored(bound))


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda x: decomposed.quantize_per_tensor(x, 0.1, 0, -200, 127, i8), "do not fit i8"),
        (
            lambda x: decomposed.quantize_per_channel(x, x[0], x[0], 0, *I8),
            r"scales of shape \[2, 1\]",
        ),
        (
            lambda x: decomposed.quantize_per_tensor(x, 0.1, 0, 0, 1, torch.half),
            "not a quantized type",
        ),
    ],
)
def test_errors(program, message):
    with pytest.raises(tensmith.Error, match=message):
        compile_program(program, randn(2, 4))
