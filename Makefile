# Every target sets up what it needs in .venv. `make -j2 test` runs the suites side by side.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

PYTEST := "$(BIN)/python" -m pytest
TORCH_TESTS := tests/coverage tests/pytorch tests/split
CXX_FILES := $(shell find native tests/native tests/cuda benchmarks -name third_party -prune -o \( -name '*.cpp' -o -name '*.h' \) -print)
BUILT := $(VENV)/.built
FOR_TESTS := $(BUILT) $(VENV)/.test-packages
FOR_LINT := $(VENV)/.lint-packages

.PHONY: demo install test test-main test-torch test-tf test-native test-cuda test-install test-install-all test-slow
.PHONY: gpu bench lint lint-python lint-native format clean

demo: $(BUILT)
	@"$(BIN)/samebits" demo

install: $(FOR_TESTS) $(FOR_LINT)

# The longest first, so that two jobs end together.
test: test-main test-torch test-native test-tf test-cuda test-install

test-main: $(FOR_TESTS)
	$(PYTEST) $(addprefix --ignore=,$(TORCH_TESTS) tests/tf tests/native tests/cuda tests/install)

test-torch: $(FOR_TESTS)
	$(PYTEST) $(TORCH_TESTS)

test-native: $(FOR_TESTS)
	$(PYTEST) tests/native

# It needs no GPU.
test-cuda: $(FOR_TESTS)
	$(PYTEST) tests/cuda

# TensorFlow changes the floating-point settings of the process that imports it.
test-tf: $(FOR_TESTS)
	$(PYTEST) tests/tf

test-install: $(FOR_TESTS)
	$(PYTEST) tests/install

# From a wheel, the sdist and a git URL, and on every supported Python that the machine has.
test-install-all: $(FOR_TESTS)
	$(PYTEST) -m '' -rs tests/install

test-slow: $(FOR_TESTS)
	$(PYTEST) -m slow --ignore=tests/tf --ignore=tests/cuda --ignore=tests/install
	$(PYTEST) -m slow tests/cuda
	$(PYTEST) -m slow tests/tf

# For a machine with a GPU and no network, so it uses that machine's Python. `make gpu PARTS=selftest` runs one part.
gpu:
	$(PYTHON) tools/gpu.py $(PARTS)

bench: $(FOR_TESTS)
	"$(BIN)/python" -m benchmarks

lint: lint-python lint-native

lint-python: $(FOR_LINT)
	ruff check .
	ruff format --check .
	lint-imports --no-cache --no-logo
	mypy

lint-native: $(FOR_LINT)
	clang-format --dry-run --Werror $(CXX_FILES)
	"$(BIN)/python" tools/tidy.py

format: $(FOR_LINT)
	ruff check --fix-only .
	ruff format .
	clang-format -i $(CXX_FILES)

clean:
	rm -rf .venv build

$(VENV)/.created:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("samebits needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv "$(VENV)"
	@touch $@

$(VENV)/.%-packages: $(wildcard requirements/*.txt) $(VENV)/.created
	"$(BIN)/python" -m pip install --quiet --no-compile -r requirements/$*.txt
	@touch $@

# One pip at a time, even under -j.
$(VENV)/.test-packages: | $(BUILT)
$(VENV)/.lint-packages: | $(VENV)/.test-packages

# Python sources are used in place. Listing folders too catches a deleted file.
$(BUILT): $(VENV)/.demo-packages pyproject.toml CMakeLists.txt $(shell find native)
	@echo "Compiling the kernels; the first time takes a minute or two."
	"$(BIN)/python" -m pip install --quiet --no-build-isolation --no-deps --editable .
	@touch $@
