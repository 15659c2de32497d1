"""The README and the pages of docs/, as their blocks, code spans, links and anchors."""

import functools
import itertools
import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[3]
NAMES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]


@dataclass
class Block:
    where: str
    language: str
    marks: dict  # the words after the language: `file=main.c slow` gives two
    text: str

    def commands(self):
        """The simple commands of a shell block, each as its words."""
        for line in self.text.replace("\\\n", " ").splitlines():
            words = shlex.split(line, comments=True)
            for is_joint, group in itertools.groupby(words, lambda word: word in ("&&", "|")):
                if not is_joint:
                    yield list(group)


class Page:
    def __init__(self, name, text):
        self.name, self.blocks, self.spans, self.links, self.anchors = name, [], [], [], set()
        tokens = MarkdownIt().enable("table").parse(text)
        for previous, token in zip([None, *tokens], tokens, strict=False):
            if token.type in ("fence", "code_block"):
                language, *words = token.info.split() or [""]
                marks = dict(word.partition("=")[::2] for word in words)
                where = f"{name}:{token.map[0] + 1}"
                self.blocks.append(Block(where, language, marks, token.content))
            for child in token.children or []:
                if child.type == "code_inline":
                    self.spans.append(child.content)
                elif child.type in ("link_open", "image"):
                    self.links.append(child.attrs.get("href") or child.attrs["src"])
            if previous and previous.type == "heading_open":
                title = "".join(child.content for child in token.children)
                self.anchors.add(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-"))


@functools.cache
def read(name):
    return Page(name, (ROOT / name).read_text())


@functools.cache
def files():
    """Those of the repository, committed or not."""
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    listed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    return [name for name in listed.splitlines() if (ROOT / name).is_file()]
