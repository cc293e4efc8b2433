"""One walk of the graph, from the outputs toward the leaves."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Sequence
from heapq import heappop, heappush, heappushpop
from typing import Any

from numpy import ndarray

from chainer_lite.autograd import checked_path
from chainer_lite.autograd.function_node import FunctionNode
from chainer_lite.autograd.gradient_forms import Gradient, densified
from chainer_lite.autograd.history import clock, was_frozen
from chainer_lite.autograd.ops.arithmetic import Add
from chainer_lite.autograd.ops.indexing import SlicedSum
from chainer_lite.autograd.rewinding import rewound
from chainer_lite.autograd.variable import Variable, as_array, as_variable
from chainer_lite.autograd.variable_node import VariableNode
from chainer_lite.autograd.wide_sum import WideSum
from chainer_lite.backends.devices import are_on_current_gpu, device_guard
from chainer_lite.backends.dtypes import FLOAT32, DType
from chainer_lite.configuration import current_settings, using_config
from chainer_lite.configuration.scopes import using_settings
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.linalg.postponed import PostponedSum
from chainer_lite.kernels.sparse.rows import RowSparse


def add_gradients(total: Gradient, term: Gradient, in_place: bool) -> Gradient:
    """Add two gradients of any form. `in_place` allows the first to be overwritten."""
    if in_place and type(total) is ndarray and type(term) is ndarray:
        return basic.add_into(total, term)
    if type(total) is PostponedSum:
        return total.plus(term if type(term) is PostponedSum else as_array(densified(term)))
    if type(term) is PostponedSum:
        return term.plus(densified(total))
    if isinstance(total, RowSparse) and isinstance(term, RowSparse):
        total.pieces += term.pieces
        return total
    if isinstance(total, Variable) or isinstance(term, Variable):
        return Add().apply((densified(total), densified(term)))[0]
    if in_place or isinstance(total, RowSparse):
        return basic.add_into(densified(total), densified(term))
    return Add().of(total, densified(term))


def _sum(total: Gradient, term: Gradient, dtype: DType | None, in_place: bool) -> Gradient:
    """`add_gradients`, but 16-bit terms are rounded only once."""
    if type(total) is SlicedSum:
        return total.plus(term if type(term) is SlicedSum else _finished(term))
    if type(term) is SlicedSum:
        return term.plus(total.wide() if type(total) is WideSum else _finished(total))
    if dtype is FLOAT32 or dtype is None or dtype.itemsize != 2:
        return add_gradients(total, term, in_place)
    if isinstance(total, WideSum):
        total.add(densified(term))
        return total
    if isinstance(total, RowSparse) and isinstance(term, RowSparse):
        return add_gradients(total, term, True)
    return WideSum(densified(total), densified(term))


class BackwardPass:
    """Runs each node once, in order of falling rank, so that its outputs' gradients are complete.

    Gradients are arrays, or Variables if `builds_graph`. They flow to the nodes in `needed`, or by
    default to those that require one. `observe` is shown each intermediate gradient. After `run`,
    `gradients` holds those of the leaves.
    """

    def __init__(
        self,
        builds_graph: bool,
        needed: Container[VariableNode] | None = None,
        observe: Callable[[VariableNode, Gradient], None] | None = None,
    ) -> None:
        self.gradients: dict[VariableNode, Gradient] = {}
        self.owned: set[VariableNode] = set()  # nothing else refers to these leaves' gradients
        self._builds_graph = builds_graph
        self._needed = needed
        self._observe = observe
        settings = current_settings()
        self._is_watched = bool(settings.debug or settings._function_hooks)
        # An entry ends in a FunctionNode and its output, or None if it has several.
        self._heap: list[tuple[int, int, Any, Any]] = []
        self._arrivals = itertools.count()  # breaks ties in the heap, always the same way
        self._queued: set[FunctionNode] = set()  # only nodes with several outputs can come twice
        self._postponed: dict[PostponedSum, None] = {}  # in order, so that traces agree

    def seed(self, node: VariableNode, gradient: Gradient) -> None:
        gradient = as_variable(gradient) if self._builds_graph else as_array(gradient)
        if node in self.gradients:
            with using_config("enable_backprop", self._builds_graph):
                self._add(node, gradient)
        else:
            self.gradients[node] = gradient
            if node._creator is not None:
                self._queue(node._creator, node)

    def _queue(self, function: FunctionNode, output: VariableNode) -> None:
        if function not in self._queued:
            self._queued.add(function)
            sole = None if function._only_output is None else output
            heappush(self._heap, (-output.rank, next(self._arrivals), function, sole))

    def _add(self, node: VariableNode, term: Gradient) -> None:
        """Add to a gradient that has been begun."""
        total, dtype = self.gradients[node], node.dtype
        if type(total) is type(term) is ndarray and node in self.owned and dtype is FLOAT32:
            basic.add_into(total, term)
            return
        array = term.any_array() if type(term) in _UNFINISHED else as_array(term)
        if type(array) is ndarray:
            total = _sum(total, term, dtype, node in self.owned)
        else:
            with device_guard(array):
                total = _sum(total, term, dtype, node in self.owned)
        self.gradients[node] = total
        if type(total) is PostponedSum:
            self._postponed[total] = None
        if node._creator is None:
            self.owned.add(node)

    def run(self) -> None:
        gradients = self.gradients
        with using_settings(enable_backprop=self._builds_graph, _in_backward=True):
            self._run_nodes()
            for node, gradient in gradients.items():
                if node._creator is not None:
                    raise RuntimeError(
                        f"One {node._creator.label} instance was applied more than once, so its "
                        "earlier inputs are lost. Make a new instance for each call."
                    )
                if type(gradient) in (PostponedSum, SlicedSum, WideSum):
                    gradients[node] = gradient.dense()

    def _run_nodes(self) -> None:
        heap, gradients, needed, observe = self._heap, self.gradients, self._needed, self._observe
        arrivals, on_arrays = self._arrivals, not (self._builds_graph or self._is_watched)
        is_plain, now = on_arrays and observe is None, clock.now
        latest = None  # an entry kept off the heap, because in a chain it is the next
        while latest or heap:
            _, _, function, output = heappushpop(heap, latest) if latest else heappop(heap)
            latest = None
            inputs, wanted, index = function.inputs, [], 0
            for node in inputs:
                if node.requires_grad if needed is None else node in needed:
                    wanted.append(index)
                index += 1  # noqa: SIM113 - faster than enumerate

            is_trusted = function._is_built_in
            gradient = gradients.get(output)
            if (
                is_plain
                and is_trusted
                and (type(gradient) is ndarray or are_on_current_gpu((gradient,)))
                and function._only_output() is output
                and function._era is now
            ):
                del gradients[output]
                if not wanted:
                    continue
                results = function.vjp_on_arrays(wanted, gradient)
            else:
                results = self._run_with_care(function, wanted)

            for index in wanted:
                gradient = results[index]
                if gradient is None:
                    continue
                node = inputs[index]
                if node in gradients:
                    self._add(node, gradient)
                    continue
                gradients[node] = gradient
                if type(gradient) is PostponedSum:
                    self._postponed[gradient] = None
                creator = node._creator
                if creator is None:
                    if on_arrays and is_trusted and function.makes_new_gradients:
                        self.owned.add(node)
                elif creator._only_output is not None:
                    if latest:
                        heappush(heap, latest)
                    latest = (-node.rank, next(arrivals), creator, node)
                else:
                    self._queue(creator, node)

    def _run_with_care(self, function: Any, wanted: list[int]) -> Any:
        """Return the gradients by input index. Those that were frozen then leave `wanted`."""
        if function._era is not clock.now and self._needed is None:
            wanted[:] = [i for i in wanted if not was_frozen(function, function.inputs[i])]
        grad_outputs, is_reached, is_on_cpu = [], False, True
        for reference in function.outputs:
            node = reference()  # it may be gone, or unchained and so a leaf
            gradient = (
                self.gradients.pop(node, None) if node and node._creator is function else None
            )
            if gradient is not None:
                if type(gradient) is PostponedSum:
                    self._postponed.pop(gradient, None)
                is_reached, gradient = True, _finished(gradient)
                is_on_cpu = is_on_cpu and type(as_array(gradient)) is ndarray
                if self._observe is not None:
                    self._observe(node, gradient)
            grad_outputs.append(gradient)
        if not (is_reached and wanted):
            return dict.fromkeys(wanted)
        if is_on_cpu:
            return self._run_one(function, wanted, grad_outputs)
        with checked_path.device_context(function.label, map(as_array, grad_outputs)):
            return self._run_one(function, wanted, grad_outputs)

    def _run_one(self, function: Any, wanted: list[int], grad_outputs: list[Gradient]) -> Any:
        if function._era is clock.now:
            return self._differentiate(function, wanted, grad_outputs)
        with rewound(function):
            return self._differentiate(function, wanted, grad_outputs)

    def _differentiate(self, function: Any, wanted: list[int], grad_outputs: list[Gradient]) -> Any:
        indexes = tuple(wanted)
        if self._is_watched or not function._is_built_in:
            return dict(
                zip(wanted, self._run_checked(function, indexes, grad_outputs), strict=True)
            )
        if self._builds_graph and not function.defers_gradients:
            return dict(zip(wanted, function.backward(indexes, tuple(grad_outputs)), strict=True))
        return function.vjp_on_arrays(wanted, *grad_outputs)

    def _run_checked(
        self, function: FunctionNode, wanted: tuple[int, ...], grad_outputs: list[Gradient]
    ) -> Sequence[Gradient]:
        while self._postponed:  # a user's op may overwrite the arrays that these wait with
            self._postponed.popitem()[0].dense()
        targets = [function.inputs[index] for index in wanted]
        grad_inputs = None
        if getattr(function.backward_accumulate, "__func__", None) is not _DEFAULT_ACCUMULATE:
            # The op takes over the sums so far. An input that comes twice gives its sum once.
            grad_inputs = tuple([_wrapped(self.gradients.pop(node, None)) for node in targets])
            self.owned.difference_update(targets)
        results = checked_path.backward(
            function, wanted, tuple(map(_wrapped, grad_outputs)), grad_inputs
        )
        if grad_inputs is not None:
            pairs = zip(results, grad_inputs, strict=True)
            results = [old if new is None else new for new, old in pairs]
        return results if self._builds_graph else list(map(as_array, results))


_DEFAULT_ACCUMULATE = FunctionNode.backward_accumulate
_UNFINISHED = (PostponedSum, RowSparse, SlicedSum, WideSum)


def _finished(gradient: Gradient) -> Gradient:
    return gradient.dense() if type(gradient) in _UNFINISHED else gradient


def _wrapped(gradient: Gradient) -> Variable | None:
    return None if gradient is None else as_variable(_finished(gradient))
