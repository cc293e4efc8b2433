"""NumPy stand-ins for the parts of cuBLAS, cuSOLVER, cuRAND and Thrust that CuPy calls."""

import functools
import math
import sys
import types

import numpy as np

from tests.hostgpu import solvers
from tests.hostgpu.capsules import do_nothing, new_handle
from tests.hostgpu.machine import NotEmulated, machine
from tests.hostgpu.pointers import COMPLEX64, COMPLEX128, DTYPES, FLOAT32, FLOAT64, matrix, memory


def _check(shape, a, b, c):
    """The rules of cuBLAS's manual for `cublasGemmEx`."""
    transpose_a, transpose_b, m, n, k = shape
    heights = (k if transpose_a else m, n if transpose_b else k, m)
    if any(one[2] < max(height, 1) for one, height in zip((a, b, c), heights, strict=True)):
        raise ValueError("cuBLAS: a leading dimension is too small.")
    if a[1] != b[1] or c[1] not in (a[1], FLOAT64 if a[1] == FLOAT64 else FLOAT32):
        raise ValueError("cuBLAS: these types are not supported.")
    if max(m, n, k, a[2], b[2], c[2]) >= 2**31:
        raise OverflowError("cuBLAS takes sizes as int.")


def _multiply(shape, alpha, beta, operands, compute_type=None):
    """Set C to alpha A B + beta C for each (A, B, C). A matrix is (pointer, type, leading)."""
    transpose_a, transpose_b, m, n, k = shape
    machine.note("gemm", sys.modules["cupy"].cuda.get_current_stream().ptr)
    for a, b, c in operands:
        _check(shape, a, b, c)
        machine.products.append((DTYPES[a[1]].__name__, DTYPES[c[1]].__name__, compute_type))
        wide = DTYPES[c[1]] if c[1] in (FLOAT64, COMPLEX64, COMPLEX128) else np.float32
        scale, kept = memory(alpha, wide, 1)[0], memory(beta, wide, 1)[0]
        left, right = matrix(*a, m, k, transpose_a), matrix(*b, k, n, transpose_b)
        result = matrix(*c, m, n)
        with np.errstate(all="ignore"):
            product = scale * (left.astype(wide) @ right.astype(wide))
            result[...] = product + kept * result if kept else product


def _gemm(handle, *arguments):
    shape, alpha, beta = arguments[:5], arguments[5], arguments[12]
    _multiply(
        shape, alpha, beta, [(arguments[6:9], arguments[9:12], arguments[13:16])], arguments[16]
    )


def _gemm_strided(handle, *arguments):
    shape, alpha, beta, count = arguments[:5], arguments[5], arguments[14], arguments[19]

    def series(pointer, data_type, leading, stride):
        step = stride * np.dtype(DTYPES[data_type]).itemsize
        return [(pointer + i * step, data_type, leading) for i in range(count)]

    stacks = [series(*arguments[start : start + 4]) for start in (6, 10, 15)]
    _multiply(shape, alpha, beta, zip(*stacks, strict=True), arguments[20])


def _gemm_batched(data_type, handle, *arguments):
    shape, alpha, beta, count = arguments[:5], arguments[5], arguments[10], arguments[13]

    def series(table, leading):
        pointers = memory(table, np.uint64, count).tolist()
        return [(pointer, data_type, leading) for pointer in pointers]

    stacks = [series(*arguments[start : start + 2]) for start in (6, 8, 11)]
    _multiply(shape, alpha, beta, zip(*stacks, strict=True))


def _seed(generator, seed):
    generator.rng = np.random.default_rng(int(seed))


def _generate(dtype, draw):
    def generate(generator, pointer, count, *parameters):
        memory(pointer, dtype, count)[:] = draw(generator.rng, count, *parameters)

    return generate


def _uniform(rng, count):
    return 1 - rng.random(count)  # cuRAND leaves out 0, not 1


def _normal(rng, count, mean, deviation):
    return rng.normal(mean, deviation, count)


class _Library(types.ModuleType):
    def __getattr__(self, name):
        # A constant only needs to differ from the others. Those of cuBLAS are the real ones, since
        # our own code names them.
        if name.isupper() and not name.startswith("CUBLAS"):
            return vars(self).setdefault(name, 100 + len(vars(self)))
        error = AttributeError if name.startswith("__") else NotEmulated
        raise error(f"The host GPU has no {self.__name__}.{name}.")


def _provide(name, **members):
    from cupy_backends.cuda import libs

    library = sys.modules[f"{libs.__name__}.{name}"] = _Library(name)
    vars(library).update(members)
    setattr(libs, name, library)


def install():
    _provide(
        "cublas",
        create=new_handle,
        destroy=do_nothing,
        setMathMode=do_nothing,
        gemmEx=_gemm,
        gemmStridedBatchedEx=_gemm_strided,
        sgemmBatched=functools.partial(_gemm_batched, FLOAT32),
        dgemmBatched=functools.partial(_gemm_batched, FLOAT64),
        cgemmBatched=functools.partial(_gemm_batched, COMPLEX64),
        zgemmBatched=functools.partial(_gemm_batched, COMPLEX128),
        **solvers.CUBLAS,
    )
    _provide("cusolver", create=new_handle, destroy=do_nothing, **solvers.CUSOLVER)
    _provide(
        "curand",
        createGenerator=lambda method: types.SimpleNamespace(),
        destroyGenerator=do_nothing,
        setGeneratorOffset=do_nothing,
        setPseudoRandomGeneratorSeed=_seed,
        generate=_generate(np.uint32, lambda rng, count: rng.integers(0, 2**32, count)),
        generateUniform=_generate(np.float32, _uniform),
        generateUniformDouble=_generate(np.float64, _uniform),
        generateNormal=_generate(np.float32, _normal),
        generateNormalDouble=_generate(np.float64, _normal),
    )


def _rows(dtype, pointer, shape):
    return memory(pointer, dtype, math.prod(shape)).reshape(shape)


def _sort(dtype, data, keys, shape):
    _rows(dtype, data, shape).sort(kind="stable")


def _argsort(dtype, indices, data, keys, shape):
    _rows(np.int64, indices, shape)[...] = _rows(dtype, data, shape).argsort(kind="stable")


def refuse_precompiled_code():
    """Make the routines raise that would otherwise return garbage, or stand in for them."""
    import cupy
    from cupy.cuda import thrust

    def refuse(name, *arguments, **keywords):
        raise NotEmulated(f"The host GPU cannot run CuPy's precompiled {name}.")

    cupy.random.default_rng = functools.partial(refuse, "random.Generator")
    thrust.sort, thrust.argsort = _sort, _argsort
    thrust.lexsort = functools.partial(refuse, "lexsort")
    solvers.replace_whole_routines(cupy)
