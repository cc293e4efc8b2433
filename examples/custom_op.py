"""Write a formula and an op for the CPU and the GPU, and prove that both are right.

python examples/custom_op.py [--device 0]
"""

import argparse

import numpy as np

import chainer_lite
import chainer_lite.functions as F
from chainer_lite import gradient_check
from chainer_lite.backends import cuda
from chainer_lite.utils import type_check


@chainer_lite.elementwise
def mish(x):
    return x * np.tanh(np.logaddexp(x, 0))


class UnitRows(chainer_lite.FunctionNode):
    """Scales each row of a matrix to length 1, and also returns the lengths."""

    def check_type_forward(self, in_types):
        type_check.expect(in_types.size() == 1)
        type_check.expect(in_types[0].dtype.kind == "f", in_types[0].ndim == 2)

    def forward_cpu(self, inputs):
        (x,) = inputs
        self.retain_outputs((0, 1))
        length = np.sqrt((x * x).sum(axis=1, keepdims=True))
        return x / length, length

    def forward_gpu(self, inputs):
        (x,) = inputs
        self.retain_outputs((0, 1))
        row_length = cuda.reduce("T x", "T y", "x * x", "a + b", "y = sqrt(a)", "0", "row_length")
        divide = cuda.elementwise("T x, T length", "T y", "y = x / length", "divide_rows")
        length = row_length(x, axis=1, keepdims=True)
        return divide(x, length), length

    def backward(self, indexes, grad_outputs):
        # This is written on Variables, so it can be differentiated in turn.
        y, length = self.get_retained_outputs()
        gy, glength = grad_outputs  # None for an output that was not used
        gx = 0 if glength is None else glength * y
        if gy is not None:
            gx += (gy - y * F.sum(gy * y, axis=1, keepdims=True)) / length
        return (gx,)


def unit_rows(x):
    return UnitRows().apply((x,))


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="@numpy", help="'@numpy' or -1; '@cupy:0' or 0")
    device = chainer_lite.get_device(parser.parse_args(argv).device)

    x = device.send(np.random.default_rng(0).standard_normal((3, 5), np.float32))
    for function in (mish, unit_rows):
        report = gradient_check.check_op(function, x)
        print(f"{function.__name__} is right on {device}.\n{report}\n")


if __name__ == "__main__":
    main()
