"""Initializers that draw random numbers.

They draw from `rng` if one is given, and otherwise from `numpy.random` or `cupy.random`, whichever
matches the array.
"""

from __future__ import annotations

import copy
import math
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from chainer_lite.backends.arrays import Array, Shape, array_module, to_host
from chainer_lite.initializers.base import Initializer, get_fans
from chainer_lite.initializers.fixed import as_initializer

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

RandomSource: TypeAlias = "np.random.Generator | np.random.RandomState"  # or CuPy's


class _Random(Initializer):
    def __init__(
        self, scale: float = 1.0, dtype: DTypeLike | None = None, *, rng: RandomSource | None = None
    ) -> None:
        super().__init__(dtype)
        self.scale = scale
        self.rng = rng

    def __call__(self, array: Array) -> None:
        if array.size:
            rng = array_module(array).random if self.rng is None else self.rng
            self._fill(array, self._draw(rng, array.shape))

    def _draw(self, rng: Any, shape: Shape) -> Array:
        raise NotImplementedError

    def _for_later(self) -> Initializer:
        rng: Any = np.random if self.rng is None else self.rng
        return _Seeded(self, int(rng.uniform(0, 2**53)))


class _Seeded(Initializer):
    """Draws the same values each time, and leaves all other generators alone."""

    def __init__(self, initializer: _Random, seed: int) -> None:
        super().__init__(initializer.dtype)
        self._initializer, self._seed = copy.copy(initializer), seed

    def __call__(self, array: Array) -> None:
        self._initializer.rng = np.random.default_rng(self._seed)
        self._initializer(array)


class _Normal(_Random):
    def _variance(self, shape: Shape) -> float:
        return 1.0

    def _draw(self, rng: Any, shape: Shape) -> Array:
        values: Array = rng.normal(0.0, self.scale * math.sqrt(self._variance(shape)), shape)
        return values


class Normal(_Normal):
    """A Gaussian with mean 0 and standard deviation `scale`."""

    def __init__(
        self,
        scale: float = 0.05,
        dtype: DTypeLike | None = None,
        *,
        rng: RandomSource | None = None,
    ) -> None:
        super().__init__(scale, dtype, rng=rng)


class LeCunNormal(_Normal):
    """A Gaussian with standard deviation `scale * sqrt(1 / fan_in)`. The default for weights."""

    def _variance(self, shape: Shape) -> float:
        return 1 / get_fans(shape)[0]


class GlorotNormal(_Normal):
    """A Gaussian with standard deviation `scale * sqrt(2 / (fan_in + fan_out))`."""

    def _variance(self, shape: Shape) -> float:
        return 2 / sum(get_fans(shape))


class HeNormal(_Normal):
    """A Gaussian with standard deviation `scale * sqrt(2 / fan)`, for `fan_in` or `fan_out`."""

    def __init__(
        self,
        scale: float = 1.0,
        dtype: DTypeLike | None = None,
        fan_option: str = "fan_in",
        *,
        rng: RandomSource | None = None,
    ) -> None:
        if fan_option not in ("fan_in", "fan_out"):
            raise ValueError(f"fan_option must be 'fan_in' or 'fan_out', not {fan_option!r}.")
        super().__init__(scale, dtype, rng=rng)
        self.fan_option = fan_option

    def _variance(self, shape: Shape) -> float:
        fan_in, fan_out = get_fans(shape)
        return 2 / (fan_in if self.fan_option == "fan_in" else fan_out)


class _Uniform(_Random):
    def _squared_limit(self, shape: Shape) -> float:
        return 1.0

    def _draw(self, rng: Any, shape: Shape) -> Array:
        limit = self.scale * math.sqrt(self._squared_limit(shape))
        values: Array = rng.uniform(-limit, limit, shape)
        return values


class Uniform(_Uniform):
    """Uniform between `-scale` and `scale`."""

    def __init__(
        self,
        scale: float = 0.05,
        dtype: DTypeLike | None = None,
        *,
        rng: RandomSource | None = None,
    ) -> None:
        super().__init__(scale, dtype, rng=rng)


class LeCunUniform(_Uniform):
    """Uniform within `scale * sqrt(3 / fan_in)` of 0."""

    def _squared_limit(self, shape: Shape) -> float:
        return 3 / get_fans(shape)[0]


class GlorotUniform(_Uniform):
    """Uniform within `scale * sqrt(6 / (fan_in + fan_out))` of 0."""

    def _squared_limit(self, shape: Shape) -> float:
        return 6 / sum(get_fans(shape))


class HeUniform(_Uniform):
    """Uniform within `scale * sqrt(6 / fan_in)` of 0."""

    def _squared_limit(self, shape: Shape) -> float:
        return 6 / get_fans(shape)[0]


class Orthogonal(_Random):
    """`scale` times a random matrix with orthonormal rows or columns (Saxe et al. 2013).

    The first axis gives the rows, and the others the columns. `mode` asserts the shape:
    'projection' allows no more rows than columns, 'embedding' no fewer, 'basis' needs a square,
    and 'auto' takes any.
    """

    def __init__(
        self,
        scale: float = 1.1,
        dtype: DTypeLike | None = None,
        mode: str = "auto",
        *,
        rng: RandomSource | None = None,
    ) -> None:
        if mode not in ("auto", "projection", "embedding", "basis"):
            raise ValueError(
                f"mode must be 'auto', 'projection', 'embedding' or 'basis', not {mode!r}."
            )
        super().__init__(scale, dtype, rng=rng)
        self.mode = mode

    def _draw(self, rng: Any, shape: Shape) -> Array:
        rows, columns = math.prod(shape[:1]), math.prod(shape[1:])
        if (rows > columns and self.mode in ("projection", "basis")) or (
            rows < columns and self.mode in ("embedding", "basis")
        ):
            raise ValueError(
                f"Orthogonal: mode {self.mode!r} does not allow {rows} rows and {columns} columns."
            )
        gaussian = to_host(rng.normal(size=(rows, columns)))
        q, r = np.linalg.qr(gaussian if rows > columns else gaussian.T)
        q *= np.copysign(self.scale, np.diag(r))  # fixes the signs that QR leaves open
        return (q if rows > columns else q.T).reshape(shape)


def _get_initializer(initializer: Any) -> Any:
    """The initializer for a weight. Links that were written for Chainer call it by this name."""
    return as_initializer(initializer, LeCunNormal())
