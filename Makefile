PYTHON ?= python3
VENV ?= .venv
# "cuda" adds NVIDIA's wheels. It is the default where there is a GPU.
EXTRAS ?= $(shell nvidia-smi -L 2>/dev/null | grep -q GPU && echo cuda)

# Without bytecode, each of the many processes that tests start compiles the package again.
unexport PYTHONDONTWRITEBYTECODE

BIN := $(VENV)/bin
installed = $(addprefix $(VENV)/.has-,$(1))

# The runs that follow share a cache, which starts empty unless one is named.
ONE_CACHE := empty=$$(mktemp -d) && trap 'rm -rf "$$empty"' EXIT && trap 'exit 130' INT && \
	export SYMGRAPH_CACHE_DIR="$${SYMGRAPH_CACHE_DIR:-$$empty}"
EMULATED := $(BIN)/python -m pytest -n auto --emulate-gpu -k 'cuda or gpu'
# The part of test-emulated that `make test` has time for.
QUICK := tests/runtime $(patsubst %,tests/%.py,compiler/test_gpu_kernels compiler/test_sections \
	control/test_conditions control/test_recurrent nn/test_random_shapes) \
	--deselect tests/runtime/test_gpu.py::test_queued_calls_keep_their_own_arguments
# A sample of each kind of host code.
WITH_CLANG := $(patsubst %,tests/%.py,compiler/test_toolchains compiler/test_user_ops \
	compiler/test_cpu_kernels nn/test_random_shapes)

sanitized = SYMGRAPH_SEPARATE_BUFFERS=1 compute-sanitizer --tool $(1) --target-processes all \
	--error-exitcode 1 --report-api-errors no $(BIN)/python -m pytest -n auto --require gpu \
	-k 'not cpu and not reference and not build and not workspace_cannot'
KERNEL_TESTS := $(patsubst %,tests/%.py,compiler/test_gpu_kernels compiler/test_small_products \
	compiler/test_precision control/test_recurrent nn/test_window_loops nn/test_conv_channels_last \
	nn/test_ctc)

# Python itself is built without sanitizers, so their library must be loaded first.
WITH_SANITIZERS = CXX='env -u LD_PRELOAD g++ -g1 -fsanitize=address,undefined -fno-sanitize-recover=all' \
	LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 SYMGRAPH_SEPARATE_BUFFERS=1
CPU_SAMPLE := tests/ops tests/control $(patsubst %,tests/%.py,compiler/test_cpu_kernels \
	compiler/test_user_ops nn/test_random_shapes nn/test_conv nn/test_pool nn/test_ctc test_random)

.PHONY: demo test test-clang test-emulated test-gpu fuzz sanitize sanitize-cpu bench lint clean

demo: $(call installed,examples $(EXTRAS))
	$(BIN)/python examples/read_lines.py --device auto

test: $(call installed,test $(EXTRAS))
	$(ONE_CACHE); \
	$(BIN)/python -m pytest -n auto $(if $(filter cuda,$(EXTRAS)),--require cuda-libraries) \
	$(if $(filter cuda,$(EXTRAS)),&& $(EMULATED) $(QUICK))

test-clang: $(call installed,test)
	CXX=clang++ $(BIN)/python -m pytest -n auto -k 'not cuda and not reference' $(WITH_CLANG)

test-emulated: $(call installed,test cuda)
	$(EMULATED)

test-gpu: $(call installed,test cuda)
	$(BIN)/python -m pytest -n auto --require gpu

fuzz: $(call installed,test $(EXTRAS))
	$(BIN)/python -m tests.fuzz $(ARGS)

# Needs compute-sanitizer, from NVIDIA's toolkit.
sanitize: $(call installed,test cuda)
	$(call sanitized,memcheck) $(KERNEL_TESTS) tests/nn tests/ops
	$(call sanitized,racecheck) $(KERNEL_TESTS)

# With --capture=sys, a report is not lost when it ends the process.
sanitize-cpu: $(call installed,test)
	$(WITH_SANITIZERS) $(BIN)/python -m pytest -n auto --capture=sys \
		-k 'not cuda and not reference and not build and not nvrtc' $(CPU_SAMPLE)

bench: $(call installed,benchmarks $(EXTRAS) $(EXTRAS:%=benchmarks-%))
	$(BIN)/python benchmarks/compare.py $(ARGS)

lint: $(VENV)/.linters
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf $(VENV) build dist *.egg-info .mypy_cache .pytest_cache .ruff_cache .import_linter_cache

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@

$(VENV)/.linters: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable . 'ruff~=0.17.8' 'mypy~=2.5.0' import-linter
	touch $@
