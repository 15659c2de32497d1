"""The interfaces of ONNX Runtime and of onnx.backend."""

import subprocess
import sys
import unittest
from dataclasses import asdict

import numpy as np
import onnx
import onnx.backend.test
import pytest
from onnx import helper

import tensmith
import tensmith as ort
from onnx_models import build, normal, reference_session
from tensmith import onnx_backend


@pytest.fixture(scope="module")
def model():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 18], producer_name: "maker", doc_string: "about",
         metadata_props: ["labels": "cat, dog"]>
        g (float[batch,3] x, int64[?] ids, float[3] bias) => (float[batch,3] y, double[?,3] rows)
        <float[3] bias = {1, 2, 3}> {
            y = Add(x, bias)
            picked = Gather(y, ids)
            rows = Cast<to = 11>(picked)
        }""")
    model.graph.doc_string = "about the graph"
    return model


def test_a_session_behaves_like_that_of_onnx_runtime(model, tmp_path):
    onnx.save(model, tmp_path / "model.onnx")
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = ort.InferenceSession(tmp_path / "model.onnx", options, ort.get_available_providers())
    reference = reference_session(model.SerializeToString())
    (tmp_path / "model.onnx").unlink()

    for getter in ["get_inputs", "get_outputs", "get_overridable_initializers"]:
        got, want = (getattr(each, getter)() for each in [session, reference])
        assert [(x.name, x.type, x.shape) for x in got] == [(x.name, x.type, x.shape) for x in want]
    assert session.get_providers() == reference.get_providers()
    for field, value in asdict(session.get_modelmeta()).items():
        assert value == getattr(reference.get_modelmeta(), field)

    feed = {"ids": [1, 0, 1], "x": normal(2, 3)}
    for names, more in [(None, {}), ([], {"bias": normal(3)}), (["rows", "y"], {}), (["rows"], {})]:
        got, want = (each.run(names, feed | more) for each in [session, reference])
        assert isinstance(got, list)
        for x, y in zip(got, want, strict=True):
            np.testing.assert_array_equal(x, y, strict=True)
    with pytest.raises(tensmith.Error, match="no output is named 'picked'"):
        session.run(["picked"], feed)
    with pytest.raises(tensmith.Error, match="missing input 'ids'"):
        session.run(None, {"x": normal(2, 3)})


@pytest.mark.parametrize("threads", [1, 2])
def test_options_that_have_an_effect(threads):
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_free_dimension_override_by_name("n", 300)
    options.add_free_dimension_override_by_name("absent", 1)
    source = build("float[n,300] x", "y = MatMul(x, x)").SerializeToString()
    with pytest.warns(UserWarning, match="CUDAExecutionProvider is not available"):
        session = ort.InferenceSession(source, options, [("CUDAExecutionProvider", {})])
    assert [value.shape for value in session.get_inputs() + session.get_outputs()] == [
        [300] * 2
    ] * 2
    x = normal(300, 300)
    np.testing.assert_allclose(session.run(None, {"x": x})[0], x @ x, atol=1e-3)


def test_options_that_cannot_be_ignored(model):
    source = model.SerializeToString()
    for name, value in [("enable_profiling", True), ("optimized_model_filepath", "out.onnx")]:
        with pytest.raises(tensmith.Error, match=f"{name} is not supported"):
            ort.InferenceSession(source, ort.SessionOptions(**{name: value}))
    with pytest.raises(tensmith.Error, match="load_model_format' is not supported"):
        ort.SessionOptions().add_session_config_entry("session.load_model_format", "ORT")
    with pytest.raises(AttributeError):
        ort.SessionOptions().misspelt = 1


def test_inputs_without_a_rank_are_compiled_when_they_are_seen():
    session = ort.InferenceSession(
        build("float[] x, float[] y", "z = Sub(x, y)").SerializeToString()
    )
    assert session.get_inputs()[0].shape == []
    for first, second in [((2, 3), (1, 3)), ((5, 4), (1, 4)), ((3,), ())]:
        x, y = normal(*first), np.asarray(normal(*second))
        np.testing.assert_array_equal(session.run(None, {"x": x, "y": y})[0], x - y)


def test_the_package_imports_onnx_only_for_its_backend():
    script = """if True:
        import sys, tensmith
        assert "onnx" not in sys.modules
        assert tensmith.onnx_backend.supports_device("CPU")"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_backend(model):
    x, ids, bias = normal(2, 3), np.int64([1]), normal(3)
    prepared = onnx_backend.prepare(model)
    np.testing.assert_array_equal(prepared.run([x, ids])["y"], x + np.float32([1, 2, 3]))
    np.testing.assert_array_equal(prepared.run([x, ids, bias])[0], x + bias)
    np.testing.assert_array_equal(prepared.run({"ids": ids, "x": x, "bias": bias}).y, x + bias)
    np.testing.assert_array_equal(
        onnx_backend.run_model(build("float[3] x", "y = Neg(x)"), bias), [-bias]
    )

    clip = helper.make_node("Clip", ["x", "", "high"], ["y"])
    np.testing.assert_array_equal(onnx_backend.run_node(clip, [x, np.float32(0)]), [x.clip(max=0)])
    old_clip = helper.make_node("Clip", ["x"], ["y"], min=0.0)
    np.testing.assert_array_equal(
        onnx_backend.run_node(old_clip, [x], opset_version=6), [x.clip(0)]
    )

    assert onnx_backend.is_compatible(model)
    assert not onnx_backend.is_compatible(model, "CUDA")
    assert not onnx_backend.is_compatible(build("float[2] x", "y = Twiddle(x)"))
    assert not onnx_backend.is_compatible(build("string[2] x", "y = Identity(x)"))
    with pytest.raises(tensmith.Error, match="must be 'CPU'"):
        onnx_backend.prepare(model, "CUDA:0")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_backend_under_the_runner_of_onnx():
    runner = onnx.backend.test.BackendTest(onnx_backend, __name__)
    runner.include("^test_(add_bcast|reshape_zero_dim|Linear|operator_params|string_concat)_c")
    result = runner.test_suite.run(unittest.TestResult())
    assert result.errors + result.failures == []
    skipped = {test.id().rpartition(".")[2] for test, _ in result.skipped}
    ran = {name for case in runner.test_cases.values() for name in vars(case)} - skipped
    assert {name for name in ran if name.startswith("test_")} == {
        f"test_{name}_cpu"
        for name in ["add_bcast", "reshape_zero_dim", "Linear", "operator_params"]
    }
