"""Finds the safetensors files of a checkpoint, and has a library read them."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from tensmith import _native
from tensmith._native import Error

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def _files_in(folder: Path) -> list[Path]:
    """With two candidates, one may be left from an earlier checkpoint."""
    indices = sorted(folder.glob("*.safetensors.index.json"))
    shards: list[Path] = []
    for index in indices:
        try:
            names = json.loads(index.read_bytes())["weight_map"].values()
            shards += [folder / name for name in sorted(set(names))]
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise Error(f"cannot read the index of shards '{index}': {error!r}") from error
    others = sorted(set(folder.glob("*.safetensors")) - set(shards))
    if len(indices) + len(others) == 1:
        return shards or others
    found = ", ".join(repr(path.name) for path in indices + others)
    raise Error(
        f"the folder '{folder}' must hold one safetensors file or one index of shards, but has "
        + (f"{found}; name the files" if found else "neither")
    )


def derive_from_files(
    loaded: _native.LoadedModel,
    paths: Paths,
    rename: Mapping[str, str | None] | None,
    allow_missing: bool,
    allow_unknown: bool,
) -> _native.LoadedModel:
    files: list[Path] = []
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        files += _files_in(path) if os.path.isdir(path) else [path]
    renames = list((rename or {}).items())
    for old, new in renames:
        if not all(isinstance(text, str) and "\0" not in text for text in (old, new or "")):
            raise Error(f"`rename` maps a prefix to a prefix or to None, not {old!r} to {new!r}")
    return loaded.derive_from_files(files, renames, bool(allow_missing), bool(allow_unknown))
