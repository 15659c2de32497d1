"""`tensmith run` takes arrays as people save them, and says how to mend a wrong dtype."""

import numpy as np
import pytest

import tensmith
from onnx_models import build, normal

X, COUNT = normal(2, 3), np.int64(3)


@pytest.fixture(scope="module")
def model():
    body = "c = Cast<to = 1>(count) y = Mul(x, c)"
    return tensmith.compile(build("float[n, 3] x, int64 count", body))


@pytest.fixture
def run(cli, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("m.so")

    def run(*inputs, status=0):
        done = cli("run", "m.so", "-o", "out", "--input", *inputs, status=status)
        return done.stderr if status else np.load("out/y.npy")

    return run


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("byte_order", "<>")
def test_an_archive_gives_all_inputs(run, save, order, byte_order):
    x, count = X.astype(f"{byte_order}f4", order), np.array(COUNT, f"{byte_order}i8")
    save("named.npz", count=count, x=x, labels=np.array([None]))
    save("ordered.npz", x, count)
    for path in ("named.npz", "ordered.npz"):
        np.testing.assert_array_equal(run(path), X * 3, strict=True)


def test_inputs_from_several_files(run):
    np.savez("x.npz", x=X)
    np.savez("only.npz", anything=X)
    np.savez("both.npz", x=-X, count=COUNT)
    np.save("count.npy", COUNT)
    for inputs in ["x.npz count=count.npy", "x=only.npz count=both.npz"]:
        np.testing.assert_array_equal(run(*inputs.split()), X * 3, strict=True)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ("other.npz", "'other.npz' has no array with an input's name; the arrays there are a, b"),
        ("x=other.npz", "'other.npz' has no array named 'x'; the arrays there are a, b"),
        ("x.npz", "missing input 'count'"),
        ("x.npz x.npz", "input 'x' is given twice"),
        ("three.npz", "more arrays than the model has inputs"),
        ("cut.npz", "'cut.npz' is a truncated or damaged .npz file"),
        ("altered.npz", "cannot read 'altered.npz/x.npy': CRC error"),
    ],
)
def test_bad_archives(run, tmp_path, inputs, message):
    np.savez("other.npz", a=X, b=X)
    np.savez("x.npz", x=X)
    np.savez("three.npz", X, COUNT, X)
    good = (tmp_path / "x.npz").read_bytes()
    (tmp_path / "cut.npz").write_bytes(good[:-9])
    (tmp_path / "altered.npz").write_bytes(good.replace(X.tobytes(), (-X).tobytes()))
    assert message in run(*inputs.split(), status=1)


@pytest.mark.parametrize(
    ("x", "count", "wanted"), [(np.float64(X), COUNT, "float32"), (X, np.int32(COUNT), "int64")]
)
def test_a_wrong_dtype_comes_with_its_remedy(run, model, x, count, wanted):
    np.savez("both.npz", x, count)
    np.save("x.npy", x)
    np.save("count.npy", count)
    for inputs in (["both.npz"], ["x=x.npy", "count=count.npy"]):
        assert f"save array.astype(numpy.{wanted}) instead" in run(*inputs, status=1)
    with pytest.raises(tensmith.Error, match=f"wrong dtype.*convert it to {wanted}"):
        model(x, count)
