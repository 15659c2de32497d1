"""Where the package keeps what C and C++ programs need."""

from pathlib import Path


def get_include() -> str:
    """The folder that holds `tensmith_model.h` and `tensmith/tensmith.h`."""
    return str(Path(__file__).parent / "include")


def get_cmake_dir() -> str:
    """The value of `tensmith_DIR` for CMake's `find_package(tensmith)`."""
    return str(Path(__file__).parent / "lib" / "cmake" / "tensmith")
