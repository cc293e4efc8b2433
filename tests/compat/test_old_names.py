import importlib

import numpy as np
import pytest
import scipy.special

import chainer_lite as ch
from chainer_lite import functions as F
from chainer_lite.compat.old_paths import EXTRA_NAMES
from tests.helpers import assert_close, f32, link_of

# For each public class and function, the module that Chainer defined it in.
HOMES = """
import importlib, inspect, json, sys
homes = set()
for package in sys.argv[1:]:
    for name, thing in vars(importlib.import_module(("chainer." + package).rstrip("."))).items():
        if (inspect.isclass(thing) or inspect.isfunction(thing)) and not name.startswith("_"):
            homes.add((package, name, thing.__module__.partition(".")[2]))
print(json.dumps(sorted(homes)))
"""
PACKAGES = [
    "dataset",
    "datasets",
    "distributions",
    "function_hooks",
    "functions",
    "initializers",
    "iterators",
    "link_hooks",
    "links",
    "optimizer_hooks",
    "optimizers",
    "serializers",
    "training",
    "training.extensions",
    "training.triggers",
]


def module(path):
    return importlib.import_module(f"chainer_lite.{path}".rstrip("."))


@pytest.mark.chainer
def test_everything_is_where_chainer_had_it(from_chainer):
    homes = from_chainer("-c", HOMES, "", *PACKAGES)
    found, misplaced = 0, []
    for package, name, home in homes:
        if hasattr(module(package), name) and not home.rpartition(".")[2].startswith("_"):
            found += 1
            try:
                assert getattr(module(home), name) is getattr(module(package), name)
            except (AssertionError, AttributeError, ImportError):
                misplaced.append(f"{home}.{name}")
    assert (misplaced, found > 400) == ([], True)


def test_paths_work_as_attributes_and_hide_nothing():
    assert F.math.minmax.argmax is F.argmax
    assert ch.optimizers.adam.AdamW is ch.optimizers.AdamW
    assert ch.optimizer.WeightDecay is ch.optimizer_hooks.WeightDecay
    assert ch.backend.cuda is ch.cuda is module("backends.cuda")
    assert not hasattr(F.math, "absent")
    assert not hasattr(F.math.sum, "__wrapped__")
    with pytest.raises(ModuleNotFoundError):
        module("datasets.split_dataset")
    assert callable(ch.datasets.split_dataset)


@pytest.mark.parametrize("path", EXTRA_NAMES)
def test_each_extra_name_exists(path):
    assert all(hasattr(module(path), name) for name in EXTRA_NAMES[path].split())


@pytest.mark.parametrize(
    ("use", "library"),
    [
        (lambda: ch.links.caffe.CaffeFunction("model"), "Caffe"),
        (lambda: ch.exporters.caffe.export(None, None), "Caffe"),
        (lambda: ch.links.VGG16Layers.convert_caffemodel_to_npz("from", "to"), "Caffe"),
        (
            lambda: ch.links.model.vision.resnet.ResNetLayers.convert_caffemodel_to_npz(1, 2),
            "Caffe",
        ),
        (lambda: ch.links.TheanoFunction([], []), "Theano"),
        (lambda: ch.iterators.DaliIterator(None), "DALI"),
        (lambda: ch.Link().to_intel64(), "iDeep"),
        (lambda: ch.backend.Intel64Device(), "iDeep"),
        (lambda: ch.Variable().to_chx(), "ChainerX"),
        (lambda: ch.backend.to_chx(f32(1)), "ChainerX"),
    ],
)
def test_what_is_left_out_says_so(use, library):
    with pytest.raises(RuntimeError, match=f"needs {library}, which chainer_lite does not"):
        use()


def test_static_decorators_keep_their_functions_name_and_result():
    for decorator in (ch.static_graph, ch.static_graph(verbosity_level=1), ch.static_code):
        assert (decorator(abs).__name__, decorator(abs)(-2)) == ("abs", 2)


def test_old_ops():
    x = np.arange(9.0).reshape(1, 1, 3, 3)
    assert F.pooling.average_pooling_2d.AveragePooling2D(2).apply((x,))[0].item() == 2
    assert F.math.basic_math.mul(f32(2), 3).array == 6
    rng = np.random.RandomState(0)
    step = F.rnn.n_step_lstm._lstm(*rng.rand(3, 1, 2), rng.rand(8, 2, 2), rng.rand(8, 2))
    assert_close(F.concat(step), [[0.8175448, 0.82612382, 1.27883497, 1.41391258]])  # Chainer's


@pytest.mark.parametrize("axis", [1, -1, (0, 2)])
def test_log_softmax_of_a_plain_array(axis, device):
    old, x = module("functions.activation.log_softmax"), 500 * np.random.rand(2, 3, 4)
    y, total = old._log_softmax(device.send(x), axis), old.logsumexp(device.send(x), axis)
    assert type(y) is type(total) is device.xp.ndarray
    assert y.flags.c_contiguous
    assert_close(y, scipy.special.log_softmax(x, axis), atol=1e-12)
    assert_close(total, scipy.special.logsumexp(x, axis, keepdims=True))


@pytest.mark.parametrize(
    ("table", "kind"), [("_get_link_hooks", ch.LinkHook), ("get_function_hooks", ch.FunctionHook)]
)
def test_a_hook_is_called_while_it_is_in_the_table(table, kind):
    calls, hooks = [], getattr(ch, table)
    link, x = ch.links.Linear(1, 1), f32([1])
    hooks()["mine"] = hook = kind()
    try:
        hook.forward_postprocess = lambda *arguments: calls.append(arguments)
        link(x)
    finally:
        del hooks()["mine"]
    link(x)
    assert len(calls) == 1


@pytest.mark.parametrize("verb", ["gather", "scatter"])
@pytest.mark.parametrize("noun", ["grads", "params"])
def test_the_multiprocess_updaters_helpers(verb, noun):
    old = module("training.updaters.multiprocess_parallel_updater")
    name = f"{verb}_{noun}"
    assert getattr(old, name) is getattr(module("training.updaters.flat_arrays"), name)


def test_parse_kwargs():
    parse = ch.utils.argument.parse_kwargs
    assert parse({"a": 1}, ("a", 0), ("b", 2)) == (1, 2)
    with pytest.raises(TypeError, match=r"test_parse_kwargs\(\) does not take the keywords 'z'"):
        parse({"z": 1}, ("a", 0))
    with pytest.raises(ValueError, match="gone"):
        parse({"z": 1}, ("a", 0), z="gone")


def test_device_id(xp):
    link = link_of().to_device(-1 if xp is np else 0)
    assert link._device_id == (None if xp is np else 0)
    assert xp.ndarray in ch.get_array_types()
    assert xp is np or ch.cuda.cupyx.__name__ == "cupyx"
