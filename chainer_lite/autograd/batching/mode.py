"""The mode of `vmap`.

Inside it there are two graphs. The *logical* one joins the batched Variables, as if there were one
example, and gives the gradients that are taken inside. The *physical* one joins their stacked
values, and gives those that are taken outside.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from chainer_lite.autograd import checked_path
from chainer_lite.autograd.batched import Batched
from chainer_lite.autograd.batching.copying import Twins
from chainer_lite.autograd.batching.rules import as_a_stack
from chainer_lite.autograd.engine import pull_back
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.forward_pass import push_forward
from chainer_lite.autograd.function_node import FunctionNode, RuleResult
from chainer_lite.autograd.graph import ancestors
from chainer_lite.autograd.linear import zeros_like
from chainer_lite.autograd.modes import (
    Apply,
    Backward,
    BackwardCall,
    Mode,
    Variables,
    with_transforms,
)
from chainer_lite.autograd.op import (
    Gradients,
    Op,
    Tangents,
    Wanted,
    as_outputs,
    exempt,
    rule_of,
    takes_batched_values,
)
from chainer_lite.autograd.ops.joining import Separate, Stack
from chainer_lite.autograd.ops.shaping import BroadcastTo, Copy, Identity
from chainer_lite.autograd.variable import Variable, new_variable, variable_of
from chainer_lite.autograd.variable_node import VariableNode
from chainer_lite.configuration import current_settings
from chainer_lite.configuration.scopes import Scope

Optionals = Sequence[Variable | None]

_serials = itertools.count()


class Batching(Mode):
    """One call of `vmap`, over `size` examples. It is the *level* of the values that it batches."""

    batches = True

    def __init__(self, size: int) -> None:
        self.size, self.serial = size, next(_serials)
        self._outer = current_settings()._transforms

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        with with_transforms((*self._outer, self)):
            yield

    def outside(self, **changes: Any) -> Scope:
        """The scope in which stacked values are computed on."""
        return with_transforms(self._outer, **changes)

    # Between batched and stacked values

    def owns(self, x: object) -> bool:
        array = getattr(x, "_array", None)
        return type(array) is Batched and array.level is self

    def batched(self, stacked: Variable) -> Variable:
        """A leaf of the logical graph for the examples along axis 0."""
        x = new_variable(Batched(self, stacked), stacked.requires_grad)
        x._node._is_declared = True
        return x

    def stacked(self, x: Variable) -> Variable:
        """All the examples of a value along axis 0. One that they share is broadcast."""
        if type(array := x._array) is Batched and array.level is self:
            return array.stacked
        return BroadcastTo((self.size, *x.shape)).apply((x,))[0]

    def examples(self, label: str, values: Sequence[Any]) -> list[tuple[Any, ...]]:
        """The values as each example sees them."""
        if not self.size:
            raise InvalidType(f"vmap: {label} runs for each example in turn, and there are none.")
        columns = [
            Separate(0).apply((x._array.stacked,)) if self.owns(x) else [x] * self.size
            for x in values
        ]
        return list(zip(*columns, strict=True)) if columns else [()] * self.size

    def joined(self, label: str, results: Optionals) -> Variable | None:
        """One result for each example, stacked. None stands for zeros."""
        given = [y for y in results if y is not None and y._array is not None]
        if len(kinds := {(y.shape, y.dtype.name) for y in given}) > 1:
            raise InvalidType(
                f"vmap: the result of {label} differs in shape or dtype between the examples "
                f"({' and '.join(map(str, sorted(kinds)[:2]))}), so they cannot be stacked."
            )
        if not given:
            return None
        zeros = zeros_like(given[0], given[0].device) if len(given) < len(results) else None
        filled: list[Any] = [zeros if y is None or y._array is None else y for y in results]
        return Stack(0).apply(filled)[0]

    # The mode

    def apply(self, proceed: Apply, node: FunctionNode, inputs: Variables) -> Variables:
        if isinstance(node, Mapped) and node._level is self:
            return node.record(inputs)
        axes = tuple([0 if self.owns(x) else None for x in inputs])
        if 0 not in axes:
            return proceed(node, inputs)
        rule = rule_of(node, "batch")
        if rule is None and takes_batched_values(node):
            return _apart(as_outputs(node.decomposition(*inputs)), inputs)  # type: ignore[attr-defined]
        if rule is None:
            return self._apply_to_each(node, inputs)
        if not node._is_built_in:
            return self._apply_users_rule(rule, node, inputs)
        stacked = tuple(
            [x if axis is None else self.stacked(x) for x, axis in zip(inputs, axes, strict=True)]
        )
        with self.outside():
            outputs = _apart(as_outputs(rule(node, stacked, axes)), stacked)
        node._level = self
        return node._record(inputs, tuple([Batched(self, y) for y in outputs]))

    def _apply_to_each(self, node: FunctionNode, inputs: Variables) -> Variables:
        twins = Twins(node, self.size)
        with self.outside(_dropped_graph=None):
            examples = enumerate(self.examples(node.label, inputs))
            runs = [Run([x._node for x in xs], twins.apply(at, xs)) for at, xs in examples]
            if problem := twins.finish():
                runs = [Run(xs, _NoDerivative(problem).apply(ys)) for xs, ys in runs]  # type: ignore[arg-type]
        return Mapped(self, node, runs).record(inputs)

    def _apply_users_rule(self, rule: Any, node: FunctionNode, inputs: Variables) -> Variables:
        """Apply a user's `batch`. Shared inputs are broadcast: each example may need a gradient."""
        builds_graph = current_settings().enable_backprop
        axes = tuple(
            [0 if self.owns(x) or (builds_graph and x.requires_grad) else None for x in inputs]
        )
        with self.outside(_dropped_graph=None):
            stacked = tuple(
                [
                    x if axis is None else self.stacked(x)
                    for x, axis in zip(inputs, axes, strict=True)
                ]
            )
            stacked = Identity().apply(stacked)  # a node for each, even where one comes twice
            outputs = as_outputs(rule(node, stacked, axes))
        for index, y in enumerate(outputs):
            if not isinstance(y, Variable) or y.shape[:1] != (self.size,):
                got = (
                    f"has shape {y.shape}"
                    if isinstance(y, Variable)
                    else f"is a {type(y).__name__}"
                )
                raise InvalidType(
                    f"{node.label}: output {index} of batch {got}, but must be a Variable with "
                    f"the {self.size} examples along axis 0."
                )
        nodes = [x._node for x in stacked]
        if any(x.requires_grad for x in inputs) and _bypasses_backward(node, nodes, outputs):
            return self._apply_to_each(node, inputs)
        shared = frozenset([index for index, axis in enumerate(axes) if axis is None])
        return Mapped(self, node, [Run(nodes, outputs)], shared).record(inputs)

    def watches(self, node: FunctionNode) -> bool:
        return not takes_batched_values(node)

    def backward(self, proceed: Backward, node: FunctionNode, call: BackwardCall) -> Optionals:
        if node._level is self:  # the outer levels see its stacked values
            return checked_path.run_backward(node, call)
        if not (any(map(self.owns, call.grad_outputs)) and self.must_loop_over(node)):
            return proceed(node, call)

        def backward(*gys: Variable | None) -> Optionals:
            return checked_path.backward(node, call._replace(grad_outputs=gys))

        return self.loop_over(node, call.grad_outputs, backward)

    def check_may_be_unchained(self, node: VariableNode) -> None:
        if self.owns(node._variable()) or (node._creator and node._creator._level is self):
            raise RuntimeError(
                "A value that vmap has batched cannot be unchained. To stop its gradient, apply "
                "`functions.identity` to it inside `no_backprop_mode`."
            )

    # Derivatives of a node that takes one gradient or tangent at a time

    def must_loop_over(self, node: FunctionNode) -> bool:
        is_outer = node._level is None or node._level.serial < self.serial
        return is_outer and not takes_batched_values(node)

    def loop_over(
        self, node: FunctionNode, operands: Optionals, derivative: Callable[..., Optionals]
    ) -> Optionals:
        """`derivative(*operands)` of a node that all the examples share, for each of them."""
        runs = [Run(node.inputs, ())] * self.size
        return Mapped(self, node, runs).derive(node.inputs, operands, lambda _, xs: derivative(*xs))


