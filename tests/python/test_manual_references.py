"""What the manual names exists: pages, anchors, files, make goals, flags and tests."""

import re
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from manual import pages, running
from manual.pages import ROOT

PAGES = [pages.read(name) for name in pages.NAMES]
each_page = pytest.mark.parametrize("page", PAGES, ids=pages.NAMES)
FLAG = r"(?<![\w-])--[a-z][a-z0-9-]*"
SOURCE_FILE = r"[\w/]+\.(cpp|h|hpp|cuh|def|py|pyi|cmake|md)"


@pytest.fixture(scope="module")
def flags(cli):
    """By subcommand, the flags that its help lists."""

    def listed(text):
        return set(re.findall(FLAG, " ".join(re.findall(r"^ {2,10}(-.*?)(?:  |$)", text, re.M))))

    text = cli("--help").stdout
    subcommands = re.findall(r"^  ([a-z]+)  ", text, re.MULTILINE)
    assert {"compile", "run", "ops"} < set(subcommands)
    found = {name: listed(cli(name, "--help").stdout) for name in subcommands}
    assert {"--target", "--output"} < found["compile"]
    return found | {"": listed(text) | flags_in(ROOT / "python" / "tensmith" / "__main__.py")}


def flags_in(*sources):
    return set(re.findall(f'"({FLAG})"', "".join(source.read_text() for source in sources)))


def flags_of_module(name):
    path = ROOT / name.replace(".", "/")
    source = path / "__main__.py" if path.is_dir() else path.with_suffix(".py")
    shared = [source.with_name("flags.py")] if "flags.add_" in source.read_text() else []
    return flags_in(source, *shared)


def commands(page):
    """The commands of its shell blocks and of its code spans."""
    for block in page.blocks:
        if block.language == "sh":
            yield from block.commands()
    for span in page.spans:
        if re.match(r"(tensmith|make|python -m) [^=]", span):
            yield from pages.Block("", "sh", {}, span).commands()


@each_page
def test_links_lead_somewhere(page):
    for link in map(urlsplit, page.links):
        if not link.scheme:
            path = (ROOT / page.name).parent / (link.path or Path(page.name).name)
            assert path.is_file(), link.geturl()
            if link.fragment:
                target = pages.read(str(path.resolve().relative_to(ROOT)))
                assert link.fragment in target.anchors, link.geturl()


def test_the_readme_lists_every_page():
    assert set(pages.NAMES[1:]) <= set(pages.read("README.md").links)


@each_page
def test_named_files_exist(page, cli_path):
    files = pages.files()
    folders = {name.split("/")[0] for name in files if "/" in name}
    package = cli_path.parents[1] / "python" / "tensmith"
    known = [f"/{name}" for name in files] + [str(path) for path in package.glob("include/*/*")]
    examples = " ".join(f"{block.text} {block.marks.get('file')}" for block in page.blocks)
    for span in page.spans:
        if re.fullmatch(r"[\w.]+/[\w./*-]*", span) and span.split("/")[0] in folders:
            # A name without an ending stands for a header and its source.
            assert [*ROOT.glob(span), *ROOT.glob(f"{span}.*")] or span in examples, span
        elif re.fullmatch(SOURCE_FILE, span) and not re.fullmatch(r"(model|OUT)\.h", span):
            assert any(name.endswith(f"/{span}") for name in known) or span in examples, span


def test_pages_that_the_code_names_exist():
    for name in pages.files():
        if not name.startswith("tests/fixtures/format"):
            text = (ROOT / name).read_text(errors="replace")
            for page in re.findall(r"\bdocs/\w+\.md", text):
                assert page in pages.NAMES, name


@each_page
def test_commands_have_their_goals_and_flags(page, flags):
    makefile = (ROOT / "Makefile").read_text()
    for words in commands(page):
        used = set(re.findall(FLAG, " ".join(words)))
        while re.match(r"\w+=", words[0]) and words[1:]:
            words = words[1:]
        match [Path(words[0]).name, *words[1:]]:
            case ["tensmith", subcommand, *_] | ["python", "-m", "tensmith", subcommand, *_]:
                if subcommand != "SUBCOMMAND":
                    assert used <= flags["" if subcommand[0] == "-" else subcommand], words
            case ["python", "-m", module, *_] if module.startswith("models."):
                assert used <= flags_of_module(module), words
            case ["make", *arguments]:
                for name, is_variable, _ in (word.partition("=") for word in arguments):
                    pattern = rf"\$\({name}\)" if is_variable else rf"^{name}:"
                    assert re.search(pattern, makefile, re.MULTILINE), words
                assert used <= flags_in(*ROOT.glob("models/benchmark/*.py")), words


@each_page
def test_flags_by_themselves_exist(page, flags):
    known = flags_in(*ROOT.glob("models/**/*.py")).union(*flags.values())
    for span in page.spans:
        if re.match(FLAG, span):
            assert set(re.findall(FLAG, span)) <= known, span


def test_the_manual_has_every_subcommand_and_flag(flags):
    """A flag must be on a page that also names its subcommand."""
    texts = [" ".join([*page.spans, *(block.text for block in page.blocks)]) for page in PAGES]
    missing = []
    for subcommand, names in flags.items():
        assert not subcommand or subcommand in pages.read("docs/cli.md").spans
        about = " ".join(text for text in texts if f"tensmith {subcommand}" in text)
        documented = {*re.findall(FLAG, about), "--help"}
        missing += [f"{subcommand} {name}" for name in names - documented]
    assert missing == []


@each_page
def test_blocks_that_are_left_to_other_tests_name_them(page):
    for block in filter(running.is_for_a_named_test, page.blocks):
        file, _, test = block.marks["by"].partition("::")
        if test:
            assert f"\ndef {test}(" in (ROOT / "tests" / "python" / file).read_text(), block.where
        else:
            script = (ROOT / file).read_text()
            assert all(re.search(".*".join(words), script) for words in block.commands())
