"""Writes an untrained classifier of points, with its loss, to the .pt2 file that is named."""

import sys

import torch
from torch import Tensor, nn


class Classifier(nn.Module):
    def __init__(self, width: int = 64, classes: int = 3):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(2, width),
            nn.BatchNorm1d(width),
            nn.ReLU(),
            nn.Linear(width, width),
            nn.ReLU(),
            nn.Dropout(0.1),
            nn.Linear(width, classes),
        )

    def forward(self, points: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(self.layers(points), labels)


def main(path: str) -> None:
    torch.manual_seed(0)
    example = torch.zeros(64, 2), torch.zeros(64, dtype=torch.int64)
    torch.export.save(torch.export.export(Classifier().train(), example), path)


if __name__ == "__main__":
    main(sys.argv[1])
