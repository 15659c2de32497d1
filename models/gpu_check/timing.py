"""Times calls on the GPU, in microseconds."""

import statistics
from collections.abc import Callable
from typing import Any

import torch

from .checks import Job, as_list, blank_like, opened

WARM_UP_CALLS = 5
SAMPLES = 15
SAMPLE_MICROSECONDS = 5000  # long beside an event's resolution, and the start of the first launch


def microseconds(call: Callable[[], Any]) -> float:
    """The median over runs of calls that follow each other without a wait."""

    def sample(calls: int) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(calls):
            call()
        end.record()
        end.synchronize()
        return float(1000 * start.elapsed_time(end) / calls)

    sample(WARM_UP_CALLS)
    calls = max(1, round(SAMPLE_MICROSECONDS / sample(WARM_UP_CALLS)))
    return statistics.median(sample(calls) for _ in range(SAMPLES))


def time_library(job: Job) -> dict[str, float]:
    program = job.program()
    if program.recorded is not None:
        return {}
    torch.backends.cudnn.benchmark = True
    inputs = job.inputs(program, 0)
    with torch.no_grad(), opened(job, program.module) as library:
        module = program.module.to(job.device)
        outputs = blank_like(as_list(module(*inputs)), job.device)
        return {
            "tensmith": microseconds(library.prepare(inputs, outputs)),
            "eager": microseconds(lambda: module(*inputs)),
        }


def time_inductor(job: Job) -> dict[str, float]:
    """With frozen weights, as the library has, and also replayed as a CUDA graph."""
    from torch._inductor import config

    program = job.program()
    inputs = job.inputs(program, 0)
    torch.compiler.reset()
    with torch.no_grad(), config.patch(freezing=True):
        compiled = torch.compile(program.module.to(job.device), dynamic=False)
        compiled(*inputs)
        times = {"inductor": microseconds(lambda: compiled(*inputs))}
        if not waits_for_the_gpu(lambda: compiled(*inputs)):
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                compiled(*inputs)
            times["inductor_graph"] = microseconds(graph.replay)
    return times


def waits_for_the_gpu(call: Callable[[], Any]) -> bool:
    """A call that does cannot be captured."""
    torch.cuda.set_sync_debug_mode("error")
    try:
        call()
    except RuntimeError:
        return True
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return False
