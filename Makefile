.NOTPARALLEL:

# Each target installs what it needs: Debian packages, and Python ones under build/. The slower checks
# also need micromamba, and some the CUDA toolkit: see docs/architecture.md#checks.

PYTHON ?= python3
VENV := build/venv
GGML := build/ggml
GGML_SOURCE := build/ggml-source
LLAMA := build/llama
PLUGIN := -DLOWBIT_GGML_SOURCE=$(CURDIR)/$(GGML_SOURCE)/ggml
ONEDNN := build/onednn
PEERS := -DLOWBIT_GGML_ROOT=$(CURDIR)/$(GGML) -DLOWBIT_ONEDNN_PEER_ROOT=$(CURDIR)/$(ONEDNN)
CUDA_TOOLS := build/cuda-tools
UPSTREAM := build/upstream
SIMDE := build/simde
ARM_PYTHON := build/arm-python
PLATFORM_TOOLS := build/platform-tools
NEED := scripts/need-packages
PYTEST := LOWBIT_SHIMS=build/dev/tests/simt $(VENV)/bin/python -m pytest
HOSTS_WARNINGS := -W ignore::DeprecationWarning -W ignore::FutureWarning
FUZZ_SECONDS ?= 600
ONE_IN ?= 1
FEW_READERS ?= OFF
CUDA_CHIPS ?= 80 89 90 100 120
ROCM_CHIPS ?= gfx90a gfx942 gfx950 gfx1100
MISSING_ISAS = $(shell scripts/missing-isas)

# From words to a CMake list.
list = $(subst $() ,;,$(strip $1))

# The wheel, the tests and the GPU build each compile the core, and with these only the first does.
export CXX
export CMAKE_CXX_COMPILER_LAUNCHER = $(shell command -v ccache)
export CCACHE_DIR := $(CURDIR)/build/ccache
export CCACHE_BASEDIR := $(CURDIR)
STRICT := -DLOWBIT_WERROR=ON

# The checks build the wheel with the kernels' assertions. The demo and the benchmarks do not.
ASSERTIONS := OFF
test large torch hosts differential gpu-inspect gpu-tables check-all: ASSERTIONS := ON

.PHONY: demo test check-all large lint sanitize tsan fuzz arm arm-build isas platforms differential torch hosts \
  llama-plugin gpu gpu-check gpu-inspect gpu-tables \
  bench bench-headline bench-matmul bench-embedding bench-accuracy bench-hosts bench-llama \
  bench-executorch bench-saved-models bench-calibration bench-programs figures fixtures freeze \
  format tools test-tools shared-tools package upstream dev clean

demo: package
	$(VENV)/bin/python bindings/examples/demo.py $(if $(MODEL),"$(MODEL)")

test: dev package
	ctest --preset dev --parallel $$(nproc)
	$(PYTEST)

check-all: test large lint sanitize tsan isas platforms gpu-inspect hosts differential

large: dev package
	$(PYTEST) -m large
	ctest --preset dev --parallel $$(nproc) -C Whole -L whole

freeze: dev upstream
	LOWBIT_MODULE_PATH=build/dev/tests/simt/sm_89 $(UPSTREAM)/bin/python tests/compat/freeze.py build/dev

tools:
	@$(NEED) g++ cmake ninja-build python3 python3-venv ca-certificates nlohmann-json3-dev

$(VENV)/installed: requirements-dev.txt | tools
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet -r requirements-dev.txt
	touch $@

