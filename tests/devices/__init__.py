"""Several devices and ports."""
