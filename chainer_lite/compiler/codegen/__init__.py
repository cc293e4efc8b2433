"""Writing a trace as one Python function."""
