"""Runs the real CuPy on an x86-64 CPU, so that GPU code can be tested without a GPU.

CuPy writes each kernel as usual, and NVRTC compiles it for sm_90. Then g++ compiles the same source
for the host, where each CUDA thread is a fibre. This shows that kernels compile and compute the
right values. It shows nothing about speed, real concurrency or a GPU's rounding.
"""

import os
import sys

from tests.hostgpu import compiler, driver, libraries, nccl, runtime
from tests.hostgpu.machine import NotEmulated, machine

__all__ = ["NotEmulated", "install", "machine"]


def install():
    """Put the emulation in place of CUDA. This must happen before CuPy is imported."""
    if "cupy" in sys.modules:
        raise RuntimeError("The host GPU must be installed before cupy is imported.")
    os.environ["CUPY_CACHE_DIR"] = str(compiler.CACHE / "nvrtc")
    os.environ["CUPY_ACCELERATORS"] = ""  # CUB's precompiled reductions need a device
    runtime.install()
    driver.install(compiler.load_scheduler())
    libraries.install()
    nccl.install()
    compiler.install()
    libraries.refuse_precompiled_code()

    from chainer_lite.tracing import lines  # the package may load CuPy

    lines.ARRAY_PACKAGES.append(f"{__name__}.")  # this Python stands for CuPy's compiled code
