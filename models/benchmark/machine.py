"""Describes the hardware and software of a run."""

import json
import os
import platform
import subprocess
from collections.abc import Iterable
from importlib import metadata


def core_count() -> int:
    return len(os.sched_getaffinity(0))


def describe() -> str:
    listing = subprocess.check_output(["lscpu", "--json"], env={**os.environ, "LC_ALL": "C"})
    facts = {entry["field"]: entry["data"] for entry in json.loads(listing)["lscpu"]}
    flags = facts.get("Flags:", "").split()
    vectors = {"avx512f": "AVX-512", "avx2": "AVX2", "asimd": "Neon"}
    parts = [
        facts.get("Model name:", platform.machine()),
        "virtual" if "Hypervisor vendor:" in facts else "",
        f"{core_count()} logical CPUs",
        f"{facts.get('Thread(s) per core:', 1)} per core",
        next((name for flag, name in vectors.items() if flag in flags), ""),
        f"{facts['L3 cache:'].partition(' (')[0]} of L3" if "L3 cache:" in facts else "",
    ]
    return ", ".join(filter(None, parts))


def versions(packages: Iterable[str]) -> dict[str, str]:
    import tensmith  # a build folder has no package metadata

    return {
        package: tensmith.__version__ if package == "tensmith" else metadata.version(package)
        for package in packages
    }
