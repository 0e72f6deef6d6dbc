PYTHON ?= python3
# `make test EXTRAS=dev` leaves out torch; the tests that need it then skip.
EXTRAS ?= models,dev
# The speaker encoder of `make metadata`.
ENCODER ?= ge2e
BIN := .venv/bin
LOCK := requirements.lock
PIP := $(BIN)/python -m pip install --quiet --no-compile --disable-pip-version-check
INSTALL := $(PIP) --constraint $(LOCK) --build-constraint $(LOCK)
# Each stamp file records an installation, which is repeated when the requirements change.
CORE := .venv/installed
FULL := .venv/installed-$(EXTRAS)

.PHONY: demo test install lint lock metadata docs

demo: $(CORE)
	$(BIN)/sep28k demo --out demo

test: $(FULL)
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

install: $(FULL)

lint: $(FULL)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

# Resolve the newest versions that pyproject.toml allows, and write their names and versions.
lock: | $(BIN)/python
	$(PIP) --dry-run --ignore-installed --report .venv/resolution.json ".[models,dev]"
	$(BIN)/python tools/write_lock.py .venv/resolution.json $(LOCK)

# The shipped speaker labels and the dataset's record: make metadata AUDIO=clips [ENCODER=ecapa]
metadata: $(FULL)
	$(BIN)/sep28k speakers --audio "$(AUDIO)" --encoder $(ENCODER) --out metadata/voices.parquet --overwrite
	$(BIN)/python -m sep28k.release.recording

# The generated pages of the manual.
docs: $(FULL)
	$(BIN)/python tools/write_measurements.py
	$(BIN)/python tools/write_reference.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(CORE): pyproject.toml $(LOCK) | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

# Only the GE2E weights in Resemblyzer are used, so its dependencies are not installed.
$(FULL): pyproject.toml $(LOCK) | $(BIN)/python
	$(INSTALL) --editable ".[$(EXTRAS)]"
	$(PIP) --no-deps resemblyzer==0.1.4
	touch $@ $(CORE)
