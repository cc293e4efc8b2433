"""Attention with several heads (Vaswani et al. 2017)."""

from __future__ import annotations

from typing import Any

from chainer_lite.autograd.checks import as_integer, as_integers, float_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.ops.shaping import reshape, transpose
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.configuration import config
from chainer_lite.functions.attention.caches import (
    Cache,
    StaticCache,
    check_is_cache,
    claim,
    is_another_layers,
    length_of,
)
from chainer_lite.functions.attention.dot_product import scaled_dot_product_attention
from chainer_lite.functions.attention.rotary import rotary_embedding
from chainer_lite.functions.operands import as_drop_ratio
from chainer_lite.links.connection.layer import group_size
from chainer_lite.links.connection.linear import Linear
from chainer_lite.model.chain import Chain

_OP = "MultiHeadAttention"
_SWAP_HEADS_AND_LENGTH = (0, 2, 1, 3)


def _sequences(name: str, value: Operand, size: int | None) -> Variable:
    x = float_input(_OP, name, value)
    if x.shape[2:] != (size,):
        raise InvalidType(f"{_OP}: {name} must have shape (batch, length, {size}), not {x.shape}.")
    return x


class MultiHeadAttention(Chain):
    """Attention between the Linear links `query`, `key` and `value`, followed by `output`.

    Each head takes `size // n_heads` adjacent features. With `n_kv_heads`, there are only so many
    heads of keys and values, and each serves a group of adjacent heads of queries. `memory_size` is
    the size of the sequences attended to, if not `size`. With `rotary_base`, queries and keys go
    through `functions.rotary_embedding`. `dropout_ratio` is that of the attention weights.
    """

    def __init__(
        self,
        size: int,
        n_heads: int,
        *,
        n_kv_heads: int | None = None,
        memory_size: int | None = None,
        nobias: bool = False,
        dropout_ratio: float = 0.0,
        rotary_base: float | None = None,
        initialW: Any = None,
        initial_bias: Any = None,
    ) -> None:
        super().__init__()
        size, n_heads = as_integers(_OP, "size and n_heads", (size, n_heads))
        if n_heads < 1 or size % n_heads:
            raise InvalidType(f"{_OP}: a size of {size} cannot be divided into {n_heads} heads.")
        groups = n_heads if n_kv_heads is None else as_integer(_OP, "n_kv_heads", n_kv_heads, 1)
        kv_size = size // group_size(_OP, "heads", n_heads, groups)
        if rotary_base is not None and size // n_heads % 2:
            raise InvalidType(f"{_OP}: rotary heads need an even size, not {size // n_heads}.")
        self.size = size
        self.n_heads = n_heads
        self.memory_size = size if memory_size is None else memory_size
        self.dropout_ratio = as_drop_ratio(_OP, "dropout_ratio", dropout_ratio, is_training=True)
        self.rotary_base = rotary_base
        with self.init_scope():
            self.query = Linear(size, size, nobias, initialW, initial_bias)
            self.key = Linear(self.memory_size, kv_size, nobias, initialW, initial_bias)
            self.value = Linear(self.memory_size, kv_size, nobias, initialW, initial_bias)
            self.output = Linear(size, size, nobias, initialW, initial_bias)

    def forward(
        self,
        x: Operand,
        memory: Operand | None = None,
        *,
        mask: Operand | None = None,
        is_causal: bool = False,
        cache: Cache | None = None,
    ) -> Variable:
        """Let x, (batch, length, size), attend to `memory`, or to itself. The result is like x.

        `mask` and `is_causal` are those of `functions.scaled_dot_product_attention`.

        To generate, give each layer an empty dict as its `cache`, and pass only the new positions
        in each call. Their keys and values are appended to the entries 'keys' and 'values', which
        are (batch, heads, length so far, head size), and a mask covers that whole length. Or give
        each a `StaticCache`, which `compile` replays. With a `memory`, a dict instead spares
        projecting it again, as long as it is the same object.
        """
        x = _sequences("x", x, self.size)
        check_is_cache(_OP, cache)
        if isinstance(cache, dict) and cache and ("memory" in cache) != (memory is not None):
            raise InvalidType(f"{_OP}: calls with and without a memory need separate caches.")
        if getattr(mask, "ndim", 0) == 3:
            raise InvalidType(
                f"{_OP}: a mask with 3 axes is ambiguous. Give mask[:, None] for one of each "
                "example, or mask[None] for one of each head."
            )
        q = self._heads(self.query, x)
        if memory is None:
            q, k, v = self._from_self(q, x, cache)
        else:
            k, v = self._from_memory(memory, cache)
        mixed = scaled_dot_product_attention(
            q,
            k,
            v,
            mask,
            is_causal=is_causal,
            dropout_ratio=self.dropout_ratio,
            cache=cache if memory is None else None,
        )
        if cache is not None and memory is None and (W := self._key_weight()) is not None:
            claim(cache, W)
        y: Variable = self.output(reshape(transpose(mixed, _SWAP_HEADS_AND_LENGTH), x.shape), 2)
        return y

    def _key_weight(self) -> Variable | None:
        """`key` may have an adapter, or be a link of the user's."""
        W: Variable | None = vars(self.key).get("W")
        return next(self.key.params(), None) if W is None else W

    def _heads(self, projection: Linear, x: Variable) -> Variable:
        features, head_size = projection(x, 2), self.size // self.n_heads
        shape = (*x.shape[:2], features.shape[2] // max(head_size, 1), head_size)
        return transpose(reshape(features, shape), _SWAP_HEADS_AND_LENGTH)

    def _from_self(self, q: Variable, x: Variable, cache: Cache | None) -> tuple[Variable, ...]:
        """The queries, keys and values of the new positions."""
        if self.memory_size != self.size:
            raise InvalidType(f"{_OP}: it needs a memory, of size {self.memory_size}.")
        if cache and (W := self._key_weight()) is not None and is_another_layers(cache, W):
            raise InvalidType(
                f"{_OP}: the cache holds another layer's keys. Give each layer its own, as in "
                "`[{} for _ in layers]`."
            )
        k, v = self._heads(self.key, x), self._heads(self.value, x)
        if self.rotary_base is not None:
            offset = length_of(cache)
            q, k = (rotary_embedding(h, offset=offset, base=self.rotary_base) for h in (q, k))
        return q, k, v

    def _from_memory(self, memory: Operand, cache: Cache | None) -> tuple[Variable, Variable]:
        if self.rotary_base is not None:
            raise InvalidType(f"{_OP}: with rotary_base, x can attend only to itself.")
        if isinstance(cache, StaticCache):
            raise InvalidType(f"{_OP}: a memory does not grow, so its cache is a dict.")
        # Another link's projections, or ones made with no graph, must not be reused.
        maker = self, config.enable_backprop
        if cache and cache["memory"] is memory and cache["maker"] == maker:
            return cache["keys"], cache["values"]
        source = _sequences("memory", memory, self.memory_size)
        keys, values = self._heads(self.key, source), self._heads(self.value, source)
        if cache is not None:
            cache.update(memory=memory, maker=maker, keys=keys, values=values)
        return keys, values
