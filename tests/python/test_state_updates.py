"""Partial updates of state and of mutated inputs: in place, and undone after a failure."""

import itertools
import mmap
import os
import re
import resource
from ctypes import c_int64

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import c_abi
import tensmith
from c_abi import Allocator, Observer, Poll, callbacks
from gpu_calls import (
    assert_all_close,
    compiled,
    instance_of,
    refused,
)
from onnx_models import build, extended, normal, reference_session
from torch_models import export

HEADS, WIDTH = 2, 8


@pytest.fixture(scope="module", params=["native", "cuda:sm_80"])
def target(request):
    if request.param != "native":
        request.getfixturevalue("gpu")
    return request.param


def traffic(instance, *inputs):
    """The bytes that a call's kernels move, and those of its workspace."""
    launches = []
    note = callbacks(Observer, lambda info: launches.append(info[0].bytes), lambda _: None)
    instance(*inputs, observer=note)
    return sum(launches), instance.invoke("workspace_needed", result=c_int64)


def assert_same_traffic(small, large):
    assert small == large and small[0] > 0


def states_of(instance, like):
    states = {name: np.empty_like(value) for name, value in like.items()}
    for name, value in states.items():
        instance.read_state(name, value)
    return states


def buffers_of(module):
    return {name: value.numpy().copy() for name, value in module.named_buffers()}


def assert_equal_states(got, want):
    for name, value in want.items():
        np.testing.assert_array_equal(got[name], value, name)


# The ways to write an update. Each takes a cache, rows to write, their positions and the first of
# those, and gives what it reads.


def index_copy(cache, rows, positions, start):
    cache.index_copy_(2, positions, rows)
    return cache[:, :, :16]


def index_put(cache, rows, positions, start):
    cache[:, :, positions] = rows
    return cache[:, :, :16]


def scatter(cache, rows, positions, start):
    cache.scatter_(2, positions[:, None].expand_as(rows), rows)
    return cache[:, :, :16]


def assign_slice(cache, rows, positions, start):
    cache[:, :, start : start + rows.shape[2]] = rows
    return cache[:, :, :16]


def narrow_by_size(cache, rows, positions, start):
    cache.narrow(2, rows.shape[2], rows.shape[2]).copy_(rows)
    return cache[:, :, :16]


def add_to_slice(cache, rows, positions, start):
    cache.narrow(2, start, rows.shape[2]).add_(rows)
    return cache[:, :, :16]


def views_of_one_tensor(cache, rows, positions, start):
    total = 0
    for head in range(HEADS):
        cache[0, head].index_copy_(0, positions, rows[0, head] + total)
        total = total + cache[0, head, :16].sum(0)
        cache[0, head, :, 2:4].narrow(0, start, rows.shape[2]).copy_(total[:2])
        total = total + cache[0, head, :16].amax(0)
    return total


def transposed_and_joined(cache, rows, positions, start):
    cache.view(-1, WIDTH)[4:].index_copy_(0, positions, rows[0, 1])
    cache.transpose(2, 3).index_copy_(3, positions, rows.transpose(2, 3))
    return cache[:, :, :16]


def same_view_twice(cache, rows, positions, start):
    head = cache[0, 1]
    head[positions] = rows[0, 0]
    between = head[:16].sum(0)
    head[positions + 1] = rows[0, 1]
    return between + head[:16]


def old_values_used_later(cache, rows, positions, start):
    old, doubled = cache[:, :, positions], cache[:, :, :16] * 2
    cache[:, :, positions] = rows + old.flip(1)
    return doubled + cache[:, :, :16] + old.sum(2, keepdim=True)


def attention(cache, rows, positions, start):
    cache.index_copy_(2, positions, rows)
    seen = cache.narrow(2, 0, start + rows.shape[2])
    return torch.softmax(rows @ seen.transpose(2, 3), -1) @ seen


WAYS = [
    *(index_copy, index_put, scatter, assign_slice, narrow_by_size, add_to_slice),
    *(
        views_of_one_tensor,
        transposed_and_joined,
        same_view_twice,
        old_values_used_later,
        attention,
    ),
]


