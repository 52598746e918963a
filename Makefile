# Needs only Python 3 and make. uv looks for the Python in .python-version, and for the 3.11 that
# the replay service runs on, and fetches whichever the machine lacks.
PYTHON ?= python3
PYTHON_VERSION ?= $(file < .python-version)
VENV ?= .venv
STOCK := .venv-stock
TOOLS := .tools
UV := $(TOOLS)/bin/uv
LOCK := $(UV) pip compile --quiet --no-header --no-annotate --upgrade
SOURCES := --extra=test setup.py requirements/tf_agents.in \
	--overrides=requirements/tf_agents_overrides.txt --constraints=requirements/constraints.in

.PHONY: install demo test test-fast lint lock

install: $(VENV)/installed
	$(VENV)/bin/distrl setup

demo: install
	$(VENV)/bin/distrl train --root_dir=runs/demo --env_name=HalfCheetah-v5
	$(VENV)/bin/distrl eval --root_dir=runs/demo

test: install $(STOCK)/installed
	$(VENV)/bin/pytest --numprocesses=$$(nproc) --maxprocesses=8 --dist=worksteal $(PYTEST_FLAGS)

test-fast:
	$(MAKE) test PYTEST_FLAGS='-m "not slow" $(PYTEST_FLAGS)'

lint: $(VENV)/installed $(TOOLS)/installed
	$(TOOLS)/bin/ruff check .
	$(TOOLS)/bin/ruff format --check .
	$(TOOLS)/bin/mypy --python-executable=$(VENV)/bin/python
	PYTHONPATH=. $(TOOLS)/bin/lint-imports

lock: $(UV)
	$(LOCK) --python-version=3.14 $(SOURCES) -o requirements/python3.14.txt
	$(LOCK) --python-version=3.13 $(SOURCES) requirements/tpu.in -o requirements/python3.13.txt
	$(LOCK) --python-version=3.11 requirements/stock.in -o requirements/stock.txt

$(UV):
	$(PYTHON) -m venv $(TOOLS)
	$(TOOLS)/bin/pip install --quiet uv==0.14.0

$(TOOLS)/installed: requirements/lint.txt | $(UV)
	$(UV) pip install --quiet --python=$(TOOLS) --requirement=$<
	touch $@

# The lock file lists every package, and --no-deps keeps TF-Agents' own pins out. Compiled bytecode
# cuts seconds from every start.
$(VENV)/installed: setup.py .python-version requirements/python$(PYTHON_VERSION).txt | $(UV)
	test -d $(VENV)/lib/python$(PYTHON_VERSION) || \
		$(UV) venv --quiet --clear --seed --no-project --python=$(PYTHON_VERSION) $(VENV)
	$(UV) pip install --quiet --python=$(VENV) --compile-bytecode --no-deps --editable=. \
		--requirement=requirements/python$(PYTHON_VERSION).txt
	$(VENV)/bin/python -m compileall -q distrl
	touch $@

$(STOCK)/installed: requirements/stock.txt | $(UV)
	$(UV) venv --quiet --clear --no-project --python=3.11 $(STOCK)
	$(UV) pip install --quiet --python=$(STOCK) --compile-bytecode --requirement=$<
	touch $@
