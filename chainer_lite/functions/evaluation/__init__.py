"""Scores that have no gradient."""
