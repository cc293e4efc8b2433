"""Running a model at several sizes of its named axes. Each run is a *probe*.

The first two have the example's own sizes but other numbers, which shows any state or randomness,
and any work that the tracer cannot see.
"""

from __future__ import annotations

import contextlib
import dis
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.autograd.modes import with_transforms
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.backends.arrays import Array, array_module, is_array, to_host
from chainer_lite.backends.devices import device_guard
from chainer_lite.backends.dtypes import is_inexact
from chainer_lite.backends.tracers import is_tracing, tracing_with
from chainer_lite.configuration import current_settings
from chainer_lite.model.link import Link
from chainer_lite.onnx.capture.kinks import goals
from chainer_lite.onnx.capture.links import Links
from chainer_lite.onnx.capture.sizes import Read, SizeTracer, standing_in
from chainer_lite.onnx.capture.tape import Constants, Stack, Tape, is_users
from chainer_lite.onnx.capture.tracer import TookTheBranch
from chainer_lite.onnx.errors import ExportError, refusal
from chainer_lite.support.pytree import leaves
from chainer_lite.tracing.proxy import ArrayProxy

_SIZES_PER_AXIS, _LEAST_SIZES = 5, 3  # besides the example's, and with it
_FURTHEST = 8200  # of the lengths that a kink may ask for

_one_at_a_time = threading.Lock()  # since a run changes classes


class Input(NamedTuple):
    array: Array
    names: tuple[str | None, ...]  # of its axes

    def resized(self, sizes: dict[str, int]) -> Array:
        """The example's elements are repeated, so that ids and masks stay valid."""
        x, xp = self.array, array_module(self.array)
        with device_guard(x):
            for axis, name in enumerate(self.names):
                if name is not None:
                    x = x.take(xp.arange(sizes[name]) % x.shape[axis], axis)
        return x

    def changed(self) -> Input:
        """Floats move towards 0.5, so that they stay within most domains."""
        if not is_inexact(self.array.dtype):
            return self
        with device_guard(self.array), _quietly():
            moved = (self.array * 0.75 + 0.125).astype(self.array.dtype)
            return Input(array_module(self.array).asarray(moved), self.names)


