"""Checks and times text generation in float32 and with quantized weights, beside ONNX Runtime."""

import argparse
import functools
import itertools
import math
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

import tensmith

from ..generate import DEFAULT_MODEL
from ..generate.generator import Generator, Logits
from . import flags, machine, onnx_llama, worker
from .engines import Prepared
from .exports import Export
from .report import footer, latency_cells, table
from .results import Measurement
from .timing import Contest

PARTS = ("tokens", "speed", "perplexity")
WEIGHTS = ("float32", "int8-weights", "int4-weights")
ACCURACY_LEVELS = (4, 0)
CAPACITY, LARGE_CAPACITY = 1024, 8192
CONTEXTS = (32, 1000)
PREFILLED = 128
COMPARED_TOKENS = 48
PROMPTS = (
    "Why is the sky blue?",
    "Write a Python function that reverses a list.",
    "Tell me a story about a lighthouse keeper who is afraid of the dark.",
    "List the planets, and say one thing about each.",
)

Step = Callable[[Sequence[int], int], Logits]
Files = dict[str, Path]  # by the engine's title


@dataclass(frozen=True)
class Workload(Export):
    """A step over the tokens from `start` on, with the earlier ones in the cache."""

    files: Files
    tokens: list[int]
    start: int


def open_engine(file: Path, threads: int) -> Step:
    if file.suffix == ".onnx":
        return onnx_llama.Session(file, threads).step
    return Generator(tensmith.load(file)).step


open_once = functools.cache(open_engine)


def prepare(engine: str, work: Workload, threads: int, scratch: Path) -> tuple[None, float]:
    """In place of `worker.prepare`. The other parts tell how right the logits are."""
    step = open_once(work.files[engine], threads)
    if work.start:
        step(work.tokens[: work.start], 0)
    timed = work.tokens[work.start :]
    if not np.isfinite(step(timed, work.start)).all():
        raise ValueError("wrong output: it is not finite")
    worker.hold(Prepared(lambda: [step(timed, work.start)], None))
    return None, 0


def compile_libraries(model: Any, weights: Sequence[str], capacity: int, folder: Path) -> Files:
    from ..generate import exporting

    print(f"compiling for {capacity} tokens", file=sys.stderr, flush=True)
    programs = exporting.export(model, capacity)
    files = {}
    for kind in weights:
        title = kind if capacity == CAPACITY else f"{kind}, capacity {capacity}"
        files[title] = folder / f"{kind}-{capacity}.so"
        tensmith.compile(programs, quantize=None if kind == "float32" else kind).save(files[title])
    return files


def write_onnx(model: Any, folder: Path) -> Files:
    graph = onnx_llama.quantized(onnx_llama.float_model(model, CAPACITY))
    files = {}
    for level in ACCURACY_LEVELS:
        onnx_llama.set_accuracy_level(graph, level)
        file = files[f"ONNX Runtime, 4 bits, level {level}"] = folder / f"level{level}.onnx"
        file.write_bytes(graph.SerializeToString())
    return files


def compare_tokens(model: Any, tokenizer: Any, library: Path) -> str:
    import torch

    generator = Generator(tensmith.load(library))
    for text in PROMPTS:
        messages = [{"role": "user", "content": text}]
        prompt = (
            tokenizer.apply_chat_template(messages, add_generation_prompt=True)
            if tokenizer.chat_template
            else tokenizer(text)
        )["input_ids"]
        ids = torch.tensor([prompt])
        expected = model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=COMPARED_TOKENS,
            do_sample=False,
            repetition_penalty=1.0,
            eos_token_id=None,
        )[0, len(prompt) :].tolist()
        if list(itertools.islice(generator.generate(prompt), COMPARED_TOKENS)) != expected:
            raise ValueError(f"float32 does not give transformers' greedy tokens for '{text}'")
    return (
        f"In float32, all {COMPARED_TOKENS} greedy tokens after each of {len(PROMPTS)} prompts "
        "are those of transformers."
    )


def python_manual() -> Iterator[str]:
    """The paragraphs of prose that Python's `help` shows, each once."""
    paragraphs = (p for _, topic in sorted(topics.items()) for p in topic.split("\n\n"))
    for paragraph in dict.fromkeys(paragraphs):
        if re.fullmatch(r"[A-Z][^*>=|]{150,}\.", paragraph) and "\n " not in paragraph:
            yield " ".join(paragraph.split())


