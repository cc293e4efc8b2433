from tests.scipy_rules.table import rows

ROWS = rows("""
    sp.signal.convolve(line, w), sp.signal.convolve(u, line, "same")
    sp.signal.convolve(a, c, "valid"), sp.signal.convolve(t, t[:, :2, :2], "same")
    sp.signal.convolve(u + 1j * v, w, method="fft"), sp.signal.convolve(u, [1, 2])
    sp.signal.correlate(line, w * (1 + 2j), "same"), sp.signal.correlate(a, c)
    sp.signal.convolve2d(c, a, "same", "symm"), sp.signal.convolve2d(plain, plain, fillvalue=s)
    sp.signal.correlate2d(c, a + 1j * b, "same", "wrap"), sp.signal.correlate2d(a, c, "valid")
    sp.signal.fftconvolve(c, a, "same"), sp.signal.fftconvolve(a, b[:1], axes=1)
    sp.signal.oaconvolve(line, u + 1j * v, "valid")
    sp.signal.lfilter(u, [2, s / 4], line), sp.signal.lfilter(w, 1, a, axis=0)
    sp.signal.lfilter(u, v / 9 + mask, c.T, zi=a[:1, :2])
""")
