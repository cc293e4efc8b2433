"""A linear layer with a low-rank term, which is what an adapted `Linear` link becomes."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any, NoReturn

from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.dtypes import upcast, working_dtype
from chainer_lite.functions.connection.linear import linear
from chainer_lite.functions.noise.dropout import dropout
from chainer_lite.initializers import Uniform, Zero
from chainer_lite.links.connection.linear import Linear
from chainer_lite.model.parameter import Parameter


class LowRankLinear(Linear):
    """`x @ base_W.T + b + alpha / rank * dropout(x) @ lora_A.T @ lora_B.T`.

    A link takes this class in place, so that all who hold the link see the adapter. Its weight
    keeps the path 'W', but not that attribute: code that read it would skip the adapter.
    """

    lora_A: Parameter  # (rank, in_size)
    lora_B: Parameter  # (out_size, rank)
    lora_alpha: float  # persistent, so that a file brings the scale that it was trained with
    lora_dropout_ratio: float
    _plain_class: type[Linear] = Linear

    @property
    def base_W(self) -> Parameter:
        """The frozen weight, without the low-rank term."""
        weight: Parameter = vars(self)["W"]
        return weight

    @property
    def W(self) -> NoReturn:  # type: ignore[override]
        raise RuntimeError(
            f"The link {self.name!r} has a low-rank adapter, which code that uses its `W` would "
            "skip. Call the link, or leave it out of `targets`. Its frozen weight is `base_W`."
        )

    @property
    def _scale(self) -> float:
        return self.lora_alpha / len(self.lora_A)

    @property
    def printable_specs(self) -> Iterator[tuple[str, Any]]:
        yield from super().printable_specs
        yield "rank", len(self.lora_A)
        yield "alpha", self.lora_alpha

    def forward(self, x: Operand, n_batch_axes: int = 1) -> Variable:
        """The first `n_batch_axes` axes of x are kept, and the others are its features."""
        y = linear(x, self.base_W, self.b, n_batch_axes)
        kept = dropout(x, self.lora_dropout_ratio) if self.lora_dropout_ratio else x
        low = linear(kept, self.lora_A, None, n_batch_axes) * self._scale
        return y + linear(low, self.lora_B, None, n_batch_axes)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """Pickle cannot find a class that was made for a subclass of Linear by its name."""
        return _new_adapted, (self._plain_class,), self.__getstate__()


_classes: dict[type[Linear], type[LowRankLinear]] = {Linear: LowRankLinear}


def _adapted_class(plain: type[Linear]) -> type[LowRankLinear]:
    """A subclass's own methods come first, and its `super().forward` has the low-rank term."""
    if plain not in _classes:
        name = f"LowRank{plain.__name__}"
        _classes[plain] = type(name, (plain, LowRankLinear), {"_plain_class": plain})
    return _classes[plain]


def _new_adapted(plain: type[Linear]) -> LowRankLinear:
    return object.__new__(_adapted_class(plain))


def adapt(link: Any, rank: int, alpha: float, dropout_ratio: float) -> None:
    """Give an initialized Linear a low-rank term. It starts at zero, and has at least 32 bits."""
    W = link.W
    (out_size, in_size), dtype = W.shape, working_dtype(W.dtype)
    with link.init_scope():
        link.lora_A = Parameter(Uniform(max(in_size, 1) ** -0.5, dtype), (rank, in_size))
        link.lora_B = Parameter(Zero(dtype), (out_size, rank))
    link.lora_A.to_device(W.device)
    link.lora_B.to_device(W.device)
    link.add_persistent("lora_alpha", alpha)
    link.lora_dropout_ratio = dropout_ratio
    link.__class__ = _adapted_class(type(link))


def merge(link: Any) -> None:
    """Make the link plain again. Its W is a new Parameter, since others may share the old one."""
    W = copy.copy(link.base_W)
    with W.device.create_context():
        term = (link.lora_B.array * link._scale) @ link.lora_A.array
        W.array = (upcast(W.array) + term).astype(W.dtype, copy=False)
    link.__class__ = link._plain_class
    link.W = W
    del link.lora_A, link.lora_B, link.lora_alpha, link.lora_dropout_ratio
