"""Writes exported programs as .pt2 archives in memory, with one copy of the weights they share."""

from __future__ import annotations

import copy
import io
import json
import sys
import zipfile
from collections.abc import Mapping
from typing import Any

from tensmith._native import Error
from tensmith._tensors import is_torch

_WEIGHTS = "data/weights/"
_INDEX = _WEIGHTS + "model_weights_config.json"
# A reader searches a zip file's last 64 KB for its directory, and must not find an earlier one.
_GAP_BYTES = 1 << 17


def save_program(program: Any) -> io.BytesIO:
    for name, tensor in {**program.state_dict, **program.constants}.items():
        if is_torch(tensor) and (tensor.is_conj() or tensor.is_neg()):
            raise Error(
                f"'{name}' is a lazily conjugated or negated view, which torch.export.save "
                "would store without its sign; clone it before exporting"
            )
    archive = io.BytesIO()
    try:
        sys.modules["torch.export"].save(program, archive)
    except Exception as error:
        raise Error(f"torch.export.save cannot serialize the program: {error}") from error
    return archive


def save_programs(programs: Mapping[str, Any]) -> dict[str, tuple[bytes, int]]:
    """Gives each program's archive as the start, of that size, of the same bytes."""
    if not programs:
        return {}
    archives = _Archives()
    sizes = {name: archives.add(program) for name, program in programs.items()}
    contents = archives.file.getvalue()
    return {name: (contents, size) for name, size in sizes.items()}


class _Archives:
    """A zip file's directory is at its end, so an archive can list the files of those before it."""

    def __init__(self) -> None:
        self.file = io.BytesIO()
        self._written: dict[object, tuple[dict[str, Any], zipfile.ZipInfo]] = {}
        self._last: Any = None

    def add(self, program: Any) -> int:
        if self._last is None:
            self.file = save_program(program)
        else:
            self._note_weights(self._last)
            self._append(program)
        self._last = program
        return self.file.seek(0, io.SEEK_END)

    def _note_weights(self, program: Any) -> None:
        with zipfile.ZipFile(self.file) as archive:
            files = _files_of(archive)
            index = json.loads(archive.read(files[_INDEX]))["config"]
        for name, view in _views_of(program).items():
            self._written[view] = index[name], files[_WEIGHTS + index[name]["path_name"]]

    def _append(self, program: Any) -> None:
        views = _views_of(program)
        # Tensors that may overlap stay in one file.
        new_storages = {view[0] for view in views.values() if view not in self._written}
        shared = {
            name: self._written[view] for name, view in views.items() if view[0] not in new_storages
        }
        prefix = f"{self.file.seek(_GAP_BYTES, io.SEEK_END)}_"
        with (
            zipfile.ZipFile(save_program(_without(program, shared))) as own,
            zipfile.ZipFile(self.file, "w") as appended,
        ):
            files = _files_of(own)
            index = json.loads(own.read(files.pop(_INDEX)))
            for name, weight in index["config"].items():
                weight["path_name"] = prefix + weight["path_name"]
                if name in shared:
                    weight.update(shared[name][0])
            appended.writestr("archive/" + _INDEX, json.dumps(index))
            for name, file in files.items():
                path = "archive/" + name.replace(_WEIGHTS, _WEIGHTS + prefix)
                appended.writestr(path, own.read(file))
            appended.filelist += {file.filename: file for _, file in shared.values()}.values()


def _files_of(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """By their names below the one top folder."""
    return {file.filename.partition("/")[2]: file for file in archive.infolist()}


def _views_of(program: Any) -> dict[str, tuple[object, ...]]:
    """For each weight that holds plain data: its storage, and how it views that."""
    torch = sys.modules["torch"]
    return {
        name: (
            (t.device, t.untyped_storage().data_ptr()),
            t.data_ptr(),
            t.dtype,
            t.shape,
            t.stride(),
        )
        for name, t in program.state_dict.items()
        if type(t) in (torch.Tensor, torch.nn.Parameter)
        and t.layout == torch.strided
        and t.data_ptr() != 0
        and not (t.is_conj() or t.is_neg())
    }


def _without(program: Any, names: Mapping[str, object]) -> Any:
    """The program with a single element in place of each of these weights."""
    torch = sys.modules["torch"]
    reduced = copy.copy(program)
    reduced._state_dict = {
        name: torch.nn.Parameter(torch.zeros(1)) if name in names else tensor
        for name, tensor in program.state_dict.items()
    }
    return reduced
