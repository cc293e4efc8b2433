import pytest


@pytest.fixture(params=["cpu", pytest.param("gpus", marks=pytest.mark.gpu)])
def hardware(request):
    """What `jobs.launch` takes: 'cpu', or how two GPUs are to be had."""
    if request.param == "cpu":
        return "cpu"
    import cupy

    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    return request.config.getoption("gpu")
