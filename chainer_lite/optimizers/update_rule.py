"""How one parameter is updated."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from chainer_lite.autograd.history import before_overwriting
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Array, Shape, is_array
from chainer_lite.backends.devices import are_on_current_gpu, device_guard
from chainer_lite.backends.dtypes import DType
from chainer_lite.backends.tracers import effect
from chainer_lite.kernels.random.state import keeping_random_state
from chainer_lite.kernels.registry import STATEFUL, kernel
from chainer_lite.model.serializer import AbstractSerializer, Deserializer, if_load_fails, optional
from chainer_lite.optimizers.hook_table import Hook, HookTable
from chainer_lite.optimizers.hyperparameter import Hyperparameter
from chainer_lite.optimizers.mixed_precision import needs_unscale, unscaled

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


@kernel(STATEFUL, "numpy cupy")
def count_steps(counters: tuple[UpdateRule, ...]) -> None:
    for counter in counters:
        counter.t += 1


def check_are_real(params: Iterable[Variable]) -> None:
    """A complex `grad` is the conjugate of the direction of steepest ascent, so no rule fits it."""
    for param in params:
        if param._array is not None and param._array.dtype.kind == "c":
            raise TypeError(
                f"Optimizers train real parameters, but {param.name or 'one'} is {param.dtype}. "
                "Keep its real and imaginary parts as two parameters, and compute with "
                "`x + 1j * y`."
            )


class UpdateRule:
    """Updates one parameter, and keeps its state between steps.

    A subclass defines `update_core`, or `update_core_cpu` and `update_core_gpu`, and fills
    `self.state` in `init_state`. `t` counts the steps, the current one included.
    """

    _master_base: Array | None = None  # what `_master` views, which CuPy would not keep alive
    _is_issued = False  # made by an optimizer for its parameter, and not assigned by the user

    def __init__(self, parent_hyperparam: Hyperparameter | None = None) -> None:
        self.hyperparam = Hyperparameter(parent_hyperparam)
        self.enabled = True
        self.t = 0
        self._state: dict[str, Any] | None = None
        self._hooks = HookTable()
        self._use_fp32_update = True
        self._master: Array | None = None
        self._state_is_from_file = False  # and no step has been taken since
        self._param_type: tuple[Shape, DType] | None = None  # None while that has no array

    @property
    def state(self) -> Any:  # not Optional, which each subclass would have to rule out
        """The dict that `init_state` has filled, or None before the first step."""
        return self._state

    def add_hook(self, hook: Hook, name: str | None = None, timing: str = "auto") -> None:
        """Call `hook(rule, param)` before ('pre') or after ('post') each update."""
        self._hooks.add(hook, name, timing)

    def remove_hook(self, name: str) -> None:
        """Remove the hook that `add_hook` registered under `name`."""
        self._hooks.remove(name)

    def use_fp32_update(self, flag: bool = True) -> None:
        """Choose whether a 16-bit parameter's steps add up in a float32 copy, as by default.

        Without the copy, each step is rounded to 16 bits, and a small one is lost.
        """
        self._use_fp32_update = flag

    def _steps_on_rows(self, param: Variable) -> bool:
        """Whether the step touches only a sparse gradient's rows, also in any float32 copy."""
        return False

    def init_state(self, param: Variable) -> None:
        """Fill `self.state` before the first step."""

    @effect
    def update(self, param: Variable) -> None:
        """Take one step, with the hooks around it, unless the parameter is frozen."""
        if not self.enabled or (param._can_be_frozen and not param.requires_grad):
            return
        check_are_real((param,))
        before_overwriting((param,))
        count_steps((self,))
        if param._array is None:
            return
        if needs_unscale(self, param):
            with device_guard(param._array), unscaled([(self, param)]):
                self._take_step(param)
        elif type(param._array) is np.ndarray:
            self._take_step(param)
        else:
            with device_guard(param._array):
                self._take_step(param)

    def _take_step(self, param: Variable) -> None:
        self._prepare_state(param)
        for hook in self._hooks.at("pre"):
            hook(self, param)
        self.update_core(param)
        for hook in self._hooks.at("post"):
            hook(self, param)

    def _prepare_state(self, param: Variable) -> None:
        if self._state is None:
            self._state = {}
            self.init_state(param)
        elif self._state_is_from_file:
            self._fit_loaded_state(param)
        is_on_cpu = isinstance(param._array, np.ndarray)
        for name, value in self._state.items():
            if not (type(value) is np.ndarray if is_on_cpu else are_on_current_gpu((value,))):
                self._state[name] = param.device.send(value) if is_array(value) else value

    def _fit_loaded_state(self, param: Variable) -> None:
        """Give the state the dtypes that it would have if this rule had made it."""
        for name, fresh in self._trial_state(param.shape, param.dtype).items():
            if is_array(fresh) and is_array(self.state.get(name)):
                self.state[name] = self.state[name].astype(fresh.dtype, copy=False)
            elif isinstance(fresh, int | float) and is_array(self.state.get(name)):
                self.state[name] = self.state[name].item()
        self._state_is_from_file = False

    def update_core(self, param: Variable) -> None:
        """Change `param.array` in place."""
        if isinstance(param._array, np.ndarray):
            self.update_core_cpu(param)
        else:
            self.update_core_gpu(param)

    def update_core_cpu(self, param: Variable) -> None:
        """`update_core` for a NumPy array."""
        raise NotImplementedError(f"{type(self).__name__} does not define update_core_cpu.")

    def update_core_gpu(self, param: Variable) -> None:
        """`update_core` for a CuPy array, whose device is the current one."""
        raise NotImplementedError(f"{type(self).__name__} does not define update_core_gpu.")

    def serialize(self, serializer: AbstractSerializer) -> None:
        """Save or load the step count, the state, and any float32 copy of the parameter."""
        self.t = serializer("t", self.t)
        if isinstance(serializer, Deserializer):
            if_load_fails(serializer, functools.partial(vars(self).update, vars(self).copy()))
            self._load_state(serializer)
            if self._use_fp32_update:
                self._master = optional(serializer, "_fp32_param", self._master)
        else:
            for key, value in (self._state or {}).items():
                serializer(key, value)
            if self._master is not None:
                serializer("_fp32_param", self._master)

    def _serialize_for(self, param: Variable, serializer: AbstractSerializer, path: str) -> None:
        """`serialize`, with the checks that need the parameter."""
        self._param_type = None if param.array is None else (param.shape, param.dtype)
        self.serialize(serializer)
        if self._state_is_from_file and param.array is not None:
            for key, fresh in self._trial_state(param.shape, param.dtype).items():
                if (shape := np.shape(self.state.get(key))) != np.shape(fresh):
                    raise ValueError(
                        f"The optimizer's {path}/{key} has shape {shape} in the file, "
                        f"but {np.shape(fresh)} is needed."
                    )

    def _load_state(self, serializer: Deserializer) -> None:
        """Load the state. A file has all of it, or none if the rule had taken no step."""
        is_new = self._state is None
        current = self._state or dict.fromkeys(
            self._trial_state(*self._param_type or ((1,), np.float32))
        )
        loaded, errors = {}, []
        for key, value in current.items():
            try:
                loaded[key] = serializer(key, value)
            except KeyError as error:
                errors.append(error)
        if errors and (loaded or (self.t and self.enabled and self._param_type)):
            raise errors[0]
        if errors or (is_new and any(value is None for value in loaded.values())):
            self._state, self._state_is_from_file = None, False
        elif loaded:
            self._state, self._state_is_from_file = loaded, is_new or self._state_is_from_file

    def _trial_state(self, shape: Shape, dtype: DTypeLike) -> dict[str, Any]:
        """What `init_state` would store, found by trying it on a stand-in."""
        trial = copy.copy(self)
        trial._state = {}
        with keeping_random_state():
            trial.init_state(Variable(np.zeros(shape, dtype), grad=np.zeros(shape, dtype)))
        return trial._state
