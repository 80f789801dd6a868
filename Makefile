# Each target sets up what it needs in .venv and build, given a C++20 compiler and Python.
PYTHON ?= python3
VENV := .venv
BIN := $(CURDIR)/$(VENV)/bin
OUTER_PATH := $(PATH)
export PATH := $(BIN):$(PATH)

SOURCES := $(shell find CMakeLists.txt cmake include src python/native python/CMakeLists.txt -type f)
CPP := $(shell find include src python/native tests examples benchmarks -name '*.[ch]pp' -o -name '*.[ch]')
JOBS := $(shell getconf _NPROCESSORS_ONLN)
CONFIGURE := cmake -S . -G Ninja -DFALTUNG_TESTS=ON -DFALTUNG_WERROR=ON --log-level=WARNING
# For the builds that only check: see CMakeLists.txt.
QUICKLY := $(CONFIGURE) -DCMAKE_UNITY_BUILD=ON
CLANG := $(QUICKLY) -DCMAKE_CXX_COMPILER=clang++
CTEST := ctest --parallel $(JOBS) --output-on-failure --no-tests=error --test-dir
JULIA ?= $(firstword $(wildcard build/julia/bin/julia) julia)
SHARED_LIBRARY := build/cpp/libfaltung.$(if $(filter Darwin,$(shell uname)),dylib,so)

