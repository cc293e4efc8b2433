"""Running one call of NumPy's on traced arrays, and telling the tracer what it does.

A pure call is a kernel, and one that writes to an array is an effect. Any other concretizes its
arguments.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import is_array, is_gpu_array
from chainer_lite.backends.tracers import Proxy, active_tracer
from chainer_lite.kernels.arrays.numpy_call import (
    Routine,
    Scalar,
    Slice,
    array_call,
    array_fill,
    array_write,
    run,
)
from chainer_lite.tracing.numpy_purity import LAYOUT_FUNCTIONS, Facts, by_name, facts_of, parameters

_NO_VALUE = getattr(np, "_NoValue", None)  # the default that NumPy's own wrappers pass on
_NUMBERS = (bool, int, float, complex)
_LITERALS = {*_NUMBERS, str, range, type(None), type(...), type(_NO_VALUE)}


def leaves(value: Any) -> Iterator[Any]:
    """What is in nested tuples, lists and slices."""
    if type(value) is slice:
        value = value.start, value.stop, value.step
    if issubclass(type(value), tuple | list):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def _boxed(value: Any) -> Any:
    """An argument as a kernel takes it."""
    if isinstance(value, Proxy):
        return Scalar(value._array) if value._is_scalar else value._array
    if type(value) is slice and any(isinstance(x, Proxy) or is_array(x) for x in leaves(value)):
        return Slice(_boxed(value.start), _boxed(value.stop), _boxed(value.step))
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(map(_boxed, value))
    return value


def _arguments(args: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[Any, Any]:
    return _boxed(tuple(args)), _boxed(tuple(keywords.items()))


def _is_inert(value: Any) -> bool:
    """Whether NumPy's work on it runs nobody else's code, and sizes no dtype by the data."""
    value = value._array if isinstance(value, Proxy) else value
    if type(value) is np.ndarray or isinstance(value, np.generic) or is_gpu_array(value):
        return not value.dtype.hasobject and value.dtype.kind not in "SUT"
    if isinstance(value, type):
        return value in _NUMBERS or issubclass(value, np.generic)
    return type(value) in _LITERALS or isinstance(value, np.dtype)


def _is_followed(result: Any) -> bool:
    """Whether a tracer can follow all that is in a result."""
    if isinstance(result, tuple):
        return all(map(_is_followed, result))
    items = result if type(result) is list and result else [result]
    return all(is_array(item) and _is_inert(item) for item in items)


def _name(routine: Any) -> str:
    if isinstance(routine, str):
        return f"`.{routine}`"
    is_numpys = isinstance(routine, np.ufunc) or "numpy" in str(getattr(routine, "__module__", ""))
    return f"`{'numpy.' * is_numpys}{getattr(routine, '__name__', type(routine).__name__)}`"


def _concretize(routine: Routine, given: list[Any]) -> None:
    for value in given:
        if isinstance(value, Proxy):
            active_tracer().concretize(value, _name(routine))


def _with_proxies(result: Any, given: list[Any]) -> Any:
    if type(result) is Scalar:
        return active_tracer().proxy(result.array, True)
    if isinstance(result, tuple | list):
        items = [_with_proxies(item, given) for item in result]
        return getattr(result, "_make", type(result))(items)
    if not (is_array(result) and _is_inert(result)):
        return result
    same = [x for x in given if isinstance(x, Proxy) and x._array is result]
    return same[0] if same else active_tracer().proxy(result)


def write(target: Any, routine: Routine, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Make a call that does nothing but write to an array. Return that array's proxy."""
    call = routine, *_arguments(args, keywords)
    if isinstance(target, Proxy):
        active_tracer().effect(array_write, (target._array, *call))
        return target
    return active_tracer().proxy(active_tracer().effect(array_fill, (target, *call)))


def _targets(facts: Facts, named: Mapping[str, Any], first: Sequence[Any]) -> list[Any] | None:
    """What a call writes to: nothing, or one array. None if it may be anything else."""
    if named.get("overwrite_input", False) is not False or (facts.writes and not first):
        return None
    targets = [x for x in leaves(first if facts.writes else named.get("out")) if x is not None]
    return targets if len(targets) < 2 and all(map(is_array, targets)) else None


def computed(routine: Routine, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Make a call that is known to be pure, and check that a tracer can follow its result."""
    given = list(leaves((args, tuple(keywords.values()))))
    result = array_call(routine, *_arguments(args, keywords))
    sizes = _boxed(list(leaves(parameters(routine, args, keywords))))
    if any(result is x for x in sizes) and result is not _boxed(args[0] if args else None):
        active_tracer().graph_break(f"gives {_name(routine)} its `out` by position")
    # A traced number may decide how many results there are, as in `np.split` and `[x] * n`.
    has_count = any(type(x) is Scalar or (is_array(x) and x.ndim == 0) for x in sizes)
    is_sequence = isinstance(result, tuple | list) and type(result) is not Scalar
    if not _is_followed(result) or (is_sequence and (has_count or routine is operator.mul)):
        _concretize(routine, given)
    return _with_proxies(result, given)


def call(routine: Routine, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Return what NumPy does, with a proxy for each array and scalar."""
    given = list(leaves((args, tuple(keywords.values()))))
    if routine in LAYOUT_FUNCTIONS:
        if routine is np.size:
            _concretize(routine, list(leaves((args[1:], keywords.get("axis")))))
        return run(routine, *_arguments(args, keywords))
    facts, named = facts_of(routine), by_name(routine, args, keywords)
    if routine is np.nan_to_num and named.get("copy", True) is not True:
        named["out"] = named["x"]
    targets = facts and _targets(facts, named, args[:1])
    if facts is None or targets is None or not all(map(_is_inert, given)):
        _concretize(routine, given)
        return run(routine, *_arguments(args, keywords))
    if not targets:
        return computed(routine, args, keywords)
    written = write(targets[0], routine, args, keywords)
    return None if facts.writes else written
