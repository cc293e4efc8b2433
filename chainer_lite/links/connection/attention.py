"""Attention with several heads (Vaswani et al. 2017)."""

from __future__ import annotations

from typing import Any

from chainer_lite.autograd.checks import as_integers, float_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.ops.shaping import reshape, transpose
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.configuration import config
from chainer_lite.functions.array.joining import concat
from chainer_lite.functions.attention.dot_product import scaled_dot_product_attention
from chainer_lite.functions.attention.rotary import rotary_embedding
from chainer_lite.functions.operands import as_drop_ratio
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

    Each head takes `size // n_heads` adjacent features. `memory_size` is the size of the sequences
    attended to, if not `size`. With `rotary_base`, queries and keys go through
    `functions.rotary_embedding`. `dropout_ratio` is that of the attention weights.
    """

    def __init__(
        self,
        size: int,
        n_heads: int,
        *,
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
        if rotary_base is not None and size // n_heads % 2:
            raise InvalidType(f"{_OP}: rotary heads need an even size, not {size // n_heads}.")
        self.size = size
        self.n_heads = n_heads
        self.memory_size = size if memory_size is None else memory_size
        self.dropout_ratio = as_drop_ratio(_OP, "dropout_ratio", dropout_ratio, is_training=True)
        self.rotary_base = rotary_base
        with self.init_scope():
            self.query = Linear(size, size, nobias, initialW, initial_bias)
            self.key = Linear(self.memory_size, size, nobias, initialW, initial_bias)
            self.value = Linear(self.memory_size, size, nobias, initialW, initial_bias)
            self.output = Linear(size, size, nobias, initialW, initial_bias)

    def forward(
        self,
        x: Operand,
        memory: Operand | None = None,
        *,
        mask: Operand | None = None,
        is_causal: bool = False,
        cache: dict[str, Any] | None = None,
    ) -> Variable:
        """Let x, (batch, length, size), attend to `memory`, or to itself. The result is like x.

        `mask` and `is_causal` are those of `functions.scaled_dot_product_attention`.

        To generate, give each layer an empty dict as its `cache`, and pass only the new positions
        in each call. Their keys and values are appended to the entries 'keys' and 'values', which
        are (batch, heads, length so far, head size), and a mask covers that whole length. With a
        `memory`, the cache instead spares projecting it again, as long as it is the same object.
        """
        x = _sequences("x", x, self.size)
        if not isinstance(cache, dict | None):
            raise InvalidType(f"{_OP}: cache must be a dict, but is a {type(cache).__name__}.")
        if cache and ("memory" in cache) != (memory is not None):
            raise InvalidType(f"{_OP}: calls with and without a memory need separate caches.")
        if getattr(mask, "ndim", 0) == 3:
            raise InvalidType(
                f"{_OP}: a mask with 3 axes is ambiguous. Give mask[:, None] for one of each "
                "example, or mask[None] for one of each head."
            )
        past = cache or {}
        q = self._heads(self.query, x)
        if memory is None:
            q, entries = self._from_self(q, x, past)
        else:
            is_current = past.get("memory") is memory and past["maker"] == self._maker()
            entries = past if is_current else self._from_memory(memory)
        mixed = scaled_dot_product_attention(
            q,
            entries["keys"],
            entries["values"],
            mask,
            is_causal=is_causal,
            dropout_ratio=self.dropout_ratio,
        )
        y: Variable = self.output(reshape(transpose(mixed, _SWAP_HEADS_AND_LENGTH), x.shape), 2)
        if cache is not None:  # last, so that a call that fails leaves it as it was
            cache.update(entries)
        return y

    def _maker(self) -> tuple[Chain, bool]:
        """Another link's projections, or ones made with no graph, must not be reused."""
        return self, config.enable_backprop

    def _heads(self, projection: Linear, x: Variable) -> Variable:
        shape = (*x.shape[:2], self.n_heads, self.size // self.n_heads)
        return transpose(reshape(projection(x, 2), shape), _SWAP_HEADS_AND_LENGTH)

    def _from_self(
        self, q: Variable, x: Variable, past: dict[str, Any]
    ) -> tuple[Variable, dict[str, Any]]:
        """The queries at their positions, and the keys and values of all positions so far."""
        if self.memory_size != self.size:
            raise InvalidType(f"{_OP}: it needs a memory, of size {self.memory_size}.")
        k, v = self._heads(self.key, x), self._heads(self.value, x)
        *outer, offset, head_size = past["keys"].shape if past else (*k.shape[:2], 0, k.shape[3])
        if (*outer, k.shape[2], head_size) != k.shape:
            raise InvalidType(
                f"{_OP}: the cache holds keys of shape {past['keys'].shape}, which new ones of "
                f"shape {k.shape} cannot follow. Start new sequences with an empty dict."
            )
        if self.rotary_base is not None:
            q, k = (rotary_embedding(h, offset=offset, base=self.rotary_base) for h in (q, k))
        if past:
            k, v = concat((past["keys"], k), 2), concat((past["values"], v), 2)
        return q, {"keys": k, "values": v}

    def _from_memory(self, memory: Operand) -> dict[str, Any]:
        if self.rotary_base is not None:
            raise InvalidType(f"{_OP}: with rotary_base, x can attend only to itself.")
        source = _sequences("memory", memory, self.memory_size)
        keys, values = self._heads(self.key, source), self._heads(self.value, source)
        return {"memory": memory, "maker": self._maker(), "keys": keys, "values": values}
