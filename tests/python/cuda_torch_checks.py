"""PyTorch's CUDA tensors in models, under torch.compile and under jit; see test_cuda_torch.py.

PyTorch's own kernels cannot run on the stand-in, so all that is computed here is compiled code. The
oracle is eager PyTorch on the CPU.
"""

import copy
import pickle
import threading
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map_only

import stand_in
import tensmith
from backend_checks import compiled, leaf
from torch_models import randn

pytestmark = pytest.mark.usefixtures("gpu", "fresh_dynamo")
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def faultless():
    with stand_in.faultless():
        yield
        torch.cuda.synchronize()


def moved(tensor, device):
    """With its strides and offset. It copies the storage, which takes no kernel."""
    whole = tensor.new_empty(0).set_(tensor.untyped_storage()).to(device, copy=True)
    view = whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    return view.detach().requires_grad_(tensor.requires_grad)


def on_gpu(values, device="cuda:0"):
    return tree_map_only(torch.Tensor, lambda x: moved(x, device), values)


def on_cpu(values):
    return on_gpu(values, "cpu")


def assert_from_gpu(got, want, device="cuda:0", **tolerance):
    assert {str(x.device) for x in tree_leaves(got) if torch.is_tensor(x)} == {device}
    torch.testing.assert_close(tree_leaves(on_cpu(got)), tree_leaves(want), **tolerance)


def exported(module, *inputs, dynamic=None):
    return torch.export.export(module, inputs, dynamic_shapes=dynamic)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(randn(4))

    def forward(self, x):
        y = x * self.weight.to(x.device) + torch.ones(4, device=x.device)
        return y, y.sum(0)


@pytest.fixture(scope="module")
def layer(gpu):
    """An eager module, and the model of its copy on a GPU."""
    module = Layer()
    dynamic = [{0: torch.export.Dim("rows")}]
    program = exported(copy.deepcopy(module).cuda(), randn(3, 4).cuda(), dynamic=dynamic)
    return module, tensmith.compile(program), program


