"""The example in models/generate gives the tokens that transformers does."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from models.benchmark import generation, onnx_llama
from models.generate import DEFAULT_MODEL, exporting
from models.generate.generator import ContextFull, Generator, sampler

import tensmith

CAPACITY = 160
# Large weights make each token depend on its context, and keep the best two logits apart.
COMMON = {"vocab_size": 96, "initializer_range": 0.3, "bos_token_id": None, "eos_token_id": None}
LLAMA = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": CAPACITY,
    "pad_token_id": None,
}
SETTINGS = {
    "llama": LLAMA,
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": CAPACITY},
    "mistral": LLAMA | {"sliding_window": 20},
    "qwen2": LLAMA | {"num_key_value_heads": 1},
    "qwen3": LLAMA | {"head_dim": 32},
    "gemma3_text": LLAMA | {"head_dim": 16, "sliding_window": 20, "sliding_window_pattern": 2},
    "phi3": LLAMA,
}


def tiny(kind, **changes):
    torch.manual_seed(0)
    settings = COMMON | SETTINGS[kind] | {"tie_word_embeddings": kind == "gpt2"} | changes
    config = transformers.AutoConfig.for_model(kind, **settings)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def compiled(model, **options):
    return Generator(tensmith.compile(exporting.export(model), **options))


def some_tokens(count):
    return np.random.default_rng(count).integers(COMMON["vocab_size"], size=count).tolist()


def greedy(model, prompt, count):
    ids = torch.tensor([prompt])
    tokens = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=count)
    return tokens[0, len(prompt) :].tolist()


def take(tokens, count):
    return list(itertools.islice(tokens, count))


@torch.no_grad()
def assert_logits(step, model, tokens, start):
    want = model(torch.tensor([tokens])).logits[0, -1].numpy()
    np.testing.assert_allclose(step(tokens[start:], start), want, atol=1e-4 * np.abs(want).max())


def assert_converses(generator, model):
    first = some_tokens(55)
    answer = take(generator.generate(first), 20)
    assert answer == greedy(model, first, 20)
    assert len(set(answer)) > 3
    longer, rewound = first + answer + some_tokens(50), first[:9] + some_tokens(2)
    for prompt in longer, rewound, rewound, [7]:
        assert take(generator.generate(prompt), 8) == greedy(model, prompt, 8)
        assert_logits(generator.step, model, [*generator.cached, 5], len(generator.cached))


@pytest.fixture(scope="module")
def llama():
    model = tiny("llama")
    return compiled(model), model


def test_llama_gives_the_greedy_tokens_through_a_conversation(llama):
    assert_converses(*llama)


@pytest.mark.parametrize(
    "kind", ["gpt2", *(pytest.param(k, marks=pytest.mark.slow) for k in list(SETTINGS)[2:])]
)
def test_so_do_other_families(kind):
    model = tiny(kind)
    assert_converses(compiled(model), model)


@pytest.mark.slow
def test_so_does_a_gpu(gpu):
    model = tiny("llama")
    assert_converses(compiled(model, target="cuda:sm_80"), model)


def test_a_stop_token_ends_the_answer(llama):
    generator, model = llama
    answer = greedy(model, [1, 2], 10)
    assert list(generator.generate([1, 2], {answer[-1]})) == answer[: answer.index(answer[-1])]


def test_a_full_context_is_an_error_that_leaves_the_cache_usable(llama):
    generator, model = llama
    prompt = some_tokens(CAPACITY - 2)
    tokens = generator.generate(prompt)
    assert take(tokens, 3) == greedy(model, prompt, 3)
    with pytest.raises(ContextFull, match="holds 160 tokens"):
        next(tokens)
    for entry, count, start in ("decode", 1, CAPACITY), ("decode", 1, -1), ("prefill", 9, 152):
        with pytest.raises(tensmith.Error):
            generator.library.entries[entry](np.zeros(count, np.int64), start)
    assert_logits(generator.step, model, prompt, 150)
    with pytest.raises(ValueError, match="no tokens"):
        next(generator.generate([]))
    with pytest.raises(ValueError, match="the model's 160 positions"):
        exporting.export(model, CAPACITY + 1)


def test_samples_follow_the_softmax():
    choose = sampler(temperature=2, seed=0)
    logits = 2 * np.log(np.float32([0.1, 0.6, 0.3]))
    counts = np.bincount([choose(logits) for _ in range(4000)])
    np.testing.assert_allclose(counts / 4000, [0.1, 0.6, 0.3], atol=0.03)


def test_the_benchmark_scores_as_transformers_does_and_its_peer_is_the_same_model(llama, tmp_path):
    generator, model = llama
    tokens = some_tokens(40)
    loss = model(torch.tensor([tokens]), labels=torch.tensor([tokens])).loss
    assert generation.perplexity(generator.step, tokens) == pytest.approx(loss.exp().item(), 1e-4)
    path = tmp_path / "llama.onnx"
    path.write_bytes(onnx_llama.float_model(model, CAPACITY).SerializeToString())
    session = onnx_llama.Session(path, threads=1)
    assert_logits(session.step, model, tokens[:-1], 0)
    assert_logits(session.step, model, tokens, 39)


WITHOUT_TORCH = """
import runpy, sys
sys.modules["torch"] = None
runpy.run_module("models.generate", run_name="__main__")
"""


@pytest.mark.slow
def test_the_real_model_chats_and_its_saved_library_needs_no_torch(repository, tmp_path):
    def run(*arguments):
        command = [sys.executable, *map(str, arguments), "--max-tokens", "40", *questions]
        done = subprocess.run(command, cwd=repository, capture_output=True, text=True, timeout=900)
        assert done.returncode == 0, done.stderr
        return done.stdout

    questions = ["What is the capital of France?", "Name a river that runs through it."]
    tokenizer = transformers.AutoTokenizer.from_pretrained(DEFAULT_MODEL)
    model = exporting.load(DEFAULT_MODEL)
    messages = []
    for question in questions:
        messages.append({"role": "user", "content": question})
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        answer = tokenizer.decode(greedy(model, prompt, 40), skip_special_tokens=True)
        messages.append({"role": "assistant", "content": answer})
    expected = "".join(f"{message['content']}\n" for message in messages[1::2])
    assert "Paris" in expected
    assert run("-m", "models.generate", "--capacity", 256, "--save", tmp_path) == expected
    assert run("-c", WITHOUT_TORCH, "--load", tmp_path) == expected
    assert "Paris" in run("-m", "models.generate", "--capacity", 256, "--quantize", "int4-weights")


@pytest.mark.slow
def test_the_benchmark_runs_all_its_parts(repository, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(DEFAULT_MODEL)
    tokenizer.save_pretrained(tmp_path)
    sizes = {"vocab_size": len(tokenizer), "max_position_embeddings": 1100}
    tiny("llama", **sizes).save_pretrained(tmp_path)
    flags = ["--model", tmp_path, "--tokens", "50", "--turns", "1", "--seconds", "0.01"]
    command = [sys.executable, "-m", "models.benchmark.generation", *flags]
    done = subprocess.run(command, cwd=repository, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    assert "are those of transformers" in done.stdout
    assert done.stdout.count("| int4-weights, capacity 1100 |") == 1
    assert done.stdout.count("| ONNX Runtime, 4 bits, level 4 |") == 2
