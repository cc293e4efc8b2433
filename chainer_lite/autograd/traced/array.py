"""The state of a traced array. `methods.py` gives it ndarray's behaviour."""

from __future__ import annotations

import math
import sys
from collections.abc import Collection, Container, Iterable, Sized
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard

import numpy as np

from chainer_lite.autograd.batched import Batched
from chainer_lite.autograd.gradient_forms import Gradient
from chainer_lite.autograd.traced.sparse_operands import sparse_operator_of
from chainer_lite.autograd.variable import Variable
from chainer_lite.autograd.variable_node import Contents, VariableNode
from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.devices import Device
from chainer_lite.backends.dtypes import DType
from chainer_lite.support.call_sites import callee_name
from chainer_lite.support.declarations import PACKAGE

if TYPE_CHECKING:
    from chainer_lite.autograd.traced.storage import Storage

__capture__ = "relay"

# The axes from the outermost in memory to the innermost, as NumPy would have laid the array out.
# That decides whether a reshape is a view. () stands for C order, and None for one that is unknown.
Order: TypeAlias = "Shape | None"

# These packages must not take a traced array for an ndarray, or they would ask for its memory.
_NEED_THE_TRUTH = frozenset([PACKAGE, "numpy", "scipy", "cupy", "cupyx"])


def _asks_for_its_caller(frame: FrameType) -> bool:
    """An abstract class's test, or what `compile` calls in place of `isinstance`."""
    return frame.f_globals.get("__name__") == "abc" or frame.f_code.co_name == "_isinstance"


class TracedArray(Variable):
    """Acts as the plain array or NumPy scalar that it stands for, and may have a derivative.

    It is a Variable so that ops take it, and `as_variable` gives the real one that it names now.
    Beside a real Variable it counts as a plain array.
    """

    __slots__ = ("_ghost", "_is_number", "_order", "_storage", "_value", "_version")

    _value: Variable  # with a storage, it is a cache that holds for `_version`
    _storage: Storage | None  # None until it has a view, or a part of it is written
    _ghost: Array  # a view of the storage's ghost, which says where this array lies
    _version: int
    _is_number: bool  # it stands for a NumPy scalar, which is immutable
    _order: Order

    _stands_for_array = True
    _stops_gradient = False  # it is a view that was taken in `no_backprop_mode`

    def _as_variable(self) -> Variable:
        storage = self._storage
        if storage is not None and storage.clock.version != self._version:
            version = storage.clock.version_to_keep()  # first, since another thread may write
            self._value = storage.read(self._ghost, self._stops_gradient)
            self._version = version
        return self._value

    def _is_current(self) -> bool:
        """Tell whether its Variable is at hand. Making one may cost as much as its size."""
        return self._storage is None or self._storage.clock.version == self._version

    @property
    def _node(self) -> VariableNode:  # type: ignore[override]
        return self._as_variable()._node

    @property
    def _array(self) -> Contents:
        return self._as_variable()._array

    @_array.setter
    def _array(self, array: Contents) -> None:
        self._as_variable()._array = array

    @property
    def _grad(self) -> Gradient:
        return self._as_variable()._grad

    @_grad.setter
    def _grad(self, gradient: Gradient) -> None:
        self._as_variable()._grad = gradient

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """To `isinstance` in users' code it is what it stands for, so that branches go alike."""
        asker: Any = sys._getframe(1)
        abstract = asker.f_locals.get("cls") if asker.f_globals.get("__name__") == "abc" else None
        while asker.f_back and _asks_for_its_caller(asker):
            asker = asker.f_back
        package = str(asker.f_globals.get("__name__")).partition(".")[0]
        if package in _NEED_THE_TRUTH and (
            asker.f_code.co_name != "isscalar" or sparse_operator_of(asker)
        ):
            return TracedArray
        if self.xp is not np and "isinstance" not in callee_name(asker) and not self._is_number:
            return TracedArray  # CuPy's compiled operators ask too, and have no frame of their own
        kind: type = self.dtype.type if self._is_number else self.xp.ndarray
        if self._is_number and abstract in (Iterable, Sized, Container, Collection):
            raise TypeError(  # Python would go on to ask the real class, which has those methods
                f"Whether a traced number is {abstract.__name__} cannot be answered as for a plain "
                "one. Test `np.ndim(x) == 0` or `np.isscalar(x)`."
            )
        return kind

    # These need no numbers.

    @property
    def shape(self) -> Shape:
        return self._value._node.shape if self._storage is None else self._ghost.shape

    @shape.setter
    def shape(self, shape: Shape) -> None:
        view: Any = self.reshape(shape)
        if view._storage is None:
            raise AttributeError("This shape would need a copy. Use `reshape`.")
        for name in TracedArray.__slots__:
            setattr(self, name, getattr(view, name))

    @property
    def dtype(self) -> DType:
        return self._value._node.dtype if self._storage is None else self._storage.dtype

    @property
    def device(self) -> Device:
        return self._value.device if self._storage is None else self._storage.device

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        if not (shape := self.shape):
            raise TypeError("len() of unsized object")
        return shape[0]


_allocate = object.__new__


def traced(value: Variable, is_number: bool = False, order: Order = ()) -> TracedArray:
    """A new array that holds this Variable's numbers, and shares its memory with no other."""
    x = _allocate(TracedArray)
    x._value, x._storage, x._is_number, x._order = value, None, is_number, order
    return x


def is_real_variable(value: Any) -> TypeGuard[Variable]:
    """Tell whether this is a Variable, and not one that stands for a plain array."""
    return isinstance(value, Variable) and not value._stands_for_array


def has_derivative(x: Variable) -> bool:
    node = x._node
    return node.requires_grad and node.dtype.kind not in "biu"


def is_followed(x: Variable) -> bool:
    """Tell whether a transform follows this value, so that no plain array could stand for it."""
    return has_derivative(x) or type(x._array) is Batched
