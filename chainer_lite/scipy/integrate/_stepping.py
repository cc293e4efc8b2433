"""Driving SciPy's steppers through the equations of a derivative.

The user's `atol` is in the state's units, so it says nothing of a derivative's. Here the absolute
tolerance follows the size that each component reaches.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.integrate

from chainer_lite.scipy._callbacks.solutions import no_derivative
from chainer_lite.scipy._callbacks.vectors import Numbers

Rate = Callable[[float, Numbers], Numbers]

# Rounding noise in a stiff problem may keep an implicit method's steps short for ever.
_SPARE_STEPS = 20_000


class Stepper(NamedTuple):
    """How to integrate over one trajectory."""

    name: str
    rtol: float
    max_step: float
    # Rising times, which are dense where SciPy has had to look closely. A step spans at most two
    # of their gaps, so that it cannot pass over a pulse which SciPy has seen.
    grid: Numbers
    origin: float = 0

    def steps(
        self,
        rate: Rate,
        span: tuple[float, float],
        z: Numbers,
        atol: Numbers,
        jac: Any,
        first_step: float | None = None,
    ) -> Iterator[Any]:
        """The solver after each step. It is implicit if given `jac`, and sees changes to `atol`."""
        start, end = span
        options = {"rtol": self.rtol, "atol": atol}
        options["first_step"] = min(first_step or 1e-3 * self._reach(start, end), abs(end - start))
        if jac is not None:  # its estimate of the error has no order to spare
            options["rtol"] = max(self.rtol / 10, 1e-13)
            solver = scipy.integrate.BDF(rate, start, z, end, jac=jac, **options)
        else:
            explicit = scipy.integrate.RK45 if self.rtol >= 1e-7 else scipy.integrate.DOP853
            solver = explicit(rate, start, z, end, **options)
        solver.atol = atol
        budget = np.inf if jac is None else _SPARE_STEPS + 100 * len(self.grid)
        budget += abs(end - start) / self.max_step
        while solver.status == "running":
            budget -= 1
            solver.max_step = self._reach(solver.t, end)
            solver.step()
            if budget < 0 or solver.status == "failed" or not np.isfinite(solver.y).all():
                raise self.failure(self.origin + solver.t)
            yield solver

    def from_origin(self, origin: float) -> Stepper:
        """The same, for times that are counted from another origin."""
        return self._replace(grid=self.grid - origin, origin=origin)

    def failure(self, t: float) -> ArithmeticError:
        return no_derivative(self.name, f"its equations cannot be integrated past t = {t:.6g}")

    def _reach(self, t: float, end: float) -> float:
        ahead = self.grid.searchsorted(t, "right") + 1 if end > t else self.grid.searchsorted(t) - 2
        gap = abs(self.grid[ahead] - t) if 0 <= ahead < len(self.grid) else np.inf
        return float(min(max(gap, 1e-12 * abs(t)), self.max_step))


def dense(start: float, steps: Iterator[Any]) -> Any:
    """The solution as a function of time."""
    pieces = [solver.dense_output() for solver in steps]
    return scipy.integrate.OdeSolution([start, *[piece.t for piece in pieces]], pieces)


class Scales:
    """The absolute tolerance for a linear system whose components come in blocks of like units.

    It is `accuracy` times a component's peak so far, but not less than for a `share` of its block's
    peak. Until a block has grown, a guess stands for that. Rounding allows no accuracy below
    `finest`, so a finer one is reached only as the whole block decays.
    """

    def __init__(
        self, accuracy: float, finest: float, sizes: list[int], shares: list[float]
    ) -> None:
        self._least_decay = min(accuracy / finest, 1)
        self._accuracy, self._sizes, self._time = max(accuracy, finest), sizes, 0.0
        self._starts = np.cumsum([0, *sizes[:-1]])
        self._shares = np.maximum(self._accuracy * np.array(shares), 1e-15)
        self._peaks, self.atol = np.zeros(sum(sizes)), np.zeros(sum(sizes))
        self._guesses = np.zeros(len(sizes))

    def _of_blocks(self, z: Numbers) -> Numbers:
        return np.maximum.reduceat(z, self._starts)

    def guess(self, samples: Numbers) -> None:
        """Guess from rows of typical values. The earliest counts, since its errors may grow."""
        rows = np.array([self._of_blocks(z) for z in np.nan_to_num(np.abs(samples), posinf=0)])
        sizes = rows[(rows > 1e-14 * rows.max(0)).argmax(0), range(len(self._sizes))]
        self._guesses = np.where(sizes > 0, sizes, sizes.max())

    def note(self, t: float, z: Numbers) -> None:
        """Take in a value that the solution has reached."""
        np.maximum(self._peaks, np.abs(z), out=self._peaks)
        peaks, now = self._of_blocks(self._peaks), self._of_blocks(np.abs(z))
        decay = np.divide(now, peaks, out=np.ones_like(now), where=peaks > 0)
        least = self._shares * np.maximum(self._guesses, peaks)
        floor = np.maximum(self._accuracy * self._peaks, least.repeat(self._sizes))
        self._floor = floor * np.maximum(decay, self._least_decay).repeat(self._sizes) + 1e-100
        self.atol[:], self._time = self._floor, t

    def watching(self, rate: Rate) -> Rate:
        """The rate. Where it jumps, steps shrink to the rounding of t, whose error must pass."""

        def watched(t: float, z: Numbers) -> Numbers:
            dz = rate(t, z)
            is_tiny = abs(t - self._time) < 1e-12 * abs(t)
            self.atol[:] = self._floor + 1e-13 * abs(t) * np.abs(dz) if is_tiny else self._floor
            return dz

        return watched

    def were_too_coarse(self) -> bool:
        """Tell whether a guess was far too large. If so, the next attempt has better ones."""
        reached = self._of_blocks(self._peaks)
        is_coarse = (reached > 0) & (self._guesses > 1000 * reached)
        self._guesses = np.where(reached > 0, reached, self._guesses)
        self._peaks[:] = 0
        return bool(is_coarse.any())
