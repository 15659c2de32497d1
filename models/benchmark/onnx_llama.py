"""A Llama model as ONNX Runtime runs it best: in its fused operators, with 4-bit weights, and with
a cache that GroupQueryAttention updates in place."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from ..generate.generator import Logits
from .engines import open_onnxruntime

FUSED = "com.microsoft"
BLOCK_SIZE = 32


class Writer:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def store(self, tensor: Any) -> str:
        name = f"w{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.ascontiguousarray(tensor), name))
        return name

    def add(self, op: str, inputs: Sequence[str], more: Sequence[str] = (), **options: Any) -> str:
        """Gives the node's first output; `more` names the others."""
        name = f"n{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name, *more], name, **options))
        return name

    def linear(self, x: str, *layers: Any) -> str:
        weight = np.concatenate([layer.weight.detach().numpy() for layer in layers])
        return self.add("MatMul", [x, self.store(weight.T)])

    def norm(self, x: str, residual: str | None, norm: Any) -> tuple[str, str]:
        """Gives x plus the residual, with and without the normalisation."""
        gain, epsilon = self.store(norm.weight.detach().numpy()), norm.variance_epsilon
        if residual is None:
            return self.add("SimplifiedLayerNormalization", [x, gain], epsilon=epsilon), x
        total = f"{x}_total"
        op, inputs = "SkipSimplifiedLayerNormalization", [x, residual, gain]
        return self.add(op, inputs, ["", "", total], domain=FUSED, epsilon=epsilon), total


def supports(config: Any) -> bool:
    return bool(config.model_type == "llama" and not (config.attention_bias or config.mlp_bias))


def float_model(model: Any, capacity: int) -> onnx.ModelProto:
    import torch

    config, body, w = model.config, model.model, Writer()
    turns = body.rotary_emb(torch.zeros(1), torch.arange(capacity)[None])
    cos, sin = (w.store(table[0, :, : config.head_dim // 2].numpy()) for table in turns)
    x = w.add("Gather", [w.store(body.embed_tokens.weight.detach().numpy()), "tokens"])
    residual = None
    caches = []
    for number, layer in enumerate(body.layers):
        attention, mlp = layer.self_attn, layer.mlp
        past = [f"keys{number}", f"values{number}"]
        caches += past
        x, residual = w.norm(x, residual, layer.input_layernorm)
        x = w.linear(x, attention.q_proj, attention.k_proj, attention.v_proj)
        x = w.add(
            "GroupQueryAttention",
            [x, "", "", *past, "last", "length", cos, sin],
            [f"new_{name}" for name in past],
            domain=FUSED,
            num_heads=config.num_attention_heads,
            kv_num_heads=config.num_key_value_heads,
            do_rotary=1,
        )
        x = w.linear(x, attention.o_proj)
        x, residual = w.norm(x, residual, layer.post_attention_layernorm)
        gate = w.add("QuickGelu", [w.linear(x, mlp.gate_proj)], domain=FUSED, alpha=1.0)  # SiLU
        x = w.linear(w.add("Mul", [gate, w.linear(x, mlp.up_proj)]), mlp.down_proj)
    x, _ = w.norm(x, residual, body.norm)
    last_position = [w.store([bound]) for bound in (-1, capacity, 1)]
    logits = w.linear(w.add("Slice", [x, *last_position]), model.lm_head)

    declare, real = helper.make_tensor_value_info, TensorProto.FLOAT
    cache_shape = [1, config.num_key_value_heads, capacity, config.head_dim]
    inputs = [
        declare("tokens", TensorProto.INT64, [1, "count"]),
        declare("last", TensorProto.INT32, [1]),
        declare("length", TensorProto.INT32, []),
        *(declare(name, real, cache_shape) for name in caches),
    ]
    outputs = [
        declare(logits, real, [1, 1, config.vocab_size]),
        *(declare(f"new_{name}", real, cache_shape) for name in caches),
    ]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(FUSED, 1)]
    graph = helper.make_graph(w.nodes, "llama", inputs, outputs, w.weights)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def quantized(model: onnx.ModelProto) -> onnx.ModelProto:
    """Every product and the embedding, by ONNX Runtime's own rounding to nearest."""
    from onnxruntime.quantization import matmul_nbits_quantizer as nbits

    nbits.logger.setLevel(logging.WARNING)
    quantizer = nbits.MatMulNBitsQuantizer(
        model,
        block_size=BLOCK_SIZE,
        is_symmetric=True,
        accuracy_level=4,
        op_types_to_quantize=("MatMul", "Gather"),
    )
    quantizer.process()
    result: onnx.ModelProto = quantizer.model.model
    return result


def set_accuracy_level(model: onnx.ModelProto, level: int) -> None:
    """At level 4 the activations are rounded to int8, and at level 0 they stay float32."""
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.name == "accuracy_level":
                attribute.i = level


class Session:
    """Each cache is bound as both an input and an output, so that nothing is copied."""

    def __init__(self, path: Path, threads: int):
        self._session = open_onnxruntime(path, threads)
        self._binding = self._session.io_binding()
        logits, *caches = self._session.get_outputs()
        self._arrays = [np.zeros(output.shape, np.float32) for output in (logits, *caches)]
        for output, array in zip((logits, *caches), self._arrays, strict=True):
            value = onnxruntime.OrtValue.ortvalue_from_numpy(array)
            self._binding.bind_ortvalue_output(output.name, value)
            if output is not logits:
                self._binding.bind_ortvalue_input(output.name.removeprefix("new_"), value)

    def step(self, tokens: Sequence[int], start: int) -> Logits:
        """The result lasts until the next step."""
        length = start + len(tokens)
        inputs = {
            "tokens": np.array([tokens], np.int64),
            "last": np.array([length - 1], np.int32),
            "length": np.array(length, np.int32),
        }
        for name, array in inputs.items():
            self._binding.bind_cpu_input(name, array)
        self._session.run_with_iobinding(self._binding)
        return self._arrays[0].ravel()
