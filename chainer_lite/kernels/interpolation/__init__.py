"""Reading images between their pixels: at given points, and over regions of interest.

These kernels take float32 or float64. Pixel (i, j) lies at the position v = i, u = j.
"""