# The CUDA back end is for Linux. Without nvcc and cuDNN, it is built with NVIDIA's wheels.
WHEELS := $(CURDIR)/$(VENV)/cuda
NVCC := $(shell command -v nvcc)$(wildcard /usr/local/cuda/bin/nvcc)
CUDNN := $(CUDNN_ROOT)$(wildcard $(addsuffix /cudnn.h,/usr/local/cuda/include /usr/include /usr/include/*))
ifeq ($(shell uname),Linux)
  CUDA := -DFALTUNG_CUDA=ON
  ifeq ($(and $(NVCC),$(CUDNN)),)
    NVIDIA_TOOLS := $(VENV)/.cuda
    CUDA += -DFALTUNG_NVIDIA_WHEELS=$(WHEELS)/nvidia -DCMAKE_CUDA_COMPILER=$(WHEELS)/nvidia/cu13/bin/nvcc
  endif
else
  NEEDS_CUDA := src/cuda/nvidia/% tests/cuda/nvidia/%
endif

.PHONY: demo check test test-cpp test-python test-cuda test-julia test-arm test-old-x86 test-sanitized
.PHONY: test-threads test-install fuzz gpu-check example bench compare lint format

demo: $(VENV)/.package $(VENV)/.extra-demo
	faltung demo -o build/feature-maps.png

# The short loop, for a change to a kernel or a solver. It rebuilds only the library and the tests of
# results, and runs every solver on every instruction set, on fewer problems than `make test` does.
check: $(VENV)/.tools
	$(CONFIGURE) -B build/cpp && cmake --build build/cpp --target faltung_tests
	FALTUNG_TEST_TRIALS=$(or $(FALTUNG_TEST_TRIALS),200) $(CTEST) build/cpp --label-regex check

test: test-cpp test-python

test-cpp: $(VENV)/.tools
	$(CONFIGURE) -B build/cpp && cmake --build build/cpp
	$(CTEST) build/cpp

test-python: $(VENV)/.package $(VENV)/.extra-test
	$(CONFIGURE) -B build/cpp
	cmake --build build/cpp --target faltung faltung_shared faltung_cuda_emulated
	pytest

# Needs no GPU. Compiles and links the CUDA back end, and has cuDNN and cuBLASLt check our calls.
test-cuda: $(VENV)/.tools $(NVIDIA_TOOLS)
ifdef CUDA
	$(CONFIGURE) -B build/cuda $(CUDA) && cmake --build build/cuda --target faltung_nvidia_tests
	$(CTEST) build/cuda/tests/cuda/nvidia
else
	@echo "skipped: the CUDA back end needs Linux"
endif

# Needs a GPU, and uses the machine's own Python rather than .venv: see the script.
gpu-check:
	@PATH="$(OUTER_PATH)" PYTHON=$(PYTHON) tests/gpu_check.sh

# Needs Julia 1.10 or later. Installs the package into a new environment, and tests it there.
test-julia: $(VENV)/.tools
	$(CONFIGURE) -B build/cpp && cmake --build build/cpp --target faltung_shared
	rm -rf build/julia-test
	FALTUNG_LIBRARY=$(SHARED_LIBRARY) $(JULIA) --project=build/julia-test julia/install.jl
	$(JULIA) --project=build/julia-test --threads=4 julia/test/runtests.jl

# Needs g++-aarch64-linux-gnu and qemu-user.
test-arm: $(VENV)/.tools
	$(QUICKLY) -B build/arm --toolchain cmake/aarch64.cmake && cmake --build build/arm
	FALTUNG_TEST_ISAS=neon,baseline FALTUNG_TEST_TRIALS=32 $(CTEST) build/arm

# Needs qemu-user. The usual build, on a CPU with nothing beyond SSE2 and on one without AVX-512.
test-old-x86: $(VENV)/.tools
	$(CONFIGURE) -B build/cpp && cmake --build build/cpp --target faltung_tests
	FALTUNG_TEST_ISAS=baseline FALTUNG_TEST_TRIALS=32 qemu-x86_64 -cpu qemu64,-sse3 \
	  build/cpp/tests/cpp/faltung_tests --gtest_brief=1
	FALTUNG_TEST_ISAS=avx2,baseline qemu-x86_64 -cpu max,-avx512f \
	  build/cpp/tests/cpp/faltung_tests --gtest_brief=1 --gtest_filter='Kernels.*:Graph.*:Integers.TheLongest*'

# These three need clang++ and its sanitizers.
SANITIZED = $(CLANG) -B build/sanitized -DFALTUNG_SANITIZE=address,undefined,fuzzer-no-link

# Clang 14's leak checker misreads a loaded library's thread-local blocks, and crashes at exit.
test-sanitized: export ASAN_OPTIONS = intercept_tls_get_addr=0
test-sanitized: $(VENV)/.tools
	$(SANITIZED) && cmake --build build/sanitized
	FALTUNG_TEST_TRIALS=32 $(CTEST) build/sanitized

FUZZ_SECONDS ?= 600
fuzz: $(VENV)/.extra-test
	python tests/fuzz/onnx_seeds.py build/sanitized/tests/fuzz/corpus/onnx_file
	$(SANITIZED) && cmake --build build/sanitized --target faltung_fuzzers
	tests/fuzz/run.sh build/sanitized $(FUZZ_SECONDS)

test-threads: $(VENV)/.tools
	$(CLANG) -B build/threads -DFALTUNG_SANITIZE=thread
	cmake --build build/threads --target faltung_tests faltung_concurrency_tests
	build/threads/tests/faults/faltung_concurrency_tests --gtest_brief=1
	FALTUNG_TEST_TRIALS=32 build/threads/tests/cpp/faltung_tests --gtest_brief=1 \
	  --gtest_filter='Threads.*:Graph.*:*.Every*'

# Installs the last commit, as a wheel and from its git URL.
test-install:
	PYTHON=$(PYTHON) tests/install.sh

# Needs libstb-dev.
example: $(VENV)/.package $(VENV)/.extra-examples
	python examples/resnet18.py
	python examples/classify.py
	python examples/quantize.py
	python examples/speak.py -o build/speech.wav
	python examples/stream.py -o build/stream
	$(CONFIGURE) -B build/cpp && cmake --build build/cpp --target faltung faltung_shared
	cmake --install build/cpp --prefix build/example/prefix > /dev/null
	cmake -S examples/cpp -B build/example -DCMAKE_PREFIX_PATH=$(CURDIR)/build/example/prefix
	cmake --build build/example --target classify && python examples/export_resnet.py build/example
	cd build/example && ./classify resnet18.onnx labels.txt cat.jpg | tee best.txt
	head -n 1 build/example/best.txt | grep -qE 'cat|tabby'
	python examples/digits.py
	torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/distributed.py

bench: $(VENV)/.package $(VENV)/.extra-bench
	faltung bench

# Races this checkout against the commit BASE, on the problem lines of standard input.
BASE ?= HEAD
compare: $(VENV)/.tools
	@{ rm -rf build/base/source && mkdir -p build/base/source && \
	  git archive $(BASE) | tar -xm -C build/base/source && \
	  cmake -S build/base/source -B build/base -G Ninja --log-level=WARNING && \
	  cmake --build build/base --target faltung_shared && \
	  $(CONFIGURE) -B build/cpp && \
	  cmake --build build/cpp --target faltung_shared faltung_compare; } < /dev/null >&2
	@build/cpp/faltung_compare build/base/$(notdir $(SHARED_LIBRARY)) $(SHARED_LIBRARY) $(SECONDS_EACH)

# Needs clang++, clang-format, clang-tidy and libstb-dev.
lint: $(VENV)/.package $(VENV)/.extra-lint $(VENV)/.extra-test $(NVIDIA_TOOLS)
	ruff check . && ruff format --check .
	mypy
	clang-format --dry-run --Werror $(CPP)
	rm -rf build/lint
	$(CLANG) -B build/lint -DFALTUNG_PYTHON=ON $(CUDA) \
	  -DPython_EXECUTABLE=$(BIN)/python -Dnanobind_DIR=$$(python -m nanobind --cmake_dir)
	units=$$(find build/lint -name 'unity_*.cxx' -not -path '*/nanobind*' -not -path '*/_deps/*'); \
	{ echo $$units; for file in $(filter-out $(NEEDS_CUDA),$(filter %.cpp,$(CPP))); do \
	    grep -qF "/$$file" $$units || echo $$file; done; } \
	  | xargs -P $(JOBS) -n 1 clang-tidy --quiet --config-file=.clang-tidy -p build/lint

format: $(VENV)/.extra-lint
	ruff check --fix-only . && ruff format .
	clang-format -i $(CPP)

$(VENV)/.tools:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet cmake ninja nanobind numpy scikit-build-core
	touch $@

# Apart from PyTorch's, whose versions are not ours to choose: cuDNN 9.28 needs a driver to load.
$(VENV)/.cuda: $(VENV)/.tools
	$(BIN)/pip install --quiet --no-warn-conflicts --upgrade --target $(WHEELS) \
	  'cuda-toolkit[cccl,crt,cublas,cudart,nvcc,nvrtc,nvvm]==13.0.2' 'nvidia-cudnn-cu13==9.19.*'
	touch $@

$(VENV)/.package: $(VENV)/.tools pyproject.toml $(SOURCES)
	$(BIN)/pip install --quiet --no-build-isolation --editable .
	touch $@

$(VENV)/.extra-%: pyproject.toml | $(VENV)/.package
	$(BIN)/pip install --quiet --no-build-isolation --editable '.[$*]'
	touch $@
