"""The methods of Variable that apply ops or walk the graph.

Ops are written in terms of Variable, so `variable.py` cannot import them. This module is imported
after both, and adds these methods to the class. Type checkers see `Operators` as its base.
"""

# mypy: disable-error-code="misc"
from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeAlias

from numpy import absolute, ndarray

from chainer_lite.autograd import backprop, numpy_dispatch
from chainer_lite.autograd.array_methods import ArrayMethods
from chainer_lite.autograd.batched import Batched, is_batched
from chainer_lite.autograd.gradient_forms import Gradient
from chainer_lite.autograd.graph import ancestors
from chainer_lite.autograd.lengths import Absolute
from chainer_lite.autograd.ops import arithmetic, averaging, indexing, products, shaping
from chainer_lite.autograd.running import decided
from chainer_lite.autograd.variable import Operand, OperandOrNumber, Variable, as_array
from chainer_lite.backends.arrays import Array, Axes, ShapeLike, as_plain
from chainer_lite.backends.tracers import active_tracer, active_tracers, effect
from chainer_lite.kernels.arrays import basic
from chainer_lite.tracing.proxy import without_proxies

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

__capture__ = "relay"

IndexPart: TypeAlias = "SupportsIndex | slice | EllipsisType | Operand | Sequence[IndexPart] | None"


