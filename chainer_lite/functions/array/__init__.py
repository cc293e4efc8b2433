"""Rearranging, joining and selecting."""
