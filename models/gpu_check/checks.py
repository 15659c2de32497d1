"""Compares a library with PyTorch."""

import contextlib
import copy
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

from .cases import CASES, Program
from .library import INDEX_OUT_OF_RANGE, Library, LibraryError

# A result may be this far from the one in float64, as a share of that one's largest element: a few
# roundings of its format, plus a multiple of the error that eager PyTorch makes in that format.
ROUNDINGS = {"f32": 2e-5, "tf32": 2e-3, "f16": 1e-3, "bf16": 8e-3}
TIMES_EAGER = 3


@dataclass(frozen=True)
class Job:
    name: str
    path: Path
    parameters: dict[str, str]
    """For each of the library's names, the module's."""
    small: bool
    device: str
    with_cublas: bool = True

    @property
    def label(self) -> str:
        return self.name if self.with_cublas else f"{self.name} without cuBLAS"

    def program(self) -> Program:
        allows_tf32 = CASES[self.name].format == "tf32"
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allows_tf32
        return CASES[self.name].program(self.small)

    def inputs(self, program: Program, seed: int) -> list[Tensor]:
        return [x.to(self.device) for x in CASES[self.name].inputs(program, seed)]


@contextlib.contextmanager
def opened(job: Job, module: nn.Module) -> Iterator[Library]:
    state = module.state_dict()
    values = {ours: state[theirs].cpu() for ours, theirs in job.parameters.items()}
    with (
        mock.patch.dict(os.environ, {} if job.with_cublas else {"TENSMITH_CUBLAS": "none"}),
        contextlib.closing(Library(job.path, values)) as library,
    ):
        yield library


def as_list(results: Any) -> list[Tensor]:
    return [results] if torch.is_tensor(results) else list(results)


def blank_like(tensors: Sequence[Tensor], device: Any) -> list[Tensor]:
    return [
        torch.full(x.shape, math.nan if x.is_floating_point() else -1, dtype=x.dtype, device=device)
        for x in tensors
    ]


def distance(got: Tensor, exact: Tensor) -> float:
    if not exact.is_floating_point():
        return 0 if torch.equal(got.to(exact.device), exact) else math.inf
    error = (got.to(exact) - exact).abs().max() / exact.abs().max()
    return float(error.nan_to_num(math.inf, math.inf))


def compare(got: Sequence[Tensor], exact: Sequence[Tensor], limits: Sequence[float]) -> float:
    """Gives the largest share of its limit that an error takes."""
    errors = [distance(*pair) for pair in zip(got, exact, strict=True)]
    for number, (error, limit) in enumerate(zip(errors, limits, strict=True)):
        if not error <= limit < 1:
            raise AssertionError(
                f"tensor {number} errs by {error:.3g}, with a limit of {limit:.3g}"
            )
    return max(error / limit for error, limit in zip(errors, limits, strict=True))


class Oracle:
    """What a call should leave in its outputs, and then in its inputs."""

    def __init__(self, job: Job, module: nn.Module, inputs: Sequence[Tensor]):
        def run(module: nn.Module, copies: list[Tensor]) -> list[Tensor]:
            return [*as_list(module(*copies)), *copies]

        eager = run(module, [x.clone() for x in inputs])
        wide = [x.double() if x.is_floating_point() else x.clone() for x in inputs]
        self.exact = run(copy.deepcopy(module).double(), wide)
        self.outputs = eager[: -len(inputs)]
        floor = ROUNDINGS[CASES[job.name].format]
        pairs = zip(eager, self.exact, strict=True)
        self.limits = [floor + TIMES_EAGER * distance(*pair) for pair in pairs]


@contextlib.contextmanager
def side_stream(device: str) -> Iterator[None]:
    if device == "cpu":
        yield
        return
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        yield
    torch.cuda.synchronize()


def shifted(x: Tensor) -> Tensor:
    """A copy that is aligned to its elements and no more."""
    return x.new_empty(x.numel() + 1)[1:].view(x.shape).copy_(x)


def require_index_fault(library: Library, inputs: list[Tensor], outputs: list[Tensor]) -> None:
    try:
        library.prepare(inputs, outputs)()
    except LibraryError as error:
        if error.status != INDEX_OUT_OF_RANGE:
            raise
    else:
        raise AssertionError("an index out of range went unreported")


def check_against_eager(job: Job, program: Program, library: Library) -> float:
    """All tensors stay alive, so each call has other addresses, which a graph must follow."""
    module, shares, kept = program.module.to(job.device), [], []
    draws = [job.inputs(program, seed) for seed in (0, 1)]
    oracles = [Oracle(job, module, inputs) for inputs in draws]

    def call(way: str, draw: int, place: Any = torch.clone) -> list[Tensor]:
        inputs, oracle = [place(x) for x in draws[draw]], oracles[draw]
        outputs = blank_like(oracle.outputs, inputs[0].device)
        kept.append((inputs, outputs))
        try:
            library.prepare(inputs, outputs)()
            shares.append(compare([*outputs, *inputs], oracle.exact, oracle.limits))
        except (AssertionError, LibraryError) as error:
            raise AssertionError(f"{way}: {error}") from None
        return outputs

    first = call("the first call", 0)
    call("with other inputs", 1)
    if program.spoil:
        spoiled = [x.clone() for x in draws[0]]
        program.spoil(spoiled)
        require_index_fault(library, spoiled, blank_like(first, job.device))
    with side_stream(job.device):
        again = call("on another stream", 0)
    if not all(map(torch.equal, first, again)):
        raise AssertionError("the same inputs gave other bits")
    if job.device != "cpu":
        call("with misaligned inputs", 1, shifted)
        call("with tensors on the host", 0, Tensor.cpu)
    return max(shares)


def check_against_record(job: Job, library: Library) -> float:
    shares = []
    for inputs, expected in torch.load(job.path.parents[1] / f"{job.name}.pt"):
        inputs, outputs = [x.to(job.device) for x in inputs], blank_like(expected, job.device)
        library.prepare(inputs, outputs)()
        shares.append(compare(outputs, expected, [ROUNDINGS["f32"]] * len(expected)))
    return max(shares)


def check(job: Job) -> dict[str, float]:
    program = job.program()
    with torch.no_grad(), opened(job, program.module) as library:
        if program.recorded is not None:
            return {"share_of_limit": check_against_record(job, library)}
        return {"share_of_limit": check_against_eager(job, program, library)}
