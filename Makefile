# `make fuzz` and `make test` do all the set-up. To test your own torch build, pass the
# interpreter that has it, and no torch is installed: make fuzz PYTHON=/path/to/python
PYTHON ?= python3
TORCH ?= torch==2.13.0
VENV ?= .venv
TIME ?= 2m
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet

.PHONY: fuzz test lint bench eval soak reports docs compiler

fuzz: $(VENV)/.product
	$(BIN)/dtfuzz run --time $(TIME)
	$(BIN)/dtfuzz triage

test: $(VENV)/.development
	$(BIN)/python -m pytest -n auto --dist loadfile --no-loadscope-reorder $(ARGS)

lint: $(VENV)/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# These three fail on a regression from benchmarks/figures.toml. ONLY names some of the scripts.
bench: $(VENV)/.development
	$(BIN)/python benchmarks/figures.py bench $(ONLY)

eval: $(VENV)/.development
	$(PIP) --editable '.[eval]'
	$(BIN)/python benchmarks/figures.py eval $(ONLY)

soak: $(VENV)/.development
	$(BIN)/python benchmarks/figures.py soak

reports: $(VENV)/.development
	$(BIN)/python benchmarks/sign_reports.py $(ARGS)

docs: $(VENV)/.development
	$(BIN)/python docs/cli_reference.py

compiler:
	@command -v $(or $(filter-out g++ c++,$(CXX)),g++) >/dev/null || command -v clang++ >/dev/null || { \
		echo "Inductor needs a C++ compiler: install g++ (apt install g++, dnf install gcc-c++," \
			"or xcode-select --install), or set CXX." >&2; exit 2; }

# An interpreter that has torch lends its packages to the environment, so pip leaves torch alone.
# Once the environment is activated it is that interpreter, and must not lend to itself.
$(VENV)/.product: pyproject.toml | compiler
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "dtfuzz needs Python 3.11 or newer: pass PYTHON=")'
	$(PYTHON) -m venv $(VENV)
	@own=$$($(PYTHON) -c 'import importlib.util as u, site; print(site.getsitepackages()[0] if u.find_spec("torch") else "")'); \
	if [ -n "$$own" ] && [ "$(origin TORCH)" = file ]; then \
		echo "using the torch of $(PYTHON)"; \
		[ "$$own" -ef "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')" ] || \
		$(BIN)/python -c 'import site, sys; open(site.getsitepackages()[0] + "/zz_own_torch.pth", "w").write(f"import site; site.addsitedir({sys.argv[1]!r})\n")' "$$own"; \
	else echo "installing $(TORCH)"; $(PIP) '$(TORCH)'; fi
	$(PIP) --editable .
	@touch $@

$(VENV)/.development: $(VENV)/.product
	$(PIP) --editable '.[dev,web,ray]'
	@touch $@
