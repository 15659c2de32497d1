"""What a function can read besides its arguments, so that a call can tell whether that has changed.

A walk starts at the function. It follows closures, defaults and containers, and those globals and
attributes whose names occur in the code that it has met. It runs none of the user's code.
"""

from __future__ import annotations

import collections
import dis
import functools
import operator
import site
import sys
import sysconfig
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tensmith._torch.jit.trees import constant_key, key_of

_LIBRARY_FOLDERS = tuple(
    f"{folder}/"
    for folder in (
        *site.getsitepackages(),
        sysconfig.get_path("stdlib"),
        Path(torch.__file__).parent,
        Path(__file__).parents[2],
    )
)
# Methods that code calls without naming them.
_IMPLIED_NAMES = frozenset(
    f"__{name}__"
    for name in (
        *("call", "getattr", "getattribute", "getitem", "iter", "next", "len", "contains", "bool"),
        *("enter", "exit", "neg", "float", "int", "index", "wrapped"),
        *(side + name for side in ("", "r") for name in ("add", "sub", "mul", "truediv", "matmul")),
    )
)
_SEQUENCES = (list, collections.deque)

Reader = Callable[[Any, Any], Any]
Place = tuple[int, Hashable]  # the id of a holder, and a key in it
_LENGTH = object()  # the key of a holder's length


def is_library_file(path: str) -> bool:
    return path.startswith(_LIBRARY_FOLDERS) or path.startswith("<frozen")


def _is_library_module(name: object) -> bool:
    module = sys.modules.get(str(name))
    path = vars(module).get("__file__") if module else None
    return name in sys.builtin_module_names or is_library_file(path or "")


def _length(holder: Any, _: Any) -> int:
    return len(holder)


def _slot(holder: Any, descriptor: Any) -> Any:
    try:
        return descriptor.__get__(holder)
    except (AttributeError, ValueError):
        return None


def _class_attribute(holder: type, name: str) -> Any:
    return vars(holder).get(name)


def _contents(array: Any, _: Any) -> tuple[Any, ...]:
    return array.dtype, array.shape, array.tobytes()


def _members(holder: Any, _: Any) -> frozenset[Any]:
    return frozenset(holder)


