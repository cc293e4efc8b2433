"""Kernels behind the distributions: drawing from them, and looking up classes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from chainer_lite.backends.arrays import Array, Shape, array_module, force_array
from chainer_lite.backends.devices import device_guard
from chainer_lite.backends.dtypes import FLOAT64, working_dtype
from chainer_lite.kernels.common.checks import may_read
from chainer_lite.kernels.registry import PURE, RANDOM, kernel

Domain = tuple[str, Callable[[Array], Array]]  # what values must be, in words and as a test

POSITIVE: Domain = ("positive and finite", lambda x: (x > 0) & (x < np.inf))
NONNEGATIVE: Domain = ("finite and at least 0", lambda x: (x >= 0) & (x < np.inf))
PROBABILITY: Domain = ("from 0 to 1", lambda x: (x >= 0) & (x <= 1))
POSITIVE_PROBABILITY: Domain = ("above 0 and at most 1", lambda x: (x > 0) & (x <= 1))


def _is_within(what: str, x: Array, domain: Domain) -> Array:
    """Raise if any value is outside. A GPU would have to be waited for, except in debug mode."""
    words, test = domain
    is_valid = force_array(test(x))
    if may_read(x) and not is_valid.all():
        raise ValueError(f"{what} must be {words}, but one is {x[~is_valid][0]}.")
    return is_valid


@kernel(RANDOM, "numpy cupy")
def noise(routine: str, shape: Shape, like: Array) -> Array:
    """Draws of the routine of `xp.random` that has this name, with its default parameters."""
    xp = array_module(like)
    with device_guard(like):
        is_direct = xp is not np and routine == "standard_normal"
        options = {"dtype": working_dtype(like.dtype)} if is_direct else {}
        return force_array(getattr(xp.random, routine)(size=shape, **options), like.dtype)


@kernel(RANDOM, "numpy cupy", may_raise=True)
def draw(what: str, routine: str, domain: Domain, shape: Shape, *parameters: Array) -> Array:
    """Draws of a routine of `xp.random`. On a GPU, parameters outside the domain give NaN."""
    first = parameters[0]
    xp = array_module(first)
    with device_guard(first):
        masks = [_is_within(what, x, domain) for x in parameters]
        # CuPy's rejection loops never end on NaN.
        safe = [xp.where(mask, x, 1) for mask, x in zip(masks, parameters, strict=True)]
        draws = force_array(getattr(xp.random, routine)(*safe, size=shape), first.dtype)
        for mask in masks:
            draws = xp.where(mask, draws, first.dtype.type(np.nan))
        return draws


@kernel(RANDOM, "numpy cupy", may_raise=True)
def coin_flips(what: str, shape: Shape, p: Array) -> Array:
    """Integers that are 1 with probability p, and otherwise 0."""
    with device_guard(p):
        _is_within(what, p, PROBABILITY)
        return force_array(array_module(p).random.random_sample(shape) < p, np.int64)


@kernel(RANDOM, "numpy cupy", may_raise=True)
def class_draws(what: str, shape: Shape, weights: Array) -> Array:
    """Indexes into the last axis, in proportion to the weights. The rows broadcast to `shape`."""
    xp, (*batch, classes) = array_module(weights), weights.shape
    with device_guard(weights):
        _is_within(what, weights, NONNEGATIVE)
        ends = weights.reshape(-1, classes).astype(FLOAT64).cumsum(1)
        _is_within(f"{what}, summed over the classes,", ends[:, -1], POSITIVE)
        targets = xp.random.random_sample(shape) * ends[:, -1].reshape(batch)
        # A binary search in all rows at once, for the number of classes that end before the target.
        rows, found = xp.arange(len(ends)).reshape(batch), xp.zeros(targets.shape, np.int64)
        for bit in reversed(range((classes - 1).bit_length())):
            trial = xp.minimum(found + (1 << bit), classes - 1)
            found = xp.where(ends[rows, trial - 1] <= targets, trial, found)
        return found


@kernel(PURE, "numpy cupy")
def one_hot(ids: Array, like: Array) -> Array:
    """Rows as long as those of `like`, and of its dtype, with a 1 at each id."""
    with device_guard(like):
        return (ids[..., None] == array_module(like).arange(like.shape[-1])).astype(like.dtype)


@kernel(PURE, "numpy cupy", may_raise=True)
def class_index(what: str, labels: Array, classes: int) -> tuple[Array, Array]:
    """The labels as indexes, and where one names no class."""
    xp = array_module(labels)
    domain: Domain = (
        f"whole numbers from 0 to {classes - 1}",
        lambda x: (x >= 0) & (x < classes) & (x == xp.floor(x)),
    )
    with device_guard(labels):
        is_valid = _is_within(what, labels, domain)
        return xp.where(is_valid, labels, 0).astype(np.int64), force_array(~is_valid)


@kernel(PURE, "numpy cupy")
def open_grid(shape: Shape, like: Array) -> tuple[Array, ...]:
    """Index arrays, on the device of `like`, that broadcast to every position of a shape."""
    xp = array_module(like)
    with device_guard(like):
        return tuple(xp.ix_(*map(xp.arange, shape)))
