# The front door. Each target installs the packages that it lacks, and builds what it needs.

BUILD ?= build
PREFIX ?= /usr/local
PYTHON ?= python3
export PREFIX DESTDIR SUITE UCX_PREFIX LIBFABRIC_PREFIX
MAKEFLAGS += --no-print-directory

# These are the quickest to build and run, and a sanitizer's report needs only line numbers.
SANITIZED = -Dtests=enabled -Doptimization=g -Ddebug=false -Dc_args=-g1

.PHONY: all demo test test-reference test-wire test-exporters soak bench lint format install clean
.PHONY: deb dist test-packages test-fresh test-headers test-aarch64 bench-scaling
.NOTPARALLEL:

# OPTIONS goes to Meson, and the build folder keeps it: make OPTIONS=-Dlibfabric=disabled
all:
	@tools/install-packages build
	@tools/build "$(BUILD)" product $(OPTIONS)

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

# Programs and tests between Verbatim and Soft-RoCE, in QEMU. ARGS picks some: ARGS='rping test_ud'
test-wire:
	@tools/install-packages build programs test reference
	@tools/build "$(BUILD)" test-programs -Dtests=enabled
	@TEST_BUILD="$(BUILD)" $(PYTHON) -m tests.roce.with_soft_roce $(ARGS)

# Traffic through the kernel's own dma-bufs, in QEMU.
test-exporters:
	@tools/install-packages build test reference
	@tools/build "$(BUILD)" test-programs -Dtests=enabled
	@tools/test-exporters "$(BUILD)"

# The package, the tarball, a clone and the Dockerfile, each in a fresh system. It needs root.
test-packages:
	@tools/install-packages build programs deb roots shipping
	@tools/build "$(BUILD)" product
	@TEST_BUILD="$(BUILD)" $(PYTHON) -m tests.shipping.test_manual
	@TEST_BUILD="$(BUILD)" $(PYTHON) -m tests.shipping.in_fresh_systems $(ARGS)

# `make demo` and `make test` in a clone in a fresh system. It needs root. ARGS goes to the latter.
# SUITE names another release than this machine's: make test-fresh SUITE=trixie
test-fresh:
	@tools/install-packages roots
	@tools/test-fresh "$(BUILD)" $(ARGS)

# A build against the headers of Debian 13, or of the release that SUITE names.
test-headers:
	@tools/install-packages build test
	@tools/test-headers "$(BUILD)-headers/$(or $(SUITE),trixie)" "$(or $(SUITE),trixie)"

# A cross-build, and its tests under qemu-user. ARGS picks tests by name.
test-aarch64:
	@tools/install-packages build aarch64
	@tools/build-aarch64 "$(BUILD)-aarch64"
	@tools/with-aarch64 "$(BUILD)-aarch64/sysroot" $(PYTHON) -m tests.aarch64.run "$(BUILD)-aarch64" $(ARGS)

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

# Many streams at once, on every core. ARGS='--rounds 3' shortens it.
bench-scaling:
	@tools/install-packages build
	@tools/build "$(BUILD)" bench-programs
	@$(PYTHON) -m bench.scaling "$(BUILD)/src/verbatim" "$(BUILD)/bench/scaling" $(ARGS)

lint:
	@tools/install-packages build test lint
	@tools/lint "$(BUILD)" $(ARGS)

format:
	@tools/install-packages lint
	@tools/lint "$(BUILD)" reformat

install: all
	@tools/install "$(BUILD)"

deb: all
	@tools/install-packages deb
	@tools/make-deb "$(BUILD)" "$(BUILD)/packages"

dist: all
	@tools/install-packages dist
	@tools/make-dist "$(BUILD)" "$(BUILD)/packages"

clean:
	rm -rf "$(BUILD)" $(foreach kind,asan tsan gcc clang headers aarch64,"$(BUILD)-$(kind)")
