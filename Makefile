# Each target makes the virtual environment that it needs. `make test EXTRAS=integration` also
# installs the large frameworks; `make test ENV=path` uses an environment that has everything.
PYTHON ?= python3
EXTRAS ?=
ENV ?= .venv
PY := $(ENV)/bin/python
export PYTHONPATH := $(CURDIR)

CORE := $(wildcard csrc/core/*/*.c)
C_SOURCES := $(CORE) $(wildcard csrc/binding/*.c csrc/binding/*/*.c)
JPEG := $(wildcard csrc/jpeg/*.c)
C_HEADERS := $(wildcard csrc/core/*/*.h csrc/jpeg/*.h csrc/binding/*.h csrc/binding/*/*.h)
C_FLAGS := -std=c11 -D_GNU_SOURCE -Icsrc -Wall -Wextra
PYTHON_HEADERS = $$($(PY) -c 'import numpy, sysconfig; \
  print("-isystem", numpy.get_include(), "-isystem", sysconfig.get_path("include"))')

# $(call needs,extras): what must be in place before a target with these extras runs.
needs = $(if $(filter .venv,$(ENV)),$(addprefix .venv/has-,$(1) $(EXTRAS))) extension

.PHONY: demo embedding test bench lint format sanitize checked faults test-asan soak matrix fuzz kills \
  dispatcher dist extension clean
.SECONDARY:

demo: $(call needs,demo)
	$(PY) examples/digits.py
	$(PY) examples/demo_photos.py build/demo/crops.png

embedding: $(call needs,embedding)
	$(PY) examples/embedding_server.py --compare

test: $(call needs,test)
	$(PY) -m pytest $(ARGS)

bench: $(call needs,bench)
	$(PY) -m benchmarks $(ARGS)

lint: $(call needs,lint)
	$(ENV)/bin/ruff check .
	$(ENV)/bin/ruff format --check .
	$(ENV)/bin/mypy
	$(PY) -m mypy.stubtest sdbs._core --mypy-config-file pyproject.toml
	$(ENV)/bin/clang-format --dry-run --Werror $$(find csrc tests -name '*.[ch]')
	printf '%s\n' $(C_SOURCES) $(JPEG) | xargs -P "$$(nproc)" -I{} $(ENV)/bin/clang-tidy --quiet {} -- \
	  $(C_FLAGS) $(PYTHON_HEADERS)

format: $(call needs,lint)
	$(ENV)/bin/ruff check --fix-only --quiet .
	$(ENV)/bin/ruff format --quiet .
	$(PY) docs/make_api.py
	$(ENV)/bin/clang-format -i $$(find csrc tests -name '*.[ch]')

# The sdist, and from it a wheel for this machine. cibuildwheel makes the wheels of a release.
dist: $(call needs,release)
	$(PY) -m build

ifeq ($(ENV),.venv)
extension: .venv/extension-built
else
extension:
	$(PY) setup.py --quiet build_ext --inplace
endif

.venv/extension-built: setup.py $(C_SOURCES) $(JPEG) $(C_HEADERS) | .venv/has-build
	$(PY) setup.py --quiet build_ext --inplace
	touch $@

.venv/has-build:
	$(PYTHON) -m venv .venv
	$(PY) -m pip install --quiet 'setuptools>=77' 'numpy>=1.26'
	touch $@

# Each install compiles the extension, so `make .venv/has-lint+test` saves time over two of them.
comma := ,
.venv/has-%: pyproject.toml .venv/has-build
	$(PY) -m pip install --quiet --no-build-isolation --editable '.[$(subst +,$(comma),$*)]'
	touch $(addprefix .venv/has-,$(subst +, ,$*)) .venv/extension-built

SOAK_SECONDS ?= 600
SOAK_EXITS ?= 1000

soak: $(call needs,test)
	PYTHONPATH=$(CURDIR):$(CURDIR)/tests/helpers $(PY) tests/soak.py $(SOAK_SECONDS) $(SOAK_EXITS)

# The tests on the oldest Python with every package at its declared floor, on the newest, and without
# the GIL. Needs micromamba.
# Where warnings are per context, as without the GIL, pytest would miss those of other threads.
MATRIX_oldest := python=3.10
MATRIX_newest := python
MATRIX_free-threaded := python-freethreading

matrix: matrix-oldest matrix-newest matrix-free-threaded

matrix-%:
	test -d build/matrix/$* || micromamba create --quiet --yes --prefix $(CURDIR)/build/matrix/$* \
	  --channel conda-forge $(MATRIX_$*) pip
	build/matrix/$*/bin/python -m pip install --quiet --editable '.[test]' \
	  $(if $(filter oldest,$*),$$(build/matrix/$*/bin/python tests/floors.py))
	PYTHON_CONTEXT_AWARE_WARNINGS=0 build/matrix/$*/bin/python -m pytest $(ARGS)

