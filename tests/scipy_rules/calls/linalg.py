"""`scipy.linalg`."""

ROWS = []
