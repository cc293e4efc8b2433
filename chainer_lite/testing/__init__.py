"""Helpers for users' tests."""

from chainer_lite.gradient_check import assert_allclose

__all__ = ["assert_allclose"]
