PYTHON ?= python3
BIN := .venv/bin

# Many tests start Python, which would read the whole source anew each time.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test lint docs floors benchmark

run: .venv/.run
	$(BIN)/espinn run diffusion

test: .venv/.test
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

lint: .venv/.lint .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.docs
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --conf-dir docs . site

floors: .venv/.floors
	bash .ci/floors

benchmark: .venv/.test .venv/.peers
	$(BIN)/pytest --benchmark

.venv/.run: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# One stamp for each extra of pyproject.toml.
.venv/.%: .venv/.run
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
