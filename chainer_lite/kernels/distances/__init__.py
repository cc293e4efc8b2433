"""Kernels of the distances between points."""
