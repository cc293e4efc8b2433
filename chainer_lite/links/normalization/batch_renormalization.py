"""The batch renormalization layer."""

from __future__ import annotations

from typing import Any

from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.functions.normalization.batch_renormalization import batch_renormalization
from chainer_lite.functions.normalization.running_averages import Decay
from chainer_lite.links.normalization.batch_normalization import BatchNormalization


class BatchRenormalization(BatchNormalization):
    """`BatchNormalization` that in training corrects its output towards the running averages.

    `rmax` and `dmax` limit the correction, and the defaults allow none: raise them as training goes
    on.
    """

    def __init__(
        self,
        size: Any,
        rmax: float = 1,
        dmax: float = 0,
        decay: float = 0.9,
        eps: float = 2e-5,
        dtype: Any = None,
        use_gamma: bool = True,
        use_beta: bool = True,
        initial_gamma: Any = None,
        initial_beta: Any = None,
        initial_avg_mean: Any = None,
        initial_avg_var: Any = None,
    ) -> None:
        if size is None:
            raise RuntimeError("BatchRenormalization needs a size.")
        super().__init__(
            size,
            decay,
            eps,
            dtype,
            use_gamma,
            use_beta,
            initial_gamma,
            initial_beta,
            initial_avg_mean=initial_avg_mean,
            initial_avg_var=initial_avg_var,
        )
        self.rmax = rmax
        self.dmax = dmax

    def _by_batch(self, x: Operand, decay: Decay) -> Variable:
        mean, var = self.avg_mean, self.avg_var
        gamma, beta = self._scale_and_shift(x)
        return batch_renormalization(
            x, gamma, beta, self.rmax, self.dmax, self.eps, mean, var, decay, update_statistics=True
        )

    def forward(self, x: Operand, finetune: bool = False) -> Variable:
        """As for `BatchNormalization`."""
        return super().forward(x, finetune=finetune)
