"""Tests of `verbatim cluster`."""
