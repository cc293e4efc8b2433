"""Writing a trace as one Python function, which runs stretches of it as native calls."""
