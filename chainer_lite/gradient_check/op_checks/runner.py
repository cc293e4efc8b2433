"""Running the table of checks, and summing up what they found."""

from __future__ import annotations

import contextlib
import textwrap
import traceback
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from chainer_lite.autograd.function import Function
from chainer_lite.autograd.function_node import FunctionNode
from chainer_lite.backends.devices import get_device_from_array
from chainer_lite.configuration import force_backprop_mode
from chainer_lite.gradient_check.op_checks.call import Call
from chainer_lite.gradient_check.op_checks.judge import Judge, is_telling
from chainer_lite.gradient_check.op_checks.outcomes import Failure, PassOver, one_line
from chainer_lite.gradient_check.op_checks.pure import PureFunction, is_operand
from chainer_lite.gradient_check.op_checks.report import OpCheckError, OpReport
from chainer_lite.gradient_check.op_checks.state import private_generators
from chainer_lite.gradient_check.op_checks.table import CHECKS
from chainer_lite.model.link import Link
from chainer_lite.support.declarations import is_our_module
from chainer_lite.support.pytree import leaves

_NO_EVIDENCE = "all that it compared was zero or not finite"


def check_op(func: Callable[..., Any], *inputs: Any, skip: str | Iterable[str] = ()) -> OpReport:
    """Prove all that this library assumes of an op or a link, at the point `inputs`.

    `func` is a function, a link, or an op's class that takes no arguments. It gets a Variable for
    each array among the inputs, also inside tuples, lists and dicts, and all else as it is. The
    gradients of the float and complex inputs are checked, apart from Variables that require none,
    and so are those of the parameters that func uses. Arrays, links and random generators are left
    as they were.

    It raises an `OpCheckError`, which is an AssertionError, with each check that failed and its
    likely cause. It does so too if nothing could be checked. Otherwise it returns an `OpReport` of
    what passed and what did not apply. `skip` names checks to leave out:

    | Checks | Prove |
    | --- | --- |
    | `backward`, `double_backward` | The derivatives, against finite differences |
    | `some_inputs`, `some_outputs`, `accumulation`, `repeated_input` | Gradients in any graph |
    | `inputs_unchanged`, `upstream_unchanged` | That it writes to no array of others |
    | `repeatable`, `independent_calls`, `backward_twice`, `no_backprop` | That it keeps no state |
    | `layouts`, `float64`, `float32`, `float16`, `bfloat16`, `gpu` | The same for any storage |
    | `jvp`, `vmap`, `jacobian`, `compile` | The same under transforms |

    ```python
    report = gradient_check.check_op(F.softmax, np.random.randn(3, 4), skip="compile")
    assert "vmap" in report.passed and "compile" in report.passed_over
    ```
    """
    func, skipped = _as_function(func), _as_names(skip)
    with contextlib.ExitStack() as undo:
        device = get_device_from_array(*filter(is_operand, leaves(inputs)))
        for context in (device.create_context(), private_generators(), force_backprop_mode()):
            undo.enter_context(context)
        undo.enter_context(np.errstate(all="ignore"))
        try:
            call = Call.of(PureFunction(func, inputs, undo))
        except Exception as error:
            raise OpCheckError(f"check_op could not call func. {_exception_text(error)}") from error
        return _Run(call, skipped).report()


def _as_function(func: Any) -> Callable[..., Any]:
    if isinstance(func, FunctionNode | Function):
        name = type(func).__name__
        call = ".apply(xs)" if isinstance(func, FunctionNode) else "(*xs)"
        raise TypeError(
            f"check_op: an instance of {name} serves one call, and many are needed. Pass the "
            f"class, or `lambda *xs: {name}(...){call}`."
        )
    if isinstance(func, type) and issubclass(func, FunctionNode):
        return lambda *inputs: func().apply(inputs)
    if isinstance(func, type) and issubclass(func, Function):
        return lambda *inputs: func()(*inputs)
    if isinstance(func, type) and issubclass(func, Link):
        raise TypeError(f"check_op: Pass a link, not the class {func.__name__}.")
    if not callable(func):
        raise TypeError(f"check_op: func must be callable, but is a {type(func).__name__}.")
    return func  # type: ignore[no-any-return]


