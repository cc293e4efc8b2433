"""Condensed distance matrices, which list the upper triangle row by row."""

from __future__ import annotations

import math
from typing import Any

from scipy.spatial import distance

from chainer_lite.autograd.batching.constants import stackwise, without_gradient
from chainer_lite.autograd.batching.rules import as_a_stack
from chainer_lite.autograd.checks import check_choice
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.linear import LinearOp
from chainer_lite.autograd.numpy_dispatch import implements
from chainer_lite.autograd.op import Gradients, Wanted
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.functions.numpy_adapters.operands import together
from chainer_lite.kernels.distances import condensed


class UpperTriangle(LinearOp):
    makes_new_gradients = True
    batch = as_a_stack

    def compute(self, matrix: Array) -> Array:
        return condensed.upper_triangle(matrix)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (AsUpperTriangle(self.inputs[0].shape[-1]).of(gy),)


class AsUpperTriangle(LinearOp):
    size: int

    makes_new_gradients = True
    batch = as_a_stack

    def compute(self, values: Array) -> Array:
        return condensed.as_upper_triangle(values, self.size)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (UpperTriangle().of(gy),)


@implements(distance.squareform)
def _squareform(X: Any, force: str = "no", checks: bool = True) -> Variable:
    (x,), force = together(X), force.lower()
    check_choice("squareform", "force", force, "no", "tomatrix", "tovector")
    if x.ndim == 1 and force != "tovector":
        size = (1 + math.isqrt(1 + 8 * len(x))) // 2
        if size * (size - 1) != 2 * len(x):
            raise InvalidType(f"squareform: {len(x)} is not the number of pairs of any points.")
        upper = AsUpperTriangle(size).of(x)
        return upper + upper.T
    if x.ndim != 2 or x.shape[0] != x.shape[1] or force == "tomatrix":
        kinds = {"tomatrix": "a vector", "tovector": "a square matrix"}
        expected = kinds.get(force, " or ".join(kinds.values()))
        raise InvalidType(f"squareform: X must be {expected}, but has shape {x.shape}.")
    if checks:
        without_gradient(condensed.check_distances, x, lift=stackwise)
    return UpperTriangle().of(x)
