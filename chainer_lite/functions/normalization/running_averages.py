"""The running averages that the normalizations across a batch update."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any, TypeAlias

from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.variable import as_array
from chainer_lite.backends.arrays import Array, as_plain, is_array, is_gpu_array
from chainer_lite.backends.dtypes import is_float
from chainer_lite.backends.tracers import active_tracer
from chainer_lite.configuration import config
from chainer_lite.functions.operands import as_number
from chainer_lite.kernels.normalization.running_averages import add_to_mean, decay_towards


@dataclasses.dataclass
class EqualWeights:
    """In place of a decay: the averages are the plain mean of `count` batches."""

    count: int | Array  # an array on a GPU, which alone knows whether a batch has counted


Decay: TypeAlias = Any  # a number, or EqualWeights


def as_decay(op: str, decay: Decay) -> Decay:
    return decay if type(decay) is EqualWeights else as_number(op, "decay", decay)


def running_arrays(op: str, **pair: Any) -> dict[str, Array]:
    """Two running averages by name, or nothing if both are None."""
    if all(value is None for value in pair.values()):
        return {}
    arrays = {name: as_array(value) for name, value in pair.items()}
    if not all(is_array(array) and is_float(array.dtype) for array in arrays.values()):
        raise InvalidType(f"{op}: {' and '.join(pair)} must both be float arrays, or None.")
    # These are updated in place, so one with swapped bytes cannot be replaced by a copy.
    return {name: as_plain(x) if x.dtype.isnative else x for name, x in arrays.items()}


def update_averages(
    averages: Iterable[Array], batch: tuple[Array, Array], samples: int, decay: Decay
) -> None:
    """Take in a mean, and a biased statistic of the spread, if they are finite."""
    if not samples or config.in_recomputing:  # the first computation has counted this batch
        return
    adjustment = samples / max(samples - 1, 1)
    if type(decay) is not EqualWeights:
        decay_towards(tuple(averages), batch, float(decay), adjustment)
        return
    active_tracer().graph_break("counts batches for fine-tuning", "Fine-tune eagerly")
    count = add_to_mean(tuple(averages), batch, decay.count, adjustment)
    decay.count = count if is_gpu_array(count) else int(count)
