"""Finding where an integrand changes abruptly, from its values alone.

This sees the jumps that no branch makes, as in `v / abs(v)` or `arctan2`. It also sees a smooth but
steep switch, whose derivative is a spike that a solver could step over.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from chainer_lite.scipy._callbacks.solutions import no_derivative
from chainer_lite.scipy._callbacks.vectors import Numbers

_HALVINGS = 30
_LEAST_CHANGE = 1e-4  # as a part of the component's largest value


class Change(NamedTuple):
    """How much one component of the integrand changes between two close times."""

    start: float
    end: float
    at: int
    size: float
    middles: list[float]  # the times by which a longer span was narrowed to this one

    @property
    def is_jump(self) -> bool:
        return len(self.middles) == _HALVINGS

    def moves(self, nearby: Callable[[float, int], Numbers]) -> bool:
        """Tell whether it is gone when the traced values are nudged, by either sign."""
        with np.errstate(all="ignore"):
            changes = [nearby(self.end, sign) - nearby(self.start, sign) for sign in (1, -1)]
        return any(abs(change[self.at]) < self.size / 2 for change in changes)


def moving_jump(name: str, t: float, what: str = "jumps") -> ArithmeticError:
    return no_derivative(
        name,
        f"the function {what} at {t:.6g}, and that place moves with a traced value. Smooth the "
        "switch, or end the integration there, as by an event, and start another",
    )


def nudged(x: Numbers, sign: int) -> Numbers:
    """x, a little way off in a fixed direction that is special to no problem."""
    steps = np.random.default_rng(x.size).uniform(1e-4, 1e-3, x.shape)
    return np.array(x + sign * steps * np.where(x != 0, np.abs(x), 1))


def steep_changes(
    times: Sequence[float], f: Callable[[float], Numbers], errors: Numbers | None = None
) -> Iterator[Change]:
    """The changes that a solver has not resolved. Its times crowd around such places.

    `errors` is what the solver may have lost in one step, for each component of the integral.
    """
    values = np.array([f(t) for t in times])
    sizes = np.abs(np.nan_to_num(values, posinf=0, neginf=0)).max(0)
    least = _LEAST_CHANGE * sizes + 1e-10 * sizes.max() + 1e-300
    for (start, first), (end, last) in itertools.pairwise(zip(times, values, strict=True)):
        change = _narrowed(f, least, start, first, end, last)
        if len(change.middles) > 2:
            yield change
        elif errors is not None:
            steps = np.abs(last - first)
            is_lost = (steps > 100 * least) & (steps * abs(end - start) < 300 * errors)
            if is_lost.any():
                at = int(np.argmax(is_lost * steps / least))
                yield Change(start, end, at, steps[at], [])


def _narrowed(
    f: Callable[[float], Numbers],
    least: Numbers,
    start: float,
    first: Numbers,
    end: float,
    last: Numbers,
) -> Change:
    """Halve a span as long as almost all of some component's change lies in one half."""
    at, middles = 0, list[float]()
    while len(middles) < _HALVINGS:
        with np.errstate(all="ignore"):  # it may hit the very place, and give 0 / 0
            value = f(middle := (start + end) / 2)
        halves = np.abs([value - first, last - value])
        is_steep = (halves.max(0) > 9 * halves.min(0)) & (halves.max(0) > least)
        if is_steep.any():
            at = int(np.argmax(np.where(is_steep, halves.max(0) / least, 0)))
            if halves[0, at] > halves[1, at]:
                end, last = middle, value
            else:
                start, first = middle, value
        elif np.isfinite(value).all():
            break
        else:
            at = int(np.argmin(np.isfinite(value)))
        middles.append(middle)
    return Change(start, end, at, abs(last[at] - first[at]), middles)
