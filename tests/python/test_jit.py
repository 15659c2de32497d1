"""`tensmith.jit` against eager PyTorch."""

import collections
import copy
import dataclasses
import gc
import math
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import tensmith

pytestmark = pytest.mark.usefixtures("seeded")

Pair = collections.namedtuple("Pair", "first second")
SCALE = 2.0


@dataclasses.dataclass(frozen=True)
class Batch:
    x: torch.Tensor
    name: str


def counted(function, **options):
    """The jitted function, and a list that grows with each trace."""
    traces = []

    def body(*args, **kwargs):
        traces.append(None)
        return function(*args, **kwargs)

    return tensmith.jit(body, **options), traces


@tensmith.jit
def scaled(x):
    return x * SCALE


def test_nested_arguments_and_results():
    def function(batch, pair, *, shift):
        y = batch.x @ pair.first + shift
        return {
            "y": [y, None, y],
            "top": y.max(1),
            3: Pair(batch.name, y.shape),
            "n": y.sum().item(),
        }

    args = Batch(torch.randn(2, 3), "a"), Pair(torch.randn(3, 4, requires_grad=True), 1)
    got, expected = tensmith.jit(function)(*args, shift=0.5), function(*args, shift=0.5)
    assert got.pop(3) == expected.pop(3)
    assert_close(got, expected, atol=1e-5, rtol=1e-5)
    assert got["y"][0] is got["y"][2] and not got["y"][0].requires_grad
    assert type(got["top"]) is type(expected["top"]) and type(got["n"]) is float


def test_one_trace_for_each_signature():
    function, traces = counted(lambda x, y, c: (1 / (x * c), x is y))
    x, y = torch.ones(2, 2, dtype=torch.int32), torch.ones(2, 2, dtype=torch.int32)
    calls = [(x, y, c) for c in (1, 1.0, True, 0.0, -0.0, math.nan)]
    calls += [(x, x, 1), (x.t(), y, 1), (x[:1], y, 1), (x.double(), y, 1)]
    for a, b, c in calls * 2:
        assert_close(function(a, b, c), (1 / (a * c), a is b), equal_nan=True)
    assert len(traces) == len(calls)


def test_the_number_of_traces_is_bounded():
    function, traces = counted(lambda x, c: (x, c))
    x = torch.ones(1)
    for c in [*range(70), 69, 0]:
        assert function(x, c)[1] == c
    assert len(traces) == 71


def test_dynamic_sizes_and_their_guards():
    weight = torch.randn(3, 4)

    def function(x):
        n = x.shape[0]
        y = (x @ weight).reshape(n * 2, 2) / n**0.5 + torch.arange(2 * n)[:, None]
        return (y[1:] if n > 6 else y.cos()), n + 1

    fast, traces = counted(function, dynamic=True)
    for n in (3, 4, 6, 7, 20, 2):
        x = torch.randn(n, 3)
        assert_close(fast(x), function(x))
    assert len(traces) == 2
    for x in (torch.randn(1, 3), torch.randn(3, 5).t(), torch.randn(5, 6)[:, ::2]):
        assert_close(fast(x), function(x))
    with pytest.raises(RuntimeError):
        fast(torch.randn(4, 5))


def test_chosen_axes_are_dynamic():
    fast, traces = counted(lambda x, y: x.sum(0) + y.sum(0), dynamic=[0])
    for m, n, width in [(2, 2, 2), (3, 5, 2), (3, 3, 4)]:
        x, y = torch.randn(m, width), torch.randn(n, width)
        assert_close(fast(x, y), x.sum(0) + y.sum(0))
    assert len(traces) == 2


def test_a_module_is_read_on_every_call():
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.LeakyReLU(0.1))
    twin = copy.deepcopy(model)
    fast = tensmith.jit(model)
    changes = [
        lambda m: None,
        lambda m: m[0].weight.data.mul_(2),
        lambda m: m.eval(),
        lambda m: setattr(m[0], "bias", nn.Parameter(torch.ones(4))),
        lambda m: setattr(m[2], "negative_slope", 0.5),
        lambda m: m[0].register_forward_hook(lambda _, __, y: -y),
        lambda m: m.train(),
        lambda m: m.append(nn.Tanh()),
    ]
    for change in changes:
        change(model), change(twin)
        x = torch.randn(5, 3)
        assert_close(fast(x), twin(x))
        assert_close(model.state_dict(), twin.state_dict())


