"""Gives each engine a process, and has the engines take turns on a model."""

import multiprocessing
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path
from typing import Any, Self, TypeVar

from . import worker
from .exports import Export
from .results import Measurement

T = TypeVar("T")


class Contest:
    def __init__(
        self,
        engines: Sequence[str],
        threads: int,
        turns: int,
        seconds: float,
        load: Callable[..., tuple[float | None, float]] = worker.prepare,
    ):
        self._load = load
        self._engines, self._threads, self._turns, self._seconds = engines, threads, turns, seconds
        self._processes: dict[str, ProcessPoolExecutor] = {}
        self._scratch = tempfile.TemporaryDirectory(prefix="tensmith-benchmark-")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for process in self._processes.values():
            process.shutdown()
        self._scratch.cleanup()

    def measure(self, export: Export) -> dict[str, Measurement]:
        """An engine that fails has its reason recorded, and the others go on."""
        row = {engine: self._prepare(engine, export) for engine in self._engines}
        for turn in range(self._turns):
            first = turn % len(self._engines)
            for engine in [*self._engines[first:], *self._engines[:first]]:
                if row[engine].failure is None:
                    try:
                        milliseconds = self._ask(engine, worker.take_turn, self._seconds)
                        row[engine].turns_ms.append(milliseconds)
                    except Exception as error:
                        row[engine] = Measurement.failed(error)
        return row

    def _prepare(self, engine: str, export: Export) -> Measurement:
        scratch = Path(self._scratch.name, engine)
        scratch.mkdir(exist_ok=True)
        try:
            seconds, error = self._ask(engine, self._load, engine, export, self._threads, scratch)
        except Exception as failure:
            return Measurement.failed(failure)
        return Measurement(compile_seconds=seconds, error=error)

    def _ask(self, engine: str, function: Callable[..., T], *arguments: Any) -> T:
        if engine not in self._processes:
            self._processes[engine] = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            return self._processes[engine].submit(function, *arguments).result()
        except BrokenExecutor:
            del self._processes[engine]
            raise
