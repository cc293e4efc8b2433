"""Running the same tests on several devices and with several settings."""

from __future__ import annotations

import contextlib
import functools
import inspect
import unittest
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

from chainer_lite.backends.arrays import ArrayModule
from chainer_lite.backends.devices import CPU, Device, GpuDevice
from chainer_lite.configuration import using_config
from chainer_lite.testing import attr, variants
from chainer_lite.testing.variants import Decorator

# These keys are also keys of `config`.
_SETTINGS = (
    "use_cudnn",
    "cudnn_deterministic",
    "autotune",
    "cudnn_fast_batch_normalization",
    "use_ideep",
)


class BackendConfig:
    """A device and settings for a test, from a dict whose keys are the attributes below.

    Inside `with backend_config:` the device is current and the settings are in force. The cuDNN
    settings are inert, as they are in `config`. Tests that ask for iDeep or ChainerX are skipped.
    """

    use_chainerx: bool = False
    chainerx_device: str | None = None
    use_cuda: bool = False
    cuda_device: int | None = None
    use_cudnn: str = "never"
    cudnn_deterministic: bool = False
    autotune: bool = False
    cudnn_fast_batch_normalization: bool = False
    use_ideep: str = "never"

    def __init__(self, params: dict[str, Any]) -> None:
        if not isinstance(params, dict):
            raise TypeError(f"BackendConfig takes a dict, not a {type(params).__name__}.")
        for key, value in params.items():
            if key not in _KEYS:
                raise ValueError(f"A backend has no key {key!r}. The keys are {', '.join(_KEYS)}.")
            setattr(self, key, value)
        if self.use_cuda and self.cuda_device is None:
            self.cuda_device = 0
        self._contexts: list[contextlib.ExitStack] = []

    @property
    def device(self) -> Device:
        if self.use_chainerx or self._needs_ideep:
            raise unittest.SkipTest("needs ChainerX or iDeep, which chainer_lite does not have")
        return GpuDevice.from_device_id(self.cuda_device or 0) if self.use_cuda else CPU

    @property
    def xp(self) -> ArrayModule:
        return self.device.xp

    @property
    def _needs_ideep(self) -> bool:
        return not self.use_cuda and self.use_ideep != "never"

    def get_array(self, np_array: Any) -> Any:
        """Send an array, or a list or tuple of them, to the device. None stays None."""
        return self.device.send(np_array)

    def get_pytest_marks(self) -> list[Decorator]:
        """The decorators from `attr` that say what this backend needs."""
        needs = (
            (self.use_chainerx, attr.chainerx),
            (self._needs_ideep, attr.ideep),
            (self.use_cuda, attr.gpu),
            (self.use_cuda and self.use_cudnn != "never", attr.cudnn),
            (self.use_cuda and self.cuda_device, attr.multi_gpu((self.cuda_device or 0) + 1)),
        )
        return [decorator for is_needed, decorator in needs if is_needed]

    def _as_name(self) -> str:
        values = [getattr(self, key) for key in _KEYS]
        texts = [str(value).lower() if isinstance(value, bool) else value for value in values]
        return "__".join(f"{key}_{text}" for key, text in zip(_KEYS, texts, strict=True))

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as contexts:
            contexts.enter_context(self.device.create_context())
            for key in _SETTINGS:
                contexts.enter_context(using_config(key, getattr(self, key)))
            self._contexts.append(contexts.pop_all())
        return self

    def __exit__(self, *exception: object) -> None:
        self._contexts.pop().close()

    def __repr__(self) -> str:
        return f"<BackendConfig {' '.join(f'{key}={getattr(self, key)!r}' for key in _KEYS)}>"


_KEYS = tuple(inspect.get_annotations(BackendConfig))


def _given(method: Callable[..., Any], backend_config: BackendConfig) -> Callable[..., Any]:
    @functools.wraps(method)
    def test(self: object, *args: Any, **kwargs: Any) -> Any:
        return method(self, backend_config, *args, **kwargs)

    # pytest takes each parameter in the signature for a fixture.
    signature = inspect.signature(functools.partial(method, None))
    own, *_ = inspect.signature(test, follow_wrapped=False).parameters.values()
    fixtures = list(signature.parameters.values())
    if fixtures and fixtures[0].kind is not own.VAR_POSITIONAL:
        del fixtures[0]
    vars(test)["__signature__"] = signature.replace(parameters=[own, *fixtures])
    return test


def inject_backend_tests(
    method_names: Sequence[str] | None, params: Sequence[dict[str, Any]]
) -> Decorator:
    """Replace a test class with one for each dict of `params`.

    The named methods, by default all that start with `test_`, get the dict's `BackendConfig` as
    their first argument. If this decorator is stacked, the innermost one's comes first.
    """
    if not isinstance(method_names, list | tuple | None):
        raise TypeError(f"method_names must be a list of names or None, not {method_names!r}.")
    if not isinstance(params, list | tuple):
        raise TypeError(f"params must be a list of dicts, not a {type(params).__name__}.")
    backend_configs = list(map(BackendConfig, params))

    def variants_of(base: type) -> Iterator[type]:
        tests = [n for n in dir(base) if n.startswith("test_") and callable(getattr(base, n))]
        names = tests if method_names is None else method_names
        for backend in backend_configs:
            needs = backend.get_pytest_marks()
            methods = {
                n: variants.decorate(_given(getattr(base, n), backend), *needs) for n in names
            }
            yield variants.derive(base, backend._as_name(), methods)

    return lambda target: variants.multiply("inject_backend_tests", target, variants_of)
