"""Dead code elimination, and the rewrites that let more instructions be fused or dropped."""

from __future__ import annotations

import collections
import dataclasses
import math
import operator

from chainer_lite.backends.dtypes import FLOAT32, FLOAT64
from chainer_lite.compiler.aliasing import check_fresh_constants
from chainer_lite.compiler.effects import (
    NUMPY_WRITES,
    PURE,
    call_of,
    checks_numbers,
    is_call,
    may_change_shape,
    written_by,
)
from chainer_lite.compiler.ir import Constant, Instruction, Operand, Value, values_in
from chainer_lite.compiler.passes.memory_planning import escaping, last_uses
from chainer_lite.compiler.values import array_of
from chainer_lite.formulas import Expr
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.arrays.numpy_call import array_call
from chainer_lite.kernels.elementwise.formula import Formula, formula
from chainer_lite.kernels.linalg import matmul


@formula
def _plus(a: Expr, b: Expr) -> Expr:
    return a + b


def _sum(a: Operand, b: Operand, result: Value) -> Instruction:
    return call_of(Formula.evaluate_any, (Constant(_plus), (a, b), Constant(())), (result,))


def _is_wide(value: Value) -> bool:
    return value.type is not None and value.type.dtype in (FLOAT32, FLOAT64)


def _has_separate_bias(instruction: Instruction) -> bool:
    """Only the large products of the CPU add their bias themselves."""
    x, _, *bias = instruction.operands
    if not (bias and bias[0].type and _is_wide(instruction.result)):
        return False
    work = math.prod(instruction.result.type.shape) * x.type.shape[-1]
    return x.type.device >= 0 or not matmul.is_compiled(work, x.type.dtype)


def expose_formulas(instructions: list[Instruction], result: Operand) -> list[Instruction]:
    """Write the additions of biases and of gradients as formulas."""
    last_use = last_uses(instructions, result)
    views = collections.Counter(
        [value.viewed for instruction in instructions for value in values_in(instruction.result)]
    )
    kept = {
        value
        for instruction in instructions
        if not instruction.is_kernel
        for value in values_in(instruction.operands)
    }
    computed: set[Value] = set()
    rewritten = []
    for position, instruction in enumerate(instructions):
        total = instruction.operands[0] if is_call(instruction, basic.add_into) else None
        if (
            total in computed
            and total.viewed is None
            and _is_wide(total)
            and instruction.operands[1].type.dtype == total.type.dtype
            and (views[total], last_use[total], total in kept) == (1, position, False)
        ):  # nobody would see that the sum was made in place
            instruction.result.viewed = None
            rewritten.append(_sum(total, instruction.operands[1], instruction.result))
        elif is_call(instruction, matmul.linear) and _has_separate_bias(instruction):
            product = Value(-1, instruction.result.type)
            rewritten.append(call_of(matmul.linear, instruction.operands[:2], product))
            rewritten.append(_sum(product, instruction.operands[2], instruction.result))
        else:
            rewritten.append(instruction)
        if rewritten[-1].function in PURE:
            computed.update(values_in(instruction.result))
    return rewritten


def eliminate_dead_code(instructions: list[Instruction], result: Operand) -> list[Instruction]:
    needed, alive = set(values_in(result)), []
    for instruction in reversed(instructions):
        # The function may have looked at a shape, or count on an error.
        can_go = instruction.function in PURE and not (
            may_change_shape(instruction) or checks_numbers(instruction)
        )
        can_go |= instruction.function is array_of
        if not (can_go and needed.isdisjoint(values_in(instruction.result))):
            needed.update(values_in(instruction.operands))
            alive.append(instruction)
    return alive[::-1]


def _lasts(owner: Value | Constant) -> bool:
    """Whether its memory was there before the replay. Such arrays may overlap in any way."""
    return owner.is_outside if isinstance(owner, Value) else not owner.is_fresh


def localize_writes(instructions: list[Instruction]) -> list[Instruction]:
    """A write to an array that the replay has made is a kernel, since it needs no undoing."""
    return [
        dataclasses.replace(instruction, is_kernel=True)
        if instruction.function in NUMPY_WRITES and not _lasts(instruction.operands[0].owner)
        else instruction
        for instruction in instructions
    ]


def elide_snapshots(instructions: list[Instruction], result: Operand) -> list[Instruction]:
    """A transform copies its constants in case they change, which a trace shows that most don't."""
    written = {owner for instruction in instructions for owner in written_by(instruction)}
    changing = written | escaping(instructions, result)
    has_effects = any(map(_lasts, written)) or not all(
        instruction.is_kernel for instruction in instructions
    )
    rewritten = list(instructions)
    for position, instruction in enumerate(instructions):
        if not is_call(instruction, basic.snapshot):
            continue
        x, copy = instruction.operands[0], instruction.result
        is_steady = x.owner not in changing and not (has_effects and _lasts(x.owner))
        if is_steady and copy.owner not in changing and copy.type == x.type:
            arguments = Constant(operator.getitem), (x, Constant(...)), Constant(())
            rewritten[position] = dataclasses.replace(
                call_of(array_call, arguments, copy), line=instruction.line
            )
    for old, new in zip(
        instructions, rewritten, strict=True
    ):  # only now, since that changes the owners
        if new is not old:
            old.result.viewed = old.operands[0]
    return rewritten


def simplified(instructions: list[Instruction], result: Operand) -> list[Instruction]:
    check_fresh_constants(instructions, result)
    instructions = elide_snapshots(localize_writes(instructions), result)
    return expose_formulas(eliminate_dead_code(instructions, result), result)
