"""Inference under torch.compile, against eager PyTorch."""

import math
import warnings

import pytest
import torch
from torch import nn

import tensmith
from backend_checks import assert_as_eager, compiled
from torch_models import randn

pytestmark = pytest.mark.usefixtures("fresh_dynamo")


@pytest.fixture(autouse=True)
def no_grad():
    with torch.no_grad():
        yield


@torch.library.custom_op("backend_test::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    return (x * 2).contiguous()


@double.register_fake
def _(x):
    return x.new_empty(x.shape)


@torch.library.custom_op("backend_test::bump", mutates_args=["x"])
def bump(x: torch.Tensor) -> None:
    x.add_(1)


@torch.library.custom_op("backend_test::positives", mutates_args=())
def positives(x: torch.Tensor) -> torch.Tensor:
    return x[x > 0]


@positives.register_fake
def _(x):
    return x.new_empty(torch.library.get_ctx().new_dynamic_size())


def test_one_library_serves_every_size(compilations):
    def function(x, w, count):
        padded = nn.functional.pad(x, (0, 0, 0, math.ceil(x.size(1) / 3) * 3 - x.size(1)))
        flat = (padded @ w).flatten(0, 1)
        return flat * x.size(0) ** 0.5 + count, x[:, 1:].sum(1) / x.size(1), x.size(0) * count

    fast = compiled(function, dynamic=True)
    for batch, length, count in [(4, 7, 3), (6, 10, -20), (9, 14, 100)]:
        inputs = randn(batch, length, 5), randn(5, 8), count
        assert_as_eager(fast, function, lambda inputs=inputs: inputs, rtol=1e-5, atol=1e-4)
    assert len(compilations) == 1


@pytest.mark.parametrize("dynamic", [False, True])
def test_any_strides_go_in_and_eagers_come_out(dynamic):
    def function(image, weight, gapped, repeated, conjugated):
        features = nn.functional.conv2d(image, weight).relu()
        product = gapped.t() * repeated
        views = product[1:, ::2], product.t(), (gapped + 1)[2], gapped[1:].t(), gapped
        return features, image * 2, *views, (gapped.sum(0) * 2).expand(3, -1), conjugated * 2j

    def inputs():
        image = randn(2, 3, 8, 9).contiguous(memory_format=torch.channels_last)
        conjugated = torch.view_as_complex(randn(4, 2)).conj()
        return image, randn(4, 3, 3, 3), randn(7, 20)[1:, 2::4], randn(6).expand(5, 6), conjugated

    assert_as_eager(compiled(function, dynamic=dynamic), function, inputs)


def test_as_strided_sees_where_each_input_lies():
    def function(x):
        return x.as_strided((3, 2), (1, 5), 2) + x.as_strided((3, 2), (4, 1))

    fast, memory = compiled(function), randn(40)
    for start in (0, 7):
        assert_as_eager(fast, function, lambda start=start: [memory[start : start + 4]])


def test_outputs_can_be_resized():
    result = compiled(torch.sin)(randn(3))
    assert torch.equal(result.clone(), result.resize_(1000)[:3])


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("first", [0, 1])
def test_inputs_that_are_written_may_overlap_in_any_way_on_any_call(dynamic, first):
    def function(a, b):
        a.mul_(2)
        b.add_(1)
        return a + b

    arrangements = [
        lambda x: (x[:6].clone(), x[6:12].clone()),
        lambda x: (x[:6], x[2:8]),
        lambda x: (x[3:9], x[2:8]),
        lambda x: (x[:6], x[6:12]),
        lambda x: (x[:12:2], x[1:12:2]),
        lambda x: (x, x),
    ]
    fast = compiled(function, dynamic=dynamic)
    for arrange in arrangements[first:] + arrangements[:first]:
        assert_as_eager(fast, function, lambda arrange=arrange: arrange(randn(14)))


def test_overlap_that_torch_cannot_see_is_an_error():
    array = randn(8).numpy()
    fast = compiled(lambda a, b: a.mul_(2) + b)
    with pytest.raises(tensmith.Error, match="shares memory with another"):
        fast(torch.from_numpy(array[:6]), torch.from_numpy(array[2:]))


def test_a_write_counts_as_a_change_for_autograd():
    x = randn(3)
    before = x._version
    compiled(lambda x: x.add_(1))(x)
    assert x._version > before


def test_numbers_may_change_between_calls(compilations):
    def function(x, scale, shift, flag):
        return (x * scale + shift).clamp(min=0) if flag else x

    fast = compiled(function)
    for step in range(6):
        assert_as_eager(fast, function, lambda step=step: (randn(5), 0.3 + step, 2 - step, True))
    assert len(compilations) == 2


def test_sizes_may_come_from_data():
    def function(x, n):
        count = n.item()
        torch._check(count >= 0)
        return x.nonzero(), x[x > 0] * x.max().item(), torch.arange(count) * 2, count + 1

    fast = compiled(function)
    for seed in range(3):
        assert_as_eager(
            fast, function, lambda s=seed: (randn(4, 5, seed=s).relu(), torch.tensor(s))
        )
    with pytest.raises(RuntimeError):
        fast(randn(4, 5), torch.tensor(-1))


def test_control_flow_and_constants():
    def function(x):
        y = torch.cond(x.sum() > 0, lambda x: x * torch.tensor(3.0), torch.cos, (x,))
        return y + torch.tensor([1.0, -math.inf, 3.0])

    fast = compiled(function)
    for sign in (1, -1):
        assert_as_eager(fast, function, lambda sign=sign: [randn(3).abs() * sign])


def test_graph_breaks(capsys):
    def function(x):
        y = x.sin().t()
        print("between")
        return y.cos() if y.sum() > 0 else y - 1

    fast = compiled(function, fullgraph=False)
    for rows in (3, 4, 5):
        assert_as_eager(fast, function, lambda rows=rows: [randn(rows, 2)])
    assert capsys.readouterr().out.count("between") == 6


def test_a_bad_index_raises_what_eager_does():
    fast = compiled(nn.functional.embedding)
    with pytest.raises(IndexError, match="index 9 is out of range for size 4"):
        fast(torch.tensor([1, 9]), randn(4, 2))


def test_random_numbers_follow_the_seed():
    fast = compiled(lambda x: (nn.functional.dropout(x, 0.25), torch.rand_like(x)))
    x = torch.ones(10_000)
    torch.manual_seed(1)
    first, second = fast(x), fast(x)
    torch.manual_seed(1)
    torch.testing.assert_close([fast(x), fast(x)], [first, second], rtol=0, atol=0)
    assert not torch.equal(first[1], second[1])
    assert abs((first[0] == 0).float().mean() - 0.25) < 0.02


def test_autocast():
    model, x = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.LayerNorm(32)), randn(4, 16)
    fast = compiled(model)
    for is_enabled in (True, False):
        with torch.autocast("cpu", enabled=is_enabled):
            assert_as_eager(fast, model, lambda: [x], rtol=0, atol=0.04 if is_enabled else 1e-5)


