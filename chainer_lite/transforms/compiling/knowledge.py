"""What the compiler knows of some functions. Of any other it assumes the worst."""

from __future__ import annotations

import inspect
import operator
from typing import Any

import numpy as np

from chainer_lite.core import backprop, reporter
from chainer_lite.core.link import Link
from chainer_lite.core.variable import Variable
from chainer_lite.core.watched import array_call
from chainer_lite.kernels import (
    basic,
    classification,
    convolution,
    coo,
    group_normalization,
    matmul,
    normalization,
    pooling,
    reduction,
    rows,
    scores,
    softmax,
    vocabulary,
)
from chainer_lite.kernels.formulas import Formula
from chainer_lite.kernels.numpy_call import numpy_call
from chainer_lite.kernels.recurrent import lstm
from chainer_lite.transforms.compiling import users_ops
from chainer_lite.transforms.compiling.templates import Constant, Slot, Step, arrays_in, slots_in


def _bare(*functions: Any) -> frozenset[Any]:
    """A trace has the functions without their `kernel` or `effect`."""
    return frozenset(map(inspect.unwrap, functions))


def is_call(step: Step, function: Any) -> bool:
    return step.function is function.__wrapped__


def call_of(function: Any, arguments: tuple[Any, ...], result: Any) -> Step:
    return Step(function.__wrapped__, arguments, result, True)


# The layout of their results follows from that of their arguments.
VIEWS = _bare(
    basic.broadcast_to, basic.flip, basic.reshape, basic.split, basic.transpose, basic.unstack
)
# They only compute their results, so a call whose results nobody uses can go.
PURE = VIEWS | _bare(
    *(Formula.evaluate_any, Formula.total, matmul.matmul, matmul.linear, array_call),
    *(basic.cast, basic.compare, basic.concatenate, basic.copy, basic.full, basic.gather),
    *(basic.scatter, basic.scatter_all, basic.stack),
    *(reduction.scaled_sum, reduction.sum_rows, reduction.extreme),
    *(convolution.convolve, convolution.correlate, convolution.deconvolve, pooling.max_pool),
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
_SIZED_BY_DATA = _bare(coo.from_dense, vocabulary.cluster_members)
# Nothing is known of their results.
_OPAQUE = _bare(array_call, numpy_call, scores.classification_summary, Variable._read_grad) | {
    users_ops.forward,
    users_ops.backward,
    users_ops.with_settings,
}
_CLEARING = _bare(Variable.cleargrad, Variable.zerograd, Link.cleargrads, Link.zerograds)
# They change nothing but the `grad` of Variables.
GRADIENT_EFFECTS = _CLEARING | _bare(
    backprop.add_to_leaf, Variable._read_grad, Variable._write_grad
)
# Doing these twice is the same as doing them once.
REPEATABLE = _CLEARING | _bare(
    reporter._report, reporter.Reporter._store, Variable._read_grad
)


def written_by(step: Step) -> list[Slot | Constant]:
    """The owners of the arguments that the step may write to."""
    if step.function in PURE:
        return []
    if is_call(step, Formula.update):
        formula, arrays, _ = step.arguments
        return [array.owner for array in arrays[: len(formula.value.source.results)]]
    is_assignment = is_call(step, basic.add_into) or is_call(step, basic.assign)
    return [
        array.owner for array in arrays_in(step.arguments[:1] if is_assignment else step.arguments)
    ]


def is_sized_by_data(step: Step) -> bool:
    """Tell whether the shapes of the step's results do depend on traced numbers."""
    arguments = step.arguments
    if is_call(step, array_call) and arguments[0].value is np.where:
        return len(arrays_in(arguments)) == 1
    if is_call(step, array_call) and arguments[0].value is operator.getitem:
        arguments = arguments[1]
    elif not is_call(step, basic.gather):
        return step.function in _SIZED_BY_DATA
    return any(x.layout and x.layout.dtype == bool for x in slots_in(arguments[1:]))


def may_change_shape(step: Step) -> bool:
    return step.function in _OPAQUE or is_sized_by_data(step) or _has_mask(step)


def _has_mask(step: Step) -> bool:
    masks = [x for x in arrays_in(step.arguments[1:]) if x.layout and x.layout.dtype == bool]
    return is_call(step, basic.gather) and bool(masks)
