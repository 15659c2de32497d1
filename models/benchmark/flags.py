"""The flags that the benchmarks' command lines share."""

import argparse
from collections.abc import Callable, Collection
from typing import TypeVar

from . import machine

Number = TypeVar("Number", int, float)


def positive(kind: type[Number]) -> Callable[[str], Number]:
    def number(text: str) -> Number:
        if not (value := kind(text)) > 0:
            raise argparse.ArgumentTypeError("must be positive")
        return value

    return number


def add_timing(parser: argparse.ArgumentParser, turns: int, seconds: float) -> None:
    add, threads = parser.add_argument, machine.core_count()
    add("--threads", type=positive(int), default=threads, help="all logical CPUs by default")
    add("--turns", type=positive(int), default=turns, help="for each engine and workload")
    add("--seconds", type=positive(float), default=seconds, help="the length of a turn")


def choose(kind: str, names: Collection[str], known: Collection[str]) -> list[str]:
    """Those that are named, or else all, in the order in which they are known."""
    for name in names:
        if name not in known:
            raise ValueError(f"no {kind} is named '{name}'; there are {', '.join(known)}")
    return [name for name in known if name in names or not names]
