"""One walk of the graph, from the outputs toward the leaves."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container
from heapq import heappop, heappush
from typing import Any

from numpy import ndarray

from chainer_lite.backends.dtypes import FLOAT32
from chainer_lite.configuration import config, using_config
from chainer_lite.core import guarded
from chainer_lite.core.function_node import FunctionNode
from chainer_lite.core.gradient_forms import Gradient, densified
from chainer_lite.core.ops.arithmetic import Add
from chainer_lite.core.variable import Variable, as_array, as_variable
from chainer_lite.core.variable_node import VariableNode
from chainer_lite.core.wide_sum import WideSum
from chainer_lite.kernels import basic
from chainer_lite.kernels.rows import RowSparse


def add_gradients(total: Gradient, term: Gradient, in_place: bool) -> Gradient:
    """Add two gradients of any form. `in_place` allows the first to be overwritten."""
    if in_place and type(total) is ndarray and type(term) is ndarray:
        return basic.add_into(total, term)
    if isinstance(total, RowSparse) and isinstance(term, RowSparse):
        total.pieces += term.pieces
        return total
    if isinstance(total, Variable) or isinstance(term, Variable):
        return Add().apply((densified(total), densified(term)))[0]
    if in_place or isinstance(total, RowSparse):
        return basic.add_into(densified(total), densified(term))
    return Add().of(total, densified(term))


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
        self._on_arrays = not (builds_graph or config.debug or config._function_hooks)
        self._heap: list[tuple[int, int, Any]] = []
        self._arrivals = itertools.count()  # breaks ties in the heap, always the same way
        self._queued: set[FunctionNode] = set()  # only nodes with several outputs can come twice
        self._summed_widely: list[VariableNode] = []

    def add(self, node: VariableNode, gradient: Gradient, is_own: bool) -> None:
        """Add to the gradient of a node, and queue its creator."""
        gradients, creator = self.gradients, node._creator
        if node in gradients:
            if (dtype := node.dtype) is not FLOAT32 and dtype is not None and dtype.itemsize == 2:
                gradient = self._add_widely(node, gradient)
            else:
                gradient = add_gradients(gradients[node], gradient, node in self.owned)
            is_own = True
        elif creator is not None and (len(creator.outputs) == 1 or self._is_new(creator)):
            heappush(self._heap, (-node.rank, next(self._arrivals), creator))
        gradients[node] = gradient
        if is_own and creator is None:
            self.owned.add(node)

    def _add_widely(self, node: VariableNode, term: Gradient) -> Gradient:
        total = self.gradients[node]
        if isinstance(total, WideSum):
            total.add(densified(term))
            return total
        if isinstance(total, RowSparse) and isinstance(term, RowSparse):
            return add_gradients(total, term, True)
        self._summed_widely.append(node)
        return WideSum(densified(total), densified(term))

    def _is_new(self, function: FunctionNode) -> bool:
        is_new = function not in self._queued
        self._queued.add(function)
        return is_new

    def seed(self, node: VariableNode, gradient: Gradient) -> None:
        with using_config("enable_backprop", self._builds_graph):
            self.add(
                node, as_variable(gradient) if self._builds_graph else as_array(gradient), False
            )

    def run(self) -> None:
        with (
            using_config("enable_backprop", self._builds_graph),
            using_config("_in_backward", True),
        ):
            self._run_nodes()
            for node in self._summed_widely:
                if node in self.gradients:
                    self.gradients[node] = _finished(self.gradients[node])
        for node in self.gradients:
            if node._creator is not None:
                raise RuntimeError(
                    f"One {node._creator.label} instance was applied more than once, so its "
                    "earlier inputs are lost. Make a new instance for each call."
                )

    def _run_nodes(self) -> None:
        heap, gradients, needed, observe = self._heap, self.gradients, self._needed, self._observe
        arrivals = self._arrivals
        while heap:
            function = heappop(heap)[2]
            is_plain = on_arrays = self._on_arrays and function._is_trusted
            grad_outputs = []
            for reference in function.outputs:
                node = reference()  # it may be gone, or unchained and so a leaf
                gradient = gradients.pop(node, None) if node and node._creator is function else None
                if type(gradient) is not ndarray:
                    is_plain, gradient = False, _finished(gradient)
                if observe is not None and gradient is not None:
                    observe(node, gradient)
                grad_outputs.append(gradient)

            inputs, wanted, index = function.inputs, [], 0
            for node in inputs:
                if node.requires_grad if needed is None else node in needed:
                    wanted.append(index)
                index += 1  # noqa: SIM113 - faster than enumerate
            if not wanted:
                continue
            if is_plain:
                results = function.backward_on_arrays(wanted, grad_outputs)
            else:
                results = self._run_with_care(function, wanted, grad_outputs)
            for index in wanted:
                node, gradient = inputs[index], results[index]
                if gradient is None:
                    continue
                creator = node._creator
                if creator is None or node in gradients or len(creator.outputs) > 1:
                    self.add(node, gradient, on_arrays and function.makes_new_gradients)
                else:  # what `add` would do in the commonest case
                    gradients[node] = gradient
                    heappush(heap, (-node.rank, next(arrivals), creator))

    def _run_with_care(self, function: Any, wanted: list[int], grad_outputs: list[Gradient]) -> Any:
        """Return the gradients by input index."""
        if all(gradient is None for gradient in grad_outputs):
            return dict.fromkeys(wanted)
        with guarded.device_context(function.label, map(as_array, grad_outputs)):
            if self._on_arrays and function._is_trusted:
                return function.backward_on_arrays(wanted, grad_outputs)
            return self._run_on_variables(function, wanted, grad_outputs)

    def _run_on_variables(
        self, function: FunctionNode, wanted: list[int], grad_outputs: list[Gradient]
    ) -> dict[int, Gradient]:
        targets = [function.inputs[index] for index in wanted]
        grad_inputs = None
        if getattr(function.backward_accumulate, "__func__", None) is not _DEFAULT_ACCUMULATE:
            # The op takes over the sums so far. An input that comes twice gives its sum once.
            grad_inputs = tuple([_wrapped(self.gradients.pop(node, None)) for node in targets])
            self.owned.difference_update(targets)
        results = guarded.backward(
            function, tuple(wanted), tuple(map(_wrapped, grad_outputs)), grad_inputs
        )
        if grad_inputs is not None:
            pairs = zip(results, grad_inputs, strict=True)
            results = [old if new is None else new for new, old in pairs]
        gradients = results if self._builds_graph else map(as_array, results)
        return dict(zip(wanted, gradients, strict=True))


_DEFAULT_ACCUMULATE = FunctionNode.backward_accumulate
_UNFINISHED = (RowSparse, WideSum)


def _finished(gradient: Gradient) -> Gradient:
    return gradient.dense() if isinstance(gradient, _UNFINISHED) else gradient


def _wrapped(gradient: Gradient) -> Variable | None:
    return None if gradient is None else as_variable(_finished(gradient))
