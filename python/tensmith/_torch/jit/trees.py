"""Takes nested arguments and results apart, and puts them together again.

It knows what PyTorch's pytrees know, and dataclasses. Unlike theirs, its structures are cheap to
hash, which every call of a jitted function needs.
"""

from __future__ import annotations

import dataclasses
import enum
import types
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import torch
from torch.utils import _pytree

# None for a leaf; otherwise the node's type, its keys or context, and its children's structures.
Structure = tuple[type, Any, tuple["Structure", ...]] | None

_BY_VALUE = (
    *(types.NoneType, types.EllipsisType, int, str, bytes, range, enum.Enum),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
)


def constant_key(value: Any) -> tuple[Any, Any] | None:
    """Equal for values that no function can tell apart. None unless the value is a constant."""
    if isinstance(value, _BY_VALUE):
        return type(value), value
    if isinstance(value, float | complex):
        return type(value), repr(value)  # -0.0 is not 0.0, and NaN is NaN
    if isinstance(value, set | frozenset):
        return type(value), frozenset(map(key_of, value))
    if isinstance(value, slice):
        return slice, key_of((value.start, value.stop, value.step))
    return None


def key_of(value: Any) -> Hashable:
    """Stands for constants and their containers by value, and for other objects by identity."""
    if isinstance(value, tuple | list):
        return type(value), *map(key_of, value)
    return constant_key(value) or _Held(value, id(value))


class _Held:
    """Holds any value, and compares by a key."""

    __slots__ = ("key", "value")

    def __init__(self, value: Any, key: Hashable) -> None:
        self.value = value
        self.key = key

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Held) and self.key == other.key


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, _flatten(tree, leaves)


def _flatten(tree: Any, leaves: list[Any]) -> Structure:
    kind = type(tree)
    context: Any = None
    if kind is tuple or kind is list:
        children = tree
    elif kind is dict and all(type(key) is str for key in tree):
        children, context = tree.values(), tuple(tree)
    elif kind is torch.Tensor:
        leaves.append(tree)
        return None
    elif kind in _pytree.SUPPORTED_NODES:
        children, context = _pytree.SUPPORTED_NODES[kind].flatten_fn(tree)
        context = _Held(context, key_of(context))
    elif _pytree.is_namedtuple_class(kind) or kind is torch.Size:
        children = tree
    elif dataclasses.is_dataclass(kind):
        context = tuple(field.name for field in dataclasses.fields(tree))
        context += tuple(name for name in getattr(tree, "__dict__", ()) if name not in context)
        children = [getattr(tree, name) for name in context]
    else:
        leaves.append(tree)
        return None
    return kind, context, tuple([_flatten(child, leaves) for child in children])


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _unflatten(structure, iter(leaves))


def _unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, context, parts = structure
    children = [_unflatten(part, leaves) for part in parts]
    if context is None:
        return kind(*children) if hasattr(kind, "_fields") else kind(children)
    if isinstance(context, _Held):
        return _pytree.SUPPORTED_NODES[kind].unflatten_fn(children, context.value)
    if kind is dict:
        return dict(zip(context, children, strict=True))
    instance: Any = object.__new__(kind)
    for name, child in zip(context, children, strict=True):
        object.__setattr__(instance, name, child)
    return instance


def spread(prefix: Any, tree: Any) -> list[Any] | None:
    """For each leaf of the tree, the leaf of `prefix` at or above it. None if there is none."""
    leaves, structure = flatten(tree)
    if isinstance(prefix, dict):
        if not isinstance(tree, dict) or prefix.keys() != tree.keys():
            return None
        pairs = [(prefix[key], tree[key]) for key in tree]
    else:
        items, outline = flatten(prefix)
        if outline is None:
            return [prefix] * len(leaves)
        if structure is None or len(outline[2]) != len(structure[2]):
            return None
        pairs = list(zip(_children(outline, items), _children(structure, leaves), strict=True))
    result = []
    for pair in pairs:
        if (part := spread(*pair)) is None:
            return None
        result += part
    return result


def _children(structure: Structure, leaves: list[Any]) -> list[Any]:
    remaining = iter(leaves)
    return [_unflatten(part, remaining) for part in structure[2]] if structure else []
