"""Compiles a Hugging Face causal language model, and streams its text."""

import argparse
import itertools
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import transformers

import tensmith

from . import DEFAULT_MODEL
from .generator import ContextFull, Generator, most_likely, sampler


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m models.generate", description=__doc__)
    add = parser.add_argument
    add("prompts", nargs="*", help="the turns of a conversation; else the lines of standard input")
    add("--model", help=f"a name or a folder; {DEFAULT_MODEL} by default")
    add("--quantize", help="int8-weights, int4-weights or int8")
    add("--capacity", type=int, help="the tokens that the cache holds; up to 2048 by default")
    add("--save", type=Path, help="a folder that receives the library and the tokenizer")
    add("--load", type=Path, help="such a folder, to use without compiling or PyTorch")
    add("--max-tokens", type=int, default=256, help="for each answer")
    add("--temperature", type=float, default=0, help="0, the default, takes the likeliest token")
    add("--seed", type=int, help="for a temperature above 0")
    return parser


def build(options: argparse.Namespace) -> tuple[tensmith.Model, Any, Any]:
    """Gives the library, the tokenizer and the generation settings."""
    from . import exporting

    name = options.model or DEFAULT_MODEL
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = exporting.load(name)
    programs = exporting.export(model, options.capacity)
    library = tensmith.compile(programs, quantize=options.quantize)
    settings = transformers.GenerationConfig(eos_token_id=model.generation_config.eos_token_id)
    if options.save:
        options.save.mkdir(parents=True, exist_ok=True)
        library.save(options.save / "model.so")
        tokenizer.save_pretrained(options.save)
        settings.save_pretrained(options.save)
    return library, tokenizer, settings


def load(folder: Path) -> tuple[tensmith.Model, Any, Any]:
    return (
        tensmith.load(folder / "model.so"),
        transformers.AutoTokenizer.from_pretrained(folder),
        transformers.GenerationConfig.from_pretrained(folder),
    )


def stream(tokens: Iterable[int], tokenizer: Any) -> str:
    """Prints the text as it comes, and then its speed."""
    streamer = transformers.TextStreamer(tokenizer, skip_special_tokens=True)
    answer, times = [], []
    try:
        for token in tokens:
            answer.append(token)
            times.append(time.perf_counter())
            streamer.put(np.array([token]))
    finally:
        streamer.end()
    if len(times) > 1:
        speed = (len(times) - 1) / (times[-1] - times[0])
        print(f"[{len(times)} tokens, {speed:.0f} a second]", file=sys.stderr)
    return str(tokenizer.decode(answer, skip_special_tokens=True))


def converse(options: argparse.Namespace) -> None:
    library, tokenizer, settings = load(options.load) if options.load else build(options)
    generator = Generator(library)
    stop = {*np.ravel(settings.eos_token_id), tokenizer.eos_token_id}
    choose = sampler(options.temperature, options.seed) if options.temperature else most_likely
    messages = []
    for text in options.prompts or filter(None, map(str.strip, sys.stdin)):
        messages.append({"role": "user", "content": text})
        if tokenizer.chat_template:
            prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)
        else:
            prompt = tokenizer(text)
        tokens = generator.generate(prompt["input_ids"], stop, choose)
        answer = stream(itertools.islice(tokens, options.max_tokens), tokenizer)
        messages.append({"role": "assistant", "content": answer})


def main(arguments: list[str] | None = None) -> None:
    parser = make_parser()
    options = parser.parse_args(arguments)
    compiling = options.model, options.quantize, options.capacity, options.save
    if options.load and any(option is not None for option in compiling):
        parser.error(
            "--load takes the library as it is: no --model, --quantize, --capacity, --save"
        )
    if options.max_tokens < 1 or not options.temperature >= 0:
        parser.error("--max-tokens must be positive, and --temperature not negative")
    try:
        converse(options)
    except ContextFull as error:
        sys.exit(f"error: {error}; compile with a larger --capacity")
    except (OSError, ValueError, tensmith.Error) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
