import pickle

import numpy as np
import pytest
from chainer_lite.utils.type_check import InvalidType

import chainer_lite
from chainer_lite import backends, cuda, get_device, utils
from chainer_lite import functions as F
from tests.helpers import assert_close, f32


@pytest.mark.parametrize(
    "spec", ["@numpy", -1, "-1", np.int64(-1), backends.CpuDevice(), cuda.DummyDevice]
)
def test_names_of_the_cpu(spec):
    assert get_device(spec) == backends.CpuDevice()


@pytest.mark.parametrize(
    ("spec", "error"),
    [("cuda", ValueError), ("@cupy", ValueError), (None, TypeError), (0.5, TypeError)],
)
def test_bad_device_names(spec, error):
    with pytest.raises(error, match="device"):
        get_device(spec)


def test_sending_keeps_structure_and_sharing(xp):
    device, array = backends.get_device_from_array(xp.ones(1)), f32(1, 2)
    first, nothing, second = device.send([array, None, array])
    assert first is second
    assert nothing is None
    assert device.is_array_supported(first)
    assert device.send(first) is first
    assert backends.get_array_module(1, array, chainer_lite.Variable(first)) is xp
    assert_close(cuda.to_cpu(first), [1, 2])
    assert pickle.loads(pickle.dumps(device)) == device
    with pytest.raises(TypeError, match=r"Pass its `\.array`"):
        device.send(chainer_lite.Variable(array))
    with pytest.raises(RuntimeError, match="using_device"), device:
        pass


def test_copyto_crosses_devices(xp):
    there, back = xp.zeros(2, "f"), f32(0, 0)
    backends.copyto(there, f32(1, 2))
    backends.copyto(back, there)
    assert_close(back, [1, 2])


def test_cpu_arrays_have_the_dummy_cuda_device():
    with cuda.get_device_from_array(f32(1)) as device:
        assert int(device) == -1
    assert cuda.get_device_from_id(-1) is cuda.get_device(None, f32(1)) is cuda.DummyDevice


def test_memoize():
    calls = []
    remembered = cuda.memoize()(lambda *args, **kwargs: calls.append((args, kwargs)))
    for _ in range(2):
        remembered(1), remembered(1), remembered(1, flag=True)
        cuda.clear_memo()
    assert len(calls) == 4


def test_array_utilities(xp):
    assert utils.force_array(np.float32(2)).shape == ()
    assert isinstance(utils.force_array(xp.ones(1, "d"), "f"), xp.ndarray)
    assert type(utils.force_type(np.dtype("f"), 1.0)) is np.float32
    assert utils.force_type(np.dtype("e"), xp.ones(1)).dtype == np.float16
    assert_close(utils.sum_to(xp.ones((2, 3, 4)), (3, 1)), np.full((3, 1), 8))
    with pytest.raises(ValueError, match="does not broadcast"):
        utils.sum_to(xp.ones((2, 3)), (2,))


@pytest.mark.gpu
def test_names_of_the_gpu():
    devices = {get_device(spec) for spec in ("@cupy:0", 0, "0", cuda.Device(0))}
    assert [device.name for device in devices] == ["@cupy:0"]
    assert cuda.available
    array = cuda.to_gpu(f32(1, 2), stream=cuda.Stream())
    assert cuda.get_device(array).id == cuda.get_device_from_array(None, array).id == 0
    duplicate = cuda.copy(array)
    assert duplicate.data.ptr != array.data.ptr
    assert_close(duplicate, [1, 2])
    with pytest.raises(ValueError, match="There is no GPU 99"):
        get_device(99)


@pytest.mark.gpu
def test_mixing_devices_is_refused():
    with pytest.raises(InvalidType, match=r"different devices \(@numpy, @cupy:0\)"):
        F.linear(f32([1]), cuda.to_gpu(f32([1])))


REVERSE = r"""
extern "C" __global__ void reverse(float* x) {
    __shared__ float copy[64];
    copy[threadIdx.x] = x[threadIdx.x];
    BARRIER;
    x[threadIdx.x] = __shfl_xor_sync(~0u, copy[63 - threadIdx.x], 1);
}
"""


def reversed_and_paired(barrier):
    x = cuda.to_gpu(np.arange(64, dtype="f"))
    cuda.raw(REVERSE.replace("BARRIER", barrier), "reverse")((1,), (64,), (x,))
    return cuda.to_cpu(x)


@pytest.mark.gpu
def test_raw_kernel_with_shared_memory_and_a_shuffle():
    assert_close(reversed_and_paired("__syncthreads()"), np.arange(64)[::-1] ^ 1)


@pytest.mark.gpu
def test_host_gpu_notices_mistakes(host_gpu):
    if not host_gpu:
        pytest.skip("tests the fixture itself")
    forward = reversed_and_paired("")
    host_gpu.reverse_threads = True
    assert (reversed_and_paired("") != forward).any()
    assert (host_gpu.launches.count("reverse"), host_gpu.copies_to_host) == (2, 2)
    reversed_and_paired("if (threadIdx.x == 5) __syncthreads()")
    assert "different barriers" in host_gpu.errors.pop()
    with pytest.raises(NotImplementedError, match="precompiled lexsort"):
        cuda.cupy.lexsort(cuda.cupy.ones((2, 3)))
