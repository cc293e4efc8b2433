"""What the links that normalize across a batch share."""

from __future__ import annotations

from chainer_lite.backends.arrays import Array
from chainer_lite.configuration import config
from chainer_lite.core.link import Link
from chainer_lite.core.variable import Operand, Variable
from chainer_lite.kernels import basic


class RunningAverages(Link):
    """Uses a batch's statistics in training, and their averages otherwise.

    N counts the batches since fine-tuning started.
    """

    N: int

    def __init__(self, decay: float, eps: float) -> None:
        super().__init__()
        self.decay = decay
        self.eps = eps
        self.add_persistent("N", 0)

    def _by_batch(self, x: Operand, decay: float) -> Variable:
        raise NotImplementedError

    def _by_averages(self, x: Operand) -> Variable:
        raise NotImplementedError

    def _for_graph(self, *averages: Array) -> tuple[Array, ...]:
        """The averages, safe from a training call that comes before the backward pass."""
        if not config.enable_backprop:
            return averages
        with self.device.create_context():
            return tuple(map(basic.copy, averages))

    def forward(self, x: Operand, *, finetune: bool = False) -> Variable:
        """With `finetune`, the averages become the plain mean of the batches since its start."""
        if not config.train:
            return self._by_averages(x)
        y = self._by_batch(x, self.N / (self.N + 1) if finetune else self.decay)
        if finetune and y.size and not config.in_recomputing:
            self.N += 1
        return y

    def start_finetuning(self) -> None:
        """Make the next call with `finetune=True` start the averages afresh."""
        self.N = 0