# The core's C tests, once under each sanitizer.
C_TESTS := $(basename $(wildcard tests/core/test_*.c))
SANITIZE_asan := -fsanitize=address,undefined -fno-sanitize-recover=all
SANITIZE_tsan := -fsanitize=thread

define sanitized
build/$(1)/%.o: %.c $(C_HEADERS) $(wildcard tests/core/*.h)
	@mkdir -p $$(@D)
	@$(CC) $(C_FLAGS) $(CFLAGS) -O1 -g -DSDBS_DEBUG $(SANITIZE_$(1)) -c $$< -o $$@
build/$(1)/%.test: build/$(1)/%.o $(CORE:%.c=build/$(1)/%.o)
	@$(CC) $(SANITIZE_$(1)) $$^ -pthread -lm -o $$@
endef
$(foreach sanitizer,asan tsan,$(eval $(call sanitized,$(sanitizer))))

SANITIZED_TESTS := $(C_TESTS:%=build/asan/%.test) $(C_TESTS:%=build/tsan/%.test)

sanitize: $(SANITIZED_TESTS)
	@for test in $^; do echo $$test; timeout 300 $$test || exit 1; done

# The rate of the dispatcher's state machine: its simulations, without a sanitizer.
dispatcher:
	@mkdir -p build
	$(CC) $(C_FLAGS) -O2 tests/core/test_dispatcher.c $(wildcard csrc/core/base/*.c) \
	  $(addprefix csrc/core/service/,containers.c delivery.c dispatcher.c production.c) \
	  -pthread -lm -o build/dispatcher
	build/dispatcher

# A checking build of the extension: under ASan and UBSan, with calls that a test can make fail.
FAILABLE := malloc calloc strdup realloc reallocarray posix_memalign free mmap mmap64 munmap \
  pthread_create write pwrite posix_fallocate send
CHECKED_PYTEST = cd build/checked && PYTHONPATH=$$PWD PYTHONMALLOC=malloc \
  ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
  LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
  $(abspath $(PY)) -m pytest --capture=sys

build/checked/%.o: %.c $(C_HEADERS) | $(call needs,test)
	@mkdir -p $(@D)
	@$(CC) $(C_FLAGS) $(PYTHON_HEADERS) $(CFLAGS) -O1 -g -DSDBS_DEBUG -fPIC $(SANITIZE_asan) -c $< -o $@

checked: $(C_SOURCES:%.c=build/checked/%.o) build/checked/tests/faults/inject.o
	@rm -rf build/checked/sdbs && cp -r sdbs build/checked && rm -f build/checked/sdbs/*.so
	@$(CC) -shared $(SANITIZE_asan) $^ $(FAILABLE:%=-Wl,--wrap=%) -o build/checked/sdbs/_core.so
	@$(CC) $(C_FLAGS) $(PYTHON_HEADERS) $(CFLAGS) -O1 -g -fPIC -shared $(SANITIZE_asan) $(JPEG) \
	  -ljpeg -o build/checked/sdbs/_jpeg.so

faults: checked
	$(CHECKED_PYTEST) ../../tests/faults $(ARGS)

# Without the run on Ray, which would import another copy of the extension.
test-asan: checked
	@ln -sfn ../../benchmarks build/checked/benchmarks
	$(CHECKED_PYTEST) ../../tests --ignore ../../tests/service/test_on_ray.py $(ARGS)

# The parsers and the cache's store under libFuzzer, which needs clang. What it finds stays in build/fuzz/.
FUZZ_SECONDS ?= 60
FUZZ_CC ?= clang
FUZZED := $(wildcard csrc/core/base/*.c csrc/core/formats/*.c csrc/core/codec/*.c \
  csrc/core/cache/*.c csrc/core/rows/*.c)
FUZZED_fuzz_jpeg := $(filter-out %/load.c,$(wildcard csrc/core/image/*.c)) csrc/jpeg/decode.c -ljpeg -lm

build/fuzz/%: tests/fuzz/%.c $(FUZZED) $(C_HEADERS) $(wildcard tests/core/*.h)
	@mkdir -p $@.corpus
	@$(FUZZ_CC) $(C_FLAGS) -O1 -g -fsanitize=fuzzer $(SANITIZE_asan) $< $(FUZZED) $(FUZZED_$*) -o $@

fuzz: $(patsubst tests/%.c,build/%,$(wildcard tests/fuzz/*.c))
	for fuzzer in $^; do $$fuzzer -max_total_time=$(FUZZ_SECONDS) -timeout=5 -malloc_limit_mb=64 \
	  -verbosity=0 -print_final_stats=1 -artifact_prefix=$$fuzzer. $$fuzzer.corpus || exit 1; done

# Kills 200 builders and 200 fillers of a cache, and 200 builders of indexes, at seeded moments;
# `make test` kills a few.
kills: $(call needs,test)
	SDBS_KILLS=100 $(PY) -m pytest tests/cache/test_processes.py tests/readers/test_index.py \
	  -k whenever_one_is_killed

clean:
	rm -rf .venv build dist *.egg-info sdbs/*.so
