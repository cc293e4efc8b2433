"""`jvp`: each op's tangent is computed as soon as the op has run."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from chainer_lite.autograd.constants import Copies
from chainer_lite.autograd.dropping import DroppedGraph
from chainer_lite.autograd.engine import pull_back
from chainer_lite.autograd.forward_pass import jvp_of
from chainer_lite.autograd.function_node import FunctionNode
from chainer_lite.autograd.graph import ancestors, outputs_of
from chainer_lite.autograd.linear import zeros_like
from chainer_lite.autograd.modes import Apply, Mode, Variables, keeping_graph, with_transforms
from chainer_lite.autograd.op import rule_of
from chainer_lite.autograd.probing import may_be_singular
from chainer_lite.autograd.running import run_traced
from chainer_lite.autograd.traced.writes import forget_histories
from chainer_lite.autograd.transposing import NoForwardRule, probe_for, transposed
from chainer_lite.autograd.variable import Variable
from chainer_lite.autograd.variable_node import VariableNode
from chainer_lite.backends.dtypes import is_inexact
from chainer_lite.configuration import current_settings
from chainer_lite.configuration.scopes import Scope, using_settings
from chainer_lite.support.pytree import leaves, map_leaves
from chainer_lite.transforms.values import (
    Tree,
    as_arguments,
    as_input,
    as_leaf,
    as_results,
    check_sequences,
    matching,
    nesting_of,
)

_POSTPONED: Any = object()  # in place of a tangent


class ForwardMode(Mode):
    """One call of `jvp`. It keeps a tangent for as long as its Variable's node lives.

    A few ops, such as `eigh`, have a derivative only for some uses of their outputs. From such an
    op on, the graph is kept and the tangents are postponed. Its transpose gives them at the end.
    So it is from a length of 0 on, if the tangents may be differentiated in turn.
    """

    def __init__(self, nested: bool) -> None:
        settings = current_settings()
        self._outer, self._nested = settings._transforms, nested
        self._outer_dropped = settings._dropped_graph
        self._tangents: weakref.WeakKeyDictionary[VariableNode, Any] = weakref.WeakKeyDictionary()
        self._postponed: set[FunctionNode] = set()
        self._frontier: dict[VariableNode, Variable] = {}  # the tangents that those nodes are given

    def active(self, dropped: DroppedGraph | None) -> Scope:
        return with_transforms((*self._outer, self), _dropped_graph=dropped or self._outer_dropped)

    def _outside(self) -> Scope:
        """The scope in which tangents are computed, where only outer transforms see that."""
        return with_transforms(
            self._outer,
            autocast=None,
            enable_backprop=self._nested,
            _dropped_graph=self._outer_dropped,
        )

    def seed(self, inputs: Sequence[Variable], tangents: Sequence[Variable]) -> None:
        self._tangents.update({x._node: t for x, t in zip(inputs, tangents, strict=True)})

    def apply(self, proceed: Apply, node: FunctionNode, inputs: Variables) -> Variables:
        outputs = proceed(node, inputs)
        self._catch_up(outputs)
        return outputs

    def _catch_up(self, variables: Sequence[Variable]) -> None:
        """Visit the nodes that are new: the latest op, and any that another thread has applied."""
        functions = ancestors([y._node for y in variables], boundary=self._tangents)
        for function in sorted(functions, key=operator.attrgetter("rank")):
            outputs, given = outputs_of(function), tuple(map(self._tangents.get, function.inputs))
            is_needed = any(t is not None for t in given)
            results = self._push(function, given) if is_needed else [None] * len(outputs)
            for y, t in zip(outputs, results, strict=True):
                if y is not None:
                    self._tangents[y] = t if y.dtype is not None and is_inexact(y.dtype) else None

    def _push(self, function: FunctionNode, given: tuple[Any, ...]) -> Sequence[Any]:
        must_wait = function._needs_cotangents or function._lacks_backward()
        must_wait = must_wait or (self._nested and may_be_singular(function))
        if not (must_wait or any(t is _POSTPONED for t in given)):
            try:
                with self._outside():
                    return jvp_of(function, given)
            except Exception as error:
                # A user's `backward` may refuse a gradient for an output that will not be used.
                may_be_unused = len(function.outputs) > 1 and rule_of(function, "jvp") is None
                if isinstance(error, NoForwardRule) or function._is_built_in or not may_be_unused:
                    raise
        self._postponed.add(function)
        pairs = zip(function.inputs, given, strict=True)
        self._frontier.update({x: t for x, t in pairs if isinstance(t, Variable)})
        return [_POSTPONED] * len(function.outputs)

    def has_tangent(self, node: VariableNode) -> bool:
        return self._tangents.get(node) is not None

    def needs_graph(self, node: FunctionNode) -> bool:
        return node in self._postponed

    def check_may_be_unchained(self, node: VariableNode) -> None:
        if self.has_tangent(node):
            raise RuntimeError(
                "jvp has already passed on this Variable's tangent, so it cannot be unchained. To "
                "stop the derivative from here on, go on with its `.array`."
            )

    def tangents_of(self, outputs: Sequence[Variable]) -> list[Variable]:
        self._catch_up(outputs)
        tangents = [self._tangents.get(y._node) for y in outputs]
        if any(t is _POSTPONED for t in tangents):
            pairs = zip(outputs, tangents, strict=True)
            probes = [probe_for(y, y.device) if t is _POSTPONED else None for y, t in pairs]
            with self._outside():
                with (
                    keeping_graph(),
                    using_settings(_differentiates_backward=True, _needs_every_backward=True),
                    using_settings(_postponed_tangents=self._frontier),
                ):
                    gxs = pull_back(outputs, probes, list(self._frontier))
                late = transposed(gxs, probes, list(self._frontier.values()))
            tangents = [
                new if t is _POSTPONED else t for t, new in zip(tangents, late, strict=True)
            ]
        return [
            zeros_like(y, y.device) if t is None else t
            for y, t in zip(outputs, tangents, strict=True)
        ]


def jvp(
    f: Callable[..., Any], primals: Sequence[Tree], tangents: Sequence[Tree]
) -> tuple[Tree, Tree]:
    """Return `f(*primals)` and its derivative in the direction of `tangents`, by forward mode.

    `primals` and `tangents` are tuples of one structure. f runs once, and no graph is kept, so the
    memory does not grow with the number of ops. Inside another derivative, or given Variables, the
    results have a graph.

    ```python
    y, slope = jvp(lambda x: x**3, (np.array([2.0]),), (np.array([1.0]),))
    assert (y, slope) == (8, 12)
    ```
    """
    check_sequences("jvp", primals, tangents)
    nested = nesting_of(primals, tangents)
    mode = ForwardMode(bool(nested))
    with using_settings(enable_backprop=True, _transform_constants=Copies()):
        inputs = map_leaves(lambda x: as_input("jvp", x), tuple(primals))
        mode.seed(leaves(inputs), matching("jvp", "tangents", inputs, tangents))
    dropped = None if nested else DroppedGraph(leaves(inputs))
    copies = Copies(current_settings()._transform_constants)
    try:
        with (
            using_settings(enable_backprop=True, _transform_constants=copies),
            mode.active(dropped),
        ):
            sources = {x._node for x in leaves(inputs)} if dropped is None else dropped
            outputs = run_traced(f, as_arguments(primals, inputs), sources)
            outputs = map_leaves(lambda y: as_leaf("jvp", "the function's result", y), outputs)
        ys = leaves(outputs)
        return as_results(outputs, ys, nested), as_results(outputs, mode.tangents_of(ys), nested)
    finally:
        if dropped is not None:
            dropped.close()
            forget_histories(copies, dropped)
