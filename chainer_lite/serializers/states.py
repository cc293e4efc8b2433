"""Saving state that is no array: data as JSON, random generators, and triggers and the like."""

from __future__ import annotations

import json
import random
from typing import Any

import numpy as np

from chainer_lite.model.serializer import AbstractSerializer, optional
from chainer_lite.serializers.entries import reading


def as_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, indent=indent, default=lambda array: array.tolist())


def serialize_json(
    serializer: AbstractSerializer, key: str, value: Any, *, is_required: bool = False
) -> Any:
    """Save or load a value as JSON. The result is `value` itself, unless a load changes it."""
    text = as_json(value)
    stored = serializer(key, text) if is_required else optional(serializer, key, text)
    if stored in (None, text):
        return value
    with reading(f"the JSON of {key!r}"):
        return json.loads(stored)


def serialize_generator(serializer: AbstractSerializer, key: str, generator: Any) -> None:
    """Save or load a NumPy or Python generator, or the module `numpy.random` or `random`."""
    state: Any
    if isinstance(generator, np.random.Generator):
        state = generator.bit_generator.state
        if (loaded := serialize_json(serializer, key, state)) is not state:
            generator.bit_generator.state = loaded
    elif generator is random or isinstance(generator, random.Random):
        state = generator.getstate()
        if (loaded := serialize_json(serializer, key, state)) is not state:
            version, words, next_gauss = loaded
            generator.setstate((version, tuple(words), next_gauss))
    else:
        state = generator.get_state(legacy=False)
        if (loaded := serialize_json(serializer, key, state)) is not state:
            generator.set_state(loaded)


def serialize_if_able(part: Any, serializer: AbstractSerializer) -> None:
    if hasattr(part, "serialize"):
        part.serialize(serializer)
