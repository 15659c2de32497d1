"""Checks tensmith's CUDA libraries against PyTorch, and times them beside eager and Inductor.

It needs a GPU, a driver for CUDA 13, and PyTorch 2.11 or later. The exit status is 0 only if every
check ran and passed.
"""

import argparse
import ctypes
import json
import multiprocessing
import os
import re
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from .checks import Job, check
from .timing import time_inductor, time_library

CHECK_SECONDS = 120  # after which a library is taken to hang
COLUMNS = ("tensmith", "eager", "inductor", "inductor_graph")

Results = dict[str, dict[str, Any]]


def serve(connection: Any) -> None:
    while True:
        function, job = connection.recv()
        try:
            answer = function(job)
        except Exception as error:
            answer = {"error": f"{type(error).__name__}: {error}"}
        connection.send(answer)


class Worker:
    """Runs jobs in another process, since a kernel's fault spoils all later work of its process."""

    def __init__(self, seconds: float):
        self._deadline = time.monotonic() + seconds
        self._process: Any = None

    def run(self, function: Callable[[Job], Any], job: Job, limit: float) -> dict[str, Any]:
        seconds = min(limit, self._deadline - time.monotonic())
        if seconds <= 0:
            return {"error": "no time was left"}
        if self._process is None:
            spawning = multiprocessing.get_context("spawn")
            self._connection, other_end = spawning.Pipe()
            self._process = spawning.Process(target=serve, args=(other_end,))
            self._process.start()
            other_end.close()
        answer: dict[str, Any] = {"error": f"no answer in {seconds:.0f} s"}
        try:
            self._connection.send((function, job))
            if self._connection.poll(seconds):
                answer = self._connection.recv()
        except (EOFError, OSError):
            self._process.join()
            answer = {"error": f"the process ended with status {self._process.exitcode}"}
        if "error" in answer:
            self.stop()
        return answer

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._process = None


def has_cublas() -> bool:
    """As a library looks for it. PyTorch has loaded its own."""
    if chosen := os.environ.get("TENSMITH_CUBLAS"):
        return chosen != "none"
    for name in "libcublas.so.13", "libcublas.so.12":
        try:
            return bool(ctypes.CDLL(name))
        except OSError:
            continue
    return False


def chosen_jobs(options: argparse.Namespace, folder: Path) -> list[Job]:
    manifest = json.loads((folder / "manifest.json").read_text())
    device, jobs = "cpu" if options.host else "cuda", []
    for name, about in manifest["cases"].items():
        if re.search(options.filter, name):
            path = folder / options.architecture / f"{name}.so"
            jobs.append(Job(name, path, about["parameters"], manifest["small"], device))
            if about["offers_cublas"] and has_cublas():
                jobs.append(replace(jobs[-1], with_cublas=False))
    return jobs


def table(results: Results) -> str:
    """`ratio` is the better of Inductor's times over tensmith's."""
    lines = [f"{'microseconds':<42}" + "".join(f"{name:>15}" for name in (*COLUMNS, "ratio"))]
    for label, row in results.items():
        if "tensmith" in row:
            cells = [f"{row[name]:.1f}" if name in row else "-" for name in COLUMNS]
            rivals = [row[name] for name in COLUMNS[2:] if name in row]
            cells.append(f"{min(rivals) / row['tensmith']:.2f}" if rivals else "-")
            lines.append(f"{label:<42}" + "".join(f"{cell:>15}" for cell in cells))
    return "\n".join(lines)


def run_checks(worker: Worker, jobs: list[Job], results: Results, save: Callable[[], Any]) -> None:
    for job in jobs:
        row = results[job.label] = worker.run(check, job, CHECK_SECONDS)
        verdict = row.get("error") or f"{row['share_of_limit']:.0%} of the allowed error"
        print(f"{'FAIL' if 'error' in row else 'ok':<5}{job.label:<42}{verdict}", flush=True)
        save()


def run_timings(worker: Worker, jobs: list[Job], results: Results, save: Callable[[], Any]) -> None:
    """Inductor comes last, since its compilations take most of the time."""
    for function in time_library, time_inductor:
        for job in jobs:
            if function is time_inductor and not (
                job.with_cublas and "eager" in results[job.label]
            ):
                continue
            times = worker.run(function, job, float("inf"))
            if "error" in times:
                times = {f"{function.__name__}_error": times["error"]}
            print(f"{job.label}: {times}", flush=True)
            results[job.label].update(times)
            save()
    print(table(results))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--filter", default="", help="a regular expression for the cases' names")
    parser.add_argument("--seconds", type=float, default=540, help="the time for everything")
    parser.add_argument("--json", type=Path, help="receives the results as they come")
    parser.add_argument("--architecture", choices=["sm_80", "sm_90"], help="default: the GPU's")
    parser.add_argument("--no-timing", action="store_true", help="only checks")
    parser.add_argument("--host", action="store_true", help="only checks, with tensors on the host")
    options = parser.parse_args()
    if not (options.host or torch.cuda.is_available()):
        parser.error("PyTorch finds no GPU")
    if options.architecture is None:
        is_new = not options.host and torch.cuda.get_device_capability() >= (9, 0)
        options.architecture = "sm_90" if is_new else "sm_80"
    return options


def main() -> None:
    options = parse_options()
    jobs = chosen_jobs(options, Path(__file__).resolve().parent)
    if not jobs:
        sys.exit(f"no case matches {options.filter!r}")
    machine = {
        "gpu": None if options.host else torch.cuda.get_device_name(),
        "architecture": options.architecture,
        "torch": str(torch.__version__),
        "cublas": has_cublas(),
    }
    print(machine, flush=True)
    worker = Worker(options.seconds)
    results: Results = {}

    def save() -> None:
        if options.json:
            options.json.write_text(json.dumps({**machine, "cases": results}, indent=1))

    try:
        run_checks(worker, jobs, results, save)
        passed = [job for job in jobs if "error" not in results[job.label]]
        if not (options.host or options.no_timing):
            run_timings(worker, passed, results, save)
    finally:
        worker.stop()
    print(f"{len(passed)} of {len(jobs)} checks passed")
    sys.exit(len(passed) < len(jobs))


if __name__ == "__main__":
    main()
