PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
DEMO := .venv-demo
LIGHT := .venv-light
ESLINT := node_modules/installed

.PHONY: install demo test test-light test-peers lint graphs

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable ".[train,video,demo,dev]"
	touch $@

# The plain installation. Of scikit-image, the demo needs only the photos.
$(DEMO)/installed: pyproject.toml
	$(PYTHON) -m venv $(DEMO)
	$(DEMO)/bin/python -m pip install --editable .
	$(DEMO)/bin/python -m pip install --no-deps --no-compile "scikit-image>=0.22"
	touch $@

demo: $(DEMO)/installed
	rm -rf demo/photos demo/out
	$(DEMO)/bin/python examples/sample_photos.py demo/photos
	$(DEMO)/bin/owseg predict demo/photos -o demo/out

test: $(INSTALLED)
	$(BIN)/python -m pytest -n 2 --dist loadfile

# Builds the wheel, installs it afresh and without extras, and tests that installation.
test-light: $(INSTALLED)
	$(PYTHON) -m venv --clear $(LIGHT)
	$(LIGHT)/bin/python -m pip wheel --quiet --no-deps --wheel-dir $(LIGHT)/dist .
	$(LIGHT)/bin/python -m pip install --quiet $(LIGHT)/dist/*.whl
	$(BIN)/python -m pytest -n 2 tests_light

# In an environment of its own: these libraries are heavy, and each brings its own OpenCV.
test-peers:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --editable ".[peers]"
	.venv-peers/bin/python -m pytest tests_with_peers

# For benchmarks/speed.py. ultralytics is under the AGPL, and so stays out of our environment.
.venv-fastsam:
	$(PYTHON) -m venv $@
	$@/bin/python -m pip install "ultralytics>=8.3,<9" || (rm -r $@ && false)

$(ESLINT): package.json package-lock.json
	npm ci --no-audit --no-fund
	touch $@

lint: $(INSTALLED) $(ESLINT)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent lint

# After a change to a network or to a shipped model. MODELS="tois" makes only that one's.
graphs: $(INSTALLED)
	$(BIN)/python -m owseg.exporting.shipping $(MODELS)
