"""The arguments of a call, taken apart, with NumPy arrays as torch tensors."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from tensmith import _tensors
from tensmith._native import Error
from tensmith._torch.jit import trees


class Arguments:
    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.leaves, self.structure = trees.flatten((args, kwargs))
        self.tensors: list[Any] = []  # the distinct ones
        self.pattern: list[Any] = []  # for each leaf, a position among those or a constant's key
        self._copies: set[int] = set()  # the positions of arrays that torch cannot view
        positions: dict[int, int] = {}
        has_torch = False
        for i, leaf in enumerate(self.leaves):
            if isinstance(leaf, torch.Tensor):
                has_torch = True
            elif not isinstance(leaf, np.ndarray | np.generic):
                self.pattern.append(trees.key_of(leaf))
                continue
            position = positions.setdefault(id(leaf), len(positions))
            if position == len(self.tensors):
                self.tensors.append(leaf if isinstance(leaf, torch.Tensor) else self._view(leaf))
            self.leaves[i] = self.tensors[position]
            self.pattern.append(position)
        self.is_numpy = bool(self.tensors) and not has_torch

    def require_writable(self, written: Iterable[int]) -> None:
        if self._copies and any(position in self._copies for position in written):
            raise Error(
                "the function writes to a NumPy argument that is a scalar, or is read-only, "
                "reversed, unaligned or byte-swapped; pass a copy"
            )

    def _view(self, value: Any) -> Any:
        array = _tensors.to_native(value, "a NumPy argument", "one that torch has")
        is_view = isinstance(value, np.ndarray) and (
            not array.size or np.may_share_memory(array, value)
        )
        if not (is_view and array.flags.writeable and min(array.strides, default=0) >= 0):
            self._copies.add(len(self.tensors))
            array = array.copy()
        return _tensors.to_torch(array)


def to_numpy(leaves: list[Any]) -> list[Any]:
    return [
        _tensors.to_numpy(_tensors.to_native(leaf, "a result", "one that NumPy has"))
        if isinstance(leaf, torch.Tensor)
        else leaf
        for leaf in leaves
    ]
