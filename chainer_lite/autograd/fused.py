"""Heavy ops, which have kernels of their own for the first derivative."""

from __future__ import annotations

from typing import Any

from chainer_lite.autograd.batched import is_batched
from chainer_lite.autograd.engine import pull_back
from chainer_lite.autograd.forward_pass import push_forward
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.gradient_forms import densified
from chainer_lite.autograd.modes import keeping_graph
from chainer_lite.autograd.op import Gradients, Op, Tangents, Wanted, as_outputs
from chainer_lite.autograd.variable import Variable, as_array, as_variable
from chainer_lite.configuration import current_settings


class FusedOp(Op):
    """An op whose `vjp` calls kernels directly, and so takes only arrays. It retains all inputs.

    `decomposition` is the same function made of simpler ops. It gives the higher derivatives and
    `jvp`. Under `vmap` it runs in place of the op, unless that has a `batch` rule. Either way
    `compute` has then left no residuals on this instance.
    """

    makes_new_gradients = True
    _has_decomposition = True

    def decomposition(self, *inputs: Any, **_: Any) -> Any:
        """Return the output Variable, or a tuple of them."""
        raise NotImplementedError

    def vjp_on_variables(self, wanted: Wanted, *gys: Variable | None) -> Gradients:
        if current_settings().enable_backprop or self._level or any(map(is_batched, gys)):
            return pull_back(self._decomposed(), gys, self.inputs, wanted)
        gxs = self.vjp_on_arrays(wanted, *map(as_array, gys))
        return [None if gx is None else as_variable(densified(gx)) for gx in gxs]

    def jvp(self, tangents: Tangents, *retained: Variable) -> RuleResult:
        return push_forward(self.inputs, tangents, self._decomposed())

    def scratch_size(self) -> int:
        return 4 * sum([x._data.size for x in self.inputs])

    def _decomposed(self) -> tuple[Variable, ...]:
        with keeping_graph():
            return as_outputs(self.decomposition(*self.get_retained_inputs()))
