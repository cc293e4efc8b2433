"""The fully connected layer."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Self

from chainer_lite.autograd.checks import check_ndim, float_input
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.functions.connection.linear import count_features, linear
from chainer_lite.links.connection.layer import Layer


class Linear(Layer):
    """`x @ W.T + b`, with W of shape (out_size, in_size).

    `Linear(out_size)` and `Linear(None, out_size)` take `in_size` from the first input. The
    initial values are initializers, numbers or arrays: by default LeCunNormal, and zero.

    ```python
    layer = L.Linear(5)
    assert layer(np.ones((8, 3), np.float32)).shape == (8, 5) and layer.W.shape == (5, 3)
    ```
    """

    def __init__(
        self,
        in_size: int | None,
        out_size: int | None = None,
        nobias: bool = False,
        initialW: Any = None,
        initial_bias: Any = None,
    ) -> None:
        if out_size is None:
            in_size, out_size = None, in_size
        if out_size is None:
            raise TypeError("Linear needs an out_size.")
        super().__init__(nobias, initialW, initial_bias)
        self.in_size = in_size
        self.out_size = out_size
        if in_size is not None:
            self._initialize_params(in_size)
        self._initialize_bias(out_size)

    @classmethod
    def from_params(cls, W: Operand, b: Operand | None = None, nobias: bool = False) -> Self:
        """Make the link from copies of these arrays. Without `b` the bias is zero."""
        check_ndim("Linear.from_params", "W", float_input("Linear", "W", W), 2, "(out, in)")
        link = cls(None, W.shape[0], nobias)
        link.in_size = W.shape[1]
        link._adopt(W, b)
        return link

    def _initialize_params(self, in_size: int) -> None:
        self.W.initialize((self.out_size, in_size))

    @property
    def printable_specs(self) -> Iterator[tuple[str, Any]]:
        yield "in_size", self.in_size
        yield "out_size", self.out_size
        yield "nobias", self.b is None

    def forward(self, x: Operand, n_batch_axes: int = 1) -> Variable:
        """The first `n_batch_axes` axes of x are kept, and the others are its features."""
        if self.W._array is None:
            self._initialize_params(count_features(float_input("linear", "x", x), n_batch_axes))
        return linear(x, self.W, self.b, n_batch_axes)