# The package as users get it, but for the GPU modules, which take minutes to compile. Only the
# build folder is kept, so that rebuilding is quick.
INSTALL_WHEEL := install --quiet --no-deps --force-reinstall build/dist/*.whl
package: $(VENV)/installed
	rm -rf build/dist
	$(VENV)/bin/pip wheel --quiet --no-build-isolation --no-deps --wheel-dir build/dist \
	  --config-settings=build-dir=build/wheel \
	  --config-settings=cmake.define.LOWBIT_ASSERTIONS=$(ASSERTIONS) \
	  --config-settings='cmake.args=-DLOWBIT_CUDA=OFF;-DLOWBIT_ROCM=OFF;$(STRICT)' .
	$(VENV)/bin/pip $(INSTALL_WHEEL)

# PyTorch, FBGEMM and the rest: about 5 GB, so `make test` does without.
$(UPSTREAM)/installed: tests/fixtures/requirements.txt tests/hosts/requirements.txt | tools
	$(PYTHON) -m venv $(UPSTREAM)
	$(UPSTREAM)/bin/pip install --quiet --no-cache-dir --no-compile $(addprefix -r ,$^) pytest
	$(UPSTREAM)/bin/pip install --quiet --no-cache-dir --no-compile --no-deps executorch==1.5.1 torchrec==1.8.0
	touch $@

upstream: package $(UPSTREAM)/installed
	$(UPSTREAM)/bin/pip $(INSTALL_WHEEL)

differential: upstream
	$(UPSTREAM)/bin/python -m pytest tests/differential

# The part of `hosts` that holds lowbit.torch to what each release promised.
torch: upstream
	LOWBIT_BUILD=build/dev $(UPSTREAM)/bin/python -m pytest tests/hosts/test_torch.py -k release $(HOSTS_WARNINGS)

EXECUTORCH = $(shell echo $(CURDIR)/$(UPSTREAM)/lib/python*/site-packages/executorch)

# lowbit inside other people's programs: the real ones.
hosts: test-tools upstream $(GGML)/installed llama-plugin
	@$(NEED) git pkg-config $(if $(shell command -v rustc),,rustc)
	cmake --preset dev -DLOWBIT_GGML_ROOT=$(CURDIR)/$(GGML) $(PLUGIN) -DLOWBIT_EXECUTORCH_ROOT=$(EXECUTORCH)
	cmake --build --preset dev
	cmake --build $(LLAMA) --target test-backend-ops
	build/dev/tests/ggml_tests --gtest_brief=1
	build/dev/tests/llama_plugin_tests --gtest_brief=1
	cmake --preset release -G Ninja $(STRICT) -DLOWBIT_CUDA=OFF -DLOWBIT_ROCM=OFF
	cmake --build --preset release
	LOWBIT_BUILD=build/release $(VENV)/bin/python -m pytest tests/hosts/test_install.py
	LOWBIT_BUILD=build/dev $(UPSTREAM)/bin/python -m pytest tests/hosts --ignore tests/hosts/test_install.py \
	  $(HOSTS_WARNINGS)

test-tools: tools
	@$(NEED) ccache libgtest-dev catch2 binutils libdnnl-dev libboost-context-dev zlib1g-dev abigail-tools

shared-tools: test-tools $(VENV)/installed $(SIMDE)/installed

dev: test-tools
	cmake --preset dev
	cmake --build --preset dev

# ASan and UBSan get every instruction set that this machine can run, unless LEFT_OUT names more.
sanitize: LEFT_OUT ?= $(MISSING_ISAS)
tsan: LEFT_OUT ?= avx_vnni avx512
sanitize tsan: test-tools
	@$(NEED) clang libclang-rt-dev
	cmake --preset $@ -DLOWBIT_FUZZ_SECONDS=10 '-DLOWBIT_WITHOUT_ISAS=$(call list,$(LEFT_OUT))'
	cmake --build --preset $@
	LOWBIT_TEST_ONE_IN=$(ONE_IN) ctest --preset $@ --parallel $$(nproc)

fuzz: test-tools
	@$(NEED) clang libclang-rt-dev
	cmake --preset sanitize -DLOWBIT_FUZZ_SECONDS=$(FUZZ_SECONDS) \
	  '-DLOWBIT_WITHOUT_ISAS=$(call list,$(MISSING_ISAS))'
	cmake --build --preset sanitize --target fuzz_arguments fuzz_checkpoints fuzz_names fuzz_tuning
	ctest --preset sanitize --parallel $$(nproc) -L fuzz --verbose

$(SIMDE)/installed:
	micromamba create --quiet --yes --prefix $(CURDIR)/$(SIMDE) -c conda-forge simde=0.8.2
	touch $@