def _bypasses_backward(
    node: FunctionNode, inputs: Sequence[VariableNode], outputs: Variables
) -> bool:
    """Tell whether a user's rule has built its graph of built-in ops alone.

    The op's own `backward` may differ from theirs on purpose, as in gradient reversal.
    """
    functions = ancestors([y._node for y in outputs], boundary=set(inputs))
    return bool(functions) and all(f._is_built_in and not f._runs_users_op for f in functions)


def _apart(outputs: Variables, inputs: Variables) -> Variables:
    """A rule may return an input, whose graph must not get past `no_backprop_mode`."""
    given = set(map(id, inputs))
    return tuple([Identity().of(y) if id(y) in given else y for y in outputs])


class _NoDerivative(Identity):
    """Passes values on, and raises for a gradient or a tangent."""

    reason: str

    batch = as_a_stack

    def vjp(self, wanted: Wanted, *gys: Any) -> Gradients:
        raise RuntimeError(self.reason)

    def jvp(self, tangents: Tangents, *retained: Variable) -> RuleResult:
        raise RuntimeError(self.reason)


class Run(NamedTuple):
    """A piece of the physical graph, by its two ends."""

    inputs: Sequence[VariableNode]
    outputs: Optionals


class Mapped(Op):
    """A node of the logical graph that stands for pieces of the physical one.

    There is a run for each example of an op that has no `batch` rule. For a user's rule there is
    one run, on stacked values, of which the inputs in `shared` have no batch axis. Its derivatives
    are those of the runs, and so are Mapped nodes in turn.
    """

    batch = exempt("it belongs to one vmap, and an inner one loops over it")
    _level: Batching

    def __init__(
        self,
        level: Batching,
        original: FunctionNode,
        runs: list[Run],
        shared: frozenset[int] | None = None,
    ) -> None:
        self._level, self._runs, self._shared = level, runs, shared
        self._label, self._needs_cotangents = original.label, original._needs_cotangents
        self._runs_users_op = original._runs_users_op or not original._is_built_in

    @property
    def label(self) -> str:
        return self._label

    def record(self, inputs: Variables) -> Variables:
        """Join the runs' outputs, and put this node in the logical graph."""
        level, outputs = self._level, self._runs[0].outputs
        if self._shared is None:
            with level.outside():
                columns = zip(*[run.outputs for run in self._runs], strict=True)
                outputs = [level.joined(self.label, column) for column in columns]
        return self._record(inputs, tuple([y if y is None else Batched(level, y) for y in outputs]))

    def derive(
        self,
        inputs: Sequence[VariableNode],
        operands: Optionals,
        derivative: Callable[[Run, Optionals], Optionals],
    ) -> Optionals:
        """A derivative of each run, given logical gradients or tangents, as logical Variables."""
        level, runs = self._level, []
        with level.outside(_dropped_graph=None):
            if self._shared is None:
                examples: Sequence[Optionals] = level.examples(self.label, operands)
            else:
                examples = [[None if x is None else level.stacked(x) for x in operands]]
            for run, example in zip(self._runs, examples, strict=True):
                own = [None if x is None else Identity().apply((x,))[0] for x in example]
                nodes = [x._node for x in own if x is not None]
                # Copies, because a user's `backward` may refill the buffer that it has returned.
                outputs = [y if y is None else Copy().of(y) for y in derivative(run, own)]
                runs.append(Run([*run.inputs, *nodes], outputs))
        given = [x for x in operands if x is not None]
        results = Mapped(level, self, runs, self._shared).apply((*map(variable_of, inputs), *given))
        return [None if y._array is None else y for y in results]

    def vjp(self, wanted: Wanted, *gys: Variable | None) -> Gradients:
        self._check_are_not_shared(wanted)
        return self.derive(
            self.inputs, gys, lambda run, gys: pull_back(run.outputs, gys, run.inputs, wanted)
        )

    def jvp(self, tangents: Tangents) -> RuleResult:
        self._check_are_not_shared([index for index, t in enumerate(tangents) if t is not None])
        return self.derive(
            self.inputs, tangents, lambda run, ts: push_forward(run.inputs, ts, run.outputs)
        )

    def _check_are_not_shared(self, indexes: Wanted) -> None:
        if self._shared and not self._shared.isdisjoint(indexes):
            raise RuntimeError(
                f"{self.label}: inside vmap, a derivative is taken by an input that its `batch` "
                "rule got as a constant. Set that Variable's requires_grad to True."
            )
