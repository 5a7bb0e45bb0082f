PYTHON ?= $(shell command -v python3.11 || command -v python3)
TOX = .venv/bin/tox

.PHONY: run test benchmarks clean

run: $(TOX)  ## The main job on PyTorch's real tests. ARGS="--backend cpu" needs no compiler.
	$(TOX) -q -e run -- sync $(ARGS)

test: $(TOX)  ## ruff, mypy, the import contract and the tests. ARGS go to pytest.
	$(TOX) -q -e lint,tests -- $(ARGS)

benchmarks: $(TOX)  ## Every figure of docs/performance.md. ARGS="--patches DIR NAME..."
	$(TOX) -q -e benchmarks -- $(ARGS)

clean:
	rm -rf .venv .tox build

$(TOX):
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet "tox>=4.20"
