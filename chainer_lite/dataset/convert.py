"""Turning a list of examples into arrays on a device."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.errors import InvalidType
from chainer_lite.backends.arrays import Array, is_array, is_gpu_array, to_host
from chainer_lite.backends.devices import DeviceSpec, GpuDevice, get_device, get_device_from_array
from chainer_lite.backends.dtypes import DType, is_float
from chainer_lite.dataset.collation import are_numbers, is_collated, is_tensor


class Converter:
    """The base class of converters that are given a `Device` or None, and never a device id."""

    def __call__(self, batch: Any, device: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(batch, device).")


class _FunctionConverter(Converter):
    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self._function = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if len(args) > 1 and args[1] is not None:
            args = (args[0], get_device(args[1]), *args[2:])
        elif kwargs.get("device") is not None:
            kwargs["device"] = get_device(kwargs["device"])
        return self._function(*args, **kwargs)

    def __reduce__(self) -> str | tuple[Any, ...]:
        # Used as a decorator, this object has taken its function's name.
        name: str = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return type(self), (self._function,)


def converter() -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return a decorator that makes a function `f(batch, device)` a `Converter`.

    However the caller names the device, the function receives a `Device` or None.
    """
    return _FunctionConverter


def call_converter(converter: Callable[..., Any], batch: Any, device: DeviceSpec) -> Any:
    """Give a `Converter` a Device, and a plain function a device id. None stays None."""
    if device is not None:
        device = get_device(device)
        if not isinstance(converter, Converter):
            device = device.device.id if isinstance(device, GpuDevice) else -1
    return converter(batch, device)


def to_device(device: DeviceSpec, x: Any) -> Any:
    """Send an array to a device, or a list, tuple or mapping of them. A mapping gives a dict.

    If `device` is None, `x` stays as it is.
    """
    if device is None:
        return x
    if isinstance(x, Mapping):
        return {key: to_device(device, value) for key, value in x.items()}
    if isinstance(x, list | tuple) and any(isinstance(item, Mapping) for item in x):
        sent = [to_device(device, item) for item in x]
        return sent if isinstance(x, list) else tuple(sent)
    _refuse_masked("to_device", [x])
    return get_device(device).send(x)


def _refuse_masked(caller: str, values: Sequence[Any]) -> None:
    """NumPy would put the numbers that a mask hides into the batch. An empty mask hides none."""
    if (ma := sys.modules.get("numpy.ma")) is None:
        return
    suspects = (ma.MaskedArray, list, tuple)
    while values and any(issubclass(kind, suspects) for kind in set(map(type, values))):
        if any(isinstance(value, ma.MaskedArray) and ma.is_masked(value) for value in values):
            raise InvalidType(
                f"{caller} would lose the mask of a masked array. Give it `x.filled(value)`, and "
                "`numpy.ma.getmaskarray(x)` as another item if the model needs the mask."
            )
        nested = [value for value in values if isinstance(value, list | tuple)]
        values = list(itertools.chain.from_iterable(nested))


@converter()
def concat_examples(batch: Sequence[Any], device: DeviceSpec = None, padding: Any = None) -> Any:
    """Stack examples along a new first axis, and send the result to `device`.

    Tuples give a tuple of arrays, and mappings a dict. Arrays of different shapes are filled up at
    their ends with `padding`, which may itself be a tuple or a mapping. The result's dtype is wide
    enough for every example, and for the padding where some is written. Integers stay integers.
    An array with masked elements is refused.

    A batch that is collated already, such as a dict of arrays or what a Trainer takes from a
    DataLoader, is only sent to `device`. Tensors and lists of numbers in it become arrays.
    """
    if is_collated(batch):
        return _as_arguments(batch, device, padding)
    if len(batch) == 0:
        raise ValueError("concat_examples: the batch is empty.")
    first = batch[0]
    if not isinstance(first, tuple | Mapping):
        return to_device(device, _concat_arrays(batch, padding))

    _check_same_fields(batch)
    keys: Any = first if isinstance(first, Mapping) else range(len(first))
    columns = {}
    for key in keys:
        column = [example[key] for example in batch]
        try:
            columns[key] = to_device(device, _concat_arrays(column, _padding_for(key, padding)))
        except ValueError as error:
            error.add_note(f"This is about item {key!r} of the examples.")
            raise
    return columns if isinstance(first, Mapping) else tuple(columns.values())


def _as_arguments(batch: Any, device: DeviceSpec, padding: Any) -> Any:
    def converted(part: Any, padding: Any) -> Any:
        if isinstance(part, Mapping):
            return {key: converted(x, padding) for key, x in part.items()}
        if isinstance(part, list) and are_numbers(part):
            part = _concat_arrays(part, padding)
        elif isinstance(part, list | tuple):
            parts = [converted(x, padding) for x in part]
            return parts if isinstance(part, list) else tuple(parts)
        elif is_tensor(part):
            part = np.asarray(part)
        return to_device(device, part) if is_array(part) else part

    if isinstance(batch, Mapping):
        return {key: converted(x, _padding_for(key, padding)) for key, x in batch.items()}
    if isinstance(batch, list | tuple):
        return tuple([converted(x, _padding_for(key, padding)) for key, x in enumerate(batch)])
    return converted(batch, padding)


