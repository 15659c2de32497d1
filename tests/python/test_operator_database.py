"""PyTorch's operator database through saved programs, and the list of supported operators."""

import json
import random
import re
import warnings

import pytest
import torch
from torch.export import Dim
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import tensmith
from torch_models import clones, export

# Other files test these: by distribution, by reconstruction, or by the values alone.
NOT_UNIQUE = re.compile(
    r"empty|rand|bernoulli|multinomial|normal$|^normal|uniform|cauchy|exponential|geometric|dropout|"
    r"rrelu|fractional|multi_head|lowrank|svd$|eig$|eigh$|eigvals$|qr$|geqrf|ldl_factor|^resize_"
)
TIES = re.compile(r"topk|kthvalue|median|mode")
REFUSED = re.compile(r"sparse|chalf")
FORMS = [
    (torch.float32, False),
    (torch.float32, True),
    (torch.int64, False),
    (torch.float64, False),
    (torch.complex64, False),
]
QUICK_SHARE = 5


def database():
    from torch.testing._internal.common_methods_invocations import op_db

    return [op for op in op_db if not (NOT_UNIQUE.search(op.name) or REFUSED.search(op.name))]


def as_function(op, sample):
    """Gives the sample as a function of its tensors, and those."""
    leaves, structure = tree_flatten((sample.input, sample.args, sample.kwargs))

    def function(*tensors):
        given = iter(tensors)
        filled = [next(given) if torch.is_tensor(leaf) else leaf for leaf in leaves]
        first, arguments, keywords = tree_unflatten(filled, structure)
        results = [x for x in tree_leaves(op(first, *arguments, **keywords)) if torch.is_tensor(x)]
        return results[:1] if TIES.search(op.name) else results

    return function, clones(filter(torch.is_tensor, leaves))


def check_sample(op, sample, is_dynamic, path, **options):
    """False for a sample that PyTorch itself cannot run or save."""
    function, tensors = as_function(op, sample)
    sizes = [dict.fromkeys(range(x.ndim), Dim.AUTO) for x in tensors] if is_dynamic else None
    try:
        wanted = function(*clones(tensors))
        torch.export.save(export(function, *tensors, dynamic=sizes), path)
    except Exception:
        return False
    if not wanted or sample.kwargs.get("dropout_p"):
        return False
    for got, want in zip(tensmith.compile(path, **options)(*tensors), wanted, strict=True):
        limits = {"rtol": 1e-3, "atol": 1e-4} if want.dtype.to_real().is_floating_point else {}
        torch.testing.assert_close(got, want.resolve_conj(), equal_nan=True, **limits)
    return True


def check_entries(pairs, path, after_each=lambda: None, **options):
    """One sample of each entry, in the form that it is paired with."""
    checked, failures = 0, []
    for op, (dtype, is_dynamic) in pairs:
        dtype = dtype if dtype in op.supported_dtypes("cpu") else torch.float32
        if dtype not in op.supported_dtypes("cpu"):
            continue
        sample = random.Random(op.full_name).choice(list(op.sample_inputs("cpu", dtype)))
        try:
            with warnings.catch_warnings(action="ignore"):
                checked += check_sample(op, sample, is_dynamic, path, **options)
        except (AssertionError, tensmith.Error) as error:
            failures.append(f"{op.full_name} in {dtype}: {error}")
        after_each()
    assert not failures, "\n".join(failures)
    assert checked > len(pairs) * 0.8


def test_a_slice_of_the_database(tmp_path):
    chosen = database()[::QUICK_SHARE]
    check_entries([(op, FORMS[i % len(FORMS)]) for i, op in enumerate(chosen)], tmp_path / "m.pt2")


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS, ids=str)
def test_the_whole_database(form, tmp_path):
    check_entries([(op, form) for op in database()], tmp_path / "m.pt2")


def test_every_core_operator_is_listed(cli):
    listed = json.loads(cli("ops", "--json").stdout)["aten"]
    core = set()
    for name in torch._C._dispatch_get_all_op_names():
        space, base, overload = (*re.split(r"::|\.", name), "default")[:3]
        if space == "aten" and overload != "out":
            op = getattr(getattr(torch.ops.aten, base), overload)
            core |= {(base, overload)} if torch.Tag.core in op.tags else set()
    assert len(core) > 150
    assert {
        (base, overload) for base, overload in core if overload not in listed.get(base, [])
    } == set()


def test_the_coverage_page_is_current(cli, repository):
    page = (repository / "docs" / "operators.md").read_text()
    assert page == cli("ops", "--markdown").stdout, (
        "run: tensmith ops --markdown > docs/operators.md"
    )
    assert re.search(r"^aten\.add +Scalar, Tensor$", cli("ops").stdout, re.MULTILINE)
