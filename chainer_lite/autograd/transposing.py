"""Forward mode for ops that have only a `backward`.

`backward` is a linear map `gy -> J.T @ gy`. Differentiating it by `gy` transposes it, which gives
`t -> J @ t`. Any `gy` will do for that, and the one that is used is called the probe.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd import checked_path
from chainer_lite.autograd.engine import pull_back
from chainer_lite.autograd.function import FunctionAdapter
from chainer_lite.autograd.function_node import FunctionNode
from chainer_lite.autograd.graph import outputs_of
from chainer_lite.autograd.linear import zeros_like
from chainer_lite.autograd.modes import BackwardCall, keeping_graph
from chainer_lite.autograd.op import Tangents
from chainer_lite.autograd.ops.arithmetic import sum_of
from chainer_lite.autograd.ops.averaging import Sum
from chainer_lite.autograd.ops.complex_parts import from_parts, real
from chainer_lite.autograd.ops.joining import Stack
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.variable import Variable, new_variable
from chainer_lite.autograd.variable_node import VariableNode
from chainer_lite.backends.arrays import Array, Shape, to_host
from chainer_lite.backends.devices import CPU, Device
from chainer_lite.backends.dtypes import (
    FLOAT64,
    DType,
    epsilon,
    is_complex,
    is_inexact,
    real_dtype,
    working_dtype,
)
from chainer_lite.backends.promotion import common_dtype
from chainer_lite.configuration import config, no_backprop_mode
from chainer_lite.configuration.scopes import using_settings
from chainer_lite.kernels.arrays import basic

MAX_ENUMERATED = 10_000  # elements of the outputs, each of which costs a call of `backward`

Optionals = Sequence[Variable | None]


class NoForwardRule(RuntimeError):
    """An op's tangent cannot be had from its `backward`."""


def probe_for(y: Variable | VariableNode | None, device: Device) -> Variable | None:
    """A fixed, irregular gradient for a float or complex output. With ones, terms would cancel."""
    if y is None or y.dtype is None or not is_inexact(y.dtype):
        return None
    return Variable(basic.send(_irregular(0, y.shape, y.dtype).astype(y.dtype), device))


def _irregular(seed: int, shape: Shape, dtype: DType) -> Array:
    """Numbers between 0.5 and 1. For a complex dtype, both parts are."""
    random = np.random.default_rng(seed)
    values = random.uniform(0.5, 1, shape)
    return np.asarray(values + 1j * random.uniform(0.5, 1, shape) if is_complex(dtype) else values)


def _in_double(x: Variable) -> Array:
    return to_host(x.array).astype(common_dtype(x.dtype, FLOAT64))


def transposed(
    gxs: Optionals, probes: Optionals, tangents: Optionals, boundary: Sequence[VariableNode] = ()
) -> list[Variable | None]:
    """`J @ tangents`, given `gxs = J.T @ probes` with their graph. It ends at the `boundary`."""
    nodes = [probe._node for probe in probes if probe is not None]
    results = iter(pull_back(gxs, tangents, [*nodes, *boundary], range(len(nodes))))
    return [None if probe is None else next(results) for probe in probes]


def transposed_backward(function: FunctionNode, tangents: Tangents) -> Optionals:
    """The tangents of a node's outputs."""
    wanted = tuple([index for index, t in enumerate(tangents) if t is not None])
    given, outputs = [tangents[index] for index in wanted], outputs_of(function)
    probes = [probe_for(y, _device_of(y, given[0])) for y in outputs]
    boundary = [*function.inputs, *filter(None, outputs)]
    # A user's `backward` may refuse a gradient that has a graph, or refuse to be differentiated.
    refusals = () if function._is_built_in else (Exception,)
    if not isinstance(function, FunctionAdapter):
        with contextlib.suppress(*refusals):
            with keeping_graph():
                gxs = _backward(function, wanted, probes)
            given_gxs = [gx for gx in gxs if gx is not None]
            if function._is_built_in or all(_is_whole(gx, probes, boundary) for gx in given_gxs):
                return transposed(gxs, probes, given, boundary)
    count = sum([probe.size for probe in probes if probe is not None])
    if config.enable_backprop or count > MAX_ENUMERATED:
        why = (
            f"has over {MAX_ENUMERATED} outputs" if count > MAX_ENUMERATED else "is differentiated"
        )
        raise NoForwardRule(
            f"{function.label}: its tangent {why}, so its `backward` must compute on Variables, "
            "not on their arrays. Or give the op a `jvp` method."
        )
    return [
        None if probe is None else _enumerated(function, wanted, given, probes, index)
        for index, probe in enumerate(probes)
    ]


