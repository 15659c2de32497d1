"""Runs the blocks of one page in order, in one folder, and compares what they print."""

import contextlib
import io
import re
import subprocess
from pathlib import Path

from . import c_hosts
from .pages import ROOT

NUMBER = r"\d+(?:\.\d+)?(?:e[-+]?\d+)?"


def require_printed(expected, printed, any_numbers=False):
    """Each expected line must be a line of what was printed, in order. `...` is any text."""
    lines = iter(" ".join(line.split()) for line in printed.splitlines())
    for line in filter(None, (" ".join(line.split()) for line in expected.splitlines())):
        parts = [re.split(NUMBER, part) if any_numbers else [part] for part in line.split("...")]
        pattern = ".*".join(NUMBER.join(map(re.escape, part)) for part in parts)
        found = line == "..." or any(re.fullmatch(pattern, other) for other in lines)
        assert found, f"no line reads\n{line}\nin\n{printed}"


def is_slow(block):
    return "slow" in block.marks or "checkout" in block.marks


def is_for_a_named_test(block):
    return "by" in block.marks


class Reader:
    """Someone who types a page in. Variables that a shell block exports last to the next."""

    def __init__(self, folder, environment, slow=False):
        self.folder, self.environment, self.slow = folder, environment, slow
        self.names = {"__name__": "__main__"}
        self.printed = None  # by the last block, unless that did not run
        self.unused = set()  # files that blocks have made, and nothing has named since

    def follow(self, page):
        for block in page.blocks:
            try:
                self.take(block)
            except Exception as error:
                error.add_note(f"in the block at {block.where}:\n{block.text}")
                raise

    def take(self, block):
        marks = block.marks
        self.unused -= {name for name in self.unused if uses(block, name)}
        match block.language:
            case _ if "from" in marks:
                require_printed(block.text, (ROOT / marks["from"]).read_text())
            case "text" if "output" in marks or "sample" in marks:
                if self.printed is not None:
                    require_printed(block.text, self.printed, "sample" in marks)
            case _ if "file" in marks:
                (self.folder / marks["file"]).write_text(block.text)
                self.unused.add(marks["file"])
            case _ if is_for_a_named_test(block) or (is_slow(block) and not self.slow):
                self.printed = None
            case "sh":
                folder = ROOT if "checkout" in marks else self.folder
                self.shell(block.text, int(marks.get("status", 0)), folder)
            case "python" if "gpu" in marks:
                driver = Path(self.environment["TENSMITH_CUDA_DRIVER"])
                self.script(block.text, LD_PRELOAD=driver.with_name("libstand_in_cudart.so"))
            case "python":
                self.python(block.text, block.where)
            case "c" if "in" in marks:
                self.c_program(c_hosts.program(marks["in"], block.text))
            case "ir":
                (self.folder / "example.ir").write_text(block.text)
                self.shell("tensmith opt example.ir --passes dce")
            case language:
                assert language == "text" and not marks, "nothing runs this block"

    def run(self, command, status=0, folder=None, **variables):
        done = subprocess.run(
            command,
            cwd=folder or self.folder,
            env=self.environment | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=3600 if self.slow else 600,
        )
        assert done.returncode == status, f"exit status {done.returncode}\n{done.stdout}"
        self.printed = done.stdout

    def shell(self, text, status=0, folder=None):
        # `bash -e` passes over a failure on the left of `&&`, so those become lines.
        lines = text.replace(" && ", "\n")
        saved = self.folder / ".environment"
        script = f"trap 'env -0 >{saved}' EXIT\n{lines}"
        self.run(["bash", "-e", "-o", "pipefail", "-c", script], status, folder)
        self.environment = dict(item.split("=", 1) for item in saved.read_text().split("\0")[:-1])

    def python(self, text, where):
        with contextlib.chdir(self.folder), contextlib.redirect_stdout(io.StringIO()) as output:
            exec(compile(text, where, "exec"), self.names)
        self.printed = output.getvalue()

    def script(self, text, **variables):
        self.run(["python", "-c", text], **variables)

    def c_program(self, source):
        (self.folder / "host.c").write_text(source)
        self.shell("cc -Wall -Werror host.c model.so -lm -Wl,-rpath,$PWD -o host && ./host")


def uses(block, name):
    """Running CMake uses its file without naming it."""
    runs = block.language != "text" and "from" not in block.marks
    return runs and (name in block.text or (name == "CMakeLists.txt" and "cmake " in block.text))
