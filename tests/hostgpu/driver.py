"""The CUDA driver: a module is a shared library for the host, and a launch runs at once."""

import ctypes

from tests.hostgpu.capsules import do_nothing, new_handle, replace
from tests.hostgpu.machine import machine

_FAILURES = {1: "the launch size is invalid", 2: "the threads wait at different barriers"}


def install(scheduler):
    from cupy_backends.cuda.api import driver

    images, kernels = {}, {}

    def load_module(image):
        handle = new_handle()
        images[handle] = image  # the path of a library; or NVRTC's output, which never runs
        return handle

    def get_function(module, name):
        handle = new_handle()
        kernels[handle] = name, getattr(ctypes.CDLL(images[module].decode()), f"run_{name}")
        return handle

    def launch(kernel, *details):
        name, entry = kernels[kernel]
        grid_and_block, stream, arguments = details[:6], details[7], details[8]
        machine.note(name, stream)
        status = scheduler.launch(
            entry,
            ctypes.c_void_p(arguments),
            (ctypes.c_uint * 6)(*grid_and_block),
            machine.reverse_threads,
            machine.last_blocks,
        )
        if status:
            machine.errors.append(f"{name}: {_FAILURES[status]}")

    replace(
        driver,
        ctxGetCurrent=lambda: 1,
        funcSetAttribute=do_nothing,
        launchKernel=launch,
        moduleGetFunction=get_function,
        moduleLoadData=load_module,
        moduleUnload=do_nothing,
    )