def _check_same_fields(batch: Sequence[Any]) -> None:
    first = batch[0]
    for number, example in enumerate(batch):
        if isinstance(first, Mapping):
            if missing := set(first).difference(example):
                raise KeyError(f"concat_examples: example {number} lacks the keys {missing}.")
            if len(example) != len(first):
                extra = set(example).difference(first)
                raise KeyError(
                    f"concat_examples: example 0 lacks the keys {extra} of example {number}."
                )
        elif len(example) != len(first):
            raise IndexError(
                f"concat_examples: example {number} has {len(example)} items, but example 0 has "
                f"{len(first)}."
            )


def _padding_for(key: Any, padding: Any) -> Any:
    if not isinstance(padding, tuple | Mapping):
        return padding
    try:
        return padding[key]
    except (LookupError, TypeError):
        raise ValueError(f"concat_examples: padding {padding} has no item {key!r}.") from None


def _concat_arrays(arrays: Sequence[Any], padding: Any) -> Array:
    _refuse_masked("concat_examples", [arrays])
    if isinstance(arrays[0], Mapping):  # NumPy keeps a dict whole, but reads others as their keys
        arrays = [
            dict(x) if isinstance(x, Mapping) and not isinstance(x, dict) else x for x in arrays
        ]
    if padding is not None:
        return _concat_arrays_with_padding(arrays, padding)
    batch = _stacked(arrays)
    if batch.dtype == np.float64 and all(_as_array(x).dtype.kind in "biu" for x in arrays):
        parts = list(map(_as_array, arrays))
        dtype = _integer_dtype(parts)
        return _stacked([part.astype(dtype) for part in parts])
    return batch


def _as_array(value: Any) -> Array:
    return value if is_array(value) else np.asarray(value)


def _integer_dtype(parts: Sequence[Array]) -> DType:
    """One for signed integers together with uint64, which NumPy would round to float64."""
    ends = [int(end) for part in parts if part.size for end in (part.min(), part.max())]
    low, high = min(ends, default=0), max(ends, default=0)
    if low < 0 and high >= 2**63:
        raise ValueError(f"concat_examples: no integer dtype holds both {low} and {high}.")
    return np.dtype(np.int64 if high < 2**63 else np.uint64)


def _stacked(arrays: Sequence[Any]) -> Array:
    try:
        if not is_gpu_array(arrays[0]):
            return np.array(arrays, order="C")
        device = get_device_from_array(arrays[0])
        with device.create_context():
            stacked: Array = device.xp.stack(device.send(list(arrays)))
            return stacked
    except ValueError:
        shapes = [np.shape(array) for array in arrays]
        other = next((i for i, shape in enumerate(shapes) if shape != shapes[0]), None)
        if other is None:
            raise
        raise ValueError(
            f"concat_examples: example {other} has shape {shapes[other]}, but example 0 has "
            f"{shapes[0]}. Pass `padding` to fill the smaller ones, or use a converter of your own."
        ) from None


def _concat_arrays_with_padding(arrays: Sequence[Any], padding: Any) -> Array:
    parts = list(map(_as_array, arrays))
    shapes = {part.shape for part in parts}
    if len(shapes) == 1:
        return _concat_arrays(parts, None)
    if len({len(shape) for shape in shapes}) > 1:
        raise ValueError(
            "concat_examples: padding cannot join examples whose numbers of dimensions differ "
            f"(shapes: {sorted(shapes)})."
        )
    # NumPy calls an empty list float64, which says nothing about the other examples.
    dtypes = {part.dtype for part in parts if part.size} or {part.dtype for part in parts}
    filler = to_host(padding)
    dtype = _widened_for(filler, np.result_type(*dtypes))
    are_integers = all(own.kind in "biu" for own in dtypes)
    if dtype == np.float64 and are_integers and _is_whole(filler):
        dtype = _integer_dtype([*parts, filler])
    shape = (len(parts), *map(max, zip(*shapes, strict=True)))
    device = get_device_from_array(parts[0])
    with device.create_context():
        result: Array = device.xp.full(shape, padding, dtype)
        for row, part in zip(result, parts, strict=True):
            row[tuple(map(slice, part.shape))] = device.send_array(part)
    return result


def _is_whole(padding: Array) -> bool:
    """Whether it is an integer, or a float such as 0.0 that int64 can hold."""
    return padding.dtype.kind in "biu" or _widened_for(padding, np.dtype(np.int64)) == np.int64


def _widened_for(padding: Array, dtype: DType) -> DType:
    """`dtype` if it can hold the padding, and otherwise one that can. Floats may round it."""
    if padding.dtype.kind not in "biuf" or not (is_float(dtype) or dtype.kind in "biuc"):
        return np.result_type(dtype, padding.dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        stored = padding.astype(dtype)
    if dtype.kind in "biu":
        fits = np.array_equal(stored, padding)
    else:
        fits = np.array_equal(np.isfinite(stored), np.isfinite(padding))
    if fits:
        return dtype
    is_fraction = padding.dtype.kind == "f" and dtype.kind in "biu"
    return np.result_type(dtype, padding.dtype if is_fraction else np.min_scalar_type(padding))
