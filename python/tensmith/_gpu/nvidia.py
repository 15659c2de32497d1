"""Finds the target of a GPU, and NVIDIA's libraries from pip, where the loader does not look."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib.util
import os
import sys
from pathlib import Path

from tensmith._native import Error

# Below the package `nvidia`: one folder for CUDA 13, and one for each library of CUDA 12.
_FOLDERS = ("cu13/lib", "cuda_nvrtc/lib", "cublas/lib")
_MAJOR_VERSIONS = (13, 12)


def target_of(gpu: int) -> str:
    """For one of PyTorch's CUDA devices."""
    torch = sys.modules["torch"]
    card = torch.cuda.get_device_properties(gpu)
    if torch.version.hip or card.major < 8:
        raise Error(
            f"cuda:{gpu} is a {card.name} of compute capability {card.major}.{card.minor}, but "
            "tensmith needs an NVIDIA GPU of 8.0 or later; move the model to one, or to the CPU"
        )
    return "cuda:sm_80" if card.major == 8 else "cuda:sm_90"


def library_folders() -> list[Path]:
    spec = importlib.util.find_spec("nvidia")
    roots = list(spec.submodule_search_locations or ()) if spec else []
    return [path for name in _FOLDERS for root in roots if (path := Path(root, name)).is_dir()]


@functools.cache
def preload_nvrtc() -> None:
    _preload("TENSMITH_NVRTC", "libnvrtc", "libnvrtc-builtins")


def preload_for(report: str) -> None:
    """cuBLAS is large, so it is loaded only for a model that calls it."""
    if '"cublas":true' in report:
        _preload("TENSMITH_CUBLAS", "libcublas", "libcublasLt")


def _preload(variable: str, name: str, dependency: str) -> None:
    """Native code then gets it by its name. It reports a library that is missing or broken."""
    names = [f"{name}.so.{major}" for major in _MAJOR_VERSIONS]
    if os.environ.get(variable) or any(map(_is_loaded, names)):
        return
    for path in (folder / each for each in names for folder in library_folders()):
        if path.is_file():
            with contextlib.suppress(OSError):
                for needed in path.parent.glob(f"{dependency}.so{path.suffix}*"):
                    ctypes.CDLL(str(needed))
                ctypes.CDLL(str(path))
                return


def _is_loaded(name: str) -> bool:
    try:
        ctypes.CDLL(name, os.RTLD_NOLOAD)
    except OSError:
        return False
    return True
