"""Planning a formula's compiled loop: alone, or as the epilogue of the kernel before it."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from chainer_lite.backends.arrays import Shape
from chainer_lite.backends.dtypes import FLOAT32, FLOAT64, DType, working_dtype
from chainer_lite.formulas.emit_numba import loop_name, supports, tile_text
from chainer_lite.formulas.source import Source
from chainer_lite.kernels.common.loops import Loop, dense_steps
from chainer_lite.kernels.cpu import jit
from chainer_lite.kernels.cpu.memrefs import MemRef, Unplannable
from chainer_lite.kernels.cpu.native import outer_loops
from chainer_lite.kernels.cpu.native.caching import function_from_source
from chainer_lite.kernels.cpu.planned import planned
from chainer_lite.kernels.cpu.plans import Launch, Plan
from chainer_lite.kernels.cpu.records import BASES, absent, type_name
from chainer_lite.kernels.elementwise.payoff import deserves_loop
from chainer_lite.kernels.elementwise.tiling import (
    Tiling,
    as_rows,
    loops_for,
    order_for,
    tiling_for,
)

Arrays = Sequence[MemRef]
Scalars = Sequence[float] | MemRef | None  # a MemRef is a dense float64 vector of them

_cost = functools.lru_cache(maxsize=4096)(Source.cost)


class HasSource(Protocol):
    source: Source


@functools.cache
def tile_loop(source: Source, working: DType, dtypes: tuple[DType, ...], is_summed: bool) -> Any:
    if working not in (FLOAT32, FLOAT64) or not supports(source):
        raise Unplannable
    text = tile_text(source, type_name(working), list(map(type_name, dtypes)), is_summed)
    return outer_loops.compile_tile_loop(function_from_source(text, loop_name(source)))


@functools.lru_cache(maxsize=4096)
def _common_shape(shapes: tuple[Shape, ...]) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise Unplannable from None


def _working_dtype(arrays: Arrays) -> DType:
    working = working_dtype(arrays[0].dtype)
    if any(working_dtype(x.dtype) != working for x in arrays[1:]):
        raise Unplannable
    return working


class _Call:
    """A formula's tile loop with its operands: the arrays, and then the results."""

    def __init__(
        self, source: Source, working: DType, operands: Arrays, scalars: Scalars, is_summed: bool
    ) -> None:
        loop = tile_loop(source, working, tuple([x.dtype for x in operands]), is_summed)
        if not isinstance(scalars, MemRef):
            if MemRef in map(type, scalars or ()):
                raise Unplannable
            scalars = MemRef.constant(np.array(scalars, FLOAT64)) if scalars else None
        counts = len(operands) - len(source.results), scalars.size if scalars else 0
        if counts != (len(source.arrays), len(source.scalars)):
            raise TypeError(f"{source.name} takes the operands {source.arrays + source.scalars}.")
        self._start, self._operands = [loop.address, scalars or absent(FLOAT64)], operands

    def words(self, rows: Loop, columns: Loop) -> list[Any]:
        triples = zip(self._operands, columns.steps, rows.steps, strict=True)
        return self._start + [word for triple in triples for word in triple]

    def launch(self, plan: Plan, tiling: Tiling, cost: int, sums: int = 0) -> Launch:
        outer, rows, columns, tiles = tiling
        operands = BASES, self.words(rows, columns)
        if tiles.total == 1 and not sums:
            return plan.launch(outer_loops.whole_tile, 1, cost, operands, *tiles[2:4])
        sizes, loops = [x.dtype.itemsize for x in self._operands], []
        for length, steps in reversed(outer):
            loops += [length, *[step * size for step, size in zip(steps, sizes, strict=True)]]
        arguments = operands, len(sizes), sums, tiles, loops
        return plan.launch(outer_loops.walk, tiles.tasks, cost, *arguments)


def _steps(shape: Shape, operands: Arrays) -> tuple[Shape, ...]:
    return tuple([(0,) * (len(shape) - len(x.shape)) + x.steps for x in operands])


def _replaceable(arrays: Arrays, steps: Sequence[Shape], y: MemRef) -> list[MemRef]:
    """The arrays of which each element is read only where the same element of y is written."""
    unlike = {
        x.buffer
        for x, own in zip(arrays, steps, strict=False)
        if own != y.steps or x.offset or x.buffer.size != y.size * x.dtype.itemsize
    }
    return [x for x in arrays if x.buffer not in unlike]


