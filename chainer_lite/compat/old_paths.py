"""The table of Chainer's module paths. All paths here are relative to the root package."""

from __future__ import annotations

import sys

PACKAGE = __name__.partition(".")[0]

# An old path that is just another name for one of our modules.
SAME_MODULE = {
    "backend": "backends",
    "backend.cuda": "backends.cuda",
    "cuda": "backends.cuda",
    "utils.type_check": "autograd.type_check",
}

# An old path, and the modules in which its names are looked up.
_SOURCES = {
    "": "",
    "_backend": "backends",
    "backends": "",
    "backends.intel64": "",
    "backends.cuda": "",
    "dataset.convert": "dataset",
    "dataset.dataset_mixin": "dataset",
    "dataset.tabular.delegate_dataset": "dataset.tabular",
    "dataset.tabular.tabular_dataset": "dataset",
    "device_resident": "backends.resident",
    "distribution": "distributions.distribution",
    "exporters": "",
    "exporters.caffe": "",
    "function": "autograd configuration",
    "function_hook": "autograd",
    "function_node": "transforms autograd",
    "graph_optimizations": "",
    "graph_optimizations.static_graph": "",
    "graph_optimizations.static_graph_utilities": "",
    "initializer": "initializers.base",
    "link": "model",
    "link_hook": "autograd",
    "links.caffe": "",
    "links.caffe.caffe_function": "",
    "links.model.vision.resnet": "",
    "optimizer": "optimizers optimizer_hooks",
    "reporter": "reporting",
    "sequential": "model",
    "serializer": "model.serializer",
    "training": "",
    "training.extensions.util": "",
    "training.trigger": "training training.triggers",
    "training.updater": "training.updaters",
    "training.updaters.multiprocess_parallel_updater": """training.updaters
        training.updaters.flat_arrays""",
    "training.util": "training",
    "utils": "",
    "utils.argument": "compat.arguments",
    "utils.array": "utils",
    "utils.conv": "utils",
    "utils.conv_nd": "utils",
    "utils.sparse": "utils",
    "utils.walker_alias": "utils",
    "variable": "autograd model",
}

# Chainer had a module for each public name of these packages, such as `optimizers.ada_grad`, and
# these further ones. Each offers all of its package's names.
_PACKAGES = {
    "datasets": "cifar fashion_mnist kuzushiji_mnist mnist ptb svhn",
    "distributions": "",
    "function_hooks": "cuda_profile cupy_memory_profile debug_print timer",
    "functions": """basic_math ctc discriminative_loss exponential exponential_m1 hyperbolic
        l2_normalization logarithm_1p minmax trigonometric vae""",
    "initializers": "sampling",
    "iterators": "order_samplers",
    "link_hooks": "timer",
    "links": "hierarchical_softmax mgu n_step_rnn peephole tree_lstm zoneoutlstm",
    "optimizer_hooks": "",
    "optimizers": "",
    "serializers": "",
    "testing": "function_link serializer training unary_math_function_test",
    "training.extensions": "computational_graph value_observation variable_unchain",
    "training.triggers": "minmax_value_trigger",
    "training.updaters": "",
}

# In these, the modules lie one level deeper: `functions.math.sum`.
_FAMILIES = {
    "functions": """activation array connection evaluation loss math noise normalization pooling
        rnn util""",
    "links": "activation connection loss model normalization rnn theano",
}

# Names that Chainer had at a path, and that only `old_names`, `left_out` and `static` define.
EXTRA_NAMES = {
    "": """_get_link_hooks get_array_types get_cpu_array_types get_function_hooks should_use_cudnn
        static_code static_graph""",
    "backends": "ChainerxDevice Intel64Device from_chx to_chx",
    "backends.cuda": "should_use_cudnn",
    "backends.intel64": "Intel64Device is_ideep_available mdarray should_use_ideep",
    "exporters.caffe": "export",
    "functions.activation.log_softmax": "_log_softmax logsumexp",
    "functions.activation.relu": "ReLU",
    "functions.math.basic_math": "div mul neg pow sub",
    "functions.pooling.average_pooling_2d": "AveragePooling2D",
    "functions.rnn.n_step_lstm": "_lstm",
    "graph_optimizations.static_graph": "static_graph",
    "graph_optimizations.static_graph_utilities": "static_code",
    "iterators": "DaliIterator",
    "iterators.dali_iterator": "DaliIterator",
    "link_hook": "_ForwardPostprocessCallbackArgs _ForwardPreprocessCallbackArgs",
    "links": "TheanoFunction",
    "links.caffe": "CaffeFunction",
    "links.caffe.caffe_function": "CaffeFunction _get_num _layer",
    "links.theano.theano_function": "TheanoFunction",
    "utils": "collections_abc size_of_shape",
    "utils.array": "size_of_shape",
    "utils.conv_nd": "as_tuple",
}


def _without_underscores(name: str) -> str:
    return name.replace("_", "").lower()


def _is_module_of(package: str, leaf: str) -> bool:
    names = vars(sys.modules.get(f"{PACKAGE}.{package}", sys)).get("__all__", ())
    if leaf in _PACKAGES[package].split():
        return True
    # A module would hide a function of the same name beside it.
    is_free = leaf.islower() and leaf[0] != "_" and (package in _FAMILIES or leaf not in names)
    return is_free and _without_underscores(leaf) in map(_without_underscores, names)


def sources_of(path: str) -> list[str] | None:
    """Where the names of an old path are looked up, or None if Chainer had no such module."""
    if path in _SOURCES:
        return _SOURCES[path].split()
    if path in _PACKAGES:
        return []
    parent, _, leaf = path.rpartition(".")
    top, _, family = parent.partition(".")
    if parent in _FAMILIES:
        return [] if leaf in _FAMILIES[parent].split() else None
    package = top if family in _FAMILIES.get(top, "").split() else parent
    if package in _PACKAGES and _is_module_of(package, leaf):
        return [package]
    return [] if path in EXTRA_NAMES else None
