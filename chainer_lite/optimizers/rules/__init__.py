"""The built-in optimizers, each with its update rule."""