def perplexity(step: Step, tokens: Sequence[int]) -> float:
    """Token by token, as in generation. The context starts anew whenever the cache is full."""
    surprise = 0.0
    for position, (token, following) in enumerate(itertools.pairwise(tokens)):
        logits = step([token], position % CAPACITY)
        top = logits.max()
        surprise += math.log(np.exp(logits - top).sum()) + float(top - logits[following])
    return math.exp(surprise / (len(tokens) - 1))


def time_engines(files: Files, tokens: list[int], options: argparse.Namespace) -> str:
    steps = {f"decode after {count}": (count, 1) for count in CONTEXTS}
    steps[f"prefill of {PREFILLED}"] = (0, PREFILLED)
    with Contest(list(files), options.threads, options.turns, options.seconds, prepare) as contest:
        columns = [
            contest.measure(Workload(name, Path(), files, tokens[: start + count], start))
            for name, (start, count) in steps.items()
        ]
    for column in columns:
        for engine, cell in column.items():
            if cell.failure:
                raise ValueError(f"{engine} failed: {cell.failure}")

    def speedups(column: dict[str, Measurement]) -> list[str]:
        return [f"{column['float32'].ms / cell.ms:.2f}" for cell in column.values()]

    sizes = [f"{file.stat().st_size / 1e6:.0f}" for file in files.values()]
    decodes = columns[: len(CONTEXTS)]
    rows = zip(files, *map(latency_cells, columns), *map(speedups, decodes), sizes, strict=True)
    header = ["weights", *steps, *(f"speed-up after {count}" for count in CONTEXTS), "MB"]
    caption = f"Milliseconds per call. The cache holds {CAPACITY} tokens, unless a row says more:"
    return f"{caption}\n\n{table(header, list(rows))}"


def score_engines(files: Files, tokens: list[int], threads: int) -> str:
    scores = {name: perplexity(open_engine(file, threads), tokens) for name, file in files.items()}
    rows = [[name, f"{x:.3f}", f"{x / scores['float32'] - 1:+.2%}"] for name, x in scores.items()]
    return (
        f"Perplexity on {len(tokens) - 1} tokens, decoded one by one:\n\n"
        f"{table(['weights', 'perplexity', 'change'], rows)}"
    )


def run(options: argparse.Namespace, folder: Path) -> Iterator[str]:
    import transformers

    from ..generate import exporting

    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    text = options.text.read_text() if options.text else "\n\n".join(python_manual())
    tokens = tokenizer(text, verbose=False)["input_ids"]
    if len(tokens) <= (needed := max(options.tokens, *CONTEXTS)):
        raise ValueError(f"the text has {len(tokens)} tokens, but needs more than {needed}")
    model = exporting.load(options.model)
    weights = WEIGHTS[:1] if options.parts == ["tokens"] else WEIGHTS
    ours = compile_libraries(model, weights, CAPACITY, folder)
    if "tokens" in options.parts:
        yield compare_tokens(model, tokenizer, ours["float32"])
    has_peer = weights == WEIGHTS and onnx_llama.supports(model.config)
    peers = write_onnx(model, folder) if has_peer else {}
    if "speed" in options.parts:
        large = min(LARGE_CAPACITY, model.config.max_position_embeddings)
        larger = compile_libraries(model, weights, large, folder) if large > CAPACITY else {}
        yield time_engines(ours | larger | peers, tokens, options)
    if "perplexity" in options.parts:
        yield score_engines(ours | peers, tokens[: options.tokens + 1], options.threads)
    versions = machine.versions(["tensmith", "transformers", "onnxruntime"])
    setup = footer(f"{machine.describe()}; {options.threads} threads", versions)
    yield f"- Model: {options.model}.\n{setup}"


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m models.benchmark.generation", description=__doc__
    )
    add = parser.add_argument
    add("parts", nargs="*", help=f"some of {', '.join(PARTS)}; all by default")
    add("--model", default=DEFAULT_MODEL, help="a name or a folder; ONNX Runtime needs a Llama")
    add("--text", type=Path, help="English prose; Python's reference manual by default")
    add("--tokens", type=flags.positive(int), default=2 * CAPACITY, help="for the perplexity")
    flags.add_timing(parser, turns=5, seconds=0.2)
    options = parser.parse_args()
    try:
        options.parts = flags.choose("part", options.parts, PARTS)
    except ValueError as error:
        parser.error(str(error))
    os.environ["TENSMITH_NUM_THREADS"] = str(options.threads)
    try:
        with tempfile.TemporaryDirectory(prefix="tensmith-generation-") as folder:
            for section in run(options, Path(folder)):
                print(section, end="\n\n", flush=True)
    except (OSError, ValueError, tensmith.Error) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
