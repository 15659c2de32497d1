"""The example in models/serve answers from both replicas, and keeps to the loopback interface."""

import contextlib
import json
import os
import queue
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import tensmith
from onnx_models import build, normal

pytestmark = pytest.mark.slow

TABLES = [normal(50, 8) + 10 * version for version in range(4)]
MIX = normal(8, 3)


def save_weights(path, table):
    safetensors.numpy.save_file({"table": table, "mix": MIX}, path.with_suffix(".new"))
    path.with_suffix(".new").replace(path)


class Server:
    def __init__(self, process, port):
        self.process, self.port, self.lines = process, port, queue.SimpleQueue()
        threading.Thread(target=self.read, daemon=True).start()

    def read(self):
        for line in self.process.stdout:
            self.lines.put(line)
        self.lines.put(None)

    def await_line(self, part):
        while line := self.lines.get(timeout=300):
            if part in line:
                return line
        pytest.fail("the server has ended")

    def descendants(self):
        parents = {}
        for path in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                parents[int(path.parent.name)] = int(path.read_text().rpartition(")")[2].split()[1])
        found = [self.process.pid]
        for parent in found:
            found += [child for child in parents if parents[child] == parent]
        return found[1:]

    def listening_addresses(self):
        sockets = set()
        for process in self.descendants():
            for path in Path(f"/proc/{process}/fd").glob("*"):
                with contextlib.suppress(OSError):
                    sockets.add(os.readlink(path))
        tables = [path.read_text().splitlines()[1:] for path in Path("/proc/net").glob("tcp*")]
        rows = [line.split() for table in tables for line in table]
        return {
            row[1].split(":")[0]
            for row in rows
            if row[3] == "0A" and f"socket:[{row[9]}]" in sockets
        }

    def post(self, body):
        with contextlib.closing(HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            connection.request("POST", "/", body if isinstance(body, bytes) else json.dumps(body))
            response = connection.getresponse()
            return response.status, json.load(response), response.getheader("X-Replica")

    def ask(self, seed):
        """Gives the replica that answered, and the version of the weights that it had."""
        ids = np.random.default_rng(seed).integers(50, size=1 + seed % 9)
        status, answer, replica = self.post({"ids": ids.tolist()})
        assert status == 200, answer
        (version,) = (
            version
            for version, table in enumerate(TABLES)
            if np.allclose(answer["y"], table[ids] @ MIX, rtol=1e-5, atol=1e-4)
        )
        return replica, version

    def versions_of_both(self, pool):
        answers, deadline = set(), time.monotonic() + 120
        while len({replica for replica, _ in answers}) < 2:
            assert time.monotonic() < deadline, answers
            answers |= set(pool.map(self.ask, range(40)))
        return {version for _, version in answers}

    def reload(self):
        os.kill(self.descendants()[0], signal.SIGHUP)
        return self.await_line("replicas have")


@contextlib.contextmanager
def serving(repository, trace, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["strace", "--seccomp-bpf", "-fqq", "-o", trace, "-e", "trace=connect,bind"]
    command += [sys.executable, "-m", "models.serve", *arguments, "--port", str(port)]
    with subprocess.Popen(command, cwd=repository, stdout=subprocess.PIPE, text=True) as process:
        server = Server(process, port)
        try:
            server.await_line("serving")
            yield server
            os.kill(server.descendants()[0], signal.SIGTERM)
            assert process.wait(120) == 0  # strace outlasts every process of Ray
        finally:
            for descendant in server.descendants():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(descendant, signal.SIGKILL)


def check_refusals(server):
    for body, message in [
        (b"{", "not JSON"),
        (b"\xff", "not JSON"),
        (b"[" * 100_000, "not JSON"),
        ([1], "an object with the inputs"),
        ({"idz": [1]}, "an object with the inputs"),
        ({}, "missing input 'ids'"),
        ({"ids": [[1], [1, 2]]}, "different lengths"),
        ({"ids": [1.5]}, "numbers of type int64"),
        ({"ids": [None]}, "numbers of type int64"),
        ({"ids": [2**70]}, "numbers of type int64"),
        ({"ids": [[1]]}, "rank"),
        ({"ids": [50]}, "index 50 is out of range"),
    ]:
        status, answer, _ = server.post(body)
        assert status == 400 and message in answer["error"]


def check_replacement(server, pool, weights):
    done, seen = threading.Event(), []

    def keep_asking():
        while not done.is_set():
            seen.append(server.ask(len(seen)))

    clients = [pool.submit(keep_asking) for _ in range(3)]
    try:
        for version in 2, 3:
            save_weights(weights, TABLES[version])
            assert server.reload().startswith("2 of 2")
            assert server.versions_of_both(pool) == {version}
        save_weights(weights, TABLES[0][:7])
        assert re.match(r"0 of 2.*the file's is f32\[7, 8\]", server.reload())
        assert server.versions_of_both(pool) == {3}
    finally:
        done.set()
    for client in clients:
        client.result()
    assert {version for _, version in seen} >= {2, 3}


def test_two_replicas_serve_a_package(repository, tmp_path):
    assert shutil.which("strace"), "`scripts/setup test-full` installs strace and Ray"
    body = "rows = Gather(table, ids) y = MatMul(rows, mix)"
    model = tensmith.compile(build("int64[n] ids", body, table=TABLES[0], mix=MIX))
    package, weights, trace = (tmp_path / name for name in ("m.tsm", "w.safetensors", "trace"))
    model.save(package)
    save_weights(weights, TABLES[1])
    with (
        serving(repository, trace, package, "--weights", weights) as server,
        ThreadPoolExecutor(8) as pool,
    ):
        assert server.versions_of_both(pool) == {1}
        check_refusals(server)
        check_replacement(server, pool, weights)
        assert server.listening_addresses() <= {"0100007F", "0000000000000000FFFF00000100007F"}
        assert server.listening_addresses()
    calls = [line for line in trace.read_text().splitlines() if re.search("connect.*AF_INET", line)]
    assert calls and [line for line in calls if not re.search(r'127\.0\.0\.1"|"::1"', line)] == []
    assert [line for line in calls if "htons(53)" in line] == []
