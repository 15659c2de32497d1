"""Trains the demo's classifier on drawn shapes, and writes shapes.onnx and shapes.txt beside this.

shapes.txt holds one fresh picture of each shape, with the probabilities that PyTorch gives it.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray

SHAPES = ("circle", "square", "triangle", "cross")
SIDE = 16
FOLDER = Path(__file__).parent


def draw(shape: str, random: np.random.Generator) -> NDArray[np.float32]:
    """Gives a picture of zeros and ones, with a few pixels flipped."""
    radius = random.uniform(4, 7)
    rows, columns = np.mgrid[:SIDE, :SIDE]
    y, x = (axis - random.uniform(radius, SIDE - 1 - radius) for axis in (rows, columns))
    box = np.maximum(abs(x), abs(y))
    ink = {
        "circle": abs(np.hypot(x, y) - radius + 0.5) < 0.8,
        "square": abs(box - radius + 0.5) < 0.8,
        "triangle": (2 * abs(x) < y + radius) & (y < radius),
        "cross": (np.minimum(abs(x), abs(y)) < 1) & (box < radius),
    }[shape]
    return np.asarray(ink ^ (random.random(ink.shape) < 0.02), np.float32)


def draw_all(labels: NDArray[np.int64], random: np.random.Generator) -> torch.Tensor:
    return torch.from_numpy(np.stack([draw(SHAPES[label], random)[None] for label in labels]))


def convolution(inputs: int, outputs: int) -> list[torch.nn.Module]:
    return [
        torch.nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
        torch.nn.BatchNorm2d(outputs),
        torch.nn.ReLU(),
    ]


def train(random: np.random.Generator) -> torch.nn.Module:
    network = torch.nn.Sequential(
        *convolution(1, 8),
        torch.nn.MaxPool2d(2),
        *convolution(8, 16),
        torch.nn.AdaptiveAvgPool2d(1),
        torch.nn.Flatten(),
        torch.nn.Linear(16, len(SHAPES)),
    )
    optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
    for _ in range(400):
        labels = random.integers(len(SHAPES), size=32)
        scores = network(draw_all(labels, random))
        # Smoothing keeps every probability far from 0, so that comparing it tells something.
        loss = torch.nn.functional.cross_entropy(scores, torch.tensor(labels), label_smoothing=0.1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return torch.nn.Sequential(network, torch.nn.Softmax(dim=1)).eval()


def export(classifier: torch.nn.Module, example: torch.Tensor, path: Path) -> None:
    torch.onnx.export(
        classifier,
        (example,),
        path,
        input_names=["images"],
        output_names=["probabilities"],
        dynamic_shapes=({0: "batch"},),
        external_data=False,
        verbose=False,
    )
    # The exporter's notes hold stack traces, with this machine's paths.
    model = onnx.load(path)
    graph = model.graph
    parts: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer]
    for part in parts:
        part.ClearField("metadata_props")
    graph.ClearField("value_info")
    onnx.save(model, path)


def main() -> None:
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    classifier = train(random)
    pictures = draw_all(np.arange(len(SHAPES)), random)
    export(classifier, pictures, FOLDER / "shapes.onnx")

    lines = []
    for shape, picture, row in zip(SHAPES, pictures, classifier(pictures).tolist(), strict=True):
        lines.append(" ".join([shape, *(f"{probability:.8f}" for probability in row)]))
        lines += ["".join(".#"[int(pixel)] for pixel in pixels) for pixels in picture[0]]
    (FOLDER / "shapes.txt").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