class Caches(torch.nn.Module):
    def __init__(self, capacity, ways):
        super().__init__()
        self.ways = ways
        for way in ways:
            self.register_buffer(way.__name__, torch.from_numpy(normal(1, HEADS, capacity, WIDTH)))

    def forward(self, rows, positions):
        start = positions[0].item()
        torch._check(start >= 0)
        torch._check(start <= 12)
        return [way(getattr(self, way.__name__), rows, positions, start) + 1 for way in self.ways]


def step(start, count):
    return normal(1, HEADS, count, WIDTH) + start, np.arange(start, start + count)


def export_caches(capacity, ways=WAYS, functional=False):
    count = torch.export.Dim("n", min=1, max=4)
    source = Caches(capacity, ways), *map(torch.from_numpy, step(0, 3))
    if functional:  # it would guard on the count
        return export(*source).run_decompositions({})
    return export(*source, dynamic=({2: count}, {0: count}))


def check_steps(instance, module, counts=(4, 1, 2, 3)):
    for start, count in zip((0, 4, 5, 3), counts, strict=True):
        want = module(*map(torch.from_numpy, step(start, count)))
        assert_all_close(instance(*step(start, count)), want)
    buffers = buffers_of(module)
    assert_all_close(states_of(instance, buffers).values(), buffers.values())


@pytest.mark.parametrize(
    ("target", "functional"),
    [
        ("native", False),
        pytest.param("native", True, marks=pytest.mark.slow),
        pytest.param("cuda:sm_80", False, marks=pytest.mark.slow),
    ],
    indirect=["target"],
)
def test_the_cost_of_an_update_does_not_depend_on_the_capacity(
    tmp_path_factory, target, functional
):
    costs = []
    for capacity in 64, 1024:
        program = export_caches(capacity, functional=functional)
        with instance_of(compiled(tmp_path_factory, program, target)) as instance:
            check_steps(instance, Caches(capacity, WAYS), [3] * 4 if functional else (4, 1, 2, 3))
            costs.append(traffic(instance, *step(2, 3)))
    assert_same_traffic(*costs)


def returns_the_old_cache(cache, rows, positions, start):
    old = cache.clone()
    cache[:, :, positions] = rows
    return old - cache


def writes_a_copy_too(cache, rows, positions, start):
    other = cache[0].index_copy(1, positions + 1, rows[0])
    cache[:, :, positions] = rows
    return other + cache.index_copy(2, positions + 2, rows)


def moves_its_own_rows(cache, rows, positions, start):
    cache[:, :, 1:5] = cache[:, :, :4].clone()
    cache[:, 0] = cache[:, 1]
    cache[:, :, positions] = rows
    cache.mul_(0.5)
    return cache


def test_old_values_survive_where_they_are_needed(tmp_path_factory):
    ways = [returns_the_old_cache, writes_a_copy_too, moves_its_own_rows]
    with instance_of(compiled(tmp_path_factory, export_caches(32, ways), "native")) as instance:
        check_steps(instance, Caches(32, ways))


# Failures.


class Fragile(torch.nn.Module):
    """Each input after `positions` can make it fail, later than its updates."""

    def __init__(self):
        super().__init__()
        self.register_buffer("cache", torch.from_numpy(normal(2, 32, WIDTH)))
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, passed, rows, positions, index, length):
        self.calls.add_(1)
        self.cache[0, :16].index_copy_(0, positions, rows)
        self.cache[:, 1:3] = self.cache[0, :4].sum(0)
        passed.index_put_((positions,), rows * self.cache[0, 0], accumulate=True)
        self.cache[1, positions + 1] = passed[:3]
        total = self.cache[:, :8].sum((0, 1)) + passed[1]
        for _ in range(20):  # enough kernels for several polls
            total = (total[:, None] * self.cache[1, :8] / 64).cos().cumsum(0).mean(0)
        count = (length + (total.sum() > 1e9)).item()
        torch._check(count >= 0)
        torch._check(count != 5)
        return total[index], total.expand(count, WIDTH) + 1


@pytest.fixture(scope="module")
def fragile_library(tmp_path_factory, target):
    return compiled(tmp_path_factory, export(Fragile(), *map(torch.from_numpy, good())), target)


