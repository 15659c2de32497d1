"""ATen operators against eager PyTorch. Each family is one model, with the outputs it yields."""

import json
import math
import subprocess

import pytest
import torch
import torch.nn.functional as F
import torch.nn.modules.linear_cross_entropy  # it registers its operators
import torchvision  # noqa: F401  (it registers its operators)

import quantized_operators  # noqa: F401  (likewise)
import tensmith
from families import SPECIAL, Families, integers
from torch_models import compile_program, randn

aten = torch.ops.aten
family = Families()


@family(randn(5, 19), randn(19), also=(randn(3, 7), randn(7)))
@family(SPECIAL[:, None], SPECIAL, name="_special")
def arithmetic(x, y):
    yield x + y, x - y, x * y, x / y, -x, x.abs(), 2 - x, 2 / x, x * 0, x + 1
    yield torch.add(x, y, alpha=2), torch.sub(x, y, alpha=0.5), torch.rsub(x, y, alpha=2)
    yield x // y, x % y, x.fmod(y), x % 1.5, torch.div(x, y, rounding_mode="trunc")
    yield x**2, x**3, x**-1, x**0, x.abs() ** 0.5, x.abs() ** -0.5, x.abs() ** 1.7, 2**x, x**y
    yield x.floor(), x.ceil(), x.round(), x.trunc(), x.frac(), x.square(), x.reciprocal()
    yield x.maximum(y), x.minimum(y), x.clamp(-0.5, 1), x.clamp(min=y), x.clamp_max(0.25)
    yield x.sign(), x.addcmul(y, y, value=2), x.addcdiv(x, y, value=3), x.nan_to_num(1, 2)
    yield x.lerp(y, 0.25), x.lerp(y, 0.75)


@family(randn(3, 21) * 3)
@family(SPECIAL, name="_special")
def functions(x):
    yield x.exp(), x.exp2(), x.expm1(), x.log(), x.log2(), x.log10(), x.log1p(), x.erf()
    yield x.sqrt(), x.rsqrt(), x.sin(), x.cos(), x.tan(), x.sinh(), x.cosh(), x.tanh()
    yield F.relu(x), F.relu6(x), F.hardtanh(x), F.leaky_relu(x, 0.2), F.threshold(x, 0.5, -3)
    yield F.elu(x, 0.7), F.selu(x), F.celu(x, 2), x.sigmoid(), F.logsigmoid(x), F.softsign(x)
    yield F.hardsigmoid(x), F.hardswish(x), F.silu(x), F.mish(x), F.softplus(x, 2, 5)
    yield x.isnan(), x.isinf(), x.isfinite(), x.isposinf(), x.isneginf()


@family(randn(3, 6, 18) * 3, randn(6), also=(randn(2, 6, 4), randn(6)))
def activations(x, slope):
    yield F.gelu(x), F.gelu(x, approximate="tanh"), F.prelu(x, slope), F.glu(x, 1)
    yield x.softmax(-1), x.softmax(0), (x * 100).softmax(1), x.log_softmax(-1), x.log_softmax(1)
    yield x.softmax(1, dtype=torch.float64), F.dropout(x, 0.5, training=False)


@family(integers(-50, 50, 4, 13), torch.tensor([3, -3, 7, -7, 1, -1, 2, 5, 11, -2, 4, 9, -8]))
@family(integers(-128, 127, 37, dtype=torch.int8), integers(1, 99, 37).byte(), name="_narrow")
def integer_arithmetic(a, b):
    yield a + b, a - b, a * b, a * a, b * 3 - 77, a / b, a // b, a % b, a.fmod(b), a // -4, a % -4
    yield torch.div(a, b, rounding_mode="trunc"), a**2, a.abs(), -a, a.sign(), a.clamp(-3, 9)
    yield a & b, a | b, a ^ b, ~a, a & 6, a.maximum(b), b ** (a % 3), a.relu(), a.floor()
    yield a == b, a != b, a < b, a <= b, a > b, a >= b, a > 2.5, a == 3
    yield a.sum(), b.sum(0), a.amax(), a.argmin(), a.cumsum(-1), a * 0.5, b.abs().sqrt()


