# Needs only Python 3 and make. Reverb runs on Python 3.10 and 3.11 alone, so uv looks for one of
# those, and fetches one if the machine has neither.
PYTHON ?= python3
PYTHON_VERSION ?= >=3.10,<3.12
VENV ?= .venv
TOOLS := .tools
UV := $(TOOLS)/bin/uv

.PHONY: install demo test lint lock

install: $(VENV)/installed

demo: install
	$(VENV)/bin/distrl train --root_dir=runs/demo --env_name=HalfCheetah-v5
	$(VENV)/bin/distrl eval --root_dir=runs/demo

test: install
	$(VENV)/bin/pytest --numprocesses=$$(nproc) --maxprocesses=8 --dist=worksteal $(PYTEST_FLAGS)

# mypy lives outside the project's environment, where TF-Agents pins typing-extensions too low.
lint: install $(TOOLS)/installed
	$(TOOLS)/bin/ruff check .
	$(TOOLS)/bin/ruff format --check .
	$(TOOLS)/bin/mypy --python-executable=$(VENV)/bin/python
	PYTHONPATH=. $(TOOLS)/bin/lint-imports

lock: $(UV)
	for version in 3.10 3.11; do \
		$(UV) pip compile --quiet --no-header --no-annotate --python-version=$$version \
			--extra=test setup.py --output-file=requirements/python$$version.txt || exit; \
	done

$(UV):
	$(PYTHON) -m venv $(TOOLS)
	$(TOOLS)/bin/pip install --quiet uv==0.14.0

$(TOOLS)/installed: requirements/lint.txt | $(UV)
	$(UV) pip install --quiet --python=$(TOOLS) --requirement=$<
	touch $@

# Compiled bytecode cuts seconds from every start.
$(VENV)/installed: setup.py $(wildcard requirements/python*.txt) | $(UV)
	test -x $(VENV)/bin/python || $(UV) venv --quiet --seed --no-project --python='$(PYTHON_VERSION)' $(VENV)
	$(UV) pip install --quiet --python=$(VENV) --compile-bytecode --editable=. \
		--requirement=requirements/$$(basename $(VENV)/lib/python3.*).txt
	$(VENV)/bin/python -m compileall -q distrl
	touch $@
