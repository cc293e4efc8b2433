"""Rows for tests/links/table.py. Each module here has a list ROWS."""
