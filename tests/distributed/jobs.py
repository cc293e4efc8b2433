"""Running a test's function on real ranks. As a program, this is one of those ranks."""

import importlib
import importlib.util
import inspect
import os
import pathlib
import shutil
import signal
import subprocess
import sys
import warnings

import pytest

ROOT = pathlib.Path(__file__).parents[2]
MPIEXEC = shutil.which(
    "mpiexec", path=f"{pathlib.Path(sys.executable).parent}:{os.environ['PATH']}"
)

needs_mpi = pytest.mark.skipif(
    not (MPIEXEC and importlib.util.find_spec("mpi4py")), reason="needs the extra `mpi`"
)


def run(ranks, *arguments, **environment):
    """Run Python, without `mpiexec` if `ranks` is None. A job that hangs fails."""
    launcher = [MPIEXEC, "-n", str(ranks)] if ranks else []
    command = [*launcher, sys.executable, *map(str, arguments)]
    environment = {k: v for k, v in os.environ.items() if "NUM_THREADS" not in k} | environment
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(
        command, cwd=ROOT, env=environment, text=True, start_new_session=True, **pipes
    ) as job:
        try:
            output, _ = job.communicate(timeout=300)
        except subprocess.TimeoutExpired:
            job.terminate()  # mpiexec passes it on
            os.killpg(job.pid, signal.SIGTERM)
            pytest.fail(f"The job hangs:\n{job.communicate()[0]}")
    return job.returncode, output


def launch(function, ranks, folder="", hardware="cpu", **environment):
    """Call a function on each rank, with those of `comm`, `device` and `folder` that it names."""
    place = function.__module__, function.__name__
    return run(ranks, "-m", __name__, *place, folder, hardware, **environment)


def on_ranks(*sizes):
    """Make a test of a function for `launch`. With a `device`, two ranks run it on GPUs too."""

    def decorate(function):
        def check(size, folder, hardware):
            status, output = launch(function, size, folder, hardware)
            assert status == 0, output
            assert output.count("passed on a rank") == (size or 1), output

        def on_cpu(ranks, tmp_path):
            check(ranks, tmp_path, "cpu")

        def anywhere(tmp_path, hardware):
            for size in sizes if hardware == "cpu" else [2 if any(sizes) else None]:
                (folder := tmp_path / str(size)).mkdir()
                check(size, folder, hardware)

        has_device = "device" in inspect.signature(function).parameters
        test = anywhere if has_device else pytest.mark.parametrize("ranks", sizes)(on_cpu)
        test.on_each_rank = function
        return needs_mpi(test)

    return decorate


def main(module, name, folder, hardware):
    import chainer_lite

    function = getattr(importlib.import_module(module), name)
    function = getattr(function, "on_each_rank", function)
    names = inspect.signature(function).parameters
    comm = chainer_lite.distributed.create_communicator() if "comm" in names else None
    device = chainer_lite.get_device(-1 if hardware == "cpu" else comm.intra_rank if comm else 0)
    device.use()
    warnings.simplefilter("error")
    offered = {"comm": comm, "device": device, "folder": pathlib.Path(folder)}
    function(**{name: offered[name] for name in names})
    print("passed on a rank")


if __name__ in ("__main__", "__mp_main__") and sys.argv[-1] == "host":
    from tests import hostgpu

    hostgpu.install()
if __name__ == "__main__":
    main(*sys.argv[1:])
