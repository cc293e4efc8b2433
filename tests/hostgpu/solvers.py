"""LAPACK stand-ins for the factorizations and solvers of cuBLAS and cuSOLVER, and for cuFFT."""

import functools
import importlib
import sys
import types

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs

from tests.hostgpu.pointers import COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, matrices, matrix, memory

_CONSTANTS = {
    "CUBLAS_COMPUTE_32F": 68,
    "CUBLAS_COMPUTE_32F_PEDANTIC": 69,
    "CUBLAS_COMPUTE_64F": 70,
    "CUBLAS_COMPUTE_64F_PEDANTIC": 71,
    "CUBLAS_COMPUTE_32F_FAST_TF32": 77,
    "CUBLAS_GEMM_DEFAULT": -1,
    "CUBLAS_GEMM_DEFAULT_TENSOR_OP": 99,
    "CUBLAS_OP_N": 0,
    "CUBLAS_OP_T": 1,
    "CUBLAS_OP_C": 2,
    "CUBLAS_FILL_MODE_LOWER": 0,
    "CUBLAS_FILL_MODE_UPPER": 1,
    "CUBLAS_SIDE_LEFT": 0,
    "CUBLAS_DIAG_NON_UNIT": 0,
    "CUBLAS_DIAG_UNIT": 1,
}


def _lapack(name, a, *arguments, **options):
    return get_lapack_funcs(name, (a,))(a, *arguments, **options)


def _factor(a, pivots):
    """Overwrite `a` with its LU factors, and return the status. CUDA counts pivots from 1."""
    a[...], from_zero, status = _lapack("getrf", a)
    pivots[:] = from_zero + 1
    return status


def _getrf(kind, handle, m, n, a, lda, workspace, pivots, status):
    pivots = memory(pivots, np.int32, min(m, n))
    memory(status, np.int32, 1)[0] = _factor(matrix(a, kind, lda, m, n), pivots)


def _getrf_batched(kind, handle, n, a, lda, pivots, statuses, count):
    pivots = memory(pivots, np.int32, count * n).reshape(count, n)
    stack = matrices(a, kind, lda, n, n, count)
    memory(statuses, np.int32, count)[:] = list(map(_factor, stack, pivots))


def _getrs(kind, handle, trans, n, columns, a, lda, pivots, b, ldb, status):
    a, b = matrix(a, kind, lda, n, n), matrix(b, kind, ldb, n, columns)
    pivots = memory(pivots, np.int32, n) - 1
    b[...], memory(status, np.int32, 1)[0] = _lapack("getrs", a, pivots, b, trans=trans)


def _getrs_batched(kind, handle, trans, n, columns, a, lda, pivots, b, ldb, status, count):
    pivots = memory(pivots, np.int32, count * n).reshape(count, n) - 1
    factors, sides = matrices(a, kind, lda, n, n, count), matrices(b, kind, ldb, n, columns, count)
    for i in range(count):
        sides[i][...], _ = _lapack("getrs", factors[i], pivots[i], sides[i], trans=trans)
    memory(status, np.int32, 1)[0] = 0


def _getri_batched(kind, handle, n, a, lda, pivots, c, ldc, statuses, count):
    pivots = memory(pivots, np.int32, count * n).reshape(count, n) - 1
    factors, inverses = matrices(a, kind, lda, n, n, count), matrices(c, kind, ldc, n, n, count)
    statuses = memory(statuses, np.int32, count)
    for i in range(count):
        inverses[i][...], statuses[i] = _lapack("getri", factors[i], pivots[i])


def _potrf(kind, handle, upper, n, a, lda, workspace, size, status):
    a = matrix(a, kind, lda, n, n)
    a[...], memory(status, np.int32, 1)[0] = _lapack("potrf", a, lower=not upper, clean=False)


def _potrf_batched(kind, handle, upper, n, a, lda, statuses, count):
    statuses = memory(statuses, np.int32, count)
    for i, one in enumerate(matrices(a, kind, lda, n, n, count)):
        one[...], statuses[i] = _lapack("potrf", one, lower=not upper, clean=False)


def _substitute(side, upper, trans, unit, alpha, a, b):
    options = {"side": side, "lower": not upper, "trans_a": trans, "diag": unit}
    b[...] = get_blas_funcs("trsm", (a,))(memory(alpha, a.dtype, 1)[0], a, b, **options)


def _trsm(kind, handle, *arguments):
    *mode, m, n, alpha, a, lda, b, ldb = arguments
    _substitute(*mode, alpha, matrix(a, kind, lda, m, m), matrix(b, kind, ldb, m, n))


def _trsm_batched(kind, handle, *arguments):
    *mode, m, n, alpha, a, lda, b, ldb, count = arguments
    stacks = matrices(a, kind, lda, m, m, count), matrices(b, kind, ldb, m, n, count)
    for system in zip(*stacks, strict=True):
        _substitute(*mode, alpha, *system)


def _workspace_size(*_):
    return 1


def _in_each_dtype(**routines):
    return {
        prefix + name: functools.update_wrapper(functools.partial(routine, kind), routine)
        for name, routine in routines.items()
        for prefix, kind in (
            ("s", FLOAT32),
            ("d", FLOAT64),
            ("c", COMPLEX64),
            ("z", COMPLEX128),
        )
    }


CUBLAS = _CONSTANTS | _in_each_dtype(
    getrfBatched=_getrf_batched,
    getrsBatched=_getrs_batched,
    getriBatched=_getri_batched,
    trsm=_trsm,
    trsmBatched=_trsm_batched,
)
CUSOLVER = _in_each_dtype(
    getrf=_getrf,
    getrs=_getrs,
    potrf=_potrf,
    potrfBatched=_potrf_batched,
    getrf_bufferSize=_workspace_size,
    potrf_bufferSize=_workspace_size,
)


def replace_whole_routines(cupy):
    """CuPy reaches these through compiled modules that cannot load, so NumPy does all of each."""

    def by_numpy(routine, a, *more, **options):
        a = cupy.ascontiguousarray(a)
        results = routine(memory(a.data.ptr, a.dtype, a.size).reshape(a.shape), *more, **options)
        is_tuple = isinstance(results, tuple)
        return tuple(map(cupy.asarray, results)) if is_tuple else cupy.asarray(results)

    # The Cholesky factors of a stack need only this from it.
    cusolver = sys.modules["cupyx.cusolver"] = types.ModuleType("cupyx.cusolver")
    cusolver.check_availability = lambda name: "s" + name in CUSOLVER

    def by_scipy(name, a, b, *options):
        routine = getattr(importlib.import_module("scipy.signal"), name)
        return cupy.asarray(routine(a.get(), b.get(), *options))

    signal = sys.modules["cupyx.scipy.signal"] = types.ModuleType("cupyx.scipy.signal")
    for name in ("convolve", "convolve2d", "fftconvolve", "oaconvolve"):
        setattr(signal, name, functools.partial(by_scipy, name))

    transforms = ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
    for module, names in {"linalg": ("eigh", "qr", "svd"), "fft": transforms}.items():
        for name in names:
            routine = getattr(getattr(np, module), name)
            setattr(getattr(cupy, module), name, functools.partial(by_numpy, routine))
