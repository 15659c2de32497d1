"""Weights are replaced from safetensors files, also while threads are in calls."""

import copy
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import safetensors.numpy
import safetensors.torch
import torch
import transformers

import c_abi
import tensmith
from onnx_models import build, normal
from torch_models import assert_relative_error, compile_program, export, randn


class Small(torch.nn.Module):
    """Has a tie, a layer out of use, and a buffer that is not saved."""

    def __init__(self, seed=0, tied=True):
        super().__init__()
        torch.manual_seed(seed)
        self.table = torch.nn.Embedding(11, 6)
        self.body = torch.nn.Sequential(torch.nn.Linear(6, 6), torch.nn.BatchNorm1d(6))
        self.head = torch.nn.Linear(6, 11, bias=False)
        self.spare = torch.nn.Linear(2, 2)
        self.register_buffer("offsets", torch.arange(11.0), persistent=False)
        self.body[1].running_var.uniform_(0.5, 2)
        if tied:
            self.head.weight = self.table.weight
        self.eval()

    def forward(self, ids):
        return self.head(self.body(self.table(ids))) + self.offsets


IDS = torch.tensor([3, 0, 10, 7])


@pytest.fixture(scope="module")
def compiled():
    return compile_program(Small(), IDS)


@pytest.fixture
def small(compiled):
    return copy.deepcopy(compiled)


@pytest.fixture
def saved(tmp_path):
    def save(tensors, name="weights"):
        path = tmp_path / f"{name}.safetensors"
        safetensors.torch.save_file({key: value.clone() for key, value in tensors.items()}, path)
        return path

    return save


def without(tensors, *prefixes):
    return {name: value for name, value in tensors.items() if not name.startswith(prefixes)}


def assert_acts_as(model, module):
    torch.testing.assert_close(model(IDS)[0], module(IDS))


@pytest.mark.parametrize("dropped", [(), ("head.",), ("table.", "spare.")])
def test_a_state_dict_loads_with_either_name_of_a_tie(small, compiled, saved, dropped):
    path = saved(without(Small(1).state_dict(), *dropped))
    assert_acts_as(small.with_weights(path), Small(1))
    assert_acts_as(small, Small(0))
    entry = small.entries["main"]
    small.load_weights(path)
    path.unlink()
    for model in small, entry, pickle.loads(pickle.dumps(small)):
        assert_acts_as(model, Small(1))
    assert_acts_as(compiled, Small(0))


@pytest.mark.parametrize("suffix", [".so", ".tsm"])
def test_replaced_weights_are_saved(compiled, saved, tmp_path, suffix):
    compiled.save(tmp_path / f"first{suffix}")
    model = tensmith.load(tmp_path / f"first{suffix}")
    model.load_weights(saved(Small(1).state_dict()))
    model.save(tmp_path / f"second{suffix}")
    assert_acts_as(tensmith.load(tmp_path / f"second{suffix}"), Small(1))
    assert_acts_as(tensmith.load(tmp_path / f"first{suffix}"), Small(0))


def test_nothing_is_passed_over_or_left_stale_unasked(small, saved):
    good = Small(1).state_dict()
    prefixed = {f"module.{name}": value for name, value in good.items()}
    bare = {"0.weight": good["body.0.weight"]}
    both = {"allow_missing": True, "allow_unknown": True}
    for tensors, options, message in [
        (good | {"extra": randn(1)}, {}, "no parameter named 'extra'; rename it, or allow"),
        (without(good, "body.0"), {}, "lacks 2 of the parameters: 'body.0.*; give all shards"),
        (without(good, "body", "table", "head"), both, "none of the model's parameters"),
        ({}, both, "none of the model's parameters"),
        (prefixed, {}, "so rename the prefix 'module.' to ''"),
        (prefixed, both, "none of the model's parameters: .*rename the prefix 'module.' to ''"),
        (bare, both, "it has 'body.0.weight', so rename the prefix '' to 'body.'"),
        (Small(1, tied=False).state_dict(), both, "differs from .* one tensor for both"),
        (good | {"body.0.bias": randn(7)}, both, r"is f32\[6\], but the file's is f32\[7\]"),
        (good | {"body.0.bias": torch.arange(6)}, both, r"but the file's is i64\[6\]"),
        (good | {"body.0.bias": randn(6).double() * 1e300}, {}, "too large for f32"),
        (good, {"rename": {"a": 1}}, "`rename` maps a prefix"),
    ]:
        with pytest.raises(tensmith.Error, match=message):
            small.load_weights(saved(tensors), **options)
    assert_acts_as(small, Small(0))

    small.load_weights(saved(good | {"extra": randn(1)}), allow_unknown=True)
    assert_acts_as(small, Small(1))
    renamed = {f"module.{name}": value for name, value in Small(2).state_dict().items()}
    rename = {"module.extra": None, "module.": ""}
    small.load_weights(saved(renamed | {"module.extra": randn(1)}), rename=rename)
    assert_acts_as(small, Small(2))
    small.load_weights(saved(bare), rename={"": "body."}, allow_missing=True)
    mixed = Small(2)
    mixed.body[0].weight = Small(1).body[0].weight
    assert_acts_as(small, mixed)