class Total(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        self.total += x
        x *= 2
        return self.total + 0


def test_pytorchs_own_kernels_are_an_error():
    with pytest.raises(RuntimeError, match="cannot run PyTorch's own kernels"):
        randn(3).cuda().sin()


def test_a_model_works_in_place_on_the_current_stream(layer):
    module, model, _ = layer
    assert model.report["target"] == "cuda:sm_90"
    model(randn(2, 4).cuda())
    stream, x = torch.cuda.Stream(), randn(4, 5).t()
    with torch.cuda.stream(stream):
        given = on_gpu(x)
        before = torch.cuda.memory_allocated()
        with stand_in.counting() as change:
            got = model(given)
        assert stand_in.counters().last_stream == stream.cuda_stream
        assert change.bytes_up == change.bytes_down == change.kernels_run == 0
        assert torch.cuda.memory_allocated() == before + 2 * 512
        assert all(y._base is None and y.untyped_storage().resizable() for y in got)
        assert_from_gpu(got, module(x))


def test_a_model_serves_each_gpu_and_thread(layer):
    module, model, _ = layer
    inputs = [(randn(rows, 4), f"cuda:{rows % 2}") for rows in range(2, 8)]
    results = {}

    def serve(x, device):
        with torch.cuda.stream(torch.cuda.Stream(device)):
            results[len(x)] = model(x.to(device))
            torch.cuda.current_stream(device).synchronize()

    threads = [threading.Thread(target=serve, args=pair) for pair in inputs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for x, device in inputs:
        assert_from_gpu(results[len(x)], module(x), device)
    torch.testing.assert_close(model(x), module(x))


def test_parameters_may_come_from_a_gpu(layer):
    module, x = Layer(), randn(2, 4)
    module.weight.data += 1
    derived = layer[1].with_parameters({"weight": module.weight.cuda()})
    assert_from_gpu(pickle.loads(pickle.dumps(derived))(x.cuda()), module(x))


def test_state_follows_the_inputs_from_gpu_to_gpu():
    model = tensmith.compile(exported(Total(), randn(4)), target="cuda:sm_80")
    model.write_state({"total": torch.ones(4).cuda()})
    x = torch.arange(4.0)
    for count, device in enumerate(["cuda:0", "cuda:1", "cuda:1", "cuda:0"], 1):
        given = x.to(device)
        assert_from_gpu([*model(given), given], [1 + count * x, 2 * x], device)
        assert given._version == 1
    assert_from_gpu(pickle.loads(pickle.dumps(model))(x.to("cuda:1")), 1 + 5 * x, "cuda:1")


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_a_model_names_what_is_wrong_with_its_inputs(layer, tmp_path):
    _, model, program = layer
    for x, message in [
        (randn(2, 4).double().cuda(), r"'x' has the wrong dtype: expected f32\[.*got f64"),
        (torch.empty(2, 4, dtype=torch.complex32, device="cuda"), "wrong dtype.*complex32"),
        (randn(2, 5).cuda(), r"'x'.*\[2, 5\]"),
    ]:
        with pytest.raises(tensmith.Error, match=message):
            model(x)
    with pytest.raises(tensmith.Error, match="out of memory"):
        model(randn(1, 4).cuda().expand(2**32, 4))

    torch.export.save(program, tmp_path / "from_gpu.pt2")
    x = randn(2, 4)
    for for_cpu in (
        tensmith.compile(program, target="native"),
        tensmith.compile(tmp_path / "from_gpu.pt2"),
    ):
        torch.testing.assert_close(for_cpu(x), layer[0](x))
        with pytest.raises(tensmith.Error, match=r"'x' is on cuda:0, but.*CPU.*target='cuda:"):
            for_cpu(x.cuda())


@slow
def test_inputs_share_one_gpu_or_lie_on_the_host():
    class Select(nn.Module):
        def forward(self, x, limit):
            return x[x > limit], x.bfloat16()

    x, limit = randn(9), torch.tensor(0.0)
    model = tensmith.compile(exported(Select(), x, limit), target="cuda:sm_80")
    assert_from_gpu(model(x.cuda(), limit), Select()(x, limit))
    assert_from_gpu(model(limit=9.0, x=x.cuda()), Select()(x, 9))
    with pytest.raises(tensmith.Error, match="'x' is on cuda:0, but input 'limit' is on cuda:1"):
        model(x.cuda(), limit.to("cuda:1"))


def gradients(function, inputs, parameters=(), place=lambda x: x):
    results = tree_leaves(function(*inputs))
    sources = [x for x in (*inputs, *parameters) if torch.is_tensor(x) and x.requires_grad]
    # With other strides than the results', PyTorch would launch a kernel to copy them.
    seeds = [
        torch.empty_like(y, device="cpu").copy_(torch.arange(y.numel()).cos().view(y.shape))
        for y in results
    ]
    return [*results, *torch.autograd.grad(results, sources, place(seeds))]


def assert_trains(function, *inputs, limit=1e-4):
    """Compares the results, the gradients and the buffers of a function or a module."""
    is_module = isinstance(function, nn.Module)
    twin = copy.deepcopy(function).cuda() if is_module else function
    parameters = [[*each.parameters()] if is_module else [] for each in (twin, function)]
    got = gradients(compiled(twin), on_gpu(inputs), parameters[0], on_gpu)
    want = gradients(function, inputs, parameters[1])
    if is_module:
        got, want = [*got, *twin.buffers()], [*want, *function.buffers()]
    for index, (a, b) in enumerate(zip(got, want, strict=True)):
        assert (a.device.type, a.shape, a.dtype) == ("cuda", b.shape, b.dtype)
        assert (on_cpu(a) - b).abs().max() <= limit * (b.abs().max() + 0.1), index


def test_training_runs_on_the_current_stream():
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        assert_trains(lambda x, w: (x * w).tanh().sum(1), leaf(3, 4), leaf(4))
        assert stand_in.counters().last_stream == stream.cuda_stream


def test_cpu_scalars_do_not_cut_a_graph_up(compilations):
    def step(x, y, count, scale):
        x.mul_(scale)
        count += 1
        product = x.t() * 0.5**count
        return product, product[1:], y / (1 - 0.9**count), count * 2

    inputs = randn(3, 4), randn(5), torch.tensor(2.0), torch.tensor(3.0)
    given = (*on_gpu(inputs[:2], "cuda:1"), *on_cpu(inputs[2:]))
    fast = compiled(step)
    fast(*on_gpu(inputs[:2], "cuda:1"), *on_cpu(inputs[2:]))
    with stand_in.counting() as change:
        *got, doubled = fast(*given)
    *want, _ = step(*inputs)
    assert change.bytes_down == change.synchronizations == 0 and len(compilations) == 2
    assert_from_gpu([*got, given[0]], [*want, inputs[0]], "cuda:1")
    assert [(x.stride(), x.storage_offset()) for x in got] == [
        (x.stride(), x.storage_offset()) for x in want
    ]
    torch.testing.assert_close([doubled, given[2]], [torch.tensor(6.0), torch.tensor(3.0)])


def test_an_old_gpu_is_refused(monkeypatch):
    card = type("Card", (), {"name": "Tesla T4", "major": 7, "minor": 5})
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    with pytest.raises(tensmith.Error, match=r"cuda:0 is a Tesla T4 of .* 7\.5.* 8\.0 or later"):
        tensmith.jit(torch.neg)(randn(3).cuda())


def test_jit_differentiates_and_draws_from_the_gpus_generator():
    def loss(x):
        return (x.sin() * torch.tensor([1.0, 2.0, 3.0], device=x.device)).sum()

    fast = tensmith.jit(lambda x: (tensmith.grad(loss)(x), torch.rand_like(x)))
    x = randn(3)
    given, draws = x.cuda(), []
    for seed in 5, None, 5, 6:
        if seed is not None:
            torch.manual_seed(seed)
        state = torch.get_rng_state()
        gradient, drawn = fast(given)
        assert torch.equal(torch.get_rng_state(), state)
        draws.append(tuple(drawn.tolist()))
    assert_from_gpu(gradient, torch.func.grad(loss)(x))
    assert draws[0] == draws[2] and len(set(draws)) == 3
    with stand_in.counting() as change:
        fast(given)
    assert change.synchronizations == 0


@slow
def test_copies_between_devices_are_left_to_pytorch(monkeypatch):
    def function(x, y):
        there = (x * 2).to("cuda:1") + (y + 1).to("cuda:1")
        return there, there.cpu().sin(), x + 1

    x, y = randn(3), randn(3)
    with pytest.raises(Exception, match=r"_to_copy.default: it has tensors on c\S+ and cuda:1"):
        compiled(function)(x.cuda(), y)
    monkeypatch.setenv("TENSMITH_STRICT", "0")
    with pytest.warns(UserWarning, match=r"leaves aten\._to_copy"):
        from_backend = compiled(function)(x.cuda(), y)
    for got in from_backend, tensmith.jit(function)(x.cuda(), y):
        assert [str(each.device) for each in got] == ["cuda:1", "cpu", "cuda:0"]
        there = x * 2 + y + 1
        torch.testing.assert_close(on_cpu(got), (there, there.sin(), x + 1))
    with pytest.raises(tensmith.Error, match=r"index\.Tensor: it has tensors on cpu and cuda:0"):
        tensmith.jit(lambda x, rows: x[rows])(x.cuda(), torch.tensor([1, 0]))


@slow
def test_a_write_on_the_cpu_waits_for_the_gpu_part_that_reads():
    def function(x, scale):
        first = x * scale
        scale += 1
        second = x * scale
        scale.copy_(second.sum())
        return first, second + (scale - 1)

    x, scale = randn(3), torch.tensor(2.0)
    for fast in tensmith.jit(function), compiled(function):
        ours, theirs = scale.clone(), scale.clone()
        assert_from_gpu(fast(x.cuda(), ours), function(x, theirs))
        torch.testing.assert_close(ours, theirs)


@slow
def test_sizes_may_vary_and_depend_on_data(compilations):
    def function(x, scale):
        centered = (x - x.mean(0)).softmax(1) * scale
        return centered, x[x > 0], x.shape[0] + (x > 0).sum().item()

    options = {"capture_dynamic_output_shape_ops": True, "capture_scalar_outputs": True}
    with torch._dynamo.config.patch(options):
        fast = compiled(function, dynamic=True)
        for x in randn(5, 7), randn(300, 90), -torch.ones(2, 3):
            given = x.cuda()
            before = torch.cuda.memory_allocated()
            assert_from_gpu(fast(given, 3), function(x, 3))
            assert torch.cuda.memory_allocated() == before
    assert len(compilations) == 1


@slow
def test_pytorchs_cache_gives_way_when_the_driver_is_out_of_memory():
    fast, x = compiled(lambda x: x + 1, dynamic=False), randn(1, 4)
    wide = x.cuda().expand(1024, 4)
    torch.cuda.empty_cache()
    torch.empty(1 << 22, device="cuda")  # stays in the cache
    with stand_in.settings(memory_bytes=stand_in.counters().live_bytes):
        assert_from_gpu(fast(wide), x.expand(1024, 4) + 1)

    wider = wide[:1].expand(2048, 4)
    torch.cuda.empty_cache()
    full = stand_in.settings(memory_bytes=stand_in.counters().live_bytes)
    with full, pytest.raises(torch.OutOfMemoryError, match="cuMemAlloc cannot allocate"):
        fast(wider)


@slow
def test_an_index_out_of_range_is_an_error():
    with pytest.raises(IndexError):
        compiled(lambda x, rows: x[rows])(randn(3).cuda(), torch.tensor([3]).cuda())


@slow
@pytest.mark.parametrize("wrap", [compiled, tensmith.jit])
def test_tf32_needs_pytorchs_consent(wrap, compilations):
    a = randn(32, 32)
    fast, errors = wrap(lambda a: a @ a), []
    for allowed in False, True, False:
        torch.backends.cuda.matmul.allow_tf32 = allowed
        errors.append((fast(a.cuda()).cpu() - a @ a).abs().max())
    assert errors[0] == errors[2] < 1e-4 < errors[1] < 0.1
    assert len(compilations) == 2


@slow
def test_the_cache_tells_gpus_and_compilers_apart(compilations, monkeypatch):
    from tensmith._torch import devices

    def count_after_a_call(device="cuda:0"):
        torch.compiler.reset()
        x = randn(3)
        assert_from_gpu(compiled(lambda x: x.cos())(x.to(device)), x.cos(), device)
        return len(compilations)

    assert [count_after_a_call(), count_after_a_call(), count_after_a_call("cuda:1")] == [1, 1, 1]
    monkeypatch.setattr(devices, "_nvrtc_version", lambda: "another")
    assert count_after_a_call() == 2
    monkeypatch.setattr(tensmith._gpu.nvidia, "target_of", lambda _: "cuda:sm_80")
    assert count_after_a_call() == 3


@slow
@pytest.mark.parametrize("wrap", [compiled, tensmith.jit])
def test_autocast_follows_the_gpus_rules(wrap):
    x, w = randn(8, 16), randn(16, 16)
    fast = wrap(lambda x, w: (F.linear(x, w), F.linear(x, w).softmax(1)))
    product = F.linear(x.bfloat16(), w.bfloat16())
    with torch.autocast("cuda", torch.bfloat16):
        got = fast(x.cuda(), w.cuda())
    assert_from_gpu(got, (product, product.float().softmax(1)), atol=0.02, rtol=0.02)
    assert fast(x.cuda(), w.cuda())[0].dtype == torch.float32


@slow
def test_frozen_weights_are_packed_again_after_an_update():
    class Fused(torch.optim.Optimizer):
        def step(self):
            for parameter in self.param_groups[0]["params"]:
                parameter.data.copy_(torch.ones(parameter.shape))

    module = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)).eval()
    twin, x = copy.deepcopy(module).cuda(), randn(2, 4)
    fast = compiled(twin, options={"freezing": True})
    with torch.no_grad():
        assert_from_gpu(fast(x.cuda()), module(x))
        for each in module, twin:
            Fused(each.parameters(), {"fused": True}).step()
            each[1].running_mean.data.copy_(torch.ones(4))
        assert_from_gpu(fast(x.cuda()), module(x))
        given = x.cuda()
        with stand_in.counting() as change:
            fast(given)
        assert change.bytes_up == change.bytes_down == 0


