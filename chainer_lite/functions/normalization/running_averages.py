"""The running averages that the normalizations across a batch update."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from chainer_lite.autograd.batched import is_batched
from chainer_lite.autograd.batching.constants import stop_gradient
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.traced.array import TracedArray, is_followed
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Array, as_plain, is_array, is_gpu_array
from chainer_lite.backends.dtypes import is_float
from chainer_lite.backends.tracers import active_tracer
from chainer_lite.configuration import config, current_settings
from chainer_lite.functions.operands import as_number
from chainer_lite.kernels.normalization.running_averages import add_to_mean, decay_towards


@dataclasses.dataclass
class EqualWeights:
    """A decay that makes the averages the plain mean of the `count` batches so far."""

    count: int | Array  # an array on a GPU, which alone knows whether a batch has counted


Decay: TypeAlias = float | EqualWeights


def as_decay(op: str, decay: Decay) -> Decay:
    return decay if type(decay) is EqualWeights else as_number(op, "decay", decay)


def running_arrays(op: str, **pair: Any) -> dict[str, Any]:
    """Two running averages by name, or nothing if both are None. `vmap` may have batched them."""
    if all(value is None for value in pair.values()):
        return {}
    arrays = {name: _memory_of(value) for name, value in pair.items()}
    if not all((is_array(x) or is_batched(x)) and is_float(x.dtype) for x in arrays.values()):
        raise InvalidType(f"{op}: {' and '.join(pair)} must both be float arrays, or None.")
    # These are updated in place, so one with swapped bytes cannot be replaced by a copy.
    return {name: as_plain(x) if x.dtype.isnative else x for name, x in arrays.items()}


def _memory_of(value: Any) -> Any:
    """A traced array lends its memory, since its Variable's array must not change."""
    if type(value) is TracedArray and not is_followed(value) and value.xp is np:
        return np.asarray(value)
    return stop_gradient(value)


def check_can_update(op: str, x: Variable, running: dict[str, Any]) -> None:
    """Raise if `vmap` has batched x or the running averages, of which there is only one pair."""
    if not current_settings()._transforms:
        return
    if running and any(map(is_batched, (x, *running.values()))):
        raise RuntimeError(
            f"{op}: inside vmap each example has statistics of its own, so the running averages "
            "cannot be updated. Normalize by those averages, with `config.train = False`, or use "
            "group normalization or layer normalization, which keep none."
        )


def update_averages(
    averages: Iterable[Array], batch: tuple[Array, Array], samples: int, decay: Decay
) -> None:
    """Move the averages toward a batch's mean and biased spread, if those are finite."""
    if not samples or config.in_recomputing:  # the first computation has counted this batch
        return
    adjustment = samples / max(samples - 1, 1)
    if not isinstance(decay, EqualWeights):
        decay_towards(tuple(averages), batch, float(decay), adjustment)
        return
    active_tracer().graph_break("counts batches for fine-tuning", "Fine-tune eagerly")
    count = add_to_mean(tuple(averages), batch, decay.count, adjustment)
    decay.count = count if is_gpu_array(count) else int(count)
