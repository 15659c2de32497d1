"""Recurrent layers against eager PyTorch and ONNX Runtime."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.export._patches import register_lstm_while_loop_decomposition

import tensmith
from onnx_models import build, check, normal, reference_session
from torch_models import assert_matches, compile_program, randn

pytestmark = [
    pytest.mark.usefixtures("seeded"),
    pytest.mark.filterwarnings(
        "ignore:LSTM with projections is not supported",
        "ignore:The tensor attributes .*_flat_weights",
    ),
]
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
HIDDEN, FEATURES = 11, 5


class Layers(nn.Module):
    """Several layers that take the same input, and start from zeros."""

    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, x):
        return [layer(x) for layer in self.layers]


def test_layers_match_eager():
    module = Layers(
        nn.LSTM(5, 19, 2, dropout=0.5, bidirectional=True),
        nn.LSTM(5, 16, 2, bias=False, batch_first=True, proj_size=3),
        nn.GRU(5, 19, 2, batch_first=True, bidirectional=True),
        nn.GRU(5, 1, bias=False),
        nn.RNN(5, 19),
        nn.RNN(5, 8, nonlinearity="relu", bidirectional=True),
    )
    x = randn(4, 3, 5)
    assert_matches(compile_program(module, x), module, x)


def test_a_sequence_without_a_batch_axis():
    module, x = Layers(nn.LSTM(5, 32), nn.GRU(5, 32)), randn(3, 5)
    assert_matches(compile_program(module, x), module, x)


def test_initial_state_and_dynamic_batch():
    module = nn.LSTM(5, 12, bidirectional=True, proj_size=7)

    def inputs(batch):
        return randn(3, batch, 5), (randn(2, batch, 7), randn(2, batch, 12))

    axes = {1: Dim("batch")}
    model = compile_program(module, *inputs(4), dynamic=(axes, (axes, axes)))
    for batch in (1, 9):
        x, state = inputs(batch)
        assert_matches(model, lambda x, *state: module(x, state), x, *state)


def test_dynamic_length(monkeypatch):
    # PyTorch remembers the decomposition that an earlier export chose.
    monkeypatch.setattr(torch.ops.aten.lstm.input, "_dispatch_cache", {})
    module = nn.LSTM(5, 12, bidirectional=True)
    with register_lstm_while_loop_decomposition():
        model = compile_program(module, randn(4, 2, 5), dynamic=({0: Dim("length")},))
    for length in (1, 37):
        assert_matches(model, module, randn(length, 2, 5))


def test_cells_match_eager():
    class TwoSteps(Layers):
        def forward(self, x):
            return [cell(-x, cell(x)) for cell in self.layers]

    module = TwoSteps(
        nn.LSTMCell(5, 19),
        nn.GRUCell(5, 19),
        nn.GRUCell(5, 3, bias=False),
        nn.RNNCell(5, 19),
        nn.RNNCell(5, 19, nonlinearity="relu"),
    )
    x = randn(3, 5)
    assert_matches(compile_program(module, x), module, x)


@pytest.mark.parametrize(("dtype", "limit"), [(torch.float64, 1e-12), (torch.bfloat16, 2e-2)])
def test_other_float_types(dtype, limit):
    module, x = nn.LSTM(5, 9).to(dtype), randn(3, 2, 5).to(dtype)
    got = compile_program(module, x)(x)[0]
    assert got.dtype == dtype
    assert (got - module.double()(x.double())[0]).abs().max() < limit


def weights(op, directions, suffix=""):
    rows = GATES[op] * HIDDEN
    return {
        "W" + suffix: normal(directions, rows, FEATURES) / 2,
        "R" + suffix: normal(directions, rows, HIDDEN) / 4,
        "B" + suffix: normal(directions, 2 * rows) / 2,
    }


def node(op, name, attributes, inputs):
    outputs = f"{name}, {name}_h" + (f", {name}_c" if op == "LSTM" else "")
    return f"{outputs} = {op} <hidden_size = {HIDDEN}, {attributes}> ({inputs})\n"


@pytest.mark.parametrize(
    ("op", "variants"),
    [
        (
            "LSTM",
            [
                'direction = "reverse", input_forget = 1',
                'clip = 0.5, activations = ["HardSigmoid", "Softsign", "Elu"]',
            ],
        ),
        (
            "GRU",
            [
                'direction = "reverse", linear_before_reset = 1',
                'activations = ["HardSigmoid", "ScaledTanh"], clip = 1.5,'
                " activation_alpha = [0.3, 0.8], activation_beta = [0.4, 1.2]",
            ],
        ),
        (
            "RNN",
            [
                'direction = "reverse", activations = ["Relu"]',
                'activations = ["LeakyRelu"], activation_alpha = [0.2], clip = 1.0',
                'activations = ["Affine"], activation_alpha = [0.5], activation_beta = [0.1]',
                'activations = ["ThresholdedRelu"], activation_alpha = [0.1]',
                'activations = ["Softplus"]',
            ],
        ),
    ],
)
def test_onnx_attributes(op, variants):
    body = "".join(node(op, f"y{i}", text, "x, W, R, B") for i, text in enumerate(variants))
    body += node(op, "plain", 'direction = "forward"', "x, W, R")
    check(build(f"float[4, 3, {FEATURES}] x", body, **weights(op, 1)), [normal(4, 3, FEATURES)])


@pytest.mark.parametrize("op", GATES)
def test_onnx_both_directions_with_states_lengths_and_dynamic_sizes(op):
    extra = {"P": normal(2, 3 * HIDDEN)} if op == "LSTM" else {}
    names = "x, W, R, B, lengths, h" + (", c, P" if op == "LSTM" else "")
    model = build(
        f"float[t, n, {FEATURES}] x, int32[n] lengths, float[2, n, {HIDDEN}] h",
        "c = Cos (h)\n" + node(op, "y", 'direction = "bidirectional"', names),
        **weights(op, 2),
        **extra,
    )

    def call(length, *lengths):
        batch = len(lengths)
        return normal(length, batch, FEATURES), np.int32(lengths), normal(2, batch, HIDDEN)

    compiled = check(model, call(1, 1), call(7, 7, 3, 1, 0, 6), call(40, 38, 39))
    for wrong in (-1, 4):
        with pytest.raises(tensmith.Error, match="sequence_lens must lie between"):
            compiled(*call(3, 2, wrong))


def test_onnx_batch_first_layout_with_weights_as_inputs():
    """ONNX Runtime has only the other layout."""
    inputs = f"float[2, {4 * HIDDEN}, {FEATURES}] W, float[2, {4 * HIDDEN}, {HIDDEN}] R"

    def model(layout, x, h):
        attributes = f'direction = "bidirectional", layout = {layout}'
        body = node("LSTM", "y", attributes, "x, W, R, , , h, h")
        return build(f"float{list(x.shape)} x, float{list(h.shape)} h, {inputs}", body)

    w, r, _ = weights("LSTM", 2).values()
    x, h = normal(4, 3, FEATURES), normal(2, 3, HIDDEN)
    session = reference_session(model(0, x, h).SerializeToString())
    y, *state = session.run(None, {"x": x, "h": h, "W": w, "R": r})
    x, h = x.swapaxes(0, 1).copy(), h.swapaxes(0, 1).copy()
    wanted = [y.transpose(2, 0, 1, 3), *(part.swapaxes(0, 1) for part in state)]
    for got, want in zip(tensmith.compile(model(1, x, h))(x, h, w, r), wanted, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("op", "attributes", "message"),
    [
        ("GRU", 'direction = "sideways"', "direction='sideways' is not supported"),
        ("GRU", 'direction = "bidirectional"', r"expected an input weight of shape \[2, "),
        ("GRU", 'activations = ["Tanh"]', "must hold 2 names, not 1"),
        ("GRU", 'activations = ["Tanh", "Gelu"]', "the activation 'Gelu' is not supported"),
        ("GRU", 'activations = ["Tanh", "ScaledTanh"]', "activation_alpha has too few values"),
        ("GRU", "clip = -1.0", "clip must be positive"),
        ("LSTM", "layout = 0", "expected an input weight of shape"),
    ],
)
def test_onnx_refusals(op, attributes, message):
    body = node(op, "y", attributes, "x, W, R, B")
    with pytest.raises(tensmith.Error, match=message):
        tensmith.compile(build(f"float[4, 3, {FEATURES}] x", body, **weights("GRU", 1)))
