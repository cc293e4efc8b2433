"""Calls that write into arrays which exist already, with all that follows from layouts worked out.

Eager code finds a kernel and its loops at each call. A replay knows the layouts beforehand.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.backends.dtypes import FLOAT32, FLOAT64
from chainer_lite.compiler.array_types import is_dense, is_in_c_order
from chainer_lite.compiler.effects import is_call
from chainer_lite.compiler.ir import (
    Constant,
    Instruction,
    Operand,
    array_type_of,
    arrays_in,
    as_atom,
    evaluate,
    items_of,
    values_in,
)
from chainer_lite.compiler.passes.fusion import formula_of, is_fusible
from chainer_lite.formulas.source import Source
from chainer_lite.kernels.cpu import jit
from chainer_lite.kernels.elementwise.payoff import deserves_loop
from chainer_lite.kernels.elementwise.tiling import tiling_for
from chainer_lite.kernels.linalg import matmul
from chainer_lite.kernels.losses import classification
from chainer_lite.kernels.reductions import reduction


class Call(NamedTuple):
    """A statement in which `{0}`, `{1}` and so on are the operands, or any other objects."""

    text: str
    operands: tuple[Any, ...]

    def then(self, other: Call) -> Call:
        shifted = [f"{{{len(self.operands) + i}}}" for i in range(len(other.operands))]
        return Call(f"{self.text}; {other.text.format(*shifted)}", self.operands + other.operands)


def _listed(start: int, count: int, pattern: str = "{{{}}}") -> str:
    return "".join([pattern.format(i) + ", " for i in range(start, start + count)])


def _formula(instruction: Instruction) -> Call | None:
    formula, inputs, scalars = instruction.operands
    results = values_in(instruction.result)
    source, array_type = evaluate(formula).source, array_type_of(results[0])
    targets = tuple([f"target{number}" for number in range(len(results))])
    into = formula_of(Source(source.name, targets + source.arrays, source.scalars, source.results))
    arrays: tuple[Operand, ...] = (*results, *items_of(inputs))
    if array_type.device >= 0:
        text = f"{{0}}(({_listed(2, len(arrays))}), {{1}})"
        return Call(text, (into.update, evaluate(scalars), *arrays))
    if not (deserves_loop(source) and jit.is_usable()):
        return None
    if (
        tiling := tiling_for(tuple([(*array_type_of(x)[:3], np.ndarray) for x in arrays]), None)
    ) is None:
        return None
    text = f"{{0}}({{1}}, ({_listed(3, len(arrays))}), {{2}})"
    numbers = tuple(map(float, evaluate(scalars)))
    return Call(text, (into.updating_loop(array_type.dtype), tiling, numbers, *arrays))


def _native(kernel: Any, before: tuple[Any, ...], arrays: tuple[Operand, ...], *rest: Any) -> Call:
    """A compiled kernel takes each array by its id."""
    ids = _listed(1 + len(before), len(arrays), "id({{{}}})")
    listed = _listed(1, len(before)) + ids + _listed(1 + len(before + arrays), len(rest))
    return Call(f"{{0}}({listed})", (kernel, *before, *arrays, *rest))


def _suits_loss_kernels(rows: Operand, t: Operand, *floats: Operand) -> bool:
    """A matrix of scores with a label for each row, and other arrays of its dtype."""
    dtype, shape = array_type_of(rows).dtype, array_type_of(rows).shape
    return (
        all(
            array_type_of(x).device < 0 and is_in_c_order(array_type_of(x))
            for x in (rows, t, *floats)
        )
        and all(array_type_of(x).dtype == dtype for x in floats)
        and (len(shape), array_type_of(t).shape) == (2, shape[:1])
        and 0 not in shape
        and dtype in (FLOAT32, FLOAT64)
        and array_type_of(t).dtype in (np.int32, np.int64)
        and jit.is_usable()
    )


def _loss(instruction: Instruction) -> Call | None:
    """Small losses take more time to prepare than to compute."""
    x, t, *rest = instruction.operands
    is_weighing = is_call(instruction, classification.label_weights)
    if not _suits_loss_kernels(x, t, *arrays_in((tuple(rest), instruction.result))):
        return None
    from chainer_lite.kernels.activation import softmax_on_numba as kernels  # this loads Numba

    sizes = (*array_type_of(x).shape, array_type_of(t).dtype == np.int64)
    start = (*kernels.turns_for(array_type_of(x).shape, array_type_of(x).dtype), *sizes)
    if is_weighing:
        if arrays_in(tuple(rest)) or evaluate(rest[1]) in range(sizes[1]):  # an ignored class
            return None
        numbers = (array_type_of(x).dtype, 1, *sizes, 1 / sizes[0] if evaluate(rest[2]) else 1.0)
        weigh = _native(kernels.share_equally, numbers, (t, instruction.result))
        # If some label is ignored or wrong, the traced kernel sorts that out.
        otherwise = "{0}.item(0) or {1}({0}, {2}({3}, {4}, {5}, {6}, {7}))"
        return weigh.then(
            Call(
                otherwise,
                (instruction.result, np.copyto, instruction.function, *instruction.operands),
            )
        )
    if is_call(instruction, classification.cross_entropy_gradient):
        gy_step = len(array_type_of(rest[1]).shape)
        return _native(kernels.row_gradients, (*start, gy_step), (x, t, *rest, instruction.result))
    loss, probabilities = items_of(instruction.result)
    losses = Constant(np.empty(sizes[0], array_type_of(x).dtype)) if evaluate(rest[1]) else loss
    call = _native(kernels.row_losses, start, (x, t, rest[0], losses, probabilities))
    summing = Call("{0}({1}, 0, None, {2})", (np.add.reduce, losses, loss))
    return call if losses is loss else call.then(summing)


def _small_sum(instruction: Instruction) -> Call | None:
    x, total = instruction.operands[0], array_type_of(instruction.result)
    axes, divisor = evaluate(instruction.operands[1:3]) or ((0,), 1)
    shape, is_host_float = (
        array_type_of(x).shape,
        total.device < 0 and total.dtype in (FLOAT32, FLOAT64),
    )
    rest = tuple([length for axis, length in enumerate(shape) if axis not in axes])
    if not (is_host_float and axes and total.shape == rest and is_in_c_order(total)):
        return None
    if not 1 < math.prod(shape) < jit.MIN_ELEMENTS:
        return None
    if len(shape) == 2 and axes == (0,) and shape[0] > 1:  # NumPy is slow to sum short rows
        call = Call("{0}.dot({1}, {2})", (np.ones(shape[0], total.dtype), x, instruction.result))
    else:
        call = Call("{0}({1}, {2}, None, {3})", (np.add.reduce, x, axes, instruction.result))
    dividing = Call(
        "{0}({1}, {2}, {1})", (np.divide, instruction.result, np.array(divisor, total.dtype))
    )
    return call if divisor == 1 else call.then(dividing)


def _factors(instruction: Instruction) -> tuple[Operand, Operand, Operand | None, tuple[bool, ...]]:
    """a, b, the bias or None, and which of the first two are transposed."""
    a, b, *rest = instruction.operands
    if is_call(instruction, matmul.matmul):
        return a, b, None, evaluate(tuple(rest))
    return a, b, rest[0] if rest and as_atom(rest[0]).type else None, (False, True)


def _product(instruction: Instruction) -> Call | None:
    (a, b, bias, flips), c = _factors(instruction), array_type_of(instruction.result)
    layouts = [
        (array_type_of(x).shape[::order], array_type_of(x).strides[::order], array_type_of(x).dtype)
        for x, order in zip((a, b), [-1 if flip else 1 for flip in flips], strict=True)
    ]
    (a_shape, *_), (b_shape, *_) = layouts
    is_host_float = (
        c.device < 0 and c.dtype in (FLOAT32, FLOAT64) and len(a_shape) == len(b_shape) == 2
    )
    if not (
        is_host_float and array_type_of(a).dtype == array_type_of(b).dtype and is_in_c_order(c)
    ):
        return None
    if not (on_numba := matmul.numba_for(math.prod(a_shape) * b_shape[1], c.dtype)):
        if bias is not None or min(map(math.prod, (a_shape, b_shape))) <= 1:
            return None
        factors = [f"{{{number}}}" + ".T" * flip for number, flip in enumerate(flips)]
        return Call(f"{factors[0]}.dot({factors[1]}, {{2}})", (a, b, instruction.result))

    found = (
        None
        if 1 in c.shape
        else on_numba.plan_for(*layouts, None if bias is None else array_type_of(bias)[:3])
    )
    return found and Call("{0}({1}, {2}, {3}, {4})", (found[1].run, a, b, instruction.result, bias))


def lowered(instruction: Instruction) -> Call | None:
    """A call that fills the instruction's results, or None if it must run as it was traced."""
    if is_fusible(instruction):
        return (
            _formula(instruction)
            if all(is_dense(array_type_of(result)) for result in values_in(instruction.result))
            else None
        )
    if is_call(instruction, matmul.linear) or is_call(instruction, matmul.matmul):
        return _product(instruction)
    losses = (
        classification.label_weights,
        classification.cross_entropy,
        classification.cross_entropy_gradient,
    )
    if any(is_call(instruction, kernel) for kernel in losses):
        return _loss(instruction)
    is_sum = is_call(instruction, reduction.sum_rows) or is_call(instruction, reduction.scaled_sum)
    return _small_sum(instruction) if is_sum else None
