PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
ESLINT := node_modules/installed

.PHONY: install demo test test-peers lint graphs

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable ".[train,video,demo,dev]"
	touch $@

demo: $(INSTALLED)
	rm -rf demo/photos demo/out
	$(BIN)/python examples/sample_photos.py demo/photos
	$(BIN)/owseg predict demo/photos -o demo/out

test: $(INSTALLED)
	$(BIN)/python -m pytest -n 2 --dist loadfile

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
