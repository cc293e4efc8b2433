"""The derivatives of a callback f(z, x) at one point, along any number of directions."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from chainer_lite.autograd.batching.mode import Batching
from chainer_lite.autograd.engine import pull_back
from chainer_lite.autograd.forward_pass import push_forward
from chainer_lite.autograd.running import run_traced
from chainer_lite.autograd.variable import Variable, new_variable
from chainer_lite.configuration import no_backprop_mode
from chainer_lite.scipy._callbacks.vectors import Numbers

VectorFunction = Callable[[Variable, Variable], Variable]

_CHUNK_SIZE = 1 << 18  # how many elements of a Jacobian are computed at once


class Jet:
    """f and its mixed derivatives along k directions of x, while z moves with x.

    `blocks` has 2**k rows. Row i is the derivative of z along the directions whose bits are set
    in i, so row 0 is z itself. `values` has the same for f.
    """

    def __init__(
        self, f: VectorFunction, blocks: Numbers, x: Numbers, directions: Sequence[Numbers] = ()
    ) -> None:
        self._inputs = [new_variable(z, True) for z in (x, *np.array(blocks))]
        nodes = [z._node for z in self._inputs]
        self._outputs: list[Variable | None] = [
            run_traced(f, (self._inputs[1], self._inputs[0]), nodes)
        ]
        for v in directions:
            count = len(self._outputs)
            tangents = [new_variable(v, False), *self._inputs[1 + count : 1 + 2 * count]]
            self._outputs += push_forward(nodes[: 1 + count], tangents, self._outputs)

    @property
    def values(self) -> Numbers:
        return _stacked(self._outputs, self._outputs[0])

    def pulled(self, weights: Numbers) -> tuple[Numbers, Numbers]:
        """The gradients of `sum(weights * values)`, by the blocks and by x."""
        cotangents = [new_variable(row, False) for row in weights]
        with no_backprop_mode():
            gx, *gzs = pull_back(self._outputs, cotangents, [z._node for z in self._inputs])
        return _stacked(gzs, self._inputs[1]), _stacked([gx], self._inputs[0])[0]

    def jacobian_rows(self, by_x: bool = False) -> Iterator[Numbers]:
        """The derivative of all the values by the blocks, and then by x, some rows at a time."""
        inputs = [*self._inputs[1:], *self._inputs[:by_x]]
        size, width = self.values.shape[1], sum(z.size for z in inputs)
        step = max(_CHUNK_SIZE // (size + width + self._inputs[0].size), 1)
        for y, start in itertools.product(self._outputs, range(0, size, step)):
            units = np.eye(min(step, size - start), size, start)
            level = Batching(len(units))
            with no_backprop_mode():
                with level.active():
                    gy = level.batched(new_variable(units, False))
                    gradients = pull_back([y], [gy], [z._node for z in inputs])
                columns = [
                    np.zeros((len(units), z.size)) if g is None else level.stacked(g)._array
                    for g, z in zip(gradients, inputs, strict=True)
                ]
            yield np.hstack(columns)


def _stacked(values: Sequence[Variable | None], model: Variable | None) -> Numbers:
    assert model is not None
    return np.array([np.zeros(model.shape) if y is None else y._array for y in values])
