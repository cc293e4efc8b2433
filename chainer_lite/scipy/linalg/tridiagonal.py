"""Symmetric tridiagonal eigenproblems. The derivative of each pair costs O(n)."""

from __future__ import annotations

from typing import Any

import scipy.linalg

from chainer_lite.autograd.numpy_dispatch import implements
from chainer_lite.autograd.op import Gradients, Wanted, exempt
from chainer_lite.autograd.ops.arithmetic import sum_of
from chainer_lite.autograd.ops.joining import zeros
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import is_complex
from chainer_lite.functions.array.joining import concat, stack
from chainer_lite.functions.linalg.matrices import MatrixOp
from chainer_lite.kernels.linalg import drivers as kernels
from chainer_lite.scipy.linalg.banded import solve_bands
from chainer_lite.scipy.linalg.operands import constants, operands


class EighTridiagonal(MatrixOp):
    options: tuple[Any, ...]
    _retained_inputs = _retained_outputs = (0, 1)
    _needs_cotangents = True
    jvp = exempt("whether a derivative exists depends on the gradients of the outputs")

    def compute(self, d: Array, e: Array) -> tuple[Array, Array]:
        return kernels.eigh_tridiagonal(d, e, self.options)

    def vjp(
        self, wanted: Wanted, gw: Variable | None, gv: Variable | None, *retained: Variable
    ) -> Gradients:
        d, e, w, v = retained
        if not w.size:
            return zeros(d.shape, d), zeros(e.shape, e)
        v, gw, gv = v.mT, None if gw is None else gw[..., None], None if gv is None else gv.mT
        given = [g for g in (gw, gv) if g is not None]
        (free,) = constants(kernels.free_elements, d, e, w, v, *given)
        pull = sum_of(
            None if gw is None else gw * v,
            None if gv is None else -_by_reduced_resolvent(d, e, w, v, free, gv),
        )
        assert pull is not None
        ge = pull[..., 1:] * v[..., :-1] + pull[..., :-1] * v[..., 1:]
        return (pull * v).sum(-2), ge.sum(-2)


def _by_reduced_resolvent(
    d: Variable, e: Variable, w: Variable, v: Variable, free: Variable, g: Variable
) -> Variable:
    """`pinv(t - w) @ g` for each row of v and g, by the method of Nelson 1976.

    The singular system becomes regular once an element that is not 0 in v is held at 0.
    """

    def across(x: Variable) -> Variable:
        return x - v * (v * x).sum(-1, keepdims=True)

    main = (d[..., None, :] - w[..., None]) * free + (1 - free)
    beside = e[..., None, :] * free[..., 1:] * free[..., :-1]
    corner = zeros((*w.shape, 1), w)
    bands = stack((concat((corner, beside), -1), main, concat((beside, corner), -1)), -2)
    # A value that repeats has no free element. Its g is kept, so a second derivative is refused.
    kept = free + (1 - free.max(-1, keepdims=True))
    return across(solve_bands(1, 1, bands, (across(g) * kept)[..., None])[..., 0])


@implements(scipy.linalg.eigh_tridiagonal)
def _eigh_tridiagonal(
    d: Any,
    e: Any,
    eigvals_only: bool = False,
    select: Any = "a",
    select_range: Any = None,
    check_finite: bool = True,
    tol: float = 0.0,
    lapack_driver: str = "auto",
) -> Any:
    op = "eigh_tridiagonal"
    d, e = operands(op, check_finite, d, e)
    if is_complex(d.dtype):
        raise TypeError(f"{op}: d and e must be real, but one is complex.")
    if d.ndim != 1 or e.shape != (d.size - 1,):
        raise ValueError(f"{op}: d must be (n,) and e (n - 1,) (d: {d.shape}, e: {e.shape}).")
    span = None if select_range is None else tuple(select_range)
    if any(isinstance(bound, Variable) for bound in span or ()):
        raise TypeError(f"{op}: `select_range` must hold plain numbers.")
    if lapack_driver == "sterf" and eigvals_only:  # it gives no vectors, which derivatives need
        lapack_driver = "stev"
    w, v = EighTridiagonal((select, span, False, tol, lapack_driver)).apply((d, e))
    return w if eigvals_only else (w, v)


@implements(scipy.linalg.eigvalsh_tridiagonal)
def _eigvalsh_tridiagonal(
    d: Any,
    e: Any,
    select: Any = "a",
    select_range: Any = None,
    check_finite: bool = True,
    tol: float = 0.0,
    lapack_driver: str = "auto",
) -> Any:
    return _eigh_tridiagonal(d, e, True, select, select_range, check_finite, tol, lapack_driver)
