"""Short programs, run on plain arrays by NumPy and on traced ones by a transform."""

import numpy as np

import chainer_lite.numpy
from chainer_lite import jvp, value_and_grad

X = np.array([0.7, -0.4, 1.3])


def function_of(source, module, parameters="x", **names):
    """The last of its statements gives an array, whose elements the function weighs and adds."""
    *statements, result = source.split("; ")
    total = "(y * y * (1 + real.arange(real.size(y)).reshape(real.shape(y))) + y).sum().real"
    lines = [f"def f({parameters}):", *statements, f"y = {result}", f"return {total}"]
    scope = {"__name__": "program", "np": module, "real": np, **names}
    exec("\n    ".join(lines), scope)
    return scope["f"]


def assert_like_numpy(source, x=X, **names):
    """The value is NumPy's, and so is the derivative in both modes."""
    f, reference = (function_of(source, module, **names) for module in (chainer_lite.numpy, np))
    value, gradient = value_and_grad(f)(x)
    np.testing.assert_allclose(value, reference(x.copy("K")), 1e-12, strict=True)
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    slopes = [(reference(x + h) - reference(x - h)) / 2e-6 for h in steps]
    np.testing.assert_allclose(gradient.ravel(), slopes, 1e-6, 1e-7)
    np.testing.assert_allclose(jvp(f, (x,), (np.ones_like(x),))[1], gradient.sum(), 1e-11, 1e-12)