def test_shards_and_folders(small, saved, tmp_path):
    good = Small(1).state_dict()
    with pytest.raises(tensmith.Error, match="but has neither"):
        small.load_weights(tmp_path)
    shards = [
        saved(without(good, "body", "spare"), "a"),
        saved(without(good, "table", "head"), "b"),
    ]
    assert_acts_as(small.with_weights(shards), Small(1))
    assert_acts_as(small.with_weights([*shards, saved({"spare.bias": randn(2)}, "c")]), Small(1))
    for paths, message in [
        (tmp_path, "'a.safetensors', 'b.safetensors', .*; name the files"),
        (shards[:1], "give all shards"),
        ([], "no weight file"),
        ([*shards, tmp_path / "absent"], "cannot read .*No such file"),
        ([*shards, saved({"other": randn(1)}, "d")], "d.safetensors': it holds none"),
        (
            [*shards, saved({"body.0.bias": randn(6)}, "e")],
            "differs from 'body.0.bias' of .*b.safe",
        ),
    ]:
        with pytest.raises(tensmith.Error, match=message):
            small.load_weights(paths, allow_unknown=True)
    (tmp_path / "model.safetensors.index.json").write_text("[]")
    with pytest.raises(tensmith.Error, match="cannot read the index"):
        small.load_weights(tmp_path)


def test_a_damaged_file_is_refused(small, saved):
    path = saved(Small(1).state_dict())
    whole = path.read_bytes()
    for contents in [whole + b"\0", *(whole[:length] for length in range(0, len(whole), 7))]:
        path.write_bytes(contents)
        with pytest.raises(tensmith.Error, match="cannot load"):
            small.load_weights(path, allow_missing=True, allow_unknown=True)
    assert_acts_as(small, Small(0))


def test_a_file_that_is_overwritten_meanwhile_is_refused(tmp_path):
    # The pool is asked to prepare the first weight before the second is read.
    weights = {"a": normal(200, 200), "b": normal(200, 201)}
    source = build("float[n, 200] x", "t = MatMul(x, a) y = MatMul(t, b)", **weights)
    tensmith.compile(source).save(tmp_path / "model.so")
    safetensors.numpy.save_file(weights, path := tmp_path / "weights.safetensors")

    def run(work, job, tasks, _):
        os.utime(path, (1, 1))
        work(job, 0, tasks, 0)

    with c_abi.Library(tmp_path / "model.so") as library:
        with pytest.raises(c_abi.Failure, match="written to meanwhile"):
            library.derive_from_files(path, pool=c_abi.pool_of_one(run))
        with pytest.raises(c_abi.Failure, match="a flag that this library does not know"):
            library.derive_from_files(path, flags=4)


def test_names_with_marks_of_json_are_matched_whole(saved):
    module = torch.nn.ModuleDict({name: torch.nn.Linear(2, 2) for name in ('a"]', "b\\", "é")})
    module["b\\"].weight = module['a"]'].weight
    module.forward = lambda x: module['a"]'](x)
    model = compile_program(module, x := randn(2))
    module['a"]'].weight.data += 1
    tensors = module.state_dict()
    del tensors['a"].weight']
    model.load_weights(saved(tensors))
    torch.testing.assert_close(model(x)[0], module(x))
    with pytest.raises(tensmith.Error, match="no parameter named 'é'"):
        model.load_weights(saved(tensors | {"é": x}))


def test_entry_points_that_name_a_parameter_differently(saved):
    first, second = Small(), torch.nn.ModuleDict({"other": torch.nn.Embedding(11, 6)})
    second.other.weight, second.forward = first.table.weight, lambda ids: second.other(ids)
    model = tensmith.compile({"first": export(first, IDS), "second": export(second, IDS)})
    tuned = Small(1)
    with pytest.raises(tensmith.Error, match="one tensor for both"):
        model.load_weights(saved(tuned.state_dict() | second.state_dict()))
    model.load_weights(saved(tuned.state_dict() | {"other.weight": tuned.table.weight}))
    assert_acts_as(model, tuned)
    assert_acts_as(model.entries["second"], tuned.table)


FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def test_floats_are_converted_as_by_pytorch(saved):
    every = torch.arange(1 << 16).to(torch.int16)
    halves = torch.cat([every.view(dtype).float() for dtype in FLOATS[:2]])
    # Each 16-bit number, the midpoints between neighbours, and the floats on either side of those.
    middles = ((halves.double() + halves.double().roll(1)) / 2).float()
    values = torch.cat([halves, *(middles.nextafter(middles * scale) for scale in (0, 1, 2))])

    class Holder(torch.nn.Module):
        def forward(self):
            return [buffer.clone() for buffer in self.buffers()]

    module = Holder()
    for number, dtype in enumerate(FLOATS):
        module.register_buffer(f"w{number}", torch.zeros(len(values), dtype=dtype))
    model = compile_program(module)
    for source in FLOATS:
        given = values.to(source)
        fitting = [torch.where(given.to(to).isinf() & given.isfinite(), 0, given) for to in FLOATS]
        model.load_weights(saved({f"w{number}": x for number, x in enumerate(fitting)}))
        for got, x, to in zip(model(), fitting, FLOATS, strict=True):
            torch.testing.assert_close(got, x.to(to), rtol=0, atol=0, equal_nan=True)
    for name, value in ("w0", 65520.0), ("w1", 3.4e38):
        with pytest.raises(tensmith.Error, match=f"'{name}' holds a number that is too large"):
            model.load_weights(saved({name: torch.full_like(values, value)}), allow_missing=True)


