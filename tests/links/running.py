"""Running a row in a framework: this one, or real Chainer."""

import contextlib
import io
import zlib

import numpy as np

from tests.ops.table import holds_floats, weights_for


def flatten(outputs):
    if isinstance(outputs, (tuple, list)):
        return [leaf for output in outputs for leaf in flatten(output)]
    return [] if outputs is None else [outputs]


@contextlib.contextmanager
def using_dtype(framework, name):
    """Set config.dtype, and give the dtype that inputs then have."""
    is_mixed = name == "mixed16"
    with framework.using_config("dtype", framework.mixed16 if is_mixed else np.dtype(name)):
        yield np.dtype("float16" if is_mixed else name)


def reset_states(link):
    for part in link.links():
        if hasattr(part, "reset_state"):
            part.reset_state()


def run(framework, case, link, arrays, train=True):
    """Call the link from its initial state. Return the inputs and outputs as lists of Variables."""
    reset_states(link)
    inputs = [
        framework.Variable(link.device.send(x), requires_grad=holds_floats(x)) for x in arrays
    ]
    with framework.using_config("train", train):
        return inputs, [framework.as_variable(y) for y in flatten(case.call(link, *inputs))]


def trained(framework, case, dtype, seed=1):
    """The link after a batch and a random step, so that no value is a telltale 0 or 1."""
    link = case.make(framework.links)
    run(framework, case, link, case.arrays(dtype, seed))
    reset_states(link)
    for path, param in link.namedparams(include_uninit=False):
        rng = np.random.RandomState(zlib.crc32(path.encode()) + seed)
        param.array[...] += rng.uniform(-0.25, 0.25, param.shape)
    return link


def weighted_sum(framework, outputs):
    floats = [y for y in outputs if holds_floats(y)]
    pairs = zip(floats, weights_for(floats, seed=0), strict=True)
    return sum(framework.functions.sum(y * y.device.send(w.astype(y.dtype))) for y, w in pairs)


def gradients(framework, link, inputs, outputs):
    """The gradients of `weighted_sum`, by the parameter's path or the input's position."""
    link.cleargrads()
    weighted_sum(framework, outputs).backward()
    leaves = {str(position): x for position, x in enumerate(inputs) if x.requires_grad}
    leaves.update(link.namedparams(include_uninit=False))
    return {
        key: x.xp.zeros_like(x.array) if x.grad is None else x.grad for key, x in leaves.items()
    }


def state_of(framework, link):
    """What the link saves, by key. An uninitialized array is None."""
    file = io.BytesIO()
    framework.serializers.save_npz(file, link)
    file.seek(0)
    with np.load(file, allow_pickle=True) as stored:
        keys = [key for key in stored if key.rpartition("/")[2] not in ("_kinds", "_link_order")]
        return {key: None if stored[key].dtype == object else stored[key] for key in keys}


def _plain(label, arrays):
    """Arrays in plain Python types, which any NumPy can unpickle."""
    return {
        f"{label} {key}": (None, None, 0) if x is None else (x.dtype.name, x.shape, x.tolist())
        for key, x in arrays.items()
    }


def initial_values(framework, case, dtype_name):
    """The state as built from a fixed seed, and the parameters after the first call."""
    np.random.seed(0)
    with using_dtype(framework, dtype_name) as dtype:
        link = case.make(framework.links)
        results = _plain("built", state_of(framework, link))
        if any(param.array is None for param in link.params()):
            run(framework, case, link, case.arrays(dtype), train=False)
    return results | _plain("called", {path: param.array for path, param in link.namedparams()})


def save_trained(framework, case, file):
    with using_dtype(framework, case.chainer_dtype) as dtype:
        framework.serializers.save_npz(file, trained(framework, case, dtype))


def results_from_file(framework, case, file):
    """Load a new link. Return its outputs, gradients and state afterwards, in each mode."""
    results = {}
    with using_dtype(framework, case.chainer_dtype) as dtype:
        link = case.make(framework.links)
        framework.serializers.load_npz(file, link)
        for train in case.modes:
            inputs, outputs = run(framework, case, link, case.arrays(dtype), train)
            results |= _plain(f"{train=} output", dict(enumerate(y.array for y in outputs)))
            results |= _plain(f"{train=} gradient", gradients(framework, link, inputs, outputs))
            results |= _plain(f"{train=} state", state_of(framework, link))
    return results