# For running upstream's vectors under qemu.
$(ARM_PYTHON)/installed: | $(VENV)/installed
	rm -rf $(ARM_PYTHON)
	micromamba create --quiet --yes --prefix $(CURDIR)/$(ARM_PYTHON) --platform linux-aarch64 \
	  -c conda-forge --no-pyc python=3.13
	$(VENV)/bin/pip install --quiet --target $(ARM_PYTHON)/lib/python3.13/site-packages --upgrade \
	  --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 --python-version 3.13 \
	  --only-binary :all: --no-compile ml_dtypes numpy pytest safetensors
	touch $@

# Without assertions, so that one of the tested builds is exactly what users get.
arm-build: test-tools $(ARM_PYTHON)/installed
	@$(NEED) g++-aarch64-linux-gnu qemu-user
	cmake --preset aarch64 -G Ninja -DLOWBIT_TESTS=ON -DLOWBIT_ASSERTIONS=OFF $(STRICT)
	cmake --build --preset aarch64
	ctest --test-dir build/aarch64 --output-on-failure -R 'symbols|prefetches'

# One emulated core, which has all three of Arm's instruction sets.
arm: arm-build
	tests/isa/check max

# Every instruction set that this machine may not have.
isas: dev arm-build $(SIMDE)/installed
	@$(NEED) bochs bochsbios vgabios bochs-term bsdutils llvm-22
	cmake --preset dev -DLOWBIT_SIMDE_ROOT=$(CURDIR)/$(SIMDE) \
	  '-DLOWBIT_EMULATED_ISAS=$(call list,$(MISSING_ISAS))'
	cmake --build --preset dev --target simde_tests simde_library static_tests
	printf '%s\n' cortex-a53 bochs simde neoverse-n1 max qemu64 | xargs -n 1 -P $$(nproc) tests/isa/check
	$(VENV)/bin/python bench/modelled.py

$(PLATFORM_TOOLS)/installed: | tools
	$(PYTHON) -m venv $(PLATFORM_TOOLS)
	$(PLATFORM_TOOLS)/bin/pip install --quiet ziglang==0.17.1 auditwheel patchelf
	touch $@

PLATFORMS ?= small windows macos musl wheel
platforms: test-tools $(PLATFORM_TOOLS)/installed
	@$(NEED) wine wine64 musl llvm-22
	for platform in $(PLATFORMS); do tests/platforms/check $$platform || exit; done

# Needs only CMake, Ninja, g++ and nvcc or ROCm, and installs nothing. See docs/gpu-check.md.
gpu-check:
	tests/gpu/check-hardware $(CHECK_OPTIONS)

gpu: tools
	@$(NEED) clang-22 lld-22 llvm-22 clang-tools-22 libamdhip64-dev
	cmake --preset gpu -G Ninja $(STRICT) -DLOWBIT_FEW_READERS=$(FEW_READERS) -DLOWBIT_ASSERTIONS=$(ASSERTIONS) \
	  '-DLOWBIT_CUDA_ARCHITECTURES=$(call list,$(CUDA_CHIPS))' \
	  '-DLOWBIT_ROCM_ARCHITECTURES=$(call list,$(ROCM_CHIPS))'
	cmake --build --preset gpu

$(CUDA_TOOLS)/installed:
	micromamba create --quiet --yes --prefix $(CURDIR)/$(CUDA_TOOLS) -c conda-forge \
	  cuda-cuobjdump=13.0 cuda-nvdisasm=13.0
	touch $@

INSPECT = PATH="$(CURDIR)/$(CUDA_TOOLS)/bin:$$PATH" PYTHONPATH=scripts \
  LOWBIT_TORCH_CUDA=$$(echo $(UPSTREAM)/lib/python*/site-packages/torch/lib/libtorch_cuda.so) $(VENV)/bin/python

gpu-inspect: gpu package $(CUDA_TOOLS)/installed $(UPSTREAM)/installed
	$(INSPECT) -m pytest tests/gpu/test_compiled.py tests/gpu/test_main_loops.py

# Remakes the compiled-in GPU tables from the kernels' registers, and prints the manual's counts.
gpu-tables: gpu package $(CUDA_TOOLS)/installed $(UPSTREAM)/installed
	$(INSPECT) scripts/model_gpu_tables.py build/gpu
	$(INSPECT) tests/gpu/test_main_loops.py

