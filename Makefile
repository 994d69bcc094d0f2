PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: demo test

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
