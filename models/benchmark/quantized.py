"""Times files that ONNX Runtime has quantized, in tensmith and in ONNX Runtime."""

import argparse
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from . import embeddings, flags, machine, quantized_exports, worker
from .engines import Prepared, open_onnxruntime
from .exports import CACHE, Array
from .quantized_exports import RECIPES, QuantizedExport, named_inputs, samples
from .report import failure_lines, footer, latency_cells, table
from .results import Measurement
from .timing import Contest

Rows = dict[str, dict[str, Measurement]]


def compiled(export: QuantizedExport, threads: int, source: Path, **options: Any) -> Prepared:
    os.environ["TENSMITH_NUM_THREADS"] = str(threads)
    import tensmith

    start = time.perf_counter()
    model = tensmith.compile(source, **options)
    return Prepared(partial(model, *export.inputs()), time.perf_counter() - start)


def quantized_by_tensmith(export: QuantizedExport, threads: int) -> Prepared:
    calibration = samples(export.original) if RECIPES[export.name].static else None
    return compiled(export, threads, export.original.onnx, quantize="int8", calibrate=calibration)


def in_onnxruntime(export: QuantizedExport, threads: int, exact: bool = False) -> Prepared:
    session = open_onnxruntime(export.onnx, threads, exact)
    return Prepared(partial(session.run, None, named_inputs(export)), None)


ON_THE_FILE: dict[str, Callable[[QuantizedExport, int], Prepared]] = {
    "tensmith": lambda export, threads: compiled(export, threads, export.onnx),
    "ONNX Runtime": in_onnxruntime,
    "ONNX Runtime, exact": partial(in_onnxruntime, exact=True),
}
ON_THE_ORIGINAL: dict[str, Callable[[QuantizedExport, int], Prepared]] = {
    "tensmith, float32": lambda export, threads: compiled(export, threads, export.original.onnx),
    "tensmith, --quantize int8": quantized_by_tensmith,
}
ENGINES = ON_THE_FILE | ON_THE_ORIGINAL


def relative_error(output: Array, expected: Array) -> float:
    return float(np.linalg.norm(np.subtract(output, expected)) / np.linalg.norm(expected))


def prepare(
    engine: str, export: QuantizedExport, threads: int, scratch: Path
) -> tuple[float | None, float]:
    """In place of `worker.prepare`. Errors are reported, since no bound suits all engines."""
    prepared = ENGINES[engine](export, threads)
    expected = (export if engine in ON_THE_FILE else export.original).expected()
    (output,) = map(np.asarray, prepared.call())
    worker.require_form(output, expected)
    if not np.isfinite(output).all():
        raise ValueError("wrong output: it is not finite")
    worker.hold(prepared)
    return prepared.compile_seconds, relative_error(output, expected)


def speedup(row: dict[str, Measurement], peer: str) -> str:
    ours, theirs = row["tensmith"], row[peer]
    return "" if ours.failure or theirs.failure else f"{theirs.ms / ours.ms:.2f}"


def render(rows: Rows, files: list[QuantizedExport]) -> str:
    latencies = [
        [name, *latency_cells(row), *(speedup(row, peer) for peer in list(ON_THE_FILE)[1:])]
        for name, row in rows.items()
    ]
    errors = [
        [
            file.name,
            *("failed" if c.failure else f"{c.error:.2g}" for c in rows[file.name].values()),
            f"{relative_error(file.expected(), file.original.expected()):.2g}",
        ]
        for file in files
    ]
    paragraphs = [
        "Milliseconds per call. The last two engines start from the float32 model:",
        table(["file", *ENGINES, "speed-up", "over exact"], latencies),
        failure_lines(rows, str),
        "Relative root mean square error. The first three engines are compared with the file's "
        "exact result, and the other columns with eager PyTorch in float32. Where a float rounds "
        "to the next code, later layers spread that, so even exact sums leave some error:",
        table(["file", *ENGINES, "the exact result"], errors),
    ]
    return "\n\n".join(filter(None, paragraphs))


def main() -> None:
    known = [*RECIPES, "embeddings"]
    parser = argparse.ArgumentParser(
        prog="python -m models.benchmark.quantized", description=__doc__
    )
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(known)}; all by default")
    flags.add_timing(parser, turns=7, seconds=0.4)
    options = parser.parse_args()
    try:
        parts = flags.choose("part", options.parts, known)
    except ValueError as error:
        parser.error(str(error))

    files = [quantized_exports.cached(name, CACHE) for name in RECIPES if name in parts]
    with Contest(
        list(ENGINES), options.threads, options.turns, options.seconds, prepare
    ) as contest:
        rows = {file.name: contest.measure(file) for file in files}
    if rows:
        print(render(rows, files), end="\n\n", flush=True)
    if "embeddings" in parts:
        print(embeddings.render(), end="\n\n")
    versions = machine.versions(["tensmith", "onnxruntime"])
    print(footer(f"{machine.describe()}; {options.threads} threads", versions))
    if any(c.failure for row in rows.values() for e, c in row.items() if e.startswith("tensmith")):
        sys.exit("error: tensmith failed on a file")


if __name__ == "__main__":
    main()