def compute(
    plan: Plan, source: Source, working: DType, arrays: Arrays, scalars: Scalars, results: Arrays
) -> None:
    """Fill new arrays of one layout. The operands may have any dtypes."""
    y, operands = results[0], (*arrays, *results)
    call, steps = _Call(source, working, operands, scalars, False), _steps(y.shape, operands)
    cost, replaceable = y.size * _cost(source), _replaceable(arrays, steps, y)
    for x in plan.latest(replaceable):
        width = plan.epilogue_width(x)
        if width and (loops := as_rows(loops_for(y.shape, y.order, steps), width)):
            # That launch may read the other arrays anywhere.
            launch, replaceable = plan.add_epilogue(x, call.words(*loops), cost), [x]
            break
    else:
        launch = call.launch(plan, tiling_for(y.shape, y.order, steps, 0), cost)
    launch.reusable += [
        (x.buffer, result.buffer)
        for x in replaceable
        for result in results
        if x.dtype.itemsize == result.dtype.itemsize
    ]


def write(
    plan: Plan, source: Source, working: DType, arrays: Arrays, scalars: Scalars, targets: Arrays
) -> None:
    """Overwrite arrays of any layout. One may overlap an operand only by being it."""
    operands = (*arrays, *targets)
    shape = _common_shape(tuple([x.shape for x in operands]))
    steps = _steps(shape, operands)
    if 0 in shape or any(own.count(0) != shape.count(1) for own in steps[len(arrays) :]):
        raise Unplannable
    tiling = tiling_for(shape, order_for(shape, targets), steps, 0)
    cost = math.prod(shape) * _cost(source)
    _Call(source, working, operands, scalars, False).launch(plan, tiling, cost)


def evaluate(
    plan: Plan, formula: HasSource, arrays: Arrays, scalars: Scalars = ()
) -> tuple[MemRef, ...]:
    shape = _common_shape(tuple([x.shape for x in arrays]))
    order, source = order_for(shape, arrays), formula.source
    results = tuple([plan.empty(shape, arrays[0].dtype, order) for _ in source.results])
    compute(plan, source, _working_dtype(arrays), arrays, scalars, results)
    return results


def evaluate_any(
    plan: Plan, formula: HasSource, arrays: Arrays, scalars: Scalars
) -> tuple[MemRef, ...]:
    """`evaluate`, unless NumPy's own loops would make up for a return to Python."""
    if max([x.size for x in arrays]) > jit.MIN_ELEMENTS // 4 and not deserves_loop(formula.source):
        raise Unplannable
    return evaluate(plan, formula, arrays, scalars)


def update(plan: Plan, formula: HasSource, arrays: Arrays, scalars: Scalars = ()) -> None:
    source = formula.source
    write(plan, source, _working_dtype(arrays), arrays, scalars, arrays[: len(source.results)])


def total(
    plan: Plan,
    formula: HasSource,
    arrays: Arrays,
    scalars: Scalars,
    axes: Shape,
    divisor: float = 1,
) -> tuple[MemRef, ...]:
    source, working = formula.source, _working_dtype(arrays)
    shape = _common_shape(tuple([x.shape for x in arrays]))
    order, count = order_for(shape, arrays), len(source.results)
    kept = tuple([1 if axis in axes else length for axis, length in enumerate(shape)])
    steps = _steps(shape, arrays) + (dense_steps(kept, order),) * count
    tiling = tiling_for(shape, order, steps, size := math.prod(kept))
    tiles = tiling.tiles
    parts = [plan.empty((tiles.tasks, tiles.room), FLOAT64) for _ in range(count)]
    call = _Call(source, working, (*arrays, *parts), scalars, True)
    call.launch(plan, tiling, math.prod(shape) * _cost(source), count)
    results = tuple([plan.empty(kept, working, order) for _ in parts])
    for result, part in zip(results, parts, strict=True):
        arguments = result, part, tiles, float(divisor)
        plan.launch(outer_loops.add_parts, size, size * tiles.tasks, *arguments)
    return results


# For eager calls, whose arrays are a vector of the scalars or None, and then the formula's own.


@planned
def evaluating(plan: Plan, scalars: MemRef | None, *rest: Any) -> tuple[MemRef, ...]:
    return evaluate(plan, rest[-1], rest[:-1], scalars)


@planned
def totalling(plan: Plan, scalars: MemRef | None, *rest: Any) -> tuple[MemRef, ...]:
    return total(plan, rest[-2], rest[:-2], scalars, rest[-1])


@planned
def updating(plan: Plan, scalars: MemRef | None, *rest: Any) -> None:
    """It takes several sets of arrays, one after another."""
    *arrays, formula = rest
    for start in range(0, len(arrays), count := len(formula.source.arrays)):
        update(plan, formula, arrays[start : start + count], scalars)
