"""A Variable's place in the graph."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from chainer_lite.autograd import history
from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.dtypes import DType
from chainer_lite.backends.tracers import active_tracer, active_tracers
from chainer_lite.configuration import current_settings
from chainer_lite.tracing.proxy import without_proxies

if TYPE_CHECKING:
    from chainer_lite.autograd.function import Function
    from chainer_lite.autograd.function_node import FunctionNode
    from chainer_lite.autograd.variable import Variable

# What a Variable holds: an array or, rarely, None or a `Batched`. Type checkers check it as an
# array, and the `Any` lets the rare cases pass without being narrowed away at every use.
Contents: TypeAlias = Array | Any


class VariableNode:
    """What the graph keeps of a Variable: its type, its creator, and its array only if retained.

    Strong references point only toward the inputs, so a graph dies with its last output.
    """

    __slots__ = (
        "__weakref__",
        "_creator",
        "_data",
        "_is_declared",
        "_variable",
        "dtype",
        "name",
        "rank",
        "requires_grad",
        "shape",
    )

    _variable_of: ClassVar[staticmethod[[VariableNode], Variable]]  # set beside Variable
    _creator: FunctionNode | None
    _data: Contents
    _is_declared: bool  # as a leaf, by the user. Ops leave it unset.
    _variable: weakref.ref[Variable]
    dtype: DType
    name: str | None
    rank: int
    requires_grad: bool
    shape: Shape

    def __init__(self, variable: Variable, name: str | None) -> None:
        self._variable = weakref.ref(variable)
        self._creator = self._data = None
        self._is_declared = True
        self.name = name
        self.rank = 0
        self.requires_grad = variable.requires_grad if hasattr(variable, "_node") else True
        self._describe(variable._array)

    def _describe(self, array: Contents) -> None:
        """Take the shape and dtype of `array`. Both are None while there is no array."""
        if array is None:
            self.shape = self.dtype = None  # type: ignore[assignment]
        else:
            self.shape, self.dtype = array.shape, array.dtype

    def _about_to_change(self, what: str) -> None:
        """Break the trace if the Variable outlives it: a replay has no graph to change."""
        if (variable := self._variable()) is not None and active_tracer().is_captured(variable):
            active_tracer().graph_break(f"changes {what} of a Variable from outside the call")

    def _check_may_be_unchained(self) -> None:
        if active_tracers:
            self._about_to_change("the creator")
        for mode in current_settings()._transforms:
            mode.check_may_be_unchained(self)

    @property
    def _has_lost_its_graph(self) -> bool:
        """Whether an op made this from something that needs a gradient, and left no way back."""
        return self._creator is None and self.requires_grad and not hasattr(self, "_is_declared")

    @property
    def _requires_grad(self) -> bool:
        """Code written for Chainer sets this to freeze a parameter."""
        return self.requires_grad

    @_requires_grad.setter
    def _requires_grad(self, requires_grad: bool) -> None:
        if requires_grad != self.requires_grad:
            history.note_requires_grad(self, requires_grad)
        self.requires_grad, self._is_declared = requires_grad, True

    @property
    def creator_node(self) -> FunctionNode | None:
        """The FunctionNode that made this, or None for a leaf."""
        return self._creator

    @creator_node.setter
    def creator_node(self, function: FunctionNode | None) -> None:
        self._check_may_be_unchained()
        self._creator = function
        if function is not None:
            self.rank = function.rank + 1

    @property
    def creator(self) -> FunctionNode | Function | None:
        """The FunctionNode or old-style `Function` that made this, or None for a leaf."""
        return None if self._creator is None else self._creator._as_creator()

    @creator.setter
    def creator(self, function: Any) -> None:
        self.creator_node = getattr(function, "node", function)

    def set_creator(self, creator: Any) -> None:
        self.creator = creator

    def set_creator_node(self, creator_node: FunctionNode | None) -> None:
        self.creator_node = creator_node

    def unchain(self) -> None:
        """Forget the creator, so that backprop stops here."""
        self._check_may_be_unchained()
        self._creator = None

    @property
    def data(self) -> Array | None:
        """The array if an op has retained it, and otherwise None."""
        if not active_tracers:
            return self._data
        if (variable := self._variable()) is not None and active_tracer().is_captured(variable):
            active_tracer().graph_break("takes `node.data` of a Variable from outside the call")
        return None if self._data is None else active_tracer().proxy(self._data)

    @data.setter
    def data(self, array: Array | None) -> None:
        if active_tracers:
            self._about_to_change("`node.data`")
        self._data = array = without_proxies(array)
        if array is not None:
            self._describe(array)

    def retain_data(self) -> None:
        """Keep the array for as long as the graph lives."""
        variable = self._variable()
        if variable is None:
            raise RuntimeError("The array cannot be retained: its Variable is already gone.")
        if active_tracers and self._creator is None:
            self._about_to_change("`node.data`")
        self._data = variable._array

    def get_variable_or_none(self) -> Variable | None:
        """Return the Variable, or None if it is gone."""
        return self._variable()

    def get_variable(self) -> Variable:
        """Return the Variable. If it is gone, return a new one with the retained array."""
        return self._variable_of(self)

    @property
    def grad(self) -> Array | None:
        variable = self._variable()
        return None if variable is None else variable.grad

    @property
    def grad_var(self) -> Variable | None:
        variable = self._variable()
        return None if variable is None else variable.grad_var

    @property
    def label(self) -> str:
        """A short description of the shape and dtype, for drawing graphs."""
        if not self.shape:
            return str(self.dtype)
        return f"({', '.join(map(str, self.shape))}), {self.dtype}"
