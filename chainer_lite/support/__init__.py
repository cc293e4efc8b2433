"""Helpers for Python itself, which know nothing of arrays or graphs."""

__capture__ = "trusted"
