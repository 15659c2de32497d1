"""Makes the changes of docs/contributing.md in a copy of the tree."""

import json
import os
import re
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from manual import pages, running
from manual.pages import ROOT

BLOCKS = pages.read("docs/contributing.md").blocks


def is_change(block):
    return block.language == "diff" or "file" in block.marks


def apply_diff(text, tree):
    """`+++ PATH` starts a file, and `@@` another place in it, whose old lines occur once."""
    changed = []
    for part in re.split(r"^\+\+\+ ", text, flags=re.MULTILINE)[1:]:
        name, _, hunks = part.partition("\n")
        contents = (tree / name).read_text()
        for hunk in hunks.split("@@\n"):
            old, new = (
                "\n" + "".join(line[1:] for line in hunk.splitlines(True) if line[0] != sign)
                for sign in "+-"
            )
            assert contents.count(old) == 1, f"{name} must have these lines once:{old}"
            contents = contents.replace(old, new)
        (tree / name).write_text(contents)
        changed.append(name)
    return changed


@pytest.fixture
def tree(tmp_path):
    """A copy of the repository with all the changes, and the files that they touch."""
    tree, changed = tmp_path / "tree", []
    for name in pages.files():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tree / name)
    for block in filter(is_change, BLOCKS):
        if block.language == "diff":
            changed += apply_diff(block.text, tree)
        else:
            assert not (tree / block.marks["file"]).exists()
            (tree / block.marks["file"]).write_text(block.text)
            changed.append(block.marks["file"])
    return tree, changed


def check_syntax(names, tree, build):
    """Checks files of one folder as one, with the build's flags for it and the copy's headers."""
    listed = json.loads((build / "compile_commands.json").read_text())
    entry = next(x for x in listed if Path(x["file"]).parent == (ROOT / names[0]).parent)
    command = entry["command"].partition(" -o ")[0]
    # The precompiled header holds the old table of primitives, but for that of MLIR's headers.
    if "tensmith_cpu.dir" not in command:
        command = re.sub(r"-Xclang \S+ -Xclang \S+/cmake_pch\S+", "", command)
    others = [f"-include{name}" for name in names[1:]]
    flags = ["-iquote", tree, "-fsyntax-only", "-Werror", *others, names[0]]
    done = subprocess.run([*shlex.split(command), *flags], cwd=tree, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_changes_apply_and_compile(tree, cli_path):
    tree, changed = tree
    folders = {}
    for name in changed:
        if name.endswith(".py"):
            compile((tree / name).read_text(), name, "exec")
        elif name.endswith(".cpp") and not name.startswith("tests/"):
            folders.setdefault(Path(name).parent, []).append(name)
    assert {"ir", "ops", "passes", "codegen"} < {folder.parts[0] for folder in folders}
    with ThreadPoolExecutor(2) as pool:
        list(
            pool.map(lambda names: check_syntax(names, tree, cli_path.parents[1]), folders.values())
        )


def test_a_diff_that_is_out_of_date_fails(tmp_path):
    (tmp_path / "file").write_text("\nsame\nsame\n\nsame\n")
    for line in "absent", "same":
        with pytest.raises(AssertionError, match="must have these lines once"):
            apply_diff(f"+++ file\n {line}\n+new\n", tmp_path)


def test_the_other_examples_work(cli_path, tmp_path):
    (tmp_path / "models").symlink_to(ROOT / "models")
    reader = running.Reader(tmp_path, os.environ | {"PATH": f"{cli_path.parent}:{os.defpath}"})
    for block in BLOCKS:
        if is_change(block) or "patched" in block.marks:
            reader.printed = None
        else:
            reader.take(block)


@pytest.mark.slow
def test_the_changes_build_and_pass_their_tests(tree):
    """It builds the whole copy once. Each test that a command picks must be found."""
    tree, _ = tree
    (tree / ".venv").symlink_to(ROOT / ".venv")
    ours = re.compile("PYTHONPATH|TENSMITH_BUILD_DIR|MAKE|MFLAGS")
    environment = {name: value for name, value in os.environ.items() if not ours.match(name)}
    reader = running.Reader(tree, environment, slow=True)
    for block in BLOCKS:
        if "patched" in block.marks:
            reader.take(block)
            assert not re.search(r"PASSED  \] 0 tests", reader.printed), block.where
        elif block.language == "text":
            reader.take(block)
    listed = (tree / "docs" / "operators.md").read_text().split()
    assert {"flatten_dense_tensors", "cbrt"} < set(listed)
    shutil.rmtree(tree / "build-release")
