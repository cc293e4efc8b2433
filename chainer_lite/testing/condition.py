"""Decorators that run a test several times, for tests that depend on chance."""

from __future__ import annotations

import contextlib
import functools
import sys
import unittest
from collections.abc import Callable, Iterator
from typing import Any

from chainer_lite.testing.variants import Decorator, Variants


@contextlib.contextmanager
def _afresh(case: unittest.TestCase) -> Iterator[unittest.TestCase]:
    """Another instance of a running test, between its own setUp and tearDown."""
    trial = type(case)(case.id().rpartition(".")[2])
    vars(trial).update(vars(case) | vars(trial))  # keeps what pytest's fixtures have set
    try:
        trial.setUp()
        try:
            yield trial
        finally:
            trial.tearDown()
    finally:
        is_clean = bool(trial.doCleanups())  # type: ignore[func-returns-value]
    if not is_clean:
        raise AssertionError("A function given to addCleanup raised an error.")


def _failure_of(test: Callable[..., Any], args: tuple[Any, ...], kwargs: Any) -> Any:
    # pytest's own failures do not derive from Exception.
    pytest = sys.modules.get("pytest")
    failures: Any = Exception if pytest is None else (Exception, pytest.fail.Exception)
    try:
        if args and isinstance(args[0], unittest.TestCase):
            with _afresh(args[0]) as trial:
                test(trial, *args[1:], **kwargs)
        else:
            test(*args, **kwargs)
    except unittest.SkipTest:
        raise
    except failures as failure:
        return failure
    return None


def repeat_with_success_at_least(times: int, min_success: int) -> Decorator:
    """The test passes once `min_success` trials have, out of at most `times`.

    In a TestCase, each trial has an instance, a setUp and a tearDown of its own.
    """
    if not 1 <= min_success <= times:
        raise ValueError(f"min_success is {min_success}, but must be from 1 to times, {times}.")

    def decorator(test: Callable[..., Any]) -> Callable[..., None]:
        if isinstance(test, type | Variants):
            raise TypeError("The decorators of `condition` go on a test method, not on a class.")

        @functools.wraps(test)
        def repeated(*args: Any, **kwargs: Any) -> None:
            passed, failures = 0, list[BaseException]()
            while passed < min_success:
                if (failure := _failure_of(test, args, kwargs)) is None:
                    passed += 1
                    continue
                failures.append(failure)
                if len(failures) > times - min_success:
                    raise AssertionError(
                        f"{min_success} of {times} trials must pass, but {len(failures)} failed "
                        f"and {passed} passed. The first failure was: {failures[0]}"
                    ) from failures[0]

        return repeated

    return decorator


def repeat(times: int) -> Decorator:
    """The test must pass `times` times in a row."""
    return repeat_with_success_at_least(times, times)


def retry(times: int) -> Decorator:
    """The test must pass once in at most `times` trials."""
    return repeat_with_success_at_least(times, 1)
