"""What all file formats share: how a value becomes a stored array, and comes back."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from chainer_lite.autograd.variable import Variable, as_array
from chainer_lite.backends.arrays import Array, Shape, is_array, is_gpu_array, to_host
from chainer_lite.backends.devices import copyto
from chainer_lite.backends.dtypes import is_float
from chainer_lite.support.extras import import_extra

FORMAT_VERSION = 1
VERSION_KEY = "chainer_lite format"
FROM_DICT_KEY = "chainer_lite from a dict"  # marks a file whose keys may be any framework's
MAX_DEPTH = 1000  # of a key. Python's own limit on recursion stops a model before that.
_BLOCK_SIZE = 1 << 20  # elements


class DamagedFile(ValueError):
    """A file cannot be read, whatever it is loaded into."""


def check_version(version: int, source: str) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{source} has format version {version}, but this release of chainer_lite reads only "
            f"up to {FORMAT_VERSION}. Upgrade it."
        )


def check_depth(key: str, action: str) -> None:
    if key.count("/") >= MAX_DEPTH:
        raise ValueError(f"Cannot {action}: {key[:40]!r}... has more than {MAX_DEPTH} levels.")


def join(path: str, key: str) -> str:
    return "/".join(part for part in (path.strip("/"), key.strip("/")) if part)


def listed(names: Iterable[str], limit: int = 5) -> str:
    quoted = list(map(repr, names))
    more = f" and {len(quoted) - limit} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + more


def is_none(stored: Array) -> bool:
    return bool(stored.dtype == object and stored.shape == () and stored[()] is None)


def to_stored(key: str, value: Any) -> Array:
    """The value as an array, which may share its memory or its GPU. None is one that holds it."""
    check_depth(key, "save")
    array = as_array(value)
    stored: Array = array if is_gpu_array(array) else to_host(array)
    if stored.dtype.hasobject and not is_none(stored):
        raise TypeError(
            f"Cannot save {key!r}: a {type(value).__name__} like this would need pickle. Store "
            "arrays, numbers or text, such as `json.dumps(value)`."
        )
    return stored


def blocks(shape: Shape, multiple: int = 1) -> Iterator[Any]:
    """Indexes that cut an array into runs of rows, so that converting it takes little memory."""
    if math.prod(shape) <= _BLOCK_SIZE:
        yield ...
        return
    rows = max(_BLOCK_SIZE // math.prod(shape[1:]) // multiple, 1) * multiple
    for start in range(0, shape[0], rows):
        yield slice(start, start + rows)


def raw_blocks(array: Array, dtype: np.dtype[Any]) -> Iterator[memoryview]:
    """The bytes of an array on any device, in `dtype` and in C order."""
    for rows in blocks(array.shape):
        yield np.ascontiguousarray(to_host(array[rows]), dtype).reshape(-1).view(np.uint8).data


def is_deferred(value: Any) -> bool:
    return isinstance(value, Variable) and value._is_deferred


def is_bfloat16(array: Array) -> bool:
    """Files hold such an array as float32, which is exact and which any program can read."""
    return array.dtype.kind == "V" and is_float(array.dtype)


def as_bfloat16(array: Array) -> Array:
    return array.astype(import_extra("ml_dtypes", "Loading a bfloat16 array").bfloat16)


def check_fit(place: str, shape: Shape, dtype: np.dtype[Any], value: Any) -> None:
    """Raise if no array of this shape and dtype can take the place of `value`."""
    if value is None or dtype.hasobject or isinstance(value, list | tuple):
        return
    target = value if is_deferred(value) else as_array(value)
    if is_array(target) or is_deferred(target):
        if shape != target.shape:
            raise ValueError(f"{place} has shape {shape}, but {target.shape} is needed.")
        if not _is_numeric(dtype) and _is_numeric(target.dtype):
            raise _misfit(place, dtype, target.dtype)
    elif math.prod(shape) != 1:
        raise ValueError(f"{place} has shape {shape}, but a single value is needed.")
    elif isinstance(value, str | bytes) != (dtype.kind in "SU"):
        raise ValueError(f"{place} is {dtype}, but a {type(value).__name__} is needed.")


def _is_numeric(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufc" or is_float(dtype)


def _misfit(place: str, stored: np.dtype[Any], needed: np.dtype[Any]) -> ValueError:
    return ValueError(f"{place} is {stored}, and its values do not fit in {needed}.")


def from_stored(place: str, stored: Array, value: Any) -> Any:
    """What takes the place of `value`. An array is filled in place, and keeps its dtype."""
    if is_none(stored):
        return None
    if value is None:
        return stored
    check_fit(place, stored.shape, stored.dtype, value)
    if is_deferred(value):
        with value.device.create_context():
            value = value.xp.empty(value.shape, value.dtype)
    if is_array(target := as_array(value)):
        for rows in [...] if stored.dtype == target.dtype else blocks(stored.shape):
            copyto(target[rows], _converted(place, stored[rows], target.dtype))
        return value
    if isinstance(value, list | tuple):
        return type(value)(stored.tolist())
    if isinstance(value, np.floating):
        return _converted(place, stored, value.dtype).flat[0]
    item = stored.item()
    if type(value) in (int, float) and stored.dtype in (np.float16, np.float32):
        return stored.flat[0]  # going on in float64 would give other digits
    # What starts as the integer 0 has often become a fraction by the time it is saved.
    if isinstance(item, float) and isinstance(value, int | np.integer) and not item.is_integer():
        return item
    if isinstance(item, str) and type(value) is bytes:
        return item.encode()
    return item.decode() if isinstance(item, bytes) and type(value) is str else type(value)(item)


def _converted(place: str, stored: Array, dtype: np.dtype[Any]) -> Array:
    if stored.dtype == dtype:
        return stored
    if is_float(stored.dtype) and is_float(dtype) and dtype.itemsize > stored.itemsize:
        return stored.astype(dtype)
    are_integers = stored.dtype.kind in "biu" and dtype.kind in "biu"
    if is_float(dtype) and (is_float(stored.dtype) or stored.dtype.kind in "biu"):
        with np.errstate(over="ignore"):
            converted = stored.astype(dtype)
        if np.array_equal(np.isfinite(converted), np.isfinite(stored)):
            return converted
    elif np.can_cast(stored.dtype, dtype, "same_kind") or are_integers:
        converted = stored.astype(dtype)
        if np.array_equal(converted, stored):
            return converted
    raise _misfit(place, stored.dtype, dtype)
