"""Assignment to a traced array, and NumPy's other ways to write into one."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.batched import is_batched
from chainer_lite.autograd.batching.constants import stop_gradient, without_gradient
from chainer_lite.autograd.constants import Copies
from chainer_lite.autograd.errors import LostDerivative
from chainer_lite.autograd.graph import ancestors
from chainer_lite.autograd.numpy_dispatch import map_variables, name_of, variables_in
from chainer_lite.autograd.ops import indexing
from chainer_lite.autograd.ops.joining import Concat
from chainer_lite.autograd.ops.shaping import Copy, cast, spread_to
from chainer_lite.autograd.traced import views
from chainer_lite.autograd.traced.array import (
    TracedArray,
    is_followed,
    is_real_variable,
    traced,
)
from chainer_lite.autograd.traced.computing import (
    as_plain_value,
    as_traced,
    as_variable_of,
    compute,
)
from chainer_lite.autograd.traced.storage import Storage, atomic
from chainer_lite.autograd.traced.views import Parts, storage_of
from chainer_lite.autograd.traced.write_log import shaped
from chainer_lite.autograd.variable import Variable, as_variable, new_variable
from chainer_lite.autograd.variable_node import VariableNode
from chainer_lite.backends.arrays import Array, Shape, as_ndarray, as_plain, is_array
from chainer_lite.backends.dtypes import DType
from chainer_lite.configuration import current_settings
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.arrays.strides import sources_after
from chainer_lite.support.types import AnyFunction
from chainer_lite.tracing.proxy import ArrayProxy, without_proxies

__capture__ = "relay"


WRITING_TO_PLAIN = (
    "To write traced values into an array, use `import chainer_lite.numpy as np`, and make it "
    "inside the function with np.zeros or the like. For a copy of an array from outside, write "
    "`np.array(a)`, since `a.copy()` and `a * 2` stay plain."
)


def cannot_write_to_plain() -> LostDerivative:
    return LostDerivative(
        "A traced value cannot be written into a plain array that something else can see, since "
        f"NumPy's later work on that array would be invisible. {WRITING_TO_PLAIN}"
    )


def converted(x: Variable, dtype: DType) -> Variable:
    """`x.astype(dtype)`, as a Variable."""
    if x._node.dtype == dtype:
        return x
    if dtype.kind not in "biufc" and dtype.name != "bfloat16":
        raise LostDerivative(f"A traced array cannot be converted to {dtype}, which is no number.")
    return as_variable(as_traced(cast(x, dtype)))


def _as_value(value: Any, target: TracedArray) -> Variable:
    """What is written, in the target's dtype. Nothing can change its numbers afterwards."""
    dtype, device = target.dtype, target.device
    if type(value) is TracedArray:
        x = value._as_variable()
    elif isinstance(value, Variable):
        x = Copy().of(value)
    elif type(value) is not ArrayProxy and isinstance(value, numbers.Number | np.generic):
        return new_variable(basic.full((), value, dtype, device), False)
    elif type(value) is ArrayProxy or is_array(value):
        array = basic.copy(as_plain(without_proxies(value)))
        x = new_variable(array if array.ndim else basic.send(array, device), False)
    elif next(variables_in([value]), None) is not None:
        x = Copy().of(as_variable_of(value))
    else:
        x = new_variable(device.send(np.array(as_ndarray(value, dtype))), False)
    if x.device != device:
        raise TypeError(f"A value on {x.device} cannot be written into an array on {device}.")
    return converted(x, dtype)


def _spread(value: Variable, shape: Shape) -> Variable:
    given = value._node.shape
    if given == shape:
        return value
    own = given[max(len(given) - len(shape), 0) :]
    fits = all(m in (1, n) for m, n in zip(own[::-1], shape[::-1], strict=False))
    if not fits or any(n != 1 for n in given[: len(given) - len(own)]):
        raise ValueError(f"could not broadcast input array from shape {given} into shape {shape}")
    return spread_to(shaped(value, own), shape)


