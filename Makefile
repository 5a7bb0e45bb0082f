PYTHON ?= $(shell command -v python3.11 || command -v python3)
TOX = .venv/bin/tox
TORCHGRAFT = .tox/run/bin/torchgraft
OP = gather

.PHONY: run test docs benchmarks clean

run: $(TOX)  ## The main job on PyTorch's real tests. ARGS="--backend cpu" needs no compiler.
	$(TOX) -q -e run -- sync $(ARGS)
ifndef ARGS
	@printf '\nNow the simulator gets a bug in $(OP), so that triage has something to find.\n'
	$(TORCHGRAFT) run --ops $(OP) --fault $(OP)=values > /dev/null; test $$? = 1
	$(TORCHGRAFT) triage build/2.8.0/results-rerun.json; test $$? = 1
endif

test: $(TOX)  ## ruff, mypy, the import contract, the manual's links and the tests. ARGS go to pytest.
	$(TOX) -q -e lint,docs,tests -- $(ARGS)

docs: $(TOX)  ## The manual as a site, in build/site.
	$(TOX) -q -e docs

benchmarks: $(TOX)  ## The quick set, in ten minutes. ARGS="--all" takes hours; ARGS="NAME..." picks some.
	$(TOX) -q -e benchmarks -- $(ARGS)

clean:
	rm -rf .venv .tox build

$(TOX):
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet "tox>=4.20"
