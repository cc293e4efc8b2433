"""Losses with parameters, for large vocabularies."""
