"""Ending the whole job when one rank fails."""

from chainer_lite.distributed.job import add_hook

__all__ = ["add_hook"]
