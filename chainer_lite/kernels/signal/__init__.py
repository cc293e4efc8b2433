"""Kernels of Fourier transforms, convolutions of whole signals, and filters."""
