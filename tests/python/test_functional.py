"""torch.nn.functional and the operators beneath it, against eager PyTorch."""

import math
from operator import getitem

import pytest
import torch
import torch.nn.functional as F
from torch.nn.utils import rnn
from torch.utils._pytree import tree_leaves, tree_map_only

import tensmith
from families import SPECIAL, Families, integers
from torch_models import assert_close, assert_matches, compile_program, export, randn

aten = torch.ops.aten
family = Families()
KERNEL = randn(6, 2, 3, 2)


@family(SPECIAL.clone(), gradients=True, name="_special")
@family(randn(3, 9), also=(randn(2, 20),), gradients=True)
def shrinking(x):
    yield F.hardshrink(x), F.hardshrink(x, -1), F.softshrink(x), F.softshrink(x, 0)


@family(randn(4, 3, 5), randn(3, 1), randn(5), gradients=True)
def normalization(x, g, w):
    yield aten._prelu_kernel(x, g), aten.log_sigmoid_forward(x)
    yield aten._fused_rms_norm(x, [5], w, None)[0], torch.norm_except_dim(x, 3, 1)
    yield aten._weight_norm_interface(x, w[None, None], 2)[0], torch._weight_norm(w, w * w, 0)
    yield aten.native_batch_norm(x, g[:, 0], None, None, None, True, 0.1, 1e-3)


def test_every_batch_norm_writes_the_statistics_that_eager_does():
    def program(x, weight, *stored):
        forms = [
            lambda *a: aten.native_batch_norm(*a, True, 0.3, 1e-3),
            lambda *a: aten.native_batch_norm(*a, False, 0.3, 1e-3),
            lambda *a: aten._native_batch_norm_legit(*a, True, 0.3, 1e-3),
            lambda *a: aten._native_batch_norm_legit_functional(*a, True, 0.3, 1e-3),
            lambda *a: aten._batch_norm_with_update(*a, 0.3, 1e-3),
            lambda *a: aten._batch_norm_with_update_functional(*a, 0.3, 1e-3),
            lambda *a: aten._batch_norm_no_update(*a, 0.3, 1e-3),
        ]
        return [form(x, weight, weight, *stored[2 * i : 2 * i + 2]) for i, form in enumerate(forms)]

    inputs = (randn(4, 3, 5), randn(3), *(randn(3, seed=i).abs() for i in range(14)))
    assert_matches(compile_program(program, *inputs), program, *inputs)


def loss_inputs(rows, columns):
    return (
        *(randn(rows, columns, seed=seed) for seed in range(3)),
        integers(0, columns, rows),
        integers(-1, columns, rows, columns),
    )


@family(*loss_inputs(5, 7), also=loss_inputs(3, 12), gradients=True, name="_dynamic", slow=True)
@family(*loss_inputs(5, 7), gradients=True)
def losses(x, y, z, classes, lists):
    signs = z.detach().sign()
    yield F.kl_div(x, y.exp(), reduction="batchmean"), F.kl_div(x, y, log_target=True)
    yield F.poisson_nll_loss(x, y.exp(), full=True), F.poisson_nll_loss(x.abs(), y, False, eps=0.1)
    yield F.soft_margin_loss(x, signs), F.margin_ranking_loss(x, y, signs, 0.5, reduction="none")
    yield F.hinge_embedding_loss(x, signs, 0.5), F.cosine_embedding_loss(x, y, signs[:, 0], -0.2)
    yield F.triplet_margin_loss(x, y, z), F.triplet_margin_loss(x, y, z, 2, 3, swap=True)
    yield F.multi_margin_loss(x, classes), F.multi_margin_loss(x[0], classes[0], reduction="none")
    yield F.multi_margin_loss(x, classes, 2, 0.5, y[0].detach(), reduction="none")
    yield aten.multilabel_margin_loss_forward(x, lists, 0), F.multilabel_margin_loss(x[1], lists[1])
    yield [aten.nll_loss_forward(x, classes, y[0].detach().abs(), mode, 2) for mode in range(3)]
    yield aten.nll_loss2d_forward(x[..., None, None], classes[:, None, None], None, 1, -100)


