"""Libraries and packages of earlier releases still load, whole."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import tensmith
from packaged_model import BASELINE, PARAMETERS, TOTAL, X, check, wave

FOLDERS = [Path(__file__).parents[1] / "fixtures" / name for name in ["format-1"]]
pytestmark = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


@pytest.mark.parametrize("name", [f"{BASELINE}.so", "model.tsm"])
@pytest.mark.filterwarnings("ignore:.*holds only the target")
def test_results_state_and_parameters(folder, name, tmp_path):
    model = tensmith.load(folder / name)
    assert {info.name for info in model.parameters} == set(PARAMETERS)
    np.testing.assert_array_equal(model.read_state()["total"], TOTAL)
    check(model(X)[0])
    model.save_state(tmp_path / "state")
    check(pickle.loads(pickle.dumps(model))(X)[0], 2)
    model.reset_state()
    check(model(X[:2])[0], 1, X[:2])
    model.load_state(tmp_path / "state")
    check(model(X)[0], 2)

    new = {"gain": wave(2, 24), "linear.weight": wave(9, 24, 32)}
    derived = model.with_parameters(new)
    check(derived(X)[0], **new)
    for path in tmp_path / "new.so", tmp_path / "new.tsm":
        derived.save(path)
        check(tensmith.load(path)(X)[0], **new)


def test_inspect_and_verify(cli, folder):
    for target in "x86-64-v2", "aarch64":
        for path in folder / f"{target}.so", folder / "model.tsm":
            assert "total" in cli("inspect", path, "--target", target).stdout
            report = json.loads(cli("inspect", path, "--target", target, "--json").stdout)
            assert report["target"] == target
            assert report["entries"][0]["outputs"][0]["shape"][1] == 24
    cli("verify", folder / "model.tsm")