@family(randn(4, 9), integers(-3, 3, 4, 9), randn(4, 9, seed=1) > 0)
def logic_and_promotion(x, n, mask):
    yield mask & (x > 0), mask | (n < 0), mask ^ (x < 1), ~mask, mask + mask, mask * mask
    yield x.logical_and(n), n.logical_or(mask), x.logical_xor(mask), n.logical_not()
    yield torch.where(mask, x, n), torch.where(mask, 1, 2), torch.where(mask, 1.5, n)
    yield x.masked_fill(mask, -math.inf), n.masked_fill(mask[0], 7), x.tril(), n.triu(2)
    yield x + n, n + mask, x * mask, n + 1.5, mask + 1, n.int() + n.sum(), x + x.double().sum()
    yield (x * 9).int(), x.bool(), n.float(), mask.long(), n.byte(), x.type_as(n), x.to(mask)
    yield x.half(), x.bfloat16(), x.double(), x.half() + x.bfloat16(), x.half() * 3 + 1
    yield x.bfloat16().float(), x.half().sum(1), x.bfloat16().softmax(-1), x.double().exp()


@family(randn(4, 5, 19), also=(randn(2, 9, 3),))
def reductions(x):
    yield x.sum(), x.sum(0), x.sum((0, 2), keepdim=True), x.sum(1, dtype=torch.float64)
    yield x.mean(), x.mean(-1), x.mean((0, 1)), x.prod(1), x[0, 0].prod(), x.cumsum(1)
    yield x.max(), x.min(), x.amax((1, 2)), x.amin(0), x.max(1), x.min(-1, keepdim=True)
    yield x.argmax(), x.argmin(1), x.round().argmax(-1), x.log().argmax(-1), x.log().amax(0)
    yield x.var(), x.var(1), x.std((0, 2), correction=0), torch.var_mean(x, 2, keepdim=True)
    yield torch.std_mean(x, 0), x.logsumexp(1), x.norm(dim=1), F.normalize(x, dim=-1)
    yield [torch.linalg.vector_norm(x, order, 2) for order in (0, 1, 3, math.inf, -math.inf)]
    yield (x > 2).any(), (x > 1).any(1), (x > -1).all(2), (x > -9).all(), (x > 1).any((0, 2))
    yield x.round().count_nonzero(1), x.diff(dim=1), x.diff(n=2, prepend=x[..., :1])


@family(randn(4, 6, 10), also=(randn(7, 6, 5),))
def views(x):
    batch = x.shape[0]
    yield x.view(-1, x.shape[2]), x.reshape(batch, 2, 3, -1), x.flatten(1), x.ravel()
    yield x.unflatten(1, (3, -1)), x.unsqueeze(-1), x[:, :1].squeeze(1), x.view_as(x)
    yield x.permute(2, 0, 1), x.transpose(0, 2), x.mT, x[0].t(), x[0].T, x.movedim(0, -1)
    yield x[1], x[:, -1], x[1:, ::2, -3:], x[..., 1:-1:2], x[:, 4:2], x[:, -99:99], x[-1:]
    yield x.narrow(1, 2, 3), x[:, :1].expand(2, -1, 3, -1), x[0].expand_as(x), x.unfold(2, 3, 2)
    yield x.split(4, 1), x.split([1, 5], 1), x.chunk(4, 1), x.unbind(1), x.tensor_split(4, 1)
    yield x[:, :4, :3].diagonal(1, 1, 2), x.transpose(1, 2).reshape(batch, -1), x.mT.contiguous()
    yield torch.meshgrid(x[0, 0], x[0, :, 0], indexing="xy"), torch.broadcast_tensors(x, x[0])


