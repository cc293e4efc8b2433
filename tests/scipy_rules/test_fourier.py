"""The arguments of `numpy.fft` and `scipy.fft`, against those libraries."""

import itertools
from functools import partial

import numpy as np
import pytest
import scipy.fft

from chainer_lite import Variable, grad, vjp
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.scipy import fft
from tests.helpers import host
from tests.scipy_rules.linear_maps import assert_same_linear_map, random_array

NAMES = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
NORMS = [None, "ortho", "forward"]
LIBRARIES = [(np.fft, np.fft), (fft, scipy.fft)]


def compare(libraries, name, shape, **options):
    ours, theirs = (partial(getattr(module, name), **options) for module in libraries)
    takes_reals = name.startswith(("rfft", "ihfft")) or options.get("orthogonalize") is not None
    for dtype in [float] if takes_reals else [float, complex]:
        assert_same_linear_map(ours, theirs, random_array(shape, dtype), str(options))


@pytest.mark.parametrize("name", NAMES)
def test_lengths_axes_and_norms(name):
    cases = itertools.product(LIBRARIES, [None, 1, 2, 3, 8, 9], [0, -1])
    for (libraries, n, axis), norm in zip(cases, itertools.cycle(NORMS)):
        compare(libraries, name, (4, 5), n=n, axis=axis, norm=norm)
    compare(LIBRARIES[0], name, (0, 4))


@pytest.mark.parametrize("name", NAMES)
def test_several_axes(name):
    for s, axes in [(None, None), (None, (2, 0)), ((5, 2), (0, 1)), ((-1, 7, -1), (2, 1, 0))]:
        for libraries in LIBRARIES[name.endswith("hfft") :]:
            compare(libraries, f"{name}n", (2, 3, 4), s=s, axes=axes, norm="ortho")
    compare(LIBRARIES[1], f"{name}n", (3, 1))


@pytest.mark.parametrize("name", NAMES[:4])
def test_repeated_axes(name):
    for s, axes in [(None, (1, 1)), ((3, 8), (1, -1)), ((4, 4, 3), (0, 0, 1))]:
        compare(LIBRARIES[0], f"{name}n", (3, 6), s=s, axes=axes)


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex64"])
def test_dtypes(dtype):
    x = random_array((2, 4), dtype)
    for (ours, theirs), name in itertools.product(LIBRARIES, ["fft", "irfft", "hfft", "irfft2"]):
        y, pull_back = vjp(getattr(ours, name), x)
        np.testing.assert_allclose(y, getattr(theirs, name)(x), 1e-2, 1e-2, strict=True)
        assert pull_back(y)[0].dtype == dtype


@pytest.mark.parametrize(("n", "ignored"), [(6, [0, 3]), (7, [0])])
def test_irfft_ignores_the_imaginary_part_of_unpaired_bins(n, ignored, xp):
    z = xp.asarray(random_array((4,), complex))
    gradient = host(grad(lambda z: np.sum(np.fft.irfft(z, n) ** 3))(z))
    assert np.flatnonzero(gradient.imag == 0).tolist() == ignored


@pytest.mark.parametrize("name", ["dct", "idct", "dst", "idst"])
def test_cosines_and_sines(name):
    for kind, norm, choice in itertools.product([1, 2, 3, 4], NORMS, [None, True, False]):
        compare(LIBRARIES[1], name, (4, 2), type=kind, axis=0, norm=norm, orthogonalize=choice)
    compare(LIBRARIES[1], f"{name}n", (3, 4), type=3, s=(1, 6))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("np.fft.fft(x, 0)", "at least 1, but is 0"),
        ("np.fft.irfft(x[:, :1])", "at least 1, but is 0"),
        ("np.fft.fft(x, norm='unit')", "norm must be"),
        ("np.fft.rfft(x * 1j)", "must be real"),
        ("np.fft.fft2(x, (3,))", "1 lengths, but there are 2 axes"),
        ("np.fft.fftn(x, axes=())", "no axis"),
        ("np.fft.rfftn(x, (2, 3, 4), (0, 0, 1))", "repeated with different lengths"),
        ("fft.fftn(x, axes=(0, 0))", "fftn: ax"),
        ("fft.fft(x, plan=1)", "`plan` is not supported"),
        ("fft.dct(x * 1j, orthogonalize=True)", "ignores `orthogonalize`"),
        ("fft.dct(x, 5)", "type must be"),
        ("fft.dct(x, 1, 1)", "at least 2 points"),
    ],
)
def test_errors(call, message):
    with pytest.raises((InvalidType, TypeError), match=message):
        eval(call, {"np": np, "fft": fft, "x": Variable(np.ones((2, 3)))})
