"""What exists only so that code written for Chainer keeps running."""

from chainer_lite.compat.alias import install

__all__ = ["install"]
