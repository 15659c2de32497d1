"""Keeps each model of the zoo on disk: in both formats, with its inputs and eager output."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.generic]
CACHE = Path(__file__).resolve().parents[2] / ".cache" / "benchmark"
EXPORTING_PACKAGES = ("torch", "torchvision", "transformers", "onnxscript")
CHECKED_STEPS = 8
LEARNING_RATE = 1e-5  # small, so that thousands of steps on one batch leave ordinary gradients


@dataclass(frozen=True)
class Export:
    name: str
    folder: Path

    @property
    def pt2(self) -> Path:
        return self.folder / "model.pt2"

    @property
    def onnx(self) -> Path:
        return self.folder / "model.onnx"

    def inputs(self) -> list[Array]:
        with np.load(self.folder / "inputs.npz") as arrays:
            return list(arrays.values())

    def expected(self) -> Array:
        return np.asarray(np.load(self.folder / "expected.npy"))


def recipe() -> str:
    """Changes whenever the exports might."""
    versions = " ".join(map(metadata.version, EXPORTING_PACKAGES))
    source = "".join(Path(__file__).with_name(f).read_text() for f in ("zoo.py", "training.py"))
    return hashlib.sha256((versions + source).encode()).hexdigest()[:12]


def write(name: str, folder: Path) -> None:
    import torch

    from . import zoo

    network, inputs = zoo.build(name)
    export = Export(name, folder)
    torch.export.save(torch.export.export(network, inputs), export.pt2)
    torch.onnx.export(network, inputs, export.onnx, verbose=False)
    np.savez(folder / "inputs.npz", *(tensor.numpy() for tensor in inputs))
    np.save(folder / "expected.npy", network(*inputs).numpy())


def write_training(name: str, folder: Path) -> None:
    """What is expected of a training step is the losses of its first calls."""
    import torch

    from . import training

    network, inputs = training.build(name)
    torch.export.save(torch.export.export(network, inputs), Export(name, folder).pt2)
    np.savez(folder / "inputs.npz", *(tensor.numpy() for tensor in inputs))
    step = training.pytorch_step(name)
    np.save(folder / "expected.npy", [step()[0].numpy() for _ in range(CHECKED_STEPS)])


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Removes the folder's siblings, and gives it what has been written when the block ends."""
    shutil.rmtree(folder.parent, ignore_errors=True)
    folder.parent.mkdir(parents=True)
    unfinished = Path(tempfile.mkdtemp(dir=folder.parent))
    yield unfinished
    unfinished.rename(folder)


def cached(name: str, cache: Path, training: bool = False) -> Export:
    """Exports the model unless the cache has it, and then removes its outdated exports."""
    folder = cache / name / recipe()
    if not folder.exists():
        print(f"exporting {name}", flush=True)
        with replacing(folder) as unfinished:
            (write_training if training else write)(name, unfinished)
    return Export(name, folder)