def _about_to_write(x: TracedArray) -> None:
    if x._is_number:
        raise TypeError("This traced value is a number, and only an array can be written into.")
    if x._storage is not None and not x._ghost.flags.writeable:
        raise ValueError("assignment destination is read-only")
    if (copies := current_settings()._transform_constants) is not None:
        if x._storage is None and not x._value._node.requires_grad:
            copies.workspaces[id(x)] = x
        elif x._storage is not None and (memory := x._storage._parent or x._storage).is_blank():
            copies.workspaces[id(memory)] = memory


def forget_histories(copies: Copies, sources: Container[VariableNode]) -> None:
    """At the end of the outermost derivative, make constants of the arrays that outlive it.

    A buffer that a function keeps would otherwise tie each call's graph to the one before. One that
    depends on more than this derivative's `sources` keeps its graph, which others may need.
    """
    for written in list(copies.workspaces.values()):
        storage = written._storage if type(written) is TracedArray else written
        node = (written._value if storage is None else storage.contents())._node
        reached = [node, *[x for function in ancestors([node]) for x in function.inputs]]
        if any(x._creator is None and x.requires_grad and x not in sources for x in reached):
            continue
        if storage is None:
            written._value = as_variable(stop_gradient(written._value))
        else:
            storage.forget_history()


def _overwrite(x: TracedArray, value: Variable) -> None:
    if (storage := x._storage) is None:
        x._value = value
    else:
        storage.write(x._ghost, value)
        if not x._stops_gradient:
            x._value, x._version = value, storage.clock.version_to_keep()


def assign(x: TracedArray, index: Any, value: Any) -> None:
    """`x[index] = value`."""
    _about_to_write(x)
    parts = views.parts_of(index)
    if not views.is_basic(parts):
        _assign_by_arrays(x, parts, _as_value(value, x))
    elif parts == (...,):
        _overwrite(x, _spread(_as_value(value, x), x.shape))
    elif not _lies_at(value, storage := storage_of(x), ghost := views.window_at(x, parts)):
        storage.write(ghost, _spread(_as_value(value, x), ghost.shape))


def _lies_at(value: Any, storage: Storage, ghost: Array) -> bool:
    """Whether the value is the very window, as at the end of `x[1:] += y`."""
    if type(value) is not TracedArray or value._storage is not storage or value._stops_gradient:
        return False
    return bool(storage.geometry(value._ghost) == storage.geometry(ghost))


@atomic
def _assign_by_arrays(x: TracedArray, parts: Parts, value: Variable) -> None:
    if _assigned_by_mask(x, parts, value):
        return
    if _are_few(parts, storage := storage_of(x)):
        positions = np.asarray(storage.positions(x._ghost)[parts])
        if storage.is_small(positions.size):
            storage.put(positions, _spread(value, positions.shape))
            return
    for part in parts:
        if is_batched(part) and part.dtype == bool:
            raise TypeError(
                "vmap: a mask that differs between the examples takes only a value that is the "
                "same for all the elements that it chooses. Use np.where."
            )
    _rearrange(x, value, _set_item, *parts)


def _are_few(parts: Parts, storage: Storage) -> bool:
    size = max([getattr(part, "size", 1) for part in parts], default=1)
    return storage.is_small(size) and views.is_on_host(parts)


def _set_item(array: Array, value: Array, *parts: Any) -> None:
    array[parts] = value


