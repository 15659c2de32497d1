"""Times tensmith beside other engines. Run it from the project's root."""

import argparse
import datetime
import sys
from pathlib import Path

from . import exports, flags, machine, report
from .engines import ENGINES
from .exports import CACHE
from .results import Results, is_ours
from .timing import Contest


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m models.benchmark", description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", help="names from zoo.py or training.py; all by default")
    add("--training", action="store_true", help="times training steps in place of inference")
    add(
        "--engines",
        type=lambda names: names.split(","),
        help=f"some of {','.join(ENGINES)}; all but aotinductor by default",
    )
    add("--aotinductor", action="store_true", help="adds AOTInductor, which compiles slowly")
    flags.add_timing(parser, turns=5, seconds=0.25)
    add("--json", type=Path, help="where the figures are kept")
    add("--reuse", action="store_true", help="reads the figures from there, and times nothing")
    add("--page", type=Path, help="a page whose marked section receives the figures")
    return parser


def run(options: argparse.Namespace) -> Results:
    from . import training, zoo

    models = training.MODELS if options.training else zoo.MODELS
    names = flags.choose("model", options.models, models)
    known = [name for name, engine in ENGINES.items() if engine.trains == options.training]
    wanted = options.engines or [engine for engine in known if engine != "aotinductor"]
    engines = flags.choose("engine", wanted + ["aotinductor"] * options.aotinductor, known)
    results = Results(
        date=datetime.date.today().isoformat(),
        machine=machine.describe(),
        versions=machine.versions(ENGINES[engine].package for engine in engines),
        threads=options.threads,
        turns=options.turns,
        turn_seconds=options.seconds,
    )
    folder = CACHE / ("steps" if options.training else "exports")
    exported = [exports.cached(name, folder, options.training) for name in names]
    with Contest(engines, options.threads, options.turns, options.seconds) as contest:
        for export in exported:
            row = results.models[export.name] = contest.measure(export)
            results.save(options.json)
            cells = (f"{e} {cell.failure or f'{cell.ms:.4g} ms'}" for e, cell in row.items())
            print(f"{export.name}: {', '.join(cells)}", file=sys.stderr, flush=True)
    return results


def main() -> None:
    options = make_parser().parse_args()
    options.json = options.json or CACHE / ("training.json" if options.training else "results.json")
    try:
        results = Results.load(options.json) if options.reuse else run(options)
        print(report.render(results))
        if options.page:
            report.update_page(options.page, results, with_chart=not options.training)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    for row in results.models.values():
        if any(cell.failure for engine, cell in row.items() if is_ours(engine)):
            sys.exit("error: tensmith failed on a model")


if __name__ == "__main__":
    main()
