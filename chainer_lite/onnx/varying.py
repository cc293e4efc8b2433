"""What differs between the probes, and so depends on the sizes of the named axes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from chainer_lite.onnx.errors import Unsupported

if TYPE_CHECKING:
    from chainer_lite.onnx.graph import Graph, Tensor


class Varying:
    """One value for each probe. As the input of a node, it is computed when the model runs.

    `source` makes the scalar that it is known to be. Without one, `fitting` looks for a formula.
    Integers take `+`, `-`, `*` and, if they are not negative, `//`. `==` is true only if it is in
    every probe, and an order must be the same in all.
    """

    def __init__(self, values: Iterable[Any], source: Callable[[Graph], Tensor] | None = None):
        self.values, self.source = tuple(values), source

    def __repr__(self) -> str:
        return f"<varying, such as {self.values[0]!r}>"

    def __eq__(self, other: object) -> bool:
        return each(is_same, self, other) is True

    def __hash__(self) -> int:
        return hash(self.values) if len(set(self.values)) > 1 else hash(self.values[0])

    def _needs_fixed(self, *_: Any) -> NoReturn:
        raise Unsupported(
            f"ONNX needs a fixed value where it has one that varies, {self.values[0]!r}"
        )

    __bool__ = __index__ = __float__ = __iter__ = __len__ = __array__ = _needs_fixed

    def _arithmetic(self, function: Any, node: str, a: Any, b: Any) -> Varying:
        values = map(function, values_of(a, len(self.values)), values_of(b, len(self.values)))
        return Varying(values, lambda graph: graph.node(node, a, b))

    def __add__(self, other: Any) -> Varying:
        return self._arithmetic(operator.add, "Add", self, other)

    def __sub__(self, other: Any) -> Varying:
        return self._arithmetic(operator.sub, "Sub", self, other)

    def __rsub__(self, other: Any) -> Varying:
        return self._arithmetic(operator.sub, "Sub", other, self)

    def __mul__(self, other: Any) -> Varying:
        return self._arithmetic(operator.mul, "Mul", self, other)

    def __floordiv__(self, other: Any) -> Varying:
        return self._arithmetic(operator.floordiv, "Div", self, other)

    def __neg__(self) -> Varying:
        return 0 - self

    __radd__, __rmul__ = __add__, __mul__

    def __lt__(self, other: Any) -> bool:
        return bool(each(operator.lt, self, other))

    def __le__(self, other: Any) -> bool:
        return bool(each(operator.le, self, other))

    def __gt__(self, other: Any) -> bool:
        return bool(each(operator.gt, self, other))

    def __ge__(self, other: Any) -> bool:
        return bool(each(operator.ge, self, other))


class TracedNumber(Varying):
    """A number that the model has computed from sizes. It may be the same in all the probes."""

    def __init__(self, values: Iterable[Any], tensor: Tensor) -> None:
        super().__init__(values, lambda graph: tensor)
        self.tensor = tensor


def values_of(thing: Any, count: int) -> tuple[Any, ...]:
    """What a Varying, a tuple that holds some, or anything fixed is in each of `count` probes."""
    if type(thing) is tuple and thing:
        return tuple(zip(*[values_of(part, count) for part in thing], strict=True))
    return thing.values if isinstance(thing, Varying) else (thing,) * count


def is_same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return bool(np.array_equal(a, b))
    return bool(a == b or (a != a and b != b))


def joined(values: Iterable[Any]) -> Any:
    """The value that all the probes have, or else a Varying."""
    first, *others = values = tuple(values)
    return first if all(is_same(first, other) for other in others) else Varying(values)


def _probe_count(thing: Any) -> int:
    if type(thing) is tuple:
        return max(map(_probe_count, thing), default=1)
    return len(thing.values) if isinstance(thing, Varying) else 1


def each(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function on each probe's values. The result is plain if it is the same in all."""
    count = _probe_count(arguments)
    return joined(map(function, *[values_of(x, count) for x in arguments]))


def varies(thing: Any) -> bool:
    """Tell whether this is a Varying, or a tuple that holds one."""
    return any(map(varies, thing)) if isinstance(thing, tuple) else isinstance(thing, Varying)
