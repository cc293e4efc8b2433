"""What the links that normalize across a batch share."""

from __future__ import annotations

from typing import Any, cast

from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, is_array, is_gpu_array
from chainer_lite.backends.devices import device_guard
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.configuration import config
from chainer_lite.functions.normalization.running_averages import Decay, EqualWeights
from chainer_lite.kernels.arrays import basic
from chainer_lite.model.link import Link


class RunningAverages(Link):
    """Uses a batch's statistics in training, and their averages otherwise.

    The averages have at least 32 bits, since 16 would round small changes away. A batch whose
    statistics are not all finite, as after an overflow, changes none of them.
    """

    _average_names: tuple[str, ...] = ()

    def __init__(self, decay: float, eps: float) -> None:
        super().__init__()
        self.decay = decay
        self.eps = eps
        self.add_persistent("N", 0)

    @property
    def N(self) -> int:
        """How many batches have counted since fine-tuning started. Reading it waits for a GPU."""
        if is_gpu_array(count := vars(self)["N"]):
            vars(self)["N"] = int(count)
        return cast(int, vars(self)["N"])

    @N.setter
    def N(self, count: int | Array) -> None:
        vars(self)["N"] = count

    def __setattr__(self, name: str, value: Any) -> None:
        """A file or another link may bring 16-bit averages."""
        if name in self._average_names and is_array(value) and value.dtype.itemsize == 2:
            value = basic.cast(value, working_dtype(value.dtype))
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for name in self._average_names:
            setattr(self, name, getattr(self, name))

    def _by_batch(self, x: Operand, decay: Decay) -> Variable:
        raise NotImplementedError

    def _by_averages(self, x: Operand) -> Variable:
        raise NotImplementedError

    def _for_graph(self, mean: Array, spread: Array) -> tuple[Array, Array]:
        """The averages, safe from a training call that comes before the backward pass."""
        if not config.enable_backprop:
            return mean, spread
        with device_guard(mean):
            return basic.copy(mean), basic.copy(spread)

    def forward(self, x: Operand, *, finetune: bool = False) -> Variable:
        """With `finetune`, the averages become the plain mean of the batches since its start."""
        if not config.train:
            return self._by_averages(x)
        if not finetune:
            return self._by_batch(x, self.decay)
        weights = EqualWeights(vars(self)["N"])
        y = self._by_batch(x, weights)
        self.N = weights.count
        return y

    def start_finetuning(self) -> None:
        """Make the next call with `finetune=True` start the averages afresh."""
        self.N = 0
