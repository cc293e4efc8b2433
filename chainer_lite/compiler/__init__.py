"""`compile`: trace two calls, see that they agree, and replay them as one optimized program.

`tracer` records a call as a `Block` of the `ir`, while `capture` finds the Python state that it
uses, and guards it. `matching` compares two such blocks, `passes.pipeline` optimizes the later
one, and `codegen` writes it as a Python function around native calls. `function` decides what each
call does, and `serving` does so for `fold_parameters`.
"""

__capture__ = "relay"

from chainer_lite.compiler.decorator import compile

__all__ = ["compile"]
