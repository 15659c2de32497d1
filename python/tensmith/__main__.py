"""Starts the command-line program that is installed inside the package."""

import os
import signal
import sys
from pathlib import Path

from tensmith._folders import get_cmake_dir, get_include
from tensmith._gpu.nvidia import library_folders


def main() -> None:
    for flag, find in (("--include-dir", get_include), ("--cmake-dir", get_cmake_dir)):
        if sys.argv[1:] == [flag]:
            print(find())
            return
    if folders := library_folders():
        given = os.environ.get("LD_LIBRARY_PATH")
        os.environ["LD_LIBRARY_PATH"] = ":".join(map(str, [given, *folders] if given else folders))
    # Python ignores SIGPIPE, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "bin" / "tensmith", ["tensmith", *sys.argv[1:]])


if __name__ == "__main__":
    main()
