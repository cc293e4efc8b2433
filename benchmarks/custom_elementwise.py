"""Time a Mish that is written with `elementwise` against the same formula as a built-in op.

The two take turns in one process, since they differ by less than two processes do. A ratio is the
median over the turns. Exit status 1 means that the results disagree.
"""

import argparse
import sys
import timeit

import numpy as np

import chainer_lite
from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.formulas import m

BURST_SECONDS = 0.02


@chainer_lite.elementwise
def decorated(x):
    return x * np.tanh(np.log1p(np.exp(x)))


class Mish(Elementwise):
    @staticmethod
    def value(x):
        return x * m.tanh(m.log1p(m.exp(x)))


def built_in(x):
    return Mish().apply((x,))[0]


SIDES = {"elementwise": decorated, "built-in": built_in}
PASSES = ("forward", "forward+backward")


def build(side, size, passes):
    """Return `step(i)`, and `check(what a step returned) -> numbers`."""
    mish, gy = SIDES[side], np.ones(size, np.float32)
    x = chainer_lite.Variable(np.random.default_rng(0).standard_normal(size, np.float32))

    def both_passes(i):
        y = mish(x)
        y.grad, x.grad = gy, None
        y.backward()
        return x.grad

    if passes == "forward":
        return lambda i: mish(x), lambda y: y.array
    return both_passes, lambda gx: gx


def microseconds(steps, turns):
    """The time of each step, in each turn."""
    timers = [timeit.Timer("step(0)", globals={"step": step}) for step in steps]
    count = max(1, round(BURST_SECONDS / (timers[-1].timeit(10) / 10)))
    return np.array([[t.timeit(count) / count * 1e6 for t in timers] for _ in range(turns)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10, 1000, 100_000, 10_000_000])
    parser.add_argument("--turns", type=int, default=31)
    args = parser.parse_args()

    all_agree = True
    print(f"{'elements':>10} {'':16}", *[f"{side:>13}" for side in SIDES], " ratio")
    for size in args.sizes:
        for passes in PASSES:
            built = [build(side, size, passes) for side in SIDES]
            agrees = np.allclose(*[check(step(0)) for step, check in built], atol=1e-6)
            all_agree &= agrees
            times = microseconds([step for step, _ in built], args.turns)
            print(
                f"{size:10,} {passes:16}",
                *[f"{time:10.2f} µs" for time in np.median(times, axis=0)],
                f"{np.median(times[:, 0] / times[:, 1]):5.2f}x",
                "" if agrees else "RESULTS DIFFER",
                flush=True,
            )
    return 0 if all_agree else 1


if __name__ == "__main__":
    sys.exit(main())
