"""Tests between hosts."""
