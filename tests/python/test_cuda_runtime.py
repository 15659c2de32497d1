"""The runtime of a library for a GPU, through its C interface and under the stand-in driver."""

import contextlib
import itertools
import json
import shutil
from ctypes import byref, c_char_p, c_uint64

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import c_abi
import stand_in
import tensmith
from c_abi import CUDA, Allocator, Failure, Library, Poll, Tensor, callbacks, view
from onnx_models import build, normal, reference_session
from torch_models import export

TABLE, WEIGHT = normal(5, 3), normal(6)
IDS = np.int64([4, 0, 2])
LIVE = "live_allocations", "live_objects", "context_references", "context_depth"


def compiled(factory, source, target="cuda:sm_80"):
    path = factory.mktemp("library") / "model.so"
    tensmith.compile(source, target=target).save(path)
    return path


@pytest.fixture(autouse=True)
def tidy(gpu):
    """No test breaks a rule of the driver, or leaves anything with it."""
    for device in 0, 1:
        with gpu.settings(devices=2):
            gpu.synchronize(device=device)
            gpu.synchronize(0, device)
    with gpu.faultless() as change:
        yield
    assert {name: getattr(change, name) for name in LIVE} == dict.fromkeys(LIVE, 0)


class Memory(contextlib.ExitStack):
    """The caller's own tensors and streams on the GPU."""

    def upload(self, array, device=0):
        address = stand_in.upload(array, device)
        self.callback(stand_in.free, address, device)
        return view(np.ascontiguousarray(array), address, CUDA, device)

    def part(self, base, select):
        """Uploads `base`, and gives it with the view of it that `select` makes."""
        whole, part = self.upload(base), select(base)
        return whole, view(part, whole.data + part.ctypes.data - base.ctypes.data, CUDA)

    def stream(self):
        stream = stand_in.create_stream()
        self.callback(stand_in.destroy_stream, stream)
        return stream


@pytest.fixture
def memory(tidy):
    with Memory() as stack:
        yield stack


def download(tensor, stream=0):
    assert tensor.device == CUDA
    return stand_in.read(tensor.data, tensor.shape, tensor.numpy_dtype, stream, tensor.device_index)


@contextlib.contextmanager
def refused(status, message):
    with pytest.raises(Failure, match=message) as caught:
        yield
    assert caught.value.status == status


@contextlib.contextmanager
def instance_of(path):
    with Library(path) as library, library.instance() as instance:
        yield instance


def assert_all_close(got, want):
    for a, b in zip(got, want, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-5)


# A run of launches with a workspace, branches that join, and a weight that is prepared.


def chain_source(weight=WEIGHT):
    body = """
        w = Exp(weight) a = Mul(x, w)
        columns = ReduceMin(a, zero) rows = ReduceMax(x, one)
        b = Add(columns, rows) c = Sin(b) d = ReduceMin(c, zero) e = Mul(c, d)
        f = ReduceMax(e, zero) y = Sub(e, f) z = Neg(x)
    """
    return build("float[n, 6] x", body, weight=weight, zero=np.int64([0]), one=np.int64([1]))


def chain(x, weight=WEIGHT):
    c = np.sin((x * np.exp(weight)).min(0) + x.max(1, keepdims=True))
    e = c * c.min(0)
    return e - e.max(0), -x


@pytest.fixture(scope="module")
def chain_library(tmp_path_factory):
    return compiled(tmp_path_factory, chain_source())


@pytest.fixture
def chained(chain_library, memory):
    with instance_of(chain_library) as instance:
        yield instance


