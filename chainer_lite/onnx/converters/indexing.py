"""NumPy's indexing, of Variables and of plain arrays."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.ops.indexes import filled
from chainer_lite.autograd.ops.indexing import GetItem
from chainer_lite.functions.array.axes import Flip
from chainer_lite.functions.array.selecting import ScatterAdd
from chainer_lite.onnx.converters.dtypes import narrowed, widened
from chainer_lite.onnx.converters.numpy_arguments import as_tensor, flattened, setting
from chainer_lite.onnx.errors import Unsupported
from chainer_lite.onnx.graph import BOOL, INT64, Graph, Tensor
from chainer_lite.onnx.registry import converts
from chainer_lite.onnx.varying import each, varies

FAR = 1 << 60  # beyond the end of any axis


def within_reach(bound: Any) -> Any:
    """Near the limits of int64, ONNX Runtime overflows or sees a special value."""
    return bound if bound is None or varies(bound) else max(-FAR, min(operator.index(bound), FAR))


def check_shows_that_it_varies(length: Any, result: Any) -> None:
    """For a result's length that does depend on `length`, and would be taken for a fixed one."""
    if varies(length) and not varies(result):
        raise Unsupported(
            "the length of its result depends on a size that varies, but is the same at all the "
            "sizes that were tried. Export with a larger example"
        )


def _span(length: int, start: int | None, stop: int | None, step: int) -> int:
    """How far a slice would reach if the ends of the axis did not cut it short."""
    first, last = (0, length) if step > 0 else (length - 1, -1)
    first = first if start is None else start + length * (start < 0)
    return (last if stop is None else stop + length * (stop < 0)) - first


def _sliced(graph: Graph, x: Tensor, length: Any, axis: int, part: slice) -> Any:
    start, stop, step = map(within_reach, setting((part.start, part.stop, part.step)))
    step = 1 if step is None else operator.index(step)
    count = each(lambda n, *bounds: len(range(n)[slice(*bounds)]), length, start, stop, step)
    span = each(_span, length, start, stop, step)
    if varies(span) or count != len(range(0, span, step)):
        check_shows_that_it_varies((length, start, stop), count)
    start = (0 if step > 0 else -1) if start is None else start
    stop = (FAR if step > 0 else -FAR) if stop is None else stop
    if step < 0 and (varies(start) or start < -1):  # ONNX would start at 0 where NumPy has nothing
        is_before = graph.Less(graph.Add(start, graph.length(x, axis)), 0)
        stop = graph.Where(is_before, FAR, stop)
    return graph.Slice(x, [start], [stop], [axis], [step])


def _as_parts(graph: Graph, index: tuple[Any, ...], ndim: int) -> list[Any]:
    """An entry for each axis and each None. Masks become integers, and the ellipsis stays too."""
    parts: list[Any] = []
    for part in index:
        part = as_tensor(graph, part) if isinstance(part, list | tuple | range) else part
        if isinstance(part, Tensor) and part.dtype == BOOL:
            if not (isinstance(part.array, np.ndarray) and part.ndim):
                raise Unsupported("a mask makes its shape depend on the numbers. Use np.where")
            parts += map(graph.tensor, part.array.nonzero())
        elif isinstance(part, bool | np.bool_):
            raise Unsupported("its index has a single truth value")
        else:
            parts.append(part)
    rest = ndim - sum(part is not None and part is not Ellipsis for part in parts)
    at = next((at for at, part in enumerate(parts) if part is Ellipsis), len(parts))
    return [*parts[:at], *[slice(None)] * rest, *parts[at:]]


def _gathered(graph: Graph, x: Any, ndim: int, chosen: dict[int, Any], start: int) -> Any:
    """Index several axes together. The indexes' own axes come after `start` of the others."""
    indexes = [graph.tensor(index, INT64) for index in chosen.values()]
    shape = graph.Shape(graph.Max(*indexes))
    columns = [graph.Unsqueeze(graph.Expand(index, shape), [-1]) for index in indexes]
    others = [axis for axis in range(ndim) if axis not in chosen]
    y = graph.GatherND(graph.Transpose(x, perm=[*chosen, *others]), graph.Concat(*columns, axis=-1))
    count = max(index.ndim for index in chosen.values() if isinstance(index, Tensor))
    rest = range(count, count + len(others))
    return graph.Transpose(y, perm=[*rest[:start], *range(count), *rest[start:]]) if start else y


def indexed(graph: Graph, x: Tensor, index: tuple[Any, ...]) -> Any:
    """`x[index]`. Slices and new axes come first, and then integers and arrays."""
    y: Any = x
    lengths, axis, chosen, places = iter(x.shape), 0, {}, []
    for place, part in enumerate(_as_parts(graph, index, x.ndim)):
        if part is None:
            y = graph.Unsqueeze(y, [axis])
        elif isinstance(part, slice):
            length = next(lengths)
            y = y if part == slice(None) else _sliced(graph, y, length, axis, part)
        elif part is not Ellipsis:
            chosen[axis], _ = part, next(lengths)
            places.append(place)
        axis += part is not Ellipsis
    if len(chosen) > 1 and any(isinstance(x, Tensor) and x.ndim for x in chosen.values()):
        are_adjacent = places[-1] - places[0] + 1 == len(places)
        return _gathered(graph, y, axis, chosen, min(chosen) if are_adjacent else 0)
    for axis, part in reversed(chosen.items()):
        y = graph.Gather(y, graph.tensor(part, INT64), axis=axis)
    return y


@converts(GetItem)
def _get_item(graph: Graph, op: GetItem, x: Tensor, *arrays: Any) -> Any:
    if any(varies(index.array) for index in arrays):  # np.delete's may count up only so far
        raise Unsupported(
            "its positions change with a size, and were made out of the export's sight"
        )
    return indexed(graph, x, filled(op.index, arrays))


def flipped(graph: Graph, x: Any, axes: Sequence[int]) -> Any:
    starts, stops = [-1] * len(axes), [-FAR] * len(axes)
    return graph.Slice(x, starts, stops, list(axes), starts) if axes else x


@converts(Flip)
def _flip(graph: Graph, op: Flip, x: Tensor) -> Any:
    return flipped(graph, x, op.axes)


@converts(operator.getitem)
def _getitem(graph: Graph, x: Any, index: Any) -> Any:
    return indexed(graph, as_tensor(graph, x), index if type(index) is tuple else (index,))


@converts(ScatterAdd)
def _scatter_add(graph: Graph, op: ScatterAdd, a: Tensor, b: Tensor, *arrays: Any) -> Any:
    """Any index becomes a flat one, by applying it to the elements' own numbers."""
    flat, shape = flattened(graph, widened(graph, a)), graph.Shape(a)
    numbers = graph.Reshape(graph.Range(0, flat.shape[0], 1), shape, allowzero=1)
    places = indexed(graph, Tensor(a.shape, INT64, same_as=numbers), filled(op.index, arrays))
    updates = flattened(graph, widened(graph, b))
    y = graph.ScatterElements(flat, graph.Reshape(places, [-1]), updates, reduction="add")
    return narrowed(graph, graph.Reshape(y, shape, allowzero=1), a.dtype)
