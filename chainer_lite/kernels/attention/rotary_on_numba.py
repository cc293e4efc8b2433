"""The planner of the rotation: one formula, which writes both halves of the result."""

from __future__ import annotations

from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.kernels.attention.rotary import halves, turned
from chainer_lite.kernels.cpu.memrefs import MemRef, Unplannable
from chainer_lite.kernels.cpu.planned import planned
from chainer_lite.kernels.cpu.plans import Plan
from chainer_lite.kernels.elementwise import formula_on_numba as formulas


@planned
def rotate(
    plan: Plan, x: MemRef, cos: MemRef, sin: MemRef, interleaved: bool, backwards: bool
) -> MemRef:
    if {cos.dtype, sin.dtype} != {working_dtype(x.dtype)}:
        raise Unplannable
    a, b = halves(x.shape[-1], interleaved, backwards)
    y, operands = plan.empty(x.shape, x.dtype, x.order), (x[..., a], x[..., b], cos, sin)
    formulas.write(plan, turned.source, cos.dtype, operands, (), (y[..., a], y[..., b]))
    return y
