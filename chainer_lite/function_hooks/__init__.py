"""Ready-made hooks that print and measure ops."""

from chainer_lite.function_hooks.printing import PrintHook
from chainer_lite.function_hooks.profilers import CUDAProfileHook, CupyMemoryProfileHook, TimerHook

__all__ = ["CUDAProfileHook", "CupyMemoryProfileHook", "PrintHook", "TimerHook"]
