"""`compile`: trace two calls, see that they agree, and replay them as one optimized program."""

from chainer_lite.compiler.function import compile

__capture__ = "relay"

__all__ = ["compile"]
