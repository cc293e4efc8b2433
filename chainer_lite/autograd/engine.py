"""Backpropagation: one walk of the graph, from the outputs toward the leaves."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Container, Sequence
from heapq import heappop, heappush, heappushpop
from typing import Any

from numpy import ndarray

from chainer_lite.autograd import checked_path
from chainer_lite.autograd.accumulation import add_gradients
from chainer_lite.autograd.batched import underlying_array
from chainer_lite.autograd.function_node import FunctionNode
from chainer_lite.autograd.gradient_forms import (
    DeferredGradient,
    DeferredProduct,
    Gradient,
    RowSparse,
    densified,
)
from chainer_lite.autograd.graph import between
from chainer_lite.autograd.history import clock, was_frozen
from chainer_lite.autograd.modes import BackwardCall, active_modes
from chainer_lite.autograd.rewinding import rewound
from chainer_lite.autograd.variable import Variable, as_array, as_variable
from chainer_lite.autograd.variable_node import VariableNode
from chainer_lite.backends.devices import are_on_current_gpu, device_guard
from chainer_lite.backends.dtypes import FLOAT32
from chainer_lite.configuration import autocast, current_settings, using_config
from chainer_lite.configuration.scopes import using_settings
from chainer_lite.kernels.arrays import basic


class BackwardPass:
    """Runs each node once, by falling rank, so that its outputs' gradients are complete."""

    def _run_nodes(self) -> None:
        heap, gradients, needed, arrivals = self._heap, self.gradients, self._needed, self._arrivals
        now = clock.now if self._is_direct else _NO_ERA
        latest = None  # an entry kept off the heap, because in a chain it is the next
        while latest or heap:
            _, _, function, output = heappushpop(heap, latest) if latest else heappop(heap)
            latest, inputs, wanted, index = None, function.inputs, [], 0
            for node in inputs:
                if node.requires_grad if needed is None else node in needed:
                    wanted.append(index)
                index += 1  # noqa: SIM113 - faster than enumerate

            gy = gradients.get(output)
            if (
                function._era is now
                and function._is_built_in
                and (type(gy) is ndarray or are_on_current_gpu((gy,)))
                and function._only_output() is output
            ):
                del gradients[output]
                gxs = function.vjp_on_arrays(wanted, gy) if wanted else ()
            else:
                gxs = self._run_any(function, wanted)

            for index in wanted:
                node, gx = inputs[index], gxs[index]
                if gx is None:
                    continue
                if node in gradients:
                    self._add(node, gx)
                    continue
                gradients[node], creator = gx, node._creator
                if type(gx) is DeferredProduct:
                    self._products[gx] = None
                if creator is None:
                    if self._on_arrays and function._is_built_in and function.makes_new_gradients:
                        self.owned.add(node)
                elif creator._only_output is None:
                    self._queue(creator, node)
                else:
                    if latest:
                        heappush(heap, latest)
                    latest = (-node.rank, next(arrivals), creator, node)

    def __init__(
        self,
        builds_graph: bool,
        needed: Collection[VariableNode] | None = None,
        observe: Callable[[VariableNode, Gradient], None] | None = None,
        within: Container[FunctionNode] | None = None,
    ) -> None:
        """Gradients flow to the nodes in `needed`, or by default to those that require one.

        `observe` is shown each intermediate gradient. Given it, `within` limits the nodes that run.
        """
        self.gradients: dict[VariableNode, Gradient] = {}  # after `run`, those of the leaves
        self.owned: set[VariableNode] = set()  # nothing else refers to these leaves' gradients
        self._builds_graph, self._needed = builds_graph, needed
        self._observe, self._within = observe, within
        settings = current_settings()
        self._modes = active_modes() if settings._has_modes else ()
        self.on_variables, is_watched = builds_graph, False
        for mode in self._modes:
            self.on_variables |= mode.batches
            is_watched |= mode.watches_all
        self._on_arrays = not (self.on_variables or is_watched)
        self._is_direct = self._on_arrays and observe is None
        # An entry ends in a FunctionNode and its output, or None if it has several.
        self._heap: list[tuple[int, int, Any, Any]] = []
        self._arrivals = itertools.count()  # breaks ties in the heap, always the same way
        self._queued: set[FunctionNode] = set()  # only nodes with several outputs can come twice
        self._products: dict[DeferredProduct, None] = {}  # in order, so that traces agree
        self.seeds: list[tuple[VariableNode, Gradient]] = []
        self.shared: dict[object, Any] = {}  # what the rules of several nodes have in common

    def needs(self, node: VariableNode) -> bool:
        return node.requires_grad if self._needed is None else node in self._needed

    def lowest_rank(self) -> int:
        """No gradient flows to a node below this rank."""
        return min([node.rank for node in self._needed or ()], default=0)

    def seed(self, node: VariableNode, gradient: Gradient) -> None:
        """Give an output its gradient."""
        gradient = as_variable(gradient) if self.on_variables else as_array(gradient)
        self.seeds.append((node, gradient))
        if node in self.gradients:
            with using_config("enable_backprop", self._builds_graph):
                self._add(node, gradient)
        else:
            self.gradients[node] = gradient
            if node._creator is not None:
                self._queue(node._creator, node)

    def run(self) -> None:
        if current_settings().autocast:  # the graph has its conversions already
            with autocast(None):
                self.run()
            return
        gradients = self.gradients
        with using_settings(
            enable_backprop=self._builds_graph, _in_backward=True, _backward_pass=self
        ):
            self._run_nodes()
            for node, gradient in gradients.items():
                if node._creator is not None:
                    raise RuntimeError(
                        f"One {node._creator.label} instance was applied more than once, so its "
                        "earlier inputs are lost. Make a new instance for each call."
                    )
                if type(gradient) is not ndarray and type(gradient) is not RowSparse:
                    gradients[node] = densified(gradient)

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
        array = term.any_array() if isinstance(term, DeferredGradient) else term
        if type(array) is ndarray:
            total = add_gradients(total, term, node in self.owned, dtype)
        else:
            with device_guard(underlying_array(array)):
                total = add_gradients(total, term, node in self.owned, dtype)
        self.gradients[node] = total
        if type(total) is DeferredProduct:
            self._products[total] = None
        if node._creator is None:
            self.owned.add(node)

    def _run_any(self, function: Any, wanted: list[int]) -> Any:
        """Run a node of any kind, and return the gradients by input index.

        The inputs that were frozen when it was applied leave `wanted`.
        """
        if function._era is not clock.now and self._needed is None:
            wanted[:] = [i for i in wanted if not was_frozen(function, function.inputs[i])]
        if self._within is not None and function not in self._within:
            wanted.clear()
        gys, is_reached, is_on_cpu = [], False, True
        for reference in function.outputs:
            node = reference()  # it may be gone, or unchained and so a leaf
            gy = self.gradients.pop(node, None) if node and node._creator is function else None
            if gy is not None:
                if isinstance(gy, DeferredGradient):
                    self._products.pop(gy, None)  # type: ignore[call-overload]
                    gy = gy.dense()
                is_reached = True
                is_on_cpu = is_on_cpu and type(getattr(gy, "_array", gy)) is ndarray
                if self._observe is not None:
                    self._observe(node, gy)
            gys.append(gy)
        if not (is_reached and wanted):
            return dict.fromkeys(wanted)
        if is_on_cpu:
            return self._run_in_its_era(function, wanted, gys)
        with checked_path.device_context(function.label, gys):
            return self._run_in_its_era(function, wanted, gys)

    def _run_in_its_era(self, function: Any, wanted: list[int], gys: list[Gradient]) -> Any:
        if function._era is clock.now:
            return self._vjp(function, wanted, gys)
        with rewound(function):
            return self._vjp(function, wanted, gys)

    def _vjp(self, function: Any, wanted: list[int], gys: list[Gradient]) -> Any:
        is_watched = self._modes and any(mode.watches(function) for mode in self._modes)
        if is_watched or not function._is_built_in:
            return dict(zip(wanted, self._run_checked(function, tuple(wanted), gys), strict=True))
        if self.on_variables:
            return function.vjp_on_variables(wanted, *gys)
        return function.vjp_on_arrays(wanted, *gys)

    def _run_checked(
        self, function: FunctionNode, wanted: tuple[int, ...], gys: list[Gradient]
    ) -> Sequence[Gradient]:
        while self._products:  # a user's op may overwrite the arrays that these wait with
            self._products.popitem()[0].dense()
        sums: tuple[Variable | None, ...] | None = None
        if checked_path.accumulates(function):
            sums = self._take_sums([function.inputs[index] for index in wanted])
        gxs = checked_path.backward(function, BackwardCall(wanted, tuple(map(_wrapped, gys)), sums))
        if sums is not None:
            gxs = [old if new is None else new for new, old in zip(gxs, sums, strict=True)]
        return gxs if self.on_variables else list(map(as_array, gxs))

    def _take_sums(self, nodes: list[VariableNode]) -> tuple[Variable | None, ...]:
        """The sums so far, for `backward_accumulate`. An input that comes twice gives its once."""
        if any(mode.batches for mode in self._modes):  # they may be batched, unlike the op
            return (None,) * len(nodes)
        self.owned.difference_update(nodes)
        return tuple([_wrapped(self.gradients.pop(node, None)) for node in nodes])


