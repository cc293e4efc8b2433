"""NumPy's indexing, of Variables and of plain arrays."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from chainer_lite.autograd.ops.indexes import filled
from chainer_lite.autograd.ops.indexing import GetItem
from chainer_lite.onnx.errors import Unsupported
from chainer_lite.onnx.graph import BOOL, INT64, Graph, Tensor
from chainer_lite.onnx.registry import converts
from chainer_lite.onnx.varying import each, varies

_FAR = 1 << 62  # beyond the end of any axis


def check_shows_that_it_varies(length: Any, result: Any) -> None:
    """For a result's length that does depend on `length`, and would be taken for a fixed one."""
    if varies(length) and not varies(result):
        raise Unsupported(
            "the length of its result depends on a size that varies, but is the same at all the "
            "sizes that were tried. Export with a larger example"
        )


def _sliced(graph: Graph, x: Tensor, length: Any, axis: int, part: slice) -> Any:
    bounds = part.start, part.stop, part.step
    if any(isinstance(bound, Tensor) for bound in bounds):
        raise Unsupported("a bound of its slice comes from the inputs' numbers")
    step = 1 if part.step is None else operator.index(part.step)
    start, stop = (0, _FAR) if step > 0 else (-1, -_FAR)
    start, stop = [
        x if given is None else given for given, x in zip(bounds, (start, stop), strict=False)
    ]
    count = each(lambda n, *bounds: len(range(n)[slice(*bounds)]), length, *bounds)
    if varies(length) and not varies(bounds) and count != len(range(_FAR)[part]):
        check_shows_that_it_varies(length, count)
    if step < 0 and (varies(start) or start < -1):  # ONNX would start at 0 where NumPy has nothing
        is_before = graph.Less(graph.Add(start, graph.length(x, axis)), 0)
        stop = graph.Where(is_before, _FAR, stop)
    return graph.Slice(x, [start], [stop], [axis], [step])


def _as_parts(graph: Graph, index: tuple[Any, ...], ndim: int) -> list[Any]:
    """An entry for each axis and each None. Masks become integers, and the ellipsis stays too."""
    parts: list[Any] = []
    for part in index:
        part = graph.tensor(np.array(part)) if isinstance(part, list | tuple | range) else part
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
    return indexed(graph, x, filled(op.index, arrays))


@converts(operator.getitem)
def _getitem(graph: Graph, x: Any, index: Any) -> Any:
    return indexed(graph, _as_tensor(graph, x), index if type(index) is tuple else (index,))


def _as_tensor(graph: Graph, x: Any) -> Tensor:
    return x if isinstance(x, Tensor) else Tensor((), same_as=graph.tensor(x))
