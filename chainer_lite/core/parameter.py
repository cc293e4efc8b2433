"""A Variable that an optimizer updates."""

from __future__ import annotations

import numbers
from typing import Any

from chainer_lite.backends.arrays import is_array
from chainer_lite.core.gradient_forms import UnsetGradient
from chainer_lite.core.listening import effect
from chainer_lite.core.variable import Variable
from chainer_lite.initializers.base import generate_array
from chainer_lite.initializers.fixed import NaN, as_initializer


class Parameter(Variable):
    """A Variable with an initializer and an update rule.

    `initializer` is an `Initializer` or other callable that fills an array, a number, or an array.
    Without `shape`, an array becomes the parameter's own, and anything else waits for
    `initialize`. The gradient starts out cleared, though after `initialize` it reads as NaN.
    """

    update_rule: Any = None
    _can_be_frozen = True
    _rule_book: object = None  # of the optimizer that `update_rule` belongs to
    _starts_enabled = True  # `enabled` of the first rule that it gets

    def __init__(self, initializer: Any = None, shape: Any = None, name: str | None = None) -> None:
        as_initializer(initializer, NaN())  # refuses a bad one now, not at the first forward pass
        adopts_array = shape is None and is_array(initializer)
        super().__init__(initializer if adopts_array else None, name=name)
        self.initializer = initializer
        self._grad = None if adopts_array else UnsetGradient()
        if shape is not None:
            self.initialize(shape)

    @property
    def is_initialized(self) -> bool:
        return self._array is not None

    def initialize(self, shape: Any) -> None:
        """Give the parameter a new array of this shape, filled by its initializer."""
        shape = (shape,) if isinstance(shape, numbers.Integral) else tuple(shape)
        dtype = None if self._array is None else self.dtype
        initializer = as_initializer(self.initializer, NaN())
        self.array = generate_array(initializer, shape, self.xp, dtype, self.device)
        if self._current_grad() is not None:
            self._grad = UnsetGradient()

    def _allocate_like(self, other: Variable) -> None:
        self.initialize(other.shape)

    @property
    def _is_trained(self) -> bool:
        """Whether a step changes it. Otherwise it is frozen, and hooks leave it out."""
        rule = self.update_rule
        return self._node.requires_grad and rule is not None and bool(rule.enabled)

    def _enable_update(self, enabled: bool) -> None:
        self._starts_enabled = enabled
        if self.update_rule is not None:
            self.update_rule.enabled = enabled

    @effect
    def update(self) -> None:
        """Take one step of the update rule, if there is one."""
        if self.update_rule is not None:
            self.update_rule.update(self)
