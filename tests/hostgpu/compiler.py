"""Compiles CuPy's kernels twice: with NVRTC, to prove that it can, and with g++, to run them."""

import ctypes
import functools
import hashlib
import importlib.util
import os
import pathlib
import re
import shutil
import subprocess
import tempfile

from tests.hostgpu.machine import machine

_HERE = pathlib.Path(__file__).parent
_USER_CACHE = pathlib.Path(os.environ.get("XDG_CACHE_HOME") or pathlib.Path.home() / ".cache")
CACHE = _USER_CACHE / "chainer_lite" / "hostgpu"

_KERNEL_NAME = re.compile(r"__global__\s+void\s+(?:__launch_bounds__\([^)]*\)\s*)?(\w+)\s*\(")
_DYNAMIC_SHARED = re.compile(r"extern\s+__shared__\s+([\w <>:]+?)\s+(\w+)\[\]")
_SPECIAL_FUNCTION = re.compile(r"\b(?:erfcx|erfc?inv|normcdfinv|sinpi|cospi|cyl_bessel_i[01])f?\(")
_MAX_SHARED_BYTES = 232448
_ENTRY = """
extern "C" __attribute__((externally_visible)) void run_{name}(void** host_arguments) {{
    host::call(&{kernel}, host_arguments);
}}
"""


def _package_folder(name):
    return pathlib.Path(importlib.util.find_spec(name).submodule_search_locations[0])


@functools.cache
def _kernel_flags():
    cupy = _package_folder("cupy") / "_core" / "include"
    folders = [cupy, _package_folder("nvidia") / "cu13" / "include"]
    folders += [cupy / "cupy" / "_cccl" / part for part in ("thrust", "libcudacxx", "cub")]
    flags = "-std=c++17 -O1 -w -fPIC -fno-strict-aliasing -fno-gnu-unique -fwhole-program"
    return (*flags.split(), *(f"-I{folder}" for folder in folders))


def _built(source, flags, suffix):
    """Compile source text unless the cache has the result, and return the result's path."""
    # Where the packages lie does not change the result, so environments share one cache.
    key = "\0".join([source, *(flag for flag in flags if not flag.startswith("-I"))])
    path = CACHE / (hashlib.sha256(key.encode()).hexdigest()[:32] + suffix)
    if not path.exists():
        if shutil.which("g++") is None:
            raise RuntimeError("The host GPU needs g++.")
        CACHE.mkdir(parents=True, exist_ok=True)
        # Parallel workers may build the same thing, so each uses a folder of its own.
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            text, draft = pathlib.Path(folder, "source"), pathlib.Path(folder, "result")
            text.write_text(source)
            result = subprocess.run(
                ["g++", *flags, text, "-o", draft], text=True, capture_output=True
            )
            if result.returncode:
                errors = [line for line in result.stderr.splitlines() if "error" in line]
                raise RuntimeError("g++ cannot compile a kernel:\n" + "\n".join(errors[:10]))
            draft.replace(path)
    return path


def load_scheduler():
    source = (_HERE / "scheduler.cpp").read_text()
    path = _built(source, ["-O2", "-shared", "-fPIC", "-x", "c++"], ".so")
    return ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)  # kernels link against it


@functools.cache
def _shim_header():
    """The name under which g++ finds the precompiled header."""
    source = (_HERE / "cuda_shim.h").read_text()
    return _built(source, [*_kernel_flags(), "-x", "c++-header"], ".h.gch").with_suffix("")


def _for_host(source, kernels):
    static_shared = rf"alignas(16) static \1 \2[{_MAX_SHARED_BYTES} / sizeof(\1)]"
    entries = [_ENTRY.format(name=name, kernel=kernel) for kernel, name in kernels.items()]
    # Only the kernels that need this header get it, so a change to it recompiles no others.
    header = (_HERE / "cuda_special.h").read_text() if _SPECIAL_FUNCTION.search(source) else ""
    source = source.replace("__noinline__ ", "")  # a macro would break the C++ library's headers
    return header + _DYNAMIC_SHARED.sub(static_shared, source) + "".join(entries)


def install():
    from cupy.cuda import compiler, function

    compile_for_device = compiler._compile_module_with_cache

    def compile_for_host(source, options=(), **settings):
        machine.compilations += 1
        compile_for_device(source, options, **settings)
        expressions = settings.get("name_expressions") or ()
        instances = {expression: f"instance{i}" for i, expression in enumerate(expressions)}
        kernels = instances or {name: name for name in _KERNEL_NAME.findall(source)}
        flags = [*_kernel_flags(), *(option for option in options if option.startswith("-D"))]
        flags += ["-include", str(_shim_header()), "-shared", "-x", "c++"]
        module = function.Module()
        module.load(bytes(_built(_for_host(source, kernels), flags, ".so")))
        module._set_mapping(instances)
        return module

    compiler._compile_module_with_cache = compile_for_host
