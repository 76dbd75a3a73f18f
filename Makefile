PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
FRAMEWORKS_VENV ?= .venv-frameworks

SCHEMA = tests/prometheus/schema
SERVERS = tests/integrations/servers
CLIENTS = tests/clients
RECORDINGS ?= $(wildcard $(patsubst %,../shared/recordings/%.jsonl,taubench agentdojo livemcpbench))
ON_OLDEST = tests/sinks tests/capture/test_functions.py tests/intake/test_import.py \
	$(addprefix tests/store/test_,damage.py erasing.py local.py retention.py) \
	$(addprefix tests/analysis/test_,calls.py commands.py findings.py health.py) \
	tests/integrations/langchain/test_every_version.py
END_TO_END = tests/board tests/prometheus tests/store/test_clickhouse.py \
	tests/services/watch/test_containers.py $(addprefix tests/test_,agreement.py install.py releases.py)

# The tests start hundreds of interpreters, and each would compile the project anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench test-e2e test-frameworks test-oldest test-clients

demo: $(VENV)/.product
	$(BIN)/tooltrace demo

# A worker waits for servers and timeouts a fifth of the time, so there is one more than cores.
WORKERS ?= $(shell $(PYTHON) -c "import os; print(os.cpu_count() + 1)")

# Left to itself, xdist starts with the files that have the most tests, and ends with the slowest.
PYTEST = $(BIN)/pytest -q -n $(WORKERS) --maxprocesses 4 --dist loadfile --no-loadscope-reorder

test: $(VENV)/.development $(SERVERS)/node_modules
	$(PYTEST) $(addprefix --ignore=,$(END_TO_END))

# The tests with a browser, Prometheus, ClickHouse, a fresh install or an earlier release.
test-e2e: $(VENV)/.development $(SCHEMA)/node_modules
	$(PYTEST) $(END_TO_END)

# The frameworks whose pins clash with those of `make test`, in an environment of their own.
test-frameworks: $(FRAMEWORKS_VENV)/.installed
	$(FRAMEWORKS_VENV)/bin/pytest -q -n auto --maxprocesses 4 --dist loadfile tests/frameworks

# The real coding agents against a scripted model, in a network that has only loopback. For Linux.
test-clients: $(VENV)/.development $(CLIENTS)/node_modules
	unshare --map-root-user --net sh -c 'ip link set lo up && $(BIN)/pytest -q -n 2 $(CLIENTS)'

lint: $(VENV)/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy tooltrace dashboard grafana
	$(BIN)/lint-imports

bench: $(VENV)/.development
	$(BIN)/python benchmarks/overhead.py --peers $(RECORDINGS)
	$(BIN)/python benchmarks/footprint.py
	$(BIN)/python benchmarks/redaction.py
	$(BIN)/python benchmarks/store.py
	$(BIN)/python benchmarks/store.py --clickhouse
	$(BIN)/python benchmarks/catalogue.py
	$(BIN)/python benchmarks/findings.py
	$(BIN)/python benchmarks/board.py
	$(BIN)/python benchmarks/intake.py
	$(BIN)/python benchmarks/intake.py --hold 300
	$(BIN)/python benchmarks/sdk.py
	$(BIN)/python benchmarks/proxy.py
	$(BIN)/python benchmarks/transcripts.py
	$(BIN)/python benchmarks/watch.py

# Recording, the store and the readers, on the lowest versions that pyproject.toml allows.
test-oldest: $(BIN)/uv
	$(BIN)/uv venv -q --clear --python $(BIN)/python .venv-oldest
	$(BIN)/uv pip install -q --compile-bytecode --python .venv-oldest --resolution lowest-direct \
		-e ".[langchain,serve]" --group oldest
	.venv-oldest/bin/pytest -q -n auto --maxprocesses 4 --dist loadfile $(ON_OLDEST)

# Grafana's schema, an MCP server and the coding agents. Without npm, the tests that need them say so.
%/node_modules: %/package.json
	if command -v npm >/dev/null; then npm install --silent --prefix $*; fi

# uv installs these several times faster than pip.
$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q uv

$(VENV)/.product: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install -q --compile-bytecode --python $(BIN)/python -e ".[all]"
	touch $@

$(VENV)/.development: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install -q --compile-bytecode --python $(BIN)/python -e ".[all]" \
		--group test --group lint
	touch $@

$(FRAMEWORKS_VENV)/.installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv -q --allow-existing --python $(BIN)/python $(FRAMEWORKS_VENV)
	$(BIN)/uv pip install -q --python $(FRAMEWORKS_VENV) -e . --group frameworks
	touch $@
