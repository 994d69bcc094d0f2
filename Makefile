PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: demo test gpu-check

demo: .venv/has-fleetfit
	$(BIN)/fleetfit tune sklearn:digits --time 10

test: .venv/has-tests
	$(BIN)/python -m pytest -q

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/has-fleetfit: .venv/pyvenv.cfg pyproject.toml
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/has-tests: .venv/pyvenv.cfg pyproject.toml
	$(BIN)/python -m pip install -q -e ".[test]"
	touch $@

# Uses the active environment, which needs CUDA builds of PyTorch and JAX.
gpu-check:
	TRITON_INTERPRET=0 $(PYTHON) -m pytest -q tests/engines/test_gpu.py
	$(PYTHON) benchmarks/gpu.py
