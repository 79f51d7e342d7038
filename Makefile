# Every target installs what it lacks on Debian 12. The build itself is CMake's.
VENV ?= .venv
PYTHON := $(VENV)/bin/python
C_FILES = $(shell git ls-files '*.c' '*.h' '*.cu' '*.cuh')
PYTHON_SOURCE = $(wildcard bench python/brazen)
DEMO_PHOTO := /usr/share/matplotlib/mpl-data/sample_data/grace_hopper.jpg

# Building for a GPU needs NVRTC. Without a CUDA toolkit it comes from NVIDIA's Python package,
# which Brazen finds in the active environment.
export VIRTUAL_ENV := $(abspath $(VENV))
# Packages are installed uncompiled, so without its cache every import of PyTorch takes many seconds.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: all demo test test-gpu fuzz lint bench-cpu bench-gpu clean build-packages test-packages

all: build-packages
	cmake --preset release
	cmake --build build --target brazen-cli brazen-runtime brazen-media triton_brazen

demo: all $(if $(wildcard /dev/nvidiactl),$(VENV)/nvrtc)
	cmake/install-packages python-matplotlib-data
	build/brazen build microsoft/resnet-50 -o build/resnet-50.brz
	build/brazen run build/resnet-50.brz $(DEMO_PHOTO)
	build/brazen bench build/resnet-50.brz

test: lint
	cmake --build build
	cmake --preset asan-ubsan
	cmake --build build-asan --target c_tests
	BRAZEN_SANITIZED_BUILD=build-asan $(PYTHON) -m pytest -n 2 --dist loadfile -m "not gpu"

test-gpu: test-packages
	cmake --preset release
	cmake --build build
	$(PYTHON) -m pytest -m gpu

# Each target in turn. What it finds is left in build-fuzz/, and its corpus grows from run to run.
FUZZ_SECONDS ?= 600
fuzz: all test-packages
	cmake/install-packages clang libclang-rt-14-dev
	cmake --preset fuzz
	cmake --build build-fuzz --target fuzzers
	PYTHONPATH=bench $(PYTHON) tests/python/fuzz_seeds.py build-fuzz/corpus
	cd build-fuzz && for target in $$(ls corpus); do \
		tests/fuzz/fuzz_$$target corpus/$$target -max_total_time=$(FUZZ_SECONDS) -timeout=60 \
			-artifact_prefix=$$target- || exit; \
	done

lint: test-packages
	clang-format --dry-run --Werror $(C_FILES)
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy $(PYTHON_SOURCE)
	cmake --preset release
	run-clang-tidy -quiet -p build '^$(CURDIR)/(src|tests|examples|python|integrations|bench)/' > build/clang-tidy.log 2>&1 \
		|| { grep -A3 -E 'error|warning:' build/clang-tidy.log; exit 1; }

bench-gpu: all test-packages
	cmake --build build --target bench_launch
	$(PYTHON) bench/gpu.py --costs

bench-cpu: all test-packages
	$(PYTHON) -m pip install --quiet -r bench/requirements.txt
	$(PYTHON) bench/cpu.py

build-packages:
	cmake/install-packages $(shell cat cmake/build-packages.txt)

test-packages: build-packages $(VENV)/tests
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
	$(PYTHON) -m pip install --quiet nvidia-cuda-nvrtc==13.0.88
	touch $@

clean:
	rm -rf build build-asan build-debug build-fuzz
