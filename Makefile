PYTHON ?= python3
VENV ?= .venv

.PHONY: demo test lint

# OpenVINO batches only on x86-64. Elsewhere, as on Apple silicon, llama.cpp runs the same model.
ENGINE ?= $(if $(filter x86_64 amd64,$(shell uname -m)),local,gguf)
GGUF ?= ibm-granite/granite-4.0-350m-GGUF/granite-4.0-350m-Q8_0.gguf

demo: $(VENV)/.$(ENGINE)
	$(VENV)/bin/evoproc evolve $(if $(filter gguf,$(ENGINE)),--model gguf:$(GGUF)) --out runs/quickstart

test: $(VENV)/.dev
	$(VENV)/bin/python -m pytest --numprocesses 2 --dist worksteal

lint: $(VENV)/.dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra, such as .venv/.local.
$(VENV)/.%: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable ".[$*]"
	touch $@
