"""Tests of librpma and of durable flushes."""