def attend(*arguments, **options):
    return lambda *tensors: F.scaled_dot_product_attention(*tensors, *arguments, **options)


def heads(count=2, features=16):
    return leaf(1, count, 8, features)


def bags(mode, **options):
    layer = nn.EmbeddingBag(5, 4, mode=mode, **options)
    return layer, torch.tensor([1, 0, 2, 4, 4, 3]), torch.tensor([0, 2, 2, 6])


def evaluating(norm):
    norm.running_mean += 0.5
    return norm.eval()


CUDA_FORMS = {
    "causal attention": lambda: (attend(is_causal=True), heads(), heads(), heads()),
    "masked attention": lambda: (attend(), heads(), heads(), heads(), randn(8, 8) > -1),
    "learned mask": lambda: (attend(), heads(), heads(), heads(), leaf(1, 2, 8, 8)),
    "grouped attention": lambda: (attend(enable_gqa=True), heads(4), heads(), heads()),
    "narrow values": lambda: (attend(), heads(), heads(), heads(features=8)),
    "encoder": lambda: (nn.TransformerEncoderLayer(16, 2, 16, dropout=0), leaf(4, 2, 16)),
    "convolution": lambda: (nn.Sequential(nn.Conv2d(2, 4, 3), nn.MaxPool2d(2)), leaf(2, 2, 6, 6)),
    "batch norm": lambda: (nn.BatchNorm2d(4), leaf(3, 4, 2, 2)),
    "stored batch norm": lambda: (evaluating(nn.BatchNorm2d(4)), leaf(3, 4, 2, 2)),
    "instance norm": lambda: (nn.InstanceNorm1d(4, affine=True), leaf(2, 4, 9)),
    "layer norm": lambda: (nn.LayerNorm(8), leaf(3, 8)),
    "rms norm": lambda: (nn.RMSNorm(8), leaf(3, 8)),
    "lstm cell": lambda: (nn.LSTMCell(3, 4), leaf(2, 3)),
    "gru cell": lambda: (nn.GRUCell(3, 4), leaf(2, 3), leaf(2, 4)),
    "log sigmoid": lambda: (F.logsigmoid, leaf(5)),
    "wide softmax": lambda: (lambda x: x.log_softmax(1, dtype=torch.float32), leaf(3, 5)),
    "summed bags": lambda: bags("sum"),
    "mean of bags": lambda: bags("mean", padding_idx=0, include_last_offset=True),
    "maxima of bags": lambda: bags("max"),
    "foreach": lambda: (lambda *x: torch._foreach_mul(x, 2.0), leaf(3), leaf(2)),
}
NARROW_FORMS = ["causal attention", "batch norm", "stored batch norm", "layer norm", "wide softmax"]


