"""A tiny model with packed weights, two equal parameters and state, and its results by NumPy.

The files in tests/fixtures/ were compiled from it, so its weights and formula must not change.
Run this file to make those of a new format: see the note there.
"""

import functools
import json
import platform
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np

import processors
import tensmith

TARGETS = ["x86-64-v4", "x86-64-v3", "x86-64-v2", "aarch64"]  # the best first
BASELINE = "aarch64" if platform.machine() == "aarch64" else "x86-64-v2"
BEST = next(target for target in TARGETS if processors.has(target))


def wave(rate, *shape):
    return np.float32(np.arange(np.prod(shape)) * rate % 17 / 16 - 0.5).reshape(shape)


PARAMETERS = {
    "linear.weight": wave(5, 24, 32),
    "linear.bias": wave(3, 24),
    "gain": wave(7, 24),
    "shift": wave(7, 24),
}
TOTAL = wave(11, 24)
X = wave(13, 3, 32)


@functools.cache
def program():
    import torch

    class Accumulator(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = torch.nn.Linear(32, 24)
            self.gain = torch.nn.Parameter(torch.empty(24))
            self.shift = torch.nn.Parameter(torch.empty(24))
            self.register_buffer("total", torch.empty(24))

        def forward(self, x):
            hidden = self.linear(x).relu() * self.gain + self.shift
            self.total.add_(hidden.sum(0))
            return hidden + self.total

    module = Accumulator()
    values = PARAMETERS | {"total": TOTAL}
    module.load_state_dict({name: torch.tensor(value) for name, value in values.items()})
    return torch.export.export(
        module, (torch.tensor(X),), dynamic_shapes=({0: torch.export.Dim("batch")},)
    )


def expected(calls=1, x=X, **replaced):
    """The result of the last of so many calls."""
    p = PARAMETERS | replaced
    hidden = np.maximum(x @ p["linear.weight"].T + p["linear.bias"], 0) * p["gain"] + p["shift"]
    return hidden + TOTAL + calls * hidden.sum(0)


def check(result, *arguments, **replaced):
    np.testing.assert_allclose(result, expected(*arguments, **replaced), rtol=1e-5, atol=1e-5)


def manifest_of(package):
    with zipfile.ZipFile(package) as archive:
        return json.loads(archive.read("manifest.json"))


def place_of(package, name):
    """Where a file's contents start in the package."""
    with zipfile.ZipFile(package) as archive:
        return package.read_bytes().index(archive.read(name), archive.getinfo(name).header_offset)


def rewritten(package, path, edit=lambda manifest: None, alignment=64, **options):
    """A copy with another manifest, written as the manual describes the format."""
    manifest = manifest_of(package)
    text = edit(manifest) or json.dumps(manifest, indent=1, sort_keys=True)
    with zipfile.ZipFile(package) as old, zipfile.ZipFile(path, "w") as new:
        for name in reversed(old.namelist()):
            info = zipfile.ZipInfo(name)
            padding = -(new.fp.tell() + 30 + len(name) + 4) % alignment
            info.extra = b"pd" + padding.to_bytes(2, "little") + bytes(padding)
            new.writestr(info, text if name == "manifest.json" else old.read(name), **options)
    return path


def make_fixtures(folder):
    folder.mkdir()
    for target in ["x86-64-v2", "aarch64"]:
        library = folder / f"{target}.so"
        tensmith.compile(program(), target=target).save(library)
        library.with_suffix(".h").unlink()
        subprocess.run(["llvm-strip-22", library], check=True)
    tensmith.compile(program(), target="x86-64-v2,aarch64").save(folder / "model.tsm")


if __name__ == "__main__":
    make_fixtures(Path(sys.argv[1]))
