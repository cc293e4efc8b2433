"""Data sets for the tests. Spawned workers import them from here."""

import os
import random
import signal
import time

import numpy as np

from chainer_lite.dataset import DatasetMixin


class Noisy:
    def __len__(self):
        return 7

    def __getitem__(self, i):
        time.sleep(0.002 * (i % 2))
        return i, np.random.rand(), random.random()


class Pids:
    def __len__(self):
        return 8

    def __getitem__(self, i):
        return os.getpid()


class TwoPartError(Exception):
    """Pickle cannot rebuild it."""

    def __init__(self, what, why):
        super().__init__(f"{what} {why}")


class Failing:
    """Example 5 goes wrong. With `stall`, example 4 never comes."""

    def __init__(self, how, stall=False):
        self.how, self.stall = how, stall

    def __len__(self):
        return 8

    def __getitem__(self, i):
        if i == 4 and self.stall:
            time.sleep(600)
        return getattr(self, self.how)() if i == 5 else i

    def key_error(self):
        raise KeyError("bad example")

    def odd_error(self):
        raise TwoPartError("bad", "example")

    def stop_iteration(self):
        next(iter(()))

    def unpicklable(self):
        return lambda: None

    def exit(self):
        os._exit(3)

    def kill(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def kill_leaving_a_child(self):
        if os.fork() == 0:
            time.sleep(3)
            os._exit(0)
        self.kill()

    def slow(self):
        time.sleep(0.4)
        return 5


class Counting:
    """Counts its reads in memory that all processes share."""

    def __init__(self, counter):
        self.counter = counter

    def __len__(self):
        return 100

    def __getitem__(self, i):
        with self.counter.get_lock():
            self.counter.value += 1
        return i


class Stuck:
    def __len__(self):
        return 8

    def __getitem__(self, i):
        os.write(1, f"{os.getpid()}\n".encode())
        time.sleep(600)


RNG = np.random.default_rng(0)


def jitter(example):
    return *example, RNG.random()


def stream():
    rng = np.random.default_rng(0)
    while True:
        yield rng.random()


class Indirect(DatasetMixin):
    """Draws in a way that setting a Generator's state does not reach."""

    def __init__(self, way):
        self.way, self.rng = way, np.random.default_rng(0)
        self.sequence, self.bits = np.random.SeedSequence(0), np.random.PCG64(0)
        self.stream = stream() if "started" in way else None
        if way == "started":
            next(self.stream)

    def __len__(self):
        return 12

    def get_example(self, i):
        time.sleep(0.002)  # so that each worker gets some
        if self.way == "for_each":
            self.own = np.random.default_rng(i)
        elif self.way == "late" and i > 2 and not hasattr(self, "own"):
            self.own = np.random.default_rng(0)
        if self.stream is not None:
            return next(self.stream)
        sources = {
            "spawn": lambda: self.rng.spawn(1)[0],
            "sequence": lambda: self.sequence.spawn(1)[0],
            "bits": lambda: self.bits,
            "fixed": lambda: self.sequence,
            "for_each": lambda: self.own,
            "late": lambda: self.own if i > 2 else self.rng,
        }
        return np.random.default_rng(sources[self.way]()).random()


class Augmented:
    """Draws from generators of each kind, which it holds in different ways."""

    __slots__ = ("by_name", "draw", "rng")

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        self.by_name = {
            "old": [np.random.RandomState(seed), np.random.RandomState(np.random.PCG64(seed))]
        }
        self.draw = random.Random(seed).gauss

    def __len__(self):
        return 12

    def __getitem__(self, i):
        time.sleep(0.002)  # so that each worker gets some
        return self.rng.random(), *[rng.randn() for rng in self.by_name["old"]], self.draw(0, 1)
