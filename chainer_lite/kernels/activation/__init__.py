"""Activations that are not elementwise."""
