PYTHON ?= python3
BIN := .venv/bin
# Installing compiles the kernels.
PINS := pyproject.toml setup.py constraints.txt $(wildcard runtime/backends/kernels/*.[ch])
PACKAGES := core graphs runtime models export service

.PHONY: serve test lint bench gpu-kit gpu-check pins

serve: .venv/.installed
	@exec $(BIN)/attendant serve $(ARGS)

test: .venv/.installed-dev
	@$(BIN)/python -m compileall -q $(PACKAGES)
	$(BIN)/pytest -n 2 --dist loadgroup --no-loadscope-reorder $(ARGS)

# mypy finds a package by its folder's name, so it is shown the folders as `attendant`.
lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/typing/attendant
	for part in $(PACKAGES); do ln -sfn ../../../$$part build/typing/attendant/$$part; done
	MYPYPATH=build/typing $(BIN)/mypy -p attendant -p loadtests

bench: .venv/.installed-dev
	$(BIN)/python -m loadtests.translation.compare $(ARGS)

gpu-kit: .venv/.installed-dev
	$(BIN)/python -m loadtests.gpu.kit build/gpu-kit.tar.xz $(ARGS)

# This installs nothing. It runs with .venv if there is one, and else with the machine's Python.
gpu-check:
	mkdir -p build/gpu/attendant
	for part in $(PACKAGES); do ln -sfn ../../../$$part build/gpu/attendant/$$part; done
	if [ -f build/gpu-kit.tar.xz -a ! -d .venv ]; then tar -xf build/gpu-kit.tar.xz -C build/gpu; fi
	PATH="$(BIN):$$PATH" PYTHONPATH=build/gpu $(PYTHON) -m loadtests.gpu.check $(ARGS)

# Pins what is installed now. A local label such as torch's "+cpu" is dropped, so any build fits.
pins:
	$(BIN)/pip freeze --all --exclude pip --exclude-editable | sed 's/+.*//' > constraints.txt

$(BIN)/pip:
	$(PYTHON) -m venv .venv
	if [ "$$(uname)" = Linux ] && ! command -v nvidia-smi > /dev/null; then deploy/install-cpu-torch $@; fi

.venv/.installed: $(PINS) | $(BIN)/pip
	$(BIN)/pip install --constraint constraints.txt --editable .
	touch $@

.venv/.installed-dev: $(PINS) | $(BIN)/pip
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/.installed
