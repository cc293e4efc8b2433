"""A Variable that an optimizer updates."""

from __future__ import annotations

import sys
from typing import Any, Self

import numpy as np

from chainer_lite.autograd.gradient_forms import UnsetGradient
from chainer_lite.autograd.variable import Variable
from chainer_lite.autograd.variable_node import Contents
from chainer_lite.backends.arrays import ShapeLike, is_array
from chainer_lite.backends.tracers import effect
from chainer_lite.initializers.base import InitializerLike, generate_array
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
        """Whether the parameter has an array."""
        return self._array is not None

    def initialize(self, shape: ShapeLike) -> None:
        """Give the parameter a new array of this shape, filled by its initializer."""
        lengths = (shape,) if isinstance(shape, int | np.integer) else tuple(shape)
        dtype = None if self._array is None else self.dtype
        initializer = as_initializer(self.initializer, NaN())
        self.array = generate_array(initializer, lengths, self.xp, dtype, self.device)
        if self._current_grad() is not None:
            self._grad = UnsetGradient()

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
