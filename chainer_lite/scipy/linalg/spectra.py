"""Eigenvalues, singular values and norms."""

from __future__ import annotations

from typing import Any

import scipy.linalg

from chainer_lite.autograd.checks import as_integer
from chainer_lite.autograd.numpy_dispatch import implements
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import complex_dtype, epsilon
from chainer_lite.functions.linalg.eigenpairs import eig
from chainer_lite.functions.linalg.eigenvalues import Eigh
from chainer_lite.functions.linalg.linear_algebra import Cholesky, Solve, mirrored
from chainer_lite.functions.linalg.matrices import adjoint, hermitian_part, stack_input
from chainer_lite.functions.linalg.norms import norm
from chainer_lite.functions.linalg.singular_values import Svd, svd
from chainer_lite.kernels.linalg import drivers as kernels
from chainer_lite.scipy.linalg.operands import operands, square

# The driver that each one for a generalized problem calls, once it has made that a standard one.
_STANDARD_DRIVERS = {"gv": "ev", "gvd": "evd", "gvx": "evx"}


class EighByDriver(Eigh):
    driver: str | None
    subset: tuple[int, int] | None

    def compute(self, a: Array) -> tuple[Array, Array]:
        return kernels.eigh(a, self.lower, self.driver, self.subset)


class SvdByDriver(Svd):
    driver: str

    def compute(self, a: Array) -> tuple[Array, Array, Array]:
        return kernels.svd(a, self.full_matrices, self.driver)


def _standard_form(a: Variable, factor: Variable, kind: int) -> Variable:
    """A matrix with the eigenvalues of the problem of a and `b = factor @ adjoint(factor)`."""
    if kind != 1:
        return hermitian_part(adjoint(factor) @ a @ factor)
    halfway = Solve(False, lower=True).of(factor, a)
    return hermitian_part(Solve(False, lower=True).of(factor, adjoint(halfway)))


@implements(scipy.linalg.eigh)
def _eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    driver: str | None = None,
) -> Any:
    given, lower = operands("eigh", check_finite, *([a] if b is None else [a, b])), bool(lower)
    a, *others = [mirrored(square("eigh", x), lower) for x in given]
    subset, factor = None, None
    if subset_by_index is not None:
        first, last = (as_integer("eigh", "subset_by_index", at) for at in subset_by_index)
        if not 0 <= first <= last < a.shape[-1]:
            raise ValueError(f"eigh: subset_by_index is not within 0 to {a.shape[-1] - 1}.")
        subset = first, last
    if others:
        driver = driver or ("gvd" if subset is None else "gvx")
        if others[0].shape[-1] != a.shape[-1]:
            raise ValueError(f"eigh: b has shape {others[0].shape}, but a has shape {a.shape}.")
        if type not in (1, 2, 3) or driver not in _STANDARD_DRIVERS:
            raise ValueError("eigh: with b, type is 1, 2 or 3, and driver 'gv', 'gvd' or 'gvx'.")
        factor, driver = Cholesky().of(others[0]), _STANDARD_DRIVERS[driver]
        a = _standard_form(a, factor, type)
    signed = None if eigvals_only else subset
    w, v = EighByDriver(
        precision=epsilon(a.dtype), lower=lower, driver=driver, subset=signed
    ).apply((a,))
    if subset is not None:
        w, v = (x[..., subset[0] : subset[1] + 1] for x in (w, v))
    if eigvals_only:
        return w
    if factor is not None:
        v = factor @ v if type == 3 else Solve(False, lower=False).of(adjoint(factor), v)
    return w, v


@implements(scipy.linalg.eigvalsh)
def _eigvalsh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    driver: str | None = None,
) -> Any:
    return _eigh(
        a,
        b,
        lower=lower,
        eigvals_only=True,
        type=type,
        check_finite=check_finite,
        subset_by_index=subset_by_index,
        driver=driver,
    )


@implements(scipy.linalg.eig)
def _eig(
    a: Any, *, right: bool = True, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    w, v = eig(square("eig", *operands("eig", check_finite, a)), by_scipy=True)
    w = cast(w, complex_dtype(w.dtype))
    return (w, v) if right else w


@implements(scipy.linalg.eigvals)
def _eigvals(a: Any, *, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return _eig(a, right=False, check_finite=check_finite)


@implements(scipy.linalg.svd)
def _svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    a = stack_input("svd", operands("svd", check_finite, a)[0], square=False)
    if not compute_uv and lapack_driver == "gesdd":
        return svd(a, compute_uv=False)
    node = SvdByDriver(epsilon(a.dtype), bool(full_matrices and compute_uv), lapack_driver)
    results = node.apply((a,))
    return results if compute_uv else results[1]


@implements(scipy.linalg.svdvals)
def _svdvals(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return _svd(a, compute_uv=False, check_finite=check_finite)


@implements(scipy.linalg.norm)
def _norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Variable:
    return norm(operands("norm", check_finite, a)[0], ord, axis, keepdims)