def test_frozen_parameters_are_packed_again_after_a_change():
    model = nn.Linear(8, 8)
    fast = tensmith.jit(model, frozen=True)
    x = torch.randn(4, 8)
    for _ in range(2):
        assert_close(fast(x), model(x))
        model.load_state_dict(nn.Linear(8, 8).state_dict())


def test_closures_and_globals_are_read_on_every_call(monkeypatch):
    state = {"w": [torch.ones(3)]}
    bias, table = torch.zeros(3), np.ones(3, np.float32)

    def function(x):
        return scaled(x) * state["w"][0] + bias + torch.from_numpy(table)

    fast, traces = counted(function)
    x = torch.randn(3)
    for step in range(3):
        assert_close(fast(x), x * 2 * state["w"][0] + bias + 1)
        state = {"w": [torch.randn(3)]}
        bias = bias + 1 if step else bias.add_(1)
    assert len(traces) == 1
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert_close(fast(x), x * 3 * state["w"][0] + bias + 1)
    table[0] = 5
    assert_close(fast(x), x * 3 * state["w"][0] + bias + torch.tensor([5, 1, 1]))


def test_methods_see_their_instance():
    class Accumulator:
        def __init__(self, rate):
            self.rate, self.total, self.unread = rate, torch.zeros(2), 0

        @tensmith.jit
        def add(self, x):
            self.total += self.rate * x
            return self.total

    first, second = Accumulator(1), Accumulator(2)
    x = torch.ones(2)
    assert first.add(x) is first.total
    second.add(x)
    first.rate = 5
    first.add(x)
    assert first.total.tolist() == [6, 6] and second.total.tolist() == [2, 2]


@pytest.mark.parametrize("dynamic", [False, True])
def test_writes_reach_the_arguments_and_their_aliases(dynamic):
    def function(x, y):
        x[1:].mul_(2)
        return x.sum() + y

    fast = tensmith.jit(function, dynamic=dynamic)
    for split in (lambda t: (t[:4], t[4:]), lambda t: (t[1:5], t[3:7]), lambda t: (t, t)):
        data = torch.randn(8)
        twin = data.clone()
        assert_close(fast(*split(data)), function(*split(twin)))
        assert_close(data, twin)


def test_tensors_that_change_their_shape():
    def function(x):
        out = torch.empty(0)
        torch.add(x, 1, out=out)
        return (out * 2).unsqueeze_(0).transpose_(0, 1) + 1

    x = torch.randn(2, 3)
    assert_close(tensmith.jit(function)(x), function(x))


def test_numpy_in_gives_numpy_out():
    def function(x, y):
        x += 1
        return {"sum": x + y}

    x, y = np.zeros(3, np.float32), np.arange(3, dtype=np.float32)[::-1]
    result = tensmith.jit(function)(x, y)["sum"]
    assert type(result) is np.ndarray and result.tolist() == [3, 2, 1] and x.tolist() == [1, 1, 1]
    x.flags.writeable = False
    with pytest.raises(tensmith.Error, match="read-only"):
        tensmith.jit(function)(x, y)


def test_random_numbers_follow_the_seed():
    fast = tensmith.jit(lambda x: F.dropout(x) + torch.rand(64))
    x = torch.ones(64)
    torch.manual_seed(1)
    first, second = fast(x), fast(x)
    torch.manual_seed(1)
    assert torch.equal(fast(x), first) and not torch.equal(first, second)


def test_autocast_and_grad_mode():
    def function(x):
        return F.linear(x, x), torch.einsum("ij,jk->ik", x, x), torch.is_grad_enabled()

    fast, x = tensmith.jit(function), torch.randint(4, (4, 4)).float()
    for mode in (torch.enable_grad(), torch.inference_mode(), torch.autocast("cpu")):
        with mode:
            assert_close(fast(x), function(x))


def test_control_flow_and_sizes_from_data():
    def function(x):
        kept = x[x > 0]
        y = torch.cond(kept.sum() > 1, lambda a: a * x.sum(), lambda a: a.sin(), (x,))
        _, y = torch.while_loop(
            lambda i, _: i < 3, lambda i, a: (i + 1, a + x), (torch.tensor(0), y)
        )
        return y, kept * kept.shape[0]

    fast = tensmith.jit(function)
    x = torch.tensor([2.0, -1, 3])
    assert_close(fast(x), (x * 4 + 3 * x, torch.tensor([4.0, 6])))
    x = torch.tensor([-2.0, 0.5, -3])
    assert_close(fast(x), (x.sin() + 3 * x, torch.tensor([0.5])))


