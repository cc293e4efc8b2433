"""Finding sizes at which a length stops following its formula, so that probes can go there.

`x[:, :512]` is as long as x, and `x[:, ::64]` has one column, for as long as x is short. Probes
that stayed short would take these for facts.
"""

from __future__ import annotations

import collections
import enum
import itertools
import math
import numbers
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.autograd.ops.indexes import filled
from chainer_lite.autograd.ops.indexing import GetItem
from chainer_lite.kernels.common.windows import Window
from chainer_lite.onnx.capture.tape import Call, Constant, Number, Tape, Value
from chainer_lite.onnx.converters.shapes import length_of_axis
from chainer_lite.onnx.errors import refusal
from chainer_lite.tracing.numpy_calls import leaves

_LEAST_STEPS = 3  # since any two points lie on a line
_ENDLESS = 2**31 - 1  # a bound like this stands for the end of the axis

# By the names that `operator` and NumPy have for them.
_THRESHOLDS = {"minimum", "maximum", "fmin", "fmax", "clip", "lt", "le", "gt", "ge"}
_THRESHOLDS |= {"less", "less_equal", "greater", "greater_equal"}
_EQUALITIES = {"eq", "ne", "equal", "not_equal"}
_DIVISIONS = {"floordiv", "floor_divide", "mod", "remainder", "fmod"}
_ROUNDINGS = {"floor", "ceil", "trunc", "rint", "round", "around"}
_CONVERSIONS = {"astype", "array", "asarray", "asanyarray"}
_SMOOTH = {"add", "sub", "subtract", "mul", "multiply", "truediv", "divide", "neg", "negative"}
_SMOOTH |= {"pow", "power", "square", "sqrt", "exp", "log", "log2", "log10"}
_SMOOTH |= {"sum", "prod", "lshift", "left_shift", "invert"}
_MASKINGS = {"and_", "or_", "bitwise_and", "bitwise_or"}


class Kind(enum.Enum):
    THRESHOLD = enum.auto()  # at a position of 0
    EQUALITY = enum.auto()  # that holds only there
    STEPS = enum.auto()  # at each whole position


class Kink(NamedTuple):
    """`position` tells where one probe stands."""

    kind: Kind
    position: float


class Goal(NamedTuple):
    """Lengths for some named axes, with the call that asks for them."""

    sizes: dict[str, int]
    call: Call


def _plain(thing: Any) -> Any:
    return thing.number if isinstance(thing, Number) else thing


def _array_of(thing: Any) -> Any:
    return thing.array if isinstance(thing, Constant) else thing


def _axes_taken(part: Any) -> int:
    is_mask = isinstance(part, Value | Constant) and _array_of(part).dtype == bool
    return len(_array_of(part).shape) if is_mask else part is not None and part is not Ellipsis


