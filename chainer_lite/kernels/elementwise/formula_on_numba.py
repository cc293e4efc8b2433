"""Running a formula as a threaded Numba loop."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.dtypes import FLOAT32, FLOAT64, DType
from chainer_lite.formulas.emit_numba import Mode, loop_name, small_sets_text, tile_text
from chainer_lite.formulas.source import Source
from chainer_lite.kernels.elementwise.tiling import Tiling, find_tiling

# It reads both tuples through their ids, so they must be nothing else, and the numbers floats.
Loop = Callable[[Tiling, tuple[Array, ...], tuple[float, ...]], None]

_SMALL = 1 << 15  # a larger array is worth threads
_kind = operator.attrgetter("shape", "dtype", "__class__", "flags.carray")


def is_small_set(arrays: Sequence[Array], dtype: DType) -> bool:
    first = arrays[0]
    kinds = list(map(_kind, arrays))
    is_alike = kinds.count((first.shape, dtype, np.ndarray, True)) == len(kinds)
    return is_alike and first.size < _SMALL and (dtype is FLOAT32 or dtype is FLOAT64)


class SmallSets:
    """Sets that pass `is_small_set`, which one call updates."""

    def __init__(self, loops: Loops, sets: Sequence[Sequence[Array]]) -> None:
        self._sets, self._dtype = sets, sets[0][0].dtype  # the table is worthless without them
        self._loop = loops.for_small_sets(self._dtype)
        self._table = np.array([(arrays[0].size, *map(id, arrays)) for arrays in sets], np.int64)

    @functools.cached_property
    def _kinds(self) -> list[object]:
        return [_kind(arrays[0]) for arrays in self._sets]

    def replace_last(self, arrays: list[Array]) -> bool:
        """Give each set another last array, if they all fit. The caller keeps them alive."""
        if list(map(_kind, arrays)) != self._kinds:
            return False
        self._table[:, -1] = list(map(id, arrays))
        return True

    def overwrite(self, scalars: Sequence[float]) -> None:
        self._loop(self._dtype, 1, id(self._table), len(self._sets), *map(float, scalars))


def _compiled(source: Source, dtype: DType, mode: Mode) -> Loop:
    from chainer_lite.kernels.cpu.native.caching import function_from_source
    from chainer_lite.kernels.cpu.native.outer_loops import compile_tile_loop, walk

    tile_loop = compile_tile_loop(
        function_from_source(tile_text(source, dtype, mode), loop_name(source))
    )
    array_count = len(source.arrays) + (0 if mode == "update" else len(source.results))
    number_count, address = len(source.scalars), tile_loop.address

    def loop(tiling: Tiling, arrays: tuple[Array, ...], numbers: tuple[float, ...]) -> None:
        if len(arrays) != array_count or len(numbers) != number_count:
            raise TypeError(f"{source.name} takes the operands {source.arrays + source.scalars}.")
        walk(FLOAT64, tiling.tasks, address, id(arrays), id(numbers), *tiling.arguments)

    vars(loop)["code"] = tile_loop  # the address is valid only while this lives
    return loop


class Loops(dict[tuple[DType, Mode], Loop]):
    """A formula's kernels, each compiled at its first use.

    The methods are those of `Formula`. They return something false if they cannot take the arrays.
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        self._for_small_sets: dict[DType, Callable[..., None]] = {}

    def __missing__(self, key: tuple[DType, Mode]) -> Loop:
        return self.setdefault(key, _compiled(self._source, *key))

    def for_small_sets(self, dtype: DType) -> Callable[..., None]:
        if dtype not in self._for_small_sets:
            from chainer_lite.kernels.cpu.native.caching import function_from_source
            from chainer_lite.kernels.cpu.native.pool import threaded

            body = function_from_source(
                small_sets_text(self._source, dtype), loop_name(self._source)
            )
            self._for_small_sets[dtype] = threaded(body)
        return self._for_small_sets[dtype]

    def evaluate(self, arrays: Sequence[Array], scalars: Sequence[float]) -> tuple[Array, ...]:
        if (tiling := find_tiling(arrays)) is None:
            return ()
        shape, dtype = tiling.result_shape, arrays[0].dtype
        results: tuple[Array, ...] = ()
        for _ in self._source.results:
            results += (np.empty(shape, dtype),)
        self[dtype, "evaluate"](tiling, (*arrays, *results), tuple(map(float, scalars)))
        return _in_arrays_order(results, tiling)

    def overwrite(self, arrays: Sequence[Array], scalars: Sequence[float]) -> bool:
        targets = len(self._source.results)
        if (tiling := find_tiling(arrays)) is None or tiling.whole_arrays < targets:
            return False
        for target in arrays[:targets]:
            if not target.flags.writeable:
                return False
        self[arrays[0].dtype, "update"](tiling, tuple(arrays), tuple(map(float, scalars)))
        return True

    def total(
        self, arrays: Sequence[Array], scalars: Sequence[float], axes: Shape
    ) -> tuple[Array, ...]:
        if (tiling := find_tiling(arrays, axes)) is None:
            return ()
        parts = [np.zeros((tiling.tasks, tiling.room)) for _ in self._source.results]
        shape, dtype = tiling.result_shape, arrays[0].dtype
        self[dtype, "total"](tiling, (*arrays, *parts), tuple(map(float, scalars)))
        sums = [
            np.add.reduce(part)[: math.prod(shape)].astype(dtype).reshape(shape) for part in parts
        ]
        return _in_arrays_order(sums, tiling)


def _in_arrays_order(results: Sequence[Array], tiling: Tiling) -> tuple[Array, ...]:
    axes = tiling.result_axes
    return tuple(results if axes is None else [result.transpose(axes) for result in results])
