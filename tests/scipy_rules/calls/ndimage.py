"""`scipy.ndimage` and `savgol_filter`. test_ndimage.py has every mode and long filters."""

from tests.scipy_rules.table import Row, rows

ROWS = [
    *rows("""
    sp.ndimage.gaussian_filter(c, [0.8, 0.5], [0, 2], mode=["nearest", "mirror"])
    sp.ndimage.uniform_filter(a, (1, 4), cval=s, mode="constant"), sp.ndimage.uniform_filter1d(u, 2)
    sp.ndimage.convolve(c, a, origin=(0, 1)), sp.ndimage.correlate(plain, a[:, :2] * (1 + 1j))
    sp.ndimage.convolve1d(a, w, mode="wrap"), sp.ndimage.correlate1d(c, u, 0, origin=-1)
    sp.ndimage.correlate1d(a, line, 0), sp.ndimage.laplace(a), sp.ndimage.sobel(c, 0)
    sp.signal.savgol_filter(line, 5, 2, 1, s), sp.signal.savgol_filter(c, 3, 1, axis=0, mode="wrap")
    """),
    Row("sp.ndimage.gaussian_filter1d(line, 1 + s / 90, order=1)", replays=False, maps=False),
]
