"""The passes in their order. Planning and code generation come after them."""

from __future__ import annotations

from collections.abc import Callable

from chainer_lite.compiler.ir import Block
from chainer_lite.compiler.passes.aliasing import verify_aliasing
from chainer_lite.compiler.passes.folding import fold_constants
from chainer_lite.compiler.passes.fusion import fuse_formulas
from chainer_lite.compiler.passes.powers import specialize_powers
from chainer_lite.compiler.passes.simplifying import (
    elide_snapshots,
    eliminate_dead_code,
    expose_formulas,
    localize_writes,
)
from chainer_lite.compiler.undoing import verify_undoable

PASSES: tuple[Callable[[Block], Block], ...] = (
    verify_aliasing,
    localize_writes,
    elide_snapshots,
    eliminate_dead_code,
    expose_formulas,
    verify_undoable,  # before fusion, which reorders the instructions
    fold_constants,
    specialize_powers,
    fuse_formulas,
)


def optimize(block: Block) -> Block:
    """Run all the passes. Those that verify raise a `GraphBreak` if no replay would be right."""
    for run in PASSES:
        block = run(block)
    return block
