"""`compile`: trace two calls, see that they agree, and replay them as one optimized program."""

from chainer_lite.transforms.compiling.function import compile

__all__ = ["compile"]
