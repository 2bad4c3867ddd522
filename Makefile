PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := $(wildcard src/_*.[ch] src/core/*/*.[ch]) native_build.py setup.py pyproject.toml

.PHONY: demo test sanitized lint bench instructions fuzz machines wheel clean

demo: $(VENV)/.has-core
	$(BIN)/symbolizer report examples/demo/perf.data --search examples/demo --by line -n 12
	$(BIN)/symbolizer lookup -e examples/demo/app --lines 0x1170

test: $(VENV)/.has-test
	@$(BIN)/python -m compileall -q src
	bash .ci/tests $(BIN)/python $(ARGS)

sanitized: $(VENV)/.has-test
	bash .ci/sanitized $(VENV) $(ARGS)

lint: $(VENV)/.has-test $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(VENV)/.has-bench
	@$(BIN)/python -m compileall -q src
	$(BIN)/pytest benchmarks --benchmark-columns=min,median,rounds $(ARGS)

instructions: $(VENV)/.has-test
	$(BIN)/python -m benchmarks.instructions $(ARGS)

fuzz: $(VENV)/.has-fuzz
	$(BIN)/python -m fuzz.run $(ARGS)

machines: $(VENV)/.has-test
	$(BIN)/python -m machines.run $(ARGS)

# One wheel serves every supported Python that has a GIL. Zig's compiler links it against glibc 2.17,
# whatever this host has. It needs nothing else, so auditwheel has nothing to patch.
MACHINE := $(shell uname -m)
OLD_GLIBC_CC = $(abspath $(BIN))/python-zig cc -target $(MACHINE)-linux-gnu.2.17
wheel: | $(BIN)/python
	$(BIN)/pip install --quiet build 'auditwheel>=6.8' ziglang
	rm -rf build/wheel
	CC="$(OLD_GLIBC_CC)" LDSHARED="$(OLD_GLIBC_CC) -shared" $(BIN)/python -m build --outdir build/wheel
	$(BIN)/auditwheel repair --patcher none --plat manylinux_2_17_$(MACHINE) --only-plat \
		--wheel-dir dist build/wheel/*.whl

clean:
	rm -rf $(VENV) build dist src/*.egg-info src/symbolizer/native/*.so

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-core: $(NATIVE) | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	@$(BIN)/python -m compileall -q src
	@touch $@

$(VENV)/.has-%: $(NATIVE) | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@ $(VENV)/.has-core
