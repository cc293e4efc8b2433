"""What the rows of cases/networks.py leave out of Inception and MLPConvolution2D."""

import numpy as np
import pytest

from chainer_lite import links as L


def test_the_dtype_of_inception_bn_is_only_that_of_its_normalizations():
    link = L.InceptionBN(1, 2, 2, 2, 2, 2, "max", 2, dtype=np.float64)
    dtypes = {(param.name, param.dtype.name) for param in link.params()}
    assert dtypes == {("W", "float32"), ("gamma", "float64"), ("beta", "float64")}


def test_initializers_reach_every_convolution():
    initial = {"conv_init": 2, "bias_init": 3}
    for link in (
        L.Inception(1, 2, 2, 2, 2, 2, 2, **initial),
        L.InceptionBN(1, 2, 2, 2, 2, 2, "max", 2, conv_init=2),
        L.MLPConvolution2D(1, (2, 2), 3, **initial),
    ):
        expected = {"W": 2, "b": 3, "gamma": 1, "beta": 0}
        assert all((param.array == expected[param.name]).all() for param in link.params())


def test_bad_arguments_are_named():
    with pytest.raises(NotImplementedError, match="'max' or 'avg', but is 'mean'"):
        L.InceptionBN(1, 2, 2, 2, 2, 2, "mean")
    with pytest.raises(ValueError, match="out_channels is empty"):
        L.MLPConvolution2D(1, (), 3)
