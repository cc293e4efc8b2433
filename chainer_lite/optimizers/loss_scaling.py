"""Dynamic loss scaling: the scale for the next step, and the count of skipped steps."""

from __future__ import annotations

from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array, GpuArray, is_gpu_array
from chainer_lite.backends.devices import get_device_from_array
from chainer_lite.configuration.slips import warn_user
from chainer_lite.formulas import Expr, m
from chainer_lite.kernels.elementwise.formula import formula

# The backward pass starts from the scale, so that stays among the normal numbers of float16.
_MIN_LOSS_SCALE, _MAX_LOSS_SCALE = 2.0**-14, 65504.0


@formula
def _next_scale(scale: Expr, earlier: Expr, overflowed: Expr, *, growth: Expr) -> tuple[Expr, Expr]:
    factor = m.where(overflowed > 0, 0.5, m.where(earlier > 0, growth, 2))
    return m.clip(scale * factor, _MIN_LOSS_SCALE, _MAX_LOSS_SCALE), m.maximum(earlier, overflowed)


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


class DeferredOverflowCheck:
    """Tells the host, one step late, whether a GPU has skipped a step because of an overflow.

    The host counts each step at once, so as not to wait, and takes a skipped one back later.
    """

    def __init__(self) -> None:
        self._pending: tuple[Any, Array, list[Any]] | None = None  # an event, its flag, counters

    def watch(self, overflowed: GpuArray, counters: list[Any]) -> None:
        """Start copying a step's flag to the host. Each counter's `t` includes that step."""
        device = get_device_from_array(overflowed)
        with device.create_context():
            cuda = device.xp.cuda
            flag = np.frombuffer(cuda.alloc_pinned_memory(1), bool, 1)
            overflowed.reshape(1).get(out=flag, blocking=False)
            self._pending = cuda.get_current_stream().record(), flag, counters

    def settle(self) -> None:
        """Wait for the last flag, and take its step out of the counts if it was skipped."""
        if self._pending is None:
            return
        (arrival, flag, counters), self._pending = self._pending, None
        if not arrival.done:
            arrival.synchronize()
        if flag[0]:
            for counter in counters:
                counter.t -= 1
            warn_user(f"A gradient is not finite at step {counters[0].t}, so the step is skipped.")
