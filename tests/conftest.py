"""`pytest` runs the CPU tests. Each of the options below selects the tests that need it."""

import numpy as np
import pytest

import chainer_lite
from chainer_lite.backends.cupy_loader import why_no_gpu
from chainer_lite.kernels.cpu import jit


def pytest_addoption(parser):
    parser.addoption(
        "--gpu",
        choices=["host", "cuda"],
        help="run the GPU tests: on real CuPy emulated on this CPU, or on a device",
    )
    parser.addoption(
        "--chainer", metavar="PYTHON", help="compare with the Chainer 7.8.1 of this interpreter"
    )
    parser.addoption(
        "--ecosystem",
        action="store_const",
        const=True,
        help="run packages that were written for Chainer; give --chainer too",
    )
    parser.addoption(
        "--pretrained",
        action="store_const",
        const=True,
        help="download two published models, and compare their outputs with PyTorch's",
    )
    parser.addoption(
        "--installation",
        action="store_const",
        const=True,
        help="build the package, and install it into new environments",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs CuPy and a GPU, real or emulated")
    config.addinivalue_line("markers", "chainer: needs an interpreter with real Chainer")
    config.addinivalue_line("markers", "ecosystem: needs packages that were written for Chainer")
    config.addinivalue_line("markers", "pretrained: needs the Hugging Face hub and PyTorch")
    config.addinivalue_line("markers", "installation: needs git and a package index")
    if config.getoption("gpu") == "host":
        from tests import hostgpu

        hostgpu.install()
    if config.getoption("gpu") and why_no_gpu():
        raise pytest.UsageError(f"--gpu was given, but {why_no_gpu()}")


def pytest_collection_modifyitems(config, items):
    def needs_what_is_given(item, name):
        return (item.get_closest_marker(name) is None) == (config.getoption(name) is None)

    options = ("gpu", "chainer", "ecosystem", "pretrained", "installation")
    is_selected = {item: all(needs_what_is_given(item, name) for name in options) for item in items}
    config.hook.pytest_deselected(items=[item for item in items if not is_selected[item]])
    items[:] = filter(is_selected.get, items)


@pytest.fixture(autouse=True)
def _seed_random_numbers(request):
    np.random.seed(0)
    if request.node.get_closest_marker("gpu"):
        chainer_lite.cuda.cupy.random.seed(0)


@pytest.fixture(autouse=True)
def _forget_other_tests_optimizers():
    """They may linger until a collection, and a second optimizer makes steps copy the weights."""
    chainer_lite.autograd.history.optimizers.clear()


@pytest.fixture(autouse=True)
def host_gpu(request):
    """The emulated GPU's log under `--gpu=host`, and otherwise None. No launch may have failed."""
    if request.config.getoption("gpu") != "host":
        yield None
        return
    from tests.hostgpu import machine

    machine.reset()
    yield machine
    assert not machine.errors


@pytest.fixture(params=["numpy", "numba", pytest.param("cupy", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    """Runs a test on each of the three paths. On Numba's, even tiny arrays use its kernels."""
    if request.param == "numba":
        if not jit.is_installed():
            pytest.skip("needs the extra `fast`")
        monkeypatch.setattr(jit, "MIN_ELEMENTS", 0)
    with chainer_lite.using_config("use_numba", "auto" if request.param == "numba" else "never"):
        yield chainer_lite.get_device(0 if request.param == "cupy" else -1)


@pytest.fixture(params=["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def xp(request):
    """Runs a test with NumPy arrays and with CuPy arrays."""
    return chainer_lite.cuda.cupy if request.param == "cupy" else np