def test_steady_calls_replay_one_graph_and_neither_allocate_nor_wait(gpu, chained, memory):
    x, stream = normal(4, 6), memory.stream()
    given = memory.upload(x)
    with gpu.counting() as first:
        chained.call(given, on=CUDA, stream=stream)
    assert first.launches >= 4 and first.graph_launches == 0
    chained.call(given, on=CUDA, stream=stream)
    with gpu.counting() as steady:
        outputs = chained.call(given, on=CUDA, stream=stream)
    assert (steady.graph_launches, steady.launches, steady.graph_instantiations) == (1, 0, 0)
    assert steady.node_updates == steady.allocations == steady.synchronizations == 0
    assert steady.kernels_run == steady.bytes_up == 0
    assert gpu.counters().last_stream == stream
    assert_all_close([download(output, stream) for output in outputs], chain(x))


def test_a_graph_follows_addresses_and_sizes_while_earlier_calls_are_under_way(
    gpu, chained, memory
):
    arrays = [normal(rows, 6) + i for i, rows in enumerate([9, 9, 9, 3, 7, 1])]
    inputs = [memory.upload(x) for x in arrays]
    outputs = [[memory.upload(np.zeros_like(x)) for _ in range(2)] for x in arrays]
    with gpu.counting() as change:
        for x, results in zip(inputs, outputs, strict=True):
            chained.call(x, outputs=results)
    assert change.graph_launches >= 4 and change.node_updates > 0 and change.kernels_run == 0
    for x, results in zip(arrays, outputs, strict=True):
        assert_all_close(map(download, results), chain(x))


def test_memory_grows_and_streams_change_under_pending_work(chained, memory):
    arrays = [normal(rows, 6) for rows in (2, 300, 5, 4, 3)]
    calls = [
        (memory.upload(x), [memory.upload(np.zeros_like(x)) for _ in range(2)]) for x in arrays
    ]
    for x, results in calls:
        stream = memory.stream()
        chained.call(x, outputs=results, stream=stream)
    # The last stream alone is waited for.
    for x, (_, results) in zip(arrays, calls, strict=True):
        assert_all_close([download(result, stream) for result in results], chain(x))


def test_an_output_may_be_fed_back_or_overlap_its_input(chained, memory):
    x = normal(4, 6)
    for device, read in (CUDA, download), (c_abi.CPU, Tensor.copy):
        _, negated = chained.call(x, on=device)
        assert_all_close(map(read, chained.call(negated, on=device)), chain(-x))
    shared = memory.upload(x)
    outputs = chained.call(shared, outputs=[Tensor(device=CUDA), shared])
    assert_all_close(map(download, outputs), chain(x))


def test_allocators_serve_their_own_side_and_get_their_memory_back_after_a_failure(gpu, chained):
    x, host, live = normal(4, 6), np.empty(24, np.float32), []

    def allocate(size, alignment):
        live.append(gpu.allocate(size))
        return live[-1]

    def release(address):
        live.remove(address)
        gpu.free(address)

    context = {
        "device_allocator": callbacks(Allocator, allocate, release),
        "allocator": callbacks(Allocator, lambda *_: host.ctypes.data, lambda _: None),
    }
    y, z = chained.call(x, outputs=[Tensor(device=CUDA), Tensor()], **context)
    assert [y.data] == live and z.data == host.ctypes.data
    assert_all_close([download(y), z.copy()], chain(x))
    release(y.data)

    with refused(c_abi.DEVICE_ERROR, "cuMemcpyDtoHAsync"), gpu.failing(1, "cuMemcpyDtoHAsync_v2"):
        chained.call(x, outputs=[Tensor(device=CUDA), Tensor()], **context)
    assert not live
    with refused(c_abi.OUT_OF_MEMORY, "device allocator"):
        chained.call(x, on=CUDA, device_allocator=callbacks(Allocator, lambda *_: None, release))
    with refused(c_abi.INVALID_ARGUMENT, "not in a GPU's memory"):
        chained.call(x, on=CUDA, device_allocator=context["allocator"])