def _assigned_by_mask(x: TracedArray, parts: Parts, value: Variable) -> bool:
    """Write by `np.where`, if one mask chooses and the value does not vary along it."""
    places = [at for at, part in enumerate(parts) if not views.is_basic((part,))]
    mask, after = parts[places[0]], parts[places[0] + 1 :]
    if places[1:] or mask.dtype != bool or not mask.ndim:
        return False
    if value.ndim and any(type(part) is int for part in parts):  # they may move the mask's axis
        return False
    before, own = parts[: places[0]], (slice(None),) * mask.ndim
    ghost = views.window_at(x, (*before, *own, *after))
    leading = sum([type(part) is not int for part in before])
    trailing = sum([type(part) is not int for part in after])
    if not any(part is Ellipsis for part in before):
        trailing = ghost.ndim - leading - mask.ndim
    if value.ndim > trailing:
        return False
    lengths = ghost.shape[: ghost.ndim - trailing][-mask.ndim :]
    if mask.shape != lengths:
        raise IndexError(f"A mask of shape {mask.shape} cannot index axes of lengths {lengths}.")
    view = views.view_of(x, ghost)
    view._stops_gradient = False
    mask = stop_gradient(mask)
    mask = x.device.send(mask) if type(mask) is np.ndarray else mask
    value = _spread(value, ghost.shape[ghost.ndim - trailing :])
    chosen = compute(np.where, (mask[(..., *(None,) * trailing)], traced(value), view), {}, True)
    _overwrite(view, as_variable(chosen))
    return True


@atomic
def _rearrange(x: TracedArray, value: Variable, write: Callable[..., Any], *where: Any) -> None:
    """Do what `write(array, value, *where)` does, if that only moves numbers about."""
    device = x.device
    where = tuple([_on_device(part, x) for part in where])
    sources = without_gradient(sources_after, write, x.shape, value.shape, device, *where)
    old = x._as_variable() if x._storage is None else x._storage.read(x._ghost)
    both = Concat(0).of(shaped(old, (old.size,)), shaped(value, (value.size,)))
    _overwrite(x, indexing.get_item(both, (sources,)))


def _on_device(part: Any, x: TracedArray) -> Any:
    if isinstance(part, list | tuple | range):
        part = views.parts_of([*part])[0]
    if type(part) is ArrayProxy or type(part) is np.ndarray:
        return basic.send(without_proxies(part), x.device)
    return as_variable(part) if isinstance(part, Variable) else part


# Results that go into an array


def check_fits(name: str, result: Any, out: Any, casting: Any) -> None:
    if not np.can_cast(result.dtype, out.dtype, casting):
        raise TypeError(
            f"{name}: a result of {result.dtype} cannot be stored in {out.dtype}, with the casting "
            f"rule {casting!r}."
        )
    if result.shape != out.shape and np.broadcast_shapes(result.shape, out.shape) != out.shape:
        raise ValueError(f"{name}: a result of shape {result.shape} cannot replace {out.shape}.")


def store(out: Any, result: Any, where: Any = True) -> None:
    """`out[...] = result` where a mask is true. A plain array takes only what is not traced."""
    if type(out) is TracedArray:
        if where is True:
            assign(out, ..., result)
        else:
            _store_where(out, _as_value(result, out), where)
        return
    if not is_array(out):
        raise TypeError(f"Only an array can be written into, not a {type(out).__name__}.")
    np.copyto(out, _as_constant(result), "unsafe", _as_constant(where))


@atomic
def _store_where(out: TracedArray, result: Variable, where: Any) -> None:
    assign(out, ..., compute(np.where, (where, traced(result), out), {}, True))


def _as_constant(value: Any) -> Any:
    if not isinstance(value, Variable):
        return value
    if is_followed(value):
        raise cannot_write_to_plain()
    return as_plain_value(value)


# NumPy's functions that write into their first argument, with NumPy's parameters


