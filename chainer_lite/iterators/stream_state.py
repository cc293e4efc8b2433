"""What a StreamIterator saves of an iterable that it knows nothing about."""

from __future__ import annotations

import copy
import itertools
import math
import random
import sys
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from chainer_lite.dataset.collation import is_tensor
from chainer_lite.dataset.reachable import Reachable
from chainer_lite.serializers.npz import NpzDeserializer, flatten

_SAMPLED_PARTS, _SAMPLED_NUMBERS = 8, 32


def fingerprint(batch: Any, start: int = 0) -> int:
    """A checksum of a sample of the batch, which goes on from `start`."""
    if isinstance(batch, Mapping | list | tuple):
        parts = batch.values() if isinstance(batch, Mapping) else batch
        for part in itertools.islice(parts, _SAMPLED_PARTS):
            start = fingerprint(part, start)
        return start
    if hasattr(batch, "reshape") and hasattr(batch, "tolist"):
        batch = batch.reshape(-1)[:: math.prod(batch.shape) // _SAMPLED_NUMBERS | 1].tolist()
    return zlib.crc32(ascii(batch).encode(), start)


def own_state(source: Any) -> Any:
    """A copy of the iterable's state, or None if it has no way to save and load one."""
    if hasattr(source, "serialize"):
        return copy.deepcopy(flatten(source))
    if hasattr(source, "state_dict") and hasattr(source, "load_state_dict"):
        return copy.deepcopy(source.state_dict())
    return None


def load_own_state(source: Any, state: Any) -> None:
    if hasattr(source, "serialize"):
        NpzDeserializer(state).load(source)
    else:
        source.load_state_dict(copy.deepcopy(state))


class Generators:
    """The random generators that an iterable may draw from: the global ones, and its own."""

    def __init__(self, source: Any) -> None:
        self._all: dict[str, Any] = {"numpy": np.random, "python": random}
        if (torch := sys.modules.get("torch")) is not None:  # a DataLoader shuffles with these
            self._all["torch"] = torch.default_generator
            batches = getattr(source, "batch_sampler", None)
            owners = {"loader": source, "batch_sampler": batches}
            owners |= {f"{name}.sampler": getattr(x, "sampler", None) for name, x in owners.items()}
            for name, owner in owners.items():
                if isinstance(generator := getattr(owner, "generator", None), torch.Generator):
                    self._all[name] = generator
        for generator, (path, *_) in Reachable([("", source)], sweeps=None).generators.items():
            if isinstance(generator, np.random.Generator):
                self._all[path] = generator.bit_generator
            elif isinstance(generator, np.random.RandomState | random.Random):
                self._all[path] = generator

    def states(self) -> dict[str, Any]:
        return {name: _state_of(generator) for name, generator in self._all.items()}

    def restore(self, states: dict[str, Any]) -> None:
        for name in self._all.keys() & states.keys():
            if isinstance(generator := self._all[name], np.random.BitGenerator):
                generator.state = states[name]
            else:
                (getattr(generator, "set_state", None) or generator.setstate)(states[name])


def _state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.BitGenerator):
        return generator.state
    if generator is np.random or isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return (getattr(generator, "get_state", None) or generator.getstate)()


def encoded(value: Any) -> Any:
    """A state as JSON can hold it, with its types. A pickle could run code when it is loaded."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, list):
        return list(map(encoded, value))
    if isinstance(value, tuple):
        return {"tuple": encoded(list(value))}
    if isinstance(value, Mapping):
        return {"dict": [encoded(list(item)) for item in value.items()]}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, np.ndarray):
        return {"array": [encoded(value.ravel().tolist()), value.dtype.str, value.shape]}
    if is_tensor(value):
        return {"tensor": [type(value).__module__.partition(".")[0], encoded(np.asarray(value))]}
    raise TypeError(
        f"The state of the training data holds a {type(value).__name__}, which cannot be saved. "
        "It may hold numbers, text, bytes, arrays and tensors, in lists, tuples and dicts."
    )


def decoded(value: Any) -> Any:
    match value:
        case list():
            return list(map(decoded, value))
        case {"tuple": items}:
            return tuple(decoded(items))
        case {"dict": items}:
            return dict(decoded(items))
        case {"bytes": digits}:
            return bytes.fromhex(digits)
        case {"array": [items, dtype, shape]}:
            return np.array(decoded(items), dtype).reshape(shape)
        case {"tensor": [library, array]}:  # without that library, nothing here needs a tensor
            return sys.modules.get(library, np).from_dlpack(decoded(array))
    return value
