"""Time building, differentiating and freeing one long chain of ops, and report the peak memory."""

import argparse
import resource
import time

import numpy as np

import chainer_lite
import chainer_lite.functions as F

OPS = {"add": lambda y: y + 1.0, "tanh": F.tanh}  # add retains no array, and tanh its output


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("op", choices=OPS)
    parser.add_argument("--length", type=int, default=1_000_000)
    args = parser.parse_args()

    y, op = chainer_lite.Variable(np.ones(1, np.float32)), OPS[args.op]
    times = [time.perf_counter()]
    for _ in range(args.length):
        y = op(y)
    times.append(time.perf_counter())
    y.backward()
    times.append(time.perf_counter())
    del y
    times.append(time.perf_counter())

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    print("forward {:.2f} s, backward {:.2f} s, free {:.2f} s,".format(*np.diff(times)), end=" ")
    print(f"peak {peak:.0f} MB")


if __name__ == "__main__":
    main()
