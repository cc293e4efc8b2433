"""The checks of `check_op` by name, in the order in which they run."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from chainer_lite.gradient_check.op_checks import (
    batching,
    compiling,
    derivatives,
    forward_mode,
    side_effects,
    storage,
)
from chainer_lite.gradient_check.op_checks.call import Call
from chainer_lite.gradient_check.op_checks.judge import Judge


class Check(NamedTuple):
    run: Callable[[Call, Judge], None]
    likely_cause: str
    follows: tuple[str, ...] = ()  # earlier checks whose faults make this one fail too


_RANDOM = ("repeatable",)
_WRITES = (*_RANDOM, "inputs_unchanged", "upstream_unchanged")
_STATE = (*_WRITES, "independent_calls", "backward_twice")
_REVERSE_MODE = (*_STATE, "backward", "some_inputs", "some_outputs", "accumulation")


def _dtype_check(name: str, *wider: str) -> Check:
    return Check(
        functools.partial(storage.in_dtype, name),
        "Code for one dtype, a constant or a new array of a fixed dtype, or a formula or a sum "
        "that loses its digits. Compute in a wider dtype and cast back, or refuse this one in "
        "`check_type_forward`.",
        (*_RANDOM, *wider),
    )


CHECKS = {
    "repeatable": Check(
        side_effects.repeatable,
        "The op reads memory that it has not written, keeps a state outside links, or draws from a "
        "generator of its own. Draws from `numpy.random` and `cupy.random` can be repeated.",
    ),
    "inputs_unchanged": Check(
        side_effects.inputs_unchanged,
        "An in-place operation, such as `x *= 2` or `out=x`, on an array that others still need. "
        "Work on a copy.",
    ),
    "upstream_unchanged": Check(
        side_effects.upstream_unchanged,
        "An in-place operation on an upstream gradient, which other ops may share. Work on a copy.",
    ),
    "independent_calls": Check(
        side_effects.independent_calls,
        "Calls share a buffer that each overwrites, or keep what `backward` needs on the class or "
        "in a global. Return new arrays, and make a new instance of the op for each call.",
        _WRITES,
    ),
    "backward_twice": Check(
        side_effects.backward_twice,
        "`backward` changes or drops what `forward` has saved. It must be able to run again.",
        _WRITES,
    ),
    "no_backprop": Check(
        side_effects.no_backprop,
        "`forward` depends on whether a graph is built. Only `config.train` may change results.",
        _RANDOM,
    ),
    "backward": Check(
        derivatives.backward,
        "`backward` is not the derivative of `forward`, or a value leaves the graph through "
        "`.array`. An input that gets no gradient on purpose must be given as `as_variable(x)`.",
        _WRITES,
    ),
    "some_inputs": Check(
        derivatives.some_inputs,
        "`backward` must return a gradient for each of its `indexes`, in that order, or one for "
        "each input.",
        _RANDOM,
    ),
    "some_outputs": Check(
        derivatives.some_outputs,
        "`backward` must take None, for zeros, as the gradient of any output that was not used.",
        _RANDOM,
    ),
    "accumulation": Check(
        derivatives.accumulation,
        "`backward_accumulate` must add each gradient to the one so far, in `grad_inputs`.",
        _WRITES,
    ),
    "repeated_input": Check(
        derivatives.repeated_input,
        "The op tells its inputs apart by identity, as with `is` or a dict, or writes to one.",
        (*_WRITES, "accumulation"),
    ),
    "double_backward": Check(
        derivatives.double_backward,
        "`backward` computes on arrays, or with values that `forward` has saved as attributes, or "
        "with an op whose own `backward` is wrong. Compute on retained Variables. If a first "
        'derivative is all that you need, pass `skip="double_backward"`.',
        _REVERSE_MODE,
    ),
    "layouts": Check(
        storage.layouts,
        "The op takes its arrays for contiguous or writable, as a raw pointer does, or a write "
        "through `reshape`, `ravel` or an `empty_like` array. Use `ascontiguousarray` first.",
        _WRITES,
    ),
    "float64": _dtype_check("float64"),
    "float32": _dtype_check("float32", "float64"),
    "float16": _dtype_check("float16", "float64", "float32"),
    "bfloat16": _dtype_check("bfloat16", "float64", "float32", "float16"),
    "jvp": Check(
        forward_mode.forward_mode,
        "The op's `jvp` disagrees with its `backward`, or does not take None for a zero tangent. "
        "Or an op has no `backward`, which a transform needs.",
        _REVERSE_MODE,
    ),
    "vmap": Check(
        batching.batching,
        "The op's `batch` mixes the examples, uses an axis that has moved by one, or takes a "
        "shared input for a batched one. Or func takes `.array` of an input, or branches on it.",
        (*_STATE, "no_backprop", "some_inputs", "accumulation", "layouts"),
    ),
    "jacobian": Check(
        forward_mode.jacobian,
        "An op that has `batch` may get batched gradients and tangents, so its `backward` and "
        "`jvp` must not take their `.array`.",
        (*_REVERSE_MODE, "layouts", "jvp"),
    ),
    "compile": Check(
        compiling.compiling,
        "The op depends on more than its inputs' arrays and its own attributes. A replay applies "
        "it outside the graph of func, to arrays whose memory is used again.",
        _STATE,
    ),
    "gpu": Check(
        storage.gpu,
        "`forward_gpu` and `forward_cpu` compute different things, or code for both devices uses "
        "NumPy where it needs `get_array_module`. Code for the CPU alone belongs in `forward_cpu`.",
        _RANDOM,
    ),
}
