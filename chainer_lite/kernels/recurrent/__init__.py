"""Kernels of recurrent networks: one step of each cell, and the loop over time."""
