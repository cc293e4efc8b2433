"""Keeping the elements that a function leaves out from spoiling its gradient.

In `np.where(ok, y * x, 0)`, an element that is not chosen has the gradient 0, and 0 times a NaN in
y is NaN. But a gradient that only happens to be 0 says nothing, as in `sqrt(x) ** 2` at 0. So a
pass first finds the elements that no result depends on, whatever their numbers.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.batched import underlying_array
from chainer_lite.autograd.batching.constants import stop_gradient
from chainer_lite.autograd.engine import BackwardPass
from chainer_lite.autograd.function_node import FunctionNode
from chainer_lite.autograd.gradient_forms import Gradient, densified
from chainer_lite.autograd.graph import ancestors, between
from chainer_lite.autograd.linear import LinearOp
from chainer_lite.autograd.ops.complex_parts import from_parts, imag, real
from chainer_lite.autograd.ops.shaping import SumTo, cast
from chainer_lite.autograd.variable import Variable, as_array, as_variable, new_variable
from chainer_lite.autograd.variable_node import VariableNode
from chainer_lite.backends.devices import CPU
from chainer_lite.backends.dtypes import is_inexact, real_dtype
from chainer_lite.backends.tracers import active_tracer, active_tracers, is_tracing, paused
from chainer_lite.functions.array.ordering import Sort
from chainer_lite.functions.array.selecting import Masked
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.reductions import reduction


def may_be_spoilt(outputs: Sequence[Variable], gradients: Sequence[Variable | None]) -> bool:
    """Tell whether a gradient has a NaN, here or in a replay. A look at a GPU would wait for it."""
    arrays = tuple([underlying_array(gx) for gx in gradients if gx is not None])
    if not all(type(x) is np.ndarray for x in (*arrays, *map(underlying_array, outputs))):
        return False
    with paused() if is_tracing() else contextlib.nullcontext():  # this look is no part of a replay
        if reduction.has_nan(arrays):
            return True
    if not (active_tracers and any(map(active_tracer().follows, arrays))):
        return False
    if active_tracer().may_assume():
        return bool(reduction.empty_unless_nan(arrays).size)
    # A second pass would run a user's `backward` again in each replay.
    return all(function._is_built_in for function in ancestors([y._node for y in outputs]))


def _all_marked(x: VariableNode | Variable) -> Variable | None:
    if not is_inexact(x.dtype):
        return None
    mark: Any = complex(math.nan, math.nan) if x.dtype.kind == "c" else math.nan
    return new_variable(basic.broadcast_to(basic.full((), mark, x.dtype, CPU), x.shape), False)


class _Marking(BackwardPass):
    """Sends NaN to each element that is used, and 0 to the others. No sum can cancel a NaN."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.are_used: dict[FunctionNode, Any] = {}  # a mask for each elementwise op's output

    def _vjp(self, function: Any, wanted: list[int], gys: list[Gradient]) -> Any:
        if function._is_built_in and isinstance(function, LinearOp | Sort):
            run = function.vjp_on_variables if self.on_variables else function.vjp_on_arrays
            return run(wanted, *gys)
        if function._is_built_in and hasattr(function, "unsummed"):  # it works element by element
            marks = as_variable(gys[0])
            self.are_used[function] = marks != marks
            if marks.dtype.kind == "c":  # each part of the output may depend on both of an input
                marks = real(marks) + imag(marks)
            results = {at: _as_marks_of(function.inputs[at], marks) for at in wanted}
        else:
            results = {at: _all_marked(function.inputs[at]) for at in wanted}
        return results if self.on_variables else {at: as_array(x) for at, x in results.items()}

    def _add(self, node: VariableNode, term: Gradient) -> None:
        self.owned.discard(node)  # marks are shared, even where an op's gradients would be new
        super()._add(node, term)


def _as_marks_of(x: VariableNode, marks: Variable) -> Variable | None:
    if not is_inexact(x.dtype):
        return None
    marks = cast(_summed(marks, x), real_dtype(x.dtype))
    return from_parts(marks, marks) if x.dtype.kind == "c" else marks


def _summed(gx: Any, x: VariableNode) -> Any:
    return gx if gx.shape == x.shape else SumTo(x.shape).of(gx)


class _Skipping(BackwardPass):
    """A pass in which an elementwise op gives nothing for the elements that are not used."""

    are_used: dict[FunctionNode, Any]

    def _vjp(self, function: Any, wanted: list[int], gys: list[Gradient]) -> Any:
        if (mask := self.are_used.get(function)) is None:
            return super()._vjp(function, wanted, gys)
        gy, results = as_variable(gys[0]), {}
        broadcast = [at for at in wanted if function.inputs[at].shape != gy.shape]
        if function._has_singular_points:  # its `vjp` does more than its formulas
            broadcast = []
        others = [at for at in wanted if at not in broadcast]
        gxs = super()._vjp(function, others, gys) if others else {}
        retained = *function.get_retained_inputs(), *function.get_retained_outputs()
        for at in wanted:
            gx = function.unsummed(at, gy, *retained) if at in broadcast else gxs[at]
            if gx is not None and gx.shape == gy.shape:
                gx = _summed(Masked(True).of(as_variable(gx), mask), function.inputs[at])
            results[at] = gx if self.on_variables else as_array(gx)
        return results


def gradients_of_used_elements(
    outputs: Sequence[Variable],
    inputs: Sequence[Variable],
    cotangents: Sequence[Variable],
    builds_graph: bool,
) -> list[Variable | None]:
    """The gradient of each input, to which the elements that are not used add nothing."""
    targets = {x._node for x in inputs}
    _, needed = between(targets, [y._node for y in outputs])
    found: dict[VariableNode, Gradient] = {}

    def observe(node: VariableNode, gradient: Gradient) -> None:
        if node in targets:
            found[node] = gradient

    marking = _Marking(False, needed, lambda node, gradient: None)
    walk = _Skipping(builds_graph, needed, observe)
    for y, gy in zip(outputs, cotangents, strict=True):
        marking.seed(y._node, _all_marked(y))
        walk.seed(y._node, gy)
    marking.run()
    walk.are_used = marking.are_used
    walk.run()
    found.update(walk.gradients)
    gradients = [densified(found.get(x._node)) for x in inputs]
    return [
        gx if gx is None else as_variable(gx if builds_graph else stop_gradient(gx))
        for gx in gradients
    ]
