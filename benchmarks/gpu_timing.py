"""Timing a training step on a GPU. Both sides live in one process, and take turns."""

import functools
import gc
import importlib.util
import time

import numpy as np
import training_step
import turns

TURNS, BURST_SECONDS = 5, 0.1
LOSS_TOLERANCES = {"float32": 2e-3, "bfloat16": 5e-2}


def _burst(step, first, seconds):
    times, end = [], time.perf_counter() + seconds
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        step(first + len(times))
        times.append(time.perf_counter() - start)
    return np.median(times) * 1e3


def _losses(step, check):
    return [check(step(i)) for i in range(turns.CHECKED_STEPS)]


def _compare(sides, turn_count, seconds):
    rounds = [[_burst(step, turn, seconds) for step, _ in sides] for turn in range(turn_count)]
    ours, peer = np.transpose(rounds)
    return {"ours": np.median(ours), "torch": np.median(peer), "ratio": np.median(ours / peer)}


def measure(name, dtype, scale, rehearses):
    """A rehearsal takes two examples, and a peer on the CPU: PyTorch, or else our own side."""
    has_torch = importlib.util.find_spec("torch") is not None
    peer = "chainer_lite" if rehearses and not has_torch else "torch"
    options = {"name": name, "scale": scale, "examples": 2 if rehearses else None}
    build_peer = functools.partial(training_step.build, peer, device="cpu" if rehearses else "cuda")
    # The reference is float32, since PyTorch's own bfloat16 drifts from that within a few steps.
    expected = _losses(*build_peer(**options))
    sides = [
        training_step.build("chainer_lite", device="cuda", dtype=dtype, **options),
        build_peer(dtype=dtype, **options),
    ]
    ours, _ = [_losses(*side) for side in sides]
    np.testing.assert_allclose(ours, expected, LOSS_TOLERANCES[dtype], equal_nan=False)
    figures = _compare(sides, *((1, 0) if rehearses else (TURNS, BURST_SECONDS)))
    del sides
    gc.collect()
    if has_torch:
        importlib.import_module("torch").cuda.empty_cache()
    return {} if rehearses else figures
