"""Collectives that gradients flow back through.

Each rank must run the backward pass of each, so its loss must depend on one of the results. An
input gets the gradient of the sum of all ranks' losses. Inside `vmap` and `jvp` they raise.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.function_node import FunctionNode
from chainer_lite.autograd.variable import Operand, Variable, as_variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.devices import get_device_from_array
from chainer_lite.backends.dtypes import is_float
from chainer_lite.backends.tracers import active_tracer
from chainer_lite.configuration import current_settings
from chainer_lite.distributed.communicators import CommunicatorBase, checked
from chainer_lite.kernels.arrays import basic

__all__ = ["allgather", "alltoall", "bcast", "gather", "scatter"]


def check_not_transformed(name: str) -> None:
    """Raise inside `vmap` and `jvp`, where ranks could disagree on what else there is to send."""
    if current_settings()._transforms:
        raise RuntimeError(
            f"{name} communicates with other ranks, so it cannot run inside vmap or jvp. Call it "
            "outside, or differentiate with `backward` or `grad`."
        )


class Exchange(FunctionNode):
    """Sends an input to each target, and has an output from each source. Its adjoint swaps them.

    Its first input and output are an anchor, a zero that needs a gradient. That keeps the node in
    the graph of a rank that only sends or only receives, on whose backward pass the others wait.
    """

    _needs_cotangents = True  # only the ranks' losses define its derivative, so no forward mode

    def __init__(
        self, comm: CommunicatorBase, name: str, targets: Iterable[int], sources: Iterable[int]
    ) -> None:
        check_not_transformed(name)
        self.comm, self.name = comm, name
        self.targets, self.sources = list(targets), list(sources)

    def __call__(self, *xs: Operand) -> tuple[Variable, ...]:
        active_tracer().graph_break("exchanges arrays with other ranks")
        inputs = list(map(as_variable, xs))
        dtype = inputs[0].dtype if inputs and is_float(inputs[0].dtype) else np.dtype(np.float32)
        anchor = Variable(basic.full((), 0, dtype, get_device_from_array(*inputs)))
        return self.apply((anchor, *inputs))

    def forward(self, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        arrived = self.comm._exchange(self.name, dict(zip(self.targets, inputs[1:], strict=True)))
        ys = [arrived[source] for source in self.sources]
        self.layouts = [(y.shape, y.dtype, get_device_from_array(y)) for y in ys]
        return inputs[0], *ys

    def backward(self, _: tuple[int, ...], grad_outputs: tuple[Any, ...]) -> list[Variable | None]:
        gys = [
            basic.full(shape, 0, dtype, device) if gy is None else gy
            for gy, (shape, dtype, device) in zip(grad_outputs[1:], self.layouts, strict=True)
        ]
        adjoint = Exchange(self.comm, f"the gradient of {self.name}", self.sources, self.targets)
        return [None, *adjoint(*gys)[1:]]


def allgather(comm: CommunicatorBase, x: Operand) -> tuple[Variable, ...]:
    """Return the x of each rank."""
    ranks = range(checked("allgather", comm).size)
    return Exchange(comm, "F.allgather", ranks, ranks)(*[as_variable(x)] * comm.size)[1:]


def alltoall(comm: CommunicatorBase, xs: Sequence[Operand]) -> tuple[Variable, ...]:
    """Return `xs[rank]` of each rank."""
    ranks = range(checked("alltoall", comm).size)
    return Exchange(comm, "F.alltoall", ranks, ranks)(*comm._one_for_each_rank("alltoall", xs))[1:]


def _from_root(name: str, comm: CommunicatorBase, xs: Any, root: int) -> Variable:
    comm._check_rank(f"{name}: root", root)
    xs = comm._one_for_each_rank(name, xs) if comm.rank == root else ()
    return Exchange(comm, f"F.{name} with root {root}", range(len(xs)), [root])(*xs)[1]


def bcast(comm: CommunicatorBase, x: Operand | None, root: int = 0) -> Variable:
    """Return the x of `root`. The other ranks may pass None."""
    return _from_root("bcast", comm, [x] * checked("bcast", comm).size, root)


def scatter(comm: CommunicatorBase, xs: Sequence[Operand] | None, root: int = 0) -> Variable:
    """Return `xs[rank]` of `root`. The other ranks may pass None."""
    return _from_root("scatter", checked("scatter", comm), xs, root)


def gather(comm: CommunicatorBase, x: Operand, root: int = 0) -> Any:
    """Return the x of each rank on `root`.

    Elsewhere return a zero. Add it to the loss or call its `backward`, to get x's gradient.
    """
    checked("gather", comm)._check_rank("gather: root", root)
    sources = range(comm.size if comm.rank == root else 0)
    anchor, *ys = Exchange(comm, f"F.gather with root {root}", [root], sources)(x)
    return tuple(ys) if ys else anchor
