"""Finding the formula of a number or an array that our own functions have worked out from sizes.

They do so with plain integers, as when `linear` folds its batch axes. What they get is a length of
an array at hand, a product of such lengths, or a number that they were given, perhaps scaled and
shifted. The probes tell which. Users' code never needs this, since its sizes are traced.
"""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from chainer_lite.backends.dtypes import FLOAT64, is_float
from chainer_lite.onnx.errors import Unsupported
from chainer_lite.onnx.graph import Graph, Tensor
from chainer_lite.onnx.varying import Varying, each, is_same, joined, varies

_POWERS = (1, -1, 0.5, -0.5)  # of a size, in a float such as a mean's factor
_LARGEST_DIVISOR = 1 << 10


class Fitter:
    """`numbers` are those that the function at work was given."""

    def __init__(self) -> None:
        self.numbers: Sequence[Varying] = ()
        # The latest array with each set of varying lengths. A function's operands are the latest.
        self._at_hand: collections.OrderedDict[Any, list[Varying]] = collections.OrderedDict()

    def touch(self, x: Tensor) -> None:
        if x.array is None and (lengths := list(filter(varies, x.shape))):
            self._at_hand[key := tuple([n.values for n in lengths])] = lengths
            self._at_hand.move_to_end(key)

    def __call__(self, graph: Graph, wanted: Varying) -> Tensor:
        sample = wanted.values[0]
        if not is_same(sample, wanted.values[1]):
            raise Unsupported(
                "it gets other numbers at the model's second call than at its first. The model "
                "must not draw random numbers, keep a state, or compute in another thread"
            )
        if isinstance(sample, np.ndarray):
            return self._array(graph, wanted)
        if isinstance(sample, int | np.integer):
            return graph.tensor(self._integer(wanted.values))
        if isinstance(sample, float | np.floating):
            return self._float(graph, wanted.values)
        raise _no_formula(sample)

    def _sizes(self) -> Iterator[Varying]:
        for lengths in reversed(self._at_hand.values()):
            for count in range(1, len(lengths) + 1):
                for first, *others in itertools.combinations(lengths, count):
                    yield math.prod(others, start=first)

    def _integer(self, values: tuple[int, ...]) -> Varying:
        given = [x for x in self.numbers[::-1] if isinstance(x.values[0], int | np.integer)]
        for sizes in (given, list(self._sizes())):
            for size in sizes:
                if size.values == values:
                    return size
            for size in sizes:
                if line := _line_through(size.values, values):
                    slope, offset = line
                    divisor = math.lcm(slope.denominator, offset.denominator)
                    return (size * int(slope * divisor) + int(offset * divisor)) // divisor
        raise _no_formula(values[0])

    @np.errstate(all="ignore")
    def _float(self, graph: Graph, values: tuple[float, ...]) -> Tensor:
        for number in self.numbers[::-1]:
            if number.values == values:
                return graph.tensor(number, FLOAT64)
        for size, power in itertools.product([*self.numbers, *self._sizes()], _POWERS):
            xs, roots = np.array(size.values, float), np.array(values) ** (1 / power)
            if len(set(xs)) > 2 and np.isfinite([xs, roots]).all():
                slope, offset = np.polyfit(xs, roots, 1)
                if np.allclose(
                    (slope * xs + offset) ** power, values, 0, 1e-10 * max(map(abs, values))
                ):
                    root = graph.Add(
                        graph.Mul(graph.tensor(size, FLOAT64), np.array(slope)), np.array(offset)
                    )
                    result: Tensor = graph.Pow(root, np.array(power, FLOAT64))
                    return result
        raise _no_formula(values[0])

    def _array(self, graph: Graph, wanted: Varying) -> Tensor:
        """One that repeats along the axes that vary, or that counts up along one of them."""
        shape = tuple(map(joined, zip(*[x.shape for x in wanted.values], strict=True)))
        axes, dtype = [at for at, n in enumerate(shape) if varies(n)], wanted.values[0].dtype
        if math.prod(wanted.values[0].shape) == 1 and not axes:
            number = graph.tensor(each(np.ndarray.item, wanted), dtype)
            return graph.reshape(number, shape)
        first = tuple([slice(1) if varies(n) else slice(None) for n in shape])
        core = next(x[first] for x in wanted.values if x.size or x is wanted.values[-1])
        if all(np.array_equal(x, np.broadcast_to(core, x.shape)) for x in wanted.values):
            return graph.cast(graph.Expand(core, shape), dtype)
        for axis in () if is_float(dtype) else axes:
            ones = [1] * (len(shape) - 1 - axis)
            counts = [core + np.arange(x.shape[axis]).reshape(-1, *ones) for x in wanted.values]
            if all((x == count).all() for x, count in zip(wanted.values, counts, strict=True)):
                steps = graph.reshape(graph.Range(0, shape[axis], 1), [-1, *ones])
                return graph.cast(graph.Expand(graph.Add(steps, core.astype(int)), shape), dtype)
        raise Unsupported(
            f"it gets an array of shape {wanted.values[0].shape} that changes with a size, and was "
            "made out of the export's sight"
        )


def _line_through(xs: Sequence[int], ys: Sequence[int]) -> tuple[Fraction, Fraction] | None:
    """The slope and the offset. Any two points lie on a line, so it takes a third."""
    points = sorted({(int(x), int(y)) for x, y in zip(xs, ys, strict=True)})
    (x0, y0), (x1, y1) = points[0], points[-1]
    if len(points) < 3 or x0 == x1:
        return None
    slope = Fraction(y1 - y0, x1 - x0)
    fits = slope.denominator <= _LARGEST_DIVISOR and all(
        y == y0 + slope * (x - x0) for x, y in points
    )
    return (slope, y0 - slope * x0) if fits else None


def _no_formula(sample: Any) -> Unsupported:
    return Unsupported(f"its setting {sample!r} changes with a size, in a way that has no formula")
