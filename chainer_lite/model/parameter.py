"""A Variable that an optimizer updates."""

from __future__ import annotations

import contextlib
import functools
import math
import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, Self, SupportsIndex

import numpy as np

from chainer_lite.autograd.gradient_forms import UnsetGradient
from chainer_lite.autograd.variable import Variable, _array_or_none
from chainer_lite.autograd.variable_node import Contents
from chainer_lite.backends.arrays import Array, Shape, ShapeLike, is_array
from chainer_lite.backends.devices import Device, DeviceSpec, get_device
from chainer_lite.backends.dtypes import DType
from chainer_lite.backends.tracers import effect, is_tracing, paused
from chainer_lite.configuration import get_dtype
from chainer_lite.initializers.base import Initializer, InitializerLike, generate_array
from chainer_lite.initializers.deferring import for_later
from chainer_lite.initializers.fixed import NaN, as_initializer
from chainer_lite.support.call_sites import is_searching

__capture__ = "trusted"


class Parameter(Variable):
    """A Variable with an initializer and an update rule.

    `initializer` is an `Initializer` or other callable that fills an array, a number, or an array.
    Without `shape`, an array becomes the parameter's own, and anything else waits for
    `initialize`. The gradient starts out cleared, though after `initialize` it reads as NaN.

    ```python
    W = Parameter(initializers.Constant(0.5))
    assert W.array is None
    W.initialize((2, 3))
    assert W.array.sum() == 3
    ```
    """

    update_rule: Any = None
    _can_be_frozen = True
    _rule_book: object = None  # of the optimizer that `update_rule` belongs to
    _allows_updates = True  # what `disable_update` sets, for the rules of all optimizers

    def __init__(
        self,
        initializer: InitializerLike | None = None,
        shape: ShapeLike | None = None,
        name: str | None = None,
    ) -> None:
        as_initializer(initializer, NaN())  # refuses a bad one now, not at the first forward pass
        own_array: Contents = initializer if shape is None and is_array(initializer) else None
        super().__init__(own_array, name=name)
        self.initializer: Any = initializer
        self._grad = UnsetGradient() if own_array is None else None
        if shape is not None:
            self.initialize(shape)

    @property
    def is_initialized(self) -> bool:
        """Whether the parameter has an array, or will draw one when that is read."""
        return self._array is not None

    def initialize(self, shape: ShapeLike) -> None:
        """Give the parameter a new array of this shape, filled by its initializer."""
        lengths = (shape,) if isinstance(shape, int | np.integer) else tuple(shape)
        dtype = self.dtype if self.is_initialized else None
        initializer = as_initializer(self.initializer, NaN())
        if type(self) in (Parameter, DeferredParameter) and (later := for_later(initializer)):
            own_dtype = initializer.dtype
            self._defer(_Draw(later, lengths, get_dtype(dtype if own_dtype is None else own_dtype)))
        else:
            self.array = generate_array(initializer, lengths, self.xp, dtype, self.device)
        if self._current_grad() is not None:
            self._grad = UnsetGradient()

    def _defer(self, draw: _Draw) -> None:
        """Drop any array, and become a `DeferredParameter`."""
        like = np.broadcast_to(np.empty((), draw.dtype), draw.shape)  # this refuses a bad shape
        self._device_while_empty = self.device
        self.array = None
        self._node._describe(like)
        vars(self)["_draw"] = draw
        self.__class__ = DeferredParameter

    def _way_back(self) -> Callable[[], None]:
        """A function that gives the parameter its present array again, or its lack of one."""
        return functools.partial(setattr, self, "array", self._array)

    def __eq__(self, other: object) -> Any:
        """`==` compares values. `in`, `remove`, `index` and `count` look for the same parameter."""
        if isinstance(other, Parameter) and is_searching(sys._getframe().f_back):
            return self is other
        return super().__eq__(other)

    __hash__ = Variable.__hash__

    def _allocate_like(self, other: Variable) -> None:
        self.initialize(other.shape)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__setstate__(self.__getstate__())
        twin._rule_book = None  # an optimizer that meets it must give it a rule of its own
        return twin

    def _enable_update(self, enabled: bool) -> None:
        self._allows_updates = enabled
        if self.update_rule is not None:
            self.update_rule.enabled = enabled

    @effect
    def update(self) -> None:
        """Take one step of the update rule, if there is one."""
        if self.update_rule is not None:
            self.update_rule.update(self)


class _Draw(NamedTuple):
    initializer: Initializer
    shape: Shape
    dtype: DType


_drawing = threading.RLock()


class DeferredParameter(Parameter):
    """What a Parameter is from `initializers.deferred` until it gets an array.

    All code reads values through `_array`. Here that draws them, and turns the object back into a
    plain Parameter. So no code can miss the draw, and other parameters pay nothing for it.
    """

    _is_deferred = True
    _draw: _Draw

    @property
    def _array(self) -> Array:
        # No replay may draw again, so a tracer is not told.
        with _drawing, paused() if is_tracing() else contextlib.nullcontext():
            if self._is_deferred:  # another thread may have been quicker
                initializer, shape, dtype = self._draw
                self._array = generate_array(initializer, shape, self.xp, dtype, self.device)
        return self._array

    @_array.setter
    def _array(self, array: Contents) -> None:
        vars(Variable)["_array"].__set__(self, array)
        self.__class__ = Parameter  # type: ignore[assignment]
        del self._draw

    def _replace_undrawn(self, array: Array | np.generic | None) -> None:
        _array_or_none(array)  # this refuses a bad one while nothing has changed
        self._array = None
        self._node._describe(None)
        self.array = array

    array = data = property(vars(Variable)["array"].fget, _replace_undrawn)

    @property
    def is_initialized(self) -> bool:
        return True

    @property
    def shape(self) -> Shape:
        return self._node.shape

    @property
    def dtype(self) -> DType:
        return self._node.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def device(self) -> Device:
        return self._device_while_empty

    def to_device(self, device: DeviceSpec) -> None:
        self._device_while_empty = get_device(device)

    def _way_back(self) -> Callable[[], None]:
        return functools.partial(self._defer, self._draw)

    def __copy__(self) -> Self:
        _ = self._array
        return self.__copy__()

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        _ = self._array  # a copy or a pickle is of a plain Parameter
        return self.__reduce_ex__(protocol)