@slow
@pytest.mark.parametrize("name", CUDA_FORMS)
def test_what_pytorch_traces_only_on_a_gpu(name):
    assert_trains(*CUDA_FORMS[name]())


@slow
@pytest.mark.parametrize("name", NARROW_FORMS)
def test_what_it_traces_for_bfloat16(name):
    function, *inputs = CUDA_FORMS[name]()
    function = function.bfloat16() if isinstance(function, nn.Module) else function
    assert_trains(function, *(x.detach().bfloat16().requires_grad_() for x in inputs), limit=0.03)


@slow
def test_attention_has_the_strides_of_the_gpus_kernel_and_its_dropout():
    def function(q, k, v):
        mixed = F.scaled_dot_product_attention(q, k, v, dropout_p=0.5)
        return mixed.transpose(1, 2).view(1, 8, 16)

    q, v = randn(1, 2, 8, 8), torch.eye(8).expand(1, 2, 8, 8).contiguous()
    kept = compiled(function)(*on_gpu((q, q, v))).cpu()
    weights = F.scaled_dot_product_attention(q, q, v).transpose(1, 2).flatten(2)
    assert 32 < kept.count_nonzero() < 96
    torch.testing.assert_close(kept, torch.where(kept == 0, 0, 2 * weights))


@slow
def test_jit_traces_whole_layers_and_repeats_draws_in_a_pullback():
    image, grid = randn(1, 2, 4, 4), randn(1, 3, 3, 2)
    norm = nn.LayerNorm(3)
    twin = copy.deepcopy(norm).cuda()

    def function(image, grid, norm):
        sampled = norm(F.grid_sample(image, grid, align_corners=True))
        return F.scaled_dot_product_attention(sampled, sampled, sampled)

    with torch.no_grad():
        assert_from_gpu(
            tensmith.jit(function)(image.cuda(), grid.cuda(), twin), function(image, grid, norm)
        )
    ones = torch.ones(64).cuda()
    dropped, pullback = tensmith.vjp(F.dropout, ones)
    assert_from_gpu(pullback(ones), dropped.cpu())
    assert_from_gpu(tensmith.vmap(torch.sum)(image.cuda()), image.sum((1, 2, 3)))


@slow
def test_a_compiled_optimizer_steps():
    def trained(device, wrap):
        weight = nn.Parameter(torch.arange(4.0).to(device))
        weight.grad = torch.linspace(-1, 2, 4).to(device)
        optimizer = torch.optim.Adam([weight], lr=0.1, foreach=True)
        step = wrap(optimizer.step)
        for _ in range(3):
            step()
        return weight.detach()

    with warnings.catch_warnings(action="ignore"):
        got = trained("cuda", lambda step: compiled(step, fullgraph=False))
    assert_from_gpu(got, trained("cpu", lambda step: step))
