"""What decides the order of the examples in each epoch."""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.model.serializer import AbstractSerializer, Deserializer, optional
from chainer_lite.serializers.npz import flatten
from chainer_lite.serializers.states import (
    serialize_generator,
)

Sampler: TypeAlias = Callable[[Array, int], Any]


class OrderSampler:
    """The base class of callables that give an iterator the order of its next epoch.

    The iterator saves and loads the random generators among a sampler's attributes. A sampler
    with other state defines `serialize(serializer)`, which then takes over.
    """

    def __call__(self, current_order: Array, current_position: int) -> Array:
        """Return the indices of the next epoch, as many as `current_order` has."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__.")


class ShuffleOrderSampler(OrderSampler):
    """A random order for each epoch, drawn from `random_state` or else from `numpy.random`."""

    def __init__(self, random_state: Any = None) -> None:
        self._random = random_state

    def __call__(self, current_order: Array, current_position: int) -> Array:
        order: Array = (self._random or np.random).permutation(len(current_order))
        return order


def serialize_sampler(sampler: object, serializer: AbstractSerializer) -> None:
    if hasattr(sampler, "serialize"):
        try:
            sampler.serialize(serializer)
        except KeyError:  # Chainer's files have none of its keys
            if not isinstance(serializer, Deserializer) or any(
                optional(serializer, key, None) is not None for key in flatten(sampler)
            ):
                raise
        return
    owner = getattr(sampler, "__self__", sampler)  # a method's state is its object's
    for name, value in getattr(owner, "__dict__", {}).items():
        if isinstance(value, np.random.RandomState | np.random.Generator | random.Random):
            serialize_generator(serializer, name, value)
