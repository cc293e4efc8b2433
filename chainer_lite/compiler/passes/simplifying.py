"""Dead code elimination, and the rewrites that prepare for that and for fusion."""

from __future__ import annotations

import collections
import dataclasses
import operator

from chainer_lite.backends.dtypes import FLOAT32, FLOAT64
from chainer_lite.compiler.effects import (
    NUMPY_WRITES,
    call_of,
    checks_numbers,
    is_call,
    is_pure,
    may_change_shape,
)
from chainer_lite.compiler.ir import (
    Atom,
    Block,
    Constant,
    Instruction,
    Operand,
    Value,
    array_type_of,
    arrays_in,
    as_atom,
    as_value,
    operands_of,
    values_in,
)
from chainer_lite.compiler.passes.lifetimes import (
    escaping,
    last_uses,
    written,
)
from chainer_lite.compiler.values import array_of
from chainer_lite.formulas import Expr
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.arrays.numpy_call import array_call
from chainer_lite.kernels.cpu import jit
from chainer_lite.kernels.elementwise.formula import Formula, formula
from chainer_lite.kernels.linalg import matmul


@formula
def _plus(a: Expr, b: Expr) -> Expr:
    return a + b


def _lasts(owner: Atom) -> bool:
    """Whether its memory was there before the replay. Such arrays may overlap in any way."""
    return owner.is_outside if isinstance(owner, Value) else not owner.is_fresh


def localize_writes(block: Block) -> Block:
    """Make a kernel of each write to an array that the replay has made, as it needs no undoing."""
    return block.with_instructions(
        dataclasses.replace(x, is_kernel=True)
        if x.function in NUMPY_WRITES and not _lasts(as_atom(x.operands[0]).owner)
        else x
        for x in block.instructions
    )


def elide_snapshots(block: Block) -> Block:
    """Use a view where a transform has copied a constant in case it changes, and it does not."""
    targets = written(block)
    changing = targets | escaping(block)
    has_effects = any(map(_lasts, targets)) or not all(x.is_kernel for x in block.instructions)
    rewritten, views = list(block.instructions), []
    for position, instruction in enumerate(block.instructions):
        if not is_call(instruction, basic.snapshot):
            continue
        x, copy = as_atom(instruction.operands[0]), as_value(instruction.result)
        is_steady = x.owner not in changing and not (has_effects and _lasts(x.owner))
        if is_steady and copy.owner not in changing and copy.type == x.type:
            operands = Constant(operator.getitem), (x, Constant(...)), Constant(())
            rewritten[position] = call_of(array_call, operands, copy, instruction.line)
            views.append((copy, x))
    for copy, x in views:  # only now, since this changes the owners
        copy.viewed = x
    return block.with_instructions(rewritten)


def eliminate_dead_code(block: Block) -> Block:
    """Drop the pure instructions whose results nothing uses."""
    needed, alive = set(values_in(block.result)), []
    for x in reversed(block.instructions):
        # The function may have looked at a shape, or count on an error.
        can_go = is_pure(x) and not (may_change_shape(x) or checks_numbers(x))
        if not ((can_go or x.function is array_of) and needed.isdisjoint(x.defines)):
            needed.update(x.uses)
            alive.append(x)
    return block.with_instructions(reversed(alive))


def _sum(a: Operand, b: Operand, result: Value, line: str) -> Instruction:
    return call_of(Formula.evaluate_any, (Constant(_plus), (a, b), Constant(())), (result,), line)


def _is_float32_or_64(value: Value) -> bool:
    return value.type is not None and value.type.dtype in (FLOAT32, FLOAT64)


def _has_separate_bias(linear: Instruction) -> bool:
    """Whether the bias takes a pass of its own. Only Numba's products add it themselves."""
    y, has_bias = as_value(linear.result), bool(arrays_in(linear.operands[2:3]))
    if not (has_bias and _is_float32_or_64(y)):
        return False
    return array_type_of(y).device >= 0 or not jit.is_usable()


def expose_formulas(block: Block) -> Block:
    """Write the additions of biases and of gradients as formulas, which can be fused."""
    last_use, instructions = last_uses(block), block.instructions
    views = collections.Counter([y.viewed for x in instructions for y in x.defines])
    kept = set(values_in(operands_of(x for x in instructions if not x.is_kernel)))
    computed: set[Value] = set()
    rewritten = []
    for position, instruction in enumerate(instructions):
        operands, line = instruction.operands, instruction.line
        if (
            is_call(instruction, basic.add_into)
            and isinstance(total := operands[0], Value)
            and total in computed
            and total.viewed is None
            and _is_float32_or_64(total)
            and array_type_of(operands[1]).dtype == array_type_of(total).dtype
            and (views[total], last_use[total], total in kept) == (1, position, False)
        ):  # nobody would see that the sum was made in place
            y = as_value(instruction.result)
            y.viewed = None
            rewritten.append(_sum(total, operands[1], y, line))
        elif is_call(instruction, matmul.linear) and _has_separate_bias(instruction):
            y = as_value(instruction.result)
            product = Value(next(block.numbers), y.type, python_class=y.python_class)
            rewritten.append(call_of(matmul.linear, operands[:2], product, line))
            rewritten.append(_sum(product, operands[2], y, line))
        else:
            rewritten.append(instruction)
        if is_pure(rewritten[-1]):
            computed.update(instruction.defines)
    return block.with_instructions(rewritten)
