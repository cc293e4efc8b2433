"""One table for each family of ops. Each module has a list ROWS."""
