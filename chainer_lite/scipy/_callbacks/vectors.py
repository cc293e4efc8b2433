"""Arrays as vectors of float64. A complex one has its real parts first, then the imaginary."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from chainer_lite.autograd.ops import complex_parts
from chainer_lite.autograd.ops.joining import Concat, Split
from chainer_lite.autograd.ops.shaping import Reshape, cast
from chainer_lite.autograd.traced.computing import as_variable_of, has_variables
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.backends.dtypes import real_dtype

Numbers: TypeAlias = "np.ndarray[Any, Any]"

_FLOAT64 = np.dtype(float)


def as_one_variable(value: Any) -> Variable:
    """A Variable for whatever `np.array` takes."""
    return as_variable_of(value) if has_variables([value], {}) else as_variable(np.array(value))


def packed(*values: Any) -> Variable:
    """All the values in one vector."""
    parts = []
    for x in map(as_one_variable, values):
        x = x if x.ndim == 1 else Reshape((x.size,)).of(x)
        parts += [complex_parts.real(x), complex_parts.imag(x)] if x.dtype.kind == "c" else [x]
    parts = [cast(x, _FLOAT64) for x in parts] or [as_variable(np.zeros(0))]
    return parts[0] if len(parts) == 1 else Concat(0).apply(tuple(parts))[0]


def packed_numbers(value: Any) -> Numbers:
    """`packed` for a plain value."""
    x = np.ravel(value)
    return np.concatenate([x.real, x.imag] if x.dtype.kind == "c" else [x], dtype=float)


def unpacked(vector: Variable, models: Sequence[Any]) -> list[Variable]:
    """The inverse of `packed`, for values with the shapes and dtypes of these arrays."""
    sizes = [x.size for x in models for _ in range(1 + (x.dtype.kind == "c"))]
    bounds = (0, *itertools.accumulate(sizes))
    pieces = iter(Split(bounds, 0).apply((vector,)) if len(sizes) > 1 else [vector])
    values = []
    for model in models:
        if model.dtype.kind == "c":
            parts = [cast(next(pieces), real_dtype(model.dtype)) for _ in range(2)]
            x = complex_parts.from_parts(*parts)
        else:
            x = cast(next(pieces), model.dtype)
        values.append(x if x.shape == model.shape else Reshape(model.shape).of(x))
    return values
