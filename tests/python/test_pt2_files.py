"""Files that are no usable .pt2 model get a message that names the cause, and exit status 1."""

import json
import zipfile

import pytest
import torch
from torch import nn

import tensmith
from torch_models import assert_matches, export, randn

LINEAR = nn.Linear(4, 3)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("pt2") / "model.pt2"
    torch.export.save(export(LINEAR, randn(2, 4)), path)
    return path


@pytest.fixture
def refusal(cli, tmp_path):
    """Gives the message for a model, after checking that an existing output stays as it was."""

    def run(model):
        folder = tmp_path / "out"
        folder.mkdir(exist_ok=True)
        (folder / "model.so").write_text("old")
        message = cli("compile", model, "-o", folder / "model.so", status=1).stderr
        assert [path.read_text() for path in folder.iterdir()] == ["old"]
        assert model.name in message
        return message

    return run


def rewrite(source, target, ending, change, compression=zipfile.ZIP_STORED):
    """Copies an archive, and changes the entry whose name has that ending. None removes it."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", compression) as new:
        assert any(name.endswith(ending) for name in old.namelist())
        for name in old.namelist():
            contents = change(old.read(name)) if name.endswith(ending) else old.read(name)
            if contents is not None:
                new.writestr(name, contents)
    return target


def edit(change):
    def edited(text):
        document = json.loads(text)
        change(document)
        return json.dumps(document)

    return edited


def test_missing_and_empty_files(refusal, tmp_path):
    path = tmp_path / "model.pt2"
    assert "no such file" in refusal(path)
    path.touch()
    assert "empty" in refusal(path)


@pytest.mark.parametrize("kept", [4, 100, 2000, -30])
def test_truncated_file(refusal, saved, tmp_path, kept):
    path = tmp_path / "model.pt2"
    path.write_bytes(saved.read_bytes()[:kept])
    assert "truncated" in refusal(path)


def write_zip(path, *names):
    with zipfile.ZipFile(path, "w") as archive:
        for name in names:
            archive.writestr(name, "contents")


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: torch.save(LINEAR.state_dict(), path), "pickle from torch.save"),
        (
            lambda path: torch.save(LINEAR, path, _use_new_zipfile_serialization=False),
            "a Python pickle",
        ),
        (lambda path: write_zip(path, "m/data.pkl", "m/constants.pkl"), "TorchScript"),
        (lambda path: path.write_text("import torch\n"), "a text file"),
        (lambda path: write_zip(path, "notes/readme.txt"), "not a .pt2 model"),
    ],
    ids=["state_dict", "old_pickle", "torchscript", "text", "zip"],
)
def test_foreign_file(refusal, tmp_path, write, cause):
    write(tmp_path / "model.pt2")
    assert cause in refusal(tmp_path / "model.pt2")


def first_node(model):
    return model["graph_module"]["graph"]["nodes"][0]


def repeat_input(model):
    inputs = model["graph_module"]["signature"]["input_specs"]
    inputs.append(inputs[-1])


def weight_meta(index):
    return index["config"]["weight"]["tensor_meta"]


MODEL, INDEX = "models/model.json", "model_weights_config.json"
DAMAGE = {
    "'weight' is pickled": (INDEX, edit(lambda i: i["config"]["weight"].update(use_pickle=True))),
    "no models/model.json": (MODEL, lambda _: None),
    "two of its inputs are named 'input": (MODEL, edit(repeat_input)),
    "JSON is damaged": (MODEL, lambda text: text[:-9]),
    "schema version 99": (MODEL, edit(lambda m: m["schema_version"].update(major=99))),
    "'data/weights/weight_0' is missing": ("weight_0", lambda _: None),
    "needs 48 bytes": ("weight_0", lambda data: data[:-4]),
    "are damaged": (INDEX, edit(lambda i: weight_meta(i)["strides"][0].update(as_int=-4))),
    "stored as f32[3, 2]": (INDEX, edit(lambda i: weight_meta(i)["sizes"][1].update(as_int=2))),
    "'nowhere'": (
        MODEL,
        edit(lambda m: first_node(m)["inputs"][0]["arg"]["as_tensor"].update(name="nowhere")),
    ),
    "'weight'": (MODEL, edit(lambda m: first_node(m).update(inputs=first_node(m)["inputs"][:1]))),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_damaged_archive(refusal, saved, tmp_path, cause):
    assert cause in refusal(rewrite(saved, tmp_path / "model.pt2", *DAMAGE[cause]))


def test_a_compressed_archive_without_sample_inputs_compiles(saved, tmp_path):
    path = tmp_path / "told_by_content.bin"
    rewrite(saved, path, "sample_inputs/model.pt", lambda _: None, zipfile.ZIP_DEFLATED)
    assert_matches(tensmith.compile(path), LINEAR, randn(2, 4))


@torch.library.custom_op("testing::twist", mutates_args=())
def twist(x: torch.Tensor) -> torch.Tensor:
    return x.flip(0)


twist.register_fake(torch.empty_like)


class Exotic(nn.Module):
    def forward(self, x):
        return twist(twist(x).relu()), torch._dirichlet_grad(x, x, x)


def test_all_unsupported_operators_are_listed_with_their_nodes(refusal, tmp_path):
    path = tmp_path / "exotic.pt2"
    torch.export.save(export(nn.Sequential(nn.Tanh(), Exotic()), randn(3)), path)
    heading, lacking, twists = refusal(path).splitlines()
    line = f"(1, test_pt2_files.py:{Exotic.forward.__code__.co_firstlineno + 1})"
    assert "2 unsupported operators" in heading
    assert f"aten._dirichlet_grad.default, in node '_dirichlet_grad' {line}" in lacking
    assert f"testing.twist.default, in node 'twist' {line}, node 'twist_1' {line}" in twists


def test_an_unsupported_element_type_is_named():
    with pytest.raises(tensmith.Error, match="float8_e5m2"):
        tensmith.compile(export(torch.clone, torch.ones(2).to(torch.float8_e5m2)))
