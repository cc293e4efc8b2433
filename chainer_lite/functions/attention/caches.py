"""Key-value caches, which spare a generating model from reading its whole text for each token."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable
from typing import Any, Self, TypeAlias

import numpy as np

from chainer_lite.autograd.checks import as_integer, integer_input, kind_of
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.variable import Operand, Variable, as_variable
from chainer_lite.backends.arrays import Array, to_host
from chainer_lite.functions.attention import cache_ops
from chainer_lite.functions.attention.cache_ops import append, new_buffer, store_and_attend
from chainer_lite.kernels.attention import Settings

__capture__ = "watched"  # a cache is the caller's state


@dataclasses.dataclass(init=False, repr=False)  # so that `compile` lets any other take its place
class StaticCache:
    """The keys and values of one attention layer, in buffers for `capacity` positions.

    No shape changes from token to token, so `compile` replays the steps of generation. A step takes
    time only for the positions in use. A mask covers the whole capacity. There is no derivative.

    ```python
    attention, cache = L.MultiHeadAttention(8, 2), L.StaticCache(16)
    attention(np.ones((1, 3, 8), np.float32), is_causal=True, cache=cache)
    assert cache.length == 3
    ```
    """

    capacity: int
    _length: Variable
    _buffers: tuple[Variable, Variable] | None
    _owner: int  # it is kept here, where a replay's guards see it

    def __init__(self, capacity: int) -> None:
        self.capacity = as_integer("StaticCache", "capacity", capacity, least=1)
        self._length = as_variable(np.array(0))
        self._buffers, self._owner = None, 0

    @property
    def length(self) -> Array:
        """The number of positions in use. It is an array on the host, which a replay can follow."""
        return self._length.array

    def truncate(self, length: int = 0) -> None:
        """Forget all but the first `length` positions. The buffers stay, for the same layer."""
        length = as_integer("truncate", "length", length, least=0)
        if length > self.length:
            raise ValueError(f"truncate: the cache has {self.length} positions, not {length}.")
        self._length = as_variable(np.array(length))

    def reorder(self, examples: Operand) -> None:
        """Keep the examples of the batch that these integers name, as beam search does."""
        chosen = to_host(integer_input("reorder", "examples", examples).array)
        if self._buffers is not None:
            keys, values = self._buffers
            if chosen.ndim != 1 or not ((chosen >= 0) & (chosen < len(keys))).all():
                raise InvalidType(f"reorder: examples must list numbers below {len(keys)}.")
            self._buffers = as_variable(keys[chosen].array), as_variable(values[chosen].array)

    def __copy__(self) -> Self:
        return copy.deepcopy(self)  # two that shared buffers would overwrite each other's keys

    def __repr__(self) -> str:
        return f"<StaticCache with {self.length} of {self.capacity} positions in use>"

    def _attend(self, op: str, settings: Settings, *inputs: Variable) -> Variable:
        k, v = inputs[1:3]
        buffers = self._buffers or (new_buffer(k, self.capacity), new_buffer(v, self.capacity))
        _check_follows(op, buffers, (k, v))
        y, self._length = store_and_attend(buffers, self._length, inputs, settings)
        self._buffers = buffers
        return y


Cache: TypeAlias = "dict[str, Any] | StaticCache"


def check_is_cache(op: str, cache: object) -> None:
    if not isinstance(cache, dict | StaticCache | None):
        raise InvalidType(f"{op}: cache must be a dict or a StaticCache, but is {kind_of(cache)}.")


def length_of(cache: Cache | None) -> int | Array:
    """The number of positions that a cache holds."""
    if isinstance(cache, StaticCache):
        return cache.length
    return cache["keys"].shape[2] if cache else 0


def is_another_layers(cache: Cache | None, W: Variable) -> bool:
    """Tell whether the keys in a cache are known to come from another weight than this."""
    if isinstance(cache, StaticCache):
        return cache_ops.is_another_layer(cache._owner, W)
    return cache_ops.is_another_layer(cache_ops.owner_of(cache["keys"]), W) if cache else False


def claim(cache: Cache, W: Variable) -> None:
    """Note that the keys in a cache come from this weight."""
    if isinstance(cache, StaticCache):
        cache._owner = cache_ops.as_owner(W)
    else:
        cache_ops.note_owner(cache["keys"], cache_ops.as_owner(W))


def _check_follows(op: str, held: tuple[Operand, ...], new: tuple[Variable, ...]) -> None:
    for noun, old, x in zip(("keys", "values"), held, new, strict=True):
        if (old.shape[:2], old.shape[3:], old.dtype) != (x.shape[:2], x.shape[3:], x.dtype):
            raise InvalidType(
                f"{op}: the cache holds {noun} of shape {old.shape} in {old.dtype}, which new ones "
                f"of shape {x.shape} in {x.dtype} cannot follow. Start with a new cache."
            )


def with_growing(
    op: str, cache: dict[str, Any], k: Variable, v: Variable, attend: Callable[..., Variable]
) -> Variable:
    """Return `attend(keys, values)` for all positions so far, and note the new ones."""
    if cache:
        _check_follows(op, (cache["keys"], cache["values"]), (k, v))
    k, v = append(cache.get("keys"), k), append(cache.get("values"), v)
    y = attend(k, v)
    cache.update(keys=k, values=v)  # last, so that a call that fails leaves it as it was
    return y