class Counting(torch.nn.Module):
    def __init__(self, counts):
        super().__init__()
        self.first, self.second = (torch.nn.Parameter(torch.eye(96)) for _ in range(2))
        self.register_buffer("calls", torch.tensor(0) if counts else None)

    def forward(self, x):
        if self.calls is not None:
            self.calls.add_(1)
        return (x @ self.first).relu() @ self.second


@pytest.mark.parametrize("counts", [False, True])
def test_each_call_has_the_old_weights_or_the_new(saved, counts):
    x = torch.ones(64, 96)
    model, stop = compile_program(Counting(counts), x), threading.Event()
    begun = done = 1

    def keep_calling():
        calls = 0
        while not stop.is_set():
            oldest, (y,), newest = done, model(x.numpy()), begun
            assert y.min() == y.max() and y[0, 0] in [n * n for n in range(oldest, newest + 1)]
            calls += 1
        return calls

    with ThreadPoolExecutor(4) as pool:
        callers = [pool.submit(keep_calling) for _ in range(4)]
        try:
            for begun in range(2, 30):
                model.load_weights(saved(dict.fromkeys(["first", "second"], torch.eye(96) * begun)))
                done = begun
                assert model(x)[0][0, 0] == done * done
        finally:
            stop.set()
    calls = sum(caller.result() for caller in callers)
    assert calls > 0 and model.read_state() == ({"calls": calls + 28} if counts else {})
    if counts:
        with pytest.raises(tensmith.Error, match="'calls'; that is state"):
            model.load_weights(saved(Counting(True).state_dict()))


# Checkpoints as transformers writes them.


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.inner = model

    def forward(self, ids):
        return self.inner(ids, use_cache=False).logits


def llama(seed):
    torch.manual_seed(seed)
    config = transformers.LlamaConfig(
        vocab_size=160,
        hidden_size=160,  # its matrices are too large for the library to hold them raw
        intermediate_size=192,
        num_hidden_layers=1,
        num_attention_heads=4,
        num_key_value_heads=2,
        tie_word_embeddings=True,
        initializer_range=0.1,
    )
    model = transformers.LlamaForCausalLM(config).eval()
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) / 20  # the norms start as ones
    return model


TOKENS = torch.arange(7, 100, 9)[None]
INNER = {"": "inner."}


@torch.no_grad()
def test_a_fine_tune_and_a_merged_adapter(tmp_path, saved):
    model, tuned = compile_program(Logits(llama(0)), TOKENS), llama(1)
    tuned.save_pretrained(tmp_path / "whole")
    model.load_weights(tmp_path / "whole", rename=INNER)
    assert_relative_error(model(TOKENS)[0], tuned(TOKENS).logits)

    llama(2).to(torch.bfloat16).save_pretrained(tmp_path / "shards", max_shard_size="100KB")
    assert len(list((tmp_path / "shards").glob("*.safetensors"))) > 2
    model.load_weights(tmp_path / "shards", rename=INNER)
    tuned = transformers.LlamaForCausalLM.from_pretrained(tmp_path / "shards", dtype=torch.float32)
    before = tuned(TOKENS).logits
    assert_relative_error(model(TOKENS)[0], before)

    merged = {}
    for name, weight in tuned.named_parameters():
        if name.endswith(("q_proj.weight", "v_proj.weight")):
            merged[name] = weight.add_(randn(len(weight), 4) @ randn(4, weight.shape[1]) / 20)
    with pytest.raises(tensmith.Error, match="allow missing parameters"):
        model.load_weights(saved(merged), rename=INNER)
    model.load_weights(saved(merged), rename=INNER, allow_missing=True)
    assert (tuned(TOKENS).logits - before).abs().max() > 0.1
    assert_relative_error(model(TOKENS)[0], tuned(TOKENS).logits)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"quantize": "int4-weights"}, {"quantize": "int8-weights"}, {"precision": "bf16"}]
)
@torch.no_grad()
def test_weights_are_quantized_as_by_the_compiler(tmp_path, options):
    model, expected = (compile_program(Logits(llama(seed)), TOKENS, **options) for seed in (0, 1))
    llama(1).save_pretrained(tmp_path)
    assert not torch.equal(model(TOKENS)[0], expected(TOKENS)[0])
    model.load_weights(tmp_path, rename=INNER)
    assert torch.equal(model(TOKENS)[0], expected(TOKENS)[0])
