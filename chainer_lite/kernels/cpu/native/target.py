"""What the processor that Numba compiles for can do. `NUMBA_CPU_FEATURES` may name another."""

from __future__ import annotations

import platform

import llvmlite.binding
import numba

_HOST = llvmlite.binding.get_host_cpu_features().flatten()
_FEATURES = (_HOST if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES).split(",")

IS_X86 = platform.machine() in ("x86_64", "AMD64")
VECTOR_BYTES = 64 if "+avx512f" in _FEATURES else 32
# Without the instructions LLVM would call a library that is not there.
CONVERTS_FLOAT16 = "+f16c" in _FEATURES or platform.machine().lower() in ("aarch64", "arm64")


def has_masked_moves(bits: int) -> bool:
    """Whether one instruction loads or stores only some lanes of this width."""
    return "+avx512bw" in _FEATURES or (bits >= 32 and "+avx2" in _FEATURES)
