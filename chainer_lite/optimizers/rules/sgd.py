"""Plain stochastic gradient descent."""

from __future__ import annotations

from numpy import ndarray

from chainer_lite.autograd.gradient_forms import RowSparse
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.formulas import Expr
from chainer_lite.kernels.arrays import multi_tensor
from chainer_lite.kernels.common.loops import stretches
from chainer_lite.kernels.elementwise.formula import formula
from chainer_lite.kernels.registry import kernel, writes
from chainer_lite.optimizers.hyperparameter import Hyperparameter
from chainer_lite.optimizers.mixed_precision import has_master, master_of
from chainer_lite.optimizers.rules.formula_method import FormulaMethod
from chainer_lite.optimizers.rules.formula_rule import (
    FormulaRule,
    current_scalars,
    update_methods_of,
)

_BLOCK_BYTES = 1 << 19  # rows that are still in the cache when they are written back


@formula
def _sgd(param: Expr, grad: Expr, *, lr: Expr) -> Expr:
    return param - lr * grad


@kernel(writes(lambda param, master, *_: (param, master)), "numpy numba")
def _sgd_on_rows(
    param: Array, master: Array | None, ids: Array, rows: Array, scalars: list[float]
) -> None:
    for some in stretches(len(ids), max(_BLOCK_BYTES // max(param[:1].nbytes, 1), 1)):
        block = stored = param.take(ids[some], axis=0)
        if master is not None:
            multi_tensor.follow(((block := master.take(ids[some], axis=0), stored),))
        _sgd.update((block, rows[some].astype(block.dtype, copy=False)), scalars)
        param[ids[some]] = block
        if master is not None:
            master[ids[some]] = block


class SGDRule(FormulaRule):
    """The update rule of `SGD`."""

    _formula = _sgd

    def __init__(
        self, parent_hyperparam: Hyperparameter | None = None, lr: float | None = None
    ) -> None:
        super().__init__(parent_hyperparam, lr=lr)

    def _steps_on_rows(self, param: Variable) -> bool:
        is_own_step = (
            self._built_in_methods == update_methods_of(type(self)) and not self._hooks._hooks
        )
        return is_own_step and type(param._grad) is RowSparse and type(param._array) is ndarray

    def update_core_cpu(self, param: Variable) -> None:
        if isinstance(param._grad, RowSparse):
            master = master_of(self, param) if has_master(self, param) else None
            _sgd_on_rows(param.array, master, *param._grad.merged(), current_scalars(self))
        else:
            super().update_core_cpu(param)


class SGD(FormulaMethod, rule=SGDRule):
    """Stochastic gradient descent.

        param -= lr * grad

    Of an embedding table on the CPU, a step touches only the rows that were used.
    """

    def __init__(self, lr: float = 0.01) -> None:
        super().__init__()
        self.lr = lr