_NO_ERA = object()


def _wrapped(gradient: Gradient) -> Variable | None:
    return None if gradient is None else as_variable(densified(gradient))


def pull_back(
    outputs: Sequence[Variable | None],
    cotangents: Sequence[Variable | None],
    inputs: Sequence[VariableNode],
    wanted: Collection[int] | None = None,
) -> list[Variable | None]:
    """The gradients of the inputs, taken as independent even if one was computed from another.

    They have a graph if one is being built. An input that comes twice gets its gradient once.
    """
    pairs = zip(outputs, cotangents, strict=True)
    seeds = [(y._node, gy) for y, gy in pairs if y is not None and gy is not None]
    targets = set(inputs) if wanted is None else {inputs[index] for index in wanted}
    functions, needed = between(targets, [node for node, _ in seeds], set(inputs))
    found: dict[VariableNode, Gradient] = {}

    def observe(node: VariableNode, gradient: Gradient) -> None:
        if node in targets:
            found[node] = gradient

    walk = BackwardPass(current_settings().enable_backprop, needed, observe, set(functions))
    for node, gradient in seeds:
        walk.seed(node, gradient)
    walk.run()
    found.update({node: gx for node, gx in walk.gradients.items() if node in targets})
    return [_wrapped(found.pop(node, None)) for node in inputs]
