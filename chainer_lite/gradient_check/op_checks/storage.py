"""Checks that results do not depend on how arrays are stored: layout, dtype and device."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import traceback
from collections.abc import Iterable
from typing import Any

import numpy as np

from chainer_lite.autograd.checked_path import device_context
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.function_node import FunctionNode
from chainer_lite.autograd.graph import outputs_of
from chainer_lite.autograd.variable_node import VariableNode
from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.backends.cupy_loader import why_no_gpu
from chainer_lite.backends.devices import CPU, Device, gpu_or_current
from chainer_lite.backends.dtypes import DType, epsilon, is_complex, is_inexact, real_dtype
from chainer_lite.configuration import using_config
from chainer_lite.gradient_check.op_checks.call import ArrayMaker, Call, Results, c_order, scale_of
from chainer_lite.gradient_check.op_checks.judge import Judge
from chainer_lite.gradient_check.op_checks.outcomes import Failure, PassOver, one_line
from chainer_lite.gradient_check.parts import in_precision
from chainer_lite.gradient_check.scales import least_normal


def _require_same_draws(call: Call) -> None:
    if call.is_random and any(device != CPU for device in call.devices):
        raise PassOver("func is random, and a GPU's draws depend on dtypes and layouts")


# Layouts


def _fortran_order(values: Array, device: Device) -> Array:
    return c_order(values.T, device).T


def _with_gaps(values: Array, device: Device) -> Array:
    """The gaps hold the same values in another order, so that misreading them is harmless."""
    return c_order(np.stack([np.flip(values), values], axis=-1), device)[..., 1]


def _reversed(values: Array, device: Device) -> Array:
    """A copy follows in memory, so that an op which ignores the strides stays in the buffer."""
    index: tuple[Any, ...] = (0, *[slice(None, None, -1)] * values.ndim, ...)
    view: Array = c_order(np.stack([np.flip(values)] * 2), device)[index]
    return view


def _read_only(values: Array, device: Device) -> Array:
    array = c_order(values, device)
    if device == CPU:
        array.flags.writeable = False
    return array


def _broadcast(values: Array, device: Device) -> Array:
    """The first element everywhere, as `sum` passes its gradient on. Others follow in memory."""
    memory = c_order(np.append(values.flat[0], -values.ravel()).astype(values.dtype), device)
    view: Array = array_module(memory).broadcast_to(memory[:1].reshape(()), values.shape)
    return view


_LAYOUTS: dict[str, ArrayMaker] = {
    "in Fortran order": _fortran_order,
    "with gaps between their elements": _with_gaps,
    "with negative strides": _reversed,
    "that are read-only": _read_only,
}


def layouts(call: Call, judge: Judge) -> None:
    def with_broadcast_upstream(call: Call) -> Results:
        variables = call.variables()
        outputs = call.func(variables)
        upstream = call.upstream(outputs, _broadcast)
        return call.named(gradients=call.gradients(outputs, variables, upstream))

    _require_same_draws(call)
    for words, layout in _LAYOUTS.items():
        evaluate = functools.partial(Call.evaluate, layout=layout)
        judge.compare(call, f"for arrays {words}", evaluate, otherwise="in C order")
    constants = {
        index: np.full(w.shape, 0.75 - 0.5j if is_complex(w.dtype) else 0.75)
        for index, w in call.weights.items()
    }
    judge.compare(
        call.but(weights=constants),
        "for an upstream gradient that is broadcast",
        with_broadcast_upstream,
        otherwise="in C order",
    )


# Dtypes


def in_dtype(name: str, call: Call, judge: Judge) -> None:
    """Compare with the caller's dtypes, at the nearest point that is exact in both.

    Complex operands take the complex dtype whose parts have this one.
    """
    if name == "bfloat16":
        if importlib.util.find_spec("ml_dtypes") is None:
            raise PassOver("ml_dtypes is not installed")
        importlib.import_module("ml_dtypes")  # which tells NumPy the name
    dtype, floats = np.dtype(name), [x for x in call.arrays if is_inexact(x.dtype)]
    if not floats:
        raise PassOver("no input holds floats")
    if dtype.itemsize == 2 and any(is_complex(x.dtype) for x in floats):
        raise PassOver(f"an operand is complex, and no complex dtype has parts of {name}")
    if all(real_dtype(x.dtype) == dtype for x in floats):
        if not _check_dtype_is_kept(call, dtype):
            raise PassOver("it is the inputs' own dtype, and no op of yours returns floats for it")
        judge.has_evidence = True
        return
    _require_same_draws(call)
    if not _are_in_range(floats, dtype):
        raise PassOver(f"the inputs are outside the range of {name}")
    cast = call.astype(dtype)
    pairs = zip(cast.arrays, call.arrays, strict=True)
    rounded = call.but(arrays=[new.astype(old.dtype) for new, old in pairs])
    try:
        cast.func(cast.variables())
        _ = rounded.results
    except Failure:
        raise
    except Exception as error:
        raise PassOver(f"func refuses it ({one_line(error)})") from None
    if _mixed_dtypes(cast) and not _mixed_dtypes(call):
        raise PassOver("func gives an op an array of its own, which is not cast with the inputs")
    _check_dtype_is_kept(cast, dtype)
    mismatches = judge.mismatches(
        rounded,
        f"in {_dtype_names(cast.arrays)}",
        lambda call: call.astype(dtype).results,
        otherwise=f"in {_dtype_names(floats)}",
        casts=True,
    )
    failures = dict(mismatches)
    for result, failure in failures.items():
        if not _leaves_the_range(cast, result, rounded.results, dtype):
            raise failure
    if failures:
        raise judge.dismiss(f"at these inputs func overflows or underflows {name}")


def _dtype_names(arrays: Iterable[Array | VariableNode]) -> str:
    dtypes = [x.dtype for x in arrays]
    return " and ".join(sorted({d.name for d in dtypes if d is not None and is_inexact(d)}))


def _float_dtypes(node: FunctionNode) -> set[DType]:
    """Those of its float inputs, and of the parts of its complex ones."""
    return {real_dtype(x.dtype) for x in node.inputs if x.dtype is not None and is_inexact(x.dtype)}


def _mixed_dtypes(call: Call) -> bool:
    return any(len(_float_dtypes(node)) > 1 for node in call.users_ops)


def _check_dtype_is_kept(call: Call, dtype: DType) -> bool:
    """Return whether there was an output to check."""
    has_checked = False
    for node in call.users_ops:
        for index, y in enumerate(outputs_of(node) if _float_dtypes(node) == {dtype} else ()):
            if y is None or y.dtype is None or not is_inexact(y.dtype):
                continue
            has_checked = True
            if y.dtype != in_precision(y.dtype, dtype):
                raise Failure(
                    f"Output {index} of {node.label} is {y.dtype} for inputs of "
                    f"{_dtype_names(node.inputs)}.",
                    "A constant, a NumPy scalar or a new array has a dtype of its own. Cast the "
                    "result to the inputs' dtype, or refuse that in `check_type_forward`.",
                )
    return has_checked


def _are_in_range(arrays: Iterable[Array], dtype: DType, power: int = 1) -> bool:
    """Tell whether the dtype holds this power of each array's scale with all its digits."""
    least = least_normal(epsilon(dtype))
    low, high = least ** (1 / power), (4 / least) ** (1 / power)
    scales = [scale_of(array) for array in arrays if is_inexact(array.dtype)]
    return all(low <= scale <= high for scale in scales if scale)


