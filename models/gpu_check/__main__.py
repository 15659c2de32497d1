"""Writes the folder: a library for each case and architecture, and check.py, which runs them."""

import argparse
import ast
import json
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
from torch._export.serde import serialize
from torch.export import Dim, ExportedProgram

import tensmith
from tensmith import _native

from .cases import CASES, Case, Program

ARCHITECTURES = ("sm_80", "sm_90")
SCRIPT_PARTS = ("networks", "cases", "library", "checks", "timing", "script")
MOST_BYTES = 40e6  # so that the folder is easy to send to a machine
RECORDED_CALLS = 3
LEARNING_RATE = 0.05


def script() -> str:
    """The modules that a machine with a GPU runs, as one file."""
    texts = [Path(__file__).with_name(f"{part}.py").read_text() for part in SCRIPT_PARTS]
    joined = re.sub(r"^from \.\w+ import .*\n", "", "\n\n".join(texts), flags=re.MULTILINE)
    return f'"""{ast.get_docstring(ast.parse(texts[-1]))}\n"""\n\n{joined}'


def export(case: Case, program: Program) -> ExportedProgram:
    sizes = tuple(dict.fromkeys(axes, Dim.DYNAMIC) for axes in program.dynamic)
    inputs = tuple(case.inputs(program, 0))
    return torch.export.export(program.module, inputs, dynamic_shapes=(sizes,) if sizes else None)


def without_weights(exported: ExportedProgram) -> tuple[str, dict[str, str]]:
    """The text that frontend/pt2/traced.h describes, and the module's name for each parameter."""
    signature = exported.graph_signature
    stored = {**signature.inputs_to_parameters, **signature.inputs_to_buffers}
    used = {node.name for node in exported.graph.nodes if node.users}
    parameters = {name: source for name, source in stored.items() if name in used}
    program = json.loads(serialize.serialize(exported).exported_program)
    graph = program["graph_module"]["graph"]
    graph["inputs"] = [x for x in graph["inputs"] if x["as_tensor"]["name"] not in stored]
    text = {"graph": graph, "range_constraints": program["range_constraints"]}
    text |= {"integers": {}, "sizes": {}, "literals": {}, "parameters": list(parameters)}
    return json.dumps(text), parameters


def record(case: Case, program: Program, model: tensmith.Model) -> list[Any]:
    calls = []
    for seed in range(RECORDED_CALLS):
        inputs = case.inputs(program, seed)
        if len(model.inputs) > len(inputs):
            inputs.append(torch.tensor(LEARNING_RATE))
        calls.append((inputs, list(model(*inputs))))
    return calls


def build_case(case: Case, folder: Path, small: bool, architectures: list[str]) -> dict[str, Any]:
    program = case.program(small)
    exported = export(case, program)
    parameters: dict[str, str] = {}
    if program.recorded is None:
        text, parameters = without_weights(exported)
    else:
        on_cpu = tensmith.compile(exported, **program.recorded)
        torch.save(record(case, program, on_cpu), folder / f"{case.name}.pt")
    for architecture in architectures:
        options = _native.CompileOptions()
        options.target = f"cuda:{architecture}"
        options.precision = "tf32" if case.format == "tf32" else "fp32"
        if program.recorded is None:
            model = tensmith.Model(_native.compile_traced(text, options))
        else:
            model = tensmith.compile(exported, target=options.target, **program.recorded)
        path = folder / architecture / f"{case.name}.so"
        path.parent.mkdir(exist_ok=True)
        model.save(path)
        path.with_suffix(".h").unlink()
    offers_cublas = any(kernel.get("cublas") for kernel in model.report["kernels"])
    return {"parameters": parameters, "offers_cublas": offers_cublas}


def build(folder: Path, pattern: str, small: bool, architectures: list[str]) -> None:
    """Replaces an earlier folder only when all has been compiled."""
    if folder.exists() and not (folder / "manifest.json").exists():
        raise SystemExit(f"{folder} exists, and is not one that this command wrote")
    with tempfile.TemporaryDirectory(dir=folder.parent) as temporary:
        draft, cases = Path(temporary, "draft"), {}
        draft.mkdir()
        for name in filter(re.compile(pattern).search, CASES):
            print(name, flush=True)
            cases[name] = build_case(CASES[name], draft, small, architectures)
        (draft / "manifest.json").write_text(json.dumps({"small": small, "cases": cases}))
        (draft / "check.py").write_text(script())
        shutil.rmtree(folder, ignore_errors=True)
        draft.rename(folder)
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    print(f"{folder} holds {size / 1e6:.1f} MB. With a GPU, run: python {folder}/check.py")
    if size >= MOST_BYTES:
        raise SystemExit(f"that is too much: it should stay under {MOST_BYTES / 1e6:g} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--filter", default="", help="a regular expression for the cases' names")
    parser.add_argument("--small", action="store_true", help="sizes for the stand-in driver")
    parser.add_argument("--architecture", choices=ARCHITECTURES, help="default: both")
    options = parser.parse_args()
    architectures = [options.architecture] if options.architecture else list(ARCHITECTURES)
    build(options.folder, options.filter, options.small, architectures)


if __name__ == "__main__":
    main()