@family(randn(6, 3), randn(4, 3), integers(0, 4, 6), gradients=True)
def chunked_cross_entropy(x, weight, classes):
    options = torch.nn.LinearCrossEntropyOptions(batch_chunk_size=2)
    for reduction in ("none", "mean"):
        yield F.linear_cross_entropy(
            x, weight, classes, reduction=reduction, ignore_index=1, options=options
        )


@family(
    randn(2, 4, 7, 9),
    KERNEL,
    also=(randn(3, 4, 10, 6), KERNEL),
    gradients=True,
    name="_dynamic",
    slow=True,
)
@family(randn(2, 4, 7, 9), KERNEL, gradients=True)
def convolution_and_padding(x, w):
    yield aten._convolution(x, w, None, [2, 1], [1, 0], [1, 2], False, [0, 0], 2, *[False] * 4)
    yield aten._convolution_mode(x, w, None, [1, 1], "same", [1, 1], 2)
    yield torch.conv_tbc(w[..., 0].contiguous(), w.reshape(4, 3, 6), w[:, 0, 0, 0], 1)
    yield (
        aten._pad_circular(x, [1, 2, -1, 2]),
        [aten._pad_enum(x, [2, 1, 0, 1], m) for m in range(4)],
    )
    yield rnn.pad_sequence([x[0, 0, :2], x[0, 1, :5]], True, 1.5, "left")
    for kernel, dilation, padding, stride in [(3, 1, 1, 1), ((2, 3), (2, 1), (0, 2), (3, 2))]:
        columns = F.unfold(x, kernel, dilation, padding, stride).sin()
        yield F.fold(columns, x.shape[2:], kernel, dilation, padding, stride)


@family(randn(2, 3, 9, 8, 7), torch.linspace(0, 0.99, 18).view(2, 3, 3), gradients=True)
def pooling(x, samples):
    samples = samples.detach()
    yield aten.fractional_max_pool3d(x, [2, 3, 2], [4, 3, 5], samples)
    yield aten.fractional_max_pool2d(x[:, :, 0], [3, 2], [5, 1], samples[..., :2].contiguous())
    yield F.max_unpool2d(*F.max_pool2d(x[0], 3, 1, return_indices=True), 3, 1)
    yield F.max_unpool3d(*F.max_pool3d(x, 2, return_indices=True), 2, output_size=x.shape)
    yield F.lp_pool2d(x[0], 2, 3, 2)


def assert_near(got, want, label):
    """For bfloat16, which eager mode rounds after each addition."""
    torch.testing.assert_close(got, want, rtol=2e-2, atol=2e-2, msg=label)


def bag_inputs(rows, count, *offsets):
    return randn(rows, 5), integers(0, rows, count), torch.tensor(offsets), randn(count)


@family(
    *(x.bfloat16() if x.is_floating_point() else x for x in bag_inputs(6, 9, 0, 0, 4, 9)),
    name="_bf16",
    compare=assert_near,
)
@family(*bag_inputs(6, 11, 0, 0, 4, 11), also=bag_inputs(6, 7, 0, 2, 2, 3, 7), gradients=True)
def embedding_bags(table, indices, offsets, weights):
    yield F.embedding_bag(indices, table, offsets, mode="sum", per_sample_weights=weights)
    yield F.embedding_bag(indices, table, offsets, scale_grad_by_freq=True)
    yield F.embedding_bag(indices, table, offsets, mode="max", padding_idx=-1)
    yield F.embedding_bag(indices, table, offsets, include_last_offset=True, padding_idx=2)
    yield F.embedding_bag(indices[:6].view(2, 3), table, mode="sum")
    yield aten._embedding_bag(table, indices, offsets, False, 2)


def test_embeddings_bound_the_norms_of_the_rows_that_they_read():
    def program(table, indices):
        return F.embedding(indices, table, max_norm=1.5, norm_type=1)

    inputs = randn(9, 4), torch.tensor([[1, 7], [1, 2]])
    assert_matches(compile_program(program, *inputs), program, *inputs)


