import pytest

import chainer_lite
from chainer_lite.kernels.cpu import jit


@pytest.fixture
def compiled(monkeypatch):
    """Even tiny arrays use Numba's kernels."""
    pytest.importorskip("numba")
    monkeypatch.setattr(jit, "MIN_ELEMENTS", 0)
    with chainer_lite.using_config("use_numba", "auto"):
        yield
