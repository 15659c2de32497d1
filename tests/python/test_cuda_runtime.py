"""The runtime of a library for a GPU, through its C interface and under the stand-in driver."""

import itertools
import re
import shutil

import numpy as np
import pytest
import torch

import c_abi
from c_abi import CUDA, Allocator, Library, Tensor, callbacks, view
from gpu_calls import (
    Memory,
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
from onnx_models import build, normal
from tensmith import _native
from torch_models import export

WEIGHT = normal(6)

tidy = pytest.fixture(leave_nothing, autouse=True, name="tidy")
memory = pytest.fixture(own_memory, name="memory")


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
        library.instance().close()


def test_a_driver_may_be_a_minor_version_behind_the_compiler(gpu, chain_library):
    x = normal(2, 6)
    major = int(re.search(r"release (\d+)", _native.nvrtc_version())[1])
    with Library(chain_library) as library:
        with gpu.settings(driver_version=1000 * major), library.instance() as instance:
            assert_all_close(instance(x), chain(x))
        # The driver's version is checked only once, so this one refuses even the earlier label.
        too_old = gpu.settings(driver_version=1000 * major - 10)
        with too_old, refused(c_abi.NO_DRIVER, "too old to translate this model's PTX"):
            library.instance()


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


# Failures of the driver.


def test_any_driver_call_may_fail_in_a_call_and_the_instance_works_on(gpu, chained):
    x = normal(4, 6)
    for _ in range(2):
        chained(x)
    reported, calls = attempt_with_each_call_failing(
        gpu, lambda: assert_all_close(chained(x), chain(x))
    )
    assert reported == calls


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
