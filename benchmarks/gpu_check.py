"""Prove the GPU path on a device: check it against NumPy, then time it beside PyTorch.

It needs a checkout, NumPy, SciPy, CuPy, ml_dtypes and PyTorch, and installs nothing. Jobs run in
worker processes. One that fails, crashes or hangs costs only itself, and a new worker goes on.
"""

import argparse
import concurrent.futures
import faulthandler
import json
import os
import pathlib
import subprocess
import sys
import time
import traceback

sys.path.insert(1, str(pathlib.Path(__file__).resolve().parents[1]))

CHECK_SECONDS, TOTAL_SECONDS, JOB_SECONDS = 180, 460, 60
CHECK_SIZE = 32
TIMED_DTYPES = ("float32", "bfloat16")
# What multiplies each workload's batch so that it fills an H100.
FILLING_SCALES = {
    "ops": 2**18,
    "mlp_small": 8192,
    "penalty": 4096,
    "tree": 2048,
    "mlp": 160,
    "lstm": 100,
    "gpt": 64,
    "resnet": 32,
}
_ANSWER = "answer: "


def _run_job(kind, name, dtype, scale, rehearses):
    if kind == "time":
        import gpu_timing

        return gpu_timing.measure(name, dtype, scale, rehearses)
    import gpu_cases
    import gpu_huge

    if kind == "check":
        gpu_cases.CHECKS[name][0](dtype, scale)
    else:
        gpu_huge.check(gpu_huge.CHECKS[name])
    return {}


def work(jobs, rehearses):
    """Answer for each job in turn. Stop at a failure, which may have spoilt the CUDA context."""
    if rehearses:
        from tests import hostgpu

        hostgpu.install()
    import ml_dtypes  # noqa: F401 - teaches NumPy the name "bfloat16"

    from chainer_lite import cuda

    for job in jobs:
        if rehearses:
            hostgpu.machine.last_blocks = 8 * (job[0] == "huge")
        else:
            faulthandler.dump_traceback_later(JOB_SECONDS, exit=True)
        try:
            answer = _run_job(*job, rehearses)
            cuda.Device().synchronize()
            assert not (rehearses and hostgpu.machine.errors), hostgpu.machine.errors
        except Exception as error:
            traceback.print_exc()
            answer = {"failure": " ".join(f"{type(error).__name__}: {error}".split())[:120]}
        print(f"\n{_ANSWER}{json.dumps(answer)}", flush=True)
        if "failure" in answer:
            return
        cuda.cupy.get_default_memory_pool().free_all_blocks()


def run_all(jobs, command, deadline):
    """Return an answer for each job. The workers take the jobs as JSON on their standard input."""
    answers = []
    while len(answers) < len(jobs):
        seconds, left = deadline and deadline - time.monotonic(), jobs[len(answers) :]
        if seconds is not None and seconds <= 0:
            return answers + [{"failure": "no time was left"}] * len(left)
        try:
            worker = subprocess.run(
                command, input=json.dumps(left).encode(), stdout=subprocess.PIPE, timeout=seconds
            )
            output, problem = worker.stdout, f"crashed or hung (status {worker.returncode})"
        except subprocess.TimeoutExpired as error:
            output, problem = error.stdout or b"", "no time was left"
        lines = output.decode(errors="replace").splitlines()
        new = [json.loads(line.removeprefix(_ANSWER)) for line in lines if line.startswith(_ANSWER)]
        has_ended_by_itself = len(new) == len(left) or (new and "failure" in new[-1])
        answers += new if has_ended_by_itself else [*new, {"failure": problem}]
    return answers


def jobs_for(rehearses):
    import gpu_cases
    import gpu_huge

    checks = [
        ("check", name, dtype, CHECK_SIZE)
        for name, (_, dtypes) in gpu_cases.CHECKS.items()
        for dtype in dtypes
    ]
    huge = [("huge", name, "float16", 1) for name in gpu_huge.CHECKS]
    # The first timings matter most, in case the time runs out.
    timings = [
        ("time", name, dtype, scale)
        for name, filling in reversed(FILLING_SCALES.items())
        for scale in (1, 2 if rehearses else filling)
        for dtype in TIMED_DTYPES
    ]
    return checks, huge, timings


def print_table(answers):
    print("\n| Workload | Batch times | dtype | PyTorch, ms | Eager, ratio | Compiled, ratio |")
    print("| --- " * 6 + "|")
    for (kind, name, dtype, scale), answer in answers.items():
        if kind == "time":
            figures = [answer.get(key) for key in ("torch", "eager", "compiled")]
            cells = ["-" if figure is None else f"{figure:.2f}" for figure in figures]
            print("|", " | ".join([name, str(scale), dtype, *cells]), "|")
    failures = {job: answer["failure"] for job, answer in answers.items() if "failure" in answer}
    print()
    for job, failure in failures.items():
        print("FAILED", *job, "-", failure)
    print(f"{len(answers) - len(failures)} of {len(answers)} jobs passed.")
    return len(failures)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only the checks and workloads of these names")
    parser.add_argument("--rehearse", action="store_true", help="on the host GPU, with no timings")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        return work(json.load(sys.stdin), args.rehearse)

    from chainer_lite.backends.cupy_loader import why_no_gpu

    start = time.monotonic()
    if not args.rehearse and why_no_gpu():
        parser.error(f"{why_no_gpu()} To try this script without a device, add --rehearse.")
    groups = jobs_for(args.rehearse)
    if unknown := set(args.names) - {job[1] for group in groups for job in group}:
        parser.error(f"there is no check or workload {unknown.pop()!r}")
    checks, huge, timings = [
        [job for job in group if job[1] in args.names or not args.names] for group in groups
    ]
    command = [sys.executable, __file__, "--worker", *["--rehearse"] * args.rehearse]

    def answers_to(jobs, seconds):
        deadline = None if args.rehearse else start + seconds
        return dict(zip(jobs, run_all(jobs, command, deadline), strict=True))

    # Checks spend their time in the compiler and in NumPy, so they share the device.
    workers, answers = min(os.cpu_count() or 1, 8), {}
    shares = [huge, *[checks[first::workers] for first in range(workers)]]
    with concurrent.futures.ThreadPoolExecutor(len(shares)) as pool:
        for some in pool.map(answers_to, shares, [CHECK_SECONDS] * len(shares)):
            answers |= some
    failures = print_table(answers | answers_to(timings, TOTAL_SECONDS))
    place = "the host GPU, which has no timings" if args.rehearse else _device_name()
    print(f"That took {time.monotonic() - start:.0f} s on {place}.")
    return 1 if failures else 0


def _device_name():
    import cupy

    name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    return f"{name}, with CuPy {cupy.__version__}"


if __name__ == "__main__":
    sys.exit(main())