@pytest.fixture
def fragile(fragile_library):
    with instance_of(fragile_library) as instance:
        yield instance


def good(positions=(2, 2, 1), index=(3,), length=2):
    return normal(16, WIDTH), normal(3, WIDTH), *map(np.int64, (positions, index, [length]))


def assert_untouched(instance, inputs):
    module = Fragile()
    np.testing.assert_array_equal(inputs[0], good()[0])
    assert_equal_states(states_of(instance, buffers_of(module)), buffers_of(module))


def assert_one_call_is_right(instance, **context):
    module, inputs, eager_inputs = Fragile(), good(), good()
    outputs = module(*map(torch.from_numpy, eager_inputs))
    for got, want in zip(instance(*inputs, **context), outputs, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-3)
    buffers = buffers_of(module)
    assert_all_close(
        [inputs[0], *states_of(instance, buffers).values()], [eager_inputs[0], *buffers.values()]
    )


@pytest.mark.parametrize(
    ("change", "status", "message"),
    [
        ({"positions": (1, 16, 2)}, c_abi.INDEX_OUT_OF_RANGE, "index 16 .* size 16"),
        ({"index": (8,)}, c_abi.INDEX_OUT_OF_RANGE, "index 8 .* size 8"),
        ({"length": -1}, c_abi.CHECK_FAILED, "in node"),
        ({"length": 5}, c_abi.CHECK_FAILED, "in node"),
        ({"length": 1 << 52}, c_abi.OUT_OF_MEMORY, "cannot allocate"),
    ],
)
def test_a_failure_undoes_the_updates(fragile, change, status, message):
    inputs = good(**change)
    with refused(status, message):
        fragile(*inputs)
    assert_untouched(fragile, inputs)
    assert_one_call_is_right(fragile)


def test_a_refusing_allocator_undoes_the_updates(fragile):
    inputs = good()
    with refused(c_abi.OUT_OF_MEMORY, "cannot allocate"):
        fragile(*inputs, allocator=callbacks(Allocator, lambda *_: None, lambda _: None))
    assert_untouched(fragile, inputs)


def test_an_interrupt_at_any_poll_undoes_the_updates(fragile, target):
    inputs, partly_updated = good(), 0
    for patience in itertools.count():
        polls = itertools.count()

        def should_stop(polls=polls, patience=patience):
            nonlocal partly_updated
            partly_updated += not np.array_equal(inputs[0], good()[0])
            return next(polls) >= patience

        try:
            fragile(*inputs, poll=callbacks(Poll, should_stop))
        except c_abi.Failure as failure:
            assert failure.status == c_abi.INTERRUPTED
            assert_untouched(fragile, inputs)
        else:
            break
    assert patience > 0 and (partly_updated > 0 or target != "native")


@pytest.mark.parametrize("target", ["native"], indirect=True)
def test_a_poll_sees_the_state_from_before_the_call(fragile, tmp_path):
    before, seen, path = buffers_of(Fragile()), [], tmp_path / "state"

    def look():
        if len(seen) % 2:
            fragile.attempt("state_save", bytes(path))
        seen.append(load_file(path) if len(seen) % 2 else states_of(fragile, before))
        return 0

    assert_one_call_is_right(fragile, poll=callbacks(Poll, look))
    assert len(seen) > 1
    for states in seen:
        assert_equal_states(states, before)


@pytest.mark.parametrize("target", ["native"], indirect=True)
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_process_forked_during_a_call_starts_from_before_it(fragile, fragile_library):
    with instance_of(fragile_library) as fresh:
        want = fresh(*good())
    statuses = []

    def fork():
        if (child := os.fork()) == 0:
            try:
                os._exit(0 if all(map(np.array_equal, fragile(*good()), want)) else 1)
            finally:
                os._exit(2)
        statuses.append(os.waitpid(child, 0)[1])
        return 0

    fragile(*good(), poll=callbacks(Poll, fork))
    assert statuses and not any(statuses)


