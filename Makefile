PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test test-all lint
demo: .venv/.demo
	$(BIN)/rlshap demo

test: .venv/.dev
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal -m "not slow"

test-all: .venv/.dev
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.demo: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[mujoco]"
	touch $@

# Box2D has no wheel for this Python. Without a C++ compiler it is left out, and the tests of LunarLander skip.
build/box2d/.tried: constraints.txt .python-version
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet setuptools swig
	-PATH="$(CURDIR)/$(@D)/bin:$$PATH" pip wheel --quiet -c constraints.txt --no-build-isolation -w $(@D) box2d-py
	touch $@

.venv/.dev: .venv/.demo build/box2d/.tried
	$(BIN)/pip install --quiet -c constraints.txt -e ".[dev]"
	-$(BIN)/pip install --quiet --only-binary box2d-py --find-links build/box2d "gymnasium[box2d]"
	touch $@