@family(randn(3, 4, 20) * 3, torch.tensor([0.1, 0.25, 0.5, 1]), gradients=True)
def fake_quantization(x, scales):
    scales = scales.detach()
    zeros = torch.arange(4, dtype=torch.int32)
    yield torch.fake_quantize_per_tensor_affine(x, 0.25, 3, 0, 15)
    yield aten.fake_quantize_per_tensor_affine_cachemask((x * 4).round() / 8, 0.25, 1, -8, 7)
    yield torch.fake_quantize_per_tensor_affine(x, scales[1:2], zeros[2:3], -8, 7)
    yield aten.fake_quantize_per_channel_affine_cachemask(x, scales, zeros, 1, -8, 7)
    yield torch.fake_quantize_per_channel_affine(x, scales, zeros * 0.3, 1, -8, 7)


@family(
    randn(2, 4, 5, 8), randn(2, 4, 7, 8), randn(2, 4, 7, 8, seed=1), randn(5, 7), gradients=True
)
def attention(q, k, v, mask):
    hidden = mask.detach().masked_fill(torch.arange(5)[:, None] == 2, -math.inf)
    yield aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, 0.0, True, scale=0.2)
    yield aten._scaled_dot_product_flash_attention_for_cpu(q, k[:, :2], v[:, :2], attn_mask=hidden)
    yield aten._scaled_dot_product_attention_math(q, k, v, mask)


@family(randn(2, 5, 8), randn(24, 8) / 3, randn(24), integers(0, 3, 2, 5) == 1)
def transformer(x, w, b, hidden):
    layer = (8, 2, w, b, w[:8], b[:8])
    yield aten._native_multi_head_attention(x, x, x, *layer, hidden, True, False, 1)
    yield aten._native_multi_head_attention(x, x.sin(), x.cos(), *layer)
    rest = (1e-5, b[:8], b[8:16], b[16:], b[:8], w, b, w.T, b[:8])
    yield aten._transformer_encoder_layer_fwd(x, *layer, True, True, *rest)
    yield aten._transformer_encoder_layer_fwd(x, *layer, False, False, *rest, hidden, 1)


@pytest.mark.parametrize("case", family, ids=str)
def test_family_matches_eager(case):
    case.check()


def test_cuda_attention_operators_compute_attention():
    def program(q, k, v):
        flash = aten._scaled_dot_product_flash_attention(q, k, v, 0.0, True)
        efficient = aten._scaled_dot_product_efficient_attention(q, k, v, None, True, 0.0, True)
        return *flash[:2], efficient[0], efficient[1][..., :6]

    inputs = [randn(2, 3, 6, 8, seed=seed) for seed in range(3)]
    want = aten._scaled_dot_product_flash_attention_for_cpu(*inputs, 0.0, True)
    for got, wanted in zip(compile_program(program, *inputs)(*inputs), want * 2, strict=True):
        assert_close(got, wanted, "attention")


def compile_call(operator, *arguments, vjp=()):
    """Compiles one call of an operator that PyTorch cannot trace, since it reads its tensors."""
    tensors = [x for x in tree_leaves(arguments) if torch.is_tensor(x)]
    results = tree_leaves(operator(*arguments))
    count = len(tensors)
    program = export(lambda *_: [x.new_zeros(x.shape) for x in results], *tensors)
    graph = program.graph
    inputs = iter([node for node in graph.nodes if node.op == "placeholder"][-count:])
    with graph.inserting_before(graph.output_node().args[0][0]):
        call = graph.call_function(
            operator, tree_map_only(torch.Tensor, lambda _: next(inputs), arguments)
        )
    outputs = graph.output_node().args[0]
    call.meta = {**outputs[0].meta, "val": tuple(node.meta["val"] for node in outputs)}
    for index, node in enumerate(outputs):
        node.target, node.args, node.kwargs = getitem, (call, index), {}
    if len(results) == 1:
        outputs[0].target, outputs[0].args = operator, call.args
        graph.erase_node(call)
    return tensmith.compile(program, vjp=[f"inputs_{i}" for i in vjp]), tensors


