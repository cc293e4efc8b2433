"""Timing links."""

from __future__ import annotations

from chainer_lite.autograd.batched import underlying_array
from chainer_lite.autograd.hooks import FinishedLinkCall, LinkCall, LinkHook
from chainer_lite.backends.arrays import is_gpu_array
from chainer_lite.backends.devices import get_device_from_array
from chainer_lite.reporting.profiling import Timer


class TimerHook(Timer, LinkHook):
    """Times links. `call_history` has a pair (class name, seconds) for each call.

    A link's time includes that of the links it calls. The backward pass is not timed. On a GPU the
    hook waits for the device around each call.
    """

    name = "TimerHook"
    _name_heading = "LinkName"

    def forward_preprocess(self, args: LinkCall) -> None:
        # A link without parameters need not have been moved to where its inputs are.
        arrays = filter(is_gpu_array, map(underlying_array, (*args.args, *args.kwargs.values())))
        devices = [args.link.device, *map(get_device_from_array, arrays)]
        self._calls.begin(args.link, self._time(type(args.link).__name__, devices))

    def forward_postprocess(self, args: FinishedLinkCall) -> None:
        self._calls.end(args.link)

    def _forward_failed(self, link: object) -> None:
        self._calls.fail(link)
