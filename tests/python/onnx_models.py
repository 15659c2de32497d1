"""Builds ONNX models from text, and compares them with ONNX Runtime."""

import ml_dtypes
import numpy as np
import onnx.parser
import onnxruntime
from onnx import numpy_helper

import tensmith


def build(inputs, body, opset=18, outputs=None, **initializers):
    """A model whose outputs are, unless named, the values that none of its nodes uses."""
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}]> g ({inputs}) => () {{ {body} }}'
    )
    graph = model.graph
    for name, value in initializers.items():
        graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    if outputs is None:
        used = {name for node in graph.node for name in node.input}
        outputs = [name for node in graph.node for name in node.output if name not in used]
    for name in outputs:
        graph.output.add(name=name)
    return model


def extended(inputs, body, opset=18, **initializers):
    """A model in which `ms.` names ONNX Runtime's domain."""
    model = build(inputs, body.replace("ms.", "com.microsoft."), opset, **initializers)
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)


def codes(dtype, *shape, low=None):
    info = ml_dtypes.iinfo(dtype)
    low = info.min if low is None else low
    return np.random.default_rng(shape).integers(low, info.max + 1, shape).astype(dtype)


def extreme(dtype, *shape, axis=0):
    """The first slice has the greatest code throughout, and the second the least."""
    result = codes(dtype, *shape)
    slices, info = np.moveaxis(result, axis, 0), np.iinfo(dtype)
    slices[:2] = np.reshape([info.max, info.min], [2] + [1] * (len(shape) - 1))[: len(slices)]
    return result


def scales(*shape):
    return np.abs(normal(*shape)) / 50 + 0.01


def reference_session(source):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def check(model, *calls):
    """Compiles the model once, and compares each call, a list of inputs, with ONNX Runtime."""
    compiled = tensmith.compile(model)
    session = reference_session(model.SerializeToString())
    names = [spec.name for spec in session.get_inputs()]
    for call in calls:
        arrays = [np.asarray(value) for value in call]
        expected = session.run(None, dict(zip(names, arrays, strict=True)))
        for output, got, want in zip(model.graph.output, compiled(*arrays), expected, strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape), output.name
            if want.dtype.kind == "f":
                np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, err_msg=output.name)
            else:
                np.testing.assert_array_equal(got, want, err_msg=output.name)
    return compiled
