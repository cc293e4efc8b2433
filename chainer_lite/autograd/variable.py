"""An array that remembers how it was computed."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, SupportsIndex, TypeAlias, overload
from weakref import ref

import numpy as np
from numpy import ndarray

from chainer_lite.autograd import history, printing
from chainer_lite.autograd.array_methods import ArrayMethods
from chainer_lite.autograd.batched import Batched, BatchedValueError, underlying_array
from chainer_lite.autograd.constants import as_it_is_now, in_transform
from chainer_lite.autograd.errors import InvalidType, LostDerivative
from chainer_lite.autograd.gradient_forms import Gradient, UnsetGradient, densified
from chainer_lite.autograd.variable_node import Contents, VariableNode
from chainer_lite.backends.arrays import Array, ArrayModule, Shape, as_plain, is_array, to_host
from chainer_lite.backends.devices import (
    CPU,
    Device,
    DeviceSpec,
    copy_values,
    copyto,
    get_device,
    get_device_from_array,
    gpu_or_current,
)
from chainer_lite.backends.dtypes import DType, check_can_hold
from chainer_lite.backends.tracers import (
    active_tracer,
    active_tracers,
    effect,
    is_tracing,
    reads_no_numbers,
)
from chainer_lite.configuration import current_settings
from chainer_lite.kernels.arrays import basic
from chainer_lite.tracing import numpy_calls
from chainer_lite.tracing.proxy import ArrayProxy, without_proxies

if TYPE_CHECKING:
    from chainer_lite.autograd.function import Function
    from chainer_lite.autograd.function_node import FunctionNode
    from chainer_lite.autograd.operators import Operators as _Base
else:
    _Base = ArrayMethods  # `operators` adds its methods, since they need ops, which need Variable

__capture__ = "relay"


class Variable(_Base):
    """A NumPy or CuPy array, its gradient, and the graph of ops that led to it.

    Ops on Variables build the graph as they run, and `backward` walks it. NumPy's functions build
    the graph too, and so do ndarray's common methods.

    The array is not copied, unless its byte order is not the machine's. A subclass of ndarray is
    viewed as a plain array, and one with masked elements is refused.

    ```python
    x = Variable(np.array([1.0, 2.0]))
    F.sum(x * x).backward()
    assert x.grad.tolist() == [2.0, 4.0]
    ```
    """

    __slots__ = ("__dict__", "__weakref__", "_array", "_grad", "_node")
    __array_priority__ = 200  # for array types that do not look at `__array_ufunc__`

    _array: Contents
    _grad: Gradient
    _node: VariableNode
    _loss_scale: Any = None  # the factor by which the gradient is too large; it may be on a GPU
    _device_while_empty: Device = CPU
    _stands_for_array = False  # it is a TracedArray
    _is_deferred = False  # it is a Parameter that will draw its array when that is first read
    _can_be_frozen = False  # if True, it keeps no gradient while `requires_grad` is False

    @reads_no_numbers
    def __init__(
        self,
        data: Array | np.generic | None = None,
        *,
        name: str | None = None,
        grad: Array | np.generic | None = None,
        requires_grad: bool = True,
    ) -> None:
        if type(data) is ndarray and data.dtype.isnative:
            self._array = data
        elif isinstance(data, Variable) and data._stands_for_array:
            if data.requires_grad and requires_grad and type(self) is Variable and grad is None:
                self._take_the_place_of(data._as_new_variable(), name)
                return
            self._array = _contents_of_traced(data, is_for_leaf=type(self) is Variable)
        else:
            self._array = _array_or_none(data)
        self._grad = None
        self._node = node = VariableNode(self, name)
        node.requires_grad = requires_grad
        if grad is not None:
            self.grad = grad

    def _take_the_place_of(self, other: Variable, name: str | None) -> None:
        self._array, self._grad, self._node = other._array, None, other._node
        self._node._variable, self._node.name = ref(self), name

    def _as_new_variable(self) -> Variable:
        """For one that stands for a plain array: a Variable of its own, with the derivative."""
        raise NotImplementedError

    def _as_variable(self) -> Variable:
        """A real Variable, for one that stands for a plain array."""
        return self

    # The array

    @property
    def array(self) -> Array:
        """The array, or None if there is none yet. A value that `vmap` has batched raises."""
        if type(self._array) is Batched:
            raise BatchedValueError("`.array`")
        return active_tracer().expose(self._array, self) if active_tracers else self._array

    @array.setter
    @effect
    def array(self, array: Array | np.generic | None) -> None:
        old, node = self._array, self._node
        self._array = new = _array_or_none(array)
        if new is old:  # as in `x.array -= step`
            return
        node._describe(new)
        if node._data is not None:
            node._data = new
        if isinstance(self._grad, UnsetGradient):
            written = self._grad.written()
            self._grad = self._grad.emptied() if written is None else written

    data = array

    @property
    def _values(self) -> Array:
        if self._array is None:
            raise AttributeError(f"{self.summary()} has no array yet.")
        return self._array

    @property
    def shape(self) -> Shape:
        shape: Shape = self._values.shape if self._array is None else self._array.shape
        return shape

    @property
    def dtype(self) -> DType:
        dtype: DType = self._values.dtype if self._array is None else self._array.dtype
        return dtype

    @property
    def ndim(self) -> int:
        return len(self.shape if self._array is None else self._array.shape)

    @property
    def size(self) -> int:
        return int(self._values.size)

    def __len__(self) -> int:
        return len(self._values)

    def copydata(self, var: Variable) -> None:
        """Copy the values of `var` into this Variable's array, across devices if need be."""
        if var.requires_grad and (var._stands_for_array or (var.creator_node and in_transform())):
            raise LostDerivative("copydata would drop a derivative. Give it `Variable(x.array)`.")
        if var._array is None and self._array is None:
            return
        if self._array is None:
            self._allocate_like(var)
        elif var._array is None:
            var._allocate_like(self)
        if var.shape != self.shape:
            raise InvalidType(f"copydata: cannot copy shape {var.shape} into {self.shape}.")
        if self.dtype.kind in "iu" and var.dtype.kind in "iu" and self.dtype != var.dtype:
            values = to_host(var._read("`copydata` between integer dtypes"))
            for extreme in (values.min(initial=0), values.max(initial=0)):
                check_can_hold(self.dtype, int(extreme))
        if self._can_be_frozen:
            _about_to_change(self)
        if active_tracers and not active_tracer().is_captured(self):
            numpy_calls.write(self.array, copyto, (self.array, var.array), {})
        else:
            copy_values(self.array, var.array)

    def _allocate_like(self, other: Variable) -> None:
        self.array = basic.send(basic.copy(other.array), self.device)

    # The device

    @property
    def device(self) -> Device:
        if self._array is None:
            return self._device_while_empty
        return CPU if type(self._array) is ndarray else get_device_from_array(self._array)

    @property
    def xp(self) -> ArrayModule:
        """The array's module: numpy or cupy."""
        return self.device.xp

    def to_device(self, device: DeviceSpec) -> None:
        """Move the array and the gradient, in place. The move is not part of the graph."""
        target = get_device(device)
        if active_tracers and is_tracing():
            if as_array(self) is not None and target == self.device:
                return
            active_tracer().concretize(self, "`to_device`")
        if self._array is None:
            self._device_while_empty = target
        self.array = target.send(self._array)
        if isinstance(self._grad, Variable):
            self._grad.to_device(target)
        elif not isinstance(self._grad, UnsetGradient):
            self._grad = target.send(densified(self._grad))

    def to_cpu(self) -> None:
        """Move the array and the gradient to the host, in place."""
        self.to_device(CPU)

    def to_gpu(self, device: DeviceSpec = None) -> None:
        """Move the array and the gradient to a GPU, by default the current one, in place."""
        self.to_device(gpu_or_current(device))

    # The gradient

    @property
    def grad(self) -> Array | None:
        """The gradient as an array, or None if it is cleared."""
        return active_tracer().expose(self._read_grad()) if active_tracers else self._read_grad()

    @grad.setter
    def grad(self, array: Array | np.generic | None) -> None:
        self._write_grad(_array_or_none(array))

    @effect(kind="reads_grad", is_idempotent=True)
    def _read_grad(self) -> Array | None:
        gradient = self._grad = densified(self._grad)
        if isinstance(gradient, UnsetGradient):
            return gradient.read(self._array)
        return gradient._array if isinstance(gradient, Variable) else gradient

    @effect(kind="writes_grad")
    def _write_grad(self, array: Array | None) -> None:
        self._check_gradient(array)
        self._grad = array

    @property
    def grad_var(self) -> Variable | None:
        """The gradient as a Variable. After double backprop it has a graph of its own."""
        if active_tracers and active_tracer().is_captured(self):
            active_tracer().graph_break(
                "takes `grad_var`, not `grad`, of a Variable from outside the call"
            )
        if isinstance(self._grad, Variable):
            return self._grad
        if self.grad is None:
            return None
        variable = Variable(self.grad)
        if not isinstance(self._grad, UnsetGradient):
            self._grad = variable
        return variable

    @grad_var.setter
    @effect
    def grad_var(self, variable: Variable | None) -> None:
        if not isinstance(variable, Variable | None):
            raise TypeError("grad_var takes a Variable. Assign an array to `grad` instead.")
        self._check_gradient(as_array(variable))
        self._grad = variable

    def _check_gradient(self, gradient: Array | None) -> None:
        if gradient is not None and self._array is not None:
            problem = gradient_mismatch(gradient, self.shape, self.dtype, self.device)
            if problem:
                raise InvalidType(f"The gradient given for {self.summary()} {problem}.")

    def _current_grad(self) -> Gradient:
        """The gradient as it is stored, or None if it counts as cleared."""
        gradient = self._grad
        return gradient.written() if type(gradient) is UnsetGradient else gradient

    @effect(kind="writes_grad", is_idempotent=True, only_drops=True)
    def cleargrad(self) -> None:
        """Forget the gradient. Backprop adds to a gradient that is not cleared."""
        self._grad = self._loss_scale = None

    @effect(kind="writes_grad", is_idempotent=True)
    def zerograd(self) -> None:
        """Make the gradient zero. `cleargrad` has the same effect on backprop, and costs less.

        The gradient of a frozen Parameter stays None.
        """
        self._loss_scale = None
        if self._can_be_frozen and not self._node.requires_grad:
            self._grad = None
        elif self._array is None:
            self._grad = UnsetGradient(0.0)
        else:
            self._grad = basic.full(self.shape, 0, self.dtype, self.device)

    # The graph

    @property
    def node(self) -> VariableNode:
        return self._node

    @property
    def name(self) -> str | None:
        return self._node.name

    @name.setter
    @effect
    def name(self, name: str | None) -> None:
        self._node.name = name

    @property
    def label(self) -> str:
        return self._node.label

    @property
    def rank(self) -> int:
        """The length of the longest path from a leaf to this Variable."""
        return self._node.rank

    @property
    def requires_grad(self) -> bool:
        """Whether `backward` computes a gradient for this Variable.

        Setting it to False freezes a leaf: its gradient is dropped, and optimizers pass it over.
        """
        return self._node.requires_grad

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        if bool(requires_grad) != self.requires_grad:
            if self.creator_node is not None:
                raise RuntimeError(
                    "Only a leaf's requires_grad can be changed, and this Variable is the result "
                    f"of {self.creator_node.label}. To stop its gradient, use its `.array`."
                )
            if self._can_be_frozen:
                active_tracer().graph_break("freezes or thaws a parameter")
            for mode in () if requires_grad else current_settings()._transforms:
                mode.check_may_be_unchained(self._node)
        self._store_requires_grad(bool(requires_grad))

    @effect
    def _store_requires_grad(self, requires_grad: bool) -> None:
        self._node._requires_grad = requires_grad
        if not requires_grad:
            self.cleargrad()

    @property
    def creator(self) -> FunctionNode | Function | None:
        """The FunctionNode or Function that made this Variable, or None for a leaf."""
        return self._node.creator

    @creator.setter
    def creator(self, function: FunctionNode | Function | None) -> None:
        self._node.creator = function

    @property
    def creator_node(self) -> FunctionNode | None:
        """The FunctionNode that made this Variable, or None for a leaf."""
        return self._node._creator

    @creator_node.setter
    def creator_node(self, function: FunctionNode | None) -> None:
        self._node.creator_node = function

    def set_creator(self, gen_func: FunctionNode | Function | None) -> None:
        self.creator = gen_func

    def set_creator_node(self, fnode: FunctionNode | None) -> None:
        self.creator_node = fnode

    def retain_data(self) -> None:
        """Let the graph keep the array after this Variable is gone."""
        self._node.retain_data()

    __hash__ = object.__hash__  # `==` compares the elements

    # Printing and copying

    def summary(self) -> str:
        """Name this Variable, for messages."""
        return f"<variable {self.name or f'at {id(self):#x}'}>"

    def debug_print(self) -> str:
        """Describe the array and the gradient, with their statistics."""
        active_tracer().concretize(self, "`debug_print`")
        return printing.describe(self)

    def _printed(self) -> Array | None:
        return None if self._array is None else self._read("printing it")

    def __repr__(self) -> str:
        if type(self._array) is Batched:
            return f"batched variable(shape={self.shape}, dtype={self.dtype})"
        return printing.format_values(self.name, self._printed(), separator=", ")

    def __str__(self) -> str:
        if type(self._array) is Batched:
            return repr(self)
        return printing.format_values(self.name, self._printed(), separator=" ")

    def __format__(self, spec: str) -> str:
        return format(to_host(self._read("`format`")), spec) if spec else str(self)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        is_differentiated = in_transform() and self.requires_grad and type(self) is Variable
        if is_differentiated or type(self._array) is Batched:
            return (lambda: self.copy()), ()  # a copy keeps its derivative, and pickle fails
        return super().__reduce_ex__(protocol)

    def __getstate__(self) -> dict[str, Any]:
        """Everything but the graph, so that copies and pickles are leaves."""
        unset = isinstance(self._grad, UnsetGradient) and self._current_grad() is None
        arrays = [self._array, self._grad.emptied() if unset else self.grad]
        if active_tracers and active_tracer().is_captured(self):
            active_tracer().graph_break("copies a Variable from outside the call")
        elif active_tracers:  # so that a deep copy is recorded, and a pickle reported
            arrays = [
                active_tracer().proxy(without_proxies(x)) if is_array(x) else x for x in arrays
            ]
        return {
            "array": arrays[0],
            "grad": arrays[1],
            "name": self.name,
            "requires_grad": self.requires_grad,
            "attributes": vars(self),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        Variable.__init__(
            self, state["array"], name=state["name"], requires_grad=state["requires_grad"]
        )
        self._grad = without_proxies(state["grad"])
        vars(self).update(state["attributes"])


Operand: TypeAlias = Variable | Array  # what a function takes as an input
OperandOrNumber: TypeAlias = Operand | complex | np.generic  # what arithmetic takes


@effect
def _about_to_change(param: Variable) -> None:
    history.before_overwriting((param,))


_allocate = object.__new__


def new_variable(
    array: Contents, requires_grad: bool, creator: FunctionNode | None = None, rank: int = 0
) -> Variable:
    """Make a Variable from a trusted array. Every op does, so this skips the constructors."""
    variable = _allocate(Variable)
    variable._array = array
    variable._grad = None
    variable._node = node = _allocate(VariableNode)
    node._variable = ref(variable)
    node._creator = creator
    node._data = node.name = None
    node.rank = rank
    node.requires_grad = requires_grad
    if array is None:
        node._describe(None)
    else:
        node.shape = array.shape
        node.dtype = array.dtype
    return variable


def variable_of(node: VariableNode) -> Variable:
    """The node's Variable or, if that is gone, a new one with the retained array."""
    variable = node._variable()
    if variable is None:
        variable = _allocate(Variable)
        variable._array, variable._grad, variable._node = node._data, None, node
    return variable


def _array_or_none(value: object) -> Contents:
    if value is None or (type(value) is ndarray and value.dtype.isnative):
        return value
    if type(value) is ArrayProxy:
        return basic.copy(value._array) if value._is_scalar else value._array
    if is_array(value):
        return as_plain(value)
    if isinstance(value, np.generic):
        return np.asarray(value)
    if isinstance(value, Variable) and value._stands_for_array:
        return _contents_of_traced(value, is_for_leaf=False)
    hint = "Use its `.array`" if isinstance(value, Variable) else "Convert it with numpy.asarray"
    raise TypeError(f"Expected a NumPy or CuPy array, not a {type(value).__name__}. {hint}.")


def _contents_of_traced(x: Variable, is_for_leaf: bool) -> Contents:
    """The array in a TracedArray, to go where no derivative can follow."""
    if type(x._array) is Batched and not is_for_leaf:
        raise BatchedValueError("a parameter, a gradient or `.array`")
    if x._node.requires_grad:
        raise LostDerivative(
            "Expected a NumPy or CuPy array, not a Variable that has a derivative. To keep that, "
            "use the value as it is, or `as_variable` of it. To drop it, use its `.array`."
        )
    return x._array if type(x._array) is Batched else basic.copy(x._array)


def gradient_mismatch(gradient: Array, shape: Shape, dtype: DType, device: Device | None) -> str:
    """Say how a gradient fails to fit what it is the gradient of. Empty if it fits."""
    if gradient.shape != shape:
        return f"has shape {gradient.shape}, but should have shape {shape}"
    if gradient.dtype != dtype:
        return f"is {gradient.dtype}, but should be {dtype}"
    if device is not None and not device.is_array_supported(underlying_array(gradient)):
        return f"is on {get_device_from_array(gradient)}, but should be on {device}"
    return ""


@reads_no_numbers
def as_variable(obj: Operand | np.generic | None) -> Variable:
    """Return a Variable as it is, and wrap an array in one that needs no gradient."""
    if type(obj) is not ndarray or not obj.dtype.isnative:
        if isinstance(obj, Variable):
            return obj._as_variable() if obj._stands_for_array else obj
        obj = _array_or_none(obj)
    if current_settings()._transform_constants is not None:
        obj = as_it_is_now(obj)
    return new_variable(obj, False)


@overload
def as_array(obj: Operand) -> Array: ...
@overload
def as_array(obj: Operand | None) -> Array | None: ...
@overload
def as_array(obj: object) -> Any: ...
@reads_no_numbers
def as_array(obj: object) -> Any:
    """Return a Variable's array, and anything else as it is."""
    if not isinstance(obj, Variable):
        return obj
    if type(obj._array) is Batched:
        raise BatchedValueError("`as_array`")
    return active_tracer().expose(obj._array, obj) if active_tracers else obj._array


VariableNode._variable_of = staticmethod(variable_of)