def check_call(operator, *arguments):
    """Compares the results, and the gradient of the first with respect to the first argument."""
    model, tensors = compile_call(operator, *arguments, vjp=[0])
    x = arguments[0].clone().requires_grad_()
    want = tree_leaves(operator(x, *arguments[1:]))
    cotangents = [randn(*y.shape) for y in want if y.is_floating_point()]
    want += torch.autograd.grad(want[: len(cotangents)], x, cotangents)
    for index, (a, b) in enumerate(zip(model(*tensors, *cotangents), want, strict=True)):
        assert_close(a, b.detach(), f"output {index}")


LOG_PROBABILITIES = randn(9, 4, 5).log_softmax(-1)
LABELS = torch.tensor([[1, 1, 2, 4], [3, 2, 3, 1], [2, 2, 2, 2], [4, 1, 1, 1]])


@pytest.mark.parametrize(
    ("labels", "reduction", "zero_infinity"),
    [(LABELS, 0, False), (LABELS.flatten()[:10], 1, True)],
)
def test_ctc_loss(labels, reduction, zero_infinity):
    """The third sequence is too short for its labels, and the last has none."""
    lengths = [9, 6, 3, 5], [4, 3, 3, 0]
    overload = aten.ctc_loss.IntList
    if zero_infinity:
        overload, lengths = aten.ctc_loss.Tensor, [torch.tensor(n) for n in lengths]
    check_call(overload, LOG_PROBABILITIES, labels, *lengths, 0, reduction, zero_infinity)


def test_packed_sequences():
    x, lengths = randn(3, 6, 4), torch.tensor([5, 2, 2])
    check_call(aten._pack_padded_sequence.default, x, lengths, True)
    data, sizes = aten._pack_padded_sequence(x, lengths, True)
    check_call(aten._pad_packed_sequence.default, data, sizes, True, 1.5, 7)
    weights = [w.detach() for w in torch.nn.LSTM(4, 3, bidirectional=True).parameters()]
    state = [randn(2, 3, 3), randn(2, 3, 3, seed=1)]
    check_call(aten.lstm.data, data, sizes, state, weights, True, 1, 0.0, False, True)


@pytest.mark.parametrize(
    ("program", "good", "bad", "message"),
    [
        (lambda x, t: F.embedding_bag(LABELS[0], x, t), [0, 2], [1, 2], "must start at 0"),
        (lambda x, t: F.embedding_bag(LABELS[0], x, t), [0, 2], [0, 5], "at most 4"),
        (lambda x, t: F.multilabel_margin_loss(x[0], t), [0, -1], [0, -2], "out of range"),
        (lambda x, t: F.embedding_bag(t[None], x), [0, 4], [0, 5], "out of range"),
        (lambda x, t: F.binary_cross_entropy(t, x[0].sigmoid()), [0, 0.5], [0, 1.5], "0 and 1"),
        (lambda x, t: F.max_unpool1d(x[:1], t[None], 2), [0, 3], [0, 4], "out of range"),
    ],
)
def test_bad_data_fails_the_call(program, good, bad, message):
    x = randn(5, 2)
    model = compile_program(program, x, torch.tensor(good))
    with pytest.raises(tensmith.Error, match=message):
        model(x, torch.tensor(bad))


def test_a_mapped_check_covers_every_example():
    program = torch.vmap(F.binary_cross_entropy)
    p, y = randn(3, 4).sigmoid(), randn(3, 4, seed=1).sigmoid()
    model = compile_program(program, p, y)
    assert_matches(model, program, p, y)
    p[2, 1] = 1.5
    with pytest.raises(tensmith.Error, match="between 0 and 1"):
        model(p, y)


def test_ctc_loss_checks_its_lengths():
    lengths = torch.tensor([9, 6, 3, 5]), torch.tensor([4, 3, 3, 0])
    model, _ = compile_call(aten.ctc_loss.Tensor, LOG_PROBABILITIES, LABELS, *lengths)
    with pytest.raises(tensmith.Error, match="input lengths do not fit"):
        model(LOG_PROBABILITIES, LABELS, lengths[0] + 1, lengths[1])
    with pytest.raises(tensmith.Error, match="target lengths do not fit"):
        model(LOG_PROBABILITIES, LABELS, lengths[0], lengths[1] + 1)