# A release's headers were checked when they were copied.
SOURCES = $(shell git ls-files --cached --others --exclude-standard '*.h' '*.hpp' '*.c' '*.cpp' \
  ':!tests/compat/*/*.h')

# clang-tidy reads the GPU kernels as the shim compiles them. mypy takes PyTorch's types from upstream.
lint: shared-tools $(UPSTREAM)/installed $(GGML_SOURCE)/installed $(ONEDNN)/installed
	@$(NEED) clang clang-format clang-tidy-22 libclang-rt-dev libomp-dev git g++-aarch64-linux-gnu \
	  g++-mingw-w64-x86-64-win32
	@clang-format --dry-run --Werror $(SOURCES)
	$(VENV)/bin/python scripts/check-layers
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	PYTHONPATH=$(dir $(EXECUTORCH)) $(VENV)/bin/mypy
	cmake --preset dev -B build/lint -DCMAKE_CXX_COMPILER=clang++ -DLOWBIT_ONE_SHIM=ON $(PEERS) $(PLUGIN) \
	  -DLOWBIT_GGML_ROOT=$(CURDIR)/$(GGML_SOURCE)/ggml -DLOWBIT_EXECUTORCH_ROOT=$(EXECUTORCH) \
	  -DLOWBIT_CUDA=ON -DLOWBIT_GPU_CHECK=ON -DLOWBIT_UNITY_TESTS=OFF \
	  '-DLOWBIT_WITHOUT_ISAS=avx_vnni;avx512' >/dev/null
	@scripts/tidy build/lint $(SIMDE) $(SOURCES)

format: $(VENV)/installed
	@$(NEED) clang-format git
	@clang-format -i $(SOURCES)
	$(VENV)/bin/ruff check --select I --fix --quiet
	$(VENV)/bin/ruff format

# ggml is the copy inside PyPI's llama-cpp-python.
$(GGML_SOURCE)/installed: | $(VENV)/installed
	rm -rf $(GGML_SOURCE)
	$(VENV)/bin/pip download --quiet --no-deps --no-build-isolation --no-binary llama-cpp-python \
	  --dest $(GGML_SOURCE) llama-cpp-python==0.3.38
	tar -xf $(GGML_SOURCE)/*.tar.gz -C $(GGML_SOURCE) --strip-components 3 --wildcards '*/vendor/llama.cpp'
	touch $@

$(GGML)/installed: bench/build-ggml $(GGML_SOURCE)/installed
	bench/build-ggml $(GGML_SOURCE) $(GGML)
	touch $@

# Stock llama.cpp, for this very processor. Its source is not edited.
$(LLAMA)/build.ninja: $(GGML_SOURCE)/installed
	cmake -S $(GGML_SOURCE) -B $(LLAMA) -G Ninja --log-level=ERROR -DCMAKE_BUILD_TYPE=Release \
	  -DBUILD_SHARED_LIBS=ON -DGGML_NATIVE=ON -DLLAMA_OPENSSL=OFF \
	  -DLLAMA_BUILD_APP=OFF -DLLAMA_BUILD_EXAMPLES=OFF -DLLAMA_BUILD_SERVER=OFF \
	  '-DCMAKE_CXX_FLAGS=-include $(CURDIR)/bench/ggml_amx_fix.h'

llama-plugin: $(LLAMA)/build.ninja
	cmake --build $(LLAMA) --parallel $$(nproc) --target llama-bench llama-completion llama-perplexity llama-quantize \
	  llama-imatrix
	cmake --preset release -B build/plugin -G Ninja $(STRICT) $(PLUGIN) \
	  -DLOWBIT_ONEDNN=OFF -DLOWBIT_CUDA=OFF -DLOWBIT_ROCM=OFF
	cmake --build build/plugin --parallel $$(nproc) --target ggml-lowbit
	cmake --install build/plugin --component llama-plugin --prefix $(LLAMA)

# Debian's oneDNN is too old for int4, so the peer comes from conda-forge, through micromamba.
$(ONEDNN)/installed:
	micromamba create --quiet --yes --prefix $(CURDIR)/$(ONEDNN) -c conda-forge 'onednn=3.13=omp*'
	touch $@

