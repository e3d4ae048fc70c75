# The front door. Each target installs the packages that it lacks, and builds what it needs.

BUILD ?= build
PREFIX ?= /usr/local
PYTHON ?= python3
export PREFIX DESTDIR UCX_PREFIX LIBFABRIC_PREFIX
MAKEFLAGS += --no-print-directory

# These are the quickest to build and run, and a sanitizer's report needs only line numbers.
SANITIZED = -Dtests=enabled -Doptimization=g -Ddebug=false -Dc_args=-g1

.PHONY: all demo test test-reference test-exporters soak bench lint format install clean
.NOTPARALLEL:

all:
	@tools/install-packages build
	@tools/build "$(BUILD)" product

demo:
	@tools/install-packages build programs
	@tools/build "$(BUILD)" product
	@$(PYTHON) -m tools.demo "$(BUILD)"

# ARGS picks tests by name: make test ARGS=programs
test:
	@tools/install-packages build programs test middleware
	@tools/build "$(BUILD)" test-programs -Dtests=enabled
	@tools/build "$(BUILD)-asan" test-programs $(SANITIZED) -Db_sanitize=address,undefined
	@tools/build "$(BUILD)-tsan" test-programs $(SANITIZED) -Db_sanitize=thread
	@$(PYTHON) -m tools.run_tests --build "$(BUILD)" --build "$(BUILD)-asan" --build "$(BUILD)-tsan" $(ARGS)

# The tests of the verbs, on the kernel's Soft-RoCE in QEMU. ARGS picks programs: ARGS='uc ud'
test-reference:
	@tools/install-packages build test reference
	@tools/build "$(BUILD)" test-programs -Dtests=enabled
	@$(PYTHON) -m tests.upstream.reference --build "$(BUILD)" $(ARGS)

# Traffic through the kernel's own dma-bufs, in QEMU.
test-exporters:
	@tools/install-packages build test reference
	@tools/build "$(BUILD)" test-programs -Dtests=enabled
	@tools/test-exporters "$(BUILD)"

# The random tests, for far longer and with a new seed. ROUNDS=N changes how long.
soak:
	@tools/install-packages build test
	@tools/build "$(BUILD)" test-programs -Dtests=enabled
	@tools/soak "$(BUILD)" $(ROUNDS)

# ARGS picks rows and rounds: make bench ARGS=--help
bench:
	@tools/install-packages build programs bench
	@tools/build "$(BUILD)" bench-programs
	@$(PYTHON) -m bench --build "$(BUILD)" $(ARGS)

lint:
	@tools/install-packages build test lint
	@tools/lint "$(BUILD)" $(ARGS)

format:
	@tools/install-packages lint
	@tools/lint "$(BUILD)" reformat

install: all
	@tools/install "$(BUILD)"

clean:
	rm -rf "$(BUILD)" $(foreach kind,asan tsan gcc clang,"$(BUILD)-$(kind)")
