"""Debuggers and profilers find an unwind table for each generated function, and its size."""

import re
import subprocess

import pytest


def readelf(library, *options):
    return subprocess.check_output(["readelf", "--wide", *options, library], text=True)


@pytest.mark.parametrize(
    ("target", "kinds"),
    [("x86-64-v3", ["entry.", "prepare.", "k0_", "k1_"]), ("aarch64", ["entry.", "prepare."])],
)
def test_generated_functions_have_unwind_tables(cli, repository, tmp_path, target, kinds):
    library = tmp_path / "model.so"
    cli("compile", repository / "models/shapes.onnx", "-o", library, "--target", target)
    assert "GNU_EH_FRAME" in readelf(library, "--segments")
    frames = re.findall(r"FDE .* pc=(\w+)\.\.(\w+)", readelf(library, "--debug-dump=frames"))
    covered = {(int(start, 16), int(end, 16)) for start, end in frames}
    symbols = re.findall(r": (\w+) +(\d+) FUNC .* (\S+)$", readelf(library, "--syms"), re.MULTILINE)
    for kind in kinds:
        spans = {
            (int(start, 16), int(start, 16) + int(size))
            for start, size, name in symbols
            if name.startswith(kind)
        }
        assert spans, kind
        assert spans <= covered, kind
