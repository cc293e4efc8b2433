"""Whether glibc keeps the memory that a training step frees."""

import os
import platform
import subprocess
import sys
import types

import pytest

from chainer_lite.backends import heap

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")

SCRIPT = """
import os
import numpy as np
import chainer_lite

def resident_mebibytes():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE") >> 20

chainer_lite.global_config.use_numba = "never"
model = chainer_lite.ChainList(*[chainer_lite.Link(w=1 << 19) for _ in range(64)])
for param in model.params():
    param.array[...] = 0
optimizer = chainer_lite.optimizers.SGD().setup(model)
for _ in range(2):
    model.cleargrads()
    for param in model.params():
        param.grad = np.ones_like(param.array)
    optimizer.update()
before = resident_mebibytes()
model.cleargrads()
print(before - resident_mebibytes())
"""


def test_the_memory_of_cleared_gradients_stays_for_the_next_step():
    untuned = {x: os.environ[x] for x in os.environ if not x.startswith(("MALLOC_", "GLIBC_"))}
    assert int(subprocess.check_output([sys.executable, "-c", SCRIPT], env=untuned)) < 8


@pytest.mark.parametrize(
    ("environment", "thresholds"),
    [
        ({}, [162 << 20, 2**31 - 1]),
        ({"GLIBC_TUNABLES": "glibc.malloc.arena_max=1"}, [162 << 20, 2**31 - 1]),
        ({"MALLOC_TRIM_THRESHOLD_": "0"}, []),
        ({"MALLOC_MMAP_THRESHOLD_": "0"}, []),
        ({"GLIBC_TUNABLES": "glibc.malloc.trim_threshold=0"}, []),
    ],
)
def test_the_limit_only_rises_and_the_users_settings_win(environment, thresholds, monkeypatch):
    calls = []
    monkeypatch.setattr(heap, "_call_glibc", lambda *arguments: calls.append(arguments[-1]))
    monkeypatch.setattr(heap, "_kept_bytes", 62 << 20)
    monkeypatch.setattr(heap, "os", types.SimpleNamespace(environ=environment))
    for mebibytes in (1, 100, 50, 5000):
        heap.keep_room_for([1 << 20] * mebibytes + [64 << 20])
    assert calls == thresholds
