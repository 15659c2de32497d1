"""Completes an installed package with the shared libraries that it needs, and with their notices.

`cmake --install --component python` runs this. The loader takes two libraries of one name for the
same, so each copy gets a name of its own. It then neither replaces nor yields to another package's.
"""

import argparse
import hashlib
import importlib.metadata
import re
import shutil
import subprocess
import sys
from pathlib import Path

# glibc, and GCC's runtime, of which a process must have one copy.
SYSTEM_LIBRARY = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|stdc\+\+|gcc_s))\.so.*")
# The build compiles their code into the package.
PYTHON_PACKAGES = ["nanobind", "numpy", "onnx"]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def find_dependencies(binaries: list[Path]) -> dict[str, Path]:
    """Direct and indirect ones, by the name that the loader asks for."""
    listing = output_of("ldd", *binaries)
    if missing := re.findall(r"(\S+) => not found", listing):
        sys.exit(f"bundle.py: cannot find {', '.join(missing)}")
    own = {binary.name for binary in binaries}
    return {
        name: Path(path)
        for name, path in re.findall(r"(\S+) => (.+) \(0x", listing)
        if name not in own and not SYSTEM_LIBRARY.fullmatch(Path(name).name)
    }


def bundle_libraries(libraries: dict[str, Path], package: Path, patchelf: str) -> None:
    """A wheel cannot hold links, so each file has the name that the loader asks for."""
    binaries = [*package.glob("_native.*.so"), package / "bin/tensmith"]
    binaries.append(package / "lib/libtensmith.so")
    renamed = {}
    for name, path in libraries.items():
        digest = hashlib.sha256(path.read_bytes()).hexdigest()[:8]
        renamed[name] = name.replace(".so", f"-tensmith-{digest}.so", 1)
        binaries.append(shutil.copyfile(path, package / "lib" / renamed[name]))
        output_of(patchelf, "--set-soname", renamed[name], binaries[-1])
    for binary in binaries:
        needed = [n for n in output_of(patchelf, "--print-needed", binary).split() if n in renamed]
        if not needed:
            continue
        replacements = [word for n in needed for word in ("--replace-needed", n, renamed[n])]
        output_of(patchelf, *replacements, binary)
        if binary.parent.name == "lib":
            output_of(patchelf, "--force-rpath", "--set-rpath", "$ORIGIN", binary)


def find_system_notices(path: Path) -> tuple[str, list[Path]]:
    """The name and the notices of the system's package that a file came from."""
    real = str(path.resolve())
    # Where /lib is a link to /usr/lib, the package may list either.
    for name in (real, real.removeprefix("/usr")):
        if shutil.which("dpkg-query"):
            found = subprocess.run(["dpkg-query", "--search", name], capture_output=True, text=True)
            owner = re.split("[:,]", found.stdout)[0]
            notice = Path("/usr/share/doc", owner, "copyright")
            if found.returncode == 0 and notice.is_file():
                cited = re.findall(r"/usr/share/common-licenses/[\w.+-]*\w", notice.read_text())
                return owner, [notice, *filter(Path.is_file, map(Path, cited))]
    return path.name, []


def find_python_notices(name: str) -> tuple[str, list[Path]]:
    files = importlib.metadata.files(name) or []
    return name, [
        Path(str(file.locate()))
        for file in files
        if file.parts[0].endswith(".dist-info")
        and file.parts[1:-1] in ((), ("licenses",))
        and file.name.startswith(("LICENSE", "NOTICE"))
    ]


def bundle_notices(sources: list[Path], folder: Path) -> None:
    found = [*map(find_system_notices, sources), *map(find_python_notices, PYTHON_PACKAGES)]
    for owner, notices in dict(found).items():
        if not notices:
            print(f"bundle.py: found no notice for {owner}; add it to share this package")
        for notice in notices:
            (folder / owner).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(notice, folder / owner / notice.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package", type=Path, help="the installed folder `tensmith`")
    parser.add_argument("--patchelf", required=True)
    parser.add_argument("--built", type=Path, nargs="+", help="its binaries, in the build folder")
    parser.add_argument("--inside", type=Path, nargs="+", help="a file of each library built in")
    arguments = parser.parse_args()
    if not shutil.which(arguments.patchelf):
        sys.exit("bundle.py: install patchelf, and run CMake again")
    libraries = find_dependencies(arguments.built)
    bundle_libraries(libraries, arguments.package, arguments.patchelf)
    bundle_notices([*libraries.values(), *arguments.inside], arguments.package / "licenses")


if __name__ == "__main__":
    main()