class Operators(ArrayMethods):
    __slots__ = ()

    # Backpropagation

    def backward(
        self: Variable,
        retain_grad: bool = False,
        enable_double_backprop: bool = False,
        loss_scale: float | Array | None = None,
    ) -> None:
        """Add this Variable's gradient with respect to each leaf to that leaf's `grad`.

        Backprop starts from `self.grad`. For a single number that may be left unset, and is then
        `loss_scale` or 1; optimizers divide the scale out again. `retain_grad` also stores the
        gradients of intermediate Variables. `enable_double_backprop` gives gradients a graph.
        """
        backprop.backward_from(self, retain_grad, enable_double_backprop, loss_scale)

    @effect
    def unchain(self: Variable) -> None:
        """Forget the creator, so that backprop stops here."""
        self._node.unchain()

    @effect
    def unchain_backward(self: Variable) -> None:
        """Take apart the whole graph behind this Variable, as truncated backprop needs."""
        self._node._check_may_be_unchained()
        functions = ancestors([self._node])
        active_tracer().differentiates(functions, accumulates=False)
        for function in functions:
            function.unchain()

    def addgrad(self: Variable, var: Variable) -> None:
        """Add the gradient of `var` to this Variable's, across devices if need be.

        A frozen Parameter takes nothing.
        """
        if active_tracers and active_tracer().is_captured(self) != active_tracer().is_captured(var):
            active_tracer().graph_break("calls `addgrad` with one Variable from outside the call")
        self._add_grad_of(var)

    @effect
    def _add_grad_of(self: Variable, var: Variable) -> None:
        if var._current_grad() is None or (self._can_be_frozen and not self._node.requires_grad):
            return
        if self._array is None:
            self._allocate_like(var)
        has_graph = isinstance(var._grad, Variable) and var._grad.creator_node is not None
        keeps_graph = has_graph and var.device == self.device
        gradient: Gradient = var._grad if keeps_graph else var.grad
        if not keeps_graph:
            gradient = basic.send(gradient, self.device)
        self._check_gradient(as_array(gradient))
        backprop.add_to_leaf(self, gradient, False, var._loss_scale)

    # Operators

    def __pos__(self: Variable) -> Variable:
        return self

    def __neg__(self: Variable) -> Variable:
        return arithmetic.Neg().apply((self,))[0]

    def __abs__(self: Variable) -> Variable:
        if self._node.dtype is not None and self._node.dtype.kind == "c":
            return self._through(absolute)
        return Absolute().apply((self,))[0]

    def __add__(self: Variable, other: OperandOrNumber) -> Variable:
        return arithmetic.binary(arithmetic.Add, arithmetic.AddConstant, self, other)

    def __radd__(self: Variable, other: OperandOrNumber) -> Variable:
        return arithmetic.reflected(arithmetic.Add, arithmetic.AddConstant, self, other)

    def __sub__(self: Variable, other: OperandOrNumber) -> Variable:
        return arithmetic.binary(arithmetic.Sub, arithmetic.SubConstant, self, other)

    def __rsub__(self: Variable, other: OperandOrNumber) -> Variable:
        return arithmetic.reflected(arithmetic.Sub, arithmetic.SubFromConstant, self, other)

    def __mul__(self: Variable, other: OperandOrNumber) -> Variable:
        return arithmetic.binary(arithmetic.Mul, arithmetic.MulConstant, self, other)

    def __rmul__(self: Variable, other: OperandOrNumber) -> Variable:
        return arithmetic.reflected(arithmetic.Mul, arithmetic.MulConstant, self, other)

    def __truediv__(self: Variable, other: OperandOrNumber) -> Variable:
        return arithmetic.binary(arithmetic.Div, arithmetic.DivConstant, self, other)

    def __rtruediv__(self: Variable, other: OperandOrNumber) -> Variable:
        return arithmetic.reflected(arithmetic.Div, arithmetic.DivFromConstant, self, other)

    def __floordiv__(self: Variable, other: OperandOrNumber) -> Variable:
        return arithmetic.floor_divide(self, other, is_reflected=False)

    def __rfloordiv__(self: Variable, other: OperandOrNumber) -> Variable:
        return arithmetic.floor_divide(self, other, is_reflected=True)

    def __pow__(self: Variable, other: OperandOrNumber) -> Variable:
        return arithmetic.binary(arithmetic.Pow, arithmetic.PowVarConst, self, other)

    def __rpow__(self: Variable, other: OperandOrNumber) -> Variable:
        return arithmetic.reflected(arithmetic.Pow, arithmetic.PowConstVar, self, other)

    def __matmul__(self: Variable, other: Operand) -> Variable:
        return products.checked_matmul("matmul", self, arithmetic.like(self, other), False, False)

    def __rmatmul__(self: Variable, other: Operand) -> Variable:
        return products.checked_matmul("matmul", arithmetic.like(self, other), self, False, False)

    def _compared(self: Variable, comparison: Callable[[Any, Any], Any], other: Any) -> Array:
        if type(other) is not ndarray and isinstance(other, ndarray):
            other = as_plain(other)
        result: Array
        if type(self._array) is Batched or is_batched(other):
            result = numpy_dispatch.on_arrays(comparison, self, other)
        elif active_tracers:
            own, other = without_proxies((as_array(self), as_array(other)))
            result = active_tracer().proxy(basic.compare(comparison, own, other))
        else:
            result = basic.compare(comparison, self._values, as_array(other))
        return decided(comparison, (self, other), result)

    def __lt__(self: Variable, other: OperandOrNumber) -> Array:
        return self._compared(operator.lt, other)

    def __le__(self: Variable, other: OperandOrNumber) -> Array:
        return self._compared(operator.le, other)

    def __gt__(self: Variable, other: OperandOrNumber) -> Array:
        return self._compared(operator.gt, other)

    def __ge__(self: Variable, other: OperandOrNumber) -> Array:
        return self._compared(operator.ge, other)

    def __eq__(self: Variable, other: object) -> Array:  # type: ignore[override]
        return self._compared(operator.eq, other)

    def __ne__(self: Variable, other: object) -> Array:  # type: ignore[override]
        return self._compared(operator.ne, other)

    def __getitem__(self: Variable, slices: IndexPart) -> Variable:
        return indexing.get_item(self, slices)

    def __iter__(self: Variable) -> Iterator[Variable]:
        return map(self.__getitem__, range(len(self)))

    def reshape(self: Variable, *shape: ShapeLike) -> Variable:
        """Give the elements another shape, passed as a tuple or as its lengths. One may be -1."""
        lengths: Any = shape[0] if len(shape) == 1 else shape
        return shaping.reshape(self, lengths)

    def transpose(self: Variable, *axes: Axes | None) -> Variable:
        """Permute the axes, passed as a tuple or one by one. By default, reverse them."""
        order: Any = axes[0] if len(axes) == 1 else axes or None
        return shaping.transpose(self, order)

    @property
    def T(self: Variable) -> Variable:
        """The Variable with its axes reversed."""
        return shaping.transpose(self)

    def astype(self: Variable, dtype: DTypeLike) -> Variable:
        """Convert to another dtype. The gradient is converted back."""
        return shaping.cast_anew(self, dtype)

    def mean(
        self: Variable,
        axis: Axes | None = None,
        *,
        weights: Operand | None = None,
        keepdims: bool = False,
    ) -> Variable:
        """The mean over some axes, by default all. `weights` are as in `functions.average`."""
        return averaging.average(self, axis, weights, keepdims)

    def _call_numpy(
        self: Variable, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        return numpy_dispatch.call(function, args, kwargs)


for _name, _member in vars(Operators).items():
    if callable(_member) or isinstance(_member, property):
        setattr(Variable, _name, _member)
