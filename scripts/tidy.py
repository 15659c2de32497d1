"""Runs clang-tidy on C++ files: tidy.py BUILD_FOLDER FILE...

Most of clang-tidy's time goes into the headers and templates that files share. So files with the
same flags are read together, as one, unless their names clash. A batch that fails is
halved, so a finding is always one of a file that was read alone.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

Flags = tuple[str, ...]

MOST_FILES = 32  # of a batch, which keeps all cores busy to the end

# What a file declares outside its functions and classes, near enough.
DECLARED_NAME = re.compile(
    r"^(?:struct|class|enum(?: class)?) (\w+)"
    r"|^(?!template|(?:using )?namespace)\w[^(=\n]*? (\w+)(?:[(\[{;]| =)",
    re.MULTILINE,
)


@dataclass
class Batch:
    flags: Flags  # none for a file that the build does not list; clang-tidy then infers them
    files: list[Path] = field(default_factory=list)
    names: set[str] = field(default_factory=set)


def flags_by_file(build: Path) -> dict[Path, Flags]:
    found = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        command, file = shlex.split(entry["command"]), Path(entry["file"])
        is_unity = file.parent.name == "Unity"
        for source in re.findall(r'#include "(.*)"', file.read_text()) if is_unity else [file]:
            found[Path(source).resolve()] = tuple(command[1 : command.index("-o")])
    return found


def declared_names(file: Path) -> set[str]:
    return {kind or other for kind, other in DECLARED_NAME.findall(file.read_text())}


def make_batches(files: list[Path], flags_of: dict[Path, Flags]) -> list[Batch]:
    batches: list[Batch] = []
    for file in files:
        flags, names = flags_of.get(file, ()), declared_names(file)
        fitting = (
            batch
            for batch in batches
            if flags and batch.flags == flags and len(batch.files) < MOST_FILES
            if batch.names.isdisjoint(names)
        )
        if (batch := next(fitting, None)) is None:
            batches.append(batch := Batch(flags))
        batch.files.append(file)
        batch.names |= names
    return batches


def findings_in(files: list[Path], flags: Flags, build: Path) -> str:
    first, *others = files
    command = ["clang-tidy-22", "--quiet", str(first)]
    if others:
        command.append("--checks=-bugprone-suspicious-include")
    command += ["--", *flags, *(f"-include{f}" for f in others)] if flags else ["-p", str(build)]
    done = subprocess.run(command, cwd=build, capture_output=True, text=True)
    if done.returncode == 0:
        return ""
    if not others:
        return f"clang-tidy fails on {first}:\n{done.stdout}{done.stderr}"
    half = len(files) // 2
    return findings_in(files[:half], flags, build) + findings_in(files[half:], flags, build)


def main() -> None:
    build, *files = (Path(argument).resolve() for argument in sys.argv[1:])
    batches = make_batches(files, flags_by_file(build))
    batches.sort(key=lambda batch: -sum(file.stat().st_size for file in batch.files))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        findings = "".join(pool.map(lambda b: findings_in(b.files, b.flags, build), batches))
    print(f"{findings}clang-tidy read {len(files)} files in {len(batches)} batches")
    sys.exit(bool(findings))


if __name__ == "__main__":
    main()
