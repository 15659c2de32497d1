# The everyday commands. Each first installs what it needs and the machine lacks.
#
#   make demo        compiles the model in models/ and runs it from a C program
#   make build       builds everything; PRESET names a preset of CMakePresets.json
#   make wheel       builds the Python package's wheel, in dist/
#   make test        runs the C++ and Python tests, except the slow ones
#   make test-full   runs all tests, and the C++ tests again under sanitizers
#   make fuzz        fuzzes the readers of files; FUZZ_TARGETS and FUZZ_SECONDS pick and time them
#   make bench       times models beside other engines, and rewrites docs/performance.md
#   make bench-quantized    times int8 models beside ONNX Runtime; QUANTIZED_FLAGS picks parts
#   make bench-generation   checks and times text generation; GENERATION_FLAGS picks parts
#   make gpu-check   builds a folder that checks and times CUDA code on a machine with a GPU
#   make lint        checks the code with clang-format, ruff, mypy and clang-tidy
#   make format      rewrites the code in the project's layout

PRESET := release
BUILD := build-$(PRESET)
DEMO := $(BUILD)/demo
TENSMITH := $(BUILD)/tools/tensmith
PYTHON := .venv/bin/python
JOBS := $(shell nproc)
FUZZ_TARGETS := npy onnx package pt2 safetensors sizes text
FUZZ_SECONDS := 600
BENCH_FLAGS := --page docs/performance.md

# The NVRTC of the test environment, so that the tests need no CUDA toolkit.
NVRTC = $(shell ls $(CURDIR)/.venv/lib/*/site-packages/nvidia/*/lib/libnvrtc.so.* 2>/dev/null | head -1)
TEST_ENVIRONMENT = TENSMITH_BUILD_DIR=$(BUILD) TENSMITH_NVRTC="$${TENSMITH_NVRTC:-$(NVRTC)}"

# uv installs no bytecode. Unless Python may cache it, every process compiles PyTorch's source again.
unexport PYTHONDONTWRITEBYTECODE

# $(call files,PATTERN...) gives the project's files, committed or not, that match.
files = $(wildcard $(shell git ls-files --cached --others --exclude-standard $(1)))
FORMATTED_FILES = $(call files,'*.c' '*.cpp' '*.h' '*.hpp' '*.cuh' '*.js')

.PHONY: build demo wheel test test-full test-cpp gpu-check lint format configure demo-library
.PHONY: fuzz bench bench-quantized bench-generation python-module
.NOTPARALLEL:

build: configure
	cmake --build --preset $(PRESET)

demo: demo-library
	$(CC) -I$(DEMO) models/demo.c $(DEMO)/model.so -lm -Wl,-rpath,'$$ORIGIN' -o $(DEMO)/demo
	$(DEMO)/demo models/shapes.txt

wheel: setup-build
	.venv/bin/uv build --wheel --python $(PYTHON) --out-dir dist

test: setup-test test-cpp
	$(TEST_ENVIRONMENT) $(PYTHON) -m pytest -m "not slow"

test-full: setup-test-full test-cpp
	$(TEST_ENVIRONMENT) $(PYTHON) -m pytest
	$(MAKE) test-cpp PRESET=sanitize

# Under the sanitizers, NVRTC finds its second library only on the loader's path.
test-cpp: build
	$(TEST_ENVIRONMENT) LD_LIBRARY_PATH="$(dir $(NVRTC))$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH}" \
	  ctest --preset $(PRESET) --parallel $(JOBS)

# A block that is only reserved, such as a text's zeros, may fail to come; the reader must say so.
fuzz: setup-fuzz python-module
	$(MAKE) build PRESET=fuzz
	PYTHONPATH=$(BUILD)/python:. $(PYTHON) tests/python/fuzz_seeds.py build-fuzz/corpus $(FUZZ_TARGETS)
	mkdir -p build-fuzz/findings
	cd build-fuzz && for target in $(FUZZ_TARGETS); do \
	  ASAN_OPTIONS=allocator_may_return_null=1:max_allocation_size_mb=1024 \
	  tests/fuzz/$${target}_fuzzer corpus/$$target -max_total_time=$(FUZZ_SECONDS) -timeout=60 \
	    -rss_limit_mb=4096 -artifact_prefix=findings/$$target- || exit; done

bench: setup-bench python-module
	PYTHONPATH=$(BUILD)/python $(PYTHON) -m models.benchmark $(BENCH_FLAGS)

bench-quantized: setup-bench python-module
	PYTHONPATH=$(BUILD)/python $(PYTHON) -m models.benchmark.quantized $(QUANTIZED_FLAGS)

bench-generation: setup-bench python-module
	PYTHONPATH=$(BUILD)/python $(PYTHON) -m models.benchmark.generation $(GENERATION_FLAGS)

gpu-check: setup-test python-module
	$(TEST_ENVIRONMENT) PYTHONPATH=$(BUILD)/python $(PYTHON) -m models.gpu_check $(BUILD)/gpu-check

# clang-tidy reads the build's precompiled and generated headers.
lint: setup-lint build demo-library
	@echo clang-format && clang-format-22 --dry-run --Werror $(FORMATTED_FILES)
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy
	clang-tidy-22 --quiet $(call files,'*.c') -- -std=c99 -Wall -Wextra -I$(DEMO) -Iruntime -Iruntime/loader
	@echo clang-tidy && $(PYTHON) scripts/tidy.py $(BUILD) $(call files,'*.cpp')

format: setup-lint
	@echo clang-format && clang-format-22 -i $(FORMATTED_FILES)
	$(PYTHON) -m ruff check --select I --fix
	$(PYTHON) -m ruff format

demo-library: configure
	cmake --build --preset $(PRESET) --target tensmith_cli
	mkdir -p $(DEMO)
	$(TENSMITH) compile models/shapes.onnx -o $(DEMO)/model.so

python-module: configure
	cmake --build --preset $(PRESET) --target tensmith_python

configure: setup-build $(BUILD)/build.ninja

# Ninja reruns CMake for every other change.
$(BUILD)/build.ninja: CMakePresets.json
	cmake --preset $(PRESET)

setup-%:
	@scripts/setup $*
