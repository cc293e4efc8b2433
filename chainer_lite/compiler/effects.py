"""What the compiler knows of some functions. Of any other it assumes the worst."""

from __future__ import annotations

import inspect
import operator
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.autograd import backprop
from chainer_lite.autograd.variable import Variable
from chainer_lite.compiler import users_ops
from chainer_lite.compiler.capture import access
from chainer_lite.compiler.capture.rebuilding import MAKERS
from chainer_lite.compiler.ir import (
    Atom,
    Construct,
    Instruction,
    Operand,
    Result,
    Value,
    arrays_in,
    as_atom,
    evaluate,
    items_of,
)
from chainer_lite.compiler.settings import with_settings
from chainer_lite.kernels import convolution, pooling
from chainer_lite.kernels.activation import softmax
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.arrays.numpy_call import (
    Routine,
    Slice,
    array_call,
    array_fill,
    array_write,
)
from chainer_lite.kernels.elementwise.formula import Formula
from chainer_lite.kernels.linalg import matmul
from chainer_lite.kernels.losses import classification, scores, vocabulary
from chainer_lite.kernels.normalization import batch as normalization
from chainer_lite.kernels.normalization import group as group_normalization
from chainer_lite.kernels.recurrent import lstm
from chainer_lite.kernels.reductions import reduction
from chainer_lite.kernels.sparse import coo, rows
from chainer_lite.model.link import Link
from chainer_lite.reporting import reporter
from chainer_lite.tracing import numpy_purity
from chainer_lite.tracing.hooks import copy_values


def _bare(*functions: Any) -> frozenset[Any]:
    """A trace has the functions without their `kernel` or `effect`."""
    return frozenset(map(inspect.unwrap, functions))


def is_call(instruction: Instruction, function: Any) -> bool:
    return instruction.function is function.__wrapped__


def call_of(kernel: Any, operands: tuple[Operand, ...], result: Result, line: str) -> Instruction:
    return Instruction(kernel.__wrapped__, operands, result, True, line)


class NumpyCall(NamedTuple):
    routine: Routine
    args: tuple[Operand, ...]
    keywords: dict[str, Operand]


def numpy_call_of(instruction: Instruction) -> NumpyCall | None:
    if not (is_call(instruction, array_call) or instruction.function in NUMPY_WRITES):
        return None
    routine, args, keywords = instruction.operands[-3:]
    pairs = map(items_of, items_of(keywords))
    return NumpyCall(evaluate(routine), items_of(args), {evaluate(name): x for name, x in pairs})


# The layout of their results follows from that of their arguments.
VIEWS = _bare(
    basic.broadcast_to, basic.flip, basic.reshape, basic.split, basic.transpose, basic.unstack
)
# They only compute their results, so a call whose results nobody uses can go.
PURE = VIEWS | _bare(
    *(Formula.evaluate_any, Formula.total, matmul.matmul, matmul.linear, array_call),
    *(basic.cast, basic.compare, basic.concatenate, basic.copy, basic.full, basic.gather),
    *(basic.one_hot, basic.scatter, basic.scatter_all, basic.send, basic.snapshot, basic.stack),
    *(reduction.scaled_sum, reduction.sum_rows, reduction.extreme),
    *(convolution.convolve, convolution.weight_gradient, convolution.deconvolve, pooling.max_pool),
    *(pooling.place, pooling.spread, pooling.sum_pool, lstm.step, lstm.step_back),
    *(normalization.statistics, normalization.normalize_gradients, rows.take_rows),
    *(group_normalization.normalize, group_normalization.gradients, classification.accuracy),
    *(
        classification.cross_entropy,
        classification.cross_entropy_gradient,
        classification.label_weights,
    ),
    *(softmax.log_softmax, softmax.softmax),
)
_CHECKING = _bare(classification.label_weights, rows.take_rows)
_SIZED_BY_DATA = _bare(coo.from_dense, vocabulary.cluster_members)
NUMPY_WRITES = (array_write, array_fill)
# They write to their first argument alone.
_ASSIGNMENTS = _bare(basic.add_into, basic.assign, copy_values, *NUMPY_WRITES)
# Then the dtype of `x ** y` may depend on the value of a single y.
_POWERS_TAKE_SHORTCUTS = np.lib.NumpyVersion(np.__version__) < "2.3.0"
# Nothing is known of their results.
_OPAQUE = _bare(scores.classification_summary, Variable._read_grad) | {
    users_ops.forward,
    users_ops.backward,
    with_settings,
}
_CLEARING = _bare(Variable.cleargrad, Variable.zerograd, Link.cleargrads, Link.zerograds)
# They change nothing but the `grad` of Variables.
GRADIENT_EFFECTS = _CLEARING | _bare(
    backprop.add_to_leaf, backprop.keep_gradient, Variable._read_grad, Variable._write_grad
)
# Doing these twice is the same as doing them once.
REPEATABLE = _CLEARING | _bare(reporter._report, reporter.Reporter._store, Variable._read_grad)


