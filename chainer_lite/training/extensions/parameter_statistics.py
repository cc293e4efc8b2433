"""Reporting statistics of parameters and their gradients."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from chainer_lite.autograd.variable import Variable, as_array
from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.backends.dtypes import upcast
from chainer_lite.kernels.arrays import multi_tensor
from chainer_lite.model.link import Link
from chainer_lite.model.serializer import AbstractSerializer
from chainer_lite.reporting.reporter import report
from chainer_lite.reporting.summary import is_number
from chainer_lite.training.extension import PRIORITY_WRITER, Extension
from chainer_lite.training.extensions.intervals import Interval
from chainer_lite.training.trainer import Trainer

Statistic = Callable[[Array], Any]

# A normal distribution's mean, and 1, 2 and 3 standard deviations to each side of it.
_PERCENTILES = (0.13, 2.28, 15.87, 50, 84.13, 97.72, 99.87)


def one_or_many(targets: Any) -> list[Any]:
    """The targets as a list. A ChainList or a Variable is one target, although it is iterable."""
    is_one = isinstance(targets, Link | Variable) or not isinstance(targets, Iterable)
    return [targets] if is_one else list(targets)


def chosen_attributes(data: bool, grad: bool) -> list[str]:
    return [name for name, is_chosen in (("data", data), ("grad", grad)) if is_chosen]


def flat_values(variable: Variable, attribute: str) -> Array | None:
    """The 'data', or the 'grad' without any loss scale, in at least float32. None if none."""
    is_gradient = attribute == "grad"
    if variable.array is None or variable.size == 0:
        return None
    with variable.device.create_context():
        if is_gradient and variable._current_grad() is None:
            return None
        values = upcast(getattr(variable, attribute)).ravel()
        scale = variable._loss_scale if is_gradient else None
        return (
            values if scale is None else multi_tensor.divided((values,), scale, (values.dtype,))[0]
        )


class ParameterStatistics(Extension):
    """Reports statistics of each parameter of `links`, averaged over each interval of `trigger`.

    `statistics` maps names to functions of a flat array. A key looks like 'prefix/link/W/data/mean'
    or '.../grad/mean', with the link's `name`, and its position if keys would clash. A function
    that returns several numbers gets '/0', '/1', ... With `skip_nan_params`, values that hold NaN
    give NaN without a call. Uninitialized parameters and cleared gradients are left out.
    """

    default_name = "parameter_statistics"
    priority = PRIORITY_WRITER
    report_key_template = "{prefix}{link_name}{param_name}/{attr_name}/{function_name}"
    default_statistics: ClassVar[dict[str, Statistic]] = {
        "mean": lambda x: x.mean(),
        "std": lambda x: x.std(),
        "min": lambda x: x.min(),
        "max": lambda x: x.max(),
        "zeros": lambda x: (x == 0).sum(),
        "percentile": lambda x: array_module(x).percentile(x, _PERCENTILES),
    }

    def __init__(
        self,
        links: Link | Iterable[Link],
        statistics: Mapping[str, Statistic] | str | None = "default",
        report_params: bool = True,
        report_grads: bool = True,
        prefix: str | None = None,
        trigger: Any = (1, "epoch"),
        skip_nan_params: bool = False,
    ) -> None:
        self._links = one_or_many(links)
        for link in self._links:
            if not isinstance(link, Link):
                raise TypeError(f"ParameterStatistics takes links, not a {type(link).__name__}.")
        if isinstance(statistics, str):
            if statistics != "default":
                raise ValueError(f"statistics must be a dict or 'default', not {statistics!r}.")
            statistics = self.default_statistics
        self._statistics = dict(statistics or {})
        self._attributes = chosen_attributes(report_params, report_grads)
        self._prefix = f"{prefix}/" if prefix else ""
        self._interval = Interval(trigger)
        self._skip_nan_params = skip_nan_params

    def register_statistics(self, name: str, function: Statistic) -> None:
        """Add a statistic to report: `function(values)`, under this name."""
        self._statistics[name] = function

    def __call__(self, trainer: Trainer) -> None:
        for (link_name, path), param in self._named_params().items():
            with param.device.create_context(), np.errstate(all="ignore"):
                self._interval.summary.add(dict(self._measure(link_name, path, param)))
        if self._interval.is_over(trainer):
            report(self._interval.take_summary().compute_mean())

    def _named_params(self) -> dict[tuple[Any, str], Variable]:
        named: dict[tuple[Any, str], Variable] = {}
        for position, link in enumerate(self._links):
            params = dict(link.namedparams())
            clashes = any(named.get((link.name, path), p) is not p for path, p in params.items())
            name = f"{link.name}_{position}" if clashes else link.name
            named |= {(name, path): param for path, param in params.items()}
        return named

    def _measure(self, link_name: Any, path: str, param: Variable) -> Iterator[tuple[str, Any]]:
        for attribute in self._attributes:
            if (values := flat_values(param, attribute)) is None:
                continue
            is_skipped = self._skip_nan_params and param.xp.isnan(values).any()
            for name, function in self._statistics.items():
                key = self.report_key_template.format(
                    prefix=self._prefix,
                    link_name=link_name,
                    param_name=path,
                    attr_name=attribute,
                    function_name=name,
                )
                yield from _keyed_numbers(key, np.nan if is_skipped else function(values))

    def serialize(self, serializer: AbstractSerializer) -> None:
        self._interval.serialize(serializer)


def _keyed_numbers(key: str, result: Any) -> Iterator[tuple[str, Any]]:
    result = as_array(result)
    if is_number(result):
        yield key, result
    elif isinstance(result, list | tuple) or getattr(result, "ndim", 0) > 0:
        for index, part in enumerate(result):
            yield from _keyed_numbers(f"{key}/{index}", part)
    else:
        raise TypeError(f"The statistic {key!r} must be real numbers, but is {result!r}.")
