"""`compile`: trace two calls, see that they agree, and replay them as one optimized program.

`tracer` records a call as a `Block` of the `ir`, while `capture` finds the Python state that it
uses, and guards it. `matching` compares two such blocks, `passes.pipeline` optimizes the later
one, and `codegen` writes it as a Python function. `function` decides what each call does.
"""

__capture__ = "relay"

from chainer_lite.compiler.function import compile

__all__ = ["compile"]