def is_bookkeeping(instruction: Instruction) -> bool:
    """Tell whether an instruction only makes or changes Python objects, and reads no numbers."""
    return instruction.function in access.WRITES or instruction.function in MAKERS


def checks_numbers(instruction: Instruction) -> bool:
    """Tell whether a pure instruction may raise for some numbers, and so matters if unused."""
    if call := numpy_call_of(instruction):
        is_arithmetic = isinstance(call.routine, np.ufunc) or "operator" in str(
            getattr(call.routine, "__module__", "")
        )
        return not is_arithmetic or (
            call.routine is operator.getitem and bool(arrays_in(call.args[1]))
        )
    return instruction.function in _CHECKING or (
        is_call(instruction, basic.gather) and bool(arrays_in(instruction.operands[1]))
    )


def is_write(instruction: Instruction) -> bool:
    """Tell whether an instruction is known to write to an operand. Others only may."""
    return instruction.function in _ASSIGNMENTS or is_call(instruction, Formula.update)


def written_by(instruction: Instruction) -> list[Atom]:
    """The owners of the arguments that the instruction may write to."""
    if instruction.function in PURE or is_bookkeeping(instruction):
        return []
    if is_call(instruction, Formula.update):
        formula, arrays, _ = instruction.operands
        targets = items_of(arrays)[: len(evaluate(formula).source.results)]
        return [as_atom(array).owner for array in targets]
    is_assignment = instruction.function in _ASSIGNMENTS
    return [
        array.owner
        for array in arrays_in(instruction.operands[:1] if is_assignment else instruction.operands)
    ]


def _sizes_in_index(index: Operand) -> list[Atom]:
    """The masks, and the bounds of slices."""
    if type(index) is Construct:
        return arrays_in(index) if index.maker is Slice else _sizes_in_index(index.parts)
    if isinstance(index, tuple):
        return [x for part in index for x in _sizes_in_index(part)]
    return [index] if index.type and index.type.dtype == bool else []


def _sizes(instruction: Instruction) -> list[Atom]:
    """The arrays whose numbers decide the shapes of the results of an index or a NumPy call."""
    if is_call(instruction, basic.gather):
        return _sizes_in_index(instruction.operands[1])
    if not (is_call(instruction, array_call) and (call := numpy_call_of(instruction))):
        return []
    if call.routine is operator.getitem:
        return _sizes_in_index(call.args[1])
    if call.routine is operator.pow and _POWERS_TAKE_SHORTCUTS:
        return [x for x in arrays_in(call.args[1]) if x.type and x.type.shape == ()]
    return arrays_in(tuple(numpy_purity.parameters(*call)))


def is_sized_by_data(instruction: Instruction) -> bool:
    """Tell whether the shapes of the instruction's results do depend on traced numbers."""
    return instruction.function in _SIZED_BY_DATA or any(
        type(x) is Value for x in _sizes(instruction)
    )


def may_change_shape(instruction: Instruction) -> bool:
    """A constant array counts too, since it is read as it is in each replay."""
    return (
        instruction.function in _OPAQUE
        or instruction.function in _SIZED_BY_DATA
        or bool(_sizes(instruction))
    )


def keeps_layout(instruction: Instruction) -> bool:
    """Tell whether the results always lie in memory as they did in the trace."""
    if not (call := numpy_call_of(instruction)):
        return instruction.function in VIEWS
    # NumPy's functions that are written in Python may take another path for other numbers.
    is_compiled = not inspect.isfunction(inspect.unwrap(call.routine))  # type: ignore[arg-type]
    return instruction.function in NUMPY_WRITES or (
        is_compiled and not may_change_shape(instruction)
    )
