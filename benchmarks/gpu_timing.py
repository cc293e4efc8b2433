"""Timing a training step on a GPU. Both sides live in one process, and take turns."""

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


def _compare(sides, dtype, turn_count, seconds):
    losses = [[check(step(i)) for i in range(turns.CHECKED_STEPS)] for step, check in sides]
    assert np.isfinite(losses).all(), f"the losses are {losses}"
    np.testing.assert_allclose(losses[0], losses[-1], LOSS_TOLERANCES[dtype], err_msg="losses")
    rounds = [[_burst(step, turn, seconds) for step, _ in sides] for turn in range(turn_count)]
    ours, peer = np.transpose(rounds)
    return {"ours": np.median(ours), "torch": np.median(peer), "ratio": np.median(ours / peer)}


def measure(name, dtype, scale, rehearses):
    """A rehearsal takes two examples, and a peer on the CPU: PyTorch, or else our own side."""
    has_torch = importlib.util.find_spec("torch") is not None
    peer = "chainer_lite" if rehearses and not has_torch else "torch"
    options = {"name": name, "scale": scale, "dtype": dtype, "examples": 2 if rehearses else None}
    sides = [
        training_step.build("chainer_lite", device="cuda", **options),
        training_step.build(peer, device="cpu" if rehearses else "cuda", **options),
    ]
    figures = _compare(sides, dtype, *((1, 0) if rehearses else (TURNS, BURST_SECONDS)))
    del sides
    gc.collect()
    if has_torch:
        importlib.import_module("torch").cuda.empty_cache()
    return {} if rehearses else figures