def _as_names(skip: str | Iterable[str]) -> set[str]:
    names = [skip] if isinstance(skip, str) else list(skip)
    for name in names:
        if name not in CHECKS:
            raise ValueError(
                f"check_op: no check is named {name!r}. There are {', '.join(CHECKS)}."
            )
    return set(names)


def _exception_text(error: Exception, situation: str = "") -> str:
    """The exception, with the caller's last line on the way to it."""
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        module = frame.f_globals.get("__name__", "")
        if module and not (is_our_module(module) or module.startswith(("numpy", "cupy"))):
            place = f"\n  in {frame.f_code.co_qualname}, at {frame.f_code.co_filename}:{line}"
    notes = "".join(f" {note}" for note in getattr(error, "__notes__", ()))
    return f"It raised{f' {situation}' * bool(situation)}: {one_line(error)}{notes}{place}"


class _Run:
    """The outcome of each check."""

    def __init__(self, call: Call, skipped: set[str]) -> None:
        self._passed: list[str] = []
        self._passed_over = {name: "skipped" for name in CHECKS if name in skipped}
        self._failures: dict[str, str] = {}
        self._consequences: list[str] = []
        self._caveats: list[str] = []
        self._first_exception: Exception | None = None
        self._call = self._that_runs(call)
        self._require_something_to_check()
        for name in CHECKS:
            if name not in self._passed_over and name not in self._failures:
                self._run(name)

    def _that_runs(self, call: Call) -> Call:
        """If the backward pass raises, the other checks go on without gradients."""
        try:
            _ = call.results
        except Exception as error:
            if "backward" in self._passed_over:
                self._caveats.append(f"the backward pass raises ({one_line(error)})")
            else:
                self._fail("backward", error)
            return call.but(sources=())
        return call

    def _require_something_to_check(self) -> None:
        results = self._call.results
        if not self._call.arrays:
            raise OpCheckError("check_op checked nothing: func has no array as input or parameter.")
        if not (self._failures or any(map(is_telling, results.values()))):
            raise OpCheckError(
                "check_op checked nothing: all outputs and gradients are empty, zero or not "
                "finite. Choose inputs at which func does its work."
            )
        self._caveats += [
            f"{name} is all zero or not finite, so agreement on it proves nothing"
            for name, array in results.items()
            if array.size and not is_telling(array)
        ]
        self._caveats += [
            f"output {index} is not finite in {count} of {weight.size} elements, whose derivatives "
            "are not checked"
            for index, weight in self._call.weights.items()
            if 0 < (count := np.count_nonzero(weight == 0)) < weight.size
        ]

    def _run(self, name: str) -> None:
        judge, reason = Judge(), ""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                CHECKS[name].run(self._call, judge)
            except PassOver as pass_over:
                reason = str(pass_over)
            except Exception as error:
                self._fail(name, error, judge.situation)
                return
        caveats = [*judge.caveats, *(" ".join(str(each.message).split()) for each in caught)]
        if judge.has_evidence:
            self._passed.append(name)
            self._caveats += [f"{name}: {text}" for text in (*caveats, reason) if text]
        else:
            self._passed_over[name] = reason or next(iter(judge.caveats), _NO_EVIDENCE)

    def _fail(self, name: str, error: Exception, situation: str = "") -> None:
        check = CHECKS[name]
        if any(other in self._failures or other in self._consequences for other in check.follows):
            self._consequences.append(name)
            return
        if isinstance(error, Failure):
            observation, cause = str(error), error.cause or check.likely_cause
        else:
            observation, cause = _exception_text(error, situation), check.likely_cause
            self._first_exception = self._first_exception or error
        self._failures[name] = f"{observation}\n{textwrap.fill(f'Likely cause: {cause}', 98)}"

    def report(self) -> OpReport:
        """Return the summary, or raise unless some check has passed and none has failed."""
        if self._failures:
            count = len(self._failures) + len(self._consequences)
            title = f"check_op: {count} failed, and {len(self._passed)} passed."
            raise OpCheckError(title, self._failures, self._consequences) from self._first_exception
        report = OpReport(
            tuple(self._passed),
            self._passed_over,
            tuple(dict.fromkeys(self._caveats)),
            tuple(self._call.func.operands[index].name for index in self._call.sources),
        )
        if not report.passed:
            raise OpCheckError(f"check_op checked nothing.\n{report}")
        return report
