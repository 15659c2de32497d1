"""Shell completion: what is offered, and what real shells make of it."""

import os
import pty
import select
import shlex
import signal
import time

import onnx
import pytest

from onnx_models import build

AWKWARD = "a b;$(touch injected)"


@pytest.fixture(scope="module")
def folder(cli, tmp_path_factory):
    path = tmp_path_factory.mktemp("completion")
    model = build("float[batch, length] ids, float[2] other", "y = Neg(ids) z = Neg(other)")
    model.graph.input[1].name = model.graph.node[1].input[0] = AWKWARD
    onnx.save(model, path / "source.onnx")
    cli("compile", "source.onnx", "-o", "my model.so", cwd=path)
    cli("compile", "source.onnx", "-o", "p.tsm", "--target", "aarch64,x86-64-v2", cwd=path)
    (path / "sample.npy").touch()
    (path / "samples").mkdir()
    return path


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("co", ["compile", "completion"]),
        ("_", []),
        ("--v", ["--version"]),
        ("explode --", []),
        ("completion ", ["bash", "fish", "zsh"]),
        ("compile --pre", ["--precision"]),
        ("compile --precision f", ["fp16", "fp32"]),
        ("compile --quantize=int8", ["--quantize=int8", "--quantize=int8-weights"]),
        ("compile --train adam", ["adam", "adamax", "adamw"]),
        ("compile --target aarch64,cuda", ["aarch64,cuda:sm_80", "aarch64,cuda:sm_90"]),
        ("opt graph.ir -p dce,simp", ["dce,simplify"]),
        ("compile -o out.so source.onnx --dim ", ["batch=", "length="]),
        ("compile source.onnx --vjp i", ["ids"]),
        ("bench 'my model.so' --dim batch=1 --dim l", ["length="]),
        ("bench my\\ model.so --shape ", [f"{AWKWARD}=", "ids="]),
        ('run "my model.so" --input ids=x.npy a', [f"{AWKWARD}="]),
        ("run p.tsm --entry ", ["main"]),
        ("run p.tsm --target ", ["aarch64", "x86-64-v2"]),
        ("bench missing.so --dim ", []),
        ("bench sample.npy --dim ", []),
        ("bench p.tsm --threads ", []),
        ("compile ", "files"),
        ("compile source.onnx -o ", "files"),
        ("compile source.onnx --entry decode=", "files"),
        ("run p.tsm --input ids=", "files"),
        ("run p.tsm --input sam", "files"),
        ("run p.tsm --output ", "folders"),
    ],
)
def test_candidates(cli, folder, line, expected):
    done = cli("__complete", f"tensmith {line}", cwd=folder)
    kind, _, *words = done.stdout.splitlines()
    assert (words if kind == "words" else kind) == expected
    assert done.stderr == ""


def test_every_flag_of_the_help_is_offered(cli):
    commands = cli("__complete", "tensmith ").stdout.split()[1:]
    assert {"compile", "verify"} < set(commands)
    for command in commands:
        offered = cli("__complete", f"tensmith {command} --").stdout.splitlines()[2:]
        rows = [row.split() for row in cli(command, "--help").stdout.splitlines()]
        listed = [row[0].split(",")[-1] for row in rows if row and row[0].startswith("-")]
        assert offered == sorted(set(listed))


SHELLS = {
    "bash": (["bash", "--norc", "-i"], "source <(tensmith completion bash)"),
    "zsh": (
        ["zsh", "-f", "-i"],
        "autoload compinit; compinit -D -u; source <(tensmith completion zsh)",
    ),
    "fish": (["fish", "--no-config", "-i"], "tensmith completion fish | source"),
}
TYPED = {
    "compi\t--prec\tb\t": ["compile", "--precision", "bf16"],
    "compile sou\t--target cuda:sm_8\t": ["compile", "source.onnx", "--target", "cuda:sm_80"],
    "compile --precision=b\t": ["compile", "--precision=bf16"],
    "bench my\ts\t--dim b\t1": ["bench", "my model.so", "--dim", "batch=1"],
    "run p.tsm -i i\tsample.\t": ["run", "p.tsm", "-i", "ids=sample.npy"],
    "run p.tsm -i a\tx": ["run", "p.tsm", "-i", f"{AWKWARD}=x"],
}


def type_into(command, text, folder, environment):
    """Runs a shell on a terminal until it exits."""
    child, terminal = pty.fork()
    if child == 0:
        os.chdir(folder)
        os.execvpe(command[0], command, environment)
    os.write(terminal, text.encode())
    shown, deadline = b"", time.monotonic() + 120
    try:
        while select.select([terminal], [], [], max(0, deadline - time.monotonic()))[0]:
            shown += os.read(terminal, 4096)
    except OSError:
        pass  # the shell has closed the terminal
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    os.close(terminal)
    return shown.decode(errors="replace")


@pytest.mark.parametrize(
    "shell", ["bash", *(pytest.param(name, marks=pytest.mark.slow) for name in ("zsh", "fish"))]
)
@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_real_shell_completes(cli_path, folder, tmp_path, shell):
    log = tmp_path / "calls"
    spy = tmp_path / "tensmith"
    spy.write_text(
        "#!/bin/sh\n"
        f'case $1 in __complete|completion) exec {shlex.quote(str(cli_path))} "$@";; esac\n'
        f"printf '%s\\t' \"$@\" >>{log}; echo >>{log}\n"
    )
    spy.chmod(0o755)
    command, start = SHELLS[shell]
    lines = [start, *(f"tensmith {keys}" for keys in TYPED), "exit"]
    environment = {"PATH": f"{tmp_path}:{os.defpath}", "HOME": str(tmp_path), "TERM": "xterm"}
    shown = type_into(command, "".join(f"{line}\n" for line in lines), folder, environment)
    calls = [line.split("\t")[:-1] for line in log.read_text().splitlines()]
    assert calls == list(TYPED.values()), shown
    assert not (folder / "injected").exists()
