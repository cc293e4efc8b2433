"""An elementwise computation, written once and run by NumPy, Numba or CuPy."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.cupy_loader import load_cupy
from chainer_lite.backends.dtypes import FLOAT32, FLOAT64, upcast
from chainer_lite.formulas import emit_numba
from chainer_lite.formulas.expressions import Expr, as_text, operand
from chainer_lite.formulas.source import Source
from chainer_lite.kernels.cpu import jit
from chainer_lite.kernels.cuda import mapping, multi_tensor, summing
from chainer_lite.kernels.cuda.code import Code
from chainer_lite.kernels.elementwise import formula_on_cupy, formula_on_numpy
from chainer_lite.kernels.elementwise.payoff import deserves_loop
from chainer_lite.kernels.registry import BACKENDS, PURE, kernel, writes
from chainer_lite.support.types import AnyFunction

_numba = jit.back_end(__package__, "formula_on_numba")

_IF_SMALL = """\
def formula(arrays, scalars):
    [{arrays}], [{scalars}] = arrays, scalars
    {shortcut}
"""


def _targets(formula: Formula, arrays: Sequence[Array], *_: Any) -> Sequence[Array]:
    return arrays[: len(formula.source.results)]


def _targets_of_each(formula: Formula, sets: Sequence[Sequence[Array]], *_: Any) -> list[Any]:
    return [_targets(formula, arrays) for arrays in sets]


def _as_vector(scalars: Sequence[float]) -> Array | None:
    return np.array(scalars, FLOAT64) if scalars else None


class Formula:
    """A kernel made from a `Source`. Its methods take a tuple of arrays and the scalars.

    The results have the dtype of the first array, and are computed in its working dtype. The other
    arrays have one of those two dtypes. Every result must have the arrays' broadcast shape.
    On a GPU, only `evaluate` takes complex arrays.
    """

    def __init__(self, source: Source) -> None:
        self.source = source

    def __repr__(self) -> str:
        name, arrays, scalars, results = self.source
        parameters = ", ".join([*arrays, *["*"] * bool(scalars), *scalars])
        return f"<Formula {name}({parameters}) = {as_text(results)}>"

    def emitted(self, backend: str) -> str:
        """The code that is generated for "numpy", "numba" or "cupy", none of which is needed.

        That is a Python function, the SIMD loop that evaluates in float32, or the CUDA function for
        one element.
        """
        if backend == "numpy":
            return formula_on_numpy.general_text(self.source)
        if backend == "cupy":
            return self._on_cupy.preamble + self._on_cupy.device_function()
        if backend != "numba":
            raise ValueError(f"backend must be one of {BACKENDS}, not {backend!r}.")
        if not self._suits_numba:
            reason = (
                "it has too little to fuse"
                if emit_numba.supports(self.source)
                else "the vector math lacks one of its functions"
            )
            raise ValueError(
                f"{self.source.name} has no Numba loop, since {reason}. It runs on NumPy instead."
            )
        count = len(self.source.arrays) + len(self.source.results)
        return emit_numba.tile_text(self.source, "np.float32", ["np.float32"] * count, False)

    @functools.cached_property
    def _if_small(self) -> AnyFunction:
        return formula_on_numpy.with_shortcut(self.source, _IF_SMALL)

    @functools.cached_property
    def _on_numpy(self) -> AnyFunction:
        return formula_on_numpy.general(self.source)

    @functools.cached_property
    def _on_cupy(self) -> Code:
        return formula_on_cupy.code_of(self.source)

    @functools.cached_property
    def _on_cupys_ufuncs(self) -> AnyFunction:
        return formula_on_numpy.general_on(self.source, load_cupy())

    def _complex_on_cupy(
        self, arrays: Sequence[Array], scalars: Sequence[float]
    ) -> tuple[Array, ...]:
        """Our CUDA text is for real numbers, so each step is one of CuPy's ufuncs."""
        xp, dtype = load_cupy(), arrays[0].dtype
        results = self._on_cupys_ufuncs(arrays, [xp.full((), x, dtype) for x in scalars])
        return tuple([xp.asarray(result, dtype) for result in results])

    @functools.cached_property
    def _suits_numba(self) -> bool:
        return deserves_loop(self.source)

    @functools.cached_property
    def _cost(self) -> int:
        return self.source.cost()

    def _evaluate_upcast(self, arrays: Sequence[Array], scalars: Sequence[float]) -> Any:
        return self._on_numpy(list(map(upcast, arrays)), scalars)

    def _is_for_numba(self, elements: int) -> bool:
        # The loops themselves refuse other dtypes.
        return self._suits_numba and jit.is_worthwhile(elements * self._cost, FLOAT32)

    def evaluate(
        self, arrays: tuple[Array, ...], scalars: Sequence[float] = ()
    ) -> tuple[Array, ...]:
        """Return the results. One that is just an operand may be that array, and no copy."""
        return self._if_small(arrays, scalars) or self.evaluate_any(arrays, scalars)

    @kernel(PURE, "numpy numba cupy", view="maybe", plan="formula_on_numba.evaluate_any")
    def evaluate_any(
        self, arrays: tuple[Array, ...], scalars: Sequence[float]
    ) -> tuple[Array, ...]:
        """`evaluate`, without the shortcut for small arrays."""
        first = arrays[0]
        if not isinstance(first, ndarray):
            if first.dtype.kind == "c":
                return self._complex_on_cupy(arrays, scalars)
            return mapping.evaluate(self._on_cupy, arrays, scalars)
        if self._is_for_numba(first.size) and (
            results := _numba().evaluating.run((_as_vector(scalars), *arrays), self)
        ):
            return results
        results = self._evaluate_upcast(arrays, scalars)
        return tuple([np.asarray(result, first.dtype) for result in results])

    @kernel(writes(_targets), "numpy numba cupy", plan="formula_on_numba.update")
    def update(self, arrays: tuple[Array, ...], scalars: Sequence[float]) -> None:
        """Write the results over the first arrays, one for each."""
        if not isinstance(arrays[0], ndarray):
            mapping.update(self._on_cupy, arrays, scalars)
        elif not (self._is_for_numba(arrays[0].size) and self._update_on_numba(arrays, scalars)):
            self._update_on_numpy(arrays, scalars)

    @kernel(writes(_targets_of_each), "numpy numba cupy")
    def update_each(
        self, sets: tuple[tuple[Array, ...], ...], scalars: Sequence[Any], unless: Array | None
    ) -> None:
        """`update` for several sets on one device. The arrays of a set have one shape.

        Together they may be worth compiling for, and on a GPU they take one launch. A scalar may be
        a float64 array on that device. Nothing changes if `unless`, a bool array there, is true.
        """
        if not isinstance(sets[0][0], ndarray):
            multi_tensor.update(self._on_cupy, sets, scalars, unless)
        elif not unless:
            scalars = list(map(float, scalars))
            is_compiled = self._is_for_numba(sum([arrays[0].size for arrays in sets]))
            for arrays in sets:
                if not (is_compiled and self._update_on_numba(arrays, scalars)):
                    self._update_on_numpy(arrays, scalars)

    def prepared_update(self, sets: Sequence[tuple[Array, ...]]) -> AnyFunction | None:
        """One native call that updates such sets, or None if `update_each` must.

        It takes a tuple of a float64 vector of the scalars and the sets' arrays. Those must have
        the layouts that these have, and the targets must be writeable. It cannot fail.
        """
        if not self._is_for_numba(sum([arrays[0].size for arrays in sets])):
            return None
        scalars = _as_vector([0.0] * len(self.source.scalars))
        flat = scalars, *[array for arrays in sets for array in arrays]
        prepared = _numba().updating.prepare(flat, self)
        return None if prepared is None else prepared.executable.run

    def _update_on_numba(self, arrays: tuple[Array, ...], scalars: Sequence[float]) -> bool:
        """Return false, and do nothing, if the loop cannot take these arrays."""
        for target in arrays[: len(self.source.results)]:
            if not target.flags.writeable:
                return False
        return _numba().updating.run((_as_vector(scalars), *arrays), self) is not None

    def _update_on_numpy(self, arrays: Sequence[Array], scalars: Sequence[float]) -> None:
        for block in formula_on_numpy.blocks(arrays):
            results = self._if_small(block, scalars) or self._evaluate_upcast(block, scalars)
            for index, result in enumerate(results):
                block[index][...] = result

    @kernel(PURE, "numpy numba cupy", plan="formula_on_numba.total")
    def total(
        self, arrays: tuple[Array, ...], scalars: Sequence[float], axes: Shape
    ) -> tuple[Array, ...]:
        """Sum each result over `axes`, which keep length 1. The sums have the working dtype."""
        if not isinstance(arrays[0], ndarray):
            return summing.total(self._on_cupy, arrays, scalars, axes)
        if self._is_for_numba(arrays[0].size) and (
            sums := _numba().totalling.run((_as_vector(scalars), *arrays), self, axes)
        ):
            return sums
        results = self._evaluate_upcast(arrays, scalars)
        return tuple([np.asarray(np.add.reduce(r, axes, keepdims=True)) for r in results])


def trace(function: Callable[..., Expr | tuple[Expr, ...]], name: str) -> Source:
    """Run a function on symbols. Its keyword-only parameters are the scalars."""
    parameters = inspect.signature(function).parameters.values()
    scalars = tuple(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)
    arrays = tuple(p.name for p in parameters if p.name not in scalars)
    results = function(**{p.name: operand(p.name) for p in parameters})
    return Source(name, arrays, scalars, results if isinstance(results, tuple) else (results,))


def formula(function: Callable[..., Expr | tuple[Expr, ...]]) -> Formula:
    """Turn a function of expressions into a Formula."""
    return Formula(trace(function, function.__name__.strip("_")))