def test_the_caller_may_lend_the_workspace(gpu, chained, memory):
    x = normal(40, 6)
    given, outputs = memory.upload(x), [memory.upload(x) for _ in range(2)]
    room = memory.upload(np.zeros(1 << 14, np.uint8)).data
    with refused(c_abi.INVALID_ARGUMENT, "needs a workspace of"):
        chained.call(given, outputs=outputs, workspace=room, workspace_bytes=1)
    with gpu.counting() as change:
        needed = chained.invoke("workspace_needed")
        chained.call(given, outputs=outputs, workspace=room, workspace_bytes=needed)
    assert change.allocations == 0
    assert_all_close(map(download, outputs), chain(x))
    with refused(c_abi.INVALID_ARGUMENT, "workspace should be on a GPU"):
        chained.call(given, workspace=x.ctypes.data & -64, workspace_bytes=needed)


def test_tensors_must_lie_where_they_say(gpu, chained, memory):
    x = normal(2, 6)
    with gpu.settings(devices=2), Memory() as other:
        here, there = memory.upload(x), other.upload(x, device=1)
        for tensor, message in [
            (there, "'x' is on GPU 1, but is needed on GPU 0"),
            (view(x, there.data, CUDA), "'x' is on GPU 1"),
            (view(x, device=CUDA), "its address is not in a GPU's memory"),
            (view(x, here.data), "has the CPU as its device"),
            (view(x, device=7), "must be on the CPU or a GPU"),
        ]:
            with refused(c_abi.INVALID_ARGUMENT, message):
                chained.call(tensor)
        with refused(c_abi.INVALID_ARGUMENT, "output 'y' is on GPU 1"):
            chained.call(x, outputs=[there, Tensor()])
    with refused(c_abi.INVALID_ARGUMENT, "unknown device type 7"):
        chained.call(x, on=7)
    with refused(c_abi.INVALID_ARGUMENT, "output 'z' overlaps output 'y'"):
        chained.call(x, outputs=[here, here])


def test_an_instance_is_on_the_current_gpu_or_the_chosen_one(gpu, chain_library):
    x = normal(2, 6)
    with gpu.settings(devices=2), Library(chain_library) as library:
        assert library.invoke("device") == CUDA
        with gpu.current(1), library.instance() as second, library.instance(0) as first:
            for index, instance in enumerate([first, second]):
                outputs = instance.call(x, on=CUDA)
                assert gpu.make("cuCtxGetCurrent") == gpu.primary_context(1)
                assert outputs[0].device_index == index
                assert_all_close(map(download, outputs), chain(x))
        with refused(c_abi.NO_DEVICE, "no GPU number 2: the CUDA driver finds 2"):
            library.instance(2)
        with refused(c_abi.INVALID_ARGUMENT, "at least 0"):
            library.instance(-1)


def test_instances_share_weights_and_derived_models_have_their_own(gpu, chain_library, memory):
    x, both = normal(3, 6), normal(12) / 2
    with Library(chain_library) as library, library.instance() as first:
        with gpu.counting() as change, library.instance():
            pass
        assert change.bytes_up == change.module_loads == change.allocations == 0
        _, strided = memory.part(both, lambda base: base[::-2])
        for value, weight in (both[:6], both[:6]), (strided, both[::-2]):
            with library.derive(weight=value) as derived:
                second = derived.instance()
            with second:
                assert_all_close(second(x), chain(x, weight))
        assert_all_close(first(x), chain(x))


def test_out_of_memory_is_survived(gpu, chained):
    x = normal(4, 6)
    chained(x)
    with gpu.settings(memory_bytes=gpu.counters().live_bytes + 4096):
        with refused(c_abi.OUT_OF_MEMORY, "GPU is out of memory: cuMemAlloc cannot allocate 24000"):
            chained(normal(1000, 6))
        with gpu.failing(1, "cuGraphInstantiateWithFlags", result=2), gpu.counting() as change:
            assert_all_close(chained(x), chain(x))
        assert change.launches >= 4 and change.graph_launches == 0


