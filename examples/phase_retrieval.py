"""Recover a complex image from the intensities of its diffraction patterns behind random masks."""

import chainer_lite.numpy as np
from chainer_lite import value_and_grad
from chainer_lite.scipy import optimize

SIDE, MASKS = 8, 6


def as_image(parameters):
    image = np.empty((SIDE, SIDE), complex)
    image.real, image.imag = parameters.reshape(2, SIDE, SIDE)
    return image


def intensities(image, masks):
    """What a camera sees in the far field. The phases are lost."""
    padded = np.zeros((MASKS, 2 * SIDE, 2 * SIDE), complex)
    padded[:, :SIDE, :SIDE] = image * masks
    return np.abs(np.fft.fftshift(np.fft.fft2(padded, norm="ortho"), axes=(1, 2))) ** 2


def misfit(parameters, masks, measured):
    return np.sum((intensities(as_image(parameters), masks) - measured) ** 2)


def main():
    random = np.random.default_rng(0)
    y, x = np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j]
    vortex = np.exp(-(x**2) - y**2) * np.exp(1j * np.angle(x + 1j * y))
    masks = np.exp(2j * np.pi * random.random((MASKS, SIDE, SIDE)))
    result = optimize.minimize(
        value_and_grad(misfit),
        random.normal(0, 0.3, 2 * SIDE**2),
        (masks, intensities(vortex, masks)),
        "L-BFGS-B",
        jac=True,
    )
    found = as_image(result.x)
    found *= np.exp(1j * np.angle(np.vdot(found, vortex)))  # no intensity shows a common phase
    error = np.linalg.norm(found - vortex) / np.linalg.norm(vortex)
    print(f"relative error {error:.1e} after {result.nit} iterations")
    return error


if __name__ == "__main__":
    main()
