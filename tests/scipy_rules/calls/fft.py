from tests.scipy_rules.table import rows

ROWS = rows("""
    sp.fft.fft(u, 4), sp.fft.ifft(u + 1j * v, norm="ortho", overwrite_x=True, workers=2)
    sp.fft.rfft(a, axis=0), sp.fft.irfft(u + 1j * v), sp.fft.hfft(u + 1j * v, 5), sp.fft.ihfft(u)
    sp.fft.fft2(a), sp.fft.ifft2(a, (3, 2)), sp.fft.fftn(a, 3, 0), sp.fft.ifftn(a, (2,))
    sp.fft.rfft2(a), sp.fft.irfft2(a + 1j * b), sp.fft.rfftn(a), sp.fft.irfftn(a, (2, 3))
    sp.fft.hfft2(a + 1j * b), sp.fft.ihfft2(a), sp.fft.hfftn(a), sp.fft.ihfftn(a, norm="forward")
    sp.fft.fftshift(a), sp.fft.ifftshift([u, v], axes=1)
    sp.fft.fftfreq(5, s), sp.fft.rfftfreq(4, d=s), np.fft.fftfreq(4, s), np.fft.rfftfreq(5, s)
    sp.fft.dct(u), sp.fft.idct(u + 1j * v, 1, 4), sp.fft.dst(u, 3), sp.fft.idst(u, norm="ortho")
    sp.fft.dctn(a, norm="ortho"), sp.fft.idctn(a), sp.fft.dstn(a, 1, 4, 0), sp.fft.idstn(a, 4)
""")
