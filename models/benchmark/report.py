"""Writes results as Markdown, and puts them into the manual's page."""

import math
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path

from . import chart
from .engines import ENGINES
from .results import Measurement, Results

BEGIN, END = "<!-- `make bench` writes from here -->", "<!-- to here -->"


def three_digits(value: float) -> str:
    return f"{value:.{max(0, 2 - math.floor(math.log10(value)))}f}"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    head, *body = ("| " + " | ".join(cells) + " |" for cells in [header, *rows])
    return "\n".join([head, "|---|" + "--:|" * (len(header) - 1), *body])


def latency_cells(row: dict[str, Measurement]) -> list[str]:
    best = min((cell.ms for cell in row.values() if not cell.failure), default=None)

    def show(cell: Measurement) -> str:
        if cell.failure:
            return "failed"
        return f"**{three_digits(cell.ms)}**" if cell.ms == best else three_digits(cell.ms)

    return [show(cell) for cell in row.values()]


def failure_lines(rows: dict[str, dict[str, Measurement]], title: Callable[[str], str]) -> str:
    return "\n".join(
        f"- {title(engine)} failed on `{name}`: {cell.failure}"
        for name, row in rows.items()
        for engine, cell in row.items()
        if cell.failure
    )


def footer(machine: str, versions: dict[str, str]) -> str:
    software = ", ".join(f"{package} {version}" for package, version in versions.items())
    return f"- Machine: {machine}.\n- Software: {software}."


def summary(speedups: dict[str, float]) -> str:
    losses = [f"`{name}`" for name, speedup in speedups.items() if speedup < 1]
    return (
        f"The geometric mean of the speed-ups is {statistics.geometric_mean(speedups.values()):.2f}"
        f". tensmith is slower on {len(losses)} of {len(speedups)} models"
        + (f": {', '.join(losses)}." if losses else ".")
    )


def render(results: Results) -> str:
    models, speedups = results.models, results.speedups()
    engines = list(next(iter(models.values())))
    compilers = [e for e in engines if any(row[e].compile_seconds for row in models.values())]
    latencies = [
        [name, *latency_cells(row), f"{speedups[name]:.2f}" if name in speedups else ""]
        for name, row in models.items()
    ]
    compile_times = [
        [name, *(f"{s:.2f}" if (s := row[e].compile_seconds) else "failed" for e in compilers)]
        for name, row in models.items()
    ]
    paragraphs = [
        summary(speedups) if speedups else "",
        "Milliseconds per call, with the fastest in bold:",
        table(["model", *(ENGINES[e].title for e in engines), "speed-up"], latencies),
        failure_lines(models, lambda engine: ENGINES[engine].title),
        "Seconds to compile:",
        table(["model", *(ENGINES[e].title for e in compilers)], compile_times),
        f"{footer(results.machine, results.versions)}\n"
        f"- Run: {results.date}, {results.threads} threads, "
        f"{results.turns} turns of {results.turn_seconds:g} s.",
    ]
    return "\n\n".join(filter(None, paragraphs))


def update_page(page: Path, results: Results, with_chart: bool = True) -> None:
    """Replaces what lies between the page's marks, and writes the chart beside the page."""
    before, _, rest = page.read_text().partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        raise ValueError(f"{page} lacks the marks {BEGIN} and {END}")
    section = render(results)
    if with_chart:
        picture = page.with_suffix(".svg")
        section = f"![Speed-up by model]({picture.name})\n\n{section}"
        picture.write_text(chart.draw(results.speedups()))
    page.write_text(f"{before}{BEGIN}\n\n{section}\n\n{END}{after}")
