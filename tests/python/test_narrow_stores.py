"""A vector's last, single lane is stored at its own width, and leaves its neighbours alone."""

import pytest
import torch

from torch_models import assert_matches, compile_program, randn


def test_a_truncated_last_lane():
    def program(x, y):
        return (x.T + y).view(torch.int32).to(torch.int8).contiguous()

    inputs = randn(33, 20), randn(20, 1)
    assert_matches(compile_program(program, *inputs), program, *inputs)


@pytest.mark.parametrize(
    ("wide", "narrow"),
    [(torch.int64, torch.int32), (torch.int32, torch.int16), (torch.int16, torch.int8)],
)
def test_each_truncation(wide, narrow):
    def program(*tensors):
        return tuple(torch.cat([(x.T * 2).to(narrow), x.T.to(narrow)], 1) for x in tensors)

    inputs = [(randn(rows, 20) * 1000).to(wide) for rows in (9, 17, 33)]
    assert_matches(compile_program(program, *inputs), program, *inputs)