def test_inference_mode():
    with torch.inference_mode():
        model = nn.Linear(4, 3)

        def function(x):
            return model(x.relu_())

        for options in ({}, {"freezing": True}):
            assert_as_eager(compiled(function, options=options), function, lambda: [randn(2, 4)])


def small_network():
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Flatten(), nn.Linear(8 * 36, 20)
    return nn.Sequential(*layers).eval()


def test_weights_are_read_on_each_call():
    model, x = small_network(), randn(2, 3, 8, 8)
    fast = compiled(model)
    fast(x)
    model[3].weight.data.mul_(2)
    assert_as_eager(fast, model, lambda: [x])


def test_frozen_weights_are_packed_once_for_each_module_and_version(compilations):
    models, x = [small_network(), small_network()], randn(2, 3, 8, 8)
    fast = [compiled(model, options={"freezing": True}) for model in models]
    for index in (0, 1, 0):
        assert_as_eager(fast[index], models[index], lambda: [x])
    models[0].load_state_dict(small_network().state_dict())
    models[1][1].running_mean.add_(1)
    for index in (0, 1):
        assert_as_eager(fast[index], models[index], lambda: [x])
    models[0][3].weight.data.mul_(2)
    models[1].train()(x)
    models[1].eval()
    for index in (0, 1):
        assert_as_eager(fast[index], models[index], lambda: [x])
    assert len(compilations) == 1
    # Only a write that nothing can notice shows that the weights are not read again.
    before = fast[0](x)
    models[0][3].weight.data[1, 1] += 100
    assert torch.equal(fast[0](x), before)


def with_custom_operators(x):
    y = double(x.sin().t()) + double(x).t()
    bump(y)
    return y.cos()[1:], positives(y).exp() * 2


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_custom_operator_runs_in_torch_with_one_warning(monkeypatch, compilations, dynamic):
    monkeypatch.delenv("TENSMITH_STRICT")
    fast = compiled(with_custom_operators, dynamic=dynamic)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for rows in (3, 5):
            assert_as_eager(fast, with_custom_operators, lambda rows=rows: [randn(rows, 4)])
    said = [str(warning.message) for warning in caught if "tensmith" in str(warning.message)]
    assert [message.split()[2] for message in said] == [
        f"backend_test.{name}.default" for name in ("double", "bump", "positives")
    ]
    assert all(any(name in text for text in compilations) for name in ("sin", "cos", "exp"))


def test_strict_mode_lists_all_missing_operators():
    with pytest.raises(Exception, match=r"(?s)backend_test.double.*bump.*positives"):
        compiled(with_custom_operators)(randn(3, 4))


def test_types_and_arguments_that_the_compiler_refuses_run_in_torch(monkeypatch):
    def function(x, keys):
        rounded = x.sin().to(torch.float8_e5m2).float()
        spread = torch.ones(3, dtype=torch.complex64).scatter_reduce(0, keys, x[0] * 1j, "prod")
        return rounded + 1, spread.abs()

    monkeypatch.delenv("TENSMITH_STRICT")
    with pytest.warns(UserWarning) as caught:
        assert_as_eager(
            compiled(function), function, lambda: (randn(2, 3), torch.tensor([0, 2, 0]))
        )
    said = " ".join(str(warning.message) for warning in caught)
    assert "torch.float8_e5m2" in said
    assert "aten.scatter_reduce" in said


def test_options(tmp_path):
    x = randn(3)
    compiled(torch.sin, mode="max-autotune")(x)
    compiled(torch.cos, options={"dump": tmp_path})(x)
    torch.testing.assert_close(tensmith.load(tmp_path / "0" / "model.so")(x)[0], x.cos())
    with pytest.raises(Exception, match="no option 'freeze'; it takes 'freezing'"):
        compiled(torch.tan, options={"freeze": True})(x)
    with pytest.raises(Exception, match=r"no option 'frezing' \(did you mean 'freezing'\?\)"):
        compiled(torch.tan, options={"frezing": True})(x)