@family(randn(2, 8, 6, 4), also=(randn(3, 8, 6, 4),))
def movement(x):
    yield (
        torch.cat([x, x * 2], 1),
        torch.cat([x, x[..., :2].long(), x], -1),
        torch.stack([x, -x], 2),
    )
    yield x.repeat(2, 1, 1, 3), x.tile(2), x.repeat_interleave(3, 1), x.flip(0, 3)
    yield x.roll(3, 1), x.roll((-1, 2), (2, 3)), x.roll(5), F.pixel_shuffle(x, 2)
    yield F.pixel_unshuffle(x, 2), x.select_scatter(x[:, 0] * 2, 1, 3)
    yield x.slice_scatter(x[:, :3] * 2, 1, 1, 7, 2), x.diagonal_scatter(x[:, 0].mT, 0, 1, 2)
    yield F.channel_shuffle(x, 2), F.unfold(x, (2, 3), (2, 1), 1, 2), F.unfold(x[0], 2)
    yield F.pad(x, (1, 2)), F.pad(x, (2, -1, 0, 3), value=1.5), F.pad(x, (0, 0, 0, 0, 1, 1))
    yield [F.pad(x, (1, 2, 3, 0), mode) for mode in ("reflect", "replicate", "circular")]


@family(randn(5, 7), also=(randn(9, 3),))
def creation(x):
    rows, columns = x.shape
    yield torch.zeros(rows, 2), torch.ones(3, dtype=torch.int32), torch.full((columns,), 2.5)
    yield torch.zeros_like(x), torch.ones_like(x, dtype=torch.bool), torch.full_like(x, 3)
    yield x.new_zeros(rows), x.new_ones(()), x.new_full((2, 2), -1), torch.tensor([1.5, 2]) + 1
    yield torch.arange(rows), torch.arange(2, columns + 9, 3), torch.arange(rows, 0, -1)
    yield torch.arange(0, 1, 0.125), torch.arange(columns, dtype=torch.float32), torch.eye(3, 4)
    yield torch.linspace(-1, 2, 7), torch.scalar_tensor(3), x * rows + columns, x / math.sqrt(5)


@family(randn(6, 5, 4), integers(0, 4, 3, 2), torch.tensor([3, 0, 2]), integers(0, 4, 6, 5, 4))
def indexing(x, pairs, distinct, everywhere):
    yield x[pairs], x[:, pairs], x[pairs, pairs], x[pairs, :, pairs], x[..., -1 - distinct]
    yield x[pairs[:, :1], distinct], x.index_select(1, distinct), F.embedding(pairs, x[0])
    yield x.gather(1, everywhere), x.gather(2, everywhere[:3, :2]), F.one_hot(pairs, 5)
    yield (
        x.scatter_add(0, everywhere, x),
        x.scatter(1, everywhere[:, :1], x),
        x.scatter(2, everywhere, 9),
    )
    yield x.index_add(0, pairs.flatten(), x, alpha=2), x.index_copy(1, distinct, x[:, :3] * 2)
    yield x.index_put((distinct,), x[0]), x.index_put((pairs, pairs), x[0, 0], accumulate=True)
    yield x.index_put((x > 0,), x[0, 0, 0]), x[x > 1], x[:, x[0] > 0], x.masked_select(x[0] < 0)
    yield (x > 1).nonzero(), torch.where(everywhere == 2)


@family(
    randn(2, 3, 7, 17),
    randn(17, 21),
    randn(21),
    also=(randn(3, 3, 2, 17), randn(17, 21), randn(21)),
)
def products(x, w, b):
    rows = x[0, 0]
    yield x @ w, rows @ w, rows[0] @ w, x @ w[:, 0], x @ x.mT, x @ x[0].mT, b @ b, w.mv(b)
    yield F.linear(x, w.T), F.linear(x, w.T, b), F.linear(rows[0], w.T, b), x[0].bmm(x[1].mT)
    yield b.addmm(rows, w), b.addmm(rows, w, beta=0.5, alpha=2), (b / 0).addmm(rows, w, beta=0)
    yield x[0, :, :, :1].baddbmm(x[0], x[1].mT), b.outer(w[0]), w[:, 0].addmv(w, b)
    yield torch.einsum("bhqd,bhkd->bhqk", x, x), torch.einsum("...d,de,e->...", x, w, b)
    yield torch.einsum("ii->i", w[:, :17]), torch.einsum("ij,j", w, b), w.long().T @ w.long()
    yield x.double() @ w.double(), rows.bfloat16() @ w.bfloat16()


