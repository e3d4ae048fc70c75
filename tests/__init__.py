"""The tests that are scripts. tests/meson.build lists them."""
