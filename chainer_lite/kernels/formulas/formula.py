"""An elementwise computation, written once and run by NumPy, Numba or CuPy."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.dtypes import widen
from chainer_lite.kernels import jit
from chainer_lite.kernels.formulas import on_cupy, on_numba, on_numpy
from chainer_lite.kernels.formulas.source import Source
from chainer_lite.kernels.formulas.terms import Term, operand
from chainer_lite.kernels.recording import kernel


class Formula:
    """A kernel made from a `Source`. Its methods take a tuple of arrays and the scalars.

    The results have the dtype of the first array, and are computed in its working dtype. The other
    arrays have one of those two dtypes. Every result must have the arrays' broadcast shape.
    """

    def __init__(self, source: Source) -> None:
        self.source = source
        # Gives the results of `evaluate` for small NumPy arrays of one dtype, and otherwise None.
        self.quickly: on_numpy.Function = self._build_quick

    def _build_quick(self, arrays: Sequence[Array], scalars: Sequence[float]) -> Any:
        self.quickly = on_numpy.quick(self.source)
        return self.quickly(arrays, scalars)

    @functools.cached_property
    def _on_numpy(self) -> on_numpy.Function:
        return on_numpy.general(self.source)

    @functools.cached_property
    def _suits_numba(self) -> bool:
        return on_numba.supports(self.source)

    def _evaluate_widely(self, arrays: Sequence[Array], scalars: Sequence[float]) -> Any:
        return self._on_numpy(list(map(widen, arrays)), scalars)

    def _numba_layout(
        self, arrays: Sequence[Array], summed: Shape | None = None
    ) -> on_numba.Layout | None:
        if jit.is_worthwhile(arrays[0].size) and self._suits_numba:
            return on_numba.find_layout(arrays, summed)
        return None

    def evaluate(
        self, arrays: tuple[Array, ...], scalars: Sequence[float] = ()
    ) -> tuple[Array, ...]:
        """Return the results as new arrays."""
        return self.quickly(arrays, scalars) or self._evaluate(arrays, scalars)

    @kernel
    def _evaluate(self, arrays: tuple[Array, ...], scalars: Sequence[float]) -> tuple[Array, ...]:
        first = arrays[0]
        if not isinstance(first, ndarray):
            return on_cupy.evaluate(self.source, arrays, scalars)
        if layout := self._numba_layout(arrays):
            return on_numba.evaluate(self.source, layout, arrays, scalars)
        results = self._evaluate_widely(arrays, scalars)
        return tuple([np.asarray(result, first.dtype) for result in results])

    @kernel
    def update(self, arrays: tuple[Array, ...], scalars: Sequence[float]) -> None:
        """Write the results over the first arrays, one for each."""
        if not isinstance(arrays[0], ndarray):
            on_cupy.update(self.source, arrays, scalars)
        elif layout := self._numba_layout(arrays):
            on_numba.update(self.source, layout, arrays, scalars)
        else:
            results = self.quickly(arrays, scalars) or self._evaluate_widely(arrays, scalars)
            for target, result in zip(arrays, results, strict=False):
                target[...] = result

    @kernel
    def total(
        self, arrays: tuple[Array, ...], scalars: Sequence[float], axes: Shape
    ) -> tuple[Array, ...]:
        """Sum each result over `axes`, which keep length 1. The sums have the working dtype."""
        if not isinstance(arrays[0], ndarray):
            return on_cupy.total(self.source, arrays, scalars, axes)
        if layout := self._numba_layout(arrays, axes):
            return on_numba.total(self.source, layout, arrays, scalars, axes)
        results = self._evaluate_widely(arrays, scalars)
        return tuple([np.asarray(np.add.reduce(r, axes, keepdims=True)) for r in results])


def trace(function: Callable[..., Term | tuple[Term, ...]], name: str) -> Source:
    """Run a function on symbols. Its keyword-only parameters are the scalars."""
    parameters = inspect.signature(function).parameters.values()
    scalars = tuple(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)
    arrays = tuple(p.name for p in parameters if p.name not in scalars)
    results = function(**{p.name: operand(p.name) for p in parameters})
    return Source(name, arrays, scalars, results if isinstance(results, tuple) else (results,))


def formula(function: Callable[..., Term | tuple[Term, ...]]) -> Formula:
    """Turn a function of terms into a Formula."""
    return Formula(trace(function, function.__name__.strip("_")))
