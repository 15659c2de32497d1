"""The CPU kernels at sizes that reach their blocking, their edges and their special forms."""

import pytest
import torch
from torch import nn
from torch.export import Dim

import tensmith
from torch_models import assert_relative_error, compile_program, randn


def check(model, program, *inputs):
    with torch.no_grad():
        want = program(*inputs)
    assert_relative_error(model(*inputs)[0], want, limit=1e-5)


def kinds(model):
    return [kernel["kind"] for kernel in model.report["kernels"] if kernel["launches"]]


class Residual(nn.Module):
    def __init__(self, channels, padding):
        super().__init__()
        self.first = nn.Conv2d(channels, 72, 3, padding=padding)
        self.norm = nn.BatchNorm2d(72)
        self.second = nn.Conv2d(72, 72, 3, padding=1)

    def forward(self, x):
        x = self.norm(self.first(x)).relu()
        return (x + self.second(x)).relu()


@pytest.mark.parametrize(
    ("height", "width", "padding"), [(32, 32, 1), (23, 41, 0), (250, 3, (2, 1))]
)
def test_winograd_convolutions(height, width, padding):
    torch.manual_seed(0)
    network = Residual(100, padding)
    x = randn(2, 100, height, width)
    model = compile_program(network, x, dynamic=[{0: Dim.DYNAMIC}])
    assert kinds(model).count("map") > 2  # the transforms, beside the changes of layout
    for batch in (1, 3):
        check(model, network, randn(batch, 100, height, width))
    network.second.weight.data = randn(72, 72, 3, 3)
    check(model.with_parameters({"second.weight": network.second.weight.data}), network, x)


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.branches = nn.ModuleList(nn.Linear(30, width) for width in (8, 21, 40, 5))

    def forward(self, x):
        return torch.cat([branch(x).tanh() for branch in self.branches], -1)


def test_products_write_straight_into_a_concatenation():
    network = Branches()
    model = compile_program(network, randn(9, 30))
    assert kinds(model) == ["product"] * 4
    check(model, network, randn(9, 30))


@pytest.mark.parametrize("transposed", [False, True])
def test_products_of_two_inputs_at_every_edge(transposed):
    def multiply(a, b):
        return a @ (b.mT if transposed else b)

    def operands(rows, depth, columns):
        b = randn(2, columns, depth) if transposed else randn(2, depth, columns)
        return randn(2, rows, depth, seed=1), b

    dynamic = {1: Dim.DYNAMIC, 2: Dim.DYNAMIC}
    model = compile_program(multiply, *operands(5, 6, 7), dynamic=[dynamic, dynamic])
    for sizes in [(1, 1, 1), (2, 2500, 65), (7, 33, 17), (301, 1030, 130), (13, 64, 64)]:
        check(model, multiply, *operands(*sizes))
    assert torch.equal(model(*operands(3, 0, 5))[0], torch.zeros(2, 3, 5))


def test_one_row_by_a_transposed_input_is_dot_products():
    def multiply(a, b):
        return a @ b.mT

    inputs = randn(3, 1, 70), randn(3, 257, 70)
    model = compile_program(multiply, *inputs)
    assert kinds(model) == ["reduce"]
    check(model, multiply, *inputs)


@pytest.mark.parametrize("causal", [False, True])
def test_attention_needs_no_memory_for_its_scores(causal):
    def attend(q, k, v):
        heads = (x.transpose(1, 2) for x in (q, k, v))
        mixed = nn.functional.scaled_dot_product_attention(*heads, is_causal=causal)
        return mixed.transpose(1, 2).flatten(2)

    def operands(batch, length):
        return [randn(batch, length, 3, 40, seed=seed) for seed in range(3)]

    sizes = {0: Dim("batch"), 1: Dim("length")}
    model = compile_program(attend, *operands(2, 5), dynamic=[sizes] * 3)
    assert kinds(model) == ["product"]
    assert model.report["entries"][0]["workspace_bytes"] == 0
    for batch, length in [(1, 1), (2, 72), (3, 73), (1, 1100)]:
        check(model, attend, *operands(batch, length))


@pytest.mark.parametrize(("heads", "key_heads"), [(1, 1), (4, 1), (4, 2)])
def test_attention_with_shared_heads_needs_no_memory_for_its_scores(heads, key_heads):
    def attend(q, k, v):
        return nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)

    inputs = [
        randn(1, count, 650, 8, seed=seed)
        for seed, count in enumerate((heads, key_heads, key_heads))
    ]
    model = compile_program(attend, *inputs)
    assert model.report["entries"][0]["workspace_bytes"] < 650 * 650
    check(model, attend, *inputs)


def by_hand(mask_scores):
    return lambda q, k, v, mask: mask_scores(q @ k.mT / 4, mask).softmax(-1) @ v


