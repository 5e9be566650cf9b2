# Every target makes .venv first, with only the packages that it needs. Works with macOS's make 3.81.

PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)
BIN := .venv/bin
PIP_INSTALL = $(BIN)/python -m pip install --disable-pip-version-check --no-compile
STACK ?= dev
OUT ?= rendered/$(STACK)
# Packages are installed with no bytecode. With this variable, every process would compile its imports anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help start setup test test-newest test-cluster test-all test-faults lint docs console bench render clean
.NOTPARALLEL:

help:
	@sed -n 's/^\([a-z-]*\):.* ## /\1|/p' Makefile | awk -F'|' '{printf "make %-14s%s\n", $$1, $$2}'

start: .venv/with-base ## Run the platform on this machine, with an example function
	@exec $(BIN)/fissile start --example examples/hello $(ARGS)

setup: .venv/with-pulumi ## Install what `fissile` and `pulumi up` need

test: .venv/with-test ## Run the tests that need only Python
	$(BIN)/python -m pytest -m "not full" -n 2 $(ARGS)

test-newest: .venv/with-test ## Run those tests on the newest Python, which micromamba installs
	$(BIN)/python -m tests.harness newest $(ARGS)

test-cluster: .venv/with-test ## Run the rest: root on Debian, or FISSILE_TEST_KUBECONFIG
	$(BIN)/python -m tests.harness install
	$(BIN)/python -m tests.harness test $(ARGS)

test-all: .venv/with-test ## Run every test, with the slow ones that CI leaves out: make test-all ARGS=tests/cluster
	$(BIN)/python -m tests.harness install
	$(BIN)/python -m pytest --long $(ARGS)

test-faults: .venv/with-test ## Run every fault case, for over an hour: make test-faults EARLIER=commit
	$(BIN)/python -m tests.harness install
	FISSILE_TEST_EARLIER="$(EARLIER)" $(BIN)/python -m pytest --long -rP tests/faults tests/cluster/test_faults.py $(ARGS)

lint: .venv/with-test .venv/with-lint ## Check style, types and layers
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

console: .venv/with-test console/node_modules/.package-lock.json ## Build the console's page into the package; needs Node
	$(BIN)/python -m tools.console_types > console/src/types.ts
	cd console && npm run --silent format && npm run --silent check && npm run --silent build

docs: .venv/with-test ## Regenerate the pages of docs/reference that come from the source
	$(BIN)/python -m tools.reference

bench: .venv/with-test ## Measure speed and size, or some parts: make bench ARGS="--target cluster warm"
	$(BIN)/python -m benchmarks $(ARGS)

render: .venv/with-pulumi ## Write a stack's manifests: make render STACK=prod OUT=folder
	$(BIN)/python -m fissile_pulumi.render "$(STACK)" "$(OUT)"

clean: ## Remove .venv and the checkers' caches
	rm -rf .venv console/node_modules .mypy_cache .ruff_cache .pytest_cache .import_linter_cache .hypothesis

$(BIN)/pip3:
	@test -n "$(PYTHON)" || { echo "Fissile needs Python 3.11 or later. Install it, or pass PYTHON=/its/path." >&2; exit 1; }
	@echo "Making .venv with $(PYTHON)"
	@$(PYTHON) -m venv .venv

console/node_modules/.package-lock.json: console/package-lock.json
	cd console && npm ci --silent --ignore-scripts --no-audit --no-fund

.venv/with-%: pyproject.toml constraints.txt | $(BIN)/pip3
	@echo "Installing the $* packages into .venv"
	@$(PIP_INSTALL) --quiet -c constraints.txt -e '.$(patsubst %,[%],$(filter-out base,$*))'
	@touch $@
