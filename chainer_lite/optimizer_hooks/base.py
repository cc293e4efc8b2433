"""What the hooks that work on one parameter at a time share."""

from __future__ import annotations

from typing import Any

from chainer_lite.core.variable import Variable
from chainer_lite.kernels.formulas import Formula
from chainer_lite.kernels.recording import kernel


@kernel
def _settings(hook: Any, names: tuple[str, ...]) -> list[float]:
    """A kernel, so that a replay reads the hook's attributes again."""
    return [float(getattr(hook, name)) for name in names]


class ParameterHook:
    """Changes each gradient by itself. A parameter with no array or no gradient is passed over."""

    call_for_each_param = True
    timing = "pre"

    def __call__(self, rule: Any, param: Variable) -> None:
        if param.array is not None and param._current_grad() is not None:
            with param.device.create_context():
                self._change(rule, param)

    def _change(self, rule: Any, param: Variable) -> None:
        raise NotImplementedError

    def _apply(self, formula: Formula, *arrays: Any) -> None:
        """Overwrite the first array. The formula's scalars are attributes of the hook."""
        formula.update(arrays, _settings(self, formula.source.scalars))
