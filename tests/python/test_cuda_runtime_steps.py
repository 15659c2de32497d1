"""The runtime for a GPU: state, index faults, steps that involve the host, and cuBLAS."""

import itertools
import json
from ctypes import c_char_p

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import c_abi
from c_abi import CUDA, Library, Poll, Tensor, callbacks, view
from gpu_calls import (
    assert_all_close,
    attempt_with_each_call_failing,
    capturing,
    compiled,
    download,
    instance_of,
    leave_nothing,
    own_memory,
    refused,
    replay_and_destroy,
)
from onnx_models import build, normal, reference_session
from torch_models import export

TABLE, IDS = normal(5, 3), np.int64([4, 0, 2])

tidy = pytest.fixture(leave_nothing, autouse=True, name="tidy")
memory = pytest.fixture(own_memory, name="memory")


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


def test_a_call_that_is_out_of_memory_has_changed_nothing(gpu, stateful):
    statuses = set()
    for nth in range(1, 20):
        before = total_of(stateful)
        try:
            with gpu.failing(nth, "cuLaunchKernel", result=2):
                stateful(IDS, normal(2))
        except c_abi.Failure as failure:
            statuses.add(failure.status)
            if failure.status == c_abi.OUT_OF_MEMORY:
                np.testing.assert_array_equal(total_of(stateful), before)
    assert statuses == {c_abi.OUT_OF_MEMORY, c_abi.DEVICE_ERROR}


def test_any_driver_call_may_fail_in_a_call_with_state(gpu, stateful):
    def accumulate():
        stateful.write_state("total", np.zeros(3, np.float32))
        assert_all_close(stateful(IDS, normal(2))[:1], [2 * TABLE[IDS].sum(0)])

    assert attempt_with_each_call_failing(gpu, accumulate)[0] > 10
    accumulate()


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


@pytest.mark.slow
def test_loops_of_many_lengths_do_not_hoard_graphs(gpu, tmp_path_factory):
    body = """
        turns = Size(steps)
        y = Loop(turns, "", x) <body = l (int64 i, bool go, float[1] v)
            => (bool again, float[1] next) { again = Identity(go) next = Add(v, x) }>
    """
    source = build("float[1] x, float[n] steps", body, outputs=["y"])
    with instance_of(compiled(tmp_path_factory, source)) as instance, gpu.counting() as change:
        for turns in range(200, 240):
            for _ in range(2):
                assert_all_close(instance(np.float32([1]), normal(turns)), [[turns + 1]])
    assert 0 < change.graph_instantiations < 40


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
            assert launches(instance) == 0
            for reason in not_supported, out_of_memory:
                with gpu.failing(1, gemm, reason):
                    assert launches(instance) > 0
            with gpu.failing(1, gemm), refused(c_abi.DEVICE_ERROR, f"{gemm} failed with status 13"):
                launches(instance)
            assert launches(instance) == 0
        with library.instance() as instance, gpu.failing(1, "cublasCreate_v2", out_of_memory):
            assert launches(instance) > 0