def test_an_assignment_to_a_slice_waits_for_no_gpu(gpu, tmp_path_factory):
    def assign(cache, rows):
        cache[1, rows.shape[0] : 2 * rows.shape[0]] = rows
        return cache[1, 3] + 1

    inputs = normal(2, 32, WIDTH), normal(3, WIDTH)
    dynamic = None, {0: torch.export.Dim("n", max=16)}
    program = export(assign, *map(torch.from_numpy, inputs), dynamic=dynamic)
    library = tensmith.compile(program, target="cuda:sm_80")
    assert not any(library.report["entries"][0]["waits"].values())
    want = inputs[0].copy()
    assert_all_close([*library(*inputs), inputs[0]], [assign(want, inputs[1]), want])


def test_torch_compile_updates_a_passed_cache_in_place(fresh_dynamo, tmp_path):
    def decode(caches, rows, positions):
        return [way(caches[i], rows, positions, 3).sum(2) for i, way in enumerate(ways)]

    ways = index_copy, assign_slice
    inputs = torch.from_numpy(normal(2, 1, HEADS, 64, WIDTH)), *map(torch.from_numpy, step(3, 2))
    eager = [value.clone() for value in inputs]
    with torch.no_grad():
        got = torch.compile(decode, backend="tensmith", options={"dump": tmp_path})(*inputs)
    assert_all_close([*got, inputs[0]], [*decode(*eager), eager[0]])
    (program,) = tmp_path.glob("*/*plan_memory.txt")
    assert re.findall(r"^  (save|copy) ", program.read_text(), re.MULTILINE) == ["save", "save"]


# --state


def scattering(capacity):
    cache = f"float[1, {HEADS}, {capacity}, {WIDTH}]"
    return build(
        f"{cache} past_0_key, float[1, {HEADS}, n, {WIDTH}] rows, {cache} past_1_key, int64[n] at",
        """
        first = Slice(at, zero, one)
        present_0_key = TensorScatter(past_0_key, rows, first)
        turned = Transpose<perm = [2, 0, 1, 3]>(past_1_key)
        fresh = Transpose<perm = [2, 0, 1, 3]>(rows)
        column = Unsqueeze(at, one)
        written = ScatterND(turned, column, fresh)
        present_1_key = Transpose<perm = [1, 2, 0, 3]>(written)
        a = Slice(present_0_key, zero, sixteen, two)
        b = Slice(present_1_key, zero, sixteen, two)
        y = Mul(a, b)
        """,
        opset=24,
        outputs=["present_0_key", "y", "present_1_key"],
        **{
            name: np.int64([n])
            for name, n in {"zero": 0, "one": 1, "two": 2, "sixteen": 16}.items()
        },
    )


def test_inputs_and_outputs_of_an_onnx_model_become_state(tmp_path):
    costs = []
    for capacity in 64, 1024:
        model = tensmith.compile(scattering(capacity), state={"past_*_key": "present_*_key"})
        assert [x.name for x in (*model.inputs, *model.outputs)] == ["rows", "at", "y"]
        cache = np.zeros((1, HEADS, capacity, WIDTH), np.float32)
        for start, count in (0, 4), (4, 1), (2, 2):
            rows, positions = step(start, count)
            cache[:, :, positions] = rows
            np.testing.assert_array_equal(model(rows, positions)[0], cache[:, :, :16] ** 2)
        assert_equal_states(model.read_state(), {"past_0_key": cache, "past_1_key": cache})
        model.save(tmp_path / f"{capacity}.so")
        with instance_of(tmp_path / f"{capacity}.so") as instance:
            costs.append(traffic(instance, *step(2, 3)))
    assert_same_traffic(*costs)


def grouped_attention():
    tokens, cache = f"[2, n, {HEADS * WIDTH}]", f"[2, {HEADS}, past, {WIDTH}]"
    return extended(
        f"float{tokens} q, float{tokens} k, float{tokens} v, float{cache} past_key, "
        f"float{cache} past_value, int32[2] last, int32 total",
        f"y, present_key, present_value = ms.GroupQueryAttention<num_heads = {HEADS}, "
        f"kv_num_heads = {HEADS}>(q, k, v, past_key, past_value, last, total)",
    )


