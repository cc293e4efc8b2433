"""Calls that write into arrays which exist already, with all that follows from layouts worked out.

Eager code finds a kernel and its loops at each call. A replay knows the layouts beforehand.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.cupy_loader import load_cupy
from chainer_lite.backends.dtypes import FLOAT32, FLOAT64
from chainer_lite.kernels import jit, matmul
from chainer_lite.kernels.formulas import loop_source
from chainer_lite.kernels.formulas.source import Source
from chainer_lite.kernels.formulas.terms import primitives_in
from chainer_lite.kernels.formulas.tiling import tiling_for
from chainer_lite.transforms.compiling.fusion import formula_of, is_plain_formula
from chainer_lite.transforms.compiling.knowledge import is_call
from chainer_lite.transforms.compiling.templates import Layout, Step, Template, layout_of, plain

_MIN_PRIMITIVES_TO_COMPILE = 2  # for small arrays; NumPy does one as fast


class Call(NamedTuple):
    """A statement in which `{0}`, `{1}` and so on are the operands: templates, or any objects."""

    text: str
    operands: tuple[Any, ...]


def empty(layout: Layout) -> Array:
    """An array with exactly these strides, which must be those of a dense one."""
    shape, strides, dtype, device = layout
    if device < 0:
        return np.ndarray(
            shape, dtype, np.empty(shape, dtype).reshape(-1).view(np.uint8), 0, strides
        )
    cupy = load_cupy()
    return cupy.ndarray(shape, dtype, cupy.empty(shape, dtype).data, strides)


def is_dense(layout: Layout) -> bool:
    size = layout.dtype.itemsize
    for stride, length in sorted(zip(layout.strides, layout.shape, strict=True)):
        if length > 1 and stride != size:
            return False
        size *= length
    return True


def _listed(start: int, count: int, pattern: str = "{{{}}}") -> str:
    return "".join([pattern.format(i) + ", " for i in range(start, start + count)])


def _formula(step: Step) -> Call | None:
    formula, inputs, scalars = step.arguments
    source, layout = formula.value.source, step.result[0].layout
    targets = tuple([f"target{number}" for number in range(len(step.result))])
    into = formula_of(Source(source.name, targets + source.arrays, source.scalars, source.results))
    arrays: tuple[Template, ...] = (*step.result, *inputs)
    if layout.device >= 0:
        text = f"{{0}}(({_listed(2, len(arrays))}), {{1}})"
        return Call(text, (into.update, plain(scalars), *arrays))
    is_large = jit.is_worthwhile(math.prod(layout.shape) * source.cost(), layout.dtype)
    is_long = len(primitives_in(source.results)) >= _MIN_PRIMITIVES_TO_COMPILE
    if not ((is_large or is_long) and loop_source.supports(source) and jit.is_usable()):
        return None
    if (tiling := tiling_for(tuple([(*x.layout[:3], np.ndarray) for x in arrays]), None)) is None:
        return None
    before = (layout.dtype, tiling.tasks, *tiling.arguments)
    numbers = tuple(map(float, plain(scalars)))
    ids = _listed(1 + len(before), len(arrays), "id({{{}}})")
    text = f"{{0}}({_listed(1, len(before))}{ids}{_listed(1 + len(before + arrays), len(numbers))})"
    return Call(text, (into.updating_loop(layout.dtype), *before, *arrays, *numbers))


def _factors(step: Step) -> tuple[Template, Template, Template, tuple[bool, ...]]:
    """a, b, the bias or None, and which of the first two are transposed."""
    a, b, *rest = step.arguments
    if is_call(step, matmul.matmul):
        return a, b, None, plain(tuple(rest))
    return a, b, rest[0] if rest and rest[0].layout else None, (False, True)


def _product(step: Step) -> Call | None:
    (a, b, bias, flips), c = _factors(step), step.result.layout
    layouts = [
        (x.layout.shape[::order], x.layout.strides[::order], x.layout.dtype)
        for x, order in zip((a, b), [-1 if flip else 1 for flip in flips], strict=True)
    ]
    (a_shape, *_), (b_shape, *_) = layouts
    is_plain = c.device < 0 and c.dtype in (FLOAT32, FLOAT64) and len(a_shape) == len(b_shape) == 2
    if not (
        is_plain and a.layout.dtype == b.layout.dtype and c == layout_of(np.empty(c.shape, c.dtype))
    ):
        return None
    if not matmul.is_compiled(math.prod(a_shape) * b_shape[1], c.dtype):
        if bias is not None or min(map(math.prod, (a_shape, b_shape))) <= 1:
            return None
        factors = [f"{{{number}}}" + ".T" * flip for number, flip in enumerate(flips)]
        return Call(f"{factors[0]}.dot({factors[1]}, {{2}})", (a, b, step.result))

    from chainer_lite.kernels.matmul_on_numba import plan_for

    found = None if 1 in c.shape else plan_for(*layouts, bias and bias.layout[:3])
    return found and Call("{0}({1}, {2}, {3}, {4})", (found[1].run, a, b, step.result, bias))


def lowered(step: Step) -> Call | None:
    """A call that fills the step's results, or None if the step must run as it was traced."""
    if is_plain_formula(step):
        return _formula(step) if all(is_dense(result.layout) for result in step.result) else None
    if is_call(step, matmul.linear) or is_call(step, matmul.matmul):
        return _product(step)
    return None
