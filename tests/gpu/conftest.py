import pytest


@pytest.fixture
def log(host_gpu):
    """What the host GPU was asked to do. A real device keeps no such log."""
    return host_gpu or pytest.skip("only the host GPU counts launches and waits")


@pytest.fixture(params=["forward", "reversed"])
def _both_orders(request, host_gpu):
    if request.param == "reversed":
        (host_gpu or pytest.skip("a device chooses its own order")).reverse_threads = True
