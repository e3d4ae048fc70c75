"""The tests of a cross-build for aarch64, under qemu-user."""
