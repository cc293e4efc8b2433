"""`cdist` and `pdist`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.spatial import distance

from chainer_lite.autograd.batching.constants import stackwise, without_gradient
from chainer_lite.autograd.checks import float_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.numpy_dispatch import has_fractions, implements
from chainer_lite.autograd.ops.shaping import cast, reshape
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.backends.dtypes import FLOAT64
from chainer_lite.functions.array.joining import concat
from chainer_lite.functions.linalg.linear_algebra import inv
from chainer_lite.functions.linalg.norms import norm
from chainer_lite.functions.math.variance import var
from chainer_lite.functions.numpy_adapters.operands import together
from chainer_lite.functions.operands import as_number
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.distances.weights import signs
from chainer_lite.scipy.spatial.distance.condensed import UpperTriangle
from chainer_lite.scipy.spatial.distance.quadratic import Distances, SquaredDistances

# Each metric's other names in SciPy, and its options.
_METRICS = {
    "chebyshev": ("chebychev cheby cheb ch", "w"),
    "cityblock": ("cblock cb c", "w"),
    "correlation": ("co", "w"),
    "cosine": ("cos", "w"),
    "euclidean": ("euclid eu e", "w"),
    "mahalanobis": ("mahal mah", "VI"),
    "minkowski": ("mi m pnorm", "p w"),
    "seuclidean": ("se s", "V"),
    "sqeuclidean": ("sqe sqeuclid", "w"),
}
_NAMES = {x: name for name, (others, _) in _METRICS.items() for x in (name, *others.split())}
_POWERS = {"cityblock": 1, "euclidean": 2, "chebyshev": math.inf}


def _metric_named(op: str, metric: Any, options: dict[str, Any]) -> str:
    if not isinstance(metric, str) or metric.lower() not in _NAMES:
        raise InvalidType(
            f"{op}: the metric {getattr(metric, '__name__', metric)!r} has no rule for its "
            f"derivative. These have: {', '.join(_METRICS)}."
        )
    name = _NAMES[metric.lower()]
    for option in options.keys() - _METRICS[name][1].split():
        raise InvalidType(f"{op}: the metric {name!r} takes no argument `{option}`.")
    return name


def _in_float64(op: str, values: dict[str, Any]) -> dict[str, Variable]:
    """SciPy computes in float64, so plain values must not pass through a Variable's float32."""
    given = next(x for x in values.values() if has_fractions([x]))
    wide = together(given)[0]
    model = cast(wide, np.promote_types(wide.dtype, FLOAT64))
    return {name: float_input(op, name, together(model, x)[1]) for name, x in values.items()}


def _checked(op: str, name: str, x: Variable, shape: tuple[int, ...]) -> Variable:
    if x.shape != shape:
        raise InvalidType(f"{op}: {name} must have shape {shape}, but has shape {x.shape}.")
    return x


def _inverse_covariance(op: str, points: Variable) -> Variable:
    count, features = points.shape
    if count <= features:
        raise InvalidType(
            f"{op}: the covariance of {count} points in {features} dimensions is singular. "
            "Give more points, or `VI`."
        )
    centered = points - points.mean(0)
    return inv(centered.T @ centered / (count - 1))


def _minkowski(points: Variable, split: int | None, power: float, w: Variable) -> Variable:
    a, b = (points, points) if split is None else (points[:split], points[split:])
    if power != 1:
        w = _signs("minkowski", w) if power == math.inf else w ** (1 / power)
    terms = a[:, None] - b
    if power == 1 or points.shape[1] == 1:
        return (abs(terms) * w).sum(-1)
    return norm(terms * w, power, -1)


def _signs(op: str, w: Variable, takes_zero: bool = True) -> Variable:
    return as_variable(without_gradient(signs, op, w, takes_zero, lift=stackwise))


def _matrix(op: str, metric: Any, sets: dict[str, Any], p: Any, **arrays: Any) -> Variable:
    """The distances from each point of the first set to each of the last."""
    arrays = {name: x for name, x in arrays.items() if x is not None}
    name = _metric_named(op, metric, arrays if p is None else {**arrays, "p": p})
    if has_fractions([p]):
        raise InvalidType(f"{op}: there is no derivative by p, which must be a plain number.")
    power = _POWERS.get(name, 2) if p is None else as_number(op, "p", p)
    if not power > 0:
        raise InvalidType(f"{op}: p must be above 0, but is {p}.")
    given = _in_float64(op, sets | arrays)
    first, *others = parts = [given[key] for key in sets]
    if first.ndim != 2 or not first.shape[1] or any(x.shape[1:] != first.shape[1:] for x in others):
        shapes = ", ".join(f"{key}: {given[key].shape}" for key in sets)
        raise InvalidType(f"{op}: the points must be rows of one length, at least 1 ({shapes}).")
    points, split = (concat(parts, 0), len(first)) if others else (first, None)
    features = points.shape[1]

    if name == "mahalanobis":
        inverse = given["VI"] if "VI" in given else _inverse_covariance(op, points)
        inverse = _checked(op, "VI", inverse, (features, features))
        return Distances(split).of(points, (inverse + inverse.T) / 2)
    if name == "seuclidean":
        w = 1 / _checked(
            op, "V", given["V"] if "V" in given else var(points, 0, ddof=1), (features,)
        )
    elif "w" in given:
        w = _checked(op, "w", given["w"], (features,))
        takes_zero = power in (1, 2, math.inf) or not w.requires_grad  # else its root is taken
        w = w + 0 * _signs(op, w, takes_zero)  # which raises, or on a GPU gives NaN
    else:
        w = as_variable(basic.full((features,), 1, points.dtype, points.device))
    diagonal = reshape(w, (1, features))

    if name == "correlation":
        points = points - (points * w).sum(1, keepdims=True) / w.sum()
    if name in ("cosine", "correlation"):  # `1 - cos` is half the squared chord
        directions = points / (points * points * w).sum(1, keepdims=True) ** 0.5
        return SquaredDistances(split).of(directions, diagonal / 2)
    if power != 2:
        return _minkowski(points, split, power, w)
    return (SquaredDistances if name == "sqeuclidean" else Distances)(split).of(points, diagonal)


@implements(distance.cdist)
def _cdist(
    XA: Any,
    XB: Any,
    metric: Any = "euclidean",
    *,
    p: Any = None,
    w: Any = None,
    V: Any = None,
    VI: Any = None,
) -> Variable:
    return _matrix("cdist", metric, {"XA": XA, "XB": XB}, p, w=w, V=V, VI=VI)


@implements(distance.pdist)
def _pdist(
    X: Any,
    metric: Any = "euclidean",
    *,
    p: Any = None,
    w: Any = None,
    V: Any = None,
    VI: Any = None,
) -> Variable:
    return UpperTriangle().of(_matrix("pdist", metric, {"X": X}, p, w=w, V=V, VI=VI))
