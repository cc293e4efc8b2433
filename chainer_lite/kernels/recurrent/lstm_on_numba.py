"""The planners of an LSTM step."""

from __future__ import annotations

from chainer_lite.kernels.arrays import basic_on_numba as arrays
from chainer_lite.kernels.cpu.memrefs import MemRef
from chainer_lite.kernels.cpu.plans import Plan
from chainer_lite.kernels.elementwise import formula_on_numba as formulas
from chainer_lite.kernels.recurrent import gates

Arrays = tuple[MemRef, ...]


def _gates(x: MemRef) -> list[MemRef]:
    return [x[:, gate::4] for gate in range(4)]


def step(plan: Plan, c_prev: MemRef, x: MemRef) -> Arrays:
    return formulas.evaluate(plan, gates.lstm_step, (c_prev, *_gates(x)))


def step_back(
    plan: Plan, gc: MemRef | None, gh: MemRef | None, c_prev: MemRef, saved: Arrays
) -> Arrays:
    shape, dtype = c_prev.shape, c_prev.dtype
    given = [gradient or arrays.full(plan, shape, 0, dtype) for gradient in (gh, gc)]
    gc_prev, gx = plan.empty(shape, dtype), plan.empty((shape[0], 4 * shape[1], *shape[2:]), dtype)
    formulas.update(plan, gates.lstm_gradient, (gc_prev, *_gates(gx), *given, c_prev, *saved))
    return gc_prev, gx
