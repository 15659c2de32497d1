"""The programs of faults_of_*.py under torch.compile, many to a graph, against eager mode."""

import pytest
import torch
import torch.nn.functional as F

import faults_of_arithmetic
import faults_of_memory
import tensmith
from fault_checks import compiled, difference, observe
from fault_inputs import inputs_of

KINDS = faults_of_memory.KINDS + faults_of_arithmetic.KINDS
QUICK_SHARE = 9
pytestmark = pytest.mark.filterwarnings("ignore:.*degrees of freedom")
both_ways = pytest.mark.parametrize("is_dynamic", [False, True], ids=["static", "dynamic"])


def check(cases, is_dynamic, with_gradients=False):
    def run_all(inputs):
        return [case(*own) for case, own in zip(cases, inputs, strict=True)]

    def observe_all(function):
        inputs = [inputs_of(case) for case in cases]
        for x in (x for own in inputs for x in own if with_gradients and x.is_floating_point()):
            x.requires_grad_()
        return map(observe, function(inputs), inputs)

    found = map(difference, observe_all(compiled(run_all, is_dynamic)), observe_all(run_all))
    failures = [
        f"{case.__module__}.py:{case.__code__.co_firstlineno}: {text}"
        for case, text in zip(cases, found, strict=True)
        if text
    ]
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("kind", KINDS)
def test_a_slice_of_each_kind(kind):
    check(list(kind())[::QUICK_SHARE], is_dynamic=KINDS.index(kind) % 2 == 1)


@pytest.mark.slow
@both_ways
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind(kind, is_dynamic):
    check(list(kind()), is_dynamic)


def test_what_tracing_alone_gets_wrong():
    check(list(faults_of_memory.tracing()), is_dynamic=False)


@pytest.mark.parametrize("is_dynamic", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_gradients(is_dynamic):
    check(list(faults_of_memory.gradients()), is_dynamic, with_gradients=True)


def test_a_view_of_a_written_input_shares_its_memory():
    check([lambda x: x.add_(1)[2:].t()], is_dynamic=False)


def test_a_stride_that_is_fixed_is_guarded():
    def convolve(image, kernel, stride):
        return F.conv1d(image, kernel, stride=stride)

    function, image, kernel = compiled(convolve, True), torch.randn(2, 3, 19), torch.randn(4, 3, 5)
    for stride in (2, 3, 2):
        torch.testing.assert_close(function(image, kernel, stride), convolve(image, kernel, stride))


def test_running_statistics_of_16_bits():
    x = torch.randn(7, 11).bfloat16()
    layer, exact = torch.nn.BatchNorm1d(11).bfloat16(), torch.nn.BatchNorm1d(11).double()
    torch.testing.assert_close(compiled(layer, False)(x), exact(x.double()).bfloat16())
    torch.testing.assert_close(layer.state_dict(), exact.bfloat16().state_dict())


def test_a_singular_matrix_raises_as_in_eager_mode():
    with pytest.raises(torch.linalg.LinAlgError, match="singular"):
        compiled(lambda x: torch.linalg.inv(x * 2), False)(torch.ones(3, 3))


def test_the_gradient_of_ctc_loss():
    """PyTorch cannot trace the loss, so only a graph of its backward operator has this."""
    x, targets = torch.randn(9, 2, 5).log_softmax(2), torch.tensor([[1, 1, 3], [4, 2, 2]])
    lengths = ([9, 7], [3, 2])
    saved = torch.ops.aten._ctc_loss(x, targets, *lengths)

    class Backward(torch.nn.Module):
        def forward(self, seed, x, targets, *saved):
            return torch.ops.aten._ctc_loss_backward(seed, x, targets, *lengths, *saved, 0)

    inputs = (torch.randn(2), x, targets, *saved)
    model = tensmith.compile(torch.export.export(Backward(), inputs))
    torch.testing.assert_close(model(*inputs)[0], Backward()(*inputs))