def _device_of(y: VariableNode | None, otherwise: Variable) -> Device:
    variable = None if y is None else y._variable()
    return (otherwise if variable is None else variable).device


def _backward(function: FunctionNode, wanted: tuple[int, ...], gys: Optionals) -> Optionals:
    sums = (None,) * len(wanted) if checked_path.accumulates(function) else None
    with using_settings(_in_backward=True, _differentiates_backward=False, _backward_pass=None):
        return checked_path.backward(function, BackwardCall(wanted, tuple(gys), sums))


def _is_whole(gx: Variable, probes: Optionals, boundary: Sequence[VariableNode]) -> bool:
    """Tell whether the graph from the probes to `gx` has all that a user's `backward` did.

    Then `v . gx` equals `transposed(v) . probes` for any v. This v makes small elements count too.
    """
    values, tolerance = _in_double(gx), math.sqrt(epsilon(gx.dtype))
    floor = tolerance * abs(values[np.isfinite(values)]).max(initial=0) or 1

    def evening(part: Array, seed: int) -> Array:
        sizes = np.where(np.isfinite(part), abs(part), 0)
        signs = np.where(part < 0, -1, 1)
        return np.asarray(signs * _irregular(seed, part.shape, FLOAT64) * floor / (sizes + floor))

    v = evening(values.real, 1)
    if is_complex(gx.dtype):  # each part counts by itself, and with the same sign
        v = np.asarray(v - 1j * evening(values.imag, 2))
    v = v.astype(gx.dtype)
    with no_backprop_mode(), np.errstate(all="ignore"):
        images = transposed([gx], probes, [new_variable(gx.device.send(v), False)], boundary)
        if all(image is None for image in images):
            return not values.any()
        terms = [v.astype(values.dtype) * values]
        for image in images:  # `backward` may have written to its probe, so that is made again
            if image is not None and (probe := probe_for(image, CPU)) is not None:
                terms.append(-_in_double(image) * _in_double(probe))
                tolerance = max(tolerance, math.sqrt(epsilon(image.dtype)))
        joined = np.concatenate([np.ravel(term).real for term in terms])
        joined = joined[np.isfinite(joined)]
        joined /= np.abs(joined).max(initial=0) or 1
    return bool(abs(joined.sum()) <= tolerance * np.linalg.norm(joined))


def _enumerated(
    function: FunctionNode,
    wanted: tuple[int, ...],
    tangents: Sequence[Variable],
    models: Optionals,
    index: int,
) -> Variable | None:
    """The tangent of one output, from a call of `backward` for each of its elements."""
    y = models[index]
    assert y is not None
    if not y.size:
        return None
    along = functools.partial(_components, function, wanted, tangents, models, index)
    return from_parts(along(1), along(-1j)) if is_complex(y.dtype) else along(1)


def _components(
    function: FunctionNode,
    wanted: tuple[int, ...],
    tangents: Sequence[Variable],
    models: Optionals,
    index: int,
    unit: Any,
) -> Variable:
    """The real part of `unit` times the tangent of one output."""
    y, elements = models[index], []
    assert y is not None
    dtype = real_dtype(y.dtype)
    for position in np.ndindex(y.shape):
        gys = [None if gy is None else zeros_like(gy, gy.device) for gy in models]
        gys[index] = Variable(
            basic.scatter(basic.full((), unit, y.dtype, y.device), position, y.shape)
        )
        products = [
            cast(gx, working_dtype(t.dtype)) * cast(t, working_dtype(t.dtype))
            for gx, t in zip(_backward(function, wanted, gys), tangents, strict=True)
            if gx is not None
        ]
        dots = [cast(Sum(tuple(range(x.ndim)), False).of(real(x)), dtype) for x in products]
        element = sum_of(*dots)
        elements.append(
            new_variable(basic.full((), 0, dtype, y.device), False) if element is None else element
        )
    return Stack(0).of(*elements).reshape(y.shape)
