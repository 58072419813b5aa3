.NOTPARALLEL:

# Each target installs what it needs: Debian packages, and Python ones under build/.

PYTHON ?= python3
VENV := build/venv
GGML := build/ggml
ONEDNN := build/onednn
PEERS := -DLOWBIT_GGML_ROOT=$(CURDIR)/$(GGML) -DLOWBIT_ONEDNN_PEER_ROOT=$(CURDIR)/$(ONEDNN)
UPSTREAM := build/upstream
NEED := scripts/need-packages

.PHONY: demo test lint sanitize portability differential bench bench-matmul bench-embedding \
  fixtures format tools package upstream dev bench-programs clean

demo: package
	$(VENV)/bin/python bindings/examples/demo.py $(if $(MODEL),"$(MODEL)")

test: dev package
	ctest --preset dev --parallel $$(nproc)
	$(VENV)/bin/python -m pytest

tools:
	@$(NEED) g++ cmake ninja-build python3 python3-venv ca-certificates

$(VENV)/installed: requirements-dev.txt | tools
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet -r requirements-dev.txt
	touch $@

# The package as users get it. Only the build folder is kept, so that rebuilding is quick.
INSTALL_WHEEL := install --quiet --no-deps --force-reinstall build/dist/*.whl
package: $(VENV)/installed
	rm -rf build/dist
	$(VENV)/bin/pip wheel --quiet --no-build-isolation --no-deps --wheel-dir build/dist \
	  --config-settings=build-dir=build/wheel .
	$(VENV)/bin/pip $(INSTALL_WHEEL)

# PyTorch, FBGEMM and the rest: about 5 GB, so `make test` does without.
$(UPSTREAM)/installed: tests/fixtures/requirements.txt | tools
	$(PYTHON) -m venv $(UPSTREAM)
	$(UPSTREAM)/bin/pip install --quiet --no-cache-dir -r $< pytest
	touch $@

upstream: package $(UPSTREAM)/installed
	$(UPSTREAM)/bin/pip $(INSTALL_WHEEL)

differential: upstream
	$(UPSTREAM)/bin/python -m pytest tests/differential

dev: tools
	@$(NEED) libgtest-dev catch2 binutils libdnnl-dev
	cmake --preset dev
	cmake --build --preset dev

sanitize: dev
	cmake --preset sanitize
	cmake --build --preset sanitize
	ctest --preset sanitize --parallel $$(nproc)

portability: dev
	@$(NEED) g++-aarch64-linux-gnu qemu-user
	cmake --preset aarch64
	cmake --build --preset aarch64
	tests/check_portability.sh

SOURCES = $(shell git ls-files --cached --others --exclude-standard '*.h' '*.c' '*.cpp')

lint: dev $(VENV)/installed $(GGML)/installed $(ONEDNN)/installed
	@$(NEED) clang clang-format clang-tidy git
	clang-format --dry-run --Werror $(SOURCES)
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	cmake --preset dev -B build/lint -DCMAKE_CXX_COMPILER=clang++ $(PEERS) >/dev/null
	printf '%s\n' $(filter-out %.h,$(SOURCES)) | xargs -n 1 -P $$(nproc) clang-tidy --quiet -p build/lint

format: $(VENV)/installed
	@$(NEED) clang-format git
	clang-format -i $(SOURCES)
	$(VENV)/bin/ruff check --select I --fix --quiet
	$(VENV)/bin/ruff format

$(GGML)/installed: bench/build-ggml | $(VENV)/installed
	bench/build-ggml $(VENV)/bin/pip $(GGML)
	touch $@

# Debian's oneDNN is too old for int4, so the peer comes from conda-forge, through micromamba.
$(ONEDNN)/installed:
	micromamba create --quiet --yes --prefix $(CURDIR)/$(ONEDNN) -c conda-forge 'onednn=3.13=omp*'
	touch $@

bench-programs: $(GGML)/installed $(ONEDNN)/installed
	cmake --preset release -B build/bench -G Ninja -DLOWBIT_ONEDNN=OFF $(PEERS)
	cmake --build build/bench

bench: bench-matmul bench-embedding

bench-matmul: bench-programs upstream
	build/bench/bench/matmul 1
	build/bench/bench/matmul 2
	$(UPSTREAM)/bin/python bench/scaled_mm.py
	$(VENV)/bin/python bench/shapes.py

bench-embedding: bench-programs upstream
	$(UPSTREAM)/bin/python bench/embedding.py
	$(UPSTREAM)/bin/python bench/conversion.py
	build/bench/bench/lookup

fixtures: $(UPSTREAM)/installed
	$(UPSTREAM)/bin/python tests/fixtures/generate.py

clean:
	rm -rf build
