# Everything is installed into .venv. PYTHON chooses the interpreter that it is made from.
PYTHON ?= python3
BIN := .venv/bin
CORE := Cargo.toml Cargo.lock build.rs $(shell find src -name '*.rs')

.PHONY: build demo test test-real test-vllm test-cluster lint launchers bench bench-sizes clean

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

# Needs root, and apt-get unless Slurm, munge, iproute2 and Open MPI are installed.
test-real: build .venv/group-real
	tools/apt-install slurmctld slurmd slurm-client munge iproute2 openmpi-bin
	$(BIN)/python -m pytest -q tests/real

# Not part of CI: vLLM takes 7 GB, in an environment of its own. It needs Python 3.11 to 3.14, and no GPU.
test-vllm: build .venv/group-test .venv-vllm/installed
	$(BIN)/python -m pytest -q tests/vllm

.venv-vllm/installed: tests/vllm/install
	tests/vllm/install $(PYTHON) .venv-vllm
	@touch $@

# Needs root on Debian 12. For one test: ARGS="--kernel 5.10 tests/cluster -k epilog".
test-cluster: $(BIN)/maturin
	tools/cluster/run $(ARGS)

lint: build .venv/group-lint
	cargo fmt --check
	cargo clippy --locked --quiet --all-targets --features python -- -D warnings
	$(BIN)/ruff format --check --quiet .
	$(BIN)/ruff check --quiet .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest --concise reaper._native

# What the table of saves runs. It leaves out, and names, any launcher that is not on the PATH.
launchers: .venv/group-launchers
	-[ "$$(id -u)" != 0 ] || tools/apt-install openmpi-bin

bench: build .venv/group-bench $(if $(filter --short,$(ARGS)),,launchers)
	tools/sandbox $(BIN)/python benches/bench.py $(ARGS)

bench-sizes: build .venv/group-bench
	tools/apt-install time
	tools/sandbox $(BIN)/python benches/sizes.py $(ARGS)

clean:
	rm -rf .venv .venv-vllm target dist python/reaper/*.so python/reaper/reaper-helper
