"""Quantizes models of the zoo with ONNX Runtime's own tools, and keeps the files on disk."""

import hashlib
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from pathlib import Path

import numpy as np

from . import exports
from .engines import open_onnxruntime
from .exports import Array, Export

SAMPLES = 4

Feed = dict[str, Array]


def named_inputs(export: Export) -> Feed:
    import onnx

    graph = onnx.load(export.onnx, load_external_data=False).graph
    return dict(zip((value.name for value in graph.input), export.inputs(), strict=True))


def samples(export: Export) -> list[Feed]:
    """Inputs of the same kind as the timed ones, whose elements come in other orders."""
    random, inputs = np.random.default_rng(0), named_inputs(export)
    return [
        {name: random.permutation(x.ravel()).reshape(x.shape) for name, x in inputs.items()}
        for _ in range(SAMPLES)
    ]


class Reader:
    def __init__(self, feeds: Iterable[Feed]):
        self._feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self._feeds, None)


def dynamically(source: Path, result: Path, feeds: list[Feed]) -> None:
    from onnxruntime import quantization

    quantization.quantize_dynamic(source, result, weight_type=quantization.QuantType.QInt8)


def statically(
    form: str, source: Path, result: Path, feeds: list[Feed], operators: list[str] | None = None
) -> None:
    from onnxruntime import quantization

    quantization.quantize_static(
        source,
        result,
        Reader(feeds),
        quant_format=quantization.QuantFormat[form],
        op_types_to_quantize=operators,
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
    )


@dataclass(frozen=True)
class Recipe:
    model: str
    quantize: Callable[[Path, Path, list[Feed]], None]
    static: bool = True


RECIPES = {
    "bert_dynamic": Recipe("bert_base", dynamically, static=False),
    # Products only: the range of the attention mask would leave nothing of the scores.
    "bert_qdq": Recipe("bert_base", partial(statically, "QDQ", operators=["MatMul", "Gemm"])),
    "resnet_qdq": Recipe("resnet50", partial(statically, "QDQ")),
    "resnet_qop": Recipe("resnet50", partial(statically, "QOperator")),
}


@dataclass(frozen=True)
class QuantizedExport(Export):
    """What is expected is ONNX Runtime's result without saturation."""

    original: Export


def write(export: QuantizedExport) -> None:
    from onnxruntime.quantization import quant_pre_process

    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "prepared.onnx")
        quant_pre_process(export.original.onnx, source, auto_merge=True)
        RECIPES[export.name].quantize(source, export.onnx, samples(export.original))
    inputs = named_inputs(export.original)
    np.savez(export.folder / "inputs.npz", allow_pickle=False, **inputs)
    session = open_onnxruntime(export.onnx, 0, exact=True)
    np.save(export.folder / "expected.npy", session.run(None, inputs)[0])


def cached(name: str, cache: Path) -> QuantizedExport:
    """Quantizes the model unless the cache has it, and then removes its outdated files."""
    original = exports.cached(RECIPES[name].model, cache / "exports")
    recipe = exports.recipe() + metadata.version("onnxruntime") + Path(__file__).read_text()
    folder = cache / "quantized" / name / hashlib.sha256(recipe.encode()).hexdigest()[:12]
    if not folder.exists():
        print(f"quantizing {name}", flush=True)
        with exports.replacing(folder) as unfinished:
            write(QuantizedExport(name, unfinished, original))
    return QuantizedExport(name, folder, original)
