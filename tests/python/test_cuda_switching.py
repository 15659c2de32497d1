"""An instance on a GPU switches its weights, under the stand-in driver."""

import numpy as np
import pytest
import safetensors.numpy
import torch

import c_abi
import tensmith
from c_abi import CUDA, Library, Observer, callbacks
from gpu_calls import (
    assert_all_close,
    capturing,
    compiled,
    download,
    leave_nothing,
    own_memory,
    refused,
    replay_and_destroy,
)
from onnx_models import normal
from test_cuda_runtime import WEIGHT, chain, chain_source
from torch_models import export

tidy = pytest.fixture(leave_nothing, autouse=True, name="tidy")
memory = pytest.fixture(own_memory, name="memory")

X, OTHER = normal(3, 6), WEIGHT[::-1] / 2


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return compiled(tmp_path_factory, chain_source())


def switch(library, instance, weight):
    with library.derive(weight=weight) as derived:
        instance.switch(derived)


def test_queued_work_keeps_the_old_weights_and_graphs_get_the_new(gpu, path, memory):
    x, stream = memory.upload(X), memory.stream()
    with Library(path) as library, library.instance() as instance:
        weight = WEIGHT
        for turn in range(4):
            outputs = instance.call(x, on=CUDA, stream=stream)
            assert gpu.counters().pending > 0
            with gpu.counting() as change:
                switch(library, instance, OTHER + turn)
            assert change.allocations == 1 and change.live_allocations == 0
            assert_all_close([download(output, stream) for output in outputs], chain(X, weight))
            weight = OTHER + turn
        with gpu.counting() as change:
            assert_all_close(instance(X), chain(X, weight))
        assert change.graph_launches == 1


def test_a_call_in_flight_ends_with_the_old_weights_and_frees_them(gpu, path):
    def begin(_):
        if not during:
            switch(library, instance, OTHER)
            during.append(gpu.counters().live_allocations)

    with Library(path) as library, library.instance() as instance:
        instance(X)
        before, during = gpu.counters().live_allocations, []
        assert_all_close(instance(X, observer=callbacks(Observer, begin, lambda _: None)), chain(X))
        assert during == [before + 1] and gpu.counters().live_allocations == before
        assert_all_close(instance(X), chain(X, OTHER))


def test_a_failed_switch_changes_nothing(gpu, path, memory):
    with Library(path) as library, library.instance() as instance:
        full = gpu.settings(memory_bytes=gpu.counters().live_bytes)
        with full, refused(c_abi.OUT_OF_MEMORY, "GPU is out of memory"):
            switch(library, instance, OTHER)
        assert_all_close(instance(X), chain(X))

        x, stream = memory.upload(X), memory.stream()
        instance.call(x, on=CUDA, stream=stream)
        gpu.synchronize(stream)
        with capturing(stream) as graph:
            outputs = instance.call(x, on=CUDA, stream=stream)
        with refused(c_abi.INVALID_ARGUMENT, "captured into a CUDA graph"):
            switch(library, instance, OTHER)
        replay_and_destroy(graph[0], stream)
        assert_all_close([download(output, stream) for output in outputs], chain(X))


def test_python_replaces_weights_and_keeps_state(tmp_path):
    class Total(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = torch.nn.Parameter(torch.ones(3))
            self.register_buffer("total", torch.zeros(3))

        def forward(self, x):
            return self.total.add_(x * self.scale.detach()).clone()

    file = tmp_path / "weights.safetensors"
    safetensors.numpy.save_file({"scale": np.float16([2, 3, 4]), "weight": OTHER}, file)
    total = tensmith.compile(export(Total(), torch.ones(3)), target="cuda:sm_80")
    plain = tensmith.compile(chain_source(), target="cuda:sm_80")
    for model, x in (total, np.ones(3, np.float32)), (plain, X):
        model(x)
        model.load_weights(file, allow_unknown=True)
    assert total(np.ones(3, np.float32))[0].tolist() == [3, 4, 5]
    assert_all_close(plain(X), chain(X, OTHER))
