"""`Rotation`, which holds a traced quaternion if it was made of traced values."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from scipy.spatial import transform

import chainer_lite.numpy as np
from chainer_lite.scipy._objects.arrays import reals, require
from chainer_lite.scipy._objects.operands import are_plain
from chainer_lite.scipy._objects.traceable import Traceable, stands_for
from chainer_lite.scipy.spatial.transform import _conventions, _quaternions

__capture__ = "watched"

_NAME = "scipy.spatial.transform.Rotation"


def _stack_of(shape: tuple[int, ...], argument: str, x: Any) -> Any:
    x = reals(_NAME, argument, x)
    if x.shape[-len(shape) :] != shape:
        raise ValueError(f"{_NAME}: the shape of `{argument}`, {x.shape}, must end in {shape}.")
    return x


def _given(**options: bool) -> dict[str, bool]:
    """The options that are set. Older versions of SciPy lack them."""
    return {name: x for name, x in options.items() if x}


def _of(q: Any) -> Any:
    return Rotation.__new__(Rotation)._hold(_quaternion=q)


def _is_traced(rotation: Any) -> bool:
    return getattr(rotation, "_traced", None) is not None


def _quaternion_of(rotation: Any) -> Any:
    return rotation._quaternion if _is_traced(rotation) else rotation.as_quat()


@stands_for(transform.Rotation, "__pow__", "__getstate__")
class Rotation(Traceable, transform.Rotation):  # type: ignore[misc]
    def __init__(
        self, quat: Any, normalize: bool = True, copy: bool = True, scalar_first: bool = False
    ) -> None:
        if self._is_plain(quat) or not normalize:
            self._by_scipy("__init__", quat, normalize, copy, **_given(scalar_first=scalar_first))
            return
        q = _stack_of((4,), "quat", quat)
        require(np.sum(q * q, axis=-1) > 0, f"{_NAME}: found zero norm quaternions in `quat`.")
        q = np.roll(q, -1, axis=-1) if scalar_first else q
        self._hold(_quaternion=_quaternions.normalized(q))

    def _rebuilt(self, **attributes: Any) -> Any:
        return Rotation(attributes["_quaternion"], normalize=False)

    @classmethod
    def _own(cls, result: Any) -> Any:
        if type(result) is tuple:
            return tuple([cls._own(x) for x in result])
        is_scipys = type(result) is transform.Rotation
        return Rotation(result.as_quat(), normalize=False) if is_scipys else result

    @classmethod
    def from_quat(cls, quat: Any, *, scalar_first: bool = False) -> Any:
        return Rotation(quat, scalar_first=scalar_first)

    @classmethod
    def from_rotvec(cls, rotvec: Any, degrees: bool = False) -> Any:
        if are_plain(_NAME, rotvec):
            return cls._by_scipys_class("from_rotvec", rotvec, degrees)
        v = _stack_of((3,), "rotvec", rotvec)
        return _of(_quaternions.from_rotvec(np.deg2rad(v) if degrees else v))

    @classmethod
    def from_euler(cls, seq: str, angles: Any, degrees: bool = False) -> Any:
        if are_plain(_NAME, angles):
            return cls._by_scipys_class("from_euler", seq, angles, degrees)
        angles = reals(_NAME, "angles", angles)
        angles = angles.reshape((*_conventions.euler_stack(seq, angles.shape), len(seq)))
        return _of(_quaternions.from_euler(seq, np.deg2rad(angles) if degrees else angles))

    @classmethod
    def from_matrix(cls, matrix: Any, *, assume_valid: bool = False) -> Any:
        if are_plain(_NAME, matrix):
            return cls._by_scipys_class("from_matrix", matrix, **_given(assume_valid=assume_valid))
        m = _stack_of((3, 3), "matrix", matrix)
        if assume_valid or not _conventions.ORTHOGONALIZES:
            return _of(_quaternions.from_matrix(m, m))
        require(np.linalg.det(m) > 0, f"{_NAME}: `matrix` has a non-positive determinant.")
        nearest = _quaternions.nearest_rotation(m)
        require(_quaternions.is_orthogonal(nearest), f"{_NAME}: `matrix` is too near singular.")
        # The iteration's rounding must not break a tie that decides the quaternion's sign.
        guide = np.where(_quaternions.is_orthogonal(m), m, nearest)
        return _of(_quaternions.from_matrix(nearest, guide))

    def as_quat(self, canonical: bool = False, *, scalar_first: bool = False) -> Any:
        if self._is_plain():
            return self._by_scipy("as_quat", canonical, **_given(scalar_first=scalar_first))
        q = _quaternions.canonical(self._quaternion) if canonical else self._quaternion
        return np.roll(q, 1, axis=-1) if scalar_first else np.array(q)

    def as_matrix(self) -> Any:
        if self._is_plain():
            return self._by_scipy("as_matrix")
        return _quaternions.as_matrix(self._quaternion)

    def as_rotvec(self, degrees: bool = False) -> Any:
        if self._is_plain():
            return self._by_scipy("as_rotvec", degrees)
        v = _quaternions.as_rotvec(self._quaternion)
        return np.rad2deg(v) if degrees else v

    def apply(self, vectors: Any, inverse: bool = False) -> Any:
        if self._is_plain(vectors):
            return self._by_scipy("apply", vectors, inverse)
        v, m = _stack_of((3,), "vectors", vectors), self.as_matrix()
        m = m if inverse else np.swapaxes(m, -1, -2)
        return v @ m if m.ndim == 2 else (v[..., None, :] @ m)[..., 0, :]

    def inv(self) -> Any:
        if self._is_plain():
            return self._by_scipy("inv")
        return _of(_quaternions.conjugate(self._quaternion))

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, transform.Rotation):
            return NotImplemented
        if not (_is_traced(self) or _is_traced(other)):
            return self._by_scipy("__mul__", other)
        q = _quaternions.product(_quaternion_of(self), _quaternion_of(other))
        return _of(_quaternions.normalized(q))

    def __rmul__(self, other: Any) -> Any:
        if not isinstance(other, transform.Rotation):
            return NotImplemented
        return Rotation(other.as_quat(), normalize=False) * self

    @property
    def single(self) -> bool:
        return bool(super().single if self._traced is None else self._quaternion.ndim == 1)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(_quaternion_of(self).shape[:-1])

    def __len__(self) -> int:
        if self._traced is None:
            return int(super().__len__())
        if self.single:
            raise TypeError("Single rotation has no len().")
        return len(self._quaternion)

    def __getitem__(self, indexer: Any) -> Any:
        if self._traced is None:
            return self._by_scipy("__getitem__", indexer)
        if self.single:
            raise TypeError("Single rotation is not subscriptable.")
        key = indexer if isinstance(indexer, tuple) else (indexer,)
        return _of(np.array(self._quaternion[(*key, slice(None))]))

    def __iter__(self) -> Iterator[Any]:
        return iter([self[at] for at in range(len(self))])

    def __setitem__(self, indexer: Any, value: Any) -> None:
        self._check_can_change("an assignment")
        self._by_scipy("__setitem__", indexer, value)

    def __repr__(self) -> str:
        if self._traced is None:
            return str(super().__repr__())
        return f"Rotation.from_quat({self._quaternion!r})"


@stands_for(transform.Slerp, "__init__", "__call__")
class Slerp(Traceable, transform.Slerp):  # type: ignore[misc]
    """It has no rule, but the rotations that it gives take traced vectors."""

    @classmethod
    def _own(cls, result: Any) -> Any:
        return Rotation._own(result)
