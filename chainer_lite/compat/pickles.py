"""Opening the pickles of earlier releases, which name each class and function by its module.

This is a migration of saved data. Only what a pickle can hold is listed, and no code may import
these paths. All are relative to the root package.
"""

from __future__ import annotations

# Format 1: a module that is gone, one that offers its contents now, and their names.
_MOVED = {
    "core.backprop": ("", "backward grad"),
    "core.chain": ("model.chain", "Chain ChainList"),
    "core.errors": ("autograd.errors", "InvalidType"),
    "core.function": ("autograd.function", "Function FunctionAdapter"),
    "core.function_node": ("autograd.function_node", "FunctionNode"),
    "core.gradient_forms": ("autograd.gradient_forms", "UnsetGradient"),
    "core.hooks": ("autograd.hooks", "FinishedLinkCall FunctionHook LinkCall LinkHook"),
    "core.link": ("model.link", "Link"),
    "core.ops.averaging": ("functions", "average sum"),
    "core.ops.indexing": ("functions", "get_item"),
    "core.ops.products": ("functions", "matmul"),
    "core.ops.shaping": ("functions", "broadcast_to cast reshape sum_to transpose"),
    "core.parameter": ("model.parameter", "Parameter"),
    "core.profiling": ("reporting.profiling", "OpenCalls Profile Timer"),
    "core.reporter": ("reporting.reporter", "Reporter get_current_reporter report report_scope"),
    "core.sequential": ("model.sequential", "Sequential"),
    "core.serializer": ("model.serializer", "AbstractSerializer Deserializer Serializer"),
    "core.summary": ("reporting.summary", "DictSummary Summary"),
    "core.variable": ("autograd.variable", "Variable as_array as_variable"),
    "dataset.tabular.views": (
        "dataset.tabular.tabular_dataset",
        """DelegateDataset WithMode WithConverter Slicer _Sliced Concatenated Joined Transformed
        BatchTransformed""",
    ),
    "functions.array.forget": ("functions.recomputation.forget", "forget"),
    "functions.math.contraction": ("functions.linalg.contraction", "batch_matmul einsum tensordot"),
    "functions.math.coo_matrix": ("functions.linalg.coo_matrix", "CooMatrix to_coo"),
    "functions.math.determinant": ("functions.linalg.determinant", "batch_det det"),
    "functions.math.eigenvalues": ("functions.linalg.eigenvalues", "EighResult eigh"),
    "functions.math.error_functions": (
        "functions.special.error_functions",
        "erf erfc erfcinv erfcx erfinv log_ndtr ndtr ndtri",
    ),
    "functions.math.gamma": ("functions.special.gamma", "digamma lgamma polygamma zeta"),
    "functions.math.linear_algebra": ("functions.linalg.linear_algebra", "batch_inv cholesky inv"),
    "functions.math.norms": ("functions.linalg.norms", "norm"),
    "functions.math.qr": ("functions.linalg.qr", "QRResult qr"),
    "functions.math.singular_values": ("functions.linalg.singular_values", "SVDResult svd"),
    "functions.math.solving": ("functions.linalg.solving", "SlogdetResult slogdet solve"),
    "functions.math.sparse_products": ("functions.linalg.sparse_products", "sparse_matmul"),
    "kernels.reduction": ("utils", "sum_to"),
    "kernels.walker_alias": ("kernels.random.walker_alias", "WalkerAlias"),
    "kernels.windows": ("kernels.common.windows", "get_conv_outsize get_deconv_outsize"),
    "optimizers.adagrad": ("optimizers.rules.adagrad", "AdaDelta AdaDeltaRule AdaGrad AdaGradRule"),
    "optimizers.adam": ("optimizers.rules.adam", "Adam AdamRule"),
    "optimizers.adam_variants": ("optimizers.rules.adam", "AMSBound AMSGrad AdaBound AdamW"),
    "optimizers.dynamic_scale": ("optimizers.loss_scaling", "Alarm"),
    "optimizers.momentum": (
        "optimizers.rules.momentum",
        """CorrectedMomentumSGD CorrectedMomentumSGDRule MomentumSGD MomentumSGDRule NesterovAG
        NesterovAGRule""",
    ),
    "optimizers.msvag": ("optimizers.rules.msvag", "MSVAG MSVAGRule"),
    "optimizers.rmsprop": (
        "optimizers.rules.rmsprop",
        "RMSprop RMSpropGraves RMSpropGravesRule RMSpropRule SMORMS3 SMORMS3Rule",
    ),
    "optimizers.sgd": ("optimizers.rules.sgd", "SGD SGDRule"),
    "transforms.compiling.function": ("compiler.decorator", "CompiledFunction compile"),
    "transforms.derivatives": ("transforms", "hessian jacobian jvp"),
}
_RENAMED = {("optimizers.dynamic_scale", "Alarm"): "DeferredOverflowCheck"}
_PACKAGES = {"core", "core.ops", "transforms.compiling"}


def is_pickled_path(path: str) -> bool:
    return path in _MOVED or path in _PACKAGES


def home_of(path: str, name: str) -> str | None:
    """The module that has what a pickle calls `path.name`, or None if none calls anything so."""
    home, names = _MOVED.get(path, (None, ""))
    return home if name in names.split() else None


def present_name(path: str, name: str) -> str:
    """What the module that `home_of` gives calls it."""
    return _RENAMED.get((path, name), name)