def _of_slice(part: slice, n: int) -> Iterator[Kink]:
    given = map(_plain, leaves(part))
    start, stop, step = [int(x) if isinstance(x, numbers.Integral) else None for x in given]
    bounds = [at for at in (start, stop) if at is not None and abs(at) < _ENDLESS]
    margins = [*bounds, *[n - abs(at) for at in bounds]]
    margins += [b - a for a, b in itertools.pairwise([at + n * (at < 0) for at in bounds])]
    yield from [Kink(Kind.THRESHOLD, margin) for margin in margins]
    if step is not None and abs(step) > 1:
        yield Kink(Kind.STEPS, len(range(n)[start : stop : step // abs(step)]) / abs(step))


def _of_index(x: Any, index: tuple[Any, ...]) -> Iterator[Kink]:
    shape, axis = _array_of(x).shape, 0
    for part in index:
        if isinstance(part, slice):
            yield from _of_slice(part, shape[axis])
        axis += len(shape) - sum(map(_axes_taken, index)) if part is Ellipsis else _axes_taken(part)


def _of_shape(call: Call, is_measured: bool) -> Iterator[Kink]:
    """The kinks of a call that works out the shape of its result.

    A model raises past the end of a table, unless it measures what it has got of that.
    """
    first, *rest = call.arguments or (None,)
    if call.key is GetItem or call.key is operator.getitem:
        is_op = call.key is GetItem
        x, index = (rest[0], filled(first["index"], rest[1:])) if is_op else (first, rest[0])
        if isinstance(x, Value) or (isinstance(x, Constant) and is_measured):
            yield from _of_index(x, index if type(index) is tuple else (index,))
    elif call.key is np.arange:
        yield Kink(Kind.STEPS, _steps_of_range(*call.arguments, **call.keywords))
    for window in first.values() if isinstance(first, dict) else ():
        if isinstance(window, Window):
            for n, stride in zip(window.in_size, window.stride, strict=True):
                yield from [Kink(Kind.STEPS, n / stride)] * (stride > 1)


def _steps_of_range(start: Any, stop: Any = None, step: Any = 1, *_: Any, **__: Any) -> float:
    bounds = list(map(_plain, (0, start, step) if stop is None else (start, stop, step)))
    are_numbers = all(isinstance(x, int | float | np.number) for x in bounds)
    return float((bounds[1] - bounds[0]) / bounds[2]) if are_numbers else 0.0


def _positions(name: str, x: Any, others: list[Any]) -> tuple[Kind, list[Any]] | None:
    """The kinks of arithmetic on these arrays, or None if they are not known."""
    if name in _THRESHOLDS | _EQUALITIES:
        return Kind.THRESHOLD if name in _THRESHOLDS else Kind.EQUALITY, [x - y for y in others]
    if name in ("abs", "absolute", "sign"):
        return Kind.THRESHOLD, [x]
    if name in ("min", "max", "amin", "amax"):
        return Kind.THRESHOLD, [np.subtract.outer(x, x)]
    if name in _DIVISIONS:
        return Kind.STEPS, [x / others[0]]
    if name in _ROUNDINGS | _CONVERSIONS:
        return Kind.STEPS, [x]
    if name in ("rshift", "right_shift"):
        return Kind.STEPS, [x / 2 ** others[0]]
    if name in _MASKINGS:  # as in `n & 7` and `n & ~7`
        return Kind.STEPS, [x / (abs(others[0]) + (others[0] > 0))]
    return None


def _numbers_of(thing: Any) -> Any:
    if isinstance(thing, tuple | list):
        return list(map(_numbers_of, thing))
    return thing.numbers if isinstance(thing, Value) else _array_of(_plain(thing))


@np.errstate(all="ignore")
def _of_arithmetic(call: Call) -> list[Kink]:
    """The kinks of a call that computes a number from sizes."""
    name = call.key if isinstance(call.key, str) else getattr(call.key, "__name__", "")
    given = [*call.arguments, *call.keywords.values()]
    if all(x.numbers is not None for x in _values(given, Value)):
        arrays = [x for x in map(np.asarray, _numbers_of(given)) if x.dtype.kind in "biuf"]
        is_exact = arrays[0].dtype.kind != "f" or call.results[0].dtype.kind == "f"
        is_logic = name in _MASKINGS | {"where"} and arrays[0].dtype == bool
        is_pick = name == "getitem" and not _values(given[1:], Number | Value)
        if name in _SMOOTH or (name in _CONVERSIONS and is_exact) or is_logic or is_pick:
            return []
        x, *others = [array.astype(float) for array in arrays]
        if found := _positions(name, x, others):
            return [Kink(found[0], at) for each in found[1] for at in np.ravel(each).tolist()]
    remedy = "Use arithmetic on single numbers, np.minimum, np.maximum and np.where"
    raise refusal(f"computes a size or a setting with {call.label}", call.place.line, remedy)


def _values(thing: Iterable[Any], kind: Any) -> list[Value]:
    return [getattr(x, "value", x) for x in leaves(list(thing)) if isinstance(x, kind)]


def _deciding(tape: Tape) -> set[Call]:
    """The calls whose results become settings. Any other arithmetic is exported as it stands."""
    wanted, calls = set[Value](), set[Call]()
    for call in reversed(tape.calls):
        given = (*call.arguments, *call.keywords.values())
        if not wanted.isdisjoint(call.results) and call.key is not length_of_axis:
            calls.add(call)
            wanted.update(_values(given, Number | Value))
        elif not call.is_elementwise and any(
            y and y.shape and y.numbers is None for y in call.results
        ):
            wanted.update(_values(given, Number))
        wanted.update(_values(call.numbers, Number))
    return calls


def _measured(tape: Tape) -> set[Value]:
    """The arrays that hold no data, and whose lengths the model reads, perhaps after some work."""
    found = set[Value]()
    for call in reversed(tape.calls):
        if call.key is length_of_axis or not found.isdisjoint(call.results):
            found.update([x for x in _values(call.arguments, Value) if not x.has_data])
    return found


def _kinks(tape: Tape) -> Iterator[tuple[Any, Call, Kink]]:
    """Each has a key, which is the same in all the probes."""
    deciding, measured, counts = _deciding(tape), _measured(tape), collections.Counter[Any]()
    for call in tape.calls:
        is_measured = not measured.isdisjoint(call.results)
        for kink in _of_arithmetic(call) if call in deciding else _of_shape(call, is_measured):
            counts[site := (call.place.stack, call.key, kink.kind)] += 1
            yield (site, counts[site]), call, kink


def _wanted(kind: Kind, seen: Sequence[float], direction: float) -> list[float]:
    """Positions that are yet to be visited. With longer axes, a position moves in `direction`."""
    low, high = min(seen), max(seen)
    if kind is Kind.EQUALITY:
        return [] if 0 in seen else [0]
    if kind is Kind.THRESHOLD:
        return [] if low < 0 < high else [math.copysign(n, -low - high) for n in (1, 4)]
    if len(set(map(math.floor, seen))) >= _LEAST_STEPS:
        return []
    return [math.floor(high if direction > 0 else low) + 0.5 + direction * n for n in (1, 2)]


def _is_monotone(line: dict[int, float]) -> bool:
    """Otherwise the position is fixed or periodic."""
    pairs = itertools.pairwise(sorted(line.items()))
    return len({b > a for (_, a), (_, b) in pairs if a != b}) == 1


def _lengths(kind: Kind, seen: Sequence[float], line: dict[int, float]) -> list[int]:
    """Extrapolate from the positions along one axis."""
    if not _is_monotone(line):
        return []
    points = sorted(line.items())
    last = points[-1]
    middle = max([point for point in points if 3 * point[0] <= 2 * last[0]], default=points[0])
    direction, lengths = math.copysign(1, last[1] - points[0][1]), []
    for position in _wanted(kind, seen, direction):
        is_ahead = (position - last[1]) * direction > 0
        (n0, at0), (n1, at1) = (middle, last) if is_ahead else (last, points[0])
        if at0 != at1:
            length = round(n1 + (position - at1) * (n1 - n0) / (at1 - at0), 6)
            lengths.append(math.ceil(length) if is_ahead else math.floor(length))
    return [length for length in lengths if length > 0]


def _moves(
    kind: Kind, seen: Sequence[float], lines: dict[str, dict[int, float]], example: dict[str, int]
) -> list[dict[str, int]]:
    """Move the axis that needs the least, or else several, as `np.minimum(height, width)` needs."""
    alone = {axis: found for axis, line in lines.items() if (found := _lengths(kind, seen, line))}
    nearest = sorted(alone, key=lambda axis: max(alone[axis]) / example[axis])[:1]
    moves = [{axis: length} for axis in nearest for length in alone[axis]]
    if any(length > example[axis] for move in moves for axis, length in move.items()):
        return moves
    joint = {}
    for axis, line in lines.items():
        rising = {n: at for n, at in line.items() if n <= example[axis]}
        if _is_monotone(line) and (found := _lengths(kind, seen, rising)):
            joint[axis] = found
    together = [dict(zip(joint, each, strict=True)) for each in zip(*joint.values(), strict=False)]
    return moves + together * (len(joint) > 1)


def goals(tapes: Sequence[Tape]) -> list[Goal]:
    """The lengths that would take the probes past each kink. The first tape is the example's."""
    example, found = tapes[0].sizes, []
    probes: dict[Any, list[tuple[Tape, Call, Kink]]] = collections.defaultdict(list)
    for tape in tapes:
        for key, call, kink in _kinks(tape):
            if math.isfinite(kink.position) and (tape is tapes[0] or key in probes):
                probes[key].append((tape, call, kink))
    for visits in probes.values():
        (_, call, first), seen = visits[0], [kink.position for *_, kink in visits]
        lines = {
            axis: {
                tape.sizes[axis]: kink.position
                for tape, _, kink in visits
                if tape.sizes | {axis: example[axis]} == example
            }
            for axis in example
        }
        found += [Goal(sizes, call) for sizes in _moves(first.kind, seen, lines, example)]
    return found
