# Each target makes its own virtual environment on first use.
PYTHON ?= python3
# What to install before the package, such as TORCH="torch --index-url https://download.pytorch.org/whl/cpu".
TORCH ?= torch==2.16.0
ARGS ?= env=MiniGrid-DoorKey-8x8-v0 noise=shuffle stop_return=0.85
DEV = .venv-dev/bin

.PHONY: train test lint types wheel gpu benchmark

train: .venv/installed
	.venv/bin/torchrl-explore train $(ARGS)

test: .venv-dev/installed
	$(DEV)/pytest -q -n 2 --dist worksteal

lint: .venv-dev/installed
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .

# mypy needs recipes/ where the wheel puts it, inside the package.
types: .venv-dev/installed
	rm -rf build/typed && mkdir -p build/typed
	cp -r torchrl_explore build/typed && cp -r recipes build/typed/torchrl_explore
	cd build/typed && ../../$(DEV)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache torchrl_explore

wheel: .venv-dev/installed
	rm -rf build/lib dist
	$(DEV)/pip wheel --quiet --no-deps --wheel-dir dist .
	$(DEV)/python .ci/check_wheel.py dist/*.whl

# Needs no network: it uses the Python that you name, which has this package and pytest.
GPU_PYTHON ?= $(firstword $(wildcard $(DEV)/python) $(PYTHON))
gpu:
	$(GPU_PYTHON) -m pytest -q -m gpu tests/test_devices.py tests/test_precision.py
	$(GPU_PYTHON) benchmarks/gpu.py

benchmark: .venv/installed
	.venv/bin/python benchmarks/peers.py
	.venv/bin/python benchmarks/runs.py

.venv/installed: EXTRAS = fast
.venv-dev/installed: EXTRAS = fast,cluster,sb3,crafter,vizdoom,tune,dev
%/installed: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/pip install --quiet uv
	$*/bin/uv pip install --quiet --compile-bytecode --python $* $(TORCH)
	$*/bin/uv pip install --quiet --compile-bytecode --python $* --editable ".[$(EXTRAS)]"
	touch $@
