"""The runtime's own declarations of the driver and of cuBLAS, against NVIDIA's headers."""

import importlib.util
import os
import re
import subprocess
from pathlib import Path

import pytest

PROOF = r"""
#include <cstddef>
#include <string_view>
#include <type_traits>

#include "driver.h"
namespace ours = tensmith::runtime::cuda;

// A type as the calling convention sees it.
template <class T> struct Plain { using type = T; };
template <class T> using plain = typename Plain<T>::type;
template <class T> struct Plain<T*> { using type = plain<T>*; };
template <class T> struct Plain<const T> { using type = const plain<T>; };
template <class T> requires (std::is_enum_v<T> && !std::is_const_v<T> && sizeof(T) == sizeof(int))
struct Plain<T> { using type = int; };
template <class R, class... P> struct Plain<R(P...)> { using type = plain<R>(plain<P>...); };

// Ours are taken before NVIDIA's macros can rename them.
namespace tensmith::runtime::cuda {
#define DECLARE(name, symbol, ...) using type_of_##name = int(__VA_ARGS__);
TENSMITH_CUDA_CALLS(DECLARE)
TENSMITH_CUBLAS_CALLS(DECLARE)
}

#define CUBLASAPI
#include "cublas_without_overloads.h"
#undef CUBLASAPI
#include <cublas_v2.h>
#include <cuda.h>

template <> struct Plain<CUDA_KERNEL_NODE_PARAMS> {
  using type = ours::CUDA_KERNEL_NODE_PARAMS_v2;
};

#define TEXT(name) #name
#define EXPANDED(name) TEXT(name)
#define CALL(name, symbol, ...)                                                 \
  static_assert(std::string_view(EXPANDED(name)) == #symbol, "symbol " #name);  \
  static_assert(std::is_same_v<plain<decltype(::name)>, ours::type_of_##name>, "type " #name);
TENSMITH_CUDA_CALLS(CALL)
TENSMITH_CUBLAS_CALLS(CALL)

#define CONSTANT(name, value) static_assert(int(::name) == ours::name, "constant " #name);
TENSMITH_CUDA_CONSTANTS(CONSTANT)
TENSMITH_CUBLAS_CONSTANTS(CONSTANT)

using Node = ours::CUDA_KERNEL_NODE_PARAMS_v2;
static_assert(sizeof(Node) == sizeof(CUDA_KERNEL_NODE_PARAMS));
#define FIELD(name)                                                                        \
  static_assert(offsetof(Node, name) == offsetof(CUDA_KERNEL_NODE_PARAMS, name) &&         \
                std::is_same_v<decltype(Node::name), decltype(CUDA_KERNEL_NODE_PARAMS::name)>, \
                "field " #name);
FIELD(func) FIELD(gridDimX) FIELD(gridDimY) FIELD(gridDimZ) FIELD(blockDimX) FIELD(blockDimY)
FIELD(blockDimZ) FIELD(sharedMemBytes) FIELD(kernelParams) FIELD(extra) FIELD(kern) FIELD(ctx)
"""


def installed(pattern):
    """A file of the packages that PyTorch's CUDA build brings."""
    folders = importlib.util.find_spec("nvidia").submodule_search_locations
    return next(path for folder in folders for path in Path(folder).glob(pattern))


def complaints(declarations, folder):
    (folder / "driver.h").write_text(declarations)
    (folder / "proof.cpp").write_text(PROOF)
    # C++ gets overloads of some functions, which would make their types ambiguous.
    blas = installed("*/include/cublas_api.h").read_text()
    renamed = blas.replace("inline cublasStatus_t cublasGemm", "inline cublasStatus_t oldGemm")
    (folder / "cublas_without_overloads.h").write_text(renamed)
    headers = {installed(f"*/include/{name}").parent for name in ("cuda.h", "cublas_v2.h")}
    flags = ["-std=c++20", "-fsyntax-only", *(f"-isystem{path}" for path in headers)]
    command = [os.environ.get("CXX", "c++"), *flags, folder / "proof.cpp"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert bool(done.returncode) == bool(done.stderr), done.stderr
    return done.stderr


def exported(library):
    command = ["nm", "--dynamic", "--defined-only", "--without-symbol-versions", library]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())


@pytest.fixture(scope="module")
def declarations(repository):
    return (repository / "runtime" / "cuda" / "driver.h").read_text()


def test_the_declarations_are_those_of_nvidia(declarations, tmp_path):
    assert complaints(declarations, tmp_path) == ""


def test_a_wrong_declaration_would_show(declarations, tmp_path):
    for right, wrong in [
        ("cuMemFree_v2,", "cuMemFree,"),
        ("cuMemAlloc_v2, CUdeviceptr*, size_t", "cuMemAlloc_v2, CUdeviceptr*, unsigned"),
        ("CUDA_R_16BF, 14", "CUDA_R_16BF, 15"),
        ("gridDimX, gridDimY", "gridDimY, gridDimX"),
    ]:
        assert right in declarations
        declarations = declarations.replace(right, wrong)
    found = re.findall(
        r"error: static assertion failed.*?: (\w+ \w+)$",
        complaints(declarations, tmp_path),
        re.MULTILINE,
    )
    assert set(found) == {
        "symbol cuMemFree",
        "type cuMemAlloc",
        "constant CUDA_R_16BF",
        "field gridDimX",
        "field gridDimY",
    }


def test_the_libraries_have_the_symbols(declarations, gpu):
    symbols = set(re.findall(r"X\(cu\w+, (cu\w+)", declarations))
    blas = {name for name in symbols if name.startswith("cublas")}
    assert blas and symbols - blas
    assert blas <= exported(installed("*/lib/libcublas.so.*"))
    assert blas <= exported(gpu.CUBLAS)
    assert symbols - blas <= exported(gpu.DRIVER)
