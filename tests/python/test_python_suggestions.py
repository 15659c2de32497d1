"""The Python package's suggestions for mistyped names."""

import inspect
import pickle
import re

import numpy as np
import onnx
import pytest

import tensmith
from onnx_models import build, normal

X = normal(2, 3)


@pytest.fixture(scope="module")
def source():
    inputs = "float[batch_size, 3] pixel_values, float[2, 3] past"
    body = "present = Add(pixel_values, past) logits = Mul(present, weight)"
    return build(inputs, body, outputs=["logits", "present"], weight=normal(3))


@pytest.fixture(scope="module")
def model(source):
    entries = {"prefill": source, "decode": source}
    return tensmith.compile(entries, dim={"batch_size": 2}, state={"past": "present"})


def suggests(meant, kind=tensmith.Error):
    return pytest.raises(kind, match=re.escape(f"' (did you mean '{meant}'?)"))


def test_names_of_a_model(model):
    with suggests("pixel_values") as caught:
        model(pixel_value=X)
    assert str(caught.value).startswith("no input is named 'pixel_value' (did you mean")
    with suggests("decode", KeyError):
        model.entries["deocde"]
    with suggests("past"):
        model.write_state({"psat": X})
    with suggests("weight"):
        model.with_parameters({"weights": normal(3)})


def test_entries_are_still_a_plain_mapping(model):
    assert model.entries.get("deocde") is None and "deocde" not in model.entries
    assert list(pickle.loads(pickle.dumps(model)).entries) == ["prefill", "decode"]


@pytest.mark.parametrize("name", ["labels", "\udc80", "", 3])
def test_nothing_is_suggested_for_what_is_not_close(model, name):
    with pytest.raises(KeyError, match="; the model has prefill, decode") as caught:
        model.entries[name]
    assert "did you mean" not in str(caught.value)


def test_an_optional_input():
    source = build("float[3] x, float[3] scale", "y = Mul(x, scale)", scale=normal(3))
    with suggests("scale"):
        tensmith.compile(source)(normal(3), scael=normal(3))


def test_a_target_of_a_library(model, tmp_path):
    model.save(tmp_path / "model.so")
    (target,) = model.targets
    with suggests(target):
        tensmith.load(tmp_path / "model.so", target=target + "x")


@pytest.mark.parametrize("is_ranked", [True, False])
def test_names_of_a_session(source, is_ranked):
    source = onnx.load_from_string(source.SerializeToString())
    if not is_ranked:
        source.graph.input[0].type.tensor_type.ClearField("shape")
    session = tensmith.InferenceSession(source.SerializeToString())
    with suggests("logits"):
        session.run(["logit"], {"pixel_values": X, "past": X})
    with suggests("pixel_values"):
        session.run(None, {"pixels_values": X, "past": X})


@pytest.mark.parametrize(
    ("function", "given", "meant"),
    [
        (tensmith.compile, "taget", "target"),
        (tensmith.compile, "dims", "dim"),
        (tensmith.load, "check_weight", "check_weights"),
        (tensmith.jit, "dynamc", "dynamic"),
        (tensmith.grad, "argnum", "argnums"),
        (tensmith.value_and_grad, "hasaux", "has_aux"),
        (tensmith.vjp, "aux", "has_aux"),
        (tensmith.jvp, "tangent", "tangents"),
        (tensmith.vmap, "in_dim", "in_dims"),
        (tensmith.Model.with_weights, "renames", "rename"),
        (tensmith.Model.load_weights, "allow_mising", "allow_missing"),
    ],
)
def test_options(function, given, meant):
    with suggests(meant, TypeError) as caught:
        function(np.sin, **{given: 1})
    assert f"{function.__qualname__}() got an unexpected keyword argument" in str(caught.value)
    assert meant in inspect.signature(function).parameters
    assert pickle.loads(pickle.dumps(function)) is function


def test_values_of_options(source):
    with suggests("batch_size"):
        tensmith.compile(source, dim={"batch": 2})
    with suggests("different"):
        tensmith.vmap(np.sin, randomness="diferent")
