PYTHON ?= python3
VENV ?= .venv
BENCH ?= .venv-bench
LITELLM ?= .venv-litellm
BIN := $(VENV)/bin
TORCH := torch==2.13.0

.PHONY: demo test test-engines test-installs soak bench bench-cache check format

demo: $(VENV)/.demo
	$(BIN)/llmrix demo

test: $(VENV)/.dev
	$(BIN)/pytest -q

# The scheduler's tests run inside vLLM's environment, which lacks what the other tests' setup needs.
IN_VLLM := -m pytest -q --noconftest -W "ignore:Unknown config option" tests/engines/scheduler

test-engines: $(VENV)/.dev
	$(BIN)/python scripts/vllm_env.py cpu $(IN_VLLM)
	$(BIN)/python scripts/vllm_env.py newest $(IN_VLLM)
	$(BIN)/python -m pytest -q tests/engines/server

bench: $(BENCH)/.peers $(LITELLM)/.proxy
	$(BENCH)/bin/python -m benchmarks.speed
	$(BENCH)/bin/python -m benchmarks.gateway --litellm $(LITELLM)

test-installs:
	$(PYTHON) scripts/check_installs.py

soak: $(VENV)/.dev
	$(BIN)/python -m benchmarks.soak

bench-cache: $(BENCH)/.peers
	$(BENCH)/bin/python -m benchmarks.cache $(if $(DATA),--data $(DATA))
	$(BENCH)/bin/python -m benchmarks.cache $(if $(DATA),--data $(DATA)) --real

check: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install $(TORCH) -e ".[langchain,local]"
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install $(TORCH) -e ".[all,dev]"
	touch $@ $(VENV)/.demo

$(BENCH)/.peers: pyproject.toml benchmarks/requirements.txt
	$(PYTHON) -m venv $(BENCH)
	$(BENCH)/bin/pip install -e ".[langchain,llamaindex,redis,server]" -r benchmarks/requirements.txt
	touch $@

$(LITELLM)/.proxy: benchmarks/gateway/requirements.txt
	$(PYTHON) -m venv $(LITELLM)
	$(LITELLM)/bin/pip install -r $<
	touch $@