class Surroundings:
    """`tensors` are those that were reached. Two walks of equal `description` differ only there."""

    def __init__(
        self,
        roots: Sequence[Any],
        ignored: dict[Place, Any] | None = None,
        names: Iterable[str] = _IMPLIED_NAMES,
    ) -> None:
        self._roots = roots
        self._ignored = ignored or {}  # with their holders, whose ids must stay taken
        self._names = set(names)
        count = 0
        while count != len(self._names):
            count = len(self._names)
            self._walk()

    def again(self) -> Surroundings:
        return Surroundings(self._roots, self._ignored, self._names)

    def is_current(self) -> bool:
        """A quick test that a new walk would find the very same objects."""
        return self._compared.holds(operator.eq) and self._identical.holds(operator.is_)

    def without_changes_since(self, before: Surroundings) -> Surroundings:
        """Leaves out the places that the function itself writes to, such as a count of calls."""
        old, new = before._places(), self._places()
        changed = {
            place: holder
            for place, (holder, value, same) in new.items()
            if place in old and not same(value, old[place][1])
        }
        for place, (holder, _, _) in (old | new).items():
            if (place[0], _LENGTH) in changed and (place in old) != (place in new):
                changed[place] = holder
        return Surroundings(self._roots, changed, self._names) if changed else self

    def restore(self) -> None:
        """Puts back the tensors that attributes, globals, items and closures held."""
        for reader, holder, key, value in self._identical:
            if not (value is None or isinstance(value, torch.Tensor | tuple)):
                continue
            if reader is dict.get or (reader is operator.getitem and key < len(holder)):
                if reader(holder, key) is not value:
                    holder[key] = value
            elif reader is _slot and _slot(holder, key) is not value:
                key.__set__(holder, value)

    def _places(self) -> dict[Place, tuple[Any, Any, Callable[[Any, Any], bool]]]:
        return {
            (id(holder), key): (holder, value, same)
            for found, same in ((self._compared, operator.eq), (self._identical, operator.is_))
            for _, holder, key, value in found
        }

    def _walk(self) -> None:
        self.tensors: list[Any] = []
        self.description: list[Any] = []
        self._compared = _Readings()
        self._identical = _Readings()
        self._numbers: dict[int, int] = {}
        self._queue = list(self._roots)
        for value in self._queue:  # which grows meanwhile
            if (key := constant_key(value)) is not None and not isinstance(value, set):
                self.description.append(key)
            elif id(value) in self._numbers:
                self.description.append(self._numbers[id(value)])
            else:
                self._numbers[id(value)] = len(self._numbers)
                self.description.append(type(value))
                self._visit(value)

    def _follow(self, reader: Reader, holder: Any, key: Hashable) -> None:
        if (id(holder), key) not in self._ignored:
            self._queue.append(self._identical.add(reader, holder, key))
            self.description.append((key_of(key),))

    def _compare(self, reader: Reader, holder: Any, key: Hashable) -> Any:
        is_ignored = (id(holder), key) in self._ignored
        return None if is_ignored else self._compared.add(reader, holder, key)

    def _visit(self, value: Any) -> None:
        kind = type(value)
        if issubclass(kind, torch.Tensor):
            self.tensors.append(value)
        elif issubclass(kind, np.ndarray | np.generic):
            self.description.append(self._compare(_contents, value, None))
        elif issubclass(kind, set):
            self.description.append(self._compare(_members, value, None))
        elif issubclass(kind, type):
            self._visit_class(value)
        elif kind is types.FunctionType:
            self._visit_function(value)
        elif kind is types.MethodType:
            self._queue += (value.__func__, value.__self__)
        elif kind is types.BuiltinMethodType:
            self.description.append(value.__qualname__)
            self._queue.append(value.__self__)
        elif kind is functools.partial:
            self._queue += (value.func, value.args, value.keywords)
        elif kind is property:
            self._queue.append(value.fget)
        elif kind in (staticmethod, classmethod) or str(kind.__module__).startswith("tensmith."):
            self._queue.append(getattr(value, "__wrapped__", id(value)))
        elif issubclass(kind, types.ModuleType):
            self.description.append(id(value))
            if not _is_library_module(vars(value).get("__name__")):
                self._follow_named(vars(value))
        else:
            self._visit_object(value)

    def _visit_object(self, value: Any) -> None:
        kind = type(value)
        if issubclass(kind, tuple):
            self.description.append(len(value))
            self._queue += value
        elif issubclass(kind, dict):
            self._compare(_length, value, _LENGTH)
            for key in list(dict.keys(value)):
                self._follow(dict.get, value, key)
        elif issubclass(kind, _SEQUENCES):
            if self._compare(_length, value, _LENGTH) is not None:
                for position in range(len(value)):
                    self._follow(operator.getitem, value, position)
        elif not issubclass(kind, torch.nn.Module | types.SimpleNamespace) and (
            _is_library_module(kind.__module__)
        ):
            self.description.append(id(value))  # the walk may not see all that it holds
        if kind in (tuple, list, dict, collections.OrderedDict):
            return
        self._queue.append(kind)
        if kind.__dictoffset__:
            attributes = object.__getattribute__(value, "__dict__")
            self._compare(_length, attributes, _LENGTH)
            self._follow_named(attributes)
        for base in kind.__mro__:
            if "__slots__" in vars(base):
                for name, member in vars(base).items():
                    if name in self._names and type(member) is types.MemberDescriptorType:
                        self._follow(_slot, value, member)

    def _follow_named(self, namespace: dict[str, Any]) -> None:
        for name in list(namespace):
            if name in self._names:
                self._follow(dict.get, namespace, name)

    def _visit_class(self, kind: type) -> None:
        self.description.append(id(kind))
        self._queue += kind.__bases__
        is_library = _is_library_module(kind.__module__)
        for name, member in list(vars(kind).items()):
            if name not in self._names:
                continue
            if not is_library:
                self._follow(_class_attribute, kind, name)
            elif type(member) in (types.FunctionType, property, staticmethod, classmethod):
                self._queue.append(member)

    def _visit_function(self, function: types.FunctionType) -> None:
        code = function.__code__
        self.description.append((code, id(function.__globals__)))
        self._names.update(_names_in(code))
        for cell in function.__closure__ or ():
            self._follow(_slot, cell, types.CellType.cell_contents)
        self._queue += (function.__defaults__, function.__kwdefaults__)
        if vars(function):
            self._follow_named(vars(function))
        if not is_library_file(code.co_filename):
            for name in _globals_in(code):
                if name in function.__globals__:
                    self._follow(dict.get, function.__globals__, name)


@functools.lru_cache(maxsize=4096)
def _names_in(code: types.CodeType) -> tuple[str, ...]:
    """Strings count, since `getattr` takes them."""
    names = list(code.co_names)
    constants = list(code.co_consts)
    for constant in constants:
        if isinstance(constant, types.CodeType):
            names += _names_in(constant)
        elif isinstance(constant, tuple):
            constants += constant
        elif isinstance(constant, str) and constant.isidentifier():
            names.append(constant)
    return tuple(dict.fromkeys(names))


@functools.lru_cache(maxsize=1024)
def _globals_in(code: types.CodeType) -> tuple[str, ...]:
    loads = ("LOAD_GLOBAL", "LOAD_NAME")
    names = [step.argval for step in dis.get_instructions(code) if step.opname in loads]
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            names += _globals_in(constant)
    return tuple(dict.fromkeys(names))


class _Readings:
    """Places and what they held, in columns for each reader, so that a check runs no Python."""

    def __init__(self) -> None:
        self._columns: dict[Reader, tuple[list[Any], list[Any], list[Any]]] = (
            collections.defaultdict(lambda: ([], [], []))
        )

    def add(self, reader: Reader, holder: Any, key: Any) -> Any:
        holders, keys, values = self._columns[reader]
        holders.append(holder)
        keys.append(key)
        values.append(reader(holder, key))
        return values[-1]

    def __iter__(self) -> Iterator[tuple[Reader, Any, Any, Any]]:
        for reader, columns in self._columns.items():
            for holder, key, value in zip(*columns, strict=True):
                yield reader, holder, key, value

    def holds(self, same: Callable[[Any, Any], bool]) -> bool:
        for reader, (holders, keys, values) in self._columns.items():
            now = map(len, holders) if reader is _length else map(reader, holders, keys)
            if not all(map(same, now, values)):
                return False
        return True
