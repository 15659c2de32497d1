"""What an exported program means: aliasing, mutation, state, dynamic sizes and control flow."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim

import tensmith
from torch_models import Function, assert_close, assert_matches, compile_program, export, randn


def through_slices(x, y):
    x = x * 2
    x[1] = y[0]
    x[:, 1::2] += y[:, ::2]
    x[-1, -2:].zero_()
    return x


def through_a_chain_of_views(x, y):
    x = x + 1
    earlier = x.view(2, 12)
    x.t()[2:5].unsqueeze(0).transpose(1, 2).mul_(y[:, :3])
    x.diagonal(1).fill_(7)
    x.unfold(1, 2, 3).neg_()
    return x, earlier


def through_the_parts_of_a_split(x, y):
    x = x.clone()
    left, right = x.chunk(2, 1)
    left.add_(right)
    right.copy_(y[0, :3])
    x.unbind(0)[2].sigmoid_()
    return x, left


def through_as_strided(x, y):
    x = x.t().clone()
    x.as_strided((3, 2), (7, 2), 1).add_(y[:3, :2])
    return x, x.as_strided((2, 3), (1, 1))


def reshape_copies_only_where_pytorch_does(x, y):
    x = x.clone()
    x.reshape(24)[3] = 9
    x.t().reshape(24).add_(1)
    x.contiguous().sub_(y)
    x.t().contiguous().mul_(5)
    x.float().div_(2)
    x.double().add_(3)
    F.dropout(x, 0.5, training=False).neg_()
    return x


def values_taken_before_a_write_stay(x, y):
    same, copy = x * 1.0, x.clone()
    x.sub_(y)
    return same, copy, x + 0


def overlapping_copy(x, y):
    x[:, 2:] = x[:, :-2].clone()
    x[:, :2] = y[:, :2]
    return x.sum(1)


def swapped_inputs(x, y):
    old = x.clone()
    x.copy_(y)
    y.copy_(old)
    return old[0]


def transposed_in_place(x, y):
    x[:, :4] = x[:, :4].t().clone()
    return y


def in_place_operators(x, y):
    z = x.clone().relu_().add_(y, alpha=2).clamp_(-1, 1).pow_(2).masked_fill_(y > 1, -3)
    z[z > 0.5] = 0
    z[torch.tensor([3, 0])] = y[:2]
    z.index_add_(0, torch.tensor([1, 1]), y[2:])
    counts = (y * 9).long()
    counts //= 2
    counts |= 1
    return z, counts, F.silu(y * 2, inplace=True), (x * 3).unsqueeze_(0), x.half().add_(y)


def out_arguments(x, y):
    z = torch.empty_like(x)
    torch.add(x, y, out=z)
    torch.mul(x[0], 3, out=z[1])
    return z


def inputs_and_views_as_outputs(x, y):
    y.mul_(2)
    return x, x, x.t(), y, y[1]


def inside_no_grad(x, y):
    with torch.no_grad():
        x.add_(1)
        z = x * y
    return z + x


@pytest.mark.parametrize(
    "program",
    [
        through_slices,
        through_a_chain_of_views,
        through_the_parts_of_a_split,
        through_as_strided,
        reshape_copies_only_where_pytorch_does,
        values_taken_before_a_write_stay,
        overlapping_copy,
        swapped_inputs,
        transposed_in_place,
        in_place_operators,
        out_arguments,
        inputs_and_views_as_outputs,
        inside_no_grad,
    ],
)
def test_views_and_writes(program):
    inputs = randn(4, 6), randn(4, 6, seed=1)
    assert_matches(compile_program(program, *inputs), program, *inputs)


def test_only_written_inputs_are_marked_as_mutated():
    model = compile_program(overlapping_copy, randn(4, 6), randn(4, 6))
    assert [info.mutated for info in model.inputs] == [True, False]


@pytest.mark.parametrize(
    "program",
    [lambda x: x.t_() + 1, lambda x: x.as_strided_((2,), (3,)) + 1],
    ids=["t_", "as_strided_"],
)
def test_an_input_cannot_change_its_layout(program):
    with pytest.raises(tensmith.Error, match="shape or strides of an input"):
        compile_program(program, randn(3, 3))


def test_writes_through_views_of_dynamic_size():
    def program(x):
        x[:, ::2] *= 3
        x.t()[0, -1] = 5
        x.view(-1)[:1].neg_()
        return x.sum(0)

    model = compile_program(program, randn(5, 4), dynamic=[{0: Dim.DYNAMIC}])
    for rows in (1, 2, 5, 19):
        assert_matches(model, program, randn(rows, 4))


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(3))
        self.register_buffer("history", torch.zeros(4, 3), persistent=False)
        self.register_buffer("scale", torch.full((3,), 2.0))
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, x):
        before = self.total * self.scale
        self.total += x
        self.history.index_copy_(0, self.calls.view(1) % 4, x[None])
        self.calls.add_(1)
        return before, self.history.sum(0), self.calls + 0


@pytest.mark.parametrize("functional", [False, True], ids=["as_exported", "decomposed"])
def test_written_buffers_keep_state(functional):
    program = export(Accumulator(), randn(3))
    model = tensmith.compile(program.run_decompositions() if functional else program)
    assert {info.name for info in model.state} == {"total", "history", "calls"}
    for _ in range(2):
        eager = Accumulator()
        for step in range(6):
            assert_matches(model, eager, randn(3, seed=step))
        model.reset_state()


def test_a_tensor_made_from_a_list_is_new_on_each_call():
    def program(x):
        return torch.tensor([1.0, 2.0]).add_(x)

    model = compile_program(program, randn(2))
    for _ in range(2):
        assert_matches(model, program, randn(2))


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(11, 8), nn.Linear(8, 11)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        return self.head(self.embed(tokens))


def test_tied_weights_are_one_parameter():
    module, tokens = Tied(), torch.tensor([[3, 10, 0]])
    model = compile_program(module, tokens)
    assert_matches(model, module, tokens)
    (weight,) = [info.name for info in model.parameters if info.shape == (11, 8)]
    module.embed.weight.data = randn(11, 8)
    assert_matches(model.with_parameters({weight: module.embed.weight.data}), module, tokens)


class Strided(nn.Module):
    def __init__(self):
        super().__init__()
        storage = randn(6, 8)
        self.turned = nn.Parameter(storage.t())
        self.register_buffer("gapped", randn(3, 20)[1, 2:14:2])
        self.register_buffer("repeated", randn(1).expand(6))
        self.constant = storage[2:3, :6].clone()
        self.convolution = nn.Conv2d(2, 3, 2).to(memory_format=torch.channels_last)

    def forward(self, x):
        y = x @ self.turned * self.gapped + self.repeated + self.constant
        return y, self.convolution(x.view(1, 2, 2, 4))


@pytest.mark.filterwarnings("ignore:No complete tensor found")
def test_weights_may_be_strided_views():
    module = Strided()
    assert_matches(compile_program(module, randn(2, 8)), module, randn(2, 8))


class Nested(nn.Module):
    def forward(self, pair, *, scale, negate, absent=None):
        first, second = pair
        total = first + second * scale
        return {"total": -total if negate else total, "nothing": absent, "parts": (first[0], 3)}


def test_nested_inputs_and_outputs_are_flat():
    a, b, scale = randn(2, 3), randn(3), randn(1)
    keywords = {"scale": scale, "negate": True, "absent": None}
    model = tensmith.compile(torch.export.export(Nested(), ((a, b),), keywords))
    assert [info.name for info in model.inputs] == ["pair_0", "pair_1", "scale"]
    total, part, number = model(a, b, scale=scale)
    assert_close(total, -(a + b * scale), "total")
    assert torch.equal(part, a[0])
    assert number.item() == 3


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(16, 2, 24, batch_first=True)
        self.positions = nn.Parameter(randn(32, 16))

    def forward(self, x):
        return self.layer(x + self.positions[: x.shape[1]]).sum(1)


def test_one_model_serves_every_size_in_range():
    module = Block()
    sizes = [{0: Dim("batch"), 1: Dim("length", max=32)}]
    model = compile_program(module, randn(3, 5, 16), dynamic=sizes)
    for batch, length in [(3, 5), (1, 1), (1, 32), (7, 2), (0, 4), (2, 0)]:
        assert_matches(model, module, randn(batch, length, 16))
    with pytest.raises(tensmith.Error, match="32"):
        model(randn(1, 33, 16))


def test_sizes_are_computed_on_each_call():
    def program(x):
        for _ in range(2):
            x = F.avg_pool1d(F.pad(x, (0, x.shape[1] % 2)), 2)
        return x[:, : x.shape[1] // 2] / x.shape[1] ** 0.5, x.shape[1] * 2 + 1

    model = compile_program(program, randn(2, 37), dynamic=[{1: Dim.DYNAMIC}])
    for length in (37, 16, 18, 51):
        assert_matches(model, program, randn(2, length))


def test_derived_sizes_are_checked():
    def program(x, y):
        return x[::2] + y[1:]

    n = Dim("n", min=2)
    model = compile_program(program, randn(6), randn(4), dynamic=[{0: 2 * n}, {0: n + 1}])
    assert_matches(model, program, randn(10), randn(6))
    for sizes in [(9, 5), (10, 7)]:
        with pytest.raises(tensmith.Error, match="inputs_"):
            model(*map(randn, sizes))


def test_a_branch_taken_while_exporting_is_checked():
    def program(x):
        return x * 2 if x.shape[0] % 3 == 0 else x

    model = compile_program(program, randn(6), dynamic=[{0: Dim.AUTO}])
    assert_matches(model, program, randn(9))
    with pytest.raises(tensmith.Error, match="% 3"):
        model(randn(7))


def test_unrelated_sizes_that_meet_must_be_equal():
    model = compile_program(torch.add, randn(4), randn(4), dynamic=[{0: Dim.DYNAMIC}] * 2)
    assert_matches(model, torch.add, randn(7), randn(7, seed=1))
    with pytest.raises(tensmith.Error, match="inputs_"):
        model(randn(7), randn(5))


def test_an_integer_input():
    def program(x, count):
        return x.expand(count, 3) * count

    model = compile_program(program, randn(3), 4, dynamic=[None, Dim.DYNAMIC])
    for count in (2, 5):
        assert_close(model(randn(3), torch.tensor(count))[0], program(randn(3), count), count)


def test_cond_takes_either_branch():
    def program(x, y):
        by_data = torch.cond(x.sum() > 0, lambda a, b: a @ b, lambda a, b: a.cos() + b[0], (x, y))
        return by_data, torch.cond(x.shape[0] > 3, torch.sin, torch.exp, (x,))

    model = compile_program(program, randn(5, 3), randn(3, 3), dynamic=[{0: Dim.DYNAMIC}, None])
    for x in (randn(5, 3).abs(), -randn(2, 3).abs()):
        (product, function), y = model(x, randn(3, 3)), randn(3, 3)
        assert_close(product, x @ y if x.sum() > 0 else x.cos() + y[0], "by data")
        assert_close(function, x.sin() if len(x) > 3 else x.exp(), "by size")


def test_while_loop_runs_as_often_as_its_data_says():
    def program(x, matrix, steps):
        def step(i, v):
            return i + 1, torch.tanh(v @ matrix) + i

        return while_loop(lambda i, v: i < steps, step, (torch.tensor(0), x))

    x, matrix = randn(2, 5), randn(5, 5) / 3
    model = compile_program(program, x, matrix, torch.tensor(2))
    want = x
    for steps in range(4):
        count, got = model(x, matrix, torch.tensor(steps))
        assert count.item() == steps
        assert_close(got, want, steps)
        want = torch.tanh(want @ matrix) + steps


def test_guards_against_overflow_hold():
    def convolve(x, filters):
        return F.conv3d(x, filters, padding="same")

    sizes = dict.fromkeys(range(2, 5), Dim.AUTO)
    example = randn(1, 2, 6, 7, 8), randn(2, 2, 5, 7, 9)
    program = export(convolve, *example, dynamic=[sizes, sizes])
    assert any(str(2**63 - 1) in guard for guard in program._guards_code)
    assert_matches(tensmith.compile(program), convolve, *example)


def test_scan_runs_along_a_dynamic_axis():
    def program(start, rows):
        return scan(lambda total, row: (total + row, total * row), start, rows)

    model = compile_program(program, randn(3), randn(4, 3), dynamic=[None, {0: Dim.DYNAMIC}])
    for start, rows in [(randn(3), randn(length, 3)) for length in (1, 6)]:
        totals = start + rows.cumsum(0)
        last, products = model(start, rows)
        assert_close(last, totals[-1], "carried")
        assert_close(products, (totals - rows) * rows, "stacked")


def test_sizes_that_depend_on_data():
    def program(x):
        places = (x > 0).nonzero()
        kept = x[places[:, 0], places[:, 1]]
        return places, torch.cat([kept.exp(), x[0]]), kept.sum(), torch.ones(places.shape[0] + 1)

    model = compile_program(program, randn(4, 5), dynamic=[{0: Dim.DYNAMIC}])
    for x in (randn(4, 5), -torch.ones(3, 5), torch.ones(300, 5), torch.eye(1, 5)):
        assert_matches(model, program, x)


def test_a_number_read_from_a_tensor_is_checked_as_the_model_says():
    def program(x, count):
        n = count.item()
        torch._check(n >= 0)
        torch._check(n <= x.shape[0])
        return x[:n] * x[0].item()

    model = compile_program(program, randn(6), torch.tensor(2))
    for count in (0, 3, 6):
        assert_matches(model, program, randn(6), torch.tensor(count))
    for count in (-1, 7):
        with pytest.raises(tensmith.Error):
            model(randn(6), torch.tensor(count))


@pytest.fixture(scope="module")
def dynamic_program():
    sizes = [{0: Dim("rows", max=64), 1: Dim("columns")}]
    return export(Function(lambda x: x.softmax(1).sum(0)), randn(3, 4), dynamic=(tuple(sizes),))


def test_options_fix_or_bound_sizes(dynamic_program):
    eager = dynamic_program.module()
    fixed = tensmith.compile(dynamic_program, shape={"inputs_0": (1, 9)})
    assert fixed.inputs[0].shape == (1, 9)
    assert_matches(fixed, eager, randn(1, 9))

    bounded = tensmith.compile(dynamic_program, dim={"inputs_0.0": 5, "inputs_0.1": (2, 8)})
    assert bounded.inputs[0].shape[0] == 5
    assert_matches(bounded, eager, randn(5, 8))
    for shape in [(4, 8), (5, 9), (5, 1)]:
        with pytest.raises(tensmith.Error, match="inputs_0"):
            bounded(randn(*shape))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dim": {"batch": 1}}, r"no size named 'batch'.*inputs_0\.0"),
        ({"dim": {"inputs_0.0": 65}}, r"must be 0\.\.64"),
        ({"dim": {"inputs_0.0": "many"}}, "expected NAME=N"),
        ({"shape": {"x": (1, 2)}}, "its inputs are inputs_0"),
        ({"shape": {"inputs_0": (1, 2, 3)}}, "has rank 3"),
        ({"dim": {"inputs_0.0": 2}, "shape": {"inputs_0": (3, 3)}}, "given the other options"),
    ],
)
def test_bad_size_options(dynamic_program, options, message):
    with pytest.raises(tensmith.Error, match=message):
        tensmith.compile(dynamic_program, **options)
