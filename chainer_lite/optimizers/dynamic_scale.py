"""How a dynamic loss scale changes from one step to the next."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array, is_gpu_array
from chainer_lite.backends.devices import get_device_from_array
from chainer_lite.kernels.formulas import Term, formula, m

_MAX_LOSS_SCALE = 65504.0  # the largest float16


@formula
def _next_scale(scale: Term, earlier: Term, overflowed: Term, *, growth: Term) -> tuple[Term, Term]:
    factor = m.where(overflowed > 0, 0.5, m.where(earlier > 0, growth, 2))
    return m.clip(scale * factor, 1, _MAX_LOSS_SCALE), m.maximum(earlier, overflowed)


def next_scale(scale: Any, ever_overflowed: Any, overflowed: Any, growth: float) -> tuple[Any, Any]:
    """Return the new scale and `ever_overflowed`. They stay on a GPU if `overflowed` is on one."""
    state = (1.0 if scale is None else scale, ever_overflowed)
    if not is_gpu_array(overflowed):
        arrays = tuple([np.array(float(number)) for number in (*state, overflowed)])
        scale, ever_overflowed = _next_scale.evaluate(arrays, (growth,))
        return float(scale), bool(ever_overflowed)
    device = get_device_from_array(overflowed)
    with device.create_context():
        arrays = tuple([device.send(x if is_gpu_array(x) else float(x)) for x in state])
        scale, ever_overflowed = _next_scale.evaluate((*arrays, overflowed), (growth,))
    return scale, ever_overflowed


class Alarm:
    """Tells the host, some steps late, of an overflow on a GPU that no smaller scale can cure."""

    def __init__(self) -> None:
        self._pending: tuple[Any, Array, int] | None = None  # an event, its flag and its step

    def __reduce__(self) -> tuple[Any, ...]:
        return Alarm, ()  # an event cannot be copied

    def watch(self, scale: Any, overflowed: Array, step: int) -> None:
        """Warn of an earlier step if its flag has arrived, and then send for that of this one."""
        if self._pending is not None:
            event, flag, earlier = self._pending
            if not event.done:
                return
            if flag[0]:
                message = f"A gradient is not finite at step {earlier} even with loss scale 1"
                warnings.warn(f"{message}, so the step was skipped.", stacklevel=5)
        device = get_device_from_array(overflowed)
        with device.create_context():
            cuda = device.xp.cuda
            flag = np.frombuffer(cuda.alloc_pinned_memory(1), bool, 1)
            is_hopeless = overflowed & (device.send(scale) <= 1)
            is_hopeless.reshape(1).get(out=flag, blocking=False)
            self._pending = cuda.get_current_stream().record(), flag, step
