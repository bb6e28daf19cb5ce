# Each target sets up what it needs in a local virtual environment.
PYTHON ?= python3
INSTALL_INPUTS := pyproject.toml setup.py $(wildcard src/ircache/_memory/c/*)
export PATH := $(PATH):$(abspath .envs/valkey/bin):$(abspath .envs/minio/bin)

.PHONY: demo test test-slow test-torch lint bench bench-quick bench-production clean

demo: .venv/ready
	.venv/bin/python examples/demo.py

test: .venv/ready
	.venv/bin/python -m pytest -q -n auto --maxprocesses 4 -m "not slow"

test-slow: .venv/ready .envs/valkey/ready .envs/minio/ready
	.venv/bin/python -m pytest -q -n auto --maxprocesses 4 -m slow

# torch is too large for CI.
test-torch: .venv-torch/ready
	.venv-torch/bin/python -m pytest -q --torch tests/integration/torch_compile

lint: .venv/ready
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy

bench: .venv-bench/ready $(if $(shell command -v micromamba),.envs/valkey/ready .envs/minio/ready .envs/upstream/ready)
	.venv-bench/bin/python benchmarks/run.py --upstream .envs/upstream/bin/python

bench-quick: .venv-bench/ready
	.venv-bench/bin/python benchmarks/run.py --quick

bench-production: .venv-production/ready
	.venv-production/bin/python benchmarks/bench_production.py $(ARGS)

clean:
	rm -rf .venv .venv-* .envs build dist src/*.egg-info src/ircache/_memory/*.so

# Dependency groups need pip 25.1.
define install
	$(@D)/bin/python -m pip install -q "pip>=25.1"
	$(@D)/bin/python -m pip install -q $(1)
	touch $@
endef

.venv/ready: $(INSTALL_INPUTS)
	$(PYTHON) -m venv .venv
	$(call install,-e ".[prometheus]" -e ".[s3]" --group iree --group test --group lint)

.venv-torch/ready: $(INSTALL_INPUTS)
	$(PYTHON) -m venv .venv-torch
	$(call install,-e . --group torch)

.venv-bench/ready: $(INSTALL_INPUTS)
	$(PYTHON) -m venv .venv-bench
	$(call install,-e ".[cute]" -e ".[numba]" --group iree --group jax --group bench)

# The kernels are only compiled, so their own requirements, which are for a GPU, are left out.
.venv-production/ready: $(INSTALL_INPUTS)
	$(PYTHON) -m venv .venv-production
	$(@D)/bin/python -m pip install -q --no-deps \
		triton==3.9.0 flash-attn-4==4.0.0b43 quack-kernels==0.6.5
	$(call install,-e ".[redis]" torch==2.13.0 nvidia-cutlass-dsl==4.9.0 einops "apache-tvm-ffi<0.2")

.envs/upstream/ready: $(INSTALL_INPUTS)
	test -d $(@D) || micromamba create -q -y -p $(abspath $(@D)) -c conda-forge \
		python=3.12 mlir-python-bindings=19.1 numpy pip
	$(call install,-e .)

.envs/valkey/ready:
	micromamba create -q -y -p $(abspath $(@D)) -c conda-forge valkey-server
	touch $@

.envs/minio/ready:
	micromamba create -q -y -p $(abspath $(@D)) -c conda-forge minio-server
	touch $@