MASKINGS = {
    "boolean": nn.functional.scaled_dot_product_attention,
    "filled": by_hand(lambda scores, mask: scores.masked_fill(~mask, -torch.inf)),
    "added": by_hand(lambda scores, mask: scores + torch.where(mask, 0.0, -torch.inf)),
}


@pytest.mark.parametrize("length", [160, 203, None])
@pytest.mark.parametrize("masking", MASKINGS)
def test_attention_skips_the_keys_that_no_query_sees(masking, length):
    def operands(keys):
        return randn(4, 2, 150, 16), randn(4, 2, keys, 16, seed=1), randn(4, 2, keys, 16, seed=2)

    attend = MASKINGS[masking]
    keys = length or 171
    axis = Dim("keys")
    dynamic = None if length else [None, {2: axis}, {2: axis}, {3: axis}]
    q, k, v = operands(keys)
    mask = torch.ones(4, 1, 150, keys, dtype=torch.bool)
    model = compile_program(attend, q, k, v, mask, dynamic=dynamic)
    mask[0] = mask[0].tril()
    mask[1, :, :, 37:] = False
    mask[2, :, :, 1:] = False
    mask[2, :, 100, -1] = True
    mask[3, :, :80] = False  # these rows are zeros or NaN, as the formula has it
    want = attend(q, k, v, mask)
    torch.testing.assert_close(model(q, k, v, mask)[0], want, equal_nan=True)
    v[1, :, 100:] = torch.nan  # would spread if these keys were read
    torch.testing.assert_close(model(q, k, v, mask)[0], want, equal_nan=True)


def test_attention_keeps_the_weights_that_it_returns():
    def attend(q, k, v, mask):
        scores = (q @ k.mT).masked_fill(~mask, -torch.inf)
        weights = scores.softmax(-1)
        return weights @ v, weights

    inputs = *(randn(8, 150, 16, seed=seed) for seed in range(3)), torch.ones(150, 150).tril() > 0
    torch.testing.assert_close(compile_program(attend, *inputs)(*inputs), attend(*inputs))


class Siblings(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(200, 8 + 13 * i) for i in range(20))
        self.tables = nn.ModuleList(nn.Embedding(size, 64) for size in (9, 5))

    def forward(self, x, ids):
        return *(layer(x) for layer in self.layers), *(table(ids) for table in self.tables)


def test_launches_that_run_together_keep_their_results_and_errors():
    network = Siblings().requires_grad_(False)
    ids = torch.arange(500) % 5
    model = compile_program(network, randn(7, 200), ids, dynamic=[{0: Dim.DYNAMIC}, None])
    for rows in (1, 7, 900):
        inputs = randn(rows, 200), ids
        torch.testing.assert_close(model(*inputs), network(*inputs))
    with pytest.raises(tensmith.Error, match=r"index 5 is out of range for size 5\n.*embedding_1"):
        model(randn(7, 200), ids + 1)


@pytest.mark.parametrize("outputs", [2, 4, 7, 11])
def test_convolutions_with_narrow_groups(outputs):
    network = nn.Conv2d(12, 3 * outputs, 3, padding=1, groups=3)
    x = randn(2, 12, 9, 10)
    check(compile_program(network, x), network, x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_maps_that_transpose(dtype):
    def turn(a, b):
        return (a.mT + b).contiguous()

    def operands(rows, columns):
        return randn(2, rows, columns).to(dtype), randn(2, columns, rows, seed=1).to(dtype)

    sizes = {1: Dim.DYNAMIC, 2: Dim.DYNAMIC}
    dynamic = compile_program(turn, *operands(5, 6), dynamic=[sizes, sizes])
    for inputs in (operands(48, 64), operands(203, 37)):
        assert torch.equal(compile_program(turn, *inputs)(*inputs)[0], turn(*inputs))
        assert torch.equal(dynamic(*inputs)[0], turn(*inputs))


def test_a_transposed_term_is_stored_for_a_wide_product():
    def multiply(a, b):
        return a.mT @ b

    inputs = randn(70, 130), randn(70, 200, seed=1)
    model = compile_program(multiply, *inputs)
    assert kinds(model) == ["map", "product"]
    check(model, multiply, *inputs)


def test_denormal_weights_are_packed_as_zeros():
    layer = nn.Linear(2, 2, bias=False)
    layer.weight.data = torch.tensor([[1e-39, -1e-45], [2e-38, 0]])
    x = torch.full((1, 2), 2.0**100)
    assert torch.equal(compile_program(layer, x)(x)[0], x * torch.tensor([0, 2e-38]))


def test_a_long_sum_stays_accurate():
    x = torch.full((1 << 24,), 0.1)
    (total,) = compile_program(torch.sum, x)(x)
    assert total.item() == pytest.approx(x.double().sum().item(), rel=1e-5)
