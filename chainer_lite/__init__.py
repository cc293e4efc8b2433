"""Define-by-run autodiff on plain NumPy and CuPy arrays, with Chainer's API."""

__capture__ = "trusted"

import importlib as _importlib
import typing as _typing

from chainer_lite import backends, configuration, initializers
from chainer_lite import backends as backend
from chainer_lite.autograd import (
    Function,
    FunctionAdapter,
    FunctionHook,
    FunctionNode,
    LinkHook,
    Variable,
    as_array,
    as_variable,
    backward,
)
from chainer_lite.autograd.numpy_dispatch import adapter_packages as _adapter_packages
from chainer_lite.backends import cuda, get_device, using_device
from chainer_lite.backends.heap import keep_freed_memory as _keep_freed_memory
from chainer_lite.backends.resident import DeviceResident
from chainer_lite.compat.module_paths import register_module_paths as _register_module_paths
from chainer_lite.configuration import (
    autocast,
    config,
    force_backprop_mode,
    get_dtype,
    global_config,
    is_debug,
    mixed16,
    no_backprop_mode,
    set_debug,
    using_config,
)
from chainer_lite.initializers import Initializer
from chainer_lite.model import Chain, ChainList, Link, Parameter, Sequential
from chainer_lite.model.serializer import AbstractSerializer, Deserializer, Serializer
from chainer_lite.reporting import (
    DictSummary,
    Reporter,
    Summary,
    get_current_reporter,
    report,
    report_scope,
)
from chainer_lite.runtime_info import print_runtime_info
from chainer_lite.version import __version__

if _typing.TYPE_CHECKING:
    from chainer_lite import (
        computational_graph,
        dataset,
        datasets,
        distributed,
        distributions,
        function_hooks,
        functions,
        gradient_check,
        iterators,
        link_hooks,
        links,
        onnx,
        optimizer_hooks,
        optimizers,
        serializers,
        testing,
        training,
        utils,
    )
    from chainer_lite.compiler import compile as compile
    from chainer_lite.distributions.distribution import (
        Distribution,
        cross_entropy,
        kl_divergence,
        register_kl,
    )
    from chainer_lite.functions.user_formulas import elementwise
    from chainer_lite.optimizers import GradientMethod, Optimizer, UpdateRule
    from chainer_lite.transforms import grad, hessian, hvp, jacobian, jvp, value_and_grad, vjp, vmap


__all__ = [
    "AbstractSerializer",
    "Chain",
    "ChainList",
    "Deserializer",
    "DeviceResident",
    "DictSummary",
    "Distribution",
    "Function",
    "FunctionAdapter",
    "FunctionHook",
    "FunctionNode",
    "GradientMethod",
    "Initializer",
    "Link",
    "LinkHook",
    "Optimizer",
    "Parameter",
    "Reporter",
    "Sequential",
    "Serializer",
    "Summary",
    "UpdateRule",
    "Variable",
    "__version__",
    "as_array",
    "as_variable",
    "autocast",
    "backend",
    "backends",
    "backward",
    "computational_graph",
    "config",
    "configuration",
    "cross_entropy",
    "cuda",
    "dataset",
    "datasets",
    "disable_experimental_feature_warning",
    "distributed",
    "distributions",
    "elementwise",
    "force_backprop_mode",
    "function_hooks",
    "functions",
    "get_current_reporter",
    "get_device",
    "get_dtype",
    "global_config",
    "grad",
    "gradient_check",
    "hessian",
    "hvp",
    "initializers",
    "is_debug",
    "iterators",
    "jacobian",
    "jvp",
    "kl_divergence",
    "link_hooks",
    "links",
    "mixed16",
    "no_backprop_mode",
    "onnx",
    "optimizer_hooks",
    "optimizers",
    "print_runtime_info",
    "register_kl",
    "report",
    "report_scope",
    "serializers",
    "set_debug",
    "testing",
    "training",
    "using_config",
    "using_device",
    "utils",
    "value_and_grad",
    "vjp",
    "vmap",
]

disable_experimental_feature_warning = False  # `utils.experimental` reads it

# Each of these loads when it is first read. Name -> its module.
_ON_FIRST_USE = {
    **{name: name for name in ("dataset", "datasets", "iterators", "serializers", "training")},
    **{name: name for name in ("distributed", "distributions", "functions", "links", "utils")},
    **{name: name for name in ("numpy", "scipy")},  # not in `__all__`, or they would hide the real
    **{name: name for name in ("function_hooks", "link_hooks", "optimizer_hooks")},
    **dict.fromkeys(("optimizers", "GradientMethod", "Optimizer", "UpdateRule"), "optimizers"),
    **{name: name for name in ("computational_graph", "gradient_check", "onnx", "testing")},
    **dict.fromkeys(
        ("Distribution", "cross_entropy", "kl_divergence", "register_kl"),
        "distributions.distribution",
    ),
    **dict.fromkeys(("grad", "value_and_grad", "vjp", "hvp"), "transforms"),
    **dict.fromkeys(("hessian", "jacobian", "jvp", "vmap"), "transforms"),
    "elementwise": "functions.user_formulas",
    "compile": "compiler",  # not in `__all__`, where it would hide the built-in
}

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = _importlib.import_module(f"{__name__}.{_ON_FIRST_USE[name]}")
        globals()[name] = module if name == _ON_FIRST_USE[name] else getattr(module, name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *_ON_FIRST_USE})


_adapter_packages[""] = f"{__name__}.functions.numpy_adapters"
_adapter_packages["scipy.special."] = f"{__name__}.scipy.special"
_register_module_paths()
_keep_freed_memory()