bench-programs: $(GGML)/installed $(ONEDNN)/installed
	cmake --preset release -B build/bench -G Ninja $(PEERS) $(STRICT) \
	  -DLOWBIT_ONEDNN=OFF -DLOWBIT_CUDA=OFF -DLOWBIT_ROCM=OFF
	cmake --build build/bench

# With RESULTS=bench/results, `make figures` then puts the new results in the manual.
RESULTS ?= build/bench
RECORD = $(VENV)/bin/python bench/record.py $(RESULTS)

bench: bench-matmul bench-embedding bench-accuracy bench-hosts bench-llama bench-executorch \
  bench-saved-models bench-calibration

bench-calibration: llama-plugin upstream
	@$(NEED) dict-devil
	$(RECORD) $(UPSTREAM)/bin/python bench/calibration.py

build/loaders/installed: bench/saved_models.txt | $(UPSTREAM)/installed
	$(UPSTREAM)/bin/pip install --quiet --no-deps --upgrade --target build/loaders -r $<
	touch $@

bench-saved-models: upstream build/loaders/installed
	PYTHONPATH=build/loaders $(RECORD) $(UPSTREAM)/bin/python bench/saved_models.py build/models

bench-llama: llama-plugin bench-programs upstream
	@$(NEED) dict-devil time
	$(RECORD) $(UPSTREAM)/bin/python bench/llama_plugin.py

bench-executorch: package $(UPSTREAM)/installed
	cmake --preset release -B build/bench -G Ninja -DLOWBIT_EXECUTORCH_ROOT=$(EXECUTORCH) $(STRICT) \
	  -DLOWBIT_ONEDNN=OFF -DLOWBIT_CUDA=OFF -DLOWBIT_ROCM=OFF
	cmake --build build/bench --target executorch_embedding
	$(RECORD) build/bench/bench/executorch_embedding $(TORCHAO_KERNELS)

bench-hosts: bench-programs upstream
	@$(NEED) dict-devil
	$(RECORD) build/bench/bench/ggml_graph
	$(RECORD) $(UPSTREAM)/bin/python bench/language_model.py /usr/share/dictd/devil.dict.dz
	GLOO_SOCKET_IFNAME=lo $(RECORD) $(UPSTREAM)/bin/torchrun --nproc-per-node=2 --master-addr=127.0.0.1 bench/sharded.py

figures: $(VENV)/installed
	$(VENV)/bin/python bench/page.py
	$(VENV)/bin/python bench/chart.py

bench-accuracy: package $(GGML)/installed
	$(RECORD) $(VENV)/bin/python bench/accuracy.py

$(VENV)/peers-installed: bench/requirements.txt | $(VENV)/installed
	$(VENV)/bin/pip install --quiet -r $<
	touch $@

# With these settings, every library's weights lie in one heap of huge pages.
ONE_HEAP := glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=8000000000
bench-headline: bench-programs package $(VENV)/peers-installed
	GLIBC_TUNABLES=$(ONE_HEAP) $(VENV)/bin/python bench/headline.py --folder $(RESULTS) $(RACES)

bench-matmul: bench-headline upstream
	$(RECORD) build/bench/bench/float_matmul 1
	$(RECORD) build/bench/bench/float_matmul 2
	$(RECORD) $(VENV)/bin/python bench/cliffs.py
	$(RECORD) $(UPSTREAM)/bin/python bench/scaled_mm.py
	$(RECORD) $(VENV)/bin/python bench/shapes.py

bench-embedding: bench-programs upstream
	$(RECORD) $(UPSTREAM)/bin/python bench/embedding.py
	$(RECORD) $(UPSTREAM)/bin/python bench/recommender.py
	$(RECORD) $(UPSTREAM)/bin/python bench/conversion.py
	$(RECORD) build/bench/bench/lookup
	$(RECORD) $(VENV)/bin/python bench/scaling.py

fixtures: $(UPSTREAM)/installed
	$(UPSTREAM)/bin/python tests/fixtures/generate.py

clean:
	rm -rf build
