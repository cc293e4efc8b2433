"""`compile`: trace two calls, see that they agree, and replay them as one optimized program."""

__capture__ = "relay"

from chainer_lite.compiler.function import compile

__all__ = ["compile"]
