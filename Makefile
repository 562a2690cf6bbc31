PYTHON ?= python3
HOST_PYTHON ?= python3.12
BIN := .venv/bin
PIP := -m pip install --quiet --disable-pip-version-check
# With a driver present, install the CuPy that matches it.
CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: \(1[23]\)\..*/[cuda\1]/p')

.PHONY: demo test lint bench gpu-check gpu-wheels stubs

demo: .venv/.product
	$(BIN)/nearvote demo

test: .venv/.tools
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadgroup

lint: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.tools
	$(BIN)/python -m benchmarks.cpu

# It runs from source, on whichever Python has CuPy, and changes nothing in that Python.
gpu-check: $(if $(wildcard build/gpu-wheels/*.whl),build/gpu-site)
	PYTHONPATH=client:kernels:server:build/gpu-site:$$PYTHONPATH $(PYTHON) -m benchmarks.gpu.check $(ARGS)

# What an offline GPU host with CuPy and torch lacks. Copy the folder there with the source.
gpu-wheels:
	rm -rf build/gpu-wheels
	$(PYTHON) -m pip download --quiet --no-deps --only-binary=:all: --dest build/gpu-wheels \
		--python-version 3.12 --platform manylinux2014_x86_64 --platform manylinux_2_28_x86_64 \
		flashlib grpcio grpcio-health-checking grpcio-reflection protobuf

build/gpu-site: $(wildcard build/gpu-wheels/*.whl)
	rm -rf $@
	$(PYTHON) $(PIP) --no-index --no-deps --no-compile --target $@ $^

stubs: .venv/.tools
	$(BIN)/python proto/generate.py client

.venv/.product: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python $(PIP) -e '.$(CUDA)'
	touch $@

.venv/.tools: .venv/.product
	$(BIN)/python $(PIP) --group dev $(if $(CUDA),,--group no-gpu)
	touch $@

# A stand-in for an offline GPU host, on which the tests rehearse the GPU check.
.venv-gpu-host/.ready: pyproject.toml
	$(HOST_PYTHON) -m venv .venv-gpu-host
	.venv-gpu-host/bin/python $(PIP) --upgrade pip
	.venv-gpu-host/bin/python $(PIP) --group gpu-host
	touch $@
