# Every target installs what it lacks on Debian 12. The build itself is CMake's.
VENV ?= .venv
PYTHON := $(VENV)/bin/python
PYTEST := $(PYTHON) -m pytest -n $(shell nproc) --maxprocesses 16
DEMO_PHOTO := /usr/share/matplotlib/mpl-data/sample_data/grace_hopper.jpg

# Building for a GPU needs NVRTC. Without a CUDA toolkit it comes from NVIDIA's Python package,
# which Brazen finds in the active environment.
export VIRTUAL_ENV := $(abspath $(VENV))
# Packages are installed uncompiled, so without its cache every import of PyTorch takes many seconds.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: all demo check test test-gpu fuzz lint bench-cpu bench-gpu wheel clean
.PHONY: build-packages test-packages test-build all-builds

all: build-packages
	cmake --preset release
	cmake --build build --target brazen-cli brazen-runtime brazen-media triton_brazen

demo: all $(if $(wildcard /dev/nvidiactl),$(VENV)/nvrtc)
	cmake/install-packages python-matplotlib-data
	build/brazen build microsoft/resnet-50 -o build/resnet-50.brz
	build/brazen run build/resnet-50.brz $(DEMO_PHOTO)
	build/brazen bench build/resnet-50.brz

QUICK_TESTS := c_programs commands engine_files engines host layout lint onnx_nodes releases
check: test-build $(VENV)/tests
	$(PYTEST) -m "not gpu" -k "not clang_tidy and not mypy" $(QUICK_TESTS:%=tests/python/test_%.py)

# pip uses one core, so the builds go on beside it.
test: test-packages
	$(MAKE) --jobs 2 --output-sync $(VENV)/tests all-builds
	BRAZEN_ALL_BUILDS=1 $(PYTEST) -m "not gpu" --durations 20

test-gpu: test-build $(VENV)/tests
	$(PYTEST) -m gpu

lint: test-build $(VENV)/tests
	$(PYTEST) tests/python/test_lint.py

test-build: test-packages
	cmake --preset release
	cmake --build build

all-builds: test-build
	cmake --preset asan-ubsan
	cmake --build build-asan --target c_tests
	cmake --preset tsan
	cmake --build build-tsan --target $(addprefix c_,$(shell cat tests/c/threaded.txt))
ifeq ($(shell uname -m),x86_64)
	test -d build-aarch64/CMakeFiles || cmake/fetch-arm64 build-aarch64/root \
		libjansson-dev libxxhash-dev zlib1g-dev libcminpack-dev libminizip-dev libnanopb-dev libssl-dev
	cmake --preset aarch64
	cmake --build build-aarch64
endif

# Each target in turn. What it finds is left in build-fuzz/, and its corpus grows from run to run.
FUZZ_SECONDS ?= 600
fuzz: all test-packages $(VENV)/tests
	cmake/install-packages clang libclang-rt-14-dev
	cmake --preset fuzz
	cmake --build build-fuzz --target fuzzers
	PYTHONPATH=bench $(PYTHON) tests/python/fuzz_seeds.py build-fuzz/corpus
	cd build-fuzz && for target in $$(ls corpus); do \
		tests/fuzz/fuzz_$$target corpus/$$target -max_total_time=$(FUZZ_SECONDS) -timeout=60 \
			-artifact_prefix=$$target- || exit; \
	done

bench-gpu: all test-packages $(VENV)/tests
	cmake --build build --target bench_launch
	$(PYTHON) bench/gpu.py --costs

bench-cpu: all test-packages $(VENV)/tests
	$(PYTHON) -m pip install --quiet -r bench/requirements.txt
	$(PYTHON) bench/cpu.py
	$(PYTHON) bench/wide_cpu.py
	$(PYTHON) bench/cpu_quantized.py

wheel: build-packages
	cmake/install-packages python3-venv python3-dev
	cmake/make-wheel

build-packages:
	cmake/install-packages $(shell cat cmake/build-packages.txt)

test-packages: build-packages $(PYTHON)
	cmake/install-packages $(shell cat apt-packages.txt)

$(PYTHON):
	cmake/install-packages python3-venv
	python3 -m venv $(VENV)

$(VENV)/tests: tests/requirements.txt | $(PYTHON)
	$(PYTHON) -m pip install --quiet --no-compile -r $<
	@# Only for the Triton server that it carries: its Python part would bring NumPy 1.
	$(PYTHON) -m pip install --quiet --no-compile --no-deps nvidia-pytriton==0.7.0
	touch $@

$(VENV)/nvrtc: | $(PYTHON)
	$(PYTHON) -m pip install --quiet nvidia-cuda-nvrtc==13.0.88 nvidia-cuda-nvrtc-cu12==12.9.86
	touch $@

clean:
	rm -rf build build-aarch64 build-asan build-debug build-fuzz build-tsan build-wheel dist
