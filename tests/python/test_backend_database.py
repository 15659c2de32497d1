"""PyTorch's operator and module databases under torch.compile, forward and backward."""

import copy
import itertools
import random
import re

import pytest
import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from fault_checks import compiled, difference, observe
from test_operator_database import NOT_UNIQUE, REFUSED

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

# These need a GPU, or docs/pytorch.md lists them among the limits or the differences.
LEFT_OUT = re.compile(r"jiterator|_scaled_mm|linear_cross_entropy|topk|kthvalue|median|mode")
RANDOM_MODULES = re.compile(r"RReLU|Dropout|Fractional|Lazy")
PARTS = 4


def copy_of(tensor):
    """A clone would lose what lies before the tensor, which `as_strided` can see."""
    data = tensor.detach()
    duplicate = copy.deepcopy(data) if data.storage_offset() else data.clone()
    return duplicate.requires_grad_(tensor.requires_grad)


def compare(target, arguments, is_dynamic):
    """Gives a difference or None, and raises Unsupported where Dynamo cannot trace."""
    leaves, structure = tree_flatten(arguments)

    def observe_with(wrap):
        own = copy.deepcopy(target) if isinstance(target, torch.nn.Module) else target

        def function(*tensors):
            given = iter(tensors)
            filled = [next(given) if torch.is_tensor(leaf) else leaf for leaf in leaves]
            positional, keywords = tree_unflatten(filled, structure)
            return own(*positional, **keywords)

        tensors = [copy_of(x) for x in filter(torch.is_tensor, leaves)]
        state = list(own.state_dict(keep_vars=True).values()) if own is not target else []
        return observe(wrap(function)(*tensors), tensors + state)

    got, want = observe_with(lambda f: compiled(f, is_dynamic)), observe_with(lambda f: f)
    return difference(got, want, rtol=1e-3, atol=1e-4)


def check_all(samples):
    """Every other one has dynamic sizes."""
    checked, failures = 0, []
    for position, (name, target, arguments) in enumerate(samples):
        try:
            if text := compare(target, arguments, is_dynamic=position % 2 == 1):
                failures.append(f"{name}: {text}")
            checked += 1
        except (torch._dynamo.exc.Unsupported, torch._dynamo.exc.UserError):
            continue
        except Exception as error:
            failures.append(f"{name}: {error}")
    assert not failures, "\n".join(failures)
    assert checked > len(samples) * 0.8


@pytest.mark.parametrize("part", range(PARTS))
def test_the_operators(part):
    from torch.testing._internal.common_methods_invocations import op_db

    samples = []
    for op in op_db[part::PARTS]:
        is_left_out = any(names.search(op.name) for names in (NOT_UNIQUE, REFUSED, LEFT_OUT))
        if is_left_out or torch.float32 not in op.supported_dtypes("cpu"):
            continue
        has_gradient = op.supports_autograd and torch.float32 in op.supported_backward_dtypes("cpu")
        every = op.sample_inputs("cpu", torch.float32, requires_grad=has_gradient)
        sample = random.Random(op.full_name).choice(list(itertools.islice(every, 100)))
        if not sample.kwargs.get("dropout_p"):
            samples.append((op.full_name, op.op, ((sample.input, *sample.args), sample.kwargs)))
    check_all(samples)


def test_the_modules():
    from torch.testing._internal.common_modules import module_db

    samples = []
    for info in (info for info in module_db if not RANDOM_MODULES.search(info.name)):
        # Transformers have dropout.
        training = "Transformer" not in info.name
        every = info.module_inputs_func(info, "cpu", torch.float32, True, training)
        sample = random.Random(info.name).choice([x for x in every if x.forward_input])
        made, given = sample.constructor_input, sample.forward_input
        module = info.module_cls(*made.args, **made.kwargs).train(training)
        samples.append((info.name, module, (given.args, given.kwargs)))
    check_all(samples)
