"""Makes models from their sources, and from saved libraries."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from tensmith import _native
from tensmith._compile.archives import save_program, save_programs
from tensmith._compile.quantization import choose_quantization
from tensmith._compile.state_names import check_state_names
from tensmith._gpu import nvidia
from tensmith._model import Model, from_memory
from tensmith._native import Error
from tensmith._suggestions import suggests_options
from tensmith._tensors import is_torch

if TYPE_CHECKING:
    from onnx import ModelProto
    from torch.export import ExportedProgram

    Source: TypeAlias = str | os.PathLike[str] | bytes | ModelProto | ExportedProgram


@suggests_options
def compile(
    source: Source | Mapping[str, Source],
    *,
    target: str | Sequence[str] | None = None,
    precision: str = "fp32",
    quantize: str | None = None,
    calibrate: Any = None,
    observer: str | None = None,
    keep_float: Sequence[str] | str | None = None,
    state: Mapping[str, str] | None = None,
    dim: Mapping[str, int | tuple[int, int] | str] | None = None,
    shape: Mapping[str, Sequence[int | None] | str] | None = None,
    vjp: Sequence[str] | str | None = None,
    train: str | None = None,
    hyper: Mapping[str, float | Sequence[float] | str] | None = None,
    freeze: Sequence[str] | str | None = None,
    operators: Mapping[Any, str | Callable[..., Any]] | None = None,
    constant_defaults: bool = False,
    name: str = "",
    dump: str | os.PathLike[str] | None = None,
) -> Model:
    """Compiles an ONNX or .pt2 file or its bytes, an `onnx.ModelProto` or an `ExportedProgram`.

    A dict of those gives a model with an entry point for each, which share the parameters and the
    state that have one name.

    Args:
        target: "native", "x86-64-v2", "x86-64-v3", "x86-64-v4", "aarch64", "cuda:sm_80" or
            "cuda:sm_90". The default is "native", or the GPU that an `ExportedProgram` is on.
            Extensions may follow, as in "x86-64-v4+vnni+bf16" or "aarch64+dotprod". Several, in
            a list or between commas, give a package, of which the best runs.
        precision: "fp32", or what the float32 operands of products may be rounded to: "bf16",
            "fp16", or on a GPU "tf32".
        quantize: "int8", "int8-weights" or "int4-weights".
        calibrate: sample inputs, which fix the scales of int8 activations. Each is a file, a
            folder, a tensor, a tuple of tensors or a dict of them by name.
        observer: how the samples give a range: "minmax" or "histogram".
        keep_float: layers that are not quantized, with `*` for any text: `["lm_head"]`.
        state: inputs that stay in the model between calls, each with the output that replaces it.
        dim: fixes or bounds symbolic sizes: `{"batch": 1, "length": (1, 256)}`.
        shape: fixes the sizes of inputs, except those that are None: `{"x": (None, 3, 224, 224)}`.
        vjp: inputs or parameters whose gradients follow the outputs: `["x", "fc.weight"]`. The
            model then takes a cotangent for each floating-point output, after its inputs.
        train: an optimizer such as "adamw". Each call is then one training step, and takes the
            learning rate `lr` after the model's inputs.
        hyper: options of the optimizer, and clipping: `{"betas": (0.9, 0.95), "clip_norm": 1}`.
        freeze: parameters that are not trained, with `*` for any text: `["encoder.*"]`.
        operators: for each custom PyTorch operator, such as "mylib::scale", a Python function that
            decomposes it, or the C function that computes it, as "LIBRARY:FUNCTION".
        constant_defaults: makes constants of an ONNX model's optional inputs.
        name: a saved library gives its model as `tensmith_NAME_model`, so several can be linked.
        dump: a folder that receives each stage's IR and time.
    """
    sources = _as_entries(source)
    programs = {name: each for name, each in sources.items() if _is_program(each)}
    if target is None:
        target = _default_target(programs.values())
    if isinstance(target, list | tuple) and all(isinstance(name, str) for name in target):
        target = ",".join(target)
    if not isinstance(target, str):
        raise Error(
            f"target must be a string such as 'x86-64-v3', or a list of them, not {target!r}"
        )
    if not isinstance(precision, str):
        raise Error(f"precision must be 'fp32', 'tf32', 'bf16' or 'fp16', not {precision!r}")
    if not isinstance(name, str):
        raise Error(f"name must be a string such as 'encoder', not {name!r}")
    options = _native.CompileOptions()
    options.name = name
    options.target = target
    options.precision = precision
    choose_quantization(options, quantize, calibrate, observer)
    options.keep_float = _as_names("keep_float", keep_float)
    options.state = _as_flags("state", state, ",")
    options.dims = _as_flags("dim", dim, "..")
    options.shapes = _as_flags("shape", shape, "x")
    options.vjp = _as_names("vjp", vjp)
    if train is not None:
        if not isinstance(train, str) or not train:
            raise Error(f"train must name an optimizer such as 'adamw', not {train!r}")
        options.train = train
    options.hyper = _as_flags("hyper", hyper, ",")
    options.freeze = _as_names("freeze", freeze)
    functions, decompositions = _split_operators(operators)
    options.operators = functions
    options.constant_defaults = bool(constant_defaults)
    if decompositions:
        if not programs:
            raise Error(
                "a decomposition needs an ExportedProgram; torch.export.load reads a .pt2 file"
            )
        sources |= {name: _decompose(each, decompositions) for name, each in programs.items()}
    if dump is not None:
        options.dump = dump
    if "cuda" in target:
        nvidia.preload_nvrtc()
    archives = save_programs({name: sources[name] for name in programs})
    models = {name: archives.get(name) or _as_model(each) for name, each in sources.items()}
    model = from_memory(_native.compile_entries(models, options))
    if len(programs) > 1:
        check_state_names(programs, {info.name for info in model.state})
    return model


@suggests_options
def load(
    path: str | os.PathLike[str], *, target: str | None = None, check_weights: bool = False
) -> Model:
    """Opens a library or a package that tensmith made. It is native code: load only what you trust.

    Args:
        target: one of a package's targets. The default is the best that this machine runs.
        check_weights: reads all of a package's weights, and compares their checksums.
    """
    if not isinstance(target, str | None):
        raise Error(f"target must be a string such as 'x86-64-v3', not {target!r}")
    artifact = _native.Artifact.open(path)
    if check_weights:
        artifact.check_weights()
    return Model(artifact if target is None else artifact.with_target(target))


def _as_entries(source: Any) -> dict[str, Any]:
    if not isinstance(source, Mapping):
        return {"main": source}
    for name in source:
        if not isinstance(name, str):
            raise Error(f"the name of an entry point must be a string, not {name!r}")
    return dict(source)


def _as_model(source: Any) -> str | os.PathLike[str] | tuple[bytes, int]:
    if isinstance(source, str | os.PathLike):
        return source
    contents = serialize(source)
    return contents, len(contents)


def _is_program(source: Any) -> bool:
    # Whoever holds such an object has imported its package.
    export = sys.modules.get("torch.export")
    return export is not None and isinstance(source, export.ExportedProgram)


def _default_target(programs: Iterable[Any]) -> str:
    nodes = (node for each in programs for node in each.graph.find_nodes(op="placeholder"))
    values = (node.meta.get("val") for node in nodes)
    devices = {value.device for value in values if is_torch(value) and value.is_cuda}
    if not devices or not sys.modules["torch"].cuda.is_available():
        return "native"
    return min(nvidia.target_of(device.index) for device in devices)


def _as_flags(option: str, values: Mapping[str, Any] | None, separator: str) -> list[str]:
    """Spells an option as the command line does, which the compiler then checks."""
    if values is None:
        return []
    if not isinstance(values, Mapping):
        raise Error(f"{option} must be a dict whose keys are names, not {values!r}")

    def spell(value: object) -> str:
        if isinstance(value, Iterable) and not isinstance(value, str):
            return separator.join("?" if item is None else str(item) for item in value)
        return str(value)

    return [f"{name}={spell(value)}" for name, value in values.items()]


def _as_names(option: str, names: Sequence[str] | str | None) -> list[str]:
    """A string is read as the command line reads it, as names between commas."""
    if names is None:
        return []
    if isinstance(names, str):
        return names.split(",")
    # A set is refused, since the order matters.
    is_ordered = isinstance(names, Iterable) and not isinstance(names, set | frozenset)
    listed = list(names) if is_ordered else [None]
    if not all(isinstance(name, str) for name in listed):
        raise Error(f"{option} must be a list of names, not {names!r}")
    return [str(name) for name in listed]


def _split_operators(
    operators: Mapping[Any, str | Callable[..., Any]] | None,
) -> tuple[list[str], dict[str, Callable[..., Any]]]:
    """Gives the flags for the C functions, and the decompositions by name."""
    if not isinstance(operators, Mapping | None):
        raise Error(f"operators must be a dict whose keys are operators, not {operators!r}")
    given = (operators or {}).items()
    for name, how in given:
        found = _find_operator(str(name))
        if not callable(how) and found is not None and found._schema.is_mutable:
            raise Error(f"{name} writes to an argument, so it cannot be a C function")
    return (
        [f"{name}={how}" for name, how in given if not callable(how)],
        {str(name): how for name, how in given if callable(how)},
    )


def _find_operator(name: str) -> Any:
    """None unless PyTorch is imported and knows the name."""
    found = getattr(sys.modules.get("torch"), "ops", None)
    for part in [*name.replace("::", ".").split("."), "default"][:3]:
        found = getattr(found, part, None)
    return found


def _decompose(source: Any, decompositions: Mapping[str, Callable[..., Any]]) -> Any:
    """PyTorch traces each function in place of its operator."""
    table = {}
    for name, function in decompositions.items():
        if (found := _find_operator(name)) is None:
            raise Error(f"PyTorch has no operator {name}")
        table[found] = function
    try:
        return source.run_decompositions(table)
    except Exception as error:
        raise Error(f"PyTorch cannot trace the decompositions: {error}") from error


def serialize(source: Any) -> bytes:
    if isinstance(source, bytes):
        return source
    onnx = sys.modules.get("onnx")
    if onnx and isinstance(source, onnx.ModelProto):
        try:
            return bytes(source.SerializeToString())
        except Exception as error:
            raise Error(
                f"cannot serialize the model ({error}); save a model of over 2 GB with external "
                "data and pass its path"
            ) from error
    if _is_program(source):
        return save_program(source).getvalue()
    raise Error(
        f"cannot compile a {type(source).__name__}: pass a path, an onnx.ModelProto, or the "
        "ExportedProgram that torch.export.export gives"
    )