def test_grouped_query_attention_extends_its_state_in_place(tmp_path):
    def tokens(count, totals):
        heads = [normal(2, count, HEADS * WIDTH) * i + max(totals) / 8 for i in (1, -1, 2)]
        return *heads, np.int32(totals) - 1, np.array(max(totals), np.int32)

    reference, costs = reference_session(grouped_attention().SerializeToString()), []
    for capacity in 16, 1024:
        model = tensmith.compile(
            grouped_attention(), state={"past_*": "present_*"}, dim={"past": capacity}
        )
        key = value = np.zeros((2, HEADS, capacity, WIDTH), np.float32)
        for count, totals in (4, [4, 4]), (1, [5, 3]), (1, [6, 4]):
            inputs = tokens(count, totals)
            feeds = dict(zip(["q", "k", "v", "last", "total"], inputs, strict=True))
            y, key, value = reference.run(None, feeds | {"past_key": key, "past_value": value})
            assert_all_close(model(*inputs), [y])
        with pytest.raises(tensmith.Error):
            model(*tokens(1, [capacity + 1, 2]))
        model.save(tmp_path / f"{capacity}.so")
        with instance_of(tmp_path / f"{capacity}.so") as instance:
            costs.append(traffic(instance, *tokens(1, [7, 5])))
    assert_same_traffic(*costs)


def test_recurrent_state_of_a_pt2_model_starts_as_zeros(cli, tmp_path):
    class Cell(torch.nn.Module):
        def forward(self, h, x):
            return h * 2 + x, h - x

    program = export(Cell(), torch.ones(3), torch.ones(3))
    torch.export.save(program, tmp_path / "cell.pt2")
    name = tensmith.compile(program).outputs[0].name
    cli("compile", tmp_path / "cell.pt2", "--state", f"h={name}", "-o", tmp_path / "cell.so")
    model, x = tensmith.load(tmp_path / "cell.so"), np.float32([1, 2, 3])
    assert_all_close([model(x)[0] for _ in range(3)], [-x, 0 * x, 2 * x])
    model.reset_state()
    assert_all_close(model(x), [-x])


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"open": "same"}, r"'open' needs fixed sizes, but is f32\[n\]; fix them with --dim"),
        ({"fixed": "longer"}, r"'longer' is f32\[8\], .* f32\[4\]; a cache that grows"),
        ({"fixed": "same"}, r"'same' is f32\[n\], .*--dim"),
        ({"fixed": "wide"}, r"'wide' is f64\[4\], so it cannot replace the state 'fixed'"),
        ({"fixed": "absent"}, "no output 'absent' .* the outputs are 'same', 'longer'"),
        ({"absent*": "same*"}, "names no input; the inputs are 'open', 'fixed'"),
        ({"f*": "same"}, "both need as many"),
        ({"fixed": "next", "f*ed": "ne*t"}, "'fixed' is already updated"),
    ],
)
def test_state_that_cannot_be_is_refused(state, message):
    body = """same = Neg(open) longer = Concat<axis = 0>(fixed, fixed)
        wide = Cast<to = 11>(fixed) next = Neg(fixed)"""
    with pytest.raises(tensmith.Error, match=message):
        tensmith.compile(build("float[n] open, float[4] fixed", body), state=state)


def resident_bytes():
    with open("/proc/self/statm") as pages:
        return int(pages.read().split()[1]) * mmap.PAGESIZE


def test_large_zeros_take_neither_room_nor_memory(tmp_path):
    capacity, path = 1 << 20, tmp_path / "model.so"
    tensmith.compile(scattering(capacity), state={"past_*": "present_*"}).save(path)
    size = 2 * HEADS * capacity * WIDTH * 4
    assert path.stat().st_size < size / 100
    before = resident_bytes()
    with instance_of(path) as instance:
        assert instance(*step(0, 2))[0].any()
        instance.invoke("state_reset")
        assert not instance(*step(capacity - 1, 1))[0].any()
        assert resident_bytes() - before < size / 4


def test_bench_does_not_time_the_page_faults_of_large_zeros(cli, tmp_path):
    def page_faults(runs):
        before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt
        cli("bench", path, "--dim", "n=1", "--runs", runs)
        return resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt - before

    runs, path = 20_000, tmp_path / "model.so"
    tensmith.compile(scattering(1 << 15), state={"past_*": "present_*"}).save(path)
    assert page_faults(runs) - page_faults(1) < runs / 2