def test_an_assumption_about_data_is_checked():
    @tensmith.jit
    def function(x, count):
        n = count.item()
        torch._check(n > 2)
        return x + 1 if n > 2 else x

    assert function(torch.ones(1), torch.tensor(3)).item() == 2
    with pytest.raises(tensmith.Error, match="at least 3"):
        function(torch.ones(1), torch.tensor(1))


def test_threads_share_one_trace():
    fast, traces = counted(lambda x: x * 2 + 1)
    inputs = [torch.randn(100) for _ in range(32)]
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(fast, inputs)), [x * 2 + 1 for x in inputs])
    assert len(traces) == 1


def test_pickling():
    model, x = nn.Linear(3, 3), torch.randn(3)
    fast = tensmith.jit(model)
    assert_close(fast(x), model(x))
    assert_close(pickle.loads(pickle.dumps(fast))(x), model(x))
    assert pickle.loads(pickle.dumps(scaled)) is scaled
    assert_close(pickle.loads(pickle.dumps(tensmith.grad(torch.sum)))(x), torch.ones(3))


def test_no_argument_or_module_is_kept_alive():
    model, x = nn.Linear(3, 3), torch.randn(3)
    fast = tensmith.jit(model)
    fast(x)
    argument, weight = weakref.ref(x), weakref.ref(model.weight)
    del x
    gc.collect()
    assert argument() is None
    del model, fast
    gc.collect()
    assert weight() is None


@torch.library.custom_op("tensmith_jit_test::opaque", mutates_args=())
def opaque(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


opaque.register_fake(torch.empty_like)
OUTSIDE = torch.ones(2)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, "depends on the data"),
        (lambda x: x * float(OUTSIDE[0]), "depends on the data"),
        (lambda x: x if torch.equal(x, OUTSIDE) else -x, "depends on the data"),
        (lambda x: [x for _ in range(x.long()[0])], "depends on the data"),
        (lambda x: x * OUTSIDE.numpy().sum(), "holds no data"),
        (lambda x: torch.tensor([OUTSIDE[0]]), "torch.stack"),
        (lambda x: x.sum().backward(), "tensmith.grad"),
        (lambda x: torch.func.grad(torch.sum)(x), "torch.func"),
        (lambda x: setattr(OUTSIDE, "data", x), "copy_"),
        (lambda x: torch.rand(2, generator=torch.Generator()), "generator"),
        (lambda x: opaque(x), "opaque"),
    ],
)
def test_errors_name_the_cause_and_the_line(function, message):
    with pytest.raises(tensmith.Error, match=message) as caught:
        tensmith.jit(function)(torch.ones(2))
    assert f"test_jit.py:{function.__code__.co_firstlineno}" in str(caught.value)
    assert torch.ones(2, requires_grad=True).sum().grad_fn is not None


def test_escaped_tracers_are_errors():
    seen, state = [], {"h": torch.zeros(2)}
    tensmith.jit(lambda x: seen.append(x + 1))(torch.ones(2))
    for use in (lambda t: t + 1, scaled, lambda t: tensmith.jit(lambda x: x + t)(torch.ones(2))):
        with pytest.raises(tensmith.Error, match="escaped"):
            use(seen[0])

    def recurrent(x):
        state["h"] = state["h"] + x
        return state["h"]

    with pytest.raises(tensmith.Error, match="escaped"):
        tensmith.jit(recurrent)(torch.ones(2))
    assert state["h"].tolist() == [0, 0]
    with pytest.raises(tensmith.Error, match="caller would not see"):
        tensmith.jit(lambda given: given.update(h=given["h"] + 1))(state)


def test_bad_calls():
    with pytest.raises(tensmith.Error, match="dense"):
        scaled(torch.eye(2).to_sparse())
    with pytest.raises(tensmith.Error, match="CPU"):
        scaled(torch.empty(2, device="meta"))
    with pytest.raises(tensmith.Error, match="cannot give a Normal"):
        tensmith.jit(lambda x: torch.distributions.Normal(x, x, validate_args=False))(OUTSIDE)
    with pytest.raises(tensmith.Error, match="dynamic must be"):
        tensmith.jit(torch.sin, dynamic="batch")
    with pytest.raises(ZeroDivisionError):
        tensmith.jit(lambda x: 1 / 0)(OUTSIDE)
