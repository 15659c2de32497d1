"""What runs in an engine's process, which holds one model at a time."""

import gc
import statistics
import time
from pathlib import Path

import numpy as np

from .engines import ENGINES, Prepared
from .exports import Array, Export

TOLERANCE = 1e-3  # of the largest expected magnitude
MINIMUM_CALLS = 3

_prepared: Prepared


def prepare(engine: str, export: Export, threads: int, scratch: Path) -> tuple[float | None, float]:
    """Loads and checks a model. Gives the seconds of compiling, and the relative error."""
    prepared = ENGINES[engine].prepare(export, threads, scratch)
    expected = export.expected()
    if ENGINES[engine].trains:
        output = np.array([prepared.call()[0] for _ in expected])
    else:
        (output,) = map(np.asarray, prepared.call())
    require_form(output, expected)
    error = float(np.abs(output - expected).max() / np.abs(expected).max())
    if not error <= TOLERANCE:
        raise ValueError(f"wrong output: off by {error:.2g} of the largest value")
    hold(prepared)
    return prepared.compile_seconds, error


def require_form(output: Array, expected: Array) -> None:
    if (output.dtype, output.shape) != (expected.dtype, expected.shape):
        raise ValueError(f"wrong output: {output.dtype}{list(output.shape)}")


def hold(prepared: Prepared) -> None:
    """Makes it the model that takes the turns."""
    global _prepared
    _prepared = prepared
    gc.collect()  # the previous model
    wait_until_idle()


def take_turn(seconds: float) -> float:
    """Gives the median milliseconds of a call."""
    call, clock = _prepared.call, time.perf_counter
    warm = clock() + seconds / 4
    while clock() < warm:
        call()
    times: list[float] = []
    end = clock() + seconds
    while clock() < end or len(times) < MINIMUM_CALLS:
        start = clock()
        call()
        times.append(clock() - start)
    wait_until_idle()
    return 1000 * statistics.median(times)


def wait_until_idle() -> None:
    """Thread pools spin after their last call, which would take cores from the next engine."""
    interval = 0.02
    for _ in range(250):
        used = time.process_time()
        time.sleep(interval)
        if time.process_time() - used < interval / 20:
            return
    raise TimeoutError("the engine's threads do not go to sleep")