@family(randn(2, 4, 5, 8), randn(2, 4, 9, 8), also=(randn(3, 4, 11, 8), randn(3, 4, 2, 8)))
def attention(q, k):
    attend, v = F.scaled_dot_product_attention, k.flip(-1)
    bias = q[:, :1, :, :1] * k[:, :1, :, 0].unsqueeze(2)
    yield attend(q, k, v), attend(q, k, v, is_causal=True), attend(q, k, v[..., :3], scale=0.7)
    yield attend(q, k, v, bias), attend(q, k, v, bias > 0), attend(q, k, v, bias[0, 0] > 0.5)
    yield attend(q, k[:, :2], v[:, :2], enable_gqa=True), attend(q[0], k[0], v[0])


@family(randn(2, 6, 5, 9) + 3, randn(6), randn(9), also=(randn(3, 6, 2, 9), randn(6), randn(9)))
def normalization(x, c, w):
    yield F.layer_norm(x, (9,), w, w * 2), F.layer_norm(x, x.shape[2:]), F.rms_norm(x, (9,), w)
    yield F.batch_norm(x, c, c.abs(), c * 2, -c), F.batch_norm(x, None, None, training=True)
    yield F.group_norm(x, 3, c, -c), F.group_norm(x, 1), F.instance_norm(x, weight=c, bias=c)
    yield aten.native_layer_norm(x, [9], w, None, 1e-3), F.rms_norm(x, (9,), eps=0.1)
    yield aten._weight_norm(c.outer(w), c[:, None]), aten._weight_norm(c.outer(w), w[None], 1)


@family(
    randn(2, 4, 9, 11),
    randn(6, 4, 3, 3) / 4,
    randn(6),
    also=(randn(3, 4, 12, 8), randn(6, 4, 3, 3) / 4, randn(6)),
)
def convolution(x, w, b):
    yield F.conv2d(x, w), F.conv2d(x, w, b, 2, 1), F.conv2d(x, w, b, (1, 2), (2, 0), (2, 1))
    yield F.conv2d(x, w[:, :2], b, groups=2), F.conv2d(x, w[:4, :1], padding=1, groups=4)
    yield F.conv2d(x, w[..., :1, :1]), F.conv2d(x, w[..., :2], padding="same"), F.conv2d(x[0], w)
    yield F.conv1d(x[:, :, 0], w[:, :, 0], b, 2, 2), F.conv3d(x[:, None], w[:, None, :2], b)
    yield (
        F.conv_transpose2d(x, w.transpose(0, 1), b, 2, 1, 1),
        F.conv_transpose2d(x, w[:4], groups=2),
    )
    yield F.conv_transpose1d(x[:, :, 0], w[:4, :, 0], stride=3, padding=4, dilation=2)


@family(randn(2, 4, 5, 6), randn(4, 3, 4, 5) / 4, also=(randn(2, 4, 7, 3), randn(4, 3, 4, 5) / 4))
def transposed_convolution(x, w):
    b = w[0, :, 0, 0]
    yield F.conv_transpose2d(x, w, b, (2, 3), (1, 4), (0, 2))
    yield F.conv_transpose2d(x, w, None, (2, 5), groups=2)
    yield F.conv_transpose2d(x, w[..., :2, :2], b, (3, 2), 0, (2, 1))
    yield F.conv_transpose2d(x, w[:, :1], None, (2, 1), (0, 3), groups=4, dilation=2)
    yield F.conv_transpose3d(x[:, :, None], w[:, :, None, :2, :2], b, (1, 2, 2))