@pytest.mark.parametrize(
    ("machine", "status", "message"),
    [
        ({"devices": 0}, c_abi.NO_DEVICE, "finds no GPU"),
        ({"driver_version": 11080}, c_abi.NO_DRIVER, "too old: it supports CUDA 11.8, and this"),
        ({"capability": 75}, c_abi.UNSUPPORTED_MACHINE, "capability 7.5, .* compiled for 8.0"),
        ({"memory_bytes": 8}, c_abi.OUT_OF_MEMORY, "the GPU is out of memory"),
    ],
)
def test_an_unfit_machine_is_named(gpu, chain_library, machine, status, message):
    with Library(chain_library) as library:
        with gpu.settings(**machine), refused(status, message):
            library.instance()
        library.instance().close()


def test_only_an_instance_needs_the_driver(gpu, chain_library, monkeypatch, tmp_path):
    monkeypatch.setenv("TENSMITH_CUDA_DRIVER", str(tmp_path / "none.so"))
    with Library(chain_library) as library:
        library.derive(weight=WEIGHT).close()
        with refused(c_abi.NO_DRIVER, "needs NVIDIA's CUDA driver.*none.so"):
            library.instance()
        monkeypatch.setenv("TENSMITH_CUDA_DRIVER", "libm.so.6")
        with refused(c_abi.NO_DRIVER, "lacks cuInit"):
            library.instance()
        monkeypatch.undo()
        too_new = gpu.failing(1, "cuModuleLoadData", result=222)
        with too_new, refused(c_abi.NO_DRIVER, "too old to translate this model's PTX"):
            library.instance()


@contextlib.contextmanager
def capturing(stream):
    """Gives a list that holds the executable graph after the block."""
    graph, made = c_uint64(), []
    with stand_in.current():
        stand_in.call("cuStreamBeginCapture_v2", stream, 0)
        try:
            yield made
        finally:
            stand_in.call("cuStreamEndCapture", stream, byref(graph))
            made.append(stand_in.make("cuGraphInstantiateWithFlags", graph, 0))
            stand_in.call("cuGraphDestroy", graph)


def replay_and_destroy(graph, stream):
    with stand_in.current():
        stand_in.call("cuGraphLaunch", graph, stream)
        stand_in.call("cuGraphExecDestroy", graph)
    stand_in.synchronize(stream)


def test_the_caller_may_capture_a_call_that_neither_waits_nor_allocates(gpu, chained, memory):
    x, stream = normal(4, 6), memory.stream()
    given, outputs = memory.upload(x), [memory.upload(x) for _ in range(2)]
    large = memory.upload(normal(500, 6))
    for _ in range(2):
        chained.call(given, outputs=outputs, stream=stream)
    chained(x)
    with capturing(stream) as graph:
        for arguments, reason in [((large,), "needs more memory"), ((x,), "in host memory")]:
            with refused(c_abi.INVALID_ARGUMENT, f"being captured into a graph, but .*{reason}"):
                chained.call(*arguments, on=CUDA, stream=stream)
        chained.call(given, outputs=outputs, stream=stream)
    chained.call(large, on=CUDA, stream=stream)  # the graph's workspace outlives this growth
    gpu.write(given.data, 2 * x, stream)
    replay_and_destroy(graph[0], stream)
    assert_all_close([download(output, stream) for output in outputs], chain(2 * x))


# Layouts.


class Layouts(torch.nn.Module):
    def forward(self, deep, small, waves):
        small.add_(1)
        return deep * 2, waves * 2, small + 1


@pytest.fixture(scope="module")
def layouts_library(tmp_path_factory):
    deep, waves = torch.zeros([2] * 8), torch.zeros(3, 4, dtype=torch.complex64)
    program = export(Layouts(), deep, torch.zeros(3, 8, dtype=torch.uint8), waves)
    return compiled(tmp_path_factory, program)


