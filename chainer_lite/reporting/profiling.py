"""What the hooks that measure ops and links share."""

from __future__ import annotations

import collections
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from typing import Any, ClassVar, TextIO, TypeAlias

from chainer_lite.backends.devices import Device, GpuDevice

# Runs up to its `yield` before a call, and on from there after it. If the call raised, it's closed.
Watcher: TypeAlias = Generator[None, None, None]


class OpenCalls(threading.local):
    """The calls that this thread has begun and not ended.

    No hook is told when an op raises, so that call stays until one around it ends, or `abandon`.
    """

    def __init__(self) -> None:
        self._watchers: list[tuple[int, Watcher]] = []
        self.counted: dict[str, Any] = collections.defaultdict(int)  # this thread's totals

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()  # a hook is copied with its link

    def begin(self, subject: object, watcher: Watcher) -> None:
        next(watcher)
        self._watchers.append((id(subject), watcher))

    def end(self, subject: object) -> None:
        while self._watchers:
            identity, watcher = self._watchers.pop()
            if identity == id(subject):
                next(watcher, None)
                return
            watcher.close()

    def fail(self, subject: object) -> None:
        if self._watchers and self._watchers[-1][0] == id(subject):
            self._watchers.pop()[1].close()

    def abandon(self) -> None:
        self.end(None)


class Profile:
    """Keeps what each call used. The totals count a call inside another only once."""

    _name_heading: ClassVar[str]
    _quantities: ClassVar[tuple[str, ...]]

    def __init__(self) -> None:
        self.call_history: list[tuple[Any, ...]] = []
        self._totals: dict[str, Any] = dict.fromkeys(self._quantities, 0)
        self._calls = OpenCalls()

    def _measure(self, name: str, read_meters: Callable[[], Sequence[float]]) -> Watcher:
        counted = self._calls.counted
        counted_before, start = counted.copy(), read_meters()
        yield
        amounts = [now - then for now, then in zip(read_meters(), start, strict=True)]
        self.call_history.append((name, *amounts))
        for key, amount in zip(self._quantities, amounts, strict=True):
            outside_inner_calls = amount - (counted[key] - counted_before[key])
            counted[key] += outside_inner_calls
            self._totals[key] += outside_inner_calls

    def summary(self) -> dict[str, dict[str, Any]]:
        """For each name, the sums over its calls, and their number under 'occurrence'."""
        keys = (*self._quantities, "occurrence")
        sums: dict[str, dict[str, Any]] = {}
        for name, *amounts in self.call_history:
            record = sums.setdefault(name, dict.fromkeys(keys, 0))
            for key, amount in zip(keys, (*amounts, 1), strict=True):
                record[key] += amount
        return sums

    def _print_table(self, unit: str, factors: Mapping[str, float], file: TextIO) -> None:
        """`factors` has the number by which an amount is multiplied for each unit."""
        if unit not in (units := [*factors, "auto", "auto_foreach"]):
            raise KeyError(f"There is no unit {unit!r}, only {', '.join(units)}.")
        summary = self.summary()
        columns = [[self._name_heading, *summary]]
        for key in self._quantities:
            amounts = [record[key] for record in summary.values()]
            columns.append([key.title().replace("_", ""), *_with_units(amounts, unit, factors)])
        columns.append(["Occurrence", *(str(record["occurrence"]) for record in summary.values())])
        widths = [max(map(len, column)) for column in columns]
        for row in zip(*columns, strict=True):
            file.write("  ".join(map(str.rjust, row, widths)) + "\n")
        if hasattr(file, "flush"):
            file.flush()


def _with_units(amounts: list[float], unit: str, factors: Mapping[str, float]) -> list[str]:
    def fitting_unit(amount: float) -> str:
        largest_first = sorted(factors, key=factors.__getitem__)
        return next((u for u in largest_first if amount * factors[u] >= 1), largest_first[-1])

    if unit == "auto":
        unit = fitting_unit(max(amounts, default=0))
    units = map(fitting_unit, amounts) if unit == "auto_foreach" else [unit] * len(amounts)
    return [f"{amount * factors[u]:.2f}{u}" for amount, u in zip(amounts, units, strict=True)]


class Timer(Profile):
    """A Profile of seconds."""

    table: ClassVar[dict[str, int]] = {"sec": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
    _quantities = ("elapsed_time",)

    def _time(self, name: str, devices: Iterable[Device]) -> Watcher:
        gpus = [device.device for device in devices if isinstance(device, GpuDevice)]

        def read_clock() -> tuple[float]:
            for gpu in gpus:  # or the work would be charged to whichever call next waits for it
                gpu.synchronize()
            return (time.perf_counter(),)

        return self._measure(name, read_clock)

    def total_time(self) -> float:
        """The seconds spent in all calls. One inside another is not counted twice."""
        return float(self._totals["elapsed_time"])

    def print_report(self, unit: str = "auto", file: TextIO = sys.stdout) -> None:
        """Print the summary in 'sec', 'ms', 'us' or 'ns'.

        'auto' takes the unit that suits the longest time, and 'auto_foreach' one for each.
        """
        self._print_table(unit, self.table, file)
