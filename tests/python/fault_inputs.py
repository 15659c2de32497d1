"""The inputs of the programs in faults_of_*.py. A parameter's name chooses its input."""

import inspect
import math
import zlib

import torch

INF, NAN = math.inf, math.nan
LOW, HIGH = -(2**63), 2**63 - 1
ODD = [NAN, INF, -INF, 0.0, -0.0, 1.0, -1.0, 2.5, -2.5, 1e30, -1e-30]


def _ramp(dtype):
    return (torch.arange(37) * 7 - 126).to(dtype)


INPUTS = {
    "x": lambda: torch.randn(7, 11),
    "y": lambda: torch.randn(7, 11),
    "square": lambda: torch.randn(9, 9),
    "row": lambda: torch.randn(11),
    "column": lambda: torch.randn(7, 1),
    "cube": lambda: torch.randn(5, 7, 11),
    "image": lambda: torch.randn(2, 3, 9, 13),
    "last": lambda: torch.randn(2, 3, 9, 13).contiguous(memory_format=torch.channels_last),
    "kernel": lambda: torch.randn(6, 3, 3, 2),
    "point": lambda: torch.randn(()),
    "double": lambda: torch.randn((), dtype=torch.float64),
    "turned": lambda: torch.randn(11, 7).t(),
    "gapped": lambda: torch.randn(9, 25)[2:, 3::2],
    "shifted": lambda: torch.randn(10, 11)[3:],
    "repeated": lambda: torch.randn(11).expand(7, 11),
    "windows": lambda: torch.randn(23).unfold(0, 11, 2),
    "odd": lambda: torch.tensor(ODD).repeat(11, 1),
    "ties": lambda: torch.randint(-2, 3, (7, 37)).float(),
    "empty": lambda: torch.randn(0, 11),
    "hollow": lambda: torch.randn(7, 0),
    "long": lambda: torch.rand(300_007) + 1000,
    "tall": lambda: torch.rand(100_003, 3) + 0.3,
    "half": lambda: torch.randn(7, 11).half(),
    "brain": lambda: torch.randn(7, 11).bfloat16(),
    "z": lambda: torch.randn(7, 11, dtype=torch.complex64),
    "ints": lambda: torch.randint(-50, 50, (7, 11)),
    "wide": lambda: torch.tensor([LOW, HIGH, LOW + 1, 2**53 + 1, -(2**53) - 1, 29, -29, 0]),
    "divisors": lambda: torch.tensor([7, -5, -1, 3, 2, -6, 6, -1]),
    "i32": lambda: torch.tensor([-(2**31), 2**31 - 1, 2**24 + 1, 46341, -7, 7, 0]).int(),
    "i8": lambda: _ramp(torch.int8),
    "u8": lambda: _ramp(torch.uint8),
    "mask": lambda: torch.rand(7, 11) < 0.5,
    "flags": lambda: torch.rand(7, 11) < 0.5,
    "places": lambda: torch.tensor([3, 0, 3, 6, 3]),
    "negative": lambda: torch.tensor([-1, 2, -7, -3]),
    "n": lambda: 3,
    "minus": lambda: -4,
    "rate": lambda: 0.3,
    "big": lambda: 16777217.0,
}


def inputs_of(case):
    """A digit after a name asks for another input of that kind."""

    def make(name):
        torch.manual_seed(zlib.crc32(name.encode()))
        return INPUTS[name if name in INPUTS else name[:-1]]()

    return [
        make(name) for name, x in inspect.signature(case).parameters.items() if x.default is x.empty
    ]


def put(tensor, index, value):
    tensor[index] = value
    return tensor
