"""Tests with unmodified programs from the distribution."""
