"""Telling a list of examples from a collated batch, whose parts are stacked already.

An iterator yields lists of examples. Other iterables, such as a DataLoader, may yield either, and
`[x, t]` looks like two examples. So their lists and tuples are marked, and looked at more closely.
"""

from __future__ import annotations

import numbers
from collections.abc import Iterator, Mapping, Sized
from typing import Any

import numpy as np

from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import is_array


class StreamedList(list[Any]):
    """A list that came from an iterable of batches."""


class StreamedTuple(tuple[Any, ...]):
    """A tuple that came from an iterable of batches."""


def marked(batch: Any) -> Any:
    if type(batch) is list:
        return StreamedList(batch)
    if type(batch) is tuple or (isinstance(batch, tuple) and hasattr(batch, "_fields")):
        result = StreamedTuple(batch)
        vars(result).update(zip(getattr(batch, "_fields", ()), batch, strict=False))
        return result
    return batch


def is_tensor(value: Any) -> bool:
    """Whether it is an array of another library."""
    is_ours = is_array(value) or isinstance(value, Variable | np.generic)
    return not is_ours and hasattr(value, "__dlpack__")


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(part)
    else:
        yield value


def are_numbers(values: list[Any]) -> bool:
    """Whether a list holds only numbers, or lists of them."""
    return all(
        are_numbers(x) if isinstance(x, list) else isinstance(x, numbers.Number) for x in values
    )


def _is_example(item: Any) -> bool:
    """Whether no DataLoader makes this a part of a batch. It does make tuples of texts."""
    if isinstance(item, tuple):
        return not all(isinstance(leaf, str) for leaf in item)
    if isinstance(item, Mapping):
        return not any(map(is_tensor, _leaves(item)))
    return np.isscalar(item)


def is_collated(batch: Any) -> bool:
    """Whether a batch is stacked already. Raise if it could as well be a list of examples."""
    if type(batch) is not StreamedList:
        return isinstance(batch, StreamedTuple | Mapping) or is_tensor(batch)
    if all(map(_is_example, batch)):
        return False
    has_stacked_tensors = not isinstance(batch[0], Mapping) and any(map(is_tensor, _leaves(batch)))
    if has_stacked_tensors or len(set(map(_kind, batch))) > 1:
        return True
    raise TypeError(
        f"This batch is a list of {len(batch)} items of type {type(batch[0]).__name__}, which may "
        "be examples, or the parts of a collated batch. Yield a tuple or a dict of stacked parts, "
        "or give a converter of your own."
    )


def _kind(item: Any) -> tuple[Any, ...]:
    """What examples have in common."""
    return (item.ndim, item.dtype.kind) if is_array(item) else (type(item),)


def example_count(batch: Any, args: Any, kwargs: Mapping[str, Any]) -> int | None:
    """The size of a batch that was converted to these arguments, or None if they do not show it."""
    if not isinstance(batch, StreamedList | StreamedTuple | Mapping):
        return len(batch) if isinstance(batch, Sized) else 1
    arguments = [*args, *kwargs.values()]
    if type(batch) is StreamedList and (
        all(map(_is_example, batch)) or _were_joined(batch, arguments)
    ):
        return len(batch)
    # A list may hold a sequence for each example, or several stacked arrays.
    for lengths in (_lengths(arguments, Mapping), _lengths(arguments, (Mapping, list, tuple))):
        if len(lengths) == 1:
            return lengths.pop()
    return None


def _were_joined(batch: list[Any], arguments: list[Any]) -> bool:
    """Whether a converter has taken like arrays as sequences, and put time first."""
    if not all(map(is_array, batch)) or len(set(map(_kind, batch))) > 1:
        return False
    steps = [x[0] for x in arguments if isinstance(x, list | tuple) and x]
    shapes = [np.shape(x) for x in steps if hasattr(x, "shape")]
    shapes += [x.shape[1:] for x in arguments if hasattr(x, "shape")]
    return any(len(shape) == batch[0].ndim and shape[:1] == (len(batch),) for shape in shapes)


def _lengths(parts: Any, containers: Any) -> set[int]:
    """The lengths of the arrays and sequences among `parts`, and inside these containers."""
    lengths = set()
    for part in parts:
        if isinstance(part, containers):
            lengths |= _lengths(part.values() if isinstance(part, Mapping) else part, containers)
        elif isinstance(part, list | tuple) or getattr(part, "ndim", 0) > 0:
            lengths.add(len(part))
    return lengths
