"""Plain stochastic gradient descent."""

from __future__ import annotations

from chainer_lite.backends.arrays import Array
from chainer_lite.core.variable import Variable
from chainer_lite.kernels.formulas import Term, formula
from chainer_lite.kernels.loops import stretches
from chainer_lite.kernels.recording import kernel
from chainer_lite.kernels.rows import RowSparse
from chainer_lite.optimizers.formula_method import FormulaMethod
from chainer_lite.optimizers.formula_rule import FormulaRule, current_scalars
from chainer_lite.optimizers.hyperparameter import Hyperparameter

_BLOCK_BYTES = 1 << 19  # rows that are still in the cache when they are written back


@formula
def _sgd(param: Term, grad: Term, *, lr: Term) -> Term:
    return param - lr * grad


@kernel
def _sgd_on_rows(param: Array, ids: Array, rows: Array, scalars: list[float]) -> None:
    for some in stretches(len(ids), max(_BLOCK_BYTES // max(param[:1].nbytes, 1), 1)):
        block = param.take(ids[some], axis=0)
        _sgd.update((block, rows[some]), scalars)
        param[ids[some]] = block


class SGDRule(FormulaRule):
    """The update rule of `SGD`."""

    _formula = _sgd

    def __init__(
        self, parent_hyperparam: Hyperparameter | None = None, lr: float | None = None
    ) -> None:
        super().__init__(parent_hyperparam, lr=lr)

    def update_core_cpu(self, param: Variable) -> None:
        if isinstance(param._grad, RowSparse):
            _sgd_on_rows(param.array, *param._grad.merged(), current_scalars(self))
        else:
            super().update_core_cpu(param)


class SGD(FormulaMethod, rule=SGDRule):
    """`param -= lr * grad`. Of an embedding table on the CPU, it touches only the rows used."""

    def __init__(self, lr: float = 0.01) -> None:
        super().__init__()
        self.lr = lr
