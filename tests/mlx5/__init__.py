"""Tests of the direct verbs."""
