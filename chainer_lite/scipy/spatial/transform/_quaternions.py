"""Unit quaternions (x, y, z, w) along the last axis, and the other forms of a rotation."""

from __future__ import annotations

import math
from typing import Any

import numpy

import chainer_lite.numpy as np

__capture__ = "watched"

# Near the zero rotation, series in the squared length avoid the kink of its square root.
_SMALL_SQUARE = 0.01
_HALF_SINC = tuple((-0.25) ** n / (2 * math.factorial(2 * n + 1)) for n in range(7))
_HALF_COSINE = tuple((-0.25) ** n / math.factorial(2 * n) for n in range(7))
_ARCSINE_RATIO = tuple(math.comb(2 * n, n) / (4**n * (2 * n + 1)) for n in range(11))
_NEWTON_STEPS = 9


def _series(terms: tuple[float, ...], x: Any) -> Any:
    y = terms[-1]
    for term in terms[-2::-1]:
        y = y * x + term
    return y


def _squared_length(v: Any) -> Any:
    return np.sum(v * v, axis=-1, keepdims=True)


def _parts(q: Any) -> list[Any]:
    return [q[..., at] for at in range(q.shape[-1])]


def _matrix(rows: list[list[Any]]) -> Any:
    return np.stack([np.stack(row, axis=-1) for row in rows], axis=-2)


def normalized(q: Any) -> Any:
    return q / np.sqrt(_squared_length(q))


def conjugate(q: Any) -> Any:
    return q * np.array([-1.0, -1, -1, 1])


def canonical(q: Any) -> Any:
    """With the sign that makes the first of w, x, y and z that is not 0 positive."""
    signs = np.sign(q) * np.array([4.0, 2, 1, 8])
    return np.where(np.sum(signs, axis=-1, keepdims=True) < 0, -q, q)


def product(p: Any, q: Any) -> Any:
    u, a, v, b = p[..., :3], p[..., 3:], q[..., :3], q[..., 3:]
    scalar = a * b - np.sum(u * v, axis=-1, keepdims=True)
    return np.concatenate([a * v + b * u + np.cross(u, v), scalar], axis=-1)


def from_euler(seq: str, angles: Any) -> Any:
    """Capitals name the body's axes, and small letters fixed ones."""
    axes = np.array([[float(letter == name) for name in "xyz"] for letter in seq.lower()])
    halves = angles[..., None] / 2
    turns = np.concatenate([np.sin(halves) * axes, np.cos(halves)], axis=-1)
    q = turns[..., 0, :]
    for at in range(1, len(seq)):
        q = product(q, turns[..., at, :]) if seq.isupper() else product(turns[..., at, :], q)
    return q


def from_rotvec(v: Any) -> Any:
    square = _squared_length(v)
    is_small = square < _SMALL_SQUARE
    small, angle = np.where(is_small, square, 0), np.sqrt(np.where(is_small, 1, square))
    scale = np.where(is_small, _series(_HALF_SINC, small), np.sin(angle / 2) / angle)
    w = np.where(is_small, _series(_HALF_COSINE, small), np.cos(angle / 2))
    return np.concatenate([scale * v, w], axis=-1)


def as_rotvec(q: Any) -> Any:
    q = canonical(q)
    v, w = q[..., :3], q[..., 3:]
    square = _squared_length(v)
    is_small = square < _SMALL_SQUARE
    sine = np.sqrt(np.where(is_small, 1, square))
    return 2 * v * np.where(is_small, _series(_ARCSINE_RATIO, square), np.arctan2(sine, w) / sine)


def as_matrix(q: Any) -> Any:
    x, y, z, w = _parts(q)
    xx, yy, zz, ww = _parts(q * q)
    xy, xz, yz, xw, yw, zw = x * y, x * z, y * z, x * w, y * w, z * w
    return _matrix(
        [
            [ww + xx - yy - zz, 2 * (xy - zw), 2 * (xz + yw)],
            [2 * (xy + zw), ww - xx + yy - zz, 2 * (yz - xw)],
            [2 * (xz - yw), 2 * (yz + xw), ww - xx - yy + zz],
        ]
    )


def nearest_rotation(m: Any) -> Any:
    """The polar factor, by Newton's scaled iteration. An SVD has no derivative at a rotation."""
    for _ in range(_NEWTON_STEPS):
        m = _of_unit_size(m) + _of_unit_size(np.swapaxes(np.linalg.inv(m), -1, -2))
    return math.sqrt(3) * _of_unit_size(m)


def _of_unit_size(m: Any) -> Any:
    return m / np.sqrt(np.sum(m * m, axis=(-2, -1), keepdims=True))


def is_orthogonal(m: Any) -> Any:
    gram = m @ np.swapaxes(m, -1, -2)
    return np.all(np.isclose(gram, numpy.eye(3), atol=1e-12), axis=(-2, -1), keepdims=True)


def from_matrix(m: Any, guide: Any) -> Any:
    """The largest row of 4 q qᵀ. `guide` picks that row, which decides the sign."""
    (a, b, c), (d, e, f), (g, h, i) = [_parts(m[..., row, :]) for row in range(3)]
    outer = _matrix(
        [
            [1 + a - e - i, b + d, c + g, h - f],
            [b + d, 1 - a + e - i, f + h, c - g],
            [c + g, f + h, 1 - a - e + i, d - b],
            [h - f, c - g, d - b, 1 + a + e + i],
        ]
    )
    a, e, i = [guide[..., at, at] for at in range(3)]
    largest = np.argmax(np.stack([a, e, i, a + e + i], axis=-1), axis=-1, keepdims=True)
    return normalized(np.sum(outer * (largest == np.arange(4))[..., None], axis=-2))