def laid_out(layout, shape, dtype):
    """Gives an array, and the function that makes a view of that shape in it."""
    count = int(np.prod(shape))
    base = (np.arange(2 * count + 64) % 101).astype(dtype)
    if dtype == np.complex64:
        base.imag = -base.real - 1
    # A complex number need be aligned only to its parts.
    shifted = lambda a: a.view(a.real.dtype)[1:-1].view(dtype)  # noqa: E731
    return base, {
        "dense": lambda a: a[:count].reshape(shape),
        "unaligned": lambda a: shifted(a)[:count].reshape(shape),
        "transposed": lambda a: a[:count].reshape(shape[::-1]).T,
        "reversed": lambda a: a[2 * count : 0 : -2].reshape(shape),
        "padded": lambda a: a[: 2 * count].reshape(*shape[:-1], -1)[..., : shape[-1]],
    }[layout]


@pytest.mark.parametrize("on_gpu", [True, False])
@pytest.mark.parametrize("layout", ["dense", "unaligned", "transposed", "reversed", "padded"])
def test_any_layout_is_read_and_written_and_its_gaps_are_spared(
    layouts_library, memory, layout, on_gpu
):
    deep, small, waves = ((2,) * 8, np.float32), ((3, 8), np.uint8), ((3, 4), np.complex64)
    arrays = [laid_out(layout, *kind) for kind in (deep, small, waves, deep, waves, small)]
    expected = [base.copy() for base, _ in arrays]
    parts = [select(base) for base, (_, select) in zip(expected, arrays, strict=True)]
    parts[1] += 1
    parts[3][...], parts[4][...], parts[5][...] = parts[0] * 2, parts[2] * 2, parts[1] + 1

    place = memory.part if on_gpu else lambda base, select: (base, view(select(base)))
    wholes, views = zip(*itertools.starmap(place, arrays), strict=True)
    with instance_of(layouts_library) as instance:
        instance.call(*views[:3], outputs=views[3:])
        for whole, want in zip(wholes, expected, strict=True):
            np.testing.assert_array_equal(download(whole) if on_gpu else whole, want)


# State, random numbers and index faults.