def _copyto(dst: TracedArray, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    if next(variables_in([src]), None) is not None and not isinstance(src, Variable):
        src = traced(as_variable_of(src))
    if hasattr(src, "dtype") and not np.can_cast(src.dtype, dst.dtype, casting):
        raise TypeError(f"copyto: {src.dtype} cannot be stored in {dst.dtype} by {casting!r}.")
    store(dst, src, where)


def _moving(write: Callable[..., Any], x: TracedArray, value: Any, *where: Any) -> None:
    _about_to_write(x)
    _rearrange(x, _as_value(value, x), write, *where)


def _by_put(array: Array, value: Array, ind: Any, mode: Any) -> None:
    np.put(array, ind, value, mode)


def _by_putmask(array: Array, value: Array, mask: Any) -> None:
    np.putmask(array, mask, value)


def _by_place(array: Array, value: Array, mask: Any) -> None:
    np.place(array, mask, value)


def _by_put_along_axis(array: Array, value: Array, indices: Any, axis: Any) -> None:
    np.put_along_axis(array, indices, value, axis)


def _by_fill_diagonal(array: Array, value: Array, wrap: bool) -> None:
    np.fill_diagonal(array, value, wrap)


WRITERS: Mapping[AnyFunction, AnyFunction] = {
    np.copyto: _copyto,
    np.put: lambda a, ind, v, mode="raise": _moving(_by_put, a, v, ind, mode),
    np.putmask: lambda a, mask, values: _moving(_by_putmask, a, values, mask),
    np.place: lambda arr, mask, vals: _moving(_by_place, arr, vals, mask),
    np.put_along_axis: lambda arr, indices, values, axis: _moving(
        _by_put_along_axis, arr, values, indices, axis
    ),
    np.fill_diagonal: lambda a, val, wrap=False: _moving(_by_fill_diagonal, a, val, wrap),
}


def write_to_plain(function: AnyFunction, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call a function that writes into its first argument, which is no traced array."""
    if args and is_real_variable(args[0]):
        raise TypeError(f"{name_of(function)}: a Variable cannot be written into.")
    given = [map_variables(_as_constant, x) for x in (args, *kwargs.values())]
    return function(*given[0], **dict(zip(kwargs, given[1:], strict=True)))


def apply_at(ufunc: np.ufunc, x: TracedArray, index: Any, *operands: Any) -> None:
    """`ufunc.at(x, index, *operands)`, in which an index that repeats is applied each time."""
    _about_to_write(x)
    _apply_at(ufunc, x, views.parts_of(index), [_in_own_dtype(value, x) for value in operands])


@atomic
def _apply_at(ufunc: np.ufunc, x: TracedArray, parts: Parts, values: list[Variable]) -> None:
    is_sum = ufunc in (np.add, np.subtract) and np.can_cast(values[0].dtype, x.dtype, "same_kind")
    is_sum = is_sum and x.dtype != bool
    storage = storage_of(x)
    if is_sum and not _are_few(parts, storage):
        shape = indexing.get_item(stop_gradient(x), parts).shape
        terms = indexing.scatter(_spread(values[0], shape), indexing.as_index(x, parts), x.shape)
        assign(x, ..., compute(ufunc, (x, as_traced(terms)), {}, True))
        return
    parts = views.concrete(ufunc.at, parts)
    positions = np.asarray(storage.positions(x._ghost)[parts])
    values = [shaped(_spread(value, positions.shape), (positions.size,)) for value in values]
    rounds: list[tuple[Array, list[Any]]]
    if is_sum:
        distinct, groups = np.unique(positions.ravel(), return_inverse=True)
        rounds = [
            (distinct, [indexing.scatter(values[0], (x.device.send(groups),), distinct.shape)])
        ]
    else:
        rounds = [
            (positions.ravel()[turn], [indexing.get_item(value, (turn,)) for value in values])
            for turn in _turns(positions.ravel())
        ]
    for places, others in rounds:
        new = compute(ufunc, list(map(as_traced, [storage.gather(places), *others])), {}, True)
        storage.put(places, _as_value(new, x))


def _in_own_dtype(value: Any, x: TracedArray) -> Variable:
    """An operand, in the wider of its dtype and that of x."""
    dtype = np.result_type(
        x.dtype, getattr(value, "dtype", value if np.isscalar(value) else x.dtype)
    )
    return _as_value(value, traced(new_variable(basic.full((), 0, dtype, x.device), False)))


def _turns(positions: Array) -> list[Array]:
    """Which entries are the first for their position, which the second, and so on."""
    order = np.argsort(positions, kind="stable")
    ordered = positions[order]
    ranks = np.arange(len(order)) - np.searchsorted(ordered, ordered)
    by_rank = np.argsort(ranks, kind="stable")
    return np.split(order[by_rank], np.flatnonzero(np.diff(ranks[by_rank])) + 1)
