PYTHON ?= python3
BIN := .venv/bin
PIP := -m pip install --quiet --disable-pip-version-check
# With a driver present, install the CuPy that matches it.
CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: \(1[23]\)\..*/[cuda\1]/p')

.PHONY: demo test lint bench gpu-check stubs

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

# It installs nothing: it runs on whichever Python has CuPy.
gpu-check:
	PYTHONPATH=client:kernels:server:$$PYTHONPATH $(PYTHON) -m benchmarks.gpu_check $(ARGS)

stubs: .venv/.tools
	$(BIN)/python proto/generate.py client

.venv/.product: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python $(PIP) -e '.$(CUDA)'
	touch $@

.venv/.tools: .venv/.product
	$(BIN)/python $(PIP) --group dev
	touch $@
