"""Recurrent cells, and stacks of them that run over whole sequences."""