@family(randn(2, 3, 9, 12), also=(randn(3, 3, 15, 18),))
def pooling(x):
    yield F.max_pool2d(x, 2), F.max_pool2d(x, 3, 2, 1), F.max_pool2d(x, 2, 3, 1, 2, ceil_mode=True)
    yield F.max_pool2d(x.round(), 3, 2, 1, return_indices=True)
    yield F.avg_pool2d(x, 2), F.avg_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 2, divisor_override=3)
    yield [F.avg_pool2d(x, (4, 3), (3, 2), (1, 0), True, counted) for counted in (True, False)]
    yield F.avg_pool1d(x[0], 3), F.avg_pool3d(x, 2), F.max_pool3d(x, 2), F.adaptive_avg_pool2d(x, 1)


@family(randn(2, 3, 9, 12))
def resizing(x):
    yield F.adaptive_avg_pool2d(x, (3, 4)), F.adaptive_avg_pool2d(x, (4, 17))
    yield F.adaptive_max_pool2d(x, (2, 5), return_indices=True), F.adaptive_avg_pool1d(x[0], 5)
    yield F.interpolate(x, scale_factor=2), F.interpolate(x, scale_factor=(1.75, 1.05))
    yield F.interpolate(x, scale_factor=(1, 2.05)), F.interpolate(x, scale_factor=(14, 1.05))
    yield (
        F.max_pool1d(x[0], 3, 2),
        F.interpolate(x, (7, 25)),
        F.interpolate(x, (7, 25), mode="nearest-exact"),
    )
    for mode in ("bilinear", "bicubic"):
        yield F.interpolate(x, (5, 20), mode=mode), F.interpolate(x, scale_factor=1.5, mode=mode)
        yield F.interpolate(x, (13, 1), mode=mode, align_corners=True)
    yield F.interpolate(x[0], 7, mode="linear"), F.interpolate(x[None], 4, mode="trilinear")


@family(torch.empty(0, 4, 5), randn(2, 5), torch.tensor(2.5))
def empty_and_scalar_tensors(none, some, scalar):
    yield none.sum(0), none.prod(0), none.mean(0), none.amax(1), none.argmax(2).reshape(2, 0, 7)
    yield torch.cat([none[:, 0], some]), none @ some.T, none[:, 0].T @ none[:, 1], none.softmax(-1)
    yield (none > 0).any(), (none > 0).all(), none.nonzero(), some[none[:, 0, 0].long()]
    yield scalar.sum(), scalar.softmax(0), scalar.argmax(), scalar.flatten(), scalar.cumsum(0)
    yield scalar.squeeze(), scalar.unsqueeze(0), scalar.expand(2, 3), scalar.t(), some * scalar


@pytest.mark.parametrize("case", family, ids=str)
def test_family_matches_eager(case):
    case.check()


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: F.embedding(i, x),
        lambda x, i: x[i],
        lambda x, i: x.gather(0, i[:, None]),
        lambda x, i: x.index_put((i,), x[0]),
        lambda x, i: x.index_add(0, i, x[:2]),
    ],
    ids=["embedding", "index", "gather", "index_put", "index_add"],
)
def test_an_index_out_of_range_is_an_error(function):
    x = randn(4, 3)
    model = compile_program(function, x, torch.tensor([0, 1]))
    for index in (4, -5, 2**40):
        with pytest.raises(tensmith.Error, match="out of range"):
            model(x, torch.tensor([0, index]))


def test_schemas_are_those_of_pytorch(cli_path):
    """A file leaves out the arguments that have their defaults, so ours must be the same."""
    program = cli_path.parents[1] / "tests" / "ops" / "list_operators"
    operators = json.loads(subprocess.run([program], capture_output=True, check=True).stdout)
    assert "aten.conv2d.default" in operators
    for target, parameters in operators.items():
        space, name, overload = target.split(".")
        theirs = getattr(getattr(getattr(torch.ops, space), name), overload)._schema.arguments
        assert [(p["name"], p["keyword_only"], "default" in p) for p in parameters] == [
            (a.name, a.kwarg_only, a.has_default_value()) for a in theirs
        ], target
        for ours, argument in zip(parameters, theirs, strict=True):
            if "default" in ours and not ours["hint"]:
                repeated = [ours["default"]] * (argument.N or 1)
                assert argument.default_value in (ours["default"], repeated), target
