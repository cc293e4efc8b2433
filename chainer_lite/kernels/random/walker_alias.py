"""Drawing from a discrete distribution in constant time (Walker 1977)."""

from __future__ import annotations

from typing import Any

import numpy as np

from chainer_lite.backends import cuda
from chainer_lite.backends.arrays import Array, ArrayModule, array_module, force_array, to_host
from chainer_lite.backends.resident import DeviceResident, DeviceResidentsVisitor
from chainer_lite.backends.tracers import active_tracer
from chainer_lite.kernels.registry import RANDOM, kernel


def as_weights(op: str, name: str, values: Any) -> Array:
    """Unnormalized probabilities, as a float64 vector on the host."""
    weights = to_host(values)
    if weights.ndim != 1 or weights.size == 0 or weights.dtype.kind not in "biufV":
        raise ValueError(
            f"{op}: {name} must be a list or vector of numbers, with one for each id, but is a "
            f"{type(values).__name__} of shape {weights.shape}."
        )
    weights = weights.astype(np.float64)
    if (wrong := np.flatnonzero(~np.isfinite(weights) | (weights < 0))).size:
        raise ValueError(
            f"{op}: {name}[{wrong[0]}] is {weights[wrong[0]]}, but must be finite and not negative."
        )
    if not weights.any():
        raise ValueError(f"{op}: {name} are all zero, so there is nothing to draw.")
    return weights


def _alias_table(weights: Array) -> tuple[Array, Array]:
    """Columns of height 1. Column i belongs to id i below its threshold, and above to its alias.

    The ids with more than a column's worth fill the others' gaps in turn. Each gives until it falls
    short itself, and the next one makes that up. Running sums say where each turn ends.
    """
    thresholds = weights / weights.max()  # first, so that the sum cannot overflow
    thresholds /= thresholds.mean()
    is_giver = thresholds >= 1
    givers, takers = np.flatnonzero(is_giver), np.flatnonzero(~is_giver)
    spare = np.cumsum(thresholds[givers] - 1)
    taken = np.concatenate([[0], np.cumsum(1 - thresholds[takers])])

    aliases = np.empty(len(weights), np.int32)
    aliases[takers] = givers.take(np.searchsorted(spare, taken[:-1], "right"), mode="clip")
    aliases[givers] = np.append(givers[1:], givers[-1])
    thresholds[givers] = 1 - (taken[np.searchsorted(taken[:-1], spare)] - spare)
    return thresholds, aliases


@kernel(RANDOM, "numpy cupy")
def _draw(thresholds: Array, aliases: Array, shape: Any) -> Array:
    """Draw ids from an alias table. One float64 gives both the column and the height in it."""
    xp, count = array_module(thresholds), len(thresholds)
    draws = xp.random.random_sample(shape)
    if xp is np:
        scaled = np.asarray(draws * count)
        columns = scaled.astype(np.int32)
        is_own = scaled - columns < thresholds[columns]
        return force_array(np.where(is_own, columns, aliases[columns]))
    return cuda.elementwise(
        "float64 draw, raw float64 thresholds, raw int32 aliases, int32 count",
        "int32 id",
        """
        const int column = min(int(draw * count), count - 1);
        id = draw * count - column < thresholds[column] ? column : aliases[column];
        """,
        "walker_alias",
    )(draws, thresholds, aliases, count)


class WalkerAlias(DeviceResident):
    """Draws id i with probability `probs[i] / sum(probs)`, in a time that no length changes.

    It starts on the CPU, and draws from `numpy.random` or `cupy.random` according to its device.
    """

    def __init__(self, probs: Any) -> None:
        self._thresholds, self._aliases = _alias_table(as_weights("WalkerAlias", "probs", probs))

    def device_resident_accept(self, visitor: DeviceResidentsVisitor) -> None:
        super().device_resident_accept(visitor)
        self._thresholds = visitor.visit_array(self._thresholds)
        self._aliases = visitor.visit_array(self._aliases)

    @property
    def use_gpu(self) -> bool:
        return self.xp is not np

    def sample(self, shape: Any) -> Array:
        """An int32 array of independent draws, on this sampler's device."""
        with self.device.create_context():
            draws = _draw(self._thresholds, self._aliases, shape)
        return active_tracer().proxy(draws)

    def sample_xp(self, xp: ArrayModule, shape: Any) -> Array:
        """`sample`, which raises unless `xp` is this sampler's array module."""
        if xp is not self.xp:
            raise ValueError(
                f"WalkerAlias: samples of {xp.__name__} were asked for, but the sampler is on "
                f"{self.device}. Move it with `to_device`."
            )
        return self.sample(shape)

    def sample_gpu(self, shape: Any) -> Array:
        """`sample`, which raises unless this sampler is on a GPU."""
        cuda.check_cuda_available()
        return self.sample_xp(cuda.cupy, shape)
