"""Users' ops on complex numbers, with a right derivative or with one of the usual mistakes."""

import numpy as np

import chainer_lite


def complex_normal(shape, seed=0, dtype="complex128", xp=np):
    parts = np.random.default_rng(seed).normal(size=(2, *shape))
    return xp.asarray(np.asarray(parts[0] + 1j * parts[1], dtype))


def op_of(value, vjp, jvp=None):
    """A function of one Variable z. The rules get `(z, gy)` and `(z, tangent)`."""

    class UsersOp(chainer_lite.FunctionNode):
        def forward(self, inputs):
            self.retain_inputs((0,))
            xp = chainer_lite.backend.get_array_module(inputs[0])
            return (xp.asarray(value(inputs[0])),)

        def backward(self, indexes, grad_outputs):
            return (vjp(*self.get_retained_inputs(), grad_outputs[0]),)

    if jvp is not None:
        UsersOp.jvp = lambda self, tangents, z: jvp(z, tangents[0])
    return lambda z: UsersOp().apply((z,))[0]


def cube(z):
    return z * z * z


def twisted(z):
    """Neither holomorphic nor the conjugate of a holomorphic function."""
    return z * z * z.conj()


def twisted_vjp(z, gy):
    return gy * 2 * z * np.conj(z) + np.conj(gy * z * z)


def twisted_jvp(z, t):
    return 2 * z * np.conj(z) * t + z * z * np.conj(t)


def phase(x):
    return np.exp(1j * x)


RIGHT = {
    "cube": op_of(cube, lambda z, gy: 3 * z * z * gy),
    "twisted": op_of(twisted, twisted_vjp),
    "twisted with a jvp": op_of(twisted, twisted_vjp, twisted_jvp),
    "abs": op_of(abs, lambda z, gy: gy * np.conj(z) / abs(z)),
    "conj": op_of(np.conj, lambda z, gy: np.conj(gy)),
    "real": op_of(lambda z: z.real.copy(), lambda z, gy: gy.astype(z.dtype)),
}

# Each with what the message must say.
WRONG = {
    "PyTorch's cube": (op_of(cube, lambda z, gy: 3 * np.conj(z * z) * gy), "PyTorch's convention"),
    "PyTorch's abs": (
        op_of(abs, lambda z, gy: gy * z / abs(z)),
        r"(?s)imaginary part\..*the conjugate of the expected gradient\.",
    ),
    "conjugated result": (
        op_of(cube, lambda z, gy: np.conj(3 * z * z * gy)),
        r"(?s)imaginary part\..*the conjugate of the expected gradient\.",
    ),
    "conjugated gy": (
        op_of(cube, lambda z, gy: 3 * z * z * np.conj(gy)),
        "gives the expected gradient for the conjugate of gy",
    ),
    "holomorphic conj": (op_of(np.conj, lambda z, gy: gy * 1), "conjugate of the expected"),
    "holomorphic abs": (op_of(abs, lambda z, gy: gy * z / z), "not holomorphic"),
    "holomorphic real": (op_of(lambda z: z.real + 0 * z, lambda z, gy: gy * 1), "not holomorphic"),
    "holomorphic twisted": (
        op_of(twisted, lambda z, gy: gy * 2 * z * np.conj(z)),
        "not holomorphic",
    ),
    "no imaginary part": (
        op_of(cube, lambda z, gy: np.real(3 * z * z * gy).astype(z.dtype)),
        r"(?s)in its imaginary part\..*no imaginary part at all",
    ),
    "real part of gy": (op_of(cube, lambda z, gy: 3 * z * z * np.real(gy)), "is wrong in its"),
    "Wirtinger": (op_of(abs, lambda z, gy: gy * np.conj(z) / abs(z) / 2), "gives 0.5 times"),
}
