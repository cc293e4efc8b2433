"""Rewriting a trace so that its replay does less work."""
