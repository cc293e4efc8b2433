"""Timing a training step on a GPU. All sides live in one process, and take turns."""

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
    *ours, peer = np.transpose(rounds)
    ratios = [np.median(times / peer) for times in ours]
    return {"torch": np.median(peer), **dict(zip(("eager", "compiled"), ratios, strict=False))}


def measure(name, dtype, scale, rehearses):
    """A rehearsal takes two examples, and a peer on the CPU: PyTorch, or else our own side."""
    has_torch = importlib.util.find_spec("torch") is not None
    peer = "chainer_lite" if rehearses and not has_torch else "torch"
    options = {"name": name, "scale": scale, "examples": 2 if rehearses else None}
    build_peer = functools.partial(training_step.build, peer, device="cpu" if rehearses else "cuda")
    build_ours = functools.partial(training_step.build, device="cuda", dtype=dtype, **options)
    # The reference is float32, since PyTorch's own bfloat16 drifts from that within a few steps.
    expected = _losses(*build_peer(**options))
    sides = [
        build_ours("chainer_lite"),
        build_peer(dtype=dtype, **options),
    ]
    if name != "tree":  # its shape changes at each step
        sides.insert(1, build_ours("chainer_lite+compile"))
    for losses in [_losses(*side) for side in sides][:-1]:
        np.testing.assert_allclose(losses, expected, LOSS_TOLERANCES[dtype], equal_nan=False)
    figures = _compare(sides, *((1, 0) if rehearses else (TURNS, BURST_SECONDS)))
    del sides
    gc.collect()
    if has_torch:
        importlib.import_module("torch").cuda.empty_cache()
    return {} if rehearses else figures
