PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/.installed
END_TO_END := tests/pipeline/test_sweeps.py tests/pipeline/test_gpu_scheduling.py tests/compatibility/test_resume.py

.PHONY: install demo test-unit test test-cluster test-gpu lint

install: $(INSTALLED)

demo: $(INSTALLED)
	$(BIN)/xf2t demo --out runs/demo

test-unit: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 -m "not slow" --ignore tests/cluster

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadgroup --ignore tests/cluster $(addprefix --ignore ,$(END_TO_END))

# Each file starts its own Ray cluster, so each gets its own process.
test-cluster: $(INSTALLED)
	$(BIN)/pytest tests/cluster
	for file in $(END_TO_END); do $(BIN)/pytest $$file || exit; done

# docs/gpu.md describes the variables. With INTERPRETER, nothing is installed.
test-gpu: $(if $(INTERPRETER),,$(INSTALLED))
	$(or $(INTERPRETER),$(BIN)/python) benchmarks/gpu_check.py $(strip $(PARTS) $(if $(filter-out 0,$(REHEARSE)),--rehearse) $(OPTIONS))

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
