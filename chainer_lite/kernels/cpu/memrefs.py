"""Arrays as a plan sees them: layouts in buffers whose addresses are not known until it runs."""

from __future__ import annotations

import functools
import math
from typing import Any

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.dtypes import DType
from chainer_lite.kernels.common.loops import Loop, dense_steps, element_steps, merged


class Unplannable(Exception):
    """No native kernel takes these arguments, so NumPy must."""


class Buffer:
    """The memory of an array. It has a size in bytes if the plan makes it, and else it is given."""

    __slots__ = ("constant", "size")

    def __init__(self, size: int | None = None, constant: Array | None = None) -> None:
        self.size = size
        self.constant = constant  # an array that never changes, and which the plan keeps


class MemRef:
    """A strided view of a buffer. Its offset and steps count elements.

    An axis of length 1 has the step 0, so that equal layouts compare equal, and broadcast.
    """

    __slots__ = ("buffer", "dtype", "offset", "shape", "steps")

    def __init__(self, buffer: Buffer, shape: Shape, steps: Shape, dtype: DType, offset: int = 0):
        self.buffer, self.shape, self.steps = buffer, shape, steps
        self.dtype, self.offset = dtype, offset

    @classmethod
    def given(cls, shape: Shape, strides: Shape, dtype: DType) -> MemRef:
        """An array that the plan is run on."""
        return cls(Buffer(), shape, steps_of(shape, strides, dtype), dtype)

    @classmethod
    def constant(cls, array: Array) -> MemRef:
        steps = steps_of(array.shape, array.strides, array.dtype)
        return cls(Buffer(constant=array), array.shape, steps, array.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.buffer.constant is not None

    @property
    def is_contiguous(self) -> bool:
        """Whether it is dense, and in C order."""
        return self.steps == dense_steps(self.shape)

    @property
    def order(self) -> Shape:
        """The axes as they lie in memory, from the outermost."""
        return axis_order(self.shape, self.steps)

    @property
    def is_whole(self) -> bool:
        """Whether it fills a buffer that the plan makes, with its axes in any order."""
        is_as_large = self.buffer.size == self.size * self.dtype.itemsize
        return is_as_large and self.steps == dense_steps(self.shape, self.order)

    @property
    def identity(self) -> tuple[object, ...]:
        return self.buffer, self.offset, self.shape, self.steps, self.dtype

    def strided(self, shape: Shape, steps: Shape, offset: int = 0) -> MemRef:
        if 1 in shape:
            steps = tuple([step * (n != 1) for n, step in zip(shape, steps, strict=True)])
        return MemRef(self.buffer, shape, steps, self.dtype, self.offset + offset)

    def transpose(self, *axes: int) -> MemRef:
        shape, steps = [tuple([own[axis] for axis in axes]) for own in (self.shape, self.steps)]
        return self.strided(shape, steps)

    def swapped(self) -> MemRef:
        """With the last two axes exchanged."""
        return self.transpose(*range(self.ndim - 2), self.ndim - 1, self.ndim - 2)

    def broadcast_to(self, shape: Shape) -> MemRef:
        return self.strided(shape, (0,) * (len(shape) - self.ndim) + self.steps)

    def reshaped(self, shape: Shape) -> MemRef | None:
        """A view with this shape, or None if that takes a copy."""
        if -1 in shape:
            shape = tuple([self.size // -math.prod(shape) if n < 0 else n for n in shape])
        steps = _reshaped_steps(self.shape, self.steps, shape)
        return None if steps is None else self.strided(shape, steps)

    def __getitem__(self, index: Any) -> MemRef:
        """Index with integers, slices, None and `...`."""
        parts = list(index) if type(index) is tuple else [index]
        if not all(part is None or part is ... or type(part) in (int, slice) for part in parts):
            raise Unplannable
        rest = self.ndim - len(parts) + parts.count(None) + parts.count(...)
        position = parts.index(...) if ... in parts else len(parts)
        parts[position : position + 1] = [slice(None)] * rest
        axes, offset, shape, steps = zip(self.shape, self.steps, strict=True), 0, [], []
        for part in parts:
            length, step = (1, 0) if part is None else next(axes)
            chosen = range(length)[slice(None) if part is None else part]
            if isinstance(chosen, range):
                shape.append(len(chosen))
                steps.append(chosen.step * step)
            offset += step * (chosen.start if isinstance(chosen, range) else chosen)
        return self.strided(tuple(shape), tuple(steps), offset)


@functools.lru_cache(maxsize=4096)
def steps_of(shape: Shape, strides: Shape, dtype: DType) -> Shape:
    is_usable = dtype.isnative and dtype.itemsize and 0 not in shape
    if (
        not is_usable
        or (steps := element_steps(shape, strides, dtype.itemsize, len(shape))) is None
    ):
        raise Unplannable
    return steps


@functools.lru_cache(maxsize=4096)
def axis_order(shape: Shape, steps: Shape) -> Shape:
    """The axes from the outermost. One that is repeated is outermost, and one of length 1 stays."""
    long = [axis for axis, length in enumerate(shape) if length > 1]
    ordered = iter(sorted(long, key=lambda axis: -abs(steps[axis]) or -math.inf))
    return tuple([next(ordered) if length > 1 else axis for axis, length in enumerate(shape)])


@functools.lru_cache(maxsize=4096)
def _reshaped_steps(old: Shape, steps: Shape, new: Shape) -> Shape | None:
    """Each new axis must take a whole factor of one of the old loops."""
    loops, found = merged(map(Loop, old, zip(steps))), []
    for length in reversed(new):
        if length == 1:
            found.append(0)
            continue
        left, (step,) = loops.pop()
        if left % length:
            return None
        found.append(step)
        loops += [Loop(left // length, (step * length,))] if left > length else []
    return tuple(reversed(found))
