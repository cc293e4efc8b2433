"""Sums, scans and norms along axes."""
