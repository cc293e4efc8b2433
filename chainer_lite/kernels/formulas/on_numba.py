"""A formula as one threaded Numba loop.

The loop walks flat memory in rows. An operand is either full, with the same layout as the result,
or periodic: it varies only along the innermost axes, as a bias does. Periodic operands are tiled
to the width of a row, so the inner loop is long enough to vectorize whatever the period is.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.dtypes import FLOAT32, FLOAT64
from chainer_lite.kernels import jit
from chainer_lite.kernels.formulas.source import Source
from chainer_lite.kernels.formulas.terms import Term, primitives_in, spell
from chainer_lite.kernels.threads import run_in_parallel

_MIN_WIDTH = 512
_ELEMENTS_PER_TASK = 1 << 16
_MAX_TASKS = 64

_LOOP = """\
import numpy as np
from numpy import inf, nan

W = np.{dtype}

def loop(first_task, last_task, tasks, size, width, {parameters}):
    rows = (size + width - 1) // width
    for task in range(first_task, last_task):
        for row in range(rows * task // tasks, rows * (task + 1) // tasks):
            # Unsigned indexes need no test for being negative.
            start = np.uint64(row * width)
            for j in range(np.uint64(min(width, size - row * width))):
                i = start + j
                {body}
"""


class Layout(NamedTuple):
    """How arrays of certain shapes and strides are seen as flat memory."""

    shape: Shape  # of the result
    order: Shape  # its axes, from outermost to innermost
    period: Shape  # the innermost extents, over which the periodic operands vary
    is_periodic: tuple[bool, ...]
    width: int
    tasks: int  # depends on the size alone, so sums do not depend on the number of threads


def supports(source: Source) -> bool:
    return all(primitive.numba for primitive in primitives_in(source.results))


def find_layout(arrays: Sequence[Array], summed: Shape | None = None) -> Layout | None:
    """Return None if the loop cannot take these arrays, or cannot sum over these axes."""
    dtype = arrays[0].dtype
    if dtype not in (FLOAT32, FLOAT64) or any(array.dtype != dtype for array in arrays):
        return None
    return _layout(tuple((a.shape, a.strides) for a in arrays), dtype.itemsize, summed)


@functools.lru_cache(maxsize=1024)
def _layout(
    operands: tuple[tuple[Shape, Shape], ...], itemsize: int, summed: Shape | None
) -> Layout | None:
    shape, strides = operands[0]
    if np.broadcast_shapes(*(own_shape for own_shape, _ in operands)) != shape:
        return None
    order = tuple(sorted(range(len(shape)), key=lambda axis: -strides[axis]))
    extents = tuple(shape[axis] for axis in order)
    dense = {axis: itemsize * math.prod(extents[at + 1 :]) for at, axis in enumerate(order)}
    long_axes = [axis for axis in order if shape[axis] > 1]

    varying = set() if summed is None else set(long_axes) - set(summed)
    for own_shape, own_strides in operands:
        if own_shape != shape:
            aligned = enumerate(own_shape, len(shape) - len(own_shape))
            varying |= {axis for axis, extent in aligned if extent > 1}
        elif any(own_strides[axis] != dense[axis] for axis in long_axes):
            return None
    period = extents[min(map(order.index, varying), default=len(shape)) :]
    if summed is not None and math.prod(period) != _kept_size(shape, summed):
        return None

    size, period_size = math.prod(shape), math.prod(period)
    width = period_size * -(-_MIN_WIDTH // period_size)
    tasks = max(1, min(size // _ELEMENTS_PER_TASK, size // width, _MAX_TASKS))
    is_periodic = tuple(own_shape != shape for own_shape, _ in operands)
    return Layout(shape, order, period, is_periodic, width, tasks)


def _kept_size(shape: Shape, summed: Shape) -> int:
    return math.prod(extent for axis, extent in enumerate(shape) if axis not in summed)


def _spelling(term: Term, arguments: list[str]) -> str:
    if term.primitive is not None:
        assert term.primitive.numba is not None
        return term.primitive.numba.format(*arguments)
    return f"W({term.value!r})" if term.name is None else f"value_{term.name}"


@functools.cache
def _loop(
    source: Source,
    dtype: np.dtype[Any],
    is_periodic: tuple[bool, ...],
    mode: Literal["evaluate", "update", "total"],
) -> Callable[..., None]:
    statements, results = spell(source.results, _spelling, "{} = {}")
    outputs = [] if mode == "update" else [f"out{index}" for index in range(len(results))]
    store = {
        "evaluate": [f"{output}[i] =" for output in outputs],
        "update": [f"array_{name}[i] =" for name in source.arrays],
        "total": [f"{output}[task, j] +=" for output in outputs],
    }[mode]
    body = [
        f"value_{name} = array_{name}[{'j' if periodic else 'i'}]"
        for name, periodic in zip(source.arrays, is_periodic, strict=True)
    ]
    body += statements
    body += [f"{target} {result}" for target, result in zip(store, results, strict=False)]
    parameters = [f"array_{name}" for name in source.arrays]
    parameters += [f"value_{name}" for name in source.scalars]
    text = _LOOP.format(
        dtype=dtype.name,
        parameters=", ".join(parameters + outputs),
        body=("\n" + " " * 16).join(body),
    )
    return jit.compiled_from_source(text, "loop")


def _flat(array: Array, layout: Layout) -> Array:
    if array.shape == layout.shape:
        return array.transpose(layout.order).reshape(-1)
    missing = (1,) * (len(layout.shape) - array.ndim)
    inner_last = array.reshape(missing + array.shape).transpose(layout.order)
    row = np.empty(layout.width, array.dtype)
    row.reshape(-1, *layout.period)[...] = inner_last
    return row


def _run(
    source: Source,
    mode: Literal["evaluate", "update", "total"],
    layout: Layout,
    arrays: Sequence[Array],
    scalars: Sequence[float],
    outputs: Sequence[Array],
) -> None:
    dtype = arrays[0].dtype
    run_in_parallel(
        _loop(source, dtype, layout.is_periodic, mode),
        layout.tasks,
        *(layout.tasks, arrays[0].size, layout.width),
        *(_flat(array, layout) for array in arrays),
        *map(dtype.type, scalars),
        *outputs,
    )


def evaluate(
    source: Source, layout: Layout, arrays: Sequence[Array], scalars: Sequence[float]
) -> tuple[Array, ...]:
    results = tuple(np.empty_like(arrays[0]) for _ in source.results)
    _run(source, "evaluate", layout, arrays, scalars, [_flat(r, layout) for r in results])
    return results


def update(
    source: Source, layout: Layout, arrays: Sequence[Array], scalars: Sequence[float]
) -> None:
    _run(source, "update", layout, arrays, scalars, [])


def total(
    source: Source, layout: Layout, arrays: Sequence[Array], scalars: Sequence[float], axes: Shape
) -> tuple[Array, ...]:
    partial_sums = [np.zeros((layout.tasks, layout.width)) for _ in source.results]
    _run(source, "total", layout, arrays, scalars, partial_sums)
    kept = [1 if axis in axes else layout.shape[axis] for axis in layout.order]
    restore = np.argsort(layout.order)
    return tuple(
        np.asarray(sums.reshape(-1, *kept).sum(axis=0), arrays[0].dtype).transpose(restore)
        for sums in partial_sums
    )
