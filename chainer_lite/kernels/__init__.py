"""Kernels: functions from arrays to arrays, which do all of the package's built-in array work.

`registry` has the `@kernel` decorator, in which each declares its effects and back ends. `cpu/` and
`cuda/` are the runtimes, `common/` is what several families share, and each other folder is a
family. All of it is internal, but for the few names that `utils` re-exports.

In a family, `<topic>.py` declares the kernels and chooses the back end. Code that is written for
`array_module(x)` serves NumPy and CuPy alike, and a `Formula` chooses for itself. Any other kernel
tries the back ends in this order:

    if not isinstance(x, np.ndarray):
        return <topic>_on_cupy.name(x)
    if jit.is_worthwhile(x.size, x.dtype) and (y := _numba().name.run((x,))) is not None:
        return y
    return <topic>_on_numpy.name(x)

A back end that is big enough has the file `<topic>_on_numpy.py`, `<topic>_on_numba.py` or
`<topic>_on_cupy.py`, with `<topic>.cu` beside the last. A small one is inline, or a function whose
name ends that way. Numba's holds planners (see `cpu/plans.py`). Importing it loads Numba, so the
topic reaches it through `_numba = jit.back_end(...)`, and names it in `@kernel(..., plan=...)`.
"""

__capture__ = "trusted"
