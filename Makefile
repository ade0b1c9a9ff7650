PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
DEMO := .venv-demo
LIGHT := .venv-light
NEWEST := .venv-newest
LOWEST := .venv-lowest
ESLINT := node_modules/installed
PACKAGE := pyproject.toml $(shell find src -type f -not -path '*/__pycache__/*')

# The newest Python that owseg supports. If it is not on the PATH, micromamba fetches it.
NEWEST_VERSION := 3.14
CONDA_PYTHON := .venv-conda/bin/python
NEWEST_PYTHON ?= $(shell python$(NEWEST_VERSION) -c 'import sys; print(sys.executable)' 2> /dev/null || echo $(CONDA_PYTHON))

# Two test processes fill two cores, so further threads would only wait for each other.
PYTEST := -m pytest -n 2 --dist worksteal $(TESTS)
test test-slow test-light test-lowest: export OMP_NUM_THREADS := 1
test test-slow test-light test-lowest: export OPENBLAS_NUM_THREADS := 1
# Modules are compiled when they are first imported, which only pays if the result is kept.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install install-all demo test test-slow test-light test-lowest test-peers lint graphs

install: $(INSTALLED)

install-all: $(INSTALLED) $(LIGHT)/installed $(NEWEST)/installed $(ESLINT)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --no-compile --editable ".[dev]"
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
	$(BIN)/python $(PYTEST)

# After a change to a network, to training or to exporting, and before a release. One of these
# tests needs Firefox, and is skipped without it.
test-slow: $(INSTALLED)
	$(BIN)/python $(PYTEST) -m slow

$(LIGHT)/built: $(PACKAGE)
	$(PYTHON) -m venv --clear $(LIGHT)
	$(LIGHT)/bin/python -m pip wheel --quiet --no-deps --wheel-dir $(LIGHT)/dist .
	touch $@

$(LIGHT)/installed: $(LIGHT)/built
	$(LIGHT)/bin/python -m pip install --quiet $(LIGHT)/dist/*.whl
	touch $@

$(CONDA_PYTHON):
	@command -v micromamba > /dev/null || { echo "Install Python $(NEWEST_VERSION) or micromamba, or set NEWEST_PYTHON."; false; }
	micromamba create --quiet --yes --prefix "$(CURDIR)/.venv-conda" --channel conda-forge python=$(NEWEST_VERSION)

$(NEWEST)/installed: $(LIGHT)/built | $(filter $(CONDA_PYTHON),$(NEWEST_PYTHON))
	$(NEWEST_PYTHON) -m venv --clear $(NEWEST)
	$(NEWEST)/bin/python -m pip install --quiet --no-compile "$$(echo $(LIGHT)/dist/*.whl)[video]"
	touch $@

# Tests the wheel as users install it: without extras, and with `video` on the newest Python.
test-light: $(INSTALLED) $(LIGHT)/installed $(NEWEST)/installed
	$(BIN)/python $(PYTEST) tests_light

# Runs the tests on the lowest version of each dependency. PYTHON must be the oldest, 3.11.
test-lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/python -m pip install --quiet uv
	$(LOWEST)/bin/uv pip install --python $(LOWEST) --resolution lowest-direct --editable ".[dev]"
	$(LOWEST)/bin/python $(PYTEST)

# In an environment of its own: these libraries are heavy, and each brings its own OpenCV.
test-peers: .venv-label-studio
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --editable ".[peers]"
	.venv-peers/bin/python -m pytest tests_with_peers

# Label Studio's server pins many libraries, and so has one more environment.
.venv-label-studio:
	$(PYTHON) -m venv $@
	$@/bin/python -m pip install --no-compile "label-studio>=1.23,<2" || (rm -r $@ && false)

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

# After a change to a network that has graphs. FILES=conv.onnx makes only that one.
graphs: $(INSTALLED)
	$(BIN)/python -m owseg.exporting.shipping $(FILES)