def _leaves_the_range(call: Call, name: str, expected: Results, dtype: DType) -> bool:
    """Tell whether a result, or a step on the way to it, overflows or underflows."""
    if not _are_in_range([expected[name]], dtype):
        return True
    # Near 1, a few elements underflow in any large array of float16, and do no harm.
    is_near_one = _are_in_range(call.arrays, dtype, power=4)
    errors: list[str] = []
    with (
        using_config("use_numba", "never"),  # its kernels report nothing
        np.errstate(over="call", under="ignore" if is_near_one else "call"),
        np.errstate(call=lambda kind, flag: errors.append(kind)),
    ):
        results = (call if name in call.gradient_names else call.but(sources=())).evaluate()
    # A GPU reports nothing either, so an infinity in this result or in an output must tell.
    return bool(errors) or any(
        (np.isinf(array) & np.isfinite(expected[other])).any()
        for other, array in results.items()
        if other == name or (name in call.gradient_names and other not in call.gradient_names)
    )


# Devices


def gpu(call: Call, judge: Judge) -> None:
    """Compare with the other kind of device than the caller's."""
    if why_no_gpu():
        raise PassOver("there is no GPU")
    if call.is_random:
        raise PassOver("func is random, and a GPU draws other numbers")
    is_on_cpu = all(device == CPU for device in call.devices)
    device = gpu_or_current(None) if is_on_cpu else CPU
    here, there = ("on the CPU", "on the GPU") if is_on_cpu else ("on the GPU", "on the CPU")

    def on_the_other(call: Call) -> Results:
        call = call.but(devices=[device] * len(call.arrays))
        with call.func.links_on(device):
            variables = call.variables()
            try:
                outputs = call.func(variables)
            except NotImplementedError as error:
                raise PassOver(f"func does not run {there} ({one_line(error)})") from None
            except InvalidType as error:
                *_, (frame, _) = traceback.walk_tb(error.__traceback__)
                if frame.f_code is not device_context.__code__:
                    raise
                raise PassOver(f"func has arrays of its own {here}") from None
            for index, y in enumerate(outputs):
                if y.device != device:
                    raise Failure(f"Output {index} is {here} for inputs {there}.")
            return call.named(outputs, call.gradients(outputs, variables))

    judge.compare(call, there, on_the_other, otherwise=here)
