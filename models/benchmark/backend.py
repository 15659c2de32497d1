"""Times the torch.compile back end: its first call beside Inductor's, and text generation."""

import copy
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from . import machine
from .report import table, three_digits

NEW_TOKENS = 32
TURNS = 7


def first_call(backend: str, cache: str) -> tuple[float, float]:
    """Seconds inside the back end, its import included, and for the whole call of BERT-base."""
    os.environ["TENSMITH_CACHE_DIR"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
    import torch
    import transformers

    model = transformers.BertModel(transformers.BertConfig()).eval()
    tokens = torch.randint(model.config.vocab_size, (1, 128))
    torch.compiler.list_backends()  # Dynamo's own start, which every back end needs
    inside = []

    def timed(graph: Any, inputs: Any) -> Any:
        start = time.perf_counter()
        function = torch._dynamo.lookup_backend(backend)(graph, inputs)
        inside.append(time.perf_counter() - start)
        return function

    with torch.no_grad():
        start = time.perf_counter()
        got = torch.compile(model, backend=timed, fullgraph=True)(tokens)
        whole = time.perf_counter() - start
        torch.testing.assert_close(got[0], model(tokens)[0], rtol=0, atol=1e-3)
    return sum(inside), whole


def generation(cache: str) -> dict[str, float]:
    """Median milliseconds per token of distilgpt2, whose greedy tokens must be eager mode's."""
    os.environ["TENSMITH_CACHE_DIR"] = cache
    import torch
    import transformers

    name = "distilbert/distilgpt2"
    eager = transformers.AutoModelForCausalLM.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    prompt = tokenizer("The history of compilers begins with", return_tensors="pt")
    models = {"eager PyTorch": eager}
    for title, freezing in [("tensmith", False), ("tensmith, frozen", True)]:
        model = models[title] = copy.deepcopy(eager)
        model.forward = torch.compile(
            model.forward, backend="tensmith", options={"freezing": freezing}
        )

    def generate(model: Any) -> Any:
        lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
        return model.generate(**prompt, **lengths, do_sample=False, pad_token_id=0)

    expected = generate(eager)
    times: dict[str, list[float]] = {title: [] for title in models}
    for _ in range(1 + TURNS):
        for title, model in models.items():
            start = time.perf_counter()
            if not torch.equal(generate(model), expected):
                raise ValueError(f"{title} generates other tokens")
            times[title].append(1000 * (time.perf_counter() - start) / NEW_TOKENS)
    return {title: statistics.median(turns[1:]) for title, turns in times.items()}


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main() -> None:
    os.environ["TENSMITH_STRICT"] = "1"
    with tempfile.TemporaryDirectory(prefix="tensmith-benchmark-") as cache:
        rows = [
            [f"{backend}, {state}", *map(three_digits, in_new_process(first_call, backend, cache))]
            for backend in ("tensmith", "inductor")
            for state in ("empty cache", "warm cache")
        ]
        print(table(["first call", "back end, s", "whole call, s"], rows), end="\n\n", flush=True)
        per_token = in_new_process(generation, cache)
    print(table(["generation", "ms per token"], [[t, f"{ms:.1f}"] for t, ms in per_token.items()]))
    print(f"\nMachine: {machine.describe()}.")


if __name__ == "__main__":
    main()
