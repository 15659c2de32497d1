"""The benchmark checks what it times, and reports losses and failures."""

import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from models.benchmark import report
from models.benchmark.exports import Export, cached
from models.benchmark.results import Measurement, Results
from models.benchmark.timing import Contest

from onnx_models import build, normal


def test_engines_are_timed_only_if_their_output_is_right(tmp_path):
    x, w = normal(2, 8), normal(8, 4)
    export = Export("product", tmp_path)
    onnx.save(build("float[2, 8] x", "y = MatMul(x, w)", w=w), export.onnx)
    np.savez(tmp_path / "inputs.npz", x)
    with Contest(["tensmith-onnx", "onnxruntime"], threads=1, turns=2, seconds=0.01) as contest:
        np.save(tmp_path / "expected.npy", x @ w)
        right = contest.measure(export)
        np.save(tmp_path / "expected.npy", x @ w * 1.01)
        wrong = contest.measure(export)
    for engine in ("tensmith-onnx", "onnxruntime"):
        assert right[engine].failure is None
        assert len(right[engine].turns_ms) == 2
        assert right[engine].ms > 0 and right[engine].compile_seconds > 0
        assert "wrong output" in wrong[engine].failure
        assert wrong[engine].turns_ms == []


@pytest.mark.slow
def test_a_training_step_is_timed_only_if_its_losses_fall_as_they_should(tmp_path):
    export = cached("mlp", tmp_path, training=True)
    with Contest(["tensmith-step"], threads=1, turns=1, seconds=0.01) as contest:
        (right,) = contest.measure(export).values()
        losses = export.expected()
        np.save(export.folder / "expected.npy", np.full_like(losses, losses[0]))
        (wrong,) = contest.measure(export).values()
    assert right.failure is None and right.ms > 0
    assert "wrong output" in wrong.failure


@pytest.fixture
def results():
    def row(*times):
        cells = [
            Measurement([ms, ms, 9 * ms], 0.5, 0.0) if ms else Measurement(failure="no such layer")
            for ms in times
        ]
        return dict(zip(["tensmith-pt2", "tensmith-onnx", "openvino", "eager"], cells, strict=True))

    models = {"won": row(1, 2, 16, 20), "lost": row(4, 3, None, 2)}
    return Results("2000-01-01", "a processor", {"torch": "2"}, 2, 3, 0.25, models)


def test_page_is_rewritten_from_saved_figures(results, repository, tmp_path):
    page, saved = tmp_path / "page.md", tmp_path / "results.json"
    page.write_text(f"above\n{report.BEGIN}\nstale\n{report.END}\nbelow\n")
    results.save(saved)
    flags = ["--reuse", "--json", saved, "--page", page]
    subprocess.run([sys.executable, "-m", "models.benchmark", *flags], cwd=repository, check=True)

    text = page.read_text()
    assert text.startswith("above\n") and text.endswith("\nbelow\n") and "stale" not in text
    assert "| won | **1.00** | 2.00 | 16.0 | 20.0 | 8.00 |" in text
    assert "| lost | 4.00 | 3.00 | failed | **2.00** | 0.50 |" in text
    assert "speed-ups is 2.00. tensmith is slower on 1 of 2 models: `lost`." in text
    assert "OpenVINO failed on `lost`: no such layer" in text
    labels = [element.text for element in ElementTree.parse(tmp_path / "page.svg").iter()]
    assert {"won", "8.00", "lost", "0.50"} <= set(labels)


def test_page_without_marks_is_left_alone(results, tmp_path):
    page = tmp_path / "page.md"
    page.write_text("prose\n")
    with pytest.raises(ValueError, match="lacks the marks"):
        report.update_page(page, results)
    assert page.read_text() == "prose\n"
    assert list(tmp_path.iterdir()) == [page]
