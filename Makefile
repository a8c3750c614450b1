PYTHON ?= python3
FAISS := $(if $(shell nvidia-smi -L 2>/dev/null | grep '^GPU'),gpu,cpu)
INSTALLED := .venv/installed
BIN := .venv/bin

export PATH := $(CURDIR)/$(BIN):$(PATH)
export DVC_NO_ANALYTICS := 1

.PHONY: demo test lint install

demo: demo/truth.parquet | $(INSTALLED)
	$(BIN)/dvc repro
	$(BIN)/curation demo score demo outputs

demo/truth.parquet: | $(INSTALLED)
	$(BIN)/curation demo make demo

dvc.yaml: curation/stages/table.py curation/stages/pipeline.py | $(INSTALLED)
	$(BIN)/python -m curation.stages.pipeline > $@

test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$(FAISS),dev]'
	touch $@
