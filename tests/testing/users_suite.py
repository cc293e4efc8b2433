"""A suite as a user would write it. test_runners.py gives it to pytest and to unittest."""

import unittest

import numpy as np

from chainer_lite import functions as F
from chainer_lite import testing
from chainer_lite.testing import attr, condition


@testing.fix_random()
@testing.parameterize(*testing.product({"dtype": [np.float16, np.float64], "shape": [(2, 3), ()]}))
@testing.inject_backend_tests(
    None,
    [
        {},
        {"use_ideep": "always"},
        {"use_cuda": True, "use_cudnn": "always", "cuda_device": 1},
        {"use_chainerx": True, "chainerx_device": "native:0"},
    ],
)
class TestReLU(testing.FunctionTestCase):
    dodge_nondifferentiable = True

    def generate_inputs(self):
        return (np.random.uniform(-1, 1, self.shape).astype(self.dtype),)

    def forward(self, inputs, device):
        return (F.relu(*inputs),)

    def forward_expected(self, inputs):
        return (np.maximum(*inputs, 0),)


@testing.unary_math_function_unittest(F.tanh)
class TestTanh(unittest.TestCase):
    pass


@testing.parameterize({"fails": False}, {"fails": True})
class TestOutcomes(unittest.TestCase):
    @attr.slow
    @condition.retry(2)
    def test_retried(self):
        assert not self.fails

    @testing.with_requires("numpy<1")
    def test_old_numpy(self):
        raise AssertionError("must be skipped")


# Only pytest collects the next two.
@testing.fix_random(setup_method="setup_method", teardown_method="teardown_method")
@testing.inject_backend_tests(["test_with_fixture"], [{}])
class TestPlain:
    def setup_method(self, method):
        self.drawn = np.random.rand()

    def teardown_method(self):
        pass

    def test_with_fixture(self, backend_config, tmp_path):
        assert (backend_config.xp, tmp_path.is_dir()) == (np, True)
        assert self.drawn == np.random.RandomState(100).rand()


@attr.gpu
@testing.parameterize({"size": 1})
class TestPlainOnGpu:
    def test_skipped(self):
        raise AssertionError("must be skipped")


testing.run_module(__name__, __file__)