def _other_sizes(size: int) -> list[int]:
    """Odd and even ones come first, and then those for a model that needs multiples of a number."""
    sizes = [1, size + 1, 2 * size + 3, 2, size + 2, 2 * size, size // 2, 3 * size, size - 1]
    return [each for each in dict.fromkeys([*sizes, size // 4, 4 * size]) if each not in (0, size)]


def _near(length: int, size: int) -> list[int]:
    """A length, and the next ones that a model which needs multiples of a number may take."""
    return [length, *[-(-length // n) * n for n in (size, 64)], 1 << (length - 1).bit_length()]


class Prober:
    """`model` takes a list of the inputs. `links` are those that it is known to use."""

    def __init__(
        self,
        model: Callable[[list[Any]], Any],
        links: Sequence[Link],
        inputs: Sequence[Input],
        opset: int,
    ) -> None:
        self._model, self._inputs, self._opset = model, inputs, opset
        self._links = list(links)
        named = [(x, axis, name) for x in inputs for axis, name in enumerate(x.names) if name]
        self._sizes = {name: x.array.shape[axis] for x, axis, name in named}
        params = [pair for link in links for pair in link.namedparams()]
        self._constants = Constants({id(param): path[1:] for path, param in reversed(params)})
        self._fixed: Mapping[Read, int] | None = None
        self._users_of_len: dict[int, dict[str, Any]] = {}
        self._tried: dict[tuple[int, ...], bool] = {}  # whether the model takes these sizes
        self.result: Any = None  # the model's own, for the example

    def tapes(self) -> list[Tape]:
        if is_tracing() or current_settings()._transforms:
            raise ExportError("An export cannot run inside a transform, `compile` or an export.")
        with _one_at_a_time:
            self.result, plain = self._example_runs()
            plain += self._other_runs()
            tracers = self._with_traced_sizes(plain)
            while further := self._runs_past_kinks(tracers):
                plain = [*plain, *further]
                tracers = self._with_traced_sizes(plain)
        self._constants.check_parameters_are_unchanged()
        return [tracer.tape for tracer in tracers]

    @contextlib.contextmanager
    def _borrowing(self) -> Iterator[Links]:
        """The links come out of this block as they went in."""
        links = Links(lends_arrays=self._fixed is not None)
        with links.borrowing(self._links), standing_in(list(self._users_of_len.values())):
            yield links
        self._links = list(links) or self._links

    def _call(
        self, inputs: Sequence[Input], sizes: dict[str, int], flip: Stack | None = None
    ) -> tuple[Any, SizeTracer]:
        tape, boundary = Tape(sizes), sys._getframe()
        tracer = SizeTracer(tape, self._constants, self._opset, boundary, flip, fixed=self._fixed)
        arrays = [tracer.follow(x.resized(sizes)) for x in inputs]
        tape.inputs = list(map(tracer.described, arrays))
        given = [as_variable(x) if is_inexact(x.dtype) else ArrayProxy(x) for x in arrays]
        try:
            with (
                tracing_with(tracer),
                with_transforms((tracer,), train=False, enable_backprop=False, _reporters=()),
            ):
                result = self._model(given)
        finally:
            self._users_of_len |= tracer.users_of_len
            if tracer.error is not None:
                raise tracer.error
        tape.outputs = [tracer.described(_output_array(y)) for y in leaves(result)]
        return result, tracer

    def _run(self, sizes: dict[str, int], flip: Stack | None = None) -> SizeTracer:
        with self._borrowing(), _quietly():
            return self._call(self._inputs, sizes, flip)[1]

    def _example_runs(self, may_set_up: bool = True) -> tuple[Any, list[SizeTracer]]:
        """The second run starts from the state that the first has left."""
        with self._borrowing() as links:
            result, first = self._call(self._inputs, self._sizes)
            if not (may_set_up and links.have_set_up(first.follows)):
                return result, [first, self._second_run()]
            links.keep_changes(first.follows)
        return self._example_runs(may_set_up=False)

    def _second_run(self) -> SizeTracer:
        with _quietly():
            with contextlib.suppress(Exception):  # the numbers may be outside the model's domain
                return self._call([x.changed() for x in self._inputs], self._sizes)[1]
            return self._call(self._inputs, self._sizes)[1]

    def _other_runs(self) -> list[SizeTracer]:
        """Each axis varies alone, and then all do. A size that the model refuses is skipped."""
        tracers: list[SizeTracer] = []
        together = {}
        for name, size in self._sizes.items():
            found, failure = list[SizeTracer](), None
            for other in _other_sizes(size):
                if len(found) < _SIZES_PER_AXIS:
                    outcome = self._attempt(self._sizes | {name: other})
                    if isinstance(outcome, SizeTracer):
                        found.append(outcome)
                    else:
                        failure = outcome
            if len(found) + 1 < _LEAST_SIZES:
                raise ExportError(
                    f"The axis {name!r} cannot vary, because the model raises at nearly all the "
                    f"other sizes that were tried: {failure}"
                ) from failure
            together[name] = found[1].tape.sizes[name]
            tracers += found
        if len(together) > 1 and isinstance(outcome := self._attempt(together), SizeTracer):
            tracers.append(outcome)
        return tracers

    def _runs_past_kinks(self, tracers: list[SizeTracer]) -> list[SizeTracer]:
        found, too_far = [], None
        for goal in goals([tracer.tape for tracer in tracers]):
            too_far = too_far if self._is_in_reach(goal.sizes) else goal
            choices = [_near(length, self._sizes[axis]) for axis, length in goal.sizes.items()]
            for lengths in zip(*choices, strict=True):
                sizes = self._sizes | dict(zip(goal.sizes, lengths, strict=True))
                if tuple(sizes.values()) not in self._tried and self._is_in_reach(sizes):
                    outcome = self._attempt(sizes)
                    found += [outcome] if isinstance(outcome, SizeTracer) else []
                if self._tried.get(tuple(sizes.values())):
                    break
        if too_far and not found:
            reason = f"changes what it does near {Tape(too_far.sizes)}"
            remedy = "That is too far to try. Export with a larger example"
            raise refusal(reason, too_far.call.place.line, remedy)
        return found

    def _is_in_reach(self, sizes: dict[str, int]) -> bool:
        return all(n <= max(_FURTHEST, 8 * self._sizes[axis]) for axis, n in sizes.items())

    def _attempt(self, sizes: dict[str, int]) -> SizeTracer | Exception:
        self._tried[key := tuple(sizes.values())] = False
        try:
            tracer = self._run(sizes)
        except MemoryError as error:
            raise ExportError(
                f"The export has to run the model with {Tape(sizes)}, and lacks the memory."
            ) from error
        except ExportError:
            raise
        except Exception as error:
            return error
        self._tried[key] = True
        return tracer

    def _with_traced_sizes(self, plain: list[SizeTracer]) -> list[SizeTracer]:
        """Run the probes again, if the model reads a length that varies."""
        first, *others = [tracer.reads for tracer in plain]
        fixed = {at: n for at, n in first.items() if all(x.get(at) == n for x in others)}
        if all(len(reads) == len(fixed) for reads in (first, *others)):
            return plain
        self._fixed = fixed
        with _quietly():
            result, tracers = self._example_runs(may_set_up=False)
        _check_are_alike(self.result, result)
        tracers += [self._run(tracer.tape.sizes) for tracer in plain[2:]]
        tests = {at: (x, line) for x in tracers[::-1] for at, line in x.size_tests.items()}
        for stack, (tracer, line) in tests.items():
            if not self._only_raises(tracer.tape.sizes, stack):
                remedy = "Use np.minimum or np.where, or export each case with a fixed size"
                raise refusal("branches on a size that varies", line, remedy)
        self._fixed = None
        return tracers

    def _only_raises(self, sizes: dict[str, int], test: Stack) -> bool:
        """Tell whether a test of a size is a check: its other outcome leads straight to `raise`."""
        try:
            self._run(sizes, flip=test)
        except (TookTheBranch, ExportError):
            return False
        except Exception as error:
            frame, _ = list(traceback.walk_tb(error.__traceback__))[-1]
            instruction = dis.opname[frame.f_code.co_code[frame.f_lasti]]
            return is_users(frame) and instruction in ("RAISE_VARARGS", "RERAISE")
        return False


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Users should hear only of what their own example does."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield


def _output_array(y: Any) -> Array:
    array: Array = y._array if issubclass(type(y), Variable | ArrayProxy) else y
    if isinstance(array, np.generic | int | float):
        return np.asarray(array)
    if not is_array(array):
        raise ExportError(
            f"The model returns a {type(y).__name__}, but must return arrays and Variables, alone "
            "or in tuples, lists and dicts."
        )
    return array


def _check_are_alike(plain: Any, traced: Any) -> None:
    """A model could tell a traced size from an integer, as by `isinstance`, and do otherwise."""
    a, b = [[to_host(_output_array(y)) for y in leaves(result)] for result in (plain, traced)]
    if [(y.shape, y.dtype) for y in a] != [(y.shape, y.dtype) for y in b] or not all(
        np.allclose(x.astype(float), y.astype(float), 1e-3, 1e-5, equal_nan=True)
        for x, y in zip(a, b, strict=True)
    ):
        raise ExportError(
            "The model cannot be exported, because it gives other results when the sizes that it "
            "reads are traced. Does it draw random numbers, keep a state, or test a size's type?"
        )
