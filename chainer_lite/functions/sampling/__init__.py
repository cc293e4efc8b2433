"""Resizing and warping images."""
