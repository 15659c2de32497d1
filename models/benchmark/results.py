"""The figures of one run, and their JSON form."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from .engines import ENGINES


@dataclass
class Measurement:
    """One engine on one model."""

    turns_ms: list[float] = field(default_factory=list)
    compile_seconds: float | None = None
    error: float | None = None
    failure: str | None = None

    @classmethod
    def failed(cls, cause: Exception) -> Self:
        return cls(failure=str(cause).strip().partition("\n")[0] or type(cause).__name__)

    @property
    def ms(self) -> float:
        return statistics.median(self.turns_ms)


@dataclass
class Results:
    date: str
    machine: str
    versions: dict[str, str]
    threads: int
    turns: int
    turn_seconds: float
    models: dict[str, dict[str, Measurement]] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    @classmethod
    def load(cls, path: Path) -> Self:
        fields = json.loads(path.read_text())
        fields["models"] = {
            name: {engine: Measurement(**cell) for engine, cell in row.items()}
            for name, row in fields["models"].items()
        }
        return cls(**fields)

    def speedups(self) -> dict[str, float]:
        """The fastest peer's time over tensmith's in its slower format, where both ran."""
        speedups = {}
        for name, row in self.models.items():
            ours = [cell for engine, cell in row.items() if is_ours(engine)]
            peers = [c.ms for engine, c in row.items() if not is_ours(engine) and not c.failure]
            if ours and peers and not any(cell.failure for cell in ours):
                speedups[name] = min(peers) / max(cell.ms for cell in ours)
        return speedups


def is_ours(engine: str) -> bool:
    return ENGINES[engine].package == "tensmith"
