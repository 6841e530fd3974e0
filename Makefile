PYTHON ?= python3
BIN := .venv/bin
CPP := $(wildcard csrc/*)
PAGE := src/partwhole/explorer/page
PRETTIER := npx --yes prettier@3.6.2 --print-width 120 --log-level warn
TSC := npx --yes --package typescript@5.9.3 tsc

.PHONY: demo test types pytest docs gpu format install

demo: install
	$(BIN)/python -c 'import partwhole; partwhole.data.write_pieces("runs/demo-pieces")'
	$(BIN)/partwhole train runs/demo-pieces --model pose --minutes 2 --out runs/demo --overwrite
	$(BIN)/partwhole evaluate runs/demo
	$(BIN)/partwhole locate runs/demo runs/demo-pieces/test/0.jpg --out runs/demo-drawn --votes

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(CPP)
	$(BIN)/lint-imports
	$(MAKE) --no-print-directory --jobs=2 types pytest

types: install
	$(BIN)/mypy
ifeq ($(shell command -v npx),)
	@echo "Skipping the checks of the explorer's JavaScript, which need Node.js."
else
	$(PRETTIER) --check $(PAGE)
	$(TSC) --project .
endif

pytest: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses logical --maxprocesses 4 --dist worksteal

docs: install
	$(BIN)/mkdocs build

# Installs nothing, so it needs no network. BIN is the folder of a Python that has a CUDA build of PyTorch.
gpu:
	$(BIN)/python -c 'import sys, torch; torch.cuda.is_available() or sys.exit("PyTorch finds no CUDA device")'
	$(BIN)/python -m pytest tests/gpu
	$(BIN)/python -m partwhole bench gpu

format: install
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(CPP)
	$(PRETTIER) --write $(PAGE)

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt CMakeLists.txt $(CPP)
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("partwhole needs Python 3.11 or later: run make with PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@
