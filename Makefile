# Everything is installed into .venv. PYTHON chooses the interpreter that it is made from.
PYTHON ?= python3
BIN := .venv/bin
CORE := Cargo.toml Cargo.lock build.rs $(shell find src -name '*.rs')

.PHONY: build demo test test-real lint bench clean

build: .venv/built

$(BIN)/maturin:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet 'pip>=25.1' 'maturin>=1.13,<2'

.venv/built: $(BIN)/maturin pyproject.toml $(CORE)
	env -u CONDA_PREFIX VIRTUAL_ENV="$(CURDIR)/.venv" $(BIN)/maturin develop --release --locked --quiet
	@touch $@

.venv/group-%: $(BIN)/maturin pyproject.toml
	$(BIN)/python -m pip install --quiet --group $*
	@touch $@

demo: build
	@$(BIN)/python examples/demo.py

test: build .venv/group-test
	cargo test --locked --quiet
	$(BIN)/python -m pytest -q

# Needs root, and apt-get unless Slurm, munge and iproute2 are installed.
test-real: build .venv/group-real
	tools/apt-install slurmctld slurmd slurm-client munge iproute2
	$(BIN)/python -m pytest -q tests/real

lint: build .venv/group-lint
	cargo fmt --check
	cargo clippy --locked --quiet --all-targets --features python -- -D warnings
	$(BIN)/ruff format --check --quiet .
	$(BIN)/ruff check --quiet .
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest --concise reaper._native

bench: build .venv/group-bench
	tools/sandbox $(BIN)/python benches/bench.py $(ARGS)

clean:
	rm -rf .venv target dist python/reaper/*.so python/reaper/reaper-helper