class Accumulates(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Parameter(torch.from_numpy(TABLE))
        self.register_buffer("total", torch.arange(3.0))

    def forward(self, ids, seen):
        self.total.add_(self.table[ids].sum(0))
        seen.add_(1)
        return self.total * 2, torch.rand(4)


@pytest.fixture(scope="module")
def stateful_program():
    dynamic = {0: torch.export.Dim("n", min=0)}, None
    return export(Accumulates(), torch.from_numpy(IDS), torch.zeros(2), dynamic=dynamic)


@pytest.fixture(scope="module")
def stateful_library(tmp_path_factory, stateful_program):
    return compiled(tmp_path_factory, stateful_program, "cuda:sm_90")


@pytest.fixture
def stateful(stateful_library, memory):
    with instance_of(stateful_library) as instance:
        yield instance


def total_of(instance):
    return instance.read_state("total", np.empty(3, np.float32)).copy()


def test_state_seeds_and_checkpoints_act_as_on_the_cpu(
    stateful, stateful_program, tmp_path_factory, tmp_path
):
    def story(instance, path):
        seen, results = np.zeros(2, np.float32), []
        instance.invoke("seed", 7, 3)
        results += instance(IDS, seen)
        instance.attempt("state_save", bytes(path))
        results += instance(IDS[:0], seen)
        instance.invoke("state_reset")
        results += instance(IDS, seen)
        instance.invoke("seed", 9, 9)
        instance.attempt("state_load", bytes(path))
        results += instance(IDS, seen)
        instance.write_state("total", np.arange(6, dtype=np.float32)[::-2])
        instance.invoke("seed", 1, 5)
        instance.invoke("state_reset")
        results += instance(IDS, seen)
        return [*results, seen, total_of(instance), *load_file(path).values()]

    with instance_of(compiled(tmp_path_factory, stateful_program, "native")) as on_cpu:
        assert_all_close(story(stateful, tmp_path / "gpu"), story(on_cpu, tmp_path / "cpu"))


def test_state_is_viewed_and_copied_on_the_gpu(stateful, memory):
    values = np.arange(10, 16, dtype=np.float32)
    whole, part = memory.part(values, lambda base: base[1::2])
    stateful.write_state("total", part)
    total, random = stateful.read_state("total"), stateful.read_state("tensmith.random")
    np.testing.assert_array_equal(download(total), [11, 13, 15])
    stateful.invoke("seed", 5, 6)
    np.testing.assert_array_equal(download(random), [5, 6])
    stateful.invoke("state_reset")
    np.testing.assert_array_equal(download(random), [5, 0])
    stateful.read_state("total", part)
    np.testing.assert_array_equal(download(whole), [10, 0, 12, 1, 14, 2])
    with refused(c_abi.INVALID_ARGUMENT, "must not overlap the instance's state"):
        stateful.call(IDS, view(values[:2], total.data, CUDA))


@pytest.mark.parametrize("earlier_calls", [0, 3])
def test_a_bad_index_changes_nothing_and_is_forgotten(stateful, memory, earlier_calls):
    seen, good = memory.upload(np.zeros(2, np.float32)), memory.upload(IDS)
    for _ in range(earlier_calls):
        stateful.call(good, seen, on=CUDA)
    before = total_of(stateful)
    with refused(c_abi.INDEX_OUT_OF_RANGE, r"index 5 is out of range for size 5\n  in node"):
        stateful.call(memory.upload(IDS + 1), seen, on=CUDA)
    np.testing.assert_array_equal(total_of(stateful), before)
    np.testing.assert_array_equal(download(seen), [earlier_calls] * 2)
    assert_all_close(stateful(good, seen)[:1], [2 * (before + TABLE[IDS].sum(0))])


def test_an_interrupted_call_changes_nothing(stateful):
    seen = np.zeros(2, np.float32)
    with refused(c_abi.INTERRUPTED, "interrupted"):
        stateful(IDS, seen, poll=callbacks(Poll, lambda: 1))
    assert_all_close([total_of(stateful), seen], [np.arange(3), [0, 0]])


def test_only_the_index_checks_are_waited_for(gpu, stateful, memory):
    inputs, stream = (memory.upload(IDS), memory.upload(normal(2))), memory.stream()
    stateful.call(*inputs, on=CUDA, stream=stream)
    gpu.synchronize()
    with gpu.counting() as during:
        stateful.call(*inputs, on=CUDA, stream=stream)
    with gpu.counting() as after:
        gpu.synchronize()
    assert during.synchronizations == 1 and during.kernels_run > 0 and after.kernels_run > 0
    with capturing(stream) as graph, refused(c_abi.INVALID_ARGUMENT, "indices are in range"):
        stateful.call(*inputs, on=CUDA, stream=stream)
    replay_and_destroy(graph[0], stream)


# Steps that the host takes part in.


CONTROL_INPUTS = "x", "at", "limit", "matrix"


def control_source():
    body = """
        picked = Gather(x, at) positive = Greater(picked, nought)
        step = If(positive) <
            then_branch = t () => (float[5] a) { a = Neg(x) },
            else_branch = e () => (float[5] b) { b = Exp(x) }>
        last, history = Loop("", yes, x, x) <body = l (int64 i, bool go, float[5] v, float[n] kept)
            => (bool again, float[5] next, float[m] longer) {
                again = Less(i, limit) next = Add(v, step) longer = Concat<axis = 0>(kept, next) }>
        determinant = Det(matrix)
    """
    inputs = "float[5] x, int64 at, int64 limit, float[3, 3] matrix"
    constants = {"nought": np.float32(0), "yes": np.bool_(True)}
    return build(inputs, body, outputs=["last", "history", "determinant"], **constants)


def control_inputs(at, limit):
    return np.float32([1, -2, 0.5, -0.1, 3]), np.array(at), np.array(limit), normal(3, 3)


def test_branches_loops_handles_and_host_steps(tmp_path_factory):
    library = compiled(tmp_path_factory, control_source())
    reference = reference_session(control_source().SerializeToString())
    with Library(library) as model, model.instance() as instance:
        (entry,) = json.loads(model.invoke("report", result=c_char_p))["entries"]
        assert all(entry["waits"].values()) and entry["host_steps"]
        for inputs in control_inputs(0, 0), control_inputs(1, 9), control_inputs(2, 4):
            want = reference.run(None, dict(zip(CONTROL_INPUTS, inputs, strict=True)))
            assert_all_close(instance(*inputs), want)
        # The loop would not end for a long time.
        with refused(c_abi.INDEX_OUT_OF_RANGE, "index 5"):
            instance(*control_inputs(5, 1 << 40))
        polls = itertools.count()
        with refused(c_abi.INTERRUPTED, "interrupted"):
            instance(*control_inputs(0, 1 << 40), poll=callbacks(Poll, lambda: next(polls) > 50))


# cuBLAS, and optional inputs.

FACTOR = normal(128, 128).astype(np.float64)


@pytest.fixture(scope="module")
def product_library(tmp_path_factory):
    inputs = "double[n, 128] x, double[128, 128] factor"
    return compiled(tmp_path_factory, build(inputs, "y = MatMul(x, factor)", factor=FACTOR))


def test_an_optional_input_has_its_default_or_is_given(product_library, memory):
    x = normal(2, 128).astype(np.float64)
    with instance_of(product_library) as instance:
        assert_all_close(instance(x), [x @ FACTOR])
        assert_all_close(instance(x, memory.upload(FACTOR.T)), [x @ FACTOR.T])
        assert_all_close(instance(x, Tensor()), [x @ FACTOR])


def test_generated_kernels_serve_where_cublas_will_not(gpu, product_library, memory, monkeypatch):
    x, stream = normal(1024, 128).astype(np.float64), memory.stream()
    gemm, not_supported, out_of_memory = "cublasGemmStridedBatchedEx", 801, 2

    def launches(instance):
        with gpu.counting() as change:
            (y,) = instance.call(memory.upload(x), on=CUDA, stream=stream)
            assert_all_close([download(y, stream)], [x @ FACTOR])
        return change.launches

    with Library(product_library) as library:
        monkeypatch.setenv("TENSMITH_CUBLAS", "absent.so")
        with library.instance() as instance:
            with refused(c_abi.NO_DRIVER, "cannot load TENSMITH_CUBLAS: absent.so"):
                launches(instance)
            monkeypatch.undo()
            full = gpu.failing(1, "cublasCreate_v2", out_of_memory)
            with full, refused(c_abi.OUT_OF_MEMORY, "cublasCreate failed"):
                launches(instance)
            assert launches(instance) == 0
            with gpu.failing(1, gemm, not_supported):
                assert launches(instance) > 0
            with gpu.failing(1, gemm), refused(c_abi.DEVICE_ERROR, f"{gemm} failed with status 13"):
                launches(instance)
            assert launches(instance) == 0


# Failures of the driver.


def attempt_with_each_call_failing(gpu, work):
    with gpu.counting() as whole:
        work()
    reported = 0
    for nth in range(1, whole.calls + 1):
        try:
            with gpu.failing(nth):
                work()
        except Failure as failure:
            assert failure.status == c_abi.DEVICE_ERROR, (nth, failure)
            assert "failed with CUDA_ERROR_UNKNOWN" in str(failure) and str(failure)[:2] == "cu"
            reported += 1
        # Only popping the context can give it back.
        while gpu.counters().context_depth > 0:
            gpu.call("cuCtxPopCurrent_v2", None)
    return reported, whole.calls


def test_any_driver_call_may_fail_in_a_call_and_the_instance_works_on(gpu, chained, stateful):
    x = normal(4, 6)
    for _ in range(2):
        chained(x)
    reported, calls = attempt_with_each_call_failing(
        gpu, lambda: assert_all_close(chained(x), chain(x))
    )
    assert reported == calls

    def accumulate():
        stateful.write_state("total", np.zeros(3, np.float32))
        assert_all_close(stateful(IDS, normal(2))[:1], [2 * TABLE[IDS].sum(0)])

    assert attempt_with_each_call_failing(gpu, accumulate)[0] > 10
    accumulate()


def test_any_driver_call_may_fail_in_an_instance_s_first_calls(gpu, chain_library):
    x = normal(2, 6)
    with Library(chain_library) as library:

        def live():
            instance = library.instance()
            made.append(instance)
            for rows in x, x, x[:1]:
                assert_all_close(instance(rows), chain(rows))

        def work():
            # What frees is left to succeed, so that leaks show.
            with gpu.settings(fail_call=0):
                while made:
                    made.pop().close()
            live()

        made = []
        reported, _ = attempt_with_each_call_failing(gpu, work)
        for instance in made:
            instance.close()
    assert reported > 50


# A program in C.

PROGRAM = r"""
#define _POSIX_C_SOURCE 200809L
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "model.h"

static const TensmithModel* model;
static TensmithInstance* kept;

static TensmithStatus call(TensmithInstance* instance, float* first, TensmithError* error) {
  float data[12] = {1, 2, 3, 4, 5, 6, 0, 1, 0, 1, 0, 1};
  const int64_t sizes[] = {2, 6};
  TensmithTensor x = {0}, outputs[2] = {{0}};
  TensmithStatus status;
  x.data = data, x.dtype = TENSMITH_F32, x.rank = 2, x.sizes = sizes;
  status = tensmith_call(instance, 0, &x, 1, outputs, 2, NULL, error);
  if (status == TENSMITH_OK) *first = ((float*)outputs[0].data)[0] + ((float*)outputs[0].data)[6];
  return status;
}

static void* work(void* result) {
  for (int i = 0; i < 4; ++i) {
    TensmithInstance* instance;
    if (tensmith_instance_create(model, &instance, NULL)) exit(3);
    for (int turn = 0; turn < 3; ++turn) {
      if (call(instance, result, NULL)) exit(4);
    }
    tensmith_instance_destroy(instance);
  }
  return NULL;
}

static void destroy_late(void) { tensmith_instance_destroy(kept); }

static void* load(const char* path) {
  void* library = dlopen(path, RTLD_NOW);
  const TensmithModel* (*function)(void);
  *(void**)&function = dlsym(library, "tensmith_model");
  model = function();
  return library;
}

int main(int count, char** arguments) {
  pthread_t threads[4];
  float results[4];
  TensmithError error;
  int status;
  void* library = load(arguments[count - 1]);
  atexit(destroy_late);
  for (int i = 0; i < 4; ++i) pthread_create(&threads[i], NULL, work, &results[i]);
  for (int i = 0; i < 4; ++i) pthread_join(threads[i], NULL), printf("%.9g\n", results[i]);
  dlclose(library);
  load(arguments[count - 1]);
  if (tensmith_instance_create(model, &kept, NULL)) return 5;
  fflush(stdout);
  if (fork() == 0) {
    if (call(kept, results, &error) != TENSMITH_DEVICE_ERROR) _exit(6);
    puts(error.message);
    return 0;
  }
  wait(&status);
  return status != 0 ? 7 : call(kept, results, NULL);
}
"""


def test_a_c_program_with_threads_unloading_a_fork_and_a_late_exit(chain_library, run_c, tmp_path):
    copy = shutil.copy(chain_library, tmp_path)  # one that the program is not linked with
    (tmp_path / "main.c").write_text(PROGRAM)
    *numbers, message = run_c(tmp_path / "main.c", chain_library, copy).splitlines()
    want = chain(np.float32([[1, 2, 3, 4, 5, 6], [0, 1, 0, 1, 0, 1]]))[0][:, 0].sum()
    np.testing.assert_allclose(np.float32(numbers), [want] * 4, rtol=1e-4)
    assert "forked" in message
