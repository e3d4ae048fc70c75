"""Tests with the distribution's middleware, and its programs for the transports beyond RC."""
