"""Adding up the gradients that the uses of a 16-bit Variable give it."""

from __future__ import annotations

from chainer_lite.autograd.ops.arithmetic import Add
from chainer_lite.autograd.ops.shaping import Cast
from chainer_lite.autograd.variable import Operand, as_array
from chainer_lite.backends.arrays import is_gpu_array
from chainer_lite.backends.devices import device_guard
from chainer_lite.backends.dtypes import FLOAT32
from chainer_lite.formulas import Expr
from chainer_lite.kernels.elementwise.formula import formula


@formula
def _wide_plus_narrow(wide: Expr, narrow: Expr) -> Expr:
    return wide + narrow


class WideSum:
    """A sum in float32 that is rounded once. The usual two terms need no conversion for that."""

    def __init__(self, first: Operand, second: Operand) -> None:
        self._earlier = first
        self._last = second

    def add(self, term: Operand) -> None:
        self._earlier, self._last = self.wide(), term

    def wide(self) -> Operand:
        """The sum so far, in float32."""
        terms = (self._earlier, self._last)
        if is_gpu_array(self._earlier) and self._earlier.dtype == FLOAT32:
            return _wide_plus_narrow.evaluate(terms)[0]  # one launch in place of two
        return Add().of(*[x if x.dtype == FLOAT32 else Cast(FLOAT32).of(x) for x in terms])

    def dense(self) -> Operand:
        with device_guard(as_array(self._last)):
            if self._earlier.dtype == self._last.dtype:
                return Add().of(self._earlier, self._last)
            return Cast(self._last.dtype).of(self.wide())
