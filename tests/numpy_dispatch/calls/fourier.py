"""Calls of `np.fft`. tests/scipy_rules/test_fourier.py sweeps their arguments."""

from tests.numpy_dispatch.calls.inputs import lines

DIFFERENTIABLE = lines("""
    np.fft.fft(u); np.fft.ifft(a + 1j * u, 4, 0, "ortho"); np.fft.rfft(line, 5)
    np.fft.irfft(u + 1j * v); np.fft.hfft(u + 1j * v, 5); np.fft.ihfft(w, norm="forward")
    np.fft.fft2(a); np.fft.ifft2(a, (3, 2)); np.fft.rfft2(a); np.fft.irfft2(a * (1 + 2j))
    np.fft.fftn(a, (2, 4), (1, 1)); np.fft.ifftn(a); np.fft.rfftn(a, axes=(1, 0))
    np.fft.irfftn(a, (-1, 3), (0, 1)); np.fft.fftshift(a); np.fft.ifftshift(a, 1)
""")
