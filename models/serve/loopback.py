"""Keeps Ray to 127.0.0.1. Each step answers a habit of the version in requirements/serve.txt."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

HOST = "127.0.0.1"


@contextlib.contextmanager
def local_ray() -> Iterator[None]:
    """Runs a Ray of this process's own. Enter it before anything imports ray."""
    if "ray" in sys.modules:
        raise RuntimeError("ray has been imported, and has read its settings already")
    with tempfile.TemporaryDirectory(prefix="ray") as home:
        # Even with reporting off, Ray asks the clouds' metadata servers where it runs, unless its
        # home folder describes a cluster.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        os.environ["HOME"] = home
        os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)  # some may lie in the real home
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        # On any system, this keeps Ray from finding its address by way of a public name server.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        import ray

        # A TPU would be looked up at a metadata server too.
        ray.init(address="local", include_dashboard=False, resources={"TPU": 0}, _temp_dir=home)
        try:
            yield
        finally:
            ray.shutdown()


def confine_replica() -> None:
    """Once a replica is made, Serve opens a gRPC port for it on all interfaces, with no setting."""
    from ray.serve._private import replica

    add_port = replica.add_port_to_grpc_server

    def add_local_port(server: Any, address: str) -> Any:
        return add_port(server, address.replace("[::]", HOST))

    replica.add_port_to_grpc_server = add_local_port
